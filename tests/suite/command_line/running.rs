//! `eelrs run`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::Fixture;
use crate::support::{Finish, eelrs};

const SIGTERM: i32 = 15;

/// Copies its input and arguments to its output, and ends as its first argument says.
const ECHO: &str = r#"
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    __attribute__((noipa)) void copy_input(void) { for (int c; (c = getchar()) != EOF;) putchar(c); }
    int main(int argc, char **argv) {
        copy_input();
        for (int i = 1; i < argc; i++) printf("[%s]", argv[i]);
        fputs("a complaint\n", stderr);
        if (atoi(argv[1]) < 0) raise(-atoi(argv[1]));
        return atoi(argv[1]);
    }
"#;

fn run(fixture: &Fixture) -> Command {
    let mut run = eelrs("run");
    run.current_dir(fixture.scratch.path()).arg("--");
    run
}

#[test]
fn leaves_the_streams_to_the_program_and_reports_on_standard_error() {
    let fixture = Fixture::from_source(ECHO, &["-O2"]);
    let input = fixture.scratch.join("input");
    fs::write(&input, "some input").unwrap();
    let outcome =
        run(&fixture).arg(&fixture.original).args(["0", "--json", "a b"]).stdin(File::open(input).unwrap()).outcome();
    assert_eq!((outcome.status, outcome.stdout.as_str()), (0, "some input[0][--json][a b]"), "{outcome:?}");
    assert!(outcome.stderr.contains("a complaint\n") && outcome.stderr.contains("copy_input"), "{outcome:?}");
}

#[test]
fn exits_as_the_program_did() {
    let fixture = Fixture::from_source(ECHO, &["-O2"]);
    let ending_with = |status: i32| run(&fixture).arg(&fixture.original).arg(status.to_string()).outcome();
    assert_eq!(ending_with(42).status, 42);
    let killed = ending_with(-SIGTERM);
    assert!(killed.status == -SIGTERM && killed.stderr.contains("copy_input"), "{killed:?}");
}

#[test]
fn finds_the_program_on_the_search_path() {
    let fixture = Fixture::from_source(ECHO, &["-O2"]);
    let mut run = run(&fixture);
    assert_eq!(run.args(["original", "0"]).env("PATH", fixture.scratch.path()).succeed(), "[0]");
}

#[test]
fn exits_with_125_when_it_fails_itself() {
    let fixture = Fixture::correlated();
    let script = fixture.scratch.join("script");
    fs::write(&script, "#!/bin/sh\necho ran\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    for program in [script, fixture.scratch.join("absent")] {
        let outcome = run(&fixture).arg(program).outcome();
        assert!(
            outcome.status == 125 && outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1,
            "{outcome:?}"
        );
    }
}
