//! Damaged programs and profiles get a result or one line of refusal, within a cap on memory and on time.

mod code;
mod headers;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::program::{PIE, Program};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, files_in, hex, repository, rewrite};

/// KiB of address space, and seconds of processor time.
const CAPS: &str = "ulimit -v 1000000 -t 20";
const CASES: u32 = 150;

/// Where the headers and each section are in the file.
fn parts(program: &Path) -> Vec<Range<usize>> {
    let (listing, size) = (command("readelf").arg("-SW").arg(program).succeed(), program.metadata().unwrap().len());
    let section = regex::Regex::new(r" [0-9a-f]{8,16} ([0-9a-f]+) ([0-9a-f]+) ").unwrap();
    let sections = section.captures_iter(&listing).map(|found| hex(&found[1])..hex(&found[1]) + hex(&found[2]));
    let all = sections.chain([0..64, 64..800, size.saturating_sub(2000)..size]);
    all.filter(|part| !part.is_empty() && part.end <= size).map(|part| part.start as usize..part.end as usize).collect()
}

/// Runs `eelrs` with these `arguments` on copies of `file`, each with a few numbers changed in its `parts`.
fn try_damaged(file: &Path, parts: Vec<Range<usize>>, arguments: &[&str], scratch: &Scratch) {
    let sound = fs::read(file).unwrap();
    let huge = [0x7f, 0xff, 0xffff, 0x7fff_ffff, 0xffff_ffff, 1 << 40, u64::MAX >> 1, u64::MAX - 7];
    let number = prop_oneof![any::<u8>().prop_map(u64::from), proptest::sample::select(huge.to_vec())];
    let changes = prop::collection::vec((proptest::sample::select(parts).prop_flat_map(|part| part), number), 1..4);
    let mut config = Config { failure_persistence: None, max_shrink_iters: 20, ..Config::default() };
    if env::var_os("PROPTEST_CASES").is_none() {
        (config.cases, config.rng_seed) = (CASES, RngSeed::Fixed(1));
    }
    let result = TestRunner::new(config).run(&changes, |changes| {
        let mut bytes = sound.clone();
        for (offset, number) in changes {
            let size = (number.max(1).ilog2() as usize / 8 + 1).next_power_of_two();
            let field = bytes.iter_mut().skip(offset / size * size);
            field.zip(&number.to_le_bytes()[..size]).for_each(|(byte, new)| *byte = *new);
        }
        fs::write(file, bytes).unwrap();
        let mut capped = command("bash");
        capped.args(["-c", &format!("{CAPS} && exec \"$@\""), "bash", env!("CARGO_BIN_EXE_eelrs")]).args(arguments);
        let outcome = capped.current_dir(scratch.path()).env("RAYON_NUM_THREADS", "1").outcome();
        let is_refusal = outcome.status == 1 && outcome.stderr.lines().count() == 1;
        prop_assert!(outcome.status == 0 || is_refusal && !outcome.stderr.contains("internal"), "{}", outcome.stderr);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn programs() {
    let scratch = Scratch::new("damage");
    let Some(binary) = Program::named("exceptions").build(Target::host(), &PIE, &scratch) else { return };
    try_damaged(&binary.path, parts(&binary.path), &["rewrite", "original", "-o", "rewritten"], &scratch);
}

#[test]
fn small_libraries_are_refused_or_pass_the_verifier() {
    // Without start-up code or gaps, most bytes matter.
    let flags = "-O2 -s -fPIC -shared -nostartfiles -Wl,-z,max-page-size=16,-z,common-page-size=16,-z,norelro";
    let mut families = BTreeSet::new();
    for target in Target::under_test().into_iter().filter(|target| families.insert(&target.family)) {
        let scratch = Scratch::new("damage");
        let (source, library) = (repository().join("tests/programs/exceptions.cc"), scratch.join("original"));
        target.compiler(&target.tool("g++")).arg(source).args(flags.split(' ')).arg("-o").arg(&library).succeed();
        let arguments = ["rewrite", "original", "-o", "rewritten", "--verify", "--trap-original"];
        try_damaged(&library, parts(&library), &arguments, &scratch);
    }
}

#[test]
fn profiles_and_their_binaries() {
    let scratch = Scratch::new("damage");
    let binary = Program::named("correlated").build(Target::host(), &PIE, &scratch).expect("gcc is needed");
    let (rewritten, profiles) = (scratch.join("rewritten"), scratch.join("profiles"));
    rewrite(&binary.path, &rewritten).succeed();
    Target::host().run(&rewritten, &profiles, &scratch);
    let profile = files_in(&profiles).remove(0);
    let sound = fs::read(&profile).unwrap();
    try_damaged(&profile, vec![0..64, 64..sound.len()], &["report", "profiles"], &scratch);
    // Version 1 has no checksum, so there the damage reaches the code that reads the counts.
    let mut first_version = [&sound[..56], &sound[64..]].concat();
    first_version[8] = 1;
    first_version[16..24].copy_from_slice(&(sound.len() as u64 - 8).to_ne_bytes());
    fs::write(&profile, &first_version).unwrap();
    crate::support::eelrs("report").arg(&profile).succeed();
    try_damaged(&profile, vec![0..64, 64..first_version.len()], &["report", "profiles"], &scratch);
    fs::write(&profile, sound).unwrap();
    try_damaged(&rewritten, parts(&rewritten), &["report", "profiles"], &scratch);
}
