//! Gigabytes of data, and high addresses.

use std::fs;

use super::{CLANG, Case, has_lld};
use crate::support::target::Target;
use crate::support::{Finish, command, eelrs, report, rewrite, without_section_headers};

const HUGE: &str = "-DMEBIBYTES=3072 -mcmodel=medium";

fn check_programs(target: &'static Target, compiler: &str, flag_sets: &[&str]) {
    for flags in flag_sets {
        let case = Case::new(target);
        case.check_program(&case.build(compiler, "spread.cc", flags, "original"));
    }
}

#[test]
fn data_that_leaves_nothing_in_reach_above_it() {
    let flag_sets = [
        &format!("{HUGE} -Wl,-z,pack-relative-relocs"),
        &format!("{HUGE} -fno-pie -no-pie"),
        "-DMEBIBYTES=5000 -mcmodel=large -fno-pie -no-pie",
        "-DMEBIBYTES=5000 -mcmodel=large -fPIE",
    ];
    check_programs(Target::host(), "g++", &flag_sets);
    if has_lld() {
        let flags = format!("{HUGE} -fuse-ld=lld-19 -Dnoipa=noinline -lstdc++");
        check_programs(Target::host(), CLANG, &[&flags, &format!("{flags} -fno-pie -no-pie")]);
    }
}

#[test]
fn nearly_all_that_the_small_model_allows() {
    let flag_sets = ["-DMEBIBYTES=2040", "-DMEBIBYTES=2040 -fno-pie -no-pie"];
    check_programs(Target::host(), "g++", &flag_sets);
}

#[test]
fn linked_above_4_gib() {
    let flags = "-DMEBIBYTES=1 -fPIE -pie -Wl,-Ttext-segment=0x500000000";
    let large = "-DMEBIBYTES=1 -mcmodel=large -fno-pie -no-pie -nostartfiles -Wl,-Ttext-segment=0x500000000,--no-relax -l:Scrt1.o";
    check_programs(Target::host(), "g++", &[flags, large]);
    if has_lld() {
        let flags = "-DMEBIBYTES=1 -fuse-ld=lld-19 -Dnoipa=noinline -lstdc++ -Wl,--image-base=0x500000000";
        check_programs(Target::host(), CLANG, &[flags]);
    }
}

#[test]
fn libraries() {
    for flags in [HUGE, "-DMEBIBYTES=1 -Wl,-Ttext-segment=0x500000000"] {
        let case = Case::new(Target::host());
        case.check_library(&case.build(
            "g++",
            "spread.cc",
            &format!("-DLIBRARY -shared -fPIC {flags}"),
            "libspread.so",
        ));
    }
}

#[test]
fn other_targets() {
    for target in Target::under_test().into_iter().filter(|target| !target.is_host()) {
        let flag_sets: &[&str] = match (target.word, target.family.as_str()) {
            (4, _) => &["-DMEBIBYTES=600 -fno-pie -no-pie"],
            (_, "sparc") => &["-DMEBIBYTES=3072 -fPIE -pie", "-DMEBIBYTES=1 -fPIE -Wl,-Ttext-segment=0x500000000"],
            _ => &["-DMEBIBYTES=3072 -fPIE -pie", "-DMEBIBYTES=3072 -no-pie"],
        };
        check_programs(target, "g++", flag_sets);
    }
}

#[test]
fn reports_have_the_originals_addresses_and_lines() {
    let case = Case::new(Target::host());
    let original = case.build("g++", "spread.cc", &format!("{HUGE} -g"), "original");
    let (rewritten, merged) = (case.rewrite(&original), case.scratch.join("merged"));
    case.run(&rewritten, &[]);
    eelrs("merge").arg(case.profiles()).arg("-o").arg(&merged).succeed();

    let touch = report::inspect(&original).into_iter().find(|routine| routine.name == "touch").unwrap();
    for profile in [case.profiles(), merged] {
        let instructions = report::Profile::read(&profile, "").flow.unwrap().instructions;
        assert_eq!(instructions.get(&touch.address), Some(&12));
        let lines = eelrs("export").arg(&profile).args(["--format", "lcov"]).succeed();
        assert!(lines.contains("spread.cc") && lines.contains("\nFNDA:12,touch\n"), "{lines}");
    }
    // Debuggers would take the DWARF to describe what is at its addresses now.
    assert_eq!(command("readelf").arg("--debug-dump=line").arg(&rewritten).succeed(), "");

    let bare = without_section_headers(&rewritten, &case.scratch);
    case.run(&bare, &[]);
    assert_eq!(report::Profile::read(&case.profiles(), "").flow.unwrap().instructions.get(&touch.address), Some(&12));
}

#[test]
fn the_advice_for_too_few_addresses_below_works() {
    let case = Case::new(Target::host());
    let flags = format!("{HUGE} -fno-pie -no-pie");
    let original = case.build("g++", "spread.cc", &format!("{flags} -Wl,-Ttext-segment=0x10000"), "original");
    let refusal = rewrite(&original, &case.scratch.join("rewritten")).outcome();
    assert!(refusal.status == 1 && !fs::exists(case.scratch.join("rewritten")).unwrap(), "{refusal:?}");
    let advice = refusal.stderr.split(' ').find(|word| word.starts_with("-Wl,")).unwrap();
    case.check_program(&case.build("g++", "spread.cc", &format!("{flags} {advice}"), "original"));
}
