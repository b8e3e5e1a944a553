//! Words at run time, and arithmetic on them.

use std::ops;

use eelrs_arch::Relation;
use eelrs_arch::snippet::{Arithmetic, Operand};

use super::Snippet;

/// A word that a [`Snippet`] will have when it runs.
///
/// The operators `+ - * & | ^` take another value or an integer, and wrap around. `<<` and `>>` take a number of bits,
/// and shift in zeros.
#[derive(Clone, Copy, Debug)]
pub struct Value<'s> {
    pub(super) snippet: &'s Snippet<'s>,
    /// A constant or a scratch register.
    pub(super) operand: Operand,
    pub(super) scope: usize,
}

/// A comparison of two [`Value`]s, for [`Snippet::when`] and [`Snippet::choose`]. `!` negates it.
#[derive(Clone, Copy, Debug)]
pub struct Condition<'s> {
    pub(super) left: Value<'s>,
    pub(super) relation: Relation,
    pub(super) right: Value<'s>,
}

/// A [`Value`] or an integer.
pub trait Input<'s>: Sealed<'s> {}

/// Keeps others from implementing [`Input`].
pub trait Sealed<'s> {
    fn value(self, snippet: &'s Snippet<'s>) -> Value<'s>;
}

impl<'s, T: Sealed<'s>> Input<'s> for T {}

impl<'s> Sealed<'s> for Value<'s> {
    fn value(self, _: &'s Snippet<'s>) -> Self {
        self
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl<'s> Sealed<'s> for $integer {
            fn value(self, snippet: &'s Snippet<'s>) -> Value<'s> {
                let unused = 64 - 8 * u32::from(snippet.abi().word);
                Value { snippet, operand: Operand::Constant((self as i64) << unused >> unused), scope: 0 }
            }
        }
    )*};
}
integers!(bool, i8, u8, i16, u16, i32, u32, i64, u64, isize, usize);

impl<'s> Value<'s> {
    /// `self == other`
    pub fn equals(self, other: impl Input<'s>) -> Condition<'s> {
        self.compare(Relation::Equal, other)
    }

    /// `self < other`, as unsigned numbers.
    pub fn is_below(self, other: impl Input<'s>) -> Condition<'s> {
        self.compare(Relation::Below, other)
    }

    /// `self < other`, as signed numbers.
    pub fn is_less(self, other: impl Input<'s>) -> Condition<'s> {
        let sign = 1u64 << (8 * self.snippet.abi().word - 1);
        (self ^ sign).is_below(other.value(self.snippet) ^ sign)
    }

    /// Its low `size` bytes as a signed number, as for an `int`: 1, 2, 4, or a word.
    pub fn sign_extend(self, size: usize) -> Self {
        let Some(size @ 1..=4) = self.snippet.narrow(size) else { return self };
        let sign = 1u64 << (8 * size - 1);
        ((self & (2 * sign - 1)) ^ sign) - sign
    }

    fn compare(self, relation: Relation, other: impl Input<'s>) -> Condition<'s> {
        Condition { left: self, relation, right: other.value(self.snippet) }
    }

    fn compute(self, operation: Arithmetic, other: impl Input<'s>) -> Self {
        let (left, right) = (self.snippet.local(self), self.snippet.operand(other));
        self.snippet.define(|code, result| code.compute(result, left, operation, right))
    }

    fn shift(self, operation: Arithmetic, bits: u32) -> Self {
        let fits = bits < 8 * u32::from(self.snippet.abi().word);
        self.snippet.require(fits, format_args!("a shift by {bits} bits is as wide as a word, or wider"));
        if bits == 0 { self } else { self.compute(operation, bits) }
    }
}

impl<'s, T: Input<'s>> ops::Add<T> for Value<'s> {
    type Output = Self;
    fn add(self, other: T) -> Self {
        let (left, right) = (self.snippet.operand(self), self.snippet.operand(other));
        self.snippet.define(|code, sum| code.add(sum, left, right))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $operation:ident),*) => {$(
        impl<'s, T: Input<'s>> ops::$operator<T> for Value<'s> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.compute(Arithmetic::$operation, other)
            }
        }
    )*};
}
operators!(Sub sub Subtract, Mul mul Multiply, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Shl<u32> for Value<'_> {
    type Output = Self;
    fn shl(self, bits: u32) -> Self {
        self.shift(Arithmetic::ShiftLeft, bits)
    }
}

impl ops::Shr<u32> for Value<'_> {
    type Output = Self;
    fn shr(self, bits: u32) -> Self {
        self.shift(Arithmetic::ShiftRight, bits)
    }
}

impl ops::Not for Condition<'_> {
    type Output = Self;
    fn not(self) -> Self {
        Self { relation: self.relation.negated(), ..self }
    }
}
