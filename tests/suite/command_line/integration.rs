//! The sample projects of integration/samples: built, run and reported on, for the host and for one other target.

use std::fs;

use super::path_counts;
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, installed, report, repository, shell};

/// The calls of `step` in collatz.c.
const STEPS: u64 = 59_431;

/// Runs the script that `script` makes of a compiler and the words of an emulator, and reads the `profiles`.
fn check(sample: &str, tools: &[&str], profiles: &str, script: impl Fn(&str, &[String]) -> String) {
    if !tools.iter().all(|tool| installed(tool, &format!("the sample for {sample}"))) {
        return;
    }
    for target in Target::under_test().into_iter().take(2) {
        let scratch = Scratch::new("sample with spaces");
        command("cp").arg("-r").arg(repository().join("integration/.")).arg(scratch.path()).succeed();
        let emulator = [target.qemu.clone(), "-L".into(), format!("/usr/{}", target.triple)];
        let directory = scratch.join("samples").join(sample);
        shell(&directory, &script(&target.tool("gcc"), if target.is_host() { &[] } else { &emulator })).succeed();
        assert_eq!(path_counts(&directory.join(profiles), "step").iter().sum::<u64>(), STEPS, "on {}", target.name);
    }
}

#[test]
fn make() {
    check("make", &["make"], "profiles", |compiler, emulator| {
        format!(
            "make -j4 report CC={compiler} EMULATOR='{}' | grep 'Hot paths'; make -q collatz.prof",
            emulator.join(" ")
        )
    });
}

#[test]
fn linker() {
    check("linker", &["make"], "profiles", |compiler, emulator| {
        format!("make CC='eelrs link -- {compiler}'; EELRS_PROFILE=profiles {} ./collatz", emulator.join(" "))
    });
}

#[test]
fn cmake() {
    check("cmake", &["cmake", "make", "ninja"], "build/collatz.profiles", |compiler, emulator| {
        let cross =
            format!("-G Ninja -DCMAKE_SYSTEM_NAME=Linux '-DCMAKE_CROSSCOMPILING_EMULATOR={}'", emulator.join(";"));
        let options = if emulator.is_empty() { "" } else { &cross };
        format!(
            "cmake -B build -DCMAKE_C_COMPILER={compiler} {options}; cmake --build build -j4
            ctest --test-dir build; ctest --test-dir build -R report --verbose | grep 'Hot paths'"
        )
    });
}

#[test]
fn meson() {
    check("meson", &["meson", "ninja"], "build/profiles", |compiler, emulator| {
        let machine = "[host_machine]\nsystem='linux'\ncpu_family='mips'\ncpu='mips'\nendian='big'";
        let file =
            format!("[binaries]\nc='{compiler}'\n[properties]\nemulator=['{}']\n{machine}", emulator.join("','"));
        let options = if emulator.is_empty() { "" } else { "--cross-file cross.ini" };
        format!("echo \"{file}\" > cross.ini; meson setup build {options}; meson test -C build")
    });
}

/// Rust has no prebuilt standard library for the other targets.
#[test]
fn cargo() {
    let scratch = Scratch::new("sample");
    command("cp").arg("-r").arg(repository().join("integration/samples/cargo/.")).arg(scratch.path()).succeed();
    shell(scratch.path(), "cargo test --offline").succeed();
    fs::remove_dir_all(scratch.join("target/debug")).unwrap();
    let functions = report::view(&scratch.join("target/profiles"), "functions");
    assert_eq!(report::rows(&functions, "functions", "function", "collatz::step")[0]["calls"], 111);
}
