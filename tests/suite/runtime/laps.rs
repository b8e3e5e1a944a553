//! The time of paths, where the clock is not read at each.

use serde_json::Value;

use super::{Bench, success};
use crate::support::report::{self, rows};
use crate::support::target::Target;

const MILLISECOND: u64 = 1_000_000;

fn time(path: &Value) -> u64 {
    path["metrics"]["time"].as_u64().unwrap()
}

#[test]
fn a_rare_path_gets_the_time_that_it_waits() {
    for target in Target::under_test() {
        let bench = Bench::with(target, "laps", &["--mode", "paths", "--metric", "time"]);
        assert_eq!(bench.run(&["laps"]), success("done\n"));
        let view = report::view(&bench.profiles(), "paths");
        for function in ["by_call", "by_jump"] {
            let mut paths = rows(&view, "paths", "function", function);
            paths.sort_by_key(|path| path["count"].as_u64());
            assert_eq!([&paths[0]["count"], &paths[1]["count"]], [3, 2997]);
            assert!(time(&paths[0]) >= 59 * MILLISECOND, "{function}: {paths:?}");
        }
        // Each round of the second loop waits for a page, so its instructions cannot have the rate of the first's.
        let mut loops = rows(&view, "paths", "function", "phases");
        loops.sort_by_key(|path| std::cmp::Reverse(path["count"].as_u64()));
        let rate = |path: &Value| time(path) as f64 / path["executed"].as_f64().unwrap();
        assert_ne!(rate(&loops[0]).round(), rate(&loops[1]).round(), "{loops:?}");
    }
}
