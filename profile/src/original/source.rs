//! Source lines and inlined frames. Missing or damaged DWARF gives none, and is no error.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::SourceFile;
use super::dwarf::{Index, Listing, Origin};
use super::text;
use crate::map::Routine;
use crate::model::Object;

/// Looks up addresses of the original. Code that the linker dropped has none.
pub(crate) struct SourceLines<'a> {
    object: &'a Object,
    /// All that is going to be looked up, if that is known.
    wanted: Option<Vec<Range<u64>>>,
    index: OnceCell<Option<Index<'a>>>,
    /// The lines of each file. None of one that is gone or has changed.
    texts: RefCell<FxHashMap<PathBuf, Vec<String>>>,
}

/// Where an instruction came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct SourceLine<'a> {
    pub file: &'a SourceFile,
    pub line: u32,
}

/// A function that an instruction is in, and where in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SourceFrame<'a> {
    /// Mangled, or plain where the compiler gives no more, as GCC for a static function. Empty if it is not known.
    pub symbol: &'a str,
    /// Of the instruction, or in an outer frame of the call.
    pub line: Option<SourceLine<'a>>,
    pub column: Option<u32>,
    /// Where the function's definition has its name.
    pub declaration: Option<SourceLine<'a>>,
    /// The compiler made the function up, as an implicit destructor.
    pub is_artificial: bool,
    pub copy: CopyId,
}

/// Tells apart the copies of a function, inlined or not, within one binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CopyId(pub(super) usize, pub(super) usize);

/// What one of the functions that share some code makes of its addresses. See [`SourceLines::readings`].
#[derive(Clone, Copy)]
pub(crate) struct Reading<'l, 'a> {
    index: &'l Index<'a>,
    origin: Origin,
    address: u64,
}

impl<'a> SourceLines<'a> {
    /// Reads nothing until the first look-up.
    pub fn new(object: &'a Object) -> Self {
        Self { object, wanted: None, index: OnceCell::new(), texts: RefCell::default() }
    }

    /// For look-ups in these `routines` alone, which in a large file is much quicker.
    pub fn within(object: &'a Object, routines: impl Iterator<Item = &'a Routine>) -> Self {
        if object.image.debug_info(&object.path).is_none() {
            return Self::new(object);
        }
        let mut all = Vec::new();
        for routine in routines {
            all.push(routine.address..routine.address.saturating_add(1));
            all.extend(routine.blocks.iter().map(|block| block.address..block.address + block.size()));
            all.extend(routine.call_sites.iter().map(|&site| site..site.saturating_add(1)));
        }
        all.sort_unstable_by_key(|range| range.start);
        all.dedup_by(|next, last| (next.start <= last.end).then(|| last.end = last.end.max(next.end)).is_some());
        Self { wanted: Some(all), ..Self::new(object) }
    }

    pub fn exist(&self) -> bool {
        self.index().is_some()
    }

    /// The sources of the instruction at `address`: one, or one for each function that the linker folded there.
    ///
    /// They come in the same order throughout a routine. The first is that of its name, which the methods below use.
    pub fn readings(&self, address: u64) -> impl Iterator<Item = Reading<'_, 'a>> {
        self.index()
            .into_iter()
            .flat_map(move |index| index.origins(address).iter().map(move |&origin| Reading { index, origin, address }))
    }

    /// The innermost line.
    pub fn at(&self, address: u64) -> Option<SourceLine<'_>> {
        self.readings(address).next()?.line()
    }

    /// The innermost line, and the column in it.
    pub fn column_at(&self, address: u64) -> Option<(SourceLine<'_>, Option<u32>)> {
        self.readings(address).next()?.line_and_column()
    }

    /// The inlined functions from the innermost outwards, and last the one that they are inlined into.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame<'_>> {
        self.readings(address).next().map(Reading::frames).unwrap_or_default()
    }

    /// All that the line tables have, by compiled function.
    pub fn listings(&self) -> Vec<Listing<'_>> {
        self.index().map(Index::listings).unwrap_or_default()
    }

    /// The text of `line`, if its file is still the one that the code at `address` was compiled from.
    pub fn text(&self, line: SourceLine<'_>, address: u64) -> Option<String> {
        let index = self.index()?;
        let read = || text::read(self.object, index, line.file, address);
        let mut texts = self.texts.borrow_mut();
        texts.entry(line.file.path().into()).or_insert_with(read).get(line.line as usize - 1).cloned()
    }

    fn index(&self) -> Option<&Index<'a>> {
        self.index.get_or_init(|| Index::read(self.object, self.wanted.as_deref())).as_ref()
    }
}

impl<'l> Reading<'l, '_> {
    /// The innermost line.
    pub fn line(self) -> Option<SourceLine<'l>> {
        Some(self.line_and_column()?.0)
    }

    pub fn line_and_column(self) -> Option<(SourceLine<'l>, Option<u32>)> {
        let (line, column) = self.index.line(self.origin, self.address)?;
        Some((line, Some(column).filter(|&column| column > 0)))
    }

    /// As [`SourceLines::frames`].
    pub fn frames(self) -> Vec<SourceFrame<'l>> {
        self.index.frames(self.origin, self.address)
    }

    /// The name of its function, without a scope but with any type arguments.
    pub fn written_name(self) -> Option<&'l str> {
        self.index.written_name(self.origin, self.address)
    }

    /// The symbol of its function, if that is entered at this address.
    pub(super) fn entered_symbol(self) -> Option<&'l str> {
        self.index.symbol_at(self.origin, self.address)
    }
}

impl SourceLine<'_> {
    /// `file:line`, without the directory.
    pub fn brief(self) -> String {
        format!("{}:{}", self.file.base_name(), self.line)
    }

    /// Only `:line` if it is in the same file as `other`.
    pub fn beside(self, other: Option<SourceLine<'_>>) -> String {
        if other.is_some_and(|other| other.file == self.file) { format!(":{}", self.line) } else { self.brief() }
    }
}
