//! The routines of a program by address, and who calls whom.

use std::ops::{Index, IndexMut, Range};

use cranelift_entity::{PrimaryMap, entity_impl};
use eelrs_arch::Addr;
use eelrs_arch::graph::{BlockId, Entrances};
use petgraph::graph::DiGraph;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Callee, Found};

/// A routine of an executable. Routines are numbered by the address of their main entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoutineId(pub(crate) u32);

entity_impl!(RoutineId);

/// A value for each routine of an executable.
pub type RoutineMap<Value> = PrimaryMap<RoutineId, Value>;

impl RoutineId {
    /// Its number.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) struct Routines {
    all: RoutineMap<Found>,
    /// Sorted and disjoint.
    fragments: Vec<(Range<Addr>, RoutineId)>,
    /// The routine and block of each entry.
    entries: FxHashMap<Addr, (RoutineId, BlockId)>,
    /// For each routine, those that call it or jump to it directly.
    callers: RoutineMap<Vec<RoutineId>>,
    /// Callees before their callers, as far as recursion allows.
    bottom_up: Vec<RoutineId>,
}

impl Routines {
    pub(crate) fn new(all: Vec<Found>) -> Self {
        let with_ids = all.iter().zip((0..).map(RoutineId));
        let mut fragments: Vec<_> =
            with_ids.flat_map(|(found, id)| found.fragments.iter().map(move |range| (range.clone(), id))).collect();
        fragments.sort_unstable_by_key(|(range, _)| range.start);
        let mut entries = FxHashMap::default();
        for (graph, id) in all.iter().map(|found| &found.body.graph).zip((0..).map(RoutineId)) {
            entries.extend(graph.entered_by(Entrances::CALL).map(|block| (graph.address(block), (id, block))));
        }
        let mut routines = Self {
            callers: vec![Vec::new(); all.len()].into(),
            all: all.into(),
            fragments,
            entries,
            bottom_up: Vec::new(),
        };

        let callees = routines.par_map(|id| routines.direct_callees(id));
        let mut graph = DiGraph::<(), ()>::with_capacity(callees.len(), 0);
        let nodes: RoutineMap<_> = callees.keys().map(|_| graph.add_node(())).collect();
        for (caller, callees) in callees {
            for callee in callees {
                routines.callers[callee].push(caller);
                graph.add_edge(nodes[caller], nodes[callee], ());
            }
        }
        let components = petgraph::algo::kosaraju_scc(&graph).into_iter();
        routines.bottom_up = components.flatten().map(|node| RoutineId(node.index() as u32)).collect();
        routines
    }

    fn direct_callees(&self, id: RoutineId) -> Vec<RoutineId> {
        let mut callees: Vec<_> = self.callees(id).filter_map(|callee| self.called(callee)).collect();
        callees.sort_unstable();
        callees.dedup();
        callees
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = RoutineId> + use<> {
        (0..self.all.len() as u32).map(RoutineId)
    }

    pub(crate) fn par_ids(&self) -> impl IndexedParallelIterator<Item = RoutineId> + use<> {
        (0..self.all.len() as u32).into_par_iter().map(RoutineId)
    }

    /// `value` for each routine.
    pub(crate) fn map_of<Value: Clone>(&self, value: Value) -> RoutineMap<Value> {
        vec![value; self.len()].into()
    }

    /// What `work` makes of each routine, on all cores.
    pub(crate) fn par_map<Value: Send>(&self, work: impl Fn(RoutineId) -> Value + Send + Sync) -> RoutineMap<Value> {
        self.par_ids().map(work).collect::<Vec<_>>().into()
    }

    /// Whether `holds` does for any routine, on all cores.
    pub(crate) fn any(&self, holds: impl Fn(RoutineId) -> bool + Send + Sync) -> bool {
        self.par_ids().any(holds)
    }

    /// The routine that has a fragment around `address`.
    pub(crate) fn holding(&self, address: Addr) -> Option<RoutineId> {
        let before = &self.fragments[..self.fragments.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address)).map(|&(_, id)| id)
    }

    /// The routines that have a fragment which overlaps `bytes`.
    pub(crate) fn overlapping(&self, bytes: Range<Addr>) -> impl Iterator<Item = RoutineId> {
        let rest = &self.fragments[self.fragments.partition_point(|(range, _)| range.end <= bytes.start)..];
        rest.iter().take_while(move |(range, _)| range.start < bytes.end).map(|&(_, id)| id)
    }

    /// Adds to the `chosen` routines those that reach one in up to `depth` direct calls.
    pub(crate) fn with_callers(&self, mut chosen: RoutineMap<bool>, depth: usize) -> RoutineMap<bool> {
        let mut level: Vec<RoutineId> = self.ids().filter(|&id| chosen[id]).collect();
        for _ in 0..depth {
            let callers = level.iter().flat_map(|&id| &self.callers[id]).copied();
            level = callers.filter(|&id| !std::mem::replace(&mut chosen[id], true)).collect();
        }
        chosen
    }

    /// Where the first fragment from `address` on starts.
    pub(crate) fn next_start(&self, address: Addr) -> Option<Addr> {
        let index = self.fragments.partition_point(|(range, _)| range.start < address);
        self.fragments.get(index).map(|(range, _)| range.start)
    }

    /// The routine that has an entry at `address`, and the block there.
    pub(crate) fn entry(&self, address: Addr) -> Option<(RoutineId, BlockId)> {
        self.entries.get(&address).copied()
    }

    /// The routine that `callee` is an entry of.
    pub(crate) fn called(&self, callee: Callee) -> Option<RoutineId> {
        let Callee::Routine(address) = callee else { return None };
        self.entry(address).map(|(id, _)| id)
    }

    /// The routines that call it or jump to it directly.
    pub(crate) fn callers(&self, id: RoutineId) -> &[RoutineId] {
        &self.callers[id]
    }

    /// Whether some other routine calls it or jumps to it directly.
    pub(crate) fn has_other_callers(&self, id: RoutineId) -> bool {
        self.callers[id].iter().any(|&caller| caller != id)
    }

    /// What the routine calls or jumps to, with repeats.
    pub(crate) fn callees(&self, id: RoutineId) -> impl Iterator<Item = Callee> {
        let body = &self[id].body;
        body.calls().map(|(_, callee)| callee).chain(body.tail_callees())
    }

    /// Runs `update` on each routine, callees first, and again on the callers of each for which it returns true.
    pub(crate) fn settle_upwards(&self, mut update: impl FnMut(RoutineId) -> bool) {
        self.settle(self.bottom_up.iter(), |id, again| {
            if update(id) {
                again.extend(&self.callers[id]);
            }
        });
    }

    /// Runs `update` on each routine, callers first, and again on each that it adds to its second argument.
    pub(crate) fn settle_downwards(&self, update: impl FnMut(RoutineId, &mut Vec<RoutineId>)) {
        self.settle(self.bottom_up.iter().rev(), update);
    }

    fn settle<'s>(
        &self,
        order: impl Iterator<Item = &'s RoutineId>,
        mut update: impl FnMut(RoutineId, &mut Vec<RoutineId>),
    ) {
        // Later rounds are each of one class of size, the smallest that waits. So a large routine is done again only once
        // the small ones have settled.
        let class_of = |id: RoutineId| self[id].body.graph.len().max(1).ilog(16) as usize;
        let mut waiting: [Vec<RoutineId>; 8] = Default::default();
        let (mut is_queued, mut again) = (self.map_of(true), Vec::new());
        let mut round: Vec<RoutineId> = order.copied().collect();
        while !round.is_empty() {
            for id in round {
                is_queued[id] = false;
                update(id, &mut again);
                for id in again.drain(..) {
                    if !std::mem::replace(&mut is_queued[id], true) {
                        waiting[class_of(id)].push(id);
                    }
                }
            }
            round = waiting.iter_mut().find(|class| !class.is_empty()).map(std::mem::take).unwrap_or_default();
        }
    }
}

impl Index<RoutineId> for Routines {
    type Output = Found;
    fn index(&self, id: RoutineId) -> &Found {
        &self.all[id]
    }
}

impl IndexMut<RoutineId> for Routines {
    fn index_mut(&mut self, id: RoutineId) -> &mut Found {
        &mut self.all[id]
    }
}
