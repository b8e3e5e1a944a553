//! The fields of an instruction, and the few classes that depend on where they stand.

use super::abi::{PAGE, SP};
use crate::fixed_width::{fits, sign_extend};
use crate::{Addr, Reg};

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Word(pub(super) u32);

/// Where a field that names a general register starts.
#[derive(Clone, Copy)]
pub(super) enum Field {
    /// The destination, or what is loaded, stored or tested.
    D = 0,
    /// The first operand, or the base of an address.
    N = 5,
    /// A third operand, or the second register of a pair.
    A = 10,
    /// The second operand, an index, or the status of an exclusive store.
    M = 16,
}

/// The instructions that hold a distance from themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relative {
    /// `b`
    Jump,
    /// `bl`
    Call,
    /// `b.cond`
    OnFlags,
    /// `cbz` and `cbnz`
    OnZero,
    /// `tbz` and `tbnz`
    OnBit,
    /// `adr`
    Address,
    /// `adrp`
    Page,
    /// `ldr`, `ldrsw` or `prfm` of a label.
    Literal,
}

impl Word {
    /// The word with this index in `code`.
    pub(super) fn at(code: &[u8], index: usize) -> Option<Self> {
        code.as_chunks().0.get(index).map(|&bytes| Self(u32::from_le_bytes(bytes)))
    }

    /// The first word of an instruction that was decoded from `code`.
    pub(super) fn first(code: &[u8]) -> Self {
        Self::at(code, 0).expect("the instruction was decoded from these bytes")
    }

    /// The bits from `high` down to `low`, as the manual writes them.
    pub(super) const fn bits(self, high: u32, low: u32) -> u32 {
        self.0 >> low & u32::MAX >> (31 - high + low)
    }

    pub(super) const fn bit(self, position: u32) -> bool {
        self.0 >> position & 1 != 0
    }

    pub(super) const fn signed(self, high: u32, low: u32) -> i64 {
        sign_extend(self.bits(high, low), high - low + 1)
    }

    #[must_use]
    pub(super) const fn with_bits(self, high: u32, low: u32, value: u32) -> Self {
        let mask = u32::MAX >> (31 - high + low) << low;
        Self(self.0 & !mask | value << low & mask)
    }

    /// Whether it works on 64 bits, in the classes that have both widths.
    pub(super) const fn is_wide(self) -> bool {
        self.bit(31)
    }

    /// The register in a field where 31 is the stack pointer.
    pub(super) const fn or_stack(self, field: Field) -> Reg {
        Reg((self.0 >> field as u32 & 31) as u8)
    }

    /// The register in a field where 31 is zero.
    pub(super) fn register(self, field: Field) -> Option<Reg> {
        Some(self.or_stack(field)).filter(|&register| register != SP)
    }

    #[must_use]
    pub(super) const fn with(self, field: Field, register: Reg) -> Self {
        self.with_bits(field as u32 + 4, field as u32, register.0 as u32)
    }

    #[must_use]
    pub(super) const fn with_registers(self, d: Reg, n: Reg, m: Reg) -> Self {
        self.with(Field::D, d).with(Field::N, n).with(Field::M, m)
    }

    pub(super) fn relative(self) -> Option<Relative> {
        Some(match self.bits(31, 24) {
            0x14..=0x17 => Relative::Jump,
            0x94..=0x97 => Relative::Call,
            0x54 => Relative::OnFlags,
            0x34 | 0x35 | 0xb4 | 0xb5 => Relative::OnZero,
            0x36 | 0x37 | 0xb6 | 0xb7 => Relative::OnBit,
            0x10 | 0x30 | 0x50 | 0x70 => Relative::Address,
            0x90 | 0xb0 | 0xd0 | 0xf0 => Relative::Page,
            0x18 | 0x58 | 0x98 | 0xd8 | 0x1c | 0x5c | 0x9c => Relative::Literal,
            _ => return None,
        })
    }

    /// The address that it names if it stands at `address`.
    pub(super) fn target(self, address: Addr) -> Option<Addr> {
        let split = || self.signed(23, 5) << 2 | i64::from(self.bits(30, 29));
        Some(match self.relative()? {
            Relative::Jump | Relative::Call => address.offset(4 * self.signed(25, 0)),
            Relative::OnFlags | Relative::OnZero | Relative::Literal => address.offset(4 * self.signed(23, 5)),
            Relative::OnBit => address.offset(4 * self.signed(18, 5)),
            Relative::Address => address.offset(split()),
            Relative::Page => Addr(address.0 & -PAGE as u64).offset(PAGE * split()),
        })
    }

    /// The same instruction with another distance, in bytes, if that fits.
    pub(super) fn with_distance(self, distance: i64) -> Option<Self> {
        let in_words = |high: u32, low: u32| {
            let is_held = distance % 4 == 0 && fits(distance / 4, high - low + 1);
            is_held.then(|| self.with_bits(high, low, (distance / 4) as u32))
        };
        let split = |number: i64| {
            fits(number, 21).then(|| self.with_bits(23, 5, (number >> 2) as u32).with_bits(30, 29, number as u32))
        };
        match self.relative()? {
            Relative::Jump | Relative::Call => in_words(25, 0),
            Relative::OnFlags | Relative::OnZero | Relative::Literal => in_words(23, 5),
            Relative::OnBit => in_words(18, 5),
            Relative::Address => split(distance),
            Relative::Page => split(distance / PAGE),
        }
    }

    /// The same without its distance, if it has one.
    #[must_use]
    pub(super) fn placeless(self) -> Self {
        self.with_distance(0).unwrap_or(self)
    }

    /// The conditional branch that is taken when this one is not.
    #[must_use]
    pub(super) fn inverted(self) -> Self {
        Self(self.0 ^ if self.relative() == Some(Relative::OnFlags) { 1 } else { 1 << 24 })
    }

    /// The mask of a logical instruction: a rotated run of ones, repeated to fill the register.
    pub(super) fn mask(self) -> Option<u64> {
        let size = 1u32 << (self.bits(22, 22) << 6 | !self.bits(15, 10) & 63).checked_ilog2()?;
        let (ones, rotation) = ((self.bits(15, 10) & (size - 1)) + 1, self.bits(21, 16) & (size - 1));
        if ones == size || size == 64 && !self.is_wide() {
            return None;
        }
        let repeated = ((1u64 << ones) - 1) * (u64::MAX / (u64::MAX >> (64 - size)));
        Some(repeated.rotate_right(rotation) & if self.is_wide() { u64::MAX } else { u32::MAX.into() })
    }
}
