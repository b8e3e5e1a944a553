//! The few instructions that make up nearly all probes, written straight as bytes.
//!
//! A large program gets tens of millions of them, and the [general encoder](super::encode) is several times slower. It
//! is their reference: a test holds each against it. An instruction here has these parts, of which some may be missing:
//!
//! ```text
//! segment   REX        opcode   mode: mod reg rm   SIB: scale index base   displacement   number
//! 65        0100 WRXB  8b       01 011 100         11 001 000              10
//! ```

use iced_x86::Register;

use super::abi::{RBP, RSP};
use super::encode::Memory;
use super::reference;
use crate::Reg;
use crate::assembler::Assembler;

const REX: u8 = 0x40;
const REX_WIDE: u8 = 8;
/// In the `rm` field, this says that a SIB byte follows; in its `index` field, that there is none.
const ESCAPE: u8 = RSP.0;
/// As a base without a displacement, this means `rip` in the `rm` field and none in a SIB byte.
const NO_BASE: u8 = RBP.0;

/// An instruction that has a mode byte.
#[derive(Clone, Copy)]
pub(super) struct Opcode {
    bytes: &'static [u8],
    is_wide: bool,
    /// What goes in the `reg` field if no register does.
    extension: u8,
    /// Bytes of the number at its end.
    number_size: usize,
}

/// The encodings of one arithmetic instruction, by its second operand.
pub(super) struct Forms {
    pub register: Opcode,
    pub byte: Opcode,
    pub long: Opcode,
}

const fn wide(bytes: &'static [u8], extension: u8, number_size: usize) -> Opcode {
    Opcode { bytes, is_wide: true, extension, number_size }
}

const fn arithmetic(with_register: &'static [u8], extension: u8) -> Forms {
    Forms { register: wide(with_register, 0, 0), byte: wide(&[0x83], extension, 1), long: wide(&[0x81], extension, 4) }
}

pub(super) const ADD: Forms = arithmetic(&[0x03], 0);
pub(super) const OR: Forms = arithmetic(&[0x0b], 1);
pub(super) const AND: Forms = arithmetic(&[0x23], 4);
pub(super) const SUB: Forms = arithmetic(&[0x2b], 5);
pub(super) const XOR: Forms = arithmetic(&[0x33], 6);
pub(super) const CMP: Forms = arithmetic(&[0x3b], 7);
/// With a number, it takes [both](Opcode::with_both) a register and an operand.
pub(super) const MULTIPLY: Forms =
    Forms { register: wide(&[0x0f, 0xaf], 0, 0), byte: wide(&[0x6b], 0, 1), long: wide(&[0x69], 0, 4) };
pub(super) const LOAD: Opcode = wide(&[0x8b], 0, 0);
pub(super) const STORE: Opcode = wide(&[0x89], 0, 0);
pub(super) const STORE_NUMBER: Opcode = wide(&[0xc7], 0, 4);
pub(super) const LEA: Opcode = wide(&[0x8d], 0, 0);
pub(super) const TEST: Opcode = wide(&[0x85], 0, 0);
pub(super) const INCREMENT: Opcode = wide(&[0xff], 0, 0);
pub(super) const SHIFT_LEFT: Opcode = wide(&[0xc1], 4, 1);
pub(super) const SHIFT_RIGHT: Opcode = wide(&[0xc1], 5, 1);
pub(super) const PUSH: Opcode = Opcode { is_wide: false, ..wide(&[0xff], 6, 0) };
pub(super) const COMPARE_NARROW: Opcode = Opcode { is_wide: false, ..CMP.long };
pub(super) const XOR_NARROW: Opcode = Opcode { is_wide: false, ..XOR.register };

/// What the `rm` field names.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Reg),
    Memory(Memory),
}

impl From<Reg> for Operand {
    fn from(register: Reg) -> Self {
        Self::Register(register)
    }
}

impl From<Memory> for Operand {
    fn from(memory: Memory) -> Self {
        Self::Memory(memory)
    }
}

impl Forms {
    /// The shortest that holds `number`.
    pub fn for_number(&self, number: i32) -> Opcode {
        if i8::try_from(number).is_ok() { self.byte } else { self.long }
    }
}

impl Opcode {
    pub fn alone(self, out: &mut Assembler, operand: impl Into<Operand>) {
        self.encode(out, self.extension, operand.into(), 0);
    }

    pub fn with_register(self, out: &mut Assembler, register: Reg, operand: impl Into<Operand>) {
        self.encode(out, register.0, operand.into(), 0);
    }

    pub fn with_number(self, out: &mut Assembler, operand: impl Into<Operand>, number: i32) {
        self.encode(out, self.extension, operand.into(), number);
    }

    pub fn with_both(self, out: &mut Assembler, register: Reg, operand: impl Into<Operand>, number: i32) {
        self.encode(out, register.0, operand.into(), number);
    }

    #[inline]
    fn encode(self, out: &mut Assembler, reg: u8, operand: Operand, number: i32) {
        let bytes = out.settled();
        let (base, index) = match operand {
            Operand::Register(register) => (register.0, 0),
            Operand::Memory(memory) => {
                match memory.segment {
                    Register::FS => bytes.push(0x64),
                    Register::GS => bytes.push(0x65),
                    _ => {}
                }
                (memory.base.map_or(0, |base| base.0), memory.index.map_or(0, |(index, _)| index.0))
            }
        };
        let rex = if self.is_wide { REX_WIDE } else { 0 } | (reg >> 3) << 2 | (index >> 3) << 1 | base >> 3;
        if rex != 0 {
            bytes.push(REX | rex);
        }
        for &byte in self.bytes {
            bytes.push(byte);
        }
        match operand {
            Operand::Register(register) => bytes.push(fields(3, reg, register.0)),
            Operand::Memory(memory) => self.address(out, reg, memory),
        }
        match self.number_size {
            0 => {}
            1 => out.settled().push(number as u8),
            _ => out.settled().extend_from_slice(&number.to_le_bytes()),
        }
    }

    /// Adds the mode byte, the SIB byte and the displacement.
    #[inline]
    fn address(self, out: &mut Assembler, reg: u8, memory: Memory) {
        let bytes = out.settled();
        let mode = match memory.base {
            None => 0,
            Some(_) if memory.target.is_some() || i8::try_from(memory.offset).is_err() => 2,
            Some(base) => u8::from(memory.offset != 0 || base.0 & 7 == NO_BASE),
        };
        let base = memory.base.map_or(NO_BASE, |base| base.0);
        if memory.is_relative() || memory.index.is_none() && memory.base.is_some() && base & 7 != ESCAPE {
            bytes.push(fields(mode, reg, base));
        } else {
            let (index, shift) = memory.index.map_or((ESCAPE, 0), |(index, shift)| (index.0, shift));
            bytes.extend_from_slice(&[fields(mode, reg, ESCAPE), fields(shift, index, base)]);
        }
        match memory.target {
            Some(target) if memory.is_relative() => {
                out.reference(reference::relative(target, memory.offset - self.number_size as i32));
            }
            Some(target) => out.reference(reference::absolute(target, memory.offset.into())),
            None if mode == 1 => bytes.push(memory.offset as u8),
            None if mode == 2 || memory.base.is_none() => bytes.extend_from_slice(&memory.offset.to_le_bytes()),
            None => {}
        }
    }
}

/// A mode byte or a SIB byte. The fourth bit of a register is in the REX prefix.
fn fields(high: u8, middle: u8, low: u8) -> u8 {
    high << 6 | (middle & 7) << 3 | low & 7
}

/// An instruction that has its register in the opcode.
fn short(out: &mut Assembler, opcode: u8, register: Reg) {
    let bytes = out.settled();
    if register.0 >= 8 {
        bytes.push(REX | 1);
    }
    bytes.push(opcode | register.0 & 7);
}

pub(super) fn push(out: &mut Assembler, register: Reg) {
    short(out, 0x50, register);
}

pub(super) fn pop(out: &mut Assembler, register: Reg) {
    short(out, 0x58, register);
}

/// `mov $number, %eax`, which clears the upper half.
pub(super) fn set_narrow(out: &mut Assembler, register: Reg, number: i32) {
    short(out, 0xb8, register);
    out.settled().extend_from_slice(&number.to_le_bytes());
}

pub(super) fn push_number(out: &mut Assembler, number: i32) {
    let [low, second, third, high] = number.to_le_bytes();
    if i8::try_from(number).is_ok() { out.bytes(&[0x6a, low]) } else { out.bytes(&[0x68, low, second, third, high]) }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Instruction as Iced};

    use super::*;
    use crate::assembler::Target;
    use crate::x86_64::abi::{GENERAL, to_iced};
    use crate::x86_64::encode::{plain, with_memory};

    #[track_caller]
    fn assert_same(own: impl FnOnce(&mut Assembler), general: impl FnOnce(&mut Assembler)) {
        let (mut first, mut second) = (Assembler::default(), Assembler::default());
        own(&mut first);
        general(&mut second);
        let (first, second) = (first.finish().0, second.finish().0);
        assert_eq!((first.bytes, first.marks), (second.bytes, second.marks));
    }

    fn memories() -> Vec<Memory> {
        let mut all = Vec::new();
        for base in GENERAL.iter().map(Some).chain([None]) {
            for index in [None, Some((Reg(1), 0)), Some((RBP, 2)), Some((Reg(12), 3))] {
                for (offset, target) in [(0, None), (-128, None), (128, None), (8, Some(Target::State(4)))] {
                    for segment in [Register::None, Register::FS, Register::GS] {
                        all.push(Memory { segment, base, index, target, offset });
                    }
                }
            }
        }
        all
    }

    #[test]
    fn instructions_with_a_register_agree_with_the_general_encoder() {
        let loads = [
            (ADD.register, Code::Add_r64_rm64),
            (OR.register, Code::Or_r64_rm64),
            (AND.register, Code::And_r64_rm64),
            (SUB.register, Code::Sub_r64_rm64),
            (XOR.register, Code::Xor_r64_rm64),
            (CMP.register, Code::Cmp_r64_rm64),
            (MULTIPLY.register, Code::Imul_r64_rm64),
            (LOAD, Code::Mov_r64_rm64),
        ];
        for register in GENERAL.iter() {
            let (wide, narrow) = (to_iced(register), to_iced(register).full_register32());
            for at in memories() {
                for (opcode, code) in loads.into_iter().chain([(LEA, Code::Lea_r64_m)]) {
                    assert_same(
                        |out| opcode.with_register(out, register, at),
                        |out| with_memory(out, at, |at| Iced::with2(code, wide, at)),
                    );
                }
                assert_same(
                    |out| STORE.with_register(out, register, at),
                    |out| with_memory(out, at, |at| Iced::with2(Code::Mov_rm64_r64, at, wide)),
                );
            }
            for other in GENERAL.iter() {
                for (opcode, code) in loads {
                    assert_same(
                        |out| opcode.with_register(out, register, other),
                        |out| plain(out, Iced::with2(code, wide, to_iced(other))),
                    );
                }
                for (opcode, code) in
                    [(MULTIPLY.byte, Code::Imul_r64_rm64_imm8), (MULTIPLY.long, Code::Imul_r64_rm64_imm32)]
                {
                    assert_same(
                        |out| opcode.with_both(out, register, other, -9),
                        |out| plain(out, Iced::with3(code, wide, to_iced(other), -9)),
                    );
                }
            }
            assert_same(
                |out| TEST.with_register(out, register, register),
                |out| plain(out, Iced::with2(Code::Test_rm64_r64, wide, wide)),
            );
            assert_same(
                |out| XOR_NARROW.with_register(out, register, register),
                |out| plain(out, Iced::with2(Code::Xor_r32_rm32, narrow, narrow)),
            );
            assert_same(
                |out| set_narrow(out, register, 300),
                |out| plain(out, Iced::with2(Code::Mov_r32_imm32, narrow, 300)),
            );
            assert_same(|out| push(out, register), |out| plain(out, Iced::with1(Code::Push_r64, wide)));
            assert_same(|out| pop(out, register), |out| plain(out, Iced::with1(Code::Pop_r64, wide)));
        }
    }

    #[test]
    fn instructions_with_a_number_or_nothing_agree_with_the_general_encoder() {
        let mut with_number = vec![
            (STORE_NUMBER, Code::Mov_rm64_imm32),
            (SHIFT_LEFT, Code::Shl_rm64_imm8),
            (SHIFT_RIGHT, Code::Shr_rm64_imm8),
        ];
        for (forms, byte, long) in [
            (ADD, Code::Add_rm64_imm8, Code::Add_rm64_imm32),
            (OR, Code::Or_rm64_imm8, Code::Or_rm64_imm32),
            (AND, Code::And_rm64_imm8, Code::And_rm64_imm32),
            (SUB, Code::Sub_rm64_imm8, Code::Sub_rm64_imm32),
            (XOR, Code::Xor_rm64_imm8, Code::Xor_rm64_imm32),
            (CMP, Code::Cmp_rm64_imm8, Code::Cmp_rm64_imm32),
        ] {
            with_number.extend([(forms.byte, byte), (forms.long, long)]);
        }
        for (opcode, code) in with_number {
            for at in memories() {
                assert_same(
                    |out| opcode.with_number(out, at, 33),
                    |out| with_memory(out, at, |at| Iced::with2(code, at, 33)),
                );
            }
            for register in GENERAL.iter() {
                assert_same(
                    |out| opcode.with_number(out, register, 33),
                    |out| plain(out, Iced::with2(code, to_iced(register), 33)),
                );
            }
        }
        for (opcode, code) in [(INCREMENT, Code::Inc_rm64), (PUSH, Code::Push_rm64)] {
            for at in memories() {
                assert_same(|out| opcode.alone(out, at), |out| with_memory(out, at, |at| Iced::with1(code, at)));
            }
        }
        for (number, code) in [(-128, Code::Pushq_imm8), (128, Code::Pushq_imm32)] {
            assert_same(|out| push_number(out, number), |out| plain(out, Iced::with1(code, number)));
        }
    }
}
