//! The recipes of docs/builds.md, word for word, on projects with a shared library and two test programs.

use std::fs;

use crate::support::{Finish, Scratch, command, installed, report, repository, shell};

/// The calls of the library's one function: two by the test `parity`, and the rest by `sequence`.
const STEPS: u64 = 2 + 111;

/// The first block in `language` under this heading.
fn recipe(heading: &str, language: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/builds.md")).unwrap();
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
