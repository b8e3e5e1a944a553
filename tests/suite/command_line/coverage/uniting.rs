//! Programs, copies and instances add up to one figure for each line, function and branch.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Project, ratio};
use crate::support::target::Target;
use crate::support::{Finish, installed};

const SIGN: &str = "int sign(int x) {
    if (x < 0)
        return -1;
    return 1;
}
";
const TEST_OF_SIGN: &str = "int sign(int); int main(void) { return sign(VALUE) != VALUE; }\n";
const FIGURES: [&str; 8] = ["lines", "functions", "branches", "routines", "bytes", "blocks", "edges", "paths"];

fn add_test(project: &Project, name: &str, value: i32, flags: &str) {
    project.run(&format!("eelrs link --quiet -- gcc {flags} -DVALUE={value} test.c lib.c -o {name}; ./{name}"));
}

#[test]
fn two_programs_cover_a_library_between_them() {
    let project = Project::new(&[("lib.c", SIGN), ("test.c", TEST_OF_SIGN)]);
    add_test(&project, "negative", -1, "-g");
    let before = project.view("--source lib.c")["totals"].clone();
    assert_eq!([ratio(&before["lines"]), ratio(&before["branches"])], [(3, 4), (1, 2)]);
    assert!(project.passes("--source lib.c --fail-under 75") && !project.passes("--source lib.c --fail-under 76"));

    add_test(&project, "again", -1, "-g -Wl,--build-id=0x1234");
    assert_eq!(project.view("--source lib.c")["totals"], before);

    add_test(&project, "positive", 1, "-g");
    let view = project.view("--function '^sign$'");
    for figure in FIGURES {
        let (_, total) = ratio(&before[figure]);
        assert_eq!(ratio(&view["totals"][figure]), (total, total), "{figure}");
    }
    assert_eq!(view["files"][0]["definitions"], json!([{"function": "sign", "line": 1, "calls": 3}]));
    assert_eq!(view["functions"][0]["copies"].as_array().unwrap().len(), 3);
    assert!(project.passes("--function '^sign$' --fail-under 100"));
    let record = project.record("lib.c");
    assert_eq!((record.counts([1, 2, 3, 4]), record.ways()), ([3, 3, 2, 1].map(Some), vec![1, 2]));
}

#[test]
fn without_dwarf_copies_are_united_and_bytes_are_judged() {
    let project = Project::new(&[("lib.c", SIGN), ("test.c", TEST_OF_SIGN)]);
    add_test(&project, "negative", -1, "");
    let failure = project.outcome("eelrs report prof --function '^sign$' --fail-under 100");
    assert!(failure.status == 1 && failure.stderr.contains("bytes"), "{failure:?}");
    add_test(&project, "positive", 1, "");
    assert!(project.passes("--function '^sign$' --fail-under 100"));
    let view = project.view("");
    assert!(view["totals"]["lines"].is_null() && view["files"] == json!([]), "{view}");
}

#[test]
fn a_program_without_lines_does_not_slip_through_the_gate() {
    let idle = "volatile int sink; int main(int n, char **v) { if (n > 1) sink = sink * n + sink / n + sink % n; }\n";
    let project = Project::new(&[("full.c", "int main(void) { return 0; }\n"), ("idle.c", idle)]);
    project.profile("gcc -g full.c");
    assert!(project.passes("--fail-under 100"));
    project.run("eelrs link --quiet -- gcc idle.c -o idle; ./idle");
    assert!(!project.passes("--fail-under 100") && project.passes("--source full.c --fail-under 100"));
}

#[test]
fn lines_that_were_left_alone_are_unknown_and_not_covered() {
    let project = Project::new(&[("lib.c", SIGN), ("test.c", TEST_OF_SIGN)]);
    project.run("gcc -g -DVALUE=1 test.c lib.c -o app; eelrs rewrite -q app --in-place --skip '^sign$'; ./app");
    let file = &project.view("--source lib.c")["files"][0];
    assert_eq!((&file["unknown"], &file["missed"], ratio(&file["lines"])), (&json!([1, 2, 3, 4]), &json!([]), (0, 4)));
    assert!(!project.passes("--fail-under 50"));
    let export = project.outcome("eelrs export prof --format lcov");
    assert!(!export.stdout.contains("lib.c") && export.stderr.contains("left alone"), "{export:?}");
}

const MAGNITUDE: &str = "template <class T> T magnitude(T n) {
    if (n < 0)
        return -n;
    return n;
}
int main() {
    return magnitude(-1) + magnitude(-2) + magnitude(1L) + magnitude(2L) + magnitude(3L) - 9;
}
";

#[test]
fn the_instances_of_a_template_share_lines_and_branches() {
    let project = Project::new(&[("a.cc", MAGNITUDE)]);
    for compiler in ["g++", "clang++-19"].into_iter().filter(|it| installed(it, "coverage of templates")) {
        project.profile(&format!("{compiler} -g a.cc"));
        let record = project.record("a.cc");
        assert_eq!(record.counts([2, 3, 4]), [5, 2, 3].map(Some), "{compiler}");
        assert_eq!((record.calls("magnitude"), record.ways()), (vec![2, 3], vec![2, 3]), "{compiler}");
        assert_eq!(ratio(&project.view("")["totals"]["functions"]), (2, 2), "{compiler}");
    }
}

#[test]
fn a_rust_function_is_one_in_its_unit_tests_and_in_its_library() {
    let library = "pub fn sign(n: i32) -> i32 {
        if n < 0 {
            return -1;
        }
        1
    }
    #[test] fn negative() { assert!(sign(-4) == -1) }";
    let project = Project::new(&[("own/lib.rs", library), ("user.rs", "fn main() { lib::sign(4); }")]);
    project.run(
        "rustc -g --crate-type rlib own/lib.rs; rustc -g -Cprefer-dynamic --test -Cmetadata=unit own/lib.rs -o unit
        rustc -g -Cprefer-dynamic --edition 2021 --extern lib=liblib.rlib user.rs
        eelrs rewrite -q unit user --in-place; export LD_LIBRARY_PATH=$(rustc --print target-libdir); ./unit; ./user",
    );
    let record = project.record("own/lib.rs");
    assert_eq!((record.counts([2, 3, 5]), record.calls("4sign")), ([2, 1, 1].map(Some), vec![2]));
    assert_eq!(record.branches[&2], [1, 1]);
}

#[test]
fn a_header_is_one_file_however_it_is_spelled() {
    let project = Project::new(&[
        ("inc/sign.h", &format!("static {SIGN}")),
        ("left/l.c", "#include \"../inc/sign.h\"\nint left(void) { return sign(-4); }\n"),
        ("right/r.c", "#include <sign.h>\nint left(void);\nint main(void) { return left() + sign(4); }\n"),
    ]);
    project.profile("ln -s inc link; gcc -g -Ilink left/l.c right/r.c");
    let record = project.record("sign.h");
    assert_eq!((record.counts([2, 3, 4]), record.calls("sign")), ([2, 1, 1].map(Some), vec![2]));
    assert_eq!(record.ways(), [1, 1]);
}

#[test]
fn a_condition_that_one_copy_turns_around_is_not_covered_both_ways() {
    let source = "volatile int sink;
    __attribute__((noipa)) void one(void) { sink = 1; }
    __attribute__((noipa)) void other(void) { sink = 2; }
    __attribute__((noipa)) int pick(int n) {
        if (__builtin_expect(n > 5, EXPECTED))
            one();
        else
            other();
        return sink;
    }
    int main(int argc, char **argv) { return pick(argc) != 2; }";
    let project = Project::new(&[("a.c", source)]);
    project.run("for n in 0 1; do eelrs link --quiet -- gcc -O2 -g -DEXPECTED=$n a.c -o app$n; ./app$n; done");
    assert_eq!(project.record("a.c").ways(), [0, 2]);
}

#[test]
fn folded_functions_each_have_the_shared_counts_once() {
    let source = "volatile int sink;
    void on_open(int n) { sink += n; }
    void on_close(int n) { sink += n; }
    template <class T> void add(T n) {
        sink -= n;
    }
    int main(int argc, char **argv) {
        if (argc > 5) on_open(1);
        for (int i = 0; i < 9; i++) on_close(i);
        add(1L), add(2LL);
    }";
    let project = Project::new(&[("a.cc", source)]);
    for (compiler, linker) in [("g++", "gold"), ("clang++-19", "lld-19")] {
        if !installed(compiler, "folded code") || !installed(&format!("ld.{linker}"), "folded code") {
            continue;
        }
        project.profile(&format!("{compiler} -g -ffunction-sections -fuse-ld={linker} -Wl,--icf=all a.cc"));
        let record = project.record("a.cc");
        assert_eq!([record.calls("on_"), record.calls("3add")], [[9, 9], [2, 2]], "{linker}");
        assert_eq!(record.counts([3, 5]), [9, 2].map(Some), "{linker}");
    }
}

#[test]
fn code_that_the_linker_dropped_has_no_lines() {
    let live = "volatile int sink;
    void live(int n) {
        for (int i = 0; i < n; i++)
            sink += i;
    }
    int main(void) { live(7); return 0; }";
    let removed: String = (0..600).map(|n| format!("sink += {n};\n")).collect();
    let project = Project::new(&[("a.c", &format!("{live}\nvoid removed(void) {{\n{removed}}}\n"))]);
    for compiler in ["gcc", "clang-19"].into_iter().filter(|it| installed(it, "dropped code")) {
        for linker in ["bfd", "gold"] {
            let flags = "-g -fPIE -pie -ffunction-sections -Wl,--gc-sections";
            project.profile(&format!("{compiler} {flags} -fuse-ld={linker} a.c"));
            let record = project.record("a.c");
            let expected = BTreeMap::from([("live".into(), (2, 1)), ("main".into(), (6, 1))]);
            assert_eq!(record.functions, expected, "{compiler}, {linker}");
            assert_eq!((record.lines[&4], record.lines.keys().max()), (7, Some(&6)), "{compiler}, {linker}");
        }
    }
}

/// Braces on lines of their own, code that nothing leads to, a call that does not return, and a canary.
const STATEMENTS: &str = "#include <stdlib.h>
volatile int sink;
static void stop(void)
{
    exit(0);
}
static void fill(int n)
{
    char text[32];
    for (int i = 0; i < n; i++)
        text[i] = i;
    sink = text[0];
}
static int
choose(int n)
{
    if (n > 1 && n < 4)
        return 1;
    if (n > 9)
        sink++;
    return 0;
}
int main(void)
{
    for (int n = 1; n < 6; n++)
        fill(n + choose(n));
    stop();
    sink = 2;
    return 1;
}
";

#[test]
fn unoptimised_code_has_the_lines_calls_and_branches_of_gcov() {
    let project = Project::new(&[("a.c", STATEMENTS)]);
    let gcov = project.run("gcc --coverage a.c -o a; ./a; gcov --json-format --stdout -b a.gcda");
    let gcov = &serde_json::from_str::<Value>(&gcov).unwrap()["files"][0];
    let rows = |key: &str| gcov[key].as_array().unwrap().iter();
    let number = |row: &Value, key: &str| row[key].as_u64().unwrap();
    let lines: BTreeMap<_, _> =
        rows("lines").map(|it| (number(it, "line_number") as u32, number(it, "count"))).collect();
    let function = |it: &Value| {
        (it["name"].as_str().unwrap().to_owned(), (number(it, "start_line") as u32, number(it, "execution_count")))
    };
    let branches = rows("lines").flat_map(|line| line["branches"].as_array().unwrap());
    let mut ways: Vec<_> = branches.map(|way| number(way, "count")).collect();
    ways.sort_unstable();

    for target in Target::under_test() {
        let project = Project::new(&[("a.c", STATEMENTS)]);
        let flags = ["-g", "-fstack-protector-strong", "a.c", "-o", "app"];
        target.compiler(&target.tool("gcc")).args(flags).current_dir(project.0.path()).succeed();
        project.run("eelrs rewrite -q app --in-place");
        let outcome = target.run(&project.0.join("app"), &project.0.join("prof"), &project.0);
        assert!(outcome.status == 0, "{}: {outcome:?}", target.name);
        let record = project.record("a.c");
        assert_eq!(record.lines, lines, "{}", target.name);
        assert_eq!(record.functions, rows("functions").map(function).collect(), "{}", target.name);
        assert_eq!(record.ways(), ways, "{}", target.name);
    }
}

#[test]
fn inlined_functions_are_counted_however_dwarf_is_kept() {
    let source = "volatile int sink;
    static inline __attribute__((always_inline)) void note(int n) {
        if (n > 100)
            sink = 0;
        sink += n;
    }
    int main(int argc, char **argv) {
        for (int i = 0; i < 7 * argc; i++)
            note(i);
        note(sink);
    }";
    let project = Project::new(&[("a.c", source)]);
    for build in ["gcc -O0 -g", "gcc -O2 -g", "gcc -O2 -g -gsplit-dwarf", "clang-19 -O0 -g"] {
        if !installed(build.split(' ').next().unwrap(), "coverage of inlined functions") {
            continue;
        }
        project.profile(&format!("{build} a.c"));
        let record = project.record("a.c");
        assert_eq!((record.calls("note"), record.counts([4, 10])), (vec![8], [0, 1].map(Some)), "{build}");
        // GCC peels the loop, and a line has the count of its busiest part.
        if build.contains("-O0") {
            assert_eq!(record.counts([5, 9]), [8, 7].map(Some), "{build}");
        }
    }
}
