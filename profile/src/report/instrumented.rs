//! How much of a program is instrumented.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::map::Routine;
use crate::model::add;
use crate::render::text::{counted, percent};

/// Routines and their code, by whether they are instrumented.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Instrumented<'a> {
    /// Every routine.
    pub all: Amount,
    /// Those that are not instrumented.
    pub left_alone: Amount,
    /// The same by reason, with the most code first.
    pub reasons: Vec<Reason<'a>>,
}

/// Some routines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    /// How many.
    pub routines: u64,
    /// Their code.
    pub bytes: u64,
}

/// The routines that were left alone for one reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Reason<'a> {
    /// As the rewriter gave it, but for the address.
    pub reason: &'a str,
    /// The routines.
    #[serde(flatten)]
    pub amount: Amount,
}

impl<'a> Instrumented<'a> {
    /// Tallies `routines`.
    pub fn of(routines: impl IntoIterator<Item = &'a Routine>) -> Self {
        let mut tally = Self::default();
        let mut reasons = BTreeMap::<&str, Amount>::new();
        for routine in routines {
            tally.all.include(routine);
            if let Some(reason) = &routine.left_alone {
                tally.left_alone.include(routine);
                reasons.entry(without_place(reason)).or_default().include(routine);
            }
        }
        tally.reasons = reasons.into_iter().map(|(reason, amount)| Reason { reason, amount }).collect();
        tally.reasons.sort_by_key(|reason| Reverse(reason.amount.bytes));
        tally
    }

    /// The routines that are instrumented.
    pub fn instrumented(&self) -> Amount {
        Amount { routines: self.all.routines - self.left_alone.routines, bytes: self.all.bytes - self.left_alone.bytes }
    }

    /// What a reader of counts should know.
    pub(crate) fn caveat(&self) -> String {
        let Amount { routines, bytes } = self.left_alone;
        if routines == 0 {
            return "No routine was left alone.".into();
        }
        let routines = counted(routines, "routine");
        let share = percent(bytes, self.all.bytes);
        format!("Left alone, and so not counted: {routines}, {share} of the code.")
    }
}

fn without_place(reason: &str) -> &str {
    reason.rsplit_once(", at 0x").map_or(reason, |(kind, _)| kind)
}

impl Amount {
    fn include(&mut self, routine: &Routine) {
        self.routines += 1;
        add(&mut self.bytes, routine.size);
    }
}
