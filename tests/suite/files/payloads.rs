//! Programs that read what follows them in their own file.

use std::fs;
use std::path::Path;

use super::Case;
use crate::support::target::Target;
use crate::support::{Finish, command, installed, shell};

const SIZE: u64 = 100_003;

fn payload() -> Vec<u8> {
    b"payload".iter().copied().chain((0..).map(|index: u32| (index % 251) as u8)).take(SIZE as usize).collect()
}

fn append(program: &Path, padding: u64, trailer: &[u64]) {
    let mut bytes = fs::read(program).unwrap();
    bytes.resize(bytes.len() + padding as usize, 0);
    bytes.extend(payload());
    bytes.extend(trailer.iter().flat_map(|number| number.to_be_bytes()));
    fs::write(program, bytes).unwrap();
}

fn check(case: &Case, bundle: &Path, arguments: &[&str]) {
    let expected = case.run(bundle, arguments);
    assert!(expected.stdout.contains("bytes, payload"), "{arguments:?}: {expected:?}");
    assert_eq!(case.run(&case.rewrite(bundle), arguments), expected, "{arguments:?}");
    assert_eq!(case.calls("show"), 1);
}

/// Tries the ways of launcher.c that `is_wanted` picks.
fn check_ways(case: &Case, flags: &str, is_wanted: impl Fn(&str) -> bool) {
    let (launcher, bundle) = (case.build("gcc", "launcher.c", flags, "launcher"), case.scratch.join("bundle"));
    let end = launcher.metadata().unwrap().len();
    let aligned = end.next_multiple_of(1 << 16);
    let ways = [
        ("length", end, vec![SIZE]),
        ("offset", end, vec![end]),
        ("offset", aligned, vec![aligned]),
        ("offset-and-length", end, vec![end, SIZE]),
        ("two-offsets", end, vec![end, end + 70_000]),
        ("mapped", aligned, vec![SIZE]),
        ("size-of-file", end, vec![SIZE, end + SIZE + 16]),
        ("fixed", end + 5, vec![]),
        ("after-headers", end, vec![]),
    ];
    for (way, start, trailer) in ways.into_iter().filter(|(way, ..)| is_wanted(way)) {
        fs::copy(&launcher, &bundle).unwrap();
        append(&bundle, start - end, &trailer);
        check(case, &bundle, &[way, &start.to_string(), &SIZE.to_string()]);
    }
}

#[test]
fn each_way_to_find_it() {
    check_ways(&Case::new(Target::host()), "", |_| true);
}

#[test]
fn on_other_targets() {
    for target in Target::under_test().into_iter().filter(|target| !target.is_host()) {
        check_ways(&Case::new(target), "-no-pie", |way| matches!(way, "two-offsets" | "after-headers"));
    }
}

#[test]
fn in_a_file_that_is_extended_below() {
    for flags in ["-pie", "-no-pie"] {
        let case = Case::new(Target::host());
        fs::write(case.scratch.join("zeros.c"), "char zeros[3ul << 30];").unwrap();
        check_ways(&case, &format!("zeros.c -mcmodel=medium {flags}"), |way| matches!(way, "length" | "fixed"));
    }
}

#[test]
fn in_a_section_that_is_searched_for_from_the_end() {
    let case = Case::new(Target::host());
    let bundle = case.build("gcc", "launcher.c", "", "bundle");
    fs::write(case.scratch.join("archive"), [&payload()[..], b"@AMARK!!", &SIZE.to_be_bytes()].concat()).unwrap();
    shell(case.scratch.path(), "objcopy --add-section archive=archive bundle").succeed();
    check(&case, &bundle, &["search"]);
}

#[test]
fn a_zip_archive() {
    let case = Case::new(Target::host());
    let bundle = case.build("gcc", "launcher.c", "", "bundle");
    let python = |code: &str, file: &Path| command("python3").args(["-c", code]).arg(file).succeed();
    if installed("python3", "self-extracting archives") {
        python("import sys, zipfile; zipfile.ZipFile(sys.argv[1], 'a').writestr('name', 'contents')", &bundle);
        let read = "import sys, zipfile; print(zipfile.ZipFile(sys.argv[1]).read('name').decode())";
        assert_eq!(python(read, &case.rewrite(&bundle)), "contents\n");
    }
}

#[test]
fn a_saved_lisp_image() {
    let case = Case::new(Target::host());
    if installed("sbcl", "saved Lisp images") {
        let main = "(lambda () (gc :full t) (print (expt 7 70)) (terpri))";
        let save = format!("(save-lisp-and-die \"image\" :executable t :toplevel {main})");
        command("sbcl").current_dir(case.scratch.path()).args(["--non-interactive", "--eval", &save]).succeed();
        let image = case.scratch.join("image");
        let expected = case.run(&image, &[]);
        assert_eq!(case.run(&case.rewrite(&image), &[]), expected);
        assert_eq!(case.calls("main"), 1);
    }
}
