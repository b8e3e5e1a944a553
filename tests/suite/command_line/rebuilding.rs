//! Profiles of an earlier build, among those of the present one.

use serde_json::Value;

use super::{Fixture, assert_fails};
use crate::support::{Outcome, report};

/// `build NAME N` makes a program that calls `work` N times. `link` does so with `eelrs link`.
const SETTING: &str = r#"export EELRS_PROFILE=profiles
    build() { ${3:-} gcc -g -DTIMES=$2 program.c -o $1; }
    link() { build $1 $2 'eelrs link -q --'; }"#;

fn after(script: &str) -> Fixture {
    let source = "void work(void) {}\nint main(void) { for (int i = 0; i < TIMES; i++) work(); }";
    let fixture = Fixture::from_source(source, &["-DTIMES=1"]);
    fixture.prints(&format!("{SETTING}\n{script}"), "");
    fixture
}

/// The object and the calls of each row of `work`, in order, and the warnings.
#[track_caller]
fn work(fixture: &Fixture, arguments: &str) -> (Vec<(String, u64)>, String) {
    let Outcome { status, stdout, stderr } =
        fixture.shell(&format!("eelrs report {arguments} --view functions --json"));
    assert_eq!(status, 0, "{stderr}");
    let view: Value = stdout.parse().unwrap();
    let rows = report::rows(&view, "functions", "function", "work");
    let mut rows: Vec<_> =
        rows.iter().map(|row| (row["object"].as_str().unwrap().to_owned(), row["calls"].as_u64().unwrap())).collect();
    rows.sort_by_key(|row| row.1);
    (rows, stderr)
}

/// The command warns of the earlier build, and then fails for this cause.
#[track_caller]
fn assert_warns_and_fails(fixture: &Fixture, command: &str, cause: &str) {
    let outcome = fixture.shell(command);
    let (warning, error) = outcome.stderr.split_once('\n').unwrap();
    assert!(warning.contains("earlier build"), "{outcome:?}");
    assert_fails(&Outcome { stderr: error.into(), ..outcome }, &[cause]);
}

#[test]
fn they_are_named_and_passed_over() {
    let fixture = after("link app 3; ./app; ./app; ls profiles > old; link app 5; ./app");
    let old = std::fs::read_to_string(fixture.scratch.join("old")).unwrap();
    for profiles in ["profiles", "profiles/*", "profiles --fail-under 1"] {
        let (rows, warnings) = work(&fixture, profiles);
        assert_eq!(rows, [("app".into(), 5)]);
        assert!(warnings.lines().count() == 1 && warnings.contains("earlier build"), "{warnings}");
        assert!(old.lines().all(|name| warnings.contains(name)), "{warnings}");
    }
    let script = "for again in 1 2; do eelrs export profiles --format lcov -o info; eelrs browse profiles; done
        eelrs merge profiles -o total";
    assert_eq!(fixture.shell(script).status, 0);
    // Whoever adds to a total goes on to remove what was added.
    assert_warns_and_fails(
        &fixture,
        "EELRS_PROFILE=profiles ./app; eelrs merge total profiles -o total",
        "not replaced",
    );
    assert_eq!(work(&fixture, "total").0, [("app".into(), 5)]);
}

#[test]
fn without_others_they_are_an_error_that_says_what_helps() {
    let fixture = after("link app 3; ./app; ./app; link app 5");
    let outcome = fixture.shell("eelrs report profiles");
    for words in ["and 1 more", "--binary", "remove"] {
        assert_fails(&outcome, &[words]);
    }
}

#[test]
fn nothing_is_gated_or_replaced_while_a_file_has_no_counts() {
    let fixture = after("link one 1; link two 2; ./one; ./two; link two 3; echo old > out");
    assert_eq!(work(&fixture, "profiles").0, [("one".into(), 1)]);
    assert_warns_and_fails(&fixture, "eelrs report profiles --fail-under 1", "--fail-under cannot pass");
    for writer in ["merge profiles", "browse profiles", "export profiles --format lcov"] {
        assert_warns_and_fails(&fixture, &format!("eelrs {writer} -o out"), "not replaced");
    }
    fixture.prints("cat out", "old\n");
    assert_eq!(work(&fixture, "profiles --object one --fail-under 1"), (vec![("one".into(), 1)], String::new()));
}

#[test]
fn saved_runs_are_named_by_their_originals_and_give_way_to_the_build_that_ran_last() {
    let fixture =
        after("for times in 5 3 5; do build app $times; eelrs run -q --no-report --save saved -- ./app; done");
    let (rows, warnings) = work(&fixture, "saved");
    assert_eq!(rows, [("app".into(), 10)]);
    let original = fixture.scratch.path().canonicalize().unwrap().join("app").display().to_string();
    assert!(warnings.contains(&format!("earlier build of {original}\n")), "{warnings}");

    // A sum keeps all that it can read, and tells the builds apart.
    assert_eq!(fixture.shell("eelrs merge saved -o all").status, 0);
    let (rows, warnings) = work(&fixture, "all");
    let [(earlier, 3), (later, 10)] = &rows[..] else { panic!("{rows:?}") };
    assert!(earlier != later && [earlier, later].iter().all(|name| name.starts_with(&format!("{original}@"))));
    assert!(warnings.contains(&format!("ran last, pass --object {later}")), "{warnings}");
    for profiles in ["all", "saved"] {
        assert_eq!(work(&fixture, &format!("{profiles} --object {earlier}")), (vec![("app".into(), 3)], String::new()));
    }
}

#[test]
fn the_libraries_of_saved_runs_are_named_by_their_originals() {
    let script = "mkdir lib bin; echo 'int part(void) { return 0; }' | gcc -xc - -shared -fPIC -o lib/libpart.so
        echo 'int part(void); int main(void) { return part(); }' | gcc -xc - -Llib -lpart '-Wl,-rpath,$ORIGIN/../lib' -o bin/app
        eelrs run -q --with-libs libpart --no-report --save saved -- bin/app";
    let fixture = after(script);
    let summary = report::view(&fixture.scratch.join("saved"), "summary");
    let paths: Vec<_> = summary["objects"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).collect();
    let home = fixture.scratch.path().canonicalize().unwrap();
    assert_eq!(paths, ["bin/app", "lib/libpart.so"].map(|name| home.join(name).display().to_string()));
}
