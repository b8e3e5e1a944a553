//! The output's section headers and symbol table.
//!
//! The input's sections keep their indices. Tables that grow are written anew at the end of the file.

use eelrs_arch::Addr;
use eelrs_map as map;
use object::elf;

use super::headers::{HeaderField, PT_GNU_SFRAME, ProgramHeader, SectionHeader};
use super::payload::Payload;
use super::placement::{Placement, Table};
use super::room::Room;
use super::symbols::RawSymbol;
use super::{Image, NewSection, NewSymbol, Output, Role, damaged, relocations};
use crate::{Error, Result};

pub(super) struct SectionTable<'a> {
    image: &'a Image<'a>,
    room: &'a Room,
    /// Where the input's bytes start in the output.
    original_offset: u64,
    sections: Vec<SectionHeader<'a>>,
    hides_debug_information: bool,
}

impl<'a> SectionTable<'a> {
    pub fn new(image: &'a Image<'a>, placement: &'a Placement, original_offset: u64) -> Self {
        let (room, mut sections) = (&placement.room, image.headers.sections.clone());
        let sframe = image.headers.find(PT_GNU_SFRAME).map(|header| header.address);
        for section in sections.iter_mut().filter(|section| section.kind != elf::SHT_NULL) {
            // It tells nothing of the new code, and tools find it by its name or type.
            if section.name == b".sframe" || section.is_in_file() && sframe == Some(section.address) {
                (section.name, section.kind) = (b".eelrs.old_sframe", elf::SHT_PROGBITS);
            }
            if let Some(position) = room.apply(section.offset).filter(|_| section.is_in_file()) {
                (section.offset, section.address) = position;
            }
            section.offset = section.offset.wrapping_add(original_offset);
        }
        // Code may read the old headers through `__ehdr_start`, and `strip` keeps only what is in a section.
        if let Table::InFront(_) = placement.table
            && let Some(home) = image.headers.loads().find(|load| load.offset == 0 && load.file_size > 0)
        {
            let others = image.headers.sections.iter().filter(|section| section.is_in_file());
            let size = others.map(|section| section.offset).fold(image.headers.program_table_end(), u64::min);
            let writable = if home.has(elf::PF_W) { elf::SHF_WRITE.0 } else { 0 };
            sections.push(SectionHeader {
                name: b".eelrs.old_headers",
                kind: elf::SHT_PROGBITS,
                flags: elf::SHF_ALLOC.0 | writable,
                address: home.address,
                offset: original_offset,
                size: size.min(home.file_size),
                alignment: 1,
                ..SectionHeader::default()
            });
        }
        Self { image, room, original_offset, sections, hides_debug_information: false }
    }

    /// Makes `.dynamic` the table that `header` describes.
    pub fn move_dynamic_table(&mut self, header: &ProgramHeader) {
        let Some(old) = self.sections.iter_mut().find(|section| section.kind == elf::SHT_DYNAMIC) else { return };
        let flags = elf::SHF_ALLOC.0 | elf::SHF_WRITE.0;
        let new =
            SectionHeader { address: header.address, offset: header.offset, size: header.file_size, flags, ..*old };
        (old.name, old.kind, old.link) = (b".eelrs.old_dynamic", elf::SHT_PROGBITS, 0);
        self.sections.push(new);
    }

    /// Gives the DWARF sections names that only eelrs knows, since their addresses are no longer the file's.
    pub fn hide_debug_information(&mut self) {
        self.hides_debug_information = true;
    }

    pub fn add(&mut self, new: &NewSection, offset: u64) {
        // Debuggers find these two by name.
        let retired_name: Option<&[u8]> = match new.name {
            ".eh_frame" => Some(b".eelrs.old_eh_frame"),
            ".eh_frame_hdr" => Some(b".eelrs.old_eh_frame_hdr"),
            _ => None,
        };
        if let Some(name) = retired_name {
            for old in self.sections.iter_mut().filter(|old| old.name == new.name.as_bytes()) {
                old.name = name;
            }
        }
        let access = match new.role {
            Role::Code => elf::SHF_EXECINSTR.0,
            Role::Data | Role::Zero => elf::SHF_WRITE.0,
            Role::ReadOnly | Role::EhFrame | Role::EhFrameHeader => 0,
        };
        self.sections.push(SectionHeader {
            name: new.name.as_bytes(),
            kind: if new.role == Role::Zero { elf::SHT_NOBITS } else { elf::SHT_PROGBITS },
            flags: elf::SHF_ALLOC.0 | access,
            address: new.address.0,
            offset,
            size: new.end() - new.address,
            alignment: 1 << (new.address.0 | 16).trailing_zeros(),
            ..SectionHeader::default()
        });
    }

    /// Appends a section that is not loaded to `file`. It gets the index of any that it replaces.
    pub fn put_unloaded(&mut self, name: &'a str, kind: elf::SectionType, parts: Vec<Vec<u8>>, file: &mut Output) {
        let compressed_name = name.replacen('.', ".z", 1);
        let is_old = |it: &SectionHeader| {
            !it.has(elf::SHF_ALLOC) && (it.name == name.as_bytes() || it.name == compressed_name.as_bytes())
        };
        let index = match self.sections.iter().position(is_old) {
            Some(index) => index,
            None if parts.is_empty() => return,
            None => self.add_table(name.as_bytes(), kind),
        };
        // The old bytes stay in the file, where zeros at least compress.
        let old = self.sections[index];
        let (start, end) = (old.offset.saturating_sub(self.original_offset), old.offset.saturating_add(old.size));
        if old.is_in_file()
            && self.image.headers.program.iter().all(|segment| segment.file_range().end <= start)
            && let Some(bytes) = file.head.get_mut(old.offset as usize..end as usize)
        {
            bytes.fill(0);
        }
        let name = if parts.is_empty() { ".eelrs.removed" } else { name };
        let alignment = if kind == elf::SHT_NOTE { 4 } else { 1 };
        self.sections[index] = SectionHeader { name: name.as_bytes(), kind, alignment, ..SectionHeader::default() };
        self.append_contents(index, Vec::new(), file);
        for part in parts {
            self.sections[index].size += part.len() as u64;
            file.append(part);
        }
    }

    /// Appends the symbols, the names and the section headers to `file`. They end where the `payload` can start.
    pub fn write(mut self, symbols: &[NewSymbol], payload: Option<&Payload>, file: &mut Output) -> Result<()> {
        let format = self.image.format();
        if self.sections.len() + 3 >= usize::from(elf::SHN_LORESERVE) {
            return Err(Error::Unsupported(format!("{} sections are too many", self.sections.len())));
        }
        self.update_dynamic_symbols(&mut file.head);
        let symbol_names = self.write_symbols(symbols, file)?;

        // A table that also held the symbols' names now holds only those.
        let names_index = match self.image.headers.section_names {
            index if index == 0 || index == symbol_names => self.add_table(b".shstrtab", elf::SHT_STRTAB),
            index => index,
        };
        let mut names = vec![0];
        let mut name_offsets = Vec::new();
        for section in &self.sections {
            let is_dwarf = section.name.starts_with(b".debug_") || section.name.starts_with(b".zdebug_");
            let suffix = if is_dwarf && self.hides_debug_information { map::UNSHIFTED_SUFFIX } else { "" };
            name_offsets.push(add_name(&mut names, &[section.name, suffix.as_bytes()].concat()));
        }
        self.append_contents(names_index, names, file);

        let mut start = file.size().next_multiple_of(8);
        if let Some(payload) = payload {
            let size = self.sections.len() as u64 * format.section_header_size();
            let latest = payload.place_from(start + size) - size;
            start = latest - latest % u64::from(format.word);
        }
        file.pad_to(start);
        let mut headers = Vec::new();
        for (section, name_offset) in self.sections.iter().zip(name_offsets) {
            section.encode(name_offset, format, &mut headers);
        }
        file.append(headers);
        let file = &mut file.head;
        HeaderField::SectionTable.set(file, format, start);
        HeaderField::SectionHeaderSize.set(file, format, format.section_header_size());
        HeaderField::SectionCount.set(file, format, self.sections.len() as u64);
        HeaderField::SectionNames.set(file, format, names_index as u64);
        Ok(())
    }

    fn add_table(&mut self, name: &'a [u8], kind: elf::SectionType) -> usize {
        self.sections.push(SectionHeader { name, kind, alignment: 1, ..SectionHeader::default() });
        self.sections.len() - 1
    }

    fn append_contents(&mut self, index: usize, contents: Vec<u8>, file: &mut Output) {
        file.pad_to(file.size().next_multiple_of(8));
        let section = &mut self.sections[index];
        (section.offset, section.size) = (file.size(), contents.len() as u64);
        file.append(contents);
    }

    /// The section that holds `address`, among those from index `first` on.
    fn section_at(&self, address: u64, first: usize) -> elf::SymbolSection {
        let holds = |section: &SectionHeader| {
            section.has(elf::SHF_ALLOC) && !section.has(elf::SHF_TLS) && section.range().contains(&Addr(address))
        };
        let index = self.sections[first..].iter().position(holds);
        index.map_or(elf::SHN_ABS, |index| elf::SymbolSection((first + index) as u16))
    }

    /// One of the input's symbols, as the output has it.
    fn updated(&self, mut symbol: RawSymbol<'a>) -> RawSymbol<'a> {
        if symbol.is_address() {
            symbol.value = self.room.translate(Addr(symbol.value)).unwrap_or(symbol.value);
        }
        if !self.image.has_section_headers() && symbol.is_defined() && symbol.section.0 < elf::SHN_LORESERVE {
            let section = match symbol.kind {
                elf::STT_TLS => self.sections.iter().position(|it| it.has(elf::SHF_TLS)).map(|index| index as u16),
                _ => Some(self.section_at(symbol.value, 0)).filter(|&it| it != elf::SHN_ABS).map(|it| it.0),
            };
            // The loader treats absolute symbols differently, so any real section is better.
            symbol.section = elf::SymbolSection(section.unwrap_or(1));
        }
        symbol
    }

    fn update_dynamic_symbols(&self, file: &mut [u8]) {
        let image = self.image;
        let mut table = Vec::new();
        for &symbol in image.dynamic_symbols.iter() {
            self.updated(symbol).encode(image.format(), &mut table);
        }
        let place = image.dynamic.address(elf::DT_SYMTAB).and_then(|it| image.file_range(it, table.len() as u64));
        if let Some(place) = place {
            let start = self.room.apply(place.start as u64).map_or(place.start as u64, |(offset, _)| offset);
            let start = (self.original_offset + start) as usize;
            if let Some(place) = file.get_mut(start..start + table.len()) {
                place.copy_from_slice(&table);
            }
        }
    }

    /// Writes `.symtab` and its string table, and returns the index of the latter.
    fn write_symbols(&mut self, added: &[NewSymbol], file: &mut Output) -> Result<usize> {
        let (image, format) = (self.image, self.image.format());
        let (index, old, mut names) = match self.sections.iter().position(|it| it.kind == elf::SHT_SYMTAB) {
            Some(index) => {
                let names = image.headers.sections[self.sections[index].link as usize].contents(image.bytes);
                (index, image.static_symbols.clone(), names.to_vec())
            }
            None => self.start_symbol_table(),
        };
        let locals = self.sections[index].info as usize;
        if locals == 0 || locals > old.len() {
            return Err(damaged("the symbol table miscounts its local symbols"));
        }

        let mut table = Vec::with_capacity((old.len() + added.len() + 1) * format.symbol_size() as usize);
        for &symbol in old[..locals].iter() {
            self.updated(symbol).encode(format, &mut table);
        }
        // A nameless file symbol keeps the new ones from being ascribed to the last source file.
        RawSymbol { kind: elf::STT_FILE, section: elf::SHN_ABS, ..RawSymbol::default() }.encode(format, &mut table);
        for symbol in added {
            let raw = RawSymbol {
                name_offset: add_name(&mut names, symbol.name.as_bytes()),
                value: symbol.address.0,
                size: symbol.size,
                kind: elf::STT_FUNC,
                section: self.section_at(symbol.address.0, image.headers.sections.len()),
                ..RawSymbol::default()
            };
            raw.encode(format, &mut table);
        }
        for &symbol in old[locals..].iter() {
            self.updated(symbol).encode(format, &mut table);
        }

        let inserted = added.len() + 1;
        self.shift_relocations(index, locals as u64, inserted as u64, &mut file.head);
        self.sections[index].info += inserted as u32;
        let names_index = self.sections[index].link as usize;
        self.append_contents(index, table, file);
        self.append_contents(names_index, names, file);
        Ok(names_index)
    }

    /// Adds a symbol table to a stripped file. It starts with the exported symbols and those of the MiniDebugInfo,
    /// since some tools read those only where there is no other table.
    fn start_symbol_table(&mut self) -> (usize, Vec<RawSymbol<'a>>, Vec<u8>) {
        let format = self.image.format();
        let index = self.add_table(b".symtab", elf::SHT_SYMTAB);
        let link = self.add_table(b".strtab", elf::SHT_STRTAB) as u32;
        let (alignment, entry_size) = (format.word.into(), format.symbol_size());

        let mut symbols = vec![RawSymbol::default()];
        for symbol in self.image.mini_symbols.symbols(format) {
            symbols.push(RawSymbol { section: self.section_at(symbol.value, 0), ..symbol });
        }
        symbols.extend(self.image.dynamic_symbols.iter().filter(|it| it.is_address() && it.binding != elf::STB_LOCAL));
        symbols.sort_by_key(|symbol| symbol.binding != elf::STB_LOCAL);
        let mut names = vec![0];
        for symbol in &mut symbols {
            symbol.name_offset = add_name(&mut names, symbol.name);
        }
        let info = symbols.partition_point(|symbol| symbol.binding == elf::STB_LOCAL) as u32;
        self.sections[index] = SectionHeader { link, info, alignment, entry_size, ..self.sections[index] };
        (index, symbols, names)
    }

    /// Renumbers the global symbols in the sections that `--emit-relocs` leaves.
    fn shift_relocations(&self, symbol_table: usize, first_global: u64, distance: u64, file: &mut [u8]) {
        let (image, format) = (self.image, self.image.format());
        let field = relocations::symbol_field(image);
        let is_affected = |section: &&SectionHeader| {
            matches!(section.kind, elf::SHT_REL | elf::SHT_RELA)
                && section.link as usize == symbol_table
                && section.is_in_file()
                && !section.has(elf::SHF_ALLOC)
        };
        let mut tables: Vec<_> = self.sections.iter().filter(is_affected).collect();
        tables.sort_by_key(|table| table.offset);
        let mut done = 0;
        for table in tables {
            if table.offset < done {
                continue;
            }
            done = table.offset + table.size;
            let Some(entries) = file.get_mut(table.offset as usize..done as usize) else { continue };
            for entry in entries.chunks_exact_mut(relocations::entry_size(image, table.kind == elf::SHT_RELA)) {
                let symbol = format.get(&entry[field.clone()]);
                if symbol >= first_global {
                    format.set(&mut entry[field.clone()], symbol + distance);
                }
            }
        }
    }
}

/// Appends `name` to a string table and returns its offset.
fn add_name(names: &mut Vec<u8>, name: &[u8]) -> u32 {
    if name.is_empty() {
        return 0;
    }
    let offset = names.len() as u32;
    names.extend_from_slice(name);
    names.push(0);
    offset
}
