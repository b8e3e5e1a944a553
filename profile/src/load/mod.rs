//! Reads profile files, finds the binaries that wrote them, and sums them.
//!
//! Files are read twice. The `survey` learns which runs each has, `choice` picks one copy of each run, and the `loader`
//! adds up the counts.

mod binary;
mod choice;
mod loader;
pub mod merged;
mod objects;
pub mod pixie;
mod profiles;
mod shares;
mod since;
mod survey;
#[cfg(test)]
mod tests;
mod warnings;

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

pub use crate::file::{FileId, map_file};
use crate::image::is_debug_file_of;
use crate::model::Profile;
use crate::{Error, Result, SourceMap};
pub use binary::is_rewritten;
pub(crate) use binary::{Binary, any_binary};
use objects::Objects;
pub(crate) use objects::recorded_paths;
pub use profiles::ProfileKind;
pub(crate) use profiles::read_profile;
use since::Baseline;
pub use since::Snapshot;
use survey::Input;

/// How often loading starts, if running programs or merges keep replacing the files.
const ATTEMPTS: usize = 5;

/// What a profile has in common with the rewritten file that wrote it.
type Identity = [u8; 16];

/// What profiles are summed for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// The flow within routines. Contexts, which can take gigabytes, are left out where that is known without them.
    Flow,
    /// All counts.
    #[default]
    Counts,
    /// Also the traces, which take memory in proportion to the files.
    Traces,
    /// Only the totals of each object within each program.
    Programs,
    /// A [merged](merged::write) profile, and no more. Saved runs of earlier builds are kept.
    Merging,
}

/// The extension of profile files.
pub const EXTENSION: &str = "eelprof";

/// Which profiles to read.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Files, and directories that stand for their `*.eelprof`.
    pub profiles: Vec<PathBuf>,
    /// Rewritten files to use before those that the profiles name. Each must match some profile.
    pub binaries: Vec<PathBuf>,
    /// More of those, each with the path of the original that it goes by. They need not match any profile.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// The programs whose children had no copies, even where other processes had.
    pub tracers: Vec<PathBuf>,
    /// Only what the processes of the program with this name or path have counted.
    pub program: Option<PathBuf>,
    /// Only what has been counted since this was taken.
    pub since: Option<Snapshot>,
    /// What the profiles were at some time, in the place of what they are now.
    pub until: Option<Snapshot>,
    /// Only the profiles of the rewritten file with this name or path.
    pub object: Option<PathBuf>,
    /// Files with DWARF, each of which must match some binary, and directories in which to look for more.
    pub debug_info: Vec<PathBuf>,
    /// Where the source files are now.
    pub source_map: SourceMap,
    /// What is needed of the profiles.
    pub purpose: Purpose,
}

impl Sources {
    /// Sums the profiles, one file in memory at a time.
    pub fn load(&self) -> Result<Profile> {
        Ok(self.load_groups(&[&self.profiles], self.purpose)?.remove(0))
    }

    /// Whether the file at `path` is one of the profiles.
    pub fn includes(&self, path: &Path) -> bool {
        survey::include(&self.profiles, path)
    }

    /// Like [`Self::load`], but also takes [pixie's files](pixie), which are only good for reports.
    pub fn load_for_report(&self) -> Result<Profile> {
        if !self.profiles.iter().any(|path| pixie::is_pair(path)) {
            return self.load();
        }
        if self.since.is_some() || self.program.is_some() {
            return Err(Error::OnlyBlocks);
        }
        let mut profile = pixie::load(&self.profiles, &self.binaries)?;
        for object in &mut profile.objects {
            object.find_sources(&self.debug_info, &self.source_map);
        }
        Ok(profile)
    }

    /// Sums `baseline` and the profiles apart, in that order. Each given file has to match one of the two.
    pub fn load_beside(&self, baseline: &[PathBuf]) -> Result<[Profile; 2]> {
        let mut both = self.load_groups(&[baseline, &self.profiles], self.purpose)?;
        Ok([both.remove(0), both.remove(0)])
    }

    fn load_groups(&self, groups: &[&[PathBuf]], purpose: Purpose) -> Result<Vec<Profile>> {
        let mut profiles = Vec::new();
        let mut unclaimed = self.binaries.clone();
        for &group in groups {
            let (mut profile, left) = self.load_group(group, purpose)?;
            unclaimed.retain(|path| left.iter().any(|binary| binary.path == *path));
            for object in &mut profile.objects {
                object.find_sources(&self.debug_info, &self.source_map);
            }
            profiles.push(profile);
        }
        if let Some(path) = unclaimed.pop() {
            return Err(Error::WrongBinary(path));
        }
        for path in self.debug_info.iter().filter(|path| !path.is_dir()) {
            let file = map_file(path).map_err(|error| Error::Unreadable(path.clone(), error))?;
            let mut objects = profiles.iter().flat_map(|profile| &profile.objects);
            if !objects.any(|object| is_debug_file_of(&file, object.image.bytes())) {
                return Err(Error::WrongDebugInfo(path.clone()));
            }
        }
        Ok(profiles)
    }

    /// The sum, and the given binaries that no profile claimed.
    fn load_group(&self, sources: &[PathBuf], purpose: Purpose) -> Result<(Profile, Vec<Binary>)> {
        let mut attempt = 1;
        loop {
            match self.try_group(sources, purpose) {
                Err(Error::Changed(_)) if attempt < ATTEMPTS => attempt += 1,
                result => return result,
            }
        }
    }

    fn try_group(&self, sources: &[PathBuf], purpose: Purpose) -> Result<(Profile, Vec<Binary>)> {
        let mut given = self.binaries.iter().map(|path| Binary::open(path)).collect::<Result<Vec<_>>>()?;
        for (copy, original) in &self.copies {
            given.push(Binary { path: original.clone(), ..Binary::open(copy)? });
        }
        let objects = Objects::new(given, self.object.as_deref(), &self.debug_info);
        let (mut inputs, damage) = match &self.until {
            Some(Snapshot(inputs)) => (inputs.clone(), Vec::new()),
            None => survey::survey(sources)?,
        };
        if self.since.is_some() {
            inputs.iter_mut().try_for_each(since::hold)?;
        }
        if purpose != Purpose::Merging {
            choice::mark_earlier_builds(&mut inputs, |path, identity| objects.wants(path, identity));
        }
        choice::mark_repeats(&mut inputs, purpose);
        // A snapshot that the user names may well be the wrong one.
        let baseline = self
            .since
            .clone()
            .map(|snapshot| Baseline::pair(snapshot, &mut inputs, self.until.is_none()))
            .transpose()?;
        let (program, baseline) = (self.program.as_deref(), baseline.as_ref());
        let scope = loader::Scope { purpose, program, baseline, tracers: &self.tracers };
        loader::sum(&inputs, damage, objects, scope)
    }
}

/// The file `source`, or the profiles in that directory, with one for each run.
pub(crate) fn distinct_profiles(source: &Path) -> Result<Vec<PathBuf>> {
    let (mut inputs, _) = survey::survey(&[source.into()])?;
    choice::mark_repeats(&mut inputs, Purpose::Counts);
    let mut paths = Vec::new();
    for input in inputs {
        if input.is_merged || input.sums[0].is_counted(&input.path)? {
            paths.push(input.path);
        }
    }
    Ok(paths)
}

/// What a sum has, beside a file that it might replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// It lacks some of the file's counts.
    Less,
    /// It has the same runs, at the same stages.
    Same,
    /// It has all that the file has, and more.
    More,
}

/// Compares the runs of `profile` with those of the file at `path`.
pub fn compare_runs(profile: &Profile, path: &Path) -> Result<Comparison> {
    let mut stages = FxHashMap::default();
    for object in &profile.objects {
        stages.extend(object.runs.all().map(|run| ((object.map.identity, run.id), run.stage)));
    }
    let mut same = 0;
    for sum in Input::read(path)?.sums {
        for run in sum.runs {
            match stages.get(&(sum.identity, run.id)) {
                Some(&stage) if stage == run.stage => same += 1,
                Some(&stage) if stage > run.stage && run.is_live() => {}
                _ => return Ok(Comparison::Less),
            }
        }
    }
    Ok(if same == stages.len() { Comparison::Same } else { Comparison::More })
}
