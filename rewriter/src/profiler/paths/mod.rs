//! Ball-Larus path profiling.
//!
//! [`numbering`] decides where paths start and end and what each edge adds to their number, [`placement`] moves those
//! additions off the busy edges, [`versions`] gives busy paths code of their own, and [`probes`] makes the snippets.

mod numbering;
mod placement;
mod probes;
mod selected;
mod tracing;
mod versions;

use eelrs_arch::graph::{BlockId, BlockMap, EdgeMap, Entrance};
use eelrs_arch::{DelaySlot, Traits};
use eelrs_map as map;
use eelrs_runtime::interface::MANY_PATHS;
pub(super) use numbering::Ranks;
pub(super) use probes::{NUMBER, PathProbes, count_in_any_array};
pub use selected::SelectedPath;
pub(super) use versions::Budget;

use super::allocation::{Demand, Numbers};
use super::{Detail, Options};
use crate::analysis::{Routine, RoutineFacts};
use crate::probes::activation::Storage;

/// What is done with a path at its end.
#[derive(Clone, Copy)]
pub(super) struct Uses {
    counts: bool,
    /// It is counted in a record, which has room for costs or a context.
    needs_record: bool,
    in_context: bool,
    traces: bool,
    /// Contexts are counted too.
    has_contexts: bool,
    /// It may end a lap, which gets it a record.
    has_laps: bool,
}

impl Uses {
    pub(super) fn of(options: &Options) -> Self {
        let (counts, in_context, traces) =
            (options.counts(Detail::Paths), options.counts(Detail::PathsInContexts), options.trace.is_some());
        Self {
            counts,
            needs_record: in_context || !options.metrics.is_empty() && !options.has_laps(),
            in_context,
            traces,
            has_contexts: options.contexts,
            has_laps: options.has_laps(),
        }
    }

    /// Whether a path that has code of its own gets a static counter.
    fn pins(self) -> bool {
        self.counts && !self.needs_record
    }
}

/// The paths of one routine.
pub(super) struct PathPlan {
    uses: Uses,
    /// By block.
    blocks: BlockMap<BlockPlan>,
    /// By edge.
    edges: EdgeMap<EdgePlan>,
    /// The number with which a path starts at each entrance.
    starts: Vec<(BlockId, Entrance, u64)>,
    ends: Vec<EndPlan>,
    /// Sorted.
    pins: Vec<map::Pin>,
    /// The index of its first end among those of all routines.
    first_end: u32,
    /// The arrivals of all blocks of the original graph, by rank.
    arrivals: Vec<map::Arrival>,
    /// Where those of each block end.
    arrival_ends: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct BlockPlan {
    /// How many paths reach it.
    paths: u64,
    /// The number of the path, if only one reaches this copy of the block. Then there is no number to keep.
    known: Option<u64>,
    /// The end that is counted before its last instruction, a call or a trap.
    checkpoint: Option<u32>,
    /// Where the number waits out its call.
    storage: Option<Storage>,
    /// It ends in no call, or in one that returns exactly once.
    always_goes_on: bool,
    /// It can have a number: a register is free throughout it, and after any call in which that could be lost.
    has_room: bool,
}

#[derive(Clone, Copy, Default)]
struct EdgePlan {
    /// The end that is counted on it.
    end: Option<u32>,
    onward: Onward,
    /// The number with which a path starts if that before the call was lost.
    resumed: Option<u64>,
}

/// What an edge does to the number of the path.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Onward {
    #[default]
    Nothing,
    Add(u64),
    Start(u64),
}

struct EndPlan {
    described: map::End,
    paths: u64,
    counters: Counters,
    /// What stands for its first path in a trace, if it has a range of codes.
    code: Option<u32>,
}

/// Where the paths of one end are counted.
#[derive(Clone, Copy)]
enum Counters {
    /// Nowhere, but for its pinned paths.
    None,
    /// In the area, from this index on.
    Static(u32),
    /// In the array with this index, which is made when it is first needed.
    Array(u32),
    /// In a record for each path that runs.
    Records,
    /// The same, but found by the runtime, which takes the least code.
    Seldom,
}

impl PathPlan {
    pub(super) fn paths_to_ends(&self) -> impl ExactSizeIterator<Item = u64> {
        self.ends.iter().map(|end| end.paths)
    }

    pub(super) fn has_many_records(&self) -> bool {
        let has_many = |end: &EndPlan| end.paths > MANY_PATHS && !matches!(end.counters, Counters::None);
        self.ends.iter().any(has_many)
    }

    /// Its counters, arrays and records.
    pub(super) fn demand(&self) -> Demand {
        let pinned = self.pins.iter().filter(|pin| pin.counter.is_some());
        let mut demand = Demand { counters: pinned.count() as u64, ..Demand::default() };
        for end in &self.ends {
            match end.counters {
                Counters::Static(_) => demand.counters += end.paths,
                Counters::Array(_) => demand.arrays += 1,
                Counters::Records | Counters::Seldom => demand.has_records = true,
                Counters::None => {}
            }
        }
        demand.has_records |= self.uses.has_laps;
        demand.names_ends = demand.has_records || demand.arrays > 0;
        demand
    }

    pub(super) fn assign(&mut self, numbers: &Numbers) {
        let (mut next_counter, mut next_array) = (numbers.counter, numbers.array);
        let take = |next: &mut u32, count: u32| std::mem::replace(next, *next + count);
        self.first_end = numbers.end;
        for counter in self.pins.iter_mut().filter_map(|pin| pin.counter.as_mut()) {
            *counter = take(&mut next_counter, 1);
        }
        for (end, &code) in self.ends.iter_mut().zip(&numbers.codes) {
            end.code = code;
        }
        for end in &mut self.ends {
            match &mut end.counters {
                Counters::Static(first) => {
                    *first = take(&mut next_counter, end.paths as u32);
                    end.described.first_counter = Some(*first);
                }
                Counters::Array(index) => *index = take(&mut next_array, 1),
                Counters::Records | Counters::Seldom | Counters::None => {}
            }
        }
    }

    pub(super) fn describe(self, facts: &RoutineFacts<'_>, described: &mut map::Routine) {
        let (routine, order) = (facts.routine, facts.loops.order());
        described.blocks = self.described_blocks(routine, order);
        let slot = u64::from(routine.abi().slot_size());
        if routine.body().traits.contains(Traits::READS_COUNTER) {
            for (rank, &block) in (0..).zip(order) {
                for thunk in routine.thunks(block) {
                    described.thunk_calls.push(map::ThunkCall { block: rank, instructions: [thunk.0, thunk.0 + slot] });
                }
            }
        }
        described.ends = self.ends.into_iter().map(|end| end.described).collect();
        described.pins = self.pins;
    }

    /// The blocks of the original graph, in the `order` of their ranks.
    fn described_blocks(&self, routine: Routine<'_>, order: &[BlockId]) -> Vec<map::Block> {
        let (graph, fixed_width) = (routine.graph(), routine.abi().slot_size());
        let (mut blocks, mut start) = (Vec::with_capacity(order.len()), 0);
        for (&block, &end) in order.iter().zip(&self.arrival_ends) {
            // The machine instructions that run whenever the block does.
            let mut sizes = Vec::with_capacity(graph.span(block).len());
            for instruction in graph.instructions(block) {
                match instruction.slot {
                    DelaySlot::None if fixed_width == 0 => sizes.push(instruction.size),
                    DelaySlot::None | DelaySlot::IfTaken => sizes.push(fixed_width),
                    DelaySlot::Always => sizes.extend([fixed_width; 2]),
                }
            }
            let arrivals = self.arrivals[start..end as usize].to_vec();
            blocks.push(map::Block { address: graph.address(block).0, sizes, arrivals });
            start = end as usize;
        }
        blocks
    }
}
