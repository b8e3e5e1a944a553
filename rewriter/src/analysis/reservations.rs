//! Where an atomic update is under way that any other access to memory may spoil, every time it is tried.

use eelrs_arch::graph::{BlockId, BlockMap, EdgeId, Graph};
use eelrs_arch::{Instruction, Traits};

const BOUNDS: Traits = Traits::RESERVES.union(Traits::NEEDS_RESERVATION);

/// The places of one routine between an instruction that reserves a word and one that needs that reservation.
pub struct Reservations<'g> {
    graph: &'g Graph,
    /// For each block, whether there may be a reservation at its start.
    is_held: BlockMap<bool>,
    /// For each block, whether one that it starts with may be needed.
    is_needed: BlockMap<bool>,
}

/// Whether the first of `instructions` that starts or ends an update has the `wanted` trait.
fn first_is<'i>(mut instructions: impl Iterator<Item = &'i Instruction>, wanted: Traits) -> Option<bool> {
    instructions.find(|it| it.traits.intersects(BOUNDS)).map(|it| it.traits.contains(wanted))
}

impl<'g> Reservations<'g> {
    /// `None` if the routine makes none.
    pub fn of(graph: &'g Graph) -> Option<Self> {
        graph.all_instructions().iter().find(|instruction| instruction.traits.contains(Traits::RESERVES))?;
        let mut all = Self { graph, is_held: graph.block_map(false), is_needed: graph.block_map(false) };
        let mut pending: Vec<BlockId> = graph.blocks().collect();
        while let Some(block) = pending.pop() {
            let is_held =
                graph.predecessors(block).any(|from| all.is_held_before(from, graph.instructions(from).len()));
            let found = (is_held, all.is_needed_from(block, 0));
            if found != (all.is_held[block], all.is_needed[block]) {
                (all.is_held[block], all.is_needed[block]) = found;
                pending.extend(graph.predecessors(block).chain(graph.successors(block)));
            }
        }
        Some(all)
    }

    fn is_held_before(&self, block: BlockId, index: usize) -> bool {
        let earlier = self.graph.instructions(block)[..index].iter().rev();
        first_is(earlier, Traits::RESERVES).unwrap_or(self.is_held[block])
    }

    fn is_needed_from(&self, block: BlockId, index: usize) -> bool {
        let later = first_is(self.graph.instructions(block)[index..].iter(), Traits::NEEDS_RESERVATION);
        later.unwrap_or_else(|| self.graph.successors(block).any(|next| self.is_needed[next]))
    }

    /// Whether an update may be under way before the instruction of `block` that has this index.
    pub fn before(&self, block: BlockId, index: usize) -> bool {
        self.is_held_before(block, index) && self.is_needed_from(block, index)
    }

    /// Whether an update may be under way on `edge`.
    pub fn on_edge(&self, edge: EdgeId) -> bool {
        let edge = self.graph[edge];
        self.is_held_before(edge.from, self.graph.instructions(edge.from).len())
            && edge.target().is_some_and(|target| self.is_needed[target])
    }
}
