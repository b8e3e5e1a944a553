//! The files that a result had to do without. That shows only while it is being made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Debug, Default)]
pub(crate) struct Gaps {
    dwarf: Mutex<BTreeSet<PathBuf>>,
    sources: Mutex<BTreeSet<PathBuf>>,
    missing_sources: Mutex<BTreeSet<PathBuf>>,
    uncounted_sources: Mutex<BTreeSet<PathBuf>>,
}

impl Gaps {
    pub fn missing_dwarf(&self, path: &Path) {
        lock(&self.dwarf).insert(path.into());
    }

    pub fn changed_source(&self, path: &Path) {
        lock(&self.sources).insert(path.into());
    }

    pub fn missing_source(&self, path: &Path) {
        lock(&self.missing_sources).insert(path.into());
    }

    pub fn uncounted_source(&self, path: &Path) {
        lock(&self.uncounted_sources).insert(path.into());
    }

    /// One line for each kind of gap that any of `files` has.
    pub fn warnings(files: &[&Self]) -> Vec<String> {
        let all = |list: fn(&Gaps) -> &Mutex<BTreeSet<PathBuf>>| -> BTreeSet<PathBuf> {
            files.iter().flat_map(|gaps| lock(list(gaps)).clone()).collect()
        };
        let kinds = [
            (
                all(|gaps| &gaps.dwarf),
                "missing or of another build, so inlined functions are not known, and counts of their lines may be \
                 too low; pass its directory with --debug-info",
            ),
            (
                all(|gaps| &gaps.sources),
                "changed since the build, so it is not quoted; --source-map can lead to the version that was compiled",
            ),
            (
                all(|gaps| &gaps.missing_sources),
                "not found, so left out of the tracefile; --source-map can lead to sources that have moved",
            ),
            (
                all(|gaps| &gaps.uncounted_sources),
                "the tracefile lacks the lines of routines that were left alone; `report --view coverage` has them",
            ),
        ];
        let mut warnings = Vec::new();
        for (paths, message) in kinds {
            let Some(first) = paths.first() else { continue };
            let others = if paths.len() == 1 { String::new() } else { format!(" and {} more", paths.len() - 1) };
            warnings.push(format!("{}{others}: {message}", first.display()));
        }
        warnings
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
