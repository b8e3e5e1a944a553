//! Appending two segments to a file whose own bytes stay at their offsets.

use eelrs_arch::{Addr, NewAddr};
use object::elf;

use super::Image;
use super::headers::{HeaderField, ProgramHeader};
use super::room::{NoteValue, Room};
use super::section_table::SectionTable;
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
    /// Its contents, unless it is [`Role::Zero`].
    pub bytes: Vec<u8>,
    /// Its size if it is [`Role::Zero`]; otherwise ignored.
    pub size: u64,
}

impl NewSection {
    /// Where it ends in memory.
    pub fn end(&self) -> NewAddr {
        self.address + if self.role == Role::Zero { self.size } else { self.bytes.len() as u64 }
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
    /// They become local function symbols.
    pub symbols: Vec<NewSymbol>,
    /// Bytes that replace the original's.
    pub patches: Vec<(Addr, Vec<u8>)>,
    /// A new entry point.
    pub entry: Option<NewAddr>,
}

/// The plan for extending a file, which fixes the address at which additions start.
pub struct Extension<'a> {
    image: &'a Image<'a>,
    /// Where the first added segment starts in the file.
    offset: u64,
    /// Where it starts in memory. Both added segments keep this distance between address and offset.
    address: NewAddr,
    room: Room,
}

impl<'a> Extension<'a> {
    /// Finds room for two more segments and for `PT_GNU_EH_FRAME`.
    pub fn plan(image: &'a Image<'a>) -> Result<Self> {
        let headers = &image.headers;
        let memory_end = headers.loads().map(|load| load.memory_range().end).max().unwrap_or_default();
        let offset = (image.bytes.len() as u64).next_multiple_of(4096);
        let address = NewAddr::from(memory_end).align_up(image.page_size) + offset % image.page_size;
        let kept = headers.program.iter().filter(|it| !matches!(it.kind, elf::PT_NULL | elf::PT_GNU_EH_FRAME)).count();
        let room = Room::plan(image, kept + 3, offset, address)?;
        Ok(Self { image, offset, address, room })
    }

    /// The first address that is free for additions.
    pub fn start(&self) -> NewAddr {
        self.room.end.align_up(eelrs_profile::map::ALIGNMENT as u64)
    }

    /// The bytes of the extended file.
    pub fn write(self, mut additions: Additions) -> Result<Vec<u8>> {
        let (image, format) = (self.image, self.image.format());
        additions.sections.retain(|section| section.end() != section.address);
        self.check_layout(&additions.sections)?;
        let segments = self.added_segments(&additions.sections);

        let size = segments.iter().map(|segment| segment.file_range().end).fold(self.offset, u64::max);
        let mut file = Vec::with_capacity(size as usize);
        file.extend_from_slice(image.bytes);
        file.resize(size as usize, 0);
        for (address, bytes) in additions.patches.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let place = image.file_range(*address, bytes.len() as u64);
            let place = place.ok_or_else(|| Error::Internal(format!("the patch at {address} is outside the file")))?;
            file[place].copy_from_slice(bytes);
        }
        self.room.carry_out(image, &mut file);

        let mut table = SectionTable::new(image, &self.room);
        for section in &additions.sections {
            let offset = self.offset_of(section.address);
            if section.role != Role::Zero {
                file[offset as usize..][..section.bytes.len()].copy_from_slice(&section.bytes);
            }
            table.add(section, offset.min(size));
        }
        self.write_program_headers(segments, &additions.sections, &mut file)?;
        table.write(&additions.symbols, &mut file)?;
        if let Some(entry) = additions.entry {
            HeaderField::Entry.set(&mut file, format, entry.0);
        }
        Ok(file)
    }

    fn offset_of(&self, address: NewAddr) -> u64 {
        self.offset + (address - self.address)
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
        ProgramHeader {
            kind,
            flags: elf::PF_R.0 | flags,
            offset: self.offset_of(start),
            address: start.0,
            physical_address: start.0,
            file_size: end - start,
            memory_size: end - start,
            alignment: if kind == elf::PT_LOAD { self.image.page_size } else { 4 },
        }
    }

    fn added_segments(&self, sections: &[NewSection]) -> Vec<ProgramHeader> {
        let (constant, writable) = sections.split_at(sections.partition_point(|it| !it.role.is_writable()));
        let constant_end = constant.last().map_or(self.room.end, NewSection::end);
        let mut segments = vec![self.header(elf::PT_LOAD, elf::PF_X.0, self.address, constant_end)];
        if let (Some(first), Some(last)) = (writable.first(), writable.last()) {
            let data_end = writable.iter().rfind(|it| it.role == Role::Data).map_or(first.address, NewSection::end);
            let segment = self.header(elf::PT_LOAD, elf::PF_W.0, first.address, last.end());
            segments.push(ProgramHeader { file_size: data_end - first.address, ..segment });
        }
        segments.retain(|segment| segment.memory_size > 0);
        segments
    }

    fn write_program_headers(&self, added: Vec<ProgramHeader>, sections: &[NewSection], file: &mut [u8]) -> Result<()> {
        let (image, format) = (self.image, self.image.format());
        let with_role = |role| sections.iter().find(|section| section.role == role);
        let mut headers = image.headers.program.clone();
        headers.retain(|header| header.kind != elf::PT_NULL);
        let after_loads = headers.iter().rposition(|header| header.kind == elf::PT_LOAD).map_or(0, |index| index + 1);
        headers.splice(after_loads..after_loads, added);
        let unwind_header = with_role(Role::EhFrameHeader);
        if let Some(section) = unwind_header {
            headers.retain(|header| header.kind != elf::PT_GNU_EH_FRAME);
            headers.push(self.header(elf::PT_GNU_EH_FRAME, 0, section.address, section.end()));
        }

        while headers.len() > self.room.capacity
            && let Some(index) = least_useful_note(image, &headers)
        {
            headers.remove(index);
        }
        if headers.len() > self.room.capacity
            && unwind_header.is_some()
            && with_role(Role::EhFrame)
                .is_some_and(|frames| chain_registered_frames(image, frames.address, file).is_some())
        {
            headers.pop();
        }
        if headers.len() > self.room.capacity {
            return Err(Error::Unsupported(
                "there is no room for more program headers; link it with the default linker script".into(),
            ));
        }

        let table_offset = image.headers.program_table_offset;
        let table_size = headers.len() as u64 * format.program_header_size();
        let mut table = Vec::new();
        for header in &mut headers {
            if header.kind == elf::PT_PHDR {
                (header.file_size, header.memory_size) = (table_size, table_size);
            } else if header.kind == elf::PT_LOAD {
                if header.file_range().contains(&table_offset) {
                    header.file_size = header.file_size.max(self.room.header_end - header.offset);
                    header.memory_size = header.memory_size.max(header.file_size);
                }
            } else if let Some((offset, address)) = self.room.apply(header.offset).filter(|_| header.file_size > 0) {
                (header.offset, header.address, header.physical_address) = (offset, address, address);
            }
            header.encode(format, &mut table);
        }
        file[table_offset as usize..][..table.len()].copy_from_slice(&table);
        HeaderField::ProgramHeaderCount.set(file, format, headers.len() as u64);
        Ok(())
    }
}

fn least_useful_note(image: &Image, headers: &[ProgramHeader]) -> Option<usize> {
    let notes = headers.iter().enumerate().filter(|(_, header)| header.kind == elf::PT_NOTE);
    let (value, index) = notes.map(|(index, header)| (NoteValue::of(image, header), index)).min()?;
    (value != NoteValue::Hardening).then_some(index)
}

/// Makes the unwinder of a static program find the frames at `new_frames` without a `PT_GNU_EH_FRAME`.
///
/// Such a program registers its `.eh_frame` at start-up. libgcc walks that by the entries' lengths and passes over
/// CIEs unread, so the last entry becomes a CIE that reaches to the new frames. These repeat the entry that is lost.
fn chain_registered_frames(image: &Image, new_frames: NewAddr, file: &mut [u8]) -> Option<()> {
    let old_frames = image.section(".eh_frame").filter(|_| image.unwind_header().is_none())?;
    let length = |entry: Addr| image.read(entry, 4).filter(|&length| length != 0 && entry < old_frames.end);
    let entries = std::iter::successors(Some(old_frames.start), |&entry| Some(entry + 4 + length(entry)?));
    let last = entries.filter(|&entry| length(entry).is_some()).last()?;
    let reach = u32::try_from(new_frames - NewAddr::from(last + 4)).ok()?;
    let (length_field, cie_field) = file[image.file_range(last, 8)?].split_at_mut(4);
    image.format().set(length_field, reach.into());
    cie_field.fill(0);
    Some(())
}
