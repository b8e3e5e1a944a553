//! Instructions as [`Operation`]s and [`Step`]s.

use smallvec::{SmallVec, smallvec};

use super::abi::{FLAGS, LR, SP, STACK_ALIGNMENT, X16};
use super::emit::load_of_literal;
use super::encode::{self, system_register};
use super::word::Field::D;
use super::word::{Relative, Word};
use super::{AArch64, effects};
use crate::{
    Addr, Decode, Effect, Explain, Expression, Flow, Form, Instruction, Operation, ProbeRules, Step, Sum, Traits,
};

/// `ldr` of a label into `w0` and `x0`, `ldrsw`, and `ldr` into `s0`, `d0` and `q0`.
const LITERAL_LOADS: [u32; 6] = [0x1800_0000, 0x5800_0000, 0x9800_0000, 0x1c00_0000, 0x5c00_0000, 0x9c00_0000];

impl Explain for AArch64 {
    fn operations(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Operation; 2]> {
        if let Some(literal) = self.moved_literal(instruction.address, code) {
            return smallvec![literal];
        }
        let word = Word::first(code);
        let (plain, target) = (word.placeless(), word.target(instruction.address).unwrap_or_default());
        smallvec![match (word.relative(), instruction.flow) {
            (_, Flow::Branch(_)) => Operation::of_branch(*instruction, plain.0, plain.inverted().0),
            (Some(Relative::Address), _) if !instruction.writes.is_empty() => {
                Operation::reading_counter(*instruction, target.0)
            }
            (Some(Relative::Page | Relative::Literal), _) if word.register(D).is_some() || word.bit(27) => {
                naming(*instruction, plain, target)
            }
            _ => Operation::of_word(*instruction, plain.0),
        }]
    }

    fn steps(&self, operation: &Operation, code: &[u8]) -> SmallVec<[Step; 2]> {
        if let Some(step) = operation.counter_step() {
            return smallvec![step];
        }
        let (instruction, word) = (&operation.instruction, Word::first(code));
        let copy = |to, from| smallvec![Step::Set(to, Expression::Sum(Sum::offset(from, 0)))];
        match word.register(D) {
            // Only the original has literals, so no probe may pass for the copy of one.
            _ if instruction.size > 4 => return SmallVec::new(),
            Some(to) if word == encode::read_system(to, system_register::FLAGS) => return copy(to, FLAGS),
            Some(from) if word == encode::write_system(system_register::FLAGS, from) => return copy(FLAGS, from),
            _ => {}
        }
        let mut steps = SmallVec::new();
        if instruction.traits.contains(Traits::STORES) {
            let accesses = self.accesses(instruction, code).into_iter();
            steps.extend(accesses.map(|access| Step::Store { at: access.at, size: access.size, value: None }));
        }
        let effects = effects::of(word, instruction.address);
        if effects.iter().any(|effect| matches!(effect, Effect::Store(..))) {
            steps.clear();
        }
        for effect in effects {
            match effect {
                Effect::Store(at, source) => steps.push(Step::Store { at: Some(at), size: 8, value: Some(source) }),
                _ => steps.extend(Step::of(effect)),
            }
        }
        steps
    }

    fn probe_rules(&self) -> ProbeRules {
        let result = Step::Store { at: Some(Sum::offset(SP, 0)), size: 8, value: None };
        ProbeRules { stack_bias: 0, red_zone: 0, service: vec![result], service_writes: LR.into() }
    }
}

/// The operation of `word`, which is without its distance to `target`.
fn naming(instruction: Instruction, word: Word, target: Addr) -> Operation {
    let mut operation = Operation::of_word(instruction, word.0);
    operation.identity.attachment = target.0;
    operation
}

impl AArch64 {
    /// The literal load that `code` does the work of, if it starts with what [`Emit::copy`](crate::Emit) makes of one.
    fn moved_literal(&self, address: Addr, code: &[u8]) -> Option<Operation> {
        let borrows = Word::at(code, 0)? == encode::push(&[X16], STACK_ALIGNMENT);
        let start = usize::from(borrows);
        let page = Word::at(code, start).filter(|word| word.relative() == Some(Relative::Page))?;
        let (pointer, addition, load) = (page.register(D)?, Word::at(code, start + 1)?, Word::at(code, start + 2)?);
        let within_page = addition.bits(21, 10);
        let mut literals = LITERAL_LOADS.into_iter().map(|bits| Word(bits).with(D, load.or_stack(D)));
        let literal = literals.find(|&literal| load_of_literal(literal, pointer) == load)?;
        let original = self.decode(&literal.0.to_le_bytes(), address, &mut Vec::new())?;
        let leaves_no_trace = match borrows {
            true => {
                pointer == X16
                    && original.writes.is_empty()
                    && Word::at(code, 4)? == encode::pop(&[X16], STACK_ALIGNMENT)
            }
            false => original.writes == pointer.into(),
        };
        if !leaves_no_trace || Some(addition) != encode::add_number(pointer, pointer, within_page.into()) {
            return None;
        }
        let whole = original.with(Form { size: if borrows { 20 } else { 12 }, ..*original });
        Some(naming(whole, literal, page.target(address + 4 * start as u64)? + within_page.into()))
    }
}
