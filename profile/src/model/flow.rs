//! Block, edge and instruction counts, which follow from the path counts.

use rustc_hash::FxHashMap;

use super::paths::{RoutinePaths, SegmentStart};
use super::{Way, add, sum};
use crate::map::{Arrival, Departure, End, EndKind, Routine};

/// How often each part of one routine ran. Blocks are named by their index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// How often the routine was entered.
    pub entries: u64,
    /// How often each block ran.
    pub blocks: Vec<u64>,
    /// How often each edge was taken, by the blocks that it leaves and enters. Those never taken are left out.
    pub edges: FxHashMap<(u32, u32), u64>,
    /// How often a block returned or jumped out of the routine.
    pub exits: FxHashMap<u32, u64>,
    /// How often the annulled slot after a block ran.
    pub slots: FxHashMap<u32, u64>,
}

impl RoutinePaths<'_> {
    /// Adds up the last segments of the counted paths.
    pub fn flow(&self) -> Flow {
        let mut flow = Flow::idle(self.routine());
        for (&id, &count) in &self.tally.counts {
            flow.finish(self.end(id), count);
            let start = self.walk_last_segment(id, |block, edge| {
                add(&mut flow.blocks[block as usize], count);
                if let Some(from) = edge {
                    flow.take_edge(from, block, count);
                }
            });
            if let SegmentStart::Start(arrival, block) = start {
                flow.start(arrival, block, count);
            }
        }
        self.add_steps(&mut flow);
        flow
    }

    /// Adds what the paths without a record have passed.
    fn add_steps(&self, flow: &mut Flow) {
        let (routine, mut steps) = (self.routine(), self.tally.steps.iter().copied());
        for (&end, count) in routine.ends.iter().zip(&mut steps).filter(|&(_, count)| count > 0) {
            flow.finish(end, count);
        }
        let arrivals =
            (0..).zip(&routine.blocks).flat_map(|(block, it)| it.arrivals.iter().map(move |&way| (block, way)));
        for ((block, arrival), count) in arrivals.zip(steps).filter(|&(_, count)| count > 0) {
            add(&mut flow.blocks[block as usize], count);
            match arrival {
                Arrival::Edge(from) => flow.take_edge(from, block, count),
                start => flow.start(start, block, count),
            }
        }
    }
}

impl Flow {
    /// The flow of a routine that never ran.
    pub fn idle(routine: &Routine) -> Self {
        Self { blocks: vec![0; routine.blocks.len()], ..Self::default() }
    }

    /// How often `block` was left this way.
    pub fn taken(&self, block: u32, way: Way) -> u64 {
        let count = match way {
            Way::Block(to) => self.edges.get(&(block, to)),
            Way::Out => self.exits.get(&block),
        };
        count.copied().unwrap_or(0)
    }

    /// How many instructions of `routine` were executed.
    pub fn executed(&self, routine: &Routine) -> u64 {
        let blocks = routine.blocks.iter().zip(&self.blocks);
        let in_blocks = blocks.map(|(block, count)| count.saturating_mul(block.sizes.len() as u64));
        sum(in_blocks.chain(self.slots.values().copied()))
    }

    /// The address and count of each instruction that ran. An address repeats where blocks overlap or share a thunk.
    pub fn instructions(&self, routine: &Routine) -> Vec<(u64, u64)> {
        let mut counts = Vec::new();
        for (block, &count) in routine.blocks.iter().zip(&self.blocks).filter(|&(_, &count)| count > 0) {
            let mut address = block.address;
            for &size in &block.sizes {
                counts.push((address, count));
                address += u64::from(size);
            }
        }
        for (&block, &count) in &self.slots {
            let block = &routine.blocks[block as usize];
            counts.push((block.address + block.size(), count));
        }
        for call in &routine.thunk_calls {
            let count = self.blocks.get(call.block as usize).copied().filter(|&count| count > 0);
            counts.extend(count.into_iter().flat_map(|count| call.instructions.map(|address| (address, count))));
        }
        counts
    }

    fn start(&mut self, arrival: Arrival, block: u32, count: u64) {
        match arrival {
            Arrival::Entry => add(&mut self.entries, count),
            Arrival::Returned(from) | Arrival::Resumed(from) => self.take_edge(from, block, count),
            _ => {}
        }
    }

    fn finish(&mut self, end: End, count: u64) {
        match end.kind {
            EndKind::Loop(to) | EndKind::Cut(to) | EndKind::Cold(to) => self.take_edge(end.from, to, count),
            EndKind::Return | EndKind::Jump => self.exit(end.from, count),
            EndKind::Stop | EndKind::Checkpoint => self.run_slot(end.from, count),
        }
    }

    pub(super) fn take_edge(&mut self, from: Departure, to: u32, count: u64) {
        add(self.edges.entry((from.block, to)).or_default(), count);
        self.run_slot(from, count);
    }

    pub(super) fn exit(&mut self, from: Departure, count: u64) {
        add(self.exits.entry(from.block).or_default(), count);
        self.run_slot(from, count);
    }

    fn run_slot(&mut self, from: Departure, count: u64) {
        if from.slot != 0 {
            add(self.slots.entry(from.block).or_default(), count);
        }
    }
}
