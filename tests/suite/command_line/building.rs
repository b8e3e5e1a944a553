//! What builds rely on.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::{CORRELATED_OUTPUT, Fixture, assert_fails, path_counts};
use crate::support::{Finish, Outcome, command, eelrs, files_in, installed, shell};

impl Fixture {
    pub(super) fn shell(&self, script: &str) -> Outcome {
        shell(self.scratch.path(), script).outcome()
    }

    #[track_caller]
    pub(super) fn prints(&self, script: &str, expected: &str) {
        assert_eq!(self.shell(script), Outcome { status: 0, stdout: expected.into(), stderr: String::new() });
    }
}

#[test]
fn the_output_is_the_same_however_and_wherever_it_is_made() {
    let script = "mkdir 'else where'; cp original 'else where/one'; cp original two; cp original three
        eelrs rewrite -q original -o alone
        eelrs rewrite -q two three -o both
        (cd 'else where'; RAYON_NUM_THREADS=3 eelrs rewrite --quiet --in-place one ../two)
        for copy in both/two both/three 'else where/one' two; do cmp alone \"$copy\"; done; ./two";
    Fixture::correlated().prints(script, CORRELATED_OUTPUT);
}

#[test]
fn one_bad_input_does_not_stop_the_others() {
    let fixture = Fixture::correlated();
    let outcome = fixture.shell("echo text > text; eelrs rewrite -q text original -o out --depfile rules");
    assert!(
        outcome.status == 1 && outcome.stderr.contains("text: ") && outcome.stderr.contains("1 of 2"),
        "{outcome:?}"
    );
    assert_eq!(files_in(&fixture.scratch.join("out")), [fixture.scratch.join("out/original")]);
    assert!(!fixture.scratch.join("rules").exists());
    assert_eq!(fixture.shell("eelrs rewrite original out/original -o clash").status, 2);
}

#[test]
fn make_reads_the_depfile() {
    let script = r#"cp original 'a $#b'; echo 'pick 0:0' > 'my paths'; touch -d yesterday 'a $#b' 'my paths'
        eelrs rewrite -q 'a $#b' -o out --select 'my paths' --depfile rules
        printf 'out:\n\t@echo stale\n' >> rules
        for file in 'a $#b' 'my paths'; do make -sf rules out; make -sf rules out -W "$file"; done"#;
    if installed("make", "reading a depfile") {
        Fixture::correlated().prints(script, "stale\nstale\n");
    }
}

#[test]
fn paths_need_not_be_text() {
    let fixture = Fixture::correlated();
    let odd =
        |ending: &str| fixture.scratch.path().join(OsStr::from_bytes(&[b"a \xff\xfe", ending.as_bytes()].concat()));
    fs::rename(&fixture.original, odd("")).unwrap();
    eelrs("rewrite").arg(odd("")).arg("-o").arg(odd(".prof")).arg("--depfile").arg(odd(".d")).succeed();
    command(odd(".prof")).env("EELRS_PROFILE", odd(".profiles")).succeed();
    eelrs("merge").arg(odd(".profiles")).arg("-o").arg(odd(".sum")).succeed();
    assert_eq!(path_counts(&odd(".sum"), "left"), [500]);
    assert_eq!(eelrs("run").arg(odd("")).succeed(), CORRELATED_OUTPUT);
}

#[test]
fn a_write_that_fails_or_is_killed_leaves_the_old_file_and_no_other() {
    let fixture = Fixture::correlated();
    fixture.prints("mkdir out; echo old > out/file", "");
    let limited =
        |trap| fixture.shell(&format!("ulimit -f 20 -c 0; trap {trap} XFSZ; exec eelrs rewrite original -o out/file"));
    assert_fails(&limited("''"), &["out/file: file too large"]);
    assert_eq!(limited("-").status, -25);
    fixture.prints("ls -A out; cat out/file", "file\nold\n");
}

#[test]
fn the_linker_wrapper_rewrites_only_what_is_linked() {
    let fixture = Fixture::from_source("int main(void) { return 0; }", &[]);
    let script = "eelrs link -- gcc -c program.c; eelrs link -- gcc -c program.c -o other.o; cmp program.o other.o
        echo '\"-o\" my\\ app' > arguments; eelrs link -q -- gcc program.o @arguments
        EELRS_PROFILE=profiles './my app'
        eelrs link -q -- gcc program.o; eelrs link -- gcc --version > /dev/null";
    fixture.prints(script, "");
    assert_eq!(path_counts(&fixture.profiles(), "main"), [1]);
    assert_eq!(fixture.shell("eelrs link -- sh -c 'exit 7'").status, 7);
    assert_fails(&fixture.shell("eelrs link --guide absent -- gcc program.o -o failed"), &["absent"]);
    assert!(!fixture.scratch.join("failed").exists());
}

#[test]
fn the_linker_wrapper_finds_the_output_however_it_is_named() {
    let script = r#"gcc -c program.c; echo '-o named' > options; echo '-Wl,-z,now,@options' > nested
        rewrites() {
            rm -f named a.out; eelrs link -q -- "${@:2}" program.o
            [[ $(readelf -SW "$1") == *.eelrs.text* ]] || echo "plain: $*"
        }
        rewrites named gcc -Wl,@options
        rewrites named gcc -Xlinker @options
        rewrites named gcc @nested
        rewrites named gcc -onamed -Wl,-orphan-handling=place
        rewrites a.out gcc -Wl,-orphan-handling=place
        rewrites a.out gcc -Xlinker -orphan-handling=place
        rewrites named eelrs link -q -- gcc -o named"#;
    Fixture::from_source("int main(void) { return 0; }", &[]).prints(script, "");
}

#[test]
fn bash_completes_options_and_man_shows_the_page() {
    let fixture = Fixture::correlated();
    let complete = "source <(eelrs completions bash); COMP_WORDS=(eelrs rewrite --dep) COMP_CWORD=2
        _eelrs eelrs --dep rewrite; echo $COMPREPLY";
    fixture.prints(complete, "--depfile\n");
    if installed("groff", "the man page") {
        let page = fixture.shell("eelrs man | groff -man -ww -Tascii -P-cbou");
        assert!(
            page.stderr.is_empty() && ["EELRS LINK", "--trace-buffer"].iter().all(|it| page.stdout.contains(it)),
            "{page:?}"
        );
    }
}
