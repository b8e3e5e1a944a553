//! Chooses among the sums that the files offer, so that each run counts once, at its latest stage.
//!
//! | files | what counts |
//! |---|---|
//! | `a`, and a copy of `a` | the first by name |
//! | `a` while it was live, and `a` | the latter |
//! | `a`, `a+b` and `c` | `a+b` and `c` |
//! | `a+b`, `b+c` and `c` | `a+b` and `c` |
//! | two windows on `a` | both, if they lie apart |
//! | `a+b` and `b+c` | nothing: `b` cannot be taken out of either |

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use eelrs_runtime::format;
use rustc_hash::FxHashMap;

use super::profiles::read_profile;
use super::survey::{Choice, Input, Sum};
use super::{Identity, Purpose};
use crate::model::runs::{Run, RunId, Stage};

/// What all the sums together have of one run.
struct Offers {
    latest: Stage,
    /// How many sums have it at that stage.
    copies: usize,
    /// The index of the first input that does.
    first: usize,
    /// Whether one of those is the process's own profile.
    is_unmerged: bool,
    /// The index of the input that it is counted from.
    taken_from: Option<usize>,
}

type Catalogue = FxHashMap<(Identity, RunId), Offers>;

/// Of the `wanted` runs that `run --save` kept, marks those of a file that has changed and run again since.
pub(super) fn mark_earlier_builds(inputs: &mut [Input], wanted: impl Fn(&Path, Identity) -> bool) {
    let mut latest = FxHashMap::<PathBuf, (Option<u64>, [u8; 16])>::default();
    for sum in inputs.iter().flat_map(|input| &input.sums) {
        if let Some((path, build)) = sum.saved_build.as_ref().filter(|(path, _)| wanted(path, sum.identity)) {
            let began = sum.runs.iter().filter_map(|run| run.began()).max();
            let known = latest.entry(path.clone()).or_default();
            *known = (began, *build).max(*known);
        }
    }
    for sum in inputs.iter_mut().flat_map(|input| &mut input.sums) {
        if let Some((path, build)) = &sum.saved_build
            && wanted(path, sum.identity)
            && latest[path].1 != *build
        {
            sum.choice = Choice::EarlierBuild;
        }
    }
}

/// Marks all sums but one for each run. Where traces are wanted, merged profiles give way where they can, as they have none.
pub(super) fn mark_repeats(inputs: &mut [Input], purpose: Purpose) {
    measure_rival_snapshots(inputs);
    let mut catalogue = catalogue(inputs);

    // The indispensable sums go first, and then the large ones, which smaller ones are likely to be parts of.
    let mut candidates = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        for (position, sum) in input.sums.iter().enumerate().filter(|(_, sum)| sum.choice == Choice::Count) {
            let mut offers = sum.runs.iter().map(|run| &catalogue[&(sum.identity, run.id)]);
            let is_indispensable = offers.clone().any(|offers| offers.copies == 1);
            let gives_way = purpose == Purpose::Traces && input.is_merged && offers.all(|offers| offers.is_unmerged);
            candidates.push((gives_way, !is_indispensable, Reverse(sum.runs.len()), index, position));
        }
    }
    candidates.sort_unstable();

    let mut left = Vec::new();
    for (.., index, position) in candidates {
        let sum = &inputs[index].sums[position];
        let is_free = |run: &Run| {
            let offers = &catalogue[&(sum.identity, run.id)];
            offers.latest == run.stage && offers.taken_from.is_none()
        };
        if !sum.runs.iter().all(is_free) {
            left.push((index, position));
            continue;
        }
        for run in &sum.runs {
            catalogue.entry((sum.identity, run.id)).and_modify(|offers| offers.taken_from = Some(index));
        }
    }
    for (index, position) in left {
        inputs[index].sums[position].choice = why_left(&inputs[index].sums[position], &catalogue, inputs);
    }
    mark_overlapping_windows(inputs);
}

/// Windows on one run add up only if they lie apart, and never with the run itself.
fn mark_overlapping_windows(inputs: &mut [Input]) {
    let mut spans = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        for (position, sum) in input.sums.iter().enumerate().filter(|(_, sum)| sum.choice == Choice::Count) {
            for (id, span) in sum.runs.iter().filter_map(|run| run.span()) {
                // The total of a live profile is not known unless it has a rival.
                let end = if input.is_merged { span.end } else { u64::MAX };
                spans.push(((sum.identity, id), span.start, end, index, position));
            }
        }
    }
    spans.sort_unstable();
    for [(run, _, end, rival, _), (next_run, start, _, index, position)] in spans.array_windows().copied() {
        if run == next_run && start < end {
            inputs[index].sums[position].choice = Choice::Overlaps(inputs[rival].path.clone());
        }
    }
}

fn why_left(sum: &Sum, catalogue: &Catalogue, inputs: &[Input]) -> Choice {
    let mut rival = None;
    let mut has_uncounted = false;
    for run in &sum.runs {
        let offers = &catalogue[&(sum.identity, run.id)];
        let is_latest = offers.latest == run.stage;
        if !is_latest && !run.is_live() {
            return Choice::Contradicts(inputs[offers.first].path.clone());
        }
        has_uncounted |= is_latest && offers.taken_from.is_none();
        rival = rival.or(offers.taken_from).or((!is_latest).then_some(offers.first));
    }
    match rival {
        Some(rival) if has_uncounted => Choice::Overlaps(inputs[rival].path.clone()),
        _ => Choice::Repeat,
    }
}

fn catalogue(inputs: &[Input]) -> Catalogue {
    let mut catalogue = Catalogue::default();
    for (index, input) in inputs.iter().enumerate() {
        for sum in input.sums.iter().filter(|sum| sum.choice == Choice::Count) {
            for run in &sum.runs {
                let none =
                    || Offers { latest: run.stage, copies: 0, first: index, is_unmerged: false, taken_from: None };
                let offers = catalogue.entry((sum.identity, run.id)).or_insert_with(none);
                if run.stage > offers.latest {
                    *offers = none();
                }
                if run.stage == offers.latest {
                    offers.copies += 1;
                    offers.is_unmerged |= !input.is_merged;
                }
            }
        }
    }
    catalogue
}

/// Reads the totals of the live profiles whose run some other file has too. The rest need none, and may be large.
fn measure_rival_snapshots(inputs: &mut [Input]) {
    let mut snapshots = FxHashMap::<(Identity, RunId), usize>::default();
    for sum in inputs.iter().flat_map(|input| &input.sums) {
        for run in sum.runs.iter().filter(|run| run.is_live()) {
            *snapshots.entry((sum.identity, run.id)).or_default() += 1;
        }
    }
    for input in inputs.iter_mut().filter(|input| !input.is_merged && input.held.is_none()) {
        let Sum { identity, runs, .. } = &mut input.sums[0];
        if runs[0].is_live()
            && snapshots[&(*identity, runs[0].id)] > 1
            && let Ok(bytes) = read_profile(&input.path)
        {
            // A file that cannot be read passes for the latest, so that the loader reads it and says what is wrong.
            let now = format::Profile::parse(&bytes).map(|file| Run::of(&file).stage);
            runs[0].stage = now.unwrap_or(Stage::Live { total: u64::MAX });
        }
    }
}
