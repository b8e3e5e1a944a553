//! Samples beside counts. Page faults are sampled where a test needs an exact answer.

use serde_json::{Value, json};

use super::bench::Bench;
use crate::support::{installed, skip};

/// `touch` and the `memset` of `fill` each fault on 3,000 pages. `spin` runs far more instructions, which are so cheap
/// that all its samples may fall in its probe.
const PROGRAM: &str = "#include <string.h>
#include <sys/mman.h>
enum { PAGES = 3000, SIZE = PAGES * 4096 };
volatile long sink;
static char *fresh(void) { char *it = mmap(0, SIZE, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); madvise(it, SIZE, MADV_NOHUGEPAGE); return it; }
__attribute__((noipa)) void touch(volatile char *it) { for (int i = 0; i < PAGES; i++) it[i * 4096L] = 1; }
__attribute__((noipa)) int fill(char *it, long size) {
    memset(it, 1, size);
    return it[5];
}
__attribute__((noipa)) void spin(void) { for (long i = 0; i < 100000000; i++) sink += i; }
int main(void) { touch(fresh()); spin(); return fill(fresh(), SIZE) - 1; }
";

fn bench() -> Option<Bench> {
    if !installed("perf", "samples") {
        return None;
    }
    let bench = Bench::with(&[("a.c", PROGRAM)]);
    if bench.outcome("perf record -e page-faults -o trial true").status != 0 {
        skip("samples: the system forbids them");
        return None;
    }
    bench.profile("gcc -g -O2 a.c -o a");
    Some(bench)
}

fn row<'a>(rows: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    rows.as_array().unwrap().iter().find(|row| row[key] == value).unwrap_or_else(|| panic!("no {value} in {rows}"))
}

#[test]
fn a_recording_of_either_file_lands_on_the_same_code() {
    let Some(bench) = bench() else { return };
    for (program, output) in [("./a", "-o faults"), ("./a.new", "-o faults"), ("./a.new", "-o - > faults")] {
        bench.run(&format!(
            "rm -f faults; EELRS_PROFILE=/dev/null perf record -q -N -e page-faults -c 1 --call-graph dwarf,256 -m 1024 {output} {program}"
        ));
        let view = bench.json("eelrs report prof --view functions --samples faults");
        let touch = row(&view["functions"], "function", "touch");
        assert_eq!([&touch["samples"], &touch["per_call"]], [&json!(3000), &json!(3000.0)], "{program}");
        assert_eq!(row(&view["functions"], "function", "spin")["samples"], 0);
        let library = row(&view["functions"], "object", "libc.so.6");
        assert_eq!([&library["called_at"]["line"], &library["executed"]], [&json!(8), &json!(null)], "{library}");

        let lines = &bench.json("eelrs report prof --view lines --samples faults")["lines"];
        assert_eq!(row(lines, "line", 6)["samples"], 3000);
        // Wherever the loader and the C library happen to lie, a few of their own pages may fault too.
        let in_calls = row(lines, "line", 8)["in_calls"]["samples"].as_u64().unwrap();
        assert!((3000..3010).contains(&in_calls), "{in_calls}");
    }
}

#[test]
fn run_samples_time_by_itself() {
    let Some(bench) = bench() else { return };
    for options in ["", "--follow --mode edges"] {
        let script =
            format!("XDG_CACHE_HOME=$PWD/cache eelrs run -q --sample {options} --view functions --json -- ./a 2>&1");
        let view: Value = serde_json::from_str(&bench.run(&script)).unwrap();
        assert_eq!([&view["sampling"]["event"], &view["sampling"]["unit"]], ["time", "ns"]);
        assert!(row(&view["functions"], "function", "spin")["samples"].as_u64() > Some(0), "{view}");
    }
}

#[test]
fn rewrites_that_count_the_same_with_other_code_have_other_build_ids() {
    let bench = Bench::with(&[("a.c", PROGRAM)]);
    bench.run("gcc -O2 -Wl,--build-id a.c -o a");
    let id = |options| bench.run(&format!("eelrs rewrite -q a -o new {options}; readelf -n new | grep 'Build ID'"));
    assert_eq!(id(""), id(""));
    assert_ne!(id(""), id("--shared-counters"));
}

#[test]
fn other_and_damaged_recordings_are_refused() {
    let Some(bench) = bench() else { return };
    bench.run("perf record -q -N -e page-faults -o own ./a; head -c 900 own > cut");
    for (file, cause) in [("trial", "no process in it ran"), ("cut", "damaged"), ("a.c", "not a perf.data")] {
        let outcome = bench.outcome(&format!("eelrs report prof --samples {file}"));
        assert!(outcome.status == 1 && outcome.stderr.contains(&format!("{file}: {cause}")), "{outcome:?}");
    }
}
