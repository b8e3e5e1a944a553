//! `--mode afl`, under AFL++ itself.

use std::collections::BTreeSet;

use super::Bench;

const SETTINGS: &str = "export AFL_NO_AFFINITY=1 AFL_SKIP_CPUFREQ=1 AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES=1 AFL_NO_UI=1 \
                        LD_LIBRARY_PATH=new;";
const WHOLE: &str = "gcc -O1 -s parser.c -o parser; eelrs rewrite -q parser -o new/ --mode afl";
const STATIC: &str = "gcc -O1 -s -static parser.c -o parser; eelrs rewrite -q parser -o new/ --mode afl";
const HALVES: &str = "gcc -O1 -s -shared -fPIC -DLIBRARY parser.c -o libparser.so
    gcc -O1 -s -DPROGRAM parser.c -L. -lparser -o parser; eelrs rewrite -q parser libparser.so -o new/ --mode afl";

#[test]
fn each_step_into_the_parser_has_edges_of_its_own() {
    let Some(bench) = Bench::with(&["afl-showmap"]) else { return };
    for build in [WHOLE, STATIC, HALVES] {
        bench.run(build);
        // With a directory, all inputs go through one fork server.
        bench.run(&format!(
            "{SETTINGS} rm -rf maps; mkdir -p inputs; for text in x ex eex eelx; do printf $text > inputs/$text; done
             printf x > inputs/again; afl-showmap -q -i inputs -o maps -- new/parser"
        ));
        let edges = |name| bench.run(&format!("cat maps/{name}")).lines().map(String::from).collect::<BTreeSet<_>>();
        assert_eq!(edges("x"), edges("again"), "{build}");
        for pair in ["x", "ex", "eex", "eelx"].map(edges).windows(2) {
            // It goes on where the last has turned back, and turns back at the next.
            assert_eq!([&pair[1] - &pair[0], &pair[0] - &pair[1]].map(|it| it.len()), [2, 1], "{build}");
        }
    }
    let alone = bench.run(&format!("{SETTINGS} printf eelx | new/parser; printf 'eel!' | new/parser || echo $?; ls"));
    assert!(alone.starts_with("134\n") && !alone.contains("profiles"), "{alone}");
}

#[test]
fn the_fuzzer_finds_the_crash_in_a_library() {
    let Some(bench) = Bench::with(&["afl-fuzz"]) else { return };
    bench.run(HALVES);
    bench.run(&format!(
        "{SETTINGS} mkdir seeds; printf eekk > seeds/a
         AFL_BENCH_UNTIL_CRASH=1 afl-fuzz -D -s 1 -E 300000 -i seeds -o found -- new/parser"
    ));
    assert_eq!(bench.run("head -qc4 found/default/crashes/id:000000*"), "eel!");
}

#[test]
fn it_goes_with_nothing_that_needs_a_profile() {
    let Some(bench) = Bench::with(&[]) else { return };
    assert!(bench.run("! eelrs rewrite /bin/true -o x --mode afl,paths 2>&1").contains("no other mode"));
    assert!(bench.run("! eelrs run --mode afl -- true 2>&1").contains("writes no profile"));
}
