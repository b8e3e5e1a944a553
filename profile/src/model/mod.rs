//! What was counted, summed over threads, processes and runs.
//!
//! Sums saturate, so that no file can make them overflow.

mod contexts;
mod flow;
mod graph;
mod joined;
mod paths;
mod tallies;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use contexts::{ContextCall, ContextTree, Frame, Node, NodeId, Recursion};
use eelrs_runtime::format::{Encoder, Entry, Sink};
pub use flow::Flow;
pub(crate) use graph::possible_paths;
pub use graph::{Graph, Way};
pub use joined::JoinedTree;
pub use paths::{PathId, RoutinePaths, Run};

use crate::map::{ProgramMap, Routine};
use crate::original::Image;
use crate::{Error, Result};
use contexts::ContextEntry;
use paths::PathCounters;
use tallies::Tallies;

/// The sum of some profile files.
#[derive(Debug, Default)]
pub struct Profile {
    /// One for each rewritten file that took part.
    pub objects: Vec<Object>,
    /// What a reader should know before trusting the counts, one line each.
    pub warnings: Vec<String>,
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
    /// The header flags of all its profiles together.
    pub(crate) flags: u32,
    pub(crate) image: Image,
    counters: PathCounters,
    tallies: Tallies,
    /// For each routine, if the counts of its blocks are all that is known.
    pub(crate) only_blocks: Option<Vec<Flow>>,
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
}

/// What calling contexts are weighed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// Entries, recursive ones included.
    Calls,
    /// Instructions. They are not counted by context, so all calls of a routine are taken as equally long.
    Instructions,
}

impl Weight {
    /// What it counts.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Instructions => "instructions",
        }
    }
}

impl Profile {
    /// Instructions where they were counted.
    pub(crate) fn best_weight(&self) -> Weight {
        if self.has(Need::Flow) { Weight::Instructions } else { Weight::Calls }
    }

    /// The object that bare addresses refer to: the only one, or else the only executable.
    pub fn main_object(&self) -> Result<&Object> {
        let mut candidates = self.objects.iter().filter(|object| object.is_executable || self.objects.len() == 1);
        match (candidates.next(), candidates.next()) {
            (Some(object), None) => Ok(object),
            _ => Err(Error::SeveralObjects(self.object_paths())),
        }
    }

    pub(crate) fn object_paths(&self) -> String {
        self.objects.iter().map(|object| object.path.to_string_lossy()).collect::<Vec<_>>().join(", ")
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
        if namesakes == 1 { object.name() } else { object.path.display().to_string() }
    }
}

impl Object {
    /// An object with nothing counted. `map` is sound, as [`ProgramMap::decode`] vouches.
    pub(crate) fn new(path: PathBuf, map: ProgramMap, is_executable: bool, image: Image) -> Self {
        let (counters, tallies) = (PathCounters::new(&map), Tallies::new(&map));
        Self {
            path,
            map,
            is_executable,
            processes: 0,
            contexts: ContextTree::default(),
            flags: 0,
            image,
            counters,
            tallies,
            only_blocks: None,
        }
    }

    /// Replaces the routines by these, whose blocks ran as `flows` say.
    pub(crate) fn keep_only_blocks(&mut self, routines: Vec<Routine>, flows: Vec<Flow>) {
        let replaced = std::mem::take(&mut self.map.replaced);
        self.map = ProgramMap { edges: true, routines, replaced, ..ProgramMap::default() };
        (self.counters, self.tallies) = (PathCounters::new(&self.map), Tallies::new(&self.map));
        self.only_blocks = Some(flows);
    }

    /// Adds the entries of one file. Returns how many were dropped because the map has no place for them.
    ///
    /// The contexts may not show until [`Self::settle`].
    pub(crate) fn add_counts(&mut self, entries: impl IntoIterator<Item = Entry>) -> usize {
        let (mut contexts, mut strays) = (Vec::new(), 0);
        for entry in entries {
            let placed = match entry {
                Entry::Static { index, count } if !self.map.paths => self.tallies.add(index, count),
                Entry::Static { index, count } => self.counters.add_static(index, count),
                Entry::Path { end, number, count } => self.counters.add(end, number, count),
                Entry::Foreign { cell, routine, value, object } => {
                    ContextEntry::foreign(&self.map, cell, routine, value, object).map(|entry| contexts.push(entry))
                }
                Entry::Context { cell, routine, value, count } => {
                    ContextEntry::new(&self.map, cell, routine, value, count).map(|entry| contexts.push(entry))
                }
            };
            strays += usize::from(placed.is_none());
        }
        self.contexts.add(&self.map, &contexts);
        strays
    }

    pub(crate) fn settle(&mut self) {
        self.contexts.settle(&self.map);
    }

    /// Writes all counts as the entries of one process. Equal counts give equal bytes.
    pub(crate) fn encode(&self, encoder: &mut Encoder<impl Sink>) {
        self.counters.encode(encoder);
        self.tallies.encode(encoder);
        self.contexts.encode(&self.map, encoder);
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

    /// The [flow](Self::flow) of each routine that ran, with its index.
    pub fn flows(&self) -> impl Iterator<Item = (usize, Flow)> {
        (0..self.map.routines.len()).filter_map(|routine| Some((routine, self.flow(routine)?)))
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
    pub fn total(&self, weight: Weight) -> u64 {
        match weight {
            Weight::Instructions => self.executed(),
            Weight::Calls if self.map.contexts => sum(self.context_weights(weight)),
            Weight::Calls => sum(self.counted_flows().map(|(_, flow)| flow.entries)),
        }
    }

    /// Each context's own weight, without its callees'. A routine's contexts add up to exactly its total.
    pub fn context_weights(&self, weight: Weight) -> Vec<u64> {
        match weight {
            Weight::Calls => self.contexts.nodes().iter().map(|node| node.calls).collect(),
            Weight::Instructions => {
                let mut totals = vec![0; self.map.routines.len()];
                self.counted_flows().for_each(|(index, flow)| totals[index] = flow.executed(&self.map.routines[index]));
                self.contexts.apportion(&self.map, totals)
            }
        }
    }

    /// The paths of the routine with this index, if any ran.
    pub fn paths(&self, routine: usize) -> Option<RoutinePaths<'_>> {
        self.counters.of(&self.map, routine)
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
