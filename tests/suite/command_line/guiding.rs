//! `--guide` and `--select`.

use std::fs;

use super::{Fixture, assert_fails, path_counts};
use crate::support::{Finish, eelrs, report, rewrite};

/// Twelve decisions in a row, of which only the first ever goes both ways, until the very last call.
const MOSTLY_COLD: &str = r#"
volatile int sink;
#define STEP(bit) if (n >> bit & 1) sink = bit;
__attribute__((noipa)) void decide(int n) {
    STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9) STEP(10) STEP(11) STEP(12) STEP(13)
}
int main(int argc, char **argv) {
    for (int i = 0; i < 5000; i++) decide(i & 1);
    decide(-1);
}"#;

#[test]
fn what_runs_through_a_cold_edge_is_shown_as_such() {
    let fixture = Fixture::from_source(MOSTLY_COLD, &["-O1"]);
    let guide = fixture.scratch.join("guide");
    fs::rename(fixture.profile(&["--mode", "edges"]), &guide).unwrap();
    let kept = fixture.scratch.join("trained");
    fs::rename(fixture.output(), &kept).unwrap();
    let merged = fixture.scratch.join("guide.eelprof");
    eelrs("merge").arg(&guide).arg("--binary").arg(&kept).arg("-o").arg(&merged).succeed();

    let view = report::view(&fixture.profile(&["--guide", merged.to_str().unwrap()]), "paths");
    let paths = view["paths"].as_array().unwrap().iter().filter(|path| path["function"] == "decide");
    let (whole, pieces): (Vec<_>, Vec<_>) = paths.partition(|path| path["start"] == "entry" && path["end"] == "return");
    assert_eq!(whole.iter().map(|path| path["count"].as_u64().unwrap()).collect::<Vec<_>>(), [2500, 2500]);
    assert!(pieces.len() >= 2 && pieces.iter().all(|path| path["count"] == 1), "{pieces:?}");
    assert!(pieces.iter().all(|path| path["start"] == "cold" || path["end"] == "cold"), "{pieces:?}");
}

#[test]
fn a_guide_has_to_be_of_the_same_program_and_hold_counts() {
    let (fixture, other) = (Fixture::correlated(), Fixture::from_source(MOSTLY_COLD, &[]));
    let output = fixture.scratch.join("guided");
    for (guide, cause) in
        [(other.profile(&[]), "another program"), (fixture.profile(&["--mode", "context"]), "needs counts")]
    {
        assert_fails(&rewrite(&fixture.original, &output).arg("--guide").arg(guide).outcome(), &[cause]);
        assert!(!output.exists());
    }
}

#[test]
fn paths_are_selected_as_a_person_would_list_them() {
    let fixture = Fixture::correlated();
    let view = report::view(&fixture.profile(&[]), "paths");
    let path = view["paths"].as_array().unwrap().iter().find(|path| path["function"] == "pick").unwrap();
    let (id, address) = (path["id"].as_str().unwrap(), path["address"].as_str().unwrap());
    let list = fixture.scratch.join("list");
    let utf16 = |text: String| [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts: [Vec<u8>; 10] = [
        format!("pick {id}").into(),
        format!("\u{feff}# the hot one\r\n\r\n  pick\t{id}  # twice\r\npick {id}\r\n").into(),
        format!("{address}, {id}\r").into(),
        utf16(format!("pick {id}\r\n")),
        format!("rewritten`pick {id}\n").into(),
        format!("\"pick\",\"{id}\"\r\n").into(),
        format!("pick;{id}\r\n;\r\n").into(),
        format!("function,path\r\npick,{id}\r\n").into(),
        [&b"Pfade f\xfcr pick\r\n"[..], format!("ID;count;Function\r\n{id};500;pick\r\n").as_bytes()].concat(),
        format!("{{\"paths\": [{{\"function\": \"pick\", \"id\": \"{id}\"}}]}}").into(),
    ];
    for text in texts {
        fs::write(&list, &text).unwrap();
        fs::remove_dir_all(fixture.profiles()).unwrap();
        let profiles = fixture.profile(&["--select", list.to_str().unwrap()]);
        assert_eq!(report::view(&profiles, "paths")["paths"].as_array().unwrap().len(), 1);
        assert_eq!(path_counts(&profiles, "pick"), [500], "{}", String::from_utf8_lossy(&text));
    }
    assert_fails(&eelrs("report").arg(fixture.profiles()).args(["--view", "blocks"]).outcome(), &["--mode"]);
}

/// `A` and `B` are alike, so a path of the one also fits the other.
const TWINS: &str = "
    volatile int sink;
    __attribute__((noipa)) void A(int i) { if (i % 3) sink++; else sink--; }
    __attribute__((noipa)) void B(int i) { if (i % 3) sink++; else sink--; }
    int main(void) { for (int i = 0; i < 100; i++) HOT(i); cold(1); }";

#[test]
fn a_list_of_another_build_selects_by_name_or_is_refused() {
    let fixture = Fixture::from_source(TWINS, &["-O1", "-DA=hot", "-DB=cold", "-DHOT=hot"]);
    let script = "eelrs rewrite -q original -o old; EELRS_PROFILE=old.profiles ./old
        eelrs report old.profiles --view paths --function '^hot$' --json > hot.json
        gcc -O1 -DA=cold -DB=hot -DHOT=hot program.c -o swapped
        gcc -O1 -DA=warm -DB=cold -DHOT=warm program.c -o renamed
        strip original -o stripped
        for build in swapped stripped; do
            eelrs rewrite -q $build --select hot.json --in-place; EELRS_PROFILE=$build.profiles ./$build
        done";
    fixture.prints(script, "");
    assert_eq!(path_counts(&fixture.scratch.join("swapped.profiles"), "hot"), [34, 66]);
    let nameless = report::view(&fixture.scratch.join("stripped.profiles"), "paths");
    assert_eq!(
        nameless["paths"].as_array().unwrap().iter().map(|path| &path["count"]).max_by_key(|it| it.as_u64()).unwrap(),
        66
    );
    assert_fails(&fixture.shell("eelrs rewrite renamed --select hot.json -o out"), &["another build"]);
}

#[test]
fn each_file_takes_its_own_paths_from_a_list_of_several() {
    let fixture = Fixture::from_source("int part(int x) { return x - 1; }", &["-shared", "-fPIC"]);
    let script = r#"mv original libpart.so
        echo 'int part(int); int main(int count) { return part(count); }' | gcc -xc - -L. -lpart -o app
        eelrs rewrite -q app -o all/ && mv all/app all/profiled; eelrs rewrite -q libpart.so -o all/
        LD_LIBRARY_PATH=all EELRS_PROFILE=profiles all/profiled
        eelrs report profiles --view paths --function '^(main|part)$' --json > json
        eelrs report profiles --view paths --function '^(main|part)$' | grep -oE '\S+`\S+ +[0-9]+:[0-9]+' > lines
        for list in json lines; do
            eelrs rewrite -q app libpart.so --select $list -o $list.files/
            LD_LIBRARY_PATH=$list.files EELRS_PROFILE=$list.profiles $list.files/app
        done"#;
    fixture.prints(script, "");
    for profiles in ["json.profiles", "lines.profiles"].map(|name| fixture.scratch.join(name)) {
        assert_eq!([path_counts(&profiles, "main"), path_counts(&profiles, "part")], [[1], [1]]);
    }
}

#[test]
fn a_wrong_list_is_refused_with_its_line() {
    let fixture = Fixture::correlated();
    let list = fixture.scratch.join("list");
    for (text, cause) in [
        ("# nothing\n", "lists no path"),
        ("\npick\n", "line 2: expected a function and a path id"),
        ("pock 0:0\n", "line 1: no routine is called `pock`"),
        ("pick first\n", "line 1: `first` is no path id"),
        ("pick;00:01:00\n", "a spreadsheet takes them for times"),
        ("pick 0:999\n", "line 1: the routine has no path with this id"),
        ("{\"paths\": 3}", "--view paths --json"),
    ] {
        fs::write(&list, text).unwrap();
        assert_fails(&rewrite(&fixture.original, &fixture.output()).arg("--select").arg(&list).outcome(), &[cause]);
        assert!(!fixture.output().exists());
    }
}
