//! Each export, read by the tool that it is for.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use regex::Regex;

use super::{Fixture, assert_fails};
use crate::support::target::Target;
use crate::support::{Finish, command, eelrs, installed, report};

/// `step` is called 1000 times, `odd` 500 times from it and `even` 500 times through a pointer; `never` is not.
const PROGRAM: &str = r#"#include <stdlib.h>
#define APART __attribute__((noipa))
volatile int sink;
APART static void odd(int n) { sink += n; }
APART void never(void) { sink = 0; }
APART void even(int n) { sink -= n; }
void (*volatile pointer)(int) = even;
APART void step(int n) {
    if (n < 0)
        abort();
    if (n & 1)
        odd(n);
    else
        pointer(n);
    switch (n % 5) { case 0: sink++; case 1: sink *= 3; case 2: sink ^= 5; case 3: sink /= 7; break; case 4: sink--; }
}
int main(void) {
    for (int n = 0; n < 1000; n++)
        step(n);
    return 0;
}
"#;
const FLAGS: [&str; 4] = ["-O2", "-g", "-ffunction-sections", "-Wl,--emit-relocs"];

struct Exported {
    fixture: Fixture,
    file: PathBuf,
}

impl Exported {
    fn new(format: &str, mode: &str) -> Self {
        let fixture = Fixture::from_source(PROGRAM, &FLAGS);
        let file = fixture.scratch.join("exported");
        eelrs("export").arg(fixture.profile(&["--mode", mode])).args(["--format", format, "-o"]).arg(&file).succeed();
        Self { fixture, file }
    }

    fn tool(&self, name: &str) -> Command {
        let mut tool = command(name);
        tool.current_dir(self.fixture.scratch.path());
        tool
    }

    /// The instructions of some routines, as the functions view has them.
    fn executed(&self, functions: &str) -> u64 {
        let view = report::json(eelrs("report").arg(self.fixture.profiles()).args([
            "--view",
            "functions",
            "--function",
            functions,
        ]));
        view["functions"].as_array().unwrap().iter().map(|row| row["executed"].as_u64().unwrap()).sum()
    }
}

/// The output of a tool that has no complaint, without the commas in its numbers.
fn quietly(tool: &mut Command) -> String {
    let outcome = tool.outcome();
    assert!(outcome.status == 0 && outcome.stderr.is_empty(), "{tool:?}: {outcome:?}");
    outcome.stdout.replace(',', "")
}

#[track_caller]
fn assert_has_line(text: &str, pattern: &str) {
    assert!(Regex::new(&format!("(?m){pattern}")).unwrap().is_match(text), "no line matches {pattern}:\n{text}");
}

#[test]
fn callgrind_annotate_reads_own_and_inclusive_costs() {
    if installed("callgrind_annotate", "the callgrind export") {
        let exported = Exported::new("callgrind", "paths,context");
        let annotate =
            |option| quietly(exported.tool("callgrind_annotate").args([option, "--threshold=100", "exported"]));
        let own = annotate("--auto=yes");
        assert_has_line(&own, &format!(r"^ *{} .*PROGRAM TOTALS", exported.executed("")));
        assert_has_line(&own, &format!(r"^ *{} .*program.c:step\b", exported.executed("^step$")));
        assert_has_line(&own, r"=> .*program.c:even \(500x\)");
        assert_has_line(
            &annotate("--inclusive=yes"),
            &format!(r"^ *{} .*program.c:step\b", exported.executed("^(step|odd|even)$")),
        );
    }
}

#[test]
fn pprof_reads_contexts_or_else_instructions() {
    if installed("go", "the pprof export") {
        for (mode, below_step) in [("paths,context", "^(step|odd|even)$"), ("paths", "^step$")] {
            let exported = Exported::new("pprof", mode);
            let top = |index| {
                quietly(exported.tool("go").args(["tool", "pprof", "-symbolize=none", "-top", index, "exported"]))
            };
            let (own, inclusive) = (exported.executed("^step$"), exported.executed(below_step));
            assert_has_line(
                &top("-sample_index=instructions"),
                &format!(r"^ *{own} +\S+ +\S+ +{inclusive} +\S+ +step$"),
            );
            assert_has_line(&top("-sample_index=calls"), r"^ *500 .* even$");
        }
    }
}

#[test]
fn genhtml_reads_lines_functions_and_branches() {
    if installed("genhtml", "the lcov export") {
        let exported = Exported::new("lcov", "paths");
        let summary = quietly(exported.tool("genhtml").args(["--branch-coverage", "-o", "html", "exported"]));
        assert_has_line(&summary, r"functions.*\(4 of 5 functions\)");
        assert_has_line(&summary, r"branches.*\(\d+ of \d+ branches\)");
        let tracefile = fs::read_to_string(&exported.file).unwrap();
        for line in ["FNDA:1000,step", "DA:5,0", "DA:9,1000", "DA:10,0", "DA:12,500", "DA:14,500", "BRDA:11,0,1,500"] {
            assert_has_line(&tracefile, &format!("^{line}$"));
        }
    }
}

#[test]
fn gprof_reads_calls_and_instructions() {
    let exported = Exported::new("gmon", "paths,context");
    let flat = quietly(exported.tool(&Target::host().tool("gprof")).args(["--brief", "original", "exported"]));
    assert_has_line(&flat, r" 500/500 +even\b");
    assert_has_line(&flat, r"^ *[\d.]+ +[\d.]+ +[\d.]+ +1000 .* step$");
    assert_has_line(&flat, &format!(r"^ *[\d.]+ +[\d.]+ +{}.00 +500 .* odd$", exported.executed("^odd$")));
}

#[test]
fn a_drcov_parser_reads_the_blocks_that_ran() {
    let exported = Exported::new("drcov", "paths");
    let parsed = drcov::from_file(&exported.file).unwrap();
    assert_eq!(parsed.modules[0].path, exported.fixture.output().to_str().unwrap());
    let mut blocks: Vec<_> = parsed
        .basic_blocks
        .iter()
        .map(|block| (parsed.modules[0].base + u64::from(block.start), block.size.into()))
        .collect();
    let view = report::view(&exported.fixture.profiles(), "blocks");
    let row =
        |row: &serde_json::Value| (crate::support::hex(row["block"].as_str().unwrap()), row["size"].as_u64().unwrap());
    let mut expected: Vec<_> = view["blocks"].as_array().unwrap().iter().map(row).collect();
    blocks.sort();
    expected.sort();
    assert!(blocks.len() > 10, "{blocks:?}");
    assert_eq!(blocks, expected);
}

#[test]
fn a_flame_graph_is_well_formed_and_adds_up() {
    if installed("python3", "the flame graph") {
        let exported = Exported::new("flamegraph", "paths,context");
        let script = "import xml.etree.ElementTree as tree\nfor title in tree.parse('exported').iterfind('.//{*}title'): print(title.text)";
        let titles = quietly(exported.tool("python3").args(["-c", script]));
        assert_has_line(&titles, &format!(r"^all \({} instructions", exported.executed("")));
        assert_has_line(&titles, &format!(r"^step \({} instructions", exported.executed("^(step|odd|even)$")));
    }
}

#[test]
fn bolt_finds_no_stale_routine() {
    if installed("llvm-bolt-19", "the bolt export") {
        let exported = Exported::new("bolt", "paths,context");
        let options =
            ["--data=exported", "--stale-threshold=0", "--reorder-blocks=ext-tsp", "--print-cfg", "--print-only=step"];
        let outcome = exported.tool("llvm-bolt-19").args(["original", "-o", "optimised"]).args(options).outcome();
        let log = outcome.stdout + &outcome.stderr;
        assert!(outcome.status == 0 && !log.contains("stale"), "{log}");
        assert_has_line(&log, r"Exec Count *: 1000$");
        assert_has_line(&log, r"Profile Acc *: 100.0%");
        exported.tool("./optimised").succeed();
    }
}

#[test]
fn lld_puts_hot_callees_after_their_caller() {
    if installed("ld.lld-19", "the call-graph-order export") {
        let exported = Exported::new("call-graph-order", "paths,context");
        let options = [
            "-B/usr/lib/llvm-19/bin",
            "-fuse-ld=lld",
            "-Wl,--call-graph-ordering-file=exported,--no-warn-symbol-ordering",
        ];
        quietly(exported.tool("gcc").args(FLAGS).args(options).args(["program.c", "-o", "ordered"]));
        let symbols = quietly(exported.tool("nm").args(["-n", "ordered"]));
        let own = symbols
            .lines()
            .filter_map(|line| line.rsplit(' ').next())
            .filter(|name| ["main", "step", "odd", "even", "never"].contains(name));
        let order: Vec<_> = own.collect();
        assert!(order[..2] == ["main", "step"] && order[4] == "never", "{order:?}");
    }
}

#[test]
fn a_format_says_what_the_binary_lacks() {
    let fixture = Fixture::from_source(PROGRAM, &["-O2", "-s"]);
    let profiles = fixture.profile(&[]);
    for (format, cause) in [("lcov", "--debug-info"), ("bolt", "symbols"), ("call-graph-order", "symbols")] {
        assert_fails(&eelrs("export").arg(&profiles).args(["--format", format]).outcome(), &[cause]);
    }
}
