//! The one [`Shared`] of a process.
//!
//! Each file brings its own copy of the runtime. The first to start leaves the address of that state in the unused
//! value of the auxiliary vector's terminator, where the others find it with no symbol, library or `/proc`.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::remains::Remains;
use super::threads::Threads;
use crate::config;
use crate::contexts::Nodes;
use crate::interface::{Request, short_identity};
use crate::pool::{Pool, Zeroed};
use crate::storage::{Directory, Environment};
use crate::system::{self, BlockedSignals};

/// Runtimes of other versions keep apart. Raise the low byte when the meaning of anything shared changes.
const LAYOUT: u32 = 0xee00_0001 + ((size_of::<Shared>() as u32) << 8);

/// Passes a request to one file's runtime.
pub type Control = extern "C" fn(Request);

#[repr(C)]
pub struct Shared {
    layout: AtomicU32,
    /// The process in which a thread is calling or removing a [`Control`], or zero.
    controller: AtomicU32,
    /// Rises when a member leaves or begins a new profile, since pointers to its records are then no longer good.
    pub epoch: AtomicU32,
    members: Pool<Member>,
    pub remains: Remains,
    pub nodes: Nodes,
    pub threads: Threads,
    directory: UnsafeCell<Directory>,
}

// SAFETY: the directory is written only before others can find it.
unsafe impl Sync for Shared {}

/// A file that has joined.
struct Member {
    /// Its [`Control`]; zero once it may be unloaded.
    control: AtomicUsize,
    /// The low and the high half of its short identity.
    identity: [AtomicU32; 2],
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Member {}

/// This file's own, until it starts. The loader can call into it before that.
static EARLY: Shared = Shared::new();
/// What a program founds. A library's must outlive it, and is mapped.
static OF_PROGRAM: Shared = Shared::new();
/// The address of the shared state that this file has joined, or zero.
static JOINED: AtomicUsize = AtomicUsize::new(0);
/// This file's number among the members, from 1. A library that is loaded again gets a new one.
static MEMBER: AtomicU32 = AtomicU32::new(0);

impl Shared {
    const fn new() -> Self {
        Self {
            layout: AtomicU32::new(0),
            controller: AtomicU32::new(0),
            epoch: AtomicU32::new(0),
            members: Pool::new(),
            remains: Remains::new(),
            nodes: Nodes::new(),
            threads: Threads::new(),
            directory: UnsafeCell::new(Directory::new()),
        }
    }

    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: what has been joined stays for good.
        unsafe { (JOINED.load(Acquire) as *const Self).as_ref() }.unwrap_or(&EARLY)
    }

    pub fn is_early(&self) -> bool {
        core::ptr::eq(self, &EARLY)
    }

    /// This file's number among the members.
    pub fn member(&self) -> u32 {
        if self.is_early() { 0 } else { MEMBER.load(Relaxed) }
    }

    /// Joins the shared state of the process, or founds it. Fails only for lack of memory.
    #[inline(never)]
    pub fn join(environment: &Environment, control: Control) -> Option<&'static Self> {
        let shared = match environment.spare_word.and_then(|word| Self::at(word.load(Acquire))) {
            Some(found) => found,
            None => Self::found(environment)?,
        };
        shared.remains.release();
        let (index, member) = shared.members.push()?;
        let identity = short_identity(config::identity());
        member.identity[0].store(identity as u32, Relaxed);
        member.identity[1].store((identity >> 32) as u32, Relaxed);
        member.control.store(control as usize, Release);
        MEMBER.store(index as u32 + 1, Relaxed);
        JOINED.store(core::ptr::from_ref(shared) as usize, Release);
        Some(shared)
    }

    fn at(address: usize) -> Option<&'static Self> {
        let is_readable = address != 0 && address.is_multiple_of(align_of::<Self>()) && system::is_readable(address);
        // SAFETY: the first field can be read, and it vouches for the rest.
        unsafe { (is_readable && *(address as *const u32) == LAYOUT).then(|| &*(address as *const Self)) }
    }

    fn found(environment: &Environment) -> Option<&'static Self> {
        let shared = if config::is_library() {
            // SAFETY: zeros are a valid `Shared`, and the pages are never unmapped.
            unsafe { &*(system::map(0, size_of::<Self>()).ok()? as *const Self) }
        } else {
            &OF_PROGRAM
        };
        // SAFETY: nobody else knows of it yet.
        unsafe { &mut *shared.directory.get() }.choose(environment);
        shared.layout.store(LAYOUT, Relaxed);
        let address = core::ptr::from_ref(shared) as usize;
        let winner = environment.spare_word.and_then(|word| word.compare_exchange(0, address, AcqRel, Acquire).err());
        Some(winner.and_then(Self::at).unwrap_or(shared))
    }

    /// The short identity of the member with this number.
    pub fn identity_of(&self, member: usize) -> u64 {
        let halves = self.members.get(member.wrapping_sub(1)).map(|member| &member.identity);
        halves.map_or(0, |[low, high]| u64::from(high.load(Relaxed)) << 32 | u64::from(low.load(Relaxed)))
    }

    pub fn directory(&self) -> &Directory {
        // SAFETY: it no longer changes.
        unsafe { &*self.directory.get() }
    }

    /// Passes `request` to every member.
    pub fn broadcast(&self, request: Request) {
        self.exclusively(|| {
            let members = (0..self.members.length()).filter_map(|index| self.members.get(index));
            for control in members.map(|member| member.control.load(Acquire)).filter(|&control| control != 0) {
                // SAFETY: `join` stored the function, and its file cannot leave while this runs.
                let control = unsafe { core::mem::transmute::<usize, Control>(control) };
                control(request);
            }
        });
    }

    /// Takes this file out of the members, as it may be unloaded next. `mappings` are unmapped once it has been.
    pub fn leave(&self, mappings: impl Iterator<Item = (usize, usize)>) {
        let Some(member) = self.members.get((self.member() as usize).wrapping_sub(1)) else { return };
        self.exclusively(|| {
            if member.control.load(Relaxed) != 0 {
                member.control.store(0, Release);
                self.epoch.fetch_add(1, Release);
                self.remains.add(&MEMBER, mappings.chain(EARLY.nodes.mappings()));
            }
        });
    }

    fn exclusively(&self, work: impl FnOnce()) {
        let _signals = BlockedSignals::new();
        let pid = system::process_id();
        // A holder in another process is one that did not live on after a fork.
        while self.controller.fetch_update(Acquire, Relaxed, |holder| (holder != pid).then_some(pid)).is_err() {
            system::yield_processor();
        }
        work();
        self.controller.store(0, Release);
    }
}
