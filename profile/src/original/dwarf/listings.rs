//! All rows of the line tables, by the compiled function that they are in.

use std::ops::Range;

use gimli::AttributeValue;
use rustc_hash::FxHashMap;

use super::{Index, Origin, line_of};
use crate::original::SourceLine;

/// A compiled function, with its cold parts.
pub(crate) struct Listing<'a> {
    pub compiler: Compiler,
    /// The function itself, and then what is inlined, each after the copy that it is inlined into.
    pub copies: Vec<FunctionCopy<'a>>,
    /// By address.
    pub rows: Vec<LineRow<'a>>,
}

/// The compilers whose habits with lines matter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compiler {
    UnoptimisedGcc,
    Rust,
    Other,
}

/// One copy of a source function. Of code that has only lines, as from an assembler, no more than its entry is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct FunctionCopy<'a> {
    /// Mangled. A C function has none, nor with GCC a C++ function that is local to its file.
    pub symbol: Option<&'a str>,
    /// As it is written in the source.
    pub name: Option<&'a str>,
    /// Where its definition has its name.
    pub declaration: Option<Place<'a>>,
    /// The compiler made it up.
    pub is_artificial: bool,
    pub entry: u64,
    /// The copy that it is inlined into, and where in that.
    pub parent: Option<usize>,
    pub call: Option<Place<'a>>,
}

pub(crate) struct LineRow<'a> {
    /// Empty if the row only marks a place.
    pub code: Range<u64>,
    pub place: Option<Place<'a>>,
    /// A statement starts here.
    pub is_statement: bool,
    /// The innermost copy at its address.
    pub copy: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place<'a> {
    pub line: SourceLine<'a>,
    /// Zero if it is not known.
    pub column: u32,
}

#[derive(Default)]
struct Collector<'a> {
    listings: Vec<Listing<'a>>,
    /// By table and scope: the index of the listing, and of the copy in it.
    scopes: FxHashMap<(usize, usize), (usize, usize)>,
    /// The listings of code in no function, by sequence and the address of its routine.
    routines: FxHashMap<(usize, u64), usize>,
    /// By unit.
    compilers: FxHashMap<usize, Compiler>,
}

impl Listing<'_> {
    pub fn entry(&self) -> u64 {
        self.copies[0].entry
    }
}

impl Index<'_> {
    /// Functions that the linker folded have one each, with the same entry.
    pub fn listings(&self) -> Vec<Listing<'_>> {
        let mut collector = Collector::default();
        for body in &self.lines.bodies {
            for &origin in self.origins(body.start) {
                collector.add_sequence(self, origin);
            }
        }
        for listing in &mut collector.listings {
            listing.rows.sort_by_key(|row| row.code.start);
        }
        collector.listings
    }

    fn compiler(&self, unit: usize) -> Compiler {
        let unit = self.home(unit).unit();
        let Ok(root) = unit.entry(unit.header.root_offset()) else { return Compiler::Other };
        if root.attr_value(gimli::DW_AT_language) == Some(AttributeValue::Language(gimli::DW_LANG_Rust)) {
            return Compiler::Rust;
        }
        let producer = root.attr_value(gimli::DW_AT_producer).and_then(|value| unit.attr_string(value).ok());
        if producer.is_some_and(|it| is_unoptimised_gcc(&it.to_string_lossy())) {
            Compiler::UnoptimisedGcc
        } else {
            Compiler::Other
        }
    }
}

/// GCC records its options, as in `GNU C17 12.2.0 -mtune=generic -g -O2`, unless it is told not to.
fn is_unoptimised_gcc(producer: &str) -> bool {
    let level = producer.rsplit(' ').find(|word| word.starts_with("-O"));
    producer.starts_with("GNU C") && producer.contains(" -") && level.is_none_or(|level| level == "-O0")
}

impl<'a> Collector<'a> {
    fn add_sequence(&mut self, index: &'a Index<'_>, origin: Origin) {
        let table = index.table(origin);
        let unit = index.lines.tables[table].units[0];
        let rows = index.lines.rows(origin.sequence);
        let ends = rows.iter().skip(1).map(|next| next.address).chain([index.lines.end_of(origin.sequence)]);
        for (row, end) in rows.iter().zip(ends) {
            let (listing, copy) = match index.function(origin, row.address) {
                Some(function) => self.copy_at(index, table, function, row.address),
                None => match self.listing_of_routine(index, origin, row.address) {
                    Some(listing) => (listing, 0),
                    None => continue,
                },
            };
            let line = index.source_line(unit, row.file.into(), row.line);
            self.listings[listing].rows.push(LineRow {
                code: row.address..end.max(row.address),
                place: line.map(|line| Place { line, column: row.column }),
                is_statement: row.is_statement,
                copy,
            });
        }
    }

    /// The listing of `function`, and its innermost copy at `address`.
    fn copy_at(&mut self, index: &'a Index<'_>, table: usize, function: usize, address: u64) -> (usize, usize) {
        let scopes = index.scopes(table);
        let mut outer: Option<(usize, usize)> = None;
        for number in scopes.nest(function, address) {
            if let Some(&known) = self.scopes.get(&(table, number)) {
                outer = Some(known);
                continue;
            }
            let scope = &scopes.all[number];
            let declared = index.declaration(scope);
            let call = index.source_line(scope.unit, scope.call.file, scope.call.line);
            let listing = outer.map_or_else(|| self.open(index, scope.unit), |(listing, _)| listing);
            let copies = &mut self.listings[listing].copies;
            copies.push(FunctionCopy {
                symbol: declared.symbol.as_deref(),
                name: declared.name.as_deref(),
                declaration: line_of(declared).map(|line| Place { line, column: declared.column }),
                is_artificial: declared.is_artificial,
                entry: scope.entry,
                parent: outer.map(|(_, copy)| copy),
                call: call.map(|line| Place { line, column: scope.call.column }),
            });
            outer = Some((listing, copies.len() - 1));
            self.scopes.insert((table, number), (listing, copies.len() - 1));
        }
        outer.expect("a nest starts with its function")
    }

    /// For an address in no function. `None` if it is in the padding after one.
    fn listing_of_routine(&mut self, index: &'a Index<'_>, origin: Origin, address: u64) -> Option<usize> {
        let routines = &index.object.map.routines;
        let routine = routines[..routines.partition_point(|routine| routine.address <= address)].last();
        let first = index.lines.rows(origin.sequence)[0].address;
        let entry = routine.map_or(first, |routine| routine.address.max(first));
        if index.function(origin, entry).is_some() {
            return None;
        }
        if let Some(&known) = self.routines.get(&(origin.sequence, entry)) {
            return Some(known);
        }
        let listing = self.open(index, index.lines.tables[index.table(origin)].units[0]);
        self.listings[listing].copies.push(FunctionCopy { entry, ..FunctionCopy::default() });
        self.routines.insert((origin.sequence, entry), listing);
        Some(listing)
    }

    fn open(&mut self, index: &Index<'_>, unit: usize) -> usize {
        let compiler = *self.compilers.entry(unit).or_insert_with(|| index.compiler(unit));
        self.listings.push(Listing { compiler, copies: Vec::new(), rows: Vec::new() });
        self.listings.len() - 1
    }
}
