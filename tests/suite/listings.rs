//! The code that the rewriter emits for the programs of tests/listings, against listings that have been blessed.
//!
//! All modes of all routines would be megabytes. So each listing spells out the routines that tell most about its mode,
//! and has a hash for each of the others.

mod disassembly;
mod halves;
mod pages;
mod places;

use std::fs;
use std::path::{Path, PathBuf};

use similar::TextDiff;
use xxhash_rust::xxh3::xxh3_64;

use self::disassembly::{OTHER_CODE, Routine};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, files_in, repository, rewrite, switched_on};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Build {
    /// A static program at a fixed address.
    Fixed,
    /// A dynamic, position-independent program.
    Pie,
    Library,
}

struct Case {
    name: &'static str,
    build: Build,
    options: &'static str,
    /// The routines that are spelled out.
    shown: &'static [&'static str],
}

const fn case(name: &'static str, build: Build, options: &'static str, shown: &'static [&'static str]) -> Case {
    Case { name, build, options, shown }
}

const COMMON_CASES: [Case; 11] = [
    case("none", Build::Fixed, "--mode none", &["calls", "loop", "gotos", "_start"]),
    case("paths", Build::Fixed, "--mode paths", &["calls", "diamonds", "maze", "loop", "gotos", "_start", OTHER_CODE]),
    case("context", Build::Fixed, "--mode context", &["diamonds", "calls"]),
    case("default", Build::Fixed, "", &["_start"]),
    case("context-paths", Build::Fixed, "--mode context-paths", &["diamonds"]),
    case("edges", Build::Fixed, "--mode edges", &["loop", "calls"]),
    case("coverage", Build::Fixed, "--mode coverage", &["loop", "calls"]),
    case("trace", Build::Fixed, "--mode trace", &["calls"]),
    case("metric", Build::Fixed, "--mode paths --metric time", &["diamonds"]),
    case("poison", Build::Fixed, "--mode edges --poison", &["calls"]),
    case("library-paths", Build::Library, "--mode paths", &["calls"]),
];

/// The static programs of other machines always share their counters, and they have absolute addresses.
const X86_64_CASES: [Case; 3] = [
    case("shared-counters", Build::Fixed, "--shared-counters", &["diamonds", "_start"]),
    case("pie", Build::Pie, "", &["calls", "loop"]),
    case("library", Build::Library, "--mode edges", &["calls", "loop"]),
];

/// How many of a case's routines a target spells out.
#[derive(Clone, Copy)]
enum Detail {
    All,
    /// For the second word size of a machine.
    First,
}

#[test]
fn x86_64() {
    check("x86_64", COMMON_CASES.iter().chain(&X86_64_CASES), Detail::All);
}

#[test]
fn aarch64() {
    check("aarch64", &COMMON_CASES, Detail::All);
}

#[test]
fn mips() {
    check("mips", &COMMON_CASES, Detail::All);
}

#[test]
fn mips64el() {
    check("mips64el", &COMMON_CASES, Detail::First);
}

#[test]
fn sparc64() {
    check("sparc64", &COMMON_CASES, Detail::All);
}

#[test]
fn sparc32() {
    check("sparc32", &COMMON_CASES, Detail::First);
}

fn check<'a>(name: &str, cases: impl IntoIterator<Item = &'a Case>, detail: Detail) {
    let Some(target) = Target::under_test().into_iter().find(|target| target.name == name) else { return };
    let scratch = Scratch::new(&format!("listings-{name}"));
    let directory = repository().join("tests/listings").join(name);
    let mut files = Vec::new();
    let mut differences = String::new();
    for case in cases {
        let routines = routines_of(target, case, &scratch);
        let file_name = format!("{}.txt", case.name);
        fs::write(scratch.join(&file_name), render(case, &routines, |_| true)).unwrap();

        let shown = match detail {
            Detail::All => case.shown,
            Detail::First => &case.shown[..1],
        };
        let actual = render(case, &routines, |routine| shown.contains(&routine));
        let file = directory.join(file_name);
        if switched_on("EELRS_TEST_BLESS") {
            fs::create_dir_all(&directory).unwrap();
            fs::write(&file, &actual).unwrap();
        }
        let blessed = fs::read_to_string(&file).unwrap_or_default();
        differences += &diff(&file.display().to_string(), &blessed, &actual);
        files.push(file);
    }
    assert!(differences.is_empty(), "{differences}\nIf that is meant, run the test with EELRS_TEST_BLESS=1.");
    files.sort();
    assert_eq!(files_in(&directory), files, "a listing that no case makes has to be removed");
}

/// The new code of a case. It must not depend on where it is put, and must do what the original does.
fn routines_of(target: &Target, case: &Case, scratch: &Scratch) -> Vec<Routine> {
    // The padding moves all that the rewriter adds, and the longer name that comes with it grows the program map.
    let [usual, moved] = [0, 0x2_b678].map(|padding| {
        let original = build(target, case.build, padding, scratch);
        let rewritten = scratch.join(&format!("{}-{padding}", case.name));
        rewrite(&original, &rewritten).args(["--skip", "^spare"]).args(case.options.split_whitespace()).succeed();
        if case.build != Build::Library && padding == 0 {
            let [before, after] = [&original, &rewritten].map(|it| target.run(it, &scratch.join("profiles"), scratch));
            assert!(before.status > 0, "the program exits with a checksum: {before:?}");
            assert_eq!(after, before, "{}: the rewritten program against the original", case.name);
        }
        disassembly::routines(target, &original, &rewritten)
    });
    let difference = diff(case.name, &render(case, &usual, |_| true), &render(case, &moved, |_| true));
    assert!(difference.is_empty(), "the listing depends on where things are:\n{difference}");
    usual
}

fn build(target: &Target, build: Build, padding: u32, scratch: &Scratch) -> PathBuf {
    let (name, flags) = match build {
        Build::Fixed if target.family == "mips" => ("fixed", "-static -fno-pie -no-pie -mno-abicalls -e _start"),
        Build::Fixed => ("fixed", "-static -fno-pie -no-pie"),
        Build::Pie => ("pie", "-fPIE -pie"),
        Build::Library => ("library", "-fPIC -shared -DLIBRARY"),
    };
    let output = scratch.join(&format!("original-{name}-{padding}"));
    if !output.exists() {
        let source = Path::new("tests/listings").join(&target.family).with_extension("S");
        let suffix: String = (0..padding / 1000).map(|number| number.to_string()).collect();
        // The check of a frame slot is a hash of a call's original address, so that is not left to the linker.
        let base: u64 = match build {
            Build::Fixed if target.name == "mips64el" => 0x1_2000_0000,
            Build::Fixed => 0x40_0000,
            Build::Pie | Build::Library => 0,
        };
        let mut compiler = target.compiler(&target.tool("gcc"));
        compiler
            .args(["-nostdlib", &format!("-DPADDING={padding}"), &format!("-DSPARE=spare{suffix}")])
            .args(flags.split(' '));
        compiler.arg(format!("-Wl,-Ttext-segment={base:#x},-Ttext={:#x}", base + 0x1000));
        compiler.arg(repository().join(source)).arg("-o").arg(&output).succeed();
    }
    output
}

fn render(case: &Case, routines: &[Routine], is_shown: impl Fn(&str) -> bool) -> String {
    let mut text = format!("# eelrs rewrite {}", case.options).trim_end().to_owned() + "\n";
    for Routine { name, instructions, body } in routines {
        if is_shown(name) {
            text += &format!("\n{name}:\n{body}");
        } else {
            text += &format!("\n# {name}: {instructions} instructions, hash {:016x}\n", xxh3_64(body.as_bytes()));
        }
    }
    text
}

/// Empty if the two are equal.
fn diff(name: &str, old: &str, new: &str) -> String {
    TextDiff::from_lines(old, new).unified_diff().header(name, "now").to_string()
}
