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

use eelrs_arch::graph::BlockId;
use eelrs_map as map;
use eelrs_runtime::interface::trace_code::Codes;
pub(super) use numbering::Ranks;
pub(super) use probes::{NUMBER, PathProbes};
pub use selected::SelectedPath;
pub(super) use versions::Budget;

use super::Options;
use super::plan::Demand;
use crate::edit::Entrance;

/// What is done with a path at its end.
#[derive(Clone, Copy)]
pub(super) struct Uses {
    counts: bool,
    /// It is counted in a record, which has room for costs or a context.
    needs_record: bool,
    in_context: bool,
    traces: bool,
}

impl Uses {
    pub(super) fn of(options: &Options) -> Self {
        let (counts, in_context, traces) = (options.paths, options.context_paths, options.trace.is_some());
        Self { counts, needs_record: in_context || !options.metrics.is_empty(), in_context, traces }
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
    blocks: Vec<BlockPlan>,
    /// By edge.
    edges: Vec<EdgePlan>,
    /// The number with which a path starts at each entrance.
    starts: Vec<(BlockId, Entrance, u64)>,
    ends: Vec<EndPlan>,
    /// Sorted.
    pins: Vec<map::Pin>,
    /// The index of its first end among those of all routines.
    first_end: u32,
    described: Vec<map::Block>,
    thunk_calls: Vec<map::ThunkCall>,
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
    keeping: Keeping,
    /// It ends in no call, or in one that returns exactly once.
    always_goes_on: bool,
    /// It can have a number: a register is free throughout it, and after any call in which that could be lost.
    has_room: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Keeping {
    #[default]
    Nothing,
    /// In a register of the routine's own window.
    Register,
    /// In a spare word of the frame, at this offset from the stack pointer.
    Frame(i32),
    /// In the frame's slot, where it may get lost.
    Slot,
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
    /// In the state area, from this index on.
    Static(u32),
    /// In the array with this index, which is made when it is first needed.
    Array(u32),
    /// In a record for each path that runs.
    Records,
    /// The same, but found by the runtime, which takes the least code.
    Seldom,
}

impl PathPlan {
    /// Numbers its ends from `first` on, and returns the next number.
    pub(super) fn number_ends(&mut self, first: u32, codes: &mut Codes) -> u32 {
        self.first_end = first;
        self.ends.iter_mut().for_each(|end| end.code = codes.next(end.paths));
        first + self.ends.len() as u32
    }

    /// Numbers its counters and arrays after those of `demand`.
    pub(super) fn allocate(&mut self, demand: &mut Demand) {
        let take = |total: &mut u64, count: u64| std::mem::replace(total, *total + count) as u32;
        for counter in self.pins.iter_mut().filter_map(|pin| pin.counter.as_mut()) {
            *counter = take(&mut demand.counters, 1);
        }
        for end in &mut self.ends {
            match &mut end.counters {
                Counters::Static(first) => {
                    *first = take(&mut demand.counters, end.paths);
                    end.described.first_counter = Some(*first);
                }
                Counters::Array(index) => *index = take(&mut demand.arrays, 1),
                Counters::Records | Counters::Seldom => demand.has_records = true,
                Counters::None => {}
            }
        }
    }

    pub(super) fn describe(self, routine: &mut map::Routine) {
        (routine.blocks, routine.pins, routine.thunk_calls) = (self.described, self.pins, self.thunk_calls);
        routine.ends = self.ends.into_iter().map(|end| end.described).collect();
    }
}
