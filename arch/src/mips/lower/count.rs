//! Adding one to a 64-bit counter.
//!
//! A load, an addition and a store do for a counter that is the thread's own, unless a signal handler may add to it in
//! between. Otherwise the store is a conditional one. Under o32 the halves of the counter are added to in turn: whoever makes
//! the low one wrap owes the high one.

use super::Lowering;
use super::ops::Memory;
use crate::Reg;
use crate::assembler::{Label, Target};
use crate::lower::Attempt;
use crate::mips::abi::ZERO;
use crate::mips::encode::{self, B, NOP, Word, op};
use crate::mips::reference::Transfer;
use crate::snippet::Location;

impl Lowering<'_> {
    pub(super) fn count(&mut self, at: Location) -> Attempt {
        let mut memory = self.memory(at, None)?;
        if memory.target.is_some() && !self.mips.wide {
            // A slot has no room for a hole of its own.
            self.access(op::ADDIU, memory.base, memory);
            memory = Memory { base: memory.base, target: None, offset: 0 };
        }
        let value = self.locals.take()?;
        let half = |is_first: bool| Memory { offset: memory.offset + if is_first { 0 } else { 4 }, ..memory };
        let halves = [half(!self.mips.big_endian), half(self.mips.big_endian)];
        match (self.site.is_undisturbed(), self.mips.wide) {
            (true, true) => {
                self.increment(op::LD, value, memory);
                self.access(op::SD, value, memory);
            }
            (true, false) => self.count_halves(value, halves),
            (false, true) => {
                let again = self.out.here();
                self.increment(op::LLD, value, memory);
                self.access(op::SCD, value, memory);
                self.retry_if_zero(value, again);
            }
            (false, false) => self.count_shared_halves(value, halves),
        }
        Ok(())
    }

    fn count_halves(&mut self, value: Reg, [low, high]: [Memory; 2]) {
        self.increment(op::LW, value, low);
        let (carry, stored) = self.store_low_half(op::SW, value, low);
        self.out_of_line(carry, stored, |lowering| {
            lowering.increment(op::LW, value, high);
            lowering.access(op::SW, value, high);
        });
    }

    fn count_shared_halves(&mut self, value: Reg, [low, high]: [Memory; 2]) {
        let (again, is_zero) = (self.out.here(), encode::branch_if_equal(value, ZERO));
        self.increment(op::LL, value, low);
        let (carry, stored) = self.store_low_half(op::SC, value, low);
        self.retry_if_zero(value, again);
        self.out_of_line(carry, stored, |lowering| {
            lowering.branch(is_zero, again);
            let carry_again = lowering.out.here();
            lowering.increment(op::LL, value, high);
            lowering.access(op::SC, value, high);
            lowering.branch(is_zero, carry_again);
        });
    }

    /// Stores `value` in the slot of a branch. Returns the labels for where it has wrapped, and for what follows.
    fn store_low_half(&mut self, opcode: u32, value: Reg, low: Memory) -> (Label, Label) {
        let (carry, store) = (self.out.label(), Word::immediate_form(opcode, value, low.base, low.offset.into()));
        self.out.reference(Transfer::new(encode::branch_if_equal(value, ZERO), store).to(Target::Label(carry)));
        (carry, self.out.here())
    }

    /// Adds code that seldom runs, from `start`, and that goes on at `end`.
    fn out_of_line(&mut self, start: Label, end: Label, add_code: impl FnOnce(&mut Self)) {
        let was_cold = self.out.is_cold();
        let after = was_cold.then(|| self.out.label());
        after.inspect(|&after| self.branch(B, after));
        self.out.set_cold(true);
        self.out.bind(start);
        add_code(self);
        self.branch(B, end);
        self.out.set_cold(was_cold);
        after.inspect(|&after| self.out.bind(after));
    }

    fn retry_if_zero(&mut self, value: Reg, again: Label) {
        let retry = Transfer { retries: true, ..Transfer::new(encode::branch_if_equal(value, ZERO), NOP) };
        self.out.reference(retry.to(Target::Label(again)));
    }

    fn increment(&mut self, load: u32, value: Reg, memory: Memory) {
        self.access(load, value, memory);
        self.put(self.mips.add_immediate(value, value, 1));
    }
}
