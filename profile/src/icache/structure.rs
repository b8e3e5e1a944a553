//! What ran, as a hierarchy: routines under their callers, and loops within loops.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rustc_hash::FxHashMap;

use super::order::{callees_first, on_cycles};
use crate::map::{EndKind, Routine};
use crate::model::{Flow, add, sum};
use crate::original::{Call, Destination, Original, Route, Site};

/// The routines that ran, each after its callees.
pub(super) struct Structure<'a> {
    pub routines: Vec<Body<'a>>,
    pub fetches: u64,
}

/// One routine.
pub(super) struct Body<'a> {
    /// Its place in the map.
    pub index: usize,
    pub routine: &'a Routine,
    pub flow: Flow,
    /// For each block, the blocks that control came from, and how often.
    pub sources: Vec<Vec<(u32, u64)>>,
    /// The callees of each block that has any, by their place in the structure, and how often each was called.
    pub callees: FxHashMap<u32, Vec<(usize, u64)>>,
    /// Inner loops first. The last is the routine as a whole, which recursion and computed jumps make a loop too.
    pub loops: Vec<Loop>,
    /// In how many of the `callees` of other routines it is.
    pub callers: usize,
    /// It may be called while it runs.
    pub is_recursive: bool,
}

/// Code that is entered some times, and run through at least as often.
pub(super) struct Loop {
    pub header: Option<u32>,
    /// Its blocks, without those of inner loops.
    pub blocks: Vec<u32>,
    pub inner: Vec<usize>,
    pub entries: u64,
    pub iterations: u64,
}

impl<'a> Structure<'a> {
    pub fn new(original: &Original<'a>) -> Self {
        let flows = original.object.counted_flows().collect::<Vec<_>>();
        let routines = &original.object.map.routines;
        let fetches = sum(flows.iter().map(|(index, flow)| flow.executed(&routines[*index])));
        let node = |routine| flows.binary_search_by_key(&routine, |flow| flow.0).ok();
        let mut calls = original.calls(&flows);
        if !original.object.map.contexts {
            calls.extend(guess_indirect_calls(original, &flows, &calls));
        }
        calls.sort_by_key(|call| Reverse(call.count));

        // Leaving out the rarest call of each cycle changes least. Its callee then loops instead.
        let arc = |call: &Call| {
            let site = call.from?;
            Some(((node(site.routine)?, node(call.callee)?), site.block?, call.count))
        };
        let arcs: Vec<_> = calls.iter().filter_map(arc).collect();
        let pairs: Vec<_> = arcs.iter().map(|arc| arc.0).collect();
        let places = callees_first(flows.len(), &pairs);
        let kept: Vec<_> = arcs.into_iter().filter(|&((caller, callee), ..)| places[callee] < places[caller]).collect();
        let mut entries = vec![0; flows.len()];
        for &((_, callee), _, count) in &kept {
            add(&mut entries[callee], count);
        }
        let mut bodies = Vec::with_capacity(flows.len());
        for (node, (index, flow)) in flows.into_iter().enumerate() {
            bodies.push((places[node], Body::new(index, &routines[index], flow, entries[node])));
        }
        for ((caller, callee), block, count) in kept {
            bodies[caller].1.callees.entry(block).or_default().push((places[callee], count));
            bodies[callee].1.callers += 1;
        }
        for routine in on_cycles(&pairs) {
            bodies[routine].1.is_recursive = true;
        }
        bodies.sort_by_key(|&(place, _)| place);
        Self { routines: bodies.into_iter().map(|(_, body)| body).collect(), fetches }
    }
}

/// Without contexts, only the counts of indirect calls and of unexplained entries are known. Sites and callees with
/// equal counts are paired first, and then the busiest of what is left.
fn guess_indirect_calls(original: &Original<'_>, flows: &[(usize, Flow)], known: &[Call]) -> Vec<Call> {
    let mut sites = BTreeMap::<u64, Vec<Site>>::new();
    for (index, flow) in flows {
        let has_labels = original.object.map.routines[*index].labels().next().is_some();
        for exit in original.exits(*index) {
            let may_call = exit.destination == Destination::Pointer && !(exit.is_jump && has_labels);
            if let Some(count @ 1..) = exit.count(flow).filter(|_| may_call) {
                sites.entry(count).or_default().push(exit.site);
            }
        }
    }
    let mut calls = Vec::new();
    let mut callees = BinaryHeap::new();
    for &call in known.iter().filter(|call| call.from.is_none()) {
        match sites.get_mut(&call.count).and_then(Vec::pop) {
            Some(site) => calls.push(Call { from: Some(site), ..call }),
            None => callees.push((call.count, call.callee)),
        }
    }
    let mut sites: BinaryHeap<_> =
        sites.into_iter().flat_map(|(count, sites)| sites.into_iter().map(move |site| (count, site))).collect();
    while let (Some((made @ 1.., site)), Some((taken, callee))) = (sites.pop(), callees.pop()) {
        calls.push(Call { from: Some(site), callee, count: made.min(taken), route: Route::Straight });
        if made > taken {
            sites.push((made - taken, site));
        } else if taken > made {
            callees.push((taken - made, callee));
        }
    }
    calls
}

impl<'a> Body<'a> {
    /// `entries` are those from the callers that it is placed under.
    fn new(index: usize, routine: &'a Routine, flow: Flow, entries: u64) -> Self {
        let mut sources = vec![Vec::new(); routine.blocks.len()];
        for (&(from, to), &count) in &flow.edges {
            sources[to as usize].push((from, count));
        }
        for sources in sources.iter_mut() {
            sources.sort_unstable();
        }
        let mut body = Self {
            index,
            routine,
            flow,
            sources,
            callees: FxHashMap::default(),
            loops: Vec::new(),
            callers: 0,
            is_recursive: false,
        };
        body.find_loops(entries);
        body
    }

    /// Blocks come after those that they continue a path from, so inner headers are later than outer ones.
    fn find_loops(&mut self, entries: u64) {
        let mut latches = vec![Vec::new(); self.routine.blocks.len()];
        for end in &self.routine.ends {
            if let EndKind::Loop(header) = end.kind
                && self.flow.edges.contains_key(&(end.from.block, header))
            {
                latches[header as usize].push(end.from.block);
            }
        }
        // For each block, the header of the outermost loop so far that it is in; and for each header, its loop.
        let mut outer: Vec<u32> = (0..latches.len() as u32).collect();
        let mut headed = vec![None; latches.len()];
        for (header, mut pending) in latches.into_iter().enumerate().rev().filter(|(_, latches)| !latches.is_empty()) {
            pending.sort_unstable();
            pending.dedup();
            let iterations = self.flow.blocks[header];
            let header = header as u32;
            let entries =
                iterations.saturating_sub(sum(pending.iter().map(|&latch| self.flow.edges[&(latch, header)])));
            let mut new = Loop { header: Some(header), blocks: vec![header], inner: Vec::new(), entries, iterations };
            while let Some(block) = pending.pop() {
                let member = outermost(&mut outer, block);
                if member > header {
                    outer[member as usize] = header;
                    new.adopt(member, headed[member as usize]);
                    pending.extend(self.sources[member as usize].iter().map(|source| source.0));
                }
            }
            headed[header as usize] = Some(self.loops.len());
            self.loops.push(new);
        }
        let arrivals = |(count, sources): (&u64, &Vec<(u32, u64)>)| {
            count.saturating_sub(sum(sources.iter().map(|source| source.1)))
        };
        let iterations = sum(self.flow.blocks.iter().zip(&self.sources).map(arrivals));
        let mut whole = Loop { header: None, blocks: Vec::new(), inner: Vec::new(), entries, iterations };
        for block in (0..outer.len()).filter(|&block| outer[block] as usize == block && self.flow.blocks[block] > 0) {
            whole.adopt(block as u32, headed[block]);
        }
        self.loops.push(whole);
        for part in &mut self.loops {
            part.entries = part.entries.max(1);
            part.iterations = part.iterations.max(part.entries);
        }
    }
}

impl Loop {
    fn adopt(&mut self, block: u32, its_loop: Option<usize>) {
        match its_loop {
            Some(inner) => self.inner.push(inner),
            None => self.blocks.push(block),
        }
    }
}

/// Union-find, with path halving.
fn outermost(outer: &mut [u32], mut block: u32) -> u32 {
    while outer[block as usize] != block {
        outer[block as usize] = outer[outer[block as usize] as usize];
        block = outer[block as usize];
    }
    block
}
