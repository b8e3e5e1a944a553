//! Opens the files that eelrs reads, and remembers them, so that no [`output`] takes the place of one.

pub mod output;

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::Mmap;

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

/// Maps a regular file into memory. Anything else is refused unopened, since it could block or never end.
pub fn map_file(path: &Path) -> io::Result<Mmap> {
    let file = open_input(path)?;
    // SAFETY: as in any linker or debugger, it is up to the user not to change an input while it is being read.
    unsafe { Mmap::map(&file) }
}

/// Protects the file at `path` as if it had been read, since a result is about it.
pub(crate) fn note_subject(path: &Path) {
    opened().extend(FileId::of(path));
}

pub(crate) fn open_input(path: &Path) -> io::Result<File> {
    let file = open_regular(path)?;
    let id = FileId::from(&file.metadata()?);
    opened().insert(id);
    Ok(file)
}

/// That does not count as [reading](FileId::was_read) it.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    match fs::metadata(path)? {
        metadata if metadata.is_file() => File::open(path),
        metadata if metadata.is_dir() => Err(io::Error::other("is a directory")),
        _ => Err(io::Error::other("not a regular file")),
    }
}
