//! Worklist solvers for one graph. Facts are unions of register sets, so each changes a bounded number of times and
//! the work is linear in the number of edges.

use std::collections::VecDeque;
use std::ops::BitOr;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, Entrances, Graph};

/// What a solver finds for each block. `|` joins the facts of two ways.
pub(super) trait Fact: Copy + Default + PartialEq + BitOr<Output = Self> {}

impl<T: Copy + Default + PartialEq + BitOr<Output = T>> Fact for T {}

/// The blocks whose fact has yet to be passed on, first come first served.
struct Worklist {
    pending: VecDeque<BlockId>,
    is_pending: BlockMap<bool>,
}

impl Worklist {
    fn new(graph: &Graph, first: impl Iterator<Item = BlockId>) -> Self {
        let mut worklist = Self { pending: VecDeque::with_capacity(graph.len()), is_pending: graph.block_map(false) };
        for block in first {
            worklist.push(block);
        }
        worklist
    }

    fn push(&mut self, block: BlockId) {
        if !std::mem::replace(&mut self.is_pending[block], true) {
            self.pending.push_back(block);
        }
    }

    fn pop(&mut self) -> Option<BlockId> {
        self.pending.pop_front().inspect(|&block| self.is_pending[block] = false)
    }

    fn join<T: Fact>(&mut self, facts: &mut BlockMap<T>, block: BlockId, fact: T) {
        if grow(&mut facts[block], fact) {
            self.push(block);
        }
    }
}

/// Joins `more` into `fact`, and returns whether that added anything.
pub(super) fn grow<T: Fact>(fact: &mut T, more: T) -> bool {
    let before = *fact;
    *fact = before | more;
    *fact != before
}

/// Whether `edge` may lead to a label: code out there may be a piece of the routine that jumps back.
pub(super) fn may_reach_label(graph: &Graph, edge: EdgeId) -> bool {
    matches!(graph[edge].to, Destination::Computed | Destination::Outside(_))
}

/// The solution of a backward problem. It only grows, so after news it is brought up to date rather than made anew.
#[derive(Clone, Default)]
pub(super) struct Backward<T> {
    /// On the edges that leave each block.
    pub at_end: BlockMap<T>,
    /// At the start of any label whose address is taken.
    pub at_labels: T,
}

impl<T: Fact> Backward<T> {
    /// `leaving` has the fact on each edge out of the routine, which `may_jump_to_labels`. `through` gives that at the start of a block from that at
    /// its end, and may give more than last time only for the `changed` blocks.
    pub fn update(
        &mut self,
        graph: &Graph,
        leaving: impl Iterator<Item = (EdgeId, T)>,
        may_jump_to_labels: bool,
        changed: impl Iterator<Item = BlockId>,
        mut through: impl FnMut(BlockId, T) -> T,
    ) {
        let mut worklist = if self.at_end.is_empty() {
            self.at_end = graph.block_map(T::default());
            Worklist::new(graph, graph.blocks().rev())
        } else {
            Worklist::new(graph, changed)
        };
        let mut jumps = Vec::new();
        for (edge, fact) in leaving {
            worklist.join(&mut self.at_end, graph[edge].from, fact);
            if may_jump_to_labels && may_reach_label(graph, edge) {
                jumps.push(graph[edge].from);
            }
        }
        while let Some(block) = worklist.pop() {
            let at_start = through(block, self.at_end[block]);
            for predecessor in graph.predecessors(block) {
                worklist.join(&mut self.at_end, predecessor, at_start);
            }
            if graph[block].entrances.contains(Entrances::LABEL) && grow(&mut self.at_labels, at_start) {
                for &jump in &jumps {
                    worklist.join(&mut self.at_end, jump, at_start);
                }
            }
        }
    }
}

/// The fact at the start of each block. `entering` holds at every entrance, and `through` gives the fact on the edges
/// of a block from that at its start.
pub(super) fn forward<T: Fact>(graph: &Graph, entering: T, through: impl Fn(BlockId, T) -> T) -> BlockMap<T> {
    let mut at_start = graph.block_map(T::default());
    for block in graph.entered_by(Entrances::all()) {
        at_start[block] = entering;
    }
    let labels: Vec<BlockId> = graph.entered_by(Entrances::LABEL).collect();
    let mut at_jumps = T::default();

    let mut worklist = Worklist::new(graph, graph.blocks());
    while let Some(block) = worklist.pop() {
        let at_end = through(block, at_start[block]);
        for edge in graph.edges_from(block) {
            if let Some(successor) = graph[edge].target() {
                worklist.join(&mut at_start, successor, at_end);
            } else if may_reach_label(graph, edge) && grow(&mut at_jumps, at_end) {
                for &label in &labels {
                    worklist.join(&mut at_start, label, at_end);
                }
            }
        }
    }
    at_start
}
