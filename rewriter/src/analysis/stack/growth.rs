//! Frames that can grow by a word of the probes' own.
//!
//! The entry pushes its return address twice. The routine's code then finds the top of an ordinary frame, aligned as
//! before and with a return address in its place, and each way out takes the two words off again:
//!
//! ```text
//! arguments | return address | the added word | its copy | the routine's frame
//! ```
//!
//! Where calls leave the return address in a register, the two words lie right below the arguments.
//!
//! Only arguments on the stack are now further away. So the routine must have none, and none of its original code may
//! run, since that would not take the words off.

use std::ops::Range;
use std::sync::OnceLock;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, EdgeKind, Entrance, Entrances};
use eelrs_arch::{Abi, Addr, Effect, Expression, Flow, Instruction, Reg};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashSet;

use super::sharing::Sharing;
use super::usage::{self, Taken, Usage};
use crate::analysis::{
    Analysis, Body, Callee, Library, Program, Routine, RoutineFrames, RoutineId, RoutineMap, Routines,
};

/// More routines than this that all lead to each other are no recursion, but the bulk of a program.
const LARGEST_RECURSION: usize = 64;
/// A routine that may conceivably come to call itself grows by at most one part in this many.
const SHARE_OF_FRAME: i64 = 4;
/// Following the addresses that a routine takes may cost this many steps for each of its instructions.
const STEPS_PER_INSTRUCTION: usize = 16;

/// A word of a frame, as the code at some place finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameWord {
    pub(crate) base: Reg,
    pub(crate) offset: i32,
}

/// What growth gives a routine.
pub(crate) struct AddedWords {
    /// For each block that ends in a call, where the added word is there.
    pub(crate) at_calls: BlockMap<Option<FrameWord>>,
    /// Nothing reads the copy of the return address, so that it is a second such word.
    pub(crate) is_copy_free: bool,
}

impl AddedWords {
    /// How far the added word lies above the end of the original's frame, which may have the copy within it.
    pub(crate) fn above_frame(abi: &Abi) -> i64 {
        i64::from(abi.word) - abi.pushed_by_call()
    }
}

/// How often a routine can be on one stack, which bounds what its growth costs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recursion {
    Never,
    /// It can reach itself through pointers, or through a large tangle of calls. That is so for most of a large program.
    Conceivable,
    /// It calls itself, or is one of a few that call each other, so its depth may well be what fills the stack.
    Direct,
}

/// What growth needs to know of other routines. Each part is worked out when it is first asked for.
pub(super) struct Neighbours {
    recursion: OnceLock<RoutineMap<Recursion>>,
    /// For each routine, how many bytes above its return address it is seen to touch.
    reach: RoutineMap<OnceLock<i64>>,
}

impl Neighbours {
    pub(super) fn new(routines: &Routines) -> Self {
        Self { recursion: OnceLock::new(), reach: routines.map_of(OnceLock::new()) }
    }
}

impl Analysis<'_> {
    /// `None` if the frame cannot grow.
    pub(crate) fn added_words(&self, routine: Routine<'_>, frames: &RoutineFrames<'_>) -> Option<AddedWords> {
        let id = routine.id();
        let (program, body) = (&self.program, &self.routines[id].body);
        let growth = i64::from(program.abi().frame_growth?);
        // Debuggers and tracers find variables by their distance from the frame's end.
        let is_traced = routine.fragments().iter().any(|fragment| program.has_tracepoint_in(fragment));
        if (self.is_debuggable || is_traced) && !routine.has_switch() {
            return None;
        }
        let recursion = self.stacks.neighbours.recursion.get_or_init(|| find_recursion(routine))[id];
        if recursion == Recursion::Direct || !self.keeps_to_itself(id) || !frames.can_grow(growth, program.abi()) {
            return None;
        }
        let usage = Usage::of(program, body, frames)?;
        let pushed = program.abi().pushed_by_call();
        let size = pushed - usage.depths.first()?;
        // One that switches stacks has no other way to find its slots again.
        if recursion == Recursion::Conceivable && size < SHARE_OF_FRAME * growth && !routine.has_switch() {
            return None;
        }
        if !has_plain_ends(program, self.routines[id].fragments.as_slice(), body, frames)
            || may_reach_arguments(program, body, &usage)
        {
            return None;
        }

        // Whoever follows frame pointers finds a return address just above the saved one.
        let mut is_copy_free =
            usage.loaded.iter().all(|bytes| bytes.end <= 0) && usage.taken.iter().all(|taken| taken.offset < -pushed);
        let mut words = body.graph.block_map(None);
        for (block, callee) in body.calls().filter(|&(block, _)| body.graph.last(block).flow.is_routine_call()) {
            // Hooks such as `mcount` look into their caller's frame, and so may a routine that is written to match.
            let depth = -usage.at_ends[block];
            if depth == 0 || callee == Callee::Import(Library::Hook) || self.reach_of(callee) > depth {
                return None;
            }
            is_copy_free &= self.reach_of(callee) <= depth - pushed;
            words[block] = Some(word_at_call(program, body, block, frames, &usage)?);
        }
        Some(AddedWords { at_calls: words, is_copy_free })
    }

    /// Whether only the routine's new code uses its frame, and only from its one entry.
    fn keeps_to_itself(&self, id: RoutineId) -> bool {
        let (body, graph) = (&self.routines[id].body, &self.routines[id].body.graph);
        let has_label = graph.entered_by(Entrances::LABEL).any(|it| Entrance::Label.applies(graph[it].entrances));
        let strays = !body.foreign_pads.is_empty() || !body.foreign_cases.is_empty() || body.stray_jump.is_some();
        usage::is_all_seen(body)
            && !(has_label || strays || self.attributes[id].is_erratic)
            && body.handovers.is_empty()
            && body.switches.values().all(|switch| switch.is_whole)
            && !self.stacks.is_crowded[id]
            && self.stacks.red_zone_users[id].1 == Sharing::Nobody
    }

    fn reach_of(&self, callee: Callee) -> i64 {
        let Some(id) = self.routines.called(callee) else { return 0 };
        *self.stacks.neighbours.reach[id].get_or_init(|| {
            let (program, routine) = (&self.program, &self.routines[id]);
            let usage = Usage::of(program, &routine.body, &RoutineFrames::of(program, routine)).unwrap_or_default();
            let highest = usage.loaded.iter().chain(&usage.stored).map(|bytes| bytes.end).max();
            highest.unwrap_or(0) - program.abi().pushed_by_call()
        })
    }
}

/// For all routines of the file that `any` is in. A call that never returns is taken for no step of a recursion.
fn find_recursion(any: Routine<'_>) -> RoutineMap<Recursion> {
    let (analysis, routines) = (any.analysis, &any.analysis.routines);
    let node = |id: RoutineId| NodeIndex::new(id.index());
    let mut graph = DiGraph::<(), ()>::with_capacity(routines.len() + 1, 0);
    for _ in routines.ids() {
        graph.add_node(());
    }
    let mut call_pointers = Vec::new();
    for id in routines.ids() {
        let routine = any.other(id);
        let calls = routine.calls().filter(|&(block, _)| routine.graph().successors(block).next().is_some());
        for (block, callee) in calls.chain(routine.tail_calls().map(|(edge, it)| (routine.graph()[edge].from, it))) {
            let callee = routine.own_import(block).map_or(callee, |own| Callee::Routine(own.entry));
            match (routines.called(callee), callee) {
                (Some(callee), _) => _ = graph.add_edge(node(id), node(callee), ()),
                (_, Callee::Unknown | Callee::Import(Library::Foreign | Library::Catching)) => call_pointers.push(id),
                _ => {}
            }
        }
    }
    let direct = sizes_of_tangles(&graph);

    let pointers = graph.add_node(());
    graph.extend_with_edges(call_pointers.into_iter().map(|id| (node(id), pointers)));
    for id in routines.ids().filter(|&id| !analysis.survey.pointers_to(routines[id].fragments[0].start).is_empty()) {
        graph.add_edge(pointers, node(id), ());
    }
    let conceivable = sizes_of_tangles(&graph);

    let recursion = |id: RoutineId| match (direct[id.index()], conceivable[id.index()]) {
        (1..=LARGEST_RECURSION, _) => Recursion::Direct,
        (_, 1..) => Recursion::Conceivable,
        _ => Recursion::Never,
    };
    routines.ids().map(recursion).collect()
}

/// For each node, how many others are on ways from it back to it, with itself. One that leads straight to itself has 1.
fn sizes_of_tangles(graph: &DiGraph<(), ()>) -> Vec<usize> {
    let mut sizes = vec![0; graph.node_count()];
    for component in petgraph::algo::kosaraju_scc(graph) {
        for &node in &component {
            let is_own_callee = graph.contains_edge(node, node);
            sizes[node.index()] =
                if is_own_callee || component.len() == 1 { is_own_callee.into() } else { component.len() };
        }
    }
    sizes
}

/// Whether the words can be put on at the entry and taken off at each way out.
fn has_plain_ends(program: &Program<'_>, fragments: &[Range<Addr>], body: &Body, frames: &RoutineFrames<'_>) -> bool {
    let graph = &body.graph;
    let is_plain = |edge: EdgeId| {
        let edge = graph[edge];
        let last = graph.last(edge.from);
        match edge.to {
            Destination::Block(_) => true,
            // One that checks a signature goes by the stack pointer.
            Destination::Return => {
                frames.has_frame_at(last.address) == Some(false)
                    && (program.abi().pushed_by_call() > 0
                        || !last.reads.contains(program.abi().registers.stack_pointer))
            }
            Destination::Outside(_) | Destination::Computed => {
                let is_jump = matches!(last.flow, Flow::Jump(_) | Flow::Branch(_) | Flow::IndirectJump);
                is_jump
                    && edge.kind != EdgeKind::Case
                    && !last.reads.contains(program.abi().registers.stack_pointer)
                    && frames.has_frame_at(last.address) == Some(false)
            }
            // If a signal handler steps over a trap, the original takes over.
            Destination::Nowhere => {
                last.flow.is_routine_call() || !fragments.iter().any(|fragment| fragment.contains(&last.end()))
            }
        }
    };
    let entry = fragments[0].start;
    graph.entered_by(Entrances::CALL).all(|block| graph.address(block) == entry)
        && frames.table_at(entry).is_some_and(|table| table.row_at(entry) == table.first_row())
        && graph.edges().all(is_plain)
}

/// Whether the routine may touch what lies above its return address, or change that.
fn may_reach_arguments(program: &Program<'_>, body: &Body, usage: &Usage) -> bool {
    let mut steps = STEPS_PER_INSTRUCTION * body.graph.all_instructions().len();
    usage.loaded.iter().any(|bytes| bytes.end > program.abi().pushed_by_call())
        || usage.stored.iter().any(|bytes| bytes.end > 0)
        || usage.taken.iter().any(|&taken| stays_in_frame(program, body, taken, &mut steps).is_none())
}

/// Follows an address in the frame through the registers. `None` if it is used to get beyond the frame, as in
/// `mov %rsp, %rbp; ...; mov 16(%rbp), %rax`, or if that takes too many `steps`.
fn stays_in_frame(program: &Program<'_>, body: &Body, taken: Taken, steps: &mut usize) -> Option<()> {
    let (graph, abi) = (&body.graph, program.abi());
    let mut pending = vec![taken];
    // Each place is taken once. A pointer that a loop moves on stays within its array.
    let mut seen = FxHashSet::default();
    while let Some(Taken { block, index, register, offset }) = pending.pop() {
        if offset >= 0 {
            return None;
        }
        if !seen.insert((block, index, register)) {
            continue;
        }
        let mut is_held = true;
        for (index, instruction) in graph.instructions(block).iter().enumerate().skip(index) {
            *steps = steps.checked_sub(1)?;
            if instruction.reads.contains(register) {
                if !accesses_stay_in_frame(program, instruction, register, offset) {
                    return None;
                }
                for effect in program.effects(instruction) {
                    if let Effect::Assign(copy, Expression::Sum(sum)) = effect
                        && (sum.base == Some(register) || sum.index == Some(register))
                    {
                        let offset = offset.saturating_add(sum.offset);
                        pending.push(Taken { block, index: index + 1, register: copy, offset });
                    }
                }
            }
            let is_lost_in_call = instruction.flow.is_routine_call() && !abi.convention.preserved.contains(register);
            is_held = !instruction.kills.contains(register) && !is_lost_in_call;
            if !is_held {
                break;
            }
        }
        if is_held {
            pending.extend(graph.successors(block).map(|block| Taken { block, index: 0, register, offset }));
        }
    }
    Some(())
}

/// Whether `instruction`, which finds this `offset` from the return address in `register`, at most reads that address.
fn accesses_stay_in_frame(program: &Program<'_>, instruction: &Instruction, register: Reg, offset: i64) -> bool {
    program.isa.accesses(instruction, program.bytes(instruction)).iter().all(|access| {
        let Some(at) = access.at.filter(|at| at.base == Some(register) || at.index == Some(register)) else {
            return true;
        };
        let limit = if access.stores { 0 } else { program.abi().pushed_by_call() };
        offset.saturating_add(at.offset).saturating_add(access.size.max(1).into()) <= limit
    })
}

/// The added word is found from where the frame of the original ends, which the unwind table tells. `None` unless the code agrees
/// with the table, before the call that ends `block` and after it: a callee may pop its arguments.
fn word_at_call(
    program: &Program<'_>,
    body: &Body,
    block: BlockId,
    frames: &RoutineFrames<'_>,
    usage: &Usage,
) -> Option<FrameWord> {
    let (graph, abi) = (&body.graph, program.abi());
    let (base, offset) = frames.end_at(graph.last(block).address, abi)?;
    let holds = abi.pushed_by_call() - offset;
    let agrees = if base == abi.registers.stack_pointer {
        usage.at_ends[block] == holds
    } else {
        usage.taken.iter().any(|taken| (taken.register, taken.offset) == (base, holds))
    };
    let lasts = graph.successors(block).all(|next| frames.end_at(graph.address(next), abi) == Some((base, offset)));
    (agrees && lasts).then_some(FrameWord { base, offset: (offset + AddedWords::above_frame(abi)).try_into().ok()? })
}
