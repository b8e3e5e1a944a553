//! Where paths start and end, and their numbers. [`map::Numbering`] decodes what is assigned here.

use eelrs_arch::graph::{BlockId, Destination, EdgeId, EdgeKind, Graph};
use eelrs_arch::{Instruction, Slot};
use eelrs_profile::map::{self, Arrival, Departure, EndKind};
use eelrs_runtime::interface::MAX_ARRAY;

use super::{BlockPlan, Counters, EdgePlan, EndPlan, Onward, PathPlan};
use crate::analysis::{Dispatch, Loops};
use crate::edit::{Entrance, Routine};
use crate::profiler::calls::Calls;

/// Ends with up to this many paths have static counters, which every process and thread pays for.
const MAX_STATIC: u64 = 8;
const MAX_STATIC_IN_LOOPS: u64 = 64;

struct Numberer<'a> {
    routine: Routine<'a>,
    graph: &'a Graph,
    calls: &'a Calls<'a>,
    loops: &'a Loops,
    /// Each block's index in the map.
    ranks: Vec<u32>,
    is_cut: Vec<bool>,
    /// The most paths that may reach a block.
    limit: u64,
    plan: PathPlan,
}

/// The arrivals of one block, and how many paths they bring.
#[derive(Default)]
struct Arrivals {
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

impl PathPlan {
    pub(in crate::profiler) fn new(routine: Routine<'_>, calls: &Calls<'_>) -> Self {
        let (graph, loops) = (routine.graph(), Loops::of(routine.graph()));
        let mut ranks = vec![0; graph.len()];
        (0..).zip(loops.order()).for_each(|(rank, block)| ranks[block.index()] = rank);
        let blocks =
            routine.room_for_variable().into_iter().map(|has_room| BlockPlan { has_room, ..BlockPlan::default() });
        let plan = Self {
            blocks: blocks.collect(),
            edges: vec![EdgePlan::default(); graph.edges().len()],
            starts: Vec::new(),
            ends: Vec::new(),
            first_end: 0,
            described: Vec::with_capacity(graph.len()),
        };
        let (is_cut, limit) = (vec![false; graph.edges().len()], 1 << (8 * routine.abi().word - 2));
        let mut numberer = Numberer { routine, graph, calls, loops: &loops, ranks, is_cut, limit, plan };
        loops.order().iter().for_each(|&block| numberer.arrive(block));
        loops.order().iter().for_each(|&block| numberer.depart(block));
        numberer.plan
    }
}

impl Numberer<'_> {
    fn paths_to(&self, block: BlockId) -> u64 {
        self.plan.blocks[block.index()].paths
    }

    fn returns_twice(&self, block: BlockId) -> bool {
        self.routine.callee(block).is_some_and(|callee| self.calls.returns_twice(callee))
    }

    /// Whether a path that comes along `edge` may have lost its number in a call.
    fn may_be_lost(&self, edge: EdgeId) -> bool {
        let from = self.graph[edge].from;
        // The source of a back edge has not been numbered yet.
        self.graph.last(from).flow.is_routine_call() && self.paths_to(from) != 1
    }

    fn departure(&self, edge: EdgeId) -> Departure {
        let from = self.graph[edge].from;
        let runs_slot = self.graph.last(from).slot == Slot::IfTaken && self.graph[edge].kind != EdgeKind::Next;
        Departure { block: self.ranks[from.index()], slot: if runs_slot { self.routine.abi().slot_size } else { 0 } }
    }

    /// Cuts edges to `block` until its numbers fit: in a word, or in no register at all if none is free.
    fn cut(&mut self, block: BlockId) {
        let graph = self.graph;
        let mut edges: Vec<EdgeId> = graph.edges_to(block).to_vec();
        edges.retain(|&edge| !self.returns_twice(graph[edge].from));
        let brings = |edge: &EdgeId| u128::from(self.paths_to(graph[*edge].from).max(1));
        let mut total: u128 = edges.iter().map(brings).sum();
        if !self.plan.blocks[block.index()].has_room && total > 1 {
            return edges.iter().for_each(|edge| self.is_cut[edge.index()] = true);
        }
        if total > self.limit.into() {
            edges.sort_by_key(brings);
            let sizes: Vec<u128> = edges.iter().map(brings).collect();
            // Cutting well below the limit keeps the next blocks from having to cut again.
            for (edge, size) in edges.into_iter().zip(sizes).rev() {
                self.is_cut[edge.index()] = total > u128::from(self.limit >> 8) && size > 1;
                total -= size;
            }
        }
    }

    fn arrive(&mut self, block: BlockId) {
        self.cut(block);
        let (graph, mut arrivals) = (self.graph, Arrivals::default());
        let starts = [
            (Entrance::Call, Arrival::Entry),
            (Entrance::Label, Arrival::Label),
            (Entrance::LandingPad, Arrival::LandingPad),
        ];
        for (entrance, arrival) in starts.into_iter().filter(|(way, _)| way.applies(graph[block].entrances)) {
            self.plan.starts.push((block, entrance, arrivals.add(arrival, 1)));
        }
        let (mut after_loop, mut after_cut) = (None, None);
        for &edge in graph.edges_to(block) {
            let (from, departure) = (graph[edge].from, self.departure(edge));
            let returns_twice = self.returns_twice(from);
            let onward = if returns_twice {
                Onward::Start(arrivals.add(Arrival::Returned(departure), 1))
            } else if self.is_cut[edge.index()] {
                Onward::Start(*after_cut.get_or_insert_with(|| arrivals.add(Arrival::Cut, 1)))
            } else if self.loops.is_back_edge(edge) {
                Onward::Start(*after_loop.get_or_insert_with(|| arrivals.add(Arrival::Loop, 1)))
            } else {
                Onward::Add(arrivals.add(Arrival::Edge(departure), self.paths_to(from)))
            };
            let resumed =
                (self.may_be_lost(edge) && !returns_twice).then(|| arrivals.add(Arrival::Resumed(departure), 1));
            self.plan.edges[edge.index()] = EdgePlan { end: None, onward, resumed };
        }
        self.plan.blocks[block.index()].paths = arrivals.paths.max(1);
        let mut sizes = Vec::with_capacity(graph.instructions(block).len());
        graph.instructions(block).iter().for_each(|instruction| self.add_sizes(instruction, &mut sizes));
        self.plan.described.push(map::Block { address: graph.address(block).0, sizes, arrivals: arrivals.list });
    }

    /// The machine instructions that run whenever `instruction` does.
    fn add_sizes(&self, instruction: &Instruction, sizes: &mut Vec<u8>) {
        let fixed_width = self.routine.abi().slot_size;
        match instruction.slot {
            Slot::None if fixed_width == 0 => sizes.push(instruction.size),
            Slot::None | Slot::IfTaken => sizes.push(fixed_width),
            Slot::Always => sizes.extend([fixed_width; 2]),
        }
    }

    fn depart(&mut self, block: BlockId) {
        let (graph, callee) = (self.graph, self.routine.callee(block));
        let whole = Departure { block: self.ranks[block.index()], slot: 0 };
        let leads_nowhere = graph.edges_from(block).all(|edge| graph[edge].to == Destination::Nowhere);
        if leads_nowhere || self.returns_twice(block) {
            self.plan.blocks[block.index()].checkpoint = Some(self.end(block, whole, EndKind::Stop));
            return;
        }
        let uses_slot = graph.last(block).flow.is_routine_call() && self.paths_to(block) > 1;
        if uses_slot || callee.is_some_and(|callee| !self.calls.is_plain(callee)) {
            self.plan.blocks[block.index()].checkpoint = Some(self.end(block, whole, EndKind::Checkpoint));
        }
        self.plan.blocks[block.index()].uses_slot = uses_slot;
        for edge in graph.edges_from(block) {
            let kind = match graph[edge].to {
                Destination::Block(to) if self.is_cut[edge.index()] => EndKind::Cut(self.ranks[to.index()]),
                Destination::Block(to) if self.loops.is_back_edge(edge) => EndKind::Loop(self.ranks[to.index()]),
                Destination::Block(_) | Destination::Nowhere => continue,
                Destination::Outside(_) | Destination::Computed => EndKind::Jump,
                Destination::Return => EndKind::Return,
            };
            self.plan.edges[edge.index()].end = Some(self.end(block, self.departure(edge), kind));
        }
    }

    fn end(&mut self, block: BlockId, from: Departure, kind: EndKind) -> u32 {
        let repeats = self.loops.depth(block) > 0 || self.routine.dispatch() != Dispatch::None;
        let paths = self.paths_to(block);
        let counters = match paths {
            _ if paths <= MAX_STATIC || repeats && paths <= MAX_STATIC_IN_LOOPS => Counters::Static(0),
            _ if paths <= MAX_ARRAY.into() => Counters::Array(0),
            _ => Counters::Records,
        };
        self.plan.ends.push(EndPlan { described: map::End { from, kind, first_counter: None }, paths, counters });
        self.plan.ends.len() as u32 - 1
    }
}
