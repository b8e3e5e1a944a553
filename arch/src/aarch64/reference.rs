//! The holes in AArch64 code: branches that grow until they reach, and addresses in two steps.

use smallvec::{SmallVec, smallvec};

use super::abi::PAGE;
use super::encode::{self, ADRP, B, BTI_C};
use super::word::Field::D;
use super::word::{Relative, Word};
use crate::Reg;
use crate::assembler::{Placement, Reference, Target};

/// The branch itself leads to the target.
const DIRECT: u8 = 0;
/// Its opposite goes round a `b`.
const VIA_JUMP: u8 = 1;
/// `bti c; b`
const MARKED_JUMP: u8 = 2;
/// `adrp`
const PAGE_ONLY: u8 = 3;
/// `adrp; add`
const ADDRESS: u8 = 4;
/// `adrp; ldr`, of an aligned word.
const CONTENTS: u8 = 5;

/// A jump, a call or a conditional branch. That starts out short where it stays inside the routine.
pub(super) fn branch(word: Word, target: Target) -> Reference {
    let mut reference = Reference { target, form: DIRECT, size: 4, data: [word.placeless().0, 0] };
    if !matches!(target, Target::Label(_)) {
        widen(&mut reference);
    }
    reference
}

/// A jump on which an indirect call may land.
pub(super) fn marked_jump(target: Target) -> Reference {
    Reference { target, form: MARKED_JUMP, size: 8, data: [B.0, 0] }
}

/// Puts the page of `target + addend` in `register`.
pub(super) fn page(register: Reg, target: Target, addend: i32) -> Reference {
    Reference { target, form: PAGE_ONLY, size: 4, data: [ADRP.with(D, register).0, addend as u32] }
}

/// Puts that address there.
pub(super) fn address(register: Reg, target: Target, addend: i32) -> Reference {
    Reference { form: ADDRESS, size: 8, ..page(register, target, addend) }
}

/// Puts `number` there, from read-only memory.
pub(super) fn pooled(register: Reg, number: i64) -> Reference {
    Reference { form: CONTENTS, size: 8, ..page(register, Target::Constant(number), 0) }
}

pub(super) fn fill(reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
    let Some(words) = words(reference, placement) else { return false };
    for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.0.to_le_bytes();
    }
    true
}

fn words(reference: &Reference, Placement { at, target }: Placement) -> Option<SmallVec<[Word; 2]>> {
    let (word, target) = (Word(reference.data[0]), target.offset((reference.data[1] as i32).into()));
    let (distance, within_page, register) = ((target - at) as i64, target.0 as i64 & (PAGE - 1), word.or_stack(D));
    let page = || word.with_distance((target.0 as i64 & -PAGE).wrapping_sub(at.0 as i64 & -PAGE));
    Some(match reference.form {
        DIRECT => smallvec![word.with_distance(distance)?],
        VIA_JUMP => smallvec![word.inverted().with_distance(8)?, B.with_distance(distance.wrapping_sub(4))?],
        MARKED_JUMP => smallvec![BTI_C, B.with_distance(distance.wrapping_sub(4))?],
        PAGE_ONLY => smallvec![page()?],
        ADDRESS => smallvec![page()?, encode::add_number(register, register, within_page)?],
        _ => smallvec![page()?, encode::load(register, register, within_page)],
    })
}

pub(super) fn is_relative(reference: &Reference) -> bool {
    reference.form < PAGE_ONLY
}

pub(super) fn widen(reference: &mut Reference) -> bool {
    let is_conditional = !matches!(Word(reference.data[0]).relative(), Some(Relative::Jump | Relative::Call));
    let can_grow = reference.form == DIRECT && is_conditional;
    if can_grow {
        (reference.form, reference.size) = (VIA_JUMP, 8);
    }
    can_grow
}
