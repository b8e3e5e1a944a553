//! The files of pixie and prof, read here by their definition and held against binutils and the other exports.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::oracle;
use crate::support::program::{PIE, Program};
use crate::support::report::{self, Profile};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, eelrs, hex, rewrite};

/// One run of a program, and its text.
struct Run {
    scratch: Scratch,
    original: PathBuf,
    thunks: Vec<[u64; 2]>,
    start: u64,
    text: Vec<u32>,
    is_big_endian: bool,
    is_narrow: bool,
}

impl Run {
    /// On each foreign target.
    fn all(name: &str) -> Vec<Self> {
        let (program, targets) = (Program::named(name), Target::under_test().into_iter());
        targets
            .filter(|target| !target.is_host() && program.suits(target))
            .filter_map(|target| Self::new(&program, target))
            .collect()
    }

    fn new(program: &Program, target: &'static Target) -> Option<Self> {
        let scratch = Scratch::new("pixie");
        let original = program.build(target, &PIE, &scratch)?.path;
        rewrite(&original, &scratch.join("rewritten")).succeed();
        target.run(&scratch.join("rewritten"), &scratch.join("profiles"), &scratch);
        let sections = command(target.tool("objdump")).arg("-h").arg(&original).succeed();
        // Size, address, load address and file offset.
        let section = |name: &str| -> Vec<u64> {
            let line = sections.lines().find(|line| line.split_whitespace().nth(1) == Some(name)).unwrap();
            line.split_whitespace().skip(2).take(4).map(hex).collect()
        };
        let (init, fini, bytes) = (section(".init"), section(".fini"), fs::read(&original).unwrap());
        let mut run = Self {
            scratch,
            thunks: oracle::thunks(target, &original),
            original,
            start: init[1],
            text: Vec::new(),
            is_narrow: bytes[4] == 1,
            is_big_endian: bytes[5] == 2,
        };
        run.text = run.words(&bytes[init[3] as usize..(fini[3] + fini[0] / 4 * 4) as usize]);
        Some(run)
    }

    fn words(&self, bytes: &[u8]) -> Vec<u32> {
        let (words, []) = bytes.as_chunks() else { panic!("{} bytes are not whole words", bytes.len()) };
        words
            .iter()
            .map(|&word| if self.is_big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) })
            .collect()
    }

    fn export(&self, options: &[&str]) -> std::process::Command {
        let mut export = eelrs("export");
        export.arg(self.scratch.join("profiles")).args(options).arg("-o").arg(self.scratch.join("out"));
        export
    }

    fn read(&self, name: &str) -> Vec<u32> {
        self.words(&fs::read(self.scratch.join(name)).unwrap())
    }

    /// Each entry's offset and count.
    fn pixie(&self, options: &[&str]) -> Vec<(u32, u64)> {
        self.export(&[&["--format", "pixie"], options].concat()).succeed();
        let (addrs, counts) = (self.read("out.Addrs"), self.read("out.Counts"));
        let hash = self.text.iter().fold(0u32, |hash, word| hash.rotate_left(5) ^ word);
        assert_eq!([&addrs[..2], &counts[..2]], [[0x0f0e_0010, hash], [0x0f0e_0011, hash]]);
        assert_eq!((addrs.len(), addrs.last()), (counts.len() + 1, Some(&(self.text.len() as u32))));
        addrs[2..].iter().zip(&counts[2..]).map(|(&offset, &count)| (offset, count.into())).collect()
    }

    fn report(&self, binary: &Path) -> std::process::Command {
        let mut report = eelrs("report");
        report.arg(self.scratch.join("out.Counts")).arg("--binary").arg(binary);
        report
    }
}

#[test]
fn blocks_add_up_to_the_instructions_that_ran() {
    for run in ["jump_tables", "assembly_mips", "assembly_sparc"].into_iter().flat_map(Run::all) {
        let blocks = run.pixie(&[]);
        assert!(blocks.is_sorted_by(|a, b| a.0 < b.0));
        let ends = blocks.iter().skip(1).map(|block| block.0).chain([run.text.len() as u32]);
        let words = blocks.iter().zip(ends).flat_map(|(&(start, count), end)| (start..end).map(move |at| (at, count)));
        let counts: BTreeMap<u64, u64> =
            words.filter(|word| word.1 > 0).map(|(at, count)| (run.start + 4 * u64::from(at), count)).collect();
        assert_eq!(counts, Profile::read(&run.scratch.join("profiles"), "--mode paths").flow.unwrap().instructions);

        let outcome = run.export(&["--format", "mon"]).outcome();
        if !run.is_narrow {
            assert!(outcome.status == 1 && outcome.stderr.contains("32-bit"), "{outcome:?}");
            continue;
        }
        let (mon, size) = (run.read("out"), run.text.len().div_ceil(2) as u32 * 4);
        assert_eq!(mon[..5], [0x0f0e_0004, run.start as u32, run.start as u32 + 2 * size, 0, size]);
        let mut expected = vec![0; size as usize / 4];
        blocks.iter().for_each(|&(start, count)| expected[start as usize / 2] += count as u32);
        assert_eq!(mon[5..], expected);
    }
}

#[test]
fn branch_counts_follow_their_blocks_and_a_pair_reads_back() {
    for run in Run::all("correlated") {
        let (plain, entries) = (run.pixie(&[]), run.pixie(&["--branch-counts"]));
        let is_block = |&(index, entry): &(usize, &(u32, u64))| index == 0 || entry.0 != 0;
        assert_eq!(entries.iter().enumerate().filter(is_block).map(|(_, &entry)| entry).collect::<Vec<_>>(), plain);
        let branches: Vec<_> =
            entries.windows(2).filter(|pair| pair[1].0 == 0).map(|pair| (pair[0].1, pair[1].1)).collect();
        assert!(branches.iter().all(|(runs, taken)| taken <= runs), "{branches:?}");
        assert!(branches.contains(&(1000, 500)) && branches.contains(&(1000, 999)), "{branches:?}");

        let executed = |document: serde_json::Value| {
            let rows = document["functions"].as_array().unwrap().iter();
            rows.map(|row| [&row["address"], &row["executed"], &row["calls"]].map(ToString::to_string))
                .collect::<BTreeSet<_>>()
        };
        let mut expected = executed(report::view(&run.scratch.join("profiles"), "functions"));
        // In these files a thunk is code like any other.
        for &[thunk, _] in &run.thunks {
            let &(_, calls) = plain.iter().find(|&&(offset, _)| run.start + 4 * u64::from(offset) == thunk).unwrap();
            expected
                .extend((calls > 0).then(|| [format!("\"{thunk:#x}\""), (2 * calls).to_string(), calls.to_string()]));
        }
        for binary in [&run.original, &run.scratch.join("rewritten")] {
            assert_eq!(executed(report::json(run.report(binary).args(["--view", "functions"]))), expected);
            assert!(run.report(binary).succeed().contains("pick"));
        }
        let edges = run.report(&run.original).args(["--view", "edges"]).outcome();
        assert!(edges.status == 1 && edges.stderr.contains("only block counts"), "{edges:?}");

        let (path, mut counts) = (run.scratch.join("out.Counts"), fs::read(run.scratch.join("out.Counts")).unwrap());
        for (length, flipped, complaint) in
            [(counts.len(), 5, "its hash is"), (counts.len() - 4, 5, "one count for each block")]
        {
            counts[flipped] ^= 1;
            fs::write(&path, &counts[..length]).unwrap();
            let outcome = run.report(&run.original).outcome();
            assert!(
                outcome.status == 1 && outcome.stderr.contains("out.Counts") && outcome.stderr.contains(complaint),
                "{outcome:?}"
            );
        }
    }
}

#[test]
fn instructions_of_varying_size_are_refused() {
    let Some(run) = Run::new(&Program::named("correlated"), Target::host()).filter(|_| cfg!(target_arch = "x86_64"))
    else {
        return;
    };
    let outcome = run.export(&["--format", "pixie"]).outcome();
    assert!(outcome.status == 1 && outcome.stderr.contains("instructions of one size"), "{outcome:?}");
    assert!(!run.scratch.join("out.Addrs").exists());
}
