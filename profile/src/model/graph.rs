//! A routine's control-flow graph, read back from the ways in which paths arrive and end.

use super::sum;
use crate::map::{Arrival, EndKind, Routine};

/// A way out of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Way {
    /// To the block with this index.
    Block(u32),
    /// Out of the routine, by a return or a jump.
    Out,
}

impl Way {
    /// The block that it leads to, if it stays in the routine.
    pub fn block(self) -> Option<u32> {
        if let Self::Block(block) = self { Some(block) } else { None }
    }

    /// The way that a path which ends like this takes out of its last block.
    pub fn of(end: EndKind) -> Option<Self> {
        match end {
            EndKind::Loop(to) | EndKind::Cut(to) | EndKind::Cold(to) => Some(Self::Block(to)),
            EndKind::Return | EndKind::Jump => Some(Self::Out),
            EndKind::Stop | EndKind::Checkpoint => None,
        }
    }
}

/// The ways out of each block, whether or not they were ever taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    /// Sorted, and each once.
    ways: Vec<(u32, Way)>,
}

impl Graph {
    /// The graph of an instrumented routine.
    pub fn of(routine: &Routine) -> Self {
        let mut ways: Vec<_> =
            routine.ends.iter().filter_map(|end| Some((end.from.block, Way::of(end.kind)?))).collect();
        for (to, block) in (0..).zip(&routine.blocks) {
            for arrival in &block.arrivals {
                if let Arrival::Edge(from) | Arrival::Returned(from) | Arrival::Resumed(from) = arrival {
                    ways.push((from.block, Way::Block(to)));
                }
            }
        }
        ways.sort_unstable();
        ways.dedup();
        Self { ways }
    }

    /// Every block with each way out of it.
    pub fn all(&self) -> &[(u32, Way)] {
        &self.ways
    }

    /// The ways out of `block`.
    pub fn ways(&self, block: u32) -> impl ExactSizeIterator<Item = Way> + Clone {
        let (start, end) =
            (self.ways.partition_point(|way| way.0 < block), self.ways.partition_point(|way| way.0 <= block));
        self.ways[start..end].iter().map(|&(_, way)| way)
    }

    /// Whether `block` ends in a choice.
    pub fn branches(&self, block: u32) -> bool {
        self.ways(block).len() > 1
    }

    /// The blocks that end in a choice.
    pub fn branching_blocks(&self) -> impl Iterator<Item = u32> {
        self.ways.chunk_by(|a, b| a.0 == b.0).filter(|ways| ways.len() > 1).map(|ways| ways[0].0)
    }
}

/// How many paths `routine` has, feasible or not. Those that only an accident starts or ends are left out.
pub(crate) fn possible_paths(routine: &Routine) -> u64 {
    let mut paths_to: Vec<u64> = Vec::with_capacity(routine.blocks.len());
    for block in &routine.blocks {
        paths_to.push(sum(block.arrivals.iter().map(|arrival| match arrival {
            Arrival::Edge(from) => paths_to[from.block as usize],
            Arrival::Resumed(_) => 0,
            _ => 1,
        })));
    }
    let ends = routine.ends.iter().filter(|end| end.kind != EndKind::Checkpoint);
    sum(ends.map(|end| paths_to[end.from.block as usize]))
}
