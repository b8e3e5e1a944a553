//! Ordering the copies of a routine's blocks, after Pettis and Hansen: the busiest edges fall through.

use eelrs_arch::Flow;
use eelrs_arch::graph::{BlockId, EdgeKind, Entrances};
use petgraph::unionfind::UnionFind;

use super::weights::Weights;
use crate::analysis::{BlockCopy, Routine};

/// A chain whose busiest block runs less often than this share of the routine's busiest is put out of the way.
const COLD: f32 = 1.0 / 4096.0;

/// `copies` in a good order, and the index that each had. Each runs for its share of its origin's weight.
pub(super) fn arrange(
    routine: Routine<'_>,
    mut copies: Vec<BlockCopy>,
    shares: &[f32],
    weights: &Weights,
) -> (Vec<BlockCopy>, Vec<usize>) {
    let graph = routine.graph();
    let address = |index: usize| graph.address(copies[index].origin);
    let mut starts: Vec<_> = routine.fragments().iter().map(|fragment| fragment.start).zip(0usize..).collect();
    starts.sort_unstable();
    let fragment = |index: usize| {
        starts[..starts.partition_point(|&(start, _)| start <= address(index))].last().map(|&(_, rank)| rank)
    };
    let mut links = Vec::new();
    for (from, copy) in copies.iter().enumerate() {
        let inside = graph.edges_from(copy.origin).filter(|&edge| graph[edge].target().is_some());
        for (edge, to) in inside.zip(copy.targets.iter().map(|target| target.index())) {
            // A guess is no reason to overrule the compiler.
            let can_fall = match (graph[edge].kind, graph.last(copy.origin).flow) {
                (EdgeKind::Next, _) => true,
                (EdgeKind::Taken, Flow::Branch(_) | Flow::Jump(_)) => weights.are_counts && weights[edge] >= 1.0,
                _ => false,
            };
            if can_fall && fragment(from) == fragment(to) && !copies[to].entrances.contains(Entrances::CALL) {
                let preference = if graph[edge].kind == EdgeKind::Next { 1.1 } else { 1.0 };
                links.push((weights[edge] * shares[from] * preference, from, to));
            }
        }
    }
    links.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut chains, mut next, mut is_head) =
        (UnionFind::new(copies.len()), vec![None; copies.len()], vec![true; copies.len()]);
    for (_, from, to) in links {
        if next[from].is_none() && is_head[to] && chains.union(from, to) {
            (next[from], is_head[to]) = (Some(to), false);
        }
    }

    let chain = |head: usize| std::iter::successors(Some(head), |&index| next[index]);
    let weight = |index: usize| weights.of_block(graph, copies[index].origin) * shares[index];
    let busiest = (0..copies.len()).map(weight).fold(0.0, f32::max);
    let is_cold =
        |index: usize| if weights.are_counts { weight(index) < (busiest * COLD).max(1.0) } else { shares[index] < 0.5 };
    let is_entry =
        |index: usize| address(index) == routine.address() && copies[index].entrances.contains(Entrances::CALL);
    let mut heads: Vec<usize> = (0..copies.len()).filter(|&index| is_head[index]).collect();
    heads.sort_by_cached_key(|&head| (fragment(head), !is_entry(head), chain(head).all(is_cold), address(head)));
    let order: Vec<usize> = heads.into_iter().flat_map(chain).collect();

    let mut places = vec![BlockId(0); order.len()];
    for (place, &index) in (0..).zip(&order) {
        places[index] = BlockId(place);
    }
    for target in copies.iter_mut().flat_map(|copy| &mut copy.targets) {
        *target = places[target.index()];
    }
    (order.iter().map(|&index| copies[index].clone()).collect(), order)
}
