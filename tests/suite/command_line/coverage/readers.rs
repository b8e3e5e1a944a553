//! lcov and genhtml, old and new, take the tracefile with no error ignored.

use std::path::{Path, PathBuf};

use super::Project;
use crate::support::installed;

/// Where `scripts/install-lcov` puts the programs of each version.
fn tool(version: &str, name: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    target.join(format!("lcov/{version}/usr/bin/{name}"))
}

/// Also holds the reader's totals against those of the file, so that it has dropped nothing.
#[track_caller]
fn assert_is_read(project: &Project, case: &str) {
    let records = project.tracefile("| tee app.info");
    let lines: usize = records.iter().map(|(_, record)| record.lines.len()).sum();
    let ways: usize = records.iter().map(|(_, record)| record.ways().len()).sum();
    for (version, branches) in [("1.16", "--rc lcov_branch_coverage=1"), ("2.3", "--branch-coverage")] {
        let [lcov, genhtml] = ["lcov", "genhtml"].map(|name| tool(version, name).display().to_string());
        if !installed(&genhtml, "reading the lcov export") {
            continue;
        }
        let script =
            format!("'{lcov}' -q {branches} -a app.info -o sum.info; '{genhtml}' --branch-coverage app.info -o html");
        let outcome = project.outcome(&script);
        assert!(outcome.status == 0 && !outcome.stderr.contains("ERROR"), "{case}, lcov {version}: {outcome:?}");
        let has_all = outcome.stdout.contains(&format!(" of {lines} line"))
            && (ways == 0 || outcome.stdout.contains(&format!(" of {ways} branches")));
        assert!(has_all, "{case}, lcov {version}: not {lines} lines and {ways} ways: {}", outcome.stdout);
    }
}

/// Each function is one way in which lines, functions and branches can seem to contradict each other.
const CONTRADICTIONS: &str = "#include <stdlib.h>
volatile int sink;
int unused(int x) {
    return x - 1;
}
static inline __attribute__((always_inline)) int only_inlined(int x) {
    sink = x; return 2 * x;
}
int also_inlined(int x) {
    return 2 * x + 1;
}
__attribute__((noinline)) int leaf(int x) { sink = x; return x + 1; }
static int inner(int x) { return leaf(3 * x); }
__attribute__((noinline)) int wrapper(int x) {
    return inner(x);
}
__attribute__((noinline)) void finish(int *kind, int given, int wanted) {
    if (given == wanted &&
        *kind == 3 &&
        leaf(given)) {
        sink = 3;
    }
}
__attribute__((noinline)) int leave(int x) { if (x) exit(0); return sink; }
int main(int argc, char **argv) {
    sink = only_inlined(argc) + also_inlined(argc) + wrapper(argc);
    finish(&argc, argc, 1);
    if (leave(argc))
        sink = 4;
}
";

#[test]
fn inlined_functions_and_branches_that_were_not_reached() {
    let project = Project::new(&[("a.c", CONTRADICTIONS)]);
    for build in ["gcc -O0", "gcc -O2", "clang-19 -O0", "clang-19 -O2"] {
        if !installed(build.split(' ').next().unwrap(), "reading the lcov export") {
            continue;
        }
        project.profile(&format!("{build} -g a.c"));
        assert_is_read(&project, build);
        let record = project.record("a.c");
        let calls = ["unused", "only_inlined", "wrapper"].map(|name| record.functions.get(name).copied());
        assert_eq!(calls, [(3, 0), (6, 1), (14, 1)].map(Some), "{build}");
        // No instruction of the inlined copy is left, and only GCC marks where it was.
        if build != "clang-19 -O2" {
            assert_eq!((record.functions["also_inlined"], record.lines[&10]), ((9, 1), 1), "{build}");
        }
        let view = project.view("--source a.c");
        assert_eq!(view["totals"]["branches"]["total"], record.ways().len(), "{build}");
        if build == "gcc -O0" {
            let by_line = [18, 19, 20].map(|line| record.branches[&line].iter().sum::<u64>());
            assert_eq!(by_line, [1, 1, 0], "each condition has its own line");
        }
    }
}

const CLOSURES: &str = "#include <functional>
#include <stdexcept>
#include <string>
#include <vector>
struct Named { std::string name; virtual ~Named() = default; };
int main(int argc, char **argv) {
    std::vector<Named> all(2);
    std::function<int(int)> idle = [](int n) {
        return n + 1;
    };
    try {
        all.at(argc + 4).name = argv[0];
    } catch (const std::out_of_range &) {
        return argc > 3 ? idle(1) : 0;
    }
    return 1;
}
";

#[test]
fn cpp_with_its_standard_library_and_a_lambda_that_never_ran() {
    let project = Project::new(&[("a.cc", CLOSURES)]);
    for build in ["g++ -O0", "g++ -O2", "clang++-19 -O2"] {
        if !installed(build.split(' ').next().unwrap(), "reading the lcov export") {
            continue;
        }
        project.profile(&format!("{build} -g a.cc"));
        assert_is_read(&project, build);
        let record = project.record("a.cc");
        assert_eq!(record.counts([9, 14]), [0, 1].map(Some), "{build}");
        let definitions = project.view("--source 'a\\.cc'")["files"][0]["definitions"].clone();
        let lambda = definitions.as_array().unwrap().iter().find(|it| it["line"] == 8);
        // GCC does not say where a lambda is defined, which leaves one that is only inlined without a line.
        assert!(build == "g++ -O2" || lambda.is_some_and(|it| it["calls"] == 0), "{build}: {definitions}");
    }
}

#[test]
fn a_cargo_build_whose_standard_library_has_no_sources_here() {
    let source = "fn main() {
        let words: Vec<String> = std::env::args().collect();
        let length = words.get(5).map_or(0, |word| {
            std::hint::black_box(word).len()
        });
        println!(\"{length}\");
    }";
    let manifest = "[package]\nname = \"app\"\nedition = \"2021\"\n[workspace]\n[profile.release]\ndebug = true\n";
    let project = Project::new(&[("src/main.rs", source), ("Cargo.toml", manifest)]);
    for (flag, directory) in [("", "debug"), ("--release", "release")] {
        project.run(&format!(
            "rm -rf prof; cargo build -q --offline {flag}; eelrs rewrite -q target/{directory}/app -o app; ./app"
        ));
        assert_is_read(&project, directory);
        assert_eq!(project.record("main.rs").counts([2, 4, 6]), [1, 0, 1].map(Some), "{directory}");
    }
}

#[test]
fn sources_are_named_by_their_own_bytes() {
    let project = Project::new(&[("a.c", "int main(void) {\r\n    return 0;\r\n}\r\n")]);
    for directory in ["'two words'", "größe", "$'caf\\xe9'"] {
        project.profile(&format!("mkdir {directory}; cp a.c {directory}; gcc -g {directory}/a.c"));
        let named = "\"$(eelrs export prof --format lcov | sed -n 's/^SF://p')\"";
        project.run(&format!("test {named} -ef {directory}/a.c"));
    }
}

#[test]
fn missing_sources_are_left_out_unless_all_are_missing() {
    let project = Project::new(&[
        ("a.c", "int b(void); int main(void) { return b(); }\n"),
        ("b.c", "int b(void) { return 0; }\n"),
    ]);
    project.profile("gcc -g a.c b.c");
    let export = project.outcome("rm b.c; eelrs export prof --format lcov");
    assert!(export.stdout.contains("/a.c") && !export.stdout.contains("/b.c"), "{export:?}");
    assert!(export.stderr.contains("b.c: not found"), "{export:?}");
    project.run("rm a.c");
    assert_eq!(project.tracefile("").len(), 2);
}
