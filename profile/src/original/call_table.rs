//! The calls of a whole profile by site and callee, with what they cost.
//!
//! The contexts give most rows. Entries for which they name no site that can have made them are held back, and given to
//! the direct calls and jumps that the block counts show. What is left of them has no known caller.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Destination, Exit, Original};
use crate::demangle;
use crate::map::Routine;
use crate::model::{CallCosts, Exports, Frame, JoinedTree, Object, RoutineKey, Weight, add, sum};

/// What is called.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Callee {
    Routine(RoutineKey),
    /// Code without probes, by its name.
    Outside(String),
}

/// The routine that calls and the address of its call.
type CallSite = (RoutineKey, u64);

/// All calls of one callee from one site.
#[derive(Debug)]
pub(crate) struct CallRow {
    /// `None` if the call is in code without probes, or if the profile cannot tell where.
    pub caller: Option<CallSite>,
    pub callee: Callee,
    /// The site is a jump.
    pub is_tail_call: bool,
    pub count: u64,
    /// Where they were measured, with the position of the object that did.
    pub costs: Option<(usize, CallCosts)>,
    /// What the calls weigh with their callees, if a weight was asked for. Recursive ones weigh nothing, since they are
    /// a part of the outermost.
    pub weight: u64,
}

/// Some calls.
#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    costs: Option<(usize, CallCosts)>,
    weight: u64,
}

impl Tally {
    fn add(&mut self, other: Self) {
        add(&mut self.count, other.count);
        add(&mut self.weight, other.weight);
        if let Some((position, costs)) = other.costs {
            self.costs.get_or_insert((position, CallCosts::default())).1.add(&costs);
        }
    }

    /// Takes away up to `count` calls. Nothing tells which of the times were theirs, so a split loses those.
    fn take(&mut self, count: u64) -> Self {
        if count >= self.count {
            return std::mem::take(self);
        }
        let weight = share(self.weight, count, self.count);
        *self =
            Self { count: self.count - count, costs: self.costs.filter(|_| count == 0), weight: self.weight - weight };
        Self { count, costs: None, weight }
    }
}

fn share(total: u64, part: u64, whole: u64) -> u64 {
    (u128::from(total) * u128::from(part)).checked_div(whole.into()).unwrap_or(0) as u64
}

/// Where the contexts put some entries of a routine. Direct calls are taken from these in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// At a site that cannot have made them, or under tail calls that were not followed.
    Unknown,
    /// In code without probes.
    Outside,
    /// At a call of code without probes, which has called back.
    Callback(CallSite),
    /// At the site that made them.
    Site(CallSite),
}

/// Collects the rows.
struct Table<'o, 'a> {
    originals: &'o [&'o Original<'a>],
    objects: Vec<&'a Object>,
    exports: Exports<'a>,
    /// Of each routine that has been asked about, by address.
    exits: FxHashMap<RoutineKey, FxHashMap<u64, Exit<'a>>>,
    entries: FxHashMap<RoutineKey, BTreeMap<Source, Tally>>,
    /// The calls of code without probes, as their callers counted them.
    outside: FxHashMap<Option<CallSite>, (String, Tally)>,
    /// The weight of what ran during the calls from a site, but under none of their callees.
    detached: FxHashMap<CallSite, u64>,
}

/// The calls of a profile whose objects have these `originals`: the longest first, or else the most frequent.
pub(crate) fn call_table(originals: &[&Original<'_>], weight: Option<Weight<'_>>) -> Vec<CallRow> {
    let objects: Vec<&Object> = originals.iter().map(|original| original.object).collect();
    let (exits, entries, outside, detached) = Default::default();
    let mut table = Table { originals, exports: Exports::of(&objects), objects, exits, entries, outside, detached };
    let tree = JoinedTree::of(table.objects.iter().copied());
    table.add_contexts(&tree, weight);
    for position in 0..originals.len() {
        table.add_measurements(&tree, position);
    }
    let flows: Vec<Vec<_>> = table.objects.iter().map(|object| object.counted_flows().collect()).collect();
    for (position, flows) in flows.iter().enumerate().filter(|&(position, _)| !originals[position].object.map.contexts)
    {
        for (index, flow) in flows {
            table.tally((position, *index), Source::Unknown).count = flow.entries;
        }
    }
    for (position, flows) in flows.iter().enumerate() {
        for (index, flow) in flows {
            for exit in originals[position].exits(*index) {
                if let Some(count @ 1..) = exit.count(flow) {
                    table.add_direct(position, exit, count);
                }
            }
        }
    }
    table.finish()
}

impl<'a> Table<'_, 'a> {
    fn routine(&self, (position, index): RoutineKey) -> &'a Routine {
        &self.objects[position].map.routines[index]
    }

    fn exit(&mut self, (routine, address): CallSite) -> Option<Exit<'a>> {
        // Of a call and the fall into the next routine that follows it, the call stays.
        let index =
            || self.originals[routine.0].exits(routine.1).into_iter().rev().map(|it| (it.site.address, it)).collect();
        self.exits.entry(routine).or_insert_with(index).get(&address).copied()
    }

    fn tally(&mut self, callee: RoutineKey, source: Source) -> &mut Tally {
        self.entries.entry(callee).or_default().entry(source).or_default()
    }

    /// What to make of entries to `callee` that the contexts have at `site`.
    fn source(&mut self, site: Option<CallSite>, callee: RoutineKey) -> Source {
        let Some(site @ ((position, _), _)) = site else { return Source::Outside };
        let named = match self.exit(site).map_or(Destination::Pointer, |exit| exit.destination) {
            Destination::Pointer => return Source::Site(site),
            Destination::Routine(index) if self.routine((position, index)).left_alone.is_none() => &[(position, index)],
            Destination::Import(name) => self.exports.named(name),
            Destination::Routine(_) | Destination::Other => &[],
        };
        if named.is_empty() {
            Source::Callback(site)
        } else if named.contains(&callee) {
            Source::Site(site)
        } else {
            Source::Unknown
        }
    }

    fn add_contexts(&mut self, tree: &JoinedTree<'_>, weight: Option<Weight<'_>>) {
        let weigh = |weight| tree.with_callees(tree.weights(|position| self.objects[position].context_weights(weight)));
        let weights = weight.map(weigh);
        for call in tree.calls() {
            let weight = weights.as_ref().filter(|_| !call.is_recursive()).map_or(0, |weights| weights[call.to]);
            let site = tree.routine_of(call.from).zip(call.site);
            let callee = tree.routine_of(call.to);
            let source = callee.map_or(Source::Unknown, |callee| self.source(site, callee));
            if let Some(site) = site.filter(|_| source == Source::Unknown) {
                add(self.detached.entry(site).or_default(), weight);
            }
            // A jumper deep in a chain is there only to name the caller of its callees.
            let is_stand_in = call.count == 0 && tree.nodes[call.from].frame == Frame::TailCalls;
            if let Some(callee) = callee.filter(|_| !is_stand_in) {
                self.tally(callee, source).add(Tally { count: call.count, costs: None, weight });
            }
        }
    }

    fn add_measurements(&mut self, tree: &JoinedTree<'_>, position: usize) {
        let contexts = &self.objects[position].contexts;
        let calls = contexts
            .outside_calls()
            .map(|(node, site, &count)| (node, (site, None), Tally { count, ..Tally::default() }));
        let costs = contexts
            .call_costs()
            .map(|(node, key, &costs)| (node, key, Tally { costs: Some((position, costs)), ..Tally::default() }));
        for (node, (number, callee), tally) in calls.chain(costs) {
            let node = tree.place(position, node);
            let address = tree.address_of_site(&self.objects, node, number.into());
            if let Some(callee) = callee {
                let callee = (position, callee as usize);
                let (node, address) = tree.origin_of((node, address), callee);
                let source = self.source(tree.routine_of(node).zip(address), callee);
                self.tally(callee, source).add(tally);
            } else {
                let site = tree.routine_of(node).zip(address);
                if !self.outside.contains_key(&site) {
                    let name = site.and_then(|site| self.outside_name(site, number));
                    self.outside.insert(site, (name.unwrap_or("[library]".into()), Tally::default()));
                }
                self.outside.entry(site).or_default().1.add(tally);
            }
        }
    }

    /// What the `site` with this `number` calls.
    fn outside_name(&mut self, site @ (routine, _): CallSite, number: u32) -> Option<String> {
        let callees = &self.routine(routine).outside_callees;
        if let Ok(found) = callees.binary_search_by_key(&number, |callee| callee.0) {
            return Some(demangle(&callees[found].1).into());
        }
        match self.exit(site)?.destination {
            Destination::Import(name) => Some(demangle(name).into()),
            Destination::Routine(index) => Some(self.routine((routine.0, index)).display_name().into()),
            Destination::Pointer | Destination::Other => None,
        }
    }

    /// Accounts for a call or jump that ran `count` times.
    fn add_direct(&mut self, position: usize, exit: Exit<'a>, count: u64) {
        let site = ((position, exit.site.routine), exit.site.address);
        match exit.destination {
            Destination::Routine(index) => self.claim(site, (position, index), count),
            // Version 1 has rows for the calls of imports alone.
            Destination::Import(_) if exit.is_jump && !self.objects[position].map.has_transfers => {}
            Destination::Import(name) => {
                self.outside
                    .entry(Some(site))
                    .or_insert_with(|| (demangle(name).into(), Tally { count, ..Tally::default() }));
                if let &[callee] = self.exports.named(name) {
                    self.claim(site, callee, count);
                }
            }
            Destination::Pointer | Destination::Other => {}
        }
    }

    /// Gives `site` as many of the entries of `callee` as it lacks of `count`.
    fn claim(&mut self, site: CallSite, callee: RoutineKey, count: u64) {
        let has_transfers = self.objects[site.0.0].map.has_transfers;
        let Some(sources) = self.entries.get_mut(&callee) else { return };
        let mut own = sources.remove(&Source::Site(site)).unwrap_or_default();
        // In version 1, a tail call from a callback stays with the callback's caller.
        let end = if has_transfers { Source::Site(((0, 0), 0)) } else { Source::Outside };
        for (_, tally) in sources.range_mut(..end) {
            if own.count >= count {
                break;
            }
            own.add(tally.take(count - own.count));
        }
        sources.insert(Source::Site(site), own);
    }

    fn finish(mut self) -> Vec<CallRow> {
        let mut by_site = FxHashMap::<Option<CallSite>, FxHashMap<RoutineKey, Tally>>::default();
        for (callee, sources) in std::mem::take(&mut self.entries) {
            for (source, tally) in sources.into_iter().filter(|(_, tally)| tally.count > 0) {
                let site = match source {
                    Source::Site(site) | Source::Callback(site) => Some(site),
                    Source::Unknown | Source::Outside => None,
                };
                by_site.entry(site).or_default().entry(callee).or_default().add(tally);
            }
        }
        let mut rows = Vec::new();
        for (site, (name, mut tally)) in std::mem::take(&mut self.outside) {
            // An import that has been rewritten too has a row of its own.
            if let (Some(site), Some(callees)) = (site, by_site.get(&site)) {
                let across = callees.iter().filter(|&(&callee, _)| self.is_bound_to(site, &name, callee));
                tally.take(sum(across.map(|(_, tally)| tally.count)));
            }
            if tally.count > 0 {
                rows.push(self.row(site, Callee::Outside(name), tally));
            }
        }
        for (site, callees) in by_site {
            let detached = site.and_then(|site| self.detached.get(&site)).copied().unwrap_or(0);
            let calls = sum(callees.values().map(|tally| tally.count));
            for (callee, mut tally) in callees {
                add(&mut tally.weight, share(detached, tally.count, calls));
                rows.push(self.row(site, Callee::Routine(callee), tally));
            }
        }
        let weight = |row: &CallRow| Reverse((row.costs.map(|(_, costs)| costs.total.get(0)), row.count));
        rows.sort_unstable_by(|a, b| (weight(a), a.caller, &a.callee).cmp(&(weight(b), b.caller, &b.callee)));
        rows
    }

    /// Whether `callee` is the outside code that `site` calls, under this `name`.
    fn is_bound_to(&mut self, site: CallSite, name: &str, callee: RoutineKey) -> bool {
        let is_elsewhere = callee.0 != site.0.0;
        match self.exit(site).map(|exit| exit.destination) {
            Some(Destination::Import(import)) if self.exports.named(import).contains(&callee) => true,
            Some(Destination::Pointer) => is_elsewhere,
            _ => is_elsewhere && self.routine(callee).display_name() == name,
        }
    }

    fn row(&mut self, caller: Option<CallSite>, callee: Callee, Tally { count, costs, weight }: Tally) -> CallRow {
        let is_tail_call = caller.and_then(|site| self.exit(site)).is_some_and(|exit| exit.is_jump);
        CallRow { caller, callee, is_tail_call, count, costs, weight }
    }
}

impl CallRow {
    pub fn caller_name<'a>(&self, originals: &[&Original<'a>]) -> Cow<'a, str> {
        self.caller.map_or("[outside]".into(), |((position, routine), _)| originals[position].name(routine))
    }

    pub fn callee_name<'r, 'a: 'r>(&'r self, originals: &[&Original<'a>]) -> Cow<'r, str> {
        match self.callee {
            Callee::Routine((position, routine)) => originals[position].name(routine),
            Callee::Outside(ref name) => name.into(),
        }
    }
}
