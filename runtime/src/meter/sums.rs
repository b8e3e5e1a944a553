//! The sums that follow a record when metrics are measured.
//!
//! Such a record is followed by a unit of the kind `PathCost` or `CallCost`, and that by its sums.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::format::UNIT;
use crate::interface::{CallSum, Config, Kind, LapSum, Record, site_bits};
use crate::storage::units::{self, LINE, Unit};
use crate::{config, system};

/// The unit that is to follow `record`, if any.
pub fn header_for(record: &Record<usize>) -> Option<Record<usize>> {
    let channels = Some(config::own().channels as usize).filter(|&channels| channels != 0)?;
    let &Record { a, value, .. } = record;
    let sites = (1 << site_bits(size_of::<usize>() as u8)) - 1;
    let of_call = CallSum::Own(channels).index();
    let has_laps = config::own().has(Config::LAPS);
    let (key, a, value, count) = match Kind::split(record.b as u32)? {
        (Kind::Path, end) if has_laps => (Kind::PathCost.key(end), 0, a, LapSum::Ended as usize + 1),
        (Kind::Path, end) => (Kind::PathCost.key(end), 0, a, channels),
        (Kind::PathInContext, end) => (Kind::PathCost.key(end), a & !sites, (a & sites) + value, channels),
        (Kind::Context, routine) => (Kind::CallCost.key(routine + 1), a, value, of_call),
        (Kind::Outside, _) => (Kind::CallCost.key(0), a, 0, of_call),
        _ => return None,
    };
    Some(Record { count: count as u64, a, b: key as usize, value })
}

/// The bytes of a record with this `header`.
pub fn size_with(header: &Record<usize>) -> usize {
    (2 * UNIT + 8 * header.count as usize).next_multiple_of(LINE)
}

/// Puts `header` behind the record that is to be at `address`, and returns that address.
pub fn place(address: usize, header: &Record<usize>) -> usize {
    // SAFETY: the units were taken for this.
    let unit = unsafe { Unit::at(address + UNIT) };
    unit.set_count(header.count);
    unit.publish(header.a, header.b as u32, header.value);
    address
}

/// The address of a record's sums, or zero.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Sums(usize);

impl Sums {
    pub const NONE: Self = Self(0);

    /// # Safety
    /// `record` must be zero, the spare record, or one that has sums.
    #[inline]
    pub unsafe fn of(record: usize) -> Self {
        // SAFETY: the caller vouches for the record. The spare one is not in use.
        Self(if record != 0 && unsafe { Unit::at(record) }.is_in_use() { record + 2 * UNIT } else { 0 })
    }

    #[inline]
    pub fn add(self, index: usize, amount: i64) {
        if self != Self::NONE && amount != 0 {
            // SAFETY: the sums are in a segment.
            unsafe { add(self.0 + 8 * index, amount, !config::own().is_per_thread()) };
        }
    }

    #[inline]
    pub fn raise(self, sum: CallSum, value: i64) {
        if self != Self::NONE {
            // SAFETY: the sums are in a segment.
            unsafe { raise(self.0 + 8 * sum.index(), value as u64) };
        }
    }
}

/// Adds to a 64-bit number, atomically if it `is_shared`. A narrow machine adds to the halves in turn.
///
/// # Safety
/// `address` must be that of a counter.
#[inline]
pub unsafe fn add(address: usize, amount: i64, is_shared: bool) {
    // SAFETY: the caller vouches for the counter.
    let word = |offset: usize| unsafe { AtomicUsize::from_ptr((address + offset) as *mut usize) };
    if usize::BITS == 64 && !is_shared {
        word(0).store(word(0).load(Relaxed).wrapping_add(amount as usize), Relaxed);
    } else if usize::BITS == 64 {
        word(0).fetch_add(amount as usize, Relaxed);
    } else {
        let [low, high] = if cfg!(target_endian = "big") { [4, 0] } else { [0, 4] }.map(word);
        let (_, carries) = low.fetch_add(amount as usize, Relaxed).overflowing_add(amount as usize);
        high.fetch_add(((amount >> 32) as usize).wrapping_add(carries.into()), Relaxed);
    }
}

/// Makes a 64-bit number at least `value`.
///
/// # Safety
/// `address` must be that of a counter.
#[inline]
pub unsafe fn raise(address: usize, value: u64) {
    /// A holder may be a thread that did not live on after a fork.
    const PATIENCE: usize = 100;
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    // SAFETY: the caller vouches for the counter.
    let is_lower = || unsafe { units::read_counter(address) } < value;
    if !is_lower() {
        return;
    }
    if usize::BITS == 64 {
        // SAFETY: as above.
        unsafe { AtomicUsize::from_ptr(address as *mut usize) }.fetch_max(value as usize, Relaxed);
        return;
    }
    for _ in 0..PATIENCE {
        if !IS_TAKEN.swap(true, Acquire) {
            break;
        }
        system::yield_processor();
    }
    if is_lower() {
        // SAFETY: as above.
        unsafe { (address as *mut u64).write_volatile(value) };
    }
    IS_TAKEN.store(false, Release);
}
