//! DWARF for the new code.
//!
//! The old entries keep their offsets. For each unit with copied code a second one is appended, which has the lines and
//! scopes of the copies, and refers to the old entries for names and types. A unit that is not understood gets none.
//!
//! The old code still holds the jumps to the new, and a breakpoint in the middle of one would break the program. So the
//! old units are [edited](eelrs_map::DebugEdits) to offer no place for a breakpoint there.

mod calls;
mod code;
mod entry;
mod lines;
mod rust_names;
mod scopes;
mod sections;
mod unit;
mod variables;
mod writer;

use std::ops::Range;

use eelrs_arch::Addr;
use gimli::{EndianSlice, RunTimeEndian};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub(crate) use self::code::{Copies, FragmentCopy};
use self::sections::Sections;
use crate::analysis::Executable;
use crate::elf::Unloaded;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// Why a unit gets no second one. No message is made of it: the old unit stays as it is.
struct Skipped;

type Result<T> = std::result::Result<T, Skipped>;

impl From<gimli::Error> for Skipped {
    fn from(_: gimli::Error) -> Self {
        Self
    }
}

/// The sections that take the place of the file's own, or of those in its `debug_file`. Empty if there are no line tables.
/// `patched` are the bytes of the original that have been replaced, sorted.
pub(crate) fn describe<'a>(
    executable: &Executable<'a>,
    debug_file: Option<&'a [u8]>,
    copies: &Copies<'_>,
    patched: &[Range<Addr>],
) -> Vec<Unloaded> {
    let Some(sections) = Sections::read(executable, debug_file) else { return Vec::new() };
    let dwarf = sections.dwarf();
    let mut headers = Vec::new();
    let mut units = dwarf.units();
    while let Ok(Some(header)) = units.next() {
        headers.push(header);
    }

    let mut seen = FxHashSet::default();
    let tables: Vec<_> = headers.par_iter().map(|header| unit::line_table_of(&dwarf, header).ok()).collect();
    let mut tables = tables.into_iter();
    headers.retain(|_| tables.next().flatten().is_some_and(|table| seen.insert(table)));

    let describe = |&header| unit::describe(executable, copies, patched, &dwarf, header).ok();
    let added = headers.par_iter().with_max_len(1).filter_map(describe).collect();
    sections.extended_by(added).unwrap_or_default()
}
