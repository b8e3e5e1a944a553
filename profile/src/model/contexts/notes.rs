//! What is kept for a context besides its calls: its paths, and what it has cost.

use std::collections::BTreeMap;

use eelrs_runtime::format::{Encoder, Entry, Sink, Sums};
use eelrs_runtime::interface::{CallSum, Kind, MAX_CHANNELS};

use super::{ContextTree, Frame, NodeId};
use crate::map::ProgramMap;
use crate::model::costs::{CallCosts, Costs, Merge};

/// A path, by the index of its end among those of all routines, and its number.
pub(in crate::model) type PathKey = (u32, u64);
/// The number of a call site, and the callee unless that has no probes.
pub(crate) type CallKey = (u32, Option<u32>);

/// Values by node and key. Once settled, they are sorted and each is there once.
#[derive(Debug)]
struct List<K, V>(Vec<((NodeId, K), V)>);

impl<K, V> Default for List<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Ord + Copy, V: Merge> List<K, V> {
    fn nodes(&mut self) -> impl Iterator<Item = &mut NodeId> {
        self.0.iter_mut().map(|((node, _), _)| node)
    }

    fn settle(&mut self) {
        self.0.sort_unstable_by_key(|item| item.0);
        self.0.dedup_by(|later, first| (later.0 == first.0).then(|| first.1.merge(&later.1)).is_some());
    }

    /// `counterparts` has this list's node for each of the `earlier` one's.
    fn subtract(&mut self, earlier: &Self, counterparts: &[Option<NodeId>]) {
        let earlier: BTreeMap<_, _> =
            earlier.iter().filter_map(|(node, key, value)| Some(((counterparts[node]?, key), value))).collect();
        self.0.retain_mut(|(key, value)| earlier.get(key).is_none_or(|less| value.reduce(less)));
    }

    fn iter(&self) -> impl Iterator<Item = (NodeId, K, &V)> {
        self.0.iter().map(|((node, key), value)| (*node, *key, value))
    }
}

/// The notes of one tree.
#[derive(Debug, Default)]
pub(in crate::model) struct Notes {
    paths: List<PathKey, u64>,
    path_costs: List<PathKey, Costs>,
    own_costs: List<(), Costs>,
    call_costs: List<CallKey, CallCosts>,
    /// The calls of code without probes, by site.
    outside_calls: List<u32, u64>,
}

impl Notes {
    /// Takes what `entry` says about a context. `None` if the map has no place for it.
    pub fn add(&mut self, map: &ProgramMap, entry: Entry) -> Option<()> {
        let node = |cell: u64| usize::try_from(cell >> map.site_bits).ok();
        let site = |cell: u64| (cell & ((1 << map.site_bits) - 1)) as u32;
        match entry {
            Entry::PathInContext { cell, end, number, count } => {
                self.paths.0.push(((node(cell)?, (end, number)), count))
            }
            Entry::PathCost { cell, end, number, sums } => {
                self.path_costs.0.push(((node(cell)?, (end, number)), Costs::from_fn(|channel| sums[channel])));
            }
            Entry::Outside { cell, count } => self.outside_calls.0.push(((node(cell)?, site(cell)), count)),
            // A jumper that stands in for a chain is never entered, and costs nothing.
            Entry::CallCost { routine: Some(routine), .. } if routine as usize >= map.routines.len() => {
                Frame::of_subject(map, routine)?;
            }
            Entry::CallCost { cell, routine, value, sums } => {
                // Code without probes counts as a part of its caller.
                let caller = node(cell)?;
                let callee = node(if routine.is_some() { value } else { cell })?;
                let own = Costs::from_fn(|it| sums[CallSum::Own(it).index()]);
                let whole = CallCosts::new(&sums);
                if own != Costs::default() {
                    self.own_costs.0.push(((callee, ()), own));
                }
                if whole != CallCosts::default() {
                    self.call_costs.0.push(((caller, (site(cell), routine)), whole));
                }
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn len(&self) -> usize {
        let Self { paths, path_costs, own_costs, call_costs, outside_calls } = self;
        paths.0.len() + path_costs.0.len() + own_costs.0.len() + call_costs.0.len() + outside_calls.0.len()
    }

    /// Every mention of a node.
    pub(super) fn nodes(&mut self) -> impl Iterator<Item = &mut NodeId> {
        let of_paths = self.paths.nodes().chain(self.path_costs.nodes());
        of_paths.chain(self.own_costs.nodes()).chain(self.call_costs.nodes()).chain(self.outside_calls.nodes())
    }

    pub(super) fn append(&mut self, other: Self) {
        self.paths.0.extend(other.paths.0);
        self.path_costs.0.extend(other.path_costs.0);
        self.own_costs.0.extend(other.own_costs.0);
        self.call_costs.0.extend(other.call_costs.0);
        self.outside_calls.0.extend(other.outside_calls.0);
    }

    pub(super) fn settle(&mut self) {
        self.paths.settle();
        self.path_costs.settle();
        self.own_costs.settle();
        self.call_costs.settle();
        self.outside_calls.settle();
    }

    pub(super) fn subtract(&mut self, earlier: &Self, counterparts: &[Option<NodeId>]) {
        self.paths.subtract(&earlier.paths, counterparts);
        self.path_costs.subtract(&earlier.path_costs, counterparts);
        self.own_costs.subtract(&earlier.own_costs, counterparts);
        self.call_costs.subtract(&earlier.call_costs, counterparts);
        self.outside_calls.subtract(&earlier.outside_calls, counterparts);
    }

    /// Writes the entries from which [`Self::add`] makes these.
    pub(super) fn encode(&self, map: &ProgramMap, encoder: &mut Encoder<impl Sink>) {
        let cell = |node: NodeId, site: u32| (node as u64) << map.site_bits | u64::from(site);
        for (node, (end, number), &count) in self.paths.iter() {
            encoder.plain(Kind::PathInContext.key(end), cell(node, 0), number, count);
        }
        for (node, (end, number), costs) in self.path_costs.iter() {
            encoder.sums(Kind::PathCost.key(end), cell(node, 0), number, &mut costs.0.into_iter());
        }
        for (node, (), costs) in self.own_costs.iter() {
            let mut sums = Sums::default();
            for channel in 0..MAX_CHANNELS {
                sums[CallSum::Own(channel).index()] = costs.0[channel];
            }
            encoder.sums(Kind::CallCost.key(0), cell(node, 0), 0, &mut sums.into_iter());
        }
        for (node, (site, callee), costs) in self.call_costs.iter() {
            let key = Kind::CallCost.key(callee.map_or(0, |routine| routine + 1));
            encoder.sums(key, cell(node, site), 0, &mut costs.sums().into_iter());
        }
        for (node, site, &count) in self.outside_calls.iter() {
            encoder.plain(Kind::Outside.key(0), cell(node, site), 0, count);
        }
    }
}

impl ContextTree {
    /// The count of each path in each context.
    pub(in crate::model) fn path_counts(&self) -> impl Iterator<Item = (NodeId, PathKey, &u64)> {
        self.notes.paths.iter()
    }

    pub(in crate::model) fn path_costs(&self) -> impl Iterator<Item = (NodeId, PathKey, &Costs)> {
        self.notes.path_costs.iter()
    }

    /// What contexts have cost without their callees.
    pub fn own_costs(&self) -> impl Iterator<Item = (NodeId, &Costs)> {
        self.notes.own_costs.iter().map(|(node, (), costs)| (node, costs))
    }

    /// What the calls that contexts make have cost.
    pub(crate) fn call_costs(&self) -> impl Iterator<Item = (NodeId, CallKey, &CallCosts)> {
        self.notes.call_costs.iter()
    }

    /// How often contexts called code without probes, by the number of the site. Jumps are always counted, and calls
    /// only with metrics.
    pub(crate) fn outside_calls(&self) -> impl Iterator<Item = (NodeId, u32, &u64)> {
        self.notes.outside_calls.iter()
    }
}
