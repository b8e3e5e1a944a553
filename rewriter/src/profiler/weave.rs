//! Putting the probes of paths, contexts and guards into one routine, in the order that they need.

use eelrs_arch::Snippet;
use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrances};
use eelrs_arch::snippet::Operand;

use super::contexts::{self, Contexts};
use super::paths::{NUMBER, PathProbes};
use super::plan::Method;
use super::slots::Slot;
use super::{Profiler, guards};
use crate::analysis::{Callee, Dispatch, RoutineFrames};
use crate::edit::{Edits, Entrance, Fate, Routine};

struct Weaver<'a> {
    profiler: &'a Profiler<'a>,
    routine: Routine<'a>,
    frames: &'a RoutineFrames<'a>,
    paths: Option<PathProbes<'a>>,
    contexts: Option<Contexts<'a>>,
    /// Its labels are not for its own jumps, so deeper frames must jump to them.
    receives_jumps: bool,
}

/// The probes of `routine`, which has the graph that its plan asks for.
pub(super) fn edits<'e>(profiler: &Profiler<'_>, routine: Routine<'e>) -> Edits<'e> {
    let (graph, state) = (routine.graph(), &profiler.state);
    let mut edits = Edits::new(graph);
    if *profiler.selection.fate(routine.id()) == Fate::Moved {
        let (frames, plan) = (routine.frames(), profiler.plans[routine.id().index()].as_ref());
        let paths = plan.filter(|plan| matches!(plan.method, Method::Paths));
        let weaver = Weaver {
            profiler,
            routine,
            frames: &frames,
            paths: paths.map(|plan| PathProbes::new(&plan.paths, routine, state, &plan.weights)),
            contexts: profiler.options.contexts.then(|| Contexts::new(routine.original(), state, &frames)),
            receives_jumps: routine.dispatch() == Dispatch::None && graph.entered_by(Entrances::LABEL).next().is_some(),
        };
        weaver.add_probes(&mut edits);
        match plan.map(|plan| &plan.method) {
            Some(Method::Edges(plan)) => plan.add_probes(routine, state, &mut edits),
            Some(Method::Coverage(plan)) => plan.add_probes(routine, state, &mut edits),
            Some(Method::Paths) | None => {}
        }
        plan.into_iter().for_each(|plan| edits.set_weights(plan.weights.edges.clone()));
    }
    add_flushes(routine, &mut edits);
    edits
}

/// These come last at their places, so that all that has run is in the profile.
fn add_flushes(routine: Routine<'_>, edits: &mut Edits<'_>) {
    for (block, callee) in routine.calls() {
        guards::flush_before(callee).into_iter().for_each(|flush| edits.before_last(block, flush));
    }
    for (edge, callee) in routine.tail_calls() {
        guards::flush_before(callee).into_iter().for_each(|flush| edits.on_edge(edge, flush));
    }
}

impl Weaver<'_> {
    fn add_probes(&self, edits: &mut Edits<'_>) {
        let graph = self.routine.graph();
        graph.entered_by(Entrances::all()).for_each(|block| self.add_to_entrances(block, edits));
        self.paths.iter().for_each(|paths| paths.add_to_blocks(edits));
        let sites: Vec<BlockId> = self.routine.original().calls().map(|(block, _)| block).collect();
        for (block, callee) in self.routine.calls() {
            self.add_around_call(
                block,
                callee,
                sites.partition_point(|&site| site <= self.routine.origin(block)),
                edits,
            );
        }
        for edge in graph.edges().filter(|&edge| self.routine.callee(graph[edge].from).is_none()) {
            self.add_along(edge, edits);
        }
        if let Some(contexts) = &self.contexts {
            for edge in graph.edges().filter(|&edge| graph[edge].to == Destination::Return) {
                edits.on_edge(edge, contexts.leave());
            }
            for (edge, callee) in self.routine.tail_calls() {
                edits.on_edge(edge, contexts.jump(self.routine.origin(graph[edge].from), callee));
            }
        }
    }

    fn add_to_entrances(&self, block: BlockId, edits: &mut Edits<'_>) {
        let has = |entrance: Entrance| entrance.applies(self.routine.graph()[block].entrances);
        if has(Entrance::Call) {
            edits.on_entrance(block, Entrance::Outside, guards::on_arrival(&self.profiler.state));
            self.contexts.iter().for_each(|contexts| {
                edits.on_entrance(block, Entrance::Call, contexts.enter(self.routine.origin(block)))
            });
        }
        for entrance in [Entrance::Label, Entrance::LandingPad] {
            if has(entrance) && (entrance == Entrance::LandingPad || self.receives_jumps) {
                edits.on_entrance(block, entrance, guards::on_arrival(&self.profiler.state));
                self.contexts.iter().for_each(|contexts| edits.on_entrance(block, entrance, contexts.land()));
            }
        }
    }

    fn add_along(&self, edge: EdgeId, edits: &mut Edits<'_>) {
        self.paths.iter().flat_map(|paths| paths.along(edge)).for_each(|snippet| edits.on_edge(edge, snippet));
    }

    fn add_around_call(&self, block: BlockId, callee: Callee, site: usize, edits: &mut Edits<'_>) {
        let (graph, state, calls) = (self.routine.graph(), &self.profiler.state, &self.profiler.calls);
        let (call, aftermath) = (graph.last(block).address, calls.aftermath(callee));
        let paths = self.paths.as_ref().filter(|paths| paths.uses_slot(block));
        let contexts = self.contexts.as_ref().filter(|_| contexts::needs_site(callee));
        let may_land = (self.frames.landing_pad(call).is_some() || self.receives_jumps) && !calls.is_plain(callee);
        let keeps_context = contexts.is_some() && (aftermath.upsets_context || may_land);

        let before = Snippet::build(|s| {
            let slot = (paths.is_some() || keeps_context).then(|| Slot::find(s, state, Operand::StackPointer, 0));
            paths.zip(slot).into_iter().for_each(|(paths, slot)| paths.save(s, block, slot));
            if let Some(contexts) = contexts {
                let cell = if paths.is_some() { NUMBER } else { s.scratch() };
                contexts.set_site(s, site, cell);
                slot.filter(|_| keeps_context).into_iter().for_each(|slot| slot.save_context(s, cell));
            }
        });
        edits.before_last(block, before);
        if let (Some(contexts), true, above @ 1..) = (contexts, may_land, self.frames.pushed_arguments(call)) {
            edits.before_last(block, contexts.keep_above(above));
        }

        let edge = graph.edges_from(block).next().expect("every block has an edge");
        edits.on_edge(edge, guards::after_call(aftermath.forks));
        let contexts = contexts.filter(|_| aftermath.upsets_context);
        let after = Snippet::build(|s| {
            if paths.is_some() || contexts.is_some() {
                let slot = Slot::find(s, state, Operand::StackPointer, 0);
                let spare = if paths.is_some() { NUMBER } else { s.scratch() };
                contexts.into_iter().for_each(|contexts| contexts.reload(s, slot, spare));
                paths.into_iter().for_each(|paths| paths.resume(s, edge, slot));
            }
        });
        edits.on_edge(edge, after);
        if paths.is_none() {
            self.add_along(edge, edits);
        }
    }
}
