//! Finds the object that each profile is of, among the binaries that the user named, on disk, or in a merged profile.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eelrs_runtime::format;
use rustc_hash::FxHashMap;

use super::Identity;
use super::binary::{Absence, Binary};
use super::merged::Member;
use crate::error::MergedFault;
use crate::image::Image;
use crate::map::ProgramMap;
use crate::model::Object;
use crate::model::runs::build_tag;
use crate::{Error, Result};

/// The objects that have turned up so far.
pub(super) struct Objects<'a> {
    wanted: Option<&'a Path>,
    debug_paths: &'a [PathBuf],
    /// The binaries that the user named, until a profile claims them.
    given: Vec<Binary>,
    found: FxHashMap<Identity, Found>,
    /// The binaries that are not `wanted`.
    unwanted: FxHashMap<Identity, Option<PathBuf>>,
}

struct Found {
    object: Object,
    /// The user named its binary, so no other copy replaces that.
    is_given: bool,
    /// The paths that its latest profile recorded.
    recorded: Vec<PathBuf>,
}

/// The outcome of looking for the object of a process's profile.
pub(super) enum Search<'o> {
    Found(&'o mut Object),
    Unwanted,
    Absent(Absence),
}

impl<'a> Objects<'a> {
    pub fn new(given: Vec<Binary>, wanted: Option<&'a Path>, debug_paths: &'a [PathBuf]) -> Self {
        Self { wanted, debug_paths, given, found: FxHashMap::default(), unwanted: FxHashMap::default() }
    }

    pub fn has(&self, identity: Identity) -> bool {
        self.found.contains_key(&identity)
    }

    pub fn get(&self, identity: Identity) -> Option<&Object> {
        self.found.get(&identity).map(|found| &found.object)
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// The objects with programs first, and the given binaries that no profile claimed.
    pub fn finish(self) -> Result<(Vec<Object>, Vec<Binary>)> {
        if let Some(wanted) = self.wanted.filter(|_| self.found.is_empty()) {
            let mut known: Vec<_> = self.unwanted.values().flatten().map(|path| path.to_string_lossy()).collect();
            known.sort();
            known.dedup();
            return Err(Error::UnknownObject { wanted: wanted.display().to_string(), known: known.join(", ") });
        }
        let mut objects: Vec<_> = self.found.into_values().map(|found| found.object).collect();
        objects.sort_by_cached_key(Object::rank);
        Ok((objects, self.given))
    }

    /// The object that wrote `file`, which is at `path`.
    pub fn of_profile(&mut self, path: &Path, file: &format::Profile<'_>) -> Result<Search<'_>> {
        let identity = file.header().identity;
        let recorded = recorded_paths(file);
        if self.has(identity) {
            let found = self.found.get_mut(&identity).expect("it was just found");
            if found.recorded != recorded
                && !found.is_given
                && let Ok(copy) = Binary::find(path, identity, &recorded)
            {
                found.consider(&copy.path, copy.image.len() as u64, || Image::mapped(copy.image));
            }
            found.recorded = recorded;
            return Ok(Search::Found(&mut found.object));
        }
        let recorded_is_wanted = self.wanted.is_none() || recorded.iter().any(|path| self.wants(path, identity));
        if !recorded_is_wanted && self.unwanted.contains_key(&identity) {
            return Ok(Search::Unwanted);
        }
        let claimed = self.claim(identity);
        let is_given = claimed.is_some();
        let unwanted = match claimed.map_or_else(|| Binary::find(path, identity, &recorded), Ok) {
            Ok(binary) if recorded_is_wanted || self.wants(&binary.path, identity) => {
                let object = if is_given { binary.into_object_with(self.debug_paths) } else { binary.into_object() };
                let found = Found { object: object?, is_given, recorded };
                return Ok(Search::Found(self.insert(identity, found)));
            }
            Err(mut absence) if recorded_is_wanted => {
                if let Some(binary) = self.given.first() {
                    absence.cause = format!("{} does not match it", binary.path.display());
                }
                return Ok(Search::Absent(absence));
            }
            Ok(binary) => Some(binary.path),
            Err(_) => recorded.into_iter().next(),
        };
        self.unwanted.insert(identity, unwanted);
        Ok(Search::Unwanted)
    }

    /// The object of a member of the merged profile at `path`, if it is wanted.
    pub fn of_member(&mut self, path: &Path, member: &Member<'_>) -> Result<Option<&mut Object>> {
        let bad = |fault| Error::BadMerged(path.into(), fault);
        let identity = member.identity().map_err(bad)?;
        let image = || Image::packed(member.image, member.image_size);
        if self.has(identity) {
            let found = self.found.get_mut(&identity).expect("it was just found");
            found.consider(member.path(), member.image_size, image);
            return Ok(Some(&mut found.object));
        }
        let claimed = self.claim(identity);
        let claimed_is_wanted = claimed.as_ref().is_some_and(|binary| self.wants(&binary.path, identity));
        if !self.wants(member.path(), identity) && !claimed_is_wanted {
            self.unwanted.insert(identity, Some(member.path().into()));
            return Ok(None);
        }
        let is_given = claimed.is_some();
        let object = match claimed {
            Some(binary) => binary.into_object()?,
            None => {
                let map = ProgramMap::decode(member.map).map_err(|error| bad(MergedFault::Map(error)))?;
                Object::new(member.path().into(), map, member.is_executable, image())
            }
        };
        Ok(Some(self.insert(identity, Found { object, is_given, recorded: Vec::new() })))
    }

    /// Whether `--object` lets this binary through. It is a name or a path, and may end in the `@` tag of a build.
    pub fn wants(&self, binary: &Path, identity: Identity) -> bool {
        let Some(wanted) = self.wanted else { return true };
        let untagged = wanted.as_os_str().as_bytes().strip_suffix(format!("@{}", build_tag(identity)).as_bytes());
        let wanted = untagged.map_or(wanted, |name| Path::new(OsStr::from_bytes(name)));
        binary.ends_with(wanted) || fs::canonicalize(wanted).is_ok_and(|wanted| wanted == binary)
    }

    fn insert(&mut self, identity: Identity, found: Found) -> &mut Object {
        &mut self.found.entry(identity).or_insert(found).object
    }

    fn claim(&mut self, identity: Identity) -> Option<Binary> {
        self.given.extract_if(.., |binary| binary.identity == identity).last()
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
