//! Registers that hold nothing but what a library routine left in them.
//!
//! Nothing tells how many arguments a call has, so liveness takes every argument register to be read. That would keep
//! nearly all of them live nearly everywhere. But a register that has not been set since the last call out of the file
//! is no argument.

use eelrs_arch::graph::{BlockId, Destination};
use eelrs_arch::{Instruction, RegSet, Traits};
use rayon::prelude::*;

use super::{Callee, Library, Program, RoutineId, Routines};

pub(super) struct Garbage {
    /// For each routine and block, the registers that are garbage on every way to the end of its last instruction,
    /// before any callee has run.
    at_ends: Vec<Vec<RegSet>>,
    left: Vec<RegSet>,
}

struct Solver<'a> {
    program: &'a Program<'a>,
    routines: &'a Routines,
    /// What a routine that is known only by its address leaves.
    left_by_unknown: RegSet,
    /// What each routine leaves on some way back, and so cannot be counted on to keep or to return.
    left: Vec<RegSet>,
}

impl Garbage {
    pub(super) fn new(program: &Program<'_>, routines: &Routines) -> Self {
        let (abi, image) = (program.abi(), &program.image);
        // Swift returns values in more registers, and a TLS descriptor keeps them all.
        let has_other_conventions = image.has_tls_descriptors() || image.section("swift5_typeref").is_some();
        let left_by_unknown = if has_other_conventions { RegSet::NONE } else { abi.clobbered - abi.results };
        let left_by_unknown = left_by_unknown - abi.sometimes_preserved;
        let mut solver = Solver { program, routines, left_by_unknown, left: vec![RegSet::NONE; routines.len()] };
        routines.settle_upwards(|id| {
            let left = solver.left_by(id);
            left != std::mem::replace(&mut solver.left[id.index()], left)
        });
        Self { at_ends: routines.par_ids().map(|id| solver.solve(id, true)).collect(), left: solver.left }
    }

    pub(super) fn of(&self, routine: RoutineId) -> &[RegSet] {
        &self.at_ends[routine.index()]
    }

    /// What no caller can count on the routine to keep or to return.
    pub(super) fn left_by(&self, routine: RoutineId) -> RegSet {
        self.left[routine.index()]
    }
}

impl Solver<'_> {
    fn left_by_callee(&self, callee: Callee) -> RegSet {
        match callee {
            Callee::Routine(_) => self.routines.called(callee).map_or(RegSet::NONE, |id| self.left[id.index()]),
            Callee::Unknown | Callee::Import(Library::Foreign) => self.left_by_unknown,
            Callee::Import(Library::Hook) | Callee::System(_) => RegSet::NONE,
            Callee::Import(_) => self.program.abi().clobbered,
        }
    }

    fn left_by(&self, id: RoutineId) -> RegSet {
        let (body, mut left) = (&self.routines[id].body, RegSet::NONE);
        if body.is_opaque() || self.routines.callees(self.program, id).all(|it| self.left_by_callee(it).is_empty()) {
            return left;
        }
        let at_ends = self.solve(id, false);
        for edge in body.graph.edges() {
            let own = at_ends[body.graph[edge].from.index()];
            left |= match (body.graph[edge].to, body.tail_callee(self.program, edge)) {
                (Destination::Return, _) => own,
                // A computed jump may stay in the routine.
                (_, Some(Callee::Unknown)) if !body.labels.is_empty() => RegSet::NONE,
                (_, Some(callee)) => self.left_by_callee(callee),
                _ => RegSet::NONE,
            };
        }
        left
    }

    /// What is garbage at the end of each block, on every way there or else on some.
    fn solve(&self, id: RoutineId, on_every_way: bool) -> Vec<RegSet> {
        let (body, candidates) = (&self.routines[id].body, self.program.abi().clobbered);
        let graph = &body.graph;
        let written = |block| {
            let changes = |it: &Instruction| {
                if it.traits.intersects(Traits::RENAMES) { RegSet::ALL } else { it.writes }
            };
            graph.instructions(block).iter().fold(RegSet::NONE, |all, instruction| all | changes(instruction))
        };
        let written: Vec<RegSet> = graph.blocks().map(written).collect();
        let left = |block| graph.last(block).flow.is_call().then(|| self.left_by_callee(body.callee(block)));
        let left: Vec<RegSet> = graph.blocks().map(|block| left(block).unwrap_or_default()).collect();
        let start = if on_every_way { candidates } else { RegSet::NONE };
        let mut at_ends = vec![start; graph.len()];
        let (mut pending, mut is_pending): (Vec<BlockId>, _) =
            (graph.blocks().rev().collect(), vec![true; graph.len()]);
        while let Some(block) = pending.pop() {
            is_pending[block.index()] = false;
            let arriving = graph.predecessors(block).map(|from| match graph.last(from).flow.is_call() {
                // The callee may set any register that it does not leave as garbage.
                true => left[from.index()],
                false => at_ends[from.index()],
            });
            let entering = (!graph[block].entrances.is_empty()).then_some(RegSet::NONE);
            let at_start = arriving.chain(entering).fold(start, |a, b| if on_every_way { a & b } else { a | b });
            let at_end = at_start - written[block.index()];
            if at_end != std::mem::replace(&mut at_ends[block.index()], at_end) {
                pending.extend(
                    graph.successors(block).filter(|next| !std::mem::replace(&mut is_pending[next.index()], true)),
                );
            }
        }
        at_ends
    }
}
