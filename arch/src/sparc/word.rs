//! The fields of an instruction word.

use super::abi::{CODES, G0};
use super::encode::{MEMORY, Source};
use crate::fixed_width::{fits, sign_extend};
use crate::{Reg, RegSet, Sum};

/// The condition of `ba`. That of `bn` is zero, and this bit turns any condition into its opposite.
pub(super) const ALWAYS: u32 = 8;
pub(super) const ANNUL: u32 = 1 << 29;
pub(super) const PREDICT_TAKEN: u32 = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Word(pub(super) u32);

/// The instructions that hold the distance to their target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Branch {
    Call,
    /// On condition codes: V8's form, with 22 bits of distance.
    Plain,
    /// On condition codes: V9's form, with 19.
    Predicted,
    /// On a register, with 16.
    OnRegister,
    /// On a comparison of its own, with 10 bits and without a slot.
    Comparing,
}

impl Word {
    /// The word of this index in `code`.
    pub(super) fn at(code: &[u8], index: usize) -> Option<Self> {
        code.as_chunks().0.get(index).map(|&bytes| Self(u32::from_be_bytes(bytes)))
    }

    pub(super) const fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    /// The `op3` field of an instruction that has one, plus [`MEMORY`] for loads and stores.
    pub(super) fn opcode(self) -> Option<u32> {
        match self.0 >> 30 {
            2 => Some(self.bits(19, 6)),
            3 => Some(self.bits(19, 6) | MEMORY),
            _ => None,
        }
    }

    pub(super) fn is(self, opcode: u32) -> bool {
        self.opcode() == Some(opcode)
    }

    /// The `op2` field of a branch, `sethi` or `unimp`.
    fn minor(self) -> Option<u32> {
        (self.0 >> 30 == 0).then_some(self.bits(22, 3))
    }

    pub(super) fn is_unimp(self) -> bool {
        self.minor() == Some(0)
    }

    /// The constant of a `sethi`.
    pub(super) fn high_constant(self) -> Option<u32> {
        (self.minor() == Some(4)).then_some(self.0 << 10)
    }

    pub(super) fn rd(self) -> Reg {
        Reg(self.bits(25, 5) as u8)
    }

    pub(super) fn rs1(self) -> Reg {
        Reg(self.bits(14, 5) as u8)
    }

    pub(super) fn rs2(self) -> Reg {
        Reg(self.bits(0, 5) as u8)
    }

    /// The second operand, with `%g0` as the number zero.
    pub(super) fn source(self) -> Source {
        match (self.bits(13, 1), self.rs2()) {
            (0, G0) => Source::Immediate(0),
            (0, register) => Source::Register(register),
            _ => Source::Immediate(sign_extend(self.0, 13) as i32),
        }
    }

    /// The registers among the two operands.
    pub(super) fn operands(self) -> RegSet {
        match self.source() {
            Source::Register(second) => RegSet::of(&[self.rs1(), second]) - G0,
            Source::Immediate(_) => RegSet::from(self.rs1()) - G0,
        }
    }

    /// The two operands added.
    pub(super) fn sum(self) -> Sum {
        match (self.rs1(), self.source()) {
            (G0, Source::Immediate(number)) => Sum::constant(number.into()),
            (G0, Source::Register(register)) => Sum::offset(register, 0),
            (base, Source::Immediate(number)) => Sum::offset(base, number.into()),
            (base, Source::Register(index)) => Sum::pair(base, index),
        }
    }

    pub(super) fn branch(self) -> Option<Branch> {
        match self.minor() {
            Some(2 | 6) => Some(Branch::Plain),
            Some(1 | 5) => Some(Branch::Predicted),
            Some(3) if self.bits(28, 1) == 1 => (self.bits(25, 3) != 0).then_some(Branch::Comparing),
            Some(3) => (self.bits(25, 2) != 0).then_some(Branch::OnRegister),
            _ => (self.0 >> 30 == 1).then_some(Branch::Call),
        }
    }

    /// The condition of a branch on condition codes.
    pub(super) fn condition(self) -> Option<u32> {
        matches!(self.branch(), Some(Branch::Plain | Branch::Predicted)).then_some(self.bits(25, 4))
    }

    pub(super) fn annuls(self) -> bool {
        self.0 & ANNUL != 0 && !matches!(self.branch(), Some(Branch::Call | Branch::Comparing))
    }

    /// The tracked registers that a branch tests.
    pub(super) fn tested(self) -> RegSet {
        match (self.branch(), self.minor()) {
            (Some(Branch::OnRegister), _) => RegSet::from(self.rs1()) - G0,
            (Some(Branch::Comparing), _) => self.operands(),
            (_, Some(1 | 2)) if self.bits(25, 3) != 0 => CODES.into(),
            _ => RegSet::NONE,
        }
    }

    /// The conditional branch that is taken when this one is not.
    pub(super) fn inverted(self) -> Self {
        Self(match self.branch() {
            Some(Branch::Comparing) => self.0 ^ 1 << 29,
            Some(Branch::OnRegister) => self.0 ^ 1 << 27 ^ PREDICT_TAKEN,
            Some(Branch::Predicted) => self.0 ^ ALWAYS << 25 ^ PREDICT_TAKEN,
            _ => self.0 ^ ALWAYS << 25,
        })
    }

    /// Bytes from a branch to its target.
    pub(super) fn distance(self) -> i64 {
        let [(low, low_bits), (high, high_bits)] = self.distance_fields();
        4 * sign_extend(self.bits(high, high_bits) << low_bits | self.bits(low, low_bits), low_bits + high_bits)
    }

    /// The branch with a target that is this many bytes away, if it reaches.
    pub(super) fn with_distance(self, bytes: i64) -> Option<Self> {
        let [(low, low_bits), (high, high_bits)] = self.distance_fields();
        let put = |word: u32, lowest: u32, count: u32, value: i64| {
            let mask = (1 << count) - 1;
            word & !(mask << lowest) | (value as u32 & mask) << lowest
        };
        let word = put(put(self.0, low, low_bits, bytes / 4), high, high_bits, (bytes / 4) >> low_bits);
        fits(bytes / 4, low_bits + high_bits).then_some(Self(word))
    }

    /// The lowest bit and the width of the low and the high part of a branch's distance.
    fn distance_fields(self) -> [(u32, u32); 2] {
        match self.branch() {
            Some(Branch::Call) => [(0, 30), (0, 0)],
            Some(Branch::Predicted) => [(0, 19), (0, 0)],
            Some(Branch::OnRegister) => [(0, 14), (20, 2)],
            Some(Branch::Comparing) => [(5, 8), (19, 2)],
            Some(Branch::Plain) | None => [(0, 22), (0, 0)],
        }
    }
}
