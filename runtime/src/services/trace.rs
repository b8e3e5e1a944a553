//! [`Service::Trace`](crate::interface::Service::Trace): each thread's buffer, which is a ring in the live profile.
//!
//! Positions only rise. The ring's record says up to which position its words have been cleared, and the oldest eighth
//! is cleared whenever more are needed. A stream writes that eighth to the end of the profile first.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::{counting_member, member};
use crate::format::{Header, UNIT};
use crate::interface::trace_code::{PART, PARTS, THREAD_ENDED, has_number, vacant};
use crate::interface::{AreaWord, Config, Kind};
use crate::process::TraceOwner;
use crate::storage::units::{LINE, Unit};
use crate::system::BlockedSignals;
use crate::{config, system};

const PIECES: usize = 8;

/// A thread's place in its ring, where that is not in an area.
#[repr(C)]
struct Attached([AtomicUsize; 3], TraceOwner);

struct Cursor {
    position: &'static AtomicUsize,
    limit: &'static AtomicUsize,
    base: &'static AtomicUsize,
    owner: &'static TraceOwner,
}

fn words_in_ring() -> usize {
    config::own().trace_words as usize
}

pub extern "C" fn trace(code: usize, number: usize) -> usize {
    let member = if member().is_armed() { member() } else { counting_member() };
    let thread = super::thread(member);
    let cursor = if member.config().is_per_thread() {
        let area = member.area();
        let [position, limit, base] =
            [AreaWord::TracePosition, AreaWord::TraceLimit, AreaWord::TraceBase].map(|word| area.word(word));
        Cursor { position, limit, base, owner: &area.private().trace_owner }
    } else {
        // SAFETY: even tags are those of cursors, for which zeros are valid.
        let attached = unsafe { thread.attachment((member.number() as usize) << 1, &member.process().tree.heap) };
        let Some(Attached([position, limit, base], owner)) = attached else { return give_up() };
        Cursor { position, limit, base, owner }
    };
    let is_fit = cursor.owner.generation.load(Acquire) == member.generation()
        && cursor.owner.thread.load(Relaxed) == thread.serial();
    if !is_fit && cursor.make_fit(thread.serial()).is_none() {
        return give_up();
    }
    cursor.append(code as u32, number as u64);
    0
}

fn give_up() -> usize {
    member().units.set_flag(Header::COUNTS_MISSING);
    0
}

impl Cursor {
    fn record(&self) -> &'static Unit {
        // SAFETY: the ring follows its record.
        unsafe { Unit::at(self.base.load(Acquire) - UNIT) }
    }

    #[cold]
    #[inline(never)]
    fn make_fit(&self, thread: u32) -> Option<()> {
        static BUFFERS: AtomicU32 = AtomicU32::new(0);
        let _signals = BlockedSignals::new();
        let (member, words, id) = (member(), words_in_ring(), system::thread_id());
        let generation = member.generation();
        if self.owner.generation.load(Relaxed) != generation {
            self.limit.store(0, Release);
            let address = if self.owner.profile.load(Relaxed) == member.profile() {
                // A dump has taken what it held.
                // SAFETY: the words are the ring.
                unsafe { (self.base.load(Relaxed) as *mut u32).write_bytes(0, words) };
                self.record().set_count(0);
                self.record().address()
            } else {
                member.take_units((UNIT + 4 * words).next_multiple_of(LINE))?
            };
            let key = Kind::Trace.key(BUFFERS.fetch_add(1, Relaxed) % Kind::MAX_SUBJECT);
            // SAFETY: the unit is in a segment.
            self.base.store(unsafe { Unit::at(address) }.publish(words, key, id as usize) + UNIT, Release);
            self.position.store(0, Release);
            self.owner.profile.store(member.profile(), Relaxed);
        } else if self.owner.thread.load(Relaxed) != thread {
            let record = self.record().read();
            self.append(THREAD_ENDED, record.value as u64);
            self.record().publish(words, record.b as u32, id as usize);
        }
        self.owner.thread.store(thread, Relaxed);
        self.owner.generation.store(generation, Release);
        Some(())
    }

    fn append(&self, code: u32, number: u64) {
        let parts = if has_number(code) { PARTS } else { 0 };
        loop {
            let first = self.position.fetch_add(parts + 1, Relaxed);
            if is_beyond(first.wrapping_add(parts), self.limit.load(Acquire)) || self.limit.load(Relaxed) == 0 {
                self.clear_up_to(first.wrapping_add(parts));
            }
            let words = (0..parts).map(|part| PART | (number >> (31 * part)) as u32).chain([code]);
            if words.enumerate().all(|(offset, word)| self.write(first.wrapping_add(offset), word)) {
                return;
            }
        }
    }

    /// Fails if the ring has come round since `position` was taken.
    fn write(&self, position: usize, word: u32) -> bool {
        self.word(position).compare_exchange(vacant_at(position), word, Release, Relaxed).is_ok()
    }

    fn word(&self, position: usize) -> &'static AtomicU32 {
        let address = self.base.load(Acquire) + 4 * (position & (words_in_ring() - 1));
        // SAFETY: the word is within the ring.
        unsafe { AtomicU32::from_ptr(address as *mut u32) }
    }

    #[inline(never)]
    fn clear_up_to(&self, position: usize) {
        let _signals = BlockedSignals::new();
        let words = words_in_ring();
        let mut record = self.record().read();
        let piece = words / PIECES;
        while is_beyond(position, record.count as usize) {
            let oldest = self.word(record.count as usize).as_ptr();
            if record.count >= words as u64 && config::own().has(Config::STREAM) {
                let header = Unit::new();
                header.set_count(record.count - (words - piece) as u64);
                header.publish(piece, record.b as u32, record.value);
                member().spill(self.owner.generation.load(Relaxed), &header, oldest as usize, 4 * piece);
            }
            let two_vacant = u64::from(vacant_at(record.count as usize)) * (1 << 32 | 1);
            // From the oldest word on, so that a kill leaves no gap.
            for index in 0..piece / 2 {
                // SAFETY: the piece is within the ring, which is aligned.
                unsafe { oldest.cast::<u64>().add(index).write_volatile(two_vacant) };
            }
            record.count += piece as u64;
            self.record().set_count(record.count);
        }
        self.limit.store(record.count as usize, Release);
    }
}

fn vacant_at(position: usize) -> u32 {
    vacant(position >> words_in_ring().trailing_zeros())
}

/// Positions wrap around on a narrow machine.
fn is_beyond(position: usize, limit: usize) -> bool {
    position.wrapping_sub(limit) as isize >= 0
}
