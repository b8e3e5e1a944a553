//! A first look at the files: which runs each one has.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use eelrs_runtime::format::{Header, Profile};
use rustc_hash::FxHashMap;

use super::merged;
use super::profiles::{read_profile, read_runs};
use super::{EXTENSION, Identity};
use crate::file::FileId;
use crate::model::runs::Run;
use crate::{Error, Result};

/// A profile file, merged or not.
#[derive(Clone, Debug)]
pub(super) struct Input {
    pub path: PathBuf,
    pub is_merged: bool,
    /// It was found in a directory, rather than asked for by name.
    pub is_listed: bool,
    /// One for a process's profile, and one for each part of each member of a merged one, in their order.
    pub sums: Vec<Sum>,
    /// The bytes that it had, where they go on changing and one state of them is needed.
    pub held: Option<Arc<[u8]>>,
}

/// Counts that can only be taken or left as a whole.
#[derive(Clone, Debug)]
pub(super) struct Sum {
    pub identity: Identity,
    pub runs: Vec<Run>,
    /// If `run --save` wrote it, the path and the hash of the original.
    pub saved_build: Option<(PathBuf, [u8; 16])>,
    pub choice: Choice,
}

/// What becomes of a [`Sum`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Count,
    /// Other sums have all of its runs, at the same stage or a later one.
    Repeat,
    /// It is of a file that has been built and run again since.
    EarlierBuild,
    /// It has runs that no other sum brings, and also some that this file has brought.
    Overlaps(PathBuf),
    /// This file has other counts for one of its runs, though both are final.
    Contradicts(PathBuf),
}

/// The files that `sources` stand for, in order of their names, with every sum to be counted. What is wrong with
/// the files of a directory comes second.
pub(super) fn survey(sources: &[PathBuf]) -> Result<(Vec<Input>, Vec<Error>)> {
    let (mut inputs, mut damage) = (Vec::new(), Vec::new());
    for source in sources {
        if !source.is_dir() {
            inputs.push(Input::read(source)?);
            continue;
        }
        for path in profiles_in(source)? {
            // A running process moves its profile.
            match Input::read(&path) {
                Err(Error::Unreadable(..)) if path.symlink_metadata().is_err_and(|it| is_absence(&it)) => {}
                Err(error) if error.is_damage() => damage.push(error),
                input => inputs.push(Input { is_listed: true, ..input? }),
            }
        }
    }
    remove_damaged_copies(&mut inputs, &mut damage);
    if inputs.is_empty()
        && let Some(source) = sources.first()
    {
        return Err(damage.into_iter().next().unwrap_or_else(|| Error::NoProfiles(source.clone())));
    }
    inputs.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((inputs, damage))
}

/// Only one file of each run will be counted, and a damaged one must not be that.
fn remove_damaged_copies(inputs: &mut Vec<Input>, damage: &mut Vec<Error>) {
    let mut copies: FxHashMap<_, u32> = FxHashMap::default();
    for sum in inputs.iter().flat_map(|input| &input.sums) {
        for run in &sum.runs {
            *copies.entry((sum.identity, run.id)).or_default() += 1;
        }
    }
    inputs.retain(|Input { path, is_merged, is_listed, sums, .. }| {
        if *is_merged || !is_listed || copies[&(sums[0].identity, sums[0].runs[0].id)] == 1 {
            return true;
        }
        let Ok(bytes) = read_profile(path) else { return true };
        let read = Profile::parse(&bytes).and_then(|file| file.entries().try_for_each(|entry| entry.map(drop)));
        read.map_err(|fault| damage.push(Error::BadProfile(path.clone(), fault))).is_ok()
    });
}

fn is_absence(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::NotFound
}

/// Whether `sources` name the file at `path`, or a directory that stands for it.
pub(super) fn include(sources: &[PathBuf], path: &Path) -> bool {
    let Some(file) = FileId::of(path) else { return false };
    let is_it = |other: &PathBuf| FileId::of(other) == Some(file);
    sources.iter().any(|source| is_it(source) || profiles_in(source).is_ok_and(|all| all.iter().any(is_it)))
}

fn profiles_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |error| Error::Unreadable(directory.into(), error);
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        if path.extension() == Some(OsStr::new(EXTENSION)) {
            paths.push(path);
        }
    }
    paths.sort();
    if paths.is_empty() { Err(Error::NoProfiles(directory.into())) } else { Ok(paths) }
}

impl Sum {
    /// Whether it is to be added. Fails if neither that nor leaving it out would be right. `path` is its file.
    pub fn is_counted(&self, path: &Path) -> Result<bool> {
        match &self.choice {
            Choice::Count => Ok(true),
            Choice::Repeat | Choice::EarlierBuild => Ok(false),
            Choice::Overlaps(other) => Err(Error::Overlap(path.into(), other.clone())),
            Choice::Contradicts(other) => Err(Error::Contradiction(path.into(), other.clone())),
        }
    }
}

impl Input {
    /// All its bytes.
    pub fn contents(&self) -> Result<Cow<'_, [u8]>> {
        if let Some(held) = &self.held {
            return Ok(Cow::Borrowed(held));
        }
        match read_profile(&self.path) {
            Ok(bytes) => Ok(bytes.into()),
            Err(error) if is_absence(&error) => Err(Error::Changed(self.path.clone())),
            Err(error) => Err(Error::Unreadable(self.path.clone(), error)),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_runs(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let Some(rest) = bytes.strip_prefix(&merged::MAGIC) else {
            let header = Header::parse(&bytes).map_err(|error| Error::BadProfile(path.into(), error))?;
            let runs = vec![Run::announced_by(&header)];
            let sum = Sum { identity: header.identity, runs, saved_build: None, choice: Choice::Count };
            return Ok(Self { path: path.into(), is_merged: false, is_listed: false, sums: vec![sum], held: None });
        };
        let bad = |fault| Error::BadMerged(path.into(), fault);
        let mut sums = Vec::new();
        for member in merged::members(rest).map_err(bad)? {
            let identity = member.identity().map_err(bad)?;
            let saved_build = member.saved_build.map(|hash| (member.path().to_owned(), hash));
            for part in member.parts {
                sums.push(Sum { identity, runs: part.runs, saved_build: saved_build.clone(), choice: Choice::Count });
            }
        }
        Ok(Self { path: path.into(), is_merged: true, is_listed: false, sums, held: None })
    }
}
