//! `--since`, `window` and `top`.

use super::Place;

/// `ask NAME COUNT` returns once the server has done that.
const SERVER: &str = r#"
coproc server { "$@"; }
ask() { echo "$1 $2" >&"${server[1]}"; read -r <&"${server[0]}"; }
stop() { local pid=$server_PID; eval "exec ${server[1]}>&-"; wait "$pid"; }
"#;

fn serving(options: &str, script: &str) -> Place {
    let place = Place::new();
    let start = format!(
        "build serves -o serves; eelrs rewrite -q serves -o serves {options}; set -- env EELRS_PROFILE=live ./serves"
    );
    place.run(&format!("{start}{SERVER}{script}"));
    place
}

#[test]
fn a_snapshot_is_subtracted_in_every_mode() {
    let script = "ask early 100; ask late 9; ask fork 50; cp -r live copy; eelrs merge live -o sum
        ask late 30; ask dump 2; ask fork 8; cp -r live running; stop; eelrs merge live -o all";
    for options in ["", "--mode edges", "--mode context", "--mode context-paths --metric time"] {
        let place = serving(options, script);
        for profile in ["running --since copy", "live --since sum", "all --since copy"] {
            let calls = ["early", "late", "leaf"].map(|function| place.calls(profile, function));
            assert_eq!(calls, [0, 40, 40], "{options}: {profile}");
        }
        if !options.contains("edges") {
            let stacks = place.run("eelrs export live --since sum --format folded --weight calls");
            assert!(stacks.contains("main;late;leaf 40\n") && !stacks.contains("early"), "{options}: {stacks}");
        }
        place.run("eelrs browse live --since sum -o page");
    }
}

#[test]
fn windows_add_up_only_where_they_lie_apart() {
    let script = "ask late 1; cp -r live a; ask late 20; cp -r live b; ask late 300; cp -r live c; stop
        for pair in ab bc ac; do eelrs merge ${pair:1} --since ${pair:0:1} -o $pair; done; cp ab again
        EELRS_PROFILE=other ./serves </dev/null";
    let place = serving("", script);
    assert_eq!(["ab", "ab again", "ab bc", "ac"].map(|profile| place.calls(profile, "late")), [20, 20, 320, 320]);
    for (profiles, cause) in [
        ("ab ac", "has runs in common"),
        ("ab live", "has runs in common"),
        ("a --since b", "is later than the profiles"),
        ("other --since a", "is of other processes"),
    ] {
        let outcome = place.outcome(&format!("eelrs report {profiles}"));
        assert!(outcome.status == 1 && outcome.stderr.contains(cause), "{profiles}: {outcome:?}");
    }
}

#[test]
fn marks_of_coverage_are_not_subtracted() {
    let place = serving("--mode coverage", "ask early 1; cp -r live copy; ask late 1; stop");
    assert!(place.outcome("eelrs report live --since copy").stderr.contains("cannot be subtracted"));
}

/// Defines `amid PID COMMAND...`, which runs the command once that process sleeps, while it is held.
const AMID: &str = r#"
amid() { until grep -qs '^State:.S' /proc/$1/status; do kill -0 $1; done; kill -STOP $1; "${@:2}"; kill -CONT $1; wait $1; }
"#;

#[test]
fn window_and_top_show_what_is_counted_meanwhile() {
    let script = "ask early 100; eelrs window live --seconds 1 -o kept & amid $! ask late 42
        eelrs top live --seconds 1 --count 1 --json >shown & amid $! ask early 5; stop";
    let place = serving("", &format!("{AMID}{script}"));
    assert_eq!(["early", "late"].map(|function| place.calls("kept", function)), [0, 42]);
    let shown: serde_json::Value = place.run("cat shown").parse().unwrap();
    let calls = |name| {
        crate::support::report::rows(&shown, "functions", "function", name).pop().map(|row| row["calls"].clone())
    };
    assert_eq!([calls("early"), calls("late")], [Some(5.into()), None]);
    assert!(place.outcome("eelrs window live -o late").stderr.contains("processes that have ended"));
    assert!(place.outcome("eelrs window live -o nowhere/late").stderr.contains("cannot create a file"));
}

#[test]
fn a_followed_command_can_be_watched() {
    let place = Place::new();
    let start = "build serves -o serves; set -- follow --live live -- ./serves";
    let script = "ask early 3; eelrs window live --seconds 1 -o kept & amid $! ask late 4; stop; test ! -L live";
    place.run(&format!("{start}{SERVER}{AMID}{script}"));
    assert_eq!([place.calls("kept", "leaf"), place.calls("saved", "leaf")], [4, 7]);
}

#[test]
fn what_ended_before_a_window_is_not_called_uncounted() {
    let place = Place::new();
    let start = "build serves -o serves; set -- follow --live live -- dash -c '/usr/bin/tac /dev/null; ./serves; :'";
    let script = "ask early 3; cp -rL live/ copy 2>/dev/null || :; ask late 1; eelrs report live/ --since copy; stop";
    let report = place.run(&format!("{start}{SERVER}{script}"));
    assert!(report.contains("late") && !report.contains("tac"), "{report}");
}
