//! Metrics land where their costs arise.

use std::fs;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::{Bench, success};
use crate::support::report::{self, rows};
use crate::support::target::Target;
use crate::support::{Finish, command, eelrs, installed, skip};

/// The fresh pages that one call of `touch` writes to.
const PAGES: u64 = 2000;
/// The instructions of one call of `spin`, but for those of its loop.
const NOPS: u64 = 20_000 * 2000;
const MILLISECOND: u64 = 1_000_000;

fn within(percent: u64, of: u64) -> RangeInclusive<u64> {
    of - of * percent / 100..=of + of * percent / 100
}

#[track_caller]
fn assert_in(range: RangeInclusive<u64>, value: &Value) {
    assert!(value.as_u64().is_some_and(|value| range.contains(&value)), "{value} is not in {range:?}");
}

/// Holds an ordinary user's total of `event` during `job` against what the source makes it, and against perf's count in user space.
fn check_total(event: &str, job: &str, by_the_source: u64) {
    let bench = Bench::costs(Target::host(), &["--metric", event]);
    bench.build("hardship.c", "hardship", &[]);
    assert_eq!(bench.run(&["hardship", "ordinary", "0", "./costs", job]), success("done\n"));
    let metric = &rows(&report::view(&bench.profiles(), "paths"), "metrics", "name", event)[0];
    if let Some(cause) = metric["missing"].as_str() {
        return skip(&format!("the total of {event}: {cause}"));
    }
    assert_in(within(10, by_the_source), &metric["total"]);
    if installed("perf", "comparisons with perf stat") {
        let mut perf = command("perf");
        perf.args(["stat", "-x,", "-e", &format!("{event}:u")]).arg(bench.scratch.join("original")).arg(job);
        let table = perf.outcome().stderr;
        let by_perf = table.split(',').next().unwrap().parse().expect(&table);
        assert_in(within(10, by_perf), &metric["total"]);
    }
}

#[test]
fn the_rare_path_gets_the_page_faults() {
    for target in Target::under_test() {
        let bench = Bench::costs(target, &["--metric", "page-faults", "--metric", "time"]);
        for (job, calls) in [("touch", 1), ("family", 2)] {
            assert_eq!(bench.run(&["costs", job]), success("done\n"));
            let mut paths = rows(&report::view(&bench.profiles(), "paths"), "paths", "function", "visit");
            paths.sort_by_key(|path| path["count"].as_u64());
            assert_eq!(paths[0]["count"], calls * PAGES);
            assert_in(within(2, calls * PAGES), &paths[0]["metrics"]["page-faults"]);
            assert_in(0..=PAGES / 50, &paths[1]["metrics"]["page-faults"]);
        }
        assert_eq!(bench.run(&["costs", "touch"]), success("done\n"));
        let contexts = report::view(&bench.profiles(), "context");
        let faults = |function| rows(&contexts, "contexts", "function", function)[0]["metrics"]["page-faults"].clone();
        assert_in(within(2, PAGES), &faults("visit")["self"]);
        assert_in(0..=PAGES / 10, &faults("touch")["self"]);
        assert_in(PAGES..=PAGES + PAGES / 10, &faults("touch")["inclusive"]);
        let hot = &rows(&report::view(&bench.profiles(), "summary"), "hot_paths", "metric", "page-faults")[0];
        assert_eq!([&hot["function"], &hot["count"], &hot["dense"]], [&json!("visit"), &json!(PAGES), &json!(true)]);
    }
}

#[test]
fn call_sites_get_the_times_of_their_sleeps() {
    for target in Target::under_test() {
        for mode in ["context", "paths,context"] {
            let bench = Bench::costs(target, &["--mode", mode, "--metric", "time"]);
            assert_eq!(bench.run(&["costs", "naps"]), success("done\n"));
            let view = report::view(&bench.profiles(), "calls");
            let naps = rows(&view, "calls", "callee", "nap");
            assert_eq!(naps.len(), 2, "{view}");
            for (site, sleep) in naps.iter().zip([40 * MILLISECOND, 10 * MILLISECOND]) {
                // A busy machine makes sleeps longer, but hardly all of them.
                let (time, least) = (&site["time_ns"], sleep - sleep / 100);
                assert_in(least..=2 * sleep, &time["min"]);
                assert_in(4 * least..=4 * time["max"].as_u64().unwrap(), &time["total"]);
                assert_eq!([&site["caller"], &site["count"], &site["column"]], [&json!("naps"), &json!(4), &json!(9)]);
            }
            assert_eq!(naps[0]["line"].as_u64(), naps[1]["line"].as_u64().map(|line| line + 1));
            let sleeps = &rows(&view, "calls", "callee", "usleep")[0];
            assert_eq!(sleeps["count"], 8);
            assert_in(198 * MILLISECOND..=view["run"]["time_ns"].as_u64().unwrap(), &sleeps["time_ns"]["total"]);
            assert_in(1 << 18..=1 << 31, &view["run"]["peak_memory"]);
        }
    }
}

#[test]
fn a_software_event_agrees_with_perf() {
    check_total("minor-faults", "touch", PAGES);
}

#[test]
#[ignore = "needs hardware counters; scripts/test runs it where there are some"]
fn a_hardware_event_agrees_with_perf() {
    check_total("instructions", "spin", NOPS);
}

#[test]
fn what_happens_in_the_kernel_is_counted_or_said_to_be_missing() {
    let bench = Bench::with(Target::host(), "kernel_events", &["--metric", "cpu-migrations,minor-faults"]);
    for user in ["ordinary", "same"] {
        let migrations: u64 = bench.command(&["hardship", user, "0", "./kernel_events"]).succeed().parse().unwrap();
        let view = report::view(&bench.profiles(), "functions");
        let [moves, faults] = ["cpu-migrations", "minor-faults"].map(|it| rows(&view, "metrics", "name", it).remove(0));
        assert_in(300..=600, &faults["total"]);
        if moves["missing"].is_null() {
            assert_in(migrations * 9 / 10..=2 * migrations + 10, &moves["total"]);
        }
    }
}

#[test]
fn peak_memory_is_not_that_of_what_the_process_was_before() {
    let bench = Bench::lives(Target::host(), &["--metric", "time"]);
    let script = "import os; big = b'x' * (200 << 20); os.execv('./lives', ['lives', 'return'])";
    let mut python = command("python3");
    python.args(["-c", script]).current_dir(bench.scratch.path()).env("EELRS_PROFILE", bench.profiles()).succeed();
    assert_in(100_000..=20_000_000, &report::view(&bench.profiles(), "functions")["run"]["peak_memory"]);
}

#[test]
fn an_event_that_the_machine_lacks_costs_only_its_column() {
    let bench = Bench::costs(Target::host(), &["--metric", "instructions", "--metric", "page-faults"]);
    bench.build("hardship.c", "hardship", &[]);
    assert_eq!(bench.run(&["hardship", "no-events", "0", "./costs", "touch"]), success("done\n"));
    let view = report::view(&bench.profiles(), "paths");
    let metric = &rows(&view, "metrics", "name", "instructions")[0];
    assert!(metric["total"].is_null() && metric["missing"].is_string(), "{metric}");
    let rare_path = &rows(&view, "paths", "function", "visit").into_iter().find(|path| path["count"] == PAGES).unwrap();
    assert_eq!(rare_path["metrics"].get("instructions"), None);
    assert_in(within(2, PAGES), &rare_path["metrics"]["page-faults"]);
    let text = eelrs("report").arg(bench.profiles()).succeed();
    assert!(text.contains("There is no column for instructions: "), "{text}");
}

/// The C library has calls whose arguments are pushed just as those of the meter are.
#[test]
fn a_static_program_can_be_measured() {
    let bench = Bench::new(Target::host());
    bench.build("costs.c", "costs", &["-static"]);
    bench.rewrite("costs", &["--mode", "context-paths,trace", "--metric", "page-faults"]);
    assert_eq!(bench.run(&["costs", "touch"]), success("done\n"));
    let visit = &rows(&report::view(&bench.profiles(), "context"), "contexts", "function", "visit")[0];
    assert_in(within(2, PAGES), &visit["metrics"]["page-faults"]["self"]);
}

#[test]
fn paths_are_told_apart_by_caller() {
    for target in Target::under_test() {
        let bench = Bench::costs(target, &["--mode", "context-paths"]);
        assert_eq!(bench.run(&["costs", "threads"]), success("done\n"));
        let view = report::json(eelrs("report").arg(bench.profiles()).args(["--function", "^parity$", "--by-caller"]));
        let mut paths = rows(&view, "paths", "function", "parity");
        paths.sort_by_key(|path| path["count"].as_u64());
        let seen: Vec<_> = paths.iter().map(|path| json!([path["callers"][0]["function"], path["count"]])).collect();
        assert_eq!(seen, [json!(["odds", 400]), json!(["evens", 600])]);
        assert_ne!(paths[0]["id"], paths[1]["id"]);

        let [contexts, functions] = ["context", "functions"].map(|view| report::view(&bench.profiles(), view));
        let own = rows(&functions, "functions", "function", "odds")[0]["executed"].as_u64().unwrap();
        let inclusive = own + paths[0]["executed"].as_u64().unwrap();
        let odds = &rows(&contexts, "contexts", "function", "odds")[0];
        assert_eq!(odds["executed"], json!({"self": own, "inclusive": inclusive}));
    }
}

#[test]
fn a_merged_profile_keeps_all_costs() {
    let bench = Bench::costs(Target::host(), &["--mode", "context-paths", "--metric", "page-faults,time"]);
    assert_eq!(bench.run(&["costs", "family"]), success("done\n"));
    let [once, twice] = ["once", "twice"].map(|name| bench.scratch.join(name));
    for (from, to) in [(&bench.profiles(), &once), (&once, &twice)] {
        eelrs("merge").arg(from).arg("-o").arg(to).succeed();
    }
    assert!(fs::read(&once).unwrap() == fs::read(&twice).unwrap());
    for view in ["summary", "paths", "context", "calls"] {
        assert_eq!(report::view(&twice, view), report::view(&bench.profiles(), view), "{view}");
    }
    let folded = eelrs("export").arg(&twice).args(["--format", "folded", "--weight", "page-faults"]).succeed();
    let in_thread = folded.lines().find_map(|line| line.strip_prefix("touch;visit "));
    assert_in(within(2, PAGES), &in_thread.expect(&folded).parse().unwrap());
}

#[test]
fn an_xml_parser_reads_the_table_of_calls() {
    const READ: &str = "import json, sys, xml.etree.ElementTree as tree
print(json.dumps([[call.get('callee'), int(call.get('count')), int(call.find('time_ns').get('total'))]
    for call in tree.parse(sys.argv[1]).getroot()]))";
    let bench = Bench::costs(Target::host(), &["--mode", "context", "--metric", "time"]);
    assert_eq!(bench.run(&["costs", "callers"]), success("done\n"));
    let file = bench.scratch.join("calls.xml");
    eelrs("export").arg(bench.profiles()).args(["--format", "xml", "-o"]).arg(&file).succeed();
    if installed("python3", "reading XML") {
        let read: Value = command("python3").args(["-c", READ]).arg(file).succeed().parse().unwrap();
        let view = report::view(&bench.profiles(), "calls");
        assert_eq!(rows(&view, "calls", "callee", "parity").len(), 2, "{view}");
        let row = |call: &Value| json!([call["callee"], call["count"], call["time_ns"]["total"]]);
        assert_eq!(read, view["calls"].as_array().unwrap().iter().map(row).collect::<Value>());
    }
}
