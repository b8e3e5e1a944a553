//! Which objects, routines and blocks of two profiles stand for each other.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::map::Routine;
use crate::model::{Graph, Object, Profile, Way};

/// An index on each side, or on one if the other has nothing like it.
pub(super) type Pair = [Option<usize>; 2];

/// By identity, then by file name, and then the two main objects whatever their names.
pub(super) fn objects(profiles: [&Profile; 2]) -> Vec<Pair> {
    let mut matching = Matching::new(profiles.map(|profile| &profile.objects[..]));
    matching.by(|_, object: &Object| Some(object.map.identity));
    matching.by(|_, object| Some(object.name()));
    matching.by(|side, object| profiles[side].main_object().is_ok_and(|main| std::ptr::eq(main, object)).then_some(()));
    matching.pairs()
}

/// By symbol, which survives a rebuild, and then by address. Namesakes that moved pair up in order.
pub(super) fn routines(routines: [&[Routine]; 2]) -> Vec<Pair> {
    let mut matching = Matching::new(routines);
    matching.by(|_, routine: &Routine| Some((routine.name.as_deref()?, routine.address)));
    matching.by(|_, routine| routine.name.as_deref());
    matching.by(|_, routine| Some((routine.address, routine.size)));
    matching.pairs()
}

/// B's blocks by their indices in A, or beyond those where A has no such block; and whether the code is the same.
pub(super) fn blocks([a, b]: [&Routine; 2]) -> (Vec<u32>, bool) {
    let graphs = [a, b].map(Graph::of);
    let same_lengths =
        a.blocks.iter().map(|block| block.sizes.len()).eq(b.blocks.iter().map(|block| block.sizes.len()));
    if same_lengths && graphs[0] == graphs[1] {
        return ((0..b.blocks.len() as u32).collect(), true);
    }
    let keys = a.blocks.iter().map(|block| (block.address.wrapping_sub(a.address), &block.sizes));
    let by_offset: FxHashMap<_, u32> = keys.zip(0..).collect();
    let in_a = b.blocks.iter().zip(a.blocks.len() as u32..).map(|(block, beyond)| {
        by_offset.get(&(block.address.wrapping_sub(b.address), &block.sizes)).copied().unwrap_or(beyond)
    });
    let in_a: Vec<_> = in_a.collect();
    let mut ways: Vec<_> =
        graphs[1].all().iter().map(|&(block, way)| (in_a[block as usize], renumbered(way, &in_a))).collect();
    ways.sort_unstable();
    let is_same = a.blocks.len() == in_a.len() && in_a.iter().all(|&block| (block as usize) < in_a.len());
    (in_a, is_same && ways == graphs[0].all())
}

pub(super) fn renumbered(way: Way, blocks: &[u32]) -> Way {
    if let Way::Block(block) = way { Way::Block(blocks[block as usize]) } else { way }
}

struct Matching<'a, T> {
    sides: [&'a [T]; 2],
    partners: [Vec<Option<usize>>; 2],
}

impl<'a, T> Matching<'a, T> {
    fn new(sides: [&'a [T]; 2]) -> Self {
        Self { sides, partners: sides.map(|side| vec![None; side.len()]) }
    }

    /// Pairs those that are still single and have equal keys, in order.
    fn by<K: Hash + Eq>(&mut self, key: impl Fn(usize, &'a T) -> Option<K>) {
        let [singles_a, singles_b] = [0, 1].map(|side| {
            let singles = (0..self.sides[side].len()).filter(|&index| self.partners[side][index].is_none());
            singles.filter_map(|index| Some((key(side, &self.sides[side][index])?, index))).collect::<Vec<_>>()
        });
        let mut waiting = FxHashMap::<K, Vec<usize>>::default();
        singles_b.into_iter().rev().for_each(|(key, b)| waiting.entry(key).or_default().push(b));
        for (key, a) in singles_a {
            if let Some(b) = waiting.get_mut(&key).and_then(Vec::pop) {
                (self.partners[0][a], self.partners[1][b]) = (Some(b), Some(a));
            }
        }
    }

    fn pairs(self) -> Vec<Pair> {
        let [of_a, of_b] = self.partners.map(|partners| partners.into_iter().enumerate());
        let only_b = of_b.filter(|(_, a)| a.is_none()).map(|(b, _)| [None, Some(b)]);
        of_a.map(|(a, b)| [Some(a), b]).chain(only_b).collect()
    }
}
