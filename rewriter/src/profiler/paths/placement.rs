//! Moving the additions to a path's number off the busy edges.
//!
//! The register holds the number less a *potential* that is known for each place. Potentials are chosen so that
//! nothing is added along the edges of a maximum spanning forest. Wherever the number is set, counted or loaded, the
//! potential folds into a constant that is there anyway.

use eelrs_arch::graph::{BlockId, BlockMap, Graph};
use petgraph::unionfind::UnionFind;
use smallvec::SmallVec;

use super::{Onward, PathPlan};
use crate::probes::activation::Storage;
use crate::profiler::weights::Weights;

/// For each block, the potential at its start and at its end. The two differ where an addition is cheaper before the
/// branch, and undone on one way out, than on the other way out.
pub(super) struct Potentials(BlockMap<[i64; 2]>);

/// `to`'s number is `from`'s plus `increment`.
struct Link {
    from: usize,
    to: usize,
    increment: i64,
    cost: f32,
}

impl Potentials {
    pub(super) fn new(plan: &PathPlan, graph: &Graph, weights: &Weights) -> Self {
        let mut links = Vec::new();
        for block in graph.blocks().filter(|&block| plan.blocks[block].known.is_none()) {
            let (start, end) = (2 * block.index(), 2 * block.index() + 1);
            let cost = weights.of_block(graph, block);
            links.push(Link { from: start, to: end, increment: 0, cost });
            for edge in graph.edges_from(block).filter(|_| plan.blocks[block].storage != Some(Storage::FrameSlot)) {
                if let (Onward::Add(increment), Some(target)) = (plan.edges[edge].onward, graph[edge].target()) {
                    let cost = weights.cost(graph, edge);
                    links.push(Link { from: end, to: 2 * target.index(), increment: increment as i64, cost });
                }
            }
        }
        if links.is_empty() {
            return Self(graph.block_map([0; 2]));
        }
        links.sort_by(|a, b| b.cost.total_cmp(&a.cost));
        let (mut trees, mut neighbours) =
            (UnionFind::new(2 * graph.len()), vec![SmallVec::<[_; 2]>::new(); 2 * graph.len()]);
        for Link { from, to, increment, .. } in links.into_iter().filter(|link| trees.union(link.from, link.to)) {
            neighbours[from].push((to, increment));
            neighbours[to].push((from, increment.wrapping_neg()));
        }

        // A slot holds the number itself, so the places that fill one are the best roots.
        let fills_slot = graph
            .blocks()
            .filter(|&block| plan.blocks[block].storage == Some(Storage::FrameSlot))
            .map(|block| 2 * block.index() + 1);
        let mut potentials = vec![None; neighbours.len()];
        let mut pending = Vec::new();
        for root in fills_slot.chain(0..neighbours.len()) {
            pending.push((root, 0i64));
            while let Some((place, potential)) = pending.pop() {
                if potentials[place].is_none() {
                    potentials[place] = Some(potential);
                    pending.extend(neighbours[place].iter().map(|&(next, step)| (next, potential.wrapping_add(step))));
                }
            }
        }
        Self(potentials.as_chunks().0.iter().map(|pair: &[_; 2]| pair.map(Option::unwrap_or_default)).collect())
    }

    pub(super) fn at_start(&self, block: BlockId) -> i64 {
        self.0[block][0]
    }

    pub(super) fn at_end(&self, block: BlockId) -> i64 {
        self.0[block][1]
    }
}
