//! What instructions compute, in just enough detail to follow addresses and indices back to their source.

use crate::Reg;
use crate::snippet::Extension;

/// `base + index * scale + offset`. The program counter is folded into `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum {
    /// Added as it is.
    pub base: Option<Reg>,
    /// Added `scale` times.
    pub index: Option<Reg>,
    /// At least 1.
    pub scale: u8,
    /// The constant part.
    pub offset: i64,
}

impl Sum {
    /// Just a number.
    pub const fn constant(offset: i64) -> Self {
        Self { base: None, index: None, scale: 1, offset }
    }

    /// A register plus a number.
    pub const fn offset(base: Reg, offset: i64) -> Self {
        Self { base: Some(base), ..Self::constant(offset) }
    }

    /// Two registers added.
    pub const fn pair(base: Reg, index: Reg) -> Self {
        Self { index: Some(index), ..Self::offset(base, 0) }
    }

    /// A multiple of a register.
    pub const fn scaled(index: Reg, scale: u8) -> Self {
        Self { index: Some(index), scale, ..Self::constant(0) }
    }
}

/// A value, in terms of the registers and memory before the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expression {
    /// A constant, a copy, an addition or a shift.
    Sum(Sum),
    /// An integer in memory.
    Load {
        /// Where.
        at: Sum,
        /// Its bytes.
        size: u8,
        /// Whether its sign is extended.
        signed: bool,
    },
    /// The low bytes of a register.
    Extend {
        /// The register.
        source: Reg,
        /// How many bytes.
        size: u8,
        /// Whether their sign is extended.
        signed: bool,
    },
    /// One register, and a multiple of the low bytes of another.
    Indexed {
        /// Added as it is.
        base: Reg,
        /// Extended, and added `scale` times.
        index: Reg,
        /// How many of its bytes count.
        size: u8,
        /// Whether their sign is extended.
        signed: bool,
        /// At least 1.
        scale: u8,
    },
    /// A register and a mask.
    And(Reg, u64),
    /// A register with these bits set.
    Or(Reg, u64),
    /// A register with these bits flipped.
    Xor(Reg, u64),
    /// One register less another.
    Difference(Reg, Reg),
}

/// How one unsigned number stands to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// `==`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Below,
    /// `<=`
    AtMost,
    /// `>`
    Above,
    /// `>=`
    AtLeast,
}

impl Relation {
    /// The relation that holds when this one does not.
    #[must_use]
    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Below => Self::AtLeast,
            Self::AtMost => Self::Above,
            Self::Above => Self::AtMost,
            Self::AtLeast => Self::Below,
        }
    }
}

/// One step of an instruction. A register that is written with no step to explain it gets an unknown value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The register gets the value.
    Assign(Reg, Expression),
    /// The whole register is written to memory there.
    Store(Sum, Reg),
    /// `result` tells how `left` stands to `right`.
    Compare {
        /// The flag or register that a branch then tests.
        result: Reg,
        /// What is compared.
        left: Expression,
        /// What it is compared with.
        right: u64,
    },
    /// The branch is taken if the comparison that left its result in this register found this relation.
    BranchIf(Reg, Relation),
    /// An indirect jump or call goes to this address.
    Transfer(Expression),
}

/// A read or write of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The address, where it is a plain sum of registers.
    pub at: Option<Sum>,
    /// Bytes accessed; zero where that varies.
    pub size: u16,
    /// The memory is read.
    pub loads: bool,
    /// The memory is written.
    pub stores: bool,
}

/// An [`Access`] as a snippet before its instruction finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    /// The access. If it repeats, its size is that of one repetition.
    pub access: Access,
    /// Its address is relative to the thread pointer.
    pub is_thread_local: bool,
    /// Its address is a link-time address, to which the load bias has to be added.
    pub is_in_file: bool,
    /// Holds the number of repetitions, or their limit.
    pub repeats: Option<Reg>,
    /// Only the low four bytes of its index count, extended in this way.
    pub narrow_index: Option<Extension>,
}

impl From<Access> for Reach {
    fn from(access: Access) -> Self {
        Self { access, is_thread_local: false, is_in_file: false, repeats: None, narrow_index: None }
    }
}
