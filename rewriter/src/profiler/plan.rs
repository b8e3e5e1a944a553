//! What is decided about a routine before counters have their places.

use eelrs_map as map;

use super::allocation::{Demand, Numbers};
use super::coverage::CoveragePlan;
use super::edges::EdgePlan;
use super::gotos::GotoPlan;
use super::paths::{Budget, PathPlan, Ranks, SelectedPath, Uses};
use super::weights::Weights;
use super::{Detail, Options};
use crate::analysis::{BlockCopy, Dispatch, Routine, RoutineFacts};
use crate::{Error, Result};

/// The plan for one routine whose flow is counted.
pub(crate) struct Plan {
    /// Its paths, which describe the graph even where they are not counted.
    pub(super) paths: PathPlan,
    pub(super) method: Method,
    pub(super) ranks: Ranks,
    pub(super) gotos: Option<GotoPlan>,
    /// Its blocks in the new code, unless they are as in the original.
    pub(crate) copies: Option<Vec<BlockCopy>>,
    pub(super) weights: Weights,
}

pub(super) enum Method {
    Paths,
    Edges(EdgePlan),
    Coverage(CoveragePlan),
}

impl Plan {
    pub(super) fn new(facts: &RoutineFacts<'_>, options: &Options, selected: &[&SelectedPath]) -> Result<Self> {
        let (routine, graph, loops) = (facts.routine, facts.routine.graph(), &facts.loops);
        let ranks = Ranks::new(loops);
        let mut edges = facts.weights();
        let are_counts = options.guide.as_ref().is_some_and(|guide| guide.weigh(routine, &mut edges));
        let mut weights = Weights { edges, are_counts };
        let mut paths = PathPlan::new(facts, &ranks, &weights, Uses::of(options));
        let (method, copies) = if options.select.is_some() {
            (Method::Paths, Some(paths.select(routine, selected, loops.order(), &mut weights).map_err(Error::BadEdit)?))
        } else if options.follows_paths() {
            let mut versions = paths.busiest(graph, &weights, &budget(routine, options, &weights));
            versions.extend(paths.without_room(graph, &weights));
            let is_rearranged = are_counts || !versions.is_empty();
            (Method::Paths, is_rearranged.then(|| paths.add_versions(routine, &versions, &mut weights)))
        } else if options.counts(Detail::Edges) {
            (Method::Edges(EdgePlan::new(facts, &weights, &ranks)), None)
        } else {
            (Method::Coverage(CoveragePlan::new(facts, &ranks)), None)
        };
        let counts_edges = options.counts(Detail::Edges) && options.select.is_none();
        let gotos = if counts_edges { GotoPlan::new(routine, &ranks) } else { None };
        Ok(Self { paths, method, ranks, gotos, copies, weights })
    }

    pub(super) fn demand(&self, options: &Options) -> Demand {
        let mut demand = match &self.method {
            Method::Paths => self.paths.demand(),
            Method::Edges(plan) => Demand { counters: plan.counters(), ..Demand::default() },
            Method::Coverage(plan) => Demand { counters: plan.counters(), ..Demand::default() },
        };
        demand.ends = self.paths.paths_to_ends().len() as u32;
        demand.goto_counters = self.gotos.as_ref().map_or(0, |gotos| gotos.counters() as u64);
        if options.trace.is_some() {
            demand.traced_paths = self.paths.paths_to_ends().collect();
            demand.names_ends = true;
        }
        demand
    }

    /// Whether it could ask for more records than there may be.
    pub(crate) fn has_many_paths(&self) -> bool {
        matches!(self.method, Method::Paths) && self.paths.has_many_records()
    }

    /// Gives it the numbers that its [demand](Self::demand) has got.
    pub(super) fn assign(&mut self, numbers: &Numbers) {
        match &mut self.method {
            Method::Paths => self.paths.assign(numbers),
            Method::Edges(plan) => plan.assign(numbers.counter),
            Method::Coverage(plan) => plan.assign(numbers.counter),
        }
        if let Some(gotos) = &mut self.gotos {
            gotos.assign(numbers);
        }
    }

    /// Fills in what the map says about the routine's flow.
    pub(super) fn describe(self, facts: &RoutineFacts<'_>, routine: &mut map::Routine) {
        self.paths.describe(facts, routine);
        routine.goto_counters = self.gotos.map(|gotos| gotos.first_counter);
        match self.method {
            Method::Paths => {}
            Method::Edges(plan) => routine.links = plan.links,
            Method::Coverage(plan) => routine.witnesses = plan.witnesses,
        }
    }
}

fn budget(routine: Routine<'_>, options: &Options, weights: &Weights) -> Budget {
    match &options.guide {
        _ if routine.dispatch() == Dispatch::Anywhere || routine.analysis.is_debuggable => {
            Budget { size: 0, density: 0.0, share: 0.0 }
        }
        Some(guide) if weights.are_counts => {
            Budget { size: 4 * routine.size() + 256, density: guide.total as f32 * 1e-7, share: 0.01 }
        }
        Some(_) => Budget { size: 0, density: 0.0, share: 0.0 },
        None => budget_by_guess(routine),
    }
}

/// Versions save instructions and cost room in the processor's caches, which a large program has filled already.
fn budget_by_guess(routine: Routine<'_>) -> Budget {
    let size = routine.size();
    match (routine.abi().tuning.has_costly_numbers, routine.analysis.has_large_code()) {
        (true, false) => Budget { size: 3 * size + 1024, density: 0.0003, share: 0.03 },
        (true, true) | (false, false) => Budget { size: size + 256, density: 0.001, share: 0.1 },
        // Only the way round inner loops is a safe bet.
        (false, true) => Budget { size: size / 4 + 64, density: 0.05, share: 0.3 },
    }
}
