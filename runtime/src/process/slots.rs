//! Tables of frame slots: one for each thread, and for each coroutine a window of its own into a common one.
//!
//! A slot is found from the stack pointer, which says nothing of a stack that has moved to another thread or shares its
//! addresses with others. So a table belongs to a stack, and goes with it through each switch.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Process, Words};
use crate::interface::{Suspension, ThreadWord, slot_scale};
use crate::keys;
use crate::memory::{Heap, Pointer, WORD, Zeroed};
use crate::system;

const SLOT: usize = 4 * WORD;
/// Probes also use the slot below the one that they have found.
const MARGIN: usize = Table::ALIGNMENT;
const SCALE: usize = slot_scale(WORD as u8) as usize;
/// How much stack a table covers before it wraps around: that of the first threads, of the next, and of all others.
const COVERED: [(usize, usize); 2] = [(64, 8 << 20), (1024, 1 << 20)];
const LEAST_COVERED: usize = 64 << 10;
/// Small tables are many, and a mapping for each would leave the program fewer.
const LARGEST_IN_HEAP: usize = 4 * LEAST_COVERED * SCALE;
/// The first thread's table takes no more than this fraction of a limited address space, and each other's that.
const SHARES: [usize; 2] = [256, 8192];
/// The table of last resort. Slots are tagged, so sharing them loses contexts and nothing worse.
const SPARE_SIZE: usize = 16 << 10;
/// Windows start within this fraction of their size from the first.
const SPREAD: usize = 8;
const SUSPENDED_BITS: u32 = 12;

/// The address of a table, with the logarithm of its size in the low bits.
#[derive(Clone, Copy, PartialEq)]
pub struct Table(pub usize);

impl Table {
    const ALIGNMENT: usize = 32;
    /// Stands for more than one.
    const AMBIGUOUS: Self = Self(1);

    fn new(address: usize, size: usize) -> Self {
        Self(address | size.ilog2() as usize)
    }

    fn of(words: &Words) -> Self {
        Self::new(words.get(ThreadWord::SlotBase), words.get(ThreadWord::SlotMask) + SLOT)
    }

    fn address(self) -> usize {
        self.0 & !(Self::ALIGNMENT - 1)
    }

    pub fn size(self) -> usize {
        1 << (self.0 % Self::ALIGNMENT)
    }

    /// Gives back the memory that a dead thread has touched, since the next stack will touch other parts.
    pub fn discard(self) {
        if self.size() > LARGEST_IN_HEAP {
            // SAFETY: it is a mapping of its own, and a slot of zeros is one that has been lost.
            unsafe { system::discard(self.address() - MARGIN, self.size()) };
        }
    }

    /// Makes it the thread's. A signal handler in between still finds a slot within one table.
    pub fn install(self, words: &Words) {
        words.set(ThreadWord::SlotMask, 0);
        words.set(ThreadWord::SlotBase, self.address());
        words.set(ThreadWord::SlotMask, self.size() - SLOT);
    }
}

/// The table that a call has to come back to, where its frame cannot keep that.
struct Suspended {
    stack_pointer: AtomicUsize,
    table: AtomicUsize,
    /// How many such calls have not returned.
    open: AtomicUsize,
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for [Suspended; 1 << SUSPENDED_BITS] {}

#[repr(C, align(32))]
struct Spare([AtomicUsize; (MARGIN + SPARE_SIZE) / WORD]);

/// All zeros is a valid value.
pub struct Slots {
    /// The program may lock its memory.
    stay_small: AtomicBool,
    tables: AtomicUsize,
    /// The [`Table`] that the windows of coroutines start from, or zero, and how many there have been.
    common: AtomicUsize,
    windows: AtomicUsize,
    suspended: Pointer<[Suspended; 1 << SUSPENDED_BITS]>,
    spare: Spare,
}

impl Slots {
    pub fn are_small(&self) -> bool {
        self.stay_small.load(Relaxed)
    }

    pub fn keep_small(&self) {
        self.stay_small.store(true, Relaxed);
    }

    /// The size for the table with this number.
    fn size_of(&self, number: usize) -> usize {
        let covered = match COVERED.into_iter().find(|&(tables, _)| number < tables) {
            Some(_) if self.stay_small.load(Relaxed) && number == 0 => 4 * LEAST_COVERED,
            Some((_, covered)) if !self.stay_small.load(Relaxed) => covered,
            _ => LEAST_COVERED,
        };
        let affordable = system::address_space_limit().min(isize::MAX as usize) / SHARES[number.min(1)];
        (covered * SCALE).min(1 << affordable.max(LEAST_COVERED * SCALE).ilog2())
    }

    /// A table for one more thread.
    #[inline(never)]
    pub fn make(&self, heap: &Heap<64>) -> Table {
        let size = self.size_of(self.tables.fetch_add(1, Relaxed));
        let whole = MARGIN + size;
        let start = if size > LARGEST_IN_HEAP { system::map(whole).ok() } else { heap.take(whole, Table::ALIGNMENT) };
        let (start, size) = start.map_or((self.spare.0.as_ptr() as usize, SPARE_SIZE), |start| (start, size));
        Table::new(start + MARGIN, size)
    }

    /// A table in which no other stack with the same addresses has its slots.
    fn window(&self) -> Option<Table> {
        if self.common.load(Acquire) == 0 {
            let size = self.size_of(0);
            let table = Table::new(system::map(MARGIN + size + size / SPREAD).ok()? + MARGIN, size);
            let _ = self.common.compare_exchange(0, table.0, AcqRel, Acquire);
        }
        let common = Table(self.common.load(Acquire));
        // An odd stride meets each start once.
        let start =
            self.windows.fetch_add(1, Relaxed).wrapping_mul(0x9e37) % (common.size() / SPREAD / Table::ALIGNMENT);
        Some(Table(common.0 + start * Table::ALIGNMENT))
    }
}

impl Process {
    fn suspended(&self, stack_pointer: usize) -> Option<&Suspended> {
        if self.slots.suspended.get().is_none() {
            self.slots.suspended.set(self.tree.heap.make());
        }
        Some(&self.slots.suspended.get()?[keys::hash(stack_pointer, 0) >> (usize::BITS - SUSPENDED_BITS)])
    }

    /// See [`Service::Suspend`](crate::interface::Service::Suspend). A stack that is resumed puts its own table back, so
    /// only one that is new keeps the window.
    pub fn suspend(&self, words: &Words, stack_pointer: usize, suspension: Suspension) -> usize {
        let table = Table::of(words);
        if suspension != Suspension::Switch
            && let Some(call) = self.suspended(stack_pointer)
        {
            let is_same_place = call.stack_pointer.swap(0, Acquire) == stack_pointer;
            let others = if is_same_place && suspension != Suspension::Mark { call.open.load(Relaxed) } else { 0 };
            let is_ambiguous = others != 0 && call.table.load(Relaxed) != table.0;
            call.table.store(if is_ambiguous { Table::AMBIGUOUS } else { table }.0, Relaxed);
            call.open.store(others + 1, Relaxed);
            call.stack_pointer.store(stack_pointer, Release);
        }
        if suspension != Suspension::Mark
            && let Some(window) = self.slots.window()
        {
            window.install(words);
        }
        table.0
    }

    /// A frame that is resumed a second time may hold anything in the place of its token.
    fn is_table(&self, table: Table, words: &Words) -> bool {
        let common = Table(self.slots.common.load(Acquire));
        let start = table.0.wrapping_sub(common.0);
        let is_window = common.0 != 0 && start < common.size() / SPREAD && start.is_multiple_of(Table::ALIGNMENT);
        is_window || words.thread().into_iter().chain(self.threads.all()).any(|it| it.table.load(Relaxed) == table.0)
    }

    /// See [`Service::Resume`](crate::interface::Service::Resume). Without its table, a stack finds its slots lost.
    pub fn resume(&self, words: &Words, stack_pointer: usize, token: usize) {
        let mut table = if token == 0 || self.is_table(Table(token), words) { Table(token) } else { Table::AMBIGUOUS };
        if token == 0
            && let Some(call) = self.suspended(stack_pointer)
            && call.stack_pointer.load(Acquire) == stack_pointer
        {
            call.open.store(call.open.load(Relaxed).saturating_sub(1), Relaxed);
            table = Table(call.table.load(Acquire));
        }
        if table.address() != 0 {
            table.install(words);
        }
    }
}
