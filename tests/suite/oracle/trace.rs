//! Single-steps a program under QEMU.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use super::listing::{Instruction, Listing, SLOT_SIZE};
use super::syntax::{self, Slot};
use crate::support::program::Binary;
use crate::support::{Finish, Scratch, command, hex};

/// The link-time address of each instruction of `listing` that runs, in order. For one thread of one process.
pub fn single_step(binary: &Binary, listing: &mut Listing, scratch: &Scratch) -> Vec<u64> {
    let log = scratch.join("qemu.log");
    let emulate = |options: &[&str]| {
        binary.target.emulator(scratch).args(options).arg("-D").arg(&log).arg(&binary.path).outcome()
    };

    // Logging the libraries too would take ten times as long, so find out first where the program gets loaded.
    let outcome = emulate(&["-d", "page"]);
    let layout = fs::read_to_string(&log).unwrap_or_else(|_| panic!("QEMU wrote no log: {outcome:?}"));
    let bound = |name| hex(layout.lines().find_map(|line| line.strip_prefix(name)).expect(name).trim());
    let (start, end) = (bound("start_code"), bound("end_code"));
    let stepped =
        emulate(&[single_step_option(binary), "-d", "exec,nochain", "-dfilter", &format!("{start:#x}..{end:#x}")]);
    assert_eq!(stepped, outcome, "the original behaves differently when it is single-stepped");

    // Trace 0: 0x7f8f742b3c80 [0000000000000000/0000004000001090/1040c0b3/00000201] _start
    let bias = start - code_address(binary);
    let lines = BufReader::new(File::open(&log).unwrap()).lines().map(Result::unwrap);
    let logged = lines.filter(|line| line.starts_with("Trace"));
    let mut trace: Vec<_> = logged.map(|line| hex(line.split('/').nth(1).unwrap()) - bias).collect();
    fs::remove_file(&log).unwrap();

    listing.complete(binary, trace.iter().copied().collect::<BTreeSet<_>>());
    trace.retain(|address| listing.instructions.contains_key(address));
    // QEMU logs each iteration of a repeated instruction, and an instruction again after it trapped.
    let may_loop = |instruction: &Instruction| instruction.flow.ends_block() && instruction.slot == Slot::None;
    trace.dedup_by(|next, previous| next == previous && !may_loop(listing.at(*next)));
    assert!(!trace.is_empty(), "QEMU logged none of the program's instructions");
    trace
}

/// Takes delay slots and thunks out of `trace`. Returns how often each branch ran a slot that it may skip, where that shows.
pub fn fold_slots(binary: &Binary, listing: &Listing, trace: &mut Vec<u64>) -> BTreeMap<u64, Option<u64>> {
    let (mut taken, mut rest) = (BTreeMap::new(), std::mem::take(trace).into_iter().peekable());
    let logs_skipped = syntax::logs_skipped_slots(&binary.target.family);
    while let Some(address) = rest.next() {
        trace.push(address);
        let branch = listing.at(address);
        let is_logged = branch.slot != Slot::None && rest.next_if_eq(&(address + SLOT_SIZE)).is_some();
        if let Some(thunk) = branch.thunk() {
            for address in [thunk, thunk + SLOT_SIZE] {
                rest.next_if_eq(&address);
            }
        }
        if branch.slot == Slot::IfTaken {
            let is_hidden = logs_skipped && branch.target == Some(listing.after(address));
            let ran = is_logged && (!logs_skipped || rest.peek() != Some(&listing.after(address)));
            let count = taken.entry(address).or_insert((!is_hidden).then_some(0));
            *count = count.map(|count| count + u64::from(ran));
        }
    }
    taken
}

/// QEMU 8.1 renamed it.
fn single_step_option(binary: &Binary) -> &'static str {
    let help = command(&binary.target.qemu).arg("-h").outcome().stdout;
    if help.contains("-one-insn-per-tb") { "-one-insn-per-tb" } else { "-singlestep" }
}

/// The link-time address of the executable segment.
fn code_address(binary: &Binary) -> u64 {
    let headers = command(binary.target.tool("readelf")).arg("-lW").arg(&binary.path).succeed();
    let segment = headers.lines().find(|line| line.contains("LOAD") && line.contains("E 0x")).unwrap();
    hex(segment.split_whitespace().nth(2).unwrap())
}
