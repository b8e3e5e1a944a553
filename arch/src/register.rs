//! Registers and sets of them. Each back end numbers its registers and flags from 0 to 63.

use std::{fmt, ops};

/// A register or a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u8);

/// A set of registers and flags.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RegSet(pub u64);

impl RegSet {
    /// No register.
    pub const NONE: Self = Self(0);
    /// Every register.
    pub const ALL: Self = Self(u64::MAX);

    /// The set of these registers.
    pub const fn of(registers: &[Reg]) -> Self {
        let (mut bits, mut index) = (0, 0);
        while index < registers.len() {
            bits |= 1 << registers[index].0;
            index += 1;
        }
        Self(bits)
    }

    /// The registers numbered `first` to `last`, both included.
    pub const fn range(first: u8, last: u8) -> Self {
        Self((u64::MAX >> (63 - last)) & (u64::MAX << first))
    }

    /// The union, for constants.
    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The difference, for constants.
    #[must_use]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether `register` is a member.
    pub const fn contains(self, register: Reg) -> bool {
        self.0 >> register.0 & 1 != 0
    }

    /// Whether there is no member.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether the sets share a member.
    pub const fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The members, lowest number first.
    pub fn iter(self) -> Members {
        Members(self)
    }

    /// The number of members.
    pub const fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The member with the lowest number.
    pub fn first(self) -> Option<Reg> {
        (!self.is_empty()).then(|| Reg(self.0.trailing_zeros() as u8))
    }

    /// The member with the highest number.
    pub fn last(self) -> Option<Reg> {
        self.0.checked_ilog2().map(|number| Reg(number as u8))
    }
}

/// The members of a [`RegSet`].
#[derive(Clone, Debug)]
pub struct Members(RegSet);

impl Iterator for Members {
    type Item = Reg;

    fn next(&mut self) -> Option<Reg> {
        self.0.first().inspect(|&register| self.0 -= register)
    }
}

impl DoubleEndedIterator for Members {
    fn next_back(&mut self) -> Option<Reg> {
        self.0.last().inspect(|&register| self.0 -= register)
    }
}

impl From<Reg> for RegSet {
    fn from(register: Reg) -> Self {
        Self(1 << register.0)
    }
}

impl FromIterator<Reg> for RegSet {
    fn from_iter<I: IntoIterator<Item = Reg>>(registers: I) -> Self {
        registers.into_iter().fold(Self::NONE, |set, register| set | register)
    }
}

macro_rules! set_operator {
    ($operator:ident $method:ident, $assign:ident $assign_method:ident, |$a:ident, $b:ident| $bits:expr) => {
        impl<T: Into<RegSet>> ops::$operator<T> for RegSet {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                let ($a, $b) = (self.0, other.into().0);
                Self($bits)
            }
        }

        impl<T: Into<RegSet>> ops::$assign<T> for RegSet {
            fn $assign_method(&mut self, other: T) {
                *self = ops::$operator::$method(*self, other);
            }
        }
    };
}

set_operator!(BitOr bitor, BitOrAssign bitor_assign, |a, b| a | b);
set_operator!(BitAnd bitand, BitAndAssign bitand_assign, |a, b| a & b);
set_operator!(Sub sub, SubAssign sub_assign, |a, b| a & !b);

impl ops::Not for RegSet {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl fmt::Debug for RegSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|register| register.0)).finish()
    }
}
