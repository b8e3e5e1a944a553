//! Choosing instructions for the steps of a snippet.

use super::Lowering;
use super::operands::Spare;
use crate::aarch64::abi::{SP, ZERO};
use crate::aarch64::encode::{self, ADD, AND, B, CBNZ, CBZ, EOR, MUL, ORR, SUB, SUBS};
use crate::aarch64::word::Field::D;
use crate::aarch64::word::Word;
use crate::lower::{Attempt, NO_HELPERS, Shortage};
use crate::snippet::{Arithmetic, Local, Location, Op, Operand, Place};
use crate::{Reg, Relation, Snippet};

impl Lowering<'_> {
    pub(super) fn op(&mut self, op: &Op, snippet: &Snippet) -> Attempt {
        match *op {
            Op::Sum(local, a, b, constant) => self.sum(self.locals.register(local)?, a, b, constant)?,
            Op::Compute(local, operation, a, b) => self.compute(self.locals.register(local)?, operation, a, b)?,
            Op::Store(at, value) => self.store(at, value, 8)?,
            Op::StoreNarrow(at, value, size) => self.store(at, value, size)?,
            Op::FetchAdd(local, at, amount) => self.fetch_add(self.locals.register(local)?, at, amount)?,
            Op::CountAgain(..) => return Err(Shortage::Impossible("slots are not packed on this machine")),
            Op::ReplaceNarrow(at, old, new, place) => {
                self.replace_narrow(at, self.locals.register(old)?, new, place)?
            }
            Op::Count(at) => self.count(at)?,
            Op::BranchIf(a, relation, b, place) => self.branch_if(a, relation, b, place)?,
            Op::Jump(place) => self.branch(B, self.locals.target(place)),
            Op::Bind(place) => self.out.bind(self.locals.label(place)),
            Op::Call(service, arguments, result) => {
                let result = result.map(|local| self.locals.register(local)).transpose()?;
                self.call(service, arguments, result)?;
            }
            Op::Helper(..) => return Err(NO_HELPERS),
            Op::Invoke(call) => self.invoke(&call)?,
            Op::Escape(_) => {}
            Op::Raw { index, changes_flags } => {
                if changes_flags {
                    self.locals.clobber_flags()?;
                }
                self.out.bytes(snippet.raw_code(index));
            }
            Op::Cold(cold) => self.out.set_cold(cold),
        }
        Ok(())
    }

    /// Registers that hold both operands. The `result` register serves for one of them if the other can do without it.
    fn both(&mut self, a: Operand, b: Operand, result: Reg) -> Attempt<(Reg, Reg)> {
        let first = self.in_register(a, Some(result).filter(|_| !self.involves(b, result)))?;
        let second = self.in_register(b, Some(result).filter(|_| first != result))?;
        Ok((first, second))
    }

    pub(super) fn sum(&mut self, register: Reg, a: Operand, b: Operand, constant: i64) -> Attempt {
        // Only the first operand of an addition can be the stack pointer.
        let (a, b) = if matches!(self.displaced(b)?, Some((SP, _))) { (b, a) } else { (a, b) };
        let free = self.locals.free();
        let (source, offset) = match self.displaced(a)? {
            Some(displaced) if b == Operand::Constant(0) => displaced,
            None if b == Operand::Constant(0) => (self.in_register(a, Some(register))?, 0),
            Some((SP, offset)) => {
                let second = self.in_register(b, Some(register))?;
                self.put(encode::combine(ADD, register, SP, second, 0));
                (register, offset)
            }
            _ => {
                let (first, second) = self.both(a, b, register)?;
                self.put(ADD.with_registers(register, first, second));
                (register, 0)
            }
        };
        self.locals.free_again(free);
        self.add_number(register, source, offset.wrapping_add(constant))
    }

    fn compute(&mut self, register: Reg, operation: Arithmetic, a: Operand, b: Operand) -> Attempt {
        let word = match (operation, b) {
            (Arithmetic::ShiftLeft, Operand::Constant(bits @ 0..64)) => {
                encode::shift_left(register, self.in_register(a, Some(register))?, bits as u32)
            }
            (Arithmetic::ShiftRight, Operand::Constant(bits @ 0..64)) => {
                encode::shift_right(register, self.in_register(a, Some(register))?, bits as u32)
            }
            (Arithmetic::ShiftLeft | Arithmetic::ShiftRight, _) => {
                return Err(Shortage::Impossible("a shift needs a constant that is less than the width of a word"));
            }
            (Arithmetic::Subtract, Operand::Constant(number)) => {
                return self.sum(register, a, 0.into(), number.wrapping_neg());
            }
            (Arithmetic::Subtract | Arithmetic::Multiply, _) => {
                let (first, second) = self.both(a, b, register)?;
                if operation == Arithmetic::Subtract { SUB } else { MUL }.with_registers(register, first, second)
            }
            (Arithmetic::And, _) => return self.logical(AND, register, a, b),
            (Arithmetic::Or, _) => return self.logical(ORR, register, a, b),
            (Arithmetic::Xor, _) => return self.logical(EOR, register, a, b),
        };
        self.put(word);
        Ok(())
    }

    fn logical(&mut self, operation: Word, register: Reg, a: Operand, b: Operand) -> Attempt {
        let masking = |from| match b {
            Operand::Constant(mask) => encode::with_mask(operation, register, from, mask as u64),
            _ => None,
        };
        let word = if masking(ZERO).is_some() {
            masking(self.in_register(a, Some(register))?).expect("the mask fits")
        } else {
            let (first, second) = self.both(a, b, register)?;
            operation.with_registers(register, first, second)
        };
        self.put(word);
        Ok(())
    }

    fn store(&mut self, at: Location, value: Operand, size: u8) -> Attempt {
        let value = self.in_register_or_zero(value, None)?;
        let address = self.address(at, size, &mut Spare(None))?;
        self.put(address.store(value, size));
        Ok(())
    }

    fn branch_if(&mut self, a: Operand, relation: Relation, b: Operand, place: Place) -> Attempt {
        let (target, free) = (self.locals.target(place), self.locals.free());
        let on_zero = match relation {
            Relation::Equal => Some(CBZ),
            Relation::NotEqual => Some(CBNZ),
            _ => None,
        };
        let first = self.in_register(a, None)?;
        match (on_zero, b) {
            (Some(branch), Operand::Constant(0)) => self.branch(branch.with(D, first), target),
            // A difference takes no more instructions than a comparison, and leaves the flags alone.
            (Some(branch), _) if !self.locals.flags_are_free() => {
                let difference = self.take(&mut Spare(Some(first).filter(|&first| free.contains(first))))?;
                self.compute(difference, Arithmetic::Subtract, Local::Register(first).into(), b)?;
                self.branch(branch.with(D, difference), target);
            }
            _ => {
                self.locals.clobber_flags()?;
                let comparison = match b {
                    Operand::Constant(number) if let Some(word) = encode::compare_number(first, number) => word,
                    _ => SUBS.with_registers(ZERO, first, self.in_register(b, None)?),
                };
                self.put(comparison);
                self.branch(encode::branch_if(relation), target);
            }
        }
        Ok(())
    }
}
