//! Choosing instructions for the steps of a snippet.

use iced_x86::{Code, Instruction as Iced, Register};

use super::Lowering;
use crate::assembler::{Target, Variant};
use crate::lower::{Attempt, NO_ROUTE, Shortage};
use crate::snippet::{Arithmetic, Base, Extension, Helper, Local, Location, Op, Operand, Place};
use crate::x86_64::abi::{RAX, RSP, to_iced};
use crate::x86_64::common::{self, ADD, AND, CMP, Forms, OR, SUB, XOR};
use crate::x86_64::decode::again;
use crate::x86_64::encode::{self, Memory};
use crate::x86_64::{effects, reference};
use crate::{Addr, Effect, Expression, Reg, RegSet, Relation, Snippet};

/// An operand in a form that instructions take.
#[derive(Clone, Copy)]
enum Source {
    Register(Reg),
    Immediate(i32),
    Memory(Memory),
}

impl Lowering<'_> {
    pub(super) fn op(&mut self, op: &Op, snippet: &Snippet) -> Attempt {
        match *op {
            Op::Sum(local, a, b, constant) => self.sum(self.locals.register(local)?, a, b, constant)?,
            Op::Compute(local, operation, a, b) => self.compute(self.locals.register(local)?, operation, a, b)?,
            Op::Store(at, value) => self.store(at, value)?,
            Op::StoreNarrow(at, value, size) => self.store_narrow(at, value, size)?,
            Op::FetchAdd(local, at, amount) => self.fetch_add(self.locals.register(local)?, at, amount)?,
            Op::ReplaceNarrow(at, old, new, place) => self.replace_narrow(at, old, new, place)?,
            Op::Invoke(call) => self.invoke(&call)?,
            Op::Escape(_) => {}
            Op::Raw { index, changes_flags } => {
                if changes_flags {
                    self.locals.clobber_flags()?;
                }
                self.out.bytes(snippet.raw_code(index));
            }
            Op::Count(at) => self.count(at, None)?,
            Op::CountAgain(at, place) => self.count(at, Some(place))?,
            Op::BranchIf(a, relation, b, place) => self.branch_if(a, relation, b, place)?,
            Op::Jump(place) => self.out.reference(reference::jump(self.locals.target(place))),
            Op::Bind(place) => self.out.bind(self.locals.label(place)),
            Op::Call(service, arguments, result) => {
                let result = result.map(|local| self.locals.register(local)).transpose()?;
                self.call(service, arguments, result)?;
            }
            Op::Helper(helper, arguments, result) => self.helper(helper, arguments, result)?,
            Op::Cold(cold) => self.out.set_cold(cold),
        }
        Ok(())
    }

    /// Points `register` to the running thread's area.
    pub(super) fn find_area(&mut self, register: Reg) -> Attempt {
        let route = self.site.route.ok_or(NO_ROUTE)?;
        route.steps(Local::Register(register)).try_for_each(|[a, b]| self.sum(register, a, b, 0))
    }

    /// `at` as a memory operand. `spare` may be overwritten on the way, unless `at` itself needs it.
    fn memory(&mut self, at: Location, spare: Option<Reg>) -> Attempt<Memory> {
        let index = at.index.map(|(index, shift)| Ok((self.locals.register(index)?, shift))).transpose()?;
        let in_segment = |segment| Ok(Memory { segment, base: None, index, ..Memory::at(RSP, at.offset) });
        let temporary = |lowering: &mut Self| {
            let spare = spare.filter(|&spare| index.is_none_or(|(index, _)| index != spare));
            spare.map_or_else(|| lowering.locals.take(), Ok)
        };
        let (base, offset) = match at.base {
            Base::Local(Local::Register(RSP)) => (RSP, at.offset + self.out.lowered() as i32),
            Base::Local(pointer) => (self.locals.register(pointer)?, at.offset),
            Base::Thread => return in_segment(Register::FS),
            Base::Segment => return in_segment(Register::GS),
            Base::Area(offset) => {
                let (register, held) = match self.anchor {
                    Some(anchor) => anchor,
                    None => (temporary(self)?, 0),
                };
                if self.anchor.is_none() {
                    self.find_area(register)?;
                }
                (register, offset.wrapping_sub(held) as i32 + at.offset)
            }
            Base::Fixed(target) if index.is_none() || self.is_low => {
                return Ok(Memory { index, offset: at.offset, ..Memory::of(target) });
            }
            Base::Fixed(target) => {
                let register = temporary(self)?;
                self.lea(register, Memory { offset: at.offset, ..Memory::of(target) });
                (register, 0)
            }
        };
        Ok(Memory { index, ..Memory::at(base, offset) })
    }

    /// The operand as a register plus a constant, if it is one.
    fn displaced(&self, operand: Operand) -> Attempt<Option<(Reg, i32)>> {
        let lowered = self.out.lowered() as i32;
        Ok(match operand {
            Operand::Local(local) => Some((self.locals.register(local)?, 0)),
            Operand::StackPointer => Some((RSP, lowered)),
            Operand::CallersStackPointer => Some((RSP, lowered + i32::from(self.out.grown()) + 8)),
            _ => None,
        })
    }

    /// The operand in the cheapest form. `spare` may be overwritten on the way, once the operand has been read.
    fn source(&mut self, operand: Operand, spare: Option<Reg>) -> Attempt<Source> {
        let register = |lowering: &mut Self| spare.map_or_else(|| lowering.locals.take(), Ok);
        Ok(match operand {
            Operand::Constant(number) => match i32::try_from(number) {
                Ok(number) => Source::Immediate(number),
                Err(_) => Source::Memory(Memory::of(Target::Constant(number))),
            },
            Operand::Word(at) => Source::Memory(self.memory(at, spare)?),
            Operand::ThreadPointer => {
                Source::Memory(Memory { segment: Register::FS, base: None, ..Memory::at(RSP, 0) })
            }
            Operand::JumpTarget => self.jump_target()?,
            Operand::Narrow(at, size, extension) => {
                let register = register(self)?;
                let memory = self.memory(at, Some(register))?;
                let (code, to) = match (size, extension, to_iced(register)) {
                    (1, Extension::Sign, to) => (Code::Movsx_r64_rm8, to),
                    (1, Extension::Zero, to) => (Code::Movzx_r64_rm8, to),
                    (2, Extension::Sign, to) => (Code::Movsx_r64_rm16, to),
                    (2, Extension::Zero, to) => (Code::Movzx_r64_rm16, to),
                    (_, Extension::Sign, to) => (Code::Movsxd_r64_rm32, to),
                    (_, Extension::Zero, to) => (Code::Mov_r32_rm32, to.full_register32()),
                };
                encode::with_memory(self.out, memory, |at| Iced::with2(code, to, at));
                Source::Register(register)
            }
            Operand::AddressOf(target) => {
                let register = register(self)?;
                self.lea(register, Memory::of(target));
                Source::Register(register)
            }
            Operand::Local(_) | Operand::StackPointer | Operand::CallersStackPointer => {
                let (base, offset) = self.displaced(operand)?.expect("these operands are registers");
                let register = if offset == 0 { base } else { register(self)? };
                if offset != 0 {
                    self.lea(register, Memory::at(base, offset));
                }
                Source::Register(register)
            }
        })
    }

    fn jump_target(&self) -> Attempt<Source> {
        let effect = self.site.transfer.and_then(|(transfer, code)| effects::of(&again(transfer, code)));
        match effect {
            Some(Effect::Transfer(Expression::Sum(sum))) => Ok(Source::Register(sum.base.unwrap_or(RSP))),
            Some(Effect::Transfer(Expression::Load { at, .. })) if at.base.is_none() && at.index.is_none() => {
                Ok(Source::Memory(Memory::of(Target::Original(Addr(at.offset as u64)))))
            }
            Some(Effect::Transfer(Expression::Load { at, .. })) => {
                let lowered = if at.base == Some(RSP) { self.out.lowered() as i32 } else { 0 };
                let index = at.index.map(|index| (index, at.scale.ilog2() as u8));
                Ok(Source::Memory(Memory { base: at.base, index, ..Memory::at(RSP, at.offset as i32 + lowered) }))
            }
            _ => Err(Shortage::Impossible("the target of a jump cannot be read")),
        }
    }

    fn set(&mut self, register: Reg, operand: Operand) -> Attempt {
        let source = self.source(operand, Some(register))?;
        self.move_to(register, source);
        Ok(())
    }

    fn move_to(&mut self, register: Reg, source: Source) {
        match source {
            Source::Register(source) if source == register => {}
            Source::Register(source) => common::LOAD.with_register(self.out, register, source),
            Source::Immediate(0) if self.locals.flags_are_free() => {
                common::XOR_NARROW.with_register(self.out, register, register)
            }
            Source::Immediate(number @ 0..) => common::set_narrow(self.out, register, number),
            Source::Immediate(number) => common::STORE_NUMBER.with_number(self.out, register, number),
            Source::Memory(memory) => self.load(register, memory),
        }
    }

    /// A register that holds the operand. It must not be changed.
    fn in_register(&mut self, operand: Operand) -> Attempt<Reg> {
        if let Some((register, 0)) = self.displaced(operand)? {
            return Ok(register);
        }
        let register = self.locals.take()?;
        self.set(register, operand)?;
        Ok(register)
    }

    fn apply(&mut self, forms: &Forms, register: Reg, source: Source) -> Attempt {
        self.locals.clobber_flags()?;
        match source {
            Source::Register(source) => forms.register.with_register(self.out, register, source),
            Source::Immediate(number) => forms.for_number(number).with_number(self.out, register, number),
            Source::Memory(at) => forms.register.with_register(self.out, register, at),
        }
        Ok(())
    }

    /// Puts `a` in `register` and returns `b`, which stays as it was even if it involves `register`.
    fn two_address(&mut self, register: Reg, a: Operand, b: Operand) -> Attempt<Source> {
        let mut b = self.source(b, None)?;
        let involves_register = match b {
            Source::Register(other) => other == register,
            Source::Memory(memory) => memory.uses(register),
            Source::Immediate(_) => false,
        };
        if involves_register && self.displaced(a)? != Some((register, 0)) {
            let copy = self.locals.take()?;
            self.move_to(copy, b);
            b = Source::Register(copy);
        }
        self.set(register, a)?;
        Ok(b)
    }

    /// Adds with `lea` wherever it can, which leaves the flags alone.
    fn sum(&mut self, register: Reg, a: Operand, b: Operand, constant: i64) -> Attempt {
        let has_two = b != Operand::Constant(0);
        // The stack pointer cannot be an index, and the constant must leave room for its displacement.
        let (a, b) = if matches!(b, Operand::StackPointer | Operand::CallersStackPointer) { (b, a) } else { (a, b) };
        let near = i32::try_from(constant).ok().filter(|near| near.checked_add(4096).is_some());
        let (base, index) = match (self.displaced(a)?, self.displaced(b)?) {
            (Some(base), Some((index, 0))) if index != RSP => (base, Some((index, 0))),
            (Some(base), _) if !has_two => (base, None),
            _ if has_two => {
                let b = self.two_address(register, a, b)?;
                self.apply(&ADD, register, b)?;
                ((register, 0), None)
            }
            _ => {
                self.set(register, a)?;
                ((register, 0), None)
            }
        };
        let memory = Memory { index, ..Memory::at(base.0, base.1 + near.unwrap_or(0)) };
        match memory {
            Memory { index: None, offset: 0, .. } => self.move_to(register, Source::Register(base.0)),
            _ => self.lea(register, memory),
        }
        match near {
            Some(_) => Ok(()),
            None if self.locals.flags_are_free() => {
                self.apply(&ADD, register, Source::Memory(Memory::of(Target::Constant(constant))))
            }
            None => {
                let index = Some((self.in_register(constant.into())?, 0));
                self.lea(register, Memory { index, ..Memory::at(register, 0) });
                Ok(())
            }
        }
    }

    fn compute(&mut self, register: Reg, operation: Arithmetic, a: Operand, b: Operand) -> Attempt {
        self.locals.clobber_flags()?;
        if let (Arithmetic::ShiftLeft, Some((source, 0)), Operand::Constant(bits @ 1..7)) =
            (operation, self.displaced(a)?, b)
            && source != register
        {
            common::MULTIPLY.byte.with_both(self.out, register, source, 1 << bits);
            return Ok(());
        }
        let b = self.two_address(register, a, b)?;
        match (operation, b) {
            (Arithmetic::Subtract, _) => self.apply(&SUB, register, b)?,
            (Arithmetic::And, _) => self.apply(&AND, register, b)?,
            (Arithmetic::Or, _) => self.apply(&OR, register, b)?,
            (Arithmetic::Xor, _) => self.apply(&XOR, register, b)?,
            (Arithmetic::Multiply, Source::Immediate(number)) => {
                common::MULTIPLY.long.with_both(self.out, register, register, number)
            }
            (Arithmetic::Multiply, _) => self.apply(&common::MULTIPLY, register, b)?,
            (Arithmetic::ShiftLeft, Source::Immediate(bits @ 0..64)) => {
                common::SHIFT_LEFT.with_number(self.out, register, bits)
            }
            (Arithmetic::ShiftRight, Source::Immediate(bits @ 0..64)) => {
                common::SHIFT_RIGHT.with_number(self.out, register, bits)
            }
            _ => return Err(Shortage::Impossible("a shift needs a constant that is less than the width of a word")),
        }
        Ok(())
    }

    fn store(&mut self, at: Location, value: Operand) -> Attempt {
        let memory = self.memory(at, None)?;
        if let Operand::Constant(number) = value
            && let Ok(number) = i32::try_from(number)
        {
            common::STORE_NUMBER.with_number(self.out, memory, number);
        } else {
            let value = self.in_register(value)?;
            common::STORE.with_register(self.out, value, memory);
        }
        Ok(())
    }

    fn store_narrow(&mut self, at: Location, value: Operand, size: u8) -> Attempt {
        let memory = self.memory(at, None)?;
        if let (Operand::Constant(number), 1 | 4) = (value, size) {
            let (code, number) = if size == 1 {
                (Code::Mov_rm8_imm8, u32::from(number as u8))
            } else {
                (Code::Mov_rm32_imm32, number as u32)
            };
            encode::with_memory(self.out, memory, |at| Iced::with2(code, at, number));
            return Ok(());
        }
        let number = u32::from(self.in_register(value)?.0);
        let (code, value) = match size {
            // The high bytes of the first four registers come between.
            1 => (Code::Mov_rm8_r8, Register::AL + number + if number < 4 { 0u32 } else { 4 }),
            2 => (Code::Mov_rm16_r16, Register::AX + number),
            _ => (Code::Mov_rm32_r32, Register::EAX + number),
        };
        encode::with_memory(self.out, memory, |at| Iced::with2(code, at, value));
        Ok(())
    }

    /// `register` must not be one that `at` needs.
    fn fetch_add(&mut self, register: Reg, at: Location, amount: Operand) -> Attempt {
        self.locals.clobber_flags()?;
        self.set(register, amount)?;
        let memory = self.memory(at, None)?;
        if !matches!(at.base, Base::Area(_)) {
            self.out.bytes(&[0xf0]); // lock
        }
        encode::with_memory(self.out, memory, |at| Iced::with2(Code::Xadd_rm64_r64, at, to_iced(register)));
        Ok(())
    }

    fn replace_narrow(&mut self, at: Location, old: Local, new: Operand, otherwise: Place) -> Attempt {
        // An unwinder may need `%rax` at any instruction.
        if self.site.pinned.contains(RAX) {
            self.out.reference(reference::jump(self.locals.target(otherwise)));
            return Ok(());
        }
        self.locals.clobber_flags()?;
        // `cmpxchg` takes the old value in `%eax`, so another register stands in for that one.
        let stand_in = self.locals.take()?;
        let renamed = |register: Reg| if register == RAX { stand_in } else { register };
        let new = Register::EAX + u32::from(renamed(self.in_register(new)?).0);
        let mut memory = self.memory(at, None)?;
        memory.base = memory.base.map(renamed);
        memory.index = memory.index.map(|(index, shift)| (renamed(index), shift));
        self.set(stand_in, Local::Register(RAX).into())?;
        self.set(RAX, old.into())?;
        encode::with_memory(self.out, memory, |at| Iced::with2(Code::Cmpxchg_rm32_r32, at, new));
        self.set(RAX, Local::Register(stand_in).into())?;
        self.branch(Relation::NotEqual, otherwise);
        Ok(())
    }

    fn count(&mut self, at: Location, if_zero: Option<Place>) -> Attempt {
        self.locals.clobber_flags()?;
        let memory = self.memory(at, None)?;
        if let Some(place) = if_zero {
            CMP.for_number(0).with_number(self.out, memory, 0);
            self.branch(Relation::Equal, place);
        }
        if self.site.route.is_none() {
            self.out.bytes(&[0xf0]); // lock
        }
        common::INCREMENT.alone(self.out, memory);
        Ok(())
    }

    fn branch_if(&mut self, a: Operand, relation: Relation, b: Operand, place: Place) -> Attempt {
        self.locals.clobber_flags()?;
        match (a, self.source(b, None)?) {
            (Operand::Word(at), Source::Immediate(number)) => {
                let memory = self.memory(at, None)?;
                CMP.for_number(number).with_number(self.out, memory, number);
            }
            (Operand::Narrow(at, 4, Extension::Zero), Source::Immediate(number @ 0..)) => {
                let memory = self.memory(at, None)?;
                common::COMPARE_NARROW.with_number(self.out, memory, number);
            }
            (Operand::Narrow(at, 1, Extension::Zero), Source::Immediate(number @ 0..=255)) => {
                let memory = self.memory(at, None)?;
                encode::with_memory(self.out, memory, |at| Iced::with2(Code::Cmp_rm8_imm8, at, number as u32));
            }
            (_, Source::Immediate(0)) => {
                let register = self.in_register(a)?;
                common::TEST.with_register(self.out, register, register);
            }
            (_, b) => {
                let a = self.in_register(a)?;
                self.apply(&CMP, a, b)?;
            }
        }
        self.branch(relation, place);
        Ok(())
    }

    /// Goes to `place` if the flags show the `relation`.
    fn branch(&mut self, relation: Relation, place: Place) {
        let condition = match relation {
            Relation::Below => 2,
            Relation::AtLeast => 3,
            Relation::Equal => 4,
            Relation::NotEqual => 5,
            Relation::AtMost => 6,
            Relation::Above => 7,
        };
        self.out.reference(reference::branch(condition, self.locals.target(place)));
    }

    fn helper(&mut self, helper: Helper, arguments: [Operand; 2], result: Option<Local>) -> Attempt {
        self.locals.clobber_flags()?;
        // The last registers are the likeliest to be free, so that few variants serve most places.
        let free = self.locals.free();
        if free.len() < helper.registers.into() {
            return Err(Shortage::Register);
        }
        let registers: RegSet = free.iter().rev().take(helper.registers.into()).collect();
        let passed = registers.iter().rev().zip(arguments).zip([helper.addend, 0]).take(helper.arguments.into());
        for ((register, argument), addend) in passed {
            self.locals.take_among(register.into())?;
            match argument {
                Operand::Constant(number) if i32::try_from(number).is_err() => {
                    encode::plain(self.out, Iced::with2(Code::Mov_r64_imm64, to_iced(register), number));
                }
                _ => self.sum(register, argument, 0.into(), addend.into())?,
            }
        }
        let red_zone = if self.out.lowered() == 0 { self.red_zone() } else { 0 };
        self.move_stack(red_zone);
        let (lowered, grown) = (self.out.lowered() as u16 + 8, self.out.grown());
        let variant = Variant { name: helper.name, registers: registers.0 as u16, lowered, grown };
        self.out.bytes(&[0xe8]); // call rel32
        self.out.reference(reference::relative(Target::Helper(variant), 0));
        self.move_stack(-red_zone);
        if let Some((result, first)) = result.zip(registers.last()) {
            self.move_to(self.locals.register(result)?, Source::Register(first));
        }
        Ok(())
    }

    /// Services take their arguments on the stack, keep every register and flag, and leave their result on the stack.
    pub(super) fn call(&mut self, service: u8, arguments: [Operand; 2], result: Option<Reg>) -> Attempt {
        let red_zone = if self.out.lowered() == 0 { self.red_zone() } else { 0 };
        self.move_stack(red_zone);
        for argument in arguments {
            match self.source(argument, None)? {
                Source::Register(register) => common::push(self.out, register),
                Source::Immediate(number) => common::push_number(self.out, number),
                Source::Memory(at) => common::PUSH.alone(self.out, at),
            }
            self.out.lower_stack(8);
        }
        self.out.bytes(&[0xe8]); // call rel32
        self.out.reference(reference::relative(Target::Runtime(service), 0));
        self.out.lower_stack(-8);
        match result {
            Some(register) => {
                self.pop(register);
                self.move_stack(-red_zone);
            }
            None => self.move_stack(-8 - red_zone),
        }
        Ok(())
    }
}
