//! Whether a line survives a stretch of execution, in every cache with its line size.

use super::Cache;

/// Reuses that are fewer than this share of all fetches, all together, are taken for hits.
const NEGLIGIBLE_SHARE: f64 = 2e-7;
/// A line that is less likely than this to be touched evicts nothing.
const NEGLIGIBLE_CHANCE: f32 = 2e-3;

/// One line in a stretch of execution.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub line: u32,
    /// That it is touched within the stretch.
    pub chance: f32,
    /// How often such a stretch lies between two uses of this line.
    pub reuses: f32,
}

/// Adds up the expected misses of each line in each cache.
pub(super) struct Conflicts {
    geometries: Vec<Geometry>,
    /// By cache, and then by line.
    misses: Vec<Vec<f64>>,
    least_reuses: f64,
    by_set: Vec<Vec<Touch>>,
    /// Scratch space: see [`evict`].
    later: Vec<f32>,
}

/// The caches that have the same number of sets.
struct Geometry {
    /// For each line, a number that it shares with the others of its set.
    sets: Vec<u32>,
    /// The ways of each, in rising order, and its place among all caches.
    caches: Vec<(usize, usize)>,
}

impl Conflicts {
    /// `lines` are addresses divided by the line size.
    pub fn new(lines: &[u64], caches: &[Cache], fetches: u64) -> Self {
        let mut sorted: Vec<_> =
            caches.iter().enumerate().map(|(place, cache)| (cache.sets(), cache.ways as usize, place)).collect();
        sorted.sort_unstable();
        let geometries = sorted.chunk_by(|a, b| a.0 == b.0).map(|alike| {
            let sets = lines.iter().map(|line| line % alike[0].0);
            let mut used: Vec<_> = sets.clone().collect();
            used.sort_unstable();
            used.dedup();
            let sets = sets.map(|set| used.partition_point(|&lower| lower < set) as u32).collect();
            Geometry { sets, caches: alike.iter().map(|&(_, ways, place)| (ways, place)).collect() }
        });
        Self {
            geometries: geometries.collect(),
            misses: vec![vec![0.0; lines.len()]; caches.len()],
            least_reuses: NEGLIGIBLE_SHARE * fetches as f64,
            by_set: vec![Vec::new(); lines.len()],
            later: Vec::new(),
        }
    }

    pub fn into_misses(self) -> Vec<Vec<f64>> {
        self.misses
    }

    pub fn matters(&self, reuses: f64) -> bool {
        reuses > self.least_reuses
    }

    /// Counts touches that miss in every cache.
    pub fn miss(&mut self, line: u32, count: f64) {
        for misses in &mut self.misses {
            misses[line as usize] += count;
        }
    }

    /// Counts the reuses after one kind of stretch. Each line comes at most once.
    pub fn stretch(&mut self, touches: impl Iterator<Item = Touch>) {
        let touches: Vec<_> = touches.filter(|touch| touch.reuses > 0.0 || touch.chance > NEGLIGIBLE_CHANCE).collect();
        for Geometry { sets, caches } in &self.geometries {
            for &touch in touches.iter() {
                self.by_set[sets[touch.line as usize] as usize].push(touch);
            }
            for touch in &touches {
                let set = &mut self.by_set[sets[touch.line as usize] as usize];
                let too_small = caches.partition_point(|&(ways, _)| ways < set.len());
                if too_small > 0 && set.iter().any(|touch| touch.reuses > 0.0) {
                    evict(set, &caches[..too_small], &mut self.later, &mut self.misses);
                }
                set.clear();
            }
        }
    }
}

/// Lines are taken to be touched independently. The number of others that push a line down is then the sum of the
/// number among those listed before it and the number among those after it, whose distributions grow a line at a time.
fn evict(set: &[Touch], caches: &[(usize, usize)], later: &mut Vec<f32>, misses: &mut [Vec<f64>]) {
    let depth = caches[caches.len() - 1].0;
    // Row `i` has the chances that at most 0, 1, … of the lines after `i` are touched.
    later.clear();
    later.resize(set.len() * depth, 1.0);
    for (index, touch) in set.iter().enumerate().skip(1).rev() {
        let (row, next) = later[(index - 1) * depth..][..2 * depth].split_at_mut(depth);
        row.copy_from_slice(next);
        include(row, touch.chance);
    }
    // The chances that exactly 0, 1, … of the earlier lines are.
    let mut earlier = vec![0.0; depth];
    earlier[0] = 1.0;
    for (touch, later) in set.iter().zip(later.chunks(depth)) {
        for &(ways, cache) in caches.iter().filter(|_| touch.reuses > 0.0) {
            let survival: f32 = earlier.iter().zip(later[..ways].iter().rev()).map(|(a, b)| a * b).sum();
            misses[cache][touch.line as usize] += f64::from(touch.reuses * (1.0 - survival).max(0.0));
        }
        include(&mut earlier, touch.chance);
    }
}

/// Adds to a distribution, plain or cumulative, one more line that is touched with this chance.
fn include(distribution: &mut [f32], chance: f32) {
    let mut below = 0.0;
    for value in distribution {
        let new = *value + chance * (below - *value);
        // Subnormal numbers are slow.
        below = std::mem::replace(value, if new < 1e-9 { 0.0 } else { new });
    }
}
