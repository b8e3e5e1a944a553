//! Moving the original's instructions.

use super::abi::{ARGUMENTS, CODES, G0, O7, SP};
use super::decode::PcRead;
use super::encode::{self, *};
use super::reference::{self, Split};
use super::word::{ALWAYS, ANNUL, Branch, Word};
use super::{Sparc, Version, lower, slots};
use crate::assembler::{Assembler, Placement, Reference, Stream, Target};
use crate::snippet::{Local, Operand};
use crate::{DelaySlot, Emit, Flow, Instruction, Patching, Reg, RegSet, Site, Snippet, TableClone, Traits};

/// How far `ba,a` reaches each way.
const JUMP_REACH: u64 = (8 << 20) - 4;

/// The first word of an instruction that was decoded before, and its slot.
fn words(instruction: &Instruction, code: &[u8]) -> (Word, Word) {
    let word = |index| Word::at(code, index).expect("the instruction was decoded from these bytes");
    (word(0), if instruction.slot == DelaySlot::None { NOP } else { word(1) })
}

impl Emit for Sparc {
    fn copy(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8]) {
        let (word, slot) = words(instruction, code);
        match self.pc_read(word, instruction.address).filter(|_| instruction.flow == Flow::Next) {
            Some(PcRead::Into(register)) => self.original_pc(out, instruction, register),
            Some(PcRead::Call(Some(sum))) if !slot.operands().contains(O7) && slot.rd() != O7 => {
                self.inline_thunk(out, instruction, slot, sum);
            }
            Some(PcRead::Call(sum)) => {
                self.original_pc(out, instruction, O7);
                put(out, &[slot]);
                put(out, sum.map(|sum| arithmetic(ADD, O7, sum, sum)).as_slice());
            }
            None if instruction.slot == DelaySlot::None && instruction.flow == Flow::IndirectJump => {
                put(out, &[word, NOP])
            }
            None if instruction.slot == DelaySlot::None => put(out, &[word]),
            None => through_register(out, instruction, code, word),
        }
    }

    fn retarget(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) {
        let (word, slot) = words(instruction, code);
        match instruction.flow {
            Flow::Jump(_) if slot == NOP => self.jump(out, target),
            Flow::Jump(_) => out.reference(reference::branch(JUMP, slot, target)),
            Flow::Call(_) => {
                out.reference(reference::branch(CALL, slot, target));
                out.bytes(&code[8..usize::from(instruction.size)]);
            }
            _ => branch(out, word, slot, target),
        }
    }

    fn link(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target, _: RegSet) -> bool {
        let (word, slot) = words(instruction, code);
        // Any other way to a routine is as short as it is.
        let is_linked = matches!(target, Target::Stub(_)) && word.is(JMPL);
        if is_linked {
            out.reference(reference::branch(if instruction.flow.is_call() { CALL } else { JUMP }, slot, target));
            out.bytes(&code[8..usize::from(instruction.size)]);
        }
        is_linked
    }

    fn leave(&self, out: &mut Assembler, register: Option<Reg>) {
        put(out, &[register.map_or(RETL, |register| arithmetic(JMPL, register, 0, G0)), NOP]);
    }

    fn invert(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) -> bool {
        let (word, slot) = words(instruction, code);
        let has_opposite = !word.annuls() || slot == NOP;
        if has_opposite {
            branch(out, word.inverted(), slot, target);
        }
        has_opposite
    }

    fn jump(&self, out: &mut Assembler, target: Target) {
        out.reference(reference::jump(target));
    }

    fn jump_through(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], register: Reg) {
        let (word, _) = words(instruction, code);
        let opcode = if word.is(RETURN) { RETURN } else { JMPL };
        through_register(out, instruction, code, arithmetic(opcode, register, 0, G0));
    }

    fn load_from_clone(&self, out: &mut Assembler, load: &Instruction, code: &[u8], clone: &TableClone) -> bool {
        let (word, _) = words(load, code);
        let dead = (((clone.dead | load.kills) & super::abi::of(self.version).registers.scratch) - load.reads).first();
        let borrowed = (ARGUMENTS - load.reads - load.writes).last().filter(|_| !load.reads.contains(SP));
        let (Some(distance), Some(opcode), Ok(table)) =
            (dead.or(borrowed), word.opcode(), i32::try_from(clone.table.0))
        else {
            return false;
        };
        let guard = clone.guard.map(|(index, limit)| (index, immediate(limit.into())));
        if load.slot != DelaySlot::None
            || guard.is_some_and(|(_, limit)| limit.is_none() || !clone.dead.contains(CODES))
        {
            return false;
        }
        if let Some((index, Some(limit))) = guard {
            put(out, &[arithmetic(SUBCC, index, limit, G0)]);
            let beyond = encode::branch(BELOW ^ ALWAYS, self.is_wide());
            out.reference(reference::branch(beyond, NOP, clone.beyond));
        }
        // The load's registers may have other uses, so the distance to the copy is added in another.
        let (second, offset) = match word.source() {
            Source::Register(second) => (Some(second), 0),
            Source::Immediate(offset) => (None, offset),
        };
        let split = Split { target: clone.clone, addend: offset - table, signed: self.may_extend_below };
        let saved = if dead.is_some() { RegSet::NONE } else { distance.into() };
        self.save(out, saved);
        out.reference(split.part(sethi(0, distance), None));
        if split.signed {
            out.reference(split.part(arithmetic(XOR, distance, 0, distance), None));
        }
        for register in second.into_iter().chain([word.rs1()]) {
            put(out, &[arithmetic(ADD, distance, register, distance)]);
        }
        let load = arithmetic(opcode, distance, 0, word.rd());
        if split.signed {
            put(out, &[load]);
        } else {
            out.reference(split.part(load, None));
        }
        self.restore(out, saved);
        true
    }

    fn snippet(&self, out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> Result<(), &'static str> {
        lower::snippet(self, out, snippet, site)
    }

    fn poison(&self, out: &mut Assembler, site: &Site<'_>) {
        lower::poison(self, out, site);
    }

    fn move_variable(&self, out: &mut Assembler, to: Reg, from: Reg, _: Traits) {
        self.copy_register(out, to, from);
    }

    fn fill_slots(&self, code: &mut Stream) {
        slots::fill(code, self.version);
    }

    fn fill(&self, reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
        reference::fill(reference, placement, out)
    }

    fn widen(&self, reference: &mut Reference) -> bool {
        reference::widen(reference)
    }

    fn patching(&self, target: Target) -> Patching {
        let (far, near) = (reference::far_jump(target), reference::jump(target));
        Patching { far, near: Some((near, JUMP_REACH)), trap: &[0, 0, 0, 0] } // unimp 0
    }
}

impl Sparc {
    /// Puts the address that `instruction` had in `register`, and changes nothing else.
    fn original_pc(&self, out: &mut Assembler, instruction: &Instruction, register: Reg) {
        let address = Operand::AddressOf(Target::Original(instruction.address));
        let snippet = Snippet::build(|s| s.set(Local::Register(register), address));
        self.snippet(out, &snippet, &Site::default())
            .expect("the decoder lets only scratch registers read the program counter");
    }

    /// Adds the address that the call of a thunk had to `sum`. As after any call, `%o7` is left in the new code.
    fn inline_thunk(&self, out: &mut Assembler, call: &Instruction, slot: Word, sum: Reg) {
        let is_addition = |number: i32| slot == arithmetic(ADD, sum, number, sum);
        let addend = match slot.source() {
            Source::Immediate(number) if is_addition(number) => number,
            _ => 0,
        };
        if slot != NOP && !is_addition(addend) {
            put(out, &[slot]);
        }
        let split = Split { target: Target::Original(call.address), addend, signed: true };
        let read_pc = if self.version == Version::V8 { CALL_NEXT } else { arithmetic(RD, STATE_PC, G0, O7) };
        out.reference(split.part(sethi(0, O7), Some(-12)));
        out.reference(split.part(arithmetic(XOR, O7, 0, O7), Some(-8)));
        put(out, &[arithmetic(ADD, sum, O7, sum), read_pc, arithmetic(ADD, sum, O7, sum)]);
    }
}

/// The indirect jump, call or return `instruction`, with `word` as its first.
fn through_register(out: &mut Assembler, instruction: &Instruction, code: &[u8], word: Word) {
    put(out, &[word]);
    out.bytes(&code[4..usize::from(instruction.size)]);
}

/// A conditional branch, which runs a `nop` only if it is taken.
fn branch(out: &mut Assembler, word: Word, slot: Word, target: Target) {
    let is_empty = slot == NOP && word.branch() != Some(Branch::Comparing);
    out.reference(reference::branch(if is_empty { Word(word.0 | ANNUL) } else { word }, slot, target));
}
