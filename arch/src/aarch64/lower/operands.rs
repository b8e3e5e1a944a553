//! Getting operands into registers, and locations into the forms that loads and stores take.

use super::Lowering;
use crate::aarch64::abi::{PAGE, SP, ZERO};
use crate::aarch64::encode::{self, ADD, Address, system_register};
use crate::aarch64::word::Word;
use crate::aarch64::{effects, reference};
use crate::assembler::Target;
use crate::lower::{Attempt, NO_ROUTE, NO_SEGMENT, Shortage};
use crate::snippet::{Base, Extension, Local, Location, Operand};
use crate::{Effect, Expression, Reg, Sum};

/// A register that may be overwritten on the way to a value. It is only taken once it is needed.
pub(super) struct Spare(pub(super) Option<Reg>);

/// A register, an offset, and an index with its shift.
type Parts = (Reg, i64, Option<(Reg, u8)>);

impl Lowering<'_> {
    pub(super) fn take(&mut self, spare: &mut Spare) -> Attempt<Reg> {
        match spare.0 {
            Some(register) => Ok(register),
            None => Ok(*spare.0.insert(self.locals.take()?)),
        }
    }

    /// The operand as a register plus a constant, if it is one.
    pub(super) fn displaced(&self, operand: Operand) -> Attempt<Option<(Reg, i64)>> {
        let lowered = i64::from(self.out.lowered());
        Ok(match operand {
            Operand::StackPointer | Operand::Local(Local::Register(SP)) => Some((SP, lowered)),
            Operand::CallersStackPointer => Some((SP, lowered + i64::from(self.out.grown()))),
            Operand::Local(local) => Some((self.locals.register(local)?, 0)),
            Operand::JumpTarget => Some((self.jump_target()?, 0)),
            _ => None,
        })
    }

    fn jump_target(&self) -> Attempt<Reg> {
        let effects = self.site.transfer.map(|(transfer, code)| effects::of(Word::first(code), transfer.address));
        match effects.as_deref() {
            Some(&[Effect::Transfer(Expression::Sum(Sum { base: Some(register), .. }))]) => Ok(register),
            _ => Err(Shortage::Impossible("the target of a jump cannot be read")),
        }
    }

    /// Whether reading `operand` takes `register`.
    pub(super) fn involves(&self, operand: Operand, register: Reg) -> bool {
        let is_it = |local| self.locals.register(local).is_ok_and(|it| it == register);
        operand.locals().any(is_it)
            || operand == Operand::JumpTarget && self.jump_target().is_ok_and(|it| it == register)
    }

    /// A register other than the stack pointer that holds the operand, and that must not be changed unless it is the
    /// `spare` one. That may be among those that the operand is read from.
    pub(super) fn in_register(&mut self, operand: Operand, spare: Option<Reg>) -> Attempt<Reg> {
        if let Some((register, 0)) = self.displaced(operand)?.filter(|&(register, _)| register != SP) {
            return Ok(register);
        }
        let register = self.take(&mut Spare(spare))?;
        self.set(register, operand)?;
        Ok(register)
    }

    /// The same, for a field in which the zero register can stand.
    pub(super) fn in_register_or_zero(&mut self, operand: Operand, spare: Option<Reg>) -> Attempt<Reg> {
        if operand == Operand::Constant(0) { Ok(ZERO) } else { self.in_register(operand, spare) }
    }

    pub(super) fn set(&mut self, register: Reg, operand: Operand) -> Attempt {
        match operand {
            Operand::Constant(number) => self.set_number(register, number),
            Operand::Word(at) => self.load(register, at, 8, Extension::Zero)?,
            Operand::Narrow(at, size, extension) => self.load(register, at, size, extension)?,
            Operand::AddressOf(target @ Target::State(offset)) if i64::from(offset) % PAGE == 0 => {
                self.out.reference(reference::page(register, target, 0));
            }
            Operand::AddressOf(target) => self.out.reference(reference::address(register, target, 0)),
            Operand::ThreadPointer => self.put(encode::read_system(register, system_register::THREAD_POINTER)),
            Operand::Local(_) | Operand::StackPointer | Operand::CallersStackPointer | Operand::JumpTarget => {
                let (source, offset) = self.displaced(operand)?.expect("these operands are registers");
                self.add_number(register, source, offset)?;
            }
        }
        Ok(())
    }

    fn set_number(&mut self, register: Reg, number: i64) {
        match &encode::constant(register, number)[..] {
            [_, _, _, ..] => self.out.reference(reference::pooled(register, number)),
            words => words.iter().for_each(|&word| self.put(word)),
        }
    }

    /// `to = from + number`
    pub(super) fn add_number(&mut self, to: Reg, from: Reg, number: i64) -> Attempt {
        let (low, high) = (number % PAGE, number - number % PAGE);
        match (encode::add_number(to, from, number), encode::add_number(to, from, high)) {
            _ if number == 0 && to == from => {}
            _ if number == 0 => self.put(encode::copy(to, from)),
            (Some(word), _) => self.put(word),
            (None, Some(word)) => {
                self.put(word);
                self.add_number(to, to, low)?;
            }
            (None, None) => {
                let addend = self.in_register(number.into(), Some(to).filter(|&to| to != from))?;
                self.put(encode::combine(ADD, to, from, addend, 0));
                if addend != to {
                    self.locals.give_back(addend);
                }
            }
        }
        Ok(())
    }

    fn load(&mut self, register: Reg, at: Location, size: u8, extension: Extension) -> Attempt {
        let address = self.address(at, size, &mut Spare(Some(register)))?;
        self.put(address.load(register, size, extension));
        Ok(())
    }

    /// `at` for an access of `size` bytes. The `spare` register may be its index.
    pub(super) fn address(&mut self, at: Location, size: u8, spare: &mut Spare) -> Attempt<Address> {
        let (mut base, mut offset, index) = self.parts(at, spare)?;
        if let Some((index, shift)) = index {
            if offset == 0 && (shift == 0 || 1 << shift == size) {
                return Ok(Address::Indexed { base, index, is_scaled: shift != 0 });
            }
            base = self.add_index(base, (index, shift), spare)?;
        }
        if !Address::reaches(offset, size) {
            let rest = Some(offset & (PAGE - 1)).filter(|&rest| Address::reaches(rest, size)).unwrap_or(0);
            let near = self.take(spare)?;
            self.add_number(near, base, offset - rest)?;
            (base, offset) = (near, rest);
        }
        Ok(Address::Offset(base, offset))
    }

    /// A register that points to `at`, and that must not be changed. The `spare` one may be its index.
    pub(super) fn pointer_to(&mut self, at: Location, spare: &mut Spare) -> Attempt<Reg> {
        let (mut base, offset, index) = self.parts(at, spare)?;
        if let Some(index) = index {
            base = self.add_index(base, index, spare)?;
        }
        if offset == 0 {
            return Ok(base);
        }
        let pointer = self.take(spare)?;
        self.add_number(pointer, base, offset)?;
        Ok(pointer)
    }

    fn add_index(&mut self, base: Reg, (index, shift): (Reg, u8), spare: &mut Spare) -> Attempt<Reg> {
        let sum = self.take(spare)?;
        self.put(encode::combine(ADD, sum, base, index, shift));
        Ok(sum)
    }

    fn parts(&mut self, at: Location, spare: &mut Spare) -> Attempt<Parts> {
        let index = at.index.map(|(index, shift)| Ok((self.locals.register(index)?, shift))).transpose()?;
        let is_index = index.is_some_and(|(index, _)| Some(index) == spare.0);
        let mut for_base = |lowering: &mut Self| if is_index { lowering.locals.take() } else { lowering.take(spare) };
        let anchored = self.site.anchor.zip(at.anchored_offset(self.site.route.is_some()));
        let from_anchor = anchored.map(|((anchor, held), offset)| (anchor, i64::from(offset) - i64::from(held)));
        let (base, offset) = match at.base {
            _ if let Some(anchored) = from_anchor => anchored,
            Base::Local(pointer) => self.displaced(pointer.into())?.expect("a local is a register"),
            Base::Thread => {
                let register = for_base(self)?;
                self.set(register, Operand::ThreadPointer)?;
                (register, 0)
            }
            Base::Area(offset) => {
                let (register, free) = (for_base(self)?, self.locals.free());
                for [a, b] in self.site.route.ok_or(NO_ROUTE)?.steps(Local::Register(register)) {
                    self.sum(register, a, b, 0)?;
                    self.locals.free_again(free);
                }
                (register, offset.into())
            }
            Base::Fixed(target @ Target::State(offset)) => {
                let register = for_base(self)?;
                self.out.reference(reference::page(register, target, at.offset));
                return Ok((register, (i64::from(offset) + i64::from(at.offset)) & (PAGE - 1), index));
            }
            Base::Fixed(target) => {
                let register = for_base(self)?;
                self.out.reference(reference::address(register, target, at.offset));
                return Ok((register, 0, index));
            }
            Base::Segment => return Err(NO_SEGMENT),
        };
        Ok((base, offset + i64::from(at.offset), index))
    }
}
