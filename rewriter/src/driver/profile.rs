//! Rewriting with the profiler's probes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::convert::Infallible;

use eelrs_map::AddressMap;
use eelrs_map::{EncodedRoutine, ProgramMap};

use super::{Client, Linked, Linking, Progress, Round};
use crate::Result;
use crate::analysis::{Doubt, Executable, Routine, RoutineId};
use crate::edit::Edits;
use crate::elf::Output;
use crate::link::Files;
use crate::link::Runtime;
use crate::probes::guards;
use crate::profiler::{Options, Plan, Profiler, stored_graph};
use crate::selection::{Selection, Treatment};
use crate::splice::{self, Object};

/// The result of a rewrite.
pub struct Rewritten {
    /// The new file.
    pub file: Output,
    /// What takes the place of the original's [debug file](crate::analysis::DebugFile::successor).
    pub debug_file: Option<Output>,
    /// What it counts. Its routines have only their names, addresses, sizes and reasons to be left alone.
    pub map: ProgramMap,
    /// Where its new code comes from.
    pub address_map: AddressMap,
    /// How many probes it has, the guards at its entries aside.
    pub probes: u64,
    stored_map: Vec<u8>,
}

impl Rewritten {
    /// The map as the file holds it.
    pub fn whole_map(&self) -> ProgramMap {
        ProgramMap::decode(&self.stored_map).expect("the rewriter writes sound maps")
    }
}

/// Instruments the `wanted` routines.
pub fn profile(
    executable: &Executable<'_>,
    options: &Options,
    wanted: &(dyn Fn(Routine<'_>) -> bool + Sync),
    progress: Progress<'_>,
) -> Result<Rewritten> {
    let runtime = options.counts_anything().then(|| Runtime::for_target(executable.abi())).transpose()?;
    let selected = options.selected_by_routine();
    let has_work = |routine: Routine<'_>| {
        options.select.is_none() || options.contexts || selected.contains_key(&routine.address())
    };
    let mut selection = Selection::new(executable, |routine| {
        if wanted(routine) && has_work(routine) {
            Treatment::Moved
        } else if runtime.is_some() && guards::needs_hooks(routine, options.shared_counters) {
            Treatment::Hooked
        } else {
            Treatment::Left(Doubt::NotSelected)
        }
    });
    let mut profiler = Profiler::new(&selection, options, selected, runtime.as_ref().map_or(1, Runtime::page_size))?;
    let Ok(products) = super::run_tasks(&mut selection, &mut profiler, progress);

    if !profiler.state.sees_all_threads(&selection) {
        return profile(executable, &Options { shared_counters: true, ..options.clone() }, wanted, progress);
    }

    let mut map = profiler.map.clone();
    let (mut objects, mut encoded, mut graphs) = (Vec::new(), Vec::new(), Vec::new());
    for (id, product) in products {
        let routine = executable.routine(id);
        let outline = profiler.outline(&selection, routine);
        match product {
            Some((object, described, graph)) => {
                graphs.extend(graph.map(|graph| (id, graph)));
                objects.push(object);
                encoded.push(described);
            }
            None => encoded.push(profiler.encode(routine, &outline)),
        }
        map.routines.push(outline);
    }
    objects.sort_by_key(|object| Reverse(object.routine.map_or(0, |id| profiler.heat(executable.routine(id)))));
    let probes = objects.iter().map(Object::snippets).sum();
    objects.extend(helpers_for(executable, &objects, &profiler)?);
    let runtime = runtime.as_ref().map(|runtime| (runtime, profiler.state.config));
    let graphs = &profiler.table_of_graphs(&graphs);
    let linking = Linking { runtime, graphs, added: None, trap_original: options.trap_original };
    let Linked { files: Files { file, debug_file, address_map }, stored_map } =
        linking.link(&selection, objects, &mut map, |map| map.encode_with(encoded))?;
    Ok(Rewritten { file, debug_file, map, address_map, probes, stored_map })
}

/// The helpers that `objects` call, sorted.
fn helpers_for(executable: &Executable<'_>, objects: &[Object], profiler: &Profiler<'_>) -> Result<Vec<Object>> {
    let variants: BTreeSet<_> = objects.iter().flat_map(|object| &object.helpers).copied().collect();
    let (program, route) = (&executable.analysis.program, profiler.state.route());
    variants.into_iter().map(|variant| splice::helper(program, variant, &profiler.helper(variant), route)).collect()
}

impl<'e> Client<'e> for Profiler<'e> {
    type Product = (Object, EncodedRoutine, Option<Vec<u8>>);
    type Error = Infallible;

    fn task(&self, round: &Round<'_>, routine: Routine<'e>) -> std::result::Result<Self::Product, Doubt> {
        let (original, plan) = self.take_plan(routine);
        let copies = plan.as_ref().and_then(|plan| plan.copies.as_ref()).map(|copies| routine.copy_blocks(copies));
        let facts = original.seen_in(copies.as_ref().map_or(routine, |copies| routine.with_copies(copies)));
        let edits = if self.options.poison { Edits::poisoning(facts) } else { Edits::new(facts.routine.graph()) };
        let state = self.options.counts_anything().then_some(&self.state);
        let add = |edits: &mut Edits<'_>| self.add_probes(round.selection, &round.calls, facts, plan.as_ref(), edits);
        let object = round.splice(facts, edits, state, add)?;
        let has_many_paths = plan.as_ref().is_some_and(Plan::has_many_paths);
        let described = self.describe(round.selection, &original, plan);
        Ok((object, self.encode(routine, &described), has_many_paths.then(|| stored_graph(&described))))
    }

    fn recover(
        &mut self,
        selection: &mut Selection<'e>,
        failures: Vec<(RoutineId, Doubt)>,
    ) -> std::result::Result<Vec<RoutineId>, Infallible> {
        selection.leave_alone(failures);
        Ok(self.drop_plans(selection))
    }
}
