//! Instructions by source line and by inlined function.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::bench::Bench;
use crate::support::installed;

/// The compiler computes `a * b + 77` before the loop, whether or not its line ever runs.
pub(super) const PROGRAM: &str = "volatile int sink;
__attribute__((noipa)) void note(int n) { sink = n; }
static inline int mix(int n) {
    note(n);
    return n * 31 ^ n >> 3;
}
__attribute__((noipa)) int work(int n, int a, int b) {
    int sum = 0;
    for (int i = 0; i < n; i++) {
        if (sink == -1)
            sink = a * b + 77;
        sum += mix(i);
    }
    return sum;
}
int main(void) { return work(1000, 3, 4) == 0; }
";

fn lines(bench: &Bench) -> BTreeMap<u64, u64> {
    let view = bench.json("eelrs report prof --view lines --source 'a[.]c$'");
    let pair = |row: &Value| (row["line"].as_u64().unwrap(), row["executed"].as_u64().unwrap());
    view["lines"].as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn lines_have_the_instructions_that_addr2line_gives_them() {
    let bench = Bench::with(&[("a.c", PROGRAM)]);
    bench.profile("gcc -g -O0 a.c -o a");
    let counts = bench.run("eelrs export prof --format instructions | tee counts");
    let places = bench.run("cut -d' ' -f1 counts | addr2line -se a");
    let mut expected = BTreeMap::new();
    for (row, place) in counts.lines().zip(places.lines()) {
        if let Some(line) = place.strip_prefix("a.c:").and_then(|rest| rest.split(' ').next()?.parse::<u64>().ok()) {
            *expected.entry(line).or_default() += row.split_once(' ').unwrap().1.parse::<u64>().unwrap();
        }
    }
    assert_eq!(lines(&bench), expected);
    let text = bench.run("eelrs report prof --view lines --function mix");
    assert!(text.contains("return n * 31 ^ n >> 3;") && !text.contains("sum += mix"), "{text}");
}

#[test]
fn a_line_that_never_ran_has_nothing_when_optimised() {
    let bench = Bench::with(&[("a.c", PROGRAM)]);
    for compiler in ["gcc", "clang-19"].into_iter().filter(|it| installed(it, "lines of optimised code")) {
        bench.profile(&format!("{compiler} -g -O2 a.c -o a"));
        let lines = lines(&bench);
        let own = bench.functions("--source 'a[.]c$'").iter().map(|row| row["executed"].as_u64().unwrap()).sum::<u64>();
        assert_eq!((lines.get(&11), lines.values().sum::<u64>()), (None, own), "{compiler}: {lines:?}");
    }
}

#[test]
fn inlined_functions_get_rows_and_frames() {
    let bench = Bench::with(&[("a.c", PROGRAM)]);
    bench.profile("gcc -g -O2 a.c -o a");
    let (plain, inlined) = (bench.functions("--function work"), bench.functions("--inlined --function 'work|mix'"));
    let executed = |row: &Value| row["executed"].as_u64().unwrap();
    let mix = inlined.iter().find(|row| row["function"] == "mix").unwrap();
    assert_eq!([&mix["inlined"], &mix["line"], &mix["called_at"]["line"]], [&json!(true), &json!(3), &json!(12)]);
    assert_eq!(inlined.iter().map(executed).sum::<u64>(), executed(&plain[0]));

    let stacks = bench.run("eelrs export prof --format folded --inlined");
    assert!(stacks.contains(&format!("work;mix {}\n", executed(mix))) && stacks.contains("work;mix;note "), "{stacks}");

    if installed("callgrind_annotate", "the callgrind export") {
        let cost = |options: &str, is_inclusive: &str, function: &str| {
            let table = bench.run(&format!(
                "eelrs export prof --format callgrind {options} -o exported
                 callgrind_annotate --auto=no --threshold=100 --inclusive={is_inclusive} exported"
            ));
            let row = table.lines().find(|row| row.contains(&format!("a.c:{function}"))).expect(&table);
            row.split_whitespace().next().unwrap().replace(',', "").parse::<u64>().unwrap()
        };
        assert_eq!(cost("--inlined", "no", "mix [inlined]"), executed(mix));
        assert_eq!(cost("--inlined", "yes", "mix [inlined]"), executed(mix) + cost("", "yes", "note"));
        assert_eq!(cost("--inlined", "yes", "work"), cost("", "yes", "work"));
    }
}
