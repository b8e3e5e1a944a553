//! The call graph, as the machine ran it: a tail call is from the routine that jumps.
//!
//! Direct calls follow from the block counts. Only the contexts know where the others went.

use std::collections::BTreeMap;

use eelrs_arch::Flow as Transfer;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Original;
use crate::model::{ContextCall, Flow, Frame, Way, add};

/// An instruction that calls, or jumps to another routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site {
    pub routine: usize,
    pub address: u64,
    /// The block that it ends, where blocks are counted.
    pub block: Option<u32>,
}

/// All entries to one routine from one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    /// `None` for code that is not instrumented, and for calls that nothing accounts for.
    pub from: Option<Site>,
    pub callee: usize,
    pub count: u64,
}

/// Groups calls by the routine and the block that make them.
pub(crate) fn calls_by_block(calls: &[Call]) -> FxHashMap<(usize, u32), Vec<Call>> {
    let mut by_block = FxHashMap::<_, Vec<_>>::default();
    for &call in calls {
        if let Some(Site { routine, block: Some(block), .. }) = call.from {
            by_block.entry((routine, block)).or_default().push(call);
        }
    }
    by_block
}

impl Original<'_> {
    /// The calls, by site. `flows` are the [object's](crate::model::Object::counted_flows). They add up to each routine's entries.
    pub fn calls(&self, flows: &[(usize, Flow)]) -> Vec<Call> {
        let map = &self.object.map;
        let mut unexplained = self.object.contexts.calls_by_routine(map);
        if !map.contexts {
            flows.iter().for_each(|(index, flow)| unexplained[*index] = flow.entries);
        }
        let mut blocks = FxHashMap::default();
        let direct = self.direct_calls(flows, &mut blocks);
        // A context under a direct call to another routine is a tail call's, whose jump is better seen for itself.
        let direct_sites: FxHashSet<_> = direct.iter().map(|call| call.from).collect();
        let mut others = self.context_calls(&blocks);
        others.sort_by_key(|call| direct_sites.contains(&call.from));
        let known: FxHashSet<_> = direct.iter().map(|call| (call.from, call.callee)).collect();
        others.retain(|call| !known.contains(&(call.from, call.callee)));
        let rest = (0..map.routines.len()).map(|callee| Call { from: None, callee, count: u64::MAX });
        let mut calls = Vec::new();
        for call in direct.into_iter().chain(others).chain(rest) {
            let count = call.count.min(unexplained[call.callee]);
            unexplained[call.callee] -= count;
            calls.extend((count > 0).then_some(Call { count, ..call }));
        }
        calls.sort_by_key(|call| (call.from, call.callee));
        self.object.kept_calls(calls)
    }

    /// Also notes in `sites` the block that ends at each address of each routine.
    fn direct_calls(&self, flows: &[(usize, Flow)], sites: &mut FxHashMap<(usize, u64), u32>) -> Vec<Call> {
        let mut calls = Vec::new();
        for (routine, flow) in flows {
            let blocks = (0..).zip(&self.object.map.routines[*routine].blocks).zip(&flow.blocks);
            for ((index, block), &count) in blocks.filter(|&(_, &count)| count > 0) {
                let last = self.instructions(block).pop();
                sites.insert((*routine, last.map_or_else(|| self.last_address(block), |last| last.address.0)), index);
                let Some(last) = last else { continue };
                let (target, count) = match last.flow {
                    Transfer::Call(target) => (target, count),
                    Transfer::Jump(target) | Transfer::Branch(target) => (target, flow.taken(index, Way::Out)),
                    _ => continue,
                };
                let from = Some(Site { routine: *routine, address: last.address.0, block: Some(index) });
                calls.extend(self.routine_at(target.0).filter(|_| count > 0).map(|callee| Call {
                    from,
                    callee,
                    count,
                }));
            }
        }
        calls
    }

    fn context_calls(&self, blocks: &FxHashMap<(usize, u64), u32>) -> Vec<Call> {
        let (tree, mut counts) = (&self.object.contexts, BTreeMap::new());
        let nodes = tree.nodes();
        for ContextCall { from, site, to, count } in tree.calls() {
            if let (Frame::Routine(routine), Some(address), Frame::Routine(callee)) =
                (nodes[from].frame, site, nodes[to].frame)
            {
                let block = blocks.get(&(routine, address)).copied();
                add(counts.entry((Site { routine, address, block }, callee)).or_default(), count);
            }
        }
        counts.into_iter().map(|((site, callee), count)| Call { from: Some(site), callee, count }).collect()
    }
}
