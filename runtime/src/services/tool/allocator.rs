//! `malloc` and its kin for a tool's own functions. The memory is apart from the program's, and no call waits for good,
//! so that a signal handler can allocate while the thread that it has interrupted does.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::memory::word;
use crate::system;

/// Before each block: its size with this header, a power of two. A free one starts with the address of the next.
const HEADER: usize = 16;
const SMALLEST: usize = 32;
/// Blocks are cut from mappings of this size. Larger ones have a mapping each.
const CHUNK: usize = 1 << 16;
/// How often a thread lets another finish, before it takes that for itself under a signal handler.
const PATIENCE: usize = 64;

/// The free blocks of one size. Any thread may add to them; with one taking at a time, none is taken twice.
struct FreeList {
    first: AtomicUsize,
    is_being_taken: AtomicBool,
}

static FREE: [FreeList; CHUNK.ilog2() as usize + 1] =
    [const { FreeList { first: AtomicUsize::new(0), is_being_taken: AtomicBool::new(false) } }; _];

impl FreeList {
    fn of(size: usize) -> Option<&'static Self> {
        FREE.get(size.trailing_zeros() as usize)
    }

    /// # Safety
    /// `block` must be one of this size that is not in use.
    unsafe fn add(&self, block: usize) {
        // SAFETY: the caller vouches for the block.
        let next = unsafe { word(block) };
        let _ = self.first.fetch_update(AcqRel, Acquire, |first| {
            next.store(first, Relaxed);
            Some(block)
        });
    }

    fn take(&self) -> Option<usize> {
        let mut tries = 0;
        while self.is_being_taken.swap(true, Acquire) {
            tries += 1;
            if tries == PATIENCE {
                return None;
            }
            system::yield_processor();
        }
        // SAFETY: a block stays in the list until this thread takes it.
        let next = |first| (first != 0).then(|| unsafe { word(first) }.load(Relaxed));
        let block = self.first.fetch_update(AcqRel, Acquire, next).ok();
        self.is_being_taken.store(false, Release);
        block
    }

    fn take_fresh(&self, size: usize) -> Option<usize> {
        let chunk = system::map(CHUNK).ok()?;
        for start in (size..CHUNK).step_by(size) {
            // SAFETY: the block is part of the new mapping.
            unsafe { self.add(chunk + start + HEADER) };
        }
        Some(chunk + HEADER)
    }
}

fn take(bytes: usize) -> Option<usize> {
    let size = bytes.checked_add(HEADER)?.max(SMALLEST).checked_next_power_of_two()?;
    let block = match FreeList::of(size) {
        Some(list) => list.take().or_else(|| list.take_fresh(size))?,
        None => system::map(size).ok()? + HEADER,
    };
    // SAFETY: the header is the block's own.
    unsafe { word(block - HEADER) }.store(size, Relaxed);
    Some(block)
}

pub extern "C" fn allocate(bytes: usize) -> usize {
    take(bytes).unwrap_or(0)
}

pub extern "C" fn allocate_zeros(count: usize, each: usize) -> usize {
    let Some((bytes, block)) = count.checked_mul(each).and_then(|bytes| Some((bytes, take(bytes)?))) else { return 0 };
    // A mapping of its own is fresh.
    if bytes < CHUNK {
        // SAFETY: the block has these bytes.
        unsafe { (block as *mut u8).write_bytes(0, bytes) };
    }
    block
}

/// # Safety
/// As for `realloc`.
pub unsafe extern "C" fn reallocate(block: usize, bytes: usize) -> usize {
    if block == 0 {
        return allocate(bytes);
    }
    // SAFETY: the caller vouches for the block, and the new one is larger.
    unsafe {
        let room = word(block - HEADER).load(Relaxed) - HEADER;
        if bytes <= room {
            return block;
        }
        let Some(larger) = take(bytes) else { return 0 };
        (larger as *mut u8).copy_from_nonoverlapping(block as *const u8, room);
        free(block);
        larger
    }
}

/// # Safety
/// As for `free`.
pub unsafe extern "C" fn free(block: usize) {
    if block != 0 {
        // SAFETY: the caller vouches for the block.
        unsafe {
            let size = word(block - HEADER).load(Relaxed);
            match FreeList::of(size) {
                Some(list) => list.add(block),
                None => system::unmap(block - HEADER, size),
            }
        }
    }
}
