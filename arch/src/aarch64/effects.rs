//! The instructions that compute addresses, indices and the targets of jumps, as [`Effect`]s.

use smallvec::{SmallVec, smallvec};

use super::abi::FLAGS;
use super::encode::{self, BLR, BR, RET};
use super::memory::{self, Memory};
use super::word::Field::{D, M, N};
use super::word::{Relative, Word};
use crate::{Addr, Effect, Expression, Reg, Relation, Sum};

pub(super) fn of(word: Word, address: Addr) -> SmallVec<[Effect; 2]> {
    if let Some(memory) = memory::of(word) {
        return of_access(word, memory, address);
    }
    let effect = match word.relative() {
        Some(Relative::Address | Relative::Page) => {
            word.target(address).and_then(|target| assign(word.register(D), Sum::constant(target.0 as i64)))
        }
        Some(Relative::OnFlags) => encode::relation(word.bits(3, 0)).map(|it: Relation| Effect::BranchIf(FLAGS, it)),
        Some(_) => None,
        None if [BR, BLR, RET].contains(&word.with_bits(9, 5, 0)) => {
            word.register(N).map(|target| Effect::Transfer(Expression::Sum(Sum::offset(target, 0))))
        }
        None => match word.bits(28, 23) {
            0b10_0010 => return with_number(word),
            0b10_0100 => masking(word),
            0b10_0101 => constant(word),
            0b10_0110 => bit_field(word),
            0b01_0100 => copy(word),
            0b01_0110 => addition(word),
            _ => None,
        },
    };
    effect.into_iter().collect()
}

fn assign(register: Option<Reg>, sum: Sum) -> Option<Effect> {
    Some(Effect::Assign(register?, Expression::Sum(sum)))
}

/// As much of `source` as the instruction works on.
fn operand(word: Word, source: Reg) -> Expression {
    match word.is_wide() {
        true => Expression::Sum(Sum::offset(source, 0)),
        false => Expression::Extend { source, size: 4, signed: false },
    }
}

/// What changes the base comes last, for those who take the effects one by one.
fn of_access(word: Word, memory: Memory, address: Addr) -> SmallVec<[Effect; 2]> {
    let mut effects = SmallVec::new();
    let Some(mut at) = memory.access.at else { return effects };
    if at.base.is_none() {
        at.offset = address.offset(at.offset).0 as i64;
    }
    let size = (memory.access.size / if memory.moved[1].is_some() { 2 } else { 1 }) as u8;
    for register in memory.moved.into_iter().flatten() {
        if memory.access.loads {
            effects.push(Effect::Assign(register, Expression::Load { at, size, signed: memory.signed }));
        } else if size == 8 {
            effects.push(Effect::Store(at, register));
        }
        at.offset = at.offset.wrapping_add(size.into());
    }
    if memory.moved[0] == at.base {
        effects.reverse();
    }
    let base = word.or_stack(N);
    effects.extend(memory.step.and_then(|step| assign(Some(base), Sum::offset(base, step))));
    effects
}

/// `add`, `sub` and `cmp`
fn with_number(word: Word) -> SmallVec<[Effect; 2]> {
    let (source, number) = (word.or_stack(N), i64::from(word.bits(21, 10)) << (12 * word.bits(22, 22)));
    let (subtracts, sets_flags) = (word.bit(30), word.bit(29));
    let mut effects = smallvec![];
    if subtracts && sets_flags {
        effects.push(Effect::Compare { result: FLAGS, left: operand(word, source), right: number as u64 });
    }
    if word.is_wide() {
        let destination = if sets_flags { word.register(D) } else { Some(word.or_stack(D)) };
        effects.extend(assign(destination, Sum::offset(source, if subtracts { -number } else { number })));
    }
    effects
}

fn masking(word: Word) -> Option<Effect> {
    let (mask, destination) = (word.mask()?, word.register(D)?);
    let value = match (word.bits(30, 29), word.register(N)) {
        (0 | 3, Some(source)) => Expression::And(source, mask),
        (1, None) => Expression::Sum(Sum::constant(mask as i64)),
        (1, Some(source)) if word.is_wide() => Expression::Or(source, mask),
        (2, Some(source)) if word.is_wide() => Expression::Xor(source, mask),
        _ => return None,
    };
    Some(Effect::Assign(destination, value))
}

/// `movn` and `movz`
fn constant(word: Word) -> Option<Effect> {
    let shifted = u64::from(word.bits(20, 5)) << (16 * word.bits(22, 21));
    let number = match word.bits(30, 29) {
        0 if word.is_wide() => !shifted,
        0 => (!shifted as u32).into(),
        2 => shifted,
        _ => return None,
    };
    assign(word.register(D), Sum::constant(number as i64))
}

/// The extensions and the short shifts to the left.
fn bit_field(word: Word) -> Option<Effect> {
    let (source, signed) = (word.register(N)?, word.bits(30, 29) == 0);
    if word.bits(30, 29) == 1 || signed && !word.is_wide() {
        return None;
    }
    let value = match (word.bits(21, 16), word.bits(15, 10)) {
        (0, top @ (7 | 15 | 31)) => Expression::Extend { source, size: (top as u8 + 1) / 8, signed },
        (0, top @ 0..63) if !signed => Expression::And(source, (2 << top) - 1),
        (rotation @ 61..=63, top) if top + 1 == rotation => Expression::Sum(Sum::scaled(source, 1 << (64 - rotation))),
        _ => return None,
    };
    Some(Effect::Assign(word.register(D)?, value))
}

/// `orr` with zero, which is written `mov`.
fn copy(word: Word) -> Option<Effect> {
    let is_copy = word.bits(30, 21) == 0b01_0101_0000 && word.bits(15, 10) == 0 && word.register(N).is_none();
    let value = word.register(M).map_or(Expression::Sum(Sum::constant(0)), |source| operand(word, source));
    Some(Effect::Assign(word.register(D).filter(|_| is_copy)?, value))
}

/// `add` and `sub` of two registers.
fn addition(word: Word) -> Option<Effect> {
    let index = word.register(M).filter(|_| word.is_wide() && !word.bit(22))?;
    let (destination, base, shift, size) = match word.bit(21) {
        true if word.bit(29) => (word.register(D)?, word.or_stack(N), word.bits(12, 10), 1 << word.bits(14, 13)),
        true => (word.or_stack(D), word.or_stack(N), word.bits(12, 10), 1 << word.bits(14, 13)),
        false => (word.register(D)?, word.register(N)?, word.bits(15, 10), 8),
    };
    let value = match (word.bit(30), size, shift) {
        (true, 8, 0) => Expression::Difference(base, index),
        (false, 8, 0..=4) => Expression::Sum(Sum { scale: 1 << shift, ..Sum::pair(base, index) }),
        (false, _, 0..=4) => Expression::Indexed { base, index, size, signed: word.bit(15), scale: 1 << shift },
        _ => return None,
    };
    Some(Effect::Assign(destination, value))
}
