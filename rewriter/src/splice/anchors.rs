//! Registers that point to the counters, where finding those takes several instructions.
//!
//! Like a variable, an anchor lasts until the next call, unless it is in a register window and threads share the counters.
//! Unlike one it can always be made anew, and snippets can do
//! without. So blocks are joined, along the busiest edges first, while they have a free register in common, and a
//! group gets an anchor only if its snippets run more often than control enters it.

use eelrs_arch::assembler::Target;
use eelrs_arch::graph::{BlockId, BlockMap, EdgeId, Entrance};
use eelrs_arch::snippet::{Local, Operand, Route};
use eelrs_arch::{Abi, Flow, Reg, RegSet, Snippet, Tuning};
use petgraph::unionfind::UnionFind;

use super::homes::{Allocator, Homes};

/// An anchor points to a multiple of this, as counters are aligned.
const ALIGNMENT: i64 = 8;

/// A register, and the offset whose address it holds: into the thread's area, or without a route into the state.
pub(super) type Anchor = (Reg, u32);

/// The snippet that makes `anchor`.
pub(super) fn cast((register, offset): Anchor, route: Option<&Route>, abi: &Abi) -> Snippet {
    Snippet::build(|s| match route {
        // Position-independent code borrows the link register to find a variable on the way.
        Some(route) if route.last.is_some() && abi.registers.link_register == Some(register) => {
            let area = s.scratch();
            route.follow(s, area, offset);
            s.set(Local::Register(register), area);
        }
        Some(route) => route.follow(s, Local::Register(register), offset),
        None => s.set(Local::Register(register), Operand::AddressOf(Target::State(offset))),
    })
}

/// What speaks for and against an anchor in one group of blocks.
#[derive(Clone, Default)]
struct Balance {
    /// The offsets that snippets use, each with how often.
    uses: Vec<(i64, f32)>,
    /// How often those snippets run, less how often the anchor would have to be made.
    gain: f32,
    has_area: bool,
}

impl Balance {
    fn add<'s>(&mut self, snippets: impl Iterator<Item = &'s Snippet>, weight: f32) {
        for snippet in snippets {
            let before = self.uses.len();
            self.uses.extend(snippet.usual_state(self.has_area).map(|offset| (offset, weight)));
            self.gain += if self.uses.len() > before { weight } else { 0.0 };
        }
    }

    /// The offset that has the most uses within reach.
    fn best_offset(&mut self, tuning: Tuning) -> u32 {
        let reach = i64::from(tuning.anchor_reach);
        if reach == 0 {
            return 0;
        }
        self.uses.sort_by_key(|&(offset, _)| offset);
        let (mut first, mut within, mut best) = (0, 0.0, (0.0, 0..0));
        for &(offset, weight) in &self.uses {
            within += weight;
            while offset - self.uses[first].0 >= 2 * (reach - 2 * ALIGNMENT) {
                within -= self.uses[first].1;
                first += 1;
            }
            if within > best.0 {
                best = (within, self.uses[first].0..offset);
            }
        }
        let (_, used) = best;
        let offset = match tuning.anchor_page.map(i64::from) {
            Some(_) if used.end < 2 * reach => 0,
            Some(page) => used.start / page * page,
            None => used.start.midpoint(used.end) / ALIGNMENT * ALIGNMENT,
        };
        offset.clamp(0, i32::MAX.into()) as u32
    }
}

impl Allocator<'_> {
    /// The anchor of each block, among the registers in `usable` that the variables in `homes` leave.
    pub(super) fn anchors(&self, usable: RegSet, homes: &[Homes]) -> BlockMap<Option<Anchor>> {
        let graph = self.graph;
        let is_wanted = self.wanted();
        let room = |block: BlockId| is_wanted[block].then(|| self.room(block, usable, homes)).flatten();
        let mut free: Vec<Option<RegSet>> = graph.blocks().map(room).collect();

        let mut groups = UnionFind::<u32>::new(graph.len());
        let mut edges: Vec<EdgeId> = graph.edges().filter(|&edge| self.carries_anchor(edge)).collect();
        edges.sort_by(|&a, &b| self.weights[b].total_cmp(&self.weights[a]));
        for (from, to) in edges.into_iter().filter_map(|edge| Some((graph[edge].from, graph[edge].target()?))) {
            let [a, b] = [from, to].map(|block| free[groups.find_mut(block.0) as usize].unwrap_or_default());
            if a.overlaps(b) {
                groups.union(from.0, to.0);
                free[groups.find_mut(from.0) as usize] = Some(a & b);
            }
        }

        let groups = BlockMap::from(groups.into_labeling());
        let mut balances = self.balances(&groups);
        let anchor = |(free, balance): (Option<RegSet>, &mut Balance)| {
            let register = free?.last().filter(|_| balance.gain > 0.0)?;
            Some((register, balance.best_offset(self.abi.tuning)))
        };
        let anchors: Vec<_> = free.into_iter().zip(&mut balances).map(anchor).collect();
        groups.values().map(|&group| anchors[group as usize]).collect()
    }

    /// Whether an anchor is still there on `edge`.
    pub(super) fn carries_anchor(&self, edge: EdgeId) -> bool {
        let from = self.graph[edge].from;
        let outlasts = !self.graph.last(from).flow.is_routine_call() || !self.lasting(from).is_empty();
        outlasts && !(self.route.is_some() && self.edits.on_edges[edge].iter().any(Snippet::moves_area))
    }

    /// The registers in which an anchor outlasts the call that ends `block`. A thread may come back with another area.
    fn lasting(&self, block: BlockId) -> RegSet {
        if self.route.is_some() { RegSet::NONE } else { self.facts.lasting(block) }
    }

    /// For each block, whether a snippet may use the counters between its start and the next call.
    fn wanted(&self) -> BlockMap<bool> {
        let (graph, uses_state) =
            (self.graph, |snippet: &Snippet| snippet.usual_state(self.route.is_some()).next().is_some());
        let uses = |&block: &BlockId| {
            let edges = graph.edges_from(block).filter(|&edge| self.carries_anchor(edge));
            let on_edges = edges.flat_map(|edge| &self.edits.on_edges[edge]);
            self.edits.within(block).map(|(_, snippet)| snippet).chain(on_edges).any(uses_state)
        };
        let (mut is_wanted, mut pending) = (graph.block_map(false), graph.blocks().filter(uses).collect::<Vec<_>>());
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut is_wanted[block], true) {
                let edges = graph.edges_to(block).iter().filter(|&&edge| self.carries_anchor(edge));
                pending.extend(edges.map(|&edge| graph[edge].from));
            }
        }
        is_wanted
    }

    /// The registers that could be the anchor throughout `block` and on its edges, if one would be left for snippets.
    fn room(&self, block: BlockId, usable: RegSet, homes: &[Homes]) -> Option<RegSet> {
        let (graph, live) = (self.graph, self.facts.live_within(block));
        let instructions = graph.instructions(block);
        let lasting = Some(self.lasting(block)).filter(|it| graph.last(block).flow.is_routine_call() && !it.is_empty());
        let length = if lasting.is_some() { instructions.len() } else { self.facts.length_before_leaving(block) };
        let written = instructions[..length].iter().map(|instruction| instruction.writes);
        let nearby = || graph.predecessors(block).chain(graph.successors(block)).chain([block]);
        let variables = homes.iter().flat_map(|homes| nearby().filter_map(|block| homes.in_block[block]));
        // No snippet borrows the link register, so it makes the best anchor once its value has been saved.
        let link =
            (usable - self.abi.registers.scratch) & self.abi.registers.link_register.into_iter().collect::<RegSet>();
        let usable = (usable & self.abi.registers.scratch) - variables.collect::<RegSet>();
        // Where constants are short, most steps take a register more.
        let on_edges = graph.edges_from(block).flat_map(|edge| &self.edits.on_edges[edge]);
        let snippets = self.edits.within(block).map(|(_, snippet)| snippet).chain(on_edges);
        let snippets = snippets.chain(self.edits.at_entrance(block, Entrance::Call));
        let others = match self.abi.tuning.anchor_reach {
            0 if graph.last(block).flow != Flow::IndirectJump => snippets.map(Snippet::most_scratch).max().unwrap_or(0),
            _ => 1,
        };
        let is_spacious = |live: RegSet| (usable - live).len() > others;
        let candidates = (usable | link) & lasting.unwrap_or(RegSet::ALL);
        let free = live[..=length].iter().copied().chain(written).fold(candidates, |free, busy| free - busy);
        // A jump may need a register for its translated target, which its delay slot must not write.
        let last = graph.last(block);
        let at_jump =
            if last.flow == Flow::IndirectJump { live[instructions.len() - 1] | last.writes } else { live[0] };
        let free =
            if is_spacious(live[0]) && is_spacious(live[length]) && is_spacious(at_jump) { free } else { free & link };
        (!free.is_empty()).then_some(free)
    }

    /// By the number of the group.
    fn balances(&self, groups: &BlockMap<u32>) -> Vec<Balance> {
        let empty = Balance { has_area: self.route.is_some(), ..Balance::default() };
        let (graph, mut balances) = (self.graph, vec![empty; groups.len()]);
        let weight = |edge: EdgeId| self.weights[edge];
        for block in graph.blocks() {
            let (balance, runs) = (&mut balances[groups[block] as usize], graph.edges_from(block).map(weight).sum());
            balance.add(self.edits.within(block).map(|(_, snippet)| snippet), runs);
            for edge in graph.edges_from(block).filter(|&edge| self.carries_anchor(edge)) {
                balance.add(self.edits.on_edges[edge].iter(), weight(edge));
            }
            let mut entered: f32 = runs;
            for &edge in graph.edges_to(block) {
                entered -= weight(edge);
                if !self.carries_anchor(edge) {
                    balance.add(self.edits.on_edges[edge].iter(), weight(edge));
                }
                if !self.carries_anchor(edge) || groups[graph[edge].from] != groups[block] {
                    balance.gain -= weight(edge);
                }
            }
            if !graph[block].entrances.is_empty() {
                balance.add(self.edits.at_entrance(block, Entrance::Call).iter(), entered.max(0.0));
                balance.add(self.edits.at_entrance(block, Entrance::Label).iter(), entered.max(0.0));
                balance.gain -= entered.max(0.0);
            }
        }
        balances
    }
}
