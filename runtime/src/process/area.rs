//! One arena's counters for one file, and what the runtime keeps beside them.

use core::sync::atomic::Ordering::Release;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::format::UNIT;
use crate::interface::{AREA_HEAD, AreaWord, Config, Kind};
use crate::keys::{self, Key, Roots};
use crate::memory::{self, WORD};
use crate::storage::units::{Reserve, Unit};

const PRIVATE: usize = (AreaWord::Paths as usize + 1) * WORD;
const _: () = assert!(PRIVATE + size_of::<Private>() <= AREA_HEAD as usize);

/// The address of an area.
#[derive(Clone, Copy, PartialEq)]
pub struct Area(pub(super) usize);

/// The rest of its head.
#[repr(C)]
pub struct Private {
    pub reserve: Reserve,
    /// How many of its records are for routines with [many paths](crate::interface::MANY_PATHS).
    pub path_records: AtomicUsize,
    pub trace_owner: TraceOwner,
    pub roots: Roots,
}

/// What a trace buffer was last used for.
#[repr(C)]
pub struct TraceOwner {
    /// The member's [profile](super::Member::profile) and [generation](super::Member::generation).
    pub profile: AtomicU32,
    pub generation: AtomicU32,
    pub thread: AtomicU32,
}

impl Area {
    /// Makes an area of the zeros at `address`.
    ///
    /// # Safety
    /// They must be units of the file with this `config`, as many as its areas take.
    pub(super) unsafe fn new(address: usize, config: &Config) -> Self {
        let (counters, size) = (config.counters as usize, config.area as usize);
        // SAFETY: the caller vouches for the unit.
        unsafe { Unit::at(address) }.publish((size - counters) / 8, Kind::Static.key(0), counters - UNIT);
        Self(address)
    }

    pub fn word(self, word: AreaWord) -> &'static AtomicUsize {
        // SAFETY: the word is in the head, and an area stays mapped as long as its file does.
        unsafe { memory::word(self.0 + word as usize * WORD) }
    }

    pub fn private(self) -> &'static Private {
        // SAFETY: as above, and any numbers are a valid `Private`.
        unsafe { &*((self.0 + PRIVATE) as *const Private) }
    }

    /// Puts the `record` of a key where probes look first, in a cache of `1 << bits` words.
    #[inline]
    pub fn cache(self, bits: u32, (a, b, value): Key, record: usize) {
        if let Some(index) = keys::hash(a.wrapping_add(value), b).checked_shr(usize::BITS - bits) {
            // SAFETY: the cache follows the head.
            unsafe { memory::word(self.0 + AREA_HEAD as usize + index * WORD) }.store(record, Release);
        }
    }
}
