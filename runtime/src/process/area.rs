//! One arena's counters for one file, and what the runtime keeps beside them.

use core::ops::Range;
use core::sync::atomic::Ordering::Release;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::format::UNIT;
use crate::interface::{AREA_HEAD, AreaWord, CHUNK_BYTES, Config, Kind, Record};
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
    /// Makes an area of the zeros at `address`, for the writer with the number `guest`.
    ///
    /// # Safety
    /// They must be units of the file with this `config`, as many as its areas take.
    pub(super) unsafe fn new(address: usize, config: &Config, guest: u32) -> Self {
        let [counters, calls, size] = [config.counters, config.calls, config.area].map(|offset| offset as usize);
        // SAFETY: the caller vouches for the units.
        unsafe {
            if calls < size {
                // The count of this one is the zero that links without a place lead to.
                Unit::at(address + calls).publish(guest as usize, Kind::Writer.key(0), 0);
                skip(address + calls + UNIT..address + size);
            }
            Unit::at(address).publish((calls - counters) / 8, Kind::Static.key(0), counters - UNIT);
        }
        Self(address)
    }

    /// Has `publish` make a record for the counts of a chunk at this `place` in the room for calls, unless one is there.
    /// Readers pass over the rest of that room, so that its pages stay untouched.
    ///
    /// # Safety
    /// The caller must hold the lock, and `place` must be that of a chunk of the file with this `config`.
    pub(super) unsafe fn add_calls(self, config: &Config, place: usize, publish: impl FnOnce(&Unit)) -> usize {
        let room = self.0 + config.calls as usize;
        let wanted = room + place;
        // SAFETY: the room is a row of records, each of which begins at the place of some chunk.
        unsafe {
            let last_at = |address: &usize| Unit::at(*address).is_in_use();
            let mut record = Some(wanted - CHUNK_BYTES).filter(|_| place > UNIT).filter(last_at).unwrap_or(room + UNIT);
            loop {
                let Record { a, b, .. } = Unit::at(record).read();
                let is_skipped = Kind::Skip.has(b as u32);
                let end = record + if is_skipped { UNIT + a } else { CHUNK_BYTES };
                if wanted >= end {
                    record = end;
                    continue;
                }
                // From the back, so that a reader finds a whole row at any time.
                if is_skipped {
                    skip(wanted + CHUNK_BYTES..end);
                    publish(Unit::at(wanted));
                    skip(record..wanted);
                }
                return wanted;
            }
        }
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

/// Has readers pass over the units in `range`, if there are any.
///
/// # Safety
/// They must be in a segment.
unsafe fn skip(range: Range<usize>) {
    if !range.is_empty() {
        // SAFETY: the caller vouches for the unit.
        unsafe { Unit::at(range.start) }.publish(range.len() - UNIT, Kind::Skip.key(0), 0);
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::interface::{CHUNK, room_for_calls};

    #[test]
    fn the_room_for_calls_is_a_whole_row_of_records_in_whatever_order_they_come() {
        const CHUNKS: usize = 23;
        let size = (AREA_HEAD as usize + room_for_calls(CHUNKS)).next_multiple_of(64);
        let config = Config { counters: AREA_HEAD, calls: AREA_HEAD, area: size as u32, ..Config::default() };
        for stride in 1..CHUNKS {
            let memory: Vec<Unit> = (0..size / UNIT).map(|_| Unit::new()).collect();
            // SAFETY: the units are zeros, and outlive the area.
            let area = unsafe { Area::new(memory[0].address(), &config, 0) };
            let mut added = Vec::new();
            for chunk in (1..=2 * CHUNKS).map(|turn| turn * stride % CHUNKS) {
                let place = UNIT + chunk * CHUNK_BYTES;
                let publish = |unit: &Unit| {
                    unit.publish(CHUNK, Kind::Calls.key(chunk as u32), 0);
                    added.push((place, chunk as u32));
                };
                // SAFETY: there is one thread, and the room has that place.
                assert_eq!(unsafe { area.add_calls(&config, place, publish) }, area.0 + AREA_HEAD as usize + place);
                added.sort_unstable();
                assert_eq!(chunks_in(&memory[AREA_HEAD as usize / UNIT..]), added);
            }
            assert_eq!(added.len(), CHUNKS);
        }
    }

    /// The offset and the subject of each record of calls. No unit may lie between the records of the `room`.
    fn chunks_in(room: &[Unit]) -> Vec<(usize, u32)> {
        let (mut offset, mut chunks) = (0, Vec::new());
        while let Some(unit) = room.get(offset / UNIT) {
            let Record { a, b, .. } = unit.read();
            offset += match Kind::split(b as u32).unwrap() {
                (Kind::Calls, chunk) => {
                    chunks.push((offset, chunk));
                    CHUNK_BYTES
                }
                (Kind::Skip, _) => UNIT + a,
                _ => UNIT,
            };
        }
        assert_eq!(offset, room.len() * UNIT);
        chunks
    }
}
