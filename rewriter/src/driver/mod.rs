//! Runs a rewrite: one task for each routine that is copied, and then the linker.
//!
//! ```text
//! selection -> [ facts -> plan ] -> allocate -> [ probes -> splice -> object ] -> link        [ ] = for each routine
//! ```
//!
//! The profiler and users' tools differ only in the snippets that they add, so each is a `Client` of one loop.

mod profile;
#[cfg(test)]
mod tests;
mod tool;

use std::sync::atomic::{AtomicU64, Ordering};

use eelrs_map::{IDENTITY_OFFSET, ProgramMap};
use eelrs_runtime::interface::Config;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::Xxh3;

pub use self::profile::{Rewritten, profile};
pub use self::tool::{Profiling, ToolError, ToolRewrite, movable};
use crate::analysis::{Doubt, Facts, Routine, RoutineId, RoutineMap};
use crate::edit::Edits;
use crate::link::{self, Added, Extras, Runtime};
use crate::probes::calls::Calls;
use crate::probes::guards;
use crate::probes::state::State;
use crate::probes::switches::Switches;
use crate::selection::{Selection, Treatment};
use crate::splice::{self, Object};

/// Is told how many routines are done, of how many.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// One who has snippets to add.
trait Client<'e>: Sync {
    /// What it makes for one routine.
    type Product: Send;
    type Error;

    /// The task for one routine that is copied.
    fn task(&self, round: &Round<'_>, routine: Routine<'e>) -> Result<Self::Product, Doubt>;

    /// Changes `selection` so that these tasks will not fail again. Returns the routines whose tasks have to be done
    /// again for reasons of its own.
    fn recover(
        &mut self,
        selection: &mut Selection<'e>,
        failures: Vec<(RoutineId, Doubt)>,
    ) -> Result<Vec<RoutineId>, Self::Error>;
}

/// What all tasks of one round go by.
struct Round<'a> {
    selection: &'a Selection<'a>,
    calls: Calls<'a>,
}

impl Round<'_> {
    /// The object of a routine with the snippets that `add` adds to `edits`, and around them the guards that the
    /// runtime needs, if there is one.
    fn splice<'g>(
        &self,
        facts: Facts<'g>,
        mut edits: Edits<'g>,
        state: Option<&State>,
        add: impl FnOnce(&mut Edits<'g>),
    ) -> Result<Object, Doubt> {
        if let Some(state) = state {
            let is_moved = *self.selection.treatment(facts.routine.id()) == Treatment::Moved;
            if is_moved {
                let switches = Switches::of(facts, state);
                guards::add_first(facts.routine, state, &self.calls, &mut edits);
                switches.add_first(&mut edits);
                add(&mut edits);
                switches.add_last(&mut edits);
            } else {
                guards::add_after_system_calls(facts.routine, state, &mut edits);
            }
            guards::add_last(facts.routine, state, is_moved, &mut edits);
        }
        splice::routine(self.selection, facts, &edits, state.and_then(State::route))
    }
}

/// Does the tasks until none fails, and returns by routine the products of those that are copied.
///
/// A routine that has to be left alone after all changes how others call it. Only the tasks that this touches are done
/// again.
fn run_tasks<'e, C: Client<'e>>(
    selection: &mut Selection<'e>,
    client: &mut C,
    progress: Progress<'_>,
) -> Result<RoutineMap<Option<C::Product>>, C::Error> {
    let executable = selection.executable();
    let mut products: RoutineMap<Option<C::Product>> = executable.routines().map(|_| None).collect();
    let (mut effects, mut changed) = (None, FxHashSet::default());
    loop {
        let round = Round { selection, calls: Calls::new(selection) };
        if let Some(before) = &effects {
            changed.extend(round.calls.changed_since(before));
            forget_callers(selection, &mut products, &std::mem::take(&mut changed));
        }
        let is_due =
            |routine: &Routine<'_>| selection.treatment(routine.id()).is_copied() && products[routine.id()].is_none();
        let due: Vec<Routine<'e>> = executable.routines().filter(is_due).collect();
        let done = AtomicU64::new(0);
        let task = |&routine: &Routine<'e>| {
            let result = client.task(&round, routine);
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, due.len() as u64);
            result
        };
        let results: Vec<_> = due.par_iter().with_max_len(ROUTINES_PER_JOB).map(task).collect();

        let mut failures = Vec::new();
        for (routine, result) in due.into_iter().zip(results) {
            match result {
                Ok(product) => products[routine.id()] = Some(product),
                Err(doubt) => failures.push((routine.id(), doubt)),
            }
        }
        if failures.is_empty() {
            return Ok(products);
        }

        effects = Some(round.calls.into_effects());
        let before = selection.clone();
        for id in client.recover(selection, failures)? {
            products[id] = None;
        }
        for id in executable.routines().map(Routine::id) {
            let is_treated_anew = selection.treatment(id) != before.treatment(id);
            if is_treated_anew {
                changed.insert(id);
            }
            if is_treated_anew || selection.patches.lacks_label(id) != before.patches.lacks_label(id) {
                products[id] = None;
            }
        }
    }
}

/// Routines differ ten-thousandfold in size, so only small shares of the work keep all threads busy to the end.
const ROUTINES_PER_JOB: usize = 16;

fn forget_callers<P>(selection: &Selection<'_>, products: &mut RoutineMap<Option<P>>, callees: &FxHashSet<RoutineId>) {
    let routines = &selection.executable().analysis.routines;
    for &caller in callees.iter().flat_map(|&callee| routines.callers(callee)) {
        products[caller] = None;
    }
    for routine in selection.executable().routines() {
        let mut imported = routine.calls().filter_map(|(block, _)| routines.entry(routine.own_import(block)?.entry));
        if imported.any(|(callee, _)| callees.contains(&callee)) {
            products[routine.id()] = None;
        }
    }
}

/// What goes into a file besides its objects and its map.
#[derive(Clone, Copy, Default)]
struct Linking<'a> {
    runtime: Option<(&'a Runtime, Config)>,
    graphs: &'a [u8],
    added: Option<&'a Added<'a>>,
    trap_original: bool,
}

struct Linked {
    files: link::Files,
    stored_map: Vec<u8>,
}

impl Linking<'_> {
    /// Completes `map`, and makes the file. `encode` gives the map its stored form.
    fn link(
        self,
        selection: &Selection<'_>,
        objects: Vec<Object>,
        map: &mut ProgramMap,
        encode: impl FnOnce(&ProgramMap) -> Vec<u8>,
    ) -> crate::Result<Linked> {
        map.original = selection.executable().hash();
        for (address, bytes) in selection.replaced(self.trap_original) {
            map.replaced.push((address.0, bytes.to_vec()));
        }
        let mut description = encode(map);
        // The build id comes from this, and tools such as perf take files with one id to have the same code.
        let mut hash = Xxh3::new();
        for bytes in objects.iter().map(|object| &object.bytes).chain([&description]) {
            hash.update(bytes);
        }
        map.identity = hash.digest128().to_le_bytes();
        description[IDENTITY_OFFSET..][..map.identity.len()].copy_from_slice(&map.identity);
        let extras = Extras {
            description: &description,
            identity: map.identity,
            graphs: self.graphs,
            runtime: self.runtime.map(|(runtime, config)| (runtime, Config { identity: map.identity, ..config })),
            start: self.runtime.and_then(|_| guards::start(selection.executable())),
            added: self.added,
            trap_original: self.trap_original,
        };
        Ok(Linked { files: link::file(selection, objects, &extras)?, stored_map: description })
    }
}
