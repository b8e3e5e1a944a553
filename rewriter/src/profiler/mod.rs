//! The path and calling-context profiler, a client of the editing API.

mod calls;
mod contexts;
mod coverage;
mod custom;
mod edges;
mod gotos;
mod guards;
mod guide;
mod metrics;
mod order;
mod paths;
mod plan;
mod slots;
mod state;
mod tail_calls;
mod transfers;
mod weave;
mod weights;

use std::sync::atomic::{AtomicU64, Ordering};

use eelrs_arch::Addr;
use eelrs_map::{self as map, IDENTITY_OFFSET, ProgramMap};
use eelrs_runtime::interface::Config;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use self::calls::Calls;
pub use self::custom::{Custom, Splicing};
pub use self::guide::Guide;
pub use self::metrics::Metric;
pub use self::paths::SelectedPath;
use self::plan::Plan;
use self::state::State;
use self::tail_calls::JumpTargets;
use self::transfers::Imports;
use crate::Result;
use crate::analysis::{Doubt, RoutineId};
use crate::edit::{Added, Edits, Executable, Extras, Fate, Routine, Runtime, Selection, Spliced};

/// The reason that the map gives for a routine which the user did not ask for.
pub const NOT_SELECTED: &str = Doubt::NOT_SELECTED;

/// What to count, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Count paths.
    pub paths: bool,
    /// Count edges, if paths are not counted.
    pub edges: bool,
    /// Note which blocks run, if neither is counted.
    pub coverage: bool,
    /// An earlier run, which shows where probes cost most.
    pub guide: Option<Guide>,
    /// The only paths to count.
    pub select: Option<Vec<SelectedPath>>,
    /// Count calling contexts.
    pub contexts: bool,
    /// Count paths in each context. That needs both of those.
    pub context_paths: bool,
    /// Record the order of paths.
    pub trace: Option<Trace>,
    /// What to sum for each path and context.
    pub metrics: Vec<Metric>,
    /// Fill the replaced code with traps.
    pub trap_original: bool,
    /// Overwrite all that probes would be allowed to.
    pub poison: bool,
    /// Count atomically even where each thread could have counters of its own.
    pub shared_counters: bool,
}

/// How a trace is kept.
#[derive(Clone, Copy, Debug)]
pub struct Trace {
    /// The size of each thread's buffer: a power of two.
    pub bytes: u32,
    /// What the buffer has no more room for is written out, rather than forgotten.
    pub streams: bool,
}

impl Options {
    fn counts_flow(&self) -> bool {
        self.follows_paths() || self.edges || self.coverage
    }

    fn follows_paths(&self) -> bool {
        self.paths || self.trace.is_some()
    }

    /// Whether metrics stand still during probes. That takes a second reading at each, which time alone is not worth
    /// unless it is to be told for single paths.
    fn pauses(&self) -> bool {
        self.metrics.iter().any(|metric| metric.event.is_some() || self.follows_paths())
    }

    /// Whether the rewritten program writes a profile.
    pub fn counts_anything(&self) -> bool {
        self.counts_flow() || self.contexts
    }
}

/// The result of a rewrite.
pub struct Rewritten {
    /// The new file.
    pub bytes: Vec<u8>,
    /// What it counts. The file holds this too.
    pub map: ProgramMap,
    /// How many probes it has, the guards at its entries aside.
    pub probes: u64,
}

/// All that is settled before any probe is made.
struct Profiler<'e> {
    selection: &'e Selection<'e>,
    options: &'e Options,
    calls: Calls<'e>,
    state: State,
    jump_targets: JumpTargets,
    /// By routine.
    plans: Vec<Option<Plan>>,
}

/// Instruments the `wanted` routines. `progress` is told how many routines are done, of how many.
pub fn rewrite(
    executable: &Executable<'_>,
    options: &Options,
    wanted: &(dyn Fn(Routine<'_>) -> bool + Sync),
    progress: &(dyn Fn(u64, u64) + Sync),
) -> Result<Rewritten> {
    let runtime = options.counts_anything().then(|| Runtime::for_target(executable.abi())).transpose()?;
    let original = executable.hash();
    let mut selected: FxHashMap<Addr, Vec<&SelectedPath>> = FxHashMap::default();
    options.select.iter().flatten().for_each(|path| selected.entry(Addr(path.routine)).or_default().push(path));
    let has_work = |routine: Routine<'_>| {
        options.select.is_none() || options.contexts || selected.contains_key(&routine.address())
    };
    let mut selection = Selection::new(executable, |routine| match wanted(routine) && has_work(routine) {
        true => Fate::Moved,
        false if runtime.is_some() && guards::ends_process(routine) => Fate::Hooked,
        false => Fate::Left(Doubt::NotSelected),
    });
    loop {
        let profiler = Profiler::new(&selection, options, &selected, runtime.as_ref().map_or(1, Runtime::page_size))?;
        let doubts = match profiler.splice_all(progress) {
            Ok(code) => return profiler.finish(code, runtime.as_ref(), original),
            Err(doubts) => doubts,
        };
        selection.leave_alone(doubts);
    }
}

impl<'e> Profiler<'e> {
    fn new(
        selection: &'e Selection<'e>,
        options: &'e Options,
        selected: &FxHashMap<Addr, Vec<&SelectedPath>>,
        page_size: u32,
    ) -> Result<Self> {
        let calls = Calls::new(selection);
        let routines: Vec<Routine<'e>> = selection.executable().routines().collect();
        let plan = |routine: Routine<'e>| {
            let selected = selected.get(&routine.address()).map_or(&[][..], Vec::as_slice);
            let is_counted = options.counts_flow() && *selection.fate(routine.id()) == Fate::Moved;
            is_counted.then(|| Plan::new(routine, &calls, options, selected)).transpose()
        };
        // Collected in order first, so that the error does not depend on the threads.
        let plans: Vec<Result<Option<Plan>>> = routines.into_par_iter().map(plan).collect();
        let mut plans = plans.into_iter().collect::<Result<Vec<_>>>()?;
        let demand = plan::allocate(&mut plans);
        let state = State::new(selection, options, &demand, page_size)?;
        let jump_targets = if options.contexts { JumpTargets::new(selection) } else { JumpTargets::default() };
        Ok(Self { selection, options, calls, state, jump_targets, plans })
    }

    /// The new code of every routine that is copied, or else the routines that have to be left alone.
    fn splice_all(
        &self,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> std::result::Result<Vec<Spliced>, Vec<(RoutineId, Doubt)>> {
        let is_copied = |routine: &Routine<'_>| self.selection.fate(routine.id()).is_copied();
        let mut routines: Vec<Routine<'_>> = self.selection.executable().routines().filter(is_copied).collect();
        let plan = |routine: Routine<'_>| self.plans[routine.id().index()].as_ref();
        routines.sort_by_key(|&routine| std::cmp::Reverse(plan(routine).map_or(0, |plan| plan.heat)));
        let (done, total) = (AtomicU64::new(0), routines.len() as u64);
        let splice = |routine: Routine<'e>| {
            let copies = plan(routine).and_then(|plan| plan.copies.as_ref()).map(|copies| routine.copy_blocks(copies));
            let routine = copies.as_ref().map_or(routine, |copies| routine.with_copies(copies));
            let mut edits = if self.options.poison { routine.poisoned() } else { Edits::new(routine.graph()) };
            if self.options.counts_anything() {
                weave::add_edits(self, routine, &mut edits);
            }
            let spliced = self.selection.splice(routine, &edits, self.state.is_per_thread());
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
            spliced.map_or_else(|doubt| rayon::iter::Either::Right((routine.id(), doubt)), rayon::iter::Either::Left)
        };
        let (code, doubts): (Vec<_>, Vec<_>) = routines.into_par_iter().partition_map(splice);
        if doubts.is_empty() { Ok(code) } else { Err(doubts) }
    }

    fn finish(self, code: Vec<Spliced>, runtime: Option<&Runtime>, original: [u8; 16]) -> Result<Rewritten> {
        let Self { selection, options, state, plans, .. } = self;
        let mut imports = Imports::default();
        let describe = |(routine, plan): (Routine<'e>, Option<Plan>)| {
            let left_alone = match selection.fate(routine.id()) {
                Fate::Moved => None,
                Fate::Hooked => Some(NOT_SELECTED.to_owned()),
                Fate::Left(doubt) => Some(doubt.to_string()),
            };
            let (exports, transfers) = if left_alone.is_none() && options.counts_anything() {
                let ranks = plan.as_ref().map(|plan| &plan.ranks);
                (transfers::exports(routine), transfers::describe(routine, ranks, &mut imports))
            } else {
                Default::default()
            };
            let call_sites = transfers.iter().take_while(|_| options.contexts).map(|it| it.address).collect();
            let (name, address, size) = (routine.name().map(str::to_owned), routine.address().0, routine.size());
            let is_timed = options.contexts && !options.metrics.is_empty() && left_alone.is_none();
            let outside_callees = if is_timed { metrics::outside_callees(selection, routine) } else { Vec::new() };
            let mut described = map::Routine {
                name,
                address,
                size,
                left_alone,
                exports,
                transfers,
                call_sites,
                outside_callees,
                ..map::Routine::default()
            };
            plan.into_iter().for_each(|plan| plan.describe(&mut described));
            described
        };
        let routines = selection.executable().routines().zip(plans).map(describe).collect();
        let mut map = ProgramMap {
            original,
            paths: options.paths,
            selective: options.select.is_some(),
            edges: options.edges && !options.paths,
            coverage: options.coverage && !options.edges && !options.paths,
            contexts: options.contexts,
            context_paths: options.context_paths,
            trace: options.trace.is_some(),
            metrics: metrics::described(&options.metrics),
            site_bits: state.config.site_bits,
            has_transfers: true,
            imports: imports.into_names(),
            routines,
            ..ProgramMap::default()
        };
        let probes = code.iter().map(Spliced::snippets).sum();
        let runtime = runtime.map(|runtime| (runtime, state.config));
        let bytes = link(selection, code, &mut map, runtime, None, options.trap_original)?;
        Ok(Rewritten { probes, bytes, map })
    }
}

/// Completes `map`, and writes the file that holds it.
fn link(
    selection: &Selection<'_>,
    code: Vec<Spliced>,
    map: &mut ProgramMap,
    runtime: Option<(&Runtime, Config)>,
    added: Option<&Added<'_>>,
    trap_original: bool,
) -> Result<Vec<u8>> {
    let replaced = selection.replaced(trap_original).into_iter();
    map.replaced = replaced.map(|(address, bytes)| (address.0, bytes.to_vec())).collect();
    let mut description = map.encode();
    map.identity = xxh3_128(&description).to_le_bytes();
    description[IDENTITY_OFFSET..][..map.identity.len()].copy_from_slice(&map.identity);
    let extras = Extras {
        description: &description,
        runtime: runtime.map(|(runtime, config)| (runtime, Config { identity: map.identity, ..config })),
        start: runtime.and_then(|_| guards::start(selection.executable())),
        added,
        trap_original,
    };
    selection.link(code, &extras)
}
