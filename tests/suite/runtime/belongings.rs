//! The runtime leaves alone what is the program's, and goes on counting whatever that does with it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Bench, FORMS, path_counts, runs_of, success};
use crate::support::target::Target;
use crate::support::{Finish, Outcome, command, files_in, hex, installed, skip};

const SIGKILL: i32 = 9;
const UNPRIVILEGED: i32 = 77;

fn bench(options: &[&str]) -> Bench {
    Bench::with(Target::host(), "belongings", options)
}

fn was_permitted(outcome: &Outcome, what: &str) -> bool {
    if outcome.status == UNPRIVILEGED {
        skip(&format!("the test of {what}: it needs root"));
    }
    outcome.status != UNPRIVILEGED
}

#[track_caller]
fn assert_whole(bench: &Bench, processes: u64) {
    assert_eq!(path_counts(&bench.profiles(), "wide"), [processes; 1 << 16]);
    assert_eq!(runs_of(&bench.profiles(), "work"), processes);
}

#[test]
fn no_descriptor_is_ever_in_the_way() {
    for bench in FORMS.map(bench) {
        assert_eq!(bench.run(&["belongings", "descriptor"]), success("6 bytes, 0 strangers"));
        assert_eq!(runs_of(&bench.profiles(), "work"), 200);
    }
}

#[test]
fn metrics_take_no_descriptors() {
    let bench = bench(&["--metric", "minor-faults,cpu-migrations"]);
    bench.build("belongings.c", "original", &[]);
    let free = |program| bench.run(&["hardship", "descriptors", "256", program, "free-descriptors"]);
    assert_eq!(free("./belongings"), free("./original"));
}

#[test]
fn no_complaint_goes_to_what_has_replaced_standard_error() {
    let bench = bench(&[]);
    assert_eq!(bench.run(&["belongings", "standard-error"]), success(""));
    assert_eq!(fs::read_to_string(bench.scratch.join("data")).unwrap(), "first\nsecond\n");
}

#[test]
fn a_program_can_clear_its_directory() {
    let bench = bench(&[]);
    for way in ["truncate", "unlink"] {
        let home = bench.scratch.join(way);
        fs::create_dir(&home).unwrap();
        let outcome = bench.command(&["belongings", way]).env_remove("EELRS_PROFILE").current_dir(&home).outcome();
        assert_eq!(outcome, success("done"), "{way}");
        assert_eq!((files_in(&home).len(), path_counts(&home, "wide").len()), (1, 1 << 16), "{way}");
    }
}

#[test]
fn the_segment_register_is_the_programs() {
    let bench = Bench::new(Target::host());
    for way in 0..4 {
        for linking in ["-pie", "-static"] {
            bench.build("segment.c", "segment", &[&format!("-DWAY={way}"), linking]);
            let original = bench.run(&["segment"]);
            bench.rewrite("segment", &[]);
            assert_eq!(bench.run(&["segment"]), original, "{way} {linking}");
            // Not all machines let a program write the base.
            assert!(original.status != 0 || runs_of(&bench.profiles(), "work") == 100, "{way} {linking}");
        }
    }
}

#[test]
fn memory_can_be_locked_under_the_usual_limit() {
    for bench in FORMS.map(bench) {
        assert_eq!(bench.run(&["hardship", "locked-memory", "8388608", "./belongings", "locked"]), success("done"));
        assert_eq!(runs_of(&bench.profiles(), "work"), 4);
    }
}

#[test]
fn a_real_time_thread_never_spins() {
    let outcome = bench(&[]).run(&["hardship", "spinning", "1000000", "./belongings", "real-time"]);
    if was_permitted(&outcome, "real-time threads") {
        assert_eq!(outcome, success("done"));
    }
}

#[test]
fn counts_go_on_after_root_is_given_up() {
    let bench = bench(&[]);
    for mode in [0o755, 0o700] {
        fs::set_permissions(bench.scratch.path(), fs::Permissions::from_mode(mode)).unwrap();
        for (life, status, processes) in [("setuid", 0, 1), ("setuid-kill", -SIGKILL, 1), ("workers", 0, 4)] {
            let outcome = bench.run(&["belongings", life]);
            if was_permitted(&outcome, "setuid") {
                assert_eq!((outcome.status, outcome.stderr.as_str()), (status, ""), "{life}");
                assert_whole(&bench, processes);
            }
        }
    }
}

#[test]
fn counts_go_on_in_another_root() {
    let bench = bench(&[]);
    fs::create_dir(bench.scratch.join("jail")).unwrap();
    let outcome = bench.run(&["belongings", "chroot", "jail"]);
    if was_permitted(&outcome, "chroot") {
        assert_eq!(outcome, success("done"));
        assert_whole(&bench, 1);
        assert!(files_in(&bench.scratch.join("jail")).is_empty());
    }
}

/// The calls that systemd's `group` of a system call filter allows.
fn allowed_by_systemd(group: &str) -> BTreeSet<String> {
    let listing = command("systemd-analyze").args(["syscall-filter", group]).succeed();
    let mut calls = BTreeSet::new();
    for entry in listing.lines().skip(1).map(str::trim).filter(|entry| !entry.starts_with('#')) {
        if entry.starts_with('@') {
            calls.extend(allowed_by_systemd(entry));
        } else {
            calls.insert(entry.to_owned());
        }
    }
    calls
}

#[test]
fn all_system_calls_are_those_of_a_usual_service() {
    if !installed("strace", "the list of system calls") || !installed("systemd-analyze", "systemd's filters") {
        return;
    }
    let allowed = allowed_by_systemd("@system-service");
    for options in [&[][..], &["--shared-counters", "--mode", "context-paths,trace", "--metric", "time,page-faults"]] {
        let (bench, mut made) = (Bench::lives(Target::host(), options), BTreeSet::new());
        for life in [&["threads"][..], &["phases"], &["children", "2"], &["live-threads", "200"], &["exec"]] {
            let mut strace = command("strace");
            strace.args(["-f", "-qq", "-o", "calls", "./lives"]).args(life).current_dir(bench.scratch.path()).succeed();
            for line in fs::read_to_string(bench.scratch.join("calls")).unwrap().lines() {
                let call = line.split_whitespace().nth(1).and_then(|rest| rest.split_once('('));
                made.extend(call.map(|(name, _)| name.to_owned()));
            }
        }
        assert!(made.contains("renameat"), "{made:?}");
        assert_eq!(made.difference(&allowed).collect::<Vec<_>>(), [""; 0]);
    }
}

/// QEMU takes mappings that a kernel with large pages would refuse, so its log has to tell.
#[test]
fn mappings_suit_the_largest_pages_of_each_machine() {
    for target in Target::under_test().into_iter().filter(|target| !target.is_host()) {
        let page = if target.family == "sparc" { 8 << 10 } else { 64 << 10 };
        let bench = Bench::lives(target, &[]);
        let log = bench.command(&["lives", "return"]).env("QEMU_STRACE", "1").outcome().stderr;
        let shared: Vec<_> = log.lines().filter(|line| line.contains("MAP_SHARED")).collect();
        assert!(!shared.is_empty(), "{log}");
        for line in shared {
            let arguments: Vec<_> = line.split(['(', ')']).nth(1).unwrap().split(',').collect();
            let number = |text: &str| if text == "NULL" { 0 } else { text.parse().unwrap_or_else(|_| hex(text)) };
            let offset = number(arguments[5]) * if line.contains("mmap2") { 4096 } else { 1 };
            assert!([number(arguments[0]), number(arguments[1]), offset].iter().all(|it| it % page == 0), "{line}");
        }
    }
}
