//! From an address to its lines and inlined frames.
//!
//! The line tables say which code is whose, since they are all that every linker keeps right for folded code. A
//! table's rows, and the entries of its units, are read when an address first leads there.

mod entries;
mod lines;
mod listings;
mod scopes;
mod units;

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{DwarfPackage, DwoId};
use object::{Object as _, ObjectSection, SectionKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::files::{Files, SourceFile};
use super::source::{CopyId, SourceFrame, SourceLine};
use crate::image::{DebugInfo, Image, Reader, Symbols};
use crate::map::{Location, Routine};
use crate::model::Object;
use lines::LineIndex;
pub(crate) use listings::{Compiler, FunctionCopy, LineRow, Listing, Place};
use scopes::{Declaration, Scopes};
use units::Units;

/// The DWARF of one binary.
pub(super) struct Index<'a> {
    object: &'a Object,
    image: &'a Image,
    debug_info: &'a DebugInfo,
    pub files: Files<'a>,
    main: Units<'a>,
    /// The units of `main` that stand for split ones.
    skeletons: FxHashMap<DwoId, usize>,
    supplement: OnceCell<Option<Units<'a>>>,
    packages: OnceCell<Vec<DwarfPackage<Reader<'a>>>>,
    lines: LineIndex<'a>,
    /// For each line table, those of its units.
    scopes: Vec<OnceCell<Scopes>>,
    /// For each body.
    origins: Vec<OnceCell<Vec<Origin>>>,
}

/// One of the pieces of source that a body was compiled from. It has several if the linker folded them.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    sequence: usize,
    /// Which of the functions at the body's start it is, if there is a choice.
    function: Option<usize>,
}

/// Where DWARF says that a function's name is written.
pub(super) struct NamePlace<'a> {
    pub name: &'a str,
    pub line: u32,
    pub column: u32,
}

impl<'a> Index<'a> {
    /// `None` if there are no lines. Beyond the `wanted` code, it may know nothing.
    pub fn read(object: &'a Object, wanted: Option<&[Range<u64>]>) -> Option<Self> {
        let image = &object.image;
        let debug_info = image.debug_info(&object.path)?;
        let main = Units::read_for(debug_info.dwarf(image.bytes())?, wanted);
        let is_entry = |address| routine_at(object, address).is_some();
        let lines = LineIndex::read(&main, &code_sections(image.bytes()), is_entry);
        if lines.bodies.is_empty() {
            return None;
        }
        if let Some(path) = &debug_info.missing_supplement {
            image.gaps.missing_dwarf(path);
        }
        let skeletons = main.all.iter().enumerate().filter_map(|(index, unit)| Some((unit.dwo_id()?, index)));
        Some(Self {
            object,
            image,
            debug_info,
            files: Files::new(&image.source_map),
            skeletons: skeletons.collect(),
            main,
            supplement: OnceCell::new(),
            packages: OnceCell::new(),
            scopes: lines.tables.iter().map(|_| OnceCell::new()).collect(),
            origins: lines.bodies.iter().map(|_| OnceCell::new()).collect(),
            lines,
        })
    }

    /// Of the code at `address`. The first is that of the symbol by which its routine goes.
    pub fn origins(&self, address: u64) -> &[Origin] {
        let Some(body) = self.lines.body_at(address) else { return &[] };
        self.origins[body].get_or_init(|| self.tell_apart(body))
    }

    /// The innermost line, and the column in it or zero.
    pub fn line(&self, origin: Origin, address: u64) -> Option<(SourceLine<'_>, u32)> {
        let row = self.lines.row_at(origin.sequence, address)?;
        let unit = self.lines.tables[self.table(origin)].units[0];
        Some((self.source_line(unit, row.file.into(), row.line)?, row.column))
    }

    /// Innermost first.
    pub fn frames(&self, origin: Origin, address: u64) -> Vec<SourceFrame<'_>> {
        let Some(function) = self.function(origin, address) else { return Vec::new() };
        let table = self.table(origin);
        let scopes = self.scopes(table);
        let (mut line, mut column) =
            self.line(origin, address).map_or((None, 0), |(line, column)| (Some(line), column));
        let mut frames = Vec::new();
        for index in scopes.nest(function, address).into_iter().rev() {
            let scope = &scopes.all[index];
            let declared = self.declaration(scope);
            frames.push(SourceFrame {
                symbol: symbol_of(declared),
                line,
                column: Some(column).filter(|&column| column > 0),
                declaration: line_of(declared),
                is_artificial: declared.is_artificial,
                copy: CopyId(table, index),
            });
            (line, column) = (self.source_line(scope.unit, scope.call.file, scope.call.line), scope.call.column);
        }
        frames
    }

    /// The symbol of the function that is entered at `address`.
    pub fn symbol_at(&self, origin: Origin, address: u64) -> Option<&str> {
        let scope = &self.scopes(self.table(origin)).all[self.function(origin, address)?];
        Some(symbol_of(self.declaration(scope))).filter(|symbol| scope.entry == address && !symbol.is_empty())
    }

    pub fn written_name(&self, origin: Origin, address: u64) -> Option<&str> {
        self.declaration(&self.scopes(self.table(origin)).all[self.function(origin, address)?]).name.as_deref()
    }

    /// Of the functions in `file` that share a unit with the code at `address`, by line.
    pub fn name_places(&self, address: u64, file: &SourceFile) -> Vec<NamePlace<'_>> {
        let Some(&origin) = self.origins(address).first() else { return Vec::new() };
        let mut places = Vec::new();
        for scope in &self.scopes(self.table(origin)).all {
            let declared = self.declaration(scope);
            if let Some(name) = &declared.name
                && declared.file.as_deref() == Some(file)
                && !declared.is_artificial
                && declared.line > 0
                && declared.column > 0
            {
                places.push(NamePlace { name, line: declared.line, column: declared.column });
            }
        }
        places.sort_by_key(|place| (place.line, place.column, place.name));
        places.dedup_by_key(|place| (place.line, place.column, place.name));
        places
    }

    fn table(&self, origin: Origin) -> usize {
        self.lines.sequences[origin.sequence].table
    }

    fn source_line(&self, unit: usize, file: u64, line: u32) -> Option<SourceLine<'_>> {
        if line == 0 { None } else { Some(SourceLine { file: self.main.file(unit, file, &self.files)?, line }) }
    }

    fn function(&self, origin: Origin, address: u64) -> Option<usize> {
        let functions = || self.scopes(self.table(origin)).functions_at(address);
        origin.function.and_then(|own| functions().find(|&it| it == own)).or_else(|| functions().next())
    }

    fn scopes(&self, table: usize) -> &Scopes {
        self.scopes[table].get_or_init(|| {
            let is_entry = |address| routine_at(self.object, address).is_some();
            let is_live = |range: &Range<u64>| self.lines.vouches_for(table, range, is_entry);
            let mut scopes = Scopes::default();
            for &unit in &self.lines.tables[table].units {
                scopes.add(unit, self.home(unit).unit(), is_live);
            }
            // lld wipes the address of a function that it folds, and keeps its lines and its symbol.
            for (function, size) in std::mem::take(&mut scopes.dropped) {
                let symbol = symbol_of(self.declaration(&scopes.all[function]));
                let mut ranges = self.symbols().shared_addresses(symbol).iter().map(|&it| it..it.saturating_add(size));
                if let Some(range) = ranges.find(is_live) {
                    scopes.place(function, range);
                }
            }
            scopes.sort();
            scopes
        })
    }

    fn symbols(&self) -> &'a Symbols {
        self.image.symbols(&self.object.path)
    }

    /// Pairs a body's sequences with their functions, and drops the repeats that each unit has of an inline function.
    fn tell_apart(&self, body: usize) -> Vec<Origin> {
        let lines::Body { start, sequences, .. } = &self.lines.bodies[body];
        let mut origins: Vec<_> = sequences.clone().map(|sequence| Origin { sequence, function: None }).collect();
        if origins.len() == 1 {
            return origins;
        }
        let first_line = |origin: Origin| {
            let row = self.lines.rows(origin.sequence).first()?;
            self.source_line(self.lines.tables[self.table(origin)].units[0], row.file.into(), row.line)
        };
        // This spares a large C++ program the reading of all its units.
        if self.symbols().at(*start).len() == 1 && origins.iter().all(|&it| first_line(it) == first_line(origins[0])) {
            return vec![origins[0]];
        }

        for same_table in origins.chunk_by_mut(|&a, &b| self.table(a) == self.table(b)) {
            let scopes = self.scopes(self.table(same_table[0]));
            let declared = |function: usize| (line_of(self.declaration(&scopes.all[function])), function);
            let mut functions: Vec<_> = scopes.functions_at(*start).map(declared).collect();
            functions.sort_unstable();
            for origin in same_table {
                // A function's code starts on the line of its name, or just below.
                let own_line = first_line(*origin);
                let nearest = functions.partition_point(|&(line, _)| line <= own_line).saturating_sub(1);
                origin.function = (nearest < functions.len()).then(|| functions.remove(nearest).1);
            }
        }
        let symbol = |origin: Origin| {
            let scope = &self.scopes(self.table(origin)).all[origin.function?];
            Some(symbol_of(self.declaration(scope)))
        };
        let mut seen = FxHashSet::default();
        origins.retain(|&origin| seen.insert((symbol(origin), first_line(origin))));
        let name = routine_at(self.object, *start).and_then(|routine| routine.name.as_deref());
        origins.sort_by_key(|&origin| symbol(origin) != name);
        origins
    }
}

fn symbol_of(declaration: &Declaration) -> &str {
    declaration.symbol.as_deref().or(declaration.name.as_deref()).unwrap_or_default()
}

fn line_of(declaration: &Declaration) -> Option<SourceLine<'_>> {
    Some(SourceLine { file: declaration.file.as_deref()?, line: declaration.line }).filter(|it| it.line > 0)
}

fn routine_at(object: &Object, address: u64) -> Option<&Routine> {
    let routines = &object.map.routines;
    routines.binary_search_by_key(&address, |routine| routine.address).ok().map(|index| &routines[index])
}

/// At the original's addresses.
fn code_sections(image: &[u8]) -> Vec<Range<u64>> {
    let Ok(file) = object::File::parse(image) else { return Vec::new() };
    let shift = Location::find(&file).map_or(0, |added| added.shift());
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
        let start = section.address().wrapping_sub(shift);
        ranges.push(start..start.saturating_add(section.size()));
    }
    ranges
}
