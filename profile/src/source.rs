//! Source lines, from the debug sections that a rewritten file inherits from its original.

use std::cell::OnceCell;

use gimli::{EndianSlice, RunTimeEndian};
use object::{CompressionFormat, Object, ObjectSection};
use serde::Serialize;

type Context<'data> = addr2line::Context<EndianSlice<'data, RunTimeEndian>>;

/// Looks up addresses of the original. Missing or damaged DWARF gives no lines, and is no error.
pub(crate) struct SourceLines<'data> {
    image: &'data [u8],
    context: OnceCell<Option<Context<'data>>>,
}

/// Where an instruction came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct SourceLine<'a> {
    pub file: &'a str,
    pub line: u32,
}

impl<'data> SourceLines<'data> {
    /// Reads nothing of the ELF file until the first look-up.
    pub fn new(image: &'data [u8]) -> Self {
        Self { image, context: OnceCell::new() }
    }

    pub fn at(&self, address: u64) -> Option<SourceLine<'_>> {
        let context = self.context.get_or_init(|| read_dwarf(self.image)).as_ref()?;
        let location = context.find_location(address).ok()??;
        Some(SourceLine { file: location.file?, line: location.line? })
    }
}

impl SourceLine<'_> {
    /// `file:line`, without the directory.
    pub fn brief(self) -> String {
        format!("{}:{}", self.file.rsplit_once('/').map_or(self.file, |(_, name)| name), self.line)
    }
}

fn read_dwarf(image: &[u8]) -> Option<Context<'_>> {
    let file = object::File::parse(image).ok()?;
    let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    let dwarf = gimli::Dwarf::load(|id| {
        let section = file.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
        let plain = section.filter(|section| section.format == CompressionFormat::None);
        Ok::<_, gimli::Error>(EndianSlice::new(plain.map_or(&[], |section| section.data), endian))
    });
    Context::from_dwarf(dwarf.ok()?).ok()
}
