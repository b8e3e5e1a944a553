//! Predicts the hit rates of LRU instruction caches from counts alone, after Liang and Mitra.
//!
//! The program is a hierarchy of loop bodies, loops and routines. Each has a probabilistic cache state, its
//! footprint: for each line, the chance that one execution touches it. Footprints are composed
//! bottom-up. Where parts of a region touch a line again, what ran in between is a share of that region's footprint,
//! and the line has survived if fewer lines of its set were among them than the cache has ways.
//!
//! Footprints depend only on the line size, and the conflicts in a set give all associativities at once.

mod conflicts;
mod footprint;
mod order;
mod store;
mod structure;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::original::Original;
use conflicts::Conflicts;
use structure::Structure;

const MOST_WAYS: u64 = 1024;
const LINE_SIZES: std::ops::RangeInclusive<u64> = 4..=4096;

/// The shape of a cache. It has a whole number of sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Cache {
    size: u64,
    ways: u64,
    line: u64,
}

impl Cache {
    /// From 1 to 64 KiB, with 1 to 8 ways and lines of 64 bytes.
    pub fn usual() -> Vec<Self> {
        (10..=16).flat_map(|power| [1, 2, 4, 8].map(|ways| Self { size: 1 << power, ways, line: 64 })).collect()
    }

    /// Its bytes, its ways and the bytes of a line.
    pub fn shape(self) -> [u64; 3] {
        [self.size, self.ways, self.line]
    }

    fn sets(self) -> u64 {
        self.size / self.ways / self.line
    }
}

/// `BYTES,WAYS,LINE`, where a `K` or an `M` after a number multiplies it.
impl FromStr for Cache {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| {
            let scaled = |suffixes: [char; 2], factor| Some((text.strip_suffix(suffixes)?, factor));
            let (digits, factor) = scaled(['k', 'K'], 1 << 10).or(scaled(['m', 'M'], 1 << 20)).unwrap_or((text, 1));
            digits.parse::<u64>().ok()?.checked_mul(factor).filter(|&number| number > 0)
        };
        let numbers: Vec<_> = text.split(',').map(number).collect();
        let [Some(size), Some(ways), Some(line)] = numbers[..] else {
            return Err("expected BYTES,WAYS,LINE, as in 32768,8,64 or 32K,8,64".into());
        };
        if ways > MOST_WAYS {
            Err(format!("a cache has at most {MOST_WAYS} ways"))
        } else if !line.is_power_of_two() || !LINE_SIZES.contains(&line) {
            Err(format!("the line size is a power of two from {} to {}", LINE_SIZES.start(), LINE_SIZES.end()))
        } else if !size.is_multiple_of(ways * line) {
            Err(format!("the size is a multiple of the ways times the line size, which is {}", ways * line))
        } else {
            Ok(Self { size, ways, line })
        }
    }
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{}", self.size, self.ways, self.line)
    }
}

/// What is expected of some caches.
pub(crate) struct Prediction {
    /// The instructions that were executed.
    pub fetches: u64,
    /// For each cache, the misses of each routine that ran, by its index.
    pub misses: Vec<Vec<(usize, f64)>>,
}

pub(crate) fn predict(original: &Original<'_>, caches: &[Cache]) -> Prediction {
    let structure = Structure::new(original);
    let mut misses = vec![Vec::new(); caches.len()];
    for line in (0..u64::BITS).map(|power| 1 << power) {
        let (positions, alike): (Vec<_>, Vec<_>) =
            caches.iter().copied().enumerate().filter(|(_, cache)| cache.line == line).unzip();
        if alike.is_empty() {
            continue;
        }
        let lines = footprint::Lines::new(&structure, line);
        let mut conflicts = Conflicts::new(&lines.numbers, &alike, structure.fetches);
        let largest = alike.iter().map(|cache| cache.size / line).max().unwrap_or(0);
        footprint::compose(&structure, &lines, largest, &mut conflicts);
        for (position, by_line) in positions.into_iter().zip(conflicts.into_misses()) {
            let mut by_routine: Vec<_> = structure.routines.iter().map(|routine| (routine.index, 0.0)).collect();
            for (&owner, misses) in lines.owners.iter().zip(by_line) {
                by_routine[owner].1 += misses;
            }
            misses[position] = by_routine;
        }
    }
    Prediction { fetches: structure.fetches, misses }
}
