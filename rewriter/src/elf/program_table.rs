//! The output's program headers.

use eelrs_arch::{Addr, NewAddr};
use object::elf;

use super::Image;
use super::headers::{HeaderField, PT_GNU_SFRAME, ProgramHeader};
use super::placement::{Placement, Side, Table};
use super::room::NoteValue;
use crate::{Error, Result};

/// How many entries the table has at most if none has to give way.
pub(super) fn entries_wanted(image: &Image) -> usize {
    let kept = image.headers.program.iter().filter(|it| is_kept(it) && it.kind != elf::PT_GNU_EH_FRAME).count();
    // Two segments and `PT_GNU_EH_FRAME`.
    kept + 3 + usize::from(image.dynamic_table_may_move())
}

/// How many it has if all give way that can.
pub(super) fn entries_needed(image: &Image) -> usize {
    let notes = image.headers.program.iter().filter(|header| header.kind == elf::PT_NOTE);
    let dispensable = notes.filter(|note| NoteValue::of(image, note) != NoteValue::Hardening).count();
    entries_wanted(image) - dispensable - usize::from(last_registered_frame(image).is_some())
}

/// SFrame tells nothing of the new code, and an unwinder that is not offered it turns to `.eh_frame`.
fn is_kept(header: &ProgramHeader) -> bool {
    !matches!(header.kind, elf::PT_NULL | PT_GNU_SFRAME)
}

/// The table while it is put together.
pub(super) struct ProgramTable<'a> {
    image: &'a Image<'a>,
    placement: &'a Placement,
    headers: Vec<ProgramHeader>,
}

impl<'a> ProgramTable<'a> {
    /// The original's entries, for an output that has its bytes from `original_offset` on.
    pub fn new(image: &'a Image<'a>, placement: &'a Placement, original_offset: u64) -> Self {
        let (room, table_offset) = (&placement.room, image.headers.program_table_offset);
        let mut headers = image.headers.program.clone();
        headers.retain(is_kept);
        for header in &mut headers {
            if header.kind == elf::PT_LOAD {
                if placement.table == Table::Grown && header.file_range().contains(&table_offset) {
                    header.file_size = header.file_size.max(room.header_end - header.offset);
                    header.memory_size = header.memory_size.max(header.file_size);
                }
            } else if header.file_size > 0
                && !matches!(header.kind, elf::PT_GNU_STACK | elf::PT_GNU_RELRO)
                && let Some((offset, address)) = room.apply(header.offset)
            {
                (header.offset, header.address, header.physical_address) = (offset, address, address);
            }
            if header.kind != elf::PT_GNU_STACK {
                header.offset = header.offset.wrapping_add(original_offset);
            }
        }
        Self { image, placement, headers }
    }

    /// Adds segments, which are in the order of their addresses.
    pub fn add_segments(&mut self, side: Side, segments: &[ProgramHeader]) {
        let is_load = |header: &ProgramHeader| header.kind == elf::PT_LOAD;
        let index = match side {
            Side::Above => self.headers.iter().rposition(is_load).map_or(0, |last| last + 1),
            Side::Below => self.headers.iter().position(is_load).unwrap_or(0),
        };
        self.headers.splice(index..index, segments.iter().copied());
    }

    /// Puts `header` in place of any of its kind.
    pub fn replace(&mut self, header: ProgramHeader) {
        self.headers.retain(|old| old.kind != header.kind);
        self.headers.push(header);
    }

    /// Writes the table, and what the ELF header says of it. The output's `.eh_frame` is at `new_frames`.
    pub fn write(mut self, new_frames: Option<NewAddr>, file: &mut [u8]) -> Result<()> {
        let (format, placement) = (self.image.format(), self.placement);
        let header_size = format.file_header_size();
        let (offset, address) = match placement.table {
            Table::Grown => {
                self.shrink_to(placement.room.capacity, new_frames, file)?;
                (self.image.headers.program_table_offset, None)
            }
            Table::InFront(address) => {
                if placement.side == Side::Above {
                    let size = header_size + (self.headers.len() as u64 + 1) * format.program_header_size();
                    let headers = ProgramHeader::new(elf::PT_LOAD, 0, address, size, self.image.page_size);
                    self.add_segments(Side::Below, &[headers]);
                }
                (header_size, Some(address + header_size))
            }
            Table::Added => (placement.offset + header_size, Some(placement.address + header_size)),
        };

        let size = self.headers.len() as u64 * format.program_header_size();
        let mut table = Vec::new();
        for header in &mut self.headers {
            if header.kind == elf::PT_PHDR {
                (header.offset, header.file_size, header.memory_size) = (offset, size, size);
                if let Some(address) = address {
                    (header.address, header.physical_address) = (address.0, address.0);
                }
            }
            header.encode(format, &mut table);
        }
        file[offset as usize..][..table.len()].copy_from_slice(&table);
        HeaderField::ProgramHeaderCount.set(file, format, self.headers.len() as u64);
        if placement.table == Table::Added {
            // Zig's start-up code, for one, expects an ELF header right before `AT_PHDR`.
            HeaderField::ProgramTable.set(file, format, header_size);
            file.copy_within(..header_size as usize, placement.offset as usize);
        }
        HeaderField::ProgramTable.set(file, format, offset);
        Ok(())
    }

    fn shrink_to(&mut self, capacity: usize, new_frames: Option<NewAddr>, file: &mut [u8]) -> Result<()> {
        while self.headers.len() > capacity
            && let Some(index) = self.least_useful_note()
        {
            self.headers.remove(index);
        }
        if self.headers.len() > capacity
            && new_frames.is_some_and(|frames| chain_registered_frames(self.image, frames, file).is_some())
        {
            self.headers.retain(|header| header.kind != elf::PT_GNU_EH_FRAME);
        }
        if self.headers.len() > capacity {
            return Err(Error::Internal("the program headers take more room than was planned".into()));
        }
        Ok(())
    }

    fn least_useful_note(&self) -> Option<usize> {
        // The notes are read from the input, where they may have had other offsets.
        let value = |header: &ProgramHeader| {
            let offset = self.placement.room.origin(header.offset).unwrap_or(header.offset);
            NoteValue::of(self.image, &ProgramHeader { offset, ..*header })
        };
        let notes = self.headers.iter().enumerate().filter(|(_, header)| header.kind == elf::PT_NOTE);
        let (value, index) = notes.map(|(index, header)| (value(header), index)).min()?;
        (value != NoteValue::Hardening).then_some(index)
    }
}

/// Makes the unwinder of a static program find the frames at `new_frames` without a `PT_GNU_EH_FRAME`.
///
/// Such a program registers its `.eh_frame` at start-up. libgcc walks that by the entries' lengths and passes over
/// CIEs unread, so the last entry becomes a CIE that reaches to the new frames. These repeat the entry that is lost.
fn chain_registered_frames(image: &Image, new_frames: NewAddr, file: &mut [u8]) -> Option<()> {
    let last = last_registered_frame(image)?;
    let reach = u32::try_from(new_frames - NewAddr::from(last + 4)).ok()?;
    let (length_field, cie_field) = file[image.file_range(last, 8)?].split_at_mut(4);
    image.format().set(length_field, reach.into());
    cie_field.fill(0);
    Some(())
}

/// The last entry of an `.eh_frame` that has no index.
fn last_registered_frame(image: &Image) -> Option<Addr> {
    let frames = image.section(".eh_frame").filter(|_| image.unwind_header().is_none())?;
    let length = |entry: Addr| image.read(entry, 4).filter(|&length| length != 0 && entry < frames.end);
    let entries = std::iter::successors(Some(frames.start), |&entry| Some(entry + 4 + length(entry)?));
    entries.filter(|&entry| length(entry).is_some()).last().filter(|&last| image.file_range(last, 8).is_some())
}
