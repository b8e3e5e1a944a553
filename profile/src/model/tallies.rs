//! From the counters of `--mode edges` and `--mode coverage` to block and edge counts.

use eelrs_runtime::format::{Encoder, Sink};
use eelrs_runtime::interface::Kind;
use rustc_hash::FxHashMap;

use super::counts::reduce;
use super::{Flow, add};
use crate::map::{Passage, ProgramMap, Routine, Witness};

/// The summed static counters of one object that counts no paths.
#[derive(Debug, Default)]
pub(super) struct Tallies {
    /// How many the map has.
    length: u64,
    pub(super) counts: FxHashMap<u32, u64>,
}

fn counters(routine: &Routine) -> impl Iterator<Item = u32> {
    let of_witnesses = routine.witnesses.iter().filter_map(|witness| match *witness {
        Witness::Counter(counter) => Some(counter),
        Witness::AnyOf(_) => None,
    });
    routine.links.iter().filter_map(|link| link.counter).chain(of_witnesses)
}

/// What is known of the links at one block.
#[derive(Clone, Copy, Default)]
struct Balance {
    /// What flows in, less what flows out.
    surplus: i128,
    /// How many links have no count yet.
    unknown: usize,
    /// The exclusive or of their indices, which is the index of the last one.
    which: usize,
}

impl Tallies {
    pub fn new(map: &ProgramMap) -> Self {
        let last = map.routines.iter().flat_map(counters).max();
        Self { length: last.map_or(0, |last| u64::from(last) + 1), counts: FxHashMap::default() }
    }

    /// `None` if the map has no such counter.
    pub fn add(&mut self, index: u64, count: u64) -> Option<()> {
        (index < self.length).then(|| add(self.counts.entry(index as u32).or_default(), count))
    }

    pub fn subtract(&mut self, earlier: &Self) {
        self.counts.retain(|index, count| reduce(count, earlier.counts.get(index)));
    }

    pub fn encode(&self, encoder: &mut Encoder<impl Sink>) {
        let mut sorted: Vec<_> = self.counts.iter().map(|(&index, &count)| (index as usize, count)).collect();
        sorted.sort_unstable();
        encoder.counters(Kind::Static.key(0), sorted);
    }

    /// The flow of `routine`, if it ran.
    pub fn flow(&self, routine: &Routine) -> Option<Flow> {
        counters(routine).find(|counter| self.counts.contains_key(counter))?;
        let mut flow = Flow { blocks: vec![0; routine.blocks.len()], ..Flow::default() };
        self.add_witnessed(routine, &mut flow.blocks);
        for (link, count) in routine.links.iter().zip(self.conserved(routine)) {
            // A thread that was stopped between two counters leaves its routine out of balance by one.
            let count @ 1.. = count.clamp(0, u64::MAX.into()) as u64 else { continue };
            if let [_, Some(to)] = link.way.ends() {
                add(&mut flow.blocks[to as usize], count);
            }
            match link.way {
                Passage::Entry(_) => add(&mut flow.entries, count),
                Passage::Edge(from, to) => flow.take_edge(from, to, count),
                Passage::Exit(from) => flow.exit(from, count),
                Passage::Landing(_) | Passage::Unreturned(_) => {}
            }
        }
        Some(flow)
    }

    /// The count of each link. Those of the tree are found from its leaves inwards.
    fn conserved(&self, routine: &Routine) -> Vec<i128> {
        let outside = routine.blocks.len();
        let ends =
            |link: usize| routine.links[link].way.ends().map(|block| block.map_or(outside, |block| block as usize));
        let mut nodes = vec![Balance::default(); outside + 1];
        let mut counts = vec![0; routine.links.len()];
        for (index, link) in routine.links.iter().enumerate() {
            counts[index] = link.counter.and_then(|counter| self.counts.get(&counter)).map_or(0, |&count| count.into());
            for (node, sign) in ends(index).into_iter().zip([-1, 1]) {
                let balance = &mut nodes[node];
                balance.surplus += sign * counts[index];
                if link.counter.is_none() {
                    balance.unknown += 1;
                    balance.which ^= index;
                }
            }
        }
        let mut leaves: Vec<usize> = (0..outside).collect();
        while let Some(leaf) = leaves.pop() {
            let Balance { surplus, unknown, which: link } = nodes[leaf];
            if unknown != 1 || leaf == outside {
                continue;
            }
            let [from, to] = ends(link);
            counts[link] = if from == leaf { surplus } else { -surplus };
            let other = if from == leaf { to } else { from };
            nodes[other].surplus += surplus;
            nodes[other].unknown -= 1;
            nodes[other].which ^= link;
            nodes[leaf].unknown = 0;
            leaves.push(other);
        }
        counts
    }

    /// Sets to 1 the blocks that ran.
    fn add_witnessed(&self, routine: &Routine, blocks: &mut [u64]) {
        let mut implies = vec![Vec::new(); routine.witnesses.len()];
        let mut ran = Vec::new();
        for (block, witness) in routine.witnesses.iter().enumerate() {
            match witness {
                Witness::Counter(counter) if self.counts.contains_key(counter) => ran.push(block),
                Witness::Counter(_) => {}
                Witness::AnyOf(others) => {
                    for &other in others {
                        implies[other as usize].push(block);
                    }
                }
            }
        }
        while let Some(block) = ran.pop() {
            blocks[block] = 1;
            ran.append(&mut implies[block]);
        }
    }
}
