//! Mappings, and what the kernel can tell of an address.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::machine::{abi, call, syscall};
use super::{Errno, Result};

pub(super) const PROT_READ_WRITE: usize = 3;
pub(super) const MAP_SHARED: usize = 1;
const MAP_FIXED: usize = 0x10;
pub(super) const FUTEX_WAIT_PRIVATE: usize = 128;
const MAP_PRIVATE: usize = 2;
const PRIVATE_ZEROS: usize = MAP_PRIVATE | abi::MAP_ANONYMOUS | abi::MAP_NORESERVE;
const MREMAP_MAYMOVE: usize = 1;
const MREMAP_FIXED: usize = 2;
const MADV_RANDOM: usize = 1;
const MADV_HUGEPAGE: usize = 14;
const MADV_NOHUGEPAGE: usize = 15;
const MADV_WIPEONFORK: usize = 18;
const MADV_POPULATE_READ: usize = 22;
/// No page is smaller.
pub const SMALLEST_PAGE: usize = 4096;

static MAY_BE_LOCKED: AtomicBool = AtomicBool::new(false);

/// Maps zeros. They are used sparsely, so no touch is to cost a huge page.
pub fn map(size: usize) -> Result<usize> {
    const SMALLEST_HUGE_PAGE: usize = 1 << 20;
    // SAFETY: nothing is replaced.
    let address = unsafe { map_unlocked(None, size, PRIVATE_ZEROS, [usize::MAX, 0]) }?;
    if size > SMALLEST_HUGE_PAGE {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { syscall(call::MADVISE, [address, size, MADV_NOHUGEPAGE]) };
    }
    Ok(address)
}

/// Lets a large mapping of [`map`]'s have huge pages after all, which spares the processor's cache of pages.
pub fn expect_dense_use(address: usize, size: usize) {
    const WORTH_HUGE_PAGES: usize = 4 << 20;
    if size >= WORTH_HUGE_PAGES {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { syscall(call::MADVISE, [address, size, MADV_HUGEPAGE]) };
    }
}

/// Maps from `source`, a descriptor and an offset, over `address` or anywhere.
///
/// After `mlockall`, a new mapping would be faulted in and count against the program's limit. What `mremap` adds to
/// one that has been unlocked does neither.
///
/// # Safety
/// Pages at `address` must be the runtime's, and the new contents must be valid there.
#[inline(never)]
pub(super) unsafe fn map_unlocked(
    address: Option<usize>,
    size: usize,
    flags: usize,
    [descriptor, offset]: [usize; 2],
) -> Result<usize> {
    // SAFETY: the caller owns what is replaced, and all else is new.
    unsafe {
        let map =
            |address, size, flags| syscall(call::MMAP, [address, size, PROT_READ_WRITE, flags, descriptor, offset]);
        if !MAY_BE_LOCKED.load(Relaxed) {
            match map(address.unwrap_or(0), size, flags | address.map_or(0, |_| MAP_FIXED)) {
                Err(Errno::TRY_AGAIN) => expect_locks(),
                mapped => return mapped,
            }
        }
        let seed = map(0, 1, flags)?;
        let _ = syscall(call::MUNLOCK, [seed, 1]);
        let how = MREMAP_MAYMOVE | address.map_or(0, |_| MREMAP_FIXED);
        syscall(call::MREMAP, [seed, 1, size, how, address.unwrap_or(0)]).inspect_err(|_| unmap(seed, 1))
    }
}

/// Keeps all further mappings out of the program's locked memory.
pub fn expect_locks() {
    MAY_BE_LOCKED.store(true, Relaxed);
}

/// Lets the kernel have the pages back. They may or may not be zeros afterwards.
///
/// # Safety
/// They must be the runtime's, and zeros must be valid there.
pub unsafe fn discard(address: usize, size: usize) {
    const MADV_DONTNEED: usize = 4;
    // SAFETY: the caller owns the pages.
    let _ = unsafe { syscall(call::MADVISE, [address, size, MADV_DONTNEED]) };
}

/// Maps `size` bytes from `offset` on of the file whose start is mapped at `start`, over `address` or anywhere. That
/// takes neither a descriptor nor a path.
///
/// # Safety
/// As for [`File::map`](super::File::map).
pub unsafe fn map_more(start: usize, address: Option<usize>, offset: usize, size: usize) -> Result<usize> {
    // SAFETY: with an old size of zero the call makes a second mapping, of which the unwanted part goes again.
    unsafe {
        let whole = syscall(call::MREMAP, [start, 0, offset + size, MREMAP_MAYMOVE])?;
        unmap(whole, offset);
        let Some(address) = address else { return Ok(whole + offset) };
        syscall(call::MREMAP, [whole + offset, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address])
            .inspect_err(|_| unmap(whole + offset, size))
    }
}

/// Has the kernel add zero to a word of each page of a shared mapping, so that each gets its disk block. Where a store
/// would raise `SIGBUS`, this fails.
///
/// # Safety
/// The pages must be the runtime's, since a thread that waits on one of the words may be woken.
pub unsafe fn claim_blocks(address: usize, size: usize) -> Result<()> {
    for page in (address..address + size).step_by(SMALLEST_PAGE) {
        add_nothing(page).map_err(|_| Errno::NO_SPACE)?;
    }
    Ok(())
}

/// Replaces pages by private zeros, in one step for other threads.
///
/// # Safety
/// The pages must be the runtime's, and zeros must be valid there.
pub unsafe fn map_zeros_over(address: usize, size: usize) -> Result<()> {
    // SAFETY: the caller owns the pages.
    unsafe { map_unlocked(Some(address), size, PRIVATE_ZEROS, [usize::MAX, 0]) }.map(drop)
}

/// Gives back what [`map`] returned.
///
/// # Safety
/// Nothing may point into the pages.
pub unsafe fn unmap(address: usize, size: usize) {
    // SAFETY: the pages are unused. A failure only leaks them.
    let _ = unsafe { syscall(call::MUNMAP, [address, size]) };
}

/// Asks that forked children find zeros in the pages.
///
/// # Safety
/// The pages must be the runtime's, and zeros must be valid there.
pub unsafe fn wipe_on_fork(address: usize, size: usize) -> Result<()> {
    // SAFETY: the caller owns the pages.
    unsafe { syscall(call::MADVISE, [address, size, MADV_WIPEONFORK]) }.map(drop)
}

/// Whether `madvise` succeeds without looking, as it does under qemu-user. `page` is any mapped page.
pub fn advice_is_ignored(page: usize) -> bool {
    const NO_SUCH_ADVICE: usize = 0x7eed;
    // SAFETY: advice that does not exist does nothing.
    unsafe { syscall(call::MADVISE, [page, 1, NO_SUCH_ADVICE]) }.is_ok()
}

/// Keeps a touch of a mapped file from bringing in the pages around it.
pub fn avoid_read_ahead(address: usize, size: usize) {
    // SAFETY: the advice changes no contents.
    let _ = unsafe { syscall(call::MADVISE, [address, size, MADV_RANDOM]) };
}

/// Has the kernel map in the pages from `start` up to `end` now, if it can, so that no fault does later.
pub fn populate(start: usize, end: usize, page_size: usize) {
    let start = start & !(page_size - 1);
    // SAFETY: the advice changes no contents.
    let _ = unsafe { syscall(call::MADVISE, [start, end - start, MADV_POPULATE_READ]) };
}

/// Has the kernel compare the aligned 32 bits at `address` with `value`, which is safe wherever that is.
fn compare(address: usize, value: u32) -> Result<usize> {
    let no_wait = [0usize; 2];
    // SAFETY: the call only reads, and fails on a bad address.
    unsafe { syscall(call::FUTEX, [address & !3, FUTEX_WAIT_PRIVATE, value as usize, no_wait.as_ptr() as usize]) }
}

/// Stores a word that the loader may have made read-only, and leaves its page as it was.
///
/// # Safety
/// The word must be data that the caller may change.
pub unsafe fn overwrite(address: usize, value: usize) {
    const READ: usize = 1;
    const READ_AND_WRITE: usize = 3;
    const LARGEST_PAGE: usize = 1 << 16;
    // SAFETY: the caller vouches for the word, and its page stays readable.
    unsafe {
        if add_nothing(address & !3).is_ok() {
            return (address as *mut usize).write_unaligned(value);
        }
        let protect = |start, access| syscall(call::MPROTECT, [start, address + size_of::<usize>() - start, access]);
        // The kernel refuses a start that is not that of one of its pages.
        let mut starts = (SMALLEST_PAGE.ilog2()..=LARGEST_PAGE.ilog2()).map(|bits| address >> bits << bits);
        if let Some(start) = starts.find(|&start| protect(start, READ_AND_WRITE).is_ok()) {
            (address as *mut usize).write_unaligned(value);
            let _ = protect(start, READ);
        }
    }
}

/// Has the kernel write to the 32 bits at `address`, without changing them.
fn add_nothing(address: usize) -> Result<usize> {
    const FUTEX_WAKE_OP_PRIVATE: usize = 128 | 5;
    const ADD_ZERO: usize = 1 << 28;
    // SAFETY: the word keeps its value.
    unsafe { syscall(call::FUTEX, [address, FUTEX_WAKE_OP_PRIVATE, 0, 0, address, ADD_ZERO]) }
}

pub fn is_readable(address: usize) -> bool {
    [0, 1].into_iter().any(|value| compare(address, 0x7eed_0000 + value) == Err(Errno::TRY_AGAIN))
}

/// False only if `address` is unmapped or holds another value.
pub fn may_hold(address: usize, value: u32) -> bool {
    !matches!(compare(address, value), Err(Errno::TRY_AGAIN | Errno::BAD_ADDRESS))
}
