//! Where each thread's current context is, by thread pointer.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::interface::{Kind, ROOT_NODE, Record};
use crate::pool::{Pool, Zeroed};
use crate::{contexts, system};

const BUCKET_BITS: u32 = 8;

/// A [`Kind::Thread`] record, which says what its first fields mean.
#[repr(C, align(64))]
pub struct Thread {
    /// In the place of a count. It is what a record watches if its thread's id is nowhere to be found.
    zero: [AtomicUsize; 8 / size_of::<usize>()],
    pointer: AtomicUsize,
    key: AtomicUsize,
    current: AtomicUsize,
    watched_address: AtomicUsize,
    watched_value: AtomicUsize,
    /// The current cell, unless that has moved to a shard.
    cell: AtomicUsize,
    id: AtomicU32,
    /// One more than the index of the next record in the bucket, or zero.
    next: AtomicU32,
    /// The address of the first [`Attachment`], or zero.
    attachments: AtomicUsize,
}

/// More that some rewritten file keeps for a thread. It stays for the next thread with the same pointer.
#[repr(C)]
struct Attachment<T> {
    next: AtomicUsize,
    tag: AtomicUsize,
    value: T,
}

const _: () = assert!(offset_of!(Thread, current) == offset_of!(Record<usize>, value) && ROOT_NODE == 0);

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Thread {}

impl Thread {
    pub fn address(&self) -> usize {
        core::ptr::from_ref(self) as usize
    }

    pub fn pointer(&self) -> usize {
        self.pointer.load(Relaxed)
    }

    fn prepare(&self) -> &Self {
        if self.key.load(Acquire) == 0 {
            self.current.store(self.cell.as_ptr() as usize, Relaxed);
            self.watched_address.store(self.zero.as_ptr() as usize, Relaxed);
            self.key.store(Kind::Thread.key(0) as usize, Release);
        }
        self
    }

    /// Changes when another thread takes over this one's pointer.
    #[inline]
    pub fn watched(&self) -> usize {
        // SAFETY: the word is the record's own, or in the descriptor of the calling thread.
        unsafe { (self.watched_address.load(Relaxed) as *const i32).read_volatile() as usize }
    }

    /// Whether the calling thread, whose record this is, may not be the one that used it last.
    pub fn may_be_stale(&self) -> bool {
        self.watched() != self.watched_value.load(Relaxed)
    }

    /// Goes back to the root if the calling thread has taken over a dead one's thread pointer.
    pub fn claim(&self) {
        let id = system::thread_id();
        // The one thread of a forked child has a new id, and all its frames.
        if id != self.id.load(Relaxed) && id != system::process_id() {
            self.cell.store(ROOT_NODE as usize, Relaxed);
            self.current.store(self.cell.as_ptr() as usize, Relaxed);
        }
        self.id.store(id, Relaxed);
        self.watched_value.store(self.watched(), Relaxed);
    }

    /// The current cell.
    pub fn cell(&self) -> usize {
        // SAFETY: the cell is in this record or in a program's shard, and both stay mapped.
        unsafe { AtomicUsize::from_ptr(self.current.load(Relaxed) as *mut usize) }.load(Relaxed)
    }

    /// The attachment with this `tag`, made of zeros if it is missing. Fails only for lack of memory.
    ///
    /// # Safety
    /// All calls with one tag must ask for the same type, for which zeros are valid.
    #[inline]
    pub unsafe fn attachment<T>(&self, tag: usize) -> Option<&'static T> {
        let mut link = &self.attachments;
        loop {
            if link.load(Acquire) == 0 {
                attach(link, tag, size_of::<Attachment<T>>())?;
            }
            // SAFETY: attachments stay mapped, and all begin alike.
            let head = unsafe { &*(link.load(Acquire) as *const Attachment<()>) };
            if head.tag.load(Relaxed) == tag {
                // SAFETY: the tag tells the type.
                return Some(unsafe { &(*(link.load(Relaxed) as *const Attachment<T>)).value });
            }
            link = &head.next;
        }
    }

    /// Keeps the current cell in `word` from now on.
    pub fn move_to(&self, word: &'static AtomicUsize) {
        word.store(self.cell(), Relaxed);
        self.current.store(word.as_ptr() as usize, Release);
    }
}

/// Fills an empty `link`, unless a signal handler does so first.
#[cold]
#[inline(never)]
fn attach(link: &AtomicUsize, tag: usize, size: usize) -> Option<()> {
    let address = system::map(0, size).ok()?;
    // SAFETY: the pages were just mapped.
    unsafe { &*(address as *const Attachment<()>) }.tag.store(tag, Relaxed);
    if link.compare_exchange(0, address, AcqRel, Acquire).is_err() {
        // SAFETY: nobody has seen the pages.
        unsafe { system::unmap(address, size) };
    }
    Some(())
}

pub struct Threads {
    /// The first thread of the process, whose thread pointer no other will get.
    main: Thread,
    others: Pool<Thread>,
    buckets: [AtomicU32; 1 << BUCKET_BITS],
}

impl Threads {
    pub const fn new() -> Self {
        // SAFETY: a thread is `Zeroed`.
        Self { main: unsafe { core::mem::zeroed() }, others: Pool::new(), buckets: [const { AtomicU32::new(0) }; _] }
    }

    /// The main thread's record, whose pointer is zero until that thread has asked for it.
    pub fn main(&self) -> &Thread {
        self.main.prepare()
    }

    /// The record of the calling thread, whose thread pointer is `pointer`. Fails only for lack of memory.
    #[inline]
    pub fn of(&self, pointer: usize) -> Option<&Thread> {
        if pointer == 0 || pointer == self.main.pointer() {
            return Some(self.main());
        }
        let bucket = &self.buckets[contexts::hash(pointer, 0) >> (usize::BITS - BUCKET_BITS)];
        self.search(bucket.load(Acquire), pointer).or_else(|| self.add(bucket, pointer))
    }

    fn search(&self, first: u32, pointer: usize) -> Option<&Thread> {
        let follow = |link: u32| self.others.get((link as usize).wrapping_sub(1));
        let mut chain = core::iter::successors(follow(first), |thread| follow(thread.next.load(Relaxed)));
        chain.find(|thread| thread.pointer() == pointer)
    }

    #[cold]
    #[inline(never)]
    fn add(&self, bucket: &AtomicU32, pointer: usize) -> Option<&Thread> {
        let id = system::thread_id();
        if self.main.pointer() == 0 && id == system::process_id() {
            self.main().pointer.store(pointer, Release);
            return Some(&self.main);
        }
        let (index, thread) = self.others.push()?;
        thread.prepare().pointer.store(pointer, Relaxed);
        thread.id.store(id, Relaxed);
        if let Some(address) = system::find_thread_id(pointer, id) {
            thread.watched_address.store(address, Relaxed);
            thread.watched_value.store(id as usize, Relaxed);
        }
        // A signal handler may have added the same thread meanwhile, and then its record stands.
        let _ = bucket.fetch_update(AcqRel, Acquire, |first| {
            thread.next.store(first, Relaxed);
            self.search(first, pointer).is_none().then_some(index as u32 + 1)
        });
        self.search(bucket.load(Acquire), pointer)
    }
}
