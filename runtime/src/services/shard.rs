//! Copies of the state area, and what the runtime keeps in each.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::trace::TraceOwner;
use crate::contexts::{self, Key, Roots};
use crate::interface::{GUARD_OWNER, Variable};
use crate::storage::Storage;
use crate::storage::units::Reserve;
use crate::{config, system};

const WORD: usize = size_of::<usize>();
/// How much stack the frame slots cover before they wrap around: of one thread, and of all where they share slots.
const STACK_COVERED: usize = 8 << 20;
const SHARED_STACK_COVERED: usize = if usize::BITS == 64 { 64 << 20 } else { STACK_COVERED };
/// A table of slots takes no more than this fraction of a limited address space, which the program needs more.
const ADDRESS_SPACE_SHARE: usize = 256;

/// The frame slots of last resort. Slots are tagged, so sharing them loses contexts and nothing worse.
#[repr(align(64))]
struct SpareSlots([AtomicUsize; 2048]);
static SPARE_SLOTS: SpareSlots = SpareSlots([const { AtomicUsize::new(0) }; _]);

/// The variables from [`Variable::Private`] on.
#[repr(C)]
pub struct Private {
    /// From the state area to this shard.
    distance: AtomicUsize,
    /// The address of the next shard, or zero.
    next: AtomicUsize,
    /// Whose shard this is, as in the guard, which a fork wipes. Zero if nobody's.
    pub owner: AtomicUsize,
    /// The profile that the cells and counters belong to; zero before the first.
    pub generation: AtomicU32,
    pub reserve: Reserve,
    pub trace_owner: TraceOwner,
    pub roots: Roots,
}

const _: () = assert!(Variable::Private as usize * WORD + size_of::<Private>() <= 4096);

/// The address of a shard. Shards are never freed, and are used again by the next thread with the same thread pointer.
#[derive(Clone, Copy, PartialEq)]
pub struct Shard(usize);

impl Shard {
    /// The state area itself.
    pub fn first() -> Self {
        Self(config::state())
    }

    /// The shard that the calling thread's probes use. For a new thread that is its parent's.
    #[inline]
    pub fn current() -> Self {
        let first = Self::first();
        if !config::is_per_thread() {
            return first;
        }
        // SAFETY: the word is in the state area, and only `select` sets the base.
        Self(first.0.wrapping_add(unsafe { system::read_shard(first.private().distance.as_ptr() as usize) }))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let next = |shard: &Self| Some(shard.private().next.load(Acquire)).filter(|&next| next != 0).map(Self);
        core::iter::successors(Some(Self::first()), next)
    }

    /// Makes a shard and selects it.
    #[inline(never)]
    pub fn create(placement: &mut Placement, wipe_on_fork: bool) -> Option<Self> {
        let shard = Self(placement.map_above_state_area()?);
        shard.private().distance.store(shard.0.wrapping_sub(config::state()), Relaxed);
        if (wipe_on_fork && !shard.wipe_guard_on_fork()) || !shard.select() {
            // SAFETY: the shard is neither listed nor selected.
            unsafe { system::unmap(shard.0, config::size()) };
            return None;
        }
        let list = &Self::first().private().next;
        shard.private().next.store(list.load(Relaxed), Relaxed);
        list.store(shard.0, Release);
        Some(shard)
    }

    /// Makes this the calling thread's current shard, if it can.
    pub fn select(self) -> bool {
        system::set_shard_base(self.private().distance.load(Relaxed)).is_ok()
    }

    /// Asks that forked children find the guard zero, and returns whether the kernel agreed.
    pub fn wipe_guard_on_fork(self) -> bool {
        // SAFETY: the guard is there to be wiped.
        unsafe { system::wipe_on_fork(self.0, config::page()) }.is_ok()
    }

    pub fn address(self) -> usize {
        self.0
    }

    fn word(self, offset: usize) -> &'static AtomicUsize {
        // SAFETY: callers pass offsets of words within a shard, and shards stay mapped.
        unsafe { AtomicUsize::from_ptr((self.0 + offset) as *mut usize) }
    }

    pub fn guard_owner(self) -> &'static AtomicUsize {
        self.word(GUARD_OWNER as usize)
    }

    /// Words of the first guard that are the runtime's, a cache line away from the one that probes read.
    pub fn wiped_words() -> [&'static AtomicUsize; 2] {
        [64, 128].map(|offset| Self::first().word(GUARD_OWNER as usize + offset))
    }

    pub fn variable(self, variable: Variable) -> &'static AtomicUsize {
        self.word(config::page() + variable as usize * WORD)
    }

    pub fn private(self) -> &'static Private {
        // SAFETY: the variables fill a page at least, and any numbers are a valid `Private`.
        unsafe { &*((self.0 + config::page() + Variable::Private as usize * WORD) as *const Private) }
    }

    /// Puts the record with key `(a, b)` where probes look first.
    #[inline]
    pub fn cache(self, (a, b, value): Key, record: usize) {
        if let Some(index) = contexts::hash(a.wrapping_add(value), b).checked_shr(usize::BITS - config::cache_bits()) {
            self.word(config::cells() + index * WORD).store(record, Release);
        }
    }

    /// Makes the shard count from zero, for the profile of `generation`. Slots, context and trie stay.
    #[inline(never)]
    pub fn renew(self, generation: u32, storage: &mut Storage) {
        let is_used = self.private().generation.load(Relaxed) != 0;
        if is_used {
            self.clear_cells();
            self.private().reserve.clear();
        } else if config::slot_scale() != 0 {
            self.make_slots();
        }
        if config::size() > config::counters() {
            storage.add_counters(self.0 + config::counters(), config::size() - config::counters(), is_used);
        }
        self.variable(Variable::TraceLimit).store(0, Release);
        self.private().generation.store(generation, Release);
    }

    /// Empties the trie and the cache, whose cells mean something else from now on. Their records keep their counts.
    pub fn forget_keys(self) {
        self.private().roots.clear();
        self.clear_cells();
    }

    /// The address and size of the frame slots, if they are a mapping.
    pub fn slots(self) -> Option<(usize, usize)> {
        let [base, mask] = [Variable::SlotBase, Variable::SlotMask].map(|word| self.variable(word).load(Relaxed));
        (base != 0 && base != SPARE_SLOTS.0.as_ptr() as usize).then(|| (base, mask + 8 * config::slot_scale()))
    }

    fn clear_cells(self) {
        let cells = config::cells()..config::counters();
        // SAFETY: the pages are the cells, where zero means empty.
        if !cells.is_empty() && unsafe { system::map_zeros_over(self.0 + cells.start, cells.len()) }.is_err() {
            for offset in cells.step_by(WORD) {
                self.word(offset).store(0, Relaxed);
            }
        }
    }

    fn make_slots(self) {
        let covered = if config::is_per_thread() { STACK_COVERED } else { SHARED_STACK_COVERED };
        let affordable = 1 << (system::address_space_limit() / ADDRESS_SPACE_SHARE).max(1).ilog2();
        let spare = (SPARE_SLOTS.0.as_ptr() as usize, size_of::<SpareSlots>());
        let halving =
            core::iter::successors(Some((covered * config::slot_scale()).min(affordable)), |size| Some(size / 2));
        let (base, size) = halving
            .take_while(|&size| size > spare.1)
            .find_map(|size| system::map(0, size).ok().map(|base| (base, size)))
            .inspect(|&(base, size)| system::avoid_huge_pages(base, size))
            .unwrap_or(spare);
        self.variable(Variable::SlotBase).store(base, Relaxed);
        self.variable(Variable::SlotMask).store(size.saturating_sub(8 * config::slot_scale()), Relaxed);
    }
}

/// Finds room for shards above the state area, as a shard base cannot be negative.
pub struct Placement {
    /// The initial stack pointer, or zero.
    pub stack: usize,
    /// Where to try next, or zero.
    next: usize,
}

impl Placement {
    pub const fn new() -> Self {
        Self { stack: 0, next: 0 }
    }

    /// The kernel's choice is too low for a static PIE, after `ld.so program`, and with an unlimited stack. Shards
    /// then go between the program and its stack, leaving a part of that gap to the heap and half to the stack.
    fn map_above_state_area(&mut self) -> Option<usize> {
        let state = config::state();
        let size = config::size();
        let gap = (if self.stack > state { self.stack } else { system::ADDRESS_SPACE_END }).saturating_sub(state);
        let mut stride = size;
        loop {
            let address = system::map(self.next, size).ok()?;
            if address > state {
                self.next += if self.next == 0 { 0 } else { size };
                return Some(address);
            }
            let next =
                if self.next == 0 { (state + gap / 16).next_multiple_of(config::page()) } else { self.next + stride };
            if next + size > state + gap / 2 {
                // An emulator may take it all the same.
                return Some(address);
            }
            // SAFETY: nobody has seen the pages.
            unsafe { system::unmap(address, size) };
            self.next = next;
            stride *= 2;
        }
    }
}
