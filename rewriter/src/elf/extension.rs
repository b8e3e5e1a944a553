//! Adding segments to a file.

use eelrs_arch::{Addr, NewAddr};
use eelrs_map as map;
use object::elf;

use super::headers::{HeaderField, ProgramHeader};
use super::payload::Payload;
use super::placement::{Placement, Side, Table};
use super::program_table::ProgramTable;
use super::section_table::SectionTable;
use super::{Image, Kind, Output};
use crate::{Error, Result};

/// What an added section is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Instructions.
    Code,
    /// Constant data.
    ReadOnly,
    /// Call frame information for the whole program.
    EhFrame,
    /// The index of [`Self::EhFrame`], at which `PT_GNU_EH_FRAME` will point.
    EhFrameHeader,
    /// Writable data.
    Data,
    /// Writable zeros, which take no room in the file.
    Zero,
}

impl Role {
    pub(super) fn is_writable(self) -> bool {
        matches!(self, Self::Data | Self::Zero)
    }
}

/// A section to add.
#[derive(Clone, Debug)]
pub struct NewSection {
    /// Its name.
    pub name: &'static str,
    /// What it is for.
    pub role: Role,
    /// Where it starts.
    pub address: NewAddr,
    /// Its size in memory.
    pub size: u64,
    /// Its contents, in any number of parts. A section of [`Role::Zero`] has none.
    pub parts: Vec<Vec<u8>>,
}

impl NewSection {
    /// A section with these contents.
    pub fn new(name: &'static str, role: Role, address: NewAddr, bytes: Vec<u8>) -> Self {
        Self { name, role, address, size: bytes.len() as u64, parts: vec![bytes] }
    }

    /// A section of zeros, or one whose contents come later.
    pub fn empty(name: &'static str, role: Role, address: NewAddr, size: u64) -> Self {
        Self { name, role, address, size, parts: Vec::new() }
    }

    /// Where it ends in memory.
    pub fn end(&self) -> NewAddr {
        self.address + self.size
    }
}

/// A section that is only for tools. It takes the place of any that has its name.
#[derive(Clone, Debug)]
pub struct Unloaded {
    /// Its name.
    pub name: String,
    /// It consists of notes.
    pub is_note: bool,
    /// Its contents, in any number of parts. Without any, the old one only goes.
    pub parts: Vec<Vec<u8>>,
}

impl Unloaded {
    /// A section with these contents.
    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        Self { name: name.into(), is_note: false, parts: vec![bytes] }
    }

    /// The end of the section that has this name.
    pub fn removal(name: &str) -> Self {
        Self { name: name.into(), is_note: false, parts: Vec::new() }
    }
}

/// A name for added code.
#[derive(Clone, Debug)]
pub struct NewSymbol {
    /// The name.
    pub name: String,
    /// Where the code starts.
    pub address: NewAddr,
    /// Its size.
    pub size: u64,
}

/// Everything in which the output differs from the input.
#[derive(Clone, Debug, Default)]
pub struct Additions {
    /// By address. The writable ones come last and start on a multiple of the page size, and zeros follow data.
    pub sections: Vec<NewSection>,
    /// Sections that are only for tools.
    pub unloaded: Vec<Unloaded>,
    /// They become local function symbols.
    pub symbols: Vec<NewSymbol>,
    /// Bytes that replace the original's.
    pub patches: Vec<(Addr, Vec<u8>)>,
    /// A new entry point.
    pub entry: Option<NewAddr>,
    /// Dynamic entries to change or add. A program that has no room for them goes without.
    pub dynamic_entries: Vec<(elf::DynamicTag, NewAddr)>,
}

impl Additions {
    fn shift(&mut self, distance: u64) {
        let sections = self.sections.iter_mut().map(|section| &mut section.address);
        let symbols = self.symbols.iter_mut().map(|symbol| &mut symbol.address);
        let entries = self.dynamic_entries.iter_mut().map(|(_, address)| address);
        for address in sections.chain(symbols).chain(entries).chain(&mut self.entry) {
            *address = *address + distance;
        }
    }
}

/// The plan for extending a file, which fixes the address at which additions start.
pub struct Extension<'a> {
    image: &'a Image<'a>,
    placement: Placement,
}

impl<'a> Extension<'a> {
    /// Plans for additions above the original's segments.
    pub fn plan(image: &'a Image<'a>) -> Result<Self> {
        Ok(Self { image, placement: Placement::above(image)? })
    }

    /// Plans for additions below them, which take up `size` bytes as [`Self::size_of`] counts.
    ///
    /// In a position-independent file their addresses may be negative, until [`Self::write`] raises all by the shift.
    pub fn plan_below(image: &'a Image<'a>, size: u64) -> Result<Self> {
        Ok(Self { image, placement: Placement::below(image, size)? })
    }

    /// Whether GNU `strip` and `objcopy` can copy the output.
    pub fn survives_stripping(&self) -> bool {
        self.placement.table != Table::Added
    }

    /// The first address that is free for additions.
    pub fn start(&self) -> NewAddr {
        let start = self.placement.room.end.align_up(map::ALIGNMENT as u64);
        // The record of the shift lies right before the map.
        if self.placement.side == Side::Below { start + map::ALIGNMENT as u64 } else { start }
    }

    /// How much higher every address will be in the output.
    pub fn shift(&self) -> u64 {
        self.placement.shift
    }

    /// Where the output has what the input has at `address`.
    pub(super) fn final_address(&self, address: Addr) -> NewAddr {
        NewAddr(self.placement.room.translate(address).unwrap_or(address.0)) + self.shift()
    }

    /// The addresses that these additions take up, with those of the headers and of a dynamic table that moves.
    pub fn size_of(&self, additions: &Additions) -> u64 {
        let end = additions.sections.last().map_or(self.start(), NewSection::end);
        let dynamic_table = if self.image.dynamic_table_may_move() { self.image.moved_dynamic_table_size() } else { 0 };
        (end - self.placement.address) + dynamic_table + 2 * self.image.page_size
    }

    /// The bytes of the extended file.
    pub fn write(&self, mut additions: Additions) -> Result<Output> {
        additions.sections.retain(|section| section.end() != section.address);
        self.check_layout(&additions.sections)?;
        let mut original = self.image.bytes.to_vec();
        apply(self.image, &additions.patches, &mut original)?;
        let shift = self.shift();
        if shift == 0 {
            return self.extend(original, additions, Shifted::No);
        }

        let bytes = map::encode_shift(shift);
        let address = NewAddr(self.start().0.wrapping_sub(bytes.len() as u64));
        let record = NewSection::new(map::SHIFT_SECTION, Role::ReadOnly, address, bytes);
        additions.sections.insert(0, record);
        additions.shift(shift);
        let shifted = Image::parse_any(&original)?.shifted(shift)?;
        // Code that finds the headers through `__ehdr_start` takes their address for that of link-time address zero.
        let headers_end = self.image.headers.program_table_end() as usize;
        let contents = [&original[..headers_end], &shifted[headers_end..]].concat();
        let mut image = Image::parse_any(&shifted)?;
        image.mini_symbols.shift = shift;
        let extension = Extension { image: &image, placement: self.placement.shifted() };
        extension.extend(contents, additions, Shifted::Yes)
    }

    /// `original` is the input with its patches.
    fn extend(&self, mut original: Vec<u8>, mut additions: Additions, shifted: Shifted) -> Result<Output> {
        let (image, placement, format) = (self.image, &self.placement, self.image.format());
        let mut segments = self.added_segments(&additions.sections);
        placement.room.redirect_dynamic_entries(image, &mut original);
        let mut dynamic_table = None;
        match image.set_dynamic_entries(&additions.dynamic_entries) {
            Some(patches) => apply(image, &patches, &mut original)?,
            None if image.kind == Kind::SharedObject => {
                let bytes = image.moved_dynamic_table(&original, &additions.dynamic_entries);
                let segment = self.segment_after(&segments, bytes.len() as u64);
                segments.push(segment);
                dynamic_table = Some((ProgramHeader { kind: elf::PT_DYNAMIC, alignment: 8, ..segment }, bytes));
            }
            None => apply(image, &image.change_dynamic_entries(&additions.dynamic_entries), &mut original)?,
        }

        let added_end = file_end(&segments).max(placement.offset);
        let original_offset = placement.original_offset(image, added_end);
        let mut file = original;
        if original_offset > 0 {
            let mut front = file[..format.file_header_size() as usize].to_vec();
            front.resize(original_offset as usize, 0);
            file.splice(..0, front);
        }
        // Headers and tables that make way for them come before the first added section.
        file.resize(file.len().max(placement.offset_of(self.start()).min(added_end) as usize), 0);
        placement.room.carry_out(&mut file);
        let mut file = Output::starting_with(file);

        let mut sections = SectionTable::new(image, placement, original_offset);
        let mut headers = ProgramTable::new(image, placement, original_offset);
        headers.add_segments(placement.side, &segments);
        for section in &mut additions.sections {
            let offset = placement.offset_of(section.address);
            if section.role != Role::Zero {
                file.put(offset, std::mem::take(&mut section.parts));
            }
            sections.add(section, offset.min(added_end));
            if section.role == Role::EhFrameHeader {
                headers.replace(self.header(elf::PT_GNU_EH_FRAME, 0, section.address, section.end()));
            }
        }
        if let Some((header, bytes)) = dynamic_table {
            file.put(header.offset, vec![bytes]);
            sections.move_dynamic_table(&header);
            headers.replace(header);
        }
        file.pad_to(added_end);
        if shifted == Shifted::Yes {
            sections.hide_debug_information();
        }

        HeaderField::Entry.set(&mut file.head, format, additions.entry.map_or(image.entry.0, |entry| entry.0));
        let frames = additions.sections.iter().find(|section| section.role == Role::EhFrame);
        headers.write(frames.map(|section| section.address), &mut file.head)?;
        for Unloaded { name, is_note, parts } in &mut additions.unloaded {
            let kind = if *is_note { elf::SHT_NOTE } else { elf::SHT_PROGBITS };
            sections.put_unloaded(name, kind, std::mem::take(parts), &mut file);
        }
        let payload = Payload::find(image);
        sections.write(&additions.symbols, payload.as_ref(), &mut file)?;
        if let Some(payload) = payload {
            payload.append_to(&mut file);
        }
        Ok(file)
    }

    fn check_layout(&self, sections: &[NewSection]) -> Result<()> {
        let rank = |role: Role| u8::from(role.is_writable()) + u8::from(role == Role::Zero);
        let (mut end, mut previous) = (self.start(), Role::ReadOnly);
        for section in sections {
            let starts_segment = section.role.is_writable() && !previous.is_writable();
            if section.address < end
                || section.end() < section.address
                || rank(section.role) < rank(previous)
                || starts_segment && !section.address.0.is_multiple_of(self.image.page_size)
            {
                return Err(Error::Internal(format!(
                    "the section {} is misplaced at {}",
                    section.name, section.address
                )));
            }
            (end, previous) = (section.end(), section.role);
        }
        if self.image.format().wrap(end.0) != end.0 {
            return Err(Error::Unsupported(
                "the added code and data do not fit into the address space; instrument fewer routines, with --only"
                    .into(),
            ));
        }
        Ok(())
    }

    fn header(&self, kind: elf::ProgramType, flags: u32, start: NewAddr, end: NewAddr) -> ProgramHeader {
        let alignment = if kind == elf::PT_LOAD { self.image.page_size } else { 4 };
        let header = ProgramHeader::new(kind, self.placement.offset_of(start), start, end - start, alignment);
        ProgramHeader { flags: header.flags | flags, ..header }
    }

    fn added_segments(&self, sections: &[NewSection]) -> Vec<ProgramHeader> {
        let (constant, writable) = sections.split_at(sections.partition_point(|it| !it.role.is_writable()));
        let constant_end = constant.last().map_or(self.placement.room.end, NewSection::end);
        let mut segments = vec![self.header(elf::PT_LOAD, elf::PF_X.0, self.placement.address, constant_end)];
        if let (Some(first), Some(last)) = (writable.first(), writable.last()) {
            let data_end = writable.iter().rfind(|it| it.role == Role::Data).map_or(first.address, NewSection::end);
            let segment = self.header(elf::PT_LOAD, elf::PF_W.0, first.address, last.end());
            segments.push(ProgramHeader { file_size: data_end - first.address, ..segment });
        }
        segments.retain(|segment| segment.memory_size > 0);
        segments
    }

    /// A writable segment of `size` bytes that follows the others in memory and in the file.
    fn segment_after(&self, segments: &[ProgramHeader], size: u64) -> ProgramHeader {
        let page_size = self.image.page_size;
        let memory_end = segments.last().map_or(self.placement.address, |last| last.memory_range().end.into());
        let offset = file_end(segments).max(self.placement.offset).next_multiple_of(16);
        let address = memory_end.align_up(page_size) + offset % page_size;
        let header = ProgramHeader::new(elf::PT_LOAD, offset, address, size, page_size);
        ProgramHeader { flags: header.flags | elf::PF_W.0, ..header }
    }
}

/// Whether the original's addresses have been raised.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shifted {
    No,
    Yes,
}

fn file_end(segments: &[ProgramHeader]) -> u64 {
    segments.iter().map(|segment| segment.file_range().end).max().unwrap_or(0)
}

/// Replaces bytes in a copy of `image`'s.
fn apply(image: &Image, patches: &[(Addr, Vec<u8>)], file: &mut [u8]) -> Result<()> {
    for (address, bytes) in patches.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let place = image.file_range(*address, bytes.len() as u64);
        let place = place.ok_or_else(|| Error::Internal(format!("the patch at {address} is outside the file")))?;
        file[place].copy_from_slice(bytes);
    }
    Ok(())
}
