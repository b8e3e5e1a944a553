//! Worklist solvers for one graph. Facts are unions of register sets, so each changes a bounded number of times and
//! the work is linear in the number of edges.

use std::ops::BitOr;

use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrances, Graph};

/// What a solver finds for each block. `|` joins the facts of two ways.
pub(super) trait Fact: Copy + Default + PartialEq + BitOr<Output = Self> {}

impl<T: Copy + Default + PartialEq + BitOr<Output = T>> Fact for T {}

/// The solution of a backward problem.
#[derive(Clone, Default)]
pub(super) struct Backward<T> {
    /// By block.
    pub(super) at_start: Vec<T>,
    /// At the start of any label whose address is taken.
    pub(super) at_labels: T,
}

/// The blocks whose fact has yet to be passed on, and the fact of every block.
struct Worklist<T> {
    facts: Vec<T>,
    pending: Vec<BlockId>,
    is_pending: Vec<bool>,
}

impl<T: Fact> Worklist<T> {
    /// The last of `order` comes first.
    fn new(facts: Vec<T>, order: Vec<BlockId>) -> Self {
        Self { is_pending: vec![true; facts.len()], facts, pending: order }
    }

    fn pop(&mut self) -> Option<(BlockId, T)> {
        let block = self.pending.pop()?;
        self.is_pending[block.index()] = false;
        Some((block, self.facts[block.index()]))
    }

    fn join(&mut self, block: BlockId, fact: T) {
        if grow(&mut self.facts[block.index()], fact) && !self.is_pending[block.index()] {
            self.is_pending[block.index()] = true;
            self.pending.push(block);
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

/// `leaving` gives the fact on an edge out of the routine, and `through` that at the start of a block from that at its
/// end. Returns the facts at the ends of the blocks as well.
pub(super) fn backward<T: Fact>(
    graph: &Graph,
    leaving: impl Fn(EdgeId) -> T,
    through: impl Fn(BlockId, T) -> T,
) -> (Backward<T>, Vec<T>) {
    let mut at_end = vec![T::default(); graph.len()];
    let mut jumps = Vec::new();
    for edge in graph.edges().filter(|&edge| graph[edge].target().is_none()) {
        grow(&mut at_end[graph[edge].from.index()], leaving(edge));
        if may_reach_label(graph, edge) {
            jumps.push(graph[edge].from);
        }
    }

    let mut solution = Backward { at_start: vec![T::default(); graph.len()], at_labels: T::default() };
    let mut worklist = Worklist::new(at_end, graph.blocks().collect());
    while let Some((block, at_end)) = worklist.pop() {
        let at_start = through(block, at_end);
        if !grow(&mut solution.at_start[block.index()], at_start) {
            continue;
        }
        for predecessor in graph.predecessors(block) {
            worklist.join(predecessor, at_start);
        }
        if graph[block].entrances.contains(Entrances::LABEL) && grow(&mut solution.at_labels, at_start) {
            for &jump in &jumps {
                worklist.join(jump, at_start);
            }
        }
    }
    (solution, worklist.facts)
}

/// The fact at the start of each block. `entering` holds at every entrance, and `through` gives the fact on the edges
/// of a block from that at its start.
pub(super) fn forward<T: Fact>(graph: &Graph, entering: T, through: impl Fn(BlockId, T) -> T) -> Vec<T> {
    let mut at_start = vec![T::default(); graph.len()];
    for block in graph.entered_by(Entrances::all()) {
        at_start[block.index()] = entering;
    }
    let labels: Vec<BlockId> = graph.entered_by(Entrances::LABEL).collect();
    let mut at_jumps = T::default();

    let mut worklist = Worklist::new(at_start, graph.blocks().rev().collect());
    while let Some((block, at_start)) = worklist.pop() {
        let at_end = through(block, at_start);
        for edge in graph.edges_from(block) {
            if let Some(successor) = graph[edge].target() {
                worklist.join(successor, at_end);
            } else if may_reach_label(graph, edge) && grow(&mut at_jumps, at_end) {
                for &label in &labels {
                    worklist.join(label, at_end);
                }
            }
        }
    }
    worklist.facts
}
