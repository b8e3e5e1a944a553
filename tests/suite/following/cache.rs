//! The cache of `run --follow`.

use super::Place;

const SETTING: &str = r#"
count() { eelrs run --follow --with-libs libpart --save saved --no-report "$@" -- ./loads 2>&1 | grep -o '[0-9]* of them'; }
"#;

fn prepared() -> Place {
    let place = Place::new();
    assert_eq!(place.run(&format!("build_loads; {SETTING} count")), "0 of them\n");
    place
}

#[test]
fn it_goes_by_content_and_options() {
    let script = "count; touch loads; count; count --mode edges; echo >>loads; count; stat -c %a cache/eelrs; ls cache/eelrs/runs";
    assert_eq!(prepared().run(&format!("{SETTING}{script}")), "2 of them\n2 of them\n0 of them\n1 of them\n700\n");
}

#[test]
fn damaged_entries_are_made_again() {
    let place = prepared();
    for damage in ["truncate -s 5000 *.elf", "truncate -s 0 *.json", "rm *.elf", "for f in *.elf; do shred $f; done"] {
        let script = format!("{SETTING}(cd cache/eelrs/entries; {damage}); rm -r saved; count; count");
        assert_eq!(place.run(&script), "0 of them\n2 of them\n", "{damage}");
        assert_eq!(place.calls("saved", "part"), 10);
    }
}

#[test]
fn one_that_others_could_write_to_is_not_trusted() {
    assert_eq!(prepared().run(&format!("{SETTING} chmod 777 cache/eelrs; count; count")), "0 of them\n2 of them\n");
}

#[test]
fn it_is_bounded_and_can_be_shown_and_cleared() {
    let place = prepared();
    let script = "mkdir cache/eelrs/runs/killed; size=$(du -sb cache/eelrs/entries | cut -f1)
        EELRS_CACHE_SIZE=$((size * 5 / 4)) count --mode paths; count --mode paths; ls cache/eelrs/runs
        (($(du -sb cache/eelrs/entries | cut -f1) < size * 3 / 2)); eelrs cache --clear >/dev/null; eelrs cache";
    let shown = format!("{}: 0 B in 0 files, of at most 4.00 GiB", place.0.join("cache/eelrs").display());
    assert_eq!(place.run(&format!("{SETTING}{script}")), format!("0 of them\n2 of them\n{shown}\n"));
    assert!(place.outcome("EELRS_CACHE_SIZE=much eelrs cache").stderr.contains("$EELRS_CACHE_SIZE: expected a size"));
}

#[test]
fn commands_share_it_while_it_is_being_cleared() {
    let place = Place::new();
    place.run(&format!(
        "build_loads; {SETTING} for i in 1 2 3 4 5 6; do count & jobs+=($!); done
        for i in $(seq 20); do eelrs cache --clear; done; for job in ${{jobs[@]}}; do wait $job; done"
    ));
    assert_eq!(place.calls("saved", "part"), 6 * 5);
}
