//! A temporary home for a rewritten program and its profiles.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, anyhow};
use eelrs_profile::load::Sources;
use eelrs_profile::model::Profile;

use super::loader::{self, Library, Loader};

/// The directory of the rewritten libraries.
const LIBRARIES: &str = "libraries";

pub struct Workspace {
    directory: tempfile::TempDir,
    /// The original, with no link in its path.
    original: PathBuf,
    /// Its copy, which has the same name and the same neighbours.
    pub binary: PathBuf,
    pub profiles: PathBuf,
    /// The path of each library that has a copy here, and that of the copy.
    libraries: Vec<(PathBuf, PathBuf)>,
}

impl Workspace {
    pub fn new(original: &Path) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("eelrs-").tempdir()?;
        let original = fs::canonicalize(original)?;
        // The program may change its directory.
        let home = std::path::absolute(directory.path())?;
        let binary = mirror(&original, &home.join("root"))?;
        let profiles = home.join("profiles");
        fs::create_dir(&profiles)?;
        Ok(Self { directory, original, binary, profiles, libraries: Vec::new() })
    }

    /// A path that nothing has yet.
    pub fn spare(&self, name: &str) -> PathBuf {
        self.profiles.with_file_name(name)
    }

    /// Returns the path at which the copy of `library` is to be written.
    pub fn add_library(&mut self, library: &Library) -> io::Result<PathBuf> {
        let home = self.spare(LIBRARIES);
        fs::create_dir_all(&home)?;
        let copy = home.join(library.file_name());
        self.libraries.push((library.path.clone(), copy.clone()));
        Ok(copy)
    }

    /// The search path that leads to the copies, and what the program loads with it. The original loads `linked`.
    pub fn search_path(&self, loader: &Loader, linked: &[Library]) -> Result<(OsString, Vec<Library>)> {
        let home = self.spare(LIBRARIES);
        let search_path = loader::search_path(&home, std::iter::empty())?;
        if let Ok(loaded) = loader.list(&self.binary, Some(&search_path)) {
            return Ok((search_path, loaded));
        }
        // The copies have another `$ORIGIN`, so they need to be told where the other libraries are.
        let search_path = loader::search_path(&home, linked.iter().filter_map(|it| it.path.parent()))?;
        let loaded = loader.list(&self.binary, Some(&search_path))?;
        Ok((search_path, loaded))
    }

    /// The libraries whose copies are not among those that are `loaded`.
    pub fn bypassed_libraries(&self, loaded: &[Library]) -> impl Iterator<Item = &Path> {
        let bypassed = self.libraries.iter().filter(|(_, copy)| !loaded.iter().any(|library| library.path == *copy));
        bypassed.map(|(original, _)| original.as_path())
    }

    pub fn has_profiles(&self) -> bool {
        fs::read_dir(&self.profiles).is_ok_and(|mut entries| entries.next().is_some())
    }

    /// The original's debug file may be beside it.
    pub fn sources(&self) -> Sources {
        let home = self.original.parent().map(Path::to_owned);
        let profiles = vec![self.profiles.clone()];
        let binaries = vec![self.binary.clone()];
        Sources { profiles, binaries, debug_info: home.into_iter().collect(), ..Sources::default() }
    }

    /// Gives the objects the paths of their originals, which outlast the workspace.
    pub fn name_originals(&self, profile: &mut Profile) {
        let mut originals = HashMap::from([(&self.binary, self.original.clone())]);
        for (library, copy) in &self.libraries {
            // The loader's name for it may lead through `$ORIGIN/..`, and is a link to the file by its soname.
            let directory = library.parent().and_then(|directory| fs::canonicalize(directory).ok());
            originals.insert(copy, directory.unwrap_or_default().join(library.file_name().unwrap_or_default()));
        }
        for object in &mut profile.objects {
            if let Some(original) = originals.get(&object.path) {
                object.path.clone_from(original);
            }
        }
    }

    pub fn explain_failed_start(&self, original: &Path, error: &io::Error) -> anyhow::Error {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => "; if that file system forbids programs, set TMPDIR",
            io::ErrorKind::NotFound => "; its dynamic loader is missing, so install that or link statically",
            _ => "",
        };
        anyhow!("{}: cannot run its copy in {}: {error}{hint}", original.display(), self.directory.path().display())
    }
}

/// Makes the directories that lead to `file` under `root`, with links to everything else in them, and returns the place
/// that is left for the file. From there `$ORIGIN` and `/proc/self/exe` lead to all that they did.
fn mirror(file: &Path, root: &Path) -> io::Result<PathBuf> {
    let (mut real, mut copy) = (PathBuf::from("/"), root.to_owned());
    for next in file.iter().skip(1) {
        fs::create_dir(&copy)?;
        for entry in fs::read_dir(&real).into_iter().flatten().flatten().filter(|entry| entry.file_name() != next) {
            symlink(entry.path(), copy.join(entry.file_name()))?;
        }
        real.push(next);
        copy.push(next);
    }
    Ok(copy)
}
