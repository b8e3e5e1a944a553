//! From differences to their causes: the branches that both sides reached and decided differently.
//!
//! Most paths that only one side ran are mere consequences. They lie in code that such a branch led to, or they pass
//! it and differ again later. Each is put down to the first such branch, and so is each later branch that differs
//! only on paths through an earlier one.
//!
//! A is often a whole test suite, which does much that B does not. So all that is new in B comes before any of that.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::order::{Calls, first_times};
use super::spectra::{ComparedPath, Place, RoutinePair, Shared, Verdict};
use super::{combinations, edits};
use crate::model::{Way, sum};

const A: usize = 0;
const B: usize = 1;
/// Of the branches that only one finding led B to, this many are findings themselves.
const MOST_UNREACHED: usize = 2;
/// A way is rare if A took it at most once in this many runs, and B at least this many times as often.
const RARITY: f64 = 20.0;

/// How a branch differs, with the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// The sides are different builds, and its condition is not the same in both.
    Edited,
    /// The sides never went the same way.
    Opposite,
    /// One side also went a way that the other never did.
    Extra,
    /// One side went a way after earlier decisions with which the other never did.
    Combination,
    /// Only B got there.
    Unreached,
    /// Both went the same ways, but one that is usual in B is rare in A.
    Rare,
}

/// A branch that B reached, and at which the sides differ.
pub(crate) struct Finding {
    pub pair: usize,
    pub block: u32,
    pub kind: Kind,
    /// B did something there that A never did. If not, A merely did more.
    pub is_new_in_b: bool,
    /// The earlier decisions with which B's is a new combination, if they are few.
    pub after: Vec<u32>,
    /// The later branches that differ only because of it, and the others of its line that differ.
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
}

/// The findings, best first. Sets each path's [`finding`](ComparedPath::finding).
///
/// `executed` is the instructions of each side.
pub(super) fn explain(pairs: &[RoutinePair<'_, '_>], paths: &mut [ComparedPath], executed: [u64; 2]) -> Vec<Finding> {
    let calls = [A, B].map(|side| Calls::new(pairs, side));
    let times = first_times(pairs, &calls[B]);
    let time = |place: &Place| (times.get(place).copied().unwrap_or(usize::MAX), *place);
    let branches = [A, B].map(|side| {
        let mut branches = branches_with_new_ways(pairs, side);
        branches.sort_by_key(time);
        branches
    });
    let territories = [A, B].map(|side| territories(pairs, &branches[side], side, &calls[side]));

    // B's side is settled first and by itself, so that nothing which A does besides can hide a part of it.
    let (mut leaders, mut causes) = (FxHashMap::default(), vec![None; paths.len()]);
    trace_paths(pairs, paths, B, &territories[B], &mut leaders, &mut causes);
    let mut combinations = combinations::new_in_b(pairs, paths);
    for &place in causes.iter().flatten() {
        combinations.entry(place).or_default();
    }
    let mut new_in_b: FxHashSet<Place> = branches[B].iter().copied().collect();
    new_in_b.extend(combinations.keys());
    let mut leaders_in_a = FxHashMap::default();
    trace_paths(pairs, paths, A, &territories[A], &mut leaders_in_a, &mut causes);
    leaders.extend(leaders_in_a.into_iter().filter(|(branch, _)| !new_in_b.contains(branch)));

    let mut heads = Heads { leaders, known: FxHashMap::default() };
    let differing = branches.iter().flatten().chain(causes.iter().flatten()).chain(combinations.keys());
    let rare = branches_with_rare_ways(pairs, executed);
    let mut differing: Vec<Place> = differing.chain(&rare).copied().collect();
    differing.sort_by_key(time);
    differing.dedup();
    let mut places: Vec<_> = differing.iter().copied().filter(|&place| heads.of(place) == place).collect();
    places.extend(first_unreached(pairs, &territories[B], &mut heads, time));
    places.sort_by_key(time);
    let mut findings: Vec<_> =
        places.into_iter().map(|place| Finding::new(pairs, place, combinations.remove(&place), &rare)).collect();
    findings.sort_by_cached_key(|finding| finding.rank(pairs));

    let edited = edits::reached_by_b(pairs).into_iter().map(Finding::edited);
    let (mut findings, numbers) = one_for_each_line(pairs, edited.chain(findings));
    for &branch in differing.iter().filter(|branch| !numbers.contains_key(branch)) {
        findings[numbers[&heads.of(branch)]].followers.push(branch);
    }
    for (side, territory) in territories.iter().enumerate() {
        for &(pair, owner) in &territory.routines {
            findings[numbers[&heads.of(owner)]].routines[side].push(pair);
        }
    }
    let mut by_prefix: Vec<_> = (0..paths.len()).collect();
    by_prefix.sort_by_key(|&index| paths[index].shared_blocks().filter(|&blocks| blocks > 0).unwrap_or(usize::MAX));
    for index in by_prefix {
        paths[index].finding = causes[index].map(|cause| numbers[&heads.of(cause)]);
        if let Some(finding) = paths[index].finding {
            findings[finding].paths[paths[index].side].push(index);
        }
    }
    findings
}

/// Folds each finding into the best one of its line, so that one long condition cannot take all the first places.
///
/// Also returns where the finding of each branch has gone.
fn one_for_each_line(
    pairs: &[RoutinePair<'_, '_>],
    ranked: impl Iterator<Item = Finding>,
) -> (Vec<Finding>, FxHashMap<Place, usize>) {
    let (mut findings, mut numbers, mut by_line) = (Vec::<Finding>::new(), FxHashMap::default(), FxHashMap::default());
    for finding in ranked {
        let place = (finding.pair, finding.block);
        let Entry::Vacant(number) = numbers.entry(place) else { continue };
        let line = pairs[finding.pair].branch(finding.block).line;
        let key = line.map(|line| (finding.pair, line.file.path(), line.line));
        let best = key.map_or(findings.len(), |key| *by_line.entry(key).or_insert(findings.len()));
        match findings.get_mut(*number.insert(best)) {
            Some(better) => better.followers.push(place),
            None => findings.push(finding),
        }
    }
    (findings, numbers)
}

impl Finding {
    fn edited((pair, block): Place) -> Self {
        let (after, followers, routines, paths) = Default::default();
        Self { pair, block, kind: Kind::Edited, is_new_in_b: true, after, followers, routines, paths }
    }

    /// `after` is there if a path of B's is new from this branch on.
    fn new(
        pairs: &[RoutinePair<'_, '_>],
        (pair, block): Place,
        after: Option<Vec<u32>>,
        rare: &FxHashSet<Place>,
    ) -> Self {
        let shared = shared_code(pairs, pair);
        let (kind, is_new_in_b) = match shared.novelty(block) {
            _ if shared.flows[A].blocks[block as usize] == 0 => (Kind::Unreached, true),
            [1.0, 1.0] => (Kind::Opposite, true),
            [_, in_b] if in_b > 0.0 => (Kind::Extra, true),
            _ if after.is_some() => (Kind::Combination, true),
            [0.0, _] if rare.contains(&(pair, block)) => (Kind::Rare, false),
            [0.0, _] => (Kind::Combination, false),
            _ => (Kind::Extra, false),
        };
        let after = after.filter(|_| kind == Kind::Combination).unwrap_or_default();
        let (followers, routines, paths) = Default::default();
        Self { pair, block, kind, is_new_in_b, after, followers, routines, paths }
    }

    /// The least comes first. For what is new in B it does not depend on A's counts, which more runs would change.
    fn rank(&self, pairs: &[RoutinePair<'_, '_>]) -> impl Ord + use<> {
        let shared = shared_code(pairs, self.pair);
        // The bits of floats that are not negative are in their order.
        let share = shared.novelty(self.block)[B].to_bits();
        // Almost any long series of decisions is new.
        let length = if self.after.is_empty() { usize::MAX } else { self.after.len() };
        // Where B did nothing new, a way that few good runs took is the next best thing.
        let ways_of_b = shared.graph.ways(self.block).filter(|&way| shared.flows[B].taken(self.block, way) > 0);
        let count_in_a = ways_of_b.map(|way| shared.flows[A].taken(self.block, way)).min();
        let kind = if self.kind == Kind::Rare { Kind::Extra } else { self.kind };
        (!self.is_new_in_b, kind, Reverse(share), length, count_in_a.filter(|_| !self.is_new_in_b))
    }
}

fn shared_code<'p>(pairs: &'p [RoutinePair<'_, '_>], pair: usize) -> &'p Shared {
    pairs[pair].shared.as_ref().expect("branches are compared only where the code is the same")
}

/// The branches that both sides reached, and that `side` left in a way of its own.
fn branches_with_new_ways(pairs: &[RoutinePair<'_, '_>], side: usize) -> Vec<Place> {
    let mut branches = Vec::new();
    for (index, pair) in pairs.iter().enumerate() {
        let Some(shared) = &pair.shared else { continue };
        let new = shared.graph.branching_blocks().filter(|&block| shared.novelty(block)[side] > 0.0);
        branches.extend(new.map(|block| (index, block)));
    }
    branches
}

/// One good run in hundreds may take the faulty way and get away with it.
fn branches_with_rare_ways(pairs: &[RoutinePair<'_, '_>], executed: [u64; 2]) -> FxHashSet<Place> {
    let mut branches = FxHashSet::default();
    for (index, pair) in pairs.iter().enumerate() {
        let (Some(shared), [Some(a), Some(b)]) = (&pair.shared, pair.members) else { continue };
        let [processes_a, runs_b] = [a, b].map(|member| member.original.object.processes as f64);
        // A suite may run all its tests in one process. It then counts as the runs of B's length that would fill it.
        let lengths_of_b = runs_b * executed[A] as f64 / executed[B].max(1) as f64;
        for &(block, way) in shared.graph.all() {
            let [count_a, count_b] = [A, B].map(|side| shared.flows[side].taken(block, way) as f64);
            // What runs once in a process, such as its start, has had no more chances for all that length.
            let chances_in_a = shared.flows[A].blocks[block as usize] as f64;
            let runs_a = processes_a.max(lengths_of_b.min(chances_in_a));
            let is_rare = count_a > 0.0 && RARITY * count_a / runs_a <= (count_b / runs_b).min(1.0);
            if is_rare && shared.graph.branches(block) {
                branches.insert((index, block));
            }
        }
    }
    branches
}

/// The first branches in the code that each finding led only B into. A bug that no test reaches is often there.
fn first_unreached<T: Ord>(
    pairs: &[RoutinePair<'_, '_>],
    territory: &Territory,
    heads: &mut Heads,
    time: impl Fn(&Place) -> T,
) -> Vec<Place> {
    let mut unreached = Vec::new();
    for (&(pair, block), &owner) in &territory.blocks {
        let Some(Shared { graph, flows }) = &pairs[pair].shared else { continue };
        if graph.branches(block) && flows[A].blocks[block as usize] == 0 && flows[B].blocks[block as usize] > 0 {
            unreached.push((heads.of(owner), (pair, block)));
        }
    }
    // Callees are mostly those that print the error.
    unreached.sort_by_key(|&(head, place)| (head, place.0 != head.0, time(&place)));
    let by_head = unreached.chunk_by(|a, b| a.0 == b.0);
    by_head.flat_map(|group| group.iter().take(MOST_UNREACHED).map(|&(_, place)| place)).collect()
}

/// Finds the branch that accounts for each path that only `side` ran, and gives later branches on it that as a leader.
///
/// A branch stands by itself, as its own leader, if it is the first to differ on some path.
fn trace_paths(
    pairs: &[RoutinePair<'_, '_>],
    paths: &[ComparedPath],
    side: usize,
    territory: &Territory,
    leaders: &mut FxHashMap<Place, Place>,
    causes: &mut [Option<Place>],
) {
    for (path, cause) in paths.iter().zip(causes).filter(|(path, _)| path.side == side) {
        let pair = &pairs[path.pair];
        let (Verdict::Alone { shared_blocks }, Some(shared)) = (path.verdict, &pair.shared) else { continue };
        let ways = pair.ways(path);
        let new = ways.iter().filter(|&&(block, way)| shared.graph.branches(block) && shared.is_new(side, block, way));
        let new: Vec<Place> = new.map(|&(block, _)| (path.pair, block)).collect();
        let start = (path.pair, pair.common(side, path.blocks[0]));
        if let Some(&owner) = territory.blocks.get(&start).filter(|_| shared_blocks == 0) {
            *cause = Some(owner);
        } else if let Some(&first) = new.first() {
            leaders.insert(first, first);
            *cause = Some(first);
        } else if let Some(&(block, _)) = shared_blocks.checked_sub(1).and_then(|last| ways.get(last)) {
            *cause = shared.graph.branches(block).then_some((path.pair, block));
        }
        if let Some(cause) = *cause {
            for branch in new {
                leaders.entry(branch).or_insert(cause);
            }
        }
    }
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
