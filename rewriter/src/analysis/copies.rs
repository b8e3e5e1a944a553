//! Routines whose blocks a tool has duplicated and reordered.

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, Entrances, GraphBuilder};
use smallvec::SmallVec;

use super::{Body, Routine};

/// One copy of a block.
#[derive(Clone, Debug)]
pub struct BlockCopy {
    /// The block of the original graph.
    pub origin: BlockId,
    /// Those of its origin's entrances that lead to this copy. Each leads to exactly one.
    pub entrances: Entrances,
    /// For each of its origin's edges that stays in the routine, in order, a copy of that edge's target.
    pub targets: SmallVec<[BlockId; 2]>,
}

/// A graph of copies, which [`Routine::with_copies`] puts in the place of the original.
pub struct Copies {
    pub(super) body: Body,
    origins: BlockMap<BlockId>,
}

impl<'e> Routine<'e> {
    /// A graph of `copies`. The new code will have them in this order, each within the copy of its own fragment.
    pub fn copy_blocks(self, copies: &[BlockCopy]) -> Copies {
        let graph = self.graph();
        let instructions = copies.iter().map(|copy| graph.span(copy.origin).len()).sum();
        let mut builder = GraphBuilder::with_capacity(instructions, copies.len());
        for copy in copies {
            builder.block(copy.entrances);
            builder.instructions(graph.instructions(copy.origin));
            let mut targets = copy.targets.iter().map(|&target| Destination::Block(target));
            for edge in graph.edges_from(copy.origin).map(|edge| graph[edge]) {
                builder.edge(edge.kind, edge.target().and_then(|_| targets.next()).unwrap_or(edge.to));
            }
        }
        let origins: BlockMap<BlockId> = copies.iter().map(|copy| copy.origin).collect();
        Copies { body: self.body().with_graph(&self.analysis.program, builder.finish(), &origins), origins }
    }

    /// This routine with the graph of `copies`, to be edited and spliced in its place.
    pub fn with_copies(self, copies: &'e Copies) -> Self {
        Self { copies: Some(copies), ..self }
    }

    /// The block of the original graph that `block` is, or is a copy of.
    pub fn origin(self, block: BlockId) -> BlockId {
        self.copies.map_or(block, |copies| copies.origins[block])
    }

    /// The same for an edge.
    pub fn origin_of_edge(self, edge: EdgeId) -> EdgeId {
        let Some(copies) = self.copies else { return edge };
        let (graph, from) = (&copies.body.graph, copies.body.graph[edge].from);
        let rank = edge.0 - graph.first_edge(from).0;
        EdgeId(self.original().graph().first_edge(self.origin(from)).0 + rank)
    }

    /// The routine with its original graph.
    pub fn original(self) -> Self {
        Self { copies: None, ..self }
    }
}
