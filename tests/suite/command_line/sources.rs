//! Where source lines come from, what stands in for them, and the views that build on them.

use std::fs;

use super::comparing::calendar;
use super::{Fixture, assert_fails};
use crate::support::target::Target;
use crate::support::{Finish, command, eelrs, installed, report};

const INLINING: &str = r#"#include <stdio.h>
static inline __attribute__((always_inline)) void greet(int times) {
    if (times > 0)
        puts("hello, world");
}
int main(int argc, char **argv) {
    greet(argc);
    return 0;
}
"#;

fn objcopy(fixture: &Fixture, arguments: &[&str]) {
    command(Target::host().tool("objcopy")).args(arguments).current_dir(fixture.scratch.path()).succeed();
}

fn paths_of_main(fixture: &Fixture, options: &[&str]) -> String {
    let mut report = eelrs("report");
    report
        .args(["profiles", "--view", "paths", "--top", "0"])
        .args(options)
        .current_dir(fixture.scratch.path())
        .succeed()
}

#[track_caller]
fn assert_has_source(text: &str) {
    let decision = text.lines().find(|line| line.contains("if (times > 0)")).unwrap_or_else(|| panic!("{text}"));
    assert!(["program.c:3", "to :4", "greet at :7"].iter().all(|part| decision.contains(part)), "{decision}");
}

#[test]
fn decisions_have_lines_and_inlined_frames_however_dwarf_is_compressed() {
    for compression in ["none", "zlib-gabi", "zlib-gnu"] {
        let fixture = Fixture::from_source(INLINING, &["-O1", "-g"]);
        objcopy(&fixture, &[&format!("--compress-debug-sections={compression}"), "original"]);
        fixture.profile(&[]);
        assert_has_source(&paths_of_main(&fixture, &[]));
    }
}

#[test]
fn a_debug_file_is_found_by_its_link_and_its_checksum() {
    let fixture = Fixture::from_source(INLINING, &["-O1", "-g", "-Wl,--build-id=none"]);
    objcopy(&fixture, &["--only-keep-debug", "--compress-debug-sections", "original", "program.debug"]);
    objcopy(&fixture, &["--strip-all", "--add-gnu-debuglink=program.debug", "original"]);
    fixture.profile(&[]);
    fs::remove_file(fixture.output().with_extension("eelrs.debug")).unwrap();
    assert_has_source(&paths_of_main(&fixture, &[]));
    objcopy(&fixture, &["--decompress-debug-sections", "program.debug"]);
    assert!(paths_of_main(&fixture, &[]).contains("--debug-info"));
}

#[test]
fn a_binary_that_was_stripped_since_says_what_to_pass() {
    let fixture = Fixture::from_source(INLINING, &["-O1", "-g", "-Wl,--build-id=0xabcdef"]);
    fixture.profile(&[]);
    Target::host().strip(&fixture.output());
    let bare = paths_of_main(&fixture, &[]);
    assert!(bare.contains("--debug-info") && bare.contains("; j"), "{bare}");
    assert_has_source(&paths_of_main(&fixture, &["--debug-info", "original"]));

    fs::create_dir_all(fixture.scratch.join("debug/.build-id/ab")).unwrap();
    objcopy(&fixture, &["--only-keep-debug", "original", "debug/.build-id/ab/cdef.debug"]);
    assert_has_source(&paths_of_main(&fixture, &["--debug-info", "debug"]));
    let other = Fixture::from_source(INLINING, &["-O2", "-g"]);
    assert_fails(
        &eelrs("report").arg(fixture.profiles()).arg("--debug-info").arg(&other.original).outcome(),
        &["build id"],
    );
}

#[test]
fn a_nameless_routine_is_hinted_at_by_its_strings_and_imports() {
    for flags in [&["-pie"][..], &["-no-pie", "-fno-pie"], &["-fno-plt"]] {
        let fixture = Fixture::from_source(INLINING, &[&["-O1", "-s"], flags].concat());
        let functions = report::view(&fixture.profile(&["--trap-original"]), "functions");
        let hints: Vec<_> = functions["functions"].as_array().unwrap().iter().map(|row| &row["hint"]).collect();
        assert!(hints.iter().any(|&hint| hint == "\"hello, world\", puts"), "{flags:?}: {hints:?}");
    }
}

#[test]
fn coverage_names_the_lines_that_never_ran_and_can_fail() {
    let (_fixture, [good, bad]) = calendar(&["-O0", "-g"]);
    let coverage = |profiles: &[_], function: &str| {
        eelrs("report")
            .args(profiles)
            .args(["--view", "coverage", "--fail-under", "100", "--function", function])
            .outcome()
    };
    let partial = coverage(&[&good], "is_leap");
    assert!(
        partial.status == 1 && partial.stdout.contains("program.c:9") && partial.stderr.contains("100%"),
        "{partial:?}"
    );
    assert_eq!(coverage(&[&good, &bad], "is_leap").status, 0);
    assert_eq!(coverage(&[&good, &bad], "no such routine").status, 1);
}

/// Calls 32 routines of 256 bytes in turn, each some times over, and a rare one now and then.
const THRASHING: &str = r#"
    volatile unsigned sink;
    #define FOUR(x) x x x x
    #define ROUTINE(n) __attribute__((noipa)) void f##n(void) { FOUR(FOUR(sink += n;)) }
    #define CALL(n) for (int j = 0; j <= n % 3; j++) f##n();
    #define EIGHT(m, n) m(n##0) m(n##1) m(n##2) m(n##3) m(n##4) m(n##5) m(n##6) m(n##7)
    EIGHT(ROUTINE, 1) EIGHT(ROUTINE, 2) EIGHT(ROUTINE, 3) EIGHT(ROUTINE, 4)
    int main(void) {
        for (int i = 0; i < 1000; i++) {
            EIGHT(CALL, 1) EIGHT(CALL, 2) EIGHT(CALL, 3)
            if (i % 7 == 0) { EIGHT(CALL, 4) }
        }
    }
"#;

#[test]
fn predicted_hit_rates_are_near_those_of_cachegrind() {
    if !installed("valgrind", "checking predicted hit rates") {
        return;
    }
    let fixture = Fixture::from_source(THRASHING, &["-O2", "-static"]);
    let caches = ["1024,1,64", "4096,2,64", "4096,4,128", "8192,1,64", "16384,8,64"];
    let view =
        report::json(eelrs("report").arg(fixture.profile(&[])).args(["--view", "icache", "--cache"]).args(caches));
    let mut errors = Vec::new();
    for (cache, row) in caches.iter().zip(view["caches"].as_array().unwrap()) {
        let options =
            ["--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=simulated", &format!("--I1={cache}")];
        command("valgrind").args(options).arg(&fixture.original).current_dir(fixture.scratch.path()).succeed();
        let counts = fs::read_to_string(fixture.scratch.join("simulated")).unwrap();
        let totals: Vec<f64> =
            counts.rsplit("summary:").next().unwrap().split_whitespace().map(|n| n.parse().unwrap()).collect();
        let (simulated, predicted) = (1.0 - totals[1] / totals[0], row["hit_rate"].as_f64().unwrap());
        errors.push(100.0 * (simulated - predicted).abs());
    }
    assert!(errors.len() == caches.len() && errors.iter().all(|&points| points <= 0.7), "{errors:?}");
}
