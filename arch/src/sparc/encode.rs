//! Opcodes, and words made from them.

use super::abi::{G0, O7};
use super::word::{ALWAYS, ANNUL, Word};
use crate::Reg;
use crate::assembler::Assembler;
use crate::fixed_width::fits;

pub(super) const ADD: u32 = 0x00;
pub(super) const AND: u32 = 0x01;
pub(super) const OR: u32 = 0x02;
pub(super) const XOR: u32 = 0x03;
pub(super) const SUB: u32 = 0x04;
pub(super) const ADDC: u32 = 0x08;
pub(super) const MULX: u32 = 0x09;
pub(super) const UMUL: u32 = 0x0a;
/// Added to the opcodes above, makes them set the condition codes.
pub(super) const SMUL: u32 = 0x0b;
pub(super) const CC: u32 = 0x10;
pub(super) const SUBCC: u32 = SUB | CC;
pub(super) const TADDCC: u32 = 0x20;
pub(super) const TSUBCC: u32 = 0x21;
pub(super) const SLL: u32 = 0x25;
pub(super) const SRL: u32 = 0x26;
pub(super) const SRA: u32 = 0x27;
pub(super) const RD: u32 = 0x28;
pub(super) const WR: u32 = 0x30;
pub(super) const JMPL: u32 = 0x38;
pub(super) const RETURN: u32 = 0x39;
pub(super) const TRAP: u32 = 0x3a;
pub(super) const SAVE: u32 = 0x3c;
pub(super) const RESTORE: u32 = 0x3d;

/// Sets loads and stores apart from the opcodes above.
pub(super) const MEMORY: u32 = 0x40;
pub(super) const LDUW: u32 = MEMORY;
pub(super) const LDUB: u32 = MEMORY | 0x01;
pub(super) const LDUH: u32 = MEMORY | 0x02;
pub(super) const STW: u32 = MEMORY | 0x04;
pub(super) const STB: u32 = MEMORY | 0x05;
pub(super) const STH: u32 = MEMORY | 0x06;
pub(super) const LDSW: u32 = MEMORY | 0x08;
pub(super) const LDSB: u32 = MEMORY | 0x09;
pub(super) const LDSH: u32 = MEMORY | 0x0a;
pub(super) const LDX: u32 = MEMORY | 0x0b;
pub(super) const STX: u32 = MEMORY | 0x0e;
pub(super) const SWAP: u32 = MEMORY | 0x0f;
pub(super) const LDDF: u32 = MEMORY | 0x23;
pub(super) const STDF: u32 = MEMORY | 0x27;
pub(super) const CAS: u32 = MEMORY | 0x3c;
pub(super) const CASX: u32 = MEMORY | 0x3e;

/// The state registers that `rd` and `wr` name in place of an integer register.
pub(super) const STATE_Y: Reg = Reg(0);
pub(super) const STATE_CODES: Reg = Reg(2);
pub(super) const STATE_PC: Reg = Reg(5);

/// In the immediate of a shift, makes it one of 64 bits.
pub(super) const EXTENDED_SHIFT: i32 = 1 << 12;

/// Conditions of branches on the integer condition codes. [`ALWAYS`] turns each into its opposite.
pub(super) const EQUAL: u32 = 1;
pub(super) const AT_MOST: u32 = 4;
pub(super) const BELOW: u32 = 5;
pub(super) const NEGATIVE: u32 = 6;
pub(super) const OVERFLOW: u32 = 7;

pub(super) const NOP: Word = sethi(0, G0);
pub(super) const CALL: Word = Word(1 << 30);
/// `call .+8`
pub(super) const CALL_NEXT: Word = Word(CALL.0 | 2);
/// `ba`
pub(super) const JUMP: Word = Word(ALWAYS << 25 | 2 << 22);
/// `ba,a`
pub(super) const JUMP_NOW: Word = Word(JUMP.0 | ANNUL);
/// `retl`
pub(super) const RETL: Word = Word(2 << 30 | JMPL << 19 | (O7.0 as u32) << 14 | 1 << 13 | 8);

/// The second operand of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Register(Reg),
    Immediate(i32),
}

impl From<Reg> for Source {
    fn from(register: Reg) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Source {
    fn from(number: i32) -> Self {
        Self::Immediate(number)
    }
}

/// `number`, if it fits into an instruction.
pub(super) fn immediate(number: i64) -> Option<i32> {
    fits(number, 13).then_some(number as i32)
}

/// `opcode a, b, rd`. For a load or store the address is `a + b`, and `rd` has the data.
pub(super) fn arithmetic(opcode: u32, a: Reg, b: impl Into<Source>, rd: Reg) -> Word {
    let second = match b.into() {
        Source::Register(register) => register.0.into(),
        Source::Immediate(number) => 1 << 13 | number as u32 & 0x1fff,
    };
    Word((2 | opcode >> 6) << 30 | u32::from(rd.0) << 25 | (opcode & 0x3f) << 19 | u32::from(a.0) << 14 | second)
}

/// `mov source, rd`
pub(super) fn mov(source: impl Into<Source>, rd: Reg) -> Word {
    arithmetic(OR, G0, source, rd)
}

/// `sethi %hi(value), rd`
pub(super) const fn sethi(value: u32, rd: Reg) -> Word {
    Word((rd.0 as u32) << 25 | 4 << 22 | value >> 10)
}

/// `fmovd from, to`
pub(super) fn move_double(from: Reg, to: Reg) -> Word {
    Word(arithmetic(0x34, G0, from, to).0 | 2 << 5)
}

/// `wr register, %y`, and the three instructions that this may take on V8.
pub(super) fn write_y(register: Reg) -> [Word; 4] {
    [arithmetic(WR, register, 0, STATE_Y), NOP, NOP, NOP]
}

/// `casx [address], expected, value`
pub(super) fn compare_and_swap(address: Reg, expected: Reg, value: Reg) -> Word {
    const PRIMARY_SPACE: u32 = 0x80;
    Word(arithmetic(CASX, address, expected, value).0 | PRIMARY_SPACE << 5)
}

/// `bCONDITION,a`, on `%icc`, or on `%xcc` and predicted not to be taken.
pub(super) fn branch(condition: u32, extended: bool) -> Word {
    Word(ANNUL | condition << 25 | if extended { 1 << 22 | 2 << 20 } else { 2 << 22 })
}

/// `brz,a,pn register` or `brnz,a,pn register`
pub(super) fn branch_on_register(register: Reg, if_zero: bool) -> Word {
    Word(ANNUL | if if_zero { 1 } else { 5 } << 25 | 3 << 22 | u32::from(register.0) << 14)
}

pub(super) fn put(out: &mut Assembler, words: &[Word]) {
    for word in words.iter() {
        out.bytes(&word.0.to_be_bytes());
    }
}
