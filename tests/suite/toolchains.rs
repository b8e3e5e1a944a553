//! What each compiler, linker and library for the host makes is rewritten whole, runs as before, and stays hardened.

use std::path::{Path, PathBuf};

use crate::support::report::{self, Profile};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, installed, repository, rewrite, without_section_headers};

const HARDENED: &str = "-fcf-protection=full -fstack-protector-strong -Wl,-z,relro,-z,now";
const CLANG: &str = "clang++-19";

/// Builds `source`, and gives nothing if one of the `tools` is missing. The first is the compiler.
fn build(tools: &[&str], source: &str, flags: &str, scratch: &Scratch) -> Option<PathBuf> {
    eprintln!("{} {flags}", tools[0]);
    let (source, program) = (repository().join("tests/toolchains").join(source), scratch.join("original"));
    tools.iter().all(|tool| installed(tool, "a part of the toolchain tests")).then(|| {
        command(tools[0]).arg(source).arg("-o").arg(&program).args(flags.split_whitespace()).succeed();
        program
    })
}

/// Each of the `counted` entries has to run 30 times.
fn check(original: &Path, counted: &[u64], options: &[&str], scratch: &Scratch) {
    let (rewritten, profiles) = (scratch.join("rewritten"), scratch.join("profiles"));
    rewrite(original, &rewritten).arg("--trap-original").args(options).succeed();
    let [before, after] = [original, &rewritten].map(|program| Target::host().run(program, &profiles, scratch));
    assert!(before.status == 0 && !before.stdout.is_empty(), "{before:?}");
    assert_eq!(after, before);
    let counts = Profile::read(&profiles, "").flow.unwrap().instructions;
    assert!(!counts.is_empty(), "nothing was counted");
    assert_eq!(counted.iter().map(|entry| counts.get(entry)).collect::<Vec<_>>(), vec![Some(&30); counted.len()]);
    assert_eq!(hardening(&rewritten), hardening(original));
}

fn entries(program: &Path, names: &[&str]) -> Vec<u64> {
    let routines = report::inspect(program);
    names.iter().map(|name| routines.iter().find(|routine| routine.name == *name).expect(name).address).collect()
}

/// What `readelf` says about the stack, writable code, relocations and control-flow protection.
fn hardening(program: &Path) -> Vec<String> {
    let description = command("readelf").arg("-ldnW").arg(program).succeed();
    let marks = ["GNU_STACK", "GNU_RELRO", "RWE", "BIND_NOW", "(FLAGS", "TEXTREL", "x86 feature:"];
    let lines = description.lines().filter(|line| marks.iter().any(|mark| line.contains(mark)));
    let mut lines: Vec<String> = lines.map(str::to_owned).collect();
    lines.sort();
    lines.dedup();
    assert!(lines.iter().any(|line| line.contains("GNU_STACK")) && lines.iter().all(|line| !line.contains("RWE")));
    lines
}

fn check_mixed(tools: &[&str], flag_sets: &[&str]) {
    for flags in flag_sets {
        let scratch = Scratch::new("toolchain");
        if let Some(program) = build(tools, "mixed.cc", flags, &scratch) {
            check(&program, &entries(&program, &["thrower", "catcher", "cases"]), &["--strict"], &scratch);
        }
    }
}

#[test]
fn gcc_at_every_level() {
    let hardened = format!("-O3 -fno-plt {HARDENED} -Wl,-z,pack-relative-relocs,-z,ibt,-z,shstk");
    check_mixed(&["g++"], &["-O0 -no-pie", "-Og", "-O1 -fPIC", "-O2 -flto", "-Os -fno-pie -no-pie", &hardened]);
}

#[test]
fn clang_at_every_level() {
    check_mixed(&[CLANG], &["-O0", "-O1 -fno-pie -no-pie", "-O2 -fPIC", &format!("-O3 {HARDENED}"), "-Os", "-Oz"]);
}

#[test]
fn labels_in_the_last_routine_which_ends_in_a_call_through_a_pointer() {
    let (scratch, flags) = (Scratch::new("toolchain"), "-O2 -w -fcf-protection=full -fstack-protector-all -fno-plt");
    let program = build(&["gcc"], "../programs/computed_goto.c", flags, &scratch).expect("gcc is needed");
    check(&program, &[], &["--strict"], &scratch);
}

#[test]
fn gold() {
    check_mixed(&["g++", "ld.gold"], &["-O2 -fuse-ld=gold", "-O2 -fno-pie -no-pie -fuse-ld=gold -Wl,--icf=all"]);
}

#[test]
fn lld_and_llvms_library() {
    let hardened = format!("-O2 -flto=thin -fuse-ld=lld-19 {HARDENED} -Wl,-z,pack-relative-relocs,-z,force-ibt,-w");
    let fixed = "-O2 -flto -fno-pie -no-pie -fuse-ld=lld-19 -Wl,--no-rosegment";
    check_mixed(&[CLANG, "ld.lld-19"], &["-O2 -fuse-ld=lld-19 -stdlib=libc++", fixed, &hardened]);
}

#[test]
fn mold() {
    let hardened = format!("-O2 -fuse-ld=mold {HARDENED}");
    check_mixed(&["g++", "ld.mold"], &["-O2 -fuse-ld=mold -fno-pie -no-pie", &hardened]);
}

#[test]
fn a_file_without_section_headers() {
    for flags in ["-O2", "-O2 -fno-pie -no-pie -Wl,-z,noseparate-code"] {
        let scratch = Scratch::new("toolchain");
        let Some(program) = build(&["g++"], "mixed.cc", flags, &scratch) else { return };
        let counted = entries(&program, &["thrower", "catcher", "cases"]);
        check(&without_section_headers(&program, &scratch), &counted, &[], &scratch);
    }
}

#[test]
fn rustc_with_panics_that_unwind() {
    let scratch = Scratch::new("toolchain");
    let program = build(&["rustc"], "panics.rs", "--edition=2024 -O -Cstrip=debuginfo", &scratch).unwrap();
    check(&program, &entries(&program, &["thrower", "catcher"]), &[], &scratch);
}

#[test]
fn assembly_with_data_in_its_text() {
    let scratch = Scratch::new("toolchain");
    // The command stands for the package with the library.
    if let Some(program) = build(&["gcc", "openssl"], "ciphers.c", "-O2 -w -l:libcrypto.a", &scratch) {
        let counted = entries(&program, &["mix"]);
        check(&program, &counted, &[], &scratch);
        let scratch = Scratch::new("toolchain-stripped");
        Target::host().strip(&program);
        check(&program, &counted, &[], &scratch);
    }
}
