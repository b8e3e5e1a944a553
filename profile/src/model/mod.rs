//! What was counted, summed over threads, processes and runs.
//!
//! Sums saturate, so that no file can make them overflow.

mod contexts;
mod costs;
mod counts;
mod flow;
mod gotos;
mod graph;
mod joined;
mod kept;
mod laps;
mod paths;
pub mod runs;
mod samples;
mod tallies;
#[cfg(test)]
mod tests;
mod traces;
mod transfers;
mod unseen;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use contexts::{ContextCall, ContextTree, Frame, Node, NodeId, Recursion};
pub use costs::{CallCosts, Costs, Measurement, RunFacts};
pub(crate) use counts::Counts;
use eelrs_runtime::interface::short_identity;
pub use flow::Flow;
pub use gotos::Goto;
pub(crate) use graph::possible_paths;
pub use graph::{Graph, Way};
pub use joined::JoinedTree;
pub(crate) use kept::KeptSource;
pub use paths::{PathId, PathTally, RoutinePaths, Run};
use rustc_hash::FxHashMap;
pub use samples::Samples;
pub(crate) use samples::{Elsewhere, Hits, Sampled};
pub use traces::{Step, Thread, TraceReader};
pub(crate) use transfers::{Exports, RoutineKey};
pub use unseen::{FileKind, Unseen, is_loader};
pub(crate) use unseen::{Meaning, Mention};

use crate::image::Image;
use crate::map::{ProgramMap, Routine};
use crate::{Error, Result};
use costs::Facts;
use gotos::GotoCounters;
use paths::PathCounters;
use runs::{EarlierBuild, ProgramShare, Runs};
use tallies::Tallies;
use traces::Traces;

/// The sum of some profile files.
#[derive(Debug, Default)]
pub struct Profile {
    /// One for each rewritten file that took part.
    pub objects: Vec<Object>,
    /// What a reader should know before trusting the counts, one line each.
    pub warnings: Vec<String>,
    /// The profiles that were passed over.
    pub earlier_builds: Vec<EarlierBuild>,
    /// What is wrong with each file of a directory that was passed over, after its name.
    pub damaged: Vec<String>,
    /// The first profile whose process has lost counts.
    pub lacks_counts: Option<PathBuf>,
    /// What a sampler saw of the same work.
    pub samples: Option<Samples>,
    /// Those that belong to none of its objects.
    pub(crate) mentions: BTreeSet<Mention>,
}

/// A rewritten file and its counts.
#[derive(Debug)]
pub struct Object {
    /// Where the file was found.
    pub path: PathBuf,
    /// What its counters mean.
    pub map: ProgramMap,
    /// It is a program rather than a library.
    pub is_executable: bool,
    /// How many processes were summed.
    pub processes: u64,
    /// Its calling contexts. Only the roots, unless the map says that contexts are counted.
    pub contexts: ContextTree,
    pub(crate) runs: Runs,
    /// What ran within each program, if it was loaded [for that](crate::load::Purpose::Programs).
    pub(crate) programs: Vec<ProgramShare>,
    pub(crate) mentions: BTreeSet<Mention>,
    pub(crate) image: Image,
    counters: PathCounters,
    tallies: Tallies,
    gotos: GotoCounters,
    /// Where each transfer is among its routine's, by routine and address.
    transfer_positions: OnceLock<FxHashMap<(usize, u64), usize>>,
    facts: Facts,
    measured_times: OnceLock<Vec<laps::OwnTime>>,
    pub(crate) traces: Traces,
    /// For each routine, if the counts of its blocks are all that is known.
    pub(crate) only_blocks: Option<Vec<Flow>>,
    /// What `--source` leaves of it for an export.
    pub(crate) kept: Option<KeptSource>,
}

/// What a view or an export is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Which blocks ran.
    Coverage,
    /// How often each block and edge ran.
    Flow,
    /// How often each routine was entered.
    Calls,
    Paths,
    Contexts,
    /// Paths in each context.
    ContextPaths,
    Trace,
}

/// What calling contexts are weighed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight<'a> {
    /// Entries, recursive ones included.
    Calls,
    /// Instructions. Unless paths are counted by context, all calls of a routine are taken as equally long.
    Instructions,
    /// The metric of this name.
    Metric(&'a str),
}

impl<'a> Weight<'a> {
    /// What it counts.
    pub fn unit(self) -> &'a str {
        match self {
            Self::Calls => "calls",
            Self::Instructions => "instructions",
            Self::Metric(name) => name,
        }
    }
}

impl Profile {
    /// All that it can be weighed by, the most telling first.
    pub(crate) fn weights(&self) -> Vec<Weight<'_>> {
        let measured = self.measurements().into_iter().filter(|it| it.has_values).map(|it| Weight::Metric(it.name));
        let mut weights: Vec<_> = measured.collect();
        let is_measured = weights.contains(&Weight::Metric(Weight::Instructions.unit()));
        if self.has(Need::Flow) && !is_measured {
            weights.push(Weight::Instructions);
        }
        weights.push(Weight::Calls);
        weights
    }

    pub(crate) fn best_weight(&self) -> Weight<'_> {
        self.weights()[0]
    }

    /// The weight that users call `name`. The hardware's `instructions` go before those that are counted.
    pub fn weight<'a>(&self, name: &'a str) -> Weight<'a> {
        let counted = [Weight::Calls, Weight::Instructions].into_iter().find(|weight| weight.unit() == name);
        counted.filter(|_| self.require_metric(name).is_err()).unwrap_or(Weight::Metric(name))
    }

    pub(crate) fn is_time(&self, weight: Weight<'_>) -> bool {
        self.measurements().iter().any(|metric| metric.is_time && weight == Weight::Metric(metric.name))
    }

    pub(crate) fn require_metric(&self, name: &str) -> Result<()> {
        let cause = match self.measurements().into_iter().find(|metric| metric.name == name) {
            Some(metric) if metric.has_values => return Ok(()),
            Some(metric) => metric.trouble().unwrap_or_default(),
            None => format!("it was not measured; rewrite the original with --metric {name}"),
        };
        Err(Error::NoMetric(name.into(), cause))
    }

    /// The object that bare addresses refer to: the only one, or else the only executable.
    pub fn main_object(&self) -> Result<&Object> {
        let mut candidates = self.objects.iter().filter(|object| object.is_executable || self.objects.len() == 1);
        match (candidates.next(), candidates.next()) {
            (Some(object), None) => Ok(object),
            _ => Err(Error::SeveralObjects(self.object_paths())),
        }
    }

    /// The object of a foreign `frame`, if that is here, and what the frame is in it.
    pub(crate) fn owner_of(&self, frame: Frame) -> Option<(&Object, Frame)> {
        let Frame::Foreign { object, routine } = frame else { return None };
        let owner = self.objects.iter().find(|owner| short_identity(owner.map.identity) == object)?;
        Some((owner, Frame::of_subject(&owner.map, routine)?))
    }

    pub(crate) fn object_paths(&self) -> String {
        self.objects.iter().map(|object| self.object_path(object)).collect::<Vec<_>>().join(", ")
    }

    /// With a tag, if another build has the same path.
    fn object_path(&self, object: &Object) -> String {
        let builds = self.objects.iter().filter(|other| other.path == object.path).count();
        if builds == 1 { object.path.display().to_string() } else { object.build_name() }
    }

    /// Whether some object has collected what is needed.
    pub(crate) fn has(&self, need: Need) -> bool {
        self.objects.iter().any(|object| object.has(need))
    }

    pub(crate) fn require(&self, need: Need) -> Result<()> {
        if self.has(need) {
            return Ok(());
        }
        self.objects.first().map_or(Ok(()), |object| object.require(need))
    }

    /// What users call the object at this position: its file's name, or its path where two have the same name.
    pub(crate) fn object_name(&self, position: usize) -> String {
        let object = &self.objects[position];
        let namesakes = self.objects.iter().filter(|other| other.name() == object.name()).count();
        if namesakes == 1 { object.name() } else { self.object_path(object) }
    }
}

impl Object {
    /// An object with nothing counted. `map` is sound, as [`ProgramMap::decode`] vouches.
    pub(crate) fn new(path: PathBuf, map: ProgramMap, is_executable: bool, image: Image) -> Self {
        Self {
            gotos: GotoCounters::default(),
            transfer_positions: OnceLock::new(),
            path,
            map,
            is_executable,
            processes: 0,
            contexts: ContextTree::default(),
            runs: Runs::default(),
            programs: Vec::new(),
            mentions: BTreeSet::new(),
            image,
            counters: PathCounters::default(),
            tallies: Tallies::default(),
            facts: Facts::default(),
            measured_times: OnceLock::new(),
            traces: Traces::default(),
            only_blocks: None,
            kept: None,
        }
    }

    /// Replaces the routines by these, whose blocks ran as `flows` say.
    pub(crate) fn keep_only_blocks(&mut self, routines: Vec<Routine>, flows: Vec<Flow>) {
        let replaced = std::mem::take(&mut self.map.replaced);
        self.map = ProgramMap { edges: true, routines, replaced, ..ProgramMap::default() };
        self.counters = PathCounters::new(&self.map);
        self.tallies = Tallies::new(&self.map);
        self.gotos = GotoCounters::default();
        self.only_blocks = Some(flows);
    }

    /// A warning for each routine that has run without its probes for a while.
    pub(crate) fn escapes(&self) -> impl Iterator<Item = String> {
        self.facts.escapes().map(|(index, count)| {
            let path = self.path.display();
            let routine = &self.map.routines[index];
            let name = crate::routine_name(routine.name.as_deref(), routine.address);
            format!(
                "{path}: the counts of {name} are incomplete: {count} of its jumps went beyond the known end of a jump \
                 table, and on in the original code; leave it out with --skip"
            )
        })
    }

    /// Its place among others: programs come first.
    pub(crate) fn rank(&self) -> (bool, PathBuf, [u8; 16]) {
        (!self.is_executable, self.path.clone(), self.map.identity)
    }

    /// The block and edge counts of the routine with this index, if it ran. Whatever needs no paths asks here.
    ///
    /// Where only coverage is noted, each block that ran has the count 1, and no edge has any.
    pub fn flow(&self, routine: usize) -> Option<Flow> {
        if let Some(flows) = &self.only_blocks {
            return Some(flows[routine].clone()).filter(|flow| flow.blocks.iter().any(|&count| count > 0));
        }
        let from_paths = self.paths(routine).filter(|_| !self.map.selective).map(|paths| paths.flow());
        from_paths.or_else(|| self.tallies.flow(&self.map.routines[routine]))
    }

    /// Whether the routine with this index has a flow or paths, without the cost of making those.
    pub(crate) fn has_counts(&self, routine: usize) -> bool {
        self.only_blocks.is_some() || self.paths(routine).is_some() || self.tallies.has_run(&self.map.routines[routine])
    }

    /// The [flow](Self::flow) of each routine that ran, with its index, but for those that `--source` leaves out.
    pub fn flows(&self) -> impl Iterator<Item = (usize, Flow)> {
        let kept = (0..self.map.routines.len()).filter(|&routine| self.is_kept(routine));
        kept.filter_map(|routine| Some((routine, self.flow(routine)?)))
    }

    /// The [flows](Self::flows), unless they only tell coverage.
    pub fn counted_flows(&self) -> impl Iterator<Item = (usize, Flow)> {
        self.has(Need::Flow).then(|| self.flows()).into_iter().flatten()
    }

    /// How many instructions were executed.
    pub fn executed(&self) -> u64 {
        sum(self.counted_flows().map(|(index, flow)| flow.executed(&self.map.routines[index])))
    }

    /// The weight of all its routines.
    pub fn total(&self, weight: Weight<'_>) -> u64 {
        match weight {
            Weight::Metric(name) => {
                self.channel(name).map_or(0, |channel| sum(self.routine_costs().iter().map(|costs| costs.get(channel))))
            }
            Weight::Instructions => self.executed(),
            Weight::Calls if self.map.contexts => sum(self.context_weights(weight)),
            Weight::Calls => sum(self.counted_flows().map(|(_, flow)| flow.entries)),
        }
    }

    /// Each context's own weight, without its callees'. A routine's contexts add up to exactly its total.
    pub fn context_weights(&self, weight: Weight<'_>) -> Vec<u64> {
        let mut weights = self.all_context_weights(weight);
        for (weight, node) in weights.iter_mut().zip(self.contexts.nodes()) {
            if !self.is_kept_frame(node.frame) {
                *weight = 0;
            }
        }
        weights
    }

    fn all_context_weights(&self, weight: Weight<'_>) -> Vec<u64> {
        let mut weights = vec![0; self.contexts.nodes().len()];
        match weight {
            Weight::Metric(name) => {
                for ((node, costs), channel) in self.contexts.own_costs().zip(self.channel(name).into_iter().cycle()) {
                    weights[node] = costs.get(channel);
                }
                self.discount_probes(&mut weights);
                weights
            }
            Weight::Instructions if self.map.context_paths => {
                let paths: Vec<_> = (0..self.map.routines.len()).map(|routine| self.paths(routine)).collect();
                for (node, (end, number), &count) in self.contexts.path_counts() {
                    let found = self.counters.find(end, number);
                    let length = found.and_then(|(routine, id)| Some(paths[routine].as_ref()?.segment_length(id)));
                    add(&mut weights[node], count.saturating_mul(length.unwrap_or(0)));
                }
                weights
            }
            Weight::Calls => self.contexts.nodes().iter().map(|node| node.calls).collect(),
            Weight::Instructions => {
                let mut totals = vec![0; self.map.routines.len()];
                for (index, flow) in self.counted_flows() {
                    totals[index] = flow.executed(&self.map.routines[index]);
                }
                self.contexts.apportion(&self.map, totals)
            }
        }
    }

    /// The paths of the routine with this index, if any ran.
    pub fn paths(&self, routine: usize) -> Option<RoutinePaths<'_>> {
        let mut paths = self.counters.of(&self.map, routine)?;
        paths.measured = self.measured_times().map(|times| times[routine]);
        Some(paths)
    }

    /// The paths of each `wanted` routine in each context, by routine and node.
    pub fn paths_by_context(&self, wanted: impl Fn(usize) -> bool) -> BTreeMap<(usize, NodeId), PathTally> {
        let mut tallies = BTreeMap::<_, PathTally>::new();
        let find = |(end, number)| self.counters.find(end, number).filter(|&(routine, _)| wanted(routine));
        for (node, key, &count) in self.contexts.path_counts() {
            if let Some((routine, id)) = find(key) {
                tallies.entry((routine, node)).or_default().counts.insert(id, count);
            }
        }
        for (node, key, &costs) in self.contexts.path_costs() {
            if let Some((routine, id)) = find(key) {
                tallies.entry((routine, node)).or_default().costs.insert(id, costs);
            }
        }
        tallies
    }

    /// How often each instruction ran, by address. Those that never did are left out.
    pub fn instruction_counts(&self) -> BTreeMap<u64, u64> {
        let mut counts = BTreeMap::new();
        for (routine, flow) in self.flows() {
            for (address, count) in flow.instructions(&self.map.routines[routine]) {
                add(counts.entry(address).or_default(), count);
            }
        }
        counts
    }

    /// The file's name, without its directory.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn has(&self, need: Need) -> bool {
        need.is_met_by(&self.map)
    }

    pub(crate) fn require(&self, need: Need) -> Result<()> {
        need.check(&self.path, &self.map)
    }
}

impl Need {
    fn is_met_by(self, map: &ProgramMap) -> bool {
        match self {
            Self::Coverage => map.coverage || Self::Flow.is_met_by(map),
            Self::Flow => map.edges || (map.paths && !map.selective),
            Self::Calls => map.contexts || Self::Flow.is_met_by(map),
            Self::Paths => map.paths,
            Self::Contexts => map.contexts,
            Self::ContextPaths => map.context_paths,
            Self::Trace => map.trace,
        }
    }

    pub(crate) fn check(self, binary: &Path, map: &ProgramMap) -> Result<()> {
        let (what, mode) = match self {
            Self::Coverage | Self::Flow if map.selective => ("blocks and edges", "paths, and without --select"),
            Self::Coverage => ("blocks", "paths, edges or coverage"),
            Self::Flow => ("blocks and edges", "paths or edges"),
            Self::Calls => ("calls", "paths, edges or context"),
            Self::Paths => ("paths", "paths"),
            Self::Contexts => ("calling contexts", "context"),
            Self::ContextPaths => ("paths by caller", "context-paths"),
            Self::Trace => ("sequences of paths", "trace"),
        };
        if self.is_met_by(map) { Ok(()) } else { Err(Error::NotCollected { binary: binary.into(), what, mode }) }
    }
}

pub(crate) fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}

pub(crate) fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
