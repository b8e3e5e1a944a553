//! Routines whose blocks a tool has duplicated and reordered.

use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrances, GraphBuilder};
use eelrs_arch::{RegSet, Slot};
use smallvec::SmallVec;

use super::Routine;
use crate::analysis::{Body, Liveness};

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
    origins: Vec<BlockId>,
}

impl<'e> Routine<'e> {
    /// A graph of `copies`. The new code will have them in this order, each within the copy of its own fragment.
    pub fn copy_blocks(self, copies: &[BlockCopy]) -> Copies {
        let (graph, mut builder) =
            (self.graph(), GraphBuilder::with_capacity(self.graph().all_instructions().len(), copies.len()));
        for copy in copies {
            builder.block(copy.entrances);
            graph.instructions(copy.origin).iter().for_each(|&instruction| builder.instruction(instruction));
            let mut targets = copy.targets.iter().map(|&target| Destination::Block(target));
            for edge in graph.edges_from(copy.origin).map(|edge| graph[edge]) {
                builder.edge(edge.kind, edge.target().and_then(|_| targets.next()).unwrap_or(edge.to));
            }
        }
        let origins: Vec<BlockId> = copies.iter().map(|copy| copy.origin).collect();
        Copies { body: self.body().with_graph(builder.finish(), &origins), origins }
    }

    /// This routine with the graph of `copies`, to be edited and spliced in its place.
    pub fn with_copies(self, copies: &'e Copies) -> Self {
        Self { copies: Some(copies), ..self }
    }

    /// The block of the original graph that `block` is, or is a copy of.
    pub fn origin(self, block: BlockId) -> BlockId {
        self.copies.map_or(block, |copies| copies.origins[block.index()])
    }

    /// The routine with its original graph.
    pub fn original(self) -> Self {
        Self { copies: None, ..self }
    }
}

/// The liveness of a routine. That of a copy is its origin's.
pub(crate) struct Live<'e> {
    pub(super) original: Liveness<'e>,
    pub(super) routine: Routine<'e>,
}

impl Live<'_> {
    pub(crate) fn at_start(&self, block: BlockId) -> RegSet {
        self.original.at_start(self.routine.origin(block))
    }

    /// What is live before each instruction of `block`, and last on the edges that leave it.
    pub(crate) fn within(&self, block: BlockId) -> Vec<RegSet> {
        self.original.within(self.routine.origin(block))
    }

    /// The registers that keep their value across the call that ends `block`, and that it need not hold for the caller.
    pub(crate) fn lasting(&self, block: BlockId) -> RegSet {
        let lasting = self.original.lasting(self.routine.origin(block));
        let is_lost = || self.routine.analysis.may_return_again(self.routine.body().callee(block));
        if lasting.is_empty() || is_lost() { RegSet::NONE } else { lasting }
    }

    /// How many instructions of `block` come before a call or the only way out of the routine. What ends there need
    /// not mind what those do and leave.
    pub(crate) fn length_before_leaving(&self, block: BlockId) -> usize {
        let (graph, last) = (self.routine.graph(), self.routine.graph().last(block));
        let leaves =
            last.slot == Slot::Always && graph.edges_from(block).len() == 1 && graph.successors(block).next().is_none();
        graph.instructions(block).len() - usize::from(leaves || last.flow.is_routine_call())
    }

    pub(crate) fn on_edge(&self, edge: EdgeId) -> RegSet {
        let (graph, original) = (self.routine.graph(), self.routine.original().graph());
        let first = |graph: &eelrs_arch::graph::Graph, block| graph.edges_from(block).next().map_or(0, |first| first.0);
        let from = graph[edge].from;
        self.original.on_edge(EdgeId(edge.0 - first(graph, from) + first(original, self.routine.origin(from))))
    }
}
