//! Edge profiling, after Knuth and QPT: counters on the chords of a maximum spanning tree.
//!
//! Flow is conserved at every block only if calls that may not return exactly once are a way out of the routine. Those
//! ways cannot be counted, so they are in the tree.

use eelrs_arch::Snippet;
use eelrs_arch::graph::{BlockId, Destination, EdgeId, Entrance};
use eelrs_map::{Link, Passage};
use petgraph::unionfind::UnionFind;

use super::paths::Ranks;
use super::weights::{Weights, is_only_way_in};
use crate::analysis::RoutineFacts;
use crate::edit::Edits;
use crate::probes::state::State;

/// The edge counters of one routine.
pub(super) struct EdgePlan {
    pub(super) links: Vec<Link>,
    /// Where each counter goes, in the order of the counters.
    places: Vec<CounterSite>,
    first_counter: u32,
}

#[derive(Clone, Copy)]
enum CounterSite {
    /// Anywhere in the block.
    Block(BlockId),
    Edge(EdgeId),
    Entrance(BlockId, Entrance),
}

impl EdgePlan {
    pub(super) fn new(facts: &RoutineFacts<'_>, weights: &Weights, ranks: &Ranks) -> Self {
        let (routine, graph) = (facts.routine, facts.routine.graph());
        // Each passage with where it would be counted, and at what cost.
        let mut candidates: Vec<(Passage, Option<CounterSite>, f32)> = Vec::new();
        for block in graph.blocks() {
            let (rank, entrances) = (ranks.of(block), graph[block].entrances);
            for entrance in [Entrance::Call, Entrance::Label, Entrance::LandingPad] {
                let passage = if entrance == Entrance::Call { Passage::Entry(rank) } else { Passage::Landing(rank) };
                let candidate =
                    (passage, Some(CounterSite::Entrance(block, entrance)), weights.of_entrances(graph, block));
                candidates.extend(entrance.applies(entrances).then_some(candidate));
            }
            let is_whole = routine.conserves_flow(block);
            candidates.extend((!is_whole).then_some((Passage::Unreturned(rank), None, f32::INFINITY)));
            for edge in graph.edges_from(block).filter(|&edge| graph[edge].to != Destination::Nowhere) {
                let (departure, target) = (ranks.departure(routine, edge), graph[edge].target());
                let place = match target {
                    Some(target) if is_only_way_in(graph, edge) => CounterSite::Block(target),
                    _ if is_whole && graph.edges_from(block).len() == 1 => CounterSite::Block(block),
                    _ => CounterSite::Edge(edge),
                };
                let passage =
                    target.map_or(Passage::Exit(departure), |target| Passage::Edge(departure, ranks.of(target)));
                let is_reserved = facts.view().is_reserved_on(edge);
                candidates.push((passage, Some(place), if is_reserved { f32::MAX } else { weights.cost(graph, edge) }));
            }
        }
        candidates.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (mut tree, mut places) = (UnionFind::new(graph.len() + 1), Vec::new());
        let link = |(way, place, _): (Passage, Option<CounterSite>, f32)| {
            let [from, to] = way.ends().map(|block| block.map_or(graph.len(), |block| block as usize));
            let place = Some(tree.union(from, to)).filter(|&is_in_tree| !is_in_tree).and(place);
            places.extend(place);
            Link { way, counter: place.map(|_| places.len() as u32 - 1) }
        };
        Self { links: candidates.into_iter().map(link).collect(), places, first_counter: 0 }
    }

    pub(super) fn counters(&self) -> u64 {
        self.places.len() as u64
    }

    /// Numbers its counters from `first` on.
    pub(super) fn assign(&mut self, first: u32) {
        self.first_counter = first;
        for counter in self.links.iter_mut().filter_map(|link| link.counter.as_mut()) {
            *counter += first;
        }
    }

    pub(super) fn add_probes(&self, facts: &RoutineFacts<'_>, state: &State, edits: &mut Edits<'_>) {
        for (counter, &place) in (self.first_counter..).zip(&self.places) {
            let snippet = Snippet::build(|s| s.count(state.counter(counter)));
            match place {
                CounterSite::Block(block) => edits.before(block, facts.quiet_point(block), snippet),
                CounterSite::Edge(edge) => edits.on_edge(edge, snippet),
                CounterSite::Entrance(block, entrance) => edits.on_entrance(block, entrance, snippet),
            }
        }
    }
}
