//! Room for more program headers.
//!
//! The table is best left behind the ELF header, where old kernels and QEMU expect it, and where `strip` puts it
//! back. So it grows in place, over the sections behind it, and these move to the added segment. That is possible
//! for sections that are found only through a program header or a dynamic entry.

use std::ops::Range;

use eelrs_arch::{Addr, NewAddr};
use object::read::elf::NoteIterator;
use object::{Endianness, elf};

use super::headers::{ProgramHeader, SectionHeader};
use super::inferred::SHT_MIPS_ABIFLAGS;
use super::{Image, slice};

/// Dynamic entries that point at tables which only the loader reads.
const MOVABLE_TABLES: [elf::DynamicTag; 7] =
    [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_VERNEED, elf::DT_VERDEF];

/// Likewise, with the entries that hold their sizes. One that spans several sections has to stay.
const MOVABLE_RELOCATIONS: [(elf::DynamicTag, elf::DynamicTag); 4] = [
    (elf::DT_RELA, elf::DT_RELASZ),
    (elf::DT_REL, elf::DT_RELSZ),
    (elf::DT_RELR, elf::DT_RELRSZ),
    (elf::DT_JMPREL, elf::DT_PLTRELSZ),
];

/// More sections than this never need to move.
const MAX_MOVED: usize = 32;
/// Core dumps keep this much of each mapped file, so that its build id can be found.
const FIRST_PAGE: u64 = 4096;

/// Sections that move as one: a single one, or all of a `PT_NOTE`.
#[derive(Clone)]
struct Block {
    file: Range<u64>,
    address: Addr,
    alignment: u64,
    has_build_id: bool,
}

impl Block {
    fn size(&self) -> u64 {
        self.file.end - self.file.start
    }
}

/// Where some of the input's bytes go.
pub(super) struct Move {
    pub from: Range<u64>,
    pub old_address: Addr,
    pub offset: u64,
    pub address: NewAddr,
}

impl Move {
    /// The new offset and address of what the input has at `offset`, if that is part of this move.
    pub fn apply(&self, offset: u64) -> Option<(u64, u64)> {
        let distance = self.from.contains(&offset).then(|| offset - self.from.start)?;
        Some((self.offset + distance, self.address.0 + distance))
    }

    /// The new address of what the input has at `address`, if that is part of this move.
    pub fn translate(&self, address: Addr) -> Option<u64> {
        let distance = address - self.old_address;
        (distance < self.from.end - self.from.start).then(|| self.address.0 + distance)
    }
}

/// A plan for the program header table.
pub(super) struct Room {
    /// How many entries the table can have.
    pub capacity: usize,
    pub moves: Vec<Move>,
    /// Where, in the file, the table and anything put back behind it end.
    pub header_end: u64,
    /// Where the moved sections end in the added segment.
    pub end: NewAddr,
}

impl Room {
    /// For a table that does not grow in place. The added segment is free from `end` on.
    pub fn unused(end: NewAddr) -> Self {
        Self { capacity: 0, moves: Vec::new(), header_end: 0, end }
    }

    /// Gets as near to `wanted` entries as it can, if the table is loaded at all. The added segment starts at `offset`
    /// and `address`.
    pub fn plan(image: &Image, wanted: usize, offset: u64, address: NewAddr) -> Option<Self> {
        let headers = &image.headers;
        let (table, entry_size) = (headers.program_table_offset, headers.format.program_header_size());
        let home = headers
            .loads()
            .find(|load| load.offset <= table && headers.program_table_end() <= load.file_range().end)?;
        let (blocks, limit) = movable_blocks(image, home);

        // Moving more than is needed pays if the build id can then go back behind the table.
        let outcome = |moved: usize| {
            let free_end = blocks.get(moved).map_or(limit, |block| block.file.start);
            let capacity = wanted.min(((free_end - table) / entry_size) as usize);
            let table_end = table + capacity as u64 * entry_size;
            let build_id = blocks[..moved].iter().position(|block| block.has_build_id);
            let put_back = build_id.filter(|&index| {
                table_end.next_multiple_of(blocks[index].alignment) + blocks[index].size() <= free_end.min(FIRST_PAGE)
            });
            (capacity, build_id == put_back, put_back)
        };
        let best = (0..=blocks.len()).rev().max_by_key(|&moved| (outcome(moved).0, outcome(moved).1)).unwrap_or(0);
        let (capacity, _, put_back) = outcome(best);

        let mut room =
            Self { capacity, moves: Vec::new(), header_end: table + capacity as u64 * entry_size, end: address };
        for (index, block) in blocks[..best].iter().enumerate() {
            let (offset, address) = if put_back == Some(index) {
                let start = room.header_end.next_multiple_of(block.alignment);
                room.header_end = start + block.size();
                (start, NewAddr(home.address + (start - home.offset)))
            } else {
                // llvm-strip 14 misaligns a segment that starts at the same offset as an earlier header, like PT_INTERP.
                let start = room.end.max(address + 1).align_up(block.alignment);
                room.end = start + block.size();
                (offset + (start - address), start)
            };
            room.moves.push(Move { from: block.file.clone(), old_address: block.address, offset, address });
        }
        Some(room)
    }

    /// Copies the moved bytes within `file`.
    pub fn carry_out(&self, file: &mut [u8]) {
        let read = |moved: &Move| file[moved.from.start as usize..moved.from.end as usize].to_vec();
        let contents: Vec<Vec<u8>> = self.moves.iter().map(read).collect();
        for (moved, bytes) in self.moves.iter().zip(contents) {
            file[moved.offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
    }

    /// Points the dynamic entries in a copy of `image`'s bytes at the tables that move.
    pub fn redirect_dynamic_entries(&self, image: &Image, file: &mut [u8]) {
        let tags = MOVABLE_TABLES.into_iter().chain(MOVABLE_RELOCATIONS.map(|(tag, _)| tag));
        for tag in tags.chain(image.is_mips().then_some(elf::DT_MIPS_OPTIONS)) {
            if let Some(address) = image.dynamic.address(tag).and_then(|address| self.translate(address))
                && let Some(place) = image.dynamic.place(tag).and_then(|it| image.file_range(it, image.word.into()))
            {
                image.format().set(&mut file[place], address);
            }
        }
    }

    /// The new offset and address of what the input has at `offset`, if it moves.
    pub fn apply(&self, offset: u64) -> Option<(u64, u64)> {
        self.moves.iter().find_map(|moved| moved.apply(offset))
    }

    /// Where the input has the bytes that move to `offset`, if any start there.
    pub fn origin(&self, offset: u64) -> Option<u64> {
        self.moves.iter().find(|moved| moved.offset == offset).map(|moved| moved.from.start)
    }

    /// The new address of what the input has at `address`, if it moves.
    pub fn translate(&self, address: Addr) -> Option<u64> {
        self.moves.iter().find_map(|moved| moved.translate(address))
    }
}

/// The blocks that follow the table in `home` and can move, and the offset of the first obstacle behind them.
fn movable_blocks(image: &Image, home: &ProgramHeader) -> (Vec<Block>, u64) {
    let headers = &image.headers;
    let table_end = headers.program_table_end();
    let mut sections: Vec<_> =
        headers.sections.iter().filter(|it| it.is_in_file() && it.offset + it.size > table_end).collect();
    sections.sort_by_key(|section| section.offset);

    let mut blocks: Vec<Block> = Vec::new();
    let mut limit = growth_limit(image, home).max(table_end);
    for section in sections {
        let taken = blocks.last().map_or(table_end, |block| block.file.end);
        if section.offset + section.size <= taken {
            continue;
        }
        match block_at(image, section).filter(|block| block.file.start >= taken && block.file.end <= limit) {
            Some(block) if blocks.len() < MAX_MOVED => blocks.push(block),
            _ => {
                limit = limit.min(section.offset.max(taken));
                break;
            }
        }
    }
    (blocks, limit)
}

/// The offset up to which `home` can grow without meeting another segment, in the file or in memory.
fn growth_limit(image: &Image, home: &ProgramHeader) -> u64 {
    let end = home.file_range().end;
    if home.memory_size > home.file_size {
        return end;
    }
    let page_end = end.next_multiple_of(FIRST_PAGE).min(image.bytes.len() as u64);
    let later = image.headers.loads().filter(|load| load.address > home.address);
    let meetings = later.flat_map(|load| [load.offset, home.offset + (load.address - home.address)]);
    meetings.filter(|&offset| offset >= end).fold(page_end, u64::min)
}

fn block_at(image: &Image, section: &SectionHeader) -> Option<Block> {
    let address = Addr(section.address);
    let header =
        |kind| image.headers.program.iter().find(|it| it.kind == kind && it.file_range().contains(&section.offset));
    let is_all_of_section = |header: &ProgramHeader| {
        (header.address, header.offset, header.file_size) == (section.address, section.offset, section.size)
    };
    let is_movable = match section.kind {
        elf::SHT_NOTE => true,
        // The output has another, so it does not matter that the distances in this one become wrong.
        _ if image.headers.find(elf::PT_GNU_EH_FRAME).is_some_and(is_all_of_section) => true,
        elf::SHT_REL | elf::SHT_RELA | elf::SHT_RELR => {
            let is_table = |&(start, size): &_| image.dynamic.table(start, size) == Some((address, section.size));
            MOVABLE_RELOCATIONS.iter().any(is_table)
        }
        elf::SHT_PROGBITS => image.headers.find(elf::PT_INTERP).is_some_and(is_all_of_section),
        SHT_MIPS_ABIFLAGS | elf::SHT_MIPS_REGINFO | elf::SHT_MIPS_OPTIONS => image.is_mips(),
        elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY => false,
        _ => MOVABLE_TABLES.iter().any(|&tag| image.dynamic.address(tag) == Some(address)),
    };
    let notes = header(elf::PT_NOTE);
    let file = notes.map_or(section.offset..section.offset + section.size, ProgramHeader::file_range);
    let alignment = notes.map_or(0, |notes| notes.alignment).max(section.alignment).clamp(1, 64).next_power_of_two();
    let has_build_id = notes.is_some_and(|notes| NoteValue::of(image, notes) == NoteValue::BuildId);
    let is_where_it_says =
        image.file_range(address, file.end - file.start).is_some_and(|it| it.start as u64 == file.start);
    // A segment of notes moves as a whole, so it must hold nothing else.
    let is_other = |other: &SectionHeader| {
        other.kind != elf::SHT_NOTE && other.offset < file.end && file.start < other.offset + other.size
    };
    let is_mixed = notes.is_some() && image.headers.sections.iter().filter(|it| it.is_in_file()).any(is_other);
    let is_constant = section.has(elf::SHF_ALLOC) && !section.has(elf::SHF_WRITE) && !section.has(elf::SHF_EXECINSTR);
    (is_movable && is_where_it_says && !is_mixed && is_constant).then_some(Block {
        file,
        address,
        alignment,
        has_build_id,
    })
}

/// What is lost if the entry of a `PT_NOTE` is put to another use. Its sections stay in any case.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NoteValue {
    Little,
    BuildId,
    /// The C library looks here for the x86 features that protect control flow.
    Hardening,
}

impl NoteValue {
    pub fn of(image: &Image, header: &ProgramHeader) -> Self {
        let endian = image.format().endian();
        let bytes = slice(image.bytes, header.offset, header.file_size).unwrap_or_default();
        // Notes have the same layout in both classes.
        let Ok(mut notes) = NoteIterator::<elf::FileHeader64<Endianness>>::new(endian, header.alignment, bytes) else {
            return Self::Little;
        };
        let mut value = Self::Little;
        while let Ok(Some(note)) = notes.next() {
            if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
                value = Self::BuildId;
            }
            let Some(mut properties) = note.gnu_properties(endian) else { continue };
            while let Ok(Some(property)) = properties.next() {
                if property.pr_type() == elf::GNU_PROPERTY_X86_FEATURE_1_AND {
                    return Self::Hardening;
                }
            }
        }
        value
    }
}
