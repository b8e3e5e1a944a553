//! The sums of some runs of one object, while they are being put together.

use eelrs_runtime::format::{Encoder, Entry, Sink};

use super::Object;
use super::contexts::{ContextEntry, ContextTree, Notes};
use super::costs::{Costs, Facts};
use super::gotos::GotoCounters;
use super::paths::PathCounters;
use super::tallies::Tallies;
use super::traces::Traces;
use crate::map::ProgramMap;

/// All its methods take the map that it was made for.
#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(super) counters: PathCounters,
    pub(super) tallies: Tallies,
    pub(super) gotos: GotoCounters,
    pub(super) facts: Facts,
    pub(super) contexts: ContextTree,
    pub traces: Traces,
}

impl Counts {
    pub fn new(map: &ProgramMap) -> Self {
        let (counters, tallies, gotos) = (PathCounters::new(map), Tallies::new(map), GotoCounters::new(map));
        Self { counters, tallies, gotos, ..Self::default() }
    }

    /// Adds the entries of one file. Returns how many were dropped because the map has no place for them.
    ///
    /// The contexts may not show until [`Self::settle`].
    pub fn add(&mut self, map: &ProgramMap, entries: impl IntoIterator<Item = Entry>) -> usize {
        let mut contexts = Vec::new();
        let mut notes = Notes::default();
        let mut strays = 0;
        for entry in entries {
            let placed = match entry {
                Entry::Static { index, count } if self.gotos.has(index) => {
                    self.gotos.add(index, count);
                    continue;
                }
                Entry::Static { .. } | Entry::Path { .. } if map.context_paths => None,
                Entry::Static { index, count } if !map.paths => self.tallies.add(index, count),
                Entry::Static { index, count } => self.counters.add_static(index, count),
                Entry::Path { end, number, count } => self.counters.add(end, number, count),
                Entry::Step { end, index, count } => self.counters.add_step(map, end, index, count),
                Entry::Foreign { cell, routine, value, object } => {
                    ContextEntry::foreign(map, cell, routine, value, object).map(|entry| contexts.push(entry))
                }
                Entry::Context { cell, routine, value, count } => {
                    ContextEntry::new(map, cell, routine, value, count).map(|entry| contexts.push(entry))
                }
                Entry::PathInContext { .. } if !map.context_paths => None,
                Entry::PathInContext { cell, end, number, count } => {
                    let number = number.saturating_add(cell & ((1 << map.site_bits) - 1));
                    let entry = Entry::PathInContext { cell, end, number, count };
                    self.counters.add(end, number, count).and_then(|()| notes.add(map, entry))
                }
                Entry::PathCost { end, number, sums, .. } => {
                    let placed = self.counters.add_costs(end, number, Costs::from_fn(|channel| sums[channel]));
                    if map.context_paths { placed.and_then(|()| notes.add(map, entry)) } else { placed }
                }
                Entry::Outside { .. } | Entry::CallCost { .. } => notes.add(map, entry),
                Entry::Fact { fact, channel, value } => self.facts.add(fact, channel, value, map.routines.len()),
                Entry::Trace { buffer, start, thread } => {
                    self.traces.begin_piece(buffer, start, thread);
                    continue;
                }
                Entry::Mention { .. } => continue,
                Entry::Word(word) => {
                    self.traces.add_word(word);
                    continue;
                }
            };
            strays += usize::from(placed.is_none());
        }
        self.contexts.add(map, &contexts, notes);
        strays
    }

    pub fn settle(&mut self, map: &ProgramMap) {
        self.contexts.settle(map);
        self.traces.settle();
    }

    /// Takes away what the same runs had counted `earlier`. Both have to be settled.
    pub fn subtract(&mut self, map: &ProgramMap, earlier: &Self) {
        self.counters.subtract(&earlier.counters);
        self.tallies.subtract(&earlier.tallies);
        self.gotos.subtract(&earlier.gotos);
        self.facts.subtract(&earlier.facts);
        self.contexts.subtract(map, &earlier.contexts);
    }

    /// Writes them as the entries of one process. Equal counts give equal bytes.
    pub fn encode(&self, map: &ProgramMap, encoder: &mut Encoder<impl Sink>) {
        // Paths in contexts add up to the counters again.
        if !map.context_paths {
            self.counters.encode(encoder);
        }
        self.counters.encode_steps(encoder);
        self.facts.encode(encoder);
        self.tallies.encode(encoder);
        self.gotos.encode(encoder);
        self.contexts.encode(map, encoder);
    }
}

impl Object {
    /// Makes these its counts.
    pub(crate) fn set_counts(&mut self, counts: Counts) {
        self.measured_times.take();
        Counts {
            counters: self.counters,
            tallies: self.tallies,
            gotos: self.gotos,
            facts: self.facts,
            contexts: self.contexts,
            traces: self.traces,
        } = counts;
    }
}

/// Takes `less` from `count`, and returns whether anything is left.
pub(super) fn reduce(count: &mut u64, less: Option<&u64>) -> bool {
    *count = count.saturating_sub(less.copied().unwrap_or(0));
    *count != 0
}
