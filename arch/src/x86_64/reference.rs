//! The holes in x86-64 code: branches that grow until they reach, and 32-bit fields.

use crate::assembler::{Placement, Reference, Target};

const SHORT_JUMP: u8 = 0;
const LONG_JUMP: u8 = 1;
const SHORT_BRANCH: u8 = 2;
const LONG_BRANCH: u8 = 3;
const RELATIVE: u8 = 4;
const ABSOLUTE: u8 = 5;

pub(super) fn short_jump(target: Target) -> Reference {
    Reference { target, form: SHORT_JUMP, size: 2, data: [0; 2] }
}

pub(super) fn long_jump(target: Target) -> Reference {
    Reference { target, form: LONG_JUMP, size: 5, data: [0; 2] }
}

/// A jump that starts out short where it stays inside the routine.
pub(super) fn jump(target: Target) -> Reference {
    if matches!(target, Target::Label(_)) { short_jump(target) } else { long_jump(target) }
}

/// A branch on `condition`, the low four bits of its opcode.
pub(super) fn branch(condition: u8, target: Target) -> Reference {
    let (form, size) = if matches!(target, Target::Label(_)) { (SHORT_BRANCH, 2) } else { (LONG_BRANCH, 6) };
    Reference { target, form, size, data: [condition.into(), 0] }
}

/// A field that holds `target + addend`, relative to the end of the field.
pub(super) fn relative(target: Target, addend: i32) -> Reference {
    Reference { target, form: RELATIVE, size: 4, data: [addend as u32, 0] }
}

/// A field that holds `target + addend`.
pub(super) fn absolute(target: Target, addend: i64) -> Reference {
    Reference { target, form: ABSOLUTE, size: 4, data: [addend as u32, (addend >> 32) as u32] }
}

pub(super) fn fill(reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
    let distance = (placement.target - placement.at).wrapping_sub(reference.size.into()) as i64;
    let [low, high] = reference.data;
    let condition = low as u8;
    let (opcode, value): (&[u8], i64) = match reference.form {
        SHORT_JUMP => (&[0xeb], distance),                    // jmp rel8
        LONG_JUMP => (&[0xe9], distance),                     // jmp rel32
        SHORT_BRANCH => (&[0x70 | condition], distance),      // jcc rel8
        LONG_BRANCH => (&[0x0f, 0x80 | condition], distance), // jcc rel32
        RELATIVE => (&[], distance.wrapping_add((low as i32).into())),
        _ => (&[], (placement.target + (u64::from(high) << 32 | u64::from(low))).0 as i64),
    };
    let (head, field) = out.split_at_mut(opcode.len());
    head.copy_from_slice(opcode);
    field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
    if field.len() == 1 { i8::try_from(value).is_ok() } else { i32::try_from(value).is_ok() }
}

pub(super) fn is_relative(reference: &Reference) -> bool {
    reference.form != ABSOLUTE
}

pub(super) fn widen(reference: &mut Reference) -> bool {
    (reference.form, reference.size) = match reference.form {
        SHORT_JUMP => (LONG_JUMP, 5),
        SHORT_BRANCH => (LONG_BRANCH, 6),
        _ => return false,
    };
    true
}
