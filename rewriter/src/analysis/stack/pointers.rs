//! Following the pointers that a routine makes to its own frame, to see that none reaches below the stack pointer.
//!
//! Most routines that copy the stack pointer only hand a variable to a callee:
//!
//! ```text
//!     lea  16(%rsp), %rdi
//!     call fill
//! ```

use eelrs_arch::graph::{BlockId, Entrances};
use eelrs_arch::{Instruction, Reg, Traits};
use rustc_hash::FxHashMap;

use super::StackMove;
use super::usage::{displacement, offsets_from};
use crate::analysis::{Body, Program};

/// Pointers are followed for this many times the routine's instructions, which keeps the work linear.
const MOST_PASSES: usize = 16;

/// A register that points this many bytes above the stack pointer.
#[derive(Clone, Copy)]
struct Pointer {
    register: Reg,
    height: i64,
}

/// What an instruction does with one.
enum Fate {
    GoesOn(Pointer),
    Ends,
    MayReachBelow,
}

/// Whether a routine that touches nothing below the stack pointer by that register does not do so by another either.
///
/// Compilers use the red zone only in leaves. Those are not vouched for, since they may compute their way down.
pub(super) fn stay_in_frame(program: &Program<'_>, body: &Body) -> bool {
    let (graph, stack_pointer) = (&body.graph, program.abi().registers.stack_pointer);
    let comes_back =
        |block: BlockId| graph.last(block).flow.is_routine_call() && graph.successors(block).next().is_some();
    if body.may_leak || !graph.blocks().any(comes_back) {
        return false;
    }
    let mut pending = Vec::new();
    for block in graph.blocks() {
        for (index, instruction) in graph.instructions(block).iter().enumerate() {
            if !instruction.traits.contains(Traits::BELOW_STACK) {
                continue;
            }
            match displacement(program, instruction) {
                Some((register, base, height)) if base == stack_pointer => {
                    pending.push((block, index + 1, Pointer { register, height }));
                }
                _ if instruction.traits.intersects(Traits::LOADS | Traits::STORES) => return false,
                _ => {}
            }
        }
    }
    let labels: Vec<BlockId> = graph.entered_by(Entrances::LABEL).collect();
    let (mut lowest, mut steps) = (FxHashMap::default(), MOST_PASSES * graph.all_instructions().len());
    // The labels share one entry, which has no block.
    let mut is_lowest = |block: Option<BlockId>, Pointer { register, height }| {
        let known = lowest.entry((block, register)).or_insert(i64::MAX);
        height < std::mem::replace(known, height.min(*known))
    };
    'pointers: while let Some((block, first, mut pointer)) = pending.pop() {
        for (index, instruction) in graph.instructions(block).iter().enumerate().skip(first) {
            steps = steps.saturating_sub(1);
            if let Some((register, base, offset)) = displacement(program, instruction)
                && base == pointer.register
                && ![base, stack_pointer].contains(&register)
            {
                pending.push((block, index + 1, Pointer { register, height: pointer.height.saturating_add(offset) }));
            }
            match fate(program, instruction, pointer) {
                Fate::GoesOn(moved) if steps > 0 => pointer = moved,
                Fate::Ends => continue 'pointers,
                Fate::GoesOn(_) | Fate::MayReachBelow => return false,
            }
        }
        let jumps_to_labels = body.is_computed(block) && is_lowest(None, pointer);
        for next in graph.successors(block).chain(labels.iter().copied().take_while(|_| jumps_to_labels)) {
            if is_lowest(Some(next), pointer) {
                pending.push((next, 0, pointer));
            }
        }
    }
    true
}

fn fate(program: &Program<'_>, instruction: &Instruction, Pointer { register, height }: Pointer) -> Fate {
    let at = |height: i64| Fate::GoesOn(Pointer { register, height });
    if offsets_from(program, instruction, register).iter().any(|&offset| height.saturating_add(offset) < 0) {
        return Fate::MayReachBelow;
    }
    if instruction.flow.is_routine_call() && program.abi().convention.destroyed_by_c().contains(register) {
        return Fate::Ends;
    }
    if instruction.writes.contains(register) {
        return match displacement(program, instruction) {
            Some((written, base, offset)) if written == register && base == register => {
                at(height.saturating_add(offset))
            }
            _ => Fate::Ends,
        };
    }
    match StackMove::of(program, instruction) {
        None => at(height),
        Some(StackMove::Down(bytes)) => at(height + i64::from(bytes)),
        Some(StackMove::Up(base, bytes)) if base == program.abi().registers.stack_pointer => {
            at(height - i64::from(bytes))
        }
        Some(StackMove::Up(base, bytes)) if base == register => at(-i64::from(bytes)),
        Some(StackMove::Up(..) | StackMove::Unknown) => at(i64::MIN / 2),
    }
}
