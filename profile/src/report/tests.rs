use serde_json::{Value, json};

use super::*;
use crate::fixtures::{self, call};
use crate::map::ProgramMap;
use crate::render::json;

fn example() -> Profile {
    fixtures::profile(fixtures::program(), fixtures::run())
}

fn render(profile: &Profile, options: &Options) -> Result<String> {
    let mut out = Vec::new();
    write(profile, options, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

fn text(profile: &Profile, view: View) -> String {
    render(profile, &Options { view, ..Options::default() }).unwrap()
}

fn document(profile: &Profile, options: Options) -> Value {
    serde_json::from_str(&render(profile, &Options { json: true, ..options }).unwrap()).unwrap()
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// A tree that is one chain of `depth` calls, whose last routine is called far more often than the rest.
fn chain(depth: u64) -> Profile {
    let calls = (0..depth).map(|level| {
        let count = if level + 1 == depth { 1000 * depth } else { 1 };
        call((if level == 0 { 0 } else { level + 2 }, 1, (level % 2) as u32, level + 3, count))
    });
    fixtures::profile(ProgramMap { paths: false, ..fixtures::routines_named(&["even", "odd"]) }, calls)
}

#[test]
fn the_summary_shows_totals_paths_functions_and_contexts() {
    let expected = "\
demo: 64 instructions and 14 calls in 1 process
3 of 3 routines ran, along 5 paths, in 3 calling contexts.
Left alone, and so not counted: 1 routine, 25.0% of the code.

Hot paths: 5 of 5, with 100% of the instructions
  share  count  length  function   path  route                          note
  50.0%      8       4  main       1:1   loop 0x1010 → 0x1022↷ → loop
  28.1%      9       2  work(int)  0:0   entry 0x2000 → return
   9.4%      1       6  main       1:0   entry 0x1000 → 0x1022↷ → loop
   9.4%      3       2  sub_3000   0:0   entry 0x3000 → return
   3.1%      1       2  main       0:1   loop 0x1010 → call             unfinished

Path 1:1 of main: 8 times, 50.0% of the instructions
  at      decision         overall
  0x1022  jumps to 0x1010     100%

Hot functions, by their own instructions
  share           instructions  calls  paths  function
  62.5%  ██████▎            40      1      3  main
  28.1%  ██▉                18     10      1  work(int)
   9.4%  █                   6      3      1  sub_3000

Calling contexts, by instructions estimated from the calls, callees included
  ≈share              calls  context       called at
    100%  ██████████      1  main
   37.5%  ███▊           10  └ work(int)   0x1012
    9.4%  █               3    └ sub_3000  0x2022

More: --view paths|functions|calls|lines|blocks|edges|context|coverage|icache, --function REGEX, --top N.
";
    assert_eq!(text(&example(), View::Summary), expected);
}

#[test]
fn paths_carry_their_routine_and_their_blocks() {
    let paths = document(&example(), Options { view: View::Paths, ..Options::default() });
    assert_eq!(paths["schema"], json::SCHEMA);
    assert_eq!(column(&paths["paths"], "count"), json!([8, 9, 1, 3, 1]));
    let expected = json!({
        "function": "work(int)", "symbol": "_Z4worki", "object": "demo", "address": "0x2000", "id": "0:0", "count": 9,
        "instructions": 2, "executed": 18, "start": "entry", "end": "return", "unfinished": false, "split": false,
        "blocks": ["0x2000"], "metrics": {},
    });
    assert_eq!(paths["paths"][1], expected);
}

#[test]
fn function_and_top_narrow_a_view() {
    let options = |view, top| Options { view, top, function: Regex::new("^main$").ok(), ..Options::default() };
    let blocks = document(&example(), options(View::Blocks, None));
    assert_eq!(column(&blocks["blocks"], "block"), json!(["0x1010", "0x1020", "0x1000"]));
    let edges = document(&example(), options(View::Edges, Some(2)));
    assert_eq!(column(&edges["edges"], "to"), json!(["0x1020", "0x1010"]));
    assert!(render(&example(), &options(View::Edges, Some(2))).unwrap().contains("… and 1 more"));
}

#[test]
fn a_function_is_shown_with_its_callers_and_callees() {
    let calls = [(0, 0, 0, 3, 1), (3, 1, 1, 4, 2), (4, 1, 2, 5, 3), (3, 2, 2, 6, 9), (5, 2, 1, 4, 4)];
    let profile = fixtures::profile(fixtures::routines_named(&["main", "f", "g"]), calls.map(call));
    let tree =
        document(&profile, Options { view: View::Context, function: Regex::new("f").ok(), ..Options::default() });
    let ids = column(&tree["contexts"], "id");
    assert_eq!(column(&tree["contexts"], "function"), json!(["main", "f", "g"]));
    assert_eq!(column(&tree["contexts"], "parent"), json!([null, ids[0], ids[1]]));
    assert_eq!(tree["recursions"], json!([{"from": ids[2], "to": ids[1], "site": "0x3022", "count": 4}]));
    assert!(text(&profile, View::Context).contains("(4 recursive) 6"));
}

#[test]
fn a_view_that_was_not_collected_names_the_mode() {
    let error = render(&chain(1), &Options { view: View::Blocks, ..Options::default() }).unwrap_err();
    assert_eq!(
        error.to_string(),
        "/bin/demo: blocks and edges are not counted in this mode; rewrite the original with --mode paths or edges"
    );
    let functions = document(&chain(1), Options { view: View::Functions, ..Options::default() });
    assert_eq!(column(&functions["functions"], "executed"), json!([null]));
}

#[test]
fn a_very_deep_tree_is_shown_whole_and_summarised_by_its_ends() {
    let profile = chain(50_000);
    assert!(text(&profile, View::Context).contains("[depth 49999] odd"));
    assert!(text(&profile, View::Summary).contains("└ (49,998 frames) odd"));
}

#[test]
fn no_view_passes_escape_sequences_on() {
    let mut map = fixtures::program();
    map.routines[0].name = Some("\x1b[2Jmain".into());
    let profile = fixtures::profile(map, fixtures::run());
    for view in [
        View::Summary,
        View::Paths,
        View::Functions,
        View::Blocks,
        View::Edges,
        View::Context,
        View::Coverage,
        View::Icache,
    ] {
        let shown = text(&profile, view);
        assert!(shown.contains(r"\u{1b}[2Jmain") && !shown.contains('\x1b'), "{shown}");
    }
}

#[test]
fn coverage_counts_what_was_left_alone_as_not_covered() {
    let options = Options { view: View::Coverage, ..Options::default() };
    let ratio = |covered: u64, total: u64| json!({"covered": covered, "total": total});
    let expected = json!({
        "lines": null, "functions": null, "branches": null,
        "routines": ratio(3, 4), "bytes": ratio(35, 42 + 256), "blocks": ratio(5, 6), "edges": ratio(3, 4), "paths": ratio(4, 6),
    });
    let coverage = document(&example(), options.clone());
    assert_eq!(coverage["totals"], expected);
    assert_eq!(column(&coverage["functions"], "missed"), json!([[], ["0x1030"], [], []]));
    let of_main = covered_code(&example(), &Options { function: Regex::new("main").ok(), ..options }).unwrap();
    assert_eq!(of_main, [Covered { unit: "bytes", ran: 21, total: 28 }]);
    assert!(text(&example(), View::Coverage).contains("unknown: data in code"));
}
