//! Reads profile files, finds the binaries that wrote them, and sums them.

mod binary;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eelrs_runtime::format::{self, Header};
use memmap2::Mmap;
use rustc_hash::FxHashSet;

use crate::model::{Object, Profile};
use crate::{Error, Result};
use binary::Binary;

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
}

impl Sources {
    /// Sums the profiles, one file in memory at a time.
    pub fn load(&self) -> Result<Profile> {
        let mut loader = Loader {
            wanted: self.object.as_deref(),
            given: self.binaries.iter().map(|path| Binary::open(path)).collect::<Result<_>>()?,
            ..Loader::default()
        };
        for source in &self.profiles {
            for file in profile_files(source)? {
                loader.add(&file)?;
            }
        }
        loader.finish()
    }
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

/// Copies rather than maps, because a running process may still be counting in the file.
fn read_profile(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (open_regular(path)?, Vec::new());
    file.by_ref().take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
    if bytes == format::MAGIC {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn profile_files(source: &Path) -> Result<Vec<PathBuf>> {
    if !source.is_dir() {
        return Ok(vec![source.into()]);
    }
    let listing = fs::read_dir(source).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listing.map_err(|error| Error::Unreadable(source.into(), error))?;
    files.retain(|file| file.extension() == Some(OsStr::new(EXTENSION)));
    files.sort();
    if files.is_empty() { Err(Error::NoProfiles(source.into())) } else { Ok(files) }
}

#[derive(Default)]
struct Loader<'a> {
    wanted: Option<&'a Path>,
    /// The binaries that the user named, until a profile claims them.
    given: Vec<Binary>,
    objects: Vec<Object>,
    /// The binaries that are not `wanted`, and their identities.
    passed_over: Vec<PathBuf>,
    unwanted: FxHashSet<[u8; 16]>,
    folded: Vec<PathBuf>,
    incomplete: Vec<PathBuf>,
    with_strays: Vec<PathBuf>,
}

impl Loader<'_> {
    fn add(&mut self, path: &Path) -> Result<()> {
        let bad_profile = |error| Error::BadProfile(path.into(), error);
        let bytes = read_profile(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let file = format::Profile::parse(&bytes).map_err(bad_profile)?;
        let Some(object) = self.object_of(path, &file)? else { return Ok(()) };

        let mut fault = None;
        let entries = file.entries().map_while(|entry| entry.map_err(|error| fault = Some(error)).ok());
        let strays = self.objects[object].add_process(entries);
        fault.map_or(Ok(()), |error| Err(bad_profile(error)))?;

        let flags = file.header().flags;
        self.folded.extend((flags & Header::CONTEXTS_FOLDED != 0).then(|| path.into()));
        self.incomplete.extend((flags & Header::COUNTS_MISSING != 0).then(|| path.into()));
        self.with_strays.extend((strays > 0).then(|| path.into()));
        Ok(())
    }

    /// The index of the object that wrote `file`, or `None` if that is not the wanted one.
    fn object_of(&mut self, path: &Path, file: &format::Profile<'_>) -> Result<Option<usize>> {
        let identity = file.header().identity;
        let known = self.objects.iter().position(|object| object.map.identity == identity);
        if known.is_some() || self.unwanted.contains(&identity) {
            return Ok(known);
        }
        let recorded: Vec<_> = file.binary_paths().map(|path| Path::new(OsStr::from_bytes(path))).collect();
        let recorded_is_wanted = self.wanted.is_none_or(|wanted| recorded.iter().any(|path| is_named(path, wanted)));
        match self.find_binary(path, identity, &recorded) {
            Ok(binary) if recorded_is_wanted || self.wanted.is_some_and(|wanted| is_named(&binary.path, wanted)) => {
                self.objects.push(binary.into_object()?);
                return Ok(Some(self.objects.len() - 1));
            }
            Err(error) if recorded_is_wanted => return Err(error),
            Ok(binary) => self.passed_over.push(binary.path),
            Err(_) => self.passed_over.extend(recorded.first().map(PathBuf::from)),
        }
        self.unwanted.insert(identity);
        Ok(None)
    }

    fn find_binary(&mut self, profile: &Path, identity: [u8; 16], recorded: &[&Path]) -> Result<Binary> {
        let claimed = self.given.extract_if(.., |binary| binary.identity == identity).last();
        claimed.map_or_else(|| Binary::find(profile, identity, recorded), Ok).map_err(|cause| {
            let mismatch = self.given.first().map(|binary| format!("{} does not match it", binary.path.display()));
            Error::NoBinary { profile: profile.into(), cause: mismatch.unwrap_or(cause) }
        })
    }

    fn finish(mut self) -> Result<Profile> {
        if let Some(binary) = self.given.pop() {
            return Err(Error::WrongBinary(binary.path));
        }
        if let Some(wanted) = self.wanted.filter(|_| self.objects.is_empty()) {
            let known: Vec<_> = self.passed_over.iter().map(|path| path.to_string_lossy()).collect();
            return Err(Error::UnknownObject { wanted: wanted.display().to_string(), known: known.join(", ") });
        }
        let warnings = [
            warning(&self.folded, "the context tree was full, so later contexts are under [folded]"),
            warning(&self.incomplete, "the process ran out of memory or disk space, so some counts are missing"),
            warning(&self.with_strays, "some counts belong to no path or routine of the binary, and are left out"),
        ];
        Ok(Profile { objects: self.objects, warnings: warnings.into_iter().flatten().collect() })
    }
}

fn is_named(binary: &Path, wanted: &Path) -> bool {
    binary.ends_with(wanted) || fs::canonicalize(wanted).is_ok_and(|wanted| wanted == binary)
}

/// One line, however many files it is about.
fn warning(files: &[PathBuf], message: &str) -> Option<String> {
    let (first, others) = files.split_first()?;
    let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Some(format!("{}{others}: {message}", first.display()))
}
