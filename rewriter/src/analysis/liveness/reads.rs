//! What the instructions of the file are seen to read, within routines and across calls. No convention comes in here.

use std::ops::BitOr;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, Entrances};
use eelrs_arch::{Flow, Instruction, RegSet, Traits};

use super::scene::{Callers, Scene, Side, Summary, View};
use super::solver::{Backward, grow};
use crate::analysis::{Doubt, Program, RoutineFrames, RoutineId, RoutineMap, Routines};

/// What may become of the values in the registers, from some place until the routine returns.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Uses {
    /// An instruction of the file uses the value, with no write between.
    pub(super) read: RegSet,
    /// The value may matter in any way: it is saved, or gets as far as code that cannot be seen.
    pub(super) exposed: RegSet,
    /// The value may still be there at the return.
    pub(super) passed: RegSet,
}

impl BitOr for Uses {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self { read: self.read | other.read, exposed: self.exposed | other.exposed, passed: self.passed | other.passed }
    }
}

const AT_RETURN: Uses = Uses { read: RegSet::NONE, exposed: RegSet::NONE, passed: RegSet::ALL };

/// The reads of a whole program.
pub(super) struct Reads {
    /// For each routine, at its entries.
    at_entry: RoutineMap<Uses>,
    /// For each routine and block, on the edges that leave the block.
    at_ends: RoutineMap<Backward<Uses>>,
    /// What is left of those once nothing asks for more than [`Self::after_block`].
    after_blocks: RoutineMap<BlockMap<RegSet>>,
    /// For each routine, what some caller reads after it has returned.
    after_return: RoutineMap<RegSet>,
    /// What is read at the entry of some routine that a pointer may lead to.
    pub(super) by_unknown_callees: RegSet,
    /// What is read after some call whose callee is not known.
    pub(super) by_unknown_callers: RegSet,
    /// What is read at the entry of some routine that may be a handler of a threaded interpreter.
    pub(super) by_handlers: RegSet,
}

impl Reads {
    pub(super) fn new(
        program: &Program<'_>,
        routines: &Routines,
        scene: &Scene,
        blocks: &RoutineMap<BlockMap<Summary>>,
    ) -> Self {
        let mut reads = Self {
            at_entry: routines.map_of(Uses::default()),
            at_ends: routines.map_of(Backward::default()),
            after_blocks: RoutineMap::new(),
            after_return: routines.map_of(RegSet::NONE),
            by_unknown_callees: RegSet::NONE,
            by_unknown_callers: RegSet::NONE,
            by_handlers: RegSet::NONE,
        };
        // When each routine was last solved, and when that last brought news.
        let (mut time, mut solved_at, mut news_at) = (0, routines.map_of(0), routines.map_of(0));
        routines.settle_upwards(|id| {
            time += 1;
            let (view, last) = (scene.view(program, routines, id), std::mem::replace(&mut solved_at[id], time));
            let changed = view.known_calls().filter(|&(_, callee)| news_at[callee] >= last).map(|(block, _)| block);
            let is_news = reads.summarise(view, &blocks[id], changed);
            if is_news {
                news_at[id] = time;
            }
            is_news
        });

        let mut pointees: Vec<RoutineId> = routines.ids().collect();
        pointees.retain(|&id| scene.callers[id] != Callers::Known && is_code(&routines[id].body.doubt));
        for &id in &pointees {
            let read = reads.at_entry(id).read;
            reads.by_unknown_callees |= read;
            if !(read - reads.by_handlers).is_empty() && may_be_handler(scene.view(program, routines, id), routines) {
                reads.by_handlers |= read;
            }
        }

        // The second round adds nothing to `by_unknown_callers`, since all that it starts from is in there.
        routines.settle_downwards(|id, again| reads.tell_callees(scene.view(program, routines, id), again));
        for &id in &pointees {
            reads.after_return[id] |= reads.by_unknown_callers;
        }
        routines.settle_downwards(|id, again| reads.tell_callees(scene.view(program, routines, id), again));
        reads
    }

    pub(super) fn at_entry(&self, routine: RoutineId) -> Uses {
        self.at_entry[routine]
    }

    pub(super) fn after_return(&self, routine: RoutineId) -> RegSet {
        self.after_return[routine]
    }

    /// What the routine or a caller reads of the values that `block` ends with, or that its callee returns with.
    pub(super) fn after_block(&self, routine: RoutineId, block: BlockId) -> RegSet {
        self.after_blocks[routine][block]
    }

    fn read_after(&self, routine: RoutineId, uses: Uses) -> RegSet {
        uses.read | (uses.passed & self.after_return(routine))
    }

    /// Gives up [`Self::after_last`] for [`Self::after_block`], which takes a third of the memory.
    pub(super) fn condense(&mut self) {
        for (id, solution) in std::mem::take(&mut self.at_ends) {
            let after_blocks = solution.at_end.values().map(|&uses| self.read_after(id, uses)).collect();
            self.after_blocks.push(after_blocks);
        }
    }

    /// What the routine or a callee reads of the values that the last instruction of `block` leaves.
    pub(super) fn after_last(&self, view: View<'_>, block: BlockId) -> RegSet {
        self.through_call(view, block, view.called(block), self.at_ends[view.id].at_end[block]).read
    }

    /// Solves one routine, whose `changed` blocks have a callee with news. Returns whether it has news for its callers.
    fn summarise(
        &mut self,
        view: View<'_>,
        blocks: &BlockMap<Summary>,
        changed: impl Iterator<Item = BlockId>,
    ) -> bool {
        let graph = &view.body.graph;
        let mut at_entry = self.at_entry(view.id);
        let mut solution = std::mem::take(&mut self.at_ends[view.id]);
        let leaving = view.exits().iter().map(|&(edge, callee)| (edge, self.leaving(view, edge, callee)));
        solution.update(graph, leaving, !view.has_idle_labels(), changed, |block, at_end| {
            let after = self.through_call(view, block, view.called(block), at_end);
            let at_start = match blocks.get(block) {
                Some(summary) => after.before(summary),
                None => graph.instructions(block).iter().rfold(after, |after, it| before(view, it, after)),
            };
            if graph[block].entrances.contains(Entrances::CALL) {
                at_entry = at_entry | at_start;
            }
            at_start
        });
        self.at_ends[view.id] = solution;
        grow(&mut self.at_entry[view.id], at_entry)
    }

    fn leaving(&self, view: View<'_>, edge: EdgeId, callee: Option<Side>) -> Uses {
        let (graph, from) = (&view.body.graph, view.body.graph[edge].from);
        match (graph[edge].to, callee) {
            (Destination::Return, _) => AT_RETURN,
            (_, Some(callee)) => self.through_call(view, from, Some(callee), AT_RETURN),
            (Destination::Nowhere, _) if graph.last(from).flow != Flow::Trap => {
                Uses { exposed: view.abi().convention.preserved, ..Uses::default() }
            }
            _ => Uses { exposed: RegSet::ALL, ..Uses::default() },
        }
    }

    /// The uses as `block` goes to `callee`, given those `after` the return from there.
    fn through_call(&self, view: View<'_>, block: BlockId, callee: Option<Side>, after: Uses) -> Uses {
        let before = match callee {
            None | Some(Side::Kernel) => return after,
            Some(Side::Routine(id)) => {
                let callee = self.at_entry(id);
                Uses {
                    // Whether an unclaimed register is an argument shows in the routine that sets it.
                    read: (callee.read - view.abi().convention.unclaimed) | (after.read & callee.passed),
                    exposed: callee.exposed | (after.exposed & callee.passed),
                    passed: after.passed & callee.passed,
                }
            }
            Some(Side::CLibrary) => {
                Uses { exposed: !view.abi().convention.destroyed_by_c() | view.abi().convention.arguments, ..after }
            }
            Some(Side::Opaque(_) | Side::Unknown) => Uses { exposed: RegSet::ALL, ..after },
        };
        let hidden = view.hidden_from(callee, block);
        let merge = |before: RegSet, after: RegSet| (before - hidden) | (after & hidden);
        Uses {
            read: merge(before.read, after.read),
            exposed: merge(before.exposed, after.exposed),
            passed: merge(before.passed, after.passed),
        }
    }

    /// Tells the callees of a routine what is read after they return, and adds those to `again` for which it is news.
    fn tell_callees(&mut self, view: View<'_>, again: &mut Vec<RoutineId>) {
        for (block, _) in view.body.calls() {
            self.tell(view, view.called(block), self.read_after(view.id, self.at_ends[view.id].at_end[block]), again);
        }
        for &(_, callee) in view.exits() {
            self.tell(view, callee, self.after_return(view.id), again);
        }
    }

    fn tell(&mut self, view: View<'_>, callee: Option<Side>, read: RegSet, again: &mut Vec<RoutineId>) {
        match callee {
            Some(Side::Routine(id)) if grow(&mut self.after_return[id], read) => again.push(id),
            Some(Side::Unknown) if is_code(&view.body.doubt) => self.by_unknown_callers |= read,
            _ => {}
        }
    }
}

impl Uses {
    /// The uses before some code, if these are those after it.
    fn before(self, code: &Summary) -> Self {
        Self {
            read: (self.read - code.sets) | code.evident_reads,
            exposed: (self.exposed - code.kills) | code.reads,
            passed: self.passed - code.kills,
        }
    }
}

fn before(view: View<'_>, instruction: &Instruction, after: Uses) -> Uses {
    if instruction.traits.intersects(Traits::RENAMES) {
        let [read, exposed, passed] = [after.read, after.exposed, after.passed].map(|it| view.before(instruction, it));
        return Uses { read, exposed, passed };
    }
    let (evident_reads, sets) = (view.evident_reads(instruction), instruction.sets());
    after.before(&Summary { reads: instruction.reads, kills: instruction.kills, evident_reads, sets })
}

/// Whether a routine with this doubt is code, so that what it reads means something.
fn is_code(doubt: &Option<Doubt>) -> bool {
    !matches!(doubt, Some(Doubt::MayBeData | Doubt::Undecodable(_)))
}

/// In a threaded interpreter that is written in assembly, each handler may be a routine of its own. It starts within
/// the interpreter's frame, or ends in `jmp *(%r14,%rbp,8)`.
fn may_be_handler(view: View<'_>, routines: &Routines) -> bool {
    let (routine, body) = (&routines[view.id], view.body);
    let has_computed_jump = body.graph.blocks().any(|block| body.is_computed(block));
    let starts_in_frame =
        || RoutineFrames::of(view.program, routine).has_frame_at(routine.fragments[0].start) == Some(true);
    view.windows.own.is_empty() && (has_computed_jump || starts_in_frame())
}
