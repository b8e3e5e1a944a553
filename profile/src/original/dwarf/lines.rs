//! The line tables of all units, by address, without the code that the linker dropped.
//!
//! A table has a *sequence* of rows for each section of code. A linker does not edit tables. It points the sequence
//! of a dropped section at address zero, and that of a folded or repeated one at the copy that it kept.

use std::cell::OnceCell;
use std::collections::hash_map::Entry;
use std::ops::Range;

use gimli::{ColumnType, CompleteLineProgram, LineSequence};
use rustc_hash::FxHashMap;

use super::units::Units;
use crate::image::Reader;

pub(super) struct LineIndex<'a> {
    pub tables: Vec<Table<'a>>,
    /// By start, and then in the order of the link.
    pub sequences: Vec<Sequence<'a>>,
    /// By start.
    pub bodies: Vec<Body>,
}

pub(super) struct Table<'a> {
    program: CompleteLineProgram<Reader<'a>>,
    /// Those that share it, which is rarely more than one.
    pub units: Vec<usize>,
}

pub(super) struct Sequence<'a> {
    pub table: usize,
    raw: LineSequence<Reader<'a>>,
    rows: OnceCell<Vec<Row>>,
}

/// A stretch of code, and the sequences that all claim it.
pub(super) struct Body {
    pub start: u64,
    end: u64,
    pub sequences: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub address: u64,
    pub file: u32,
    /// Zero for code that stems from no line.
    pub line: u32,
    /// Zero if it is not known.
    pub column: u32,
    pub is_statement: bool,
}

impl<'a> LineIndex<'a> {
    /// `code` are the sections of code, and `is_entry` tells where routines start.
    pub fn read(units: &Units<'a>, code: &[Range<u64>], is_entry: impl Fn(u64) -> bool) -> Self {
        let is_code = |address: u64| address != 0 && (code.is_empty() || code.iter().any(|it| it.contains(&address)));
        let mut tables = Vec::<Table<'a>>::new();
        let mut sequences = Vec::new();
        let mut by_offset = FxHashMap::<usize, Option<usize>>::default();
        for (index, unit) in units.all.iter().enumerate() {
            let Some(program) = unit.opened().and_then(|unit| unit.line_program.as_ref()) else { continue };
            let table = match by_offset.entry(program.header().offset().0) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(unknown) => *unknown.insert(program.clone().sequences().ok().map(|(program, found)| {
                    let live = found.into_iter().filter(|raw| is_code(raw.start) && raw.start < raw.end);
                    sequences.extend(live.map(|raw| Sequence { table: tables.len(), raw, rows: OnceCell::new() }));
                    tables.push(Table { program, units: Vec::new() });
                    tables.len() - 1
                })),
            };
            if let Some(table) = table {
                tables[table].units.push(index);
            }
        }
        sequences.sort_by_key(|sequence| sequence.raw.start);

        let mut bodies = Vec::<Body>::new();
        let mut next = 0;
        for group in sequences.chunk_by(|a, b| a.raw.start == b.raw.start) {
            let (start, end) = (group[0].raw.start, group.iter().map(|it| it.raw.end).fold(0, u64::max));
            // gold leaves the offset within a dropped section, which may look like an address in other code.
            if bodies.last().is_none_or(|last| last.end <= start) || is_entry(start) {
                bodies.push(Body { start, end, sequences: next..next + group.len() });
            }
            next += group.len();
        }
        Self { tables, sequences, bodies }
    }

    /// The index of the body that has `address`.
    pub fn body_at(&self, address: u64) -> Option<usize> {
        let index = self.bodies.partition_point(|body| body.start <= address).checked_sub(1)?;
        (address < self.bodies[index].end).then_some(index)
    }

    /// The rows of the sequence with this index, by address. Several may have the same.
    pub fn rows(&self, sequence: usize) -> &[Row] {
        let sequence = &self.sequences[sequence];
        sequence.rows.get_or_init(|| {
            let mut program = self.tables[sequence.table].program.resume_from(&sequence.raw);
            let mut rows = Vec::new();
            while let Ok(Some((_, row))) = program.next_row()
                && !row.end_sequence()
            {
                let narrow = |number: u64| u32::try_from(number).unwrap_or(0);
                rows.push(Row {
                    address: row.address(),
                    file: u32::try_from(row.file_index()).unwrap_or(u32::MAX),
                    line: row.line().map_or(0, |line| narrow(line.get())),
                    column: if let ColumnType::Column(column) = row.column() { narrow(column.get()) } else { 0 },
                    is_statement: row.is_stmt(),
                });
            }
            rows
        })
    }

    pub fn end_of(&self, sequence: usize) -> u64 {
        self.sequences[sequence].raw.end
    }

    /// The row of the instruction at `address`, which is the last of those that start there.
    pub fn row_at(&self, sequence: usize, address: u64) -> Option<Row> {
        let rows = self.rows(sequence);
        let index = rows.partition_point(|row| row.address <= address).checked_sub(1)?;
        (address < self.sequences[sequence].raw.end).then(|| rows[index])
    }

    /// Whether `range` lies within a sequence of `table`, and starts at a row or at a routine's entry.
    pub fn vouches_for(&self, table: usize, range: &Range<u64>, is_entry: impl Fn(u64) -> bool) -> bool {
        let Some(body) = self.body_at(range.start) else { return false };
        let all = self.bodies[body].sequences.clone();
        let first = all.start + self.sequences[all.clone()].partition_point(|sequence| sequence.table < table);
        let mut own = (first..all.end).take_while(|&sequence| self.sequences[sequence].table == table);
        own.any(|sequence| {
            let starts_row = || self.row_at(sequence, range.start).is_some_and(|row| row.address == range.start);
            range.end <= self.sequences[sequence].raw.end && (is_entry(range.start) || starts_row())
        })
    }
}
