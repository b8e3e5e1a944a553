//! The record of each thread, and its words. That of a dead thread goes to the next, with all that it has.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::Process;
use super::arenas::Arena;
use crate::interface::{ALIAS_SHIFT, Config, StateBase, ThreadWord};
use crate::keys;
use crate::memory::{self, Heap, Pointer, WORD, Zeroed, address_of};
use crate::system;

const BUCKET_BITS: u32 = 10;
/// How many records are asked whether their thread has ended, before a new one is made.
const TRIES: usize = 6;
/// The pages of its stack that a thread can be known by at once.
const STACK_ALIASES: usize = 4;

/// The [`ThreadWord`]s. The private one is the address of the [`Thread`].
#[repr(C)]
pub struct Words([AtomicUsize; ThreadWord::COUNT]);

impl Words {
    #[inline(always)]
    pub fn get(&self, word: ThreadWord) -> usize {
        self.0[word as usize].load(Acquire)
    }

    #[inline(always)]
    pub fn set(&self, word: ThreadWord, value: usize) {
        self.0[word as usize].store(value, Release);
    }

    /// Where the calling thread's control block has them, as the probes of the file with this `config` see it.
    #[inline(always)]
    pub fn in_control_block(config: &Config) -> Option<&'static Self> {
        // SAFETY: the rewriter has seen that the file runs on a C library with such a block.
        unsafe {
            let place = || system::thread_pointer().wrapping_add_signed(config.thread_words as isize);
            match config.base {
                StateBase::ControlBlock => Some(&*(place() as *const Self)),
                StateBase::BehindControlBlock => (memory::word(place()).load(Acquire) as *const Self).as_ref(),
                StateBase::Shared | StateBase::Segment => None,
            }
        }
    }

    /// The address of the process that those are of, if any.
    pub(super) fn process_in_control_block(config: &Config) -> Option<usize> {
        Some(Self::in_control_block(config)?.thread()?.process.load(Relaxed))
    }

    #[inline(always)]
    pub fn thread(&self) -> Option<&'static Thread> {
        // SAFETY: the word is zero or a record, and those stay.
        unsafe { (self.get(ThreadWord::Private) as *const Thread).as_ref() }
    }
}

/// See [`interface::Alias`](crate::interface::Alias).
#[repr(C)]
pub struct Alias {
    pub key: AtomicUsize,
    pub words: Pointer<Words>,
    watched: AtomicUsize,
}

/// What a record is found by.
#[derive(Clone, Copy)]
pub(super) enum By {
    Id,
    ThreadPointer,
}

#[repr(C, align(64))]
pub struct Thread {
    own_words: Words,
    /// Those, unless they have moved into the control block.
    words: Pointer<Words>,
    process: AtomicUsize,
    /// Its id, and its thread pointer or zero.
    keys: [AtomicUsize; 2],
    next_in_bucket: [Pointer<Thread>; 2],
    next: Pointer<Thread>,
    pub(super) pid: AtomicU32,
    /// What its guards find while it is still the same thread.
    pub(super) stamp: AtomicU32,
    /// Equals no stamp.
    no_stamp: AtomicU32,
    /// Tells it from all others that have had this record, or any other.
    serial: AtomicU32,
    /// Its thread pointer is another thread's, or none.
    pub(super) is_raw: AtomicBool,
    /// Any thread that gets its thread pointer is noticed, so that the record is free once it has ended.
    pub(super) is_watched: AtomicBool,
    pub(super) arena: Pointer<Arena>,
    /// Its [`Table`](super::slots::Table), or zero.
    pub(super) table: AtomicUsize,
    /// That for its thread pointer, and those for its stack.
    aliases: [Alias; 1 + STACK_ALIASES],
    /// The address of the first [`Attachment`], or zero.
    attachments: AtomicUsize,
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Thread {}

/// More that some rewritten file keeps for a thread. It stays for the next one that has the record.
#[repr(C)]
struct Attachment<T> {
    next: AtomicUsize,
    tag: usize,
    value: T,
}

impl Thread {
    #[inline(always)]
    pub fn words(&self) -> &'static Words {
        self.words.get().expect("a record in use has words")
    }

    #[inline(always)]
    pub fn serial(&self) -> u32 {
        self.serial.load(Relaxed)
    }

    pub(super) fn key(&self, by: By) -> usize {
        self.keys[by as usize].load(Relaxed)
    }

    /// Whether its thread has ended, and no other can go on in its place unnoticed.
    pub(super) fn is_free(&self) -> bool {
        self.is_watched.load(Relaxed) && system::has_ended(self.pid.load(Relaxed), self.key(By::Id) as u32)
    }

    /// Makes its own words the ones in use, as for a thread that has just started.
    pub(super) fn clear_words(&'static self, cell: usize) {
        for word in &self.own_words.0 {
            word.store(0, Relaxed);
        }
        self.own_words.set(ThreadWord::Cell, cell);
        self.own_words.set(ThreadWord::Private, address_of(self));
        self.words.set(Some(&self.own_words));
        for alias in &self.aliases {
            alias.key.store(1, Release);
        }
    }

    /// Keeps its words at `place` from now on.
    pub(super) fn move_words(&self, place: &'static Words) {
        for (new, old) in place.0.iter().zip(&self.words().0) {
            new.store(old.load(Relaxed), Relaxed);
        }
        self.words.set(Some(place));
        for alias in &self.aliases {
            alias.words.set(Some(place));
        }
    }

    /// Whether `key` is a place on a stack, rather than a thread pointer.
    pub fn is_stack_key(key: usize) -> bool {
        key & 1 != 0
    }

    /// Its alias for `key`. By a stack a thread is never known for sure, so each guard asks.
    pub(super) fn alias(&self, key: usize, watched: Option<usize>) -> &Alias {
        let (alias, watched) = match Self::is_stack_key(key) {
            true => (&self.aliases[1 + (key >> ALIAS_SHIFT) % STACK_ALIASES], self.no_stamp.as_ptr() as usize),
            false => (&self.aliases[0], watched.unwrap_or(self.stamp.as_ptr() as usize)),
        };
        alias.words.set(Some(self.words()));
        alias.watched.store(watched, Relaxed);
        alias.key.store(key, Release);
        alias
    }

    /// The attachment with this `tag`, made of zeros if it is missing. Fails only for lack of memory.
    ///
    /// # Safety
    /// All calls with one tag must ask for the same type, for which zeros are valid.
    #[inline]
    pub unsafe fn attachment<T>(&self, tag: usize, heap: &Heap<64>) -> Option<&'static T> {
        let mut link = &self.attachments;
        loop {
            if link.load(Acquire) == 0 {
                let address = heap.take(size_of::<Attachment<T>>(), 64)?;
                // SAFETY: the memory is new.
                unsafe { (*(address as *mut Attachment<()>)).tag = tag };
                // A signal handler may have come first.
                let _ = link.compare_exchange(0, address, AcqRel, Acquire);
            }
            // SAFETY: attachments stay, and all begin alike.
            let head = unsafe { &*(link.load(Acquire) as *const Attachment<()>) };
            if head.tag == tag {
                // SAFETY: the tag tells the type.
                return Some(unsafe { &(*(link.load(Relaxed) as *const Attachment<T>)).value });
            }
            link = &head.next;
        }
    }
}

/// All zeros is none. Changes need the lock. A search needs none, but may then miss.
pub struct Threads {
    first: Pointer<Thread>,
    count: AtomicUsize,
    serials: AtomicU32,
    buckets: [[Pointer<Thread>; 1 << BUCKET_BITS]; 2],
    /// Where the last search for a free record stopped.
    cursor: Pointer<Thread>,
    /// In a forked child, the parent's, until the thread that forked has found its own.
    inherited: Pointer<Thread>,
    /// The distance from a thread pointer to what guards watch, or zero while that is unknown.
    pub(super) watched: AtomicUsize,
    /// That is the thread's id.
    pub(super) watch_ids: AtomicBool,
    /// Some thread is raw, or is about to be.
    pub(super) are_raw: AtomicBool,
}

impl Threads {
    /// How many records there are.
    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &'static Thread> + use<> {
        self.first.chain(|thread| &thread.next)
    }

    fn bucket(&self, by: By, key: usize) -> &Pointer<Thread> {
        &self.buckets[by as usize][keys::hash(key, 0) >> (usize::BITS - BUCKET_BITS)]
    }

    #[inline]
    pub(super) fn find(&self, by: By, key: usize) -> Option<&'static Thread> {
        self.bucket(by, key).chain(|thread| &thread.next_in_bucket[by as usize]).find(|thread| thread.key(by) == key)
    }

    /// Gives `thread` another key. Zero is none.
    pub(super) fn rename(&self, thread: &'static Thread, by: By, key: usize) {
        let next_of = |thread: &'static Thread| &thread.next_in_bucket[by as usize];
        let mut link = self.bucket(by, thread.key(by));
        while let Some(other) = link.get() {
            if core::ptr::eq(other, thread) {
                link.set(next_of(thread).get());
                break;
            }
            link = next_of(other);
        }
        thread.keys[by as usize].store(key, Relaxed);
        if key != 0 {
            next_of(thread).set(self.bucket(by, key).get());
            self.bucket(by, key).set(Some(thread));
        }
    }

    /// The record of a thread that has ended, or else a new one. Fails for lack of memory.
    pub(super) fn take(&self, process: &Process) -> Option<&'static Thread> {
        let after_cursor = self.cursor.chain(|thread| &thread.next).skip(1);
        for thread in after_cursor.chain(self.all()).take(self.count().min(TRIES)) {
            self.cursor.set(Some(thread));
            if thread.is_free() {
                return Some(thread);
            }
        }
        let thread = process.tree.heap.make::<Thread>()?;
        thread.process.store(address_of(process), Relaxed);
        thread.no_stamp.store(u32::MAX, Relaxed);
        self.add(thread);
        Some(thread)
    }

    pub(super) fn add(&self, thread: &'static Thread) {
        thread.next.set(self.first.get());
        self.first.set(Some(thread));
        self.count.fetch_add(1, Relaxed);
    }

    /// Marks a record as that of another thread than before.
    pub(super) fn renew(&self, thread: &Thread) {
        thread.serial.store(self.serials.fetch_add(1, Relaxed) + 1, Relaxed);
    }

    /// In a forked child, where only one of them lives on.
    pub(super) fn inherit(&self) {
        self.inherited.set(self.first.get());
        self.first.set(None);
        self.cursor.set(None);
        self.count.store(0, Relaxed);
        for bucket in self.buckets.as_flattened().iter().filter(|bucket| bucket.get().is_some()) {
            bucket.set(None);
        }
    }

    /// The parent's record for the thread that has forked, if it has one.
    pub(super) fn take_inherited(&self, is_it: impl Fn(&Thread) -> bool) -> Option<&'static Thread> {
        let thread = self.inherited.chain(|thread| &thread.next).find(|thread| is_it(thread));
        self.inherited.set(None);
        thread
    }
}

const _: () = assert!(size_of::<Alias>() == 3 * WORD);
