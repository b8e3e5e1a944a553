//! Putting the probes of paths, contexts and guards into one routine, in the order that they need.

use eelrs_arch::assembler::Target;
use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrance, Entrances};
use eelrs_arch::snippet::{Arithmetic, Operand, Place};
use eelrs_arch::{Relation, Snippet};
use eelrs_runtime::interface::Step;

use super::around_calls::Around;
use super::contexts::{self, Contexts, Descent};
use super::paths::PathProbes;
use super::plan::{Method, Plan};
use super::tail_calls::{self, Arrival, Jump};
use super::weights::Weights;
use super::{Detail, Profiler, leaves, metrics, transfers};
use crate::analysis::{Callee, Dispatch, Facts, Handover, Routine, RoutineFrames, RoutineId};
use crate::edit::Edits;
use crate::probes::calls::Calls;
use crate::probes::guards;
use crate::selection::Selection;

struct Weaver<'a, 'e> {
    profiler: &'a Profiler<'e>,
    selection: &'a Selection<'a>,
    calls: &'a Calls<'a>,
    routine: Routine<'a>,
    frames: &'a RoutineFrames<'a>,
    paths: Option<PathProbes<'a>>,
    contexts: Option<&'a Contexts<'a>>,
    weights: &'a Weights,
    /// Its labels are not for its own jumps, so deeper frames must jump to them.
    receives_jumps: bool,
}

impl Profiler<'_> {
    /// Adds the probes of a moved routine, which has the graph that its `plan` asks for.
    pub fn add_probes(
        &self,
        selection: &Selection<'_>,
        calls: &Calls<'_>,
        facts: Facts<'_>,
        plan: Option<&Plan>,
        edits: &mut Edits<'_>,
    ) {
        let (routine, state, options) = (facts.routine, &self.state, self.options);
        let has_labels = routine.graph().entered_by(Entrances::LABEL).next().is_some();
        let contexts =
            options.contexts.then(|| Contexts::new(facts.original, state, options.counts(Detail::PathsInContexts)));
        let paths = plan.filter(|plan| matches!(plan.method, Method::Paths));
        edits.grows_frame |= contexts.as_ref().is_some_and(|contexts| contexts.descent == Descent::Frame);
        let weights = match plan {
            Some(plan) => &plan.weights,
            None => &Weights { edges: facts.original.weights(), are_counts: false },
        };
        let weaver = Weaver {
            profiler: self,
            selection,
            calls,
            routine,
            frames: facts.original.frames(),
            paths: paths.map(|plan| PathProbes::new(&plan.paths, routine, state, &plan.weights, contexts.as_ref())),
            contexts: contexts.as_ref(),
            weights,
            receives_jumps: has_labels && routine.dispatch() == Dispatch::None,
        };
        // At a label they come before a path has started, and at a jump after it has ended, to have its register.
        let gotos = plan.and_then(|plan| plan.gotos.as_ref());
        if let Some(gotos) = gotos {
            gotos.add_to_labels(routine, state, edits);
        }
        weaver.add_probes(edits);
        if let Some(gotos) = gotos {
            gotos.add_to_jumps(routine, state, edits);
        }
        match plan.map(|plan| &plan.method) {
            Some(Method::Edges(plan)) => plan.add_probes(facts.original, state, edits),
            Some(Method::Coverage(plan)) => plan.add_probes(facts.original, state, edits),
            Some(Method::Paths) | None => {}
        }
        if plan.is_some() || options.contexts {
            edits.escapes = Some(guards::escapes(routine));
        }
        if options.pauses() {
            metrics::add_pauses(edits);
        }
        if let Some(plan) = plan {
            edits.set_weights(plan.weights.edges.clone());
        }
    }
}

impl Weaver<'_, '_> {
    fn add_probes(&self, edits: &mut Edits<'_>) {
        let graph = self.routine.graph();
        for block in graph.entered_by(Entrances::all()) {
            self.add_to_entrances(block, edits);
        }
        if let Some(paths) = &self.paths {
            paths.add_to_blocks(edits);
        }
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
        if let Some(contexts) = self.contexts {
            for block in graph.blocks().filter(|&block| self.may_land_after_fault(block)) {
                edits.before_last(block, contexts.keep_above(self.frames.pushed_arguments(graph.last(block).address)));
            }
        }
        if self.contexts.is_some() || self.profiler.state.has_metrics() {
            for edge in graph.edges().filter(|&edge| graph[edge].to == Destination::Return) {
                edits.on_edge(edge, Snippet::build(|s| self.leave(s, graph[edge].from)));
            }
            let jumps = transfers::jumping_blocks(self.routine.original());
            for (edge, callee) in self.routine.tail_calls() {
                let block = graph[edge].from;
                let site = sites.len() + jumps.partition_point(|&jump| jump <= self.routine.origin(block));
                edits.on_edge(edge, self.jump(block, site, callee));
            }
        }
    }

    fn may_land_after_fault(&self, block: BlockId) -> bool {
        let last = self.routine.graph().last(block);
        !last.flow.is_call()
            && self.routine.body().side_exits.contains(&last.address)
            && self.frames.landing_pad(last.address).is_some()
    }

    /// For a jump or a return that goes with a return address of the routine's own making.
    fn hand_over(&self, handover: Handover) -> Snippet {
        let Some(contexts) = self.contexts else { return Snippet::default() };
        let is_pushed = self.selection.executable().isa().return_link().is_none();
        let pushed = if is_pushed { self.routine.abi().word.into() } else { 0 };
        match handover {
            Handover::ComesBack => contexts.keep_above(pushed),
            Handover::Leaves => Snippet::build(|s| contexts.leave(s, pushed, false)),
        }
    }

    /// Whether the probes of `block` are better short than quick.
    fn is_seldom(&self, block: BlockId) -> bool {
        self.weights.of_block(self.routine.graph(), block) < self.profiler.state.helpers_below
    }

    fn leave(&self, s: &mut Snippet, block: BlockId) {
        if let Some(contexts) = self.contexts {
            contexts.leave(s, 0, self.is_seldom(block));
        }
        self.measure(s, Step::Leave, Operand::CallersStackPointer);
    }

    /// For the jump that ends `block` and leads to `callee`, which may or may not be a tail call.
    fn jump(&self, block: BlockId, site: usize, callee: Callee) -> Snippet {
        let instruction = self.routine.graph().last(block);
        if let Some(&handover) = self.routine.body().handovers.get(&instruction.address) {
            return self.hand_over(handover);
        }
        Snippet::build(|s| {
            if self.frames.keeps_frame(instruction) {
                // A piece of the routine that passes for another hangs under it, as if it were called.
                if let (Some(contexts), Callee::Routine(_)) = (self.contexts, callee) {
                    contexts.set_site(s, site);
                }
                return;
            }
            let may_stay = callee == Callee::Unknown && self.routine.dispatch() != Dispatch::None;
            let stays = may_stay.then(|| self.skip_if_within_routine(s));
            match self.contexts {
                Some(contexts) => {
                    let (selection, targets) = (self.selection, &self.profiler.jump_targets);
                    let (left, is_seldom) = (self.frames.left_at(instruction).unwrap_or(0), self.is_seldom(block));
                    Jump { contexts, selection, targets, instruction, site, left, is_seldom }.leave_for(s, callee);
                }
                None => self.measure(s, Step::Jump, Operand::CallersStackPointer),
            }
            if let Some(stays) = stays {
                s.bind(stays);
            }
        })
    }

    /// Goes to the place that it returns if the jump that follows is a computed goto.
    fn skip_if_within_routine(&self, s: &mut Snippet) -> Place {
        let (offset, stays) = (s.scratch(), s.place());
        if self.routine.dispatch() == Dispatch::Labels && !self.routine.abi().builds_addresses() {
            // Its tables may hold the labels' new addresses, and no other pointer leads into the new code. That lies
            // between the constants and the state.
            let old = s.place();
            s.set(offset, Operand::JumpTarget);
            s.branch_if(offset, Relation::Below, Operand::AddressOf(Target::Constant(0)), old);
            s.branch_if(offset, Relation::Below, Operand::AddressOf(Target::State(0)), stays);
            s.bind(old);
        }
        for fragment in self.routine.fragments() {
            let start = fragment.start + u64::from(fragment.start == self.routine.address());
            s.set(offset, Operand::AddressOf(Target::Original(start)));
            s.compute(offset, Operand::JumpTarget, Arithmetic::Subtract, offset);
            s.branch_if(offset, Relation::Below, (fragment.end - start) as i64, stays);
        }
        stays
    }

    fn measure(&self, s: &mut Snippet, step: Step, stack_pointer: Operand) {
        if self.profiler.state.has_metrics() {
            metrics::step(s, step, stack_pointer, self.routine.id().index());
        }
    }

    fn add_to_entrances(&self, block: BlockId, edits: &mut Edits<'_>) {
        let has = |entrance: Entrance| entrance.applies(self.routine.graph()[block].entrances);
        if has(Entrance::Call) {
            let has_frame = self.frames.has_frame_at(self.routine.graph().address(block)) == Some(true);
            let enter = match self.contexts {
                Some(contexts) => contexts.enter(
                    self.routine.graph().address(block),
                    has_frame,
                    self.arrival(block).filter(|_| !has_frame),
                ),
                None if has_frame => Snippet::default(),
                None => Snippet::build(|s| self.measure(s, Step::Enter, Operand::CallersStackPointer)),
            };
            let is_leaf = self.profiler.leaves.includes(self.routine);
            edits.on_entrance(block, if is_leaf { Entrance::Unprepared } else { Entrance::Call }, enter);
        }
        for entrance in [Entrance::Label, Entrance::LandingPad] {
            if has(entrance) && (entrance == Entrance::LandingPad || self.receives_jumps) {
                if let Some(contexts) = self.contexts {
                    edits.on_entrance(block, entrance, contexts.land());
                }
                let land = Snippet::build(|s| self.measure(s, Step::Land, Operand::StackPointer));
                edits.on_entrance(block, entrance, land);
            }
        }
    }

    /// `None` if no tail call leads to the entry `block`, and the routine makes none that depends on how it was entered.
    fn arrival(&self, block: BlockId) -> Option<Arrival> {
        let (address, is_timed) = (self.routine.graph().address(block), self.profiler.state.has_metrics());
        let jumps = self.routine.tail_calls().any(|(_, callee)| is_timed || contexts::needs_site(callee));
        let targets = &self.profiler.jump_targets;
        (jumps || targets.includes(self.routine, address)).then(|| targets.arrival(self.routine, address))
    }

    fn add_along(&self, edge: EdgeId, edits: &mut Edits<'_>) {
        for snippet in self.paths.iter().flat_map(|paths| paths.along(edge)) {
            edits.on_edge(edge, snippet);
        }
    }

    /// Has the call that ends `block` count its `leaf`. Another file's routine in the place of that needs the site.
    fn prepare_call(block: BlockId, site: usize, contexts: &Contexts<'_>, leaf: RoutineId, edits: &mut Edits<'_>) {
        edits.prepared_calls.insert(block);
        let count = contexts.count_leaf(leaf, site);
        let Some(bound) = edits.bound_calls.get_mut(&block) else { return edits.before_last(block, count) };
        bound.if_own.push(count);
        bound.before.extend([Snippet::build(|s| contexts.set_site(s, site)), contexts.keep_above(0)]);
        bound.after.push(contexts.land());
    }

    fn add_around_call(&self, block: BlockId, callee: Callee, site: usize, edits: &mut Edits<'_>) {
        let (graph, state, calls) = (self.routine.graph(), &self.profiler.state, self.calls);
        let bound = edits.bound_calls.get(&block).map(|bound| Callee::Routine(bound.import.entry));
        let (call, effects) = (graph.last(block).address, calls.effects_of(bound.unwrap_or(callee)));
        let may_land =
            self.frames.landing_pad(call).is_some() || self.receives_jumps && !self.routine.analysis.is_plain(callee);
        let paths = self.paths.as_ref().filter(|paths| paths.uses_slot(block));
        let contexts = self.contexts.filter(|_| contexts::needs_site(callee) || may_land);
        let keeps_context = contexts.is_some() && (effects.upsets_context || may_land);
        let is_busy = self.weights.of_block(graph, block) >= leaves::BUSY;
        let leaf = self.profiler.leaves.called_by(self.selection, self.routine, block, edits);
        let counts_leaf = contexts.zip(leaf).filter(|_| is_busy && !keeps_context);
        let contexts = contexts.filter(|_| counts_leaf.is_none());

        let around = Around { state, block, site, is_seldom: self.is_seldom(block), paths, contexts, keeps_context };
        edits.before_last(block, Snippet::build(|s| around.before(s)));
        if let Some((contexts, leaf)) = counts_leaf {
            Self::prepare_call(block, site, contexts, leaf, edits);
        }
        if let Some((bound, contexts)) = edits.bound_calls.get_mut(&block).zip(contexts) {
            bound.before.extend((!keeps_context).then(|| contexts.keep_above(0)));
            bound.after.extend((!effects.upsets_context).then(|| contexts.land()));
        }
        if let (Some(contexts), true, above @ 1..) = (contexts, may_land, self.frames.pushed_arguments(call)) {
            edits.before_last(block, contexts.keep_above(above));
        }
        let is_outside =
            state.has_metrics() && contexts::needs_site(callee) && metrics::is_outside(self.selection, callee);
        if let Some(contexts) = contexts.filter(|_| is_outside) {
            edits.before_last(block, contexts.call_out(site));
        }
        let ends_lap = self.profiler.options.has_laps() && (is_outside || !contexts::needs_site(callee));
        if ends_lap && !is_outside {
            edits.before_last(block, Snippet::build(|s| metrics::step(s, Step::StepOut, 0.into(), 0)));
        }

        let sees_return = contexts::needs_site(callee) && (effects.upsets_context || effects.returns_unseen);
        let may_be_moved = callee == Callee::Unknown || self.selection.moved(callee).is_some();
        let tells_callee = state.has_metrics() && contexts.is_some() && sees_return && may_be_moved;
        if tells_callee {
            edits.before_last(block, tail_calls::announce_watch(state));
        }

        let edge = graph.edges_from(block).next().expect("every block has an edge");
        if tells_callee {
            edits.on_edge(edge, tail_calls::end_watch(state));
        }
        let after = Snippet::build(|s| {
            let slot = around.after(s, contexts.is_some() && effects.upsets_context);
            if sees_return {
                self.measure(s, Step::Land, Operand::StackPointer);
            }
            if ends_lap {
                metrics::finish_lap(s, state);
            }
            if let Some(paths) = paths {
                paths.resume(s, edge, slot);
            }
        });
        edits.on_edge(edge, after);
        if paths.is_none() {
            self.add_along(edge, edits);
        }
    }
}
