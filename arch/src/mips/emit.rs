//! Moving the original's instructions.

use super::abi::{AT, RA, SCRATCH, SP, T9, TEMPORARIES, ZERO};
use super::encode::{self, B, BAL, NOP, Word, lui, op};
use super::reference::{self, Transfer};
use super::{Mips, lower, slots};
use crate::assembler::{Assembler, Placement, Reference, Stream, Target};
use crate::fixed_width::fits;
use crate::{Addr, DelaySlot, Emit, Flow, Instruction, Patching, Reg, RegSet, Site, Snippet, TableClone, Traits};

impl Emit for Mips {
    fn copy(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8]) {
        if instruction.flow == Flow::IndirectJump && instruction.slot == DelaySlot::None {
            out.bytes(&code[..usize::from(instruction.size)]);
            return self.put(out, [NOP]);
        }
        if instruction.flow != Flow::Next || instruction.slot == DelaySlot::None {
            return out.bytes(&code[..usize::from(instruction.size)]);
        }
        // A read of the program counter gives the original's.
        self.put(out, [self.add_immediate(SP, SP, -16)]);
        out.lower_stack(16);
        self.put(out, [self.store(AT, SP, 0)]);
        out.reference(reference::relative(AT, Target::Original(instruction.end()), 0));
        self.put(out, [encode::copy(RA, AT), self.load(AT, SP, 0), self.add_immediate(SP, SP, 16)]);
        out.lower_stack(-16);
        self.put(out, [self.words(instruction, code).1]);
    }

    fn retarget(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) {
        let (word, slot) = self.words(instruction, code);
        if matches!(instruction.flow, Flow::Branch(_)) {
            out.reference(Transfer::new(word, slot).to(target));
        } else {
            self.link(out, instruction, code, target, RegSet::NONE);
        }
    }

    fn link(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target, dead: RegSet) -> bool {
        let transfer = Transfer::new(if instruction.flow.is_call() { BAL } else { B }, self.words(instruction, code).1);
        out.reference(transfer.with_spare(dead - instruction.reads - instruction.writes).to(target));
        true
    }

    fn invert(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) -> bool {
        let (word, slot) = self.words(instruction, code);
        if word.is_likely() {
            out.reference(Transfer::new(word.inverted(), NOP).to(target));
            self.put(out, [slot]);
        } else {
            out.reference(Transfer::new(word.inverted(), slot).to(target));
        }
        true
    }

    fn jump(&self, out: &mut Assembler, target: Target) {
        out.reference(Transfer::new(B, NOP).to(target));
    }

    fn leave(&self, out: &mut Assembler, register: Option<Reg>) {
        self.put(out, [encode::jump_register(register.unwrap_or(RA), false), NOP]);
    }

    fn jump_through(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], register: Reg) {
        self.put(out, [encode::jump_register(register, false), self.words(instruction, code).1]);
    }

    fn load_from_clone(&self, out: &mut Assembler, load: &Instruction, code: &[u8], clone: &TableClone) -> bool {
        let (word, _) = self.words(load, code);
        let free = (clone.dead & SCRATCH | load.kills) - load.reads;
        let has_guard_in_reach = clone.guard.is_none_or(|(_, limit)| fits(limit.into(), 16));
        let (Some(register), DelaySlot::None, true) = (free.first(), load.slot, has_guard_in_reach) else {
            return false;
        };
        if let Some((index, limit)) = clone.guard {
            self.put(out, [Word::immediate_form(op::SLTIU, register, index, limit.into())]);
            out.reference(Transfer::new(encode::branch_if_equal(register, ZERO), NOP).to(clone.beyond));
        }
        // The base register may have other uses, so the distance to the clone is added in another.
        let addend = (word.immediate() as i32).wrapping_sub(clone.table.0 as i32);
        out.reference(reference::high_half(lui(register, 0), clone.clone, addend));
        self.put(out, [self.add(register, register, word.rs())]);
        out.reference(reference::low_half(word.with_rs(register), clone.clone, addend));
        true
    }

    fn snippet(&self, out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> Result<(), &'static str> {
        lower::snippet(*self, out, snippet, site)
    }

    fn poison(&self, out: &mut Assembler, site: &Site<'_>) {
        lower::poison(*self, out, site);
    }

    fn move_variable(&self, out: &mut Assembler, to: Reg, from: Reg, _: Traits) {
        lower::move_variable(*self, out, to, from);
    }

    fn fill_slots(&self, code: &mut Stream) {
        slots::fill(*self, code);
    }

    fn fill(&self, reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
        self.fill_reference(reference, placement, out)
    }

    fn widen(&self, reference: &mut Reference) -> bool {
        self.widen_reference(reference)
    }

    fn far_patch(&self, target: Target, dead: RegSet, origin: Option<Addr>) -> Reference {
        match (origin.filter(|_| !self.fixed), (dead & (TEMPORARIES - T9)).first()) {
            (Some(origin), Some(spare)) => reference::from_entry(spare, target, origin),
            _ => self.far(Transfer::new(B, NOP).with_spare(dead), target),
        }
    }

    fn patching(&self, target: Target) -> Patching {
        let jump = Transfer::new(B, NOP);
        let trap: &[u8] = if self.big_endian { &[0, 0, 0, 0x0d] } else { &[0x0d, 0, 0, 0] }; // break
        Patching { far: self.far(jump, target), near: Some((jump.to(target), (1 << 17) - 8)), trap }
    }
}
