//! The live file: how it grows, and the fields of it that change.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::format::{Control, Header, UNIT};
use crate::memory::{self, WORD};
use crate::system::{self, Errno, File, FileSystem, Result, SHARED_ALIGNMENT};

/// With this much free, a file system is taken not to fill up within a moment.
const PLENTY: u64 = 1 << 30;
const NO_MORE_GUESTS: u32 = u32::MAX;

/// All zeros is none.
#[derive(Clone, Copy, Default)]
pub struct Live {
    /// Where its header is mapped, and its control unit.
    header: usize,
    control: usize,
    /// Segments start at multiples of this.
    page: usize,
    /// How far its size is kept ahead of its contents, as a hole. A process that loses sight of it can grow into that.
    headroom: usize,
    /// This process's number, if the file is an ancestor's.
    pub guest: u32,
    /// Whether it holds every segment. Once it does not, it grows no more.
    pub is_whole: bool,
    /// Its pages have no disk blocks until they are written.
    pub is_sparse: bool,
    pub has_holes: bool,
}

/// Where some bytes are in memory and in the live file.
#[derive(Clone, Copy, Default)]
pub struct Placed {
    pub address: usize,
    pub offset: usize,
}

/// How a new live file is to be laid out.
pub struct Shape {
    /// The offset of the control unit.
    pub body: usize,
    pub page: usize,
    pub headroom: usize,
    /// Whether it may go without blocks for a while, if there are plenty.
    pub may_be_sparse: bool,
}

impl Live {
    /// Makes `file`, which ends after its control unit, `size` bytes long, and maps those.
    pub fn new(file: &File, size: usize, shape: &Shape) -> Result<Self> {
        let FileSystem { has_holes, free_bytes } = file.file_system();
        let is_sparse = shape.may_be_sparse && has_holes && free_bytes >= PLENTY;
        let headroom = if has_holes { shape.headroom } else { 0 };
        let mut live = Self { page: shape.page, headroom, is_whole: true, is_sparse, has_holes, ..Self::default() };
        let room = live.provide(file, shape.body + UNIT, size, 0)?;
        // SAFETY: nothing is replaced.
        live.header = unsafe { file.map(None, 0, size) }?;
        system::avoid_read_ahead(live.header, size);
        live.control = live.header + shape.body;
        live.field(Control::Room).store((room / UNIT) as u32, Relaxed);
        live.size().store(size, Release);
        Ok(live)
    }

    pub fn exists(&self) -> bool {
        self.header != 0
    }

    pub fn address(&self) -> usize {
        self.header
    }

    fn field(&self, field: Control) -> &AtomicU32 {
        // SAFETY: the control unit stays mapped.
        unsafe { AtomicU32::from_ptr((self.control + field.offset()) as *mut u32) }
    }

    /// The header's `size`, or its low half.
    pub fn size(&self) -> &AtomicUsize {
        let low = if cfg!(target_endian = "big") { 8 - WORD } else { 0 };
        // SAFETY: the header stays mapped.
        unsafe { memory::word(self.header + offset_of!(Header, size) + low) }
    }

    /// Makes the bytes from `start` to `end` safe to map. The file has `room` without that, and the result with it.
    fn provide(&self, file: &File, start: usize, end: usize, mut room: usize) -> Result<usize> {
        if !self.is_sparse {
            file.reserve(start, end - start)?;
        }
        if self.headroom != 0 && room < end + self.headroom / 2 && file.set_size(end + self.headroom).is_ok() {
            room = end + self.headroom;
        }
        if self.is_sparse && room < end {
            file.set_size(end)?;
        }
        Ok(room)
    }

    /// Adds `size` zeros at the offset that `align` makes of the end, and returns that offset. Guests may be doing the
    /// same. Without the `file` only its headroom is to be had.
    pub fn claim(&self, file: Option<&File>, size: usize, align: impl Fn(usize) -> usize) -> Result<usize> {
        loop {
            let (end, room) = (self.size().load(Acquire), self.field(Control::Room).load(Acquire) as usize * UNIT);
            let offset = align(end);
            match file {
                Some(file) => {
                    let room = self.provide(file, end, offset + size, room)?;
                    self.field(Control::Room).store((room / UNIT) as u32, Release);
                }
                None if offset + size > room => return Err(Errno::ACCESS_DENIED),
                None => {}
            }
            if self.size().compare_exchange(end, offset + size, AcqRel, Acquire).is_ok() {
                return Ok(offset);
            }
        }
    }

    /// Adds `size` zeros, and maps them over the area at `address` or anywhere.
    #[inline(never)]
    pub fn extend(&self, file: Option<&File>, size: usize, address: Option<usize>) -> Result<Placed> {
        let offset = self.claim(file, size, |end| {
            let offset = end.next_multiple_of(self.page);
            offset + address.map_or(0, |address| address.wrapping_sub(offset) % SHARED_ALIGNMENT)
        })?;
        // SAFETY: what is replaced is an area, by zeros, and nothing counts in the new pages yet.
        unsafe {
            let placed = match file {
                Some(file) => file.map(address, offset, size)?,
                None => system::map_more(self.header, address, offset, size)?,
            };
            system::avoid_read_ahead(placed, size);
            if file.is_none() && !self.is_sparse {
                system::claim_blocks(placed, size)?;
            }
            Ok(Placed { address: placed, offset })
        }
    }

    /// The same file, for a forked child that cannot make one of its own.
    pub fn as_guest(&self) -> Option<Self> {
        if !self.exists() || self.headroom == 0 {
            return None;
        }
        let next = |guests: u32| guests.checked_add(1).filter(|&next| next <= u16::MAX.into());
        let guest = self.field(Control::Guests).fetch_update(AcqRel, Acquire, next).ok()? + 1;
        Some(Self { guest, is_whole: true, is_sparse: false, ..*self })
    }

    /// Keeps guests away from now on, unless it has had some. Returns whether it has not.
    pub fn shut(&self) -> bool {
        self.field(Control::Guests).compare_exchange(0, NO_MORE_GUESTS, AcqRel, Acquire).is_ok()
    }

    /// Undoes [`Self::shut`].
    pub fn reopen_to_guests(&self) {
        let _ = self.field(Control::Guests).compare_exchange(NO_MORE_GUESTS, 0, AcqRel, Acquire);
    }

    /// Makes the file that of another profile, which has the baseline at `offset`.
    pub fn turn_to(&self, nonce: u64, offset: usize) {
        self.field(Control::Baseline).store((offset / UNIT) as u32, Release);
        // SAFETY: the header stays mapped, and only the holder of the lock writes this field.
        unsafe { ((self.header + offset_of!(Header, nonce)) as *mut u64).write_volatile(nonce) };
    }
}
