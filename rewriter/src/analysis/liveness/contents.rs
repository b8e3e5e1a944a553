//! What the registers hold, as far as that tells whether code which cannot be seen may have a use for it.
//!
//! Nothing says how many arguments an unknown callee takes, nor what an unknown caller expects back. So any register
//! may matter to them, but for two kinds. One holds only what the C library has left in it. The other is a temporary
//! that the routine destroys on some way back, which shows that its convention does not preserve it, and that holds
//! nothing which the routine may have put there for them.

use std::ops::BitOr;

use eelrs_arch::graph::{BlockId, BlockMap, Destination};
use eelrs_arch::{Flow, Instruction, RegSet, Traits};
use rustc_hash::FxHashMap;

use super::reads::Reads;
use super::scene::{Scene, Side, View};
use super::solver::{self, grow};
use crate::analysis::{Dispatch, Program, RoutineId, RoutineMap, Routines};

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
struct Leftovers {
    destroyed: RegSet,
    unread: RegSet,
}

/// What matters to unseen code at the two ends of a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Held {
    /// The values at its start that are meant for someone else.
    pub(super) unread_at_start: RegSet,
    /// The temporaries that the routine destroys, and that hold nothing of its own there.
    pub(super) idle_at_start: RegSet,
    /// The values that are meant for someone else once its last instruction has run, before any callee does.
    pub(super) unread: RegSet,
    /// The registers that may hold an argument, a result or a preserved value there.
    pub(super) offered: RegSet,
    /// The registers that hold nothing there.
    pub(super) undefined: RegSet,
}

/// The contents of the registers throughout a program.
pub(super) struct Contents {
    summaries: RoutineMap<Leftovers>,
    held: RoutineMap<HeldByBlock>,
}

/// Most blocks of a routine are alike in this.
struct HeldByBlock {
    kinds: Box<[Held]>,
    of_block: BlockMap<u32>,
}

struct Solver<'a> {
    view: View<'a>,
    /// By block.
    writes: &'a BlockMap<Writes>,
    /// The registers whose value at the entry the routine has a use for, so that it may hand them back.
    inputs: RegSet,
}

struct Solution {
    /// By block.
    at_starts: BlockMap<State>,
    /// The temporaries that the routine destroys, and so cannot be expected to keep.
    lendable: RegSet,
    leftovers: Leftovers,
}

impl Contents {
    pub(super) fn new(program: &Program<'_>, routines: &Routines, scene: &Scene, reads: &Reads) -> Self {
        let view = |id: RoutineId| scene.view(program, routines, id);
        let writes = routines.par_map(|id| writes_by_block(view(id), reads));
        let inputs = routines.par_map(|id| reads.at_entry(id).read | pushed(view(id)));
        let solver = |id: RoutineId| Solver { view: view(id), writes: &writes[id], inputs: inputs[id] };
        let mut summaries = routines.map_of(Leftovers::default());
        routines.settle_upwards(|id| {
            let found = solver(id).solve(&summaries).leftovers;
            let summary = &mut summaries[id];
            grow(&mut summary.destroyed, found.destroyed) | grow(&mut summary.unread, found.unread)
        });
        let held = routines.par_map(|id| solver(id).held(&summaries));
        Self { summaries, held }
    }

    pub(super) fn held(&self, routine: RoutineId, block: BlockId) -> Held {
        let held = &self.held[routine];
        held.kinds[held.of_block[block] as usize]
    }

    /// The registers that some routine sets for a callee which is not seen to read them.
    pub(super) fn set_for_callees(&self, routines: &Routines) -> RegSet {
        let mut set = RegSet::NONE;
        for id in routines.ids() {
            let body = &routines[id].body;
            let jumps = body.tail_calls().map(|(edge, _)| edge).filter(|_| body.dispatch == Dispatch::None);
            for block in body.calls().map(|(block, _)| block).chain(jumps.map(|edge| body.graph[edge].from)) {
                set |= self.held(id, block).unread;
            }
        }
        set
    }

    /// The temporaries that no convention of the routine's can have it preserve.
    pub(super) fn destroyed_by(&self, routine: RoutineId) -> RegSet {
        self.summaries[routine].destroyed
    }
}

impl Solver<'_> {
    /// `callees` has what each routine is known to leave so far.
    fn solve(&self, callees: &RoutineMap<Leftovers>) -> Solution {
        let (view, graph, abi) = (self.view, &self.view.body.graph, self.view.abi());
        let entering = State { meaningful: RegSet::ALL, ..State::default() };
        let through = |block, at_start| self.after_call(view.called(block), self.after_last(block, at_start), callees);
        let at_starts = solver::forward(graph, entering, through);

        let returning = self.returning(&at_starts, callees);
        // A routine that never returns has no caller to mind.
        let anywhere = || graph.blocks().map(|it| through(it, at_starts[it])).fold(entering, State::bitor);
        let lendable = (returning.unwrap_or_else(anywhere).destroyed - self.inputs) | abi.convention.unclaimed;
        let results = abi.convention.temporaries - abi.convention.unclaimed;
        let leftovers = returning.map(|it| Leftovers { destroyed: lendable, unread: it.unread & results });
        Solution { at_starts, lendable, leftovers: leftovers.unwrap_or_default() }
    }

    fn held(&self, callees: &RoutineMap<Leftovers>) -> HeldByBlock {
        let Solution { at_starts, lendable, .. } = self.solve(callees);
        let abi = self.view.abi();
        let lent = (lendable & abi.convention.temporaries) - abi.registers.flags;
        let held = |(block, at_start): (BlockId, &State)| {
            let at_last = self.after_last(block, *at_start);
            Held {
                unread_at_start: at_start.unread,
                idle_at_start: lent - at_start.fresh - at_start.unread,
                unread: at_last.unread,
                offered: (at_last.meaningful - lendable) | at_last.fresh | at_last.unread,
                undefined: !at_last.meaningful,
            }
        };
        let (mut kinds, mut numbers) = (Vec::new(), FxHashMap::default());
        let number = |held: Held| {
            *numbers.entry(held).or_insert_with(|| {
                kinds.push(held);
                kinds.len() as u32 - 1
            })
        };
        let of_block = at_starts.iter().map(held).map(number).collect();
        HeldByBlock { kinds: kinds.into(), of_block }
    }

    /// The state on any way back to the caller, if there is one.
    fn returning(&self, at_starts: &BlockMap<State>, callees: &RoutineMap<Leftovers>) -> Option<State> {
        let (view, graph) = (self.view, &self.view.body.graph);
        let mut returning = None;
        for &(edge, callee) in view.exits() {
            let from = graph[edge].from;
            let may_stay = view.body.dispatch != Dispatch::None && view.body.is_computed(from);
            if graph[edge].to == Destination::Return || callee.is_some() {
                let at_end = self.after_call(view.called(from), self.after_last(from, at_starts[from]), callees);
                let state = self.after_call(callee, at_end, callees);
                // If the jump stays in the routine, what is destroyed here may yet be restored.
                let state = if may_stay { State { destroyed: RegSet::NONE, ..state } } else { state };
                grow(returning.get_or_insert_default(), state);
            }
        }
        returning
    }

    #[inline]
    fn after_last(&self, block: BlockId, at_start: State) -> State {
        let (abi, Writes { all, unread }) = (self.view.abi(), self.writes[block]);
        let temporaries = all & abi.convention.temporaries;
        let mut state = State {
            meaningful: at_start.meaningful | all,
            fresh: at_start.fresh | (temporaries - abi.registers.flags),
            unread: (at_start.unread - all) | unread,
            destroyed: (at_start.destroyed - all) | (temporaries - unread),
        };
        if self.view.called(block) == Some(Side::Kernel) {
            state.fresh -= self.view.body.graph.last(block).kills;
        }
        state
    }

    #[inline]
    fn after_call(&self, callee: Option<Side>, before: State, callees: &RoutineMap<Leftovers>) -> State {
        let abi = self.view.abi();
        let left = match callee {
            None | Some(Side::Kernel) => return before,
            Some(Side::Routine(id)) => callees[id],
            Some(Side::CLibrary) => Leftovers { destroyed: abi.convention.destroyed_by_c(), unread: RegSet::NONE },
            Some(Side::Opaque(_) | Side::Unknown) => Leftovers::default(),
        };
        State {
            meaningful: !left.destroyed | left.unread,
            fresh: RegSet::NONE,
            // Outside the temporaries, what was unread has had its reader in the callee.
            unread: ((before.unread & abi.convention.temporaries) - left.destroyed) | left.unread,
            // The callee may be an epilogue that restores registers, as GCC's `jmp __sse_resms64x` does.
            destroyed: (before.destroyed - left.unread) | (left.destroyed & abi.convention.temporaries),
        }
    }
}

fn writes_by_block(view: View<'_>, reads: &Reads) -> BlockMap<Writes> {
    let (graph, abi) = (&view.body.graph, view.abi());
    let of_block = |block: BlockId| {
        let (mut writes, mut read) = (Writes::default(), reads.after_last(view, block));
        for instruction in graph.instructions(block).iter().rev() {
            if instruction.traits.intersects(Traits::RENAMES) {
                // What is in a window beyond here has another name.
                writes.all |= instruction.writes | !abi.convention.temporaries;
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
    let writes = instruction.writes - (abi.convention.unclaimed - instruction.kills);
    // Arithmetic sets the flags in passing. Only `stc` or a comparison sets them on purpose.
    let is_for_flags = (writes - abi.registers.flags).is_empty() && !instruction.traits.contains(Traits::STORES);
    match instruction.flow {
        Flow::SystemCall => RegSet::NONE,
        _ if is_for_flags && !writes.overlaps(read) => writes,
        _ => writes - abi.registers.flags - abi.registers.stack_pointer - read,
    }
}

/// The registers that the routine pushes before it writes them, in the order of its code.
fn pushed(view: View<'_>) -> RegSet {
    let (mut pushed, mut written) = (RegSet::NONE, RegSet::NONE);
    for instruction in view.body.graph.all_instructions() {
        if view.is_push(instruction) {
            pushed |= instruction.reads - written;
        }
        written |= instruction.writes;
    }
    pushed
}
