//! What `eelrs diff` puts first, and how it pairs the routines of two builds.

use serde_json::{Value, json};

use super::bench::Bench;

fn places(diff: &Value) -> Vec<Value> {
    diff["findings"].as_array().unwrap().iter().map(|row| json!([row["function"], row["line"]])).collect()
}

#[test]
fn more_good_runs_do_not_bury_the_path_that_is_new() {
    let source = "#include <stdlib.h>
int seen;
#define OPTION(n) void option##n(int x) { if (x == n) seen++; }
OPTION(1) OPTION(2) OPTION(3) OPTION(4) OPTION(5) OPTION(6)
int price(int member, int coupon) {
    int p = 100;
    if (member) p -= 60;
    if (coupon) p -= 60;
    return p;
}
int main(int argc, char **argv) {
    int x = atoi(argv[1]);
    option1(x); option2(x); option3(x); option4(x); option5(x); option6(x);
    price(0, 0); price(1, 0); price(0, 1);
    price(atoi(argv[2]), atoi(argv[3]));
}
";
    let bench = Bench::with(&[("a.c", source)]);
    bench.run("gcc -g a.c -o a; eelrs rewrite -q a -o a.new; EELRS_PROFILE=bad ./a.new 0 1 1");
    for option in 0..=6 {
        let diff = bench.json(&format!("EELRS_PROFILE=good ./a.new {option} 1 0; eelrs diff good bad"));
        assert_eq!((&places(&diff)[0], places(&diff).len()), (&json!(["price", 8]), 1 + option), "{diff}");
        let sides: Vec<_> = diff["findings"].as_array().unwrap().iter().map(|row| &row["new_in_b"]).collect();
        assert!(sides[0] == true && sides[1..].iter().all(|&side| side == false), "{diff}");
    }
}

#[test]
fn a_new_way_hides_neither_the_code_behind_it_nor_later_combinations() {
    let source = "volatile int sink;
int main(int argc, char **argv) {
    char *flags = argv[1];
    if (flags[0] == 'y') {
        if (flags[1] == 'y') sink++;
    }
    if (flags[2] == 'y') sink++;
    if (flags[3] == 'y') sink++;
    if (flags[4] == 'y') sink++;
    return 0;
}
";
    let bench = Bench::with(&[("a.c", source)]);
    bench.run("gcc -g a.c -o a; eelrs rewrite -q a -o a.new; EELRS_PROFILE=bad ./a.new ynyyn");
    bench.run("for flags in nnynn nnnyn nnnny; do EELRS_PROFILE=good ./a.new $flags; done");
    let diff = bench.json("eelrs diff good bad");
    let rows = diff["findings"].as_array().unwrap().iter().filter(|row| row["new_in_b"] == true);
    let rows: Value = rows.map(|row| json!([row["line"], row["kind"]])).collect();
    assert_eq!(rows, json!([[4, "opposite"], [8, "combination"], [5, "unreached"]]), "{diff}");
    assert!(bench.run("eelrs diff good bad").contains("after:   a.c:7"));
}

#[test]
fn a_way_that_one_good_run_in_many_took_comes_next() {
    let source = "volatile int sink;
int main(int argc, char **argv) {
    if (argv[1][0] == 'y') sink++;
    for (int i = 1; i < 3; i++)
        if (argv[1][i] == 'y') sink++;
    return 0;
}
";
    let bench = Bench::with(&[("a.c", source)]);
    bench.run("gcc -g a.c -o a; eelrs rewrite -q a -o a.new; EELRS_PROFILE=bad ./a.new nny");
    bench.run("export EELRS_PROFILE=good; ./a.new nny; for run in {1..12}; do ./a.new nnn; ./a.new ynn; done");
    let diff = bench.json("eelrs diff good bad");
    assert!(
        places(&diff) == [json!(["main", 5]), json!(["main", 3])] && diff["findings"][0]["kind"] == "rare",
        "{diff}"
    );
    assert_eq!(bench.json("eelrs diff good good")["findings"], json!([]));
}

#[test]
fn the_branches_of_one_line_are_one_finding() {
    let source = "volatile int sink;
int main(int argc, char **argv) {
    if (argv[1][0] == 'y' && argv[1][1] == 'y' && argv[1][2] == 'y') sink++;
    if (argv[1][3] == 'y') sink++;
    return 0;
}
";
    let bench = Bench::with(&[("a.c", source)]);
    bench.run("gcc -g a.c -o a; eelrs rewrite -q a -o a.new; EELRS_PROFILE=bad ./a.new yyyn");
    bench.run("EELRS_PROFILE=good ./a.new nnnn");
    let diff = bench.json("eelrs diff good bad");
    assert_eq!(places(&diff), [json!(["main", 3])], "{diff}");
    assert_eq!(diff["findings"][0]["followers"].as_array().unwrap().len(), 2, "{diff}");
    assert!(bench.run("eelrs diff good bad").contains("on its line: 2 branches"));
}

const BEFORE_EDITS: &str = "volatile int sink;
int limit = 5;
void judge(int a, int b) {
    if (a == 9) sink++;
    if (a > 3) sink++;
    if (a != 7 &&
        b != 8 &&
        b != 2) sink++;
    if (limit > 4) sink++;
    if (a == 100)
        if (b > 50) sink++;
}
int main(int argc, char **argv) {
    if (argc > 1) sink++;
    judge(argc, 0);
    return 0;
}
";

/// The lines of the `edited` findings between `old` and `new`, which must come before the new way in `main`.
fn edited_lines(old: &str, new: &str) -> Vec<u64> {
    let bench = Bench::with(&[("old/a.c", old), ("new/a.c", new)]);
    for (side, argument) in [("old", ""), ("new", "x")] {
        bench.run(&format!(
            "cd {side}; gcc -g a.c -o a; eelrs rewrite -q a -o a.new; EELRS_PROFILE=prof ./a.new {argument}"
        ));
    }
    let diff = bench.json("eelrs diff old/prof new/prof");
    let findings = diff["findings"].as_array().unwrap();
    let edited: Vec<_> = findings.iter().take_while(|row| row["kind"] == "edited").collect();
    assert_eq!(findings[edited.len()]["function"], "main", "{diff}");
    let text = bench.run("eelrs diff old/prof new/prof");
    assert_eq!(text.matches("other code for this condition").count(), edited.len(), "{text}");
    edited.iter().map(|row| row["line"].as_u64().unwrap()).collect()
}

#[test]
fn a_condition_that_was_edited_between_two_builds_comes_first() {
    let edits: [(&str, &str, &[u64]); 8] = [
        ("a > 3", "a > 4", &[5]),
        ("a > 3", "a <= 3", &[5]),
        ("a > 3", "a > 3 && b", &[5]),
        ("        b != 8 &&\n", "", &[6]),
        ("    if (a > 3)", "\n\n    if (b == 11) sink++;\n    if (a > 3)", &[7]),
        // B does not get there.
        ("b > 50", "b > 60", &[]),
        // Lines and addresses move, and no condition changes.
        ("int limit", "int before[100] = {1};\nint limit", &[]),
        ("    if (a > 3)", "    sink = 4;\n    if (a > 3)", &[]),
    ];
    for (old, new, lines) in edits {
        assert_eq!(edited_lines(BEFORE_EDITS, &BEFORE_EDITS.replace(old, new)), lines, "{new}");
    }
}

#[test]
fn many_edits_do_not_bury_what_the_counts_show() {
    let program = |routines: usize, bound: u32| {
        let define = |number| format!("void f{number}(int n) {{ if (n > {bound}) sink++; }}\n");
        let definitions = (0..routines).map(define).collect::<Vec<_>>().concat();
        let calls = (0..routines).map(|number| format!("f{number}(0);")).collect::<Vec<_>>().concat();
        format!("int sink;\n{definitions}int main(int argc, char **argv) {{ if (argc > 1) sink++; {calls} }}\n")
    };
    assert_eq!(edited_lines(&program(8, 1), &program(8, 2)).len(), 3);
    assert_eq!(edited_lines(&program(9, 1), &program(9, 2)).len(), 0);
}

#[test]
fn routines_of_rust_are_paired_through_their_hashes() {
    let source = "fn judge<T: Into<u64>>(n: T) -> u8 {
    if n.into() > 1 { 3 } else { 4 }
}
#[cfg(newer)] #[unsafe(no_mangle)] pub fn added(n: usize) -> usize { n * 31 + n / 7 }
fn main() {
    #[cfg(newer)] std::hint::black_box(added as fn(usize) -> usize);
    let n = std::env::args().len();
    std::hint::black_box([judge(n as u32), judge(5u64), judge(0u8), judge(7u16), judge(true)]);
}
";
    let bench = Bench::with(&[("a.rs", source)]);
    for scheme in ["", "-Csymbol-mangling-version=v0"] {
        for (side, flags, argument) in [("old", "-Cmetadata=1.0.0", ""), ("new", "-Cmetadata=1.0.1 --cfg newer", "x")] {
            bench.run(&format!(
                "rm -rf {side}; mkdir {side}; cp a.rs {side}; cd {side}; rustc -Awarnings -g {scheme} {flags} a.rs
                 eelrs rewrite -q a -o a.new --only '^a::'; EELRS_PROFILE=prof ./a.new {argument}"
            ));
        }
        let diff = bench.json("eelrs diff old/prof new/prof");
        assert!(places(&diff).len() == 1 && diff["findings"][0]["line"] == 2, "{scheme}: {diff}");
    }
}

#[test]
fn static_namesakes_are_paired_by_their_files() {
    let unit = |name: &str| {
        format!(
            "static int check(int n) {{\n    if (n > 1) return 3;\n    return 4;\n}}\nint {name}(int n) {{ return check(n); }}\n"
        )
    };
    let main = "int left(int), right(int);\nint main(int argc, char **argv) { left(0); right(argc + 1); return 0; }\n";
    let bench = Bench::with(&[("old/left/u.c", &unit("left")), ("old/right/u.c", &unit("right")), ("old/m.c", main)]);
    bench.run("cp -r old new");
    for (side, order) in [("old", "left/u.c right/u.c"), ("new", "right/u.c left/u.c")] {
        bench.run(&format!(
            "cd {side}; gcc -g m.c {order} -o a; eelrs rewrite -q a -o a.new; EELRS_PROFILE=prof ./a.new"
        ));
    }
    assert!(bench.run("eelrs diff old/prof new/prof").contains("Both ran the same paths"));
}

#[test]
fn stripped_builds_are_paired_by_their_code() {
    let source = "volatile int sink;
#ifdef NEWER
void added(void) { sink = 1; sink = 2; }
#endif
void judge(int n) { if (n > 1) sink = 3; }
int main(int argc, char **argv) { judge(argc); return 0; }
";
    let bench = Bench::with(&[("a.c", source)]);
    for (side, flags, argument) in [("old", "", ""), ("new", "-DNEWER", "x")] {
        bench.run(&format!(
            "gcc -s {flags} a.c -o a; eelrs rewrite -q a -o {side}; EELRS_PROFILE={side}.prof ./{side} {argument}"
        ));
    }
    let diff = bench.json("eelrs diff old.prof new.prof");
    assert!(places(&diff).len() == 1 && diff["findings"][0]["kind"] == "opposite", "{diff}");
}
