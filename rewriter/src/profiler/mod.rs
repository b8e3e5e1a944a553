//! The path and calling-context profiler.
//!
//! It first makes a `plan` for each routine, and `allocation` numbers the counters of all. The driver then asks it for
//! one routine at a time: `weave` adds the probes, and `description` makes the routine's part of the map.

mod allocation;
mod around_calls;
mod cells;
mod contexts;
mod coverage;
mod description;
mod edges;
mod gotos;
mod graphs;
mod guide;
mod helpers;
mod leaves;
mod metrics;
mod options;
mod order;
mod paths;
mod plan;
mod tail_calls;
mod transfers;
mod weave;
mod weights;

use std::sync::Mutex;

use eelrs_map::ProgramMap;
use eelrs_runtime::interface::Config;
use rayon::prelude::*;

use self::allocation::Allocation;
pub(crate) use self::graphs::stored_graph;
pub use self::guide::Guide;
use self::leaves::Leaves;
pub use self::metrics::Metric;
use self::options::Selected;
pub use self::options::{Detail, Options, Trace};
pub use self::paths::SelectedPath;
pub(crate) use self::plan::Plan;
use self::tail_calls::JumpTargets;
use self::transfers::Imports;
use crate::Result;
use crate::analysis::{Doubt, Routine, RoutineFacts, RoutineId, RoutineMap, WaitingFacts};
use crate::probes::state::{Needs, State};
use crate::selection::{Selection, Treatment};
pub use description::modes;

/// The reason that the map gives for a routine which the user did not ask for.
pub const NOT_SELECTED: &str = Doubt::NOT_SELECTED;

/// A routine whose flow is counted, between its plan and its probes.
type Planned<'e> = Box<(WaitingFacts<'e>, Plan)>;

/// All that is settled before any probe is made.
pub(crate) struct Profiler<'e> {
    pub options: &'e Options,
    pub state: State,
    /// The program map, but for its routines.
    pub map: ProgramMap,
    selected: Selected<'e>,
    jump_targets: JumpTargets,
    leaves: Leaves,
    imports: Imports<'e>,
    allocation: Allocation,
    /// By routine. Each is taken by its task, so that plans make room for the objects as those are made.
    plans: RoutineMap<Mutex<Option<Planned<'e>>>>,
}

impl<'e> Profiler<'e> {
    pub fn new(
        selection: &Selection<'e>,
        options: &'e Options,
        selected: Selected<'e>,
        page_size: u32,
    ) -> Result<Self> {
        let routines: Vec<Routine<'e>> = selection.executable().routines().collect();
        let plan = |&routine: &Routine<'e>| {
            let is_counted = options.counts_flow() && *selection.treatment(routine.id()) == Treatment::Moved;
            is_counted.then(|| planned(routine, options, &selected)).transpose()
        };
        // Collected in order first, so that the error does not depend on the threads.
        let plans: Vec<Result<_>> = routines.par_iter().map(plan).collect();
        let plans: Vec<Option<Planned<'e>>> = plans.into_iter().collect::<Result<_>>()?;

        let demands = plans.iter().map(|planned| planned.as_ref().map(|planned| planned.1.demand(options)));
        let (allocation, needs) = Allocation::new(demands.collect(), |index| heat(options, routines[index]));
        let config = runtime_settings(options);
        // Marks cannot be lost in a race, and one copy is found without a thread's help.
        let only_marks = config.has(Config::MARKS) && !options.contexts && options.metrics.is_empty();
        let needs = Needs {
            node_bits: routines.par_iter().filter(|_| options.contexts).map(|&it| contexts::node_bits(it)).max(),
            counts_in_records: options.counts(Detail::PathsInContexts) || !options.metrics.is_empty(),
            keeps_numbers: options.follows_paths() && options.select.is_none(),
            is_shared: options.shared_counters || only_marks,
            config,
            ..needs
        };
        let state = State::new(selection, &needs, page_size)?;
        let imports = if options.counts_anything() { Imports::new(selection) } else { Imports::default() };
        Ok(Self {
            options,
            map: description::settings(options, &state, &imports),
            state,
            selected,
            jump_targets: if options.contexts { JumpTargets::new(selection) } else { JumpTargets::default() },
            leaves: Leaves::new(selection, options),
            imports,
            allocation,
            plans: plans.into_iter().map(Mutex::new).collect(),
        })
    }

    /// The facts of `routine` and, if its flow is counted, its plan with all its numbers.
    pub fn take_plan(&self, routine: Routine<'e>) -> (RoutineFacts<'e>, Option<Plan>) {
        let Some(numbers) = self.allocation.numbers(routine.id()) else { return (RoutineFacts::of(routine), None) };
        let waiting = self.plans[routine.id()].lock().expect("nothing panics with the lock").take();
        let again = || planned(routine, self.options, &self.selected).expect("the same plan was made before");
        let (facts, mut plan) = *waiting.unwrap_or_else(again);
        plan.assign(numbers);
        (facts.take_up(), Some(plan))
    }

    /// Forgets the routines that are no longer moved, and returns those whose probes change by that.
    pub fn drop_plans(&mut self, selection: &Selection<'_>) -> Vec<RoutineId> {
        let routines = &selection.executable().analysis.routines;
        self.allocation.retain(routines.ids(), |id| *selection.treatment(id) == Treatment::Moved)
    }

    /// How many of the blocks of `routine` the guide saw executed.
    pub fn heat(&self, routine: Routine<'_>) -> u64 {
        if self.allocation.numbers(routine.id()).is_some() { heat(self.options, routine) } else { 0 }
    }
}

fn planned<'e>(routine: Routine<'e>, options: &Options, selected: &Selected<'_>) -> Result<Planned<'e>> {
    let facts = RoutineFacts::of(routine);
    let plan = Plan::new(&facts, options, selected.get(&routine.address()).map_or(&[], Vec::as_slice))?;
    Ok(Box::new((facts.put_aside(), plan)))
}

fn heat(options: &Options, routine: Routine<'_>) -> u64 {
    options.guide.as_ref().map_or(0, |guide| guide.heat(routine))
}

/// What the runtime has to know of metrics and traces.
fn runtime_settings(options: &Options) -> Config {
    let (channels, events) = metrics::channels(&options.metrics);
    let mut config = Config { channels, events, ..Config::default() };
    if let Some(trace) = options.trace {
        config.trace_words = trace.bytes / 4;
        config.flags |= if trace.streams { Config::STREAM } else { 0 };
    }
    if options.counts_flow() && !options.counts(Detail::Edges) && !options.follows_paths() {
        config.flags |= Config::MARKS;
    }
    if options.pauses() {
        config.flags |= Config::PAUSES;
    }
    if options.has_laps() {
        config.flags |= Config::LAPS;
    }
    config
}
