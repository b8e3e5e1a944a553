//! A temporary home for a rewritten program and its profiles.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow};
use eelrs_profile::load::{EXTENSION, Sources};
use eelrs_profile::model::Profile;
use eelrs_profile::output::replace_file;

use super::loader::{self, Library, Loader};

/// The directory of the rewritten libraries.
const LIBRARIES: &str = "libraries";
/// The one that stands for `/` around the copy of the program.
const ROOT: &str = "root";

/// A directory for the profiles of one command.
pub struct Profiles {
    directory: tempfile::TempDir,
    /// What it lies in.
    shelter: tempfile::TempDir,
    /// The user's link to it.
    link: Option<PathBuf>,
}

impl Profiles {
    pub fn new(link: Option<&Path>) -> Result<Self> {
        let shelter = temporary_directory()?;
        let directory = tempfile::Builder::new().prefix("").rand_bytes(20).tempdir_in(&shelter)?;
        // Root's processes may become any user. Only they know the name, and nobody can list it.
        if rustix::process::geteuid().is_root() {
            fs::set_permissions(&shelter, fs::Permissions::from_mode(0o711))?;
            fs::set_permissions(&directory, fs::Permissions::from_mode(0o1733))?;
        }
        let mut profiles = Self { directory, shelter, link: None };
        if let Some(link) = link {
            symlink(profiles.path(), link).with_context(|| format!("{}: cannot make this link", link.display()))?;
            profiles.link = Some(link.into());
        }
        Ok(profiles)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// A name beside them, which goes when they do.
    pub fn path_for_samples(&self) -> PathBuf {
        self.shelter.path().join("perf.data")
    }

    pub fn is_empty(&self) -> bool {
        let mut entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        !entries.any(|entry| entry.path().extension().is_some_and(|extension| extension == EXTENSION))
    }
}

impl Drop for Profiles {
    fn drop(&mut self) {
        if let Some(link) = self.link.as_ref().filter(|link| fs::read_link(link).is_ok_and(|to| to == self.path())) {
            let _ = fs::remove_file(link);
        }
    }
}

/// Its path is the one that the kernel gives, and holds wherever the program goes.
fn temporary_directory() -> Result<tempfile::TempDir> {
    let made =
        fs::canonicalize(env::temp_dir()).and_then(|home| tempfile::Builder::new().prefix("eelrs-").tempdir_in(home));
    made.context("cannot make a temporary directory; set TMPDIR")
}

pub struct Workspace {
    directory: tempfile::TempDir,
    /// The original, with no link in its path.
    original: PathBuf,
    /// Its copy, which has the same name and the same neighbours.
    pub binary: PathBuf,
    /// Each library that has a copy here, and the path of that.
    libraries: Vec<(Library, PathBuf)>,
}

impl Workspace {
    pub fn new(original: &Path) -> Result<Self> {
        let directory = temporary_directory()?;
        let original = fs::canonicalize(original)?;
        let binary = mirror(&original, &directory.path().join(ROOT))?;
        Ok(Self { directory, original, binary, libraries: Vec::new() })
    }

    /// A path that nothing has yet.
    pub fn spare(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns the path at which the copy of `library` is to be written.
    pub fn add_library(&mut self, library: &Library) -> io::Result<PathBuf> {
        let home = self.spare(LIBRARIES);
        fs::create_dir_all(&home)?;
        let copy = home.join(library.file_name());
        self.libraries.push((library.clone(), copy.clone()));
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
        bypassed.map(|(original, _)| original.path.as_path())
    }

    /// The original's debug file may be beside it.
    pub fn sources(&self) -> Sources {
        let (binaries, home) = (vec![self.binary.clone()], self.original.parent().map(Path::to_owned));
        Sources { binaries, debug_info: home.into_iter().collect(), ..Sources::default() }
    }

    /// Gives all files the paths of their originals, which outlast the workspace.
    pub fn name_originals(&self, profile: &mut Profile) {
        let original = |path: &Path| {
            let library = self.libraries.iter().find(|(_, copy)| copy == path).map(|(library, _)| library.clone());
            let neighbour = path.strip_prefix(self.spare(ROOT)).ok().map(|path| Path::new("/").join(path));
            library.or(neighbour.map(|path| Library { name: path.clone(), path })).map(|it| it.lasting_path())
        };
        let mut unseen = profile.unseen();
        for file in &mut unseen {
            file.path = original(&file.path).unwrap_or(file.path.clone());
        }
        profile.set_unseen(unseen);
        profile.name_originals(original);
    }

    /// Moves what the program has made around its copy to where the original would have made it. Returns each file that
    /// could not be moved, and why. The workspace then stays.
    pub fn rescue_files(&mut self) -> Vec<(PathBuf, io::Error)> {
        let (mut real, mut copy, mut moves) = (PathBuf::from("/"), self.spare(ROOT), VecDeque::new());
        for next in self.original.iter().skip(1) {
            for entry in fs::read_dir(&copy).into_iter().flatten().flatten().filter(|entry| entry.file_name() != next) {
                let (made, place) = (entry.path(), real.join(entry.file_name()));
                // A link to a neighbour is ours. Under another name, it stands for a file that the program has renamed.
                let neighbour = fs::read_link(&made).ok().filter(|to| to.parent() == Some(&real));
                match neighbour {
                    Some(neighbour) if neighbour == place => {}
                    Some(neighbour) if !copy.join(neighbour.file_name().unwrap_or_default()).is_symlink() => {
                        moves.push_front((neighbour, place));
                    }
                    _ => moves.push_back((made, place)),
                }
            }
            real.push(next);
            copy.push(next);
        }
        let mut stranded = Vec::new();
        for (from, to) in moves {
            stranded.extend(fs::rename(&from, &to).or_else(|_| copy_tree(&from, &to)).err().map(|error| (from, error)));
        }
        self.directory.disable_cleanup(!stranded.is_empty());
        stranded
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

/// For another file system.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let status = from.symlink_metadata()?;
    if status.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
        fs::set_permissions(to, status.permissions())
    } else if status.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if status.is_file() {
        replace_file(to, Some(&status), |mut file| io::copy(&mut fs::File::open(from)?, &mut file).map(drop))?
    } else {
        // A socket or a pipe holds nothing.
        Ok(())
    }
}
