//! The path and calling-context profiler, a client of the editing API.

mod calls;
mod contexts;
mod guards;
mod paths;
mod slots;
mod state;
mod weave;

use std::sync::atomic::{AtomicU64, Ordering};

use eelrs_profile::map::{self, IDENTITY_OFFSET, ProgramMap};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use self::calls::Calls;
use self::paths::PathPlan;
use self::state::State;
use crate::Result;
use crate::analysis::{Doubt, RoutineId};
use crate::edit::{Edits, Executable, Extras, Fate, Routine, Runtime, Selection, Spliced};

/// The reason that the map gives for a routine which the user did not ask for.
pub const NOT_SELECTED: &str = Doubt::NOT_SELECTED;

/// What to count, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Count paths.
    pub paths: bool,
    /// Count calling contexts.
    pub contexts: bool,
    /// Fill the replaced code with traps.
    pub trap_original: bool,
    /// Count atomically even where each thread could have counters of its own.
    pub shared_counters: bool,
}

impl Options {
    fn counts_anything(&self) -> bool {
        self.paths || self.contexts
    }
}

/// The result of a rewrite.
pub struct Rewritten {
    /// The new file.
    pub bytes: Vec<u8>,
    /// What it counts. The file holds this too.
    pub map: ProgramMap,
}

/// All that is settled before any probe is made.
struct Profiler<'e> {
    selection: &'e Selection<'e>,
    options: &'e Options,
    calls: Calls<'e>,
    state: State,
    /// By routine.
    plans: Vec<Option<PathPlan>>,
}

/// Instruments the `wanted` routines. `progress` is told how many routines are done, of how many.
pub fn rewrite(
    executable: &Executable<'_>,
    options: &Options,
    wanted: &(dyn Fn(Routine<'_>) -> bool + Sync),
    progress: &(dyn Fn(u64, u64) + Sync),
) -> Result<Rewritten> {
    let runtime = options.counts_anything().then(|| Runtime::for_target(executable.abi())).transpose()?;
    let mut selection = Selection::new(executable, |routine| match wanted(routine) {
        true => Fate::Moved,
        false if runtime.is_some() && guards::ends_process(executable, routine) => Fate::Hooked,
        false => Fate::Left(Doubt::NotSelected),
    });
    loop {
        let profiler = Profiler::new(&selection, options, runtime.as_ref().map_or(1, Runtime::page_size))?;
        let doubts = match profiler.splice_all(progress) {
            Ok(code) => return profiler.finish(code, runtime.as_ref()),
            Err(doubts) => doubts,
        };
        selection.leave_alone(doubts);
    }
}

impl<'e> Profiler<'e> {
    fn new(selection: &'e Selection<'e>, options: &'e Options, page_size: u32) -> Result<Self> {
        let calls = Calls::new(selection);
        let routines: Vec<Routine<'e>> = selection.executable().routines().collect();
        let is_counted = |routine: &Routine<'_>| options.paths && *selection.fate(routine.id()) == Fate::Moved;
        let plan = |routine: Routine<'e>| is_counted(&routine).then(|| PathPlan::new(routine, &calls));
        let mut plans: Vec<Option<PathPlan>> = routines.into_par_iter().map(plan).collect();
        let demand = paths::allocate(plans.iter_mut().flatten());
        let state = State::new(selection, options, &demand, page_size)?;
        Ok(Self { selection, options, calls, state, plans })
    }

    /// The new code of every routine that is copied, or else the routines that have to be left alone.
    fn splice_all(
        &self,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> std::result::Result<Vec<Spliced>, Vec<(RoutineId, Doubt)>> {
        let is_copied = |routine: &Routine<'_>| self.selection.fate(routine.id()).is_copied();
        let routines: Vec<Routine<'_>> = self.selection.executable().routines().filter(is_copied).collect();
        let (done, total) = (AtomicU64::new(0), routines.len() as u64);
        let splice = |routine: Routine<'e>| {
            let edits =
                if self.options.counts_anything() { weave::edits(self, routine) } else { Edits::new(routine.graph()) };
            let spliced = self.selection.splice(routine.id(), &edits, self.state.is_per_thread());
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
            spliced.map_or_else(|doubt| rayon::iter::Either::Right((routine.id(), doubt)), rayon::iter::Either::Left)
        };
        let (code, doubts): (Vec<_>, Vec<_>) = routines.into_par_iter().partition_map(splice);
        if doubts.is_empty() { Ok(code) } else { Err(doubts) }
    }

    fn finish(self, code: Vec<Spliced>, runtime: Option<&Runtime>) -> Result<Rewritten> {
        let Self { selection, options, state, plans, .. } = self;
        let describe = |(routine, plan): (Routine<'_>, Option<PathPlan>)| {
            let left_alone = match selection.fate(routine.id()) {
                Fate::Moved => None,
                Fate::Hooked => Some(NOT_SELECTED.to_owned()),
                Fate::Left(doubt) => Some(doubt.to_string()),
            };
            let calls = routine.calls().take_while(|_| options.contexts && left_alone.is_none());
            let call_sites = calls.map(|(block, _)| routine.graph().last(block).address.0).collect();
            let (blocks, ends) = plan.map(PathPlan::into_map).unwrap_or_default();
            let (name, address, size) = (routine.name().map(str::to_owned), routine.address().0, routine.size());
            map::Routine { name, address, size, left_alone, call_sites, blocks, ends }
        };
        let replaced = selection.replaced(options.trap_original).into_iter();
        let mut map = ProgramMap {
            identity: [0; 16],
            paths: options.paths,
            contexts: options.contexts,
            site_bits: state.config.site_bits,
            routines: selection.executable().routines().zip(plans).map(describe).collect(),
            replaced: replaced.map(|(address, bytes)| (address.0, bytes.to_vec())).collect(),
        };
        let mut description = map.encode();
        let mut hasher = Xxh3::new();
        hasher.update(&description);
        hasher.update(selection.executable().image().bytes);
        map.identity = hasher.digest128().to_le_bytes();
        description[IDENTITY_OFFSET..][..map.identity.len()].copy_from_slice(&map.identity);

        let config = eelrs_runtime::interface::Config { identity: map.identity, ..state.config };
        let extras = Extras {
            description: &description,
            runtime: runtime.map(|runtime| (runtime, config)),
            start: runtime.map(|_| guards::start()),
            trap_original: options.trap_original,
        };
        Ok(Rewritten { bytes: selection.link(code, &extras)?, map })
    }
}
