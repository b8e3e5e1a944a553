//! Calls between files keep whatever convention they have, and `--poison` does overwrite what is dead. The programs
//! named `conventions_*` in tests/programs have the calls within one file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::report::Profile;
use crate::support::target::Target;
use crate::support::{Finish, Outcome, Scratch, command, repository, rewrite};

const MODES: [&str; 4] = ["--poison", "--mode paths,context", "--mode edges --poison", "--mode context-paths --poison"];

fn build(source: &str, output: &str, flags: &str, scratch: &Scratch) -> PathBuf {
    let source = repository().join("tests/conventions").join(source);
    let mut compiler = command("gcc");
    compiler.current_dir(scratch.path()).args(["-O2", "-w"]).arg(source).args(["-o", output]);
    compiler.args(flags.split_whitespace()).succeed();
    scratch.join(output)
}

/// Runs `program` with the libraries of the directory `libraries`.
fn run(program: &Path, libraries: &Path, profiles: &Path, scratch: &Scratch) -> Outcome {
    let mut launcher = Target::host().launcher(scratch);
    launcher.arg("env").arg(format!("LD_LIBRARY_PATH={}", libraries.display())).arg(program);
    let outcome = launcher.env("EELRS_PROFILE", profiles).outcome();
    assert!(outcome.status == 0 && !outcome.stdout.is_empty(), "{outcome:?}");
    outcome
}

#[test]
fn a_library_keeps_all_that_an_unknown_caller_may_want() {
    let scratch = Scratch::new("conventions");
    let library = build("library.c", "libodd.so", "-shared -fPIC", &scratch);
    let program = build("caller.c", "caller", "-fPIC -L. -lodd", &scratch);
    let expected = run(&program, scratch.path(), &scratch.join("unused"), &scratch);
    for (index, mode) in MODES.iter().enumerate() {
        let (directory, profiles) = (scratch.join(&format!("lib{index}")), scratch.join(&format!("profiles{index}")));
        fs::create_dir(&directory).unwrap();
        rewrite(&library, &directory.join("libodd.so")).arg("--strict").args(mode.split(' ')).succeed();
        assert_eq!(run(&program, &directory, &profiles, &scratch), expected, "{mode}");

        let rewritten = directory.join("caller");
        rewrite(&program, &rewritten).arg("--strict").args(mode.split(' ')).succeed();
        assert_eq!(run(&rewritten, &directory, &scratch.join("both"), &scratch), expected, "{mode}, the program too");
    }

    // No register is free in this routine, and still its paths are whole.
    let routines = crate::support::report::inspect(&library);
    let entry = routines.iter().find(|routine| routine.name == "keeps_the_rest").unwrap().address;
    let paths = Profile::read(&scratch.join("profiles0"), "").flow.unwrap().paths;
    let counts: Vec<u64> = paths.iter().filter(|path| path.routine == entry).map(|path| path.count).collect();
    assert_eq!(counts, [2; 4]);
}

#[test]
fn a_rewritten_mcount_keeps_the_arguments() {
    let scratch = Scratch::new("mcount");
    let program = build("profiled.c", "profiled", "-pg", &scratch);
    let c_library = command("gcc").arg("-print-file-name=libc.so.6").succeed();
    let directory = scratch.join("lib");
    fs::create_dir(&directory).unwrap();
    rewrite(Path::new(c_library.trim()), &directory.join("libc.so.6")).args(["--poison", "--only", "mcount"]).succeed();
    assert_eq!(run(&program, &directory, &scratch.join("profiles"), &scratch).stdout, "654321\n");
    assert!(!Profile::read(&scratch.join("profiles"), "").flow.unwrap().paths.is_empty());
}

#[test]
fn poison_overwrites_dead_registers_and_the_red_zone() {
    let scratch = Scratch::new("poison");
    build("peeks.c", "libpeek.so", "-shared -fPIC -DLIBRARY", &scratch);
    let program = build("peeks.c", "peeks", "-L. -lpeek -Wl,-z,now", &scratch);
    let found = |options: &[&str]| {
        rewrite(&program, &scratch.join("rewritten")).args(["--mode", "none"]).args(options).succeed();
        let outcome = run(&scratch.join("rewritten"), scratch.path(), &scratch.join("unused"), &scratch);
        outcome.stdout.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(found(&[])[1..], ["0", "0", "0"]);
    assert_eq!(found(&["--poison"]), ["deadbeef", "deadbeef", "ffffffffffffffff", "ffffffffffffffff"]);
}

#[test]
fn an_argument_that_no_routine_of_the_file_reads_gets_to_the_library() {
    let scratch = Scratch::new("forwarder");
    build("library.c", "libodd.so", "-shared -fPIC", &scratch);
    let (program, rewritten) = (build("forwarder.c", "forwarder", "-fPIC -L. -lodd", &scratch), scratch.join("new"));
    rewrite(&program, &rewritten).args(["--strict", "--poison"]).succeed();
    let [before, after] = [program, rewritten].map(|it| run(&it, scratch.path(), &scratch.join("profiles"), &scratch));
    assert_eq!(after, before);
}
