//! What is decided about a routine before counters have their places.

use eelrs_map as map;
use eelrs_runtime::interface::trace_code::Codes;

use super::Options;
use super::calls::Calls;
use super::coverage::CoveragePlan;
use super::edges::EdgePlan;
use super::gotos::GotoPlan;
use super::paths::{Budget, PathPlan, Ranks, SelectedPath, Uses};
use super::weights::Weights;
use crate::analysis::{Dispatch, Loops};
use crate::edit::{BlockCopy, Routine};
use crate::{Error, Result};

/// The plan for one routine whose flow is counted.
pub(super) struct Plan {
    /// Its paths, which describe the graph even where they are not counted.
    pub(super) paths: PathPlan,
    pub(super) method: Method,
    pub(super) ranks: Ranks,
    pub(super) gotos: Option<GotoPlan>,
    /// Its blocks in the new code, unless they are as in the original.
    pub(super) copies: Option<Vec<BlockCopy>>,
    pub(super) weights: Weights,
    /// How many of its blocks the guide saw executed.
    pub(super) heat: u64,
}

pub(super) enum Method {
    Paths,
    Edges(EdgePlan),
    Coverage(CoveragePlan),
}

/// What the plans of all routines need of the state area.
#[derive(Default)]
pub(super) struct Demand {
    pub(super) counters: u64,
    pub(super) arrays: u64,
    pub(super) has_records: bool,
    pub(super) has_gotos: bool,
}

impl Plan {
    pub(super) fn new(
        routine: Routine<'_>,
        calls: &Calls<'_>,
        options: &Options,
        selected: &[&SelectedPath],
    ) -> Result<Self> {
        let (graph, loops) = (routine.graph(), Loops::of(routine.graph()));
        let (ranks, mut edges) = (Ranks::new(&loops), loops.weights(graph));
        let are_counts = options.guide.as_ref().is_some_and(|guide| guide.weigh(routine, &mut edges));
        let mut weights = Weights { edges, are_counts };
        let mut paths = PathPlan::new(routine, calls, &loops, &ranks, &weights, Uses::of(options));
        let (method, copies) = if options.select.is_some() {
            (Method::Paths, Some(paths.select(routine, selected, loops.order(), &mut weights).map_err(Error::BadEdit)?))
        } else if options.follows_paths() {
            let mut versions = paths.busiest(graph, &weights, &budget(routine, options, &weights));
            versions.extend(paths.without_room(graph, &weights));
            let is_rearranged = are_counts || !versions.is_empty();
            (Method::Paths, is_rearranged.then(|| paths.add_versions(routine, &versions, &mut weights)))
        } else if options.edges {
            (Method::Edges(EdgePlan::new(routine, calls, &weights, &ranks)), None)
        } else {
            (Method::Coverage(CoveragePlan::new(routine, calls, &loops, &ranks)), None)
        };
        let heat = options.guide.as_ref().map_or(0, |guide| guide.heat(routine));
        let counts_edges = (options.paths || options.edges) && options.select.is_none();
        let gotos = if counts_edges { GotoPlan::new(routine, &ranks) } else { None };
        Ok(Self { paths, method, ranks, gotos, copies, weights, heat })
    }

    /// Fills in what the map says about the routine's flow.
    pub(super) fn describe(self, routine: &mut map::Routine) {
        self.paths.describe(routine);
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
        _ if routine.dispatch() == Dispatch::Anywhere => Budget { size: 0, density: 0.0, share: 0.0 },
        Some(guide) if weights.are_counts => {
            Budget { size: 4 * routine.size() + 256, density: guide.total as f32 * 1e-7, share: 0.01 }
        }
        Some(_) => Budget { size: 0, density: 0.0, share: 0.0 },
        // Where addresses and constants take several instructions, a number costs so much that more bets pay.
        None if routine.abi().builds_addresses => Budget { size: routine.size() + 256, density: 0.001, share: 0.1 },
        // Without counts, only the way round inner loops is a safe bet.
        None => Budget { size: routine.size() / 4 + 64, density: 0.05, share: 0.3 },
    }
}

/// Numbers the ends of all routines in their order, and their counters and arrays with the busiest together.
pub(super) fn allocate(plans: &mut [Option<Plan>]) -> Demand {
    let mut plans: Vec<&mut Plan> = plans.iter_mut().flatten().collect();
    let mut codes = Codes::default();
    plans.iter_mut().fold(0, |first, plan| plan.paths.number_ends(first, &mut codes));
    plans.sort_by_key(|plan| std::cmp::Reverse(plan.heat));
    let mut demand = Demand::default();
    for plan in &mut plans {
        match &mut plan.method {
            Method::Paths => plan.paths.allocate(&mut demand),
            Method::Edges(plan) => demand.counters += plan.allocate(demand.counters as u32),
            Method::Coverage(plan) => demand.counters += plan.allocate(demand.counters as u32),
        }
    }
    // These come last, so that a reader can tell them from the others.
    for gotos in plans.iter_mut().filter_map(|plan| plan.gotos.as_mut()) {
        gotos.allocate(&mut demand);
    }
    demand
}
