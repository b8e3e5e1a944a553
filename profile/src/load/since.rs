//! What runs have counted since a snapshot of them.
//!
//! Each sum of the present files is paired with the sums that the snapshot has of its runs. The loader adds up both sides,
//! and subtracts. What is left of a run is a [window](RunId::Window) on it.

use std::path::{Path, PathBuf};

use eelrs_runtime::format;
use rustc_hash::FxHashMap;

use super::survey::{self, Choice, Input};
use super::{Identity, Purpose, choice};
use crate::model::runs::{Run, RunId, Stage};
use crate::{Error, Result};

/// Profiles as they were at one time. It holds the bytes of the live ones.
#[derive(Clone, Debug)]
pub struct Snapshot(pub(super) Vec<Input>);

impl Snapshot {
    /// Reads files, and directories that stand for their profiles, without disturbing any process.
    pub fn take(sources: &[PathBuf]) -> Result<Self> {
        let mut attempt = 1;
        loop {
            let (mut inputs, damage) = survey::survey(sources)?;
            // What it lacks would seem to have been counted later.
            if let Some(error) = damage.into_iter().next() {
                return Err(error);
            }
            match inputs.iter_mut().try_for_each(hold) {
                Err(Error::Changed(_)) if attempt < super::ATTEMPTS => attempt += 1,
                held => return held.map(|()| Self(inputs)),
            }
        }
    }

    /// Whether some of its profiles had not been closed.
    pub fn has_live_profiles(&self) -> bool {
        self.0.iter().flat_map(|input| &input.sums).flat_map(|sum| &sum.runs).any(|run| run.is_live())
    }
}

/// Keeps the bytes of `input` if it is a live profile, and notes how far it has come.
pub(super) fn hold(input: &mut Input) -> Result<()> {
    if input.is_merged || input.held.is_some() || !input.sums[0].runs[0].is_live() {
        return Ok(());
    }
    let bytes = input.contents()?.into_owned();
    let run = Run::of(&format::Profile::parse(&bytes).map_err(|error| Error::BadProfile(input.path.clone(), error))?);
    if run.id != input.sums[0].runs[0].id {
        return Err(Error::Changed(input.path.clone()));
    }
    input.sums[0].runs[0] = run;
    input.held = Some(bytes.into());
    Ok(())
}

/// The snapshot's side of a subtraction.
pub(super) struct Baseline {
    /// Only the sums that are to be subtracted still count.
    pub inputs: Vec<Input>,
    stages: FxHashMap<(Identity, RunId), Stage>,
}

impl Baseline {
    /// Also marks the sums of `later` that have not changed, since there is no need to read those.
    pub fn pair(Snapshot(mut inputs): Snapshot, later: &mut [Input], must_overlap: bool) -> Result<Self> {
        choice::mark_repeats(&mut inputs, Purpose::Counts);
        let (stages, later_stages) = (stages_in(&inputs)?, stages_in(later)?);
        if must_overlap && !stages.keys().any(|key| later_stages.contains_key(key)) {
            return Err(Error::OtherRuns(inputs[0].path.clone()));
        }
        for input in later.iter_mut() {
            for sum in input.sums.iter_mut().filter(|sum| sum.choice == Choice::Count) {
                if sum.runs.iter().all(|run| stages.get(&(sum.identity, run.id)) == Some(&run.stage)) {
                    sum.choice = Choice::Repeat;
                }
            }
        }
        let remaining = stages_in(later)?;
        for Input { path, sums, .. } in &mut inputs {
            for sum in sums.iter_mut().filter(|sum| sum.choice == Choice::Count) {
                let now = |run: &Run| remaining.get(&(sum.identity, run.id));
                if sum.runs.iter().all(|run| now(run).is_none()) {
                    sum.choice = Choice::Repeat;
                } else if let Some(run) = sum.runs.iter().find(|run| now(run).is_none_or(|stage| *stage < run.stage)) {
                    return Err(refusal(path, now(run).is_some()));
                }
            }
        }
        Ok(Self { inputs, stages })
    }

    /// What is left of `run`, if anything.
    pub fn rest_of(&self, identity: Identity, run: Run) -> Option<Run> {
        match self.stages.get(&(identity, run.id)) {
            Some(&stage) if stage == run.stage => None,
            Some(&Stage::Live { total }) => Some(run.after(total)),
            _ if run.is_live() => Some(run.after(0)),
            _ => Some(run),
        }
    }
}

fn refusal(snapshot: &Path, is_later: bool) -> Error {
    if is_later { Error::LaterSnapshot(snapshot.into()) } else { Error::WiderSnapshot(snapshot.into()) }
}

/// The stage of each run that is counted.
fn stages_in(inputs: &[Input]) -> Result<FxHashMap<(Identity, RunId), Stage>> {
    let mut stages = FxHashMap::default();
    for input in inputs {
        for sum in &input.sums {
            if sum.is_counted(&input.path)? {
                stages.extend(sum.runs.iter().map(|run| ((sum.identity, run.id), run.stage)));
            }
        }
    }
    Ok(stages)
}
