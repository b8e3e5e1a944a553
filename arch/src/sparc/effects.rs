//! The few instructions that compilers use to compute addresses and the targets of jumps, as [`Effect`]s.

use smallvec::SmallVec;

use super::abi::{CODES, G0, O7};
use super::decode::PcRead;
use super::encode::*;
use super::word::{ALWAYS, Word};
use super::{Sparc, uses};
use crate::{DelaySlot, Effect, Expression, Flow, Instruction, Reg, Relation, Sum, Traits};

pub(super) fn of(isa: &Sparc, instruction: &Instruction, code: &[u8]) -> SmallVec<[Effect; 2]> {
    let Some(first) = Word::at(code, 0) else { return SmallVec::new() };
    let last = if instruction.slot == DelaySlot::None { first } else { Word::at(code, 1).unwrap_or(NOP) };
    let here = instruction.address.0 as i64;
    let own = match (instruction.flow, isa.pc_read(first, instruction.address)) {
        (Flow::IndirectJump | Flow::IndirectCall, _) => Some(Effect::Transfer(Expression::Sum(first.sum()))),
        // If the slot sets the codes, it is for a later branch.
        (Flow::Branch(_), _) if !instruction.writes.contains(CODES) => test(first),
        (Flow::Next, Some(PcRead::Into(register))) => Some(constant(register, here)),
        (Flow::Next, Some(PcRead::Call(None))) => Some(constant(O7, here)),
        (Flow::Next, Some(PcRead::Call(Some(sum)))) => match before_thunk(isa, last, sum) {
            Some(before) => Some(Effect::Assign(sum, Expression::Sum(Sum { offset: before.offset + here, ..before }))),
            None => return SmallVec::new(),
        },
        _ => None,
    };
    // Effects speak of the registers before the instruction, by the names that they have there.
    let is_stale = instruction.traits.intersects(Traits::RENAMES)
        || match own {
            Some(Effect::Assign(register, _)) => last.rd() == register || last.operands().contains(O7),
            _ => false,
        };
    own.into_iter().chain(operation(isa, last).filter(|_| !is_stale)).collect()
}

fn constant(register: Reg, value: i64) -> Effect {
    Effect::Assign(register, Expression::Sum(Sum::constant(value)))
}

/// What `register` holds after the `slot` of a thunk's call.
fn before_thunk(isa: &Sparc, slot: Word, register: Reg) -> Option<Sum> {
    if !uses::of(slot)?.writes.contains(register) {
        return Some(Sum::offset(register, 0));
    }
    match operation(isa, slot).filter(|_| !slot.operands().contains(O7))? {
        Effect::Assign(_, Expression::Sum(sum)) => Some(sum),
        // The `%lo` that goes with a `sethi`.
        Effect::Assign(_, Expression::Or(high, low @ 0..1024)) => Some(Sum::offset(high, low as i64)),
        _ => None,
    }
}

fn test(branch: Word) -> Option<Effect> {
    let condition = branch.condition().filter(|_| branch.tested().contains(CODES))?;
    let relation = match condition & !ALWAYS {
        AT_MOST => Relation::AtMost,
        BELOW => Relation::Below,
        _ => return None,
    };
    Some(Effect::BranchIf(CODES, if condition & ALWAYS == 0 { relation } else { relation.negated() }))
}

pub(super) fn operation(isa: &Sparc, word: Word) -> Option<Effect> {
    if let Some(high) = word.high_constant() {
        let value = if isa.is_wide() { high.into() } else { (high as i32).into() };
        return (word.rd() != G0).then(|| constant(word.rd(), value));
    }
    let (opcode, first) = (word.opcode()?, word.rs1());
    let value = match (opcode, word.source()) {
        (SUBCC, Source::Immediate(limit @ 0..)) if word.rd() == G0 && first != G0 => {
            let left = Expression::Sum(Sum::offset(first, 0));
            return Some(Effect::Compare { result: CODES, left, right: limit as u64 });
        }
        (ADD, _) | (OR, Source::Immediate(0)) => Expression::Sum(word.sum()),
        (OR, _) if first == G0 => Expression::Sum(word.sum()),
        (MEMORY..=LDX, _) if opcode & 7 < 3 || opcode == LDX => {
            let size = uses::access(word)?.size as u8;
            Expression::Load { at: word.sum(), size, signed: opcode & 8 != 0 && size < 8 }
        }
        _ if first == G0 => return None,
        (SUB, Source::Immediate(number)) => Expression::Sum(Sum::offset(first, (-number).into())),
        (SUB, Source::Register(second)) => Expression::Difference(first, second),
        (AND, Source::Immediate(mask)) => Expression::And(first, mask as u64),
        (OR, Source::Immediate(bits)) => Expression::Or(first, bits as u64),
        (XOR, Source::Immediate(bits)) => Expression::Xor(first, bits as u64),
        (SLL, Source::Immediate(bits)) if bits & 63 <= 3 => Expression::Sum(Sum::scaled(first, 1 << (bits & 63))),
        (SRL | SRA, Source::Immediate(0)) => Expression::Extend { source: first, size: 4, signed: opcode == SRA },
        _ => return None,
    };
    (word.rd() != G0).then_some(Effect::Assign(word.rd(), value))
}
