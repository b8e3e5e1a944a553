//! What the program map says of the rewrite and of each routine.

use eelrs_map::{self as map, EncodedRoutine, ProgramMap};

use super::plan::Plan;
use super::transfers::{self, Imports};
use super::{Detail, NOT_SELECTED, Options, Profiler, metrics};
use crate::analysis::{Routine, RoutineFacts};
use crate::probes::state::State;
use crate::selection::{Selection, Treatment};

/// The map without its routines.
pub(super) fn settings(options: &Options, state: &State, imports: &Imports<'_>) -> ProgramMap {
    let site_bits = if options.contexts { state.site_bits() } else { 0 };
    ProgramMap { site_bits, has_transfers: true, imports: imports.names(), ..modes(options) }
}

/// What every map that is made with these `options` says is counted.
pub fn modes(options: &Options) -> ProgramMap {
    ProgramMap {
        paths: options.counts(Detail::Paths),
        selective: options.select.is_some(),
        edges: options.flow == Some(Detail::Edges),
        coverage: options.flow == Some(Detail::Blocks),
        contexts: options.contexts,
        context_paths: options.counts(Detail::PathsInContexts),
        trace: options.trace.is_some(),
        metrics: metrics::described(&options.metrics),
        ..ProgramMap::default()
    }
}

impl Profiler<'_> {
    /// What the map says of every routine, instrumented or not.
    pub fn outline(&self, selection: &Selection<'_>, routine: Routine<'_>) -> map::Routine {
        let left_alone = match selection.treatment(routine.id()) {
            Treatment::Moved => None,
            Treatment::Hooked => Some(NOT_SELECTED.to_owned()),
            Treatment::Left(doubt) => Some(doubt.to_string()),
        };
        map::Routine {
            name: routine.name().map(str::to_owned),
            address: routine.address().0,
            size: routine.size(),
            left_alone,
            ..map::Routine::default()
        }
    }

    /// All that it says of one that is copied.
    pub fn describe(&self, selection: &Selection<'_>, facts: &RoutineFacts<'_>, plan: Option<Plan>) -> map::Routine {
        let (routine, options) = (facts.routine, self.options);
        let mut described = self.outline(selection, routine);
        if described.left_alone.is_some() || !options.counts_anything() {
            return described;
        }
        described.exports = transfers::exports(routine);
        described.transfers = transfers::describe(routine, plan.as_ref().map(|plan| &plan.ranks), &self.imports);
        if options.contexts && !options.metrics.is_empty() {
            described.outside_callees = metrics::outside_callees(selection, routine);
        }
        if let Some(plan) = plan {
            plan.describe(facts, &mut described);
        }
        described
    }

    /// The stored form of what is `described` of `routine`.
    pub fn encode(&self, routine: Routine<'_>, described: &map::Routine) -> EncodedRoutine {
        self.map.encode_routine(described, routine.previous().map_or(0, |previous| previous.address().0))
    }
}
