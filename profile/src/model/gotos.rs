//! The counters that tell which computed goto led to which label.

use std::collections::BTreeMap;

use eelrs_runtime::format::{Encoder, Sink};
use eelrs_runtime::interface::Kind;

use super::counts::reduce;
use super::{Object, add};
use crate::map::{ProgramMap, Routine};

/// The summed counters of one object.
#[derive(Debug, Default)]
pub(super) struct GotoCounters {
    /// They come after all other static counters.
    indices: std::ops::Range<u64>,
    counts: BTreeMap<u64, u64>,
}

/// The times that computed gotos went from one block to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goto {
    /// The block that jumps. `None` if the profile cannot tell, or if the jump came from a deeper frame.
    pub from: Option<u32>,
    /// The label's block.
    pub to: u32,
    /// How many.
    pub count: u64,
}

fn indices(routine: &Routine) -> Option<std::ops::Range<u64>> {
    let first = u64::from(routine.goto_counters?);
    let (rows, columns) = (routine.labels().count() as u64, routine.pointer_jumps().count() as u64 + 1);
    Some(first..first + rows * columns)
}

impl GotoCounters {
    pub fn new(map: &ProgramMap) -> Self {
        let all = map.routines.iter().filter_map(indices).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        Self { indices: all.unwrap_or_default(), counts: BTreeMap::new() }
    }

    pub fn has(&self, index: u64) -> bool {
        self.indices.contains(&index)
    }

    pub fn add(&mut self, index: u64, count: u64) {
        add(self.counts.entry(index).or_default(), count);
    }

    pub fn subtract(&mut self, earlier: &Self) {
        self.counts.retain(|index, count| reduce(count, earlier.counts.get(index)));
    }

    pub fn encode(&self, encoder: &mut Encoder<impl Sink>) {
        encoder.counters(Kind::Static.key(0), self.counts.iter().map(|(&index, &count)| (index as usize, count)));
    }
}

impl Object {
    /// The computed gotos of the routine with this index, if they have counters of their own.
    pub(crate) fn counted_gotos(&self, index: usize) -> Option<Vec<Goto>> {
        let routine = &self.map.routines[index];
        let indices = indices(routine)?;
        let labels: Vec<u32> = routine.labels().collect();
        let columns: Vec<Option<u32>> = [None].into_iter().chain(routine.pointer_jumps().map(|it| it.block)).collect();
        let goto = |(&counter, &count): (&u64, &u64)| {
            let offset = (counter - indices.start) as usize;
            Goto { from: columns[offset % columns.len()], to: labels[offset / columns.len()], count }
        };
        Some(self.gotos.counts.range(indices.clone()).map(goto).collect())
    }
}
