//! How often each part of a routine runs, as guessed or as counted.

use std::ops::Index;

use eelrs_arch::graph::{BlockId, EdgeId, EdgeKind, EdgeMap, Graph};

/// What a probe costs on an edge that needs a jump of its own for it, where a plain one costs 1.
const COST_WITH_JUMP: f32 = 2.5;

/// A weight for each edge.
#[derive(Clone)]
pub(super) struct Weights {
    pub(super) edges: EdgeMap<f32>,
    /// They are an earlier run's counts.
    pub(super) are_counts: bool,
}

impl Weights {
    pub(super) fn of_block(&self, graph: &Graph, block: BlockId) -> f32 {
        graph.edges_from(block).map(|edge| self[edge]).sum()
    }

    /// How often `block` is entered other than along an edge.
    pub(super) fn of_entrances(&self, graph: &Graph, block: BlockId) -> f32 {
        let along_edges: f32 = graph.edges_to(block).iter().map(|&edge| self[edge]).sum();
        (self.of_block(graph, block) - along_edges).max(f32::EPSILON)
    }

    /// What a probe on `edge` would cost.
    pub(super) fn cost(&self, graph: &Graph, edge: EdgeId) -> f32 {
        self[edge] * if is_critical(graph, edge) { COST_WITH_JUMP } else { 1.0 }
    }
}

impl Index<EdgeId> for Weights {
    type Output = f32;
    fn index(&self, edge: EdgeId) -> &f32 {
        &self.edges[edge]
    }
}

/// Whether `edge` is the only way into its target.
pub(super) fn is_only_way_in(graph: &Graph, edge: EdgeId) -> bool {
    graph[edge].target().is_some_and(|target| graph.edges_to(target).len() == 1 && graph[target].entrances.is_empty())
}

/// Whether code on `edge` needs a jump of its own.
pub(super) fn is_critical(graph: &Graph, edge: EdgeId) -> bool {
    graph[edge].kind != EdgeKind::Next && graph.edges_from(graph[edge].from).len() > 1 && !is_only_way_in(graph, edge)
}
