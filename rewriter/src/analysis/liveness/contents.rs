//! What the registers hold, as far as that tells whether code which cannot be seen may have a use for it.
//!
//! Nothing says how many arguments an unknown callee takes, nor what an unknown caller expects back. So any register
//! may matter to them, but for two kinds. One holds only what the C library has left in it. The other is a temporary
//! that the routine destroys on some way back, which shows that its convention does not preserve it, and that holds
//! nothing which the routine may have put there for them.

use std::ops::BitOr;

use eelrs_arch::graph::{BlockId, Destination};
use eelrs_arch::{Flow, Instruction, RegSet, Traits};
use rayon::prelude::*;

use super::reads::{self, Reads};
use super::scene::{Scene, Side, View};
use super::solver::{self, grow};
use crate::analysis::{Dispatch, Program, RoutineId, Routines};

/// What each register may hold at some place.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct State {
    /// Something other than what a callee has left behind without meaning.
    meaningful: RegSet,
    /// A temporary's value that the routine has written since its last call.
    fresh: RegSet,
    /// A value that nothing in the routine reads, and so is meant for someone else.
    unread: RegSet,
    /// A temporary's value that is neither the caller's nor meant for the caller.
    destroyed: RegSet,
}

impl BitOr for State {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self {
            meaningful: self.meaningful | other.meaningful,
            fresh: self.fresh | other.fresh,
            unread: self.unread | other.unread,
            destroyed: self.destroyed | other.destroyed,
        }
    }
}

/// What a block writes.
#[derive(Clone, Copy, Default)]
struct Writes {
    all: RegSet,
    /// Those whose last write nothing in the routine reads.
    unread: RegSet,
}

/// What a routine leaves in the temporaries, on some way back.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Summary {
    destroyed: RegSet,
    unread: RegSet,
}

/// What matters to unseen code at the two ends of a block.
#[derive(Clone, Copy)]
pub(super) struct Held {
    /// The values at its start that are meant for someone else.
    pub(super) unread_at_start: RegSet,
    /// The same once its last instruction has run, before any callee does.
    pub(super) unread: RegSet,
    /// The registers that may hold an argument, a result or a preserved value there.
    pub(super) offered: RegSet,
    /// The registers that hold nothing there.
    pub(super) garbage: RegSet,
}

/// The contents of the registers throughout a program.
pub(super) struct Contents {
    summaries: Vec<Summary>,
    /// By routine and block.
    held: Vec<Vec<Held>>,
}

struct Solver<'a> {
    view: View<'a>,
    summaries: &'a [Summary],
    /// By block.
    writes: &'a [Writes],
    /// The registers whose value at the entry the routine has a use for, so that it may hand them back.
    inputs: RegSet,
}

impl Contents {
    pub(super) fn new(program: &Program<'_>, routines: &Routines, scene: &Scene, reads: &Reads) -> Self {
        let view = |id: RoutineId| scene.view(program, routines, id);
        let writes: Vec<Vec<Writes>> = routines.par_ids().map(|id| writes_by_block(view(id), reads)).collect();
        let inputs: Vec<RegSet> = routines.par_ids().map(|id| reads.at_entry(id).read | pushed(view(id))).collect();
        let solve = |id: RoutineId, summaries: &[Summary]| {
            Solver { view: view(id), summaries, writes: &writes[id.index()], inputs: inputs[id.index()] }.solve()
        };

        let mut summaries = vec![Summary::default(); routines.len()];
        let mut held = vec![Vec::new(); routines.len()];
        routines.settle_upwards(|id| {
            let found;
            (found, held[id.index()]) = solve(id, &summaries);
            let summary = &mut summaries[id.index()];
            grow(&mut summary.destroyed, found.destroyed) | grow(&mut summary.unread, found.unread)
        });
        Self { summaries, held }
    }

    pub(super) fn held(&self, routine: RoutineId, block: BlockId) -> Held {
        self.held[routine.index()][block.index()]
    }

    /// The registers that some routine sets for a callee which is not seen to read them.
    pub(super) fn set_for_callees(&self, program: &Program<'_>, routines: &Routines) -> RegSet {
        let mut set = RegSet::NONE;
        for id in routines.ids() {
            let body = &routines[id].body;
            let jumps = body.graph.edges().filter(|&edge| body.tail_callee(program, edge).is_some());
            let jumps = jumps.filter(|_| body.dispatch == Dispatch::None);
            for block in body.calls().map(|(block, _)| block).chain(jumps.map(|edge| body.graph[edge].from)) {
                set |= self.held(id, block).unread;
            }
        }
        set
    }

    /// The temporaries that no convention of the routine's can have it preserve.
    pub(super) fn destroyed_by(&self, routine: RoutineId) -> RegSet {
        self.summaries[routine.index()].destroyed
    }
}

impl Solver<'_> {
    fn solve(&self) -> (Summary, Vec<Held>) {
        let (view, graph, abi) = (self.view, &self.view.body.graph, self.view.abi());
        let entering = State { meaningful: RegSet::ALL, ..State::default() };
        let through = |block, at_start| self.after_call(view.called(block), self.after_last(block, at_start));
        let at_starts = solver::forward(graph, entering, through);
        let at_lasts: Vec<State> = graph.blocks().map(|it| self.after_last(it, at_starts[it.index()])).collect();

        let returning = self.returning(&at_lasts);
        // A routine that never returns has no caller to mind.
        let anywhere = || graph.blocks().map(|it| through(it, at_starts[it.index()])).fold(entering, State::bitor);
        let lendable = (returning.unwrap_or_else(anywhere).destroyed - self.inputs) | abi.unclaimed;
        let held = |(at_start, at_last): (&State, &State)| Held {
            unread_at_start: at_start.unread,
            unread: at_last.unread,
            offered: (at_last.meaningful - lendable) | at_last.fresh | at_last.unread,
            garbage: !at_last.meaningful,
        };
        let results = abi.temporaries - abi.unclaimed;
        let summary = returning.map(|it| Summary { destroyed: lendable, unread: it.unread & results });
        (summary.unwrap_or_default(), at_starts.iter().zip(&at_lasts).map(held).collect())
    }

    /// The state on any way back to the caller, if there is one.
    fn returning(&self, at_lasts: &[State]) -> Option<State> {
        let (view, graph) = (self.view, &self.view.body.graph);
        let mut returning = None;
        for edge in graph.edges() {
            let from = graph[edge].from;
            let may_stay = view.body.is_computed(from) && view.body.dispatch != Dispatch::None;
            let callee = view.tail_called(edge);
            if graph[edge].to == Destination::Return || callee.is_some() {
                let state = self.after_call(callee, self.after_call(view.called(from), at_lasts[from.index()]));
                // If the jump stays in the routine, what is destroyed here may yet be restored.
                let state = if may_stay { State { destroyed: RegSet::NONE, ..state } } else { state };
                grow(returning.get_or_insert_default(), state);
            }
        }
        returning
    }

    fn after_last(&self, block: BlockId, at_start: State) -> State {
        let (abi, Writes { all, unread }) = (self.view.abi(), self.writes[block.index()]);
        let temporaries = all & abi.temporaries;
        let mut state = State {
            meaningful: at_start.meaningful | all,
            fresh: at_start.fresh | (temporaries - abi.flags),
            unread: (at_start.unread - all) | unread,
            destroyed: (at_start.destroyed - all) | (temporaries - unread),
        };
        let last = self.view.body.graph.last(block);
        if last.flow == Flow::SystemCall {
            state.fresh -= last.kills;
        }
        state
    }

    fn after_call(&self, callee: Option<Side>, before: State) -> State {
        let abi = self.view.abi();
        let left = match callee {
            None | Some(Side::Kernel) => return before,
            Some(Side::Routine(id)) => self.summaries[id.index()],
            Some(Side::CLibrary) => Summary { destroyed: abi.destroyed_by_c(), unread: RegSet::NONE },
            Some(Side::Opaque(_) | Side::Unknown) => Summary::default(),
        };
        State {
            meaningful: !left.destroyed | left.unread,
            fresh: RegSet::NONE,
            // Outside the temporaries, what was unread has had its reader in the callee.
            unread: ((before.unread & abi.temporaries) - left.destroyed) | left.unread,
            // The callee may be an epilogue that restores registers, as GCC's `jmp __sse_resms64x` does.
            destroyed: (before.destroyed - left.unread) | (left.destroyed & abi.temporaries),
        }
    }
}

fn writes_by_block(view: View<'_>, reads: &Reads) -> Vec<Writes> {
    let (graph, abi) = (&view.body.graph, view.abi());
    let of_block = |block: BlockId| {
        let (mut writes, mut read) = (Writes::default(), reads.after_last(view, block));
        for instruction in graph.instructions(block).iter().rev() {
            if instruction.traits.intersects(Traits::RENAMES) {
                // What is in a window beyond here has another name.
                writes.all |= instruction.writes | !abi.temporaries;
            } else {
                writes.unread |= unread_writes(view, instruction, read) - writes.all;
                writes.all |= instruction.writes;
            }
            read = view.before(instruction, read);
        }
        writes
    };
    graph.blocks().map(of_block).collect()
}

/// What `instruction` writes for someone else, if the routine goes on to `read` only these.
pub(super) fn unread_writes(view: View<'_>, instruction: &Instruction, read: RegSet) -> RegSet {
    let abi = view.abi();
    // A write that may or may not hit an unclaimed register, as to SPARC's `%f31`, is no sign that one is meant.
    let writes = instruction.writes - (abi.unclaimed - instruction.kills);
    // Arithmetic sets the flags in passing. Only `stc` or a comparison sets them on purpose.
    let is_for_flags = (writes - abi.flags).is_empty() && !instruction.traits.contains(Traits::STORES);
    match instruction.flow {
        Flow::SystemCall => RegSet::NONE,
        _ if is_for_flags && !writes.overlaps(read) => writes,
        _ => writes - abi.flags - abi.stack_pointer - read,
    }
}

/// The registers that the routine pushes before it writes them, in the order of its code.
fn pushed(view: View<'_>) -> RegSet {
    let (mut pushed, mut written) = (RegSet::NONE, RegSet::NONE);
    for instruction in view.body.graph.all_instructions() {
        if reads::is_push(view, instruction) {
            pushed |= instruction.reads - written;
        }
        written |= instruction.writes;
    }
    pushed
}
