//! Encoding single instructions whose memory operand may be a hole.

use std::cell::RefCell;

use iced_x86::{Encoder, IcedError, Instruction as Iced, MemoryOperand, Register};

use super::abi::to_iced;
use super::reference;
use crate::Reg;
use crate::assembler::{Assembler, Target};

thread_local! {
    static ENCODER: RefCell<Encoder> = RefCell::new(Encoder::new(64));
}

/// A memory operand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Memory {
    pub(super) segment: Register,
    pub(super) base: Option<Reg>,
    /// The index and its shift.
    pub(super) index: Option<(Reg, u8)>,
    /// Added to the displacement: relative to `rip` if there is no register, and absolute if there is one.
    pub(super) target: Option<Target>,
    pub(super) offset: i32,
}

impl Memory {
    pub(super) fn at(base: Reg, offset: i32) -> Self {
        Self { segment: Register::None, base: Some(base), index: None, target: None, offset }
    }

    pub(super) fn of(target: Target) -> Self {
        Self { segment: Register::None, base: None, index: None, target: Some(target), offset: 0 }
    }

    pub(super) fn uses(&self, register: Reg) -> bool {
        self.base == Some(register) || self.index.is_some_and(|(index, _)| index == register)
    }

    pub(super) fn is_relative(&self) -> bool {
        self.target.is_some() && self.base.is_none() && self.index.is_none()
    }

    fn operand(&self) -> MemoryOperand {
        let base = if self.is_relative() { Register::RIP } else { self.base.map_or(Register::None, to_iced) };
        let (index, shift) = self.index.map_or((Register::None, 0), |(index, shift)| (to_iced(index), shift));
        // To iced a size of 8 means a 32-bit field, and 1 the shortest that fits.
        let (offset, size) = match (self.target, self.base) {
            (Some(_), _) => (0, 8),
            (None, None) => (self.offset, 8),
            (None, Some(_)) => (self.offset, u32::from(self.offset != 0)),
        };
        MemoryOperand::new(base, index, 1 << shift, offset.into(), size, false, self.segment)
    }
}

/// Adds an instruction that has no hole.
pub(super) fn plain(out: &mut Assembler, instruction: Result<Iced, IcedError>) {
    encode(instruction, |bytes, _| out.bytes(bytes));
}

/// Adds the instruction that `make` builds around `memory`.
pub(super) fn with_memory(
    out: &mut Assembler,
    memory: Memory,
    make: impl FnOnce(MemoryOperand) -> Result<Iced, IcedError>,
) {
    encode(make(memory.operand()), |bytes, field| match memory.target {
        None => out.bytes(bytes),
        Some(target) if memory.is_relative() => relative_field(out, bytes, field, target, memory.offset),
        Some(target) => absolute_field(out, bytes, field, target, memory.offset.into()),
    });
}

/// Adds `bytes`, with the displacement at `field` made to lead from their end to `target + addend`.
pub(super) fn relative_field(out: &mut Assembler, bytes: &[u8], field: usize, target: Target, addend: i32) {
    let rest = &bytes[field + 4..];
    out.bytes(&bytes[..field]);
    out.reference(reference::relative(target, addend - rest.len() as i32));
    out.bytes(rest);
}

/// Adds `bytes`, with the displacement at `field` made `target + addend`.
pub(super) fn absolute_field(out: &mut Assembler, bytes: &[u8], field: usize, target: Target, addend: i64) {
    out.bytes(&bytes[..field]);
    out.reference(reference::absolute(target, addend));
    out.bytes(&bytes[field + 4..]);
}

/// Hands `take` the bytes of `instruction` and the offset of its displacement.
pub(super) fn encode(instruction: Result<Iced, IcedError>, take: impl FnOnce(&[u8], usize)) {
    ENCODER.with_borrow_mut(|encoder| {
        let instruction = instruction.expect("the operands suit the opcode");
        encoder.encode(&instruction, 0).expect("the back end builds only instructions that can be encoded");
        let mut bytes = encoder.take_buffer();
        take(&bytes, encoder.get_constant_offsets().displacement_offset());
        bytes.clear();
        encoder.set_buffer(bytes);
    });
}
