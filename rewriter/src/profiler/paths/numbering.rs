//! Where paths start and end, and their numbers. [`map::Numbering`] decodes what is assigned here.

use eelrs_arch::DelaySlot;
use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, EdgeKind, EdgeMap, Entrance, Entrances, Graph};
use eelrs_map::{self as map, Arrival, Departure, EndKind};
use eelrs_runtime::interface::MAX_ARRAY;
use smallvec::SmallVec;

use super::{BlockPlan, Counters, EdgePlan, EndPlan, Onward, PathPlan, Uses};
use crate::analysis::{Dispatch, Loops, Routine, RoutineFacts};
use crate::probes::activation::Storage;
use crate::profiler::contexts::needs_site;
use crate::profiler::weights::Weights;

/// Ends with up to this many paths have static counters, which every process and thread pays for.
const MAX_STATIC: u64 = 16;
const MAX_STATIC_IN_LOOPS: u64 = 64;

/// An edge is cold if it takes at most this share of the ways into its target.
const COLD: f32 = 1.0 / 1024.0;

/// The index that each block has in the map.
pub(in crate::profiler) struct Ranks(BlockMap<u32>);

impl Ranks {
    pub(in crate::profiler) fn new(loops: &Loops) -> Self {
        let mut ranks = BlockMap::from(vec![0; loops.order().len()]);
        for (rank, &block) in (0..).zip(loops.order()) {
            ranks[block] = rank;
        }
        Self(ranks)
    }

    pub(in crate::profiler) fn of(&self, block: BlockId) -> u32 {
        self.0[block]
    }

    pub(in crate::profiler) fn departure(&self, routine: Routine<'_>, edge: EdgeId) -> Departure {
        let (graph, from) = (routine.graph(), routine.graph()[edge].from);
        let runs_slot = graph.last(from).slot == DelaySlot::IfTaken && graph[edge].kind != EdgeKind::Next;
        Departure { block: self.of(from), slot: if runs_slot { routine.abi().slot_size() } else { 0 } }
    }
}

struct Numberer<'a> {
    routine: Routine<'a>,
    graph: &'a Graph,
    loops: &'a Loops,
    ranks: &'a Ranks,
    weights: &'a Weights,
    /// By block.
    fails: BlockMap<bool>,
    returns_twice: BlockMap<bool>,
    is_cut: EdgeMap<bool>,
    is_cold: EdgeMap<bool>,
    /// For each block that has been numbered, whether all paths to it can have versions.
    may_have_versions: BlockMap<bool>,
    /// The most paths that may reach a block.
    limit: u64,
    plan: PathPlan,
}

impl PathPlan {
    pub(in crate::profiler) fn new(facts: &RoutineFacts<'_>, ranks: &Ranks, weights: &Weights, uses: Uses) -> Self {
        let (routine, graph, loops) = (facts.routine, facts.routine.graph(), &facts.loops);
        let has_number = blocks_after_joins(graph, loops);
        let entries = graph.entered_by(Entrances::CALL).map(|entry| weights.of_entrances(graph, entry)).sum();
        let numbers_at = |block: BlockId| {
            let keeps = has_number[block] && graph.successors(block).next().is_some();
            if keeps { weights.of_block(graph, block) } else { 0.0 }
        };
        let storage = Storage::choose(facts, (entries, uses.has_contexts), numbers_at);
        let plan_block = |block: BlockId| BlockPlan {
            has_room: facts.has_room_for_variable(block),
            storage: storage[block],
            always_goes_on: routine.always_goes_on(block),
            ..BlockPlan::default()
        };
        let mut blocks: BlockMap<BlockPlan> = graph.blocks().map(plan_block).collect();
        deny_room_to_calls_that_lead_to_none(graph, &mut blocks);
        let plan = Self {
            uses,
            blocks,
            edges: graph.edge_map(EdgePlan::default()),
            starts: Vec::new(),
            ends: Vec::new(),
            pins: Vec::new(),
            first_end: 0,
            arrivals: Vec::with_capacity(graph.edges().len() + 1),
            arrival_ends: Vec::with_capacity(graph.len()),
        };
        let (is_cut, limit) = (graph.edge_map(false), 1 << (8 * routine.abi().word - 2));
        let mut numberer = Numberer {
            routine,
            graph,
            loops,
            ranks,
            weights,
            fails: loops.failing(graph),
            returns_twice: graph
                .blocks()
                .map(|it| routine.callee(it).is_some_and(|callee| routine.analysis.returns_twice(callee)))
                .collect(),
            is_cold: is_cut.clone(),
            is_cut,
            may_have_versions: graph.block_map(false),
            limit,
            plan,
        };
        for &block in loops.order() {
            numberer.arrive(block);
        }
        for &block in loops.order() {
            numberer.depart(block);
        }
        if uses.traces {
            for &block in loops.order() {
                numberer.add_checkpoint(block);
            }
        }
        numberer.plan
    }
}

/// For each block, whether more than one path reaches it.
fn blocks_after_joins(graph: &Graph, loops: &Loops) -> BlockMap<bool> {
    let mut is_after_join = graph.block_map(false);
    for &block in loops.order() {
        let ways_in = graph.edges_to(block).len() + usize::from(!graph[block].entrances.is_empty());
        is_after_join[block] = ways_in > 1 || graph.predecessors(block).any(|from| is_after_join[from]);
    }
    is_after_join
}

/// After a call in whose slot the number waits, two paths arrive even across a cut: the number may have been lost. So
/// if there is no room for a number after such a call, paths are cut before it, and it has none to keep.
fn deny_room_to_calls_that_lead_to_none(graph: &Graph, blocks: &mut BlockMap<BlockPlan>) {
    let mut pending: Vec<BlockId> = graph.blocks().filter(|&block| !blocks[block].has_room).collect();
    while let Some(block) = pending.pop() {
        for call in graph.predecessors(block) {
            let plan = &mut blocks[call];
            if plan.has_room && plan.storage == Some(Storage::FrameSlot) {
                plan.has_room = false;
                pending.push(call);
            }
        }
    }
}

/// The arrivals of one block, and how many paths they bring.
struct Arrivals {
    /// They follow those of the earlier blocks.
    list: Vec<Arrival>,
    paths: u64,
}

impl Arrivals {
    /// Returns the number of the arrival's first path.
    fn add(&mut self, arrival: Arrival, paths: u64) -> u64 {
        self.list.push(arrival);
        self.paths += paths;
        self.paths - paths
    }
}

impl Numberer<'_> {
    fn paths_to(&self, block: BlockId) -> u64 {
        self.plan.blocks[block].paths
    }

    fn returns_twice(&self, block: BlockId) -> bool {
        self.returns_twice[block]
    }

    /// Whether a path that comes along `edge` may have lost its number in a call.
    fn may_be_lost(&self, edge: EdgeId) -> bool {
        let from = self.graph[edge].from;
        // The source of a back edge has not been numbered yet.
        self.plan.blocks[from].storage == Some(Storage::FrameSlot) && self.paths_to(from) != 1
    }

    /// Whether each of this many `paths` to `block` can have code of its own from its start, and so needs no number.
    fn can_have_versions(&self, block: BlockId, paths: u128) -> bool {
        const FEW: u128 = 8;
        let may_lose_number = self.plan.blocks[block].storage == Some(Storage::FrameSlot);
        let brings_versions = |&edge: &EdgeId| {
            let is_start = self.loops.is_back_edge(edge) || self.is_cut[edge];
            !self.may_be_lost(edge) && (is_start || self.may_have_versions[self.graph[edge].from])
        };
        paths <= FEW && !may_lose_number && self.graph.edges_to(block).iter().all(brings_versions)
    }

    /// Cuts edges to `block` until its numbers fit: in a word, or in no register at all if none is free. Edges that a
    /// guide shows to be cold are cut as soon as they would cost the busy paths their static counters.
    fn cut(&mut self, block: BlockId) {
        let graph = self.graph;
        let mut edges: SmallVec<[EdgeId; 8]> = graph.edges_to(block).into();
        edges.retain(|edge| !self.returns_twice(graph[*edge].from));
        let blocks = &self.plan.blocks;
        let brings = |edge: &EdgeId| u128::from(blocks[graph[*edge].from].paths.max(1));
        let mut total: u128 = edges.iter().map(brings).sum();
        if !self.plan.blocks[block].has_room && total > 1 && !self.can_have_versions(block, total) {
            for edge in edges.iter() {
                self.is_cut[*edge] = true;
            }
            return;
        }
        if self.weights.are_counts && total > MAX_STATIC_IN_LOOPS.into() {
            let threshold = (self.weights.of_block(graph, block) * COLD).max(1.0);
            let is_cold = |&edge: &EdgeId| self.weights[edge] < threshold && brings(&edge) > 1;
            // Where all is cold, there is nothing to gain.
            if edges.iter().any(|&edge| self.weights[edge] >= 1.0) {
                let cold: Vec<EdgeId> = edges.iter().copied().filter(is_cold).collect();
                edges.retain(|edge| !is_cold(edge));
                total -= cold.iter().map(brings).sum::<u128>();
                for edge in cold.iter() {
                    self.is_cold[*edge] = true;
                }
            }
        }
        if total > self.limit.into() {
            edges.sort_by_key(brings);
            let sizes: Vec<u128> = edges.iter().map(brings).collect();
            // Cutting well below the limit keeps the next blocks from having to cut again.
            for (edge, size) in edges.into_iter().zip(sizes).rev() {
                self.is_cut[edge] = total > u128::from(self.limit >> 8) && size > 1;
                total -= size;
            }
        }
    }

    fn arrive(&mut self, block: BlockId) {
        self.cut(block);
        let graph = self.graph;
        let mut arrivals = Arrivals { list: std::mem::take(&mut self.plan.arrivals), paths: 0 };
        let starts = [
            (Entrance::Call, Arrival::Entry),
            (Entrance::Label, Arrival::Label),
            (Entrance::LandingPad, Arrival::LandingPad),
        ];
        for (entrance, arrival) in starts.into_iter().filter(|(way, _)| way.applies(graph[block].entrances)) {
            self.plan.starts.push((block, entrance, arrivals.add(arrival, 1)));
        }
        let (mut after_loop, mut after_cut, mut after_cold) = (None, None, None);
        for &edge in graph.edges_to(block) {
            let (from, departure) = (graph[edge].from, self.ranks.departure(self.routine, edge));
            let returns_twice = self.returns_twice(from);
            let onward = if returns_twice {
                Onward::Start(arrivals.add(Arrival::Returned(departure), 1))
            } else if self.is_cut[edge] {
                Onward::Start(*after_cut.get_or_insert_with(|| arrivals.add(Arrival::Cut, 1)))
            } else if self.is_cold[edge] {
                Onward::Start(*after_cold.get_or_insert_with(|| arrivals.add(Arrival::Cold, 1)))
            } else if self.loops.is_back_edge(edge) {
                Onward::Start(*after_loop.get_or_insert_with(|| arrivals.add(Arrival::Loop, 1)))
            } else {
                Onward::Add(arrivals.add(Arrival::Edge(departure), self.paths_to(from)))
            };
            let resumed =
                (self.may_be_lost(edge) && !returns_twice).then(|| arrivals.add(Arrival::Resumed(departure), 1));
            self.plan.edges[edge] = EdgePlan { end: None, onward, resumed };
        }
        self.may_have_versions[block] = arrivals.paths <= 1 || self.can_have_versions(block, arrivals.paths.into());
        let plan = &mut self.plan.blocks[block];
        plan.paths = arrivals.paths.max(1);
        if plan.paths == 1 {
            (plan.known, plan.storage) = (Some(0), None);
        }
        self.plan.arrival_ends.push(arrivals.list.len() as u32);
        self.plan.arrivals = arrivals.list;
    }

    fn depart(&mut self, block: BlockId) {
        let (graph, plan) = (self.graph, self.plan.blocks[block]);
        let whole = Departure { block: self.ranks.of(block), slot: 0 };
        let leads_nowhere = graph.edges_from(block).all(|edge| graph[edge].to == Destination::Nowhere);
        if leads_nowhere || self.returns_twice(block) {
            self.plan.blocks[block].checkpoint = Some(self.end(block, whole, EndKind::Stop));
            self.plan.blocks[block].storage = None;
            return;
        }
        if plan.storage == Some(Storage::FrameSlot) || !plan.always_goes_on {
            self.plan.blocks[block].checkpoint = Some(self.end(block, whole, EndKind::Checkpoint));
        }
        for edge in graph.edges_from(block) {
            let kind = match graph[edge].to {
                Destination::Block(to) if self.is_cut[edge] => EndKind::Cut(self.ranks.of(to)),
                Destination::Block(to) if self.is_cold[edge] => EndKind::Cold(self.ranks.of(to)),
                Destination::Block(to) if self.loops.is_back_edge(edge) => EndKind::Loop(self.ranks.of(to)),
                Destination::Block(_) | Destination::Nowhere => continue,
                Destination::Outside(_) | Destination::Computed => EndKind::Jump,
                Destination::Return => EndKind::Return,
            };
            self.plan.edges[edge].end = Some(self.end(block, self.ranks.departure(self.routine, edge), kind));
        }
    }

    /// In a trace, what runs before a call has to come before its callee. These ends come last, so that the others have
    /// the same ids in every mode.
    fn add_checkpoint(&mut self, block: BlockId) {
        if self.plan.blocks[block].checkpoint.is_none() && self.routine.callee(block).is_some_and(needs_site) {
            let whole = Departure { block: self.ranks.of(block), slot: 0 };
            self.plan.blocks[block].checkpoint = Some(self.end(block, whole, EndKind::Checkpoint));
        }
    }

    fn end(&mut self, block: BlockId, from: Departure, kind: EndKind) -> u32 {
        let repeats = self.loops.depth(block) > 0 || self.routine.dispatch() != Dispatch::None;
        let paths = self.paths_to(block);
        let counters = match paths {
            _ if !self.plan.uses.counts => Counters::None,
            _ if self.plan.uses.needs_record && self.fails[block] => Counters::Seldom,
            _ if self.plan.uses.needs_record => Counters::Records,
            _ if paths <= MAX_STATIC || repeats && paths <= MAX_STATIC_IN_LOOPS => Counters::Static(0),
            _ if self.fails[block] => Counters::Seldom,
            _ if paths <= MAX_ARRAY.into() => Counters::Array(0),
            _ => Counters::Records,
        };
        let described = map::End { from, kind, first_counter: None };
        self.plan.ends.push(EndPlan { described, paths, counters, code: None });
        self.plan.ends.len() as u32 - 1
    }
}
