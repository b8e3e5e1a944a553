//! Which file a line is in, and when its text is quoted.

use serde_json::Value;

use super::bench::Bench;
use crate::support::installed;

const SIGN: &str = "static int sign(int n) {\n    if (n < 0)\n        return -1;\n    return 1;\n}\n";

const DECIDES: &str = "int main(int argc, char **argv) {
    if (argc > 9) return 2;
    int status = 0;
    if (argc > 1) status = 0;
    return status;
}
";
const BRANCH: &str = "if (argc > 1) status = 0;";
const TWO_RUNS: &str =
    "rm -rf one two; eelrs rewrite -q a -o a.new; EELRS_PROFILE=one ./a.new; EELRS_PROFILE=two ./a.new x";

fn first_finding(bench: &Bench, options: &str) -> Value {
    bench.json(&format!("eelrs diff one two {options}"))["findings"][0].clone()
}

#[track_caller]
fn assert_is_not_quoted(bench: &Bench, options: &str) {
    for command in ["diff one two", "diff one two --json", "report two --view paths", "browse two -o page"] {
        let outcome = bench.outcome(&format!("rm -f page; eelrs {command} {options}"));
        assert!(outcome.stderr.contains("a.c: changed since the build"), "{command}: {outcome:?}");
        assert!(outcome.status == 0 && !outcome.stdout.contains("argc"), "{command}: {outcome:?}");
    }
}

#[test]
fn a_header_is_one_file_however_it_is_reached() {
    let left = "#include \"../inc/sign.h\"\nint left(void) { return sign(-4); }\n";
    let right = "#include <sign.h>\nint left(void);\nint main(void) { return left() + sign(4); }\n";
    let bench = Bench::with(&[("inc/sign.h", SIGN), ("left/l.c", left), ("right/r.c", right)]);
    bench.run("ln -s inc link; mkdir -p deep/er; ln -s deep/er down");
    for (version, directory) in [(4, "right/../inc"), (5, ".//inc/."), (5, "link"), (5, "down/../../inc")] {
        // The directory in which the first is compiled is gone afterwards.
        let first = format!("mkdir build; (cd build; gcc -gdwarf-{version} -c ../left/l.c -o ../l.o); rmdir build");
        bench.profile(&format!("{first}; gcc -gdwarf-{version} -I {directory} l.o right/r.c -o a"));
        let rows = bench.functions("--function sign");
        let file = bench.run("realpath inc/sign.h");
        assert!(rows.len() == 2 && rows.iter().all(|row| row["file"] == file.trim()), "{directory}: {rows:?}");
        assert_eq!(bench.line_counts(2, "").iter().filter(|&&count| count == 2).count(), 1, "{directory}");
    }
}

#[test]
fn paths_and_text_may_have_any_bytes() {
    let bench = Bench::with(&[("plain.c", DECIDES)]);
    for directory in ["two words", "größe", r"caf\351"] {
        let file = format!("\"$(printf '{directory}')/a.c\"");
        let latin_1_with_crlf = format!(r"(printf '/* \351t\351 */\n'; cat plain.c) | sed 's/$/\r/' > {file}");
        bench.run(&format!("mkdir \"$(dirname {file})\"; {latin_1_with_crlf}; gcc -g {file} -o a; {TWO_RUNS}"));
        assert_eq!(first_finding(&bench, "")["text"], BRANCH, "{directory}");
        bench.run("test -f \"$(eelrs export two --format lcov | LC_ALL=C sed -n 's/^SF://p')\"");
    }
}

#[test]
fn a_checksum_tells_whether_a_file_was_compiled() {
    if !installed("clang-19", "checksums of sources") {
        return;
    }
    let bench = Bench::with(&[("a.c", DECIDES)]);
    bench.run(&format!("clang-19 -gdwarf-5 a.c -o a; {TWO_RUNS}; touch -d '1 minute' a.c"));
    assert_eq!(first_finding(&bench, "")["text"], BRANCH);
    bench.run("sed -i 's/> 1/> 2/' a.c; touch -d '1 hour ago' a.c");
    assert_is_not_quoted(&bench, "");
}

#[test]
fn without_a_checksum_times_and_the_places_of_functions_tell() {
    let bench = Bench::with(&[("a.c", DECIDES)]);
    bench.run(&format!("gcc -g a.c -o a; {TWO_RUNS}"));
    assert_eq!(first_finding(&bench, "")["text"], BRANCH);
    bench.run("sed -i 's/> 1/> 2/' a.c; touch -d '1 minute' a.c");
    assert_is_not_quoted(&bench, "");
    // As after an edit between the build and the rewrite.
    bench.run("sed -i '1i // one\\n// two' a.c; touch -d '1 hour ago' a.c");
    assert_is_not_quoted(&bench, "");
}

#[test]
fn a_source_map_holds_wherever_sources_are_named_or_read() {
    let bench = Bench::with(&[("old/src/a.c", DECIDES)]);
    let home = bench.run("pwd -P");
    let new = format!("{}/new", home.trim());
    for (flags, old) in
        [("", "$PWD/old"), ("-ffile-prefix-map=$PWD=/build/x", "/build/x/"), ("-ffile-prefix-map=$PWD=.", ".")]
    {
        bench.run(&format!("(cd old; gcc -g {flags} src/a.c -o ../a); {TWO_RUNS}"));
        bench.run("rm -rf new; cp -r old new; touch -d '1 minute' new/src/a.c; mv old away");
        let map = format!("--source-map /build=/elsewhere --source-map {old}={new}");
        let finding = first_finding(&bench, &map);
        assert!(finding["text"] == BRANCH && finding["file"] == format!("{new}/src/a.c"), "{flags}: {finding}");
        assert!(bench.run(&format!("eelrs report two --view paths {map}")).contains(BRANCH));
        for command in ["export two --format lcov", "export two --format callgrind", "report two --view blocks --json"]
        {
            assert!(bench.run(&format!("eelrs {command} {map}")).contains(&format!("{new}/src/a.c")), "{command}");
        }
        let pages = format!(
            "eelrs browse two -o mapped {map}; eelrs browse two -o plain; cat mapped | wc -c; cat plain | wc -c"
        );
        let sizes: Vec<u64> = bench.run(&pages).lines().map(|size| size.parse().unwrap()).collect();
        assert!(sizes[0] > sizes[1], "the page has no source text: {sizes:?}");

        bench.run("sed -i '1i // another version' new/src/a.c");
        assert_is_not_quoted(&bench, &map);
        bench.run("mv away old");
    }
    let misuse = bench.outcome("eelrs report two --source-map nothing");
    assert!(misuse.status == 2 && misuse.stderr.contains("OLD=NEW"), "{misuse:?}");
}
