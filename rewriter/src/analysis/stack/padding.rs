//! Words of a frame that are only there to keep the stack aligned.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, BlockMap};

use super::usage::{Taken, Usage};
use crate::analysis::{Body, Callee, Program, RoutineFrames};

/// Larger frames hold arrays, whose addresses are taken.
const MAX_WORDS: i64 = 64;

/// For each block that ends in a call, the offset from the stack pointer there of such a word.
///
/// A word that the routine never touches may be an argument all the same. Clang does not store one that the callee
/// ignores, and the callee may still put the arguments of its tail call there:
///
/// ```text
/// caller:  sub $24, %rsp;  call relay
/// relay:   mov %rax, 8(%rsp);  jmp sink
/// ```
///
/// So the word has to lie above one of the routine's own, unless the callee is known to use no arguments.
pub(super) fn spare_words(
    program: &Program<'_>,
    body: &Body,
    frames: &RoutineFrames<'_>,
    may_use_arguments: impl Fn(Callee) -> bool,
) -> Option<BlockMap<Option<i32>>> {
    let (graph, word) = (&body.graph, i64::from(program.abi().word));
    let usage = Usage::of(program, body, frames)?;
    // A frame pointer that only links the frames leads nowhere else.
    let is_used = |taken: &Taken| {
        let mut readers = graph.all_instructions().iter().filter(|it| it.reads.contains(taken.register));
        let is_frame_pointer = program.abi().convention.preserved.contains(taken.register);
        !is_frame_pointer
            || !readers.next().is_some_and(|first| program.saves(first, taken.register))
            || readers.next().is_some()
    };
    if usage.taken.iter().any(is_used) || usage.at_ends.values().any(|&end| end < -MAX_WORDS * word) {
        return None;
    }

    let meets = |ranges: &[Range<i64>], start: i64| ranges.iter().any(|it| it.start < start + word && start < it.end);
    let (mut highest_spare, mut own) = (None, Vec::new());
    for start in (1..=MAX_WORDS).map(|index| -index * word) {
        match (meets(&usage.loaded, start), meets(&usage.stored, start)) {
            (true, true) => own.push(start),
            (false, false) => highest_spare = highest_spare.or(Some(start)),
            // What is only written is for a callee, which may then own the words around it too.
            (false, true) => return None,
            // `pop %rcx` may only be taking the frame down.
            (true, false) => {}
        }
    }

    let spare = highest_spare?;
    let at_call = |block: BlockId| {
        let bottom = usage.at_ends[block];
        if !graph.last(block).flow.is_routine_call() || spare < bottom {
            return None;
        }
        let is_above_arguments = own.iter().any(|start| (bottom..spare).contains(start));
        (is_above_arguments || !may_use_arguments(body.callee(block))).then_some((spare - bottom) as i32)
    };
    Some(graph.blocks().map(at_call).collect())
}
