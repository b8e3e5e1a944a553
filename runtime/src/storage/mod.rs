//! The profile of one file in this process: the memory in which it counts, and the live file behind that memory.
//!
//! Memory comes in [`Segment`](units::Segment)s. They are parts of the live file where that can be, and anonymous once
//! the file has refused to grow. The compact profile is made from the memory, so it is whole either way.
//!
//! All of [`Storage`] uses descriptors, and needs the lock.

mod birth;
mod closing;
mod compact;
mod destination;
mod environment;
mod live;
mod output;
mod text;
pub mod units;
mod workshop;

use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

pub use closing::Closing;
pub use compact::Contexts;
use compact::Reading;
use destination::Destination;
pub use environment::Environment;
use live::{Live, Placed, Shape};
use units::{LINE, NOT_IN_FILE, Unit, Units};
pub use workshop::Workshop;

use crate::format::{Form, Header, UNIT};
use crate::interface::{Config, Kind};
use crate::memory::List;
use crate::system::{self, Errno, File, Result, usage};

/// The live file starts with this much room for units. A sparse one may as well have more.
const FIRST_ROOM: usize = 64 << 10;
const FIRST_SPARSE_ROOM: usize = 512 << 10;
/// Segments of units double in size between these.
const SMALLEST_GROWTH: usize = 16 << 10;
const LARGEST_GROWTH: usize = 16 << 20;
/// The live file has disk blocks for every counter of every area, used or not. Once it is this large, a further area
/// makes all counting go on in memory alone.
const MOST_FOR_AREAS: usize = 256 << 20;
/// A process of root's may change its user or its root. Its live file has room for this much, and for some more areas.
const HEADROOM: usize = 64 << 20;
const AREAS_IN_HEADROOM: usize = 16;

/// Why a profile begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Beginning {
    /// The file has been loaded.
    Start,
    Fork,
    /// The last one has ended, but the process has not.
    Again,
}

/// What [`Storage`] works on.
pub struct Job<'a> {
    pub config: &'a Config,
    pub units: &'a Units,
    pub workshop: &'a mut Workshop,
}

/// All zeros is one that has not begun.
pub struct Storage {
    /// The index of this profile's first segment.
    first_segment: usize,
    /// The size of the last segment of units.
    growth: usize,
    /// When this profile began, in nanoseconds.
    began: u64,
    is_of_fork: bool,
    live: Live,
    /// Why the live file is not whole.
    trouble: Errno,
    /// The baseline, and room for the next.
    baselines: [List<Reading>; 2],
    /// Their places in the live file, each with its size.
    baseline_places: [(Placed, usize); 2],
    /// The offsets of the parts of traces that are in the live file and no longer in memory.
    spills: List<usize>,
    destination: Destination,
}

impl Storage {
    /// Learns where the profiles of the file that this code is in go.
    pub fn choose(&mut self, environment: &Environment, workshop: &Workshop) {
        self.destination.choose(environment, workshop);
    }

    /// Leaves the last profile as it is, and begins an empty one of process `pid`. The `area` at a fixed address, if
    /// there is one, becomes a part of it.
    #[inline(never)]
    pub fn begin(&mut self, job: &mut Job<'_>, beginning: Beginning, pid: u32, area: Option<usize>) {
        let inherited = core::mem::take(&mut self.live);
        let earlier = core::mem::replace(&mut self.first_segment, job.units.segments.length());
        self.began = usage::nanoseconds(usage::MONOTONIC);
        self.is_of_fork |= beginning == Beginning::Fork;
        (self.growth, self.baseline_places) = Default::default();
        self.baselines[0].clear();
        self.spills.clear();
        job.units.reset();

        let mut file = None;
        if self.destination.is_known() {
            self.destination.begin(pid);
            match self.create_live_file(job, beginning) {
                Ok(created) => file = Some(created),
                Err(error) => {
                    let may_be_guest = beginning == Beginning::Fork && error.is_out_of_reach();
                    match may_be_guest.then(|| inherited.as_guest()).flatten() {
                        Some(live) => self.live = live,
                        None => {
                            self.destination.warn(job.workshop, error, b"it is lost unless it can be written at exit")
                        }
                    }
                }
            }
        }
        if beginning == Beginning::Fork {
            self.let_go_of_parent(job, earlier, area);
        }
        if self.live.exists() {
            // SAFETY: the header stays mapped.
            unsafe { job.units.mirror_flags(self.live.address() + offset_of!(Header, flags)) };
        }
        if let Some(address) = area {
            let size = job.config.area.next_multiple_of(job.config.page) as usize;
            let offset = self.extend(job, file.as_ref(), size, Some(address)).map_or(NOT_IN_FILE, |it| it.offset);
            // A failed attempt to map the file may have left a hole.
            if offset == NOT_IN_FILE && (beginning != Beginning::Start || self.live.exists()) {
                // SAFETY: the pages are an area.
                let _ = unsafe { system::map_zeros_over(address, size) };
            }
            job.units.add(address, size, offset, [0, size]);
        }
    }

    /// Covers the segments from the index `first` on that are the parent's, so that a probe which a signal handler's fork
    /// has interrupted cannot reach them. The `area` is mapped anew anyway, and a guest needs the header.
    fn let_go_of_parent(&self, job: &Job<'_>, first: usize, area: Option<usize>) {
        for segment in job.units.segments.from(first).take(self.first_segment - first) {
            let (address, size) = (segment.address.load(Relaxed), segment.size.load(Relaxed));
            if Some(address) != area && address != self.live.address() && segment.offset.load(Relaxed) != NOT_IN_FILE {
                // SAFETY: the pages are units, and a unit of zeros is one that is not in use.
                let _ = unsafe { system::map_zeros_over(address, size) };
            }
        }
    }

    #[inline(never)]
    fn create_live_file(&mut self, job: &mut Job<'_>, beginning: Beginning) -> Result<File> {
        let (body, page) = (self.destination.header(Form::Live).body(), job.config.page as usize);
        let file = self.destination.create(job.workshop, body + UNIT)?;
        let areas = AREAS_IN_HEADROOM * job.config.area.min(HEADROOM as u32 / 4) as usize;
        let shape = Shape {
            body,
            page,
            headroom: if system::is_root() { HEADROOM + areas } else { 0 },
            // Most children end at once. The others come back for their contexts, and then `settle`.
            may_be_sparse: beginning == Beginning::Fork && job.config.has_contexts(),
        };
        let start = (body + UNIT).next_multiple_of(LINE);
        let first = if shape.may_be_sparse { FIRST_SPARSE_ROOM } else { FIRST_ROOM };
        let open = |size: usize| Live::new(&file, size.next_multiple_of(page), &shape);
        self.live =
            open(first).or_else(|_| open(start + UNIT)).inspect_err(|_| self.destination.remove(job.workshop))?;
        job.units.add(self.live.address(), self.live.size().load(Relaxed), 0, [start, start]);
        Ok(file)
    }

    /// This process's number among the writers of the live file.
    pub fn guest(&self) -> u32 {
        self.live.guest
    }

    /// Whether the live file lacks disk blocks, so that a full disk would raise `SIGBUS`.
    pub fn is_sparse(&self) -> bool {
        self.live.is_sparse
    }

    /// Gives it its blocks.
    #[inline(never)]
    pub fn settle(&mut self, job: &mut Job<'_>) {
        if !core::mem::take(&mut self.live.is_sparse) {
            return;
        }
        let file = self.destination.reopen(job.workshop);
        for segment in job.units.segments.from(self.first_segment) {
            let [address, size, offset] = [&segment.address, &segment.size, &segment.offset].map(|it| it.load(Relaxed));
            if offset != NOT_IN_FILE && !file.as_ref().is_ok_and(|file| file.allocate(offset, size).is_ok()) {
                // SAFETY: the pages are a segment.
                let _ = unsafe { system::claim_blocks(address, size) };
            }
        }
    }

    /// The live file, if this process can still open it.
    fn reopen(&mut self, workshop: &Workshop) -> Option<File> {
        (self.live.exists() && self.live.guest == 0).then(|| self.destination.reopen(workshop).ok()).flatten()
    }

    /// Adds `size` bytes to the live file if it can, and maps them.
    fn extend(&mut self, job: &Job<'_>, file: Option<&File>, size: usize, address: Option<usize>) -> Option<Placed> {
        if !self.live.is_whole {
            return None;
        }
        self.live.extend(file, size, address).inspect_err(|&error| self.stop_growing(job, error)).ok()
    }

    fn stop_growing(&mut self, job: &Job<'_>, error: Errno) {
        (self.live.is_whole, self.trouble) = (false, error);
        job.units.set_live_flag(if error.is_out_of_reach() { Header::OUT_OF_REACH } else { Header::COUNTS_MISSING });
    }

    /// Does what [`Units::take`] does, with a new segment if need be.
    #[inline(never)]
    pub fn take_units(&mut self, job: &mut Job<'_>, size: usize, is_area: bool) -> Option<usize> {
        loop {
            if let Some(address) = job.units.take(size) {
                return Some(address);
            }
            if is_area && self.live.is_whole && self.live.size().load(Relaxed) > MOST_FOR_AREAS {
                self.stop_growing(job, Errno::TOO_LARGE);
            }
            let page = job.config.page as usize;
            let least = (LINE + size).next_multiple_of(page);
            self.growth = (self.growth * 2).clamp(SMALLEST_GROWTH, LARGEST_GROWTH).next_multiple_of(page).max(least);
            let file = self.live.is_whole.then(|| self.reopen(job.workshop)).flatten();
            let placed = self.extend(job, file.as_ref(), self.growth, None);
            let address = match placed {
                Some(placed) => placed.address,
                None => system::map(self.growth).ok().or_else(|| {
                    self.growth = least;
                    system::map(least).ok()
                })?,
            };
            // SAFETY: the pages are about to be a segment.
            unsafe { Unit::at(address) }.publish(self.live.guest as usize, Kind::Writer.key(0), 0);
            job.units.add(address, self.growth, placed.map_or(NOT_IN_FILE, |it| it.offset), [0, LINE])?;
        }
    }

    /// Appends `record` and the `size` bytes at `address` to the live file.
    #[inline(never)]
    pub fn spill(&mut self, job: &mut Job<'_>, record: &Unit, address: usize, size: usize) {
        if !self.destination.is_known() {
            return;
        }
        let file = self.live.is_whole.then(|| self.reopen(job.workshop)).flatten();
        let written = file.ok_or(Errno::NOT_FOUND).and_then(|file| {
            let offset = self.live.claim(Some(&file), UNIT + size, |end| end)?;
            // Until the words are all there, a reader has to pass over them.
            let skip = Unit::new();
            file.write_memory(offset, skip.publish(size, Kind::Skip.key(0), 0), UNIT)?;
            file.write_memory(offset + UNIT, address, size)?;
            file.write_memory(offset, record.address(), UNIT)?;
            self.spills.push(offset).ok_or(Errno::NO_MEMORY)
        });
        if let Err(error) = written {
            self.trouble = error;
            job.units.set_flag(Header::COUNTS_MISSING);
        }
    }

    /// Unmaps all segments but for the `area` at a fixed address, which has gone with its file.
    ///
    /// # Safety
    /// Nothing may point into them any more.
    pub unsafe fn release(&mut self, units: &Units, area: usize) {
        units.reset();
        self.live = Live::default();
        // SAFETY: the caller vouches for the segments.
        unsafe {
            for segment in units.segments.from(0).filter(|segment| segment.address.load(Relaxed) != area) {
                system::unmap(segment.address.load(Relaxed), segment.size.load(Relaxed));
            }
            units.segments.clear();
        }
    }
}
