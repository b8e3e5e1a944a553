//! What the page's tables and its flame graph are made from. Rows are arrays, which `page/data.js` gives names.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::shown;
use crate::diff::{Comparison, RoutinePair, Verdict};
use crate::map::Routine;
use crate::model::{ContextTree, Costs, Flow, Frame, JoinedTree, Need, Profile, RoutineKey, Run, Way, Weight, sum};
use crate::original::Original;
use crate::render::json::Address;
use crate::report::{Instrumented, Options, unseen_notes};

const MOST_ROUTINES: usize = 10_000;
/// Paths are taken, hottest first, until they have this many blocks and as much again for the rest of their rows.
const PATH_BUDGET: usize = 600_000;
const ROW_COST: usize = 14;
/// For each metric.
const MOST_CONTEXTS: usize = 15_000;
const MOST_FINDINGS: usize = 1000;

/// A routine of the page.
pub(super) struct Entry<'c, 'a> {
    pub original: &'c Original<'a>,
    object: usize,
    index: usize,
    pub flow: Flow,
    calls: u64,
    executed: u64,
    pub is_selected: bool,
    /// Its pair in the comparison, and that pair's index.
    pub pair: Option<(&'c RoutinePair<'c, 'a>, usize)>,
}

impl<'c, 'a> Entry<'c, 'a> {
    /// The routines that ran on either side: those that were asked for first, and then the hottest.
    pub fn all(
        originals: &'c [Original<'a>],
        comparison: Option<&'c Comparison<'c, 'a>>,
        options: &Options,
    ) -> Vec<Self> {
        let pairs = comparison.into_iter().flat_map(|comparison| comparison.pairs.iter().zip(0..));
        let pairs: FxHashMap<_, _> =
            pairs.filter_map(|pair| pair.0.members[1].map(|own| ((own.object, own.index), pair))).collect();
        let mut entries = Vec::new();
        for (object, original) in originals.iter().enumerate() {
            let map = &original.object.map;
            for (index, (routine, calls)) in
                map.routines.iter().zip(original.object.contexts.calls_by_routine(map)).enumerate()
            {
                let pair = pairs.get(&(object, index)).copied();
                let Some(flow) =
                    original.object.flow(index).or_else(|| (calls > 0 || pair.is_some()).then(|| Flow::idle(routine)))
                else {
                    continue;
                };
                let calls = if map.contexts { calls } else { flow.entries };
                let executed = flow.executed(routine);
                entries.push(Self {
                    original,
                    object,
                    index,
                    flow,
                    calls,
                    executed,
                    is_selected: options.selects(original, routine),
                    pair,
                });
            }
        }
        let mut first_finding = FxHashMap::default();
        for (rank, finding) in
            comparison.iter().flat_map(|comparison| comparison.findings.iter().take(MOST_FINDINGS)).enumerate()
        {
            first_finding.entry(finding.pair).or_insert(rank);
        }
        entries.sort_by_key(|entry| {
            let rank = entry.pair.and_then(|(_, pair)| first_finding.get(&pair).copied()).unwrap_or(usize::MAX);
            (!entry.is_selected, rank, Reverse((entry.executed, entry.calls)))
        });
        entries.truncate(MOST_ROUTINES);
        entries
    }

    pub fn routine(&self) -> &'a Routine {
        &self.original.object.map.routines[self.index]
    }

    pub fn key(&self) -> RoutineKey {
        (self.object, self.index)
    }

    fn value(&self, metric: &str, costs: &Costs) -> u64 {
        self.original.object.channel(metric).map_or(0, |channel| costs.get(channel))
    }

    /// Its own index for each block of the comparison, if both sides have the same code.
    fn own_blocks(&self) -> Option<Vec<u32>> {
        let (pair, _) = self.pair.filter(|(pair, _)| pair.shared.is_some())?;
        let mut own = vec![0; self.routine().blocks.len()];
        for block in 0..own.len() as u32 {
            own[pair.common(1, block) as usize] = block;
        }
        Some(own)
    }
}

#[derive(Serialize)]
pub(super) struct Index {
    objects: Vec<String>,
    processes: u64,
    /// The instructions that were counted.
    executed: u64,
    notes: Vec<String>,
    /// The measured ones first. Routines and contexts have a value for each.
    metrics: Vec<MetricRow>,
    /// Blocks were counted, so there are graphs.
    has_flow: bool,
    routines: Vec<RoutineRow>,
    paths: Vec<PathRow>,
    /// How many paths ran, of which the page may have fewer.
    all_paths: usize,
    /// The executions of all of them.
    all_runs: u64,
    contexts: Vec<ContextRow>,
    /// Only with a baseline.
    findings: Option<Vec<FindingRow>>,
}

/// Name, total, whether it is in nanoseconds, and whether its contexts' values are estimates.
#[derive(Serialize)]
struct MetricRow(String, u64, bool, bool);

/// Name, hint, object, address and values.
#[derive(Serialize)]
struct RoutineRow(String, Option<String>, usize, Address, Vec<u64>);

/// Routine, id, count, count in the baseline, length, start, end, blocks, the block that its last edge leads to, and
/// its value of each measured metric.
#[derive(Serialize)]
struct PathRow(usize, String, u64, Option<u64>, u64, &'static str, &'static str, Vec<u32>, Option<u32>, Vec<u64>);

/// Parent, routine or else label, place of the call, calls, and values with the callees'.
#[derive(Serialize)]
struct ContextRow(Option<usize>, Label, Option<String>, u64, Vec<u64>);

#[derive(Serialize)]
#[serde(untagged)]
enum Label {
    Routine(usize),
    Other(String),
}

#[derive(Serialize)]
struct FindingRow {
    routine: usize,
    block: u32,
    kind: &'static str,
    place: String,
    text: String,
    /// The words, the counts and the hint of each.
    outcomes: Vec<(String, [u64; 2], Option<String>)>,
    paths: [usize; 2],
}

impl Index {
    pub fn new(
        profile: &Profile,
        originals: &[Original<'_>],
        entries: &[Entry<'_, '_>],
        comparison: Option<&Comparison<'_, '_>>,
    ) -> Self {
        let weights = &profile.weights();
        let costs: Vec<_> = profile.objects.iter().map(|object| object.routine_costs()).collect();
        let total = |weight: Weight<'_>| sum(profile.objects.iter().map(|object| object.total(weight)));
        let routines = entries.iter().map(|entry| {
            let values = weights.iter().map(|&weight| match weight {
                Weight::Calls => entry.calls,
                Weight::Instructions => entry.executed,
                Weight::Metric(name) => entry.value(name, &costs[entry.object][entry.index]),
            });
            let name = shown(&entry.routine().display_name());
            let hint = entry.original.hint(entry.index);
            RoutineRow(
                name,
                hint.as_deref().map(shown),
                entry.object,
                Address(entry.routine().address),
                values.collect(),
            )
        });
        let (paths, all_paths, all_runs) = paths(entries, comparison, weights);
        let metric = |&weight: &Weight<'_>| {
            let is_estimate = weight == Weight::Instructions && !profile.has(Need::ContextPaths);
            MetricRow(shown(weight.unit()), total(weight), profile.is_time(weight), is_estimate)
        };
        let caveat = Instrumented::of(profile.objects.iter().flat_map(|object| &object.map.routines)).caveat();
        Self {
            objects: (0..profile.objects.len()).map(|position| shown(&profile.object_name(position))).collect(),
            processes: profile.processes(),
            executed: total(Weight::Instructions),
            notes: [&caveat]
                .into_iter()
                .chain(&unseen_notes(profile))
                .chain(&profile.warnings)
                .map(|note| shown(note))
                .collect(),
            metrics: weights.iter().map(metric).collect(),
            has_flow: profile.has(Need::Flow),
            routines: routines.collect(),
            paths,
            all_paths,
            all_runs,
            contexts: contexts(originals, entries, weights),
            findings: comparison.map(|comparison| findings(comparison, entries)),
        }
    }
}

/// The rows, and the number and the executions of all paths.
fn paths(
    entries: &[Entry<'_, '_>],
    comparison: Option<&Comparison<'_, '_>>,
    weights: &[Weight<'_>],
) -> (Vec<PathRow>, usize, u64) {
    let names: Vec<_> =
        weights.iter().filter_map(|&it| if let Weight::Metric(name) = it { Some(name) } else { None }).collect();
    let heat = |entry: &Entry<'_, '_>, run: &Run| {
        Reverse((names.first().map(|name| entry.value(name, &run.costs)), run.executed()))
    };
    let counted: Vec<_> = entries.iter().map(|entry| entry.original.object.paths(entry.index)).collect();
    let mut in_baseline = FxHashMap::default();
    let mut only_baseline = FxHashMap::<_, Vec<_>>::default();
    for path in comparison.iter().flat_map(|comparison| &comparison.paths).filter(|path| path.side == 0) {
        match path.verdict {
            Verdict::Common(own) => _ = in_baseline.insert((path.pair, own.id), path.run.count),
            Verdict::Alone { .. } => only_baseline.entry(path.pair).or_default().push(path),
        }
    }
    // Each routine's hottest path comes before all others, so that every routine has one to show.
    let mut candidates = Vec::new();
    let mut all_paths = 0;
    let mut all_runs = 0;
    for (number, (entry, paths)) in entries.iter().zip(&counted).enumerate() {
        let own = paths.iter().flat_map(|paths| paths.runs()).map(|run| (run, None));
        let mut runs: Vec<_> = own.collect();
        all_paths += runs.len();
        all_runs = sum(runs.iter().map(|(run, _)| run.count).chain([all_runs]));
        let lost = entry.pair.filter(|(pair, _)| pair.shared.is_some()).and_then(|(_, pair)| only_baseline.get(&pair));
        runs.extend(lost.into_iter().flatten().map(|path| (path.run, Some(&path.blocks))));
        runs.sort_by_key(|(run, _)| heat(entry, run));
        candidates.extend(
            runs.into_iter()
                .enumerate()
                .filter(|_| entry.is_selected)
                .map(|(rank, (run, lost))| (rank > 0, number, run, lost)),
        );
    }
    candidates.sort_by_key(|&(is_later, number, run, _)| (is_later, heat(&entries[number], &run)));

    let mut rows = Vec::new();
    let mut used = 0;
    let mut own_blocks = FxHashMap::default();
    for (_, number, run, lost) in candidates {
        let entry = &entries[number];
        let row = |id, count, before, blocks, next| {
            let values = names.iter().map(|name| if lost.is_some() { 0 } else { entry.value(name, &run.costs) });
            PathRow(
                number,
                id,
                count,
                before,
                run.length,
                run.start_name(),
                run.end_name(),
                blocks,
                next,
                values.collect(),
            )
        };
        let row = match (lost, &counted[number]) {
            (Some(blocks), _) => {
                let own = own_blocks.entry(number).or_insert_with(|| entry.own_blocks().unwrap_or_default());
                let blocks = blocks.iter().map(|&block| own[block as usize]).collect();
                let next = next_block(&run).map(|block| own[block as usize]);
                row(format!("A{}", run.id), 0, Some(run.count), blocks, next)
            }
            (None, Some(paths)) => {
                let before = entry.pair.map(|(_, pair)| in_baseline.get(&(pair, run.id)).copied().unwrap_or(0));
                row(run.id.to_string(), run.count, before, paths.blocks(&run), next_block(&run))
            }
            (None, None) => continue,
        };
        used += row.7.len() + ROW_COST;
        if used > PATH_BUDGET {
            break;
        }
        rows.push(row);
    }
    (rows, all_paths, all_runs)
}

fn next_block(run: &Run) -> Option<u32> {
    Way::of(run.end)?.block()
}

/// The heaviest contexts by each metric, each after its parent.
fn contexts(originals: &[Original<'_>], entries: &[Entry<'_, '_>], weights: &[Weight<'_>]) -> Vec<ContextRow> {
    let numbers: FxHashMap<_, _> = entries.iter().map(Entry::key).zip(0..).collect();
    let tree = JoinedTree::of(originals.iter().map(|original| original.object));
    let column =
        |&weight: &Weight<'_>| tree.with_callees(tree.weights(|at| originals[at].object.context_weights(weight)));
    let columns: Vec<_> = weights.iter().map(column).collect();
    let cutoff = |column: &Vec<u64>| {
        if column.len() > MOST_CONTEXTS {
            *column.clone().select_nth_unstable_by_key(MOST_CONTEXTS, |&weight| Reverse(weight)).1
        } else {
            0
        }
    };
    let cutoffs: Vec<_> = columns.iter().map(cutoff).collect();
    let mut rows = Vec::new();
    let mut row_of = vec![None; tree.nodes.len()];
    for (id, node) in tree.nodes.iter().enumerate().filter(|&(id, _)| id != ContextTree::START) {
        if columns.iter().zip(&cutoffs).any(|(column, &cutoff)| column[id] > cutoff) {
            let owner = tree.owners[id];
            let caller = &originals[tree.owner_of_site(id)];
            let number = if let Frame::Routine(index) = node.frame { numbers.get(&(owner, index)) } else { None };
            let name = || Label::Other(shown(&node.frame.name(&originals[owner].object.map)));
            let label = number.copied().map_or_else(name, Label::Routine);
            let parent = node.parent.and_then(|parent| row_of[parent]);
            let place = node.site.map(|site| shown(&caller.place(site)));
            row_of[id] = Some(rows.len());
            rows.push(ContextRow(parent, label, place, node.calls, columns.iter().map(|column| column[id]).collect()));
        }
    }
    rows
}

fn findings(comparison: &Comparison<'_, '_>, entries: &[Entry<'_, '_>]) -> Vec<FindingRow> {
    let numbers: FxHashMap<_, _> =
        entries.iter().zip(0..).filter_map(|(entry, number)| Some((entry.pair?.1, number))).collect();
    let rows = comparison.findings.iter().filter_map(|finding| {
        let routine = *numbers.get(&finding.pair).filter(|&&number: &&usize| entries[number].is_selected)?;
        let branch = comparison.branch(finding.pair, finding.block);
        let outcomes = comparison.outcomes(finding).into_iter();
        Some(FindingRow {
            routine,
            block: entries[routine].own_blocks()?[finding.block as usize],
            kind: finding.description(),
            place: shown(&branch.place()),
            text: shown(&branch.text()),
            outcomes: outcomes
                .map(|outcome| (shown(&outcome.text), outcome.counts, outcome.hint.as_deref().map(shown)))
                .collect(),
            paths: [0, 1].map(|side| finding.paths[side].len()),
        })
    });
    rows.take(MOST_FINDINGS).collect()
}
