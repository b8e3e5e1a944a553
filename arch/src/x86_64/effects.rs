//! The few instructions that compilers use to compute the targets of jumps, as [`Effect`]s.

use iced_x86::{ConditionCode, Instruction as Iced, Mnemonic, OpKind, Register};

use super::abi::{self, CARRY, RAX, RSP};
use crate::{Effect, Expression, Reg, Relation, Sum};

pub(super) fn of(iced: &Iced) -> Option<Effect> {
    use Mnemonic::*;
    if iced.is_jcc_short_or_near() {
        return relation(iced.condition_code()).map(|relation| Effect::BranchIf(CARRY, relation));
    }
    let immediate = iced.try_immediate(1).ok().map(|number| match iced.op1_kind() {
        OpKind::Immediate8to32 | OpKind::Immediate32 => u64::from(number as u32),
        _ => number,
    });
    match iced.mnemonic() {
        Jmp | Call => return operand(iced, 0, false).map(Effect::Transfer),
        Cmp => return Some(Effect::Compare { result: CARRY, left: operand(iced, 0, false)?, right: immediate? }),
        Push | Pop if iced.op0_register() != Register::RSP => {
            return Some(Effect::Assign(RSP, Expression::Sum(Sum::offset(RSP, iced.stack_pointer_increment().into()))));
        }
        Leave => return Some(Effect::Assign(RSP, Expression::Sum(Sum::offset(abi::RBP, 8)))),
        Cdqe => return Some(Effect::Assign(RAX, Expression::Extend { source: RAX, size: 4, signed: true })),
        _ => {}
    }
    let destination = general(iced.op0_register()).filter(|_| iced.op0_register().size() >= 4)?;
    let is_wide = iced.op0_register().size() == 8;
    let value = match (iced.mnemonic(), immediate) {
        (Mov, Some(number)) => Expression::Sum(Sum::constant(number as i64)),
        (Mov | Movzx, None) => operand(iced, 1, false)?,
        (Movsx | Movsxd, _) if is_wide => operand(iced, 1, true)?,
        (Lea, _) if is_wide => Expression::Sum(address(iced)?),
        (Add, Some(number)) if is_wide => Expression::Sum(Sum::offset(destination, number as i64)),
        (Sub, Some(number)) if destination == RSP => Expression::Sum(Sum::offset(RSP, (number as i64).wrapping_neg())),
        (Add, None) if is_wide => Expression::Sum(Sum::pair(destination, general(iced.op1_register())?)),
        (Inc, _) if is_wide => Expression::Sum(Sum::offset(destination, 1)),
        (Shl, Some(shift @ 1..=3)) if is_wide => Expression::Sum(Sum::scaled(destination, 1 << shift)),
        (And, Some(mask)) => Expression::And(destination, mask),
        (Xor, _) if iced.op0_register() == iced.op1_register() => Expression::Sum(Sum::constant(0)),
        _ => return None,
    };
    Some(Effect::Assign(destination, value))
}

fn relation(condition: ConditionCode) -> Option<Relation> {
    match condition {
        ConditionCode::b => Some(Relation::Below),
        ConditionCode::be => Some(Relation::AtMost),
        ConditionCode::a => Some(Relation::Above),
        ConditionCode::ae => Some(Relation::AtLeast),
        _ => None,
    }
}

/// The general register whose low bytes `register` is.
fn general(register: Register) -> Option<Reg> {
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    abi::from_iced(register).filter(|_| register.is_gpr() && !is_high_byte)
}

fn operand(iced: &Iced, operand: u32, signed: bool) -> Option<Expression> {
    match iced.op_kind(operand) {
        OpKind::Register => {
            let (source, size) = (general(iced.op_register(operand))?, iced.op_register(operand).size() as u8);
            Some(if size == 8 {
                Expression::Sum(Sum::offset(source, 0))
            } else {
                Expression::Extend { source, size, signed }
            })
        }
        OpKind::Memory => Some(Expression::Load { at: address(iced)?, size: iced.memory_size().size() as u8, signed }),
        _ => None,
    }
}

/// The address of the memory operand, unless a segment base or 32-bit addressing takes part.
pub(super) fn address(iced: &Iced) -> Option<Sum> {
    let (base, index) = (iced.memory_base(), iced.memory_index());
    if matches!(iced.segment_prefix(), Register::FS | Register::GS) || base.is_gpr32() || index.is_gpr32() {
        return None;
    }
    let (scale, offset) = (iced.memory_index_scale() as u8, iced.memory_displacement64() as i64);
    Some(Sum { base: general(base), index: general(index), scale, offset })
}
