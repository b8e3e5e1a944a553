//! Raising all link-time addresses of a position-independent file, to make room below them.
//!
//! Such a file starts at address zero. Its code holds only distances, so the addresses to raise are those that the
//! loader reads: in the headers, the dynamic table, the symbols and the relocations. DWARF is not among them.

use eelrs_arch::Addr;
use eelrs_map as map;
use object::elf;

use super::headers::{HeaderField, SectionHeader};
use super::symbols::RawSymbol;
use super::{Image, Kind, damaged, relocations};
use crate::Result;

/// The C library's start-up code in a static program takes the address of the ELF header for the load bias.
pub(super) fn is_possible(image: &Image) -> bool {
    image.word == 8 && (image.kind == Kind::SharedObject || image.kind == Kind::Pie && image.has_interpreter)
}

impl Image<'_> {
    /// How far the original's addresses are raised in this rewritten file.
    pub(crate) fn shift(&self) -> u64 {
        self.section(map::SHIFT_SECTION)
            .and_then(|section| map::stored_shift(self.bytes_at(section.start)))
            .unwrap_or(0)
    }

    /// This 64-bit file as if it had been linked higher by `distance`.
    pub(crate) fn shifted(&self, distance: u64) -> Result<Vec<u8>> {
        let mut fields = self.address_fields_in_headers();
        let loaded = self.dynamic.address_fields(self).into_iter().chain(relocations::address_fields(self)?);
        for place in loaded {
            let bytes = self.file_range(place, 8).ok_or_else(|| damaged("a relocated word is not in the file"))?;
            fields.push(bytes.start as u64);
        }
        let dynamic_symbols = self.dynamic.address(elf::DT_SYMTAB).and_then(|table| self.file_range(table, 1));
        if let Some(table) = dynamic_symbols {
            fields.extend(symbol_fields(table.start as u64, &self.dynamic_symbols));
        }
        if let Some(table) = self.headers.sections.iter().find(|section| section.kind == elf::SHT_SYMTAB) {
            fields.extend(symbol_fields(table.offset, &self.static_symbols));
        }
        fields.sort_unstable();
        fields.dedup();

        let (mut file, format) = (self.bytes.to_vec(), self.format());
        for offset in fields {
            let field = &mut file[offset as usize..][..8];
            format.set(field, format.get(field).wrapping_add(distance));
        }
        if self.entry != Addr(0) {
            HeaderField::Entry.set(&mut file, format, self.entry.0.wrapping_add(distance));
        }
        Ok(file)
    }

    /// The file offsets of each `p_vaddr`, `p_paddr` and `sh_addr` that is in use.
    fn address_fields_in_headers(&self) -> Vec<u64> {
        let mut fields = Vec::new();
        for (index, header) in (0..).zip(&self.headers.program) {
            if !matches!(header.kind, elf::PT_NULL | elf::PT_GNU_STACK) {
                let entry = self.headers.program_table_offset + index * self.format().program_header_size();
                fields.extend([entry + 16, entry + 24]);
            }
        }
        let sections: &[SectionHeader] = if self.has_section_headers() { &self.headers.sections } else { &[] };
        for (index, section) in (0..).zip(sections) {
            if section.has(elf::SHF_ALLOC) {
                fields.push(self.headers.section_table.start + index * self.format().section_header_size() + 16);
            }
        }
        fields
    }
}

/// The file offsets of each `st_value` that is an address, in the table at `start`.
fn symbol_fields<'a>(start: u64, symbols: &'a [RawSymbol]) -> impl Iterator<Item = u64> + 'a {
    let with_address = (0..).zip(symbols).filter(|(_, symbol)| symbol.is_address() || symbol.is_stub());
    with_address.map(move |(index, _)| start + index * size_of::<elf::Sym64<object::Endianness>>() as u64 + 8)
}
