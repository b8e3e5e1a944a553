//! Sections for a file that has none.
//!
//! The output needs sections for what is added, and `strip` discards whatever a file with sections leaves uncovered.
//! So each segment is divided into the tables that the headers point at and the anonymous pieces between them.

use eelrs_arch::Addr;
use object::elf;

use super::Image;
use super::dynamic::HashTable;
use super::headers::{ProgramHeader, SectionHeader};
use super::relocations::{self, Table};

/// Sections that cover the segments of `image`, by address, after the null section.
pub(super) fn sections<'a>(image: &Image<'a>) -> Vec<SectionHeader<'a>> {
    let mut known = known_sections(image);
    known.retain(|section| section.size > 0 && image.slice_at(Addr(section.address), section.size).is_some());
    known.sort_by_key(|section| section.address);

    let mut sections = vec![SectionHeader::default()];
    for load in image.headers.loads() {
        divide(image, load, &known, &mut sections);
    }
    let index_of = |kind| sections.iter().position(|section| section.kind == kind).unwrap_or(0) as u32;
    let (names, symbols) = (index_of(elf::SHT_STRTAB), index_of(elf::SHT_DYNSYM));
    for section in &mut sections {
        section.link = match section.kind {
            elf::SHT_DYNAMIC | elf::SHT_DYNSYM => names,
            elf::SHT_HASH | elf::SHT_GNU_HASH | elf::SHT_REL | elf::SHT_RELA => symbols,
            _ => 0,
        };
    }
    sections
}

fn section(name: &'static str, kind: elf::SectionType, address: Addr, size: u64) -> SectionHeader<'static> {
    SectionHeader { name: name.as_bytes(), kind, address: address.0, size, alignment: 1, ..SectionHeader::default() }
}

fn known_sections(image: &Image) -> Vec<SectionHeader<'static>> {
    let word = u64::from(image.word);
    let mut known = Vec::new();
    for header in &image.headers.program {
        let (name, kind, flags, entry_size) = match header.kind {
            elf::PT_INTERP => (".interp", elf::SHT_PROGBITS, 0, 0),
            elf::PT_NOTE if image.headers.find(elf::PT_GNU_PROPERTY).is_some_and(|it| it.offset == header.offset) => {
                (".note.gnu.property", elf::SHT_NOTE, 0, 0)
            }
            elf::PT_NOTE => (".note", elf::SHT_NOTE, 0, 0),
            elf::PT_DYNAMIC => (".dynamic", elf::SHT_DYNAMIC, 0, 2 * word),
            elf::PT_TLS => (".tdata", elf::SHT_PROGBITS, elf::SHF_TLS.0, 0),
            elf::PT_GNU_EH_FRAME => (".eh_frame_hdr", elf::SHT_PROGBITS, 0, 0),
            elf::PT_MIPS_ABIFLAGS if image.is_mips() => (".MIPS.abiflags", SHT_MIPS_ABIFLAGS, 0, header.file_size),
            elf::PT_MIPS_REGINFO if image.is_mips() => (".reginfo", elf::SHT_MIPS_REGINFO, 0, header.file_size),
            _ => continue,
        };
        let plain = section(name, kind, Addr(header.address), header.file_size);
        known.push(SectionHeader { flags, entry_size, alignment: header.alignment, ..plain });
    }

    known.extend(register_options(image));

    let mut add = |name, kind, (address, size): (Addr, u64), entry_size| {
        let alignment = if kind == elf::SHT_STRTAB { 1 } else { 1 << (address.0 | word).trailing_zeros() };
        let first_global = image.dynamic_symbols.iter().take_while(|symbol| symbol.binding == elf::STB_LOCAL).count();
        let info = if kind == elf::SHT_DYNSYM { first_global as u32 } else { 0 };
        known.push(SectionHeader { entry_size, alignment, info, ..section(name, kind, address, size) });
    };
    if let Some(table) = HashTable::system_v(image) {
        add(".hash", elf::SHT_HASH, (table.address, table.size), 4);
    }
    if let Some(table) = HashTable::gnu(image) {
        add(".gnu.hash", elf::SHT_GNU_HASH, (table.address, table.size), 0);
    }
    if let Some(start) = image.dynamic.address(elf::DT_SYMTAB) {
        let entry_size = image.format().symbol_size();
        add(".dynsym", elf::SHT_DYNSYM, (start, image.dynamic_symbols.len() as u64 * entry_size), entry_size);
    }
    if let Some(names) = image.dynamic.table(elf::DT_STRTAB, elf::DT_STRSZ) {
        add(".dynstr", elf::SHT_STRTAB, names, 0);
    }
    for table in Table::all(image) {
        let (name, kind) = match (table.has_addends, table.is_for_linkage) {
            (true, false) => (".rela.dyn", elf::SHT_RELA),
            (true, true) => (".rela.plt", elf::SHT_RELA),
            (false, false) => (".rel.dyn", elf::SHT_REL),
            (false, true) => (".rel.plt", elf::SHT_REL),
        };
        add(name, kind, (table.address, table.size), relocations::entry_size(image, table.has_addends) as u64);
    }
    if image.unwind_header().is_none() {
        known.extend(registered_frames(image));
    }
    known
}

/// No header points at the options of 64-bit MIPS. They follow the ABI flags, with a record for each object file.
fn register_options(image: &Image) -> Option<SectionHeader<'static>> {
    const RECORD_SIZE: u8 = 40;
    /// `ODK_REGINFO` and its size, then a section and further information, both unused.
    const RECORD_HEAD: [u8; 8] = [1, RECORD_SIZE, 0, 0, 0, 0, 0, 0];
    let flags = image.headers.find(elf::PT_MIPS_ABIFLAGS).filter(|_| image.is_mips())?;
    let start = Addr(flags.address) + flags.file_size;
    let records = image.bytes_at(start).chunks_exact(RECORD_SIZE.into());
    let size = records.take_while(|record| record.starts_with(&RECORD_HEAD)).count() as u64 * u64::from(RECORD_SIZE);
    Some(SectionHeader { entry_size: 1, alignment: 8, ..section(".MIPS.options", elf::SHT_MIPS_OPTIONS, start, size) })
}

/// In a static program only the code knows where `.eh_frame` is, so look for the longest chain that starts with a CIE.
fn registered_frames(image: &Image) -> Option<SectionHeader<'static>> {
    /// After its length: the zero that marks a CIE, the version, and the first letter of the augmentation.
    const CIE_BODY: &[u8] = b"\0\0\0\0\x01z";
    const MAX_CANDIDATES: usize = 16;
    let is_cie = |bytes: &[u8]| bytes.get(4..).is_some_and(|body| body.starts_with(CIE_BODY));
    let candidates = image.segments().iter().flat_map(|segment| {
        let start = segment.address.align_up(4);
        let bytes = image.bytes_at(start);
        (0..bytes.len())
            .step_by(4)
            .filter(move |&offset| is_cie(&bytes[offset..]))
            .map(move |offset| start + offset as u64)
    });
    let chain = |start: Addr| {
        let mut entry = start;
        while let length @ 1.. = image.read(entry, 4)? {
            let distance_to_cie = image.read(entry + 4, 4)?;
            if distance_to_cie != 0 && !is_cie(image.bytes_at(Addr(entry + 4 - Addr(distance_to_cie)))) {
                return None;
            }
            entry = entry + 4 + length;
        }
        Some(section(".eh_frame", elf::SHT_PROGBITS, start, entry + 4 - start))
    };
    candidates.take(MAX_CANDIDATES).filter_map(chain).max_by_key(|frames| frames.size)
}

pub(super) const SHT_MIPS_ABIFLAGS: elf::SectionType = elf::SectionType(0x7000_002a);

/// Appends the sections of one segment.
fn divide<'a>(image: &Image, load: &ProgramHeader, known: &[SectionHeader<'a>], out: &mut Vec<SectionHeader<'a>>) {
    let writable = if load.has(elf::PF_W) { elf::SHF_WRITE.0 } else { 0 };
    let first = out.len();
    let file_end = load.address + load.file_size;
    let table_end = image.headers.program_table_end();
    let holds_headers = load.file_range().contains(&(table_end - 1)) && image.headers.program_table_offset <= 64;
    let mut next = if holds_headers { load.address + (table_end - load.offset) } else { load.address };

    for table in known.iter().filter(|table| table.address < file_end) {
        if table.address >= next {
            let gap = image.slice_at(Addr(next), table.address - next).unwrap_or_default();
            let is_padding = writable == 0 && (gap.len() as u64) < table.alignment && gap.iter().all(|&it| it == 0);
            if !is_padding {
                add_anonymous(image, load, next..table.address, out);
            }
            out.push(*table);
            next = table.address + table.size;
        }
    }
    add_anonymous(image, load, next..file_end, out);
    if load.memory_size > load.file_size {
        out.push(section(".bss", elf::SHT_NOBITS, Addr(file_end), load.memory_size - load.file_size));
    }
    if let Some(tls) = image.headers.find(elf::PT_TLS)
        && tls.memory_size > tls.file_size
        && load.memory_range().contains(&Addr(tls.address))
    {
        let zeros =
            section(".tbss", elf::SHT_NOBITS, Addr(tls.address) + tls.file_size, tls.memory_size - tls.file_size);
        let alignment = if tls.file_size == 0 { tls.alignment } else { 1 };
        let index = first + out[first..].partition_point(|section| section.address < zeros.address);
        out.insert(index, SectionHeader { flags: elf::SHF_TLS.0, alignment, ..zeros });
    }
    for section in &mut out[first..] {
        section.flags |= elf::SHF_ALLOC.0 | writable;
        section.offset = load.offset.wrapping_add(section.address.min(file_end) - load.address);
    }
}

/// Covers `range`, with a boundary where the part that is made read-only after relocation ends.
fn add_anonymous(image: &Image, load: &ProgramHeader, range: std::ops::Range<u64>, out: &mut Vec<SectionHeader>) {
    let (name, flags) = match (load.has(elf::PF_W), load.has(elf::PF_X)) {
        (false, true) => (".segment.text", elf::SHF_EXECINSTR.0),
        (false, false) => (".segment.rodata", 0),
        // What can be both written and executed is data with SPARC's linkage table in it.
        (true, _) => (".segment.data", 0),
    };
    let relro_end = image.headers.find(elf::PT_GNU_RELRO).map(|relro| relro.memory_range().end.0);
    let middle = relro_end.filter(|end| range.contains(end)).unwrap_or(range.start);
    for piece in [range.start..middle, middle..range.end].into_iter().filter(|piece| !piece.is_empty()) {
        out.push(SectionHeader {
            flags,
            ..section(name, elf::SHT_PROGBITS, Addr(piece.start), piece.end - piece.start)
        });
    }
}
