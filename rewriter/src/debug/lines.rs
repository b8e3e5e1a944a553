//! Line tables. Each new one has the header of the old, so that files keep their numbers.

use std::ops::Range;

use eelrs_arch::Addr;
use gimli::{ColumnType, LineProgramHeader, Section, UnitRef};

use super::code::{FragmentCopy, Piece, UnitCode};
use super::writer::Bytes;
use super::{Reader, Result, Skipped};
use crate::elf::Format;
use crate::ranges;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
    column: u32,
    discriminator: u32,
    is_statement: bool,
    ends_prologue: bool,
    starts_epilogue: bool,
    ends_sequence: bool,
}

/// The table of an old unit.
pub(super) struct OldLines<'u, 'a> {
    format: Format,
    header: &'u LineProgramHeader<Reader<'a>>,
    header_bytes: &'a [u8],
    /// By address, without the sequences of code that the linker dropped or folded into other code.
    rows: Vec<Row>,
}

/// Where a debugger is to stop for a breakpoint on a function.
#[derive(Clone, Copy)]
struct PrologueEnd {
    row: Row,
    /// In the new code.
    address: u64,
    /// The instruction that the row is for has no copy, as a jump that has become needless.
    is_dropped: bool,
}

impl Row {
    /// The same line, as no place to stop at.
    fn continued(self) -> Self {
        Self { is_statement: false, ends_prologue: false, starts_epilogue: false, ..self }
    }
}

impl<'u, 'a> OldLines<'u, 'a> {
    pub fn read(unit: UnitRef<'u, Reader<'a>>, format: Format) -> Result<Self> {
        let program = unit.unit.line_program.as_ref().ok_or(Skipped)?;
        let header = program.header();
        if header.opcode_base() <= gimli::DW_LNS_fixed_advance_pc.0 {
            return Err(Skipped);
        }
        let size =
            usize::from(header.format().initial_length_size()) + header.unit_length() - header.raw_program_buf().len();
        let header_bytes = &unit.dwarf.debug_line.reader().slice()[header.offset().0..][..size];

        let (mut all, mut reader) = (Vec::new(), program.clone().rows());
        while let Some((_, row)) = reader.next_row()? {
            all.push(Row {
                address: row.address(),
                file: row.file_index() as u32,
                line: row.line().map_or(0, |line| line.get() as u32),
                column: if let ColumnType::Column(column) = row.column() { column.get() as u32 } else { 0 },
                discriminator: row.discriminator() as u32,
                is_statement: row.is_stmt(),
                ends_prologue: row.prologue_end(),
                starts_epilogue: row.epilogue_begin(),
                ends_sequence: row.end_sequence(),
            });
        }
        let mut sequences: Vec<&[Row]> = all.split_inclusive(|row| row.ends_sequence).collect();
        sequences.retain(|rows| rows[rows.len() - 1].ends_sequence && rows.is_sorted_by_key(|row| row.address));
        sequences.sort_by_key(|rows| rows[0].address);
        let mut rows: Vec<Row> = Vec::with_capacity(all.len());
        for sequence in sequences {
            if sequence[0].address >= rows.last().map_or(1, |last| last.address) {
                rows.extend_from_slice(sequence);
            }
        }
        Ok(Self { format, header, header_bytes, rows })
    }

    /// The code that it tells of, sorted.
    pub fn ranges(&self) -> impl Iterator<Item = Range<Addr>> {
        let sequences = self.rows.split_inclusive(|row| row.ends_sequence);
        sequences.map(|rows| Addr(rows[0].address)..Addr(rows[rows.len() - 1].address))
    }

    /// The table of the new unit.
    pub fn for_copies(&self, code: &UnitCode<'_>, is_unoptimised: bool) -> Vec<u8> {
        let mut table = Table::new(self);
        for (fragment, pieces) in &code.fragments {
            let rows = self.rows_of(fragment);
            let (pieces, opening) = (&code.pieces[pieces.clone()], group_at(rows, fragment.original.start));
            let prologue_end = prologue_end(fragment, pieces, rows, is_unoptimised);
            let first = table.last_of(opening.get(..1).unwrap_or_default());
            table.push(Row { address: fragment.new.start.0, ..first.continued() });
            // GDB steps into a function as far as its second row. Unless the first covers the prologue, that is too early.
            let has_prologue = prologue_end.is_some_and(|end| end.row.address > fragment.original.start.0);
            let covered = opening.first().filter(|_| has_prologue && opening.len() == 1).map(|row| row.address);
            for (index, piece) in pieces.iter().enumerate() {
                if !piece.is_added() {
                    table.copy(piece, start_of(pieces, index), rows, covered, prologue_end);
                } else if let Some(last) = table
                    .last
                    .filter(|last| code.is_for_stepping && !piece.leads_in && index > 0 && last.address < piece.new.0)
                {
                    // A probe goes on the line before it, since LLDB would take another for the place of a breakpoint.
                    // Unless it has a row, GDB takes a step that lands in it for one into that line.
                    table.push(Row { address: piece.new.0, discriminator: 0, ..last.continued() });
                }
            }
            table.end_sequence(fragment.new.end.0);
        }
        table.finish()
    }

    /// The rows that hold in the original of `fragment`.
    fn rows_of(&self, fragment: &FragmentCopy) -> &[Row] {
        let Range { start, end } = fragment.original;
        let start = group_at(&self.rows, start).first().map_or(start.0, |row| row.address);
        let rest = &self.rows[self.rows.partition_point(|row| row.address < start)..];
        &rest[..rest.partition_point(|row| row.address < end.0)]
    }

    /// The table that the old unit gets. Of copied code it keeps the first line, which is that of a function's address.
    /// One more row sends a breakpoint on the function past the patch, to code that no longer runs.
    pub fn without_copied(&self, code: &UnitCode<'_>, patched: &[Range<Addr>]) -> Vec<u8> {
        let (mut table, mut begun, mut passed) = (Table::new(self), None, None);
        for &row in &self.rows {
            let address = Addr(row.address);
            let fragment = code.around(address).map(|fragment| fragment.original.start);
            if row.ends_sequence {
                table.end_sequence(row.address);
                begun = None;
            } else if fragment.is_none() {
                table.push(row);
            } else if begun != fragment {
                table.push(Row { discriminator: 0, ..row.continued() });
                begun = fragment;
                // A short function may have no further row.
                if let Some(next) = code.first_start_after(address, patched) {
                    table.push(Row { address: next.0, ends_prologue: true, ..table.last.unwrap_or(row) });
                    passed = fragment;
                }
            } else if passed != fragment && Some(address) != fragment && !ranges::contain(patched, address) {
                table.push(Row { address: row.address, ends_prologue: true, ..table.last.unwrap_or(row) });
                passed = fragment;
            }
        }
        table.finish()
    }
}

/// Where the work for the piece with this index starts.
fn start_of(pieces: &[Piece], index: usize) -> u64 {
    pieces[..index].last().filter(|before| before.leads_in).unwrap_or(&pieces[index]).new.0
}

fn prologue_end(fragment: &FragmentCopy, pieces: &[Piece], rows: &[Row], is_unoptimised: bool) -> Option<PrologueEnd> {
    let start = fragment.original.start;
    // Until the second row, arguments have not yet been stored where their entries say.
    let second = || rows.iter().find(|row| is_unoptimised && row.address > start.0 && !row.ends_sequence);
    let copied = || pieces.iter().enumerate().filter(|(_, piece)| !piece.is_added());
    // After a branch, as that of a variadic function, the place may have versions, and a debugger would stop in only one.
    let has_one_copy = |row: &&Row| {
        copied().filter(|(_, piece)| (piece.old..piece.old_end()).contains(&Addr(row.address))).nth(1).is_none()
    };
    let stated = rows.iter().find(|row| row.ends_prologue).or_else(second);
    let row = *stated.filter(has_one_copy).or(group_at(rows, start).last())?;
    let end = Addr(row.address);
    let holds = |piece: &Piece| (piece.old..piece.old_end()).contains(&end) || end <= start;
    if let Some((index, piece)) = copied().find(|(_, piece)| holds(piece)) {
        let address = if end <= piece.old { start_of(pieces, index) } else { piece.place_of(end).0 };
        return Some(PrologueEnd { row, address, is_dropped: false });
    }
    let (_, before) = copied().find(|(_, piece)| piece.old_end() == end)?;
    Some(PrologueEnd { row, address: before.end().0, is_dropped: true })
}

/// The rows that hold at `address`, which all start at one place. Empty between sequences.
fn group_at(rows: &[Row], address: Addr) -> &[Row] {
    let before = &rows[..rows.partition_point(|row| row.address <= address.0)];
    let Some(last) = before.last() else { return &[] };
    let size = before.iter().rev().take_while(|row| row.address == last.address && !row.ends_sequence).count();
    &before[before.len() - size..]
}

/// A line program that is being written.
struct Table<'u, 'a> {
    header: &'u LineProgramHeader<Reader<'a>>,
    out: Bytes,
    /// `None` between sequences.
    last: Option<Row>,
}

impl<'u, 'a> Table<'u, 'a> {
    fn new(old: &OldLines<'u, 'a>) -> Self {
        let mut out = Bytes::new(old.format);
        out.bytes.extend_from_slice(old.header_bytes);
        Self { header: old.header, out, last: None }
    }

    fn finish(self) -> Vec<u8> {
        let format = self.header.format();
        self.out.with_length_at(format.initial_length_size() - format.word_size(), format.word_size())
    }

    fn last_of(&self, group: &[Row]) -> Row {
        group.last().copied().unwrap_or(Row { file: self.last.map_or(1, |last| last.file), ..Row::default() })
    }

    /// Adds the rows of `piece`, whose work begins at `start`, but for that at the address `covered` of the original.
    fn copy(&mut self, piece: &Piece, start: u64, rows: &[Row], covered: Option<u64>, end: Option<PrologueEnd>) {
        let group = group_at(rows, piece.old);
        let is_first_copied =
            |row: &Row| piece.old.0 - row.address <= piece.dropped_before.into() && Some(row.address) != covered;
        let starting = if group.first().is_some_and(is_first_copied) { group } else { &[] };
        let ends_prologue = |address| end.is_some_and(|end| !end.is_dropped && end.address == address);
        if starting.is_empty() {
            let row = Row { address: start, ends_prologue: ends_prologue(start), ..self.last_of(group).continued() };
            if self.last.is_none_or(|last| Row { address: start, ..last.continued() } != row) {
                self.push(row);
            }
        }
        let later = &rows[rows.partition_point(|row| row.address <= piece.old.0)..];
        let inner = later.iter().take_while(|row| row.address < piece.old_end().0);
        for row in starting.iter().chain(inner).filter(|row| !row.ends_sequence) {
            let address = if row.address <= piece.old.0 { start } else { piece.place_of(Addr(row.address)).0 };
            self.push(Row { address, ends_prologue: ends_prologue(address), ..*row });
        }
        if let Some(PrologueEnd { row, address, is_dropped: true }) = end.filter(|end| end.address == piece.end().0) {
            self.push(Row { address, ends_prologue: true, ..row });
        }
    }

    fn extended(&mut self, operation: gimli::DwLne, operand: impl FnOnce(&mut Bytes)) {
        self.out.bytes.extend([0, 0, operation.0]);
        let start = self.out.bytes.len();
        operand(&mut self.out);
        self.out.bytes[start - 2] = (self.out.bytes.len() - start + 1) as u8;
    }

    /// The steps of the address from the last row. Where it cannot get there by steps, it is set.
    fn steps_to(&mut self, address: u64) -> u64 {
        let step = u64::from(self.header.minimum_instruction_length());
        match self.last.and_then(|last| address.checked_sub(last.address)) {
            Some(distance) if distance.is_multiple_of(step) => distance / step,
            _ => {
                self.extended(gimli::DW_LNE_set_address, |out| out.address(address));
                0
            }
        }
    }

    fn push(&mut self, row: Row) {
        let header = self.header;
        // The file is always set, since binutils 2.40 start with another than the standard says.
        let first = Row { file: u32::MAX, line: 1, is_statement: header.default_is_stmt(), ..Row::default() };
        let (last, steps) = (self.last.unwrap_or(first), self.steps_to(row.address));
        self.last = Some(row);
        if row.discriminator != 0 {
            self.extended(gimli::DW_LNE_set_discriminator, |out| out.unsigned(row.discriminator));
        }
        let out = &mut self.out;
        for (operation, old, new) in
            [(gimli::DW_LNS_set_file, last.file, row.file), (gimli::DW_LNS_set_column, last.column, row.column)]
        {
            if old != new {
                out.bytes.push(operation.0);
                out.unsigned(new);
            }
        }
        for (operation, is_due) in [
            (gimli::DW_LNS_negate_stmt, last.is_statement != row.is_statement),
            (gimli::DW_LNS_set_prologue_end, row.ends_prologue),
            (gimli::DW_LNS_set_epilogue_begin, row.starts_epilogue),
        ] {
            if is_due && operation.0 < header.opcode_base() {
                out.bytes.push(operation.0);
            }
        }

        let special = |steps: u64, lines: i64| {
            let above_base = u8::try_from(lines - i64::from(header.line_base())).ok()?;
            let for_steps = u8::try_from(steps).ok()?.checked_mul(header.line_range())?;
            header
                .opcode_base()
                .checked_add(above_base)?
                .checked_add(for_steps)
                .filter(|_| above_base < header.line_range())
        };
        let mut lines = i64::from(row.line) - i64::from(last.line);
        if lines != 0 && special(0, lines).is_none() {
            out.bytes.push(gimli::DW_LNS_advance_line.0);
            out.signed(std::mem::take(&mut lines));
        }
        if let Some(operation) = special(steps, lines) {
            return out.bytes.push(operation);
        }
        out.bytes.push(gimli::DW_LNS_advance_pc.0);
        out.unsigned(steps);
        out.bytes.push(special(0, lines).unwrap_or(gimli::DW_LNS_copy.0));
    }

    fn end_sequence(&mut self, address: u64) {
        if self.last.is_some() {
            let steps = self.steps_to(address);
            self.out.bytes.push(gimli::DW_LNS_advance_pc.0);
            self.out.unsigned(steps);
            self.extended(gimli::DW_LNE_end_sequence, |_| ());
            self.last = None;
        }
    }
}
