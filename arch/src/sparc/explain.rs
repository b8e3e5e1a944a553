//! Instructions as [`Operation`]s and [`Step`]s.

use smallvec::{SmallVec, smallvec};

use super::abi::{self, CODES, G0, G7, LAST_DOUBLES, O7, SP, Y, double_field};
use super::codes::Idiom;
use super::decode::PcRead;
use super::encode::*;
use super::word::{ANNUL, Branch, PREDICT_TAKEN, Word};
use super::{Sparc, Version, effects, reference, uses};
use crate::{
    Access, Addr, Decode, DelaySlot, Explain, Expression, Flow, Form, Instruction, Operation, ProbeRules, Reg, RegSet,
    Step, Sum, Threads, Traits,
};

impl Sparc {
    /// Whether `access` is to one of the words that each thread has for the probes.
    fn is_thread_word(&self, access: Access) -> bool {
        let (abi, at) = (abi::of(self.version), access.at.filter(|at| at.base == Some(G7) && at.index.is_none()));
        at.is_some_and(|at| Threads::is_within(abi.threads.room_in_glibc, abi.word, at.offset, access.size))
    }
}

impl Explain for Sparc {
    fn operations(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Operation; 2]> {
        let word = Word::at(code, 0).expect("the instruction was decoded from these bytes");
        let slot = Word::at(code, 1).filter(|&slot| instruction.slot != DelaySlot::None && slot != NOP);
        let with = |reads: RegSet, kills: RegSet| {
            instruction.with(Form { traits: Traits::empty(), reads, writes: kills, kills, ..**instruction })
        };
        if let Some((idiom, size)) = self.codes_idiom(code) {
            let uses = match idiom {
                Idiom::Save(pair) => with(CODES.into(), RegSet::of(&pair)),
                Idiom::Restore(pair) => with(RegSet::of(&pair), CODES.into()),
            };
            // No single instruction of the original is the same as the sequence.
            let mut whole = Operation::of_word(uses.with(Form { size, ..*uses }), word.0);
            whole.identity.attachment = size.into();
            return smallvec![whole];
        }
        let link = if instruction.flow.is_call() { O7.into() } else { RegSet::NONE };
        let head = match (self.pc_read(word, instruction.address), instruction.flow) {
            (Some(PcRead::Call(Some(sum))), Flow::Next) => return self.thunk_call(instruction, slot, sum),
            (Some(PcRead::Call(None)), Flow::Next) => {
                Operation::reading_counter(with(RegSet::NONE, O7.into()), instruction.address.0)
            }
            (Some(PcRead::Into(_)), _) => Operation::reading_counter(*instruction, instruction.address.0),
            (_, Flow::Branch(_)) => {
                let plain = |branch: Word| match branch.branch() {
                    Some(Branch::Comparing) => branch.0,
                    _ => branch.0 & !(ANNUL | PREDICT_TAKEN),
                };
                let branch = word.with_distance(0).expect("a branch reaches itself");
                Operation::of_branch(with(word.tested(), RegSet::NONE), plain(branch), plain(branch.inverted()))
            }
            (_, Flow::Jump(_) | Flow::Call(_)) => Operation::of_word(with(RegSet::NONE, link), 0),
            // Its slot runs in another window.
            _ if word.is(RETURN) => {
                let mut whole = Operation::of_word(*instruction, word.0);
                whole.identity.attachment = slot.map_or(0, |slot| slot.0.into());
                return smallvec![whole];
            }
            _ if word.is(JMPL) => Operation::of_word(with(word.operands(), link), word.0),
            _ => match reference::far_jump_distance(code) {
                Some(distance) => {
                    let flow = Flow::Jump(instruction.address.offset(distance));
                    Operation::of_word(Instruction { flow, ..with(RegSet::NONE, RegSet::NONE) }, 0)
                }
                None => Operation::of_word(*instruction, word.0),
            },
        };
        head.with_slot(slot.and_then(|slot| self.alone(slot, instruction.address + 4)))
    }

    fn steps(&self, operation: &Operation, code: &[u8]) -> SmallVec<[Step; 2]> {
        match self.codes_idiom(code).filter(|&(_, size)| size == operation.instruction.size) {
            Some((Idiom::Save(pair), _)) => return pair.map(|register| Step::Pack(register, CODES.into())).into(),
            Some((Idiom::Restore(pair), _)) => return smallvec![Step::UnpackPair(pair, CODES.into())],
            None => {}
        }
        if let Some(step) = operation.counter_step() {
            return smallvec![step];
        }
        let word = if operation.instruction.flow == Flow::Next { Word(operation.word()) } else { NOP };
        let copy = |to, from| Step::Set(to, Expression::Sum(Sum::offset(from, 0)));
        let double = LAST_DOUBLES.iter().find(|&double| double_field(double) == word.rd());
        let step = match uses::access(word) {
            Some(access) if word.is(STDF) => Some(Step::Store { at: access.at, size: access.size, value: double }),
            _ if word.is(LDDF) => {
                double.map(|to| Step::Set(to, Expression::Load { at: word.sum(), size: 8, signed: false }))
            }
            Some(access) if access.stores && self.is_thread_word(access) => None,
            Some(access) if access.stores => {
                let value = Some(word.rd()).filter(|_| word.is(STX) || word.is(STW) && !self.is_wide());
                Some(Step::Store { at: access.at, size: access.size, value })
            }
            _ if word == arithmetic(RD, STATE_CODES, G0, word.rd()) => Some(copy(word.rd(), CODES)),
            _ if word == arithmetic(WR, word.rs1(), 0, STATE_CODES) => Some(copy(CODES, word.rs1())),
            _ if word == arithmetic(RD, STATE_Y, G0, word.rd()) => Some(copy(word.rd(), Y)),
            _ if word == arithmetic(WR, word.rs1(), 0, STATE_Y) => Some(copy(Y, word.rs1())),
            _ => effects::operation(self, word).and_then(Step::of),
        };
        step.into_iter().collect()
    }

    fn probe_rules(&self) -> ProbeRules {
        let (stack_bias, _) = self.frame_layout();
        let slot = |index: i32| Sum::offset(SP, self.frame_slot(index).into());
        let result = Step::Store { at: Some(slot(0)), size: 8, value: None };
        let (size, service_writes) = if self.version == Version::V8 { (4, CODES.into()) } else { (8, RegSet::NONE) };
        let link = Step::Set(O7, Expression::Load { at: slot(2), size, signed: false });
        ProbeRules { stack_bias: stack_bias.into(), red_zone: 0, service: vec![result, link], service_writes }
    }
}

impl Sparc {
    fn codes_idiom(&self, code: &[u8]) -> Option<(Idiom, u8)> {
        (self.version == Version::V8).then(|| Idiom::at(code)).flatten()
    }

    fn alone(&self, word: Word, address: Addr) -> Option<Operation> {
        let instruction = self.decode(&word.0.to_be_bytes(), address, &mut Vec::new())?;
        Some(Operation::of_word(instruction, word.0))
    }

    /// The call of a thunk that adds the address of the call to `sum`, once the `slot` has run.
    fn thunk_call(&self, call: &Instruction, slot: Option<Word>, sum: Reg) -> SmallVec<[Operation; 2]> {
        let reading = |reads: RegSet, addend: i32| {
            let (kills, slot, traits) = (reads | O7, DelaySlot::None, Traits::empty());
            let instruction = call.with(Form { size: call.size, reads, writes: kills, kills, slot, traits });
            Operation::reading_counter(instruction, call.address.offset(addend.into()).0)
        };
        let alone = |word| self.alone(word, call.address + 4);
        match slot.map(|slot| (slot, slot.source())) {
            None => smallvec![reading(sum.into(), 0)],
            Some((slot, Source::Immediate(number))) if slot == arithmetic(ADD, sum, number, sum) => {
                smallvec![reading(sum.into(), number)]
            }
            Some((slot, _)) if slot.operands().contains(O7) || slot.rd() == O7 => {
                [Some(reading(RegSet::NONE, 0)), alone(slot), alone(arithmetic(ADD, O7, sum, sum))]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            Some((slot, _)) => alone(slot).into_iter().chain([reading(sum.into(), 0)]).collect(),
        }
    }
}
