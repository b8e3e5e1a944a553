//! How the file that this code is in finds the [`Process`], or founds it, and becomes a [`Member`].

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Held, Member, Process, Wiped, Words};
use crate::config;
use crate::contexts::SLAB;
use crate::interface::Config;
use crate::memory::{Heap, Pointer, address_of};
use crate::storage::{Closing, Environment};
use crate::system;

/// Raise the low byte when the meaning of anything shared changes. Such a version also needs other words of the thread
/// control block.
const LAYOUT: u32 = 0xee00_0003 ^ ((size_of::<Process>() as u32) << 8);
/// What a process starts with: a page that forks wipe, the [`Process`], and the first blocks of its heaps.
const FOUNDATION: usize = 1 << 20;

/// A program's foundation, and a library's of last resort.
static SPARE_FOUNDATION: [AtomicUsize; FOUNDATION / size_of::<usize>()] = [const { AtomicUsize::new(0) }; _];
/// The address of the process that this file goes by, or zero.
static PROCESS: AtomicUsize = AtomicUsize::new(0);

/// What a file knows of the start of the process.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// The stack pointer with which it was entered, or zero.
    pub stack: usize,
    /// The C library's present list of environment variables, or zero.
    pub variables: usize,
}

/// Makes this file a member, unless `own` already is. It learns where its profiles go as soon as that can be found.
/// `load` runs before any of its code has to be fit to.
///
/// # Safety
/// `origin` must be true, and the loader must not be changing its list of files.
#[inline(never)]
pub unsafe fn join(own: &Pointer<Member>, mut origin: Origin, load: impl FnOnce()) -> &'static Member {
    // SAFETY: the caller vouches for the origin.
    let process = unsafe { find_process(&mut origin) };
    let mut held = process.hold();
    held.notice_fork();
    let member = own.get().unwrap_or_else(|| {
        load();
        held.admit(config::own(), config::state())
    });
    own.set(Some(member));
    if origin.stack != 0 && !member.is_at_home() {
        // SAFETY: as above.
        held.settle_in(member, &unsafe {
            Environment::read(origin.stack as *const usize, origin.variables).with_library()
        });
        process.stack.store(origin.stack, Relaxed);
    }
    member
}

impl Held {
    #[inline(never)]
    fn settle_in(&mut self, member: &'static Member, environment: &Environment) {
        let is_library = config::own().has(Config::LIBRARY);
        if self.workshop.page_size == 0 {
            self.workshop.set_up(environment, is_library);
            if is_library && environment.program.mentions(b"mlockall") {
                self.process.slots.keep_small();
            }
        }
        self.choose_destination(member, environment);
        // What it has counted before it knew is a profile of its own.
        self.close(member, Closing::End, None);
    }
}

fn at(address: usize) -> Option<&'static Process> {
    let is_readable = address != 0 && address.is_multiple_of(align_of::<Process>()) && system::is_readable(address);
    // SAFETY: the first field can be read, and it vouches for the rest.
    unsafe { (is_readable && *(address as *const u32) == LAYOUT).then(|| &*(address as *const Process)) }
}

/// Also fills in the stack of `origin`, if it can.
///
/// # Safety
/// `origin` must be true.
unsafe fn find_process(origin: &mut Origin) -> &'static Process {
    let spare_words = |stack: usize| {
        // SAFETY: the stack is the first.
        let words = (stack != 0).then(|| unsafe { Environment::read(stack as *const usize, 0) }.spare_words);
        words.unwrap_or_default().into_iter().flatten()
    };
    let known = at(PROCESS.load(Acquire))
        .or_else(|| spare_words(origin.stack).find_map(|word| at(word.load(Acquire))))
        .or_else(|| Words::process_in_control_block(config::own()).and_then(at));
    let mut process = known.unwrap_or_else(found);
    if origin.stack == 0 {
        origin.stack = process.stack.load(Relaxed);
    }
    if origin.stack == 0 {
        origin.stack = process.hold().with_files(|_, _| system::initial_stack_from_kernel()).unwrap_or(0);
    }

    // A runtime of another version may have the first word. Where a race is lost, the foundation stays untouched.
    for word in spare_words(origin.stack) {
        let Err(other) = word.compare_exchange(0, address_of(process), AcqRel, Acquire) else { break };
        if let Some(winner) = at(other) {
            process = known.unwrap_or(winner);
            break;
        }
    }
    let winner = PROCESS.compare_exchange(0, address_of(process), AcqRel, Acquire).err();
    winner.and_then(at).unwrap_or(process)
}

#[inline(never)]
fn found() -> &'static Process {
    let page = config::own().page as usize;
    // A library may be unloaded.
    let mapped = config::own().has(Config::LIBRARY).then(|| system::map(FOUNDATION).ok()).flatten();
    let memory = mapped.unwrap_or(SPARE_FOUNDATION.as_ptr() as usize);
    let wiped = memory.next_multiple_of(page);
    let slots = wiped + page + size_of::<Process>();
    let heap = slots + SLAB + Heap::<SLAB>::OVERHEAD;
    // SAFETY: the parts lie in turn within fresh memory that stays, and zeros are valid for each.
    let process = unsafe {
        let process = &*((wiped + page) as *const Process);
        process.tree.slots.start(slots, heap - slots);
        process.tree.heap.start(heap, memory + FOUNDATION - heap);
        process.wiped.set(Some(&*(wiped as *const Wiped)));
        let is_emulated = system::advice_is_ignored(wiped);
        (*process.locked.get()).is_emulated = is_emulated;
        process.fork_wipes.store(system::wipe_on_fork(wiped, page).is_ok() && !is_emulated, Relaxed);
        process
    };
    process.pid.store(system::process_id(), Relaxed);
    process.wiped().has_run.store(1, Relaxed);
    process.tree.plant(0);
    process.layout.store(LAYOUT, Release);
    process
}
