//! Choosing instructions for the steps of a snippet.

use super::Lowering;
use crate::assembler::{Label, Target};
use crate::fixed_width::fits;
use crate::lower::{Attempt, Shortage};
use crate::mips::abi::{RA, SP, ZERO};
use crate::mips::encode::{self, B, BAL, NOP, Word, function, high, lui, op};
use crate::mips::reference::{self, Transfer};
use crate::snippet::{Arithmetic, Base, Extension, Local, Location, Op, Operand};
use crate::{Decode, Effect, Expression, Flow, Reg, RegSet, Relation, Snippet};

/// What a call of the runtime takes on the stack: two arguments, and the stack's alignment.
const CALL_FRAME: i32 = 16;

/// A place in memory, in the form that loads and stores take.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub(super) base: Reg,
    /// The low half of this address is added to the base, and `offset` is a part of that address.
    pub(super) target: Option<Target>,
    pub(super) offset: i32,
}

impl Lowering<'_> {
    pub(super) fn op(&mut self, op: &Op, snippet: &Snippet) -> Attempt {
        match *op {
            Op::Sum(Local::Register(RA), Operand::AddressOf(target), Operand::Constant(0), 0) if !self.mips.fixed => {
                let spare = self.locals.take()?;
                self.out.reference(reference::relative_in_link(spare, target));
            }
            Op::Sum(Local::Register(RA), a, b, constant) => {
                let register = self.locals.take()?;
                self.sum(register, a, b, constant)?;
                self.put(encode::copy(RA, register));
            }
            Op::Sum(local, a, b, constant) => self.sum(self.locals.register(local)?, a, b, constant)?,
            Op::Compute(local, operation, a, b) => self.compute(self.locals.register(local)?, operation, a, b)?,
            Op::Store(at, value) => {
                let (value, memory) = (self.in_register(value, None)?, self.memory(at, None)?);
                self.access(self.mips.by_width(op::SW, op::SD), value, memory);
            }
            Op::StoreNarrow(at, value, size) => {
                let (value, memory) = (self.in_register(value, None)?, self.memory(at, None)?);
                self.access([op::SB, op::SH, op::SW][size.ilog2() as usize], value, memory);
            }
            Op::FetchAdd(..) | Op::ReplaceNarrow(..) | Op::CountAgain(..) => {
                return Err(Shortage::Impossible("only the runtime can change memory in one step"));
            }
            Op::Helper(..) => return Err(crate::lower::NO_HELPERS),
            Op::Invoke(call) => self.invoke(&call)?,
            Op::Escape(_) => {}
            Op::Raw { index, changes_flags } => {
                if changes_flags {
                    self.locals.clobber_flags()?;
                }
                self.out.bytes(snippet.raw_code(index));
            }
            Op::Count(at) => self.count(at)?,
            Op::BranchIf(a, relation, b, place) => {
                let branch = self.condition(a, relation, b)?;
                // What is free once this step is over is dead on both ways, and lets the next step fill the slot.
                let spare = self.locals.free_after_step();
                self.out.reference(Transfer::new(branch, NOP).with_spare(spare).to(self.locals.target(place)));
            }
            Op::Jump(place) => self.branch(B, self.locals.label(place)),
            Op::Bind(place) => self.out.bind(self.locals.label(place)),
            Op::Call(service, arguments, result) => {
                let result = result.map(|local| self.locals.register(local)).transpose()?;
                self.call(service, arguments, result)?;
            }
            Op::Cold(cold) => self.out.set_cold(cold),
        }
        Ok(())
    }

    pub(super) fn branch(&mut self, branch: Word, label: Label) {
        self.out.reference(Transfer::new(branch, NOP).to(Target::Label(label)));
    }

    /// `spare`, unless that is missing or among `needed`; then a free register.
    fn temporary(&mut self, spare: Option<Reg>, needed: RegSet) -> Attempt<Reg> {
        spare.filter(|&spare| !needed.contains(spare)).map_or_else(|| self.locals.take(), Ok)
    }

    /// The registers that reading `operand` takes.
    fn needs(&self, operand: Operand) -> Attempt<RegSet> {
        let transfer = self.site.transfer.filter(|_| operand == Operand::JumpTarget);
        let locals = operand
            .locals()
            .filter(|&local| local != Local::Register(SP))
            .map(|local| self.locals.register(local))
            .collect::<Attempt<RegSet>>()?;
        Ok(locals | transfer.map_or(RegSet::NONE, |(transfer, _)| transfer.reads))
    }

    /// `at` as a base and an offset. `spare` may be overwritten on the way.
    pub(super) fn memory(&mut self, at: Location, mut spare: Option<Reg>) -> Attempt<Memory> {
        let (mips, needed) = (self.mips, self.needs(Operand::Word(at))?);
        let target = match at.base {
            Base::Local(Local::Register(SP)) => Err((SP, i64::from(at.offset) + i64::from(self.out.lowered()))),
            Base::Local(pointer) => Err((self.locals.register(pointer)?, i64::from(at.offset))),
            _ if let Some(((anchor, held), offset)) =
                self.anchor.zip(at.anchored_offset(self.site.route.is_some())) =>
            {
                Err((anchor, i64::from(offset) - i64::from(held) + i64::from(at.offset)))
            }
            Base::Thread => {
                let register = self.temporary(spare, needed)?;
                self.put(read_thread_pointer(register));
                spare = spare.filter(|&spare| spare != register);
                Err((register, i64::from(at.offset)))
            }
            Base::Fixed(target) => Ok(target),
            Base::Area(_) => return Err(crate::lower::NO_ROUTE),
            Base::Segment => return Err(crate::lower::NO_SEGMENT),
        };
        let (mut memory, mut own) = (Memory { base: ZERO, target: None, offset: 0 }, None);
        match target {
            Err((base, offset)) if fits(offset, 16) => (memory.base, memory.offset) = (base, offset as i32),
            _ => {
                let register = *own.insert(self.temporary(spare, needed)?);
                memory.base = register;
                match target {
                    Err((base, offset)) => {
                        mips.put(self.out, [lui(register, high(offset)), mips.add(register, register, base)]);
                        memory.offset = (offset as i16).into();
                    }
                    Ok(target) if mips.fixed => {
                        self.out.reference(mips.page(register, target, at.offset));
                        (memory.target, memory.offset) = (Some(target), at.offset);
                    }
                    Ok(target) => self.relative(register, target, at.offset)?,
                }
            }
        }
        let Some((index, shift)) = at.index else { return Ok(memory) };
        let index = self.locals.register(index)?;
        let scaled = self.temporary(spare, memory.base.into())?;
        if shift != 0 {
            self.put(mips.shift_left(scaled, index, shift.into()));
        }
        let sum = own.unwrap_or(scaled);
        self.put(mips.add(sum, memory.base, if shift == 0 { index } else { scaled }));
        if sum != scaled && Some(scaled) != spare {
            self.locals.give_back(scaled);
        }
        Ok(Memory { base: sum, ..memory })
    }

    /// A load, a store or an addition with `memory` as its operand.
    pub(super) fn access(&mut self, opcode: u32, register: Reg, memory: Memory) {
        let word = Word::immediate_form(opcode, register, memory.base, memory.offset.into());
        match memory.target {
            Some(target) => self.out.reference(reference::low_half(word, target, memory.offset)),
            None => self.put(word),
        }
    }

    /// The operand as a register plus a constant. `spare` may be overwritten on the way.
    fn displaced(&mut self, operand: Operand, spare: Option<Reg>) -> Attempt<(Reg, i64)> {
        let (mips, lowered) = (self.mips, i64::from(self.out.lowered()));
        let (opcode, at) = match operand {
            Operand::Local(local) => return Ok((self.locals.register(local)?, 0)),
            Operand::Constant(number) => return Ok((ZERO, mips.wrap(number))),
            Operand::StackPointer => return Ok((SP, lowered)),
            Operand::CallersStackPointer => return self.stack_after_transfer(spare),
            Operand::JumpTarget => {
                let indirect = |flow| matches!(flow, Flow::IndirectJump | Flow::IndirectCall | Flow::Return);
                let transfer = self.site.transfer.filter(|(transfer, _)| indirect(transfer.flow));
                let (transfer, code) = transfer.ok_or(Shortage::Impossible("the target of a jump cannot be read"))?;
                return Ok((mips.words(transfer, code).0.rs(), 0));
            }
            Operand::ThreadPointer => {
                let register = self.temporary(spare, RegSet::NONE)?;
                self.put(read_thread_pointer(register));
                return Ok((register, 0));
            }
            Operand::Word(at) => (mips.by_width(op::LW, op::LD), at),
            Operand::Narrow(at, size, Extension::Sign) => ([op::LB, op::LH, op::LW][size.ilog2() as usize], at),
            Operand::Narrow(at, size, Extension::Zero) => {
                ([op::LBU, op::LHU, mips.by_width(op::LW, op::LWU)][size.ilog2() as usize], at)
            }
            Operand::AddressOf(target) => (mips.by_width(op::ADDIU, op::DADDIU), Location::fixed(target)),
        };
        let register = self.temporary(spare, RegSet::NONE)?;
        let memory = self.memory(at, Some(register))?;
        if matches!(operand, Operand::AddressOf(_)) && memory.target.is_none() {
            return Ok((memory.base, memory.offset.into()));
        }
        self.access(opcode, register, memory);
        Ok((register, 0))
    }

    /// The stack pointer once the slot of the next jump or return has run, which often takes the frame down.
    fn stack_after_transfer(&mut self, spare: Option<Reg>) -> Attempt<(Reg, i64)> {
        let (mips, lowered) = (self.mips, i64::from(self.out.lowered()));
        let transfer = self.site.transfer.filter(|(it, _)| it.writes.contains(SP) && !it.flow.is_call());
        let Some((transfer, code)) = transfer else { return Ok((SP, lowered)) };
        let Some(Effect::Assign(SP, Expression::Sum(sum))) = mips.effects(transfer, code).pop() else {
            return Err(Shortage::Impossible("a delay slot loads the stack pointer"));
        };
        let offset = sum.offset + if [sum.base, sum.index].contains(&Some(SP)) { lowered } else { 0 };
        let (base, Some(index)) = (sum.base.unwrap_or(ZERO), sum.index) else {
            return Ok((sum.base.unwrap_or(ZERO), offset));
        };
        let register = self.temporary(spare, RegSet::NONE)?;
        self.put(mips.add(register, base, index));
        Ok((register, offset))
    }

    /// A register that holds the operand, and must not be changed. `spare` may be overwritten on the way.
    fn in_register(&mut self, operand: Operand, spare: Option<Reg>) -> Attempt<Reg> {
        let (base, offset) = self.displaced(operand, spare)?;
        if offset == 0 {
            return Ok(base);
        }
        let register = self.temporary(spare, RegSet::NONE)?;
        self.add_constant(register, base, offset)?;
        Ok(register)
    }

    fn add_constant(&mut self, register: Reg, base: Reg, number: i64) -> Attempt {
        let (mips, number) = (self.mips, self.mips.wrap(number));
        if base == ZERO {
            mips.put(self.out, mips.constant(register, number));
        } else if !fits(number, 16) {
            let addend = self.temporary(Some(register), base.into())?;
            mips.put(self.out, mips.constant(addend, number).into_iter().chain([mips.add(register, base, addend)]));
        } else if number != 0 || register != base {
            self.put(mips.add_immediate(register, base, number));
        }
        Ok(())
    }

    /// `register` as a spare for reading one operand, unless `other` is still to be read from it.
    fn spare_beside(&self, register: Reg, other: Operand) -> Attempt<Option<Reg>> {
        Ok((!self.needs(other)?.contains(register)).then_some(register))
    }

    pub(super) fn sum(&mut self, register: Reg, a: Operand, b: Operand, constant: i64) -> Attempt {
        let (a, a_offset) = self.displaced(a, self.spare_beside(register, b)?)?;
        let (b, b_offset) = self.displaced(b, Some(register).filter(|_| a != register))?;
        if b != ZERO {
            self.put(self.mips.add(register, a, b));
        }
        self.add_constant(
            register,
            if b == ZERO { a } else { register },
            constant.wrapping_add(a_offset).wrapping_add(b_offset),
        )
    }

    fn compute(&mut self, register: Reg, operation: Arithmetic, a: Operand, b: Operand) -> Attempt {
        let mips = self.mips;
        let a = self.in_register(a, self.spare_beside(register, b)?)?;
        let is_shift = |bits: i64| (0..8 * mips.width()).contains(&bits);
        let word = match (operation, b) {
            (Arithmetic::ShiftLeft, Operand::Constant(bits)) if is_shift(bits) => {
                mips.shift_left(register, a, bits as u32)
            }
            (Arithmetic::ShiftRight, Operand::Constant(bits)) if is_shift(bits) => {
                mips.shift_right(register, a, bits as u32)
            }
            (Arithmetic::ShiftLeft | Arithmetic::ShiftRight, _) => {
                return Err(Shortage::Impossible("a shift needs a constant that is less than the width of a word"));
            }
            (Arithmetic::And, Operand::Constant(mask @ 0..=0xffff)) => {
                Word::immediate_form(op::ANDI, register, a, mask)
            }
            (Arithmetic::Xor, Operand::Constant(mask @ 0..=0xffff)) => {
                Word::immediate_form(op::XORI, register, a, mask)
            }
            _ => {
                let b = self.in_register(b, Some(register).filter(|_| a != register))?;
                let function = match operation {
                    Arithmetic::Multiply => return self.multiply(register, a, b),
                    Arithmetic::And => function::AND,
                    Arithmetic::Or => function::OR,
                    Arithmetic::Xor => function::XOR,
                    _ => mips.by_width(function::SUBU, function::DSUBU),
                };
                Word::register_form(function, register, a, b)
            }
        };
        self.put(word);
        Ok(())
    }

    fn multiply(&mut self, register: Reg, a: Reg, b: Reg) -> Attempt {
        self.locals.clobber_flags()?;
        if self.mips.wide {
            self.put(Word::register_form(function::DMULTU, ZERO, a, b));
            self.put(Word::register_form(function::MFLO, register, ZERO, ZERO));
        } else {
            self.put(Word(op::SPECIAL2 << 26 | Word::register_form(function::MUL, register, a, b).0));
        }
        Ok(())
    }

    /// The branch that is taken if the relation holds, after whatever it has to test.
    fn condition(&mut self, a: Operand, relation: Relation, b: Operand) -> Attempt<Word> {
        let (left, right, holds_if_below) = match relation {
            Relation::Equal | Relation::NotEqual => {
                let equal = encode::branch_if_equal(self.in_register(a, None)?, self.in_register(b, None)?);
                return Ok(if relation == Relation::Equal { equal } else { equal.inverted() });
            }
            Relation::Below | Relation::AtLeast => (a, b, relation == Relation::Below),
            Relation::Above | Relation::AtMost => (b, a, relation == Relation::Above),
        };
        let below = self.locals.take()?;
        let left = self.in_register(left, Some(below))?;
        let comparison = match right {
            Operand::Constant(number) if fits(number, 16) => Word::immediate_form(op::SLTIU, below, left, number),
            _ => Word::register_form(
                function::SLTU,
                below,
                left,
                self.in_register(right, Some(below).filter(|_| left != below))?,
            ),
        };
        self.put(comparison);
        let not_below = encode::branch_if_equal(below, ZERO);
        Ok(if holds_if_below { not_below.inverted() } else { not_below })
    }

    /// Services take their arguments on the stack, keep every register but `$ra`, and leave their result in the place
    /// of the first argument.
    pub(super) fn call(&mut self, service: u8, arguments: [Operand; 2], result: Option<Reg>) -> Attempt {
        let mips = self.mips;
        let spare = self.locals.take()?;
        self.move_stack(CALL_FRAME);
        for (index, argument) in (0..).zip(arguments) {
            let value = self.in_register(argument, Some(spare))?;
            self.put(mips.store(value, SP, index * mips.width()));
        }
        let call = Transfer::new(BAL, NOP).with_spare(spare.into()).to(Target::Runtime(service));
        self.borrowing_link(|lowering| lowering.out.reference(call))?;
        mips.put(self.out, result.map(|register| mips.load(register, SP, 0)));
        self.move_stack(-CALL_FRAME);
        Ok(())
    }
}

/// `rdhwr register, $29`
fn read_thread_pointer(register: Reg) -> Word {
    Word(0x7c00_e83b | u32::from(register.0) << 16)
}
