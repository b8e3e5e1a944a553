//! The original's instructions and data, as the rewritten file keeps them.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use eelrs_arch::{Abi, Addr, Instruction, Isa, Machine, Mention};
use object::read::elf::FileHeader;
use object::{
    File, Object as _, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    Symbol, SymbolKind, elf,
};
use rustc_hash::FxHashMap;

use crate::image::hexadecimal;
use crate::map::{self, Location};
use crate::model::Object;

/// Shorter runs of printable bytes are too often something else.
const SHORTEST_STRING: usize = 3;
const LONGEST_STRING: usize = 4096;

/// The loaded parts of a file, and a decoder for them.
pub(crate) struct Code<'a> {
    pub machine: Machine,
    file: File<'a>,
    /// How much higher each address is in `file` than in the original.
    shift: u64,
    isa: Option<Box<dyn Isa>>,
    segments: Vec<Segment<'a>>,
    /// The symbol that the loader stores in each word.
    imports: OnceCell<FxHashMap<u64, &'a str>>,
}

struct Segment<'a> {
    address: u64,
    bytes: Cow<'a, [u8]>,
    /// Where it is in the original file.
    offset: u64,
    /// It holds code of the original's.
    is_text: bool,
}

impl Segment<'_> {
    /// `None` if the bytes belong elsewhere.
    fn restore(&mut self, address: u64, original: &[u8]) -> Option<()> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        let end = start.checked_add(original.len()).filter(|&end| end <= self.bytes.len())?;
        self.bytes.to_mut()[start..end].copy_from_slice(original);
        Some(())
    }
}

/// The segments of `file`, without those that were put below the original's. The map is in the one at `added`.
fn original_segments<'a>(file: &File<'a>, added: Option<u64>) -> Vec<Segment<'a>> {
    let read = |segment: object::Segment<'a, '_>| {
        let is_text = segment.permissions().executable() && Some(segment.address()) != added;
        Some(Segment {
            address: segment.address(),
            bytes: segment.data().ok()?.into(),
            offset: segment.file_range().0,
            is_text,
        })
    };
    let mut segments: Vec<_> = file.segments().filter_map(read).collect();
    // What is put below starts with an ELF header of its own.
    let starts_file = |segment: &Segment| segment.bytes.starts_with(&elf::ELFMAG) && Some(segment.address) != added;
    let first = segments.iter().skip(1).position(starts_file).map_or(0, |index| index + 1);
    segments.drain(..first);
    let start = if first == 0 { 0 } else { segments[0].offset };
    for segment in &mut segments {
        segment.offset = segment.offset.wrapping_sub(start);
    }
    segments
}

impl<'a> Code<'a> {
    pub(super) fn new(object: &'a Object) -> Option<Self> {
        let image = object.image.bytes();
        let file = File::parse(image).ok()?;
        let (number, flags) = match &file {
            File::Elf32(elf) => (elf.elf_header().e_machine(elf.endian()), elf.elf_header().e_flags(elf.endian())),
            File::Elf64(elf) => (elf.elf_header().e_machine(elf.endian()), elf.elf_header().e_flags(elf.endian())),
            _ => return None,
        };
        let added = Location::find(&file).ok();
        let shift = added.as_ref().map_or(0, Location::shift);
        let mut segments = original_segments(&file, added.map(|added| added.segment_address));
        for segment in &mut segments {
            segment.address = segment.address.wrapping_sub(shift);
        }
        let machine = Machine {
            is_loader: false,
            number: number.0,
            flags: flags.0,
            word: if file.is_64() { 8 } else { 4 },
            big_endian: !file.is_little_endian(),
            fixed: file.kind() == ObjectKind::Executable,
            end: file.segments().map(|segment| segment.address().saturating_add(segment.size())).max().unwrap_or(0),
        };
        for (address, original) in &object.map.replaced {
            segments.iter_mut().find_map(|segment| segment.restore(*address, original));
        }
        Some(Self { machine, file, shift, isa: eelrs_arch::select(machine).ok(), segments, imports: OnceCell::new() })
    }

    /// The addresses that are loaded from the file.
    pub fn span(&self) -> Range<u64> {
        let ends = self.segments.iter().map(|segment| segment.address.saturating_add(segment.bytes.len() as u64));
        self.segments.iter().map(|segment| segment.address).min().unwrap_or(0)..ends.max().unwrap_or(0)
    }

    /// The addresses of each of the original's executable segments, and where it starts in the original file.
    pub fn text_segments(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let text = self.segments.iter().filter(|segment| segment.is_text);
        text.map(|it| (it.address..it.address.saturating_add(it.bytes.len() as u64), it.offset))
    }

    /// What the original's symbol table defines, each with its value there. The new code's symbols have the same names.
    pub fn symbols(&self) -> impl Iterator<Item = (u64, Symbol<'a, '_>)> {
        self.file.symbols().filter_map(|symbol| {
            if symbol.is_undefined() || matches!(symbol.kind(), SymbolKind::File | SymbolKind::Section) {
                return None;
            }
            let Some(section) = symbol.section_index() else { return Some((symbol.address(), symbol)) };
            if self.file.section_by_index(section).ok()?.name().ok()?.starts_with(map::SECTION) {
                return None;
            }
            let is_address = symbol.kind() != SymbolKind::Tls;
            Some((if is_address { self.unshifted(symbol.address()) } else { symbol.address() }, symbol))
        })
    }

    /// The original's. Files from before there were origins state that as their own.
    pub fn build_id(&self) -> Option<String> {
        let is_masked = self.file.section_by_name(map::ORIGINS_SECTION).is_some();
        map::build_ids(&self.file).get(usize::from(is_masked)).map(|id| hexadecimal(id))
    }

    pub fn abi(&self) -> Option<&'static Abi> {
        Some(self.isa.as_ref()?.abi())
    }

    /// The size that all instructions have, if they do.
    pub fn instruction_size(&self) -> Option<u64> {
        Some(self.isa.as_ref()?.abi().instruction_alignment.into()).filter(|&size| size > 1)
    }

    /// The original's address for one that [`Self::file`] gives.
    pub fn unshifted(&self, address: u64) -> u64 {
        address.wrapping_sub(self.shift)
    }

    pub fn file(&self) -> &File<'a> {
        &self.file
    }

    /// The instructions from `start` up to `end`, or up to bytes that are none. What they name goes to `mentions`.
    pub fn decode(&self, start: u64, end: u64, mentions: &mut Vec<Mention>) -> Vec<Instruction> {
        let mut instructions = Vec::new();
        let mut address = start;
        while (start..end).contains(&address)
            && let Some(next) =
                self.isa.as_ref().and_then(|isa| isa.decode(self.bytes_at(address), Addr(address), mentions))
        {
            address = next.end().0;
            instructions.push(next);
        }
        instructions
    }

    pub fn text(&self, instruction: &Instruction) -> String {
        self.isa.as_ref().map(|isa| isa.text(instruction, self.bytes_at(instruction.address.0))).unwrap_or_default()
    }

    /// The name of the import whose linkage stub is at `address`.
    pub fn import_behind_stub(&self, address: u64) -> Option<&'a str> {
        self.import_in(self.linkage_slot(address)?)
    }

    /// The word through which that stub jumps.
    pub(super) fn linkage_slot(&self, address: u64) -> Option<u64> {
        Some(self.isa.as_ref()?.linkage_slot(self.bytes_at(address), Addr(address))?.0)
    }

    /// The name of the import whose address the loader stores at `address`, in a slot of the linker's. A variable of
    /// the program may get another value.
    pub fn import_in(&self, address: u64) -> Option<&'a str> {
        let read = || {
            let symbols = self.file.dynamic_symbol_table()?;
            let named = self.file.dynamic_relocations()?.filter_map(|(address, relocation)| {
                let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                if relocation.kind() == object::RelocationKind::Absolute {
                    return None;
                }
                let name = symbols.symbol_by_index(index).ok()?.name().ok().filter(|name| !name.is_empty())?;
                Some((self.unshifted(address), name))
            });
            Some(named.collect())
        };
        self.imports.get_or_init(|| read().unwrap_or_default()).get(&address).copied()
    }

    /// The C string at `address`, if it looks like text.
    pub fn string_at(&self, address: u64) -> Option<&str> {
        let bytes = self.bytes_at(address);
        let length = bytes.iter().take(LONGEST_STRING).position(|&byte| byte == 0)?;
        let text = std::str::from_utf8(&bytes[..length]).ok()?;
        let is_text = text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
        (is_text && text.bytes().filter(u8::is_ascii_alphabetic).count() >= SHORTEST_STRING).then_some(text)
    }

    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let rests = self
            .segments
            .iter()
            .filter_map(|segment| segment.bytes.get(usize::try_from(address.checked_sub(segment.address)?).ok()?..));
        rests.into_iter().find(|rest| !rest.is_empty()).unwrap_or_default()
    }
}
