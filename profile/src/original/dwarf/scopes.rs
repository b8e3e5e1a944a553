//! The functions of some units, and the copies of other functions that are inlined into them.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef};

use crate::image::Reader;
use crate::original::files::SourceFile;

/// A function with code, or an inlined copy of one.
pub(super) struct Scope {
    /// The index of its unit in the main file, which may only be a skeleton.
    pub unit: usize,
    pub offset: UnitOffset,
    /// Where it is entered. Zero if the linker has not said.
    pub entry: u64,
    /// Where an inlined copy is called.
    pub call: Position,
    /// The copies that are inlined directly into it, by start.
    inlined: Vec<(Range<u64>, usize)>,
    pub declaration: OnceCell<Declaration>,
}

/// A place in the source. Zero stands for a line or column that is not known.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    /// Its number in the line table of some unit.
    pub file: u64,
    pub line: u32,
    pub column: u32,
}

/// What a scope's entry says of its function, together with the entries that it refers to.
#[derive(Default)]
pub(super) struct Declaration {
    pub symbol: Option<String>,
    /// As it is written in the source.
    pub name: Option<String>,
    pub file: Option<Rc<SourceFile>>,
    pub line: u32,
    pub column: u32,
    pub is_artificial: bool,
}

#[derive(Default)]
pub(super) struct Scopes {
    pub all: Vec<Scope>,
    /// The code of the functions, by start.
    functions: Vec<(Range<u64>, usize)>,
    /// The functions whose addresses the linker has wiped, each with its size.
    pub dropped: Vec<(usize, u64)>,
}

impl Scopes {
    /// Adds those of `unit`, up to any damage. `is_live` tells a function's code from what the linker dropped.
    pub fn add(&mut self, index: usize, unit: UnitRef<'_, Reader<'_>>, is_live: impl Fn(&Range<u64>) -> bool) {
        let _ = self.try_add(index, unit, is_live);
    }

    fn try_add(
        &mut self,
        index: usize,
        unit: UnitRef<'_, Reader<'_>>,
        is_live: impl Fn(&Range<u64>) -> bool,
    ) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let mut entry = DebuggingInformationEntry::null();
        // The depth of each enclosing function or copy, and its index if it has code.
        let mut open: Vec<(isize, Option<usize>)> = Vec::new();
        while !entries.is_empty() {
            let mut ahead = entries.clone();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            if !matches!(abbreviation.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine) {
                while open.pop_if(|(depth, _)| *depth >= ahead.next_depth()).is_some() {}
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            ahead.read_entry(&mut entry)?;
            entries = ahead;
            while open.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}

            let mut ranges = Vec::new();
            if let Ok(mut list) = unit.die_ranges(&entry) {
                while let Ok(Some(range)) = list.next() {
                    if range.begin < range.end {
                        ranges.push(range.begin..range.end);
                    }
                }
            }
            let scope = match (entry.tag(), open.last()) {
                _ if ranges.is_empty() => None,
                (gimli::DW_TAG_subprogram, _) => self.add_function(index, &entry, ranges, &is_live),
                (_, Some(&(_, Some(parent)))) => {
                    let stated = entry.attr_value(gimli::DW_AT_entry_pc).and_then(|it| unit.attr_address(it).ok()?);
                    let copy = self.push(index, &entry, stated.unwrap_or(ranges[0].start));
                    self.all[parent].inlined.extend(ranges.into_iter().map(|range| (range, copy)));
                    Some(copy)
                }
                _ => None,
            };
            open.push((entry.depth(), scope));
        }
        Ok(())
    }

    fn add_function(
        &mut self,
        unit: usize,
        entry: &DebuggingInformationEntry<Reader<'_>>,
        mut ranges: Vec<Range<u64>>,
        is_live: impl Fn(&Range<u64>) -> bool,
    ) -> Option<usize> {
        let size = ranges[0].end - ranges[0].start;
        // Compilers list the part with the entry first.
        if !is_live(&ranges[0]) {
            let function = self.push(unit, entry, 0);
            self.dropped.push((function, size));
            return None;
        }
        ranges.retain(|range| range.start != 0);
        let function = self.push(unit, entry, ranges[0].start);
        self.functions.extend(ranges.into_iter().map(|range| (range, function)));
        Some(function)
    }

    fn push(&mut self, unit: usize, entry: &DebuggingInformationEntry<Reader<'_>>, address: u64) -> usize {
        let call = Position {
            file: file_number(entry.attr_value(gimli::DW_AT_call_file)).unwrap_or(u64::MAX),
            line: number(entry, gimli::DW_AT_call_line),
            column: number(entry, gimli::DW_AT_call_column),
        };
        let inlined = Vec::new();
        let declaration = OnceCell::new();
        self.all.push(Scope { unit, offset: entry.offset(), entry: address, call, inlined, declaration });
        self.all.len() - 1
    }

    /// Gives a [dropped](Self::dropped) function the code that it turned out to have.
    pub fn place(&mut self, function: usize, range: Range<u64>) {
        self.all[function].entry = range.start;
        self.functions.push((range, function));
    }

    /// Makes ready for look-ups.
    pub fn sort(&mut self) {
        self.functions.sort_by_key(|(range, _)| range.start);
        for scope in &mut self.all {
            scope.inlined.sort_by_key(|(range, _)| range.start);
        }
    }

    /// The functions whose code has `address`: several where the linker has folded them.
    pub fn functions_at(&self, address: u64) -> impl Iterator<Item = usize> {
        let end = self.functions.partition_point(|(range, _)| range.start <= address);
        let start = end
            .checked_sub(1)
            .map_or(0, |last| self.functions.partition_point(|(range, _)| range.start < self.functions[last].0.start));
        self.functions[start..end].iter().filter(move |(range, _)| address < range.end).map(|&(_, function)| function)
    }

    /// `function` and the copies in it that have `address`, outermost first.
    pub fn nest(&self, function: usize, address: u64) -> Vec<usize> {
        let inner = |&scope: &usize| {
            let inlined = &self.all[scope].inlined;
            let last = inlined.partition_point(|(range, _)| range.start <= address).checked_sub(1)?;
            (address < inlined[last].0.end).then_some(inlined[last].1)
        };
        std::iter::successors(Some(function), inner).collect()
    }
}

/// Zero if the entry lacks the attribute.
pub(super) fn number(entry: &DebuggingInformationEntry<Reader<'_>>, name: gimli::DwAt) -> u32 {
    entry.attr(name).and_then(|attribute| u32::try_from(attribute.udata_value()?).ok()).unwrap_or(0)
}

pub(super) fn file_number(value: Option<AttributeValue<Reader<'_>>>) -> Option<u64> {
    if let Some(AttributeValue::FileIndex(number)) = value { Some(number) } else { None }
}
