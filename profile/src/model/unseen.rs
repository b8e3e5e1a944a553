//! The libraries and programs that were there without being counted.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eelrs_runtime::interface::Role;
use serde::{Deserialize, Serialize};

use super::Profile;

/// What a file was to a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    /// It was loaded.
    Library,
    /// It was started.
    Program,
}

impl From<Role> for FileKind {
    fn from(role: Role) -> Self {
        match role {
            Role::Library => Self::Library,
            Role::Program => Self::Program,
        }
    }
}

/// A file that ran, or may have, and is in no count.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unseen {
    /// What it was.
    pub kind: FileKind,
    /// As the process named it. The C library searches for a program that has no slash.
    pub path: PathBuf,
    /// Why it was left as it is, if that was not for lack of asking.
    pub reason: Option<String>,
}

/// What profiles tell of a path. Merged profiles store it as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mention {
    path: Vec<u8>,
    meaning: Meaning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Meaning {
    /// A file that has a profile went by it.
    Counted,
    /// It was there, counted or not.
    Seen(FileKind),
    /// It was not counted, for this reason.
    Left(FileKind, String),
}

impl Mention {
    pub fn new(path: &[u8], meaning: Meaning) -> Self {
        Self { path: path.into(), meaning }
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// What becomes of it if the process that made it runs `tracer`, whose children `run --follow` leaves alone.
    pub fn started_by_tracer(self, tracer: &Path) -> Option<Self> {
        let reason = format!("{} started it, and may trace processes itself", tracer.file_name()?.display());
        let is_started = self.meaning == Meaning::Seen(FileKind::Program);
        is_started.then_some(Self { meaning: Meaning::Left(FileKind::Program, reason), ..self })
    }

    pub fn is_counted(&self) -> bool {
        self.meaning == Meaning::Counted
    }
}

/// Whether `name` is that of glibc's loader, which runs before anything can count.
pub fn is_loader(name: &OsStr) -> bool {
    ["ld-linux", "ld.so", "ld64.so"].iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
}

impl Profile {
    /// By kind and path.
    pub fn unseen(&self) -> Vec<Unseen> {
        let mentions = || self.objects.iter().flat_map(|object| &object.mentions).chain(&self.mentions);
        let mut counted = BTreeSet::new();
        for path in mentions().filter(|mention| mention.is_counted()).map(Mention::path) {
            counted.insert(path);
            counted.extend(path.file_name().map(Path::new));
        }
        let mut reasons = BTreeMap::new();
        for mention in mentions().filter(|mention| !mention.path().file_name().is_some_and(is_loader)) {
            match &mention.meaning {
                Meaning::Seen(kind) if !counted.contains(mention.path()) => {
                    reasons.entry((*kind, mention.path())).or_insert(None);
                }
                Meaning::Left(kind, reason) => _ = reasons.insert((*kind, mention.path()), Some(reason.clone())),
                Meaning::Seen(_) | Meaning::Counted => {}
            }
        }
        reasons.into_iter().map(|((kind, path), reason)| Unseen { kind, path: path.into(), reason }).collect()
    }

    /// Makes this all that it tells of what was not counted.
    pub fn set_unseen(&mut self, unseen: Vec<Unseen>) {
        for object in &mut self.objects {
            object.mentions.clear();
        }
        let mention = |Unseen { kind, path, reason }| {
            let meaning = reason.map_or(Meaning::Seen(kind), |reason| Meaning::Left(kind, reason));
            Mention::new(path.as_os_str().as_bytes(), meaning)
        };
        self.mentions = unseen.into_iter().map(mention).collect();
    }

    /// Gives the objects and the programs the paths that `original` knows for their copies.
    pub fn name_originals(&mut self, original: impl Fn(&Path) -> Option<PathBuf>) {
        for object in &mut self.objects {
            let parts = object.runs.apart.iter_mut().map(|part| &mut part.program);
            let shares = object.programs.iter_mut().map(|share| &mut share.program);
            for path in parts.chain(shares).chain([&mut object.path]) {
                *path = original(path).unwrap_or(std::mem::take(path));
            }
        }
        self.objects.sort_by_cached_key(super::Object::rank);
    }
}
