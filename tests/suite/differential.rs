//! Each program of tests/programs, on each target and in each flavor: it behaves as before, and its profile is exact.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::cheaper_modes::Subject;
use crate::oracle::{Allowances, Oracle};
use crate::support::program::{Binary, Flavor, PIE, Program};
use crate::support::report::{self, FlowProfile, Profile};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, Step, eelrs, files_in, rewrite};

/// Makes a test of each name, for the programs whose names start with it.
macro_rules! programs {
    ($($name:ident),* $(,)?) => {
        const TESTED: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                check_programs(stringify!($name));
            }
        )*
    };
}

programs! {
    assembly, computed_goto, conventions, coroutines, correlated, daemon_like, exceptions, frames, grown_frames, introspection,
    jump_tables, live_state, nonlocal_exits, path_explosion, processes, signals, tail_calls, thread_cancel, threads,
}

#[test]
fn every_program_has_a_test() {
    for program in Program::all() {
        assert!(TESTED.iter().any(|name| program.name.starts_with(name)), "no test runs {}", program.name);
    }
    for name in TESTED {
        assert!(Program::all().iter().any(|program| program.name.starts_with(name)), "{name} has no program");
    }
}

fn check_programs(prefix: &str) {
    let mut failed = Vec::new();
    for program in Program::all().iter().filter(|program| program.name.starts_with(prefix)) {
        for target in Target::under_test().into_iter().filter(|target| program.suits(target)) {
            for flavor in Flavor::under_test(target).into_iter().filter(|flavor| program.suits_flavor(flavor)) {
                let case = format!("{}-{}-{}", program.name, target.name, flavor.name);
                let check_all = || match program.lightened() {
                    None => check(&case, program, target, flavor, flavor.rewrites),
                    Some(light) => {
                        let (slow, fast): (Vec<_>, Vec<_>) = flavor.rewrites.iter().partition(|it| is_slow(it));
                        check(&case, program, target, flavor, &fast);
                        check(&case, &light, target, flavor, &slow);
                    }
                };
                if catch_unwind(AssertUnwindSafe(check_all)).is_err() {
                    failed.push(case);
                }
            }
        }
    }
    assert!(failed.is_empty(), "failed, as told above: {}", failed.join(", "));
}

/// Whether the probes make system calls, of which an emulator takes minutes for millions.
fn is_slow(options: &str) -> bool {
    options.contains("--metric") || options.contains("stream")
}

fn check(case: &str, program: &Program, target: &'static Target, flavor: &Flavor, rewrites: &[&str]) {
    let _step = Step(case.to_owned());
    let scratch = Scratch::new(case);
    let Some(binary) = program.build(target, flavor, &scratch) else { return };
    let behaviour = target.run(&binary.path, &scratch.join("unused"), &scratch);
    let oracle = if program.directive("counts") == ["vary"] { None } else { Oracle::observe(&binary, &scratch) };
    let allowances = Allowances { optional: program.directive("optional"), computed_gotos: program.directive("gotos") };
    let routines = report::inspect(&binary.path);

    for options in rewrites {
        let _step = Step(format!("rewrite {options}"));
        let suffix = options.replace("--", "-").replace(' ', "-");
        let (rewritten, profiles) =
            (scratch.join(&format!("rewritten{suffix}")), scratch.join(&format!("profiles{suffix}")));
        rewrite(&binary.path, &rewritten).args(options.split_whitespace()).succeed();
        check_size(&binary.path, &rewritten);
        if flavor.strip_after {
            target.strip(&rewritten);
        }
        assert_eq!(
            target.run(&rewritten, &profiles, &scratch),
            behaviour,
            "the rewritten program against the original"
        );

        let written = files_in(&profiles);
        let processes = program.directive("processes").first().map_or(1, |number| number.parse().unwrap());
        assert!(written.len() >= processes, "{processes} processes wrote only {written:?}");
        let profile = Profile::read(&profiles, options);
        check_entries(program, &binary, &profile);
        if let Some(flow) = &profile.flow {
            check_paths(program, &binary, flow);
        }
        if let Some(oracle) = &oracle {
            oracle.judge(&routines, &profile, &allowances);
        }
        if let Some(flow) = profile.flow.as_ref().filter(|_| options.contains("--trace-scheme stream")) {
            check_trace_adds_up(&profiles);
            oracle.iter().for_each(|oracle| oracle.judge_trace(&profiles, &flow.instructions));
        }
        if flavor.name == PIE.name && options.is_empty() {
            let entries: Vec<u64> = expected_entries(program).map(|(name, _)| binary.address_of(name)).collect();
            let entries = (program.directive("counts") == ["vary"]).then_some(&entries[..]);
            Subject { binary: &binary, behaviour: &behaviour, scratch: &scratch }.check(&profiles, entries);
        }
    }
}

/// This holds with threads and processes too, which have no log to compare with.
fn check_trace_adds_up(profiles: &Path) {
    let traced = report::json(eelrs("report").arg(profiles).args(["--view", "trace", "--top", "1"]));
    let [traced, counted] = [traced, report::view(profiles, "paths")].map(|view| {
        let paths = view["paths"].as_array().unwrap().iter().filter(|path| path["count"] != 0);
        paths.map(|path| format!("{} {} {}", path["address"], path["id"], path["count"])).collect::<BTreeSet<_>>()
    });
    assert_eq!(traced, counted, "the paths in the trace against those that were counted");
}

fn check_size(original: &Path, rewritten: &Path) {
    let [before, after] = [original, rewritten].map(|file| file.metadata().unwrap().len());
    assert!(after < 20 * before + (4 << 20), "{before} bytes became {after}");
}

/// The directive `expect: NAME=ENTRIES...`
fn expected_entries(program: &Program) -> impl Iterator<Item = (&str, &str)> {
    program.directive("expect").into_iter().map(|word| word.split_once('=').unwrap()).chain([("main", "1")])
}

fn check_entries(program: &Program, binary: &Binary, profile: &Profile) {
    for (name, expected) in expected_entries(program) {
        let (entry, expected) = (binary.address_of(name), expected.parse::<u64>().unwrap());
        if let Some(flow) = &profile.flow {
            assert_eq!(flow.instructions.get(&entry), Some(&expected), "executions of the first instruction of {name}");
        }
        if let Some(calls) = &profile.calls {
            let calls = calls.iter().filter(|call| call.chain.last().unwrap().1 == entry);
            assert_eq!(calls.map(|call| call.count).sum::<u64>(), expected, "calls of {name} in the context tree");
        }
    }
}

/// The directive `paths: NAME=COUNT,COUNT...`
fn check_paths(program: &Program, binary: &Binary, profile: &FlowProfile) {
    for (name, expected) in program.directive("paths").into_iter().map(|word| word.split_once('=').unwrap()) {
        let entry = binary.address_of(name);
        let mut found: Vec<_> =
            profile.paths.iter().filter(|path| path.routine == entry).map(|path| path.count).collect();
        found.sort();
        let expected: Vec<u64> = expected.split(',').map(|count| count.parse().unwrap()).collect();
        assert_eq!(found, expected, "the counts of the paths of {name}");
    }
}
