//! Opens the files that eelrs reads, and remembers them, so that no output takes the place of one.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use eelrs_runtime::format::{self, Header};
use memmap2::Mmap;

use crate::merged;

/// Debug files and sources are opened deep within reports, and only where needed, so no caller could list them.
static OPENED: Mutex<BTreeSet<FileId>> = Mutex::new(BTreeSet::new());

/// A file, by whichever name or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

impl FileId {
    /// The file that `path` leads to, if any.
    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::from)
    }

    /// Whether this process has opened it as an input.
    pub fn was_read(self) -> bool {
        opened().contains(&self)
    }
}

fn opened() -> MutexGuard<'static, BTreeSet<FileId>> {
    OPENED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The two kinds of file that hold counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileKind {
    /// A process wrote it.
    OfProcess,
    /// It is a [merged] one.
    Merged,
}

impl ProfileKind {
    /// What the file at `path` is by its first bytes, if it is a profile. That does not count as reading it.
    pub fn of_file(path: &Path) -> Option<Self> {
        let mut magic = [0; format::MAGIC.len()];
        open_regular(path).ok()?.read_exact(&mut magic).ok()?;
        Self::of(&magic)
    }

    fn of(bytes: &[u8]) -> Option<Self> {
        match *bytes.first_chunk()? {
            format::MAGIC => Some(Self::OfProcess),
            merged::MAGIC => Some(Self::Merged),
            _ => None,
        }
    }
}

/// Maps a regular file into memory. Anything else is refused unopened, since it could block or never end.
pub fn map_file(path: &Path) -> io::Result<Mmap> {
    let file = open_input(path)?;
    // SAFETY: as in any linker or debugger, it is up to the user not to change an input while it is being read.
    unsafe { Mmap::map(&file) }
}

/// Copies rather than maps, because a running process may still be counting in the file.
pub(crate) fn read_profile(path: &Path) -> io::Result<Vec<u8>> {
    read_whole_if(open_input(path)?, |kind| kind.is_some())
}

/// As much as tells which runs a file has: the header of a process's profile, or all of a merged one.
///
/// That does not count as reading it.
pub(super) fn read_runs(path: &Path) -> io::Result<Vec<u8>> {
    read_whole_if(open_regular(path)?, |kind| kind == Some(ProfileKind::Merged))
}

fn read_whole_if(mut file: File, is_wanted: impl Fn(Option<ProfileKind>) -> bool) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(Header::SIZE);
    file.by_ref().take(Header::SIZE as u64).read_to_end(&mut bytes)?;
    if is_wanted(ProfileKind::of(&bytes)) {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn open_input(path: &Path) -> io::Result<File> {
    let file = open_regular(path)?;
    let id = FileId::from(&file.metadata()?);
    opened().insert(id);
    Ok(file)
}

fn open_regular(path: &Path) -> io::Result<File> {
    match fs::metadata(path)? {
        metadata if metadata.is_file() => File::open(path),
        metadata if metadata.is_dir() => Err(io::Error::other("is a directory")),
        _ => Err(io::Error::other("not a regular file")),
    }
}
