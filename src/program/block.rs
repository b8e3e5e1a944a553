//! The blocks and edges of a routine's control-flow graph.

use std::fmt;

use eelrs_arch::DelaySlot;
use eelrs_arch::graph::{BlockId, Destination, EdgeId, EdgeKind, Graph};

use super::instruction::mnemonic;
use super::{Instruction, Loop, Routine, handle};

/// A basic block. Only its last instruction can branch or call.
#[derive(Clone, Copy)]
pub struct Block<'e> {
    pub(crate) routine: Routine<'e>,
    pub(crate) id: BlockId,
}

/// A way out of a block. After a call, it is taken when the call returns.
#[derive(Clone, Copy)]
pub struct Edge<'e> {
    pub(crate) routine: Routine<'e>,
    pub(crate) id: EdgeId,
}

handle!(Block, |block| (block.routine, block.id));
handle!(Edge, |edge| (edge.routine, edge.id));

impl<'e> Block<'e> {
    /// The routine that it is in.
    pub fn routine(self) -> Routine<'e> {
        self.routine
    }

    /// Where it starts.
    pub fn address(self) -> u64 {
        self.graph().address(self.id).0
    }

    /// Its instructions, of which there is at least one.
    pub fn instructions(self) -> impl DoubleEndedIterator<Item = Instruction<'e>> {
        (0..self.graph().instructions(self.id).len()).map(move |index| Instruction { block: self, index })
    }

    /// Its last instruction.
    pub fn last(self) -> Instruction<'e> {
        Instruction { block: self, index: self.graph().instructions(self.id).len() - 1 }
    }

    /// The edges that leave it. A trap, or a call that never returns, has none.
    pub fn edges_out(self) -> impl Iterator<Item = Edge<'e>> {
        let edges = self.graph().edges_from(self.id).filter(move |&id| self.graph()[id].to != Destination::Nowhere);
        edges.map(move |id| Edge { routine: self.routine, id })
    }

    /// The edges that lead to it. Calls, exceptions and computed gotos get to a block without one.
    pub fn edges_in(self) -> impl Iterator<Item = Edge<'e>> {
        self.graph().edges_to(self.id).iter().map(move |&id| Edge { routine: self.routine, id })
    }

    /// The nearest other block that every way to this one passes.
    pub fn immediate_dominator(self) -> Option<Self> {
        self.routine.dominators()[self.id].map(|id| self.routine.block(id))
    }

    /// Whether every way to `other` passes this block. A block dominates itself.
    pub fn dominates(self, other: Self) -> bool {
        std::iter::successors(Some(other), |block| block.immediate_dominator()).any(|block| block == self)
    }

    /// The innermost loop that it is in.
    pub fn innermost_loop(self) -> Option<Loop<'e>> {
        self.routine.nesting().header(self.id).map(|header| Loop { header: self.routine.block(header) })
    }

    /// Whether some instruction of it [accepts snippets](Instruction::accepts_snippets).
    pub fn accepts_snippets(self) -> bool {
        self.instructions().any(Instruction::accepts_snippets)
    }

    pub(crate) fn graph(self) -> &'e Graph {
        self.routine.inner.graph()
    }
}

impl<'e> Edge<'e> {
    /// The block that it leaves.
    pub fn source(self) -> Block<'e> {
        self.routine.block(self.inner().from)
    }

    /// The block that it leads to, unless it leaves the routine or goes to a computed address.
    pub fn target(self) -> Option<Block<'e>> {
        self.inner().target().map(|id| self.routine.block(id))
    }

    /// Whether it jumps, rather than going on to the next instruction.
    pub fn is_taken(self) -> bool {
        self.inner().kind != EdgeKind::Next
    }

    /// Whether it closes a loop. Without these edges the graph has no cycle.
    pub fn is_back_edge(self) -> bool {
        self.routine.nesting().is_back_edge(self.id)
    }

    /// Whether it is a return or a tail call.
    pub fn is_exit(self) -> bool {
        self.routine.exits()[self.id]
    }

    /// The [mnemonics](Instruction::mnemonics) of what runs on this edge alone: the delay slot of an annulling branch.
    pub fn mnemonics(self) -> Vec<String> {
        let (routine, branch) = (self.routine.inner, self.source().last().inner());
        let slot = routine.slot_of(branch).filter(|_| branch.slot == DelaySlot::IfTaken && self.is_taken());
        slot.iter().map(|slot| mnemonic(routine, slot)).collect()
    }

    /// As [`Instruction::accepts_snippets`].
    pub fn accepts_snippets(self) -> bool {
        !self.routine.reserved().edges.contains(&self.id)
    }

    fn inner(self) -> &'e eelrs_arch::graph::Edge {
        &self.routine.inner.graph()[self.id]
    }
}

/// Its address and its routine.
impl fmt::Display for Block<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} in {}", self.address(), self.routine)
    }
}

impl fmt::Display for Edge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target().map_or("elsewhere".into(), |block| format!("{:#x}", block.address()));
        write!(f, "the edge from {} to {target}", self.source().last())
    }
}
