//! Making the call graph acyclic, and putting callees before their callers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

/// The steps that all searches for cycles may take, besides those for each call.
const SEARCH_STEPS: usize = 1 << 26;
const STEPS_FOR_EACH_CALL: usize = 64;

/// The place of each of so many `routines`, such that as many of the `calls` as can lead to an earlier place.
///
/// `calls` are callers with their callees, the busiest first. Each is kept unless it closes a cycle with those before
/// it. Where finding that out takes too long, a depth-first search decides for the rest.
pub(super) fn callees_first(routines: usize, calls: &[(usize, usize)]) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::with_capacity(routines, calls.len());
    for _ in 0..routines {
        graph.add_node(());
    }
    for &(caller, callee) in calls {
        graph.add_edge(NodeIndex::new(caller), NodeIndex::new(callee), ());
    }
    let mut components = vec![0; routines];
    for (number, component) in petgraph::algo::kosaraju_scc(&graph).into_iter().enumerate() {
        for routine in component {
            components[routine.index()] = number;
        }
    }

    let mut within = Reach::new(routines, SEARCH_STEPS + STEPS_FOR_EACH_CALL * calls.len());
    let mut callers = vec![Vec::new(); routines];
    let mut waits_for = vec![0usize; routines];
    for &(caller, callee) in calls {
        if components[caller] != components[callee] || within.add_unless_cyclic(caller, callee) {
            callers[callee].push(caller);
            waits_for[caller] += 1;
        }
    }

    let ranks = post_order(&graph);
    let leaves = (0..routines).filter(|&routine| waits_for[routine] == 0);
    let mut ready: BinaryHeap<_> = leaves.map(|routine| Reverse((ranks[routine], routine))).collect();
    let mut places = vec![0; routines];
    let mut next = 0;
    while let Some(Reverse((_, routine))) = ready.pop() {
        places[routine] = next;
        next += 1;
        for &caller in &callers[routine] {
            waits_for[caller] -= 1;
            if waits_for[caller] == 0 {
                ready.push(Reverse((ranks[caller], caller)));
            }
        }
    }
    places
}

/// The routines that can reach themselves through others.
pub(super) fn on_cycles(calls: &[(usize, usize)]) -> impl Iterator<Item = usize> {
    let graph = DiGraph::<(), ()>::from_edges(calls.iter().map(|&(caller, callee)| (caller as u32, callee as u32)));
    petgraph::algo::kosaraju_scc(&graph).into_iter().filter(|it| it.len() > 1).flatten().map(NodeIndex::index)
}

/// The rank of each node as a depth-first search leaves it.
fn post_order(graph: &DiGraph<(), ()>) -> Vec<usize> {
    let mut search = DfsPostOrder::empty(graph);
    let mut ranks = vec![0; graph.node_count()];
    let mut next = 0;
    for root in graph.externals(petgraph::Incoming).chain(graph.node_indices()) {
        search.move_to(root);
        while let Some(node) = search.next(graph) {
            ranks[node.index()] = next;
            next += 1;
        }
    }
    ranks
}

/// The calls within cycles that have been kept.
struct Reach {
    callees: Vec<Vec<usize>>,
    /// For each routine, the last search that came to it.
    seen: Vec<usize>,
    searches: usize,
    steps_left: usize,
}

impl Reach {
    fn new(routines: usize, steps: usize) -> Self {
        Self { callees: vec![Vec::new(); routines], seen: vec![0; routines], searches: 0, steps_left: steps }
    }

    /// Returns whether the call is known to close no cycle.
    fn add_unless_cyclic(&mut self, caller: usize, callee: usize) -> bool {
        self.searches += 1;
        let mut pending = vec![callee];
        while let Some(routine) = pending.pop() {
            if routine == caller || self.steps_left == 0 {
                return false;
            }
            self.steps_left -= 1;
            if std::mem::replace(&mut self.seen[routine], self.searches) != self.searches {
                self.steps_left = self.steps_left.saturating_sub(self.callees[routine].len());
                pending.extend(&self.callees[routine]);
            }
        }
        self.callees[caller].push(callee);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(routines: usize, calls: &[(usize, usize)]) -> Vec<(usize, usize)> {
        let places = callees_first(routines, calls);
        calls.iter().copied().filter(|&(caller, callee)| places[callee] >= places[caller]).collect()
    }

    #[test]
    fn the_rarest_call_of_each_cycle_is_cut() {
        assert_eq!(cut(4, &[(2, 1), (3, 3), (1, 3), (0, 1), (1, 2)]), [(3, 3), (1, 2)]);
    }

    #[test]
    fn a_ring_too_long_to_search_is_cut_once() {
        const LENGTH: usize = 100_000;
        let ring: Vec<_> = (0..LENGTH).rev().map(|routine| (routine, (routine + 1) % LENGTH)).collect();
        assert!((1..=2).contains(&cut(LENGTH, &ring).len()));
    }
}
