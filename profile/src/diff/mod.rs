//! Compares two profiles: by their costs, and by their path spectra, after Reps, Ball, Das and Larus.
//!
//! Side 0 is A and side 1 is B.

mod alignment;
mod causes;
mod combinations;
mod costs;
mod edits;
mod gate;
mod json;
mod order;
mod pairing;
mod spectra;
mod tables;
#[cfg(test)]
mod tests;
mod text;

use std::cmp::Reverse;
use std::io::Write;

pub(crate) use causes::{Finding, Kind};
pub use gate::Gate;
pub(crate) use spectra::{ComparedPath, Member, RoutinePair, Verdict};

use crate::model::{Need, Profile, Way, sum};
use crate::original::{Branch, Original};
use crate::report::{Instrumented, Options};
use crate::{Error, Result};

const SIDES: [&str; 2] = ["A", "B"];
/// A share has changed if it differs by this much, or else by this factor.
const LEAST_DIFFERENCE: f64 = 0.01;
const LEAST_FACTOR: f64 = 1.1;
/// This many blocks after a decision are searched for words that say what it leads to.
const HINT_BLOCKS: usize = 6;

/// The forms that a comparison has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// For a terminal.
    Text,
    /// For programs.
    Json,
    /// The changes in cost, for a pull request.
    Markdown,
}

/// Writes how B differs from A, with the verdict of any `gate`. The options' view is not used.
pub fn write(
    profiles: [&Profile; 2],
    options: &Options,
    form: Form,
    gate: Option<&Gate>,
    out: &mut dyn Write,
) -> Result<()> {
    let originals = profiles.map(Original::all);
    let comparison = Comparison::new(profiles, &originals)?;
    Ok(match form {
        Form::Text => text::write(&comparison, options, gate, out),
        Form::Json => json::write(&comparison, options, gate, out),
        Form::Markdown => comparison.markdown(options, gate, out),
    }?)
}

/// All that differs between two profiles.
pub(crate) struct Comparison<'c, 'a> {
    profiles: [&'a Profile; 2],
    originals: &'c [Vec<Original<'a>>; 2],
    objects: Vec<pairing::Pair>,
    /// Each side's names for its objects.
    object_names: [Vec<String>; 2],
    /// The instructions that each side executed.
    pub executed: [u64; 2],
    pub pairs: Vec<RoutinePair<'c, 'a>>,
    /// With the most instructions first. None unless both sides counted paths.
    pub paths: Vec<ComparedPath>,
    pub findings: Vec<Finding>,
}

impl<'c, 'a> Comparison<'c, 'a> {
    pub fn new(profiles: [&'a Profile; 2], originals: &'c [Vec<Original<'a>>; 2]) -> Result<Self> {
        profiles.iter().try_for_each(|profile| profile.require(Need::Flow))?;
        let objects = pairing::objects(profiles);
        if !objects.iter().any(|pair| pair.iter().all(Option::is_some)) {
            return Err(Error::NothingInCommon(profiles[0].object_paths(), profiles[1].object_paths()));
        }
        let mut pairs = Vec::new();
        for objects in &objects {
            let both = [0, 1].map(|side| objects[side].map(|object| &originals[side][object]));
            pairs.extend(pairing::routines(both).into_iter().filter_map(|routines| {
                let member = |side: usize| {
                    Some(Member {
                        original: &originals[side][objects[side]?],
                        object: objects[side]?,
                        index: routines[side]?,
                    })
                };
                RoutinePair::new([member(0), member(1)])
            }));
        }
        let mut paths = Vec::new();
        if profiles.iter().all(|profile| profile.has(Need::Paths)) {
            paths.extend(pairs.iter().enumerate().flat_map(|(index, pair)| pair.compare_paths(index)));
        }
        paths.sort_by_key(|path| Reverse(path.run.executed()));
        let executed = profiles.map(|profile| sum(profile.objects.iter().map(|object| object.executed())));
        let findings = causes::explain(&pairs, &mut paths, executed);
        let object_names =
            profiles.map(|profile| (0..profile.objects.len()).map(|position| profile.object_name(position)).collect());
        Ok(Self { profiles, originals, objects, object_names, executed, pairs, paths, findings })
    }

    /// Whether the files that both sides have are rewrites of the same originals.
    fn is_one_build(&self) -> bool {
        let original = |side: usize, position: usize| self.profiles[side].objects[position].map.original;
        self.objects.iter().all(|pair| pair[0].zip(pair[1]).is_none_or(|(a, b)| original(0, a) == original(1, b)))
    }

    /// The paths that only `side` ran.
    fn only(&self, side: usize) -> impl Iterator<Item = &ComparedPath> {
        self.paths.iter().filter(move |path| path.side == side && path.shared_blocks().is_some())
    }

    /// The paths whose count and share both differ, with the greatest change first.
    fn changed(&self) -> Vec<&ComparedPath> {
        let has_changed = |path: &&ComparedPath| {
            let ([a, b], [count_a, count_b]) = (self.shares(path), path.counts());
            let is_notable = (a - b).abs() >= LEAST_DIFFERENCE || a.max(b) >= LEAST_FACTOR * a.min(b);
            path.shared_blocks().is_none() && count_a != count_b && is_notable
        };
        let change = |path: &ComparedPath| (self.shares(path)[0] - self.shares(path)[1]).abs();
        let mut changed: Vec<_> = self.paths.iter().filter(has_changed).collect();
        changed.sort_by(|a, b| change(b).total_cmp(&change(a)));
        changed
    }

    /// Of each side's instructions.
    fn shares(&self, path: &ComparedPath) -> [f64; 2] {
        [0, 1].map(|side| path.counts()[side] as f64 * path.run.length as f64 / self.executed[side].max(1) as f64)
    }

    pub fn member(&self, path: &ComparedPath) -> Member<'c, 'a> {
        self.pairs[path.pair].members[path.side].expect("a side that ran a path has its routine")
    }

    pub fn branch(&self, pair: usize, block: u32) -> Branch<'c, 'a> {
        self.pairs[pair].branch(block)
    }

    /// The ways that either side took at a finding, with the new ones first.
    pub fn outcomes(&self, finding: &Finding) -> Vec<Outcome> {
        let Finding { pair, block, .. } = *finding;
        let Some(shared) = &self.pairs[pair].shared else { return Vec::new() };
        let (member, branch) = (self.pairs[pair].reference(), self.branch(pair, block));
        let outcome = |way| {
            let counts = [0, 1].map(|side| shared.flows[side].taken(block, way));
            let new_on = (0..2).find(|&side| shared.is_new(side, block, way));
            let hint = new_on.and_then(|side| {
                let [own, other] = [side, 1 - side].map(|side| &shared.flows[side]);
                let alone = |way: Way| way.block().filter(|&to| other.blocks[to as usize] == 0);
                let next = |&from: &u32| alone(shared.graph.ways(from).max_by_key(|&way| own.taken(from, way))?);
                let blocks = std::iter::successors(alone(way), next).take(HINT_BLOCKS);
                member.original.hint_of_blocks(blocks.map(|block| &member.routine().blocks[block as usize]))
            });
            (counts != [0; 2]).then(|| Outcome { way, counts, text: branch.outcome(way), hint })
        };
        let mut outcomes: Vec<_> = shared.graph.ways(block).filter_map(outcome).collect();
        outcomes.sort_by_key(|outcome| (!outcome.counts.contains(&0), outcome.counts[0] == 0));
        outcomes
    }

    /// The routines whose code is not the same on both sides.
    fn rebuilt(&self) -> impl Iterator<Item = Member<'c, 'a>> {
        self.pairs.iter().filter(|pair| pair.shared.is_none()).map(RoutinePair::reference)
    }

    fn instrumented(&self, side: usize) -> Instrumented<'a> {
        Instrumented::of(self.profiles[side].objects.iter().flat_map(|object| &object.map.routines))
    }

    fn selects(&self, options: &Options, pair: usize) -> bool {
        self.pairs[pair].members.iter().flatten().any(|member| options.selects(member.original, member.routine()))
    }
}

/// One way out of a finding's branch.
pub(crate) struct Outcome {
    pub way: Way,
    pub counts: [u64; 2],
    pub text: String,
    /// What the code does that only this way led to.
    pub hint: Option<String>,
}

impl ComparedPath {
    /// `None` if both sides ran it.
    pub fn shared_blocks(&self) -> Option<usize> {
        match self.verdict {
            Verdict::Alone { shared_blocks } => Some(shared_blocks.min(self.blocks.len())),
            Verdict::Common(_) => None,
        }
    }

    pub fn counts(&self) -> [u64; 2] {
        let other = if let Verdict::Common(run) = self.verdict { run.count } else { 0 };
        if self.side == 0 { [self.run.count, other] } else { [other, self.run.count] }
    }
}

impl Finding {
    pub fn description(&self) -> &'static str {
        match (self.kind, self.is_new_in_b) {
            (Kind::Edited, _) => "B's build has other code for this condition",
            (Kind::Opposite, _) => "A and B always decided differently",
            (Kind::Extra, true) => "B went a way that A never did",
            (Kind::Extra, false) => "A also went a way that B never did",
            (Kind::Combination, true) => "B made a new combination with earlier decisions",
            (Kind::Combination, false) => "A also made other combinations with earlier decisions",
            (Kind::Unreached, _) => "only B got here",
            (Kind::Rare, _) => "B went a way that is rare in A",
        }
    }
}
