//! Coverage of machine code, which needs no DWARF. The copies of a routine are one, in whichever programs they are.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Ratio;
use crate::map::{Arrival, Routine};
use crate::model::{Flow, Graph, Need, RoutinePaths, Way, possible_paths, sum};
use crate::original::{Original, SourceLine};

/// What the mode does not tell is `None`. What was left alone is in the routines and bytes, as not covered.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct CodeFigures {
    pub routines: Ratio,
    pub bytes: Ratio,
    pub blocks: Ratio,
    pub edges: Option<Ratio>,
    pub paths: Option<Ratio>,
}

/// A routine with all its copies.
pub(crate) struct UnitedRoutine {
    /// Each by the position of its object, and its index there.
    pub copies: Vec<(usize, usize)>,
    pub figures: CodeFigures,
    /// The blocks that ran in no copy, as indices into those of the first, by address.
    pub missed: Vec<usize>,
}

/// What copies have in common. Blocks are named by their *rank*, which is their order by address.
#[derive(PartialEq, Eq, Hash)]
struct Key<'o> {
    identity: Identity<'o>,
    size: u64,
    /// The sizes of the instructions of each block.
    blocks: Vec<&'o [u8]>,
    ways: Vec<(u32, Way)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity<'o> {
    Name(Cow<'o, str>, Option<SourceLine<'o>>),
    /// Without a name, only another rewrite of the same original has a copy.
    Address([u8; 16], u64),
}

/// How a path starts and ends, and the ranks of its blocks.
type PathKey = (&'static str, &'static str, Vec<u32>);

/// What ran in any of the copies so far.
#[derive(Default)]
struct Union {
    copies: Vec<(usize, usize)>,
    blocks: FxHashSet<u32>,
    edges: Option<FxHashSet<(u32, Way)>>,
    /// Paths may differ in no more than a delay slot, so a key can stand for several.
    paths: Option<FxHashMap<PathKey, u64>>,
    possible_paths: u64,
}

/// The order of a routine's blocks by address. That of the map depends on how paths were numbered.
struct Ranks {
    blocks: Vec<usize>,
    of_block: Vec<u32>,
}

/// The routines that `is_selected` takes by position and index, in the order of their first copies.
pub(crate) fn unite_routines(
    originals: &[&Original<'_>],
    is_selected: impl Fn(usize, usize) -> bool,
) -> Vec<UnitedRoutine> {
    let mut unions = Vec::<Union>::new();
    let mut known = FxHashMap::default();
    for (position, original) in originals.iter().enumerate().filter(|(_, it)| it.object.has(Need::Coverage)) {
        let object = original.object;
        for (index, routine) in object.map.routines.iter().enumerate().filter(|it| is_selected(position, it.0)) {
            let ranks = Ranks::of(routine);
            let number = *known.entry(Key::new(original, routine, &ranks)).or_insert(unions.len());
            if number == unions.len() {
                unions.push(Union::default());
            }
            let union = &mut unions[number];
            union.copies.push((position, index));
            if object.has(Need::Flow) {
                union.edges.get_or_insert_default();
            }
            if let Some(flow) = object.flow(index) {
                union.add_flow(&flow, &ranks);
            }
            if object.has(Need::Paths) {
                union.possible_paths = union.possible_paths.max(possible_paths(routine));
                union.add_paths(object.paths(index), &ranks);
            }
        }
    }
    let finish = |union: Union| {
        let (position, index) = union.copies[0];
        union.finish(&originals[position].object.map.routines[index])
    };
    unions.into_iter().map(finish).collect()
}

impl Ranks {
    fn of(routine: &Routine) -> Self {
        let mut blocks: Vec<usize> = (0..routine.blocks.len()).collect();
        blocks.sort_by_key(|&block| routine.blocks[block].address);
        let mut of_block = vec![0; blocks.len()];
        for (rank, &block) in (0..).zip(&blocks) {
            of_block[block] = rank;
        }
        Self { blocks, of_block }
    }

    fn edge(&self, from: u32, way: Way) -> (u32, Way) {
        (self.of_block[from as usize], way.block().map_or(Way::Out, |to| Way::Block(self.of_block[to as usize])))
    }
}

impl<'o> Key<'o> {
    fn new(original: &'o Original<'_>, routine: &'o Routine, ranks: &Ranks) -> Self {
        let identity = match routine.name {
            Some(_) => Identity::Name(routine.display_name(), original.lines.at(routine.address)),
            None => Identity::Address(original.object.map.original, routine.address),
        };
        let blocks = ranks.blocks.iter().map(|&block| &routine.blocks[block].sizes[..]).collect();
        let mut ways: Vec<_> = Graph::of(routine).all().iter().map(|&(from, way)| ranks.edge(from, way)).collect();
        ways.sort_unstable();
        Self { identity, size: routine.size, blocks, ways }
    }
}

impl Union {
    fn add_flow(&mut self, flow: &Flow, ranks: &Ranks) {
        let ran = ranks.of_block.iter().zip(&flow.blocks).filter(|&(_, &count)| count > 0);
        self.blocks.extend(ran.map(|(&rank, _)| rank));
        if let Some(edges) = &mut self.edges {
            let within = flow.edges.iter().map(|(&(from, to), &count)| (from, Way::Block(to), count));
            let out = flow.exits.iter().map(|(&from, &count)| (from, Way::Out, count));
            edges.extend(within.chain(out).filter(|edge| edge.2 > 0).map(|(from, way, _)| ranks.edge(from, way)));
        }
    }

    fn add_paths(&mut self, paths: Option<RoutinePaths<'_>>, ranks: &Ranks) {
        let known = self.paths.get_or_insert_default();
        let Some(paths) = paths else { return };
        let mut own = FxHashMap::<PathKey, u64>::default();
        for run in paths.runs() {
            if !run.is_unfinished() && !matches!(run.start, Arrival::Resumed(_)) {
                let blocks = paths.blocks(&run).into_iter().chain(Way::of(run.end).and_then(Way::block));
                let blocks = blocks.map(|block| ranks.of_block[block as usize]).collect();
                *own.entry((run.start_name(), run.end_name(), blocks)).or_default() += 1;
            }
        }
        for (key, count) in own {
            let most = known.entry(key).or_default();
            *most = count.max(*most);
        }
    }

    /// `routine` is the first copy.
    fn finish(self, routine: &Routine) -> UnitedRoutine {
        let ranks = Ranks::of(routine);
        let graph = Graph::of(routine);
        let mut figures = CodeFigures { routines: Ratio::of([!self.blocks.is_empty()]), ..CodeFigures::default() };
        let mut missed = Vec::new();
        for (rank, &block) in (0..).zip(&ranks.blocks) {
            let ran = self.blocks.contains(&rank);
            figures.blocks.include(ran, 1);
            figures.bytes.include(ran, routine.blocks[block].size());
            if !ran {
                missed.push(block);
            }
        }
        if routine.blocks.is_empty() {
            figures.bytes.total = routine.size;
        }
        let edges = graph.all().iter().filter(|&&(block, way)| way != Way::Out || graph.branches(block));
        figures.edges =
            self.edges.map(|taken| Ratio::of(edges.map(|&(from, way)| taken.contains(&ranks.edge(from, way)))));
        figures.paths = self.paths.map(|paths| {
            let covered = sum(paths.into_values());
            Ratio { covered, total: self.possible_paths.max(covered) }
        });
        UnitedRoutine { copies: self.copies, figures, missed }
    }
}

impl CodeFigures {
    pub fn sum<'r>(routines: impl IntoIterator<Item = &'r UnitedRoutine>) -> Self {
        let mut totals = Self::default();
        for UnitedRoutine { figures, .. } in routines {
            totals.routines.add(figures.routines);
            totals.bytes.add(figures.bytes);
            totals.blocks.add(figures.blocks);
            Ratio::add_to(&mut totals.edges, figures.edges);
            Ratio::add_to(&mut totals.paths, figures.paths);
        }
        totals
    }
}
