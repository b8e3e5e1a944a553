//! The examples, against QEMU and Valgrind.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{OUTPUT, Workshop};
use crate::oracle::{Allowances, Oracle};
use crate::support::program::{PIE, Program};
use crate::support::report::{self, Profile};
use crate::support::target::Target;
use crate::support::{Finish, command, hex, installed, rewrite};

fn example(name: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_eelrs")).with_file_name("examples").join(name);
    assert!(path.exists(), "`cargo test` builds the examples unless it is given --test; run `cargo build --examples`");
    command(path)
}

impl Workshop {
    /// Rewrites `program` with an example, runs it, and returns what it printed and what the example then reports.
    fn try_example(&self, name: &str, program: &Path, arguments: &[&Path]) -> (String, String) {
        example(name).arg(program).arg(self.output()).args(arguments).succeed();
        let outcome = self.run_output();
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
        (outcome.stdout, example(name).arg(self.profiles()).succeed())
    }

    fn latencies(&self, text: &str) -> std::path::PathBuf {
        fs::write(self.scratch.join("latencies"), text).unwrap();
        self.scratch.join("latencies")
    }
}

/// The numbers among the words of `text`.
fn numbers(text: &str) -> Vec<u64> {
    text.split([' ', '\n']).filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn branches_and_the_clock_agree_with_qemu() {
    for (workshop, name) in
        ["jump_tables", "live_state", "exceptions"].iter().flat_map(|name| Workshop::all().map(move |it| (it, name)))
    {
        let Workshop { target, scratch } = &workshop;
        let Some(binary) = Program::named(name).build(target, &PIE, scratch) else { continue };
        let Some(oracle) = Oracle::observe(&binary, scratch) else { continue };
        // Once the oracle has judged it, this profile has QEMU's counts.
        rewrite(&binary.path, &workshop.output()).args(["--mode", "paths"]).succeed();
        let printed = workshop.run_output().stdout;
        let profile = Profile::read(&workshop.profiles(), "--mode paths");
        oracle.judge(&report::inspect(&binary.path), &profile, &Allowances::default());
        let counts = profile.flow.unwrap().instructions;

        let (output, branches) = workshop.try_example("branches", &binary.path, &[]);
        let found = branches.lines().map(|line| (hex(line.split(' ').next().unwrap()), numbers(line)));
        assert_eq!((&output, found.collect::<BTreeMap<_, _>>()), (&printed, oracle.branches(&counts)));

        let arguments = [workshop.object("examples/timing.c"), workshop.latencies("default 1\nquantum 1000\n")];
        let (output, clocks) = workshop.try_example("timing", &binary.path, &[&arguments[0], &arguments[1]]);
        let executed: u64 = counts.values().sum();
        assert_eq!((&output, numbers(&clocks)), (&printed, vec![executed / 1000, executed]));
    }
}

#[test]
fn timed_threads_keep_in_step() {
    for workshop in Workshop::all() {
        let program = workshop.compile("tests/library/race.c", &["-pthread"]);
        let arguments = [workshop.object("examples/timing.c"), workshop.latencies("nop 3 # slow\nquantum 2000\n")];
        let (steps, _) = workshop.try_example("timing", &program, &[&arguments[0], &arguments[1]]);
        // One thread takes 300,000 cycles, and each step of the other from 6 to 14, or 5 on AArch64.
        let most = if workshop.target.name == "aarch64" { 62_000 } else { 52_000 };
        assert!((20_000..most).contains(&numbers(&steps)[0]), "{steps}");
    }
}

#[test]
fn the_tracer_sees_each_address() {
    for workshop in Workshop::all() {
        let program = workshop.compile("tests/library/subject.c", &["-fno-pie", "-no-pie"]);
        let (output, trace) = workshop.try_example("addresses", &program, &[]);
        let symbols = command(workshop.target.tool("nm")).arg(&program).succeed();
        let table = hex(symbols.lines().find(|line| line.ends_with(" table")).unwrap().split(' ').next().unwrap());
        let word = u64::from(workshop.target.word);
        let fields = trace.lines().skip(1).map(|line| line.split(' ').collect::<Vec<_>>());
        let in_table = fields.filter(|fields| (table..table + 4096 * word).contains(&hex(fields[2])));
        let found: Vec<_> = in_table.map(|fields| fields[1..].join(" ")).collect();
        let expected: Vec<_> = (0..100).map(|index| format!("S {:#x} {word}", table + index * word)).collect();
        assert_eq!((output.as_str(), found), (OUTPUT, expected));
    }
}

#[test]
fn the_tracer_counts_what_lackey_does() {
    let workshop = Workshop::new(Target::host());
    let program = workshop.compile("tests/programs/jump_tables.c", &["-fno-pie", "-no-pie"]);
    if installed("valgrind", "the comparison with Lackey") {
        let (_, trace) = workshop.try_example("addresses", &program, &[]);
        let found: Vec<_> = trace
            .lines()
            .skip(1)
            .map(|line| line.split(' ').collect::<Vec<_>>())
            .map(|it| (hex(it[0]), it[1], it[3]))
            .collect();
        let log = command("valgrind")
            .args(["--tool=lackey", "--trace-mem=yes", "--vex-iropt-level=0"])
            .arg(&program)
            .outcome()
            .stderr;
        let routines = report::inspect(&program);
        let is_traced = |address| {
            routines.iter().any(|it| it.instrumented && (it.address..it.address + it.size).contains(&address))
        };
        let (mut instruction, mut expected) = (0, Vec::new());
        for (kind, rest) in log.lines().filter_map(|line| line.trim_start().split_once(' ')) {
            match (kind, rest.trim().split_once(',')) {
                ("I", Some((address, _))) => instruction = hex(address),
                ("L" | "S" | "M", Some((_, size))) if is_traced(instruction) => {
                    expected.push((instruction, kind, size))
                }
                _ => {}
            }
        }
        assert!(
            found.len() > 1000 && found == expected,
            "{} accesses against Lackey's {}",
            found.len(),
            expected.len()
        );
    }
}

#[test]
fn the_simulator_misses_as_cachegrind_does() {
    for workshop in Workshop::all() {
        let program = workshop.compile("tests/library/walk.c", &[]);
        let (_, report) = workshop.try_example("cache", &program, &[&workshop.object("examples/cache.c")]);
        let (misses, lines) = (numbers(&report)[0], 8 * 300 * 300 * u64::from(workshop.target.word) / 64);
        assert!((lines..8 * 300 * 300 + 2 * lines).contains(&misses), "each round brings in every line: {report}");
        if workshop.target.is_host() && installed("valgrind", "the comparison with Cachegrind") {
            let mut valgrind = command("valgrind");
            valgrind.args([
                "--tool=cachegrind",
                "--cache-sim=yes",
                "--D1=32768,8,64",
                "--cachegrind-out-file=/dev/null",
            ]);
            let log = valgrind.arg(&program).outcome().stderr.replace(',', "");
            let expected = numbers(log.lines().find(|line| line.contains("D1  misses")).unwrap())[0];
            assert!(misses.abs_diff(expected) < expected / 50, "{misses} misses against Cachegrind's {expected}");
        }
    }
}

#[test]
fn the_injected_fault_hits_only_its_call() {
    for workshop in Workshop::all() {
        let program = workshop.compile("tests/library/subject.c", &[]);
        for (nth, ending) in [("1", " 01\n"), ("2", " 10\n"), ("3", " 11\n")] {
            example("faults").arg(&program).arg(workshop.output()).args(["malloc", nth, "0"]).succeed();
            assert_eq!(workshop.run_output().stdout, OUTPUT.replace(" 11\n", ending));
        }
    }
}

#[cfg(feature = "asm")]
#[test]
fn an_assembly_snippet_collects_arguments() {
    for workshop in Workshop::all() {
        let program = workshop.compile("tests/library/subject.c", &[]);
        let (output, report) = workshop.try_example("arguments", &program, &[Path::new("twice")]);
        assert_eq!((output.as_str(), report.as_str()), (OUTPUT, "[1, 2, 3, 4, 5]\n"));
    }
}

#[test]
fn the_heap_profile_is_that_of_memcheck_through_a_table() {
    if !installed("valgrind", "the heap example") {
        return;
    }
    let lost = regex::Regex::new(r"(\d+) bytes in (\d+) blocks are .*\n.*\n.*: (\w+) \(table.c:(\d+)\)").unwrap();
    let row = regex::Regex::new(r"(\d+) +(\d+) +(\d+) +(\d+)  (\w+) .*table.c:(\d+)").unwrap();
    let host = Workshop::new(Target::host());
    let program = host.compile("tests/library/table.c", &["-g"]);
    let truth = command("valgrind").args(["--leak-check=full", "--num-callers=2"]).arg(program).outcome().stderr;
    let leaks: BTreeMap<_, _> = lost
        .captures_iter(&truth)
        .map(|it| ([3, 4].map(|n| it[n].to_owned()), [2, 1].map(|n| it[n].to_owned())))
        .collect();
    assert_eq!(leaks.len(), 2, "{truth}");

    let fixed: &[&str] = &["-g", "-fno-pie", "-no-pie"];
    let builds =
        Workshop::all().map(|it| (it, &["-g", "-fPIE", "-pie", "-Wl,-z,relro,-z,now"][..])).chain([(host, fixed)]);
    for (workshop, flags) in builds {
        let program = workshop.compile("tests/library/table.c", flags);
        example("heap").arg(&program).arg(workshop.output()).arg(workshop.object("examples/heap.c")).succeed();
        assert_eq!(workshop.run_output().status, 0);
        let report = example("heap").arg(workshop.profiles()).arg(&program).succeed();
        let rows: Vec<_> = row.captures_iter(&report).collect();
        let live = rows.iter().filter(|it| &it[3] != "0");
        assert_eq!(
            leaks,
            live.map(|it| ([5, 6].map(|n| it[n].to_owned()), [3, 4].map(|n| it[n].to_owned()))).collect()
        );
        let [blocks, bytes] = [1, 2].map(|n| rows.iter().map(|it| it[n].parse::<u64>().unwrap()).sum::<u64>());
        assert!(truth.contains(&format!("usage: {blocks} allocs, 11 frees, {bytes} bytes")), "{truth}{report}");
    }
}
