//! No output destroys a run or an input, and each goes where it is sent.

use std::fs;

use super::{CORRELATED_OUTPUT, Fixture, assert_fails, path_counts};

/// Each command that writes a result, up to the name of the file.
const WRITERS: [&str; 4] = [
    "merge profiles -o",
    "browse profiles -o",
    "export profiles --format callgrind -o",
    "export profiles --format gmon -o",
];

/// With two runs in `profiles`, and a run of another day in `other`.
fn profiled() -> Fixture {
    let source = fs::read_to_string(crate::support::repository().join("tests/programs/correlated.c")).unwrap();
    let fixture = Fixture::from_source(&source, &["-O1", "-g"]);
    fixture.profile(&[]);
    fixture.run();
    fixture.prints("EELRS_PROFILE=day ./rewritten; mv day/* other; rmdir day", CORRELATED_OUTPUT);
    fixture
}

impl Fixture {
    /// The command fails for this cause, and no file is changed or added.
    #[track_caller]
    fn assert_spares_all(&self, arguments: &str, cause: &str) {
        let contents = || self.shell("find . -type f -exec cksum {} + | sort").stdout;
        let before = contents();
        assert_fails(&self.shell(&format!("eelrs {arguments}")), &[cause]);
        assert_eq!(contents(), before, "{arguments}");
    }
}

#[test]
fn no_output_replaces_a_profile() {
    let fixture = profiled();
    fixture.prints("eelrs merge other -o sum; ln -s other link", "");
    for writer in WRITERS.into_iter().chain(["rewrite original -o", "rewrite original -o new --depfile"]) {
        for file in ["other", "sum", "link"] {
            fixture.assert_spares_all(&format!("{writer} {file}"), "is a profile");
        }
    }
    // The shell makes the first profile the output, and the second the input.
    for slip in ["merge", "browse", "export --format folded"] {
        fixture.assert_spares_all(&format!("{slip} -o profiles/*"), "is a profile");
    }
    fixture.assert_spares_all("export other --format folded -o other", "is a profile");
}

#[test]
fn no_output_replaces_a_file_that_was_read() {
    let fixture = profiled();
    let script = "ln -s rewritten link; objcopy --only-keep-debug original debug; echo 'pick 0:0' > list
        mkdir out; cp original second; ln -s ../second out/original";
    fixture.prints(script, "");
    for writer in WRITERS {
        for file in ["rewritten", "link", "debug --debug-info debug"] {
            fixture.assert_spares_all(&format!("{writer} {file}"), "is read by this command");
        }
    }
    for arguments in [
        "browse profiles -o program.c",
        "export profiles --format lcov -o program.c",
        "rewrite original -o new --depfile original",
        "rewrite original -o new --select list --depfile ./list",
        "rewrite original --select list -o list",
        "rewrite original second -o out",
    ] {
        fixture.assert_spares_all(arguments, "is read by this command");
    }
    assert_eq!(fixture.shell("eelrs rewrite original -o new --depfile ./new").status, 2);
    assert!(!fixture.scratch.join("new").exists());
}

#[test]
fn no_result_replaces_a_program_or_is_appended_to_a_profile() {
    let fixture = profiled();
    fixture.prints("cp /bin/true tool; eelrs merge other -o sum", "");
    for writer in WRITERS {
        fixture.assert_spares_all(&format!("{writer} tool"), "is an elf file");
        for stream in ["-", "/dev/stdout"] {
            fixture.assert_spares_all(&format!("{writer} {stream} >> sum"), "is a profile");
        }
    }
    fixture.assert_spares_all("merge other profiles -o /dev/stdout >> sum", "is a profile");
    fixture.assert_spares_all("report profiles >> sum", "is a profile");
}

#[test]
fn merge_replaces_a_profile_only_by_a_sum_that_has_all_of_it() {
    let fixture = profiled();
    fixture.prints("eelrs merge profiles -o sum; eelrs merge profiles -o sum; eelrs merge profiles other -o sum", "");
    fixture.assert_spares_all("merge profiles -o sum", "other runs");
    fixture.prints("eelrs merge other profiles -o other; cmp other sum", "");
    assert_eq!(path_counts(&fixture.scratch.join("other"), "left"), [1500]);

    let second =
        "eelrs rewrite -q original -o second --mode edges; EELRS_PROFILE=more ./second; eelrs merge sum more -o sum";
    fixture.prints(second, CORRELATED_OUTPUT);
    fixture.assert_spares_all("merge sum --object second -o sum", "leaves out");
}

#[test]
fn a_replaced_file_keeps_its_mode() {
    let fixture = profiled();
    for writer in WRITERS.into_iter().chain(["rewrite -q original -o new --depfile"]) {
        let script = format!(
            "umask 022; for mode in 600 664; do echo > out; chmod $mode out; eelrs {writer} out 2> log; stat -c %a out; done
            rm out; eelrs {writer} out 2> log; stat -c %a out; rm out"
        );
        fixture.prints(&script, "600\n664\n644\n");
    }
}

#[test]
fn standard_output_is_written_to_by_any_name() {
    let fixture = profiled();
    fixture.prints("ln -s /dev/stdout link", "");
    for writer in WRITERS.into_iter().chain(["rewrite -q original -o"]) {
        let script = format!(
            "eelrs {writer} file 2> messages; {{ echo before; cat file; echo after; }} > expected
            eelrs {writer} - | cmp - file; rm file; test ! -e ./-
            for name in - /dev/stdout /dev/fd/3 link; do
                {{ echo before; eelrs {writer} $name 3>&1 2> messages; echo after; }} > log; cmp log expected
            done"
        );
        fixture.prints(&script, "");
    }
    fixture.prints("eelrs rewrite -q original -o new --depfile -", "new: original\n");
    for misuse in ["rewrite original other -o -", "export profiles --format pixie -o -"] {
        assert_eq!(fixture.shell(&format!("eelrs {misuse}")).status, 2);
    }
}
