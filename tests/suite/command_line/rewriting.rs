//! `eelrs rewrite` and `eelrs inspect`.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{CORRELATED_OUTPUT, Fixture, assert_fails, path_counts};
use crate::support::program::{PIE, Program};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, eelrs, installed, report, rewrite};

/// `opaque` holds bytes that are no instruction, behind a branch that is never taken.
const UNDECODABLE: &str = r#"
    __attribute__((noipa)) int opaque(int never) { if (never) asm volatile(".long 0xffffffff"); return 0; }
    int main(int argc, char **argv) { return opaque(argc > 9); }
"#;

#[test]
fn prints_one_line_and_leaves_the_input_alone() {
    let fixture = Fixture::correlated();
    let before = fs::read(&fixture.original).unwrap();
    let outcome = rewrite(&fixture.original, &fixture.output()).outcome();
    assert!(outcome.status == 0 && outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1, "{outcome:?}");
    assert!(fs::read(&fixture.original).unwrap() == before);
}

#[test]
fn keeps_permissions() {
    let fixture = Fixture::correlated();
    for mode in [0o755, 0o700, 0o551, 0o664] {
        fs::set_permissions(&fixture.original, Permissions::from_mode(mode)).unwrap();
        let kept = fixture.rewrite(&[]).metadata().unwrap().permissions().mode() & 0o7777;
        assert!(kept == mode, "mode {mode:o} became {kept:o}");
    }
}

#[test]
fn writes_the_same_bytes_on_any_number_of_threads() {
    let scratch = Scratch::new("threads");
    // With more routines than any test program, it keeps several threads busy.
    let input = "/bin/sh".as_ref();
    let [one, two] = ["1", "2"].map(|threads| {
        let output = scratch.join("rewritten");
        rewrite(input, &output).env("RAYON_NUM_THREADS", threads).succeed();
        fs::read(output).unwrap()
    });
    let first_difference = one.iter().zip(&two).position(|(one, two)| one != two);
    assert_eq!((one.len(), first_difference), (two.len(), None));
}

/// The program's own functions that have paths.
fn profiled_with(options: &[&str]) -> BTreeSet<&'static str> {
    let fixture = Fixture::correlated();
    fixture.rewrite(options);
    assert_eq!(fixture.run(), CORRELATED_OUTPUT);
    let functions = ["main", "pick", "left", "right"].into_iter();
    functions.filter(|function| !path_counts(&fixture.profiles(), function).is_empty()).collect()
}

#[test]
fn only_and_skip_choose_routines() {
    assert_eq!(profiled_with(&["--only", "ick"]), ["pick"].into());
    assert_eq!(profiled_with(&["--only", "^left$", "--only", "^main$"]), ["left", "main"].into());
    assert_eq!(profiled_with(&["--skip", "^(pick|right)$"]), ["left", "main"].into());
    assert_eq!(profiled_with(&["--only", "^(left|right)$", "--skip", "left"]), ["right"].into());
}

#[test]
fn strict_fails_for_a_routine_that_was_asked_for() {
    let fixture = Fixture::from_source(UNDECODABLE, &["-O2"]);
    let strictly = |only| rewrite(&fixture.original, &fixture.output()).args(["--strict", "--only", only]).outcome();
    assert_fails(&strictly("^(main|opaque)$"), &["opaque"]);
    assert!(!fixture.output().exists());
    assert_eq!(strictly("^main$").status, 0);
}

#[test]
fn a_doubtful_routine_runs_as_before_and_is_listed() {
    let fixture = Fixture::from_source(UNDECODABLE, &["-O2"]);
    let routines = report::inspect(&fixture.original);
    let opaque = routines.iter().find(|routine| routine.name == "opaque").unwrap();
    assert!(!opaque.instrumented && opaque.reason.as_ref().is_some_and(|reason| !reason.is_empty()), "{opaque:?}");

    let profiles = fixture.profile(&["--trap-original"]);
    assert_eq!((path_counts(&profiles, "main"), path_counts(&profiles, "opaque")), (vec![1], vec![]));
}

#[test]
fn inspect_finds_routines_with_and_without_symbols() {
    let scratch = Scratch::new("inspect");
    let binary = Program::named("correlated").build(Target::host(), &PIE, &scratch).unwrap();
    let entry = binary.address_of("pick");
    let pick = || report::inspect(&binary.path).into_iter().find(|routine| routine.address == entry).unwrap();

    let named = pick();
    assert!(named.name == "pick" && named.size > 0 && named.instrumented && named.reason.is_none(), "{named:?}");
    Target::host().strip(&binary.path);
    let unnamed = pick();
    assert!(unnamed.name.contains(&format!("{entry:x}")) && unnamed.instrumented, "{unnamed:?}");
    assert_eq!(unnamed.size, named.size);
}

#[test]
fn the_output_survives_strip() {
    let fixture = Fixture::correlated();
    Target::host().strip(&fixture.rewrite(&[]));
    assert_eq!(fixture.run(), CORRELATED_OUTPUT);
    assert_eq!(path_counts(&fixture.profiles(), "pick"), [500, 500]);
}

#[test]
fn gdb_names_frames_in_moved_code() {
    const CRASHES: &str = "
        int *volatile nowhere;
        __attribute__((noipa)) int inner(int n) { return n ? *nowhere : 0; }
        __attribute__((noipa)) int outer(int n) { return inner(n) + 1; }
        int main(int argc, char **argv) { return outer(argc) + 1; }
    ";
    if !installed("gdb", "the test of backtraces in a debugger") {
        return;
    }
    let fixture = Fixture::from_source(CRASHES, &["-O2"]);
    let mut gdb = command("gdb");
    gdb.args(["-nx", "-batch", "-ex", "run", "-ex", "backtrace"]).arg(fixture.rewrite(&["--trap-original"]));
    let session = gdb.env_remove("DEBUGINFOD_URLS").env("EELRS_PROFILE", fixture.profiles()).outcome();
    let frames: Vec<_> = session.stdout.lines().filter(|line| line.starts_with('#')).collect();
    let named = frames.iter().zip(["inner", "outer", "main"]).filter(|(frame, name)| frame.contains(name));
    assert!(session.stdout.contains("SIGSEGV") && named.count() == 3, "{}{}", session.stdout, session.stderr);
}

#[test]
fn a_jump_into_a_routine_is_counted_when_that_is_split_later() {
    let fixture = Fixture::from_source(include_str!("side_entry.c"), &["-O2"]);
    let symbols = command("nm").arg(&fixture.original).succeed();
    let address = symbols.lines().find_map(|line| line.strip_suffix(" t shared")).unwrap().trim_start_matches('0');
    Target::host().strip(&fixture.original);
    let mut rewriting = rewrite(&fixture.original, &fixture.output());
    rewriting.arg("--trap-original").succeed();
    command(fixture.output()).env("EELRS_PROFILE", fixture.profiles()).succeed();
    let counts = eelrs("export").arg(fixture.profiles()).args(["--format", "instructions"]).succeed();
    assert!(counts.lines().any(|line| line == format!("0x{address} 3")), "{counts}");
}

#[test]
fn tight_entries_among_zeros_are_found_and_verified() {
    let fixture = Fixture::from_source(include_str!("tight_entries.c"), &["-O2"]);
    let symbols = command("nm").arg(&fixture.original).succeed();
    for is_stripped in [false, true] {
        if is_stripped {
            Target::host().strip(&fixture.original);
            fs::remove_dir_all(fixture.profiles()).unwrap();
        }
        rewrite(&fixture.original, &fixture.output()).arg("--trap-original").succeed();
        assert_eq!(fixture.run(), "5213\n");
        let counts = eelrs("export").arg(fixture.profiles()).args(["--format", "instructions"]).succeed();
        // Without its symbol, the lone jump of `skips` may be data.
        let skips = (!is_stripped).then_some(("skips", 1));
        for (name, calls) in [("inner", 2), ("brief", 1), ("after_fill", 1)].into_iter().chain(skips) {
            let address = symbols.lines().find_map(|line| line.strip_suffix(&format!(" t {name}"))).unwrap();
            let expected = format!("0x{} {calls}", address.trim_start_matches('0'));
            assert!(counts.lines().any(|line| line == expected), "{name} in {counts}");
        }
    }
}
