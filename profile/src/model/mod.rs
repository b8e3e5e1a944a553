//! What was counted, summed over threads, processes and runs.
//!
//! Sums saturate, so that no file can make them overflow.

mod contexts;
mod flow;
mod paths;
mod tallies;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use contexts::{ContextTree, Frame, Node, NodeId, Recursion};
use eelrs_runtime::format::Entry;
pub use flow::Flow;
use memmap2::Mmap;
pub use paths::{PathId, RoutinePaths, Run};

use crate::map::ProgramMap;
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
    /// How many profile files were summed: one for each process.
    pub processes: u64,
    /// Its calling contexts. Only the roots, unless the map says that contexts are counted.
    pub contexts: ContextTree,
    counters: PathCounters,
    tallies: Tallies,
    image: Option<Mmap>,
}

/// What a view or an export is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Paths,
    Contexts,
}

impl Profile {
    /// The object that bare addresses refer to: the only one, or else the only executable.
    pub fn main_object(&self) -> Result<&Object> {
        let mut candidates = self.objects.iter().filter(|object| object.is_executable || self.objects.len() == 1);
        match (candidates.next(), candidates.next()) {
            (Some(object), None) => Ok(object),
            _ => {
                let paths: Vec<_> = self.objects.iter().map(|object| object.path.to_string_lossy()).collect();
                Err(Error::SeveralObjects(paths.join(", ")))
            }
        }
    }

    /// Fails unless some object has collected what is needed.
    pub(crate) fn require(&self, need: Need) -> Result<()> {
        if self.objects.iter().any(|object| object.has(need)) {
            return Ok(());
        }
        self.objects.first().map_or(Ok(()), |object| need.check(&object.path, &object.map))
    }
}

impl Object {
    /// An object with nothing counted. `map` is sound, as [`ProgramMap::decode`] vouches.
    pub(crate) fn new(path: PathBuf, map: ProgramMap, is_executable: bool, image: Option<Mmap>) -> Self {
        let (counters, tallies) = (PathCounters::new(&map), Tallies::new(&map));
        Self { path, map, is_executable, processes: 0, contexts: ContextTree::default(), counters, tallies, image }
    }

    /// Adds the entries of one file. Returns how many were dropped because the map has no place for them.
    pub(crate) fn add_process(&mut self, entries: impl IntoIterator<Item = Entry>) -> usize {
        let (mut contexts, mut strays) = (Vec::new(), 0);
        for entry in entries {
            let placed = match entry {
                Entry::Static { index, count } if !self.map.paths => self.tallies.add(index, count),
                Entry::Static { index, count } => self.counters.add_static(index, count),
                Entry::Path { end, number, count } => self.counters.add(end, number, count),
                Entry::Context { cell, routine, value, count } => {
                    ContextEntry::new(&self.map, cell, routine, value, count).map(|entry| contexts.push(entry))
                }
            };
            strays += usize::from(placed.is_none());
        }
        self.contexts.merge(&self.map, contexts);
        self.processes += 1;
        strays
    }

    /// The block and edge counts of the routine with this index, if it ran. Whatever needs no paths asks here.
    pub fn flow(&self, routine: usize) -> Option<Flow> {
        let from_paths = self.paths(routine).filter(|_| !self.map.selective).map(|paths| paths.flow());
        from_paths.or_else(|| self.tallies.flow(&self.map.routines[routine]))
    }

    /// The [flow](Self::flow) of each routine that ran, with its index.
    pub fn flows(&self) -> impl Iterator<Item = (usize, Flow)> {
        (0..self.map.routines.len()).filter_map(|routine| Some((routine, self.flow(routine)?)))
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

    /// The bytes of the rewritten file.
    pub(crate) fn image(&self) -> &[u8] {
        self.image.as_deref().unwrap_or_default()
    }

    pub(crate) fn has(&self, need: Need) -> bool {
        need.is_met_by(&self.map)
    }
}

impl Need {
    fn is_met_by(self, map: &ProgramMap) -> bool {
        match self {
            Self::Paths => map.paths,
            Self::Contexts => map.contexts,
        }
    }

    pub(crate) fn check(self, binary: &Path, map: &ProgramMap) -> Result<()> {
        let (what, mode) = match self {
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
