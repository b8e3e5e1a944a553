//! Following the stack pointer through a routine, and noting which words of the stack it touches.

use std::collections::BTreeSet;
use std::ops::Range;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, Entrances};
use eelrs_arch::{Effect, Expression, Flow, Instruction, Reg, Sum, Traits};

use crate::analysis::{Body, Cloning, Dispatch, Program, RoutineFrames};

/// How a routine uses the stack. Offsets are from the stack pointer at its entry.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) loaded: Vec<Range<i64>>,
    pub(super) stored: Vec<Range<i64>>,
    /// Those of both that lie below the stack pointer, before and after the instruction.
    pub(super) below: Vec<Range<i64>>,
    /// Wherever the stack pointer gets to.
    pub(super) depths: BTreeSet<i64>,
    /// The addresses that it puts in other registers.
    pub(super) taken: Vec<Taken>,
    /// Where the stack pointer is at the end of each block.
    pub(super) at_ends: BlockMap<i64>,
}

/// An address on the stack that a register holds before the instruction of `block` that has this `index`.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub(super) block: BlockId,
    pub(super) index: usize,
    pub(super) register: Reg,
    pub(super) offset: i64,
}

/// Whether no code shares the routine's frame that is not in its graph.
pub(super) fn is_all_seen(body: &Body) -> bool {
    let is_guarded = body.switches.values().any(|switch| matches!(switch.cloning, Some(Cloning::Guarded(..))));
    let has_unseen_code = body.is_opaque() || body.may_leak || is_guarded || body.dispatch == Dispatch::Anywhere;
    !has_unseen_code && body.graph.entered_by(Entrances::CALL).count() == 1
}

/// The register that `instruction` sets to another plus a number, with that other and the number.
pub(super) fn displacement(program: &Program<'_>, instruction: &Instruction) -> Option<(Reg, Reg, i64)> {
    program.effects(instruction).into_iter().find_map(|effect| match effect {
        Effect::Assign(register, Expression::Sum(Sum { base: Some(base), index: None, offset, .. })) => {
            Some((register, base, offset))
        }
        _ => None,
    })
}

/// The offsets from `base` at which `instruction` reads or writes memory, or which it puts in another register.
pub(super) fn offsets_from(program: &Program<'_>, instruction: &Instruction, base: Reg) -> Vec<i64> {
    if !instruction.reads.contains(base) {
        return Vec::new();
    }
    let mut sums = Vec::new();
    if instruction.traits.intersects(Traits::LOADS | Traits::STORES) {
        let accesses = program.isa.accesses(instruction, program.bytes(instruction));
        sums.extend(accesses.iter().filter_map(|access| access.at));
    }
    for effect in program.effects(instruction) {
        if let Effect::Assign(register, Expression::Sum(sum)) = effect
            && register != program.abi().registers.stack_pointer
        {
            sums.push(sum);
        }
    }
    sums.into_iter().filter(|sum| sum.base == Some(base)).map(|sum| sum.offset).collect()
}

/// Whether the routine's own code may touch the words above its return address, where its caller puts arguments.
pub(super) fn may_have_arguments(program: &Program<'_>, body: &Body, frames: &RoutineFrames<'_>) -> bool {
    let Some(usage) = Usage::of(program, body, frames).filter(|_| is_all_seen(body)) else { return true };
    let arguments = program.abi().pushed_by_call();
    if usage.loaded.iter().chain(&usage.stored).any(|bytes| bytes.end > arguments) {
        return true;
    }
    // A frame pointer reaches them as in `mov %rsp, %rbp; ...; mov %rax, 16(%rbp)`.
    let mut highest = usage.taken;
    highest.sort_unstable_by_key(|taken| (taken.register, std::cmp::Reverse(taken.offset)));
    highest.dedup_by_key(|taken| taken.register);
    highest.into_iter().any(|Taken { register, offset: address, .. }| {
        // Where offsets are short, any register may be a step on the way.
        let is_frame_pointer =
            program.abi().convention.preserved.contains(register) || program.abi().builds_addresses();
        let mut offsets = body.graph.all_instructions().iter().flat_map(|it| offsets_from(program, it, register));
        address >= 0 || is_frame_pointer && offsets.any(|offset| address.saturating_add(offset) >= arguments)
    })
}

impl Usage {
    /// `None` if the stack pointer changes in an unknown way, or gets out other than into a register.
    pub(super) fn of(program: &Program<'_>, body: &Body, frames: &RoutineFrames<'_>) -> Option<Self> {
        let (graph, abi) = (&body.graph, program.abi());
        // On MIPS a call's slot may still change the frame, and callees may own the bottom of that.
        if abi.registers.link_register.is_some() && abi.delay_slot.is_some() {
            return None;
        }
        let (mut pending, mut labels): (Vec<(BlockId, i64)>, _) = (Vec::new(), Vec::new());
        for block in graph.entered_by(Entrances::all()) {
            let (address, entrances) = (graph.address(block), graph[block].entrances);
            match frames.table_at(address).map(|table| table.cfa(table.row_at(address))) {
                Some(Some((register, size))) if register == abi.registers.dwarf_stack_pointer => {
                    pending.push((block, abi.pushed_by_call() - size));
                }
                None if entrances.contains(Entrances::CALL) => pending.push((block, 0)),
                None if !entrances.contains(Entrances::LANDING_PAD) => labels.push(block),
                _ => return None,
            }
        }
        let (mut at_jumps, mut orphans, mut deepest_end) = (None, labels.clone(), 0);

        let mut usage = Self { at_ends: graph.block_map(0), ..Self::default() };
        let mut at_starts = graph.block_map(None);
        loop {
            // A label that no jump of the routine leads to has the whole frame. A wrong guess shows where it rejoins.
            let mut unreached = || std::iter::from_fn(|| orphans.pop()).find(|&it: &BlockId| at_starts[it].is_none());
            let Some((block, start)) = pending.pop().or_else(|| Some((unreached()?, deepest_end))) else { break };
            match at_starts[block].replace(start) {
                Some(known) if known == start => continue,
                None if start == 0 || !graph[block].entrances.contains(Entrances::CALL) => {}
                _ => return None,
            }
            let mut end = start;
            usage.depths.insert(start);
            for (index, instruction) in graph.instructions(block).iter().enumerate() {
                end = usage.step(program, instruction, (block, index), end)?;
            }
            usage.at_ends[block] = end;
            deepest_end = deepest_end.min(end);
            for edge in graph.edges_from(block) {
                match graph[edge].to {
                    Destination::Block(next) => pending.push((next, end)),
                    Destination::Nowhere => {}
                    Destination::Computed if body.dispatch != Dispatch::None => {
                        let is_news = at_jumps.replace(end) != Some(end);
                        if is_news {
                            pending.extend(labels.iter().map(|&label| (label, end)));
                        }
                    }
                    // Code that goes on in this frame is not in the graph.
                    _ if end != 0 => return None,
                    _ => {}
                }
            }
        }
        at_starts.values().all(Option::is_some).then_some(usage)
    }

    /// Notes what `instruction` touches, and returns the offset of the stack pointer after it.
    fn step(
        &mut self,
        program: &Program<'_>,
        instruction: &Instruction,
        (block, index): (BlockId, usize),
        offset: i64,
    ) -> Option<i64> {
        let (stack_pointer, code) = (program.abi().registers.stack_pointer, program.bytes(instruction));
        if !(instruction.reads | instruction.writes).contains(stack_pointer) {
            return Some(offset);
        }
        let derived = displacement(program, instruction).filter(|&(_, base, _)| base == stack_pointer);
        if program.isa.reveals_stack_pointer(instruction, code) {
            let (register, _, distance) = derived?;
            self.taken.push(Taken { block, index: index + 1, register, offset: offset.checked_add(distance)? });
        }
        for access in program.isa.accesses(instruction, code) {
            match access.at? {
                Sum { base, .. } if base != Some(stack_pointer) => {}
                Sum { index: None, offset: at, .. } if access.size > 0 => {
                    let bytes = offset + at..offset + at + i64::from(access.size);
                    if at < 0 && !instruction.writes.contains(stack_pointer) {
                        self.below.push(bytes.clone());
                    }
                    if access.loads {
                        self.loaded.push(bytes.clone());
                    }
                    // A call's return address lies below the frame as it is at that call.
                    if access.stores && !instruction.flow.is_call() {
                        self.stored.push(bytes);
                    }
                }
                _ => return None,
            }
        }
        if instruction.flow != Flow::Next || !instruction.writes.contains(stack_pointer) {
            return Some(offset);
        }
        let (_, _, distance) = derived.filter(|&(register, ..)| register == stack_pointer)?;
        offset.checked_add(distance).inspect(|&depth| _ = self.depths.insert(depth))
    }
}
