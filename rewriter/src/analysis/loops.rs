//! Loops, dominators, and a guess at how often each edge runs.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, EdgeKind, EdgeMap, Entrances, Graph};
use eelrs_arch::{Addr, Flow};
use petgraph::unionfind::UnionFind;

/// How often a loop is taken to go round.
const ITERATIONS: f32 = 8.0;
/// The odds of an edge to code that never returns.
const FAILURE: f32 = 1.0 / 1024.0;
/// The odds of a branch forward, against falling through.
const FORWARD_JUMP: f32 = 0.5;
const MAX_WEIGHT: f32 = 1e12;

/// The loops of a graph. A loop with several ways in is headed by the block that a depth-first search meets first.
#[derive(Debug)]
pub struct Loops {
    order: Vec<BlockId>,
    is_back_edge: EdgeMap<bool>,
    /// The header of the innermost loop around each block, which for a header is that of the next loop out.
    parents: BlockMap<Option<BlockId>>,
    is_header: BlockMap<bool>,
    depths: BlockMap<u32>,
}

/// When a depth-first search entered each block, and how far it had got when it left.
type Visits = BlockMap<Range<u32>>;

impl Loops {
    /// Finds the loops of `graph`.
    pub fn of(graph: &Graph) -> Self {
        let mut loops = Self {
            order: Vec::with_capacity(graph.len()),
            is_back_edge: graph.edge_map(false),
            parents: graph.block_map(None),
            is_header: graph.block_map(false),
            depths: graph.block_map(0),
        };
        let (preorder, visits) = loops.search(graph);
        loops.nest(graph, &preorder, &visits);
        for block in preorder {
            let outer = loops.parents[block].map_or(0, |parent| loops.depths[parent]);
            loops.depths[block] = outer + u32::from(loops.is_header[block]);
        }
        loops
    }

    fn search(&mut self, graph: &Graph) -> (Vec<BlockId>, Visits) {
        const OPEN: u32 = u32::MAX;
        let (mut preorder, mut visits): (Vec<BlockId>, Visits) = (Vec::new(), graph.block_map(0..0));
        let roots = graph.entered_by(Entrances::CALL).chain(graph.entered_by(Entrances::all())).chain(graph.blocks());
        let mut stack = Vec::new();
        for root in roots {
            let mut next = Some(root).filter(|&root| visits[root].end == 0);
            loop {
                if let Some(block) = next.take() {
                    visits[block] = preorder.len() as u32..OPEN;
                    preorder.push(block);
                    stack.push((block, graph.edges_from(block).rev()));
                }
                let Some((block, edges)) = stack.last_mut() else { break };
                let Some(edge) = edges.next() else {
                    visits[*block].end = preorder.len() as u32;
                    self.order.push(*block);
                    stack.pop();
                    continue;
                };
                match graph[edge].target().map(|target| (target, visits[target].end)) {
                    Some((target, 0)) => next = Some(target),
                    Some((target, OPEN)) => (self.is_back_edge[edge], self.is_header[target]) = (true, true),
                    _ => {}
                }
            }
        }
        self.order.reverse();
        (preorder, visits)
    }

    /// Collapses the loops from the inside out, each by walking backwards from its back edges.
    fn nest(&mut self, graph: &Graph, preorder: &[BlockId], visits: &Visits) {
        let mut collapsed = UnionFind::<u32>::new(graph.len());
        let mut outermost: Vec<BlockId> = graph.blocks().collect();
        for &header in preorder.iter().rev().filter(|&&block| self.is_header[block]) {
            let latches = graph.edges_to(header).iter().filter(|&&edge| self.is_back_edge[edge]);
            let mut pending: Vec<BlockId> = latches.map(|&edge| graph[edge].from).collect();
            while let Some(block) = pending.pop() {
                let member = outermost[collapsed.find_mut(block.0) as usize];
                if member != header && visits[header].contains(&visits[member].start) {
                    self.parents[member] = Some(header);
                    collapsed.union(member.0, header.0);
                    outermost[collapsed.find_mut(header.0) as usize] = header;
                    pending.extend(graph.predecessors(member));
                }
            }
        }
    }

    /// All blocks, each after those that lead to it other than by a back edge.
    pub fn order(&self) -> &[BlockId] {
        &self.order
    }

    /// Whether `edge` closes a loop. Without these edges the graph has no cycle.
    pub fn is_back_edge(&self, edge: EdgeId) -> bool {
        self.is_back_edge[edge]
    }

    /// Whether the graph has no loop.
    pub fn is_empty(&self) -> bool {
        !self.is_header.values().any(|&is_header| is_header)
    }

    /// The header of the innermost loop that `block` is in.
    pub fn header(&self, block: BlockId) -> Option<BlockId> {
        if self.is_header[block] { Some(block) } else { self.parents[block] }
    }

    /// The header of the next loop out from that of `header`.
    pub fn parent(&self, header: BlockId) -> Option<BlockId> {
        self.parents[header]
    }

    /// How many loops `block` is in.
    pub fn depth(&self, block: BlockId) -> u32 {
        self.depths[block]
    }

    /// For each block, whether it leads without a loop to a trap or a call that never returns, whatever it does.
    pub fn failing(&self, graph: &Graph) -> BlockMap<bool> {
        let mut fails = graph.block_map(false);
        for &block in self.order.iter().rev() {
            let traps = graph.instructions(block).last().is_some_and(|last| last.flow == Flow::Trap);
            fails[block] = traps || graph.edges_from(block).all(|edge| leads_to_failure(graph, &fails, edge));
        }
        fails
    }

    /// For each edge, a guess at how often it is taken in one call of the routine, whose first fragment is `main`.
    ///
    /// The compiler has made a guess of its own, or had a profile: it lets the likelier way fall through, and moves what
    /// is cold to a fragment apart.
    pub fn weights(&self, graph: &Graph, main: &Range<Addr>) -> EdgeMap<f32> {
        let is_in_main = |block: BlockId| graph.instructions(block).first().is_none_or(|it| main.contains(&it.address));
        let (fails, mut weights) = (self.failing(graph), graph.edge_map(0.0));
        for &block in &self.order {
            let forward = graph.edges_to(block).iter().filter(|&&edge| !self.is_back_edge(edge));
            let arriving: f32 = forward.map(|&edge| weights[edge]).sum();
            let rounds = if self.is_header[block] { ITERATIONS } else { 1.0 };
            let weight =
                ((arriving + entering_weight(graph[block].entrances)) * rounds).clamp(f32::EPSILON, MAX_WEIGHT);
            let odds = |edge: EdgeId| {
                let leaves_loop = graph[edge].target().map_or(0, |next| self.depth(next)) < self.depth(block);
                let turns_cold = is_in_main(block) && graph[edge].target().is_some_and(|next| !is_in_main(next));
                let jumps_forward = graph[edge].kind == EdgeKind::Taken && !self.is_back_edge(edge);
                if leads_to_failure(graph, &fails, edge) || turns_cold {
                    FAILURE
                } else if leaves_loop {
                    1.0 / (ITERATIONS - 1.0)
                } else if jumps_forward {
                    FORWARD_JUMP
                } else {
                    1.0
                }
            };
            let total: f32 = graph.edges_from(block).map(odds).sum();
            for edge in graph.edges_from(block) {
                weights[edge] = weight * odds(edge) / total;
            }
        }
        weights
    }

    /// For each block, the nearest other one that every way to it passes through.
    pub fn immediate_dominators(graph: &Graph) -> BlockMap<Option<BlockId>> {
        super::dominators::immediate(graph)
    }
}

fn leads_to_failure(graph: &Graph, fails: &BlockMap<bool>, edge: EdgeId) -> bool {
    graph[edge].target().map_or(graph[edge].to == Destination::Nowhere, |next| fails[next])
}

fn entering_weight(entrances: Entrances) -> f32 {
    match entrances {
        _ if entrances.intersects(Entrances::CALL | Entrances::LABEL) => 1.0,
        Entrances::LANDING_PAD => FAILURE,
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use eelrs_arch::graph::{EdgeKind, GraphBuilder};

    use super::*;

    fn graph(successors: &[&[u32]]) -> Graph {
        let mut builder = GraphBuilder::default();
        for (index, successors) in successors.iter().enumerate() {
            builder.block(if index == 0 { Entrances::CALL } else { Entrances::empty() });
            for &next in successors.iter() {
                builder.edge(EdgeKind::Taken, Destination::Block(BlockId(next)));
            }
            if successors.is_empty() {
                builder.edge(EdgeKind::Taken, Destination::Return);
            }
        }
        builder.finish()
    }

    fn depths(graph: &Graph) -> Vec<u32> {
        let loops = Loops::of(graph);
        graph.blocks().map(|block| loops.depth(block)).collect()
    }

    #[test]
    fn loops_nest() {
        let graph = graph(&[&[1], &[2], &[2, 3], &[1, 4], &[]]);
        assert_eq!(depths(&graph), [0, 1, 2, 1, 0]);
        let weights = Loops::of(&graph).weights(&graph, &Range::default());
        assert!(weights[EdgeId(2)] > weights[EdgeId(4)] && weights[EdgeId(4)] > weights[EdgeId(5)], "{weights:?}");
    }

    #[test]
    fn a_loop_with_two_ways_in_has_one_back_edge() {
        let graph = graph(&[&[1, 2], &[2, 3], &[1], &[]]);
        assert_eq!(depths(&graph), [0, 1, 1, 0]);
        assert_eq!(graph.edges().filter(|&edge| Loops::of(&graph).is_back_edge(edge)).count(), 1);
        assert_eq!(
            Loops::immediate_dominators(&graph).as_values_slice(),
            [None, Some(0), Some(0), Some(1)].map(|b| b.map(BlockId))
        );
    }
}
