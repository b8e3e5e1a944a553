//! Where a sampler found the program, beside what was counted.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{RoutineKey, add};

/// The samples of one event, by the places of a profile.
#[derive(Debug, Default)]
pub struct Samples {
    /// `time` for the clocks, and otherwise as perf names it.
    pub(crate) event: String,
    pub(crate) is_time: bool,
    /// By routine and instruction.
    pub(crate) routines: FxHashMap<RoutineKey, BTreeMap<u64, Sampled>>,
    pub(crate) elsewhere: Vec<Elsewhere>,
    /// In what eelrs has added.
    pub(crate) in_probes: Hits,
    /// All others.
    pub(crate) total: Hits,
    /// How many the kernel had no room for.
    pub(crate) lost: u64,
}

/// Some samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Hits {
    /// The nanoseconds or events that they stand for.
    #[serde(rename = "sampled")]
    pub amount: u64,
    pub samples: u64,
}

/// The samples of a counted instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sampled {
    pub own: Hits,
    /// In the kernel and in code without probes, on its behalf. They are among those [elsewhere](Elsewhere) too.
    pub in_calls: Hits,
}

/// The kernel, or a routine without probes.
#[derive(Debug)]
pub(crate) struct Elsewhere {
    pub object: String,
    pub function: String,
    pub hits: Hits,
    /// The counted instruction that most of them were for: the position of its object, and its address.
    pub caller: Option<(usize, u64)>,
}

impl Hits {
    pub fn add(&mut self, other: Self) {
        add(&mut self.amount, other.amount);
        add(&mut self.samples, other.samples);
    }

    /// `part` has to be among them.
    pub fn without(self, part: Self) -> Self {
        Self { amount: self.amount.saturating_sub(part.amount), samples: self.samples.saturating_sub(part.samples) }
    }
}

impl Samples {
    /// Those in the routine's own instructions.
    pub(crate) fn of_routine(&self, routine: RoutineKey) -> Hits {
        let mut hits = Hits::default();
        for sampled in self.routines.get(&routine).into_iter().flat_map(BTreeMap::values) {
            hits.add(sampled.own);
        }
        hits
    }
}
