//! The profile of this process: the memory in which it counts, and the live file behind that memory.
//!
//! Memory comes in [`Segment`]s. They are parts of the live file where that can be, and anonymous before the program
//! starts or once the file has refused to grow. The compact profile is made from the memory, so it is whole either way.

mod birth;
mod compact;
mod destination;
mod environment;
mod text;
pub mod units;

use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use destination::Destination;
pub use destination::Directory;
pub use environment::Environment;
use units::{LINE, SEGMENTS, Segment, Unit};

use crate::config;
use crate::format::{Form, Header, UNIT};
use crate::interface::Kind;
use crate::system::{self, Errno, File, Result, usage};

/// The live file starts with this much room for units. Growing it takes its path, which a `chroot` hides.
const FIRST_ROOM: usize = 64 << 10;
/// Segments of units double in size between these.
const SMALLEST_GROWTH: usize = 16 << 10;
const LARGEST_GROWTH: usize = 16 << 20;
/// The live file has disk blocks for every counter of every shard, used or not. Once it is this large, further shards
/// count in memory alone.
const MOST_FOR_COUNTERS: usize = 256 << 20;

/// The live file, while there is one. Its flags are cells so that `None` is all zeros, not a spare value of theirs.
struct Live {
    /// Where its header is mapped.
    header: usize,
    size: usize,
    /// Whether it ends in a segment of units, whose last is free.
    ends_in_units: Cell<bool>,
    /// Whether it holds every segment. Once it does not, it grows no more.
    is_whole: Cell<bool>,
    /// Whether it has parts of a trace that are no longer in memory.
    has_spills: Cell<bool>,
}

pub struct Storage {
    /// The index of this profile's first segment.
    first_segment: usize,
    /// The segments below this index are only zeros by now.
    freed_segments: usize,
    /// The size of the last segment of units.
    growth: usize,
    page_size: usize,
    /// When this profile began, in nanoseconds, if it is to tell its duration.
    began: u64,
    live: Option<Live>,
    /// The live file, from its first use up to [`Self::close`].
    file: Option<File>,
    destination: Destination,
    buffer: compact::Buffer,
}

impl Storage {
    /// All zeros, so that it takes no room in the image.
    pub const fn new() -> Self {
        Self {
            first_segment: 0,
            freed_segments: 0,
            growth: 0,
            page_size: 0,
            began: 0,
            live: None,
            file: None,
            destination: Destination::new(),
            buffer: [0; _],
        }
    }

    /// Learns where profiles go, and moves what has been counted so far into the first.
    pub fn start(&mut self, environment: &Environment, directory: &Directory, pid: u32) {
        if environment.is_trusted {
            self.page_size = environment.page_size;
            self.destination.choose(environment, directory);
            self.open(pid);
        }
    }

    /// Leaves the last profile as it is, and begins an empty one.
    pub fn restart(&mut self, pid: u32) {
        // A thread of the parent may have had the file open. By now the number could be any of the program's files.
        core::mem::forget(self.file.take());
        self.live = None;
        self.first_segment = SEGMENTS.length();
        self.growth = 0;
        self.began = if config::has_contexts() { usage::nanoseconds(usage::MONOTONIC) } else { 0 };
        units::reset();
        if self.destination.is_known() {
            self.open(pid);
        }
    }

    /// Removes the live file, unless another has taken its name.
    pub fn discard(&mut self) {
        if self.live.take().is_some() && self.destination.reopen().is_ok() {
            self.destination.remove();
        }
    }

    /// Whether the live file has every count.
    pub fn is_all_in_file(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.is_whole.get())
    }

    /// Lets go of the files and the memory of the profiles before this one. A thread that was stopped in a probe may
    /// still point there, so the addresses stay valid.
    ///
    /// Another thread may wait for a processor through several dumps, with the address of a record in hand. So unless
    /// the caller `is_alone`, the latest segments stay.
    pub fn free_earlier_profiles(&mut self, is_alone: bool) {
        const KEPT_SEGMENTS: u8 = u8::MAX;
        let kept = if is_alone { 0 } else { KEPT_SEGMENTS };
        let end = self.first_segment.saturating_sub(kept.into()).max(self.freed_segments);
        let first = core::mem::replace(&mut self.freed_segments, end);
        for (address, size) in units::mappings_of(first..end) {
            // SAFETY: the pages are units, and a unit of zeros is one that is not in use.
            let _ = unsafe { system::map_zeros_over(address, size) };
        }
    }

    /// Gives the descriptor back, before the program runs again.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// Makes the pages at `address` this profile's counters of one shard, all zero. `is_used` says whether they may
    /// have counted for another profile.
    #[inline(never)]
    pub fn add_counters(&mut self, address: usize, size: usize, is_used: bool) {
        let segment = SEGMENTS.push().map(|(_, segment)| segment);
        let offset = segment.and_then(|_| self.append(Mapping::ZerosAt(address), size, Contents::Counters));
        // A failed attempt to map the file may have left a hole.
        if offset.is_none() && (is_used || self.live.is_some()) {
            // SAFETY: the pages are counters.
            let _ = unsafe { system::map_zeros_over(address, size) };
        }
        let Some(segment) = segment else { return units::set_flag(Header::COUNTS_MISSING) };
        segment.address.store(address, Relaxed);
        segment.size.store(size, Relaxed);
        segment.holds_counters.store(true, Relaxed);
        segment.counters_offset.store(offset.map_or(0, |placed| placed.offset), Relaxed);
    }

    /// Does what [`units::take`] does, with a new segment if need be.
    #[inline(never)]
    pub fn take_units(&mut self, size: usize) -> Option<usize> {
        loop {
            if let Some(address) = units::take(size) {
                return Some(address);
            }
            let least = (size + UNIT).next_multiple_of(config::page());
            let doubled = (self.growth * 2).clamp(SMALLEST_GROWTH, LARGEST_GROWTH).next_multiple_of(config::page());
            self.growth = doubled.max(least);
            let address = match self.append(Mapping::Anywhere, self.growth, Contents::Units) {
                Some(placed) => placed.address,
                None => system::map(0, self.growth).ok().or_else(|| {
                    self.growth = least;
                    system::map(0, least).ok()
                })?,
            };
            add_units(address, self.growth, 0).ok()?;
        }
    }

    /// Appends `record` and the `size` bytes at `address` to the live file.
    #[inline(never)]
    pub fn spill(&mut self, record: &Unit, address: usize, size: usize) {
        let Some(live) = self.live.as_mut().filter(|live| live.is_whole.get()) else {
            return units::set_flag(Header::COUNTS_MISSING);
        };
        let written = self.destination.reopen().and_then(|file| {
            file.write_memory(live.size, record.address(), UNIT)?;
            file.write_memory(live.size + UNIT, address, size)
        });
        if written.is_ok() {
            live.end_at(live.size + UNIT + size, false);
            live.has_spills.set(true);
        } else {
            // What was written of it is no good place for a segment.
            live.is_whole.set(false);
            units::set_flag(Header::COUNTS_MISSING);
        }
    }

    /// Replaces the live file by the compact one, unless it has more than memory does.
    /// Later counts go nowhere, until [`Self::restart`].
    #[inline(never)]
    pub fn finish(&mut self) {
        // Threads that need more units now wait for the lock, so no record is written without its ancestors.
        units::take_from(None);
        let live = self.live.take();
        if !self.destination.is_known() {
            return;
        }
        let stays = live.as_ref().is_some_and(|live| live.has_spills.get());
        let Err(error) = (if stays { Ok(()) } else { self.write_compact(live.is_some()) }) else {
            if units::flags() & Header::COUNTS_MISSING != 0 {
                let cause = if config::streams() { Errno::NO_SPACE } else { Errno::NO_MEMORY };
                self.destination.warn(cause, b"some counts are missing");
            }
            return;
        };
        match live {
            None => self.destination.warn(error, b"it is lost"),
            Some(live) if !live.is_whole.get() => self.destination.warn(error, b"some counts are missing"),
            Some(_) if error == Errno::NOT_FOUND => self.destination.warn(error, b"the live one stays, unless removed"),
            // The live file has everything.
            Some(_) => {}
        }
    }

    fn write_compact(&mut self, has_live_file: bool) -> Result<()> {
        let live_file = match if has_live_file { self.destination.reopen() } else { Err(Errno::NOT_FOUND) } {
            Ok(file) => Some(file),
            // An empty file holds the name, so that the rename replaces nobody else's.
            Err(Errno::NOT_FOUND) => self.destination.create().map(|_| None)?,
            Err(error) => return Err(error),
        };
        let source = compact::Source {
            first_segment: self.first_segment,
            live_file: live_file.as_ref(),
            page_size: self.page_size,
            began: self.began,
        };
        let written = self.destination.replace(|destination, file| source.write(destination, file, &mut self.buffer));
        if written.is_err() && live_file.is_none() {
            self.destination.remove();
        }
        written
    }

    #[inline(never)]
    fn open(&mut self, pid: u32) {
        self.destination.begin(pid);
        let earlier_segments = self.first_segment..SEGMENTS.length();
        match self.create_live_file() {
            Ok(()) => {
                for old in earlier_segments.filter_map(|index| SEGMENTS.get(index)) {
                    self.move_to_file(old);
                }
            }
            Err(error) => self.destination.warn(error, b"it is lost unless it can be written at exit"),
        }
    }

    #[inline(never)]
    fn create_live_file(&mut self) -> Result<()> {
        let file = self.destination.create()?;
        let mut header = self.destination.header(Form::Live);
        let start = header.body().next_multiple_of(LINE);
        let [roomy, least] = [FIRST_ROOM, start + UNIT].map(|size| size.next_multiple_of(config::page()));
        let reserve = |size| file.reserve(0, size).map(|()| size);
        let size = reserve(roomy).or_else(|_| reserve(least)).inspect_err(|_| self.destination.remove())?;
        header.size = size as u64;
        let [first, second] = self.destination.binary_paths();
        let mut length = 0;
        for part in [&header.to_bytes(), first, second] {
            self.buffer[length..][..part.len()].copy_from_slice(part);
            length += part.len();
        }
        let address = (file.write(0, &self.buffer[..length]))
            // SAFETY: nothing is replaced.
            .and_then(|()| unsafe { file.map(None, 0, size) })
            .and_then(|address| add_units(address, size, start).map(|()| address))
            .inspect_err(|_| self.destination.remove())?;
        // SAFETY: the header starts the segment that was just added.
        unsafe { units::mirror_flags(address + offset_of!(Header, flags)) };
        self.live = Some(Live {
            header: address,
            size,
            ends_in_units: Cell::new(true),
            is_whole: Cell::new(true),
            has_spills: Cell::new(false),
        });
        self.file = Some(file);
        Ok(())
    }

    /// The pages keep their address, so every pointer to them stays good.
    fn move_to_file(&mut self, segment: &Segment) {
        let contents = if segment.holds_counters.load(Relaxed) { Contents::Counters } else { Contents::Units };
        let placed = self.append(Mapping::Over(segment.address.load(Relaxed)), segment.size.load(Relaxed), contents);
        if let (Some(placed), Contents::Counters) = (placed, contents) {
            segment.counters_offset.store(placed.offset, Relaxed);
        }
    }

    /// Adds `size` bytes to the live file if it can, and maps them.
    #[inline(never)]
    fn append(&mut self, mapping: Mapping, size: usize, contents: Contents) -> Option<Placed> {
        let live = self.live.as_mut().filter(|live| live.is_whole.get())?;
        if self.file.is_none() {
            self.file = self.destination.reopen().ok();
        }
        let placed = self.file.as_ref().and_then(|file| {
            let offset = live.grow(file, size, contents).ok()?;
            let address = match mapping {
                Mapping::Anywhere => None,
                Mapping::ZerosAt(address) => Some(address),
                Mapping::Over(address) => {
                    copy_used_pages(file, offset, address, size).ok()?;
                    Some(address)
                }
            };
            // SAFETY: what is replaced is a segment, by its own contents or by zeros.
            Some(Placed { address: unsafe { file.map(address, offset, size) }.ok()?, offset })
        });
        if placed.is_none() {
            live.is_whole.set(false);
            units::set_live_flag(Header::COUNTS_MISSING);
        }
        placed
    }
}

/// Where new bytes of the live file are mapped, and what they start as.
#[derive(Clone, Copy)]
enum Mapping {
    /// As zeros.
    Anywhere,
    /// As zeros, in the place of the segment at this address.
    ZerosAt(usize),
    /// As a copy of the segment at this address, and in its place.
    Over(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Units,
    Counters,
}

/// Where a segment is in memory and in the live file.
#[derive(Clone, Copy)]
struct Placed {
    address: usize,
    offset: usize,
}

impl Live {
    /// Makes room for a segment, and returns its offset. The file is valid after each step.
    fn grow(&mut self, file: &File, size: usize, contents: Contents) -> Result<usize> {
        if contents == Contents::Counters && self.size > MOST_FOR_COUNTERS {
            return Err(Errno::TOO_LARGE);
        }
        let room_for_record = if contents == Contents::Counters && !self.ends_in_units.get() { UNIT } else { 0 };
        let offset = (self.size + room_for_record).next_multiple_of(config::page());
        file.reserve(self.size, offset - self.size + size)?;
        self.end_at(offset + size, contents == Contents::Units);
        if contents == Contents::Counters {
            let record = Unit::new();
            file.write_memory(offset - UNIT, record.publish(size / 8, Kind::Static.key(0), 0), UNIT)?;
        }
        Ok(offset)
    }

    fn end_at(&mut self, size: usize, in_units: bool) {
        self.size = size;
        self.ends_in_units.set(in_units);
        // SAFETY: the header stays mapped, and only the holder of the lock writes this field.
        unsafe { ((self.header + offset_of!(Header, size)) as *mut u64).write_volatile(size as u64) };
    }
}

/// Makes the pages at `address` the segment that units are taken from, from offset `start` on.
fn add_units(address: usize, size: usize, start: usize) -> Result<()> {
    let Some((index, segment)) = SEGMENTS.push() else {
        // SAFETY: the caller has only just mapped the pages, and gives up on them.
        unsafe { system::unmap(address, size) };
        return Err(Errno::NO_MEMORY);
    };
    segment.address.store(address, Relaxed);
    segment.size.store(size, Relaxed);
    segment.start.store(start, Relaxed);
    segment.used.store(start, Relaxed);
    units::take_from(Some(index));
    Ok(())
}

/// Writes the pages of the segment at `address` that are not all zero.
fn copy_used_pages(file: &File, offset: usize, address: usize, size: usize) -> Result<()> {
    let page = config::page();
    // SAFETY: the page is in a segment.
    let is_used =
        |start: &usize| (0..page / 8).any(|index| unsafe { units::read_counter(address + start + index * 8) } != 0);
    for start in (0..size).step_by(page).filter(is_used) {
        file.write_memory(offset + start, address + start, page)?;
    }
    Ok(())
}
