//! What the rewritten files of one process have in common: the context tree, the threads with their arenas, and the
//! profiles of all.
//!
//! Each file brings its own copy of this code, and any copy can work for any file. The first to run leaves the address of
//! the [`Process`] in an unused word of the auxiliary vector, where the others find it with no symbol or library.

mod area;
mod arenas;
mod attach;
mod calls;
mod founding;
mod member;
mod mentions;
mod slots;
mod threads;

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

pub use area::{Area, TraceOwner};
pub use founding::{Origin, join};
pub use member::Member;
pub use threads::{Thread, Words};

use crate::contexts::Tree;
use crate::memory::{List, Pointer};
use crate::storage::Workshop;
use crate::system::{self, BlockedSignals, Helper, Lock};

/// All zeros is one that has not been set up.
#[repr(C)]
pub struct Process {
    /// Comes first, and keeps runtimes of other versions apart.
    layout: AtomicU32,
    /// The process that last noticed a fork, or the first.
    pid: AtomicU32,
    /// Whether a fork wipes the guards. Then another pid alone means a vfork child; otherwise it must mean a fork.
    fork_wipes: AtomicBool,
    wiped: Pointer<Wiped>,
    /// The stack pointer with which it started, or zero.
    stack: AtomicUsize,
    /// Rises when a member leaves or begins a new profile, since pointers to its records are then no longer good.
    pub epoch: AtomicU32,
    members: Pointer<Member>,
    pub tree: Tree,
    threads: threads::Threads,
    arenas: arenas::Arenas,
    slots: slots::Slots,
    locked: UnsafeCell<Locked>,
}

// SAFETY: only a `Held` reaches what is locked.
unsafe impl Sync for Process {}

/// What a forked child finds zero, where the kernel can do that.
struct Wiped {
    has_run: AtomicU32,
    /// A holder does not live on in a child.
    lock: Lock,
}

/// What only the holder of the lock may touch.
pub struct Locked {
    workshop: Workshop,
    helper: Helper,
    mentioned: mentions::Mentioned,
    /// The links that the compact profile which is being made needs.
    needed: List<usize>,
    /// `/proc` shows an emulator's own threads.
    is_emulated: bool,
}

impl Process {
    fn wiped(&self) -> &Wiped {
        self.wiped.get().expect("it has been set up")
    }

    /// The process whose profiles the current ones are.
    pub fn pid(&self) -> u32 {
        self.pid.load(Relaxed)
    }

    /// Whether a fork is always noticed before the next probe has finished.
    pub fn notices_forks(&self) -> bool {
        self.fork_wipes.load(Relaxed)
    }

    /// Whether this is a forked child whose guards do not show it.
    #[inline]
    pub fn has_forked_unseen(&self) -> bool {
        !self.notices_forks() && system::process_id() != self.pid()
    }

    fn members(&self) -> impl Iterator<Item = &'static Member> + use<> {
        self.members.chain(|member| &member.next)
    }

    /// Takes the runtime's one lock.
    #[inline(never)]
    pub fn hold(&'static self) -> Held {
        let (signals, pid) = (BlockedSignals::new(), system::process_id());
        if self.slots.are_small() {
            system::expect_locks();
        }
        self.wiped().lock.take(if self.notices_forks() { 1 } else { pid });
        Held { process: self, pid, _signals: signals }
    }
}

/// The lock. Signals are blocked while it is held, so a handler cannot wait for its own thread.
pub struct Held {
    pub process: &'static Process,
    /// The holder's process.
    pid: u32,
    _signals: BlockedSignals,
}

impl Held {
    /// Whether the profiles are this process's to write: it is no vfork child, nor a forked one that has not run yet.
    pub fn is_own_process(&self) -> bool {
        self.pid == self.process.pid() && self.process.wiped().has_run.load(Relaxed) != 0
    }

    /// In a forked child, lets go of all that is the parent's. Each file begins a profile when it next runs, so a fork
    /// costs the same however much the parent has done.
    fn notice_fork(&mut self) {
        let process = self.process;
        let has_run = &process.wiped().has_run;
        if has_run.load(Acquire) != 0 && (process.notices_forks() || self.pid == process.pid()) {
            return;
        }
        process.pid.store(self.pid, Relaxed);
        for member in process.members() {
            member.inherit();
        }
        process.threads.inherit();
        process.arenas.forget();
        has_run.store(1, Release);
    }

    /// Whether the calling thread is certain to be the only one.
    pub fn is_alone(&self) -> bool {
        if self.is_emulated { self.process.threads.count() <= 1 } else { Helper::is_needless() }
    }

    /// Runs `work`, which may open files but must not ask for the calling thread.
    #[inline(always)]
    pub fn with_files<T>(&mut self, work: impl FnOnce(&mut Workshop, &mut List<usize>) -> T) -> T {
        let is_alone = self.is_alone();
        let Locked { workshop, helper, needed, .. } = &mut **self;
        let (mut work, mut result) = (Some(work), None);
        let mut run = || result = work.take().map(|work| work(workshop, needed));
        if is_alone {
            run();
        } else {
            helper.run(run);
        }
        result.expect("the work has been done")
    }

    /// The kernel's.
    pub fn page_size(&self) -> usize {
        self.workshop.page_size.max(system::SMALLEST_PAGE)
    }
}

impl Deref for Held {
    type Target = Locked;

    fn deref(&self) -> &Locked {
        // SAFETY: there is one `Held` at a time.
        unsafe { &*self.process.locked.get() }
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Locked {
        // SAFETY: there is one `Held` at a time.
        unsafe { &mut *self.process.locked.get() }
    }
}

impl Drop for Held {
    #[inline(never)]
    fn drop(&mut self) {
        self.process.wiped().lock.release();
    }
}
