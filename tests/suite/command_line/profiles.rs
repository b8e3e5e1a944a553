//! Where profiles go, and how they find their binaries.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::{CORRELATED_OUTPUT, Fixture, assert_fails, counts_in, path_counts};
use crate::support::{Finish, command, eelrs, files_in, report};

#[test]
fn a_profile_is_private_and_named_after_its_process() {
    let fixture = Fixture::correlated();
    let start = fixture.scratch.join("start");
    fs::create_dir(&start).unwrap();
    let mut process = command(fixture.rewrite(&[])).current_dir(&start).stdout(Stdio::null()).spawn().unwrap();
    assert!(process.wait().unwrap().success());

    let profile = start.join(format!("rewritten.{}.eelprof", process.id()));
    assert_eq!(files_in(&start), [profile.as_path()]);
    assert_eq!(profile.metadata().unwrap().permissions().mode() & 0o7777, 0o600);
    assert_eq!(path_counts(&profile, "pick"), [500, 500]);
}

#[test]
fn a_profile_never_replaces_a_file() {
    let fixture = Fixture::correlated();
    fixture.rewrite(&[]);
    // The program takes over the shell's process, and so its number.
    let script = "echo precious > rewritten.$$.eelprof; echo $$; exec ./rewritten > /dev/null";
    let process = command("sh").args(["-c", script]).current_dir(fixture.scratch.path()).succeed();
    let named = |suffix: &str| fixture.scratch.join(&format!("rewritten.{}{suffix}.eelprof", process.trim()));
    assert_eq!(fs::read_to_string(named("")).unwrap(), "precious\n");
    assert_eq!(path_counts(&named(".1"), "pick"), [500, 500]);
}

#[test]
fn the_directory_is_made_if_missing() {
    let fixture = Fixture::correlated();
    let mut program = command(fixture.rewrite(&[]));
    program.current_dir(fixture.scratch.path()).env("EELRS_PROFILE", "not/yet/there").succeed();
    assert_eq!(path_counts(&fixture.scratch.join("not/yet/there"), "pick"), [500, 500]);
}

#[test]
fn the_program_runs_where_no_profile_can_be_written() {
    let fixture = Fixture::correlated();
    let below_a_file = fixture.original.join("profiles");
    assert_eq!(command(fixture.rewrite(&[])).env("EELRS_PROFILE", below_a_file).succeed(), CORRELATED_OUTPUT);
}

#[test]
fn several_profiles_are_summed() {
    let fixture = Fixture::correlated();
    let profiles = fixture.profile(&[]);
    fixture.run();
    assert_eq!(path_counts(&profiles, "pick"), [1000, 1000]);
    let listed = report::json(eelrs("report").args(files_in(&profiles)).args(["--view", "paths"]));
    assert_eq!(counts_in(&listed, "pick"), [1000, 1000]);
}

#[test]
fn a_moved_binary_is_named_with_an_option() {
    let fixture = Fixture::correlated();
    let (profiles, moved) = (fixture.profile(&[]), fixture.scratch.join("moved"));
    fs::rename(fixture.output(), &moved).unwrap();
    assert_fails(&eelrs("report").arg(&profiles).outcome(), &["--binary"]);
    let found = report::json(eelrs("report").arg(&profiles).args(["--view", "paths", "--binary"]).arg(moved));
    assert_eq!(counts_in(&found, "pick"), [500, 500]);
}

#[test]
fn a_binary_that_does_not_match_is_an_error() {
    let fixture = Fixture::correlated();
    let profiles = fixture.profile(&[]);
    fixture.rewrite(&["--skip", "left"]);
    assert_fails(&eelrs("report").arg(&profiles).outcome(), &["match"]);
    assert_fails(&eelrs("report").arg(&profiles).arg("--binary").arg(&fixture.original).outcome(), &["original"]);
}

#[test]
fn a_damaged_profile_is_an_error() {
    let fixture = Fixture::correlated();
    let bytes = fs::read(&files_in(&fixture.profile(&[]))[0]).unwrap();
    let damaged = fixture.scratch.join("damaged.eelprof");
    for length in [0, 7, bytes.len() / 2, bytes.len() - 1] {
        fs::write(&damaged, &bytes[..length]).unwrap();
        assert_fails(&eelrs("report").arg(&damaged).outcome(), &["damaged.eelprof"]);
    }
    for offset in (0..bytes.len()).step_by(3) {
        let mut flipped = bytes.clone();
        flipped[offset] ^= 1 << (offset % 8);
        fs::write(&damaged, flipped).unwrap();
        assert_fails(&eelrs("report").arg(&damaged).outcome(), &["damaged.eelprof"]);
    }
}
