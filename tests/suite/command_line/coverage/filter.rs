//! `--source` keeps the code of some files, in each view and format.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Project;
use crate::command_line::assert_fails;
use crate::support::hex;

const LIBRARY: &str = "int outer_callback(int);
int kept_leaf(int n) { return n & 1 ? n : -n; }
int kept_top(int n) { return kept_leaf(n) + outer_callback(n); }
";
const MAIN: &str = "#include \"inline.h\"
int kept_top(int);
int outer_callback(int n) { return twice(n); }
int outer_other(int n) { return n > 2 ? n : 0; }
int main(void) { for (int n = 0; n < 5; n++) kept_top(n), outer_other(n); }
";
const HEADER: &str = "static inline __attribute__((always_inline)) int twice(int n) {\n    return 2 * n;\n}\n";

fn profiled() -> Project {
    let project = Project::new(&[("lib.c", LIBRARY), ("main.c", MAIN), ("inline.h", HEADER)]);
    project.run("gcc -g main.c lib.c -o original; eelrs rewrite -q original -o app --mode paths,context,trace; ./app");
    project
}

#[test]
fn every_view_has_only_the_routines_of_the_files() {
    let project = profiled();
    let tables = [
        ("summary", "functions"),
        ("paths", "paths"),
        ("functions", "functions"),
        ("blocks", "blocks"),
        ("edges", "edges"),
        ("trace", "paths"),
        ("coverage", "functions"),
    ];
    let names = |view: &str, table: &str, key: &str| -> BTreeSet<String> {
        let text = project.run(&format!("eelrs report prof --view {view} --source 'lib\\.c$' --json"));
        let document: Value = serde_json::from_str(&text).unwrap();
        document[table].as_array().unwrap().iter().map(|row| row[key].as_str().unwrap().into()).collect()
    };
    for (view, table) in tables {
        assert_eq!(names(view, table, "function"), ["kept_leaf", "kept_top"].map(String::from).into(), "{view}");
    }
    assert!(names("icache", "functions", "function").iter().all(|name| name.starts_with("kept")));
    let (contexts, callees) = (names("context", "contexts", "function"), names("calls", "calls", "callee"));
    assert!(contexts.contains("main") && contexts.contains("kept_leaf"), "{contexts:?}");
    assert!(!contexts.iter().any(|name| name.starts_with("outer")), "{contexts:?}");
    assert_eq!(callees, ["kept_leaf", "kept_top", "outer_callback"].map(String::from).into());
}

#[test]
fn every_format_has_only_the_routines_of_the_files() {
    let project = profiled();
    let export = |format: &str| project.run(&format!("eelrs export prof --source 'lib\\.c$' --format {format}"));
    for format in ["folded", "flamegraph", "callgrind", "pprof | zcat", "lcov", "bolt", "call-graph-order", "chrome"] {
        let text = export(format);
        assert!(text.contains("kept_leaf") && !text.contains("outer_"), "{format}: {text}");
    }
    let xml = export("xml");
    assert!(xml.contains("kept_leaf") && !xml.contains("outer_other"), "{xml}");
    let chrome = export("chrome");
    assert_eq!([r#""ph":"B""#, r#""ph":"E""#].map(|phase| chrome.matches(phase).count()), [10, 10]);

    let symbols = project.run("nm -S original | grep kept_");
    let bounds = symbols.lines().map(|line| line.split(' ').take(2).map(hex).collect::<Vec<_>>());
    let kept: Vec<_> = bounds.map(|fields| fields[0]..fields[0] + fields[1]).collect();
    let is_kept = |address: u64| kept.iter().any(|range| range.contains(&address));
    for format in ["instructions", "trace"] {
        let all = project.run(&format!("eelrs export prof --format {format}"));
        let wanted = all.lines().filter(|line| line.starts_with('#') || is_kept(hex(line.split(' ').next().unwrap())));
        assert_eq!(export(format).lines().collect::<Vec<_>>(), wanted.collect::<Vec<_>>(), "{format}");
    }
    export("drcov -o blocks");
    let blocks = drcov::from_file(project.0.join("blocks")).unwrap().basic_blocks;
    assert!(!blocks.is_empty() && blocks.iter().all(|block| is_kept(block.start.into())), "{blocks:?}");
    let flat = export("gmon -o gmon.out; gprof --brief --flat-profile original gmon.out");
    assert!(flat.contains("kept_leaf") && !flat.contains("outer_"), "{flat}");
}

#[test]
fn coverage_goes_by_the_file_of_each_line() {
    let project = profiled();
    let records = project.tracefile("--source inline.h");
    assert!(records.len() == 1 && records[0].1.lines[&2] == 5, "{records:?}");
    assert!(project.passes("--source inline.h --fail-under 100"));
    assert!(!project.passes("--source nowhere --fail-under 1"));
}

#[test]
fn a_pattern_that_cannot_select_anything_is_an_error() {
    let project = profiled();
    for format in ["lcov", "callgrind"] {
        assert_fails(&project.outcome(&format!("eelrs export prof --source nowhere --format {format}")), &["nowhere"]);
    }
    project.profile("gcc main.c lib.c");
    for command in ["report prof", "export prof --format folded"] {
        assert_fails(&project.outcome(&format!("eelrs {command} --source lib")), &["source lines"]);
    }
}
