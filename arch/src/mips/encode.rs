//! Instruction words: their fields, and those that new code is made of.

use smallvec::{SmallVec, smallvec};

use super::Mips;
use super::abi::{RA, ZERO};
use crate::Reg;
use crate::assembler::Assembler;
use crate::fixed_width::{fits, sign_extend};

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Word(pub(super) u32);

pub(super) type Words = SmallVec<[Word; 16]>;

/// Values of [`Word::opcode`].
pub(super) mod op {
    pub const SPECIAL: u32 = 0x00;
    pub const REGIMM: u32 = 0x01;
    pub const J: u32 = 0x02;
    pub const JAL: u32 = 0x03;
    pub const BEQ: u32 = 0x04;
    pub const BNE: u32 = 0x05;
    pub const BLEZ: u32 = 0x06;
    pub const BGTZ: u32 = 0x07;
    pub const ADDI: u32 = 0x08;
    pub const ADDIU: u32 = 0x09;
    pub const SLTIU: u32 = 0x0b;
    pub const ANDI: u32 = 0x0c;
    pub const ORI: u32 = 0x0d;
    pub const XORI: u32 = 0x0e;
    pub const LUI: u32 = 0x0f;
    pub const COP1: u32 = 0x11;
    pub const COP1X: u32 = 0x13;
    pub const BEQL: u32 = 0x14;
    pub const BNEL: u32 = 0x15;
    pub const BLEZL: u32 = 0x16;
    pub const BGTZL: u32 = 0x17;
    pub const DADDI: u32 = 0x18;
    pub const DADDIU: u32 = 0x19;
    pub const LDL: u32 = 0x1a;
    pub const LDR: u32 = 0x1b;
    pub const SPECIAL2: u32 = 0x1c;
    pub const SPECIAL3: u32 = 0x1f;
    pub const LB: u32 = 0x20;
    pub const LH: u32 = 0x21;
    pub const LWL: u32 = 0x22;
    pub const LW: u32 = 0x23;
    pub const LBU: u32 = 0x24;
    pub const LHU: u32 = 0x25;
    pub const LWR: u32 = 0x26;
    pub const LWU: u32 = 0x27;
    pub const SB: u32 = 0x28;
    pub const SH: u32 = 0x29;
    pub const SWL: u32 = 0x2a;
    pub const SW: u32 = 0x2b;
    pub const SDL: u32 = 0x2c;
    pub const SDR: u32 = 0x2d;
    pub const SWR: u32 = 0x2e;
    pub const LL: u32 = 0x30;
    pub const LWC1: u32 = 0x31;
    pub const PREF: u32 = 0x33;
    pub const LLD: u32 = 0x34;
    pub const LDC1: u32 = 0x35;
    pub const LD: u32 = 0x37;
    pub const SC: u32 = 0x38;
    pub const SWC1: u32 = 0x39;
    pub const SCD: u32 = 0x3c;
    pub const SDC1: u32 = 0x3d;
    pub const SD: u32 = 0x3f;
}

/// Values of [`Word::function`] under [`op::SPECIAL`].
pub(super) mod function {
    pub const SLL: u32 = 0x00;
    pub const SRL: u32 = 0x02;
    /// Under [`op::SPECIAL2`](super::op::SPECIAL2).
    pub const MUL: u32 = 0x02;
    pub const JR: u32 = 0x08;
    pub const JALR: u32 = 0x09;
    pub const MFHI: u32 = 0x10;
    pub const MTHI: u32 = 0x11;
    pub const MFLO: u32 = 0x12;
    pub const MTLO: u32 = 0x13;
    pub const DMULTU: u32 = 0x1d;
    pub const ADD: u32 = 0x20;
    pub const ADDU: u32 = 0x21;
    pub const SUBU: u32 = 0x23;
    pub const AND: u32 = 0x24;
    pub const OR: u32 = 0x25;
    pub const XOR: u32 = 0x26;
    pub const SLTU: u32 = 0x2b;
    pub const DADD: u32 = 0x2c;
    pub const DADDU: u32 = 0x2d;
    pub const DSUBU: u32 = 0x2f;
    pub const DSLL: u32 = 0x38;
    pub const DSRL: u32 = 0x3a;
}

pub(super) const NOP: Word = Word(0); // sll $0, $0, 0
pub(super) const NAL: Word = Word(0x0410_0000); // bltzal $0, .+4
pub(super) const B: Word = Word(0x1000_0000); // beq $0, $0, .+4
pub(super) const BAL: Word = Word(0x0411_0000); // bgezal $0, .+4

impl Word {
    pub(super) const fn immediate_form(opcode: u32, rt: Reg, rs: Reg, immediate: i64) -> Self {
        Self(opcode << 26 | (rs.0 as u32) << 21 | (rt.0 as u32) << 16 | immediate as u32 & 0xffff)
    }

    pub(super) const fn register_form(function: u32, rd: Reg, rs: Reg, rt: Reg) -> Self {
        Self((rs.0 as u32) << 21 | (rt.0 as u32) << 16 | (rd.0 as u32) << 11 | function)
    }

    pub(super) const fn opcode(self) -> u32 {
        self.0 >> 26
    }

    pub(super) const fn rs(self) -> Reg {
        Reg((self.0 >> 21 & 31) as u8)
    }

    pub(super) const fn rt(self) -> Reg {
        Reg((self.0 >> 16 & 31) as u8)
    }

    pub(super) const fn rd(self) -> Reg {
        Reg((self.0 >> 11 & 31) as u8)
    }

    pub(super) const fn shift(self) -> u32 {
        self.0 >> 6 & 31
    }

    pub(super) const fn function(self) -> u32 {
        self.0 & 63
    }

    pub(super) const fn immediate(self) -> i64 {
        sign_extend(self.0, 16)
    }

    pub(super) const fn with_immediate(self, immediate: i64) -> Self {
        Self(self.0 & !0xffff | immediate as u32 & 0xffff)
    }

    pub(super) const fn with_rs(self, rs: Reg) -> Self {
        Self(self.0 & !(31 << 21) | (rs.0 as u32) << 21)
    }

    /// Whether it is a branch that skips its slot when it is not taken.
    pub(super) const fn is_likely(self) -> bool {
        match self.opcode() {
            op::REGIMM | op::COP1 => self.0 & 1 << 17 != 0,
            opcode => matches!(opcode, op::BEQL..=op::BGTZL),
        }
    }

    /// The ordinary branch that is taken when this conditional one is not.
    pub(super) const fn inverted(self) -> Self {
        Self(match self.opcode() {
            op::REGIMM | op::COP1 => self.0 & !(1 << 17) ^ 1 << 16,
            _ => self.0 & !(1 << 30) ^ 1 << 26,
        })
    }
}

pub(super) const fn lui(register: Reg, high: i64) -> Word {
    Word::immediate_form(op::LUI, register, ZERO, high)
}

pub(super) const fn copy(to: Reg, from: Reg) -> Word {
    Word::register_form(function::OR, to, from, ZERO)
}

pub(super) const fn branch_if_equal(a: Reg, b: Reg) -> Word {
    Word::immediate_form(op::BEQ, b, a, 0)
}

pub(super) const fn jump_register(register: Reg, links: bool) -> Word {
    if links {
        Word::register_form(function::JALR, RA, register, ZERO)
    } else {
        Word::register_form(function::JR, ZERO, register, ZERO)
    }
}

/// What is left of `number` above its signed low half, in units of 65536.
pub(super) const fn high(number: i64) -> i64 {
    number.wrapping_add(0x8000) >> 16
}

impl Mips {
    /// Bytes in a register.
    pub(super) fn width(self) -> i64 {
        if self.wide { 8 } else { 4 }
    }

    /// The first alternative under o32, the second under n64.
    pub(super) fn by_width(self, narrow: u32, wide: u32) -> u32 {
        if self.wide { wide } else { narrow }
    }

    /// `number` as a register holds it.
    pub(super) fn wrap(self, number: i64) -> i64 {
        if self.wide { number } else { (number as i32).into() }
    }

    /// Word number `index` of `code`.
    pub(super) fn word(self, code: &[u8], index: usize) -> Option<Word> {
        let bytes = *code.as_chunks().0.get(index)?;
        Some(Word(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }))
    }

    pub(super) fn bytes(self, word: Word) -> [u8; 4] {
        if self.big_endian { word.0.to_be_bytes() } else { word.0.to_le_bytes() }
    }

    pub(super) fn put(self, out: &mut Assembler, words: impl IntoIterator<Item = Word>) {
        for word in words {
            out.bytes(&self.bytes(word));
        }
    }

    pub(super) fn add(self, to: Reg, a: Reg, b: Reg) -> Word {
        Word::register_form(self.by_width(function::ADDU, function::DADDU), to, a, b)
    }

    pub(super) fn add_immediate(self, to: Reg, from: Reg, number: i64) -> Word {
        Word::immediate_form(self.by_width(op::ADDIU, op::DADDIU), to, from, number)
    }

    pub(super) fn load(self, register: Reg, base: Reg, offset: i64) -> Word {
        Word::immediate_form(self.by_width(op::LW, op::LD), register, base, offset)
    }

    pub(super) fn store(self, register: Reg, base: Reg, offset: i64) -> Word {
        Word::immediate_form(self.by_width(op::SW, op::SD), register, base, offset)
    }

    pub(super) fn shift_left(self, to: Reg, from: Reg, bits: u32) -> Word {
        shift(self.by_width(function::SLL, function::DSLL), to, from, bits)
    }

    pub(super) fn shift_right(self, to: Reg, from: Reg, bits: u32) -> Word {
        shift(self.by_width(function::SRL, function::DSRL), to, from, bits)
    }

    /// The shortest way that is worth knowing to put `number` in `register`.
    pub(super) fn constant(self, register: Reg, number: i64) -> Words {
        let number = self.wrap(number);
        let mut words: Words = match number {
            _ if fits(number, 16) => return smallvec![self.add_immediate(register, ZERO, number)],
            0..=0xffff => return smallvec![Word::immediate_form(op::ORI, register, ZERO, number)],
            _ if fits(number, 32) => smallvec![lui(register, number >> 16)],
            _ => self
                .constant(register, number >> 16)
                .into_iter()
                .chain([self.shift_left(register, register, 16)])
                .collect(),
        };
        words.extend((number & 0xffff != 0).then_some(Word::immediate_form(op::ORI, register, register, number)));
        words
    }
}

/// Shifts by 32 bits or more have function codes of their own, four further on.
fn shift(function: u32, to: Reg, from: Reg, bits: u32) -> Word {
    Word(Word::register_form(function + bits / 32 * 4, to, ZERO, from).0 | (bits % 32) << 6)
}
