//! Source lines and inlined frames. Missing or damaged DWARF gives none, and is no error.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::debug::Reader;
use crate::load::map_file;
use crate::model::Object;

/// Larger files are not taken for source code.
const MAX_SOURCE_SIZE: usize = 64 << 20;

type Context<'a> = addr2line::Context<Reader<'a>>;

/// Looks up addresses of the original.
pub(crate) struct SourceLines<'a> {
    object: &'a Object,
    context: OnceCell<Option<Context<'a>>>,
    files: RefCell<FxHashMap<String, Rc<[String]>>>,
}

/// Where an instruction came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct SourceLine<'a> {
    pub file: &'a str,
    pub line: u32,
}

/// A function that an instruction is in, and where in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SourceFrame<'a> {
    /// Mangled.
    pub symbol: String,
    pub line: Option<SourceLine<'a>>,
}

impl<'a> SourceLines<'a> {
    /// Reads nothing until the first look-up.
    pub fn new(object: &'a Object) -> Self {
        Self { object, context: OnceCell::new(), files: RefCell::default() }
    }

    pub fn exist(&self) -> bool {
        self.context().is_some()
    }

    /// The innermost line.
    pub fn at(&self, address: u64) -> Option<SourceLine<'_>> {
        SourceLine::of(self.context()?.find_location(address).ok()??)
    }

    /// The innermost line, and the column in it.
    pub fn column_at(&self, address: u64) -> Option<(SourceLine<'_>, Option<u32>)> {
        let location = self.context()?.find_location(address).ok()??;
        let column = location.column.filter(|&column| column > 0);
        Some((SourceLine::of(location)?, column))
    }

    /// The inlined functions from the innermost outwards, and last the one that they are inlined into.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame<'_>> {
        let found = self.context().and_then(|context| context.find_frames(address).skip_all_loads().ok());
        let Some(mut found) = found else { return Vec::new() };
        let frames = std::iter::from_fn(|| found.next().ok().flatten()).filter_map(|frame| {
            let symbol = frame.function?.raw_name().ok()?.into_owned();
            Some(SourceFrame { symbol, line: frame.location.and_then(SourceLine::of) })
        });
        frames.collect()
    }

    /// The text of a line, if its file is still there.
    pub fn text(&self, line: SourceLine<'_>) -> Option<String> {
        self.file(line.file).get(line.line as usize - 1).cloned()
    }

    fn file(&self, path: &str) -> Rc<[String]> {
        let read = || {
            let bytes = map_file(Path::new(path)).ok().filter(|bytes| bytes.len() <= MAX_SOURCE_SIZE)?;
            Some(String::from_utf8_lossy(&bytes).lines().map(String::from).collect())
        };
        Rc::clone(self.files.borrow_mut().entry(path.into()).or_insert_with(|| read().unwrap_or_default()))
    }

    fn context(&self) -> Option<&Context<'a>> {
        let Object { image, path, .. } = self.object;
        self.context.get_or_init(|| Context::from_dwarf(image.debug_info(path)?.dwarf(image.bytes())?).ok()).as_ref()
    }
}

impl<'a> SourceLine<'a> {
    fn of(location: addr2line::Location<'a>) -> Option<Self> {
        Some(Self { file: location.file?, line: location.line.filter(|&line| line > 0)? })
    }

    /// `file:line`, without the directory.
    pub fn brief(self) -> String {
        format!("{}:{}", self.file.rsplit_once('/').map_or(self.file, |(_, name)| name), self.line)
    }

    /// Only `:line` if it is in the same file as `other`.
    pub fn beside(self, other: Option<SourceLine<'_>>) -> String {
        if other.is_some_and(|other| other.file == self.file) { format!(":{}", self.line) } else { self.brief() }
    }
}
