//! From differences to their causes: the branches that both sides reached and decided differently.
//!
//! Most paths that only one side ran are mere consequences. They lie in code that such a branch led to, or they pass
//! it and differ again later. Each is put down to the first such branch, and so is each later branch that differs
//! only on paths through an earlier one.

use std::collections::hash_map::Entry;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::spectra::{ComparedPath, RoutinePair, Shared, Verdict};
use crate::model::{Way, sum};
use crate::original::calls_by_block;

/// A routine pair, and a block by its common index.
type Place = (usize, u32);

/// How a branch differs, with the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// The sides never went the same way.
    Opposite,
    /// One side also went a way that the other never did.
    Extra,
    /// Both went the same ways, but one did so after earlier decisions with which the other never did.
    Combination,
}

/// A branch that both sides reached.
pub(crate) struct Finding {
    pub pair: usize,
    pub block: u32,
    pub kind: Kind,
    /// The later branches that differ only because of it.
    pub followers: Vec<Place>,
    /// The routine pairs that it made one side run, and the other not.
    pub routines: [Vec<usize>; 2],
    /// The paths that it accounts for, with the shortest new prefix first.
    pub paths: [Vec<usize>; 2],
}

impl Shared {
    /// Whether `side` left `block` this way, and the other side got there and never did.
    pub fn is_new(&self, side: usize, block: u32, way: Way) -> bool {
        let other = &self.flows[1 - side];
        self.flows[side].taken(block, way) > 0 && other.taken(block, way) == 0 && other.blocks[block as usize] > 0
    }

    /// The share of a block's executions that went new ways, on each side.
    fn novelty(&self, block: u32) -> [f64; 2] {
        [0, 1].map(|side| {
            let new = self.graph.ways(block).filter(|&way| self.is_new(side, block, way));
            let flow = &self.flows[side];
            sum(new.map(|way| flow.taken(block, way))) as f64 / flow.blocks[block as usize].max(1) as f64
        })
    }

    /// The blocks that A ran, each before those that cannot lead back to it.
    fn in_order(&self) -> Vec<u32> {
        let edges = self.graph.all().iter().filter_map(|&(from, way)| match way {
            Way::Block(to) if self.flows[0].taken(from, way) > 0 => Some((from, to)),
            _ => None,
        });
        let loops = (0..self.flows[0].blocks.len() as u32).map(|block| (block, block));
        let mut order = Vec::new();
        for mut component in kosaraju_scc(&DiGraph::<(), ()>::from_edges(loops.chain(edges))).into_iter().rev() {
            component.sort_unstable();
            order.extend(component.into_iter().map(|node| node.index() as u32));
        }
        order.retain(|&block| self.flows[0].blocks[block as usize] > 0);
        order
    }
}

/// One side's calls, among the routine pairs.
#[derive(Default)]
struct Calls {
    callees: FxHashMap<Place, Vec<usize>>,
    /// What was called from nowhere that we know.
    roots: Vec<usize>,
}

impl Calls {
    fn new(pairs: &[RoutinePair<'_, '_>], side: usize) -> Self {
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

    fn from(&self, place: Place) -> &[usize] {
        self.callees.get(&place).map_or(&[], Vec::as_slice)
    }
}

/// The findings, best first. Sets each path's [`finding`](ComparedPath::finding).
pub(super) fn explain(pairs: &[RoutinePair<'_, '_>], paths: &mut [ComparedPath]) -> Vec<Finding> {
    let calls = [0, 1].map(|side| Calls::new(pairs, side));
    let times = first_times(pairs, &calls[0]);
    let time = |place: &Place| (times.get(place).copied().unwrap_or(usize::MAX), *place);
    let mut branches = Vec::new();
    for (pair, shared) in pairs.iter().enumerate().filter_map(|(index, pair)| Some((index, pair.shared.as_ref()?))) {
        branches.extend(
            shared
                .graph
                .branching_blocks()
                .filter(|&block| shared.novelty(block) != [0.0; 2])
                .map(|block| (pair, block)),
        );
    }
    branches.sort_by_key(time);
    let territories = [0, 1].map(|side| territories(pairs, &branches, side, &calls[side]));

    // A branch stands by itself if it is the first to differ on some path.
    let (mut causes, mut leaders) = (vec![None; paths.len()], FxHashMap::<Place, Place>::default());
    for (path, cause) in paths.iter().zip(&mut causes) {
        let (first, later) = causes_of(path, &pairs[path.pair], &territories[path.side], &mut leaders);
        later
            .into_iter()
            .zip(std::iter::from_fn(|| first))
            .for_each(|(branch, first)| _ = leaders.entry(branch).or_insert(first));
        *cause = first;
    }
    let mut heads = Heads { leaders, known: FxHashMap::default() };
    let mut places: Vec<_> = branches.iter().chain(causes.iter().flatten()).map(|&place| heads.of(place)).collect();
    places.sort_by_key(time);
    places.dedup();
    let mut ranked: Vec<_> = places.into_iter().map(|place| (rank(pairs, place), place)).collect();
    ranked.sort_by(|((a, a_share), _), ((b, b_share), _)| a.cmp(b).then(b_share.total_cmp(a_share)));

    let numbers: FxHashMap<Place, usize> = ranked.iter().map(|&(_, place)| place).zip(0..).collect();
    let finding = |((kind, _), (pair, block))| Finding {
        pair,
        block,
        kind,
        followers: Vec::new(),
        routines: Default::default(),
        paths: Default::default(),
    };
    let mut findings: Vec<_> = ranked.into_iter().map(finding).collect();
    for &branch in branches.iter().filter(|branch| !numbers.contains_key(branch)) {
        findings[numbers[&heads.of(branch)]].followers.push(branch);
    }
    for (side, territory) in territories.iter().enumerate() {
        territory
            .routines
            .iter()
            .for_each(|&(pair, owner)| findings[numbers[&heads.of(owner)]].routines[side].push(pair));
    }
    let mut by_prefix: Vec<_> = (0..paths.len()).collect();
    by_prefix.sort_by_key(|&index| paths[index].shared_blocks().filter(|&blocks| blocks > 0).unwrap_or(usize::MAX));
    for index in by_prefix {
        paths[index].finding = causes[index].map(|cause| numbers[&heads.of(cause)]);
        paths[index].finding.into_iter().for_each(|finding| findings[finding].paths[paths[index].side].push(index));
    }
    findings
}

/// The kind of a finding, and how much of a side's executions went a new way there.
fn rank(pairs: &[RoutinePair<'_, '_>], (pair, block): Place) -> (Kind, f64) {
    match pairs[pair].shared.as_ref().map_or([0.0; 2], |shared| shared.novelty(block)) {
        [1.0, 1.0] => (Kind::Opposite, 1.0),
        [0.0, 0.0] => (Kind::Combination, 0.0),
        [a, b] => (Kind::Extra, a.max(b)),
    }
}

/// The branch that accounts for a path, and the later ones on it that differ. Marks a branch as its own leader if the
/// path came to it as the other side did.
fn causes_of(
    path: &ComparedPath,
    pair: &RoutinePair<'_, '_>,
    territory: &Territory,
    leaders: &mut FxHashMap<Place, Place>,
) -> (Option<Place>, Vec<Place>) {
    let (Verdict::Alone { shared_blocks }, Some(shared)) = (path.verdict, &pair.shared) else {
        return (None, Vec::new());
    };
    let ways = pair.ways(path);
    let new = ways.iter().filter(|&&(block, way)| shared.graph.branches(block) && shared.is_new(path.side, block, way));
    let new: Vec<_> = new.map(|&(block, _)| (path.pair, block)).collect();
    let start = (path.pair, pair.common(path.side, path.blocks[0]));
    if let Some(&owner) = territory.blocks.get(&start).filter(|_| shared_blocks == 0) {
        return (Some(owner), new);
    }
    let divergence =
        shared_blocks.checked_sub(1).and_then(|last| ways.get(last)).filter(|way| shared.graph.branches(way.0));
    if let Some(&first) = new.first() {
        leaders.insert(first, first);
    }
    (new.first().copied().or(divergence.map(|way| (path.pair, way.0))), new)
}

/// Follows leaders to a branch that has none but itself.
struct Heads {
    leaders: FxHashMap<Place, Place>,
    known: FxHashMap<Place, Place>,
}

impl Heads {
    fn of(&mut self, mut place: Place) -> Place {
        let mut chain = Vec::new();
        // A branch is its own head while its chain is open, which ends a cycle.
        while let Entry::Vacant(entry) = self.known.entry(place) {
            chain.push(*entry.insert(place));
            place = self.leaders.get(&place).copied().unwrap_or(place);
        }
        let head = self.known[&place];
        self.known.extend(chain.into_iter().map(|link| (link, head)));
        head
    }
}

/// The code that only one side ran, with the branch that first leads there.
#[derive(Default)]
struct Territory {
    /// The blocks at which it joins common code again are included.
    blocks: FxHashMap<Place, Place>,
    routines: Vec<(usize, Place)>,
}

fn territories(pairs: &[RoutinePair<'_, '_>], branches: &[Place], side: usize, calls: &Calls) -> Territory {
    let (mut territory, mut entered) = (Territory::default(), vec![false; pairs.len()]);
    for &branch in branches {
        let mut pending = vec![branch];
        while let Some(place @ (pair, block)) = pending.pop() {
            let Some(shared) = &pairs[pair].shared else { continue };
            let [own, other] = [side, 1 - side].map(|side| &shared.flows[side]);
            let new = shared.graph.ways(block).filter(|&way| own.taken(block, way) > 0 && other.taken(block, way) == 0);
            let mut next: Vec<_> = new.filter_map(Way::block).map(|to| (pair, to)).collect();
            for &callee in calls.from(place) {
                let Some(Shared { flows, .. }) = &pairs[callee].shared else { continue };
                if !std::mem::replace(&mut entered[callee], true)
                    && flows[1 - side].blocks.iter().all(|&count| count == 0)
                {
                    territory.routines.push((callee, branch));
                    next.extend((0..flows[side].blocks.len() as u32).map(|block| (callee, block)));
                }
            }
            for place @ (pair, block) in next {
                if let Entry::Vacant(entry) = territory.blocks.entry(place) {
                    entry.insert(branch);
                    let is_alone = |shared: &Shared| shared.flows[1 - side].blocks[block as usize] == 0;
                    pending.extend(pairs[pair].shared.as_ref().is_some_and(is_alone).then_some(place));
                }
            }
        }
    }
    territory
}

/// A guess at the order in which A first ran its blocks: each routine where it is first called.
fn first_times(pairs: &[RoutinePair<'_, '_>], calls: &Calls) -> FxHashMap<Place, usize> {
    enum Step {
        Enter(usize),
        Run(Place),
    }
    let (mut times, mut entered) = (FxHashMap::default(), vec![false; pairs.len()]);
    // A routine that is also called from a known place belongs there, so those that are not go first.
    let mut is_called = vec![false; pairs.len()];
    calls.callees.values().flatten().for_each(|&callee| is_called[callee] = true);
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
