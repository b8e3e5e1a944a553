//! Which objects, routines and blocks of two profiles stand for each other.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::map::Routine;
use crate::model::{Graph, Object, Profile, Way};
use crate::names::lasting_name;
use crate::original::Original;

/// Two builds are rarely made in one directory, so ever fewer of the last parts of their paths are compared.
const DEPTHS_OF_PATHS: [usize; 4] = [usize::MAX, 3, 2, 1];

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

/// By address if both sides are rewrites of one file. Otherwise by name and source file, which survive a rebuild.
pub(super) fn routines(originals: [Option<&Original<'_>>; 2]) -> Vec<Pair> {
    let mut matching = Matching::new(originals.map(|side| side.map_or(&[][..], |it| &it.object.map.routines)));
    let [Some(a), Some(b)] = originals else { return matching.pairs() };
    if a.object.map.original == b.object.map.original {
        matching.by(|_, routine: &Routine| Some(routine.address));
    }
    let name = |routine: &Routine| routine.name.as_deref().map(lasting_name);
    matching.by_unique(|_, routine| routine.name.as_deref());
    matching.by_unique(|_, routine| name(routine));

    // Namesakes are static functions, or instances of a generic function of Rust's, which only DWARF tells apart.
    let instance = |side: usize, routine: &Routine| {
        let reading = [a, b][side].lines.readings(routine.address).next()?;
        Some((name(routine)?, reading.written_name()))
    };
    let code = |routine: &Routine| routine.blocks.iter().map(|block| block.sizes.clone()).collect::<Vec<_>>();
    for depth in DEPTHS_OF_PATHS {
        let file = |side: usize, routine: &Routine| {
            let line = [a, b][side].lines.frames(routine.address).pop()?.line?;
            Some(line.file.path().iter().rev().take(depth).collect::<Vec<_>>())
        };
        matching.by(|side, routine| Some((instance(side, routine)?, file(side, routine)?, code(routine))));
        matching.by(|side, routine| Some((instance(side, routine)?, file(side, routine)?)));
    }
    matching.by(|_, routine| Some((name(routine)?, code(routine))));
    // The linker may have folded it into another function on one side.
    matching.by_unique(|side, routine| [a, b][side].symbols(routine));
    // One side may be stripped, or both.
    let nameless = |side: usize| [a, b][side].object.map.routines.iter().any(|routine| routine.name.is_none());
    if nameless(0) || nameless(1) {
        matching.by(|_, routine| Some((routine.address, routine.size)));
        matching.by_unique(|_, routine| Some(code(routine)).filter(|code| !code.is_empty()));
    }
    matching.by(|_, routine| name(routine));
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
        for [of_a, of_b] in self.singles_by(key) {
            for (a, b) in of_a.into_iter().zip(of_b) {
                self.join(a, b);
            }
        }
    }

    /// Pairs two that share a key which no other single has.
    fn by_unique<K: IntoIterator<Item: Hash + Eq>>(&mut self, keys: impl Fn(usize, &'a T) -> K) {
        for [of_a, of_b] in self.singles_by(keys) {
            if let (&[a], &[b]) = (&of_a[..], &of_b[..]) {
                self.join(a, b);
            }
        }
    }

    /// For each key, the singles of each side that have it.
    fn singles_by<K: IntoIterator<Item: Hash + Eq>>(&self, keys: impl Fn(usize, &'a T) -> K) -> Vec<[Vec<usize>; 2]> {
        let mut groups = FxHashMap::<K::Item, [Vec<usize>; 2]>::default();
        for side in 0..2 {
            for (index, item) in self.sides[side].iter().enumerate() {
                if self.partners[side][index].is_none() {
                    for key in keys(side, item) {
                        groups.entry(key).or_default()[side].push(index);
                    }
                }
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable();
        groups
    }

    fn join(&mut self, a: usize, b: usize) {
        if self.partners[0][a].is_none() && self.partners[1][b].is_none() {
            (self.partners[0][a], self.partners[1][b]) = (Some(b), Some(a));
        }
    }

    fn pairs(self) -> Vec<Pair> {
        let [of_a, of_b] = self.partners.map(|partners| partners.into_iter().enumerate());
        let only_b = of_b.filter(|(_, a)| a.is_none()).map(|(b, _)| [None, Some(b)]);
        of_a.map(|(a, b)| [Some(a), b]).chain(only_b).collect()
    }
}
