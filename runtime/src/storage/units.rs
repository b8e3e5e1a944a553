//! The memory that holds counts, and the part of its upkeep that needs no lock.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::format::UNIT;
use crate::interface::Record;
use crate::memory::{Pool, Zeroed};

/// Memory is handed out in whole cache lines, so that threads do not count in the same one.
pub const LINE: usize = 64;
/// Units that an area takes at once. It is below [`UNIT`], so that a [`Reserve`] fits in one word.
const RESERVE_UNITS: usize = 16;
/// The offset of a segment that is not in the live file.
pub const NOT_IN_FILE: usize = usize::MAX;

/// Pages of units, as in the live form. They stay mapped as long as the rewritten file does.
pub struct Segment {
    pub address: AtomicUsize,
    pub size: AtomicUsize,
    /// Where the pages are in the live file.
    pub offset: AtomicUsize,
    /// The offset of the first unit, which is behind the header if that is here.
    pub start: AtomicUsize,
    /// The offset of the first unit that has not been handed out.
    pub used: AtomicUsize,
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Segment {}

/// The memory of one file's profile. All zeros is none.
pub struct Units {
    /// The segments of this profile, after those of earlier ones.
    pub segments: Pool<Segment>,
    /// One more than the index of the segment that units are taken from; zero if there is none.
    current: AtomicUsize,
    /// The header flags of this profile.
    flags: AtomicU32,
    /// The address of the flags in the live file's header, or zero.
    live_flags: AtomicUsize,
}

impl Units {
    /// Lists the pages at `address`, whose first `used` bytes are taken. Further units come from there if any are left.
    pub(super) fn add(&self, address: usize, size: usize, offset: usize, [start, used]: [usize; 2]) -> Option<()> {
        let (index, segment) = self.segments.push()?;
        segment.address.store(address, Relaxed);
        segment.size.store(size, Relaxed);
        segment.offset.store(offset, Relaxed);
        segment.start.store(start, Relaxed);
        segment.used.store(used, Relaxed);
        if used < size {
            self.current.store(index + 1, Release);
        }
        Some(())
    }

    /// Hands out nothing until another segment is added.
    pub(super) fn stop(&self) {
        self.current.store(0, Release);
    }

    /// Takes `size` bytes of zeros, a multiple of [`LINE`], if the current segment has them.
    pub fn take(&self, size: usize) -> Option<usize> {
        let segment = self.segments.get(self.current.load(Acquire).checked_sub(1)?)?;
        let end = segment.size.load(Relaxed);
        let advance = |used: usize| (used + size <= end).then_some(used + size);
        Some(segment.address.load(Relaxed) + segment.used.fetch_update(Relaxed, Relaxed, advance).ok()?)
    }

    /// Where the unit at `address` is in the live file, if it is there.
    pub fn offset_of(&self, address: usize) -> Option<usize> {
        for segment in self.segments.from(0).rev() {
            let (within, offset) = (address.wrapping_sub(segment.address.load(Relaxed)), segment.offset.load(Relaxed));
            if within < segment.size.load(Relaxed) {
                return (offset != NOT_IN_FILE).then(|| offset + within);
            }
        }
        None
    }

    pub fn flags(&self) -> u32 {
        self.flags.load(Relaxed)
    }

    #[inline(never)]
    pub fn set_flag(&self, flag: u32) {
        if self.flags() & flag != flag {
            self.flags.fetch_or(flag, Relaxed);
            self.set_live_flag(flag);
        }
    }

    /// Sets a flag that is true of the live file alone.
    pub(super) fn set_live_flag(&self, flag: u32) {
        // SAFETY: the address is null or in a segment.
        if let Some(flags) = unsafe { (self.live_flags.load(Acquire) as *const AtomicU32).as_ref() } {
            flags.fetch_or(flag, Relaxed);
        }
    }

    /// Copies the flags to a live file's header as they are set.
    ///
    /// # Safety
    /// `address` must be that of the flags, in a segment.
    pub(super) unsafe fn mirror_flags(&self, address: usize) {
        self.live_flags.store(address, Release);
    }

    /// Lets go of the last profile, which may be another process's.
    pub fn reset(&self) {
        self.stop();
        self.live_flags.store(0, Release);
        self.flags.store(0, Relaxed);
    }
}

/// Units that one area has taken and not yet used: the address of the next, plus their number.
pub struct Reserve(AtomicUsize);

impl Reserve {
    /// Takes one unit. `refill` gets a size, and does what [`Units::take`] does.
    pub fn take(&self, refill: impl FnOnce(usize) -> Option<usize>) -> Option<usize> {
        let next = |reserve: usize| (!reserve.is_multiple_of(UNIT)).then(|| reserve + UNIT - 1);
        if let Ok(reserve) = self.0.fetch_update(AcqRel, Acquire, next) {
            return Some(reserve - reserve % UNIT);
        }
        let first = refill(RESERVE_UNITS * UNIT)?;
        // A race here wastes some units, which stay zero.
        self.0.store(first + UNIT + RESERVE_UNITS - 1, Release);
        Some(first)
    }
}

/// A [`Record`] that probes and other threads can reach.
#[repr(C, align(32))]
pub struct Unit {
    /// Words rather than an `AtomicU64`, which some targets lack.
    count: [AtomicUsize; 8 / size_of::<usize>()],
    a: AtomicUsize,
    b: AtomicUsize,
    value: AtomicUsize,
}

const _: () = assert!(size_of::<Unit>() == UNIT);
const _: () = assert!(core::mem::offset_of!(Unit, value) == core::mem::offset_of!(Record<usize>, value));

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Unit {}

impl Unit {
    pub const fn new() -> Self {
        let count = [const { AtomicUsize::new(0) }; _];
        Self { count, a: AtomicUsize::new(0), b: AtomicUsize::new(0), value: AtomicUsize::new(0) }
    }

    /// # Safety
    /// `address` must be that of a unit in a segment.
    pub unsafe fn at(address: usize) -> &'static Self {
        // SAFETY: segments stay mapped, and any bytes are a valid unit.
        unsafe { &*(address as *const Self) }
    }

    pub fn address(&self) -> usize {
        core::ptr::from_ref(self) as usize
    }

    /// Puts the unit in use, and returns its address. `b` goes last, so the file never holds half a key.
    pub fn publish(&self, a: usize, b: u32, value: usize) -> usize {
        self.a.store(a, Relaxed);
        self.value.store(value, Relaxed);
        self.b.store(b as usize, Release);
        self.address()
    }

    /// Sets a count that no probe adds to.
    pub fn set_count(&self, count: u64) {
        // SAFETY: the count is the unit's first eight bytes, and nothing else writes it.
        unsafe { (self.address() as *mut u64).write_volatile(count) }
    }

    pub fn is_in_use(&self) -> bool {
        self.b.load(Acquire) != 0
    }

    pub fn read(&self) -> Record<usize> {
        let b = self.b.load(Acquire);
        // SAFETY: the count is the unit's first eight bytes.
        let count = unsafe { read_counter(self.address()) };
        Record { count, a: self.a.load(Relaxed), b, value: self.value.load(Relaxed) }
    }
}

/// Reads a counter to which probes may be adding.
///
/// # Safety
/// `address` must be that of a counter in a segment.
pub unsafe fn read_counter(address: usize) -> u64 {
    // SAFETY: segments stay mapped. Only probes write counters, and any value that they leave will do.
    unsafe { (address as *const u64).read_volatile() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserve_hands_out_each_unit_once_before_it_refills() {
        let reserve = Reserve(AtomicUsize::new(0));
        assert_eq!(reserve.take(|_| Some(0x1000)), Some(0x1000));
        for unit in 1..RESERVE_UNITS {
            assert_eq!(reserve.take(|_| None), Some(0x1000 + unit * UNIT));
        }
        assert_eq!(reserve.take(|_| None), None);
    }
}
