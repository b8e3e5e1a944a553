//! Which registers and flags hold a value that may still matter.
//!
//! A register is dead only where the file shows it to be. Compilers keep values in scratch registers around callees
//! that they can see, each language has a convention of its own, and hand-written code has none. So the C convention
//! is taken on trust only for the C library. Three passes go over the call graph:
//!
//! 1. [`reads`] finds what instructions are seen to read, in callees and after returns. Calls through pointers tie all
//!    the routines together that a pointer may lead to.
//! 2. [`contents`] finds what each routine destroys, and which values it may have meant for code that cannot be seen.
//! 3. This module solves liveness proper, in which such code reads all that it is offered.
//!
//! `rewrite --poison` tests the result by overwriting all that is dead.

mod contents;
mod extension;
mod reads;
mod scene;
mod solver;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId};
use eelrs_arch::{Flow, RegSet, Traits};

use self::contents::{Contents, Held};
pub use self::extension::Wish;
use self::reads::Reads;
use self::scene::{Callers, Scene, Side, Summary, View};
use self::solver::{Backward, grow};
use super::{Program, RoutineId, RoutineMap, Routines, Survey, Windows};

/// What the routines of a program know of each other.
pub(crate) struct Summaries {
    scene: Scene,
    reads: Reads,
    contents: Contents,
    /// The unclaimed registers that no routine sets for a callee.
    never_passed: RegSet,
    /// The temporaries in which a call through a pointer may pass something on.
    odd_arguments: RegSet,
    /// For each routine, what is live where its direct callers go on, unless it destroys that.
    after_direct_return: RoutineMap<RegSet>,
    /// By routine.
    solutions: RoutineMap<Solution>,
}

/// What is live in one routine.
#[derive(Clone, Default)]
struct Solution {
    /// By block.
    at_start: BlockMap<RegSet>,
    /// At the start of any label whose address is taken.
    at_labels: RegSet,
}

/// The liveness of one routine.
pub(crate) struct Liveness<'a> {
    view: View<'a>,
    summaries: &'a Summaries,
}

impl Summaries {
    pub(crate) fn new(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Self {
        let scene = Scene::new(program, survey, routines);
        let blocks = routines.par_map(|id| scene.view(program, routines, id).summaries());
        let mut reads = Reads::new(program, routines, &scene, &blocks);
        let contents = Contents::new(program, routines, &scene, &reads);
        reads.condense();
        let (abi, set_for_callees) = (program.abi(), contents.set_for_callees(routines));
        // The C library's `_mcount` reads even the assembler's register, but only other files set that.
        let never_passed = abi.convention.unclaimed - set_for_callees;
        // A callee may pass its argument on to another file unread. A general register is no sign of that, since
        // compilers drop the arguments of the last call with `pop %r10`.
        let forwarded = set_for_callees & abi.registers.spare;
        let odd_arguments = ((reads.by_unknown_callees | forwarded) & abi.convention.temporaries) - never_passed;
        let after_direct_return = routines.map_of(RegSet::NONE);
        let solutions = routines.map_of(Solution::default());
        let mut summaries =
            Self { scene, reads, contents, never_passed, odd_arguments, after_direct_return, solutions };
        let mut ends = routines.map_of(Backward::default());
        routines.settle_downwards(|id, again| {
            let mut solution = std::mem::take(&mut summaries.solutions[id]);
            let liveness = summaries.liveness(program, routines, id);
            liveness.solve(&blocks[id], &mut ends[id], &mut solution);
            for (callee, live) in liveness.demands(&ends[id].at_end) {
                if grow(&mut summaries.after_direct_return[callee], live) {
                    again.push(callee);
                }
            }
            summaries.solutions[id] = solution;
        });
        summaries
    }

    /// What callers may read once the routine has returned, beyond what it has written for them.
    pub(crate) fn after_return(&self, id: RoutineId) -> RegSet {
        let by_unknown_callers = match self.scene.callers[id] {
            Callers::Known => RegSet::NONE,
            Callers::Linked | Callers::Unknown => !self.contents.destroyed_by(id),
            Callers::Opaque => RegSet::ALL,
        };
        self.after_direct_return(id) | self.reads.after_return(id) | by_unknown_callers
    }

    pub(crate) fn after_direct_return(&self, id: RoutineId) -> RegSet {
        self.after_direct_return[id]
    }

    pub(crate) fn windows(&self, id: RoutineId) -> &Windows {
        &self.scene.windows[id]
    }

    pub(crate) fn liveness<'a>(
        &'a self,
        program: &'a Program<'a>,
        routines: &'a Routines,
        id: RoutineId,
    ) -> Liveness<'a> {
        Liveness { view: self.scene.view(program, routines, id), summaries: self }
    }
}

impl Liveness<'_> {
    pub(crate) fn at_start(&self, block: BlockId) -> RegSet {
        self.solution().at_start[block] | self.closed_window(self.view.windows.at_start(block))
    }

    /// What is live before each instruction of `block`, and last on the edges that leave it.
    pub(crate) fn within(&self, block: BlockId) -> Vec<RegSet> {
        let mut points = vec![RegSet::NONE; self.view.body.graph.span(block).len() + 1];
        self.fill(block, &mut points);
        points
    }

    /// Puts what is live [within](Self::within) `block` into `points`.
    pub(crate) fn fill(&self, block: BlockId, points: &mut [RegSet]) {
        let (view, graph) = (self.view, &self.view.body.graph);
        let instructions = graph.instructions(block);
        let at_end = graph.edges_from(block).fold(RegSet::NONE, |live, edge| live | self.beyond(edge));
        points[instructions.len()] = at_end;
        let mut live = self.through_call(block, view.called(block), at_end);
        for (point, instruction) in points.iter_mut().zip(instructions).rev() {
            live = view.before(instruction, live);
            *point = live;
        }

        let mut idle = self.idle_at_start(block);
        for (point, instruction) in points.iter_mut().zip(instructions) {
            *point -= idle;
            idle -= instruction.writes;
        }

        // A value that nothing reads may be for the handler of a fault, so it stays until it is overwritten.
        let mut unread = self.held(block).unread_at_start;
        for (index, instruction) in instructions.iter().enumerate() {
            points[index] |= unread;
            if instruction.traits.intersects(Traits::RENAMES) {
                unread &= view.abi().convention.temporaries;
            } else {
                let written = contents::unread_writes(view, instruction, points[index + 1]) & instruction.kills;
                unread = (unread - instruction.writes) | written;
            }
        }

        if !view.windows.own.is_empty() {
            for (live, open) in points.iter_mut().zip(view.windows.within(graph, block)) {
                *live |= self.closed_window(open);
            }
        }
    }

    pub(crate) fn on_edge(&self, edge: EdgeId) -> RegSet {
        self.beyond(edge) | self.closed_window(self.view.windows.at_end(self.view.body.graph[edge].from))
    }

    /// The registers of the routine's own window throughout `block`, unless its callee works on that window too.
    pub(crate) fn lasting(&self, block: BlockId) -> RegSet {
        self.view.windows.at_start(block) & self.view.hidden_from(self.view.called(block), block)
    }

    /// Wherever the routine's window may not be `open`, its registers are the caller's.
    fn closed_window(&self, open: RegSet) -> RegSet {
        self.view.windows.own - open
    }

    fn solution(&self) -> &Solution {
        &self.summaries.solutions[self.view.id]
    }

    fn held(&self, block: BlockId) -> Held {
        self.summaries.contents.held(self.view.id, block)
    }

    /// The temporaries whose value at the start of `block` is of no use, even if one that another way brings to the same
    /// return or call may be.
    fn idle_at_start(&self, block: BlockId) -> RegSet {
        let (view, summaries, reads) = (self.view, self.summaries, &self.summaries.reads);
        if view.callers() == Callers::Opaque || !view.body.handovers.is_empty() {
            return RegSet::NONE;
        }
        let mut read = self.through_call(block, view.called(block), reads.after_block(view.id, block));
        for instruction in view.body.graph.instructions(block).iter().rev() {
            read = view.before(instruction, read);
        }
        self.held(block).idle_at_start - read - summaries.odd_arguments - reads.by_handlers
    }

    fn beyond(&self, edge: EdgeId) -> RegSet {
        let graph = &self.view.body.graph;
        match graph[edge].target() {
            Some(block) => self.at_start(block),
            None if solver::may_reach_label(graph, edge) => self.leaving(edge) | self.solution().at_labels,
            None => self.leaving(edge),
        }
    }

    /// Brings what is live at the `ends` of its blocks, and the `solution`, up to date with what its callers read.
    fn solve(&self, blocks: &BlockMap<Summary>, ends: &mut Backward<RegSet>, solution: &mut Solution) {
        let (view, graph) = (self.view, &self.view.body.graph);
        if solution.at_start.is_empty() {
            solution.at_start = graph.block_map(RegSet::NONE);
        }
        let leaving = view.exits().iter().map(|&(edge, _)| (edge, self.leaving(edge)));
        ends.update(graph, leaving, true, std::iter::empty(), |block, at_end| {
            let after = self.through_call(block, view.called(block), at_end);
            let live = match blocks.get(block) {
                Some(summary) => (after - summary.kills) | summary.reads,
                None => graph.instructions(block).iter().rfold(after, |after, it| view.before(it, after)),
            };
            let live =
                if live.overlaps(self.held(block).idle_at_start) { live - self.idle_at_start(block) } else { live };
            let at_start = live | self.held(block).unread_at_start | self.closed_window(view.windows.at_start(block));
            solution.at_start[block] = at_start;
            at_start
        });
        solution.at_labels = ends.at_labels;
    }

    /// What the routine needs each of its callees to keep, given what is live at the ends of its blocks.
    fn demands(&self, at_ends: &BlockMap<RegSet>) -> Vec<(RoutineId, RegSet)> {
        let (view, graph) = (self.view, &self.view.body.graph);
        let mut demands = Vec::new();
        let mut demand =
            |block, callee, live| demands.push((callee, self.surviving(block, self.destroyed_by(callee), live)));
        for (block, callee) in view.known_calls() {
            demand(block, callee, at_ends[block]);
        }
        for &(edge, callee) in view.exits() {
            let (from, Some(Side::Routine(callee))) = (graph[edge].from, callee) else { continue };
            // With a return address that is made by hand, the callee returns to code that may read anything.
            let is_handed_over = view.body.handovers.contains_key(&graph.last(from).address);
            demand(from, callee, if is_handed_over { RegSet::ALL } else { self.after_tail_call(from) });
        }
        demands
    }

    fn destroyed_by(&self, callee: RoutineId) -> RegSet {
        self.summaries.contents.destroyed_by(callee)
    }

    /// What is live on an edge that leaves the routine, leaving aside its labels.
    fn leaving(&self, edge: EdgeId) -> RegSet {
        let (view, abi, graph) = (self.view, self.view.abi(), &self.view.body.graph);
        let from = graph[edge].from;
        let (held, own) = (self.held(from), view.windows.at_end(from));
        let unnamed = own & view.windows.unnamed;
        match (graph[edge].to, view.tail_called(edge)) {
            (Destination::Return, _) => self.at_return(held),
            (Destination::Computed, Some(callee)) if view.body.is_computed(from) => {
                // The jump may lead to another piece of the routine, which shares its window.
                self.through_call(from, Some(callee), self.after_tail_call(from)) | (abi.convention.preserved - unnamed)
            }
            (_, Some(callee)) => self.through_call(from, Some(callee), self.after_tail_call(from)),
            (Destination::Computed, None) => {
                let by_handlers = self.summaries.reads.by_handlers - self.summaries.never_passed;
                (by_handlers | abi.convention.preserved | held.unread) - unnamed
            }
            // A signal handler may look at the registers, or throw.
            _ if graph.last(from).flow == Flow::Trap => (held.offered | abi.convention.preserved) - unnamed,
            _ => abi.convention.preserved - own,
        }
    }

    /// What any caller may read, if the registers are as `held` at the return.
    fn at_return(&self, held: Held) -> RegSet {
        let (abi, reads, id) = (self.view.abi(), &self.summaries.reads, self.view.id);
        // A table of distances may hide a pointer to any routine.
        let usual =
            abi.convention.results | abi.convention.preserved | (reads.by_unknown_callers - abi.convention.temporaries);
        let assumed = (usual | self.summaries.after_direct_return(id)) - held.undefined;
        let by_unknown_callers = match self.view.callers() {
            Callers::Known => RegSet::NONE,
            Callers::Linked => held.offered - abi.convention.temporaries,
            Callers::Unknown => held.offered,
            Callers::Opaque => RegSet::ALL,
        };
        reads.after_return(id) | held.unread | assumed | by_unknown_callers
    }

    /// What any caller may read once the callee that `block` jumps to has returned to it.
    fn after_tail_call(&self, block: BlockId) -> RegSet {
        let (held, temporaries) = (self.held(block), self.view.abi().convention.temporaries);
        let offered = held.offered | !temporaries;
        self.at_return(Held { unread: held.unread & temporaries, offered, undefined: RegSet::NONE, ..held })
    }

    /// The part of what is live `after` the call at the end of `block` that is worth keeping from before it. Of what
    /// the callee may have `destroyed`, only that is which an instruction is seen to read.
    fn surviving(&self, block: BlockId, destroyed: RegSet, after: RegSet) -> RegSet {
        after - (destroyed - self.summaries.reads.after_block(self.view.id, block))
    }

    /// What is live as `block` goes to `callee`, if `after` is live at the return from there.
    fn through_call(&self, block: BlockId, callee: Option<Side>, after: RegSet) -> RegSet {
        if matches!(callee, None | Some(Side::Kernel)) {
            return after;
        }
        let (abi, reads, held) = (self.view.abi(), &self.summaries.reads, self.held(block));
        let for_unknown_callee = held.offered | self.summaries.odd_arguments;
        let live = match callee {
            None | Some(Side::Kernel) => return after,
            Some(Side::Routine(id)) => {
                let (uses, kept) = (reads.at_entry(id), self.surviving(block, self.destroyed_by(id), after));
                let read = uses.read - self.summaries.never_passed;
                read | (uses.exposed & (for_unknown_callee | kept)) | (uses.passed & kept) | held.unread
            }
            Some(Side::CLibrary) => {
                let passed = (!abi.convention.destroyed_by_c() | abi.convention.arguments) - held.undefined;
                passed | self.surviving(block, abi.convention.destroyed_by_c(), after) | held.unread
            }
            Some(Side::Unknown | Side::Opaque(None)) => for_unknown_callee | after,
            Some(Side::Opaque(Some(id))) => {
                (reads.at_entry(id).read - self.summaries.never_passed) | for_unknown_callee | after
            }
        };
        let hidden = self.view.hidden_from(callee, block);
        (live - hidden) | (after & hidden)
    }
}
