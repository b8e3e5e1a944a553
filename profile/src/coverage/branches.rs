//! A branch of the source, summed over its copies.

use rustc_hash::FxHashMap;

use crate::model::add;

/// What the copies of a branch have in common, within one file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BranchKey {
    pub line: u32,
    pub column: u32,
    pub ways: usize,
    /// Tells apart those of one copy that are alike in the rest, as the conditions of a macro are.
    pub ordinal: u32,
}

/// A line and a column in the branch's own function. `None` is anywhere outside it.
pub(super) type Destination = Option<(u32, u32)>;

pub(crate) struct Branch {
    pub(super) ways: Vec<BranchWay>,
}

pub(super) struct BranchWay {
    pub taken: u64,
    /// The first places that it leads to.
    pub destinations: Vec<Destination>,
}

impl Branch {
    /// How often each way was taken.
    pub fn taken(&self) -> impl Iterator<Item = u64> {
        self.ways.iter().map(|way| way.taken)
    }

    pub fn was_reached(&self) -> bool {
        self.taken().any(|count| count > 0)
    }

    /// Adds the counts of a copy with as many ways.
    ///
    /// A compiler may turn a condition around in one copy and not in the next. So ways are paired by where they lead
    /// in the source, and by their order only where that does not tell.
    pub(super) fn add(&mut self, copy: &Self) {
        let (ours, theirs) = (self.way_to_each_place(), copy.way_to_each_place());
        let mut is_paired = vec![false; self.ways.len()];
        let mut unpaired = Vec::new();
        for way in &copy.ways {
            let telling = way.destinations.iter().filter(|place| theirs[place].is_some());
            match telling.filter_map(|place| *ours.get(place)?).find(|&index| !is_paired[index]) {
                Some(index) => {
                    is_paired[index] = true;
                    add(&mut self.ways[index].taken, way.taken);
                }
                None => unpaired.push(way.taken),
            }
        }
        let free = self.ways.iter_mut().zip(is_paired).filter(|(_, is_paired)| !is_paired);
        for ((way, _), taken) in free.zip(unpaired) {
            add(&mut way.taken, taken);
        }
    }

    /// `None` for a place that several ways lead to.
    fn way_to_each_place(&self) -> FxHashMap<Destination, Option<usize>> {
        let mut ways = FxHashMap::default();
        for (index, way) in self.ways.iter().enumerate() {
            for &place in &way.destinations {
                let known = ways.entry(place).or_insert(Some(index));
                if *known != Some(index) {
                    *known = None;
                }
            }
        }
        ways
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn branch(ways: &[(u64, &[u32])]) -> Branch {
        let way = |&(taken, lines): &(u64, &[u32])| BranchWay {
            taken,
            destinations: lines.iter().map(|&line| Some((line, 1))).collect(),
        };
        Branch { ways: ways.iter().map(way).collect() }
    }

    fn sum(a: &[(u64, &[u32])], b: &[(u64, &[u32])]) -> Vec<u64> {
        let mut sum = branch(a);
        sum.add(&branch(b));
        sum.taken().collect()
    }

    #[test]
    fn a_condition_that_was_turned_around_is_not_taken_both_ways() {
        assert_eq!(sum(&[(1, &[3, 5]), (0, &[5])], &[(0, &[5]), (2, &[5, 3])]), [3, 0]);
    }

    #[test]
    fn ways_that_lead_nowhere_telling_keep_their_order() {
        assert_eq!(sum(&[(1, &[3]), (0, &[3]), (0, &[7])], &[(4, &[7]), (0, &[3]), (2, &[])]), [1, 2, 4]);
    }
}
