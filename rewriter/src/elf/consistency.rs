//! Whether the headers of a file agree with each other.
//!
//! The loader goes by segments, and the analysis by sections. Where they disagree, a patch of what one takes for code
//! or for a table that can move would overwrite what the other takes for data.

use std::ops::Range;

use eelrs_arch::Addr;
use object::elf;

use super::dynamic::HashTable;
use super::headers::SectionHeader;
use super::{Image, damaged, relocations};
use crate::Result;

pub(super) fn check(image: &Image) -> Result<()> {
    check_segments(image)?;
    if image.has_section_headers() {
        check_sections(image)?;
    }
    check_loaders_tables(image)
}

fn check_segments(image: &Image) -> Result<()> {
    let headers = &image.headers;
    for header in headers.program.iter().filter(|header| header.file_size > 0) {
        let is_read_both_ways = matches!(header.kind, elf::PT_DYNAMIC | elf::PT_GNU_EH_FRAME);
        if is_read_both_ways && !is_loaded_at(image, header.address, header.file_range()) {
            return Err(damaged("a program header's address and offset disagree"));
        }
    }
    // Sections tell which of two segments that share bytes makes use of them.
    let ranges = headers.loads().filter(|load| load.file_size > 0).map(|load| load.file_range());
    if !image.has_section_headers() && have_overlap(ranges.collect()) {
        return Err(damaged("its segments overlap in the file"));
    }
    Ok(())
}

fn check_sections(image: &Image) -> Result<()> {
    let headers = &image.headers;
    let file_range = |section: &SectionHeader| section.offset..section.offset + section.size;
    let in_file = || headers.sections.iter().filter(|section| section.is_in_file());
    for section in in_file().filter(|section| section.has(elf::SHF_ALLOC)) {
        // Linker scripts can leave an allocated section out of all segments.
        let is_in_segment = image.segment_at(Addr(section.address)).is_some();
        if is_in_segment && !is_loaded_at(image, section.address, file_range(section)) {
            return Err(damaged("a section is not where the segments load it"));
        }
    }
    let tables = [0..image.format().file_header_size(), headers.program_table_offset..headers.program_table_end()];
    if have_overlap(in_file().map(file_range).chain(tables).collect()) {
        return Err(damaged("its sections overlap each other or the headers"));
    }
    Ok(())
}

fn check_loaders_tables(image: &Image) -> Result<()> {
    for place in image.dynamic.address_fields(image) {
        // An empty table may lie at the very end of a segment.
        let is_loaded = |address: Addr| [address, address.offset(-1)].iter().any(|&it| image.segment_at(it).is_some());
        if !image.read(place, image.word).map(Addr).is_some_and(is_loaded) {
            return Err(damaged("a dynamic entry points outside the segments"));
        }
    }
    let tables = loaders_tables(image)?;
    let relocations = if image.dynamic.is_empty() { Vec::new() } else { relocations::Table::all(image) };
    // One table of relocations may include another.
    let meets_others = |table: &relocations::Table| {
        let range = table.address.0..table.address.0.saturating_add(table.size);
        have_overlap([&tables[..], &[range]].concat())
    };
    if have_overlap(tables.clone()) || relocations.iter().any(meets_others) {
        return Err(damaged("the loader's tables overlap"));
    }

    // Sections move as a whole, and data is what the others hold.
    let sections = || image.headers.sections.iter().filter(|it| it.has(elf::SHF_ALLOC) && it.is_in_file());
    let fits_section = |table: &Range<u64>| {
        sections().any(|it| it.address == table.start && table.end <= it.range().end.0 && !it.has(elf::SHF_EXECINSTR))
    };
    let starts_in_section = |table: &relocations::Table| {
        sections().any(|it| matches!(it.kind, elf::SHT_REL | elf::SHT_RELA) && it.range().contains(&table.address))
    };
    if image.has_section_headers() && !(tables.iter().all(fits_section) && relocations.iter().all(starts_in_section)) {
        return Err(damaged("a table of the loader's does not match its section"));
    }
    Ok(())
}

/// The addresses of the dynamic table, and of the symbols, names and hashes that it leads to.
fn loaders_tables(image: &Image) -> Result<Vec<Range<u64>>> {
    let symbols_size = image.dynamic_symbols.len() as u64 * image.format().symbol_size();
    let mut tables = Vec::new();
    tables.extend(image.headers.find(elf::PT_DYNAMIC).map(|header| (Addr(header.address), header.file_size)));
    tables.extend(image.dynamic.address(elf::DT_SYMTAB).map(|start| (start, symbols_size)));
    tables.extend(image.dynamic.table(elf::DT_STRTAB, elf::DT_STRSZ));
    for (tag, table) in [(elf::DT_HASH, HashTable::system_v(image)), (elf::DT_GNU_HASH, HashTable::gnu(image))] {
        if image.dynamic.get(tag).is_some() {
            let table = table.ok_or_else(|| damaged("a hash table makes no sense"))?;
            tables.push((table.address, table.size));
        }
    }
    tables.retain(|&(_, size)| size > 0);
    Ok(tables.into_iter().map(|(start, size)| start.0..start.0.saturating_add(size)).collect())
}

/// Whether these bytes of the file are what is loaded at `address`.
fn is_loaded_at(image: &Image, address: u64, bytes: Range<u64>) -> bool {
    image.file_range(Addr(address), bytes.end - bytes.start).is_some_and(|loaded| loaded.start as u64 == bytes.start)
}

fn have_overlap(mut ranges: Vec<Range<u64>>) -> bool {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.windows(2).any(|pair| pair[1].start < pair[0].end)
}
