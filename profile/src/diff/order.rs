//! The calls of each side, and a guess at the order in which B ran its blocks. A profile has no times.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::spectra::{Place, RoutinePair, Shared};
use crate::model::Way;
use crate::original::calls_by_block;

/// One side's calls, among the routine pairs.
#[derive(Default)]
pub(super) struct Calls {
    callees: FxHashMap<Place, Vec<usize>>,
    /// What was called from nowhere that we know.
    roots: Vec<usize>,
}

impl Calls {
    pub fn new(pairs: &[RoutinePair<'_, '_>], side: usize) -> Self {
        let members: Vec<_> =
            pairs.iter().enumerate().filter_map(|(pair, both)| Some((pair, both.members[side]?))).collect();
        let mut all = Self::default();
        for object in members.chunk_by(|a, b| a.1.object == b.1.object) {
            let original = object[0].1.original;
            let pair_of: FxHashMap<_, _> = object.iter().map(|(pair, member)| (member.index, *pair)).collect();
            let calls = original.calls(&original.object.counted_flows().collect::<Vec<_>>());
            all.roots
                .extend(calls.iter().filter(|call| call.from.is_none()).filter_map(|call| pair_of.get(&call.callee)));
            for ((routine, block), calls) in calls_by_block(&calls) {
                let callees = calls.iter().filter_map(|call| pair_of.get(&call.callee).copied()).collect();
                all.callees.insert((pair_of[&routine], pairs[pair_of[&routine]].common(side, block)), callees);
            }
        }
        all
    }

    pub fn from(&self, place: Place) -> &[usize] {
        self.callees.get(&place).map_or(&[], Vec::as_slice)
    }
}

/// When B first ran each block, if it ran each routine where it is first called.
pub(super) fn first_times(pairs: &[RoutinePair<'_, '_>], calls: &Calls) -> FxHashMap<Place, usize> {
    enum Step {
        Enter(usize),
        Run(Place),
    }
    let (mut times, mut entered) = (FxHashMap::default(), vec![false; pairs.len()]);
    // A routine that is also called from a known place belongs there, so those that are not go first.
    let mut is_called = vec![false; pairs.len()];
    for &callee in calls.callees.values().flatten() {
        is_called[callee] = true;
    }
    let roots = calls.roots.iter().copied().filter(|&root| !is_called[root]).chain(0..pairs.len());
    let mut pending: Vec<_> = roots.rev().map(Step::Enter).collect();
    while let Some(step) = pending.pop() {
        match step {
            Step::Enter(pair) if std::mem::replace(&mut entered[pair], true) => {}
            Step::Enter(pair) => {
                let blocks = pairs[pair].shared.as_ref().map(Shared::in_order).unwrap_or_default();
                pending.extend(blocks.into_iter().rev().map(|block| Step::Run((pair, block))));
            }
            Step::Run(place) => {
                times.insert(place, times.len());
                pending.extend(calls.from(place).iter().rev().map(|&callee| Step::Enter(callee)));
            }
        }
    }
    times
}

impl Shared {
    /// The blocks that B ran, each before those that cannot lead back to it.
    fn in_order(&self) -> Vec<u32> {
        let edges = self.graph.all().iter().filter_map(|&(from, way)| match way {
            Way::Block(to) if self.flows[1].taken(from, way) > 0 => Some((from, to)),
            _ => None,
        });
        let loops = (0..self.flows[1].blocks.len() as u32).map(|block| (block, block));
        let mut order = Vec::new();
        for mut component in kosaraju_scc(&DiGraph::<(), ()>::from_edges(loops.chain(edges))).into_iter().rev() {
            component.sort_unstable();
            order.extend(component.into_iter().map(|node| node.index() as u32));
        }
        order.retain(|&block| self.flows[1].blocks[block as usize] > 0);
        order
    }
}
