//! Sums profile files one at a time, in memory that does not grow with their number, and whatever their order.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eelrs_runtime::format::{self, Header};
use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::open_regular;
use crate::map::ProgramMap;
use crate::merged::{self, Fault, Member};
use crate::model::{Object, Profile, add};
use crate::original::Image;
use crate::{Error, Result};

/// A header flag that only merged profiles have: some counts had no place in the map.
const STRAYS: u32 = 1 << 31;
const WARNINGS: [(u32, &str); 3] = [
    (Header::CONTEXTS_FOLDED, "the context tree was full, so later contexts are under [folded]"),
    (Header::COUNTS_MISSING, "the process ran out of memory or disk space, so some counts are missing"),
    (STRAYS, "some counts belong to no path or routine of the binary, and are left out"),
];

type Identity = [u8; 16];

#[derive(Default)]
pub(super) struct Loader<'a> {
    wanted: Option<&'a Path>,
    keeps_traces: bool,
    /// The binaries that the user named, until a profile claims them.
    given: Vec<Binary>,
    objects: Vec<Found>,
    /// The binaries that are not `wanted`.
    passed_over: FxHashMap<Identity, Option<PathBuf>>,
    /// Profiles whose binary a later file may yet bring.
    postponed: Vec<PathBuf>,
    /// For each of the [`WARNINGS`], the first by name of the files that it is about, and their number.
    flagged: [Option<(PathBuf, u64)>; WARNINGS.len()],
}

struct Found {
    object: Object,
    /// The user named its binary, so no other copy replaces that.
    is_given: bool,
    /// The paths that its latest profile recorded.
    recorded: Vec<PathBuf>,
}

impl<'a> Loader<'a> {
    pub fn new(given: Vec<Binary>, wanted: Option<&'a Path>, keeps_traces: bool) -> Self {
        Self { wanted, keeps_traces, given, ..Self::default() }
    }

    pub fn add(&mut self, path: &Path) -> Result<()> {
        match self.add_now(path) {
            Err(Error::NoBinary { .. }) => self.postponed.push(path.into()),
            other => other?,
        }
        Ok(())
    }

    /// The sum, and the given binaries that no profile claimed.
    pub fn finish(mut self) -> Result<(Profile, Vec<Binary>)> {
        self.postponed.sort();
        std::mem::take(&mut self.postponed).iter().try_for_each(|path| self.add_now(path))?;
        if let Some(wanted) = self.wanted.filter(|_| self.objects.is_empty()) {
            let mut known: Vec<_> = self.passed_over.values().flatten().map(|path| path.to_string_lossy()).collect();
            known.sort();
            return Err(Error::UnknownObject { wanted: wanted.display().to_string(), known: known.join(", ") });
        }
        let mut objects: Vec<_> = self.objects.into_iter().map(|found| found.object).collect();
        objects.sort_by_cached_key(|object| (!object.is_executable, object.path.clone(), object.map.identity));
        objects.iter_mut().for_each(Object::settle);
        let warnings = self.flagged.iter().zip(WARNINGS).filter_map(|(files, (_, message))| {
            let (first, count) = files.as_ref()?;
            let others = if *count == 1 { String::new() } else { format!(" and {} more", count - 1) };
            Some(format!("{}{others}: {message}", first.display()))
        });
        let warnings = warnings.chain(objects.iter().flat_map(Object::escapes)).collect();
        Ok((Profile { objects, warnings }, self.given))
    }

    fn add_now(&mut self, path: &Path) -> Result<()> {
        let bytes = read_profile(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let parse = |bytes| format::Profile::parse(bytes).map_err(|error| Error::BadProfile(path.into(), error));
        let Some(rest) = bytes.strip_prefix(&merged::MAGIC) else {
            let file = parse(&bytes)?;
            return self.object_of(path, &file)?.map_or(Ok(()), |index| self.count(index, path, &file, 1));
        };
        for member in merged::members(rest).map_err(|fault| Error::BadMerged(path.into(), fault))? {
            let file = parse(member.profile)?;
            if let Some(index) = self.object_of_member(path, file.header().identity, &member)? {
                self.count(index, path, &file, member.processes)?;
            }
        }
        Ok(())
    }

    fn count(&mut self, index: usize, path: &Path, file: &format::Profile<'_>, processes: u64) -> Result<()> {
        let (object, mut fault) = (&mut self.objects[index].object, None);
        if !object.map.areas.is_empty() {
            return Err(Error::OfTool(path.into()));
        }
        let entries = file.entries().map_while(|entry| entry.map_err(|error| fault = Some(error)).ok());
        object.traces.are_kept = self.keeps_traces || !(object.map.paths || object.map.contexts);
        let strays = object.add_counts(entries);
        object.traces.end_process(file.header().pid);
        fault.map_or(Ok(()), |error| Err(Error::BadProfile(path.into(), error)))?;

        let flags = file.header().flags | if strays > 0 { STRAYS } else { 0 };
        object.flags |= flags;
        add(&mut object.processes, processes);
        for (files, _) in self.flagged.iter_mut().zip(WARNINGS).filter(|(_, (flag, _))| flags & flag != 0) {
            let (first, count) = files.take().unwrap_or((path.into(), 0));
            *files = Some((first.min(path.into()), count + 1));
        }
        Ok(())
    }

    /// The index of the object that wrote `file`, or `None` if that is not the wanted one.
    fn object_of(&mut self, path: &Path, file: &format::Profile<'_>) -> Result<Option<usize>> {
        let identity = file.header().identity;
        let recorded = recorded_paths(file);
        if let Some(index) = self.position(identity) {
            let found = &mut self.objects[index];
            if found.recorded != recorded
                && let Ok(copy) = Binary::find(path, identity, &recorded)
            {
                found.consider(&copy.path, copy.image.len() as u64, || Image::mapped(copy.image));
            }
            found.recorded = recorded;
            return Ok(Some(index));
        }
        let recorded_is_wanted = self.wanted.is_none() || recorded.iter().any(|path| self.wants(path));
        if !recorded_is_wanted && self.passed_over.contains_key(&identity) {
            return Ok(None);
        }
        let claimed = self.claim(identity);
        let is_given = claimed.is_some();
        let passed_over = match claimed.map_or_else(|| Binary::find(path, identity, &recorded), Ok) {
            Ok(binary) if recorded_is_wanted || self.wants(&binary.path) => {
                return Ok(self.push(Found { object: binary.into_object()?, is_given, recorded }));
            }
            Err(cause) if recorded_is_wanted => {
                let mismatch = self.given.first().map(|binary| format!("{} does not match it", binary.path.display()));
                return Err(Error::NoBinary { profile: path.into(), cause: mismatch.unwrap_or(cause) });
            }
            Ok(binary) => Some(binary.path),
            Err(_) => recorded.into_iter().next(),
        };
        self.passed_over.insert(identity, passed_over);
        Ok(None)
    }

    fn object_of_member(&mut self, path: &Path, identity: Identity, member: &Member<'_>) -> Result<Option<usize>> {
        let image = || Image::packed(member.image, member.image_size);
        if let Some(index) = self.position(identity) {
            self.objects[index].consider(member.path(), member.image_size, image);
            return Ok(Some(index));
        }
        let claimed = self.claim(identity);
        if !self.wants(member.path()) && !claimed.as_ref().is_some_and(|binary| self.wants(&binary.path)) {
            self.passed_over.insert(identity, Some(member.path().into()));
            return Ok(None);
        }
        let is_given = claimed.is_some();
        let object = match claimed {
            Some(binary) => binary.into_object()?,
            None => {
                let map =
                    ProgramMap::decode(member.map).map_err(|error| Error::BadMerged(path.into(), Fault::Map(error)))?;
                Object::new(member.path().into(), map, member.is_executable, image())
            }
        };
        Ok(self.push(Found { object, is_given, recorded: Vec::new() }))
    }

    fn position(&self, identity: Identity) -> Option<usize> {
        self.objects.iter().position(|found| found.object.map.identity == identity)
    }

    fn push(&mut self, found: Found) -> Option<usize> {
        self.objects.push(found);
        Some(self.objects.len() - 1)
    }

    fn claim(&mut self, identity: Identity) -> Option<Binary> {
        self.given.extract_if(.., |binary| binary.identity == identity).last()
    }

    fn wants(&self, binary: &Path) -> bool {
        self.wanted.is_none_or(|wanted| {
            binary.ends_with(wanted) || fs::canonicalize(wanted).is_ok_and(|wanted| wanted == binary)
        })
    }
}

impl Found {
    /// Of all copies of a binary, keeps the first path by name and the largest file, which is the least stripped.
    fn consider(&mut self, path: &Path, size: u64, image: impl FnOnce() -> Image) {
        if !self.is_given && path < self.object.path.as_path() {
            self.object.path = path.into();
        }
        if !self.is_given && size > self.object.image.size() {
            self.object.image = image();
        }
    }
}

/// Where the process that wrote `file` had its binary.
pub(crate) fn recorded_paths(file: &format::Profile<'_>) -> Vec<PathBuf> {
    file.binary_paths().map(|path| PathBuf::from(OsStr::from_bytes(path))).collect()
}

/// Copies rather than maps, because a running process may still be counting in the file.
pub(crate) fn read_profile(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (open_regular(path)?, Vec::new());
    file.by_ref().take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
    if bytes == format::MAGIC || bytes == merged::MAGIC {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
