//! Code that knows its own addresses is left alone, or its file refused, with the cause.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, installed, report, repository, rewrite, without_section_headers};

fn build(compiler: &str, source: &str, flags: &[&str], scratch: &Scratch) -> PathBuf {
    // OCaml's compiler writes beside its source.
    fs::copy(repository().join("tests/foreign").join(source), scratch.join(source)).unwrap();
    command(compiler).current_dir(scratch.path()).args(flags).args([source, "-o", "original"]).succeed();
    scratch.join("original")
}

/// Checks that the rewritten program runs as before, and returns the reason for each routine that is left alone.
fn left_alone(original: &Path, scratch: &Scratch) -> BTreeMap<String, String> {
    let rewritten = scratch.join("rewritten");
    rewrite(original, &rewritten).arg("--trap-original").succeed();
    let [before, after] = [original, &rewritten].map(|it| Target::host().run(it, &scratch.join("profiles"), scratch));
    assert!(before.status == 0 && !before.stdout.is_empty(), "{before:?}");
    assert_eq!(after, before);
    report::inspect(original).into_iter().filter_map(|routine| Some((routine.name, routine.reason?))).collect()
}

#[track_caller]
fn assert_refused(program: &Path, cause: &str) {
    let scratch = Scratch::new("refused");
    let outcome = rewrite(program, &scratch.join("rewritten")).outcome();
    assert!(outcome.status == 1 && outcome.stderr.contains(cause), "{outcome:?}");
    assert!(!scratch.join("rewritten").exists());
}

fn on_search_path(tool: &str) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap()).map(|it| it.join(tool)).find(|path| path.is_file()).unwrap()
}

#[test]
fn go_and_haskell_are_refused() {
    for (tool, cause) in [("gofmt", "Go's run-time"), ("shellcheck", "GHC")] {
        if installed(tool, "the refusal of other languages' programs") {
            let (program, scratch) = (on_search_path(tool), Scratch::new("foreign"));
            assert_refused(&program, cause);
            assert_refused(&without_section_headers(&program, &scratch), cause);
        }
    }
}

#[test]
fn ocamls_code_is_left_alone_if_symbols_tell_where_it_is() {
    let scratch = Scratch::new("ocaml");
    if !installed("ocamlopt", "programs in OCaml") {
        return;
    }
    let program = build("ocamlopt", "collects.ml", &[], &scratch);
    let reasons = left_alone(&program, &scratch);
    let reason = |start| reasons.iter().find(|(name, _)| name.starts_with(start)).map(|(_, reason)| reason);
    assert!(reason("camlCollects").unwrap().contains("OCaml"));
    assert_eq!(reason("caml_minor_collection"), None, "the collector is in C");

    let hidden = fs::read(&program).unwrap();
    let hidden = regex::bytes::Regex::new("code_begin").unwrap().replace_all(&hidden, b"code_start");
    fs::write(&program, hidden).unwrap();
    assert_refused(&program, "OCaml's run-time");
}

#[test]
fn the_built_in_code_of_a_compiler_is_left_alone() {
    let scratch = Scratch::new("embedded");
    let reasons = left_alone(&build("gcc", "embedded.c", &["-O2"], &scratch), &scratch);
    assert!(reasons["blob"].contains("V8") && !reasons.contains_key("main"), "{reasons:?}");
}

#[test]
fn code_that_knows_where_it_is_stays_there() {
    for flags in [&["-O2"][..], &["-O0", "-fno-pie", "-no-pie"]] {
        let scratch = Scratch::new("addresses");
        let program = build("gcc", "addresses.c", flags, &scratch);
        let reasons = left_alone(&program, &scratch);
        let expected = [
            ("loads_by_thunk", "its own address"),
            ("points_by_thunk", "its own address"),
            ("restartable", "restartable sequence"),
            ("safe_load", "compares"),
        ];
        let is_expected = |((name, reason), (routine, cause)): ((&String, &String), (&str, &str))| {
            name == routine && reason.contains(cause)
        };
        assert!(reasons.len() == expected.len() && reasons.iter().zip(expected).all(is_expected), "{reasons:#?}");
        Target::host().strip(&program);
        left_alone(&program, &scratch);
    }
}

#[test]
fn a_packed_file_is_refused() {
    let scratch = Scratch::new("packed");
    for (mark, flags) in [(r#".ascii "UPX!";"#, "-Wl,-z,noseparate-code"), ("", "-Wl,-N")] {
        fs::write(scratch.join("stub.s"), format!("{mark} .globl _start; _start: jmp _start\n")).unwrap();
        let mut compiler = command("gcc");
        compiler.current_dir(scratch.path()).args(["-nostdlib", "-static", flags, "stub.s", "-o", "stub"]).succeed();
        assert_refused(&without_section_headers(&scratch.join("stub"), &scratch), "it is packed");
    }
}
