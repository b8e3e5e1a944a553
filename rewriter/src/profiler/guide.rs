//! What an earlier profile says about how often each edge runs.

use eelrs_arch::graph::{EdgeId, EdgeMap, Graph};
use eelrs_map as map;
use rustc_hash::FxHashMap;

use crate::analysis::Routine;

/// How much the analysis's guess still weighs beside a count, so that it orders the edges which never ran.
const GUESS: f32 = 1e-4;
const LARGEST_GUESS: f32 = 1e3;

/// The block and edge counts of an earlier run.
#[derive(Clone, Debug, Default)]
pub struct Guide {
    /// By the routine's address.
    routines: FxHashMap<u64, Counts>,
    /// All executions of blocks.
    pub(super) total: u64,
}

/// By address.
#[derive(Clone, Debug)]
struct Counts {
    blocks: FxHashMap<u64, u64>,
    edges: FxHashMap<(u64, u64), u64>,
    total: u64,
}

impl Guide {
    /// Adds a routine that ran: the count of each of its `blocks`, and of `edges` between those with these indices.
    pub fn add(&mut self, routine: &map::Routine, blocks: &[u64], edges: impl Iterator<Item = ((u32, u32), u64)>) {
        let start = |block: u32| routine.blocks[block as usize].address;
        let counts = Counts {
            blocks: routine.blocks.iter().map(|block| block.address).zip(blocks.iter().copied()).collect(),
            edges: edges.map(|((from, to), count)| ((start(from), start(to)), count)).collect(),
            total: blocks.iter().copied().fold(0, u64::saturating_add),
        };
        self.total = self.total.saturating_add(counts.total);
        self.routines.insert(routine.address, counts);
    }

    /// How many blocks of `routine` were executed.
    pub(super) fn heat(&self, routine: Routine<'_>) -> u64 {
        self.routines.get(&routine.address().0).map_or(0, |counts| counts.total)
    }

    /// Replaces the guessed `weights` of a routine's edges by counts. Returns false if it never ran.
    pub(super) fn weigh(&self, routine: Routine<'_>, weights: &mut EdgeMap<f32>) -> bool {
        let (graph, Some(counts)) = (routine.graph(), self.routines.get(&routine.address().0)) else { return false };
        for block in graph.blocks() {
            let inside = |edge: EdgeId| counts.of_edge(graph, edge);
            let ran = counts.blocks.get(&graph.address(block).0).copied().unwrap_or(0);
            let left = graph.edges_from(block).filter_map(inside).fold(ran, u64::saturating_sub);
            for edge in graph.edges_from(block) {
                let guess = weights[edge].min(LARGEST_GUESS) * GUESS;
                weights[edge] = inside(edge).unwrap_or(left) as f32 + guess;
            }
        }
        true
    }
}

impl Counts {
    /// `None` if the edge leaves the routine.
    fn of_edge(&self, graph: &Graph, edge: EdgeId) -> Option<u64> {
        let key = (graph.address(graph[edge].from).0, graph.address(graph[edge].target()?).0);
        Some(self.edges.get(&key).copied().unwrap_or(0))
    }
}
