//! Where the added segments and the program header table go, in memory and in the file.
//!
//! Nearly always the segments go above the original's, and the table grows where it is. The rest is for files that have
//! no room for that:
//!
//! ```text
//! table      file                                                  for
//! Grown      | header, table, original | added |
//! InFront    | header, table | original | added |                  data right behind the table
//! InFront    | header, table, added | original |                   segments that go below
//! Added      | header, original | table, added |                   either, if the original cannot move in the file
//! ```

use eelrs_arch::NewAddr;

use super::payload::Payload;
use super::room::Room;
use super::{Image, Kind, program_table, shift};
use crate::{Error, Result};

/// Linux maps nothing below this by default.
const LOWEST_ADDRESS: u64 = 1 << 16;
/// An added table has to be as far from the start of the file as from that of the image, which pads the file by `.bss`.
const MAX_PADDING: u64 = 1 << 28;

/// What being in step with the old code may cost: padding beyond an eighth of the file, and distance from that code.
const PADDING_FOR_STEP: u64 = 1 << 17;
const DISTANCE_FOR_STEP: u64 = 1 << 26;

/// Where the program header table goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Table {
    /// It stays behind the ELF header, and grows over what [`Room`] moves away.
    Grown,
    /// The file starts with a new ELF header and table, loaded at this address below the original's.
    InFront(NewAddr),
    /// At the start of the first added segment. GNU `strip` breaks such a file.
    Added,
}

/// Which side of the original's segments the added ones are on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Above,
    Below,
}

pub(super) struct Placement {
    pub side: Side,
    pub table: Table,
    pub room: Room,
    /// Where the first added segment starts in the file.
    pub offset: u64,
    /// Where it starts in memory. Before the shift that may be negative.
    pub address: NewAddr,
    /// How far all addresses have to be raised in the end.
    pub shift: u64,
}

impl Placement {
    pub fn above(image: &Image) -> Result<Self> {
        let memory_end = image.headers.loads().map(|load| load.memory_range().end).max().unwrap_or_default();
        let memory_end = NewAddr::from(memory_end).align_up(image.page_size);
        let file_end = (image.bytes.len() as u64).next_multiple_of(4096);
        let address = memory_end + file_end % image.page_size;
        let above = |table, room, offset, address| Self { side: Side::Above, table, room, offset, address, shift: 0 };

        let (offset, start) = in_step_with_code(image, file_end, address).unwrap_or((file_end, address));
        let room = Room::plan(image, program_table::entries_wanted(image), offset, start);
        if let Some(room) = room.filter(|room| room.capacity >= program_table::entries_needed(image)) {
            return Ok(above(Table::Grown, room, offset, start));
        }
        let (base, front_size) = (base(image), alignment(image).max(headers_size(image).next_power_of_two()));
        if image.kind == Kind::Fixed && base >= LOWEST_ADDRESS + front_size && Payload::find(image).is_none() {
            let table = Table::InFront(NewAddr(base - front_size));
            return Ok(above(table, Room::unused(address), front_size + file_end, address));
        }
        // Kernels before Linux 5.18, and QEMU, take the table's address to be the base plus its offset.
        let offset = file_end.max(memory_end.0 - base);
        if offset - file_end > MAX_PADDING {
            return Err(Error::Unsupported("there is no room for more program headers".into()));
        }
        let address = NewAddr(base + offset);
        Ok(above(Table::Added, Room::unused(address + headers_size(image)), offset, address))
    }

    /// For added segments that span `size` bytes.
    pub fn below(image: &Image, size: u64) -> Result<Self> {
        let (base, size) = (base(image), size.next_multiple_of(alignment(image)));
        let has_payload = Payload::find(image).is_some();
        let offset = if has_payload { (image.bytes.len() as u64).next_multiple_of(alignment(image)) } else { 0 };
        let (address, shift) = match image.kind {
            Kind::Fixed if base >= LOWEST_ADDRESS + size => (NewAddr(base - size), 0),
            Kind::Fixed => {
                let wanted = (LOWEST_ADDRESS + 2 * size).next_power_of_two().max(1 << 26);
                return Err(Error::Unsupported(format!(
                    "its data puts the addresses above it out of reach of its code, and those below {base:#x} are too \
                     few; link it with -Wl,-Ttext-segment={wanted:#x} (for lld, -Wl,--image-base={wanted:#x}), or \
                     instrument fewer routines, with --only"
                )));
            }
            _ if base >= offset + size => (NewAddr(base - size), 0),
            _ if shift::is_possible(image) => (NewAddr(size.wrapping_neg()), offset + size),
            _ => {
                return Err(Error::Unsupported(
                    "its data puts the addresses above it out of reach of its code, and there are none below; \
                     link it dynamically, or with -static -no-pie -Wl,-Ttext-segment=0x10000000"
                        .into(),
                ));
            }
        };
        let table = if has_payload { Table::Added } else { Table::InFront(address) };
        Ok(Self { side: Side::Below, table, room: Room::unused(address + headers_size(image)), offset, address, shift })
    }

    /// The same once all addresses are raised.
    pub fn shifted(&self) -> Self {
        let table = match self.table {
            Table::InFront(address) => Table::InFront(address + self.shift),
            other => other,
        };
        let room = Room::unused(self.room.end + self.shift);
        Self { table, room, address: self.address + self.shift, shift: 0, ..*self }
    }

    /// The file offset of an address in the added segments.
    pub fn offset_of(&self, address: NewAddr) -> u64 {
        self.offset + (address - self.address)
    }

    /// Where the original's bytes start in the output, given where those of the added segments end.
    pub fn original_offset(&self, image: &Image, added_end: u64) -> u64 {
        match (self.table, self.side) {
            (Table::InFront(address), Side::Above) => base(image) - address.0,
            (Table::InFront(_), Side::Below) => added_end.next_multiple_of(alignment(image)),
            _ => 0,
        }
    }
}

/// The address that the start of the file has, or would have if it were loaded.
fn base(image: &Image) -> u64 {
    let first = image.headers.loads().next().map_or(0, |load| load.address.saturating_sub(load.offset));
    first - first % image.page_size
}

/// By multiples of this the original's segments can move, in the file or in memory.
fn alignment(image: &Image) -> u64 {
    const HUGE_PAGE: u64 = 1 << 21;
    let largest = image.headers.loads().map(|load| load.alignment).max().unwrap_or(0);
    largest.clamp(image.page_size, HUGE_PAGE).next_power_of_two()
}

/// The bytes of an ELF header and of the output's program header table.
fn headers_size(image: &Image) -> u64 {
    // One more entry may be needed to load them.
    let entries = program_table::entries_wanted(image) as u64 + 1;
    image.format().file_header_size() + entries * image.format().program_header_size()
}

/// The first offset and address from these on that are as far apart as those of the old code, unless that costs too much.
/// perf takes that distance for the whole file, when it looks for lines and instructions.
fn in_step_with_code(image: &Image, offset: u64, address: NewAddr) -> Option<(u64, NewAddr)> {
    let code = image.segments().iter().find(|segment| segment.executable)?;
    let distance = code.address.0.checked_sub(code.file.start.0).filter(|it| it.is_multiple_of(image.page_size))?;
    let start = address.max(NewAddr(offset.checked_add(distance)?));
    let padding = start.0 - distance - offset;
    (padding <= PADDING_FOR_STEP + offset / 8 && start - address <= DISTANCE_FOR_STEP)
        .then_some((offset + padding, start))
}
