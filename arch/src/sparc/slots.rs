//! Filling the delay slots that are empty, once the new code of a routine is complete.

use std::collections::HashMap;

use super::abi::{O7, SP};
use super::codes::Idiom;
use super::encode::*;
use super::word::{ANNUL, Branch, Word};
use super::{Version, reference, uses};
use crate::RegSet;
use crate::assembler::{Mark, Stream, Target};
use crate::fixed_width::Origins;

#[derive(Clone, Copy)]
enum Item {
    /// An instruction that is in no slot and has none.
    Plain(Word),
    /// The same, but it starts a sequence that has to stay whole.
    Leading(Word),
    /// One that needs no reference, and its slot.
    Paired(Word, Word),
    Mark(Mark),
}

pub(super) fn fill(code: &mut Stream, version: Version) {
    let mut items: Vec<Item> = Vec::with_capacity(code.bytes.len() / 4 + code.marks.len());
    let mut origins = Origins::default();
    for item in parse(code) {
        if let Item::Mark(Mark::Origin(origin)) = item {
            origins.note(items.len(), origin);
            continue;
        }
        match items.last().and_then(|&before| with_filler(item, before)) {
            Some(filled) => {
                *items.last_mut().expect("the filler is there") = filled;
                origins.sink_to(items.len() - 1);
            }
            None => items.push(item),
        }
    }
    fill_from_targets(&mut items, version);

    code.bytes.clear();
    code.marks.clear();
    for (index, item) in items.into_iter().enumerate() {
        origins.restore(index, code);
        match item {
            Item::Plain(word) | Item::Leading(word) => code.bytes.extend(word.0.to_be_bytes()),
            Item::Paired(word, slot) => code.bytes.extend([word.0, slot.0].into_iter().flat_map(u32::to_be_bytes)),
            Item::Mark(mark) => code.marks.push((code.bytes.len() as u32, mark)),
        }
    }
}

fn parse(code: &Stream) -> Vec<Item> {
    let (mut items, mut start) = (Vec::new(), 0);
    let marks = code.marks.iter().map(|&(offset, mark)| (offset as usize, Some(mark)));
    for (end, mark) in marks.chain([(code.bytes.len(), None)]) {
        let mut rest = &code.bytes[start..end];
        while let Some(word) = Word::at(rest, 0) {
            let slot = Word::at(rest, 1).filter(|_| uses::of(word).is_none());
            items.push(match slot {
                Some(slot) => Item::Paired(word, slot),
                None if Idiom::at(rest).is_some() => Item::Leading(word),
                None => Item::Plain(word),
            });
            rest = &rest[if slot.is_some() { 8 } else { 4 }..];
        }
        items.extend(mark.map(Item::Mark));
        start = end;
    }
    items
}

/// Whether `word` is plain integer arithmetic, a load or a store.
fn is_movable(word: Word) -> bool {
    word != NOP
        && (word.high_constant().is_some() || matches!(word.opcode(), Some(ADD..TADDCC | SLL..=SRA | LDUW..=STX)))
}

/// Whether 32-bit code would use `word` to make a number of 64 bits: a product, a long shift or a sign extension.
fn sets_upper_half(word: Word) -> bool {
    match word.opcode() {
        Some(SLL..=SRA) => word.0 & EXTENDED_SHIFT as u32 != 0 || word.is(SRA) && word.source() == Source::Immediate(0),
        opcode => matches!(opcode.map(|opcode| opcode & !CC), Some(MULX..=SMUL)),
    }
}

/// The transfer `item` with the instruction `before` it in its slot, if that is empty and the instruction can wait.
fn with_filler(item: Item, before: Item) -> Option<Item> {
    let Item::Plain(filler) = before else { return None };
    let uses = uses::of(filler).filter(|_| is_movable(filler))?;
    let commutes = |reads: RegSet, link: RegSet| !uses.writes.overlaps(reads | link) && !uses.reads.overlaps(link);
    match item {
        Item::Paired(jump, NOP) if jump.is(JMPL) => {
            commutes(jump.operands(), jump.rd().into()).then_some(Item::Paired(jump, filler))
        }
        Item::Mark(Mark::Reference(hole)) => {
            let branch = reference::with_empty_slot(&hole)?;
            let (branch, link) = match branch.branch() {
                Some(Branch::Call) => (branch, O7.into()),
                _ => (Word(branch.0 & !ANNUL), RegSet::NONE),
            };
            let filled = reference::branch(branch, filler, hole.target);
            commutes(branch.tested(), link).then_some(Item::Mark(Mark::Reference(filled)))
        }
        _ => None,
    }
}

/// Gives each branch that still has an empty slot a copy of the instruction at its target, to run only if it is taken.
/// That must not fault, since the branch may have other exception handlers.
fn fill_from_targets(items: &mut [Item], version: Version) {
    // QEMU takes signals after branches, and there forgets the upper halves of a V8+ program's registers.
    let is_at_risk = |word: Word| version == Version::V8Plus && sets_upper_half(word);
    let can_be_copied = |word: Word| is_movable(word) && word.opcode() < Some(MEMORY) && !is_at_risk(word);
    let (mut first_words, mut next) = (HashMap::new(), None);
    for item in items.iter().rev() {
        match *item {
            Item::Plain(word) => next = Some(word).filter(|&word| can_be_copied(word)),
            Item::Mark(Mark::Bind(label)) => first_words.extend(next.map(|word| (label, word))),
            Item::Mark(Mark::Frame(_)) => {}
            _ => next = None,
        }
    }
    for item in items {
        if let Item::Mark(Mark::Reference(hole)) = item
            && let Target::Label(label) = hole.target
            && let Some((branch, &word)) = reference::with_empty_slot(hole).zip(first_words.get(&label))
            && branch.annuls()
            && uses::of(word).is_some_and(|uses| !uses.writes.contains(SP))
        {
            *hole = reference::past_first_word(branch, word, hole.target);
        }
    }
}
