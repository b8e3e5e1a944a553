//! Code that decodes, but that contradicts itself or its unwind information. Damaged files have it.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, Entrances};
use eelrs_arch::{Addr, DelaySlot, Flow, Instruction, Traits};

use super::{Body, Dispatch};
use crate::analysis::{Doubt, Program};

/// In bytes, on any machine.
const LONGEST_INSTRUCTION: u64 = 15;

pub(super) fn find(program: &Program<'_>, body: &Body, fragments: &[Range<Addr>]) -> Option<Doubt> {
    let graph = &body.graph;
    for block in graph.blocks() {
        let last = graph.last(block);
        let has_successor = graph.successors(block).next().is_some();
        let may_stay = has_successor || body.dispatch != Dispatch::None && body.is_computed(block);
        // `return %i4 + 8` would come to a label of this routine in the register window of its caller.
        if last.flow == Flow::IndirectJump && last.traits.contains(Traits::CLOSES_WINDOW) && may_stay {
            return Some(Doubt::Immovable(last.address));
        }
    }
    // The jump at one entry would change the first instruction of the other.
    for entry in graph.entered_by(Entrances::CALL) {
        let first = graph.instructions(entry)[0];
        let is_entry = |block: BlockId| graph[block].entrances.contains(Entrances::CALL);
        let holds_entry =
            (1..first.size).any(|offset| graph.block_at(first.address + offset.into()).is_some_and(is_entry));
        if first.slot == DelaySlot::None && holds_entry {
            return Some(Doubt::NoRoom(first.address));
        }
    }
    let starts =
        fragments.iter().flat_map(|it| program.frames.starts_within(it.start + 1..it.end + LONGEST_INSTRUCTION));
    let mut candidates = starts.flat_map(|start| body.instructions_near(start));
    let split = candidates.find(|instruction| is_split_by_frame(program, instruction))?;
    Some(Doubt::Unwind(format!("a frame starts within an instruction, at {}", split.address)))
}

/// A copy has unwind rules for whole instructions only. The C library starts those of `sigreturn` in the padding before it.
fn is_split_by_frame(program: &Program<'_>, instruction: &Instruction) -> bool {
    let frame = program.frames.covering(instruction.end().offset(-1));
    instruction.slot == DelaySlot::None
        && !instruction.traits.contains(Traits::PADDING)
        && frame.is_some_and(|frame| frame.range.start > instruction.address)
}
