//! Instructions as [`Operation`]s and [`Step`]s.

use smallvec::{SmallVec, smallvec};

use super::abi::{HI, LO, RA, SIGNAL_GAP, SP, ZERO};
use super::decode::access;
use super::encode::{NOP, Word, function, op};
use super::{Mips, effects};
use crate::{DelaySlot, Explain, Expression, Flow, Form, Instruction, Operation, ProbeRules, Step, Sum, Traits};

impl Explain for Mips {
    fn operations(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Operation; 2]> {
        let (word, slot) = self.words(instruction, code);
        if instruction.slot == DelaySlot::None {
            return smallvec![Operation::of_word(*instruction, word.0)];
        }
        let alone = |word, address| self.single(word, address).expect("the instruction was decoded from these words");
        let head = alone(word, instruction.address);
        let head = head.with(Form { size: instruction.size, ..*head });
        let head = match head.flow {
            Flow::Next => Operation::reading_counter(head, instruction.end().0),
            // Neither of the two is a likely branch.
            Flow::Branch(_) => {
                let opposite = word.with_immediate(0).inverted();
                Operation::of_branch(head, opposite.inverted().0, opposite.0)
            }
            _ => Operation::of_word(head, word.0),
        };
        let slot = Operation::of_word(alone(slot, instruction.address + 4), slot.0);
        head.with_slot(Some(slot).filter(|slot| !slot.instruction.traits.contains(Traits::NOP)))
    }

    fn steps(&self, operation: &Operation, _: &[u8]) -> SmallVec<[Step; 2]> {
        if let Some(step) = operation.counter_step() {
            return smallvec![step];
        }
        let word = if operation.instruction.flow == Flow::Next { Word(operation.word()) } else { NOP };
        let (rs, rt, rd) = (word.rs(), word.rt(), word.rd());
        let copy = |to, from| Step::Set(to, Expression::Sum(Sum::offset(from, 0)));
        let step = match (word.opcode(), word.function(), access(word)) {
            (opcode, _, Some(access)) if access.stores => {
                let is_whole = matches!(opcode, op::SW | op::SD) && i64::from(access.size) == self.width();
                Some(Step::Store { at: access.at, size: access.size, value: Some(rt).filter(|_| is_whole) })
            }
            (op::SPECIAL, function::MFHI, _) => Some(copy(rd, HI)),
            (op::SPECIAL, function::MFLO, _) => Some(copy(rd, LO)),
            (op::SPECIAL, function::MTHI, _) => Some(copy(HI, rs)),
            (op::SPECIAL, function::MTLO, _) => Some(copy(LO, rs)),
            (op::SPECIAL, function::SUBU | function::DSUBU, _) => Some(Step::Set(rd, Expression::Difference(rs, rt))),
            (op::SPECIAL, function::DSLL, _) if word.shift() > 3 => Some(Step::Shift(rd, rt, word.shift() as u8)),
            (op::ORI, ..) if rs != ZERO => Some(Step::Set(rt, Expression::Or(rs, (word.immediate() as u16).into()))),
            _ => effects::of(*self, word).and_then(Step::of),
        };
        step.into_iter().collect()
    }

    fn probe_rules(&self) -> ProbeRules {
        let result = Step::Store { at: Some(Sum::offset(SP, 0)), size: self.width() as u16, value: None };
        ProbeRules { stack_bias: 0, red_zone: SIGNAL_GAP.into(), service: vec![result], service_writes: RA.into() }
    }
}
