//! `eelrs run`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use super::{Fixture, path_counts};
use crate::support::target::Target;
use crate::support::{Finish, Outcome, Scratch, command, eelrs, files_in, shell};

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

#[test]
fn passes_signals_on() {
    const WAIT: &str = "#include <stdio.h>\n#include <unistd.h>\nint main(void) { puts(\"\"); fflush(0); sleep(60); }";
    let fixture = Fixture::from_source(WAIT, &[]);
    for (name, number) in [("-INT", 2), ("-USR1", 10), ("-TERM", SIGTERM)] {
        // A shell starts background jobs with SIGINT ignored.
        let mut run = command("env");
        run.args(["--default-signal", env!("CARGO_BIN_EXE_eelrs"), "run"]).arg(&fixture.original);
        let mut child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        command("bash").args(["-c", &format!("kill {name} {}", child.id())]).succeed();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(number));
        assert!(String::from_utf8_lossy(&output.stderr).contains("Hot paths"), "{output:?}");
    }
}

#[test]
fn leaves_nothing_behind_when_it_is_stopped_during_the_report() {
    // The report is longer than a pipe holds, so `run` is still writing it when the signal comes.
    let routines: String = (0..2000).map(|it| format!("void f{it:0100}(void) {{}}")).collect();
    let calls: String = (0..2000).map(|it| format!("f{it:0100}();")).collect();
    let fixture = Fixture::from_source(&format!("{routines} int main(void) {{ {calls} }}"), &[]);
    let temporary = fixture.scratch.join("tmp");
    fs::create_dir(&temporary).unwrap();
    for (name, number) in [("-INT", 2), ("-KILL", 9)] {
        let mut run = command("env");
        run.args(["--default-signal", env!("CARGO_BIN_EXE_eelrs"), "run", "-q", "--view", "context"]);
        let mut child = run.arg(&fixture.original).env("TMPDIR", &temporary).stderr(Stdio::piped()).spawn().unwrap();
        let mut report = BufReader::new(child.stderr.take().unwrap());
        report.read_line(&mut String::new()).unwrap();
        command("bash").args(["-c", &format!("kill {name} {}", child.id())]).succeed();
        assert_eq!(child.wait().unwrap().signal(), Some(number));
        assert!(files_in(&temporary).is_empty());
    }
}

#[test]
fn keeps_the_origin_and_the_name_on_every_target() {
    for target in Target::under_test() {
        let scratch = Scratch::new("run");
        let build = |source: &str, flags: &[&str]| {
            fs::write(scratch.join("unit.c"), source).unwrap();
            target.compiler(&target.tool("gcc")).current_dir(scratch.path()).arg("unit.c").args(flags).succeed();
        };
        shell(scratch.path(), "mkdir bin lib; ln -s bin/program alias").succeed();
        build("int answer(void) { return 42; }", &["-shared", "-fPIC", "-o", "lib/libanswer.so"]);
        let main = "int main(int argc, char **argv) { puts(argv[0]); return answer(); }";
        build(main, &["-Llib", "-lanswer", "-Wl,-rpath,$ORIGIN/../lib", "-o", "bin/program"]);
        let outcome =
            eelrs("run").current_dir(scratch.path()).args(["-q", "--no-report", "--save", "kept", "./alias"]).outcome();
        assert_eq!(
            outcome,
            Outcome { status: 42, stdout: "./alias\n".into(), stderr: String::new() },
            "{}",
            target.name
        );
        assert_eq!(path_counts(&scratch.join("kept"), "main"), [1]);
    }
}
