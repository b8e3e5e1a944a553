//! Signs that a graph lacks some of the places where control goes.
//!
//! Control that leaves the graph runs on in the original, uncounted. Few jumps come with a proof of their targets, so a
//! graph is trusted only if it accounts for all that is there: for the routine's code, and for the entries of its
//! tables.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, Destination, Graph};
use eelrs_arch::{Addr, Flow, Traits};
use rustc_hash::FxHashSet;

use super::labels::Coverage;
use super::{Surroundings, Switch};
use crate::analysis::discovery::plausible::Known;

/// How many entries that lead nowhere a table is taken to have in a row.
const LONGEST_HOLE: i64 = 16;
/// How many entries away from a table one is looked for that leads to code which nothing else leads to.
const FURTHEST_ENTRY: i64 = 256;
/// How many blocks may lie between a trap and the branch that goes round it.
const TRAP_DISTANCE: usize = 4;

impl<S: Surroundings> Coverage<'_, S> {
    /// The starts of what looks like code of the routine, but is neither in the graph nor known to be dead. Sorted.
    pub(super) fn unexplained_code(&self) -> Vec<Addr> {
        let mut starts = self.code_in(self.extents());
        // Compilers put traps where control cannot come.
        starts.retain(|&start| self.around.program().decode(start).is_some_and(|it| it.flow != Flow::Trap));
        starts.retain(|&start| !self.is_dead(start));
        starts
    }

    /// Whether such code speaks for a jump that leads to it. Where compilers fill delay slots, they leave dead pieces
    /// behind, which only jump back into the rest.
    pub(super) fn needs_a_jump(&self, start: Addr) -> bool {
        self.around.program().abi().delay_slot.is_none() || self.as_code(start).is_some_and(|code| code.ends)
    }

    /// Whether the code at `address`, which is not in the graph, comes after a call that never returns.
    pub(super) fn is_dead(&self, address: Addr) -> bool {
        self.dead.get_or_init(|| self.dead_code()).as_ref().is_none_or(|dead| dead.contains(&address))
    }

    /// `None` if dead code has an indirect jump, so that any code may be dead.
    fn dead_code(&self) -> Option<FxHashSet<Addr>> {
        let (program, graph) = (self.around.program(), self.graph);
        let stops = graph.edges().map(|edge| graph[edge]).filter(|edge| edge.to == Destination::Nowhere);
        let calls = stops.map(|edge| graph.last(edge.from)).filter(|last| last.flow.is_call());
        let mut pending: Vec<Addr> = calls.map(|call| call.end()).collect();
        let mut dead = FxHashSet::default();
        while let Some(address) = pending.pop() {
            if !self.outline.contains(address) || self.known(address) != Known::Nothing || !dead.insert(address) {
                continue;
            }
            let Some(instruction) = program.decode(address) else { continue };
            match instruction.flow {
                Flow::IndirectJump => return None,
                Flow::Return | Flow::Trap => {}
                Flow::Jump(target) => pending.push(target),
                Flow::Branch(target) => pending.extend([target, instruction.end()]),
                _ => pending.push(instruction.end()),
            }
        }
        Some(dead)
    }

    /// The place of what may be a further entry of the table of `switch`: after a hole, beyond a place that some
    /// number happens to name, or before its start. An entry for `unexplained` code counts from further away.
    pub(super) fn further_entry(&self, switch: &Switch, unexplained: &[Addr]) -> Option<Addr> {
        if switch.is_whole {
            return None;
        }
        let (Range { start, end }, size) = (switch.bytes(), i64::from(switch.format.size));
        let target =
            |place: Addr| switch.target_of(&self.around.program().image, place).filter(|_| !self.in_table(place));
        let next_object = self.around.survey().next_mention(end.offset(-1)).unwrap_or(Addr(u64::MAX));
        let after = (0..LONGEST_HOLE).map(|index| end.offset(index * size)).take_while(|&place| place <= next_object);
        let is_entry =
            |&place: &Addr| target(place).is_some_and(|it| self.is_case(it)) && !self.is_in_other_table(switch, place);
        let near = after.chain([start.offset(-size)]).find(is_entry);
        if near.is_some() || unexplained.is_empty() {
            return near;
        }
        let mut around =
            (0..FURTHEST_ENTRY).flat_map(|index| [end.offset(index * size), start.offset(-(index + 1) * size)]);
        around.find(|&place| target(place).is_some_and(|it| unexplained.binary_search(&it).is_ok()))
    }

    fn is_case(&self, target: Addr) -> bool {
        let is_new_code = || self.known(target) == Known::Nothing && self.around.survey().is_boundary(target);
        target != self.outline.entries[0]
            && self.outline.contains(target)
            && (self.graph.block_at(target).is_some()
                || is_new_code() && !self.is_padding(target) && self.as_code(target).is_some())
    }

    /// Whether `place` makes sense as an entry of a table like that of `switch`, which starts where code last names.
    fn is_in_other_table(&self, switch: &Switch, place: Addr) -> bool {
        let (image, survey) = (&self.around.program().image, self.around.survey());
        let Some(start) = survey.last_mention(place).filter(|&start| start != switch.table) else { return false };
        let is_own = survey.mentions_in(start..start + 1).iter().any(|mention| self.outline.contains(mention.from));
        if switch.format.addend != switch.table.0 as i64 {
            // Distances from a label of another routine cannot be checked.
            return self.outline.contains(Addr(switch.format.addend as u64))
                || is_own && switch.target_of(image, start).is_some_and(|first| self.outline.contains(first));
        }
        // Distances count from the start of their own table.
        let target = switch.target_of(image, place).map(|target| target + (start - switch.table));
        target.is_some_and(|target| survey.is_boundary(target) && (is_own || !self.outline.contains(target)))
    }

    /// The traps after which the routine has a way to go on, should a signal handler step over them.
    pub(super) fn passable_traps(&self) -> Vec<Addr> {
        let graph = self.graph;
        let is_dead_end = |&block: &BlockId| {
            graph.last(block).flow == Flow::Trap
                && graph.edges_from(block).all(|edge| graph[edge].to == Destination::Nowhere)
        };
        let mut traps = Vec::new();
        for block in graph.blocks().filter(is_dead_end).filter(|&block| self.goes_on_after(block)) {
            traps.push(graph.last(block).address);
            // The new code may have more. To find each in a round of its own would take quadratic time.
            let mut address = graph.last(block).end();
            while self.outline.contains(address)
                && self.known(address) == Known::Nothing
                && let Some(instruction) = self.around.program().decode(address)
            {
                address = instruction.end();
                match instruction.flow {
                    Flow::Trap if self.is_only_reached_by_trap(address) => traps.push(instruction.address),
                    Flow::Trap | Flow::Return | Flow::Jump(_) | Flow::IndirectJump => break,
                    _ => {}
                }
            }
        }
        traps
    }

    fn goes_on_after(&self, block: BlockId) -> bool {
        let (program, graph) = (self.around.program(), self.graph);
        let trap = graph.last(block);
        let follows_call = graph.instructions(block).len() == 1
            && graph.predecessors(block).any(|from| graph.last(from).flow.is_call());
        if trap.may_be_data() && follows_call {
            return false;
        }
        let mut next = trap.end();
        while self.outline.has_size
            && self.outline.contains(next)
            && self.known(next) == Known::Nothing
            && let Some(filler) = program.decode(next).filter(|it| it.traits.contains(Traits::NOP))
        {
            next = filler.end();
        }
        if self.outline.fragment_at(next) != self.outline.fragment_at(trap.address) {
            return false;
        }
        match graph.block_at(next) {
            Some(next) => is_bypassed(graph, block, next),
            None => self.is_only_reached_by_trap(next),
        }
    }

    /// Whether code starts at `next`, just after a trap, to which nothing else leads.
    fn is_only_reached_by_trap(&self, next: Addr) -> bool {
        let (program, survey) = (self.around.program(), self.around.survey());
        // Several traps in a row have a way on if the last has.
        let run = std::iter::successors(program.decode(next), |last| program.decode(last.end()));
        let first = run.take(TRAP_DISTANCE).find(|it| it.flow != Flow::Trap);
        first.is_some_and(|it| {
            self.outline.contains(it.address)
                && self.known(it.address) == Known::Nothing
                && !it.traits.contains(Traits::PADDING)
        }) && survey.pointers_to(next).is_empty()
            && survey.transfers_into(next..next + 1).is_empty()
            && !self.in_table(next)
            && !self.is_dead(next)
            && self.as_code(next).is_some()
    }
}

/// Whether a branch goes round `trap` to `next`. Compilers put any block after a trap that they know to be one, and an
/// edge to that could close a loop that is not there.
///
/// ```text
///     je 1f
///     ud2
/// 1:
/// ```
fn is_bypassed(graph: &Graph, trap: BlockId, next: BlockId) -> bool {
    let leads_to_next = |other: BlockId| {
        other == next || graph.edges_from(other).len() == 1 && graph.successors(other).any(|it| it == next)
    };
    let mut block = trap;
    for _ in 0..TRAP_DISTANCE {
        let Some(from) = graph.predecessors(block).find(|&from| from < block) else { return false };
        let is_branch = matches!(graph.last(from).flow, Flow::Branch(_));
        if is_branch && graph.successors(from).any(|other| other != block && leads_to_next(other)) {
            return true;
        }
        block = from;
    }
    false
}
