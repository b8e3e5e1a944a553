//! The routines whose callers can count them.
//!
//! A *leaf* is never the current context, so all that a call of one needs is a count. A busy call site makes that itself,
//! from its own child slot, and enters the leaf past its probe. The cell then need not go through memory.

use eelrs_arch::Flow;
use eelrs_arch::graph::{BlockId, Entrances};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::contexts;
use super::{Detail, Options};
use crate::analysis::{Callee, Loops, Routine, RoutineId};
use crate::edit::Edits;
use crate::selection::{Selection, Treatment};

/// A call site is busy if it is thought to run this often in one call of its routine. Others are better short.
pub(super) const BUSY: f32 = 0.1;

#[derive(Default)]
pub(super) struct Leaves(FxHashSet<RoutineId>);

impl Leaves {
    pub(super) fn new(selection: &Selection<'_>, options: &Options) -> Self {
        let executable = selection.executable();
        // The meter has to hear of each entry, and a debugger steps only into code that has lines.
        let needs_entries = !options.metrics.is_empty() || executable.analysis.is_debuggable;
        if !options.contexts || options.counts(Detail::PathsInContexts) || needs_entries {
            return Self::default();
        }
        let is_moved = |routine: &Routine<'_>| *selection.treatment(routine.id()) == Treatment::Moved;
        let moved: Vec<Routine<'_>> = executable.routines().filter(is_moved).collect();
        Self(moved.into_par_iter().filter(|&routine| is_leaf(routine)).map(|routine| routine.id()).collect())
    }

    pub(super) fn includes(&self, routine: Routine<'_>) -> bool {
        self.0.contains(&routine.id())
    }

    /// The leaf that `block` ends by calling, if the new code goes straight there.
    pub(super) fn called_by(
        &self,
        selection: &Selection<'_>,
        routine: Routine<'_>,
        block: BlockId,
        edits: &Edits<'_>,
    ) -> Option<RoutineId> {
        let entry = match (edits.bound_calls.get(&block), routine.graph().last(block).flow) {
            (Some(bound), _) => bound.import.entry,
            (None, Flow::Call(entry)) if routine.callee(block) == Some(Callee::Routine(entry)) => entry,
            _ => return None,
        };
        selection.moved(Callee::Routine(entry)).filter(|&callee| self.includes(callee)).map(Routine::id)
    }
}

fn is_leaf(routine: Routine<'_>) -> bool {
    let graph = routine.graph();
    !contexts::has_sites(routine)
        && graph.entered_by(Entrances::CALL).count() == 1
        && !contexts::descends(routine, &Loops::of(graph), &routine.frames())
}
