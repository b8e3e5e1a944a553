//! One compiled function: which source each of its rows stands for, and how often that ran.
//!
//! It holds *copies* of source functions: its own, and those that are inlined into it.

use std::ops::Range;

use eelrs_arch::Instruction;

use super::Runs;
use super::branches::{BranchWay, Destination};
use super::counts::{Counts, Outcome, Stretch};
use super::functions::without_arguments;
use super::habits::Braces;
use crate::original::{FunctionCopy, LineRow, Listing, Original, Place, SourceLine};

/// So many rows tell where a way of a branch leads.
const ROWS_OF_A_DESTINATION: usize = 8;

/// A copy by its first address and its depth, which are the same in all functions that the linker folded into one.
pub(super) type CopyKey = (u64, usize);

pub(super) struct Compiled<'c, 'o, 'a> {
    pub original: &'o Original<'a>,
    pub counts: &'c Counts,
    pub listing: &'c Listing<'o>,
    /// For each copy of the listing.
    pub copies: Vec<CopyFacts<'o>>,
    /// The rows that have code, by address.
    pub code_rows: Vec<&'c LineRow<'o>>,
    pub braces: Braces<'o>,
    /// Some of its code has probes.
    is_instrumented: bool,
}

pub(super) struct CopyFacts<'o> {
    pub key: CopyKey,
    pub symbol: Option<&'o str>,
    /// Where its name is written, if that is known.
    pub start: Option<SourceLine<'o>>,
    /// The last line that has its code.
    pub last: Option<SourceLine<'o>>,
}

impl<'c, 'o, 'a> Compiled<'c, 'o, 'a> {
    pub fn new(original: &'o Original<'a>, counts: &'c Counts, listing: &'c Listing<'o>) -> Self {
        let code_rows: Vec<_> = listing.rows.iter().filter(|row| !row.code.is_empty()).collect();
        let is_instrumented = code_rows.iter().any(|row| counts.stretch_at(row.code.start).is_some());
        let mut compiled = Self {
            original,
            counts,
            listing,
            copies: Vec::new(),
            code_rows,
            braces: Braces::default(),
            is_instrumented,
        };
        compiled.braces = compiled.find_braces();
        compiled.survey_copies();
        compiled
    }

    fn survey_copies(&mut self) {
        for copy in &self.listing.copies {
            let mut symbol = copy.symbol;
            let mut start = copy.declaration;
            if copy.parent.is_none() {
                symbol = symbol.or_else(|| symbol_among(self.symbols(), copy));
                start = start.or(self.braces.opening);
            }
            let depth = copy.parent.map_or(0, |parent| self.copies[parent].key.1 + 1);
            self.copies.push(CopyFacts { key: (u64::MAX, depth), symbol, start: start.map(|it| it.line), last: None });
        }
        for row in &self.code_rows {
            self.copies[row.copy].include(row.code.start, row.place);
        }
        for (index, copy) in self.listing.copies.iter().enumerate().rev() {
            if let Some(parent) = copy.parent {
                let (first_address, _) = self.copies[index].key;
                self.copies[parent].include(first_address, copy.call);
            }
        }
    }

    /// Those at its entry.
    pub fn symbols(&self) -> &'a [String] {
        self.original.symbols_at(self.listing.entry())
    }

    pub fn decode(&self, code: Range<u64>) -> Vec<Instruction> {
        self.original.code().map(|it| it.decode(code.start, code.end, &mut Vec::new())).unwrap_or_default()
    }

    /// `copy`, and those that it is inlined into.
    pub fn outwards(&self, copy: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(copy), |&copy| self.listing.copies[copy].parent)
    }

    fn rows_from(&self, address: u64) -> &[&'c LineRow<'o>] {
        &self.code_rows[self.code_rows.partition_point(|row| row.code.end <= address)..]
    }

    pub fn row_at(&self, address: u64) -> Option<&'c LineRow<'o>> {
        self.rows_from(address).first().copied().filter(|row| row.code.contains(&address))
    }

    /// Of its busiest instruction, or `None` if none of them stands for source.
    pub fn runs_of(&self, row: &LineRow<'o>) -> Option<Runs> {
        let code = row.code.start..row.code.end.max(row.code.start.saturating_add(1));
        let mut stretches = self.counts.stretches_in(code).peekable();
        let is_closing_brace = row.place == self.braces.closing;
        if stretches.peek().is_none() {
            // Code in no block of an instrumented routine is code that nothing leads to.
            let is_unreachable = self.is_instrumented && !self.counts.is_left_alone(row.code.start);
            return if is_closing_brace { None } else { Some(is_unreachable.then_some(0)) };
        }
        let is_source = |stretch: &&Stretch| {
            if is_closing_brace { self.is_more_than_epilogue(row, stretch) } else { !self.is_unwinding(stretch) }
        };
        stretches.filter(is_source).map(|stretch| stretch.runs).max()
    }

    /// How often `copy` was entered. Its entry may also be the head of a loop.
    pub fn entries_of(&self, copy: usize) -> Runs {
        let is_inside = |address| self.row_at(address).is_some_and(|row| self.outwards(row.copy).any(|it| it == copy));
        self.counts.entries_at(self.listing.copies[copy].entry, is_inside)
    }

    /// `way` is of a branch in `copy`.
    pub fn branch_way(&self, way: &Outcome, copy: usize) -> BranchWay {
        let Some(target) = &way.target else { return BranchWay { taken: way.taken, destinations: vec![None] } };
        let rows = self.rows_from(target.start).iter().take_while(|row| row.code.start < target.end);
        let destinations = rows.take(ROWS_OF_A_DESTINATION).filter_map(|row| self.seen_from(copy, row)).collect();
        BranchWay { taken: way.taken, destinations }
    }

    /// Where `row` is in the source of `copy`: code that is inlined into that stands at its call.
    fn seen_from(&self, copy: usize, row: &LineRow<'o>) -> Option<Destination> {
        let mut place = row.place;
        for inner in self.outwards(row.copy) {
            if inner == copy {
                return place.map(|place| Some((place.line.line, place.column)));
            }
            place = self.listing.copies[inner].call;
        }
        Some(None)
    }
}

impl<'o> CopyFacts<'o> {
    fn include(&mut self, address: u64, place: Option<Place<'o>>) {
        self.key.0 = self.key.0.min(address);
        if let Some(Place { line, .. }) = place
            && self.start.is_none_or(|start| start.file == line.file)
        {
            self.last = self.last.max(Some(line));
        }
    }
}

/// Which of the `symbols` at its entry is that of `function`, to which DWARF gives none. GCC leaves out that of a C++
/// function that is local to its file, and a C function goes by its name.
fn symbol_among<'o>(symbols: &'o [String], function: &FunctionCopy<'o>) -> Option<&'o str> {
    let Some(name) = function.name else { return symbols.first().map(String::as_str) };
    let mut mangled = symbols.iter().filter(|symbol| symbol.starts_with("_Z"));
    let symbol = mangled.clone().find(|symbol| symbol.contains(without_arguments(name))).or_else(|| mangled.next())?;
    // What follows a dot names a clone, as in `.constprop.0`.
    symbol.split('.').next()
}
