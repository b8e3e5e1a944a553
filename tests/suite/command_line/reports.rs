//! `eelrs report` and `eelrs export`.

use std::fs;
use std::path::Path;

use super::bench::Bench;
use super::{CORRELATED_OUTPUT, Fixture, assert_fails, path_counts};
use crate::support::target::Target;
use crate::support::{Finish, Outcome, command, eelrs, report};

const VIEWS: [&str; 6] = ["summary", "paths", "functions", "blocks", "edges", "context"];
const FOLDED_CALLS: [&str; 4] = ["--format", "folded", "--weight", "calls"];

fn show(profiles: &Path, view: &str) -> Outcome {
    eelrs("report").arg(profiles).args(["--view", view]).outcome()
}

#[track_caller]
fn assert_shows(profiles: &Path, view: &str, text: &str) {
    let outcome = show(profiles, view);
    assert!(outcome.status == 0 && outcome.stdout.contains(text), "the {view} view lacks {text}: {outcome:?}");
}

#[test]
fn the_default_mode_has_every_view() {
    let fixture = Fixture::correlated();
    let profiles = fixture.profile(&[]);
    for view in VIEWS {
        assert_shows(&profiles, view, "pick");
        assert!(report::view(&profiles, view)["schema"].is_u64(), "the {view} view has no schema number");
    }
    assert_eq!(eelrs("report").arg(&profiles).succeed(), show(&profiles, "summary").stdout);
}

#[test]
fn the_summary_counts_what_runs_in_linkage_tables() {
    let source = "#include <unistd.h>
        __attribute__((noipa)) int by_jump(void) { return getpid(); }
        int main(int count, char **words) { for (int i = 1000; i < 1000 * count; i++) getppid(), by_jump(); }";
    let bench = Bench::with(&[("a.c", source)]);
    // A stub is `jmp *slot`, with or without `endbr64` before it.
    for (flags, length) in [("-fno-plt", 0), ("-fcf-protection=none", 1), ("-fcf-protection -Wl,-z,ibtplt", 2)] {
        bench.profile(&format!("gcc -O2 a.c -o a {flags}"));
        bench.run("EELRS_PROFILE=more ./a.new once");
        let linkage = |profiles| bench.json(&format!("eelrs report {profiles}"))["totals"]["linkage"].as_u64().unwrap();
        assert_eq!(linkage("more") - linkage("prof"), 2 * 1000 * length, "{flags}");
        bench.run("rm -r more");
    }
}

#[test]
fn the_paths_mode_says_which_mode_has_contexts() {
    let fixture = Fixture::correlated();
    let profiles = fixture.profile(&["--mode", "paths"]);
    for view in ["summary", "paths", "functions", "blocks", "edges"] {
        assert_shows(&profiles, view, "pick");
    }
    assert_fails(&show(&profiles, "context"), &["--mode context"]);
    assert_fails(&eelrs("export").arg(&profiles).args(FOLDED_CALLS).outcome(), &["--mode"]);
}

#[test]
fn the_context_mode_says_which_mode_has_paths() {
    let fixture = Fixture::correlated();
    let profiles = fixture.profile(&["--mode", "context"]);
    for view in ["summary", "context"] {
        assert_shows(&profiles, view, "pick");
    }
    for view in ["paths", "blocks", "edges"] {
        assert_fails(&show(&profiles, view), &["--mode paths"]);
    }
    assert_fails(&eelrs("export").arg(&profiles).args(["--format", "instructions"]).outcome(), &["--mode paths"]);
}

#[test]
fn the_mode_none_only_moves_code() {
    let fixture = Fixture::correlated();
    fixture.rewrite(&["--mode", "none", "--trap-original"]);
    assert_eq!(fixture.run(), CORRELATED_OUTPUT);
    assert!(!fixture.profiles().exists());
}

#[test]
fn function_and_top_narrow_a_view() {
    let fixture = Fixture::correlated();
    let profiles = fixture.profile(&[]);
    let functions = |options: &[&str]| {
        let view = report::json(eelrs("report").arg(&profiles).args(["--view", "paths"]).args(options));
        view["paths"].as_array().unwrap().iter().map(|path| path["function"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(functions(&["--function", "ic"]), ["pick", "pick"]);
    assert_eq!(functions(&["--top", "3"]).len(), 3);
}

#[test]
fn folded_stacks_go_to_standard_output_or_a_file() {
    let fixture = Fixture::correlated();
    let (profiles, file) = (fixture.profile(&[]), fixture.scratch.join("folded"));
    let folded = eelrs("export").arg(&profiles).args(FOLDED_CALLS).succeed();
    let left = folded.lines().filter_map(|line| line.split_once("main;pick;left ")).map(|(_, count)| count);
    assert_eq!(left.collect::<Vec<_>>(), ["500"], "{folded}");
    assert_eq!(eelrs("export").arg(&profiles).args(FOLDED_CALLS).arg("-o").arg(&file).succeed(), "");
    assert_eq!(fs::read_to_string(file).unwrap(), folded);
}

#[test]
fn names_are_demangled_and_match_in_either_form() {
    const MANGLED: &str = r#"
        int area(int) asm("_ZN6shapes4areaEi");
        int volume(int) asm("_ZN6solids6volume17h0123456789abcdefE");
        int area(int side) { return side * side; }
        int volume(int side) { return side * area(side); }
        int main(void) { return volume(0); }
    "#;
    let fixture = Fixture::from_source(MANGLED, &["-O0"]);
    let profiles = fixture.profile(&["--only", "shapes::area", "--only", "6solids6volume"]);
    for view in ["functions", "paths", "context"] {
        assert_shows(&profiles, view, "shapes::area(int)");
        assert_shows(&profiles, view, "solids::volume");
    }
    assert!(path_counts(&profiles, "main").is_empty());
}

#[test]
fn source_lines_come_from_dwarf() {
    let source = "// One\n// Two\nint third(void) { return 0; }\nint main(void) { return third(); }\n";
    let fixture = Fixture::from_source(source, &["-O0", "-g"]);
    let profiles = fixture.profile(&[]);
    for view in ["functions", "paths", "blocks"] {
        assert_shows(&profiles, view, "program.c:3");
    }
}

#[test]
fn control_characters_in_names_reach_no_terminal() {
    const NAME: &str = "odd\x1b[2J\x07\r\n\u{9b};name";
    let fixture = Fixture::correlated();
    let rename = format!("--redefine-sym=pick={NAME}");
    command(Target::host().tool("objcopy")).arg(rename).arg(&fixture.original).succeed();
    let profiles = fixture.profile(&[]);

    let folded = eelrs("export").arg(&profiles).args(FOLDED_CALLS).succeed();
    let left = folded.lines().find(|line| line.ends_with(";left 500")).unwrap_or_else(|| panic!("{folded}"));
    assert!(left.rsplit(';').nth(2) == Some("main"), "a name became several frames: {left:?}");

    let inspected = eelrs("inspect").arg(&fixture.original).succeed();
    for text in VIEWS.map(|view| show(&profiles, view).stdout).into_iter().chain([inspected, folded]) {
        assert!(
            text.contains("odd") && !text.lines().any(|line| line.contains("odd") && !line.contains("name")),
            "{text:?}"
        );
        assert!(!text.chars().any(|character| character.is_control() && character != '\n'), "{text:?}");
    }
}
