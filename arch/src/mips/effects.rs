//! The instructions that compilers use to compute addresses and the targets of jumps, as [`Effect`]s.

use super::Mips;
use super::abi::{GP, RA, ZERO};
use super::decode::access;
use super::encode::{Word, function, op};
use crate::{Effect, Expression, Flow, Instruction, Reg, Relation, Sum};

/// `a + b + offset`, where `$0` counts as no register.
pub(super) fn sum(a: Reg, b: Reg, offset: i64) -> Sum {
    let mut registers = [a, b].into_iter().filter(|&register| register != ZERO);
    Sum { base: registers.next(), index: registers.next(), scale: 1, offset }
}

/// What the first word of `instruction` does, which has a slot.
pub(super) fn of_transfer(instruction: &Instruction, word: Word) -> Option<Effect> {
    let tests_for_zero = word.rt() == ZERO && word.rs() != ZERO;
    match (instruction.flow, word.opcode()) {
        (Flow::Next, _) => Some(Effect::Assign(RA, Expression::Sum(Sum::constant(instruction.end().0 as i64)))),
        (Flow::IndirectJump | Flow::IndirectCall | Flow::Return, _) => {
            Some(Effect::Transfer(Expression::Sum(sum(word.rs(), ZERO, 0))))
        }
        // `sltiu` leaves a one for "below".
        (Flow::Branch(_), op::BEQ | op::BEQL) if tests_for_zero => Some(Effect::BranchIf(word.rs(), Relation::AtLeast)),
        (Flow::Branch(_), op::BNE | op::BNEL) if tests_for_zero => Some(Effect::BranchIf(word.rs(), Relation::Below)),
        _ => None,
    }
}

/// What `word` does, which is no branch.
pub(super) fn of(mips: Mips, word: Word) -> Option<Effect> {
    let (rs, rt, immediate) = (word.rs(), word.rt(), word.immediate());
    let unsigned = i64::from(immediate as u16);
    let (result, value) = match word.opcode() {
        op::SPECIAL => (word.rd(), special(mips, word)?),
        op::SLTIU if immediate >= 0 && rt != ZERO => {
            return Some(Effect::Compare {
                result: rt,
                left: Expression::Sum(sum(rs, ZERO, 0)),
                right: immediate as u64,
            });
        }
        opcode if opcode == mips.by_width(op::SW, op::SD) && rt != ZERO => {
            return Some(Effect::Store(access(word)?.at?, rt));
        }
        op::LUI => (rt, Expression::Sum(Sum::constant(immediate << 16))),
        // On a 64-bit machine it wraps at 32 bits, which `lui $gp, hi; addiu $gp, lo; daddu $gp, $ra` stays clear of.
        op::ADDIU if !mips.wide || rs == ZERO || rs == GP => (rt, Expression::Sum(sum(rs, ZERO, immediate))),
        op::DADDIU => (rt, Expression::Sum(sum(rs, ZERO, immediate))),
        op::ORI if rs == ZERO => (rt, Expression::Sum(Sum::constant(unsigned))),
        op::ANDI if unsigned == 0xff => (rt, Expression::Extend { source: rs, size: 1, signed: false }),
        op::ANDI if unsigned == 0xffff => (rt, Expression::Extend { source: rs, size: 2, signed: false }),
        op::ANDI => (rt, Expression::And(rs, unsigned as u64)),
        // dext from bit 0
        op::SPECIAL3 if word.function() == 3 && word.shift() == 0 && word.rd().0 == 31 => {
            (rt, Expression::Extend { source: rs, size: 4, signed: false })
        }
        op::LB | op::LH | op::LW | op::LBU | op::LHU | op::LWU | op::LD => {
            let access = access(word)?;
            let signed = i64::from(access.size) < mips.width() && word.opcode() <= op::LW;
            (rt, Expression::Load { at: access.at?, size: access.size as u8, signed })
        }
        _ => return None,
    };
    (result != ZERO).then_some(Effect::Assign(result, value))
}

fn special(mips: Mips, word: Word) -> Option<Expression> {
    let (rs, rt) = (word.rs(), word.rt());
    let scaled = || Expression::Sum(Sum::scaled(rt, 1 << word.shift()));
    Some(match (word.function(), word.shift()) {
        (function::ADD | function::ADDU, _) if !mips.wide => Expression::Sum(sum(rs, rt, 0)),
        (function::DADD | function::DADDU, _) => Expression::Sum(sum(rs, rt, 0)),
        (function::OR, _) if rs == ZERO || rt == ZERO => Expression::Sum(sum(rs, rt, 0)),
        (function::SLL, 0) if mips.wide => Expression::Extend { source: rt, size: 4, signed: true },
        (function::SLL, 1..=3) if !mips.wide => scaled(),
        (function::DSLL, 1..=3) => scaled(),
        _ => return None,
    })
}
