//! The words that every caller leaves to its callee as homes for the arguments in registers, where a convention has
//! them.

use std::ops::Range;

use eelrs_arch::Traits;
use eelrs_arch::graph::{BlockId, BlockMap, Destination, Graph};

use super::usage;
use crate::analysis::{Body, Program, frame};

/// Whether the routine keeps something of its own where its callees expect their homes, as assembly may that knows them:
/// `addiu $sp, -8; sw $ra, 4($sp); jal f; ...; lw $ra, 4($sp)`.
pub(super) fn are_withheld(program: &Program<'_>, body: &Body) -> bool {
    let (abi, instructions) = (program.abi(), body.graph.all_instructions());
    let homes = 0..i64::from(abi.convention.argument_homes);
    if homes.is_empty() || !instructions.iter().any(|it| it.flow.is_routine_call()) {
        return false;
    }
    let has_frame = instructions.iter().any(|it| it.writes.contains(abi.registers.stack_pointer));
    let mut loads = instructions.iter().filter(|it| it.traits.contains(Traits::LOADS));
    !has_frame && body.graph.edges().any(|edge| body.graph[edge].to == Destination::Return)
        || loads.any(|load| {
            usage::offsets_from(program, load, abi.registers.stack_pointer).iter().any(|at| homes.contains(at))
        })
}

/// For each block that ends in a call, the offset from the stack pointer there of the routine's own last home, if it
/// never uses that. Code reaches the homes from the stack pointer before it does in any other way, so pointers into the
/// frame do not matter.
pub(super) fn unused(program: &Program<'_>, graph: &Graph) -> Option<BlockMap<Option<i32>>> {
    let (abi, stack_pointer) = (program.abi(), program.abi().registers.stack_pointer);
    let (homes, word) = (i64::from(abi.convention.argument_homes), i64::from(abi.word));
    let (mut size, mut touched, mut taken) = (None, Vec::new(), Vec::new());
    for instruction in graph.all_instructions().iter().filter(|it| (it.reads | it.writes).contains(stack_pointer)) {
        let accesses = program.isa.accesses(instruction, program.bytes(instruction));
        let in_frame = accesses.iter().find(|access| access.at.is_some_and(|at| at.base == Some(stack_pointer)));
        let derived = usage::displacement(program, instruction).filter(|&(_, base, _)| base == stack_pointer);
        match (in_frame, derived) {
            (_, Some((register, _, step)))
                if register == stack_pointer && *size.get_or_insert(step.abs()) == step.abs() => {}
            _ if instruction.writes.contains(stack_pointer) => return None,
            (Some(access), _) => touched.push(access.at.filter(|at| at.index.is_none())?.offset),
            (None, Some((.., offset))) => taken.push(offset),
            (None, None) => return None,
        }
    }
    // An offset may be meant from either side of the frame. An access may start a little before what it touches.
    let size = size?;
    let is_near = |offset: i64, range: Range<i64>| range.contains(&offset) || range.contains(&(offset - size));
    let is_touched = touched.into_iter().any(|offset| is_near(offset, homes - 2 * word..homes));
    if is_touched || taken.into_iter().any(|offset| is_near(offset, 0..homes)) {
        return None;
    }
    let is_framed = frame::ends_within_frame(program, graph);
    let at_call = |block: BlockId| {
        let last = graph.last(block);
        let is_fit = last.flow.is_routine_call() && is_framed[block] && !last.writes.contains(stack_pointer);
        is_fit.then_some((size + homes - word) as i32)
    };
    Some(graph.blocks().map(at_call).collect())
}
