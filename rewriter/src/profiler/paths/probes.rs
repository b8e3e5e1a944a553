//! The snippets that keep and count the numbers of paths.

use eelrs_arch::graph::{BlockId, EdgeId, EdgeKind, Graph};
use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_map::EndKind;
use eelrs_runtime::interface::{Kind, MAX_ARRAY, Service, Step};

use super::placement::Potentials;
use super::tracing::Code;
use super::{Counters, Onward, PathPlan, tracing};
use crate::analysis::{Callee, Routine};
use crate::edit::Edits;
use crate::probes::activation::{FrameSlot, KeptNumber, Storage};
use crate::probes::helpers::Helper;
use crate::probes::state::State;
use crate::profiler::contexts::Contexts;
use crate::profiler::metrics;
use crate::profiler::weights::{Weights, is_critical};

/// The number of the path so far, less the potential of the place.
pub(in crate::profiler) const NUMBER: Local = Local::Variable(0);

/// The number is set before a branch, rather than in a stub, for an edge that is taken at least this often.
const WORTH_SETTING_EARLY: f32 = 0.3;

/// A helper gets an array as one word: its end, and from these bits on its length and its index.
const LENGTH_SHIFT: u32 = Kind::MAX_SUBJECT.ilog2();
const ARRAY_SHIFT: u32 = LENGTH_SHIFT + MAX_ARRAY.ilog2() + 1;

/// The path probes of one routine.
pub(in crate::profiler) struct PathProbes<'a> {
    plan: &'a PathPlan,
    graph: &'a Graph,
    state: &'a State,
    weights: &'a Weights,
    contexts: Option<&'a Contexts<'a>>,
    potentials: Potentials,
    /// Where paths are timed in laps, the blocks that jump to other files. Sorted.
    jumps_out: Vec<BlockId>,
}

impl<'a> PathProbes<'a> {
    pub(in crate::profiler) fn new(
        plan: &'a PathPlan,
        routine: Routine<'a>,
        state: &'a State,
        weights: &'a Weights,
        contexts: Option<&'a Contexts<'a>>,
    ) -> Self {
        let graph = routine.graph();
        let contexts = contexts.filter(|_| plan.uses.in_context);
        let mut jumps_out = Vec::new();
        if plan.uses.has_laps {
            let to_imports = routine.tail_calls().filter(|(_, callee)| matches!(callee, Callee::Import(_)));
            jumps_out.extend(to_imports.map(|(edge, _)| graph[edge].from));
            jumps_out.sort_unstable();
        }
        Self { plan, graph, state, weights, contexts, potentials: Potentials::new(plan, graph, weights), jumps_out }
    }

    fn has_number(&self, block: BlockId) -> bool {
        self.plan.blocks[block].known.is_none()
    }

    pub(in crate::profiler) fn uses_slot(&self, block: BlockId) -> bool {
        self.plan.blocks[block].storage == Some(Storage::FrameSlot)
    }

    /// Adds the probes at entrances and within blocks, up to the count before a call.
    pub(in crate::profiler) fn add_to_blocks(&self, edits: &mut Edits<'_>) {
        for &(block, entrance, number) in &self.plan.starts {
            edits.on_entrance(block, entrance, Snippet::build(|s| self.start(s, block, number)));
        }
        for block in self.graph.blocks() {
            // Between a comparison and its branch, an instruction would keep the processor from fusing the two.
            let before_comparison = self.graph.instructions(block).len().saturating_sub(2);
            let shift = self.potentials.at_start(block).wrapping_sub(self.potentials.at_end(block));
            edits.before(block, before_comparison, Snippet::build(|s| add(s, shift)));
            if let Some(edge) = self.graph.edges_from(block).find(|&edge| self.is_set_early(edge)) {
                edits.before(block, before_comparison, Snippet::build(|s| self.go_on(s, edge, 0)));
            }
            if let Some(end) = self.plan.blocks[block].checkpoint {
                edits.before_last(block, Snippet::build(|s| self.count(s, block, end, self.potentials.at_end(block))));
            }
            let storage = self.plan.blocks[block].storage;
            edits.grows_frame |= matches!(storage, Some(Storage::Added(_)));
            if let Some(word) = storage.and_then(Storage::in_frame) {
                edits.before_last(block, Snippet::build(|s| s.store(word, NUMBER)));
            }
        }
    }

    fn is_set_early(&self, edge: EdgeId) -> bool {
        let from = self.graph[edge].from;
        !self.has_number(from)
            && self.plan.blocks[from].has_room
            && matches!(self.plan.edges[edge].onward, Onward::Add(_))
            && self.graph[edge].kind == EdgeKind::Taken
            && is_critical(self.graph, edge)
            && self.weights[edge] >= WORTH_SETTING_EARLY * self.weights.of_block(self.graph, from)
    }

    /// The probes of an edge that does not follow a call with a slot.
    pub(in crate::profiler) fn along(&self, edge: EdgeId) -> [Snippet; 3] {
        let from = self.graph[edge].from;
        let (end, potential) = (self.plan.edges[edge].end, self.potentials.at_end(from));
        let count = end.map(|end| Snippet::build(|s| self.count(s, from, end, potential))).unwrap_or_default();
        let is_done = self.is_set_early(edge);
        let reload = Snippet::build(|s| {
            if let Some(word) = self.plan.blocks[from].storage.and_then(Storage::in_frame) {
                s.set(NUMBER, word);
            }
        });
        [reload, count, if is_done { Snippet::default() } else { Snippet::build(|s| self.go_on(s, edge, potential)) }]
    }

    /// Puts the number in `slot` before the call that ends `block`. [`NUMBER`] is free afterwards.
    pub(in crate::profiler) fn save(&self, s: &mut Snippet, block: BlockId, slot: FrameSlot) {
        slot.save_number(s, self.kept(block), NUMBER, self.potentials.at_end(block));
    }

    /// The number itself at the end of `block`, as a sum.
    pub(in crate::profiler) fn number_at(&self, block: BlockId) -> (Local, i64) {
        (NUMBER, self.potentials.at_end(block))
    }

    /// Takes the number from `slot` after a call, unless a helper has, and does what `edge` does.
    pub(in crate::profiler) fn resume(&self, s: &mut Snippet, edge: EdgeId, slot: Option<FrameSlot>) {
        let (from, plan, lost) = (self.graph[edge].from, self.plan.edges[edge], s.place());
        match slot {
            Some(slot) => slot.load_number(s, self.kept(from), NUMBER, lost),
            None => s.branch_if(NUMBER, Relation::AtLeast, self.kept(from).paths as i64, lost),
        }
        if let Some(end) = plan.end {
            self.count(s, from, end, 0);
        }
        self.go_on(s, edge, 0);
        s.seldom(lost, |s| {
            if let (Some(target), Some(number)) = (self.graph[edge].target(), plan.resumed) {
                self.start(s, target, number);
            }
        });
    }

    pub(in crate::profiler) fn kept(&self, call: BlockId) -> KeptNumber {
        KeptNumber { call: self.graph.last(call).address, paths: self.plan.blocks[call].paths }
    }

    fn start(&self, s: &mut Snippet, block: BlockId, number: u64) {
        if self.has_number(block) {
            s.set(NUMBER, (number as i64).wrapping_sub(self.potentials.at_start(block)));
        }
    }

    /// Takes the number along `edge`, from where its potential is `potential`.
    fn go_on(&self, s: &mut Snippet, edge: EdgeId, potential: i64) {
        let Some(target) = self.graph[edge].target() else { return };
        match self.plan.edges[edge].onward {
            Onward::Add(increment) if self.has_number(self.graph[edge].from) => {
                add(s, potential.wrapping_add(increment as i64).wrapping_sub(self.potentials.at_start(target)));
            }
            Onward::Add(increment) => {
                self.start(s, target, self.plan.blocks[self.graph[edge].from].known.unwrap_or(0) + increment);
            }
            Onward::Start(number) => self.start(s, target, number),
            Onward::Nothing => {}
        }
    }

    /// Counts the path to `block` at the end with this index.
    fn count(&self, s: &mut Snippet, block: BlockId, index: u32, potential: i64) {
        let (end, subject) = (&self.plan.ends[index as usize], self.plan.first_end + index);
        let known = self.plan.blocks[block].known;
        let number = |s: &mut Snippet| known.map_or_else(|| whole_number(s, potential).into(), |it| (it as i64).into());
        if self.plan.uses.traces {
            let (code, addend) =
                (end.code.map_or(Code::OfEnd(subject), Code::OfFirstPath), if known.is_some() { 0 } else { potential });
            tracing::append(s, self.state, code, known.map_or(NUMBER.into(), |it| (it as i64).into()), addend);
        }
        if self.plan.uses.has_laps && end.described.kind != EndKind::Checkpoint {
            if end.described.kind == EndKind::Jump && self.jumps_out.binary_search(&block).is_ok() {
                let number = number(s);
                metrics::step(s, Step::JumpOut, number, subject as usize);
            } else {
                metrics::add_to_lap(s, self.state, subject, number);
            }
        }
        let pin = self.plan.pins.binary_search_by_key(&(index, known), |pin| (pin.end, Some(pin.number)));
        if let Some(counter) = pin.ok().and_then(|pin| self.plan.pins[pin].counter) {
            return s.count(self.state.counter(counter));
        }
        let calls_helper = known.is_none() && self.weights.of_block(self.graph, block) < self.state.helpers_below;
        let counter = match end.counters {
            Counters::None => return,
            Counters::Static(first) if known.is_some() => self.state.counter(first),
            Counters::Static(first) => element(s, self.state.counter(first), potential),
            Counters::Array(array) if calls_helper => {
                let packed = u64::from(array) << ARRAY_SHIFT | end.paths << LENGTH_SHIFT | u64::from(subject);
                return Helper::CountInArray.call_with_sum(s, (NUMBER, potential), packed as i64);
            }
            Counters::Seldom | Counters::Records if calls_helper => {
                return Helper::CountInRecord.call_with_sum(s, (NUMBER, potential), Kind::Path.key(subject).into());
            }
            Counters::Array(array) => {
                let (cell, pointer, missing) = (self.state.array_cell(array), s.scratch(), s.place());
                s.set(pointer, cell);
                s.branch_if(pointer, Relation::Equal, 0, missing);
                s.seldom(missing, |s| {
                    s.call(Service::Array as u8, end.paths as i64, i64::from(Kind::Array.key(subject)), Some(pointer));
                    s.store(cell, pointer);
                });
                element(s, Location::at(pointer, 0), potential)
            }
            Counters::Seldom | Counters::Records => {
                let number = number(s);
                let record = self.record(s, number, subject, end.paths, matches!(end.counters, Counters::Seldom));
                s.count(Location::at(record, 0));
                if self.state.has_metrics() && !self.plan.uses.has_laps {
                    let step = if end.described.kind == EndKind::Checkpoint { Step::Checkpoint } else { Step::PathEnd };
                    metrics::step_with(s, step, 0.into(), record);
                }
                return;
            }
        };
        s.count(counter);
    }

    /// Finds the record of one of the `paths` of the end `subject`. If that `is_seldom` needed, the runtime does.
    fn record(&self, s: &mut Snippet, number: Operand, subject: u32, paths: u64, is_seldom: bool) -> Local {
        let (kind, service) = match self.contexts {
            Some(_) => (Kind::PathInContext, Service::PathInContext),
            None => (Kind::Path, Service::Record),
        };
        match (self.contexts, number) {
            _ if is_seldom => {
                let record = s.scratch();
                s.call(service as u8, number, i64::from(kind.key(subject)), Some(record));
                record
            }
            (Some(contexts), _) => {
                let cell = contexts.number_of_site(s, 0);
                self.state.record_in_context(s, cell, number, (kind.key(subject), paths))
            }
            (None, Operand::Local(number)) => self.state.record(s, number, kind.key(subject)),
            (None, _) => {
                let key = s.scratch();
                s.set(key, number);
                self.state.record(s, key, kind.key(subject))
            }
        }
    }
}

/// Does what [`Helper::CountInArray`] is for.
pub(in crate::profiler) fn count_in_any_array(s: &mut Snippet, state: &State, [number, packed]: [Local; 2]) {
    let (pointer, missing) = (s.scratch(), s.place());
    s.compute(pointer, packed, Arithmetic::ShiftRight, i64::from(ARRAY_SHIFT));
    s.set(pointer, state.array_cell(0).element(pointer, state.word));
    s.branch_if(pointer, Relation::Equal, 0, missing);
    s.seldom(missing, |s| {
        let key = s.scratch();
        s.compute(key, packed, Arithmetic::And, (1 << LENGTH_SHIFT) - 1);
        s.compute(key, key, Arithmetic::Multiply, i64::from(Kind::Array.key(1) - Kind::Array.key(0)));
        s.add(key, key, i64::from(Kind::Array.key(0)));
        s.compute(pointer, packed, Arithmetic::ShiftRight, i64::from(LENGTH_SHIFT));
        s.compute(pointer, pointer, Arithmetic::And, (1 << (ARRAY_SHIFT - LENGTH_SHIFT)) - 1);
        s.call(Service::Array as u8, pointer, key, Some(pointer));
        s.compute(packed, packed, Arithmetic::ShiftRight, i64::from(ARRAY_SHIFT));
        s.store(state.array_cell(0).element(packed, state.word), pointer);
    });
    s.count(Location::at(pointer, 0).element(number, 8));
}

fn add(s: &mut Snippet, addend: i64) {
    if addend != 0 {
        s.add(NUMBER, NUMBER, addend);
    }
}

/// A register that holds the number itself.
fn whole_number(s: &mut Snippet, potential: i64) -> Local {
    if potential == 0 {
        return NUMBER;
    }
    let number = s.scratch();
    s.add(number, NUMBER, potential);
    number
}

/// The path's counter among those that start at `first`.
fn element(s: &mut Snippet, first: Location, potential: i64) -> Location {
    const NEAR: std::ops::Range<i64> = -(1 << 18)..1 << 18;
    if NEAR.contains(&potential) {
        first.element(NUMBER, 8).plus(8 * potential as i32)
    } else {
        first.element(whole_number(s, potential), 8)
    }
}
