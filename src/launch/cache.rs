//! The user's cache of rewritten files.
//!
//! | path | holds |
//! |---|---|
//! | `entries/KEY.json` | an [`Entry`]; its time is that of the last use |
//! | `entries/KEY.elf` | the rewritten file, if there is one |
//! | `runs/NAME/` | a running command's own links to those, so that nothing is taken from under it |
//!
//! Files get their names only when they are whole, and the same key always gives the same bytes, so no writer needs a lock.
//! Nothing is synced either: a copy is used only if it still has the hash that its entry states.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use anyhow::{Context, Result, bail};
use eelrs_profile::load::map_file;
use eelrs_profile::output::replace_file;
use rustix::fs::StatVfsMountFlags;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// What became of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// It was rewritten, and the copy has this hash.
    Copy(String),
    /// It cannot be, for this reason.
    Refused(String),
    /// It is a dynamic loader, which opens files with the system calls at these addresses, and makes others at those.
    Loader { opens: Vec<u64>, others: Vec<u64> },
}

/// The name of an entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(String);

pub struct Cache {
    pub path: PathBuf,
    /// In bytes.
    pub bound: u64,
}

/// How much a cache holds.
#[derive(Default)]
pub struct Usage {
    pub entries: u64,
    pub bytes: u64,
}

/// One running command's directory in a cache.
pub struct Lease {
    directory: TempDir,
    _lock: File,
}

impl Key {
    /// For what this build of eelrs makes of `contents` by a `recipe`.
    pub fn new(contents: &[u8], recipe: &str) -> io::Result<Self> {
        // Builds between two releases have the same version.
        let own = fs::metadata("/proc/self/exe")?;
        let mut hash = Xxh3::new();
        hash.update(format!("{} {} {:?} {recipe}\0", env!("CARGO_PKG_VERSION"), own.len(), own.modified()?).as_bytes());
        hash.update(contents);
        Ok(Self(format!("{:032x}", hash.digest128())))
    }
}

/// The entry for the rewritten file at `path`.
pub fn entry_of_copy(path: &Path) -> io::Result<Entry> {
    Ok(Entry::Copy(format!("{:032x}", xxh3_128(&map_file(path)?))))
}

impl Cache {
    /// Where the user's is. It need not exist.
    pub fn of_user(bound: u64) -> Result<Self> {
        let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = absolute("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Ok(Self { path: home.context("there is no home for the cache; set XDG_CACHE_HOME")?.join("eelrs"), bound })
    }

    /// Makes the cache if it is missing, and a directory in it for one command.
    pub fn lease(&self) -> Result<Lease> {
        let lease = self.make_private().and_then(|()| {
            // `sweep` must not find it before it is locked.
            let runs = File::open(self.path.join("runs"))?;
            runs.lock_shared()?;
            let directory = tempfile::Builder::new().prefix("").tempdir_in(self.path.join("runs"))?;
            let lock = File::open(directory.path())?;
            lock.lock_shared()?;
            Ok(Lease { directory, _lock: lock })
        });
        lease.with_context(|| format!("cannot keep a cache in {}; set XDG_CACHE_HOME", self.path.display()))
    }

    /// Whoever can write here chooses the code that the user runs.
    fn make_private(&self) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        if fs::metadata(&self.path)?.uid() != rustix::process::geteuid().as_raw() {
            bail!("it belongs to another user");
        }
        if rustix::fs::statvfs(&self.path)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            bail!("its file system forbids programs");
        }
        let was_open = fs::metadata(&self.path)?.mode() & 0o022 != 0;
        fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700))?;
        for part in ["entries", "runs"].map(|name| self.path.join(name)) {
            if was_open && part.symlink_metadata().is_ok() {
                fs::remove_dir_all(&part)?;
            }
            DirBuilder::new().recursive(true).mode(0o700).create(part)?;
        }
        Ok(())
    }

    fn file(&self, Key(key): &Key, extension: &str) -> PathBuf {
        self.path.join("entries").join(key).with_extension(extension)
    }

    /// The entry of `key`, if it is there and sound. Its rewritten file then also has the name `copy`.
    pub fn fetch(&self, key: &Key, copy: &Path) -> Option<Entry> {
        let file = File::open(self.file(key, "json")).ok()?;
        let entry = serde_json::from_reader(io::BufReader::new(&file)).ok()?;
        if matches!(entry, Entry::Copy(_)) {
            link_or_copy(&self.file(key, "elf"), copy).ok()?;
            if entry_of_copy(copy).ok()? != entry {
                let _ = fs::remove_file(copy);
                let _ = fs::remove_file(self.file(key, "elf"));
                return None;
            }
        }
        let _ = file.set_modified(SystemTime::now());
        Some(entry)
    }

    /// Adds an entry, whose rewritten file is at `copy`.
    pub fn store(&self, key: &Key, entry: &Entry, copy: &Path) -> io::Result<()> {
        if matches!(entry, Entry::Copy(_)) {
            match link_or_copy(copy, &self.file(key, "elf")) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(replace_file(&self.file(key, "json"), None, |file| serde_json::to_writer(file, entry))??)
    }

    /// Removes what killed commands have left, and the entries that have been unused for longest, down to `bytes`.
    /// Returns what was removed of those.
    pub fn trim(&self, bytes: u64) -> io::Result<Usage> {
        self.sweep()?;
        let (mut removed, mut kept) = (Usage::default(), 0);
        for (_, size, files) in self.entries()?.into_iter().rev() {
            kept += size;
            if kept > bytes {
                for file in files {
                    unless_absent(fs::remove_file(file))?;
                }
                removed.entries += 1;
                removed.bytes += size;
            }
        }
        Ok(removed)
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let entries = self.entries()?;
        Ok(Usage { entries: entries.len() as u64, bytes: entries.iter().map(|entry| entry.1).sum() })
    }

    /// The last use, the size and the files of each entry, oldest first.
    fn entries(&self) -> io::Result<Vec<(SystemTime, u64, Vec<PathBuf>)>> {
        let mut files = list(&self.path.join("entries"))?;
        files.sort();
        let mut entries = Vec::new();
        for files in files.chunk_by(|a, b| a.file_stem() == b.file_stem()) {
            let all: Vec<_> = files.iter().filter_map(|file| file.symlink_metadata().ok()).collect();
            let used = all.iter().filter_map(|file| file.modified().ok()).max().unwrap_or(SystemTime::UNIX_EPOCH);
            entries.push((used, all.iter().map(|file| file.len().max(file.blksize())).sum(), files.to_vec()));
        }
        entries.sort();
        Ok(entries)
    }

    fn sweep(&self) -> io::Result<()> {
        let Some(runs) = unless_absent(File::open(self.path.join("runs")))? else { return Ok(()) };
        runs.lock()?;
        for run in list(&self.path.join("runs"))? {
            if File::open(&run).is_ok_and(|directory| directory.try_lock().is_ok()) {
                unless_absent(fs::remove_dir_all(run))?;
            }
        }
        Ok(())
    }
}

impl Lease {
    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    unless_absent(fs::read_dir(directory))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Not every file system has hard links.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|error| match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound => Err(error),
        _ => replace_file(to, None, |mut file| io::copy(&mut File::open(from)?, &mut file).map(drop))?,
    })
}
