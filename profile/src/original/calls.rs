//! The call graph of one object, as the machine ran it: a tail call is from the routine that jumps.
//!
//! Direct calls follow from the block counts. Only the contexts know where the others went.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Destination, Exit, Original};
use crate::model::{Exports, Flow, JoinedTree, add, sum};

/// An instruction that calls, or jumps to another routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site {
    pub routine: usize,
    pub address: u64,
    /// The block that it ends, where blocks are counted.
    pub block: Option<u32>,
}

/// How control got from a site to its callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Route {
    Straight,
    /// Through the file's own linkage table.
    Linkage,
    /// Through other code: the callee is a callback or a signal handler, and the site only the last before it.
    Detour,
}

/// All entries to one routine from one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    /// `None` for code that is not instrumented, and for calls that nothing accounts for.
    pub from: Option<Site>,
    pub callee: usize,
    pub count: u64,
    pub route: Route,
}

impl Call {
    /// The site, if that has itself called the callee.
    pub fn caller(&self) -> Option<Site> {
        self.from.filter(|_| self.route != Route::Detour)
    }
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
        let exports = Exports::of(&[self.object]);
        let mut unexplained = self.object.contexts.calls_by_routine(map);
        if !map.contexts {
            for (index, flow) in flows {
                unexplained[*index] = flow.entries;
            }
        }
        let direct = self.direct_calls(flows, &exports);
        let known: FxHashSet<_> = direct.iter().map(|call| (call.from, call.callee)).collect();
        let mut others = self.context_calls(flows, &exports);
        others.retain(|call| !known.contains(&(call.from, call.callee)));
        others.sort_by_key(|call| call.route);
        let rest =
            (0..map.routines.len()).map(|callee| Call { from: None, callee, count: u64::MAX, route: Route::Detour });
        let mut calls = Vec::new();
        for call in direct.into_iter().chain(others).chain(rest) {
            let count = call.count.min(unexplained[call.callee]);
            unexplained[call.callee] -= count;
            if count > 0 {
                calls.push(Call { count, ..call });
            }
        }
        calls.sort_by_key(|call| (call.from, call.callee));
        self.object.kept_calls(calls)
    }

    fn direct_calls(&self, flows: &[(usize, Flow)], exports: &Exports<'_>) -> Vec<Call> {
        let mut calls = Vec::new();
        for (routine, flow) in flows {
            for exit in self.exits(*routine) {
                if let (Some((callee, route)), Some(count @ 1..)) = (own_callee(&exit, exports), exit.count(flow)) {
                    calls.push(Call { from: Some(exit.site), callee, count, route });
                }
            }
        }
        calls
    }

    fn context_calls(&self, flows: &[(usize, Flow)], exports: &Exports<'_>) -> Vec<Call> {
        let tree = JoinedTree::of([self.object]);
        // By caller, site and callee.
        let mut counts = BTreeMap::<usize, FxHashMap<u64, BTreeMap<usize, u64>>>::new();
        for call in tree.calls() {
            if let (Some((_, caller)), Some(site), Some((_, callee))) =
                (tree.routine_of(call.from), call.site, tree.routine_of(call.to))
            {
                add(counts.entry(caller).or_default().entry(site).or_default().entry(callee).or_default(), call.count);
            }
        }
        let mut calls = Vec::new();
        for (caller, mut sites) in counts {
            let flow = flows.binary_search_by_key(&caller, |flow| flow.0).ok().map(|found| &flows[found].1);
            for exit in self.exits(caller) {
                let Some(callees) = sites.remove(&exit.site.address) else { continue };
                // Entries beyond the runs of the site came by a detour, and any callee with no more may be one of those.
                let runs = flow.and_then(|flow| exit.count(flow));
                let surplus = runs.map_or(0, |runs| sum(callees.values().copied()).saturating_sub(runs));
                for (callee, count) in callees {
                    let route = match own_callee(&exit, exports) {
                        Some((own, route)) if own == callee => route,
                        None if exit.destination == Destination::Pointer && count > surplus => Route::Straight,
                        _ => Route::Detour,
                    };
                    let count = if route == Route::Detour { count } else { count.min(runs.unwrap_or(count)) };
                    calls.push(Call { from: Some(exit.site), callee, count, route });
                }
            }
        }
        calls
    }
}

/// The routine of the same file that `exit` always leads to.
fn own_callee(exit: &Exit<'_>, exports: &Exports<'_>) -> Option<(usize, Route)> {
    match exit.destination {
        Destination::Routine(callee) => Some((callee, Route::Straight)),
        Destination::Import(name) => match exports.named(name) {
            [(_, callee)] => Some((*callee, Route::Linkage)),
            _ => None,
        },
        Destination::Pointer | Destination::Other => None,
    }
}
