//! A routine has all its names, wherever they are kept.

use serde_json::{Value, json};

use super::bench::Bench;
use crate::support::installed;

const TALLY: &str = "volatile int sink;
__attribute__((noinline)) static void tally(int n) { sink += n; }
void count(int) __attribute__((alias(\"tally\")));
int main(void) { for (int i = 0; i < 7; i++) tally(i); return 0; }
";

fn calls(bench: &Bench, options: &str) -> Vec<Value> {
    bench.functions(options).iter().map(|row| row["calls"].clone()).collect()
}

#[test]
fn folded_functions_have_all_their_names_and_lines() {
    if !["clang-19", "ld.lld-19", "mold"].iter().all(|tool| installed(tool, "folded code")) {
        return;
    }
    let main = "volatile int sink;
static void on_open(int n) { sink += n; }
static void on_close(int n) { sink += n; }
void on_read(int n);
int main(int argc, char **argv) {
    if (argc > 5) on_open(1), on_read(2);
    for (int i = 0; i < 9; i++) on_close(i);
    return 0;
}
";
    let other = format!("extern volatile int sink;{}void on_read(int n) {{ sink += n; }}\n", "\n".repeat(19));
    let bench = Bench::with(&[("a.c", main), ("b.c", &other)]);
    let lines = [("on_close", 3), ("on_open", 2), ("on_read", 20)];
    for compiler in ["gcc", "clang-19"] {
        bench.run(&format!("{compiler} -g -fno-pie -ffunction-sections -c a.c b.c"));
        for linker in ["gold", "lld", "mold"] {
            bench.profile(&format!("clang-19 -no-pie -fuse-ld={linker} -Wl,--icf=all a.o b.o -o a"));
            let case = format!("{compiler}, {linker}");
            for (name, line) in lines {
                assert_eq!(bench.line_counts(line, ""), [9], "{case}: line {line}");
                assert_eq!(calls(&bench, &format!("--function '^{name}$'")), [9], "{case}: {name}");
            }
            let row = &bench.functions("--function on_close")[0];
            assert_eq!(row["aliases"].as_array().unwrap().len(), 2, "{case}: {row}");
            assert!(lines.iter().any(|&(name, line)| row["function"] == name && row["line"] == line), "{case}: {row}");
        }
    }
}

#[test]
fn an_alias_picks_its_routine_in_every_command() {
    let bench = Bench::with(&[("a.c", TALLY)]);
    bench.profile("gcc a.c -o a");
    let row = &bench.functions("--function tally")[0];
    assert_eq!((&row["function"], &row["aliases"]), (&json!("count"), &json!(["tally"])));
    assert!(bench.run("eelrs report prof --view functions").contains("also tally"));
    assert!(bench.run("eelrs inspect a --cfg tally").contains("digraph"));
    bench.run("rm -r prof; eelrs rewrite -q a -o a.new --only '^tally$'; EELRS_PROFILE=prof ./a.new");
    assert_eq!(calls(&bench, ""), [7]);
}

#[test]
fn a_stripped_program_has_the_names_of_its_debug_file() {
    let bench = Bench::with(&[("a.c", TALLY)]);
    let linked = "objcopy --only-keep-debug --compress-debug-sections=zstd full a.debug; objcopy -S --add-gnu-debuglink=a.debug full a";
    let by_id =
        "mkdir -p ids/.build-id/ab; objcopy --only-keep-debug full ids/.build-id/ab/cdef.debug; strip full -o a";
    for (flags, split, options) in [
        ("-g", linked, ""),
        ("-Wl,--build-id=none", linked, ""),
        ("-g -Wl,--build-id=0xabcdef", by_id, "--debug-info ids"),
        ("", "strip full -o a", "--debug-info full"),
    ] {
        bench.profile(&format!("rm -f a.debug; gcc {flags} a.c -o full; {split}"));
        for name in ["tally", "count"] {
            assert_eq!(calls(&bench, &format!("--function {name} {options}")), [7], "{flags}");
        }
        for format in ["folded", "flamegraph", "callgrind", "pprof"] {
            bench.run(&format!("eelrs export prof --format {format} {options} | gzip -dcf | grep -ac main"));
        }
        if options.is_empty() {
            assert!(bench.run("eelrs inspect a").contains("main"));
            bench.run("rm -r prof; eelrs rewrite -q a -o a.new --only tally; EELRS_PROFILE=prof ./a.new");
            assert_eq!(calls(&bench, ""), [7]);
        }
    }
}

#[test]
fn dwarf_names_what_has_no_symbol() {
    let bench = Bench::with(&[("a.c", TALLY)]);
    bench.profile("gcc -g a.c -o a; objcopy --strip-symbol=tally --strip-symbol=count a");
    assert_eq!(calls(&bench, "--function '^tally$'"), [7]);
}

#[test]
fn mini_debug_info_gives_names_to_reports_and_to_elfutils() {
    if !["xz", "eu-addr2line"].iter().all(|tool| installed(tool, "MiniDebugInfo")) {
        return;
    }
    let bench = Bench::with(&[("a.c", TALLY)]);
    let pack =
        "objcopy --only-keep-debug full mini; objcopy -S --keep-symbol=tally --keep-symbol=main mini; xz -f mini";
    let add = "strip full -o a; objcopy --add-section .gnu_debugdata=mini.xz a";
    bench.profile(&format!("gcc -g a.c -o full; {pack}; {add}"));
    assert_eq!(bench.functions("--function tally")[0]["function"], "tally");
    for name in ["tally", "main"] {
        let address = format!("0x$(nm full | awk '$3 == \"{name}\" {{ print $1 }}')");
        assert_eq!(bench.run(&format!("eu-addr2line -S -e a.new {address}")).lines().next(), Some(name));
    }
    assert_eq!(bench.outcome("readelf --syms a.new").stderr, "");

    // That of another build, or one that is cut short, is passed over.
    for spoil in ["gcc -g -O1 a.c -o full", "gcc -g a.c -o full; truncate -s 200 mini.xz"] {
        bench.profile(&format!("{spoil}; {add}"));
        assert_eq!(calls(&bench, "--function tally"), [0; 0]);
    }
}

#[test]
fn no_name_of_cpp_20_stays_mangled() {
    let source = "#include <algorithm>
#include <concepts>
#include <vector>
template <std::integral T> T twice(T n) { return [n] { return 2 * n; }(); }
template <class T> requires(sizeof(T) > 2) T half(T n) { return n / 2; }
int main() {
    std::vector<int> v{3, 1, 2};
    std::ranges::sort(v, [](auto a, auto b) { return a > b; });
    return []<class T>(T n) { return twice(n) - half(4 * n); }(v[0]);
}
";
    let bench = Bench::with(&[("a.cc", source)]);
    for compiler in ["g++", "clang++-19"].into_iter().filter(|compiler| installed(compiler, "names of C++20")) {
        let listing = bench.json(&format!("{compiler} -std=c++20 a.cc -o a; eelrs inspect a"));
        let names: Vec<_> =
            listing["functions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
        for wanted in ["twice<", "half<", "std::ranges::__sort_fn::operator()<"] {
            assert!(names.iter().any(|name| name.contains(wanted)), "{compiler}: no {wanted} in {names:?}");
        }
        assert_eq!(names.iter().find(|name| name.starts_with("_Z")), None, "{compiler}");
    }
}
