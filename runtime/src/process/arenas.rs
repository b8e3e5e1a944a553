//! The tables that lead a running thread to its counts.
//!
//! Counts are sums, so it does not matter whose arena a thread has as long as nobody else uses it meanwhile. One that
//! waits lends its own, and a process thus has about as many as it has threads that run at once.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::Thread;
use crate::contexts::PLACES;
use crate::memory::{Heap, Pointer, Zeroed, address_of};
use crate::system;

/// Up to this many, each thread keeps its own, which is warm in its processor's caches.
const FEW: usize = 8;
/// How many are looked at for one that is lent.
const TRIES: usize = 64;
const YIELDS: usize = 4;
const IS_LENT: usize = 1;

#[repr(C, align(64))]
pub struct Arena {
    /// The address of its thread, with [`IS_LENT`].
    holder: AtomicUsize,
    next: Pointer<Arena>,
    /// By the index of a [chunk](crate::contexts::Chunk): an area, the counts of some links, or zero.
    pub places: [AtomicUsize; PLACES],
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Arena {}

impl Arena {
    pub fn lend(&self, thread: &Thread) {
        let _ = self.holder.compare_exchange(address_of(thread), address_of(thread) | IS_LENT, Release, Relaxed);
    }

    /// Returns whether it is still the thread's.
    #[inline]
    pub fn take_back(&self, thread: &Thread) -> bool {
        let own = address_of(thread);
        self.holder.load(Relaxed) == own || self.holder.compare_exchange(own | IS_LENT, own, Acquire, Relaxed).is_ok()
    }
}

/// All zeros is none. Changes need the lock.
pub struct Arenas {
    first: Pointer<Arena>,
    count: AtomicUsize,
    /// Where the last search stopped.
    cursor: Pointer<Arena>,
    /// Some file keeps in its areas what belongs to a thread: a trace, or costs that are still growing.
    pub are_personal: AtomicBool,
}

impl Arenas {
    pub fn all(&self) -> impl Iterator<Item = &'static Arena> + use<> {
        self.first.chain(|arena| &arena.next)
    }

    /// When a crowd of threads wakes at once, those that have arenas may soon be done with them, if they get to run.
    pub fn let_holders_run(&self) {
        for _ in 0..YIELDS {
            let is_lent = |arena: &Arena| arena.holder.load(Relaxed) & IS_LENT != 0;
            if self.count.load(Relaxed) < 2 * FEW || self.all().take(TRIES).any(is_lent) {
                return;
            }
            system::yield_processor();
        }
    }

    /// One that is lent or whose thread has ended, or else a new one. Fails for lack of memory.
    pub fn take(&self, thread: &Thread, heap: &Heap<64>) -> Option<&'static Arena> {
        let count = self.count.load(Relaxed);
        if count >= FEW && !self.are_personal.load(Relaxed) {
            let is_lent = |holder: usize| holder & IS_LENT != 0;
            // SAFETY: what is not lent is held by a record, and those stay.
            let is_left = |holder: usize| is_lent(holder) || unsafe { &*(holder as *const Thread) }.is_free();
            let found = self.search(thread, count.min(TRIES), &is_lent);
            if let Some(arena) = found.or_else(|| self.search(thread, count.min(2 * FEW), &is_left)) {
                return Some(arena);
            }
        }
        let arena = heap.make()?;
        self.add(arena, thread);
        Some(arena)
    }

    /// Gives `thread` the first of the next few whose holder `lets_go`.
    fn search(&self, thread: &Thread, tries: usize, lets_go: &dyn Fn(usize) -> bool) -> Option<&'static Arena> {
        let after_cursor = self.cursor.chain(|arena| &arena.next).skip(1);
        after_cursor.chain(self.all()).take(tries).find(|&arena| {
            self.cursor.set(Some(arena));
            arena.holder.fetch_update(AcqRel, Acquire, |holder| lets_go(holder).then_some(address_of(thread))).is_ok()
        })
    }

    pub fn add(&self, arena: &'static Arena, thread: &Thread) {
        arena.holder.store(address_of(thread), Relaxed);
        arena.next.set(self.first.get());
        self.first.set(Some(arena));
        self.count.fetch_add(1, Relaxed);
    }

    /// In a forked child: they all lead to the parent's counts.
    pub fn forget(&self) {
        self.first.set(None);
        self.cursor.set(None);
        self.count.store(0, Relaxed);
    }
}
