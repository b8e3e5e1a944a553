//! Short series of decisions that B made in a row, and that A made only apart.
//!
//! A path tells only where it first leaves the other side's. But the first new thing is often just the input's, and
//! the fault comes later on the same path.

use rustc_hash::{FxHashMap, FxHashSet};

use super::spectra::{ComparedPath, Place, RoutinePair, Verdict};
use crate::model::Way;

/// Longer series are found only where they start a path.
const LONGEST: usize = 4;

type Decision = (u32, Way);

/// The last branch of each new series that has no shorter new one in it, with the branches before it.
pub(super) fn new_in_b(pairs: &[RoutinePair<'_, '_>], paths: &[ComparedPath]) -> FxHashMap<Place, Vec<u32>> {
    let mut by_pair = vec![[Vec::new(), Vec::new()]; pairs.len()];
    for path in paths.iter().filter(|path| path.side == 0 || matches!(path.verdict, Verdict::Alone { .. })) {
        by_pair[path.pair][path.side].push(path);
    }
    let mut found = FxHashMap::<Place, Vec<u32>>::default();
    for (index, (pair, sides)) in pairs.iter().zip(by_pair).enumerate() {
        let Some(shared) = pair.shared.as_ref().filter(|_| !sides[1].is_empty()) else { continue };
        let decisions = |path: &ComparedPath| -> Vec<Decision> {
            pair.ways(path).into_iter().filter(|&(block, _)| shared.graph.branches(block)).collect()
        };
        let [of_a, of_b] = sides.map(|paths| paths.into_iter().map(decisions).collect::<Vec<_>>());
        let known: FxHashSet<&[Decision]> = of_a.iter().flat_map(|path| series(path)).collect();
        for series in of_b.iter().flat_map(|path| series(path)) {
            let Some((&(last, _), before)) = series.split_last() else { continue };
            if !known.contains(series) && known.contains(before) && known.contains(&series[1..]) {
                let before: Vec<_> = before.iter().map(|&(block, _)| block).collect();
                let shortest = found.entry((index, last)).or_insert_with(|| before.clone());
                if before.len() < shortest.len() {
                    *shortest = before;
                }
            }
        }
    }
    found
}

fn series(decisions: &[Decision]) -> impl Iterator<Item = &[Decision]> {
    (1..=LONGEST).flat_map(|length| decisions.windows(length))
}
