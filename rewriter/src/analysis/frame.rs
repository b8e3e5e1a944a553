//! What the unwind tables say about one routine.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, BlockMap, Entrances, Graph};
use eelrs_arch::{Abi, Addr, DelaySlot, Effect, Expression, Flow, Instruction, Reg, RegSet, Sum, Traits};

use super::{Found, Program};
use crate::unwind::FrameTable;

/// The evaluated unwind table of each fragment of a routine.
pub struct RoutineFrames<'a> {
    /// Sorted.
    fragments: Vec<(Range<Addr>, Option<FrameTable<'a>>)>,
    /// See [`jumps_within_frame`].
    framed_jumps: Vec<Addr>,
    /// The jumps that end an epilogue of which the tables tell nothing, sorted, with what [`left_by_epilogue`] says.
    untold_epilogues: Vec<(Addr, u64)>,
}

impl<'a> RoutineFrames<'a> {
    pub(crate) fn of(program: &Program<'a>, routine: &Found) -> Self {
        let with_table = |range: &Range<Addr>| (range.clone(), program.frame_table(range.start));
        let framed_jumps = jumps_within_frame(program, &routine.body.graph);
        let mut fragments: Vec<_> = routine.fragments.iter().map(with_table).collect();
        fragments.sort_unstable_by_key(|(range, _)| range.start);
        let mut frames = Self { fragments, framed_jumps, untold_epilogues: Vec::new() };
        let graph = &routine.body.graph;
        for (edge, _) in routine.body.tail_calls() {
            let jump = graph.last(graph[edge].from).address;
            let left = frames.table_at(jump).and_then(|table| left_by_epilogue(program, table, jump));
            frames.untold_epilogues.extend(left.map(|left| (jump, left)));
        }
        frames.untold_epilogues.sort_unstable();
        frames
    }

    pub(crate) fn table_at(&self, address: Addr) -> Option<&FrameTable<'a>> {
        self.fragments[self.fragment_at(address)?].1.as_ref()
    }

    /// The same, with the end of the fragment.
    pub(crate) fn table_and_end_at(&self, address: Addr) -> Option<(&FrameTable<'a>, Addr)> {
        let (fragment, table) = &self.fragments[self.fragment_at(address)?];
        Some((table.as_ref()?, fragment.end))
    }

    /// The rank by address of the fragment around `address`.
    pub(crate) fn fragment_at(&self, address: Addr) -> Option<usize> {
        let index = self.fragments.partition_point(|(range, _)| range.end <= address);
        self.fragments.get(index)?.0.contains(&address).then_some(index)
    }

    /// Whether the routine has a frame before the instruction at `address`, if the tables tell.
    pub fn has_frame_at(&self, address: Addr) -> Option<bool> {
        self.table_at(address).map(|table| !table.is_entry_row(table.row_at(address)))
    }

    /// The register and the offset at which the frame ends, just above its return address, before `address`.
    pub(crate) fn end_at(&self, address: Addr, abi: &Abi) -> Option<(Reg, i64)> {
        let table = self.table_at(address)?;
        let (register, offset) = table.cfa(table.row_at(address))?;
        Some(((abi.registers.from_dwarf)(register)?, offset))
    }

    /// Whether the tables could describe a frame that has grown by this many `bytes`.
    pub(crate) fn can_grow(&self, bytes: i64, abi: &Abi) -> bool {
        let is_usual = |table: &FrameTable<'_>| table.finds_return_address_pushed() == (abi.pushed_by_call() > 0);
        self.fragments.iter().all(|(_, table)| table.as_ref().is_some_and(|it| is_usual(it) && it.can_grow(bytes)))
    }

    /// Whether the same rules hold at two addresses, which may be in different fragments.
    pub(crate) fn unwinds_alike(&self, a: Addr, b: Addr) -> bool {
        match (self.table_at(a), self.table_at(b)) {
            (Some(first), Some(second)) => first.row_equals(first.row_at(a), (second, second.row_at(b))),
            _ => false,
        }
    }

    /// Whether the frame is known to be still there after `jump`, which is then no tail call.
    pub fn keeps_frame(&self, jump: &Instruction) -> bool {
        jump.slot == DelaySlot::None && self.has_frame_at(jump.address) == Some(true) && self.left_at(jump).is_none()
            || self.framed_jumps.binary_search(&jump.address).is_ok()
    }

    /// The bytes of the frame that `jump` leaves for its target to take down, if it ends an epilogue unknown to the tables.
    pub(crate) fn left_at(&self, jump: &Instruction) -> Option<u64> {
        let index = self.untold_epilogues.binary_search_by_key(&jump.address, |&(address, _)| address).ok()?;
        Some(self.untold_epilogues[index].1)
    }

    /// Where an exception from the instruction at `address` lands.
    pub fn landing_pad(&self, address: Addr) -> Option<Addr> {
        let table = self.table_at(address)?;
        table.landing_pad(table.call_site_at(address)?)
    }

    /// How far above the stack pointer of the call at `address` that of its landing pad is.
    pub fn pushed_arguments(&self, address: Addr) -> u64 {
        self.table_at(address).map_or(0, |table| table.arguments_size(table.row_at(address)))
    }

    /// The registers whose values the unwinder reads.
    pub(crate) fn pinned(&self, abi: &Abi) -> RegSet {
        let tables = self.fragments.iter().filter_map(|(_, table)| table.as_ref());
        tables.flat_map(FrameTable::registers_read).filter_map(abi.registers.from_dwarf).collect()
    }

    /// Those of them that it reads at `address`.
    pub(crate) fn read_at(&self, address: Addr, abi: &Abi) -> RegSet {
        let read = self.table_at(address).map(|table| table.registers_read_at(address));
        read.into_iter().flatten().filter_map(abi.registers.from_dwarf).collect()
    }
}

/// The bytes that remain of the frame at the `jump`, if the return address has just been loaded and the table still
/// has it in the frame. Code that Clang may outline has no rows for its epilogues, and may leave the rest of one to
/// shared code.
pub(super) fn left_by_epilogue(program: &Program<'_>, table: &FrameTable<'_>, jump: Addr) -> Option<u64> {
    let abi = program.abi();
    let link = abi.registers.link_register.filter(|_| abi.convention.has_outlined_code)?;
    let (stack_pointer, saved) = (abi.registers.stack_pointer, table.saved_return_address(table.row_at(jump))?);
    let (mut epilogue, mut address) = (Vec::new(), jump);
    while !epilogue.last().is_some_and(|first: &Instruction| first.writes.contains(link)) {
        address = address.offset(-i64::from(abi.instruction_alignment));
        epilogue.push(program.decode(address).filter(|instruction| instruction.flow == Flow::Next)?);
    }
    let is_on_stack = |sum: Sum| (sum.base, sum.index) == (Some(stack_pointer), None);
    let mut left = None;
    for effect in epilogue.iter().rev().flat_map(|instruction| program.effects(instruction)) {
        match effect {
            Effect::Assign(register, Expression::Load { at, .. }) if register == link && is_on_stack(at) => {
                left = at.offset.checked_sub(saved);
            }
            Effect::Assign(register, Expression::Sum(sum)) if register == stack_pointer && is_on_stack(sum) => {
                left = left?.checked_sub(sum.offset);
            }
            _ => {}
        }
    }
    // The link register may also have been spilled like any other.
    let is_direct = || program.decode(jump).is_some_and(|jump| jump.flow != Flow::IndirectJump);
    u64::try_from(left?).ok().filter(|&left| left == 0 || is_direct())
}

/// The indirect jumps with a delay slot that leave the frame standing, sorted. No unwind table tells that, since the
/// slot may yet take it down.
pub(super) fn jumps_within_frame(program: &Program<'_>, graph: &Graph) -> Vec<Addr> {
    let is_jump =
        |block: &BlockId| graph.last(*block).flow == Flow::IndirectJump && graph.last(*block).slot != DelaySlot::None;
    if program.abi().delay_slot.is_none() || !graph.blocks().any(|block| is_jump(&block)) {
        return Vec::new();
    }
    let is_framed = ends_within_frame(program, graph);
    graph.blocks().filter(is_jump).filter(|&block| is_framed[block]).map(|block| graph.last(block).address).collect()
}

/// For each block, whether on every way to its end the stack pointer has last been lowered.
pub(super) fn ends_within_frame(program: &Program<'_>, graph: &Graph) -> BlockMap<bool> {
    let stack_pointer = program.abi().registers.stack_pointer;
    let lowers = |instruction: &Instruction| {
        let is_lowering = |effect: &Effect| match *effect {
            Effect::Assign(register, Expression::Sum(sum)) => {
                (register, sum.base, sum.index) == (stack_pointer, Some(stack_pointer), None) && sum.offset < 0
            }
            _ => false,
        };
        instruction.traits.contains(Traits::OPENS_WINDOW) || program.effects(instruction).iter().any(is_lowering)
    };
    let may_end_without = |&block: &BlockId| {
        let moves = |it: &&Instruction| it.writes.contains(stack_pointer) || it.traits.intersects(Traits::RENAMES);
        let last_move = graph.instructions(block).iter().rfind(moves);
        last_move.map_or(graph[block].entrances.contains(Entrances::CALL), |last| !lowers(last))
    };
    let mut pending: Vec<BlockId> = graph.blocks().filter(may_end_without).collect();
    let mut is_doubtful = graph.block_map(false);
    while let Some(block) = pending.pop() {
        if !std::mem::replace(&mut is_doubtful[block], true) {
            let makes_frame = |next: &BlockId| graph.instructions(*next).iter().any(lowers) && !may_end_without(next);
            pending.extend(graph.successors(block).filter(|next| !makes_frame(next)));
        }
    }
    is_doubtful.values().map(|is_doubtful| !is_doubtful).collect()
}
