//! Moving the original's instructions.

use super::abi::{FLAGS, LINKAGE, LR, SCRATCH, SP, STACK_ALIGNMENT, X16};
use super::encode::{self, B, BL, BR, BTI_C, BTI_J, RET, put};
use super::word::Field::{D, N};
use super::word::{Relative, Word};
use super::{AArch64, erratum, lower, memory, reference};
use crate::assembler::{Assembler, Placement, Reference, Target};
use crate::{Emit, Flow, Instruction, NewAddr, Patching, Reg, RegSet, Relation, Site, Snippet, TableClone, Traits};

/// `brk #0`
const TRAP: [u8; 4] = 0xd420_0000u32.to_le_bytes();
const CALL_MARK: [u8; 4] = BTI_C.0.to_le_bytes();
const JUMP_MARK: [u8; 4] = BTI_J.0.to_le_bytes();

impl Emit for AArch64 {
    fn copy(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8]) {
        let word = Word::first(code);
        let Some(target) = word.target(instruction.address).map(Target::Original) else { return put(out, word) };
        match (word.relative(), instruction.writes.first()) {
            (Some(Relative::Page), Some(register)) => out.reference(reference::page(register, target, 0)),
            (Some(Relative::Address), Some(register)) => out.reference(reference::address(register, target, 0)),
            (Some(Relative::Literal), Some(register)) => {
                out.reference(reference::address(register, target, 0));
                put(out, load_of_literal(word, register));
            }
            (Some(Relative::Literal), None) if instruction.traits.contains(Traits::LOADS) => {
                put(out, encode::push(&[X16], STACK_ALIGNMENT));
                out.lower_stack(STACK_ALIGNMENT);
                out.reference(reference::address(X16, target, 0));
                put(out, load_of_literal(word, X16));
                put(out, encode::pop(&[X16], STACK_ALIGNMENT));
                out.lower_stack(-STACK_ALIGNMENT);
            }
            _ => put(out, word),
        }
    }

    fn retarget(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) {
        let word = if matches!(instruction.flow, Flow::Jump(_)) { B } else { Word::first(code) };
        out.reference(reference::branch(word, target));
    }

    fn link(&self, out: &mut Assembler, instruction: &Instruction, _: &[u8], target: Target, _: RegSet) -> bool {
        out.reference(reference::branch(if instruction.flow.is_call() { BL } else { B }, target));
        true
    }

    fn invert(&self, out: &mut Assembler, _: &Instruction, code: &[u8], target: Target) -> bool {
        out.reference(reference::branch(Word::first(code).inverted(), target));
        true
    }

    fn jump(&self, out: &mut Assembler, target: Target) {
        out.reference(reference::branch(B, target));
    }

    fn leave(&self, out: &mut Assembler, register: Option<Reg>) {
        put(out, register.map_or(RET.with(N, LR), |register| BR.with(N, register)));
    }

    fn jump_through(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], register: Reg) {
        // Only through `x16` and `x17` may a jump land where a call may. A return may land anywhere.
        let may_land_like_call = instruction.reads.overlaps(LINKAGE) && !LINKAGE.contains(register);
        put(out, if may_land_like_call { RET } else { Word::first(code) }.with(N, register));
    }

    fn jump_mark(&self) -> &'static [u8] {
        &JUMP_MARK
    }

    fn call_mark(&self) -> &'static [u8] {
        &CALL_MARK
    }

    fn widens_entries(&self) -> bool {
        true
    }

    fn load_from_clone(&self, out: &mut Assembler, load: &Instruction, code: &[u8], clone: &TableClone) -> bool {
        let word = Word::first(code);
        let Some((memory, at)) = memory::of(word).and_then(|memory| Some((memory, memory.access.at?))) else {
            return false;
        };
        let Some(index) = at.index.filter(|_| at.index == clone.index && u16::from(at.scale) == memory.access.size)
        else {
            return false;
        };
        let Some(base) = (((clone.dead & SCRATCH) | load.kills) - index).first() else { return false };
        if let Some((_, limit)) = clone.guard {
            let comparison = encode::compare_number(index, limit.into()).filter(|_| clone.dead.contains(FLAGS));
            let Some(comparison) = comparison else { return false };
            // The original takes over with all its registers, so this comes first.
            put(out, if memory.narrow_index.is_some() { encode::narrow(comparison) } else { comparison });
            out.reference(reference::branch(encode::branch_if(Relation::AtLeast), clone.beyond));
        }
        out.reference(reference::address(base, clone.clone, 0));
        let as_signed_word = word.with_bits(31, 30, 2).with_bits(23, 22, 2).with_bits(12, 12, 1); // ldrsw
        put(out, if memory.access.size < 4 { as_signed_word } else { word }.with(N, base));
        true
    }

    fn extend_wide_entry(&self, out: &mut Assembler, _: &Instruction, code: &[u8]) {
        put(out, Word::first(code).with_bits(15, 13, 0b110)); // sxtw
    }

    fn snippet(&self, out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> Result<(), &'static str> {
        lower::snippet(out, snippet, site)
    }

    fn poison(&self, out: &mut Assembler, site: &Site<'_>) {
        lower::poison(out, site);
    }

    fn move_variable(&self, out: &mut Assembler, to: Reg, from: Reg, _: Traits) {
        put(out, encode::copy(to, from));
    }

    fn grow_frame(&self, out: &mut Assembler) {
        put(out, encode::push(&[LR, LR], STACK_ALIGNMENT));
        out.set_grown(STACK_ALIGNMENT as u8);
    }

    fn shrink_frame(&self, out: &mut Assembler) {
        put(out, encode::add_number(SP, SP, STACK_ALIGNMENT.into()).expect("the number is small"));
        out.set_grown(0);
    }

    fn fill(&self, reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
        reference::fill(reference, placement, out)
    }

    fn is_relative(&self, reference: &Reference) -> bool {
        reference::is_relative(reference)
    }

    fn widen(&self, reference: &mut Reference) -> bool {
        reference::widen(reference)
    }

    fn is_ill_placed(&self, code: &[u8], address: NewAddr) -> bool {
        erratum::affects(code, address)
    }

    fn patching(&self, target: Target) -> Patching {
        Patching { far: reference::branch(B, target), near: None, trap: &TRAP }
    }

    fn marked_patch(&self, target: Target) -> Reference {
        reference::marked_jump(target)
    }
}

/// What does the work of the `literal` load once `pointer` has its address: an `ldur` without an offset. Compilers
/// write `ldr` for that, so the verifier can tell the two apart.
pub(super) fn load_of_literal(literal: Word, pointer: Reg) -> Word {
    let load = match (literal.bit(26), literal.bits(31, 30)) {
        (false, 0) => 0xb840_0000, // ldur w
        (false, 1) => 0xf840_0000, // ldur x
        (false, _) => 0xb880_0000, // ldursw
        (true, 0) => 0xbc40_0000,  // ldur s
        (true, 1) => 0xfc40_0000,  // ldur d
        (true, _) => 0x3cc0_0000,  // ldur q
    };
    Word(load).with(D, literal.or_stack(D)).with(N, pointer)
}
