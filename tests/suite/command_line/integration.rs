//! The sample projects of integration/samples: built, run and reported on, for the host and for one other target.

use super::path_counts;
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, installed, repository, shell};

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

/// `$ORIGIN` leads to the library only from the program's own directory.
#[test]
fn cmake_puts_the_copy_beside_the_program() {
    if !["cmake", "make", "ninja"].iter().all(|tool| installed(tool, "the sample for cmake")) {
        return;
    }
    // The generator, what comes before and after `eelrs_instrument`, and where the program then is.
    let layouts = [
        ("Unix Makefiles", "set_target_properties(parity PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)", "", "bin"),
        ("Ninja", "set_target_properties(parity PROPERTIES RUNTIME_OUTPUT_DIRECTORY_DEBUG a/b)", "", "a/b"),
        ("Ninja Multi-Config", "set(EXECUTABLE_OUTPUT_PATH ${CMAKE_BINARY_DIR}/bin)", "", "bin/Debug"),
        ("Ninja", "", "set_target_properties(parity PROPERTIES RUNTIME_OUTPUT_DIRECTORY late)", "late"),
    ];
    for (generator, before, after, directory) in layouts {
        let scratch = Scratch::new("sample with spaces");
        command("cp").arg("-r").arg(repository().join("integration/samples/project/.")).arg(scratch.path()).succeed();
        let script = format!(
            "eelrs glue cmake > Eelrs.cmake
            printf '%s\\n' 'include(Eelrs.cmake)' '{before}' 'eelrs_instrument(parity TEST)' '{after}' >> CMakeLists.txt
            cmake -B build -G '{generator}' -DCMAKE_BUILD_TYPE=Debug -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON > log
            cmake --build build >> log; ctest --test-dir build -C Debug --output-on-failure >&2
            find build -name parity.prof"
        );
        let copies = shell(scratch.path(), &script).succeed();
        assert!(copies.lines().any(|copy| copy == format!("build/{directory}/parity.prof")), "{copies}");
        assert!(copies.lines().count() == 1 || !after.is_empty(), "{copies}");
    }
}
