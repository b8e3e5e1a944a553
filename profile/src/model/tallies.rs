//! From the counters of `--mode edges` and `--mode coverage` to block and edge counts.

use eelrs_runtime::format::{Encoder, Sink};
use eelrs_runtime::interface::Kind;

use super::counts::reduce;
use super::{Flow, add};
use crate::map::{Passage, ProgramMap, Routine, Witness};

/// Room for counters that no link or witness has. A damaged map could ask for gigabytes.
const MOST_UNUSED: usize = 1 << 24;

/// The summed static counters of one object that counts no paths.
#[derive(Debug, Default)]
pub(super) struct Tallies {
    counts: Vec<u64>,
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
        let all = map.routines.iter().map(|routine| routine.links.len() + routine.witnesses.len()).sum::<usize>();
        Self { counts: vec![0; last.map_or(0, |last| (last as usize + 1).min(all + MOST_UNUSED))] }
    }

    /// `None` if the map has no such counter.
    pub fn add(&mut self, index: u64, count: u64) -> Option<()> {
        self.counts.get_mut(usize::try_from(index).ok()?).map(|total| add(total, count))
    }

    pub fn subtract(&mut self, earlier: &Self) {
        for (count, less) in self.counts.iter_mut().zip(&earlier.counts) {
            reduce(count, Some(less));
        }
    }

    pub fn encode(&self, encoder: &mut Encoder<impl Sink>) {
        encoder.counters(Kind::Static.key(0), self.counts.iter().copied().enumerate());
    }

    pub fn get(&self, counter: u32) -> u64 {
        self.counts.get(counter as usize).copied().unwrap_or(0)
    }

    pub fn has_run(&self, routine: &Routine) -> bool {
        counters(routine).any(|counter| self.get(counter) != 0)
    }

    /// The flow of `routine`, if it ran.
    pub fn flow(&self, routine: &Routine) -> Option<Flow> {
        self.has_run(routine).then_some(())?;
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
            counts[index] = link.counter.map_or(0, |counter| self.get(counter).into());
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
                Witness::Counter(counter) if self.get(*counter) != 0 => ran.push(block),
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
