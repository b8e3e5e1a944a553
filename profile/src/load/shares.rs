//! Keeps the sums of an object apart by program where that is needed, and makes the object's own from them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Identity, Purpose, merged};
use crate::model::runs::{Part, ProgramShare, Run};
use crate::model::{Counts, Need, Object, Weight};

/// What some runs of one object have counted.
pub(super) struct Share {
    pub counts: Counts,
    /// What the same runs had counted at the time of `--since`.
    pub earlier: Option<Counts>,
    /// Those of their headers together.
    pub flags: u32,
    pub runs: Vec<Run>,
}

pub(super) struct Shares {
    purpose: Purpose,
    all: BTreeMap<Identity, BTreeMap<PathBuf, Share>>,
}

impl Shares {
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, all: BTreeMap::new() }
    }

    /// The share for the runs that `object` had within `program`.
    pub fn of(&mut self, object: &Object, program: &Path) -> &mut Share {
        let is_split = matches!(self.purpose, Purpose::Merging | Purpose::Programs);
        let shares = self.all.entry(object.map.identity).or_default();
        shares.entry(if is_split { program.into() } else { PathBuf::new() }).or_insert_with(|| Share {
            counts: Counts::new(&object.map),
            earlier: None,
            flags: 0,
            runs: Vec::new(),
        })
    }

    /// Gives `object` what has been summed for it.
    pub fn hand_over(&mut self, object: &mut Object) {
        for (program, share) in self.all.remove(&object.map.identity).unwrap_or_default() {
            let Share { mut counts, earlier, flags, mut runs } = share;
            runs.sort_unstable();
            counts.settle(&object.map);
            if let Some(mut earlier) = earlier {
                earlier.settle(&object.map);
                counts.subtract(&object.map, &earlier);
            }
            if self.purpose == Purpose::Merging {
                let profile = merged::sum_as_part(&counts, &object.map, flags);
                object.runs.apart.push(Part { is_live: false, program, runs, profile });
                continue;
            }
            object.set_counts(counts);
            object.runs.summed.extend(&runs);
            if self.purpose == Purpose::Programs {
                let executed = object.has(Need::Flow).then(|| object.executed());
                object.programs.push(ProgramShare { program, runs, executed, calls: object.total(Weight::Calls) });
            }
        }
        object.runs.summed.sort_unstable();
        object.runs.apart.sort_unstable();
    }
}
