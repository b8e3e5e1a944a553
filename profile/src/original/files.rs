//! Source files. Each has one path, however the compilers spelled it.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fs;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use crate::image::{SourceMap, tidy};

/// A source file. Two are equal, and are ordered, by their paths, even if they come from different binaries.
#[derive(Debug)]
pub(crate) struct SourceFile {
    path: PathBuf,
    name: String,
    /// A rule of the [`SourceMap`] led here.
    pub(super) is_mapped: bool,
}

/// What the units of one binary say of a file's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Checksum {
    Unknown,
    Md5([u8; 16]),
    /// They were compiled from different versions of it.
    Conflicting,
}

impl SourceFile {
    /// Where it is, with the bytes that the file system has. Without `.`, inner `..` or symbolic links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its path as text, in which bytes that are not UTF-8 are replaced.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it comes with the compiler, the system or a package manager.
    pub fn is_foreign(&self) -> bool {
        const STARTS: [&str; 4] = ["/usr/include/", "/usr/lib/", "/usr/local/include/", "/rustc/"];
        const PARTS: [&str; 5] = ["/include/c++/", "/lib/clang/", "/lib/gcc/", "/lib/rustlib/", "/.cargo/registry/"];
        STARTS.iter().any(|start| self.name.starts_with(start)) || PARTS.iter().any(|part| self.name.contains(part))
    }

    /// Its name without the directory.
    pub fn base_name(&self) -> &str {
        self.name.rsplit_once('/').map_or(&self.name, |(_, name)| name)
    }
}

impl PartialEq for SourceFile {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SourceFile {}

impl Ord for SourceFile {
    fn cmp(&self, other: &Self) -> Ordering {
        if std::ptr::eq(self, other) { Ordering::Equal } else { self.path.as_os_str().cmp(other.path.as_os_str()) }
    }
}

impl PartialOrd for SourceFile {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for SourceFile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.as_os_str().hash(state);
    }
}

impl Serialize for SourceFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name)
    }
}

/// The files of one binary, by every spelling that has been seen.
pub(super) struct Files<'a> {
    map: &'a SourceMap,
    by_spelling: RefCell<FxHashMap<Vec<u8>, Rc<SourceFile>>>,
    by_path: RefCell<FxHashMap<PathBuf, Rc<SourceFile>>>,
    checksums: RefCell<FxHashMap<Rc<SourceFile>, Checksum>>,
}

impl<'a> Files<'a> {
    pub fn new(map: &'a SourceMap) -> Self {
        Self { map, by_spelling: RefCell::default(), by_path: RefCell::default(), checksums: RefCell::default() }
    }

    /// The file that a unit calls `spelling`, and for which it may have a checksum.
    pub fn get(&self, spelling: &Path, md5: Option<[u8; 16]>) -> Rc<SourceFile> {
        let mut by_spelling = self.by_spelling.borrow_mut();
        let file = by_spelling.entry(spelling.as_os_str().as_bytes().into()).or_insert_with(|| self.identify(spelling));
        if let Some(md5) = md5.map(Checksum::Md5) {
            let agrees = [Checksum::Unknown, md5].contains(&self.checksum(file));
            self.checksums.borrow_mut().insert(Rc::clone(file), if agrees { md5 } else { Checksum::Conflicting });
        }
        Rc::clone(file)
    }

    pub fn checksum(&self, file: &SourceFile) -> Checksum {
        self.checksums.borrow().get(file).copied().unwrap_or(Checksum::Unknown)
    }

    fn identify(&self, spelling: &Path) -> Rc<SourceFile> {
        let unmapped = resolve(spelling);
        // Users take a rule's directory from the build, or else from a report.
        let mapped = self.map.apply(spelling).or_else(|| self.map.apply(&unmapped));
        let is_mapped = mapped.is_some();
        let path = mapped.map_or(unmapped, |mapped| resolve(&mapped));
        let mut by_path = self.by_path.borrow_mut();
        let file = by_path.entry(path).or_insert_with_key(|path| {
            crate::file::note_subject(path);
            let name = path.to_string_lossy().into_owned();
            Rc::new(SourceFile { path: path.clone(), name, is_mapped })
        });
        Rc::clone(file)
    }
}

/// The one path of a file. A relative path stays so, since the build asked for that.
fn resolve(path: &Path) -> PathBuf {
    let tidied = tidy(path);
    if path.is_relative() {
        return tidied;
    }
    // Only the file system knows where `link/..` leads. But `build/../a.c` outlives its build directory.
    fs::canonicalize(path).or_else(|_| fs::canonicalize(&tidied)).unwrap_or(tidied)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(rules: &[(&str, &str)], spelling: &str) -> String {
        let mut map = SourceMap::default();
        for (old, new) in rules {
            map.add(old.as_ref(), new.as_ref());
        }
        Files::new(&map).get(spelling.as_ref(), None).name().into()
    }

    #[test]
    fn spellings_of_a_file_that_is_gone_are_one() {
        for spelling in ["/gone/inc/a.h", "/gone/left/../inc/a.h", "/../gone//./inc/a.h"] {
            assert_eq!(name(&[], spelling), "/gone/inc/a.h");
        }
        assert_eq!(name(&[], "./build/../../inc/a.h"), "../inc/a.h");
    }

    #[test]
    fn the_longest_rule_replaces_whole_directories() {
        let rules = [("/gone/lib/", "/two"), ("/gone", "/one"), (".", "/three"), ("/bare", "")];
        assert_eq!(name(&rules, "/gone/lib/a.c"), "/two/a.c");
        assert_eq!(name(&rules, "/gone/lib/../library/a.c"), "/one/library/a.c");
        assert_eq!(name(&rules, "./src/a.c"), "/three/src/a.c");
        assert_eq!(name(&rules, "/bare/src/a.c"), "src/a.c");
        assert_eq!(name(&rules, "/other/a.c"), "/other/a.c");
    }
}
