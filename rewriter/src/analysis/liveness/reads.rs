//! What the instructions of the file are seen to read, within routines and across calls. No convention comes in here.

use std::ops::BitOr;

use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrances};
use eelrs_arch::{Flow, Instruction, RegSet, Traits};

use super::scene::{Callers, Scene, Side, View};
use super::solver::{self, grow};
use crate::analysis::{Doubt, Program, RoutineFrames, RoutineId, Routines};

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
    at_entry: Vec<Uses>,
    /// For each routine and block, on the edges that leave the block.
    at_ends: Vec<Vec<Uses>>,
    /// For each routine, what some caller reads after it has returned.
    after_return: Vec<RegSet>,
    /// What is read at the entry of some routine that a pointer may lead to.
    pub(super) by_unknown_callees: RegSet,
    /// What is read after some call whose callee is not known.
    pub(super) by_unknown_callers: RegSet,
    /// What is read at the entry of some routine that may be a handler of a threaded interpreter.
    pub(super) by_handlers: RegSet,
}

impl Reads {
    pub(super) fn new(program: &Program<'_>, routines: &Routines, scene: &Scene) -> Self {
        let mut reads = Self {
            at_entry: vec![Uses::default(); routines.len()],
            at_ends: vec![Vec::new(); routines.len()],
            after_return: vec![RegSet::NONE; routines.len()],
            by_unknown_callees: RegSet::NONE,
            by_unknown_callers: RegSet::NONE,
            by_handlers: RegSet::NONE,
        };
        routines.settle_upwards(|id| reads.summarise(scene.view(program, routines, id)));

        let mut pointees: Vec<RoutineId> = routines.ids().collect();
        pointees.retain(|id| scene.callers[id.index()] != Callers::Known && is_code(&routines[*id].body.doubt));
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
            reads.after_return[id.index()] |= reads.by_unknown_callers;
        }
        routines.settle_downwards(|id, again| reads.tell_callees(scene.view(program, routines, id), again));
        reads
    }

    pub(super) fn at_entry(&self, routine: RoutineId) -> Uses {
        self.at_entry[routine.index()]
    }

    pub(super) fn after_return(&self, routine: RoutineId) -> RegSet {
        self.after_return[routine.index()]
    }

    /// What the routine or a caller reads of the values that `block` ends with, or that its callee returns with.
    pub(super) fn after_block(&self, routine: RoutineId, block: BlockId) -> RegSet {
        let uses = self.at_ends[routine.index()][block.index()];
        uses.read | (uses.passed & self.after_return(routine))
    }

    /// What the routine or a callee reads of the values that the last instruction of `block` leaves.
    pub(super) fn after_last(&self, view: View<'_>, block: BlockId) -> RegSet {
        self.through_call(view, block, view.called(block), self.at_ends[view.id.index()][block.index()]).read
    }

    /// Solves one routine, and returns whether that is news to its callers.
    fn summarise(&mut self, view: View<'_>) -> bool {
        let graph = &view.body.graph;
        let through = |block: BlockId, at_end: Uses| {
            let mut uses = self.through_call(view, block, view.called(block), at_end);
            for instruction in graph.instructions(block).iter().rev() {
                uses = before(view, instruction, uses);
            }
            uses
        };
        let (solution, at_ends) = solver::backward(graph, |edge| self.leaving(view, edge), through);
        self.at_ends[view.id.index()] = at_ends;
        let mut is_news = false;
        for entry in graph.entered_by(Entrances::CALL) {
            is_news |= grow(&mut self.at_entry[view.id.index()], solution.at_start[entry.index()]);
        }
        is_news
    }

    fn leaving(&self, view: View<'_>, edge: EdgeId) -> Uses {
        let (graph, from) = (&view.body.graph, view.body.graph[edge].from);
        match (graph[edge].to, view.tail_called(edge)) {
            (Destination::Return, _) => AT_RETURN,
            (_, Some(callee)) => self.through_call(view, from, Some(callee), AT_RETURN),
            (Destination::Nowhere, _) if graph.last(from).flow != Flow::Trap => {
                Uses { exposed: view.abi().preserved, ..Uses::default() }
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
                    read: (callee.read - view.abi().unclaimed) | (after.read & callee.passed),
                    exposed: callee.exposed | (after.exposed & callee.passed),
                    passed: after.passed & callee.passed,
                }
            }
            Some(Side::CLibrary) => Uses { exposed: !view.abi().destroyed_by_c() | view.abi().arguments, ..after },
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
        let graph = &view.body.graph;
        for edge in graph.edges() {
            let from = graph[edge].from;
            let calls = [
                (view.called(from), self.after_block(view.id, from)),
                (view.tail_called(edge), self.after_return(view.id)),
            ];
            for (callee, read) in calls {
                match callee {
                    Some(Side::Routine(id)) if grow(&mut self.after_return[id.index()], read) => again.push(id),
                    Some(Side::Unknown) if is_code(&view.body.doubt) => self.by_unknown_callers |= read,
                    _ => {}
                }
            }
        }
    }
}

fn before(view: View<'_>, instruction: &Instruction, after: Uses) -> Uses {
    if instruction.traits.intersects(Traits::RENAMES) {
        let [read, exposed, passed] = [after.read, after.exposed, after.passed].map(|it| view.before(instruction, it));
        return Uses { read, exposed, passed };
    }
    Uses {
        read: (after.read - instruction.sets()) | evident_reads(view, instruction),
        exposed: (after.exposed - instruction.kills) | instruction.reads,
        passed: after.passed - instruction.kills,
    }
}

/// The registers in which `instruction` shows that it expects something.
fn evident_reads(view: View<'_>, instruction: &Instruction) -> RegSet {
    let says_nothing = instruction.traits.contains(Traits::TRAPS) || is_push(view, instruction);
    if says_nothing { RegSet::NONE } else { instruction.reads }
}

/// Compilers push any register at all to move the stack pointer, as in `push %r11; push $7; call f`.
pub(super) fn is_push(view: View<'_>, instruction: &Instruction) -> bool {
    instruction.flow == Flow::Next
        && instruction.traits & (Traits::LOADS | Traits::STORES) == Traits::STORES
        && instruction.writes.contains(view.abi().stack_pointer)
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
