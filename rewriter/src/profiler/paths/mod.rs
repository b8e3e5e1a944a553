//! Ball-Larus path profiling.
//!
//! [`numbering`] decides where paths start and end and what each edge adds to their number, [`placement`] moves those
//! additions off the busy edges, and [`probes`] makes the snippets.

mod numbering;
mod placement;
mod probes;

use eelrs_arch::graph::BlockId;
use eelrs_profile::map;
pub(super) use probes::{NUMBER, PathProbes};

use crate::edit::Entrance;

/// The paths of one routine.
pub(super) struct PathPlan {
    /// By block.
    blocks: Vec<BlockPlan>,
    /// By edge.
    edges: Vec<EdgePlan>,
    /// The number with which a path starts at each entrance.
    starts: Vec<(BlockId, Entrance, u64)>,
    ends: Vec<EndPlan>,
    /// The index of its first end among those of all routines.
    first_end: u32,
    described: Vec<map::Block>,
}

#[derive(Clone, Copy, Default)]
struct BlockPlan {
    /// How many paths reach it. With only one, there is no number to keep.
    paths: u64,
    /// The end that is counted before its last instruction, a call or a trap.
    checkpoint: Option<u32>,
    /// The number waits out its call in the frame's slot.
    uses_slot: bool,
    /// A register is free throughout it.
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
}

/// Where the paths of one end are counted.
#[derive(Clone, Copy)]
enum Counters {
    /// In the state area, from this index on.
    Static(u32),
    /// In the array with this index, which is made when it is first needed.
    Array(u32),
    /// In a record for each path that runs.
    Records,
}

/// What the plans of all routines need of the state area.
#[derive(Default)]
pub(super) struct Demand {
    pub(super) counters: u64,
    pub(super) arrays: u64,
    pub(super) has_records: bool,
}

/// Numbers the ends, counters and arrays of all routines.
pub(super) fn allocate<'p>(plans: impl Iterator<Item = &'p mut PathPlan>) -> Demand {
    let (mut demand, mut ends) = (Demand::default(), 0);
    for plan in plans {
        plan.first_end = ends;
        ends += plan.ends.len() as u32;
        for end in &mut plan.ends {
            match &mut end.counters {
                Counters::Static(first) => {
                    *first = demand.counters as u32;
                    end.described.first_counter = Some(*first);
                    demand.counters += end.paths;
                }
                Counters::Array(index) => {
                    *index = demand.arrays as u32;
                    demand.arrays += 1;
                }
                Counters::Records => demand.has_records = true,
            }
        }
    }
    demand
}

impl PathPlan {
    pub(super) fn into_map(self) -> (Vec<map::Block>, Vec<map::End>) {
        (self.described, self.ends.into_iter().map(|end| end.described).collect())
    }
}
