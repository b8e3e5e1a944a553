//! The holes in SPARC code: branches that grow until they reach, and the parts of addresses.

use smallvec::SmallVec;

use super::abi::{G0, SP};
use super::encode::{self, CALL, JUMP, JUMP_NOW, NOP, RESTORE, SAVE};
use super::word::{ALWAYS, Branch, Word};
use crate::assembler::{Placement, Reference, Target};
use crate::fixed_width::fits;

/// The branch itself leads to the target.
const DIRECT: u8 = 0;
/// It leads to a `ba,a`, which reaches 8 MiB.
const VIA_JUMP: u8 = 1;
/// It leads to a `call` in a window of its own, which reaches 2 GiB and changes no register.
const VIA_CALL: u8 = 2;
/// Added to one of those, makes the branch lead past the first word of the target.
const PAST_FIRST_WORD: u8 = 4;
/// The forms from here on are parts of an address, told apart by the bits below.
const PART: u8 = 8;
const IS_HIGH: u8 = 1;
const IS_RELATIVE: u8 = 2;
const IS_SIGNED: u8 = 4;

/// Room to spill a window under any ABI.
const SMALLEST_FRAME: i32 = 128;

/// A branch or call. It runs `slot` as its own bits say, or has none.
pub(super) fn branch(word: Word, slot: Word, target: Target) -> Reference {
    with_form(Reference { target, form: DIRECT, size: 0, data: [word.0, slot.0] }, DIRECT)
}

/// The branch of a reference that is not yet laid out, if it has a slot with nothing in it.
pub(super) fn with_empty_slot(reference: &Reference) -> Option<Word> {
    let [word, slot] = reference.data.map(Word);
    (reference.form == DIRECT && slot == NOP && word.branch() != Some(Branch::Comparing)).then_some(word)
}

/// An annulling branch whose slot has the `first` word of its target.
pub(super) fn past_first_word(word: Word, first: Word, target: Target) -> Reference {
    with_form(branch(if word == JUMP_NOW { JUMP } else { word }, first, target), DIRECT | PAST_FIRST_WORD)
}

pub(super) fn jump(target: Target) -> Reference {
    branch(JUMP_NOW, NOP, target)
}

pub(super) fn far_jump(target: Target) -> Reference {
    with_form(jump(target), VIA_CALL)
}

/// How far the code of a [`far_jump`] leads, if `code` starts with one.
pub(super) fn far_jump_distance(code: &[u8]) -> Option<i64> {
    let call = Word::at(code, 1).filter(|call| call.branch() == Some(Branch::Call))?;
    let words = branch_words(&far_jump(Target::Table(0)), call.distance() + 4)?;
    (0..).zip(words).all(|(index, word)| Word::at(code, index) == Some(word)).then(|| call.distance() + 4)
}

/// An address that a `sethi` and the immediate of a later instruction make up between them.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub(super) target: Target,
    pub(super) addend: i32,
    /// The immediate is that of an `xor`, so that the number can be negative.
    pub(super) signed: bool,
}

impl Split {
    /// `word` with its part of the address, less the address of the word that is `since_pc` bytes before it.
    pub(super) fn part(self, word: Word, since_pc: Option<i32>) -> Reference {
        let bits =
            [(word.high_constant().is_some(), IS_HIGH), (since_pc.is_some(), IS_RELATIVE), (self.signed, IS_SIGNED)];
        let form = bits.iter().filter(|(is_set, _)| *is_set).fold(PART, |form, (_, bit)| form | bit);
        Reference {
            target: self.target,
            form,
            size: 4,
            data: [word.0, self.addend.wrapping_add(since_pc.unwrap_or(0)) as u32],
        }
    }
}

pub(super) fn fill(reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
    let words = match reference.form {
        PART.. => part(reference, placement).map(|word| SmallVec::from_slice(&[word])),
        _ => branch_words(reference, (placement.target - placement.at) as i64),
    };
    let Some(words) = words else { return false };
    for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.0.to_be_bytes();
    }
    true
}

pub(super) fn widen(reference: &mut Reference) -> bool {
    let word = Word(reference.data[0]);
    let form = match reference.form & !PAST_FIRST_WORD {
        DIRECT if word.branch() == Some(Branch::Call) => return false,
        DIRECT if word.branch() != Some(Branch::Plain) => VIA_JUMP,
        DIRECT | VIA_JUMP => VIA_CALL,
        _ => return false,
    };
    *reference = with_form(*reference, form | reference.form & PAST_FIRST_WORD);
    true
}

fn with_form(reference: Reference, form: u8) -> Reference {
    let reference = Reference { form, ..reference };
    Reference { size: 4 * branch_words(&reference, 0).expect("a branch reaches itself").len() as u8, ..reference }
}

fn part(reference: &Reference, placement: Placement) -> Option<Word> {
    let has = |bit: u8| reference.form & bit != 0;
    let origin = if has(IS_RELATIVE) { placement.at.0 } else { 0 };
    let value = (placement.target.0.wrapping_sub(origin) as i64).wrapping_add((reference.data[1] as i32).into());
    let field = match (has(IS_HIGH), value < 0) {
        (true, false) => value >> 10,
        (true, true) => !value >> 10,
        (false, false) => value & 0x3ff,
        (false, true) => value & 0x3ff | 0x1c00,
    };
    (fits(value, 33) && (value >= 0 || has(IS_SIGNED))).then_some(Word(reference.data[0] | field as u32))
}

/// The words of a branch whose target is `distance` bytes from the first of them, if they reach.
fn branch_words(reference: &Reference, distance: i64) -> Option<SmallVec<[Word; 6]>> {
    let [word, slot] = reference.data.map(Word);
    let form = reference.form & !PAST_FIRST_WORD;
    let distance = if form == reference.form { distance } else { distance + 4 };
    let is_jump = word.condition() == Some(ALWAYS);
    let has_slot = word.branch() != Some(Branch::Comparing) && !(is_jump && word.annuls());
    let slot = if has_slot { &[slot][..] } else { &[] };
    let jump_size = if form == VIA_JUMP { 4 } else { 12 };
    let mut words = SmallVec::new();
    match form {
        DIRECT => words.push(word.with_distance(distance)?),
        _ if is_jump => {}
        _ if word.annuls() => words.push(word.with_distance(12)?),
        _ => words.push(word.inverted().with_distance(4 + 4 * slot.len() as i64 + jump_size)?),
    }
    words.extend_from_slice(slot);
    if form != DIRECT && !is_jump && word.annuls() {
        words.push(JUMP_NOW.with_distance(4 + jump_size)?);
    }
    let rest = distance - 4 * words.len() as i64;
    match form {
        DIRECT => {}
        VIA_JUMP => words.push(JUMP_NOW.with_distance(rest)?),
        _ => words.extend([
            encode::arithmetic(SAVE, SP, -SMALLEST_FRAME, SP),
            CALL.with_distance(rest - 4)?,
            encode::arithmetic(RESTORE, G0, G0, G0),
        ]),
    }
    Some(words)
}
