//! Filling the delay slots that hold a `nop`, once the new code of a routine is complete.

use std::collections::{HashMap, HashSet};

use super::Mips;
use super::abi::{GP, RA, SP};
use super::decode::access;
use super::encode::{B, BAL, NOP, Word, function, op};
use super::reference::Transfer;
use crate::assembler::{Mark, Stream, Target};
use crate::fixed_width::Origins;
use crate::{Addr, DelaySlot, Flow, Instruction, RegSet, Traits};

#[derive(Clone, Copy)]
enum Item {
    /// An instruction that is in no slot and has none.
    Plain(Word),
    /// A jump or call through a register, and its slot.
    Indirect(Word, Word),
    Direct(Transfer, Target),
    Other(Mark),
    /// An instruction that has moved into a slot.
    Gone,
}

pub(super) fn fill(mips: Mips, code: &mut Stream) {
    let mut items = Vec::with_capacity(code.bytes.len() / 4 + code.marks.len());
    let mut origins = Origins::default();
    for item in parse(mips, code) {
        if let Item::Other(Mark::Origin(origin)) = item {
            origins.note(items.len(), origin);
            continue;
        }
        let item = fill_from_before(mips, &mut items, item);
        origins.sink_to(items.len());
        if !fill_retry(mips, &mut items, item) {
            items.push(item);
        }
    }
    fill_from_targets(mips, &mut items);
    fill_from_after(mips, &mut items);

    code.bytes.clear();
    code.marks.clear();
    for (index, item) in items.into_iter().enumerate() {
        origins.restore(index, code);
        let offset = code.bytes.len() as u32;
        match item {
            Item::Plain(word) => code.bytes.extend(mips.bytes(word)),
            Item::Indirect(jump, slot) => code.bytes.extend([jump, slot].into_iter().flat_map(|word| mips.bytes(word))),
            Item::Direct(transfer, target) => code.marks.push((offset, Mark::Reference(transfer.to(target)))),
            Item::Gone => {}
            Item::Other(mark) => code.marks.push((offset, mark)),
        }
    }
}

fn parse(mips: Mips, code: &Stream) -> Vec<Item> {
    let (mut items, mut start) = (Vec::new(), 0);
    let marks = code.marks.iter().map(|&(offset, mark)| (offset as usize, Some(mark)));
    for (end, mark) in marks.chain([(code.bytes.len(), None)]) {
        let mut words = (0..).map_while(|index| mips.word(&code.bytes[start..end], index));
        while let Some(word) = words.next() {
            let has_slot = word.opcode() == op::SPECIAL && matches!(word.function(), function::JR | function::JALR);
            let slot = has_slot.then(|| words.next().expect("a jump is emitted together with its slot"));
            items.push(slot.map_or(Item::Plain(word), |slot| Item::Indirect(word, slot)));
        }
        items.extend(mark.map(|mark| match mark {
            Mark::Reference(hole) => Transfer::of(&hole).map_or(Item::Other(mark), |it| Item::Direct(it, hole.target)),
            _ => Item::Other(mark),
        }));
        start = end;
    }
    items
}

/// `word`, if it neither faults nor tells where or how often it runs.
fn movable(mips: Mips, word: Word) -> Option<Instruction> {
    let is_harmless = match word.opcode() {
        _ if access(word).is_some() => matches!(word.rs(), SP | GP),
        // Shifts, moves, and arithmetic that does not trap.
        op::SPECIAL => !matches!(word.function(), 0x0f | 0x20 | 0x22 | 0x2c | 0x2e | 0x30..=0x37),
        opcode => matches!(opcode, op::ADDIU..=op::LUI | op::DADDIU),
    };
    let is_plain = |it: &Instruction| it.flow == Flow::Next && it.slot == DelaySlot::None;
    let special = Traits::NOP | Traits::RESERVES | Traits::NEEDS_RESERVATION;
    mips.single(word, Addr(0)).filter(|it| is_harmless && is_plain(it) && !it.traits.intersects(special))
}

/// Whether `filler` can run after `branch` has read its operands, and made any link, instead of before.
fn commutes(mips: Mips, filler: Word, branch: Word, spare: RegSet) -> bool {
    movable(mips, filler).zip(mips.single(branch, Addr(0))).is_some_and(|(filler, branch)| {
        !filler.writes.overlaps(branch.reads) && !(filler.reads | filler.writes).overlaps(branch.writes | spare)
    })
}

/// Moves the instruction before `item` into its slot, if both have the same frame.
fn fill_from_before(mips: Mips, items: &mut Vec<Item>, item: Item) -> Item {
    let Some(&Item::Plain(filler)) = items.last() else { return item };
    let filled = match item {
        Item::Indirect(jump, NOP) if commutes(mips, filler, jump, RegSet::NONE) => Item::Indirect(jump, filler),
        Item::Direct(transfer @ Transfer { branch, slot: NOP, retries: false, .. }, target)
            if !branch.is_likely() && commutes(mips, filler, branch, overwritten(transfer)) =>
        {
            Item::Direct(Transfer { slot: filler, ..transfer }, target)
        }
        _ => return item,
    };
    items.pop();
    filled
}

/// What a far form of `transfer` overwrites before its slot runs.
fn overwritten(transfer: Transfer) -> RegSet {
    if transfer.is_conditional() && !transfer.branch.is_likely() {
        return RegSet::NONE;
    }
    let link = if transfer.branch == BAL { RA.into() } else { RegSet::NONE };
    link | transfer.spare.into_iter().filter(|register| register.0 != 0).collect::<RegSet>()
}

/// Moves `item` into the slot of a retry just before it, if running it again changes nothing. Returns whether it did.
fn fill_retry(mips: Mips, items: &mut [Item], item: Item) -> bool {
    let (Item::Plain(word), [earlier @ .., Item::Direct(retry @ Transfer { retries: true, slot: NOP, .. }, _)]) =
        (item, items)
    else {
        return false;
    };
    let store = earlier.iter().rev().find_map(|item| match item {
        Item::Plain(store) => Some(*store),
        Item::Direct(carry, _) => Some(carry.slot),
        Item::Other(Mark::Reference(low_half)) => Some(Word(low_half.data[0])),
        _ => None,
    });
    let fits = movable(mips, word).zip(store).is_some_and(|(filler, store)| {
        !filler.reads.overlaps(filler.writes | store.rt())
            && !filler.writes.overlaps(RegSet::of(&[store.rs(), store.rt(), SP]))
            && !filler.traits.intersects(Traits::LOADS | Traits::STORES)
    });
    if fits {
        retry.slot = word;
    }
    fits
}

/// Gives each jump that still has an empty slot a copy of the instruction at its target.
fn fill_from_targets(mips: Mips, items: &mut [Item]) {
    let mut first_words = HashMap::new();
    let mut next = None;
    for item in items.iter().rev() {
        match *item {
            Item::Plain(word) => next = Some(word),
            Item::Other(Mark::Bind(label)) => first_words.extend(next.map(|word| (label, word))),
            Item::Other(Mark::Frame(_)) => {}
            _ => next = None,
        }
    }
    for item in items {
        if let Item::Direct(transfer @ Transfer { branch: B, slot: NOP, .. }, Target::Label(label)) = item
            && let Some(&word) = first_words.get(label)
            && commutes(mips, word, B, overwritten(*transfer))
            && movable(mips, word).is_some_and(|copy| !copy.writes.contains(SP))
        {
            (transfer.slot, transfer.skips) = (word, true);
        }
    }
}

/// Moves the instruction after a branch into its slot, if it only computes something that is dead where the branch
/// leads. Only probes have such branches, so a label just after one is the probe's own, and it will do if all jumps to
/// it have copies of the instruction.
fn fill_from_after(mips: Mips, items: &mut [Item]) {
    let (mut with_copy, mut without_copy) = (HashSet::new(), HashSet::new());
    for item in items.iter() {
        if let Item::Direct(transfer, Target::Label(label)) = item {
            if transfer.skips { &mut with_copy } else { &mut without_copy }.insert(*label);
        }
    }
    let mut shortened = HashSet::new();
    for index in 0..items.len() {
        let [Item::Direct(transfer @ Transfer { slot: NOP, .. }, _), rest @ ..] = &mut items[index..] else { continue };
        let label = |item: &Item| match *item {
            Item::Other(Mark::Bind(label)) if with_copy.contains(&label) && !without_copy.contains(&label) => {
                Some(label)
            }
            _ => None,
        };
        let labels: Vec<_> = rest.iter().take(1).map_while(label).collect();
        let is_speculative = |word| {
            let only_computes =
                |it: Instruction| !it.writes.is_empty() && (it.writes - RegSet::of(&transfer.spare)).is_empty();
            access(word).is_none() && movable(mips, word).is_some_and(only_computes)
        };
        if let Some(&Item::Plain(word)) = rest.get(labels.len())
            && transfer.is_conditional()
            && is_speculative(word)
        {
            (transfer.slot, rest[labels.len()]) = (word, Item::Gone);
            shortened.extend(labels);
        }
    }
    for item in items {
        if let Item::Direct(transfer, Target::Label(label)) = item {
            transfer.skips &= !shortened.contains(label);
        }
    }
}
