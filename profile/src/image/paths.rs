//! The paths that debug information has, and `--source-map`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// Leading directories of source paths, and what to put in their place.
#[derive(Clone, Debug, Default)]
pub struct SourceMap(Vec<(PathBuf, PathBuf)>);

impl SourceMap {
    /// Adds a rule. An `old` of `.` stands for the start of every relative path.
    pub fn add(&mut self, old: &Path, new: &Path) {
        self.0.push((tidy(old), new.into()));
    }

    /// `path` under the rule with the longest directory that it lies in, if there is one.
    pub(crate) fn apply(&self, path: &Path) -> Option<PathBuf> {
        let path = tidy(path);
        let fitting = self.0.iter().filter(|(old, _)| old.is_absolute() == path.is_absolute() && path.starts_with(old));
        let (old, new) = fitting.max_by_key(|(old, _)| old.as_os_str().len())?;
        Some(new.join(path.strip_prefix(old).ok()?))
    }
}

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// `path` without `.`, doubled slashes, and `..` after a name.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for component in path.components() {
        match (component, tidied.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => _ = tidied.pop(),
            _ => tidied.push(component),
        }
    }
    tidied
}
