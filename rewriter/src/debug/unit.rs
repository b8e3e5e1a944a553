//! The new unit for one old one.

use std::ops::Range;

use eelrs_arch::{Addr, NewAddr};
use gimli::{AttributeValue, Dwarf, Section, UnitHeader, UnitRef};

use super::code::{self, Copies, UnitCode};
use super::entry::{Edit, OldEntry};
use super::lines::OldLines;
use super::scopes::Scopes;
use super::writer::{Children, Writer, Written};
use super::{Reader, Result, Skipped, rust_names};
use crate::analysis::Executable;

/// GDB stops at the very entry of what GCC has optimised, which here would be in a probe. With another producer it stops
/// where the line table says that the prologue ends.
const PRODUCER: &str = concat!("eelrs ", env!("CARGO_PKG_VERSION"));

pub(super) struct AddedUnit {
    pub written: Written,
    /// Its code.
    pub covered: Vec<Range<NewAddr>>,
    /// Where the old unit names its line table, and the table that it is to have now.
    pub old_table: Range<usize>,
    pub replacement_table: Vec<u8>,
    /// What takes the copied code from the old unit's scopes.
    pub cleared: Vec<Edit>,
}

/// The offset of the line table of a unit that can have code.
pub(super) fn line_table_of(dwarf: &Dwarf<Reader<'_>>, header: &UnitHeader<Reader<'_>>) -> Result<usize> {
    let abbreviations = dwarf.abbreviations(header)?;
    let root = header.entry(&abbreviations, header.root_offset())?;
    match (root.tag(), root.attr_value(gimli::DW_AT_stmt_list)) {
        (gimli::DW_TAG_compile_unit | gimli::DW_TAG_skeleton_unit, Some(AttributeValue::DebugLineRef(table))) => {
            Ok(table.0)
        }
        _ => Err(Skipped),
    }
}

pub(super) fn describe<'a>(
    executable: &Executable<'_>,
    copies: &Copies<'_>,
    patched: &[Range<Addr>],
    dwarf: &Dwarf<Reader<'a>>,
    header: UnitHeader<Reader<'a>>,
) -> Result<AddedUnit> {
    let format = executable.image().format();
    if header.address_size() != format.word {
        return Err(Skipped);
    }
    let unit = dwarf.unit(header)?;
    let unit = unit.unit_ref(dwarf);
    let lines = OldLines::read(unit, format)?;
    let code = UnitCode::new(executable, copies, lines.ranges());
    let mut covered: Vec<_> = code.fragments.iter().map(|(fragment, _)| fragment.new.clone()).collect();
    code::tidy(&mut covered);
    let root = root_of(unit)?;
    let (_, old_table) = root.find(gimli::DW_AT_stmt_list).ok_or(Skipped)?;
    if covered.is_empty() || old_table.len() != usize::from(header.format().word_size()) {
        return Err(Skipped);
    }

    let mut writer = Writer::new(format, header.version() >= 5);
    writer.text(gimli::DW_AT_producer, PRODUCER.as_bytes());
    for name in [gimli::DW_AT_language, gimli::DW_AT_name, gimli::DW_AT_comp_dir, gimli::DW_AT_addr_base] {
        root.copy(name, &mut writer);
    }
    writer.line_table();
    writer.address(gimli::DW_AT_low_pc, NewAddr(0));
    writer.ranges(&covered);
    writer.entry(gimli::DW_TAG_compile_unit, Children::Yes);
    // GDB 13 crashes on a reference between units, in a file that also has `.debug_types`.
    let can_refer = unit.dwo_id.is_none() && dwarf.debug_types.reader().is_empty();
    if can_refer {
        // Without this GDB may take another file's `static` for this one's.
        root.refer(gimli::DW_AT_import, &mut writer);
        writer.entry(gimli::DW_TAG_imported_unit, Children::No);
    }
    let scopes = if can_refer { &mut writer } else { &mut Writer::new(format, false) };
    let found = Scopes::new(executable, copies, &code, scopes).write_all(unit)?;
    if root.value(gimli::DW_AT_language) == Some(AttributeValue::Language(gimli::DW_LANG_Rust)) {
        rust_names::write_all(unit, scopes)?;
    }
    writer.end_children();

    Ok(AddedUnit {
        written: writer.finish(lines.for_copies(&code, found.is_unoptimised)),
        covered,
        old_table: old_table.clone(),
        replacement_table: lines.without_copied(&code, patched),
        cleared: found.cleared,
    })
}

fn root_of<'u, 'a>(unit: UnitRef<'u, Reader<'a>>) -> Result<OldEntry<'u, 'a>> {
    let mut entries = unit.unit.entries_raw(None)?;
    let offset = entries.next_offset().0;
    let abbreviation = entries.read_abbreviation()?.ok_or(Skipped)?;
    OldEntry::read(unit, &mut entries, offset, abbreviation)
}
