//! What a routine may keep below the stack pointer, on machines where signal handlers leave a red zone there.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, Graph};
use eelrs_arch::{DelaySlot, Flow, Instruction, Reg, Traits};
use rustc_hash::FxHashSet;

use super::usage::{Usage, displacement, offsets_from};
use crate::analysis::{Body, Found, Program, RoutineFrames};

/// How many bytes a routine has to stay above the lowest word of the red zone for that to count as unused. What it
/// keeps there sinks as it pops.
const MARGIN: i64 = 32;

/// When the program may keep values in the red zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RedZoneUse {
    Never,
    /// But not at calls and returns.
    WithinRoutine,
    /// Even during a call.
    Always,
}

/// What a routine does with the red zone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RedZone {
    pub(crate) used: RedZoneUse,
    /// The offset from the stack pointer of a word that it never touches, wherever the stack pointer is.
    pub(crate) stack_home: Option<i32>,
}

/// How an instruction moves the stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StackMove {
    /// By this many bytes.
    Down(i32),
    /// To this register plus this number.
    Up(Reg, i32),
    Unknown,
}

impl StackMove {
    /// `None` if `instruction` leaves the stack pointer alone, or only pushes or pops a return address.
    pub(crate) fn of(program: &Program<'_>, instruction: &Instruction) -> Option<Self> {
        let stack_pointer = program.abi().registers.stack_pointer;
        if !instruction.writes.contains(stack_pointer) {
            return None;
        }
        if instruction.flow != Flow::Next && instruction.slot == DelaySlot::None {
            return None;
        }
        let step = match displacement(program, instruction) {
            Some((register, base, offset))
                if register == stack_pointer
                    && !instruction.traits.contains(Traits::SWITCHES_STACK)
                    && offset.unsigned_abs() < 1 << 30 =>
            {
                if base == stack_pointer && offset < 0 {
                    Self::Down(-offset as i32)
                } else {
                    Self::Up(base, offset as i32)
                }
            }
            _ => Self::Unknown,
        };
        // Nothing can come between a branch and its delay slot, and a far branch may use the stack just below.
        let gap = program.abi().registers.stack_home.map_or(0, |home| -home.offsets[0]);
        Some(match (instruction.slot, step) {
            (DelaySlot::None, _) => step,
            (DelaySlot::Always, Self::Up(base, offset)) if base == stack_pointer && offset >= gap => step,
            _ => Self::Unknown,
        })
    }
}

/// For a routine that [may reach below](super::sharing::Accesses) the stack pointer, and has the red zone to itself.
pub(super) fn unused_word(program: &Program<'_>, routine: &Found) -> Option<i32> {
    let (body, offsets) = (&routine.body, program.abi().registers.stack_home?.offsets);
    if body.may_leak {
        return None;
    }
    let margin = if pops_only_to_return(program, body) { i64::from(program.abi().word) } else { MARGIN };
    let lowest = *offsets.first()?;
    if stays_above(program, body, i64::from(lowest) + margin) { Some(lowest) } else { gap(program, routine, offsets) }
}

/// Whether the routine is done with memory once its stack pointer rises, as in `add $96, %rsp; pop %rbx; ret`.
fn pops_only_to_return(program: &Program<'_>, body: &Body) -> bool {
    let rises = |it: &Instruction| matches!(StackMove::of(program, it), Some(StackMove::Up(..) | StackMove::Unknown));
    let only_pops = |it: &Instruction| {
        let is_pop = it.writes.contains(program.abi().registers.stack_pointer) && !it.traits.contains(Traits::STORES);
        is_pop || !it.traits.intersects(Traits::LOADS | Traits::STORES)
    };
    body.graph.blocks().all(|block| {
        let instructions = body.graph.instructions(block);
        match instructions.iter().position(rises) {
            Some(first) => body.graph.last(block).flow == Flow::Return && instructions[first..].iter().all(only_pops),
            None => true,
        }
    })
}

/// One of the `offsets` at which a routine that reaches deep into the red zone leaves a gap.
fn gap(program: &Program<'_>, routine: &Found, offsets: &[i32]) -> Option<i32> {
    let usage = Usage::of(program, &routine.body, &RoutineFrames::of(program, routine))?;
    let word = i64::from(program.abi().word);
    let is_free = |&offset: &i32| {
        // Where the stack pointer would have to be for the word to meet these bytes.
        let meeting = |bytes: &Range<i64>| bytes.start - i64::from(offset) - word + 1..bytes.end - i64::from(offset);
        usage.below.iter().all(|bytes| usage.depths.range(meeting(bytes)).next().is_none())
    };
    offsets.iter().copied().find(is_free).filter(|_| usage.taken.is_empty())
}

/// Whether the routine writes below the stack pointer before a call, or reads there after one, as assembly may that
/// knows its callee: `mov %rdi, -64(%rsp); call f; mov -64(%rsp), %rdi`.
pub(super) fn outlasts_calls(program: &Program<'_>, body: &Body) -> bool {
    let (abi, graph) = (program.abi(), &body.graph);
    if !body.traits.contains(Traits::BELOW_STACK) {
        return false;
    }
    // Deeper accesses only probe for the end of the stack. Nothing outlasts a call where that pushes its return address:
    // `-1(%rsp,%r15)` is an array in the frame that counts from one.
    let pushed = abi.pushed_by_call();
    let red_zone = abi.registers.stack_home.map_or(0, |home| i64::from(home.offsets[0]))..-pushed;
    let blocks_with = |access: Traits| {
        let is_access = |instruction: &Instruction| {
            instruction.traits.contains(Traits::BELOW_STACK | access)
                && offsets_from(program, instruction, abi.registers.stack_pointer)
                    .iter()
                    .any(|it| red_zone.contains(it))
        };
        graph.blocks().filter(|&block| graph.instructions(block).iter().any(is_access)).collect::<Vec<_>>()
    };
    let before_loads = blocks_with(Traits::LOADS).into_iter().flat_map(|block| graph.predecessors(block)).collect();
    meets_call(graph, before_loads, |block| graph.predecessors(block))
        || meets_call(graph, blocks_with(Traits::STORES), |block| graph.successors(block))
}

/// Whether one of the `pending` blocks ends in a call that returns, or one that `next` leads to from them.
fn meets_call<I: Iterator<Item = BlockId>>(
    graph: &Graph,
    mut pending: Vec<BlockId>,
    next: impl Fn(BlockId) -> I,
) -> bool {
    let mut seen = FxHashSet::default();
    while let Some(block) = pending.pop() {
        if graph.last(block).flow.is_routine_call() && graph.successors(block).next().is_some() {
            return true;
        }
        if seen.insert(block) {
            pending.extend(next(block));
        }
    }
    false
}

/// Whether all that the routine touches or points to lies at this offset from the stack pointer, or higher.
fn stays_above(program: &Program<'_>, body: &Body, limit: i64) -> bool {
    let (graph, stack_pointer) = (&body.graph, program.abi().registers.stack_pointer);
    // For each register, the lowest offset from the stack pointer that it is made to point to.
    let mut copies: Vec<(Reg, i64)> = Vec::new();
    for block in graph.blocks() {
        for (index, instruction) in graph.instructions(block).iter().enumerate() {
            if !instruction.traits.contains(Traits::BELOW_STACK) {
                continue;
            }
            if offsets_from(program, instruction, stack_pointer).iter().any(|&offset| offset < limit) {
                return false;
            }
            if let Some((register, base, offset)) = displacement(program, instruction)
                && base == stack_pointer
            {
                let Some(lowered) = lowered_after(program, body, block, index, register) else { return false };
                copies.push((register, offset.saturating_add(lowered)));
            }
        }
    }
    copies.sort_unstable();
    copies.dedup_by_key(|&mut (register, _)| register);
    copies.into_iter().all(|(register, address)| {
        let mut offsets = graph.all_instructions().iter().flat_map(|it| offsets_from(program, it, register));
        offsets.all(|offset| address.saturating_add(offset) >= limit)
    })
}

/// How far a prologue goes on to lower the stack pointer, once the instruction with this index has made `copy` of it:
/// `mov %rsp, %rbp; push %rbx; sub $200, %rsp`. `None` if it does unknown arithmetic on the copy instead.
fn lowered_after(program: &Program<'_>, body: &Body, block: BlockId, index: usize, copy: Reg) -> Option<i64> {
    const LONGEST_PROLOGUE: usize = 32;
    let mut lowered = 0;
    for instruction in body.graph.instructions(block)[index + 1..].iter().take(LONGEST_PROLOGUE) {
        if instruction.writes.contains(copy) {
            let is_arithmetic = instruction.reads.contains(copy) && !instruction.traits.contains(Traits::LOADS);
            return (!is_arithmetic || displacement(program, instruction).is_some()).then_some(lowered);
        }
        match StackMove::of(program, instruction) {
            Some(StackMove::Down(bytes)) => lowered += i64::from(bytes),
            Some(StackMove::Up(..)) => break,
            Some(StackMove::Unknown) | None => {}
        }
    }
    Some(lowered)
}
