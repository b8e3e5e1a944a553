//! Whether B executed too many instructions above A.

use std::fmt;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::SIDES;
use crate::model::{JoinedTree, Need, Profile, RoutineKey, Weight, sum};
use crate::original::Original;
use crate::render::text::{counted, grouped};
use crate::report::Options;
use crate::{Error, Result};

/// The verdict of `--fail-above`.
#[derive(Clone, Debug)]
pub struct Gate {
    /// The instructions that it is about, on each side.
    pub(super) executed: [u64; 2],
    /// In percent.
    pub(super) limit: f64,
    /// It is about these routines and their callees.
    pub(super) function: Option<Regex>,
    /// No callee's instructions had to be shared out by its calls.
    pub(super) is_exact: bool,
}

impl Gate {
    /// Lets B have `limit` percent more than A: in all, or with [`Options::function`] in those routines and their callees.
    pub fn new(profiles: [&Profile; 2], options: &Options, limit: f64) -> Result<Self> {
        let mut gate = Self { executed: [0; 2], limit, function: options.function.clone(), is_exact: true };
        for (side, profile) in profiles.into_iter().enumerate() {
            profile.require(Need::Flow)?;
            require_all_counts(profile, profiles[1 - side], SIDES[side])?;
            gate.executed[side] = match &options.function {
                Some(_) => gate.with_callees(profile, options)?,
                None => sum(profile.objects.iter().map(|object| object.executed())),
            };
            if gate.executed[side] == 0 {
                let what =
                    if gate.function.is_some() { "no routine that matches --function ran" } else { "nothing ran" };
                return Err(Error::NoVerdict(format!("{what} in {}", SIDES[side])));
            }
        }
        Ok(gate)
    }

    fn with_callees(&mut self, profile: &Profile, options: &Options) -> Result<u64> {
        profile.objects.iter().try_for_each(|object| object.require(Need::Contexts))?;
        let originals = Original::all(profile);
        let tree = JoinedTree::of(&profile.objects);
        let mut verdicts = FxHashMap::default();
        let is_within = tree.within(|key @ (position, index)| {
            let original = &originals[position];
            *verdicts.entry(key).or_insert_with(|| options.selects(original, &original.object.map.routines[index]))
        });
        let mut sides = FxHashMap::<RoutineKey, bool>::default();
        for (node, &is_within) in is_within.iter().enumerate() {
            if let Some(routine) = tree.routine_of(node)
                && *sides.entry(routine).or_insert(is_within) != is_within
            {
                self.is_exact &= profile.objects[routine.0].has(Need::ContextPaths);
            }
        }
        let weights = tree.weights(|position| profile.objects[position].context_weights(Weight::Instructions));
        Ok(sum(weights.into_iter().zip(is_within).filter(|&(_, is_within)| is_within).map(|(weight, _)| weight)))
    }

    /// Whether B is within the limit.
    pub fn passes(&self) -> bool {
        let [a, b] = self.executed;
        100.0 * b.saturating_sub(a) as f64 <= self.limit * a as f64
    }
}

/// A side that lacks counts would look cheaper than it is.
fn require_all_counts(profile: &Profile, other: &Profile, side: &str) -> Result<()> {
    let is_counted = |profile: &Profile, name| profile.objects.iter().any(|object| object.path.file_name() == name);
    let unseen = profile.unseen();
    let missing =
        unseen.iter().find(|it| is_counted(other, it.path.file_name()) && !is_counted(profile, it.path.file_name()));
    let cause = if let Some(fault) = profile.damaged.first() {
        format!("counts are missing: {fault}")
    } else if let Some(path) = &profile.lacks_counts {
        format!("{} lacks some counts", path.display())
    } else if let Some(earlier) = profile.earlier_builds.iter().find(|earlier| !earlier.is_superseded) {
        format!("the counts of {} are missing", earlier.binary.display())
    } else if let Some(file) = missing {
        format!("{side} ran {} without counting it, and the other side counted it", file.path.display())
    } else {
        return Ok(());
    };
    Err(Error::NoVerdict(cause))
}

/// `1.25% more instructions than A (+1,024)`.
pub(super) fn comparison([a, b]: [u64; 2]) -> String {
    let (word, sign) = if b > a { ("more", '+') } else { ("fewer", '-') };
    let share = 100.0 * a.abs_diff(b) as f64 / a.max(1) as f64;
    match share {
        0.0 => format!("the same {} as A", counted(a, "instruction")),
        ..0.001 => format!("{} {word} than A, which is under 0.001%", counted(a.abs_diff(b), "instruction")),
        _ => format!("{share:.3}% {word} instructions than A ({sign}{})", grouped(a.abs_diff(b))),
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope =
            if self.function.is_some() { "in the routines that match --function and their callees, " } else { "" };
        write!(f, "{scope}B executed {}, and --fail-above allows {}%", comparison(self.executed), self.limit)?;
        if !self.is_exact {
            write!(f, "; this is an estimate, which --mode context-paths makes exact")?;
        }
        Ok(())
    }
}
