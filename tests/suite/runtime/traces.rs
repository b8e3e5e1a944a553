//! Traces of threads, and of runs that end badly. The differential test holds whole traces against QEMU.

use serde_json::Value;

use super::{Bench, FORMS, success};
use crate::support::report;
use crate::support::target::Target;
use crate::support::{Finish, eelrs};

fn threads(bench: &Bench) -> Vec<Value> {
    report::view(&bench.profiles(), "trace")["threads"].as_array().unwrap().clone()
}

fn paths(thread: &Value) -> Vec<(&str, &str)> {
    let paths = thread["paths"].as_array().unwrap().iter();
    paths.map(|path| (path["function"].as_str().unwrap(), path["id"].as_str().unwrap())).collect()
}

#[test]
fn a_ring_has_the_end_of_the_stream_after_a_crash_or_a_kill() {
    for target in Target::under_test() {
        let [ring, stream] = ["ring", "stream"]
            .map(|scheme| Bench::costs(target, &["--mode", "trace", "--trace-buffer", "4K", "--trace-scheme", scheme]));
        for (job, signal) in [("crash", 11), ("kill", 9)] {
            let [last, all] = [&ring, &stream].map(|bench| {
                assert_eq!(bench.run(&["costs", job]).status, -signal);
                threads(bench).remove(0)
            });
            assert_eq!([&last["whole"], &all["whole"]], [false, true]);
            let (last, all) = (paths(&last), paths(&all));
            assert_eq!(all.iter().filter(|path| path.0 == "parity").count(), 20 * 500);
            assert!(last.len() > 500 && all.ends_with(&last), "{} paths, which end in {:?}", last.len(), last.last());
            assert_eq!(last.last().unwrap().0, "die");
            let text = eelrs("report").arg(ring.profiles()).succeed();
            assert!(text.contains("It ended within die ← main"), "{text}");
        }
    }
}

#[test]
fn each_thread_has_a_trace_of_its_own() {
    for form in FORMS {
        let bench = Bench::costs(Target::host(), &[&["--mode", "trace"], form].concat());
        assert_eq!(bench.run(&["costs", "threads"]), success("done\n"));
        let calls = |thread: &Value| paths(thread).iter().filter(|path| path.0 == "parity").count();
        assert_eq!(threads(&bench).iter().map(calls).collect::<Vec<_>>(), [0, 500, 500]);
    }
}

#[test]
fn slices_for_perfetto_nest_as_the_calls_did() {
    let bench = Bench::costs(Target::host(), &["--mode", "trace"]);
    assert_eq!(bench.run(&["costs", "callers"]), success("done\n"));
    let export: Value = eelrs("export").arg(bench.profiles()).args(["--format", "chrome"]).succeed().parse().unwrap();
    let (mut stack, mut stacks, mut time) = (Vec::new(), Vec::new(), 0.0);
    for event in export["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] != "M") {
        assert!(std::mem::replace(&mut time, event["ts"].as_f64().unwrap()) <= time);
        if event["ph"] == "B" {
            stack.push(event["name"].as_str().unwrap());
            stacks.push(stack.join(";"));
        } else {
            stack.pop().unwrap();
        }
    }
    let calls = |ending: &str| stacks.iter().filter(|stack| stack.ends_with(ending)).count();
    // Those end in a tail call to code without probes.
    let levels = ["main;recurse", "main;recurse;recurse", "main;recurse;recurse;recurse;recurse"];
    assert_eq!(levels.map(calls), [1, 2, 8]);
    assert_eq!((calls("main;both;evens;parity"), calls("main;both;odds;parity"), stack.len()), (300, 200, 0));
}
