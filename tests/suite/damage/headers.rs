//! Each way in which headers can contradict each other is refused, without the help of the verifier.

use std::fs;
use std::path::Path;

use crate::support::program::{PIE, Program};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, eelrs, report, rewrite};

const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const PT_NOTE: u64 = 4;
const PT_GNU_STACK: u64 = 0x6474_e551;
const DT_RELA: u64 = 7;
const DT_STRSZ: u64 = 10;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
/// Offsets in a program header.
const P_OFFSET: usize = 8;
const P_FILESZ: usize = 32;
/// Offsets in a section header.
const SH_TYPE: usize = 4;
const SH_ADDR: usize = 16;
const SH_OFFSET: usize = 24;
const SH_SIZE: usize = 32;

/// The bytes of a little-endian 64-bit file.
#[derive(Clone)]
struct Elf(Vec<u8>);

impl Elf {
    fn build(scratch: &Scratch) -> Self {
        let binary = Program::named("correlated").build(Target::host(), &PIE, scratch).expect("gcc is needed");
        Self(fs::read(binary.path).unwrap())
    }

    fn get(&self, at: usize, size: usize) -> u64 {
        self.0[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn set(&mut self, at: usize, size: usize, value: u64) {
        self.0[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    fn add(&mut self, at: usize, distance: i64) {
        self.set(at, 8, self.get(at, 8).wrapping_add_signed(distance));
    }

    /// Where the last program header of this kind is.
    fn segment(&self, kind: u64) -> usize {
        let mut headers = (0..self.get(56, 2) as usize).map(|index| 64 + 56 * index);
        headers.rfind(|&header| self.get(header, 4) == kind).unwrap()
    }

    /// Where the header of this section is.
    fn section(&self, name: &str) -> usize {
        let header = |index: u64| (self.get(40, 8) + 64 * index) as usize;
        let names = &self.0[self.get(header(self.get(62, 2)) + SH_OFFSET, 8) as usize..];
        let is_named =
            |&header: &usize| names[self.get(header, 4) as usize..].starts_with(format!("{name}\0").as_bytes());
        (0..self.get(60, 2)).map(header).find(is_named).unwrap()
    }

    fn contents(&self, name: &str) -> usize {
        self.get(self.section(name) + SH_OFFSET, 8) as usize
    }

    /// Where the value of this dynamic entry is.
    fn dynamic(&self, tag: u64) -> usize {
        (self.contents(".dynamic")..).step_by(16).find(|&entry| self.get(entry, 8) == tag).unwrap() + 8
    }

    fn forget_sections(&mut self) {
        self.set(40, 8, 0);
        self.set(60, 4, 0);
    }

    fn save_damaged(&self, damage: Damage, path: &Path) {
        let mut copy = self.clone();
        damage(&mut copy);
        fs::write(path, copy.0).unwrap();
    }
}

type Damage = fn(&mut Elf);

#[test]
fn contradictions_are_refused() {
    let cases: [(&str, Damage); 10] = [
        ("a section is not where", |elf| elf.set(elf.section(".data") + SH_ADDR, 8, 0x40)),
        ("a section is not where", |elf| elf.add(elf.section(".text") + SH_OFFSET, 16)),
        ("sections overlap", |elf| elf.add(elf.section(".gnu.hash") + SH_SIZE, 64)),
        ("address and offset disagree", |elf| elf.add(elf.segment(PT_DYNAMIC) + P_OFFSET, -16)),
        ("points outside the segments", |elf| elf.set(elf.dynamic(DT_GNU_HASH), 8, 0x8000)),
        ("hash table makes no sense", |elf| elf.set(elf.contents(".gnu.hash") + 8, 4, 0x200)),
        ("tables overlap", |elf| elf.add(elf.dynamic(DT_STRSZ), 200)),
        ("does not match its section", |elf| elf.add(elf.dynamic(DT_STRSZ), 4)),
        ("does not match its section", |elf| {
            // The entry after it is its size.
            elf.set(elf.dynamic(DT_RELA), 8, 0x28);
            elf.set(elf.dynamic(DT_RELA) + 16, 8, 8);
        }),
        ("segments overlap in the file", |elf| {
            elf.forget_sections();
            // The segment of code, which two others follow.
            elf.add(elf.segment(PT_LOAD) - 2 * 56 + P_OFFSET, -0x1000);
        }),
    ];
    let scratch = Scratch::new("damage");
    let (sound, damaged, output) = (Elf::build(&scratch), scratch.join("damaged"), scratch.join("rewritten"));
    for (cause, damage) in cases {
        sound.save_damaged(damage, &damaged);
        let outcome = eelrs("rewrite").arg(&damaged).arg("-o").arg(&output).outcome();
        assert!(outcome.status == 1 && outcome.stderr.contains(cause), "{cause}: {outcome:?}");
        assert!(!output.exists());
    }
}

#[test]
fn damage_that_misleads_only_the_search_for_room_does_no_harm() {
    let cases: [Damage; 4] = [
        // A segment of notes that takes in the tables behind it.
        |elf| elf.add(elf.segment(PT_NOTE) + P_FILESZ, 0x40),
        |elf| elf.set(elf.segment(PT_NOTE), 4, PT_GNU_STACK),
        |elf| elf.set(elf.section(".interp"), 4, 0),
        // `SHT_FINI_ARRAY`
        |elf| elf.set(elf.section(".dynamic") + SH_TYPE, 4, 15),
    ];
    let scratch = Scratch::new("damage");
    let (sound, original) = (Elf::build(&scratch), scratch.join("original"));
    let expected = Target::host().run(&original, &scratch.join("profiles"), &scratch);
    for (index, damage) in cases.into_iter().enumerate() {
        let (rewritten, profiles) = (scratch.join("rewritten"), scratch.join(&format!("profiles{index}")));
        sound.save_damaged(damage, &original);
        rewrite(&original, &rewritten).arg("--strict").succeed();
        assert_eq!(Target::host().run(&rewritten, &profiles, &scratch), expected, "case {index}");
        assert!(!report::Profile::read(&profiles, "").flow.unwrap().paths.is_empty());
    }
}
