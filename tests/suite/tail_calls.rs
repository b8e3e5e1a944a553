//! Tail calls belong to the routine that jumps, in views and exports. `differential` judges the contexts themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::program::{PIE, Program};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, eelrs, report, rewrite};

/// Caller, callee and count. tests/programs/tail_calls.c has no other caller of these callees.
const DIRECT: [(&str, &str, u64); 6] = [
    ("two_sites", "leaf", 20),
    ("target", "leaf", 60),
    ("compare", "leaf", 4),
    ("other", "target", 20),
    ("chain", "forward", 10),
    ("compare_through", "compare", 4),
];
const THROUGH_POINTERS: [(&str, &str, u64); 3] =
    [("forward", "target", 30), ("main", "target", 10), ("main", "forward", 20)];

type Arcs = BTreeMap<(String, String), u64>;

fn arcs<'a>(rows: impl IntoIterator<Item = (&'a str, &'a str, u64)>, callees: &[&str]) -> Arcs {
    let mut arcs = Arcs::new();
    for (caller, callee, count) in rows.into_iter().filter(|row| callees.contains(&row.1) && row.0 != "[outside]") {
        *arcs.entry((caller.into(), callee.into())).or_default() += count;
    }
    arcs
}

fn export(profiles: &Path, format: &str) -> String {
    eelrs("export").arg(profiles).args(["--format", format]).succeed()
}

fn calls(view: &Value) -> impl Iterator<Item = (&str, &str, u64)> {
    let rows = view["calls"].as_array().unwrap().iter();
    rows.map(|row| (row["caller"].as_str().unwrap(), row["callee"].as_str().unwrap(), row["count"].as_u64().unwrap()))
}

fn stacks(folded: &str) -> impl Iterator<Item = (&str, u64)> {
    folded.lines().map(|line| line.rsplit_once(' ').unwrap()).map(|(stack, count)| (stack, count.parse().unwrap()))
}

fn calls_in(folded: &str, innermost: &str) -> u64 {
    stacks(folded).filter(|(stack, _)| stack.ends_with(innermost)).map(|(_, count)| count).sum()
}

/// Rewrites `original` and runs it.
fn profile(target: &Target, scratch: &Scratch, original: &Path, options: &[&str]) -> PathBuf {
    let (rewritten, profiles) = (scratch.join("rewritten"), scratch.join(&format!("profiles{}", options.concat())));
    rewrite(original, &rewritten).args(options).succeed();
    assert_eq!(target.run(&rewritten, &profiles, scratch).status, 0);
    profiles
}

fn compile(target: &Target, scratch: &Scratch, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let file = scratch.join(&format!("{name}.c"));
    fs::write(&file, format!("#define APART __attribute__((noipa))\n{source}")).unwrap();
    let mut compiler = target.compiler(&target.tool("gcc"));
    compiler.current_dir(scratch.path()).arg(file).args(["-O2", "-o", name]).args(flags).succeed();
    scratch.join(name)
}

#[test]
fn views_and_exports_name_the_jumper() {
    let callees = ["leaf", "target", "forward", "compare"];
    for target in Target::under_test() {
        let scratch = Scratch::new("tail-calls");
        let binary = Program::named("tail_calls").build(target, &PIE, &scratch).unwrap();
        for mode in ["paths,context", "context", "edges"] {
            eprintln!("{} {mode}", target.name);
            let profiles = profile(target, &scratch, &binary.path, &["--mode", mode]);
            let known = if mode == "edges" { &[][..] } else { &THROUGH_POINTERS };
            let expected = arcs(DIRECT.iter().chain(known).copied(), &callees);

            let view = report::view(&profiles, "calls");
            assert_eq!(arcs(calls(&view), &callees), expected, "the calls view");
            // The n64 convention has `release` call rather than jump, and only blocks count the calls of libraries.
            let of_free = (mode != "context" || target.name != "mips64el").then_some(("release", "free", 4));
            assert_eq!(arcs(calls(&view), &["free"]), arcs(of_free, &["free"]));
            let order = export(&profiles, "call-graph-order");
            let rows = order.lines().map(|line| line.split(' ').collect::<Vec<_>>());
            let found = arcs(rows.map(|row| (row[0], row[1], row[2].parse().unwrap())), &callees);
            assert_eq!(found, expected, "lld's call graph");
            assert!(
                !order.contains(" compare_through ") && !order.contains(" main "),
                "a callback has a caller: {order}"
            );
            if mode != "edges" {
                let folded = export(&profiles, "folded");
                let innermost = stacks(&folded).filter_map(|(stack, count)| {
                    let (callers, callee) = stack.rsplit_once(';')?;
                    Some((callers.rsplit(';').next()?, callee, count))
                });
                assert_eq!(arcs(innermost, &callees), expected, "folded stacks");
            }
            if target.is_host() {
                let is_jump = |callee| report::rows(&view, "calls", "callee", callee)[0]["tail_call"] == true;
                assert!(is_jump("compare") && !is_jump("chain"), "{view}");
            }
        }
    }
}

#[test]
fn a_trace_has_the_callee_within_the_jumper() {
    let (target, scratch) = (Target::host(), Scratch::new("tail-calls"));
    let binary = Program::named("tail_calls").build(target, &PIE, &scratch).unwrap();
    let profiles = profile(target, &scratch, &binary.path, &["--mode", "trace"]);
    let trace: Value = serde_json::from_str(&export(&profiles, "chrome")).unwrap();
    let (mut open, mut rows) = (vec![""], Vec::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        match (event["ph"].as_str().unwrap(), event["name"].as_str()) {
            ("B", Some(name)) => {
                rows.push((*open.last().unwrap(), name, 1));
                open.push(name);
            }
            ("E", _) => _ = open.pop(),
            _ => {}
        }
    }
    let callees = ["leaf", "target", "forward", "compare"];
    assert_eq!(arcs(rows, &callees), arcs(DIRECT.into_iter().chain(THROUGH_POINTERS), &callees));
}

#[test]
fn handlers_that_jump_to_each_other_make_few_contexts() {
    const HANDLERS: usize = 12;
    let handler = |n| {
        format!(
            "APART int op{n}(unsigned seed, int left) {{ return left ? next(seed)(seed * 1103515245 + 12345, left - 1) : {n}; }}\n"
        )
    };
    let source = format!(
        "extern int (*ops[])(unsigned, int);\n#define next(seed) ops[(seed >> 16) % {HANDLERS}]\n{}\
         int (*ops[])(unsigned, int) = {{{}}};\nint main(void) {{ return op0(1, 100000) < 0; }}\n",
        (0..HANDLERS).map(handler).collect::<String>(),
        (0..HANDLERS).map(|n| format!("op{n},")).collect::<String>()
    );
    let (mut seed, mut last, mut expected) = (1u32, 0, Arcs::from([(("main".into(), "op0".into()), 1)]));
    for _ in 0..100_000 {
        let next = (seed >> 16) as usize % HANDLERS;
        *expected.entry((format!("op{last}"), format!("op{next}"))).or_default() += 1;
        (seed, last) = (seed.wrapping_mul(1103515245).wrapping_add(12345), next);
    }

    let (target, scratch) = (Target::host(), Scratch::new("tail-calls"));
    let original = compile(target, &scratch, "threaded", &source, &[]);
    let profiles = profile(target, &scratch, &original, &[]);
    let merged = scratch.join("merged.eelprof");
    eelrs("merge").arg(&profiles).arg("-o").arg(&merged).succeed();
    for profiles in [profiles, merged] {
        let names: Vec<String> = (0..HANDLERS).map(|n| format!("op{n}")).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        assert_eq!(arcs(calls(&report::view(&profiles, "calls")), &names), expected);
        let folded = export(&profiles, "folded");
        assert!(folded.lines().count() < 2 * HANDLERS * HANDLERS, "{folded}");
        assert!(calls_in(&folded, "main;[tail calls];op3;op7") > 0, "{folded}");
    }
}

const LIBRARY: &str = "volatile int sink;
APART void work(int n) { sink += n; }
APART void shared(int n) { sink -= n; }
APART void within(int n) { work(n + 1); }
APART void dispatch(void (*callback)(int), int n) { callback(n); }
";
const CLIENT: &str = "void work(int), shared(int), within(int), dispatch(void (*)(int), int);
volatile int total;
APART void wrapper(int n) { work(n + 100); }
APART void callback(int n) { total += n; }
APART void left(int n) { shared(n + 1); }
APART void right(int n) { shared(n + 2); }
void (*volatile sides[])(int) = {left, right};
int main(void) {
    for (int n = 0; n < 6; n++) wrapper(n);
    for (int n = 0; n < 5; n++) within(n);
    for (int n = 0; n < 4; n++) dispatch(callback, n);
    for (int n = 0; n < 3; n++) sides[n % 2](n);
    return 0;
}
";

#[test]
fn jumps_lead_through_linkage_tables_and_into_other_files() {
    for target in Target::under_test() {
        for mode in ["paths,context", "context", "paths"] {
            eprintln!("{} {mode}", target.name);
            let scratch = Scratch::new("tail-calls");
            let library = compile(target, &scratch, "libwork.so", LIBRARY, &["-shared", "-fPIC"]);
            let client = compile(target, &scratch, "client", CLIENT, &["-L.", "-lwork", "-Wl,-rpath,$ORIGIN"]);
            rewrite(&library, &library).args(["--mode", mode]).succeed();
            let profiles = profile(target, &scratch, &client, &["--mode", mode]);

            let mut expected = vec![("wrapper", "work", 6), ("within", "work", 5)];
            if mode != "context" || !target.is_host() {
                expected.extend([("left", "shared", 2), ("right", "shared", 1)]);
            }
            if mode != "paths" {
                expected.push(("dispatch", "callback", 4));
            }
            let callees: Vec<&str> = expected.iter().map(|arc| arc.1).collect::<BTreeSet<_>>().into_iter().collect();
            assert_eq!(arcs(calls(&report::view(&profiles, "calls")), &callees), arcs(expected, &callees));
            if mode != "paths" {
                let folded = export(&profiles, "folded");
                let found =
                    ["main;wrapper;work", "main;within;work", "main;dispatch;callback"].map(|it| calls_in(&folded, it));
                assert_eq!(found, [6, 5, 4], "{folded}");
                // One node holds the calls of both jumpers, where the compiler made them jumps.
                let callers = ["main;[tail calls];shared", "main;left;shared", "main;right;shared"];
                assert_eq!(callers.map(|it| calls_in(&folded, it)).iter().sum::<u64>(), 3, "{folded}");
            }
        }
    }
}

#[test]
fn a_jumper_is_timed_with_its_callees_and_no_longer() {
    const NAP: u64 = 30_000_000;
    let source = "#include <stdlib.h>
#include <unistd.h>
APART void farewell(void) {}
APART void enrol(void) { atexit(farewell); }
__attribute__((constructor)) APART void initialise(void) { enrol(); }
APART void nap(void) { usleep(30000); }
APART void inner(void) { nap(); }
APART void outer(void) { inner(); }
APART void first(void) { outer(); }
int main(void) { first(); usleep(300000); return 0; }
";
    let (target, scratch) = (Target::host(), Scratch::new("tail-calls"));
    let original = compile(target, &scratch, "naps", source, &[]);
    for mode in ["context", "paths,context"] {
        let view = report::view(&profile(target, &scratch, &original, &["--mode", mode, "--metric", "time"]), "calls");
        let time = |caller: &str, callee| {
            let rows = report::rows(&view, "calls", "callee", callee);
            let row = rows.iter().find(|row| row["caller"] == caller).unwrap_or_else(|| panic!("no {caller}: {view}"));
            row["time_ns"]["total"].as_u64().unwrap()
        };
        // A busy machine makes sleeps longer, so only their order is certain.
        let (whole, long_sleep) = (time("_start", "main"), time("main", "usleep"));
        for (caller, callee) in
            [("main", "first"), ("first", "outer"), ("outer", "inner"), ("inner", "nap"), ("nap", "usleep")]
        {
            assert!(
                (NAP - NAP / 100..=whole - long_sleep + NAP / 100).contains(&time(caller, callee)),
                "{callee}: {view}"
            );
        }
        assert!(time("_start", "initialise") + whole <= time("_start", "__libc_start_main") + NAP / 100, "{view}");
    }
}
