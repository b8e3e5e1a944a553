//! The footprints that are still needed, and the limits that keep their work linear.
//!
//! A footprint holds the lines of all that its region calls, so each of a chain of callers, or of a crowd of them,
//! would copy the same lines again. Real programs can afford that. Beyond a budget, a region that is seldom entered
//! *defers* its large parts instead: they are composed by a region further up, once enough of them have gathered.

use std::collections::BTreeMap;

use super::conflicts::{Conflicts, Touch};
use super::footprint::Footprint;
use crate::model::add;

/// The lines that may be copied before anything is deferred, and how many more with each part.
const BUDGET: usize = 1 << 22;
const BUDGET_OF_PART: usize = 64;
/// A region that runs more than this share of all parts is always composed. There can only be few such.
const BUSY_SHARE: f64 = 1.0 / 512.0;
/// How many deferred parts a region may hand to all its users together, but for the first.
const MOST_DEFERRED: usize = 32;

/// Names a footprint in the [`Store`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FootprintId(usize);

/// A call or an inner loop.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub count: u64,
    pub block: u32,
    pub footprint: FootprintId,
}

/// What one execution of a loop or routine touches.
pub(super) struct Region {
    composed: FootprintId,
    /// The parts that are not in that, each with its runs in one execution.
    deferred: Vec<(FootprintId, f64)>,
}

struct Entry {
    lines: Footprint,
    /// The parts and the users of regions that refer to it.
    references: usize,
    /// How often its code was called from each line, and came back to it.
    returns: BTreeMap<u32, u64>,
}

pub(super) struct Store {
    entries: Vec<Entry>,
    budget: usize,
    /// The runs of all calls and loops.
    runs: f64,
}

impl Store {
    pub fn new(runs: u64) -> Self {
        Self { entries: Vec::new(), budget: BUDGET, runs: runs as f64 }
    }

    pub fn lines(&self, id: FootprintId) -> &Footprint {
        &self.entries[id.0].lines
    }

    /// Splits the parts of a region that has so many `users`: those to compose now, and those to defer.
    pub fn choose(&mut self, parts: Vec<Part>, users: usize) -> (Vec<Part>, Vec<Part>) {
        self.budget += BUDGET_OF_PART * parts.len();
        let size = |store: &Self, parts: &[Part]| parts.iter().map(|it| store.lines(it.footprint).len()).sum::<usize>();
        if let Some(rest) = self.budget.checked_sub(size(self, &parts)) {
            self.budget = rest;
            return (parts, Vec::new());
        }
        let is_busy = parts.iter().map(|part| part.count as f64).sum::<f64>() > BUSY_SHARE * self.runs;
        let (mut small, mut large): (Vec<Part>, Vec<Part>) =
            parts.into_iter().partition(|part| self.lines(part.footprint).len() <= BUDGET_OF_PART);
        self.budget = self.budget.saturating_sub(size(self, &small));
        large.sort_by_key(|part| part.footprint);
        large.dedup_by(|later, first| {
            let is_same = later.footprint == first.footprint;
            if is_same {
                add(&mut first.count, later.count);
                self.entries[first.footprint.0].references -= 1;
            }
            is_same
        });
        if is_busy || users == 0 || large.len().saturating_sub(1) * users > MOST_DEFERRED {
            small.append(&mut large);
        }
        (small, large)
    }

    /// Keeps a region that was entered so often, until each of its `users` has taken its [parts](Self::parts).
    pub fn keep(&mut self, lines: Footprint, deferred: &[Part], entries: u64, users: usize) -> Region {
        let composed = FootprintId(self.entries.len());
        self.entries.push(Entry {
            lines: if users == 0 { Vec::new() } else { lines },
            references: users,
            returns: BTreeMap::new(),
        });
        for part in deferred {
            self.entries[part.footprint.0].references += users - 1;
        }
        Region {
            composed,
            deferred: deferred.iter().map(|it| (it.footprint, it.count as f64 / entries as f64)).collect(),
        }
    }

    /// What `count` executions of `region` from `block` add to one of its users.
    pub fn parts(region: &Region, count: u64, block: u32) -> impl Iterator<Item = Part> {
        let deferred = region.deferred.iter().map(move |&(footprint, rate)| Part {
            count: ((rate * count as f64).round() as u64).max(1),
            block,
            footprint,
        });
        [Part { count, block, footprint: region.composed }].into_iter().chain(deferred)
    }

    /// Notes that `count` calls of `region` came back to `line`. Its largest footprint stands for it.
    pub fn add_returns(&mut self, region: &Region, line: u32, count: u64) {
        let all = region.deferred.iter().map(|&(id, _)| id).chain([region.composed]);
        let largest = all.max_by_key(|&id| self.lines(id).len()).unwrap_or(region.composed);
        add(self.entries[largest.0].returns.entry(line).or_default(), count);
    }

    /// Lets go of a part that has been composed.
    pub fn release(&mut self, part: Part, conflicts: &mut Conflicts) {
        let entry = &mut self.entries[part.footprint.0];
        entry.references -= 1;
        if entry.references == 0 {
            across_calls(&std::mem::take(&mut entry.lines), std::mem::take(&mut entry.returns), conflicts);
        }
    }
}

/// A caller's line has to survive all that the callee touches.
fn across_calls(footprint: &Footprint, mut returns: BTreeMap<u32, u64>, conflicts: &mut Conflicts) {
    if conflicts.matters(returns.values().map(|&count| count as f64).sum()) {
        let callee = footprint.iter().map(|&(line, chance)| Touch {
            line,
            chance: chance as f32,
            reuses: (returns.remove(&line).unwrap_or(0) as f64 * (1.0 - chance)) as f32,
        });
        let callee: Vec<_> = callee.collect();
        let callers = returns.into_iter().map(|(line, count)| Touch { line, chance: 0.0, reuses: count as f32 });
        conflicts.stretch(callee.into_iter().chain(callers));
    }
}
