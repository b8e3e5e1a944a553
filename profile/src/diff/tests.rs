use eelrs_runtime::format::Entry;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{self, call, from};
use crate::map::{Arrival, Block, End, EndKind, ProgramMap};

/// `main` is `if (p) helper(); if (q) …;` in the blocks 0 to 4, at 0x1000, 0x1010 and so on. `helper` is one block.
fn program(shift: u64) -> ProgramMap {
    let mut map = fixtures::routines_named(&["main", "helper"]);
    let edges = |blocks: &[u32]| blocks.iter().map(|&block| Arrival::Edge(from(block))).collect();
    let arrivals = [
        vec![vec![Arrival::Entry], edges(&[0]), edges(&[0, 1]), edges(&[2]), edges(&[2, 3])],
        vec![vec![Arrival::Entry]],
    ];
    for (routine, arrivals) in map.routines.iter_mut().zip(arrivals) {
        routine.address += shift;
        for site in routine.call_sites.iter_mut() {
            *site += shift;
        }
        let block = |(address, arrivals)| Block { address, sizes: vec![2, 14], arrivals };
        routine.blocks = (routine.address..).step_by(0x10).zip(arrivals).map(block).collect();
        routine.ends =
            vec![End { from: from(routine.blocks.len() as u32 - 1), kind: EndKind::Return, first_counter: None }];
    }
    map
}

/// `counts` are of the paths on which neither holds, only `p`, only `q`, and both.
fn runs(map: ProgramMap, counts: [u64; 4]) -> Profile {
    let helped = counts[1] + counts[3];
    let paths = (0..).zip(counts).map(|(number, count)| (0, number, count)).chain([(1, 0, helped)]);
    let paths = paths.filter(|path| path.2 > 0).map(|(end, number, count)| Entry::Path { end, number, count });
    fixtures::profile(map, paths.chain([(0, 0, 0, 3, counts.iter().sum()), (3, 1, 1, 4, helped)].map(call)))
}

fn render(a: &Profile, b: &Profile, json: bool) -> String {
    let mut out = Vec::new();
    write([a, b], &Options::default(), if json { Form::Json } else { Form::Text }, None, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn compare(a: [u64; 4], b: [u64; 4]) -> Value {
    serde_json::from_str(&render(&runs(program(0), a), &runs(program(0), b), true)).unwrap()
}

fn columns(rows: &Value, keys: &[&str]) -> Value {
    rows.as_array().unwrap().iter().map(|row| keys.iter().map(|&key| row[key].clone()).collect::<Value>()).collect()
}

#[test]
fn more_runs_of_the_same_are_no_difference() {
    let same = compare([1, 2, 3, 0], [10, 20, 30, 0]);
    for key in ["findings", "only_a", "only_b", "changed"] {
        assert_eq!(same[key], json!([]), "{key}");
    }
}

#[test]
fn what_follows_from_a_branch_is_folded_beneath_it() {
    let expected = "\
A: demo, 6 instructions in 1 process
B: demo, 12 instructions in 1 process
1 path ran only in A, 2 only in B, and 0 with another share.

1. 0x1002 in main: A and B always decided differently
  in A  in B  decision
     1     0  jumps to 0x1020
     0     1  falls to 0x1010
  only in A: 1 path, from entry 0x1000 → 0x1002↷
  only in B: 2 paths, from entry 0x1000 → 0x1002↓
  only B calls helper
  also decided differently after it: 0x1022
";
    let text = render(&runs(program(0), [1, 0, 0, 0]), &runs(program(0), [0, 0, 0, 1]), false);
    assert!(text.starts_with(&format!("{expected}\ndemo has no source lines")), "{text}");
    let only_b = &compare([1, 0, 0, 0], [0, 0, 0, 1])["only_b"];
    let expected = json!([["main", "0x1002", ["0x1000", "0x1010"], 0], ["helper", "0x1002", ["0x2000"], 0]]);
    assert_eq!(columns(only_b, &["function", "diverges_at", "prefix", "finding"]), expected);
}

#[test]
fn paths_differ_where_every_edge_is_the_same() {
    let diff = compare([5, 0, 0, 5], [5, 0, 1, 5]);
    assert_eq!(columns(&diff["findings"], &["branch", "kind"]), json!([["0x1022", "combination"]]));
    assert_eq!(
        columns(&diff["only_b"], &["diverges_at", "prefix"]),
        json!([["0x1022", ["0x1000", "0x1020", "0x1030"]]])
    );
}

#[test]
fn a_branch_that_always_differs_comes_before_an_earlier_one_that_sometimes_does() {
    let diff = compare([9, 1, 0, 0], [0, 0, 9, 0]);
    assert_eq!(columns(&diff["findings"], &["branch", "kind"]), json!([["0x1022", "opposite"], ["0x1002", "extra"]]));
}

#[test]
fn what_is_new_in_b_comes_before_all_that_a_does_besides() {
    let diff = compare([1, 99, 1, 0], [0, 0, 0, 1]);
    let expected = json!([["0x1022", "combination", true], ["0x1002", "extra", false]]);
    assert_eq!(columns(&diff["findings"], &["branch", "kind", "new_in_b"]), expected);
    assert_eq!(columns(&diff["findings"][0]["after"], &["branch"]), json!([["0x1002"]]));
}

#[test]
fn more_good_runs_never_add_to_what_is_new_in_b() {
    let counts = |set: u64| [0, 1, 2, 3].map(|path| set >> path & 1);
    let new_paths = |a, b| -> u64 {
        let findings = compare(counts(a), counts(b))["findings"].as_array().unwrap().clone();
        assert!(findings.is_sorted_by_key(|finding| finding["new_in_b"] == false), "{a} and {b}");
        let new = findings.iter().filter(|finding| finding["new_in_b"] == true);
        new.map(|finding| finding["paths_only_b"].as_u64().unwrap()).sum()
    };
    for (a, b) in (1..16).flat_map(|a| (1..16).map(move |b| (a, b))) {
        assert_eq!(new_paths(a, b) > 0, b & !a != 0, "{a} and {b}");
        assert!((0..4).all(|more| new_paths(a | 1 << more, b) <= new_paths(a, b)), "{a} and {b}");
    }
}

#[test]
fn changed_shares_come_with_the_greatest_first() {
    let changed = &compare([10, 0, 10, 0], [10, 0, 40, 0])["changed"];
    assert_eq!(columns(changed, &["id", "count_a", "count_b"]), json!([["0:2", 10, 40]]));
    let changed = &compare([10, 1, 10, 0], [5, 2, 40, 0])["changed"];
    assert_eq!(columns(changed, &["id"]), json!([["0:2"], ["0:0"], ["0:1"], ["0:0"]]));
}

#[test]
fn paths_match_across_binaries_by_their_blocks() {
    let mut moved = ProgramMap { identity: [8; 16], original: [8; 16], ..program(0x100) };
    let diff = |moved: &ProgramMap| -> Value {
        serde_json::from_str(&render(&runs(program(0), [1, 1, 0, 0]), &runs(moved.clone(), [1, 1, 1, 0]), true))
            .unwrap()
    };
    assert_eq!(columns(&diff(&moved)["only_b"], &["id", "diverges_at"]), json!([["0:2", "0x1122"]]));
    moved.routines[0].blocks[3].sizes = vec![16];
    let edited = diff(&moved);
    assert_eq!((&edited["only_a"], &edited["findings"]), (&json!([]), &json!([])));
    assert_eq!(columns(&edited["rebuilt"], &["function"]), json!([["main"]]));
}

#[test]
fn a_suite_in_one_process_has_rare_ways_too() {
    let diff = compare([200, 1, 0, 0], [1, 1, 0, 0]);
    assert_eq!(columns(&diff["findings"], &["branch", "kind"]), json!([["0x1002", "rare"]]));
    assert_eq!(compare([200, 100, 0, 0], [1, 1, 0, 0])["findings"], json!([]));
}

#[test]
fn what_a_long_run_does_once_is_not_rare() {
    let with_helper = |calls: u64| {
        let paths = [(0, 0, 1), (1, 0, calls)].map(|(end, number, count)| Entry::Path { end, number, count });
        fixtures::profile(program(0), paths)
    };
    let diff: Value = serde_json::from_str(&render(&with_helper(100_000), &with_helper(10), true)).unwrap();
    assert_eq!(diff["findings"], json!([]));
}

#[test]
fn a_test_is_its_operations_and_constants_wherever_the_operands_are() {
    let test = |text: &str| {
        let (comparison, branch) = text.split_once(" | ").unwrap();
        edits::Test::new(comparison, branch, if comparison.starts_with("cmpl") { "$" } else { "" })
    };
    // On each machine: a test, the same after a rebuild, and two edits.
    let machines = [
        [
            "cmpl $0x3,-0x14(%rbp) | jle 0x1149",
            "cmpl $0x3,0x4014 | jle 0x2000",
            "cmpl $0x4,-0x14(%rbp) | jle 0x1149",
            "cmpl $0x3,-0x14(%rbp) | jl 0x1149",
        ],
        [
            "slti $v0, $a0, 4 | bnez $v0, 0x400; nop",
            "slti $v1, $a1, 4 | bnez $v1, 0x800; addiu $a0, $a0, 1",
            "slti $v0, $a0, -4 | bnez $v0, 0x400; nop",
            "slti $v0, $a0, 4 | beqz $v0, 0x400; nop",
        ],
        [
            "cmp %g1, 3 | ble 0x400; nop",
            "cmp %o0, 3 | ble 0x800; nop",
            "cmp %g1, 0x30 | ble 0x400; nop",
            "cmp %g1, 3 | bl 0x400; nop",
        ],
    ];
    for [original, rebuilt, constant, operation] in machines.map(|texts| texts.map(test)) {
        assert_eq!(original, rebuilt);
        assert!(original != constant && original != operation, "{original:?}");
    }
}
