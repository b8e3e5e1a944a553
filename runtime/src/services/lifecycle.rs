//! The life of a process: its first use of the runtime, new threads, forks, and its end.
//!
//! Each profile that this memory has counted for is a *generation*. A new one starts at the first use, in a forked
//! child, on a [`Request`], and when the thread that flushed runs instrumented code again. Shards and records catch up
//! when they are next used, so a fork costs the same however much the parent has done.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::shard::{Placement, Shard};
use super::{threads, tool};
use crate::config;
use crate::format::Header;
use crate::interface::Request;
use crate::process::Shared;
use crate::storage::units::{self, Unit};
use crate::storage::{Environment, Storage};
use crate::system::{self, BlockedSignals};

/// The owner of a shard that threads share, or whose thread has no thread pointer.
const ANY_THREAD: usize = 1;

/// As the thread that flushed: whichever comes next.
const ANY_FLUSHER: u32 = u32::MAX;

/// Zero before the first use.
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// The process that started this generation.
static PID: AtomicU32 = AtomicU32::new(0);
/// Whether a fork wipes the guards. Then a changed pid alone means a vfork child; otherwise it must mean a fork.
static FORK_WIPES: AtomicBool = AtomicBool::new(false);

/// Not zero once a generation has started in this process, as far as wiping can tell.
fn unwiped() -> &'static AtomicUsize {
    Shard::wiped_words()[0]
}

/// The pid of the lock's holder, or zero. It is in a guard because a holder does not live on in a forked child.
fn lock_word() -> &'static AtomicUsize {
    Shard::wiped_words()[1]
}

#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Acquire)
}

/// The current generation, if `shard` counts for it and no fork has been seen since.
#[inline]
pub fn generation_of(shard: Shard) -> Option<u32> {
    let generation = GENERATION.load(Acquire);
    (unwiped().load(Acquire) != 0 && shard.private().generation.load(Acquire) == generation).then_some(generation)
}

fn forked_without_wipe() -> bool {
    !FORK_WIPES.load(Relaxed) && system::process_id() != PID.load(Relaxed)
}

/// The calling thread's shard and generation, for making records. Those must never go into a parent's file, where
/// the parent would hand out the same units again.
pub fn prepare_to_allocate() -> (Shard, u32) {
    if generation_of(Shard::current()).is_none() || forked_without_wipe() {
        attach_slowly();
    }
    (Shard::current(), GENERATION.load(Acquire))
}

pub fn attach() {
    let shard = Shard::current();
    if shard.guard_owner().load(Acquire) != owner() || generation_of(shard).is_none() || forked_without_wipe() {
        attach_slowly();
    }
}

#[inline(never)]
fn attach_slowly() {
    let mut process = Lock::take();
    process.notice_new_generation();
    process.attach_thread();
}

/// # Safety
/// `stack` must be the stack pointer with which the program was entered.
pub unsafe fn start(stack: usize) {
    let mut process = Lock::take();
    let has_run = generation() != 0;
    process.placement.stack = stack;
    process.notice_new_generation();
    // SAFETY: the caller vouches for the stack, and for a library the loader is busy with it.
    let environment = unsafe { Environment::read(stack as *const usize).with_library() };
    if Shared::current().is_early() {
        let Some(shared) = Shared::join(&environment, obey) else {
            return system::write_standard_error(b"eelrs: out of memory; the profile is lost\n");
        };
        if has_run {
            for shard in Shard::all() {
                shard.forget_keys();
            }
        }
        let pid = process.pid;
        process.storage.start(&environment, shared.directory(), pid);
    }
    process.attach_thread();
    if has_run {
        threads::settle_in(Shard::current());
    }
}

pub fn complain(line: &[u8]) {
    let _signals = BlockedSignals::new();
    system::write_standard_error(line);
}

/// Whether this process is the one that has to write the current profile, and has not yet.
pub fn has_profile() -> bool {
    Lock::take().has_profile()
}

/// The process whose profile the current one is.
pub fn pid() -> u32 {
    PID.load(Relaxed)
}

/// Whether a fork is always noticed before the next probe has finished.
pub fn notices_forks() -> bool {
    FORK_WIPES.load(Relaxed)
}

/// Appends a record and the `size` bytes at `address` to the live profile of `generation`.
pub fn spill(generation: u32, record: &Unit, address: usize, size: usize) {
    let mut process = Lock::take();
    if self::generation() == generation {
        process.storage.spill(record, address, size);
    }
}

pub fn flush(before_exec: bool) {
    let mut process = Lock::take();
    // If the `exec` fails, other threads would have counted in vain. The live profile has to do.
    if !process.has_profile() || (before_exec && !is_alone()) {
        return;
    }
    process.storage.finish();
    process.flusher = if before_exec { ANY_FLUSHER } else { system::thread_id() };
    Shard::current().guard_owner().store(0, Release);
}

/// Begins a new profile for all threads at once. What they count meanwhile goes to the one or the other.
extern "C" fn obey(request: Request) {
    let mut process = Lock::take();
    if !process.has_profile() {
        return;
    }
    match request {
        Request::Reset => process.storage.discard(),
        Request::Dump if is_alone() || !process.storage.is_all_in_file() => process.storage.finish(),
        Request::Dump => {}
    }
    let last = generation();
    process.storage.free_earlier_profiles(is_alone());
    process.begin_generation();
    for shard in Shard::all().filter(|shard| shard.private().generation.load(Relaxed) == last) {
        shard.renew(generation(), &mut process.storage);
    }
}

/// Whether no other thread can be counting. The caller holds the lock.
fn is_alone() -> bool {
    let mut in_use = Shard::all().filter(|shard| shard.private().generation.load(Relaxed) == generation());
    config::is_per_thread() && in_use.all(|shard| shard.private().owner.load(Relaxed) == owner())
}

#[inline(never)]
pub fn take_units_slowly(size: usize) -> Option<usize> {
    Lock::take().storage.take_units(size)
}

/// What the calling thread's guard is to hold.
fn owner() -> usize {
    if config::is_per_thread() { threads::pointer().max(ANY_THREAD) } else { ANY_THREAD }
}

/// What only the holder of the lock may touch. A forked child may find it half changed, and starts the storage anew.
struct Process {
    /// The holder's process.
    pid: u32,
    /// The thread that flushed this generation, or zero.
    flusher: u32,
    placement: Placement,
    storage: Storage,
}

impl Process {
    /// A vfork child leaves the profile to its parent, and a forked child that never attached has none.
    fn has_profile(&self) -> bool {
        unwiped().load(Relaxed) != 0 && self.pid == PID.load(Relaxed) && self.flusher == 0
    }

    fn has_flushed(&self) -> bool {
        self.flusher == ANY_FLUSHER || (self.flusher != 0 && self.flusher == system::thread_id())
    }

    #[inline(never)]
    fn notice_new_generation(&mut self) {
        let generation = GENERATION.load(Relaxed);
        if generation == 0 {
            tool::load();
            let first = Shard::first();
            FORK_WIPES.store(first.wipe_guard_on_fork() && !system::advice_is_ignored(first.address()), Relaxed);
        } else if !FORK_WIPES.load(Relaxed) && self.pid != PID.load(Relaxed) {
            for shard in Shard::all() {
                shard.guard_owner().store(0, Relaxed);
            }
        } else if unwiped().load(Relaxed) != 0 && !self.has_flushed() {
            return;
        }
        self.begin_generation();
    }

    fn begin_generation(&mut self) {
        self.flusher = 0;
        if generation() != 0 {
            Shared::current().epoch.fetch_add(1, Release);
        }
        self.storage.restart(self.pid);
        PID.store(self.pid, Relaxed);
        GENERATION.store(generation().wrapping_add(1).max(1), Release);
        unwiped().store(1, Release);
    }

    #[inline(never)]
    fn attach_thread(&mut self) {
        let owner = owner();
        let is_new = ![owner, ANY_THREAD].contains(&Shard::current().private().owner.load(Relaxed));
        let own_shard = self.select_shard(owner);
        let shard = Shard::current();
        let generation = GENERATION.load(Relaxed);
        if shard.private().generation.load(Relaxed) != generation {
            shard.renew(generation, &mut self.storage);
        }
        if !own_shard {
            // The thread goes on in its parent's shard, where their additions can collide.
            return units::set_flag(Header::COUNTS_MISSING);
        }
        if is_new {
            threads::settle_in(shard);
        }
        threads::publish_main();
        // A shared guard stays zero after a flush, for the thread that flushed to trip over.
        if self.flusher == 0 || config::is_per_thread() {
            shard.guard_owner().store(owner, Release);
        }
    }

    /// Makes the shard of `owner` the calling thread's, and returns whether there was one to be had.
    fn select_shard(&mut self, owner: usize) -> bool {
        let current = Shard::current();
        // The first shard goes to the first thread, and stays with it when it gets a thread pointer.
        if [owner, 0, ANY_THREAD].contains(&current.private().owner.load(Relaxed)) {
            current.private().owner.store(owner, Relaxed);
            return true;
        }
        let shard = match Shard::all().find(|shard| shard.private().owner.load(Relaxed) == owner) {
            Some(shard) => shard.select().then_some(shard),
            None => Shard::create(&mut self.placement, FORK_WIPES.load(Relaxed)),
        };
        let Some(shard) = shard else { return false };
        shard.private().owner.store(owner, Relaxed);
        true
    }
}

struct Locked(UnsafeCell<Process>);

// SAFETY: only a `Lock` reaches inside.
unsafe impl Sync for Locked {}

static PROCESS: Locked =
    Locked(UnsafeCell::new(Process { pid: 0, flusher: 0, placement: Placement::new(), storage: Storage::new() }));

/// The runtime's one lock. Signals are blocked while it is held, so a handler cannot wait for its own thread.
struct Lock {
    _signals: BlockedSignals,
}

impl Lock {
    #[inline(never)]
    fn take() -> Self {
        let signals = BlockedSignals::new();
        let pid = system::process_id();
        let is_free = |holder| holder == 0 || (holder != pid as usize && !FORK_WIPES.load(Relaxed));
        while lock_word().fetch_update(Acquire, Relaxed, |holder| is_free(holder).then_some(pid as usize)).is_err() {
            system::yield_processor();
        }
        let mut lock = Self { _signals: signals };
        lock.pid = pid;
        lock
    }
}

impl Deref for Lock {
    type Target = Process;

    fn deref(&self) -> &Process {
        // SAFETY: there is one `Lock` at a time.
        unsafe { &*PROCESS.0.get() }
    }
}

impl DerefMut for Lock {
    fn deref_mut(&mut self) -> &mut Process {
        // SAFETY: there is one `Lock` at a time.
        unsafe { &mut *PROCESS.0.get() }
    }
}

impl Drop for Lock {
    #[inline(never)]
    fn drop(&mut self) {
        // A child that has not noticed its fork may see the descriptor that a thread of its parent was using.
        if unwiped().load(Relaxed) != 0 && (FORK_WIPES.load(Relaxed) || self.pid == PID.load(Relaxed)) {
            self.storage.close();
        }
        lock_word().store(0, Release);
    }
}
