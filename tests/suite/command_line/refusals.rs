//! Files that cannot be rewritten.

use std::fs;
use std::path::Path;

use super::{Fixture, assert_fails};
use crate::support::target::Target;
use crate::support::{Finish, eelrs, files_in, rewrite};

const MACHINE_OFFSET: usize = 18;
const EM_S390: u16 = 22;

/// An output path stays as it was, with a file or without, and nothing is left beside it.
#[track_caller]
fn assert_refused(fixture: &Fixture, input: &Path, causes: &[&str]) {
    let (output, before) = (fixture.output(), files_in(fixture.scratch.path()));
    assert_fails(&rewrite(input, &output).outcome(), causes);
    assert_eq!(files_in(fixture.scratch.path()), before);

    fs::write(&output, "precious").unwrap();
    assert_fails(&rewrite(input, &output).outcome(), causes);
    assert_eq!(fs::read(&output).unwrap(), b"precious");
    fs::remove_file(&output).unwrap();
}

#[track_caller]
fn assert_bytes_refused(fixture: &Fixture, bytes: &[u8], causes: &[&str]) {
    let input = fixture.scratch.join("input");
    fs::write(&input, bytes).unwrap();
    assert_refused(fixture, &input, causes);
}

#[test]
fn a_file_that_is_not_elf() {
    let script = "#!/bin/sh\necho This is longer than the header of an executable would be.\n";
    assert_bytes_refused(&Fixture::correlated(), script.as_bytes(), &["not an elf"]);
}

#[test]
fn an_empty_file() {
    assert_bytes_refused(&Fixture::correlated(), b"", &["not an elf", "empty"]);
}

#[test]
fn a_missing_file_and_a_directory() {
    let fixture = Fixture::correlated();
    assert_refused(&fixture, &fixture.scratch.join("absent"), &["no such file"]);
    assert_refused(&fixture, fixture.scratch.path(), &["directory", "regular file"]);
}

#[test]
fn a_file_for_another_machine() {
    let fixture = Fixture::correlated();
    let mut bytes = fs::read(&fixture.original).unwrap();
    bytes[MACHINE_OFFSET..][..2].copy_from_slice(&EM_S390.to_ne_bytes());
    assert_bytes_refused(&fixture, &bytes, &["s/390", "machine"]);
}

#[test]
fn a_file_that_is_cut_short() {
    let fixture = Fixture::correlated();
    let bytes = fs::read(&fixture.original).unwrap();
    let in_the_headers = [1, 4, 5, 16, 20, 63, 64, 65, 120];
    for length in in_the_headers.into_iter().chain((300..bytes.len()).step_by(397)).chain([bytes.len() - 1]) {
        eprintln!("the first {length} of {} bytes", bytes.len());
        assert_bytes_refused(&fixture, &bytes[..length], &[if length < 4 { "not an elf" } else { "cut short" }]);
    }
}

#[test]
fn a_relocatable_object() {
    let fixture = Fixture::from_source("int main(void) { return 0; }", &["-c"]);
    assert_refused(&fixture, &fixture.original, &["relocatable"]);
}

#[test]
fn a_file_that_is_already_rewritten() {
    let fixture = Fixture::correlated();
    for mode in ["paths,context", "none"] {
        let input = fixture.scratch.join("input");
        fs::rename(fixture.rewrite(&["--mode", mode]), &input).unwrap();
        assert_refused(&fixture, &input, &["already"]);
        Target::host().strip(&input);
        assert_refused(&fixture, &input, &["already"]);
    }
}

#[test]
fn an_output_in_a_missing_directory() {
    let fixture = Fixture::correlated();
    assert_fails(&rewrite(&fixture.original, &fixture.scratch.join("absent/output")).outcome(), &["absent"]);
}

#[test]
fn wrong_usage() {
    let fixture = Fixture::correlated();
    let with = |options: &[&str]| rewrite(&fixture.original, &fixture.output()).args(options).outcome();
    let no_output = eelrs("rewrite").arg(&fixture.original).outcome();
    for outcome in [no_output, with(&["--mode", "everything"]), with(&["--only", "("]), eelrs("polish").outcome()] {
        assert!(outcome.status == 2 && outcome.stdout.is_empty() && !outcome.stderr.is_empty(), "{outcome:?}");
    }
    assert!(!fixture.output().exists());
}
