//! The recipes of the manual, word for word, on projects with a shared library and two test programs.

use std::fs;

use crate::support::{Finish, Scratch, command, installed, report, repository, shell};

/// The calls of the library's one function: two by the test `parity`, and the rest by `sequence`.
const STEPS: u64 = 2 + 111;

/// The first block in `language` under this heading.
fn recipe(heading: &str, language: &str) -> String {
    recipe_of("builds.md", heading, language)
}

fn recipe_of(page: &str, heading: &str, language: &str) -> String {
    let page = fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).expect("the heading is there");
    let (_, block) = section.split_once(&format!("```{language}\n")).expect("it has a recipe");
    block.split("```").next().unwrap().into()
}

fn copy_of(sample: &str) -> Scratch {
    let scratch = Scratch::new("recipe");
    command("cp")
        .arg("-r")
        .arg(repository().join("integration/samples").join(sample).join("."))
        .arg(scratch.path())
        .succeed();
    scratch
}

/// The library and both programs are counted, each program as one process.
#[track_caller]
fn assert_all_counted(scratch: &Scratch, profiles: &str) {
    let profiles = scratch.join(profiles);
    let functions = report::view(&profiles, "functions");
    let rows = |name| {
        let rows = report::rows(&functions, "functions", "function", name);
        let mut rows: Vec<_> =
            rows.iter().map(|row| (row["object"].as_str().unwrap().to_owned(), row["calls"].clone())).collect();
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        rows
    };
    assert!(
        matches!(&rows("collatz_step")[..], [(object, calls)] if object.starts_with("libcollatz.so") && calls == STEPS)
    );
    assert_eq!(rows("main"), [("parity".into(), 1.into()), ("sequence".into(), 1.into())]);
    assert_eq!(report::view(&profiles, "summary")["totals"]["processes"], 2);
}

fn check(heading: &str, tools: &[&str], before: &str, profiles: &str) -> Option<Scratch> {
    if !tools.iter().all(|tool| installed(tool, &format!("the recipe for {heading}"))) {
        return None;
    }
    let scratch = copy_of("project");
    shell(scratch.path(), &format!("{before}\n{}", recipe(heading, "bash"))).succeed();
    assert_all_counted(&scratch, profiles);
    Some(scratch)
}

/// Runs a recipe of docs/regressions.md in a repository of `files`, whose last has `CHANGE` where a branch does more.
fn check_gate(heading: &str, files: &[(&str, &str)], change: &str) {
    if !["git", "cmake", "setarch"].iter().all(|tool| installed(tool, "the recipes for gates")) {
        return;
    }
    let scratch = Scratch::with_files("gate", files);
    let (source, recipe) = (files[files.len() - 1].0, recipe_of("regressions.md", heading, "bash"));
    let script = format!(
        "export RUSTUP_HOME=${{RUSTUP_HOME:-$HOME/.rustup}} CARGO_HOME=${{CARGO_HOME:-$HOME/.cargo}} HOME=$PWD
         unset CARGO_TARGET_DIR; git config --global user.name a; git config --global user.email a@localhost
         git init -qb main; git add .; git commit -qm first
         git checkout -qb change; sed -i 's|/.CHANGE./|{change}|' {source}; git commit -qam second
         {recipe}"
    );
    let outcome = shell(scratch.path(), &script).outcome();
    assert!(outcome.status == 1 && outcome.stderr.contains("--fail-above allows 0.5%"), "{outcome:?}");
    let comment = fs::read_to_string(scratch.join("comment.md")).unwrap();
    assert!(comment.lines().find(|line| line.starts_with("| +")).unwrap().contains("strlen"), "{comment}");
}

#[test]
fn gates_find_work_in_the_c_library() {
    let program = "#include <string.h>
        static char text[5000];
        char *volatile name = text;
        int main(void) { memset(text, 1, 4999); long sum = 0; for (int i = 0; i < 999; i++) sum += *name /*CHANGE*/; return !sum; }";
    let project = "cmake_minimum_required(VERSION 3.21)\nproject(app C)\nadd_executable(app app.c)";
    check_gate("CMake", &[("CMakeLists.txt", project), ("app.c", program)], "+ strlen(name)");

    let program = "fn main() {
        let text = std::ffi::CString::new(vec![1; 5000]).unwrap();
        for _ in 0..999 { let name = std::hint::black_box(text.as_ptr()); /*CHANGE*/ }
    }";
    let package = "[package]\nname = \"app\"\nedition = \"2021\"\n[workspace]";
    let change = "std::hint::black_box(unsafe { std::ffi::CStr::from_ptr(name) });";
    check_gate("Cargo", &[("Cargo.toml", package), ("src/main.rs", program)], change);
}

#[test]
fn cmake() {
    for generator in ["Unix Makefiles", "Ninja"] {
        let before = format!("export CMAKE_GENERATOR='{generator}'");
        let Some(scratch) = check("CMake", &["cmake", "make", "ninja"], &before, "profiles") else { return };

        // After an edit, the profiles of the earlier library give way, and both tests have run twice.
        let again =
            format!("sed -i 's|number / 2|number >> 1 ^ (number == 0)|' collatz.c\n{}", recipe("CMake", "bash"));
        let outcome = shell(scratch.path(), &again).outcome();
        assert!(outcome.status == 0 && outcome.stderr.contains("earlier build"), "{outcome:?}");
    }
}

#[test]
fn make() {
    check("Make", &["make"], "", "profiles");
}

#[test]
fn meson() {
    check("Meson", &["meson", "ninja"], "", "profiles");
}

#[test]
fn autotools_and_the_linker_on_the_compilers_path() {
    let tools = ["autoreconf", "automake", "libtoolize", "make"];
    let Some(scratch) = check("Autotools", &tools, "autoreconf --install", "profiles") else { return };
    let plain = "mkdir plain; cd plain; ../configure; make check; make clean";
    shell(scratch.path(), &format!("{plain}\n{}", recipe("Any other build", "bash"))).succeed();
    assert_all_counted(&scratch, "plain/profiles");
}

#[test]
fn cargo() {
    let runner = recipe("Cargo", "toml");
    let for_libraries = runner.replace("\"--save\"", "\"--with-libs\", \"libcollatz\", \"--save\"");
    for (runner, crate_type, flags) in [(runner, "lib", ""), (for_libraries, "dylib", "-Cprefer-dynamic")] {
        let scratch = copy_of("cargo");
        fs::write(scratch.join(".cargo/config.toml"), runner).unwrap();
        let script = format!(
            "sed -i '/^\\[lib]/a crate-type = [\"{crate_type}\"]' Cargo.toml; RUSTFLAGS={flags} cargo test --offline
            rm -r target/debug"
        );
        shell(scratch.path(), &script).succeed();
        let functions = report::view(&scratch.join("target/profiles"), "functions");
        let rows = report::rows(&functions, "functions", "function", "collatz::step");
        assert_eq!(rows.iter().map(|row| row["calls"].as_u64().unwrap()).sum::<u64>(), STEPS, "{crate_type}");
    }
}
