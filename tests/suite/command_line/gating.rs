//! `diff` between two builds, and `--fail-above`.

use serde_json::json;

use super::bench::Bench;
use crate::support::installed;

/// `scale` gets a clone, and `EXTRA` is where a build does more.
const PROGRAM: &str = "#include <string.h>
char text[2000];
volatile long sink;
static __attribute__((noinline)) long scale(long n, int by) {
    long sum = 0;
    for (int i = 0; i < 50; i++) sum += n * by + sink;
    return sum;
}
__attribute__((noipa)) void parse(int n) {
    sink = scale(n, 3);
    EXTRA
    sink += n;
}
__attribute__((noipa)) void print(int n) { for (int i = 0; i < 1000; i++) sink += scale(n, 3); }
int main(void) {
    memset(text, 'a', 1999);
    for (int i = 0; i < 1000; i++) parse(i);
    for (int i = 0; i < 9; i++) print(i);
    return 0;
}
";

/// Leaves the profiles `before` and `after`. The later build has two more lines at its top, and `extra`.
fn builds(extra: &str, flags: &str, options: &str) -> Bench {
    let later = format!("\n\n{}", PROGRAM.replace("EXTRA", extra));
    let bench = Bench::with(&[("old/a.c", &PROGRAM.replace("    EXTRA\n", "")), ("new/a.c", &later)]);
    for (directory, profile, flags) in [("old", "before", "-O2"), ("new", "after", flags)] {
        bench.run(&format!(
            "export XDG_CACHE_HOME=$PWD/cache; gcc -g {flags} {directory}/a.c -o a
             eelrs run -q --no-report --save {profile} {options} -- ./a"
        ));
    }
    bench
}

#[test]
fn a_small_regression_fails_the_gate_and_is_the_first_row() {
    let bench = builds("for (int i = 0; i < 6; i++) sink ^= i;", "-O2 -fno-ipa-cp", "");
    let diff = bench.json("eelrs diff before after");
    let [a, b] = ["a", "b"].map(|side| diff["executed"][side].as_f64().unwrap());
    let functions = diff["functions"].as_array().unwrap();
    assert_eq!(functions.iter().map(|row| row["b"].as_f64().unwrap()).sum::<f64>(), b);
    let clone: Vec<_> = functions.iter().filter(|row| row["function"].as_str().unwrap().contains("scale")).collect();
    assert_eq!((clone.len(), &clone[0]["calls"]), (1, &json!({"a": 10_000, "b": 10_000})), "{diff}");

    let bench = builds("for (int i = 0; i < 6; i++) sink ^= i;", "-O2", "");
    let diff = bench.json("eelrs diff before after");
    assert_eq!(diff["functions"][0]["function"], "parse");
    assert_eq!([&diff["lines"][0]["line"], &diff["lines"][0]["line_a"]], [&json!(13), &json!(null)], "{diff}");
    assert!(diff["lines"].as_array().unwrap().iter().all(|row| row["function"] == "parse"), "{diff}");
    let growth = 100.0 * (diff["executed"]["b"].as_f64().unwrap() / a - 1.0);
    assert!((0.5..2.0).contains(&growth), "{growth}");
    let gate = |sides: &str, limit: f64| bench.outcome(&format!("eelrs diff {sides} --fail-above {limit}"));
    let failed = gate("before after", growth - 0.01);
    assert!(failed.status == 1 && failed.stderr.contains("more instructions than A"), "{failed:?}");
    assert_eq!([gate("before after", growth + 0.01), gate("after before", 0.0)].map(|it| it.status), [0, 0]);

    let page = bench.outcome("eelrs diff before after --fail-above 0.1% --markdown");
    assert!(page.status == 1 && page.stdout.contains("**Failed**") && page.stdout.contains("| `parse` |"), "{page:?}");
}

#[test]
fn a_gate_on_a_routine_includes_its_callees() {
    let bench = builds("sink += scale(n + 1, 3);", "-O2", "--mode context-paths");
    let gate = |name: &str| bench.outcome(&format!("eelrs diff before after --function {name} --fail-above 50 --json"));
    let (parse, print, absent) = (gate("parse"), gate("print"), gate("absent"));
    assert_eq!([parse.status, print.status, absent.status], [1, 0, 1]);
    assert!(absent.stderr.contains("no routine that matches"), "{absent:?}");
    let verdict = &serde_json::from_str::<serde_json::Value>(&parse.stdout).unwrap()["gate"];
    let rows = bench.json("eelrs report after --view functions")["functions"].clone();
    let row =
        |name: &str| rows.as_array().unwrap().iter().find(|row| row["function"].as_str().unwrap().starts_with(name));
    let [parse, scale] = ["parse", "scale"].map(|name| row(name).unwrap());
    let each_call = scale["executed"].as_u64().unwrap() / 11_000;
    assert_eq!(parse["inclusive"], parse["executed"].as_u64().unwrap() + 2000 * each_call);
    assert_eq!([&verdict["b"], &verdict["exact"]], [&parse["inclusive"], &json!(true)]);
}

#[test]
fn a_regression_in_the_c_library_is_found_with_its_caller() {
    if !installed("setarch", "the gate on libraries") {
        return;
    }
    let bench = builds("sink += strlen(text);", "-O2", "--follow");
    let outcome = bench.outcome("eelrs diff before after --fail-above 1 --json");
    let first = &serde_json::from_str::<serde_json::Value>(&outcome.stdout).unwrap()["functions"][0];
    assert_eq!((outcome.status, &first["object"], &first["caller"]), (1, &json!("libc.so.6"), &json!("parse")));
    bench.run(
        "export XDG_CACHE_HOME=$PWD/cache
         for run in first again; do setarch -R eelrs run -q --no-report --save $run --follow -- ./a; done
         eelrs diff first again --fail-above 0; eelrs diff again first --fail-above 0",
    );
}

#[test]
fn a_gate_does_not_pass_on_missing_counts() {
    let bench = builds("", "-O2", "--mode edges");
    bench.run("eelrs diff before after --fail-above 0; : > after/lost.eelprof");
    let outcome = bench.outcome("eelrs diff before after --fail-above 0");
    assert!(outcome.status == 1 && outcome.stderr.contains("cannot pass"), "{outcome:?}");
}
