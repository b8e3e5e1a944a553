//! The two path spectra of one routine, side by side.

use super::pairing;
use crate::map::Routine;
use crate::model::{Flow, Graph, Run, Way};
use crate::original::{Branch, Original};

/// A routine pair, and a block by its common index. Where the code differs, it is by B's.
pub(crate) type Place = (usize, u32);

/// A routine as one side has it.
#[derive(Clone, Copy)]
pub(crate) struct Member<'c, 'a> {
    pub original: &'c Original<'a>,
    /// Its object's place in the profile.
    pub object: usize,
    pub index: usize,
}

impl<'a> Member<'_, 'a> {
    pub fn routine(&self) -> &'a Routine {
        &self.original.object.map.routines[self.index]
    }
}

/// A routine that ran on at least one side. Blocks go by their *common* indices: A's, where A has the routine.
pub(crate) struct RoutinePair<'c, 'a> {
    pub members: [Option<Member<'c, 'a>>; 2],
    /// Unless the two sides have different code.
    pub shared: Option<Shared>,
    /// The common index of each of B's blocks.
    common_of_b: Vec<u32>,
}

/// The one graph of a routine, and each side's counts in it.
pub(crate) struct Shared {
    pub graph: Graph,
    pub flows: [Flow; 2],
}

/// A path of one side, and how it compares with the other.
pub(crate) struct ComparedPath {
    /// Index of the routine pair.
    pub pair: usize,
    pub side: usize,
    pub run: Run,
    /// By its own side's indices.
    pub blocks: Vec<u32>,
    pub verdict: Verdict,
    /// The finding that accounts for it.
    pub finding: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The other side ran it too.
    Common(Run),
    /// The other side ran at most this many of its first blocks in this way.
    Alone { shared_blocks: usize },
}

impl<'c, 'a> RoutinePair<'c, 'a> {
    /// `None` if neither side ran it.
    pub(super) fn new(members: [Option<Member<'c, 'a>>; 2]) -> Option<Self> {
        let [flow_a, flow_b] =
            members.map(|member| member.and_then(|member| member.original.object.flow(member.index)));
        if flow_a.is_none() && flow_b.is_none() {
            return None;
        }
        let routines = members.map(|member| member.map(|member| member.routine()));
        let routine = routines[0].or(routines[1])?;
        let (common_of_b, is_same) = match routines {
            [Some(a), Some(b)] => pairing::blocks([a, b]),
            _ => ((0..routine.blocks.len() as u32).collect(), true),
        };
        let shared = is_same.then(|| {
            let flows = [flow_a, flow_b.map(|flow| renumbered(flow, &common_of_b))];
            Shared { graph: Graph::of(routine), flows: flows.map(|flow| flow.unwrap_or_else(|| Flow::idle(routine))) }
        });
        Some(Self { members, shared, common_of_b })
    }

    /// The member whose blocks have the common indices.
    pub fn reference(&self) -> Member<'c, 'a> {
        self.members[0].or(self.members[1]).expect("a pair has a member")
    }

    /// The side whose blocks findings name, and its routine. Where the code differs, that is B.
    pub fn shown(&self) -> (usize, Member<'c, 'a>) {
        let side = usize::from(self.members[0].is_none() || self.shared.is_none());
        (side, self.members[side].expect("only a pair with both members has code that differs"))
    }

    /// The branch of a finding.
    pub fn branch(&self, block: u32) -> Branch<'c, 'a> {
        let (_, member) = self.shown();
        Branch::new(member.original, member.routine(), block)
    }

    pub fn common(&self, side: usize, block: u32) -> u32 {
        if side == 0 { block } else { self.common_of_b[block as usize] }
    }

    /// How `path` leaves each of its blocks, by common indices.
    pub fn ways(&self, path: &ComparedPath) -> Vec<(u32, Way)> {
        let common = |(block, way)| match path.side {
            0 => (block, way),
            _ => (self.common(1, block), pairing::renumbered(way, &self.common_of_b)),
        };
        path.run.ways(&path.blocks).map(common).collect()
    }

    /// A's paths, and those of B's that A lacks. `pair` is this pair's index.
    pub(super) fn compare_paths(&self, pair: usize) -> Vec<ComparedPath> {
        let spectra = [0, 1].map(|side| {
            let Some(paths) = self.members[side].and_then(|member| member.original.object.paths(member.index)) else {
                return Vec::new();
            };
            let verdict = Verdict::Alone { shared_blocks: 0 };
            let path = |run| ComparedPath { pair, side, run, blocks: paths.blocks(&run), verdict, finding: None };
            let mut spectrum: Vec<_> =
                paths.runs().into_iter().map(path).map(|path| (self.spelling(&path), path)).collect();
            spectrum.sort_by(|a, b| a.0.cmp(&b.0));
            // Two calls can lead to one block, and a switch can have two ways to it: users see one path.
            spectrum.dedup_by(|later, first| {
                let is_same = later.0 == first.0;
                first.1.run.count = first.1.run.count.saturating_add(if is_same { later.1.run.count } else { 0 });
                is_same
            });
            spectrum
        });
        let verdicts = [0, 1].map(|side| {
            spectra[side].iter().map(|(spelling, _)| judge(spelling, &spectra[1 - side])).collect::<Vec<_>>()
        });
        let judged = spectra.into_iter().flatten().zip(verdicts.into_iter().flatten());
        let paths = judged.map(|((_, path), verdict)| ComparedPath { verdict, ..path });
        paths.filter(|path| path.side == 0 || matches!(path.verdict, Verdict::Alone { .. })).collect()
    }

    fn spelling(&self, path: &ComparedPath) -> Spelling {
        let start = (path.run.start_name(), self.common(path.side, path.blocks[0]));
        Spelling { start, ways: self.ways(path).into_iter().map(|(_, way)| way).collect(), end: path.run.end_name() }
    }
}

/// What makes two paths the same. In sorted order, the path that shares most with another is beside it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Spelling {
    start: (&'static str, u32),
    ways: Vec<Way>,
    end: &'static str,
}

fn judge(path: &Spelling, others: &[(Spelling, ComparedPath)]) -> Verdict {
    match others.binary_search_by(|other| other.0.cmp(path)) {
        Ok(same) => Verdict::Common(others[same].1.run),
        Err(place) => {
            let neighbours =
                others[place.saturating_sub(1)..].iter().take(2).filter(|other| other.0.start == path.start);
            let shared =
                neighbours.map(|(other, _)| 1 + other.ways.iter().zip(&path.ways).take_while(|(a, b)| a == b).count());
            Verdict::Alone { shared_blocks: shared.max().unwrap_or(0) }
        }
    }
}

fn renumbered(flow: Flow, new: &[u32]) -> Flow {
    let mut blocks = vec![0; flow.blocks.len()];
    for (&block, count) in new.iter().zip(flow.blocks) {
        blocks[block as usize] = count;
    }
    let by_block = |(block, count): (u32, u64)| (new[block as usize], count);
    Flow {
        entries: flow.entries,
        blocks,
        edges: flow
            .edges
            .into_iter()
            .map(|((from, to), count)| ((new[from as usize], new[to as usize]), count))
            .collect(),
        exits: flow.exits.into_iter().map(by_block).collect(),
        slots: flow.slots.into_iter().map(by_block).collect(),
    }
}
