//! Shared objects, alone and beside other rewritten files.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Bench, calls_under, runs_of, stacks, success};
use crate::support::target::Target;
use crate::support::{Finish, command, eelrs, files_in, installed, repository, rewrite};

const LIBRARY: [&str; 3] = ["-shared", "-fPIC", "-Wl,-soname,libvisit.so"];

/// The contexts of client.c, when both files are rewritten.
#[track_caller]
fn assert_crossing(stacks: &BTreeMap<String, u64>) {
    let expected =
        [("main;visit", 6), ("main;visit;helper", 6), ("main;visit;callback", 6), ("main;visit;callback;leaf", 6)];
    for (frames, calls) in expected {
        assert_eq!(calls_under(stacks, frames), calls, "{frames} in {stacks:#?}");
    }
    assert_eq!(stacks.get("worker;visit;callback"), Some(&3), "{stacks:#?}");
}

fn linked(target: &'static Target, library_flags: &[&str]) -> Bench {
    let bench = Bench::new(target);
    bench.build("library.c", "libvisit.so", &[&LIBRARY, library_flags].concat());
    bench.build("client.c", "client", &["-lvisit"]);
    bench
}

#[test]
fn a_library_starts_and_ends_with_or_without_entries_for_that() {
    let own_entries = ["-Wl,-init,library_init,-fini,library_fini"];
    let variants: [&[&str]; 3] = [&own_entries, &["-nostartfiles"], &["-nostartfiles", "-Wl,--spare-dynamic-tags=0"]];
    for target in Target::under_test() {
        for flags in variants {
            let bench = linked(target, flags);
            let original = bench.run(&["client"]);
            bench.rewrite("libvisit.so", &[]);
            target.strip(&bench.scratch.join("libvisit.so"));
            assert_eq!(bench.run(&["client"]), original, "{flags:?}");
            assert_eq!(runs_of(&bench.profiles(), "helper"), 11, "{flags:?}");
            let [profile] = &files_in(&bench.profiles())[..] else { panic!("not one profile with {flags:?}") };
            assert!(profile.file_name().unwrap().to_str().unwrap().starts_with("libvisit.so."));
            assert!(bench.bytes_of_profiles() < 4096, "it is not compact with {flags:?}");
        }
    }
}

#[test]
fn contexts_cross_between_files() {
    for bench in Target::under_test().into_iter().map(|target| linked(target, &[])) {
        let original = bench.run(&["client"]);
        bench.rewrite("libvisit.so", &[]);
        bench.rewrite("client", &[]);
        assert_eq!(bench.run(&["client"]), original);
        let joined = stacks(&bench.profiles());
        assert_crossing(&joined);

        let merged = bench.scratch.join("merged");
        eelrs("merge").arg(bench.profiles()).arg("-o").arg(&merged).succeed();
        assert_eq!(stacks(&merged), joined);
        let mut alone = eelrs("export");
        alone.arg(bench.profiles()).args(["--object", "libvisit.so", "--format", "folded", "--weight", "calls"]);
        assert!(alone.succeed().lines().any(|line| line == "[other file];visit;helper 9"));

        bench.command(&["client", "reset"]).succeed();
        assert_crossing(&stacks(&bench.profiles()));
    }
}

#[test]
fn a_library_can_be_loaded_again_and_again() {
    let musl = installed("musl-gcc", "libraries with musl").then(|| (Target::host(), "musl-gcc".to_owned()));
    for (target, driver) in Target::under_test().into_iter().map(|target| (target, target.tool("gcc"))).chain(musl) {
        let bench = Bench::new(target);
        bench.build_with(&driver, "library.c", "libvisit.so", &LIBRARY);
        bench.build_with(&driver, "client.c", "client", &["-DLOAD", "-ldl"]);
        for (file, frames) in [("libvisit.so", "visit;helper"), ("client", "main;visit;callback;leaf")] {
            bench.rewrite(file, &[]);
            assert_eq!(bench.run(&["client", "50"]), success(""), "{driver}");
            assert_eq!(calls_under(&stacks(&bench.profiles()), frames), 50, "{driver}");
        }
    }
}

#[test]
fn the_standard_libraries_can_be_rewritten() {
    for target in Target::under_test().into_iter().filter(|target| installed(&target.tool("g++"), "programs in C++")) {
        let bench = Bench::new(target);
        bench.build("standard.cc", "standard", &[]);
        let original = bench.run(&["standard"]);
        for name in ["libc.so.6", "libstdc++.so.6"] {
            let path = target.compiler(&target.tool("g++")).arg(format!("-print-file-name={name}")).succeed();
            rewrite(Path::new(path.trim()), &bench.scratch.join(name)).arg("--trap-original").succeed();
        }
        bench.rewrite("standard", &[]);
        assert_eq!(bench.run(&["standard"]), original);

        let stacks = stacks(&bench.profiles());
        let is_sorting = |stack: &str| stack.contains(";main;qsort") && stack.ends_with(";compare");
        let comparisons: u64 = stacks.iter().filter(|(stack, _)| is_sorting(stack)).map(|(_, calls)| calls).sum();
        assert_eq!(comparisons.to_string(), original.stdout.lines().next().unwrap());
        assert_eq!(calls_under(&stacks, "__cxa_throw"), 1);
    }
}

#[test]
fn run_rewrites_the_libraries_that_match() {
    let bench = Bench::new(Target::host());
    bench.build("library.c", "libvisit.so", &LIBRARY);
    bench.build("client.c", "client", &["-lvisit", "-Wl,--enable-new-dtags"]);
    let run = |pattern: &str| {
        eelrs("run")
            .args(["--view", "context", "--with-libs", pattern, "--"])
            .arg(bench.scratch.join("client"))
            .outcome()
    };
    let (matching, idle) = (run("visit"), run("absent"));
    assert_eq!((matching.status, &matching.stdout), (0, &bench.run(&["client"]).stdout), "{matching:?}");
    assert!(matching.stderr.contains("libvisit.so`visit") && !matching.stderr.contains("libc.so.6`"), "{matching:?}");
    assert!(idle.status == 0 && idle.stderr.contains("matches no library"), "{idle:?}");
}

fn host(target: &'static Target) -> Bench {
    let bench = Bench::new(target);
    bench.build("library.c", "libvisit.so", &LIBRARY);
    bench.build("host.c", "host", &["-ldl"]);
    bench.rewrite("libvisit.so", &[]);
    bench
}

#[test]
fn a_library_goes_by_the_environment_as_it_is_now() {
    let bench = host(Target::host());
    assert_eq!(bench.run(&["host", "title"]), success(""));
    assert_eq!(calls_under(&stacks(&bench.profiles()), "visit"), 1);
    assert_eq!(bench.run(&["host", "setenv", "chosen"]), success(""));
    assert_eq!(calls_under(&stacks(&bench.scratch.join("chosen")), "visit"), 1);
}

#[test]
fn a_library_notices_a_fork_that_wipes_nothing() {
    // QEMU takes the advice and ignores it. The child keeps the output open, so a run lasts until it has ended.
    for bench in Target::under_test().into_iter().map(host) {
        let mut words = vec!["host", "daemon"];
        if bench.target.is_host() {
            bench.build("hardship.c", "hardship", &[]);
            words = vec!["hardship", "no-wipe", "0", "./host", "daemon"];
        }
        assert_eq!(bench.run(&words), success(""));
        assert_eq!(calls_under(&stacks(&bench.profiles()), "visit"), 1001);
    }
}

#[test]
fn a_thread_that_runs_before_the_entry_point_loses_nothing() {
    let bench = Bench::new(Target::host());
    bench.build("early_thread.c", "libearly.so", &["-shared", "-fPIC", "-DLIBRARY"]);
    bench.build("early_thread.c", "early", &["-rdynamic", "-learly"]);
    bench.rewrite("early", &[]);
    for _ in 0..5 {
        let calls: u64 = bench.command(&["early"]).succeed().parse().unwrap();
        assert_eq!(runs_of(&bench.profiles(), "work"), calls);
    }
}

#[test]
fn a_library_runs_beside_a_program_of_any_earlier_release() {
    let bench = Bench::new(Target::host());
    bench.build("library.c", "libvisit.so", &LIBRARY);
    bench.rewrite("libvisit.so", &[]);
    let samples = files_in(&repository().join("tests/samples"));
    for sample in samples.iter().filter(|sample| sample.to_str().unwrap().ends_with(Target::host().name.as_str())) {
        command("install").arg(sample.join("program")).arg(bench.scratch.path()).succeed();
        let mut run = bench.command(&["program", "threads"]);
        assert_eq!(run.env("LD_PRELOAD", bench.scratch.join("libvisit.so")).outcome(), success("done\n"));
        // The watchdog loads the library too.
        let stacks = stacks(&bench.profiles());
        assert_eq!((calls_under(&stacks, "parity"), calls_under(&stacks, "helper")), (1000, 4), "{sample:?}");
    }
}

#[test]
fn a_call_of_its_own_export_goes_where_the_loader_says() {
    let bench = Bench::new(Target::host());
    bench.build("own_calls.c", "librival.so", &["-shared", "-fPIC", "-DRIVAL"]);
    for binding in ["-Wl,-z,lazy", "-fno-plt"] {
        bench.build("own_calls.c", "libown.so", &["-shared", "-fPIC", "-DLIBRARY", binding]);
        bench.build("own_calls.c", "alone", &["-lown"]);
        bench.build("own_calls.c", "rivalled", &["-Wl,--no-as-needed", "-lrival", "-lown"]);
        bench.rewrite("libown.so", &["--poison"]);

        assert_eq!(bench.run(&["alone"]), success(""));
        let alone = stacks(&bench.profiles());
        assert_eq!([alone["outer;inner"], alone["outer;after"]], [100, 100], "{binding}");

        assert_eq!(bench.run(&["rivalled"]), success(""));
        let rivalled = stacks(&bench.profiles());
        assert_eq!([rivalled["outer;escape;after"], rivalled["outer;after"]], [100, 101], "{binding}: {rivalled:#?}");
        assert_eq!((calls_under(&rivalled, "inner"), files_in(&bench.profiles()).len()), (0, 2), "{binding}");
    }
}
