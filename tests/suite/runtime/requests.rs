//! Programs that run on while their profiles are read, reset or closed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{Bench, runs_of, success};
use crate::support::target::Target;
use crate::support::{Finish, eelrs, files_in};

#[test]
fn a_live_profile_is_a_snapshot() {
    for bench in Bench::all_lives() {
        let mut command = bench.command(&["lives", "pause"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let snapshot = runs_of(&bench.profiles(), "work");
        assert!(child.wait().unwrap().success());
        assert_eq!((snapshot, runs_of(&bench.profiles(), "work")), (50, 100));
    }
}

#[test]
fn the_header_does_nothing_in_the_original() {
    for bench in Target::under_test().into_iter().map(Bench::new) {
        bench.build("lives.c", "lives", &[]);
        assert_eq!(bench.run(&["lives", "phases"]), success("77"));
        assert!(!bench.profiles().exists());
    }
}

#[test]
fn reset_and_dump_act_on_all_threads() {
    for bench in Bench::all_lives() {
        assert_eq!(bench.run(&["lives", "phases"]), success("77"));
        let mut phases: Vec<_> = files_in(&bench.profiles()).iter().map(|file| runs_of(file, "work")).collect();
        phases.sort();
        assert_eq!(phases, [300, 1020]);
    }
}

#[test]
fn dumps_amid_busy_threads_add_up() {
    for bench in Bench::all_lives() {
        assert_eq!(bench.run(&["lives", "busy-dumps"]), success(""));
        assert_eq!((files_in(&bench.profiles()).len(), runs_of(&bench.profiles(), "work")), (21, 900_000));
    }
}

#[test]
fn what_has_run_is_covered_again_in_each_phase() {
    let bench = Bench::lives(Target::host(), &["--mode", "coverage"]);
    assert_eq!(bench.run(&["lives", "phases"]), success("77"));
    let phases = files_in(&bench.profiles());
    assert_eq!(phases.len(), 2);
    for phase in phases {
        let report = eelrs("report").arg(phase).args(["--view", "coverage", "--function", "^work$"]).succeed();
        assert!(report.contains("100"), "{report}");
    }
}
