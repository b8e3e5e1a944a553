//! Getting the operands of a snippet into registers.

use super::Lowering;
use crate::assembler::Target;
use crate::lower::{self, Attempt, Shortage};
use crate::snippet::{Base, Extension, Local, Location, Op, Operand};
use crate::sparc::Version;
use crate::sparc::abi::{FP, G0, G7, O7, SP};
use crate::sparc::encode::*;
use crate::sparc::reference::Split;
use crate::sparc::word::Word;
use crate::{DelaySlot, Flow, Reg, Snippet, Traits};

/// An anchor is worth a register only if this many are left for the steps.
const REGISTERS_FOR_STEPS: usize = 6;

/// The two operands of an instruction that add up to an address.
#[derive(Clone, Copy)]
pub(super) enum Address {
    Known(Reg, Source),
    /// The second is the low part of an address. If that is relative, the program counter was read this many bytes ago.
    Split(Reg, Split, Option<i32>),
}

impl Lowering<'_> {
    /// Finds the state area once for a position-independent snippet that usually uses it more than once.
    pub(super) fn set_anchor(&mut self, snippet: &Snippet) -> Attempt {
        if let Some(offset) = lower::repeated_state(snippet, self.site).filter(|_| self.anchor.is_none())
            && !self.isa.absolute
            && self.locals.free().iter().count() > REGISTERS_FOR_STEPS
        {
            let register = self.locals.take_among(self.locals.free().last().into_iter().collect())?;
            self.address_of(register, Target::State(offset), 0)?;
            self.anchor = Some((register, offset));
        }
        Ok(())
    }

    /// Finds the thread's area for a snippet that needs it.
    pub(super) fn find_area(&mut self, snippet: &Snippet) -> Attempt {
        if let Some(route) = self.site.route.filter(|_| snippet.uses_area() && self.anchor.is_none()) {
            let register = self.locals.take()?;
            let (local, free) = (Local::Register(register), self.locals.free());
            for [a, b] in route.steps(local) {
                self.op(&Op::Sum(local, a, b, 0), snippet)?;
                self.locals.free_again(free);
            }
            self.anchor = Some((register, 0));
        }
        Ok(())
    }

    pub(super) fn spare_or_new(&mut self, spare: Option<Reg>) -> Attempt<Reg> {
        spare.map_or_else(|| self.locals.take(), Ok)
    }

    /// `number`, cut to the size of a word.
    pub(super) fn wrapped(&self, number: i64) -> i64 {
        if self.isa.is_wide() { number } else { (number as i32).into() }
    }

    /// The opcodes that load and store a word.
    pub(super) fn word_access(&self) -> [u32; 2] {
        if self.isa.is_wide() { [LDX, STX] } else { [LDUW, STW] }
    }

    pub(super) fn shift(&mut self, opcode: u32, source: Reg, bits: i32, register: Reg) {
        self.emit(opcode, source, if self.isa.is_wide() { bits | EXTENDED_SHIFT } else { bits }, register);
    }

    pub(super) fn constant(&mut self, register: Reg, number: i64) -> Attempt {
        let (number, low) = (self.wrapped(number), number as i32 & 0x3ff);
        match (immediate(number), number >> 32) {
            (Some(number), _) => self.put(mov(number, register)),
            (None, 0) => {
                self.put(sethi(number as u32, register));
                if low != 0 {
                    self.emit(OR, register, low, register);
                }
            }
            (None, -1) => {
                self.put(sethi(!number as u32, register));
                self.emit(XOR, register, low - 0x400, register);
            }
            (None, high) => {
                self.constant(register, high)?;
                self.shift(SLL, register, 32, register);
                let low = self.source(Operand::Constant((number as u32).into()), None)?;
                self.emit(OR, register, low, register);
            }
        }
        Ok(())
    }

    /// Emits `opcode` with `address` as its operands.
    pub(super) fn with_address(&mut self, opcode: u32, address: Address, rd: Reg) {
        match address {
            Address::Known(base, Source::Immediate(0)) if opcode == ADD && base == rd => {}
            Address::Known(base, second) => self.emit(opcode, base, second, rd),
            Address::Split(base, split, since_pc) => {
                self.out.reference(split.part(arithmetic(opcode, base, 0, rd), since_pc))
            }
        }
    }

    /// Reads the program counter, and returns how many bytes before the next instruction it points. `spare` may be
    /// overwritten.
    fn read_pc(&mut self, register: Reg, spare: Reg) -> i32 {
        if self.isa.version != Version::V8 {
            self.emit(RD, STATE_PC, G0, register);
            return 4;
        }
        match (register, spare) {
            (O7, _) => put(self.out, &[CALL_NEXT, NOP]),
            (_, O7) => put(self.out, &[CALL_NEXT, mov(O7, register)]),
            _ => {
                put(self.out, &[mov(O7, spare), CALL_NEXT, mov(O7, register), mov(spare, O7)]);
                return 12;
            }
        }
        8
    }

    /// The address `target + addend`, plus the register `index` if there is one. It overwrites `register`, and `index`
    /// too unless that is a local.
    fn fixed(&mut self, register: Reg, target: Target, addend: i32, index: Option<Reg>) -> Attempt<Address> {
        // Only the state area is known to lie above all code, and an addend may lead out of it.
        let signed = match target {
            Target::State(offset) => i64::from(offset) + i64::from(addend) < 0,
            _ => !self.isa.absolute,
        };
        let (split, mut since_pc) = (Split { target, addend, signed }, None);
        if self.isa.absolute {
            self.out.reference(split.part(sethi(0, register), None));
            if signed {
                self.out.reference(split.part(arithmetic(XOR, register, 0, register), None));
            }
        } else {
            let distance = self.locals.take()?;
            let since = self.read_pc(register, distance);
            self.out.reference(split.part(sethi(0, distance), Some(since)));
            if split.signed {
                self.out.reference(split.part(arithmetic(XOR, distance, 0, distance), Some(since + 4)));
            }
            self.emit(ADD, register, distance, register);
            self.locals.give_back(distance);
            since_pc = Some(since + 8);
        }
        Ok(match (split.signed, index) {
            (true, index) => Address::Known(register, index.map_or(0.into(), Source::from)),
            (false, None) => Address::Split(register, split, since_pc),
            (false, Some(index)) => {
                self.emit(ADD, register, index, register);
                Address::Split(register, split, since_pc.map(|since| since + 4))
            }
        })
    }

    fn address_of(&mut self, register: Reg, target: Target, addend: i32) -> Attempt {
        let address = self.fixed(register, target, addend, None)?;
        self.with_address(ADD, address, register);
        Ok(())
    }

    /// The address of `at`, for the very next instruction. `spare` may be overwritten, unless `at` itself needs it.
    pub(super) fn address(&mut self, at: Location, spare: Option<Reg>) -> Attempt<Address> {
        let index = at.index.map(|(index, shift)| Ok((self.locals.register(index)?, shift))).transpose()?;
        let anchored = self.anchor.zip(at.anchored_offset(self.site.route.is_some()));
        let (pointer, offset) = match (at.base, anchored) {
            (Base::Local(pointer), _) => (Some(self.locals.register(pointer)?), at.offset.into()),
            (_, Some(((anchor, origin), offset))) => {
                (Some(anchor), i64::from(offset) - i64::from(origin) + i64::from(at.offset))
            }
            (Base::Thread, _) => (Some(G7), at.offset.into()),
            _ => (None, at.offset.into()),
        };
        let mut spare = spare.filter(|&spare| Some(spare) != pointer && Some(spare) != index.map(|(index, _)| index));
        let (index, is_own) = match index {
            Some((index, shift @ 1..)) => {
                let scaled = self.spare_or_new(spare.take())?;
                self.shift(SLL, index, shift.into(), scaled);
                (Some(scaled), true)
            }
            other => (other.map(|(index, _)| index), false),
        };
        let Some(pointer) = pointer else {
            let Base::Fixed(target) = at.base else {
                return Err(if at.base == Base::Segment { lower::NO_SEGMENT } else { lower::NO_ROUTE });
            };
            let register = self.spare_or_new(spare)?;
            return self.fixed(register, target, at.offset, index);
        };
        let (mut base, mut low) = (pointer, immediate(offset));
        if low.is_none() {
            let register = self.spare_or_new(spare.take())?;
            self.constant(register, offset & !0x3ff)?;
            self.emit(ADD, register, base, register);
            (base, low, spare) = (register, Some(offset as i32 & 0x3ff), Some(register));
        }
        Ok(match (index, low.unwrap_or(0)) {
            (None, low) => Address::Known(base, low.into()),
            (Some(index), 0) => Address::Known(base, index.into()),
            (Some(index), low) => {
                let sum = if is_own { index } else { self.spare_or_new(spare)? };
                self.emit(ADD, base, index, sum);
                Address::Known(sum, low.into())
            }
        })
    }

    /// The word of the jump, call or return that follows the snippet, and its slot.
    fn transfer_words(&self) -> Option<(Word, Word)> {
        let (transfer, code) = self.site.transfer.filter(|(transfer, _)| transfer.slot == DelaySlot::Always)?;
        Word::at(code, 0).zip(Word::at(code, 1)).filter(|_| transfer.flow != Flow::Next)
    }

    /// The operand as two terms, if no instruction is needed to get them.
    pub(super) fn terms(&self, operand: Operand) -> Attempt<Option<(Reg, Source)>> {
        let lowered = self.out.lowered() as i32;
        Ok(Some(match operand {
            Operand::Local(local) => (self.locals.register(local)?, 0.into()),
            Operand::ThreadPointer => (G7, 0.into()),
            Operand::StackPointer => (SP, lowered.into()),
            Operand::CallersStackPointer => self.callers_stack_pointer(lowered)?,
            Operand::JumpTarget => match self.transfer_words() {
                Some((jump, _)) if jump.branch().is_none() && !jump.operands().contains(SP) => {
                    (jump.rs1(), jump.source())
                }
                _ => return Err(Shortage::Impossible("the target of a jump cannot be read")),
            },
            _ => return Ok(None),
        }))
    }

    /// The last of a frame may be taken down by the way out that follows the snippet.
    fn callers_stack_pointer(&self, lowered: i32) -> Attempt<(Reg, Source)> {
        let way_out =
            self.site.transfer.filter(|(transfer, _)| !transfer.flow.is_call() && transfer.writes.contains(SP));
        let Some(((transfer, _), (_, slot))) = way_out.zip(self.transfer_words()) else {
            return Ok((SP, lowered.into()));
        };
        let terms = match (slot.opcode().filter(|_| slot.rs1() == SP), slot.source()) {
            _ if transfer.traits.contains(Traits::CLOSES_WINDOW) => return Ok((FP, 0.into())),
            _ if transfer.traits.contains(Traits::OPENS_WINDOW) => Some(lowered.into()),
            (Some(ADD), Source::Immediate(size)) => immediate((lowered + size).into()).map(Source::from),
            (Some(SUB), Source::Immediate(size)) => immediate((lowered - size).into()).map(Source::from),
            (Some(ADD), size) if lowered == 0 => Some(size),
            _ => None,
        };
        Ok((SP, terms.ok_or(Shortage::Impossible("the caller's stack pointer cannot be found"))?))
    }

    /// Puts the operand in `register`.
    pub(super) fn set(&mut self, register: Reg, operand: Operand) -> Attempt {
        let (opcode, address) = match operand {
            Operand::Constant(number) => return self.constant(register, number),
            Operand::AddressOf(target) => return self.address_of(register, target, 0),
            Operand::Word(at) => (self.word_access()[0], self.address(at, Some(register))?),
            Operand::Narrow(at, size, extension) => {
                let signed = [LDSB, LDSH, if self.isa.is_wide() { LDSW } else { LDUW }];
                let opcodes = if extension == Extension::Sign { signed } else { [LDUB, LDUH, LDUW] };
                (opcodes[size.ilog2() as usize], self.address(at, Some(register))?)
            }
            _ => {
                let (base, second) = self.terms(operand)?.expect("these operands are registers");
                (ADD, Address::Known(base, second))
            }
        };
        self.with_address(opcode, address, register);
        Ok(())
    }

    /// A register that holds the operand, and must not be changed. `spare` may be overwritten on the way.
    pub(super) fn in_register(&mut self, operand: Operand, spare: Option<Reg>) -> Attempt<Reg> {
        match (operand, self.terms(operand)?) {
            (Operand::Constant(0), _) => Ok(G0),
            (_, Some((register, Source::Immediate(0)))) => Ok(register),
            _ => {
                let register = self.spare_or_new(spare)?;
                self.set(register, operand).map(|()| register)
            }
        }
    }

    /// The operand as the second one of an instruction. `spare` may be overwritten on the way.
    pub(super) fn source(&mut self, operand: Operand, spare: Option<Reg>) -> Attempt<Source> {
        match operand {
            Operand::Constant(number) if let Some(number) = immediate(self.wrapped(number)) => Ok(number.into()),
            _ => self.in_register(operand, spare).map(Source::from),
        }
    }
}
