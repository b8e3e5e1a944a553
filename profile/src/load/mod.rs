//! Reads profile files, finds the binaries that wrote them, and sums them.

mod binary;
mod loader;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::model::Profile;
use crate::original::is_debug_file_of;
use crate::{Error, Result, SourceMap, pixie};
pub(crate) use binary::{Binary, any_binary};
use loader::Loader;
pub(crate) use loader::{read_profile, recorded_paths};

/// The extension of profile files.
pub const EXTENSION: &str = "eelprof";

/// Which profiles to read.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Files, and directories that stand for their `*.eelprof`.
    pub profiles: Vec<PathBuf>,
    /// Rewritten files to use before those that the profiles name. Each must match some profile.
    pub binaries: Vec<PathBuf>,
    /// Only the profiles of the rewritten file with this name or path.
    pub object: Option<PathBuf>,
    /// Files with DWARF, each of which must match some binary, and directories in which to look for more.
    pub debug_info: Vec<PathBuf>,
    /// Where the source files are now.
    pub source_map: SourceMap,
    /// Keep the traces, which take memory in proportion to the files, even if there is more to tell.
    pub traces: bool,
}

impl Sources {
    /// Sums the profiles, one file in memory at a time.
    pub fn load(&self) -> Result<Profile> {
        Ok(self.load_groups(&[&self.profiles])?.remove(0))
    }

    /// Like [`Self::load`], but also takes [pixie's files](crate::pixie), which are only good for reports.
    pub fn load_for_report(&self) -> Result<Profile> {
        if !self.profiles.iter().any(|path| pixie::is_pair(path)) {
            return self.load();
        }
        let mut profile = pixie::load(&self.profiles, &self.binaries)?;
        profile.objects.iter_mut().for_each(|object| object.find_sources(&self.debug_info, &self.source_map));
        Ok(profile)
    }

    /// Sums `baseline` and the profiles apart, in that order. Each given file has to match one of the two.
    pub fn load_beside(&self, baseline: &[PathBuf]) -> Result<[Profile; 2]> {
        let mut both = self.load_groups(&[baseline, &self.profiles])?;
        Ok([both.remove(0), both.remove(0)])
    }

    fn load_groups(&self, groups: &[&[PathBuf]]) -> Result<Vec<Profile>> {
        let (mut profiles, mut unclaimed) = (Vec::new(), self.binaries.clone());
        for &group in groups {
            let given = self.binaries.iter().map(|path| Binary::open(path)).collect::<Result<_>>()?;
            let mut loader = Loader::new(given, self.object.as_deref(), self.traces);
            group.iter().try_for_each(|source| for_each_profile(source, |path| loader.add(path)))?;
            let (mut profile, left) = loader.finish()?;
            unclaimed.retain(|path| left.iter().any(|binary| binary.path == *path));
            profile.objects.iter_mut().for_each(|object| object.find_sources(&self.debug_info, &self.source_map));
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
}

/// Visits a file, or the profiles in a directory.
pub(crate) fn for_each_profile(source: &Path, mut visit: impl FnMut(&Path) -> Result<()>) -> Result<()> {
    if !source.is_dir() {
        return visit(source);
    }
    let unreadable = |error| Error::Unreadable(source.into(), error);
    let mut is_empty = true;
    for entry in fs::read_dir(source).map_err(unreadable)? {
        let file = entry.map_err(unreadable)?.path();
        if file.extension() == Some(OsStr::new(EXTENSION)) {
            visit(&file)?;
            is_empty = false;
        }
    }
    if is_empty { Err(Error::NoProfiles(source.into())) } else { Ok(()) }
}

/// Maps a regular file into memory. Anything else is refused unopened, since it could block or never end.
pub fn map_file(path: &Path) -> io::Result<Mmap> {
    let file = open_regular(path)?;
    // SAFETY: as in any linker or debugger, it is up to the user not to change an input while it is being read.
    unsafe { Mmap::map(&file) }
}

fn open_regular(path: &Path) -> io::Result<File> {
    match fs::metadata(path)? {
        metadata if metadata.is_file() => File::open(path),
        metadata if metadata.is_dir() => Err(io::Error::other("is a directory")),
        _ => Err(io::Error::other("not a regular file")),
    }
}
