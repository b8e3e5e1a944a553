//! The names of a Rust unit's functions, repeated in its new unit.
//!
//! GDB reads a unit only once its index has led there. For Rust it makes that index of the entries' nesting alone, which
//! it does not follow into another unit. So `break app::main` needs a `main` within an `app`, though that has no code.

use gimli::{DwTag, UnitRef};

use super::entry::OldEntry;
use super::writer::{Children, Writer};
use super::{Reader, Result};

/// Types have methods.
const CONTAINERS: [DwTag; 4] =
    [gimli::DW_TAG_namespace, gimli::DW_TAG_structure_type, gimli::DW_TAG_union_type, gimli::DW_TAG_enumeration_type];

pub(super) fn write_all(unit: UnitRef<'_, Reader<'_>>, writer: &mut Writer) -> Result<()> {
    // Each with its depth. The outermost are `written`, as they have turned out to hold a function.
    let (mut containers, mut written) = (Vec::<(isize, OldEntry<'_, '_>)>::new(), 0);
    let mut entries = unit.unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset().0, entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        while containers.pop_if(|container| container.0 >= depth).is_some() {
            if written > containers.len() {
                writer.end_children();
                written -= 1;
            }
        }
        if CONTAINERS.contains(&abbreviation.tag()) {
            containers.push((depth, OldEntry::read(unit, &mut entries, offset, abbreviation)?));
        } else if abbreviation.tag() == gimli::DW_TAG_subprogram && !containers.is_empty() {
            for (_, container) in &containers[written..] {
                open(container, writer);
            }
            written = containers.len();
            OldEntry::read(unit, &mut entries, offset, abbreviation)?.refer(gimli::DW_AT_specification, writer);
            writer.entry(gimli::DW_TAG_subprogram, Children::No);
        } else {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    for _ in 0..written {
        writer.end_children();
    }
    Ok(())
}

fn open(container: &OldEntry<'_, '_>, writer: &mut Writer) {
    container.copy(gimli::DW_AT_name, writer);
    if container.tag == gimli::DW_TAG_namespace {
        return writer.entry(container.tag, Children::Yes);
    }
    // So that it does not pass for the type's definition.
    writer.attribute(gimli::DW_AT_declaration, gimli::DW_FORM_flag_present);
    writer.entry(gimli::DW_TAG_structure_type, Children::Yes);
}
