//! Where the jumps from the original's text to the new code go.
//!
//! A jump may only cover bytes that nothing runs or reads any more: instructions of copied routines, and the padding
//! after them. Where there is no room for a jump that reaches the new code, a short one leads to a hop nearby.

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::assembler::{Reference, Target};
use eelrs_arch::graph::{BlockId, Destination, EdgeKind, Entrances};
use eelrs_arch::{Addr, DelaySlot, Flow, Instruction, Isa, Reg, RegSet, Traits};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Treatment;
use super::labels::{self, LabelWord};
use crate::analysis::{Analysis, Callee, Cloning, Dispatch, Doubt, RoutineId, RoutineMap};

/// One jump, or two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patch {
    pub(crate) routine: RoutineId,
    /// The entry or label.
    pub(crate) site: Addr,
    /// Where the jump goes: after the mark of a legal target, if there is one.
    pub(crate) at: Addr,
    pub(crate) far: Reference,
    /// Where the far jump goes, if that at `at` is a near one.
    pub(crate) hop: Option<Addr>,
}

#[derive(Clone, Default)]
pub(crate) struct Patches {
    pub(crate) all: Vec<Patch>,
    /// The bytes that nothing runs or reads any more, those of the patches aside.
    pub(crate) unused: Vec<Range<Addr>>,
    pub(crate) label_words: Vec<LabelWord>,
    lacking_labels: FxHashSet<RoutineId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// Without it, control would stay in the original.
    Entry,
    /// The routine's own jumps can do without it, if they are translated.
    Label,
    /// Nothing is known to lead there but new code.
    Precaution,
}

#[derive(Clone, Copy)]
struct Site {
    patch: Patch,
    need: Need,
}

/// Bytes that may be overwritten, as the end of each range by its start.
struct Room(BTreeMap<Addr, Addr>);

impl Patches {
    /// The patches for routines with these treatments, or else the routines for whose patches there is no room.
    pub(crate) fn plan(
        analysis: &Analysis<'_>,
        treatments: &RoutineMap<Treatment>,
    ) -> Result<Self, Vec<(RoutineId, Doubt)>> {
        let copied = || analysis.routines.par_ids().filter(|&id| treatments[id].is_copied());
        let entered = entered_from_original(analysis, treatments);
        let mut sites: Vec<Site> = copied().flat_map_iter(|id| sites(analysis, id, &entered)).collect();
        sites.sort_unstable_by_key(|site| site.patch.site);
        let mut room = Room::new(copied().flat_map_iter(|id| unused_bytes(analysis, id)).collect());
        for read in analysis.survey.read_code.iter() {
            room.remove(read.clone());
        }
        let shared: Vec<_> = analysis.routines.par_ids().flat_map_iter(|id| overhangs(analysis, id)).collect();
        for bytes in shared {
            room.remove(bytes);
        }

        let patching = analysis.program.isa.patching(Target::Original(Addr(0)));
        let (near, reach) =
            patching.near.map_or((patching.far.size.into(), 0), |(near, reach)| (near.size.into(), reach));
        // First each site gets its own first bytes, so that no jump covers another site, even one that goes without.
        let mut held = Vec::with_capacity(sites.len());
        for (index, site) in sites.iter().enumerate() {
            let (Patch { site: start, at, .. }, far) = (site.patch, u64::from(site.patch.far.size));
            let limit = sites.get(index + 1).map_or(Addr(u64::MAX), |next| next.patch.site);
            let size = [far, near].into_iter().find(|&size| at + size <= limit && room.has(at..at + size));
            let first = analysis.program.decode(at).map_or(at + 1, |first| first.end());
            let end = size.map_or(first.min(limit), |size| at + size);
            // A label may yet go without its hop, and then keeps its first instruction whole. So must a label within that.
            let may_go_without = site.need == Need::Label && size != Some(far);
            let next_can_yield = sites.get(index + 1).is_some_and(|next| next.need == Need::Label);
            let kept = if next_can_yield { first } else { first.min(limit) };
            room.remove(start..if may_go_without { end.max(kept) } else { end });
            held.push(size);
        }

        let mut order: Vec<usize> = (0..sites.len()).collect();
        order.sort_by_key(|&index| sites[index].need);
        let (mut patches, mut without_room) = (Self::default(), Vec::new());
        for index in order {
            let Site { mut patch, need } = sites[index];
            let far = u64::from(patch.far.size);
            if held[index].is_some_and(|size| size < far)
                && let Some(first) = analysis.program.decode(patch.at)
            {
                // The verifier tells a patch by its changed bytes, so a near jump must differ from the original's.
                if let Flow::Jump(target) = first.flow {
                    room.remove(target..target + 1);
                }
                patch.hop = room.take_near(patch.at, reach, far);
                // For the same reason, an instruction that gets no patch is not half filled with traps.
                if patch.hop.is_none() {
                    room.remove(patch.at..first.end());
                }
            }
            match need {
                _ if held[index] == Some(far) || patch.hop.is_some() => patches.all.push(patch),
                Need::Entry => without_room.push((patch.routine, Doubt::NoRoom(patch.site))),
                Need::Label => _ = patches.lacking_labels.insert(patch.routine),
                Need::Precaution => {}
            }
        }
        patches.label_words = labels::words(analysis, treatments);
        patches.unused = room.0.into_iter().map(|(start, end)| start..end).collect();
        if without_room.is_empty() { Ok(patches) } else { Err(without_room) }
    }

    /// The bytes of the original that the rewritten file will not have.
    pub(crate) fn replaced(&self, isa: &dyn Isa, trap_original: bool) -> Vec<Range<Addr>> {
        let patching = isa.patching(Target::Original(Addr(0)));
        let near = patching.near.map_or(0, |(near, _)| near.size.into());
        let jumps = self.all.iter().flat_map(|patch| match patch.hop {
            Some(hop) => [Some(patch.at..patch.at + near), Some(hop..hop + patch.far.size.into())],
            None => [Some(patch.at..patch.at + patch.far.size.into()), None],
        });
        let mut ranges: Vec<_> = jumps.flatten().chain(self.unused.iter().filter(|_| trap_original).cloned()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges
    }

    /// Whether some label of the routine has no patch.
    pub(crate) fn lacks_label(&self, routine: RoutineId) -> bool {
        self.lacking_labels.contains(&routine)
    }
}

/// The addresses that code which is not among the moved is known to call or jump to.
fn entered_from_original(analysis: &Analysis<'_>, treatments: &RoutineMap<Treatment>) -> FxHashSet<Addr> {
    let routines = &analysis.routines;
    let is_moved = |address| {
        let is_instruction =
            |id: RoutineId| !routines[id].body.may_leak || routines[id].body.instruction_at(address).is_some();
        routines.holding(address).is_some_and(|id| treatments[id] == Treatment::Moved && is_instruction(id))
    };
    let has_hooks = treatments.values().any(|treatment| *treatment == Treatment::Hooked);
    let is_hooked =
        |address| has_hooks && routines.holding(address).is_some_and(|id| treatments[id] == Treatment::Hooked);
    let transfers = analysis.survey.all_transfers().par_iter().filter(|it| !is_moved(it.from) || is_hooked(it.target));
    let unmoved = routines.ids().filter(|&id| treatments[id] != Treatment::Moved);
    let callees = unmoved.flat_map(|id| routines.callees(id));
    let addresses =
        callees.filter_map(|callee| if let Callee::Routine(address) = callee { Some(address) } else { None });
    let mut entered: FxHashSet<Addr> = addresses.collect();
    entered.extend(transfers.map(|transfer| transfer.target).collect::<Vec<_>>());
    // These go by the original's addresses even from new code.
    for body in routines.ids().map(|id| &routines[id].body) {
        entered.extend(body.foreign_cases.iter().chain(&body.handed_to).map(|&(_, target)| target));
    }
    entered
}

fn sites<'a>(analysis: &'a Analysis<'_>, id: RoutineId, entered: &'a FxHashSet<Addr>) -> impl Iterator<Item = Site> {
    let body = &analysis.routines[id].body;
    let abi = analysis.program.abi();
    let liveness = abi.builds_addresses().then(|| analysis.liveness(id));
    body.graph.entered_by(Entrances::CALL | Entrances::LABEL).filter_map(move |block| {
        let (first, is_entry) =
            (body.graph.instructions(block)[0], body.graph[block].entrances.contains(Entrances::CALL));
        let is_reached = entered.contains(&first.address) || !analysis.survey.pointers_to(first.address).is_empty();
        let need = match (is_entry, body.labels.binary_search(&first.address).is_ok()) {
            // New code must not be entered at a label without having been entered at an entry.
            (true, _) if is_reached || !body.labels.is_empty() => Need::Entry,
            (true, _) => Need::Precaution,
            (false, true) if body.dispatch == Dispatch::None || !body.handovers.is_empty() => Need::Entry,
            (false, true) => Need::Label,
            (false, false) => return None,
        };
        let at = if first.traits.contains(Traits::LANDING) { first.end() } else { first.address };
        let live = liveness.as_ref().map_or(RegSet::ALL, |liveness| liveness.at_start(block));
        // A call through a pointer sets the entry register, and so must any other if the routine reads it.
        let is_set =
            |register| is_reached && !entered.contains(&at) || first_reads(body.graph.instructions(block), register);
        let is_main_entry =
            first.address == analysis.routines[id].fragments[0].start && body.labels.binary_search(&at).is_err();
        // The kernel starts a program without.
        let is_called = is_main_entry && at != analysis.program.image.entry;
        let origin = abi.convention.entry_register.filter(|&register| is_called && is_set(register)).map(|_| at);
        let (isa, target) = (&analysis.program.isa, Target::Entry(first.address));
        let is_marked = first.traits.contains(Traits::IMPLIES_LANDING);
        let far = if is_marked { isa.marked_patch(target) } else { isa.far_patch(target, !live, origin) };
        Some(Site { patch: Patch { routine: id, site: first.address, at, far, hop: None }, need })
    })
}

/// Whether `instructions` compute with what `register` holds before them.
fn first_reads(instructions: &[Instruction], register: Reg) -> bool {
    let first = instructions.iter().find(|instruction| (instruction.reads | instruction.writes).contains(register));
    first.is_some_and(|it| it.flow == Flow::Next && it.reads.contains(register) && !it.traits.contains(Traits::STORES))
}

/// The bytes of a copied routine that can be overwritten, and the padding after them.
fn unused_bytes(analysis: &Analysis<'_>, id: RoutineId) -> Vec<Range<Addr>> {
    let body = &analysis.routines[id].body;
    let graph = &body.graph;
    let is_guarded = body.switches.values().any(|switch| matches!(switch.cloning, Some(Cloning::Guarded(..))));
    let mut ranges: Vec<Range<Addr>> = Vec::new();
    let mut add = |range: Range<Addr>| match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    };
    for block in graph.blocks() {
        // Where the original may still run, only blocks that start with a patch are certain not to.
        let starts_with_patch = graph[block].entrances.contains(Entrances::CALL)
            || body.labels.binary_search(&graph.address(block)).is_ok();
        let is_unused = starts_with_patch || !(body.may_leak || is_guarded);
        let is_sure = |instruction: &&Instruction| {
            is_unused && !body.guessed.contains(&instruction.address) && !instruction.may_be_data()
        };
        if is_unused && body.guessed.is_empty() && !graph.last(block).may_be_data() {
            add(graph.address(block)..code_end(analysis, graph.last(block)));
        } else {
            for instruction in graph.instructions(block).iter().filter(is_sure) {
                add(instruction.address..code_end(analysis, instruction));
            }
        }

        let (last, mut edges) = (graph.last(block), graph.edges_from(block).map(|edge| graph[edge]));
        // What follows guessed code is no padding if the survey has decoded it as part of another instruction.
        if body.guessed.contains(&last.address) && !analysis.survey.is_boundary(last.end()) {
            continue;
        }
        if edges.all(|edge| edge.kind != EdgeKind::Next && edge.to != Destination::Nowhere)
            || is_unused && is_stuck(body, block)
        {
            let next_block = (block.index() + 1 < graph.len()).then(|| graph.address(BlockId(block.0 + 1)));
            add(last.end()..padding_end(analysis, last.end(), next_block));
        }
    }
    ranges
}

/// A word that a call returns past may be the first of a table, and so is left out.
fn code_end(analysis: &Analysis<'_>, instruction: &Instruction) -> Addr {
    let with_slot = 2 * u64::from(analysis.program.abi().slot_size());
    if instruction.slot == DelaySlot::None { instruction.end() } else { instruction.address + with_slot }
}

/// The first bytes of other routines that an instruction of this one, or its delay slot, reaches into. Both own them.
fn overhangs<'a>(analysis: &'a Analysis<'_>, id: RoutineId) -> impl Iterator<Item = Range<Addr>> + 'a {
    let routine = &analysis.routines[id];
    let graph = &routine.body.graph;
    graph.blocks().filter_map(move |block| {
        let (start, end) = (graph.last(block).address, code_end(analysis, graph.last(block)));
        routine.fragments.iter().find(|fragment| start < fragment.end && fragment.end < end)?;
        Some(analysis.routines.next_start(start + 1)?..end).filter(|shared| !shared.is_empty())
    })
}

fn is_stuck(body: &crate::analysis::Body, block: BlockId) -> bool {
    matches!(body.callee(block), Callee::Import(import) if !import.may_return())
}

/// Where the padding that starts at `start` ends.
fn padding_end(analysis: &Analysis<'_>, start: Addr, next_block: Option<Addr>) -> Addr {
    let Some(code) = analysis.program.code_around(start).filter(|code| !code.is_linkage) else { return start };
    if next_block == Some(start) {
        return start;
    }
    let limit = [next_block, analysis.routines.next_start(start)].into_iter().flatten().fold(code.range.end, Addr::min);
    let mut end = start;
    while end < limit
        && let Some(filler) = analysis.program.decode(end)
        && filler.traits.contains(Traits::PADDING)
        && filler.end() <= limit
        && analysis.survey.pointers_into(end..filler.end()).is_empty()
        && analysis.survey.transfers_into(end..filler.end()).is_empty()
    {
        end = filler.end();
    }
    end
}

impl Room {
    fn new(mut ranges: Vec<Range<Addr>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches { last.end.max(next.end) } else { last.end };
            touches
        });
        Self(ranges.into_iter().map(|range| (range.start, range.end)).collect())
    }

    fn has(&self, range: Range<Addr>) -> bool {
        self.0.range(..=range.start).next_back().is_some_and(|(_, &end)| range.end <= end)
    }

    fn remove(&mut self, range: Range<Addr>) {
        while let Some((&start, &end)) = self.0.range(..range.end).next_back().filter(|&(_, &end)| end > range.start) {
            self.0.remove(&start);
            let rests = [(start, range.start), (range.end, end)];
            self.0.extend(rests.into_iter().filter(|(start, end)| start < end));
        }
    }

    /// Takes `size` bytes that start within `reach` of `address`.
    fn take_near(&mut self, address: Addr, reach: u64, size: u64) -> Option<Addr> {
        let (lowest, highest) = (Addr(address.0.saturating_sub(reach)), address + reach);
        let nearby = self.0.range(..=highest).rev().take_while(|&(_, &end)| end > lowest);
        // The lowest, since sites come in the order of their addresses.
        let start =
            nearby.filter_map(|(&start, &end)| Some(start.max(lowest)).filter(|&at| at + size <= end)).last()?;
        self.remove(start..start + size);
        Some(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_taken_only_once_and_only_within_reach() {
        let mut room = Room::new(vec![Addr(10)..Addr(14), Addr(14)..Addr(22), Addr(200)..Addr(300)]);
        room.remove(Addr(11)..Addr(12));
        assert!(room.has(Addr(12)..Addr(22)) && !room.has(Addr(10)..Addr(12)));
        let taken: Vec<_> = std::iter::from_fn(|| room.take_near(Addr(100), 100, 5)).collect();
        assert_eq!(taken, [12, 17, 200].map(Addr));
    }
}
