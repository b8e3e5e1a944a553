//! The file, program and section headers, in one form for both classes.

use std::ops::Range;

use eelrs_arch::{Addr, NewAddr};
use object::read::elf::{FileHeader, ProgramHeader as _, SectionHeader as _};
use object::{Endianness, elf};

use super::format::{Format, Strings};
use super::{cut_short, damaged, slice};
use crate::{Error, Result};

/// Linkers write about a dozen. Several steps are quadratic in the number.
const MAX_PROGRAM_HEADERS: usize = 256;

pub(super) const PT_GNU_SFRAME: elf::ProgramType = elf::ProgramType(0x6474_e554);

#[derive(Clone, Copy, Debug)]
pub(super) struct ProgramHeader {
    pub kind: elf::ProgramType,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

impl ProgramHeader {
    /// For `size` bytes of the file that can only be read.
    pub fn new(kind: elf::ProgramType, offset: u64, address: NewAddr, size: u64, alignment: u64) -> Self {
        let (flags, address) = (elf::PF_R.0, address.0);
        Self { kind, flags, offset, address, physical_address: address, file_size: size, memory_size: size, alignment }
    }

    pub fn has(&self, flag: elf::ProgramFlags) -> bool {
        self.flags & flag.0 != 0
    }

    pub fn file_range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.file_size)
    }

    pub fn memory_range(&self) -> Range<Addr> {
        Addr(self.address)..Addr(self.address.saturating_add(self.memory_size))
    }

    pub fn encode(&self, format: Format, out: &mut Vec<u8>) {
        format.put(out, 4, self.kind.0);
        if format.is_64() {
            format.put(out, 4, self.flags);
        }
        format.put_words(out, &[self.offset, self.address, self.physical_address, self.file_size, self.memory_size]);
        if !format.is_64() {
            format.put(out, 4, self.flags);
        }
        format.put_words(out, &[self.alignment]);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SectionHeader<'a> {
    pub name: &'a [u8],
    pub kind: elf::SectionType,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
}

impl SectionHeader<'_> {
    pub fn has(&self, flag: elf::SectionFlags) -> bool {
        self.flags & flag.0 != 0
    }

    pub fn is_in_file(&self) -> bool {
        self.size > 0 && !matches!(self.kind, elf::SHT_NULL | elf::SHT_NOBITS)
    }

    pub fn range(&self) -> Range<Addr> {
        Addr(self.address)..Addr(self.address.saturating_add(self.size))
    }

    pub fn contents<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        slice(file, self.offset, self.size).filter(|_| self.is_in_file()).unwrap_or_default()
    }

    pub fn encode(&self, name_offset: u32, format: Format, out: &mut Vec<u8>) {
        format.put(out, 4, name_offset);
        format.put(out, 4, self.kind.0);
        format.put_words(out, &[self.flags, self.address, self.offset, self.size]);
        format.put(out, 4, self.link);
        format.put(out, 4, self.info);
        format.put_words(out, &[self.alignment, self.entry_size]);
    }
}

/// The fields of the file header that change when a file is extended.
#[derive(Clone, Copy)]
pub(super) enum HeaderField {
    Entry,
    ProgramTable,
    SectionTable,
    ProgramHeaderCount,
    SectionHeaderSize,
    SectionCount,
    SectionNames,
}

impl HeaderField {
    pub fn set(self, file: &mut [u8], format: Format, value: u64) {
        let word = usize::from(format.word);
        let (offset, size) = match self {
            Self::Entry => (24, word),
            Self::ProgramTable => (24 + word, word),
            Self::SectionTable => (24 + 2 * word, word),
            Self::ProgramHeaderCount => (32 + 3 * word, 2),
            Self::SectionHeaderSize => (34 + 3 * word, 2),
            Self::SectionCount => (36 + 3 * word, 2),
            Self::SectionNames => (38 + 3 * word, 2),
        };
        format.set(&mut file[offset..offset + size], value);
    }
}

/// The headers of an executable or shared object. Every section and loaded segment lies inside the file.
pub(super) struct Headers<'a> {
    pub format: Format,
    pub is_fixed: bool,
    pub machine: u16,
    pub flags: u32,
    pub entry: u64,
    pub program_table_offset: u64,
    pub program: Vec<ProgramHeader>,
    /// Where the section headers are in the file, even if they are of no use.
    pub section_table: Range<u64>,
    /// Empty if the file has none.
    pub sections: Vec<SectionHeader<'a>>,
    /// Index of the section that holds the sections' names, or zero.
    pub section_names: usize,
}

impl<'a> Headers<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if !bytes.starts_with(&elf::ELFMAG) {
            let what = if bytes.starts_with(b"#!") {
                "a script, not an ELF file; name the program that it starts, or its interpreter"
            } else {
                "not an ELF file; name a Linux program or shared library"
            };
            return Err(Error::BadInput(what.into()));
        }
        match bytes.get(4).map(|&class| elf::FileClass(class)) {
            Some(elf::ELFCLASS32) => Self::parse_as::<elf::FileHeader32<Endianness>>(bytes),
            Some(elf::ELFCLASS64) => Self::parse_as::<elf::FileHeader64<Endianness>>(bytes),
            Some(_) => Err(damaged("its class is neither 32 nor 64 bits")),
            None => Err(cut_short("the ELF header")),
        }
    }

    fn parse_as<Elf: FileHeader<Endian = Endianness>>(bytes: &'a [u8]) -> Result<Self> {
        if bytes.len() < size_of::<Elf>() {
            return Err(cut_short("the ELF header"));
        }
        let header = Elf::parse(bytes).map_err(|_| damaged("unknown byte order or version"))?;
        let format = Format { word: if header.is_type_64() { 8 } else { 4 }, big_endian: header.is_big_endian() };
        let endian = format.endian();
        let is_fixed = match header.e_type(endian) {
            elf::ET_EXEC => true,
            elf::ET_DYN => false,
            elf::ET_REL => return Err(Error::BadInput("a relocatable object, not a program: link it first".into())),
            elf::ET_CORE => {
                return Err(Error::BadInput("a core file, not a program; name the program that dumped it".into()));
            }
            other => {
                return Err(Error::BadInput(format!(
                    "not a program: its ELF type is {:#x}; name a program or shared library",
                    other.0
                )));
            }
        };
        let mut headers = Self {
            format,
            is_fixed,
            machine: header.e_machine(endian).0,
            flags: header.e_flags(endian).0,
            entry: header.e_entry(endian).into(),
            program_table_offset: header.e_phoff(endian).into(),
            program: program_headers(header, endian, bytes)?,
            section_table: 0..0,
            sections: Vec::new(),
            section_names: 0,
        };
        headers.read_sections(header, bytes)?;
        headers.check_extents(bytes)?;
        Ok(headers)
    }

    fn read_sections<Elf: FileHeader<Endian = Endianness>>(&mut self, header: &Elf, bytes: &'a [u8]) -> Result<()> {
        let endian = self.format.endian();
        let table = header.section_headers(endian, bytes).map_err(|_| {
            if usize::from(header.e_shentsize(endian)) == size_of::<Elf::SectionHeader>() {
                cut_short("the section headers")
            } else {
                damaged("its section headers have the wrong size")
            }
        })?;
        if !table.is_empty() {
            let start: u64 = header.e_shoff(endian).into();
            self.section_table = start..start + size_of_val(table) as u64;
        }
        // Unless they have names and describe the program, sections are of no use.
        let describes_program = table.iter().any(|section| section.sh_flags(endian).0 & elf::SHF_ALLOC.0 != 0);
        if !describes_program || header.e_shstrndx(endian) == elf::SHN_UNDEF {
            return Ok(());
        }
        self.section_names = header.shstrndx(endian, bytes).map_or(0, |index| index as usize);
        let names = table.get(self.section_names).filter(|names| names.sh_type(endian) == elf::SHT_STRTAB);
        let names = names.ok_or_else(|| damaged("the table of section names is missing"))?;
        let names = Strings::new(names.data(endian, bytes).map_err(|_| cut_short("the section names"))?);
        for section in table {
            self.sections.push(SectionHeader {
                name: names.get(section.sh_name(endian))?,
                kind: section.sh_type(endian),
                flags: section.sh_flags(endian).0,
                address: section.sh_addr(endian).into(),
                offset: section.sh_offset(endian).into(),
                size: section.sh_size(endian).into(),
                link: section.sh_link(endian),
                info: section.sh_info(endian),
                alignment: section.sh_addralign(endian).into(),
                entry_size: section.sh_entsize(endian).into(),
            });
        }
        Ok(())
    }

    fn check_extents(&self, bytes: &[u8]) -> Result<()> {
        if self.sections.iter().any(|section| section.name == b".text" && section.kind == elf::SHT_NOBITS) {
            return Err(Error::BadInput(
                "a separate debug file, which holds no code; rewrite its program, and give this to --debug-info".into(),
            ));
        }
        if self.loads().next().is_none() {
            return Err(damaged("it has no loadable segment"));
        }
        // Staying far below the top of a 64-bit address space keeps later sums from overflowing.
        let limit = if self.format.is_64() { 1 << 62 } else { 1 << 32 };
        let mut previous_end = 0;
        for load in self.loads() {
            if load.file_size > 0 && slice(bytes, load.offset, load.file_size).is_none() {
                return Err(cut_short("a segment"));
            }
            if load.file_size > load.memory_size || load.memory_range().end.0 > limit {
                return Err(damaged("a segment has an impossible address or size"));
            }
            if load.address < previous_end {
                return Err(damaged("its segments overlap or are out of order"));
            }
            previous_end = load.memory_range().end.0;
        }
        if self.sections.iter().any(|section| section.is_in_file() && section.contents(bytes).is_empty()) {
            return Err(cut_short("a section"));
        }
        Ok(())
    }

    pub fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.program.iter().filter(|header| header.kind == elf::PT_LOAD)
    }

    pub fn find(&self, kind: elf::ProgramType) -> Option<&ProgramHeader> {
        self.program.iter().find(|header| header.kind == kind)
    }

    /// Where the program header table ends in the file.
    pub fn program_table_end(&self) -> u64 {
        self.program_table_offset + self.program.len() as u64 * self.format.program_header_size()
    }
}

fn program_headers<Elf: FileHeader>(header: &Elf, endian: Elf::Endian, bytes: &[u8]) -> Result<Vec<ProgramHeader>> {
    let count = usize::from(header.e_phnum(endian));
    if count > MAX_PROGRAM_HEADERS {
        return Err(Error::Unsupported(format!("{count} program headers, more than {MAX_PROGRAM_HEADERS}")));
    }
    if count > 0 && usize::from(header.e_phentsize(endian)) != size_of::<Elf::ProgramHeader>() {
        return Err(damaged("its program headers have the wrong size"));
    }
    let table = header.program_headers(endian, bytes).map_err(|_| cut_short("the program headers"))?;
    let widen = |header: &Elf::ProgramHeader| ProgramHeader {
        kind: header.p_type(endian),
        flags: header.p_flags(endian).0,
        offset: header.p_offset(endian).into(),
        address: header.p_vaddr(endian).into(),
        physical_address: header.p_paddr(endian).into(),
        file_size: header.p_filesz(endian).into(),
        memory_size: header.p_memsz(endian).into(),
        alignment: header.p_align(endian).into(),
    };
    Ok(table.iter().map(widen).collect())
}
