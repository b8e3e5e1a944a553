//! Choosing instructions for the steps of a snippet.

use super::{Lowering, move_stack};
use crate::assembler::Target;
use crate::lower::{Attempt, Shortage};
use crate::snippet::{Arithmetic, Location, Op, Operand};
use crate::sparc::abi::{G0, O7, SP, Y};
use crate::sparc::encode::{self, *};
use crate::sparc::word::{ALWAYS, Word};
use crate::sparc::{Version, reference};
use crate::{Reg, Relation, Snippet};

/// The slots of the frame that a service is called with. The first three hold its arguments and the program's `%o7`,
/// and the rest are the trampoline's.
const SERVICE_SLOTS: i32 = 18;

impl Lowering<'_> {
    pub(super) fn op(&mut self, op: &Op, snippet: &Snippet) -> Attempt {
        // The step's result may hold an operand on the way, unless the step also reads it.
        let result = op.writes().map(|local| self.locals.register(local)).transpose()?;
        let is_read = |register| {
            let reads_jump = op.operands().any(|operand| operand == Operand::JumpTarget);
            reads_jump || op.reads().any(|local| self.locals.register(local).is_ok_and(|read| read == register))
        };
        let spare = result.filter(|&register| !is_read(register));
        match (*op, result.unwrap_or(G0)) {
            (Op::Sum(_, a, b, constant), register) => self.sum(register, spare, [a, b], constant)?,
            (Op::Compute(_, operation, a, b), register) => self.compute(register, spare, operation, [a, b])?,
            (Op::Store(at, value), _) => self.store(self.word_access()[1], at, value)?,
            (Op::StoreNarrow(at, value, size), _) => self.store([STB, STH, STW][size.ilog2() as usize], at, value)?,
            (Op::FetchAdd(..) | Op::ReplaceNarrow(..) | Op::CountAgain(..), _) => {
                return Err(Shortage::Impossible("only the runtime can change memory in one step"));
            }
            (Op::Helper(..), _) => return Err(crate::lower::NO_HELPERS),
            (Op::Invoke(call), _) => self.invoke(&call)?,
            (Op::Escape(_), _) => {}
            (Op::Raw { index, changes_flags }, _) => {
                if changes_flags {
                    self.locals.clobber_flags()?;
                }
                self.out.bytes(snippet.raw_code(index));
            }
            (Op::Count(at), _) => self.count(at)?,
            (Op::BranchIf(a, relation, b, place), _) => {
                let branch = self.compare(a, relation, b)?;
                self.out.reference(reference::branch(branch, NOP, self.locals.target(place)));
            }
            (Op::Jump(place), _) => self.out.reference(reference::jump(self.locals.target(place))),
            (Op::Bind(place), _) => self.out.bind(self.locals.label(place)),
            (Op::Call(service, arguments, _), _) => self.call(service, spare, arguments, result)?,
            (Op::Cold(cold), _) => self.out.set_cold(cold),
        }
        Ok(())
    }

    /// The two operands of an instruction. `spare` may be overwritten on the way.
    fn pair(&mut self, [a, b]: [Operand; 2], spare: Option<Reg>) -> Attempt<(Reg, Source)> {
        let a = self.in_register(a, spare)?;
        Ok((a, self.source(b, spare.filter(|&spare| spare != a))?))
    }

    fn sum(&mut self, register: Reg, spare: Option<Reg>, [a, b]: [Operand; 2], constant: i64) -> Attempt {
        let constant = Operand::Constant(self.wrapped(constant));
        let (a, b) = match (b, constant) {
            (Operand::Constant(0), Operand::Constant(0)) => return self.set(register, a),
            (Operand::Constant(0), _) => self.pair([a, constant], spare)?,
            (_, Operand::Constant(0)) => self.pair([a, b], spare)?,
            _ => {
                let (a, b) = self.pair([a, b], spare)?;
                self.emit(ADD, a, b, register);
                (register, self.source(constant, None)?)
            }
        };
        self.emit(ADD, a, b, register);
        Ok(())
    }

    fn compute(&mut self, register: Reg, spare: Option<Reg>, operation: Arithmetic, operands: [Operand; 2]) -> Attempt {
        let (a, b) = self.pair(operands, spare)?;
        let width = if self.isa.is_wide() { 64 } else { 32 };
        match (operation, b) {
            (Arithmetic::Subtract, _) => self.emit(SUB, a, b, register),
            (Arithmetic::And, _) => self.emit(AND, a, b, register),
            (Arithmetic::Or, _) => self.emit(OR, a, b, register),
            (Arithmetic::Xor, _) => self.emit(XOR, a, b, register),
            (Arithmetic::Multiply, _) if self.isa.version != Version::V8 => self.emit(MULX, a, b, register),
            (Arithmetic::Multiply, _) if self.site.dead.contains(Y) => self.emit(UMUL, a, b, register),
            (Arithmetic::Multiply, _) => {
                let y = self.locals.take()?;
                self.emit(RD, STATE_Y, G0, y);
                self.emit(UMUL, a, b, register);
                put(self.out, &write_y(y));
            }
            (Arithmetic::ShiftLeft, Source::Immediate(bits @ 0..)) if bits < width => {
                self.shift(SLL, a, bits, register)
            }
            (Arithmetic::ShiftRight, Source::Immediate(bits @ 0..)) if bits < width => {
                self.shift(SRL, a, bits, register)
            }
            _ => return Err(Shortage::Impossible("a shift needs a constant that is less than the width of a word")),
        }
        Ok(())
    }

    fn store(&mut self, opcode: u32, at: Location, value: Operand) -> Attempt {
        let value = self.in_register(value, None)?;
        let address = self.address(at, None)?;
        self.with_address(opcode, address, value);
        Ok(())
    }

    /// Compares, and returns the branch that is then taken if the relation holds.
    fn compare(&mut self, a: Operand, relation: Relation, b: Operand) -> Attempt<Word> {
        let (a, b) = self.pair([a, b], None)?;
        let is_zero = b == Source::Immediate(0);
        if self.isa.is_wide()
            && matches!(relation, Relation::Equal | Relation::NotEqual)
            && (is_zero || !self.locals.flags_are_free())
        {
            let difference = if is_zero { a } else { self.locals.take()? };
            if !is_zero {
                self.emit(XOR, a, b, difference);
            }
            return Ok(branch_on_register(difference, relation == Relation::Equal));
        }
        self.locals.clobber_flags()?;
        self.emit(SUBCC, a, b, G0);
        let condition = match relation {
            Relation::Equal => EQUAL,
            Relation::NotEqual => EQUAL ^ ALWAYS,
            Relation::Below => BELOW,
            Relation::AtLeast => BELOW ^ ALWAYS,
            Relation::AtMost => AT_MOST,
            Relation::Above => AT_MOST ^ ALWAYS,
        };
        Ok(encode::branch(condition, self.isa.is_wide()))
    }

    /// Services take their arguments in a frame, and leave their result in its first slot. They restore `%o7` from
    /// there and keep every other register, and except on V8 the condition codes.
    pub(super) fn call(
        &mut self,
        service: u8,
        spare: Option<Reg>,
        arguments: [Operand; 2],
        result: Option<Reg>,
    ) -> Attempt {
        let is_v8 = self.isa.version == Version::V8;
        if is_v8 {
            self.locals.clobber_flags()?;
        }
        let ([load, store], frame) = (self.word_access(), self.isa.frame_size(SERVICE_SLOTS));
        let spare = match arguments.map(|argument| matches!(argument, Operand::Local(_) | Operand::Constant(0))) {
            [true, true] => None,
            _ => Some(self.spare_or_new(spare)?),
        };
        move_stack(self.out, frame);
        let mut stores = Vec::new();
        for (index, argument) in (0..).zip(arguments) {
            put(self.out, stores.pop().as_slice());
            let register = self.in_register(argument, spare)?;
            stores.push(arithmetic(store, SP, self.isa.frame_slot(index), register));
        }
        // The slot runs after the call has replaced `%o7`.
        put(self.out, stores.pop_if(|store| store.rd() == O7).as_slice());
        self.emit(if is_v8 { STW } else { STX }, SP, self.isa.frame_slot(2), O7);
        self.out.reference(reference::branch(CALL, stores.pop().unwrap_or(NOP), Target::Runtime(service)));
        if let Some(register) = result {
            self.emit(load, SP, self.isa.frame_slot(0), register);
        }
        move_stack(self.out, -frame);
        Ok(())
    }
}
