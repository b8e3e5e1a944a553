//! The instructions that the back end writes. All work on 64 bits unless they say otherwise.

use smallvec::SmallVec;

use super::abi::{PAGE, SP, ZERO};
use super::word::Field::{A, D, M, N};
use super::word::Word;
use crate::assembler::Assembler;
use crate::fixed_width::fits;
use crate::snippet::Extension;
use crate::{Reg, Relation};

pub(super) const NOP: Word = Word(0xd503_201f);
pub(super) const BTI_C: Word = Word(0xd503_245f);
pub(super) const BTI_J: Word = Word(0xd503_249f);
pub(super) const B: Word = Word(0x1400_0000);
pub(super) const BL: Word = Word(0x9400_0000);
pub(super) const BR: Word = Word(0xd61f_0000);
pub(super) const BLR: Word = Word(0xd63f_0000);
pub(super) const RET: Word = Word(0xd65f_0000);
pub(super) const CBZ: Word = Word(0xb400_0000);
pub(super) const CBNZ: Word = Word(0xb500_0000);
pub(super) const ADRP: Word = Word(0x9000_0000);

// With three registers.
pub(super) const ADD: Word = Word(0x8b00_0000);
pub(super) const ADDS: Word = Word(0xab00_0000);
pub(super) const SUB: Word = Word(0xcb00_0000);
pub(super) const SUBS: Word = Word(0xeb00_0000);
pub(super) const AND: Word = Word(0x8a00_0000);
pub(super) const ORR: Word = Word(0xaa00_0000);
pub(super) const EOR: Word = Word(0xca00_0000);
pub(super) const MUL: Word = Word(0x9b00_7c00);

/// The fields of `mrs` and `msr` that name a register.
pub(super) mod system_register {
    /// `nzcv`
    pub const FLAGS: u32 = 0xda10;
    /// `tpidr_el0`
    pub const THREAD_POINTER: u32 = 0xde82;
    /// `rndr`
    pub const RANDOM: u32 = 0xd920;
    /// `rndrrs`
    pub const RESEEDED_RANDOM: u32 = 0xd921;
}

const CONDITIONS: [(u32, Relation); 6] = [
    (0, Relation::Equal),
    (1, Relation::NotEqual),
    (2, Relation::AtLeast),
    (3, Relation::Below),
    (8, Relation::Above),
    (9, Relation::AtMost),
];

pub(super) fn put(out: &mut Assembler, word: Word) {
    out.bytes(&word.0.to_le_bytes());
}

/// What a branch on `condition` tests after a comparison.
pub(super) fn relation(condition: u32) -> Option<Relation> {
    CONDITIONS.iter().find(|known| known.0 == condition).map(|known| known.1)
}

/// `b.cond`
pub(super) fn branch_if(relation: Relation) -> Word {
    Word(0x5400_0000 | CONDITIONS.iter().find(|known| known.1 == relation).map_or(0, |known| known.0))
}

/// The same instruction on 32 bits.
pub(super) fn narrow(word: Word) -> Word {
    word.with_bits(31, 31, 0)
}

/// `mov`
pub(super) fn copy(to: Reg, from: Reg) -> Word {
    if from == SP { Word(0x9100_0000).with(D, to).with(N, SP) } else { ORR.with_registers(to, ZERO, from) }
}

/// `add` or `sub`, of `second << shift`. The first may be the stack pointer.
pub(super) fn combine(operation: Word, to: Reg, first: Reg, second: Reg, shift: u8) -> Word {
    const WHOLE_EXTENSION: u32 = 1 << 21 | 0b011 << 13; // uxtx
    let word = operation.with_registers(to, first, second).with_bits(12, 10, shift.into());
    if first == SP { Word(word.0 | WHOLE_EXTENSION) } else { word }
}

/// `add` or `sub` of a number, if one instruction can hold that. Either register may be the stack pointer.
pub(super) fn add_number(to: Reg, from: Reg, number: i64) -> Option<Word> {
    let (size, page) = (number.unsigned_abs(), PAGE as u64);
    let field = match size {
        _ if size < page => size,
        _ if size % page == 0 && size < page * page => size / page + page,
        _ => return None,
    };
    Some(
        Word(if number < 0 { 0xd100_0000 } else { 0x9100_0000 })
            .with_bits(22, 10, field as u32)
            .with(D, to)
            .with(N, from),
    )
}

/// `cmp` with a number.
pub(super) fn compare_number(register: Reg, number: i64) -> Option<Word> {
    add_number(ZERO, register, number).filter(|_| number >= 0).map(|add| add.with_bits(30, 29, 0b11))
}

/// `and`, `orr` or `eor` with a number, if that is a rotated run of ones, or a repetition of one.
pub(super) fn with_mask(operation: Word, to: Reg, from: Reg, mask: u64) -> Option<Word> {
    let size = [2, 4, 8, 16, 32, 64].into_iter().find(|&size| mask.rotate_right(size) == mask)?;
    let ones = (mask.count_ones() * size / 64).checked_sub(1)?;
    let start_of_run = (mask & !mask.rotate_left(1)).trailing_zeros();
    let word = Word(0x9200_0000 | operation.0 & 0x6000_0000).with(D, to).with(N, from);
    let word = word.with_bits(22, 22, size / 64).with_bits(15, 10, !(2 * size - 1) | ones);
    Some(word.with_bits(21, 16, (64 - start_of_run) % size)).filter(|word| word.mask() == Some(mask))
}

/// The shortest way to put `number` in a register.
pub(super) fn constant(to: Reg, number: i64) -> SmallVec<[Word; 4]> {
    const MOVN: Word = Word(0x9280_0000);
    const MOVZ: Word = Word(0xd280_0000);
    const MOVK: Word = Word(0xf280_0000);
    let quarters = [0, 1, 2, 3].map(|index| (number >> (16 * index)) as u16);
    let count = |filler: u16| quarters.iter().filter(|&&quarter| quarter == filler).count();
    let (first, filler) = if count(u16::MAX) > count(0) { (MOVN, u16::MAX) } else { (MOVZ, 0) };
    let mut words = SmallVec::new();
    for (index, quarter) in (0..).zip(quarters).filter(|&(_, quarter)| quarter != filler) {
        let (operation, field) = if words.is_empty() { (first, quarter ^ filler) } else { (MOVK, quarter) };
        words.push(operation.with_bits(22, 21, index).with_bits(20, 5, field.into()).with(D, to));
    }
    match (words.len(), with_mask(ORR, to, ZERO, number as u64)) {
        (0, _) => SmallVec::from_slice(&[first.with(D, to)]),
        (2.., Some(single)) => SmallVec::from_slice(&[single]),
        _ => words,
    }
}

/// `lsl`
pub(super) fn shift_left(to: Reg, from: Reg, bits: u32) -> Word {
    shift_right(to, from, (64 - bits) % 64).with_bits(15, 10, 63 - bits)
}

/// `lsr`
pub(super) fn shift_right(to: Reg, from: Reg, bits: u32) -> Word {
    Word(0xd340_fc00).with_bits(21, 16, bits).with(D, to).with(N, from)
}

/// `mrs`
pub(super) fn read_system(to: Reg, name: u32) -> Word {
    Word(0xd520_0000).with_bits(20, 5, name).with(D, to)
}

/// `msr`
pub(super) fn write_system(name: u32, from: Reg) -> Word {
    Word(0xd500_0000).with_bits(20, 5, name).with(D, from)
}

/// A place in memory, in a form that loads and stores take.
#[derive(Clone, Copy)]
pub(super) enum Address {
    /// The offset is [within reach](Self::reaches).
    Offset(Reg, i64),
    /// The index counts what is moved, or else bytes.
    Indexed { base: Reg, index: Reg, is_scaled: bool },
}

impl Address {
    /// Whether an access of `size` bytes can hold `offset`.
    pub(super) fn reaches(offset: i64, size: u8) -> bool {
        fits(offset, 9) || Self::scaled(offset, size).is_some()
    }

    fn scaled(offset: i64, size: u8) -> Option<u32> {
        let (units, rest) = (offset / i64::from(size), offset % i64::from(size));
        (rest == 0 && (0..PAGE).contains(&units)).then_some(units as u32)
    }

    pub(super) fn load(self, to: Reg, size: u8, extension: Extension) -> Word {
        self.access(if extension == Extension::Sign && size < 8 { 2 } else { 1 }, to, size)
    }

    pub(super) fn store(self, from: Reg, size: u8) -> Word {
        self.access(0, from, size)
    }

    fn access(self, operation: u32, register: Reg, size: u8) -> Word {
        let word = Word(0x3800_0000).with_bits(31, 30, size.ilog2()).with_bits(23, 22, operation).with(D, register);
        match self {
            Self::Offset(base, offset) => match Self::scaled(offset, size) {
                Some(units) => word.with_bits(24, 24, 1).with_bits(21, 10, units).with(N, base),
                None => word.with_bits(20, 12, offset as u32).with(N, base),
            },
            Self::Indexed { base, index, is_scaled } => {
                Word(word.0 | 0x0020_6800).with_bits(12, 12, is_scaled.into()).with(N, base).with(M, index)
            }
        }
    }
}

/// `ldr`
pub(super) fn load(to: Reg, base: Reg, offset: i64) -> Word {
    Address::Offset(base, offset).load(to, 8, Extension::Zero)
}

/// `stp`, or `str` of a register that is alone, at `offset` from the stack pointer.
pub(super) fn save(registers: &[Reg], offset: i32) -> Word {
    match *registers {
        [first, second] => {
            Word(0xa900_0000).with_bits(21, 15, (offset / 8) as u32).with(D, first).with(A, second).with(N, SP)
        }
        _ => Address::Offset(SP, offset.into()).store(registers[0], 8),
    }
}

/// The `ldp` or `ldr` that undoes that.
pub(super) fn restore(registers: &[Reg], offset: i32) -> Word {
    save(registers, offset).with_bits(22, 22, 1)
}

/// As [`save`] at the top of the stack, once that has been lowered by at most 256 `bytes`.
pub(super) fn push(registers: &[Reg], bytes: i32) -> Word {
    match registers {
        [_, _] => save(registers, -bytes).with_bits(24, 23, 0b11),
        _ => save(registers, -bytes).with_bits(11, 10, 0b11),
    }
}

/// As [`restore`] from the top of the stack, which is then raised by fewer than 256 `bytes`.
pub(super) fn pop(registers: &[Reg], bytes: i32) -> Word {
    match registers {
        [_, _] => restore(registers, bytes).with_bits(24, 23, 0b01),
        _ => Word(0xf840_0400).with_bits(20, 12, bytes as u32).with(D, registers[0]).with(N, SP),
    }
}

/// `ldxr` of 4 or 8 bytes.
pub(super) fn load_exclusive(to: Reg, pointer: Reg, size: u8) -> Word {
    Word(0x085f_7c00).with_bits(31, 30, size.ilog2()).with(D, to).with(N, pointer)
}

/// `stxr`, which leaves zero in `status` if it has stored.
pub(super) fn store_exclusive(status: Reg, from: Reg, pointer: Reg, size: u8) -> Word {
    Word(0x0800_7c00).with_bits(31, 30, size.ilog2()).with_registers(from, pointer, status)
}

/// `ldaxr` for `ldxr`, and `stlxr` for `stxr`: other accesses stay on their side of the pair.
pub(super) fn ordered(exclusive: Word) -> Word {
    exclusive.with_bits(15, 15, 1)
}
