//! What the runtime asks of Linux. What of that depends on the machine is in one file per architecture.

mod file;
mod loader;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(any(target_arch = "mips", target_arch = "mips64"), path = "mips.rs")]
#[cfg_attr(any(target_arch = "sparc", target_arch = "sparc64"), path = "sparc.rs")]
mod machine;
pub mod perf;
pub mod usage;

use core::ffi::CStr;

pub use file::File;
pub use loader::{initial_stack, path_of, status_field};
pub use machine::{ADDRESS_SPACE_END, HAS_COUNTERS, measure_as_probe, ticks};
use machine::{abi, call, syscall};
pub use machine::{has_thread_pointer, read_shard, set_shard_base, thread_pointer};

const PROT_READ_WRITE: usize = 3;
const MAP_SHARED: usize = 1;
const MAP_PRIVATE: usize = 2;
const MAP_FIXED: usize = 0x10;
const PRIVATE_ZEROS: usize = MAP_PRIVATE | abi::MAP_ANONYMOUS | abi::MAP_NORESERVE;
const MADV_NOHUGEPAGE: usize = 15;
const MADV_WIPEONFORK: usize = 18;
const MADV_POPULATE_READ: usize = 22;
const FUTEX_WAIT_PRIVATE: usize = 128;
/// No page is smaller.
const SMALLEST_PAGE: usize = 4096;
const RLIMIT_FSIZE: usize = 1;
const SIGPIPE: usize = 13;

/// Why a system call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u32);

pub type Result<T> = core::result::Result<T, Errno>;

impl Errno {
    pub const NOT_FOUND: Self = Self(2);
    pub const INPUT_OUTPUT: Self = Self(5);
    pub const NO_MORE_DATA: Self = Self(6);
    pub const BAD_DESCRIPTOR: Self = Self(9);
    pub const TRY_AGAIN: Self = Self(11);
    pub const NO_MEMORY: Self = Self(12);
    pub const BAD_ADDRESS: Self = Self(14);
    pub const EXISTS: Self = Self(17);
    pub const TOO_LARGE: Self = Self(27);
    pub const NO_SPACE: Self = Self(28);
    pub const BROKEN_PIPE: Self = Self(32);
    pub const NAME_TOO_LONG: Self = Self(abi::ENAMETOOLONG);
    pub const OVER_QUOTA: Self = Self(abi::EDQUOT);

    /// Words for the errors that users are likely to meet.
    pub fn describe(self) -> Option<&'static [u8]> {
        // Text of fixed width, where references would need relocations.
        const fn padded(text: &str) -> [u8; 32] {
            let mut bytes = [b' '; 32];
            bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
            bytes
        }
        static WORDS: [(u32, [u8; 32]); 13] = [
            (1, padded("operation not permitted")),
            (2, padded("no such file or directory")),
            (5, padded("input/output error")),
            (12, padded("out of memory")),
            (13, padded("permission denied")),
            (19, padded("the file system cannot map files")),
            (20, padded("not a directory")),
            (24, padded("too many open files")),
            (27, padded("file size limit exceeded")),
            (28, padded("no space left on device")),
            (30, padded("read-only file system")),
            (abi::ENAMETOOLONG, padded("file name too long")),
            (abi::EDQUOT, padded("disk quota exceeded")),
        ];
        WORDS.iter().find(|(number, _)| *number == self.0).map(|(_, words)| words.trim_ascii_end())
    }
}

/// Maps zeros, at `hint` if that is not zero and the place is free.
pub fn map(hint: usize, size: usize) -> Result<usize> {
    // SAFETY: without `MAP_FIXED` nothing is replaced.
    unsafe { syscall(call::MMAP, [hint, size, PROT_READ_WRITE, PRIVATE_ZEROS, usize::MAX, 0]) }
}

/// Replaces pages by private zeros, in one step for other threads.
///
/// # Safety
/// The pages must be the runtime's, and zeros must be valid there.
pub unsafe fn map_zeros_over(address: usize, size: usize) -> Result<()> {
    // SAFETY: the caller owns the pages.
    unsafe { syscall(call::MMAP, [address, size, PROT_READ_WRITE, PRIVATE_ZEROS | MAP_FIXED, usize::MAX, 0]) }.map(drop)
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

/// Keeps a sparsely used mapping from costing a huge page per touch.
pub fn avoid_huge_pages(address: usize, size: usize) {
    // SAFETY: the advice changes no contents.
    let _ = unsafe { syscall(call::MADVISE, [address, size, MADV_NOHUGEPAGE]) };
}

/// Has the kernel map in the pages from `start` up to `end` now, if it can, so that no fault does later.
pub fn populate(start: usize, end: usize) {
    let start = start - start % SMALLEST_PAGE;
    // SAFETY: the advice changes no contents.
    let _ = unsafe { syscall(call::MADVISE, [start, end - start, MADV_POPULATE_READ]) };
}

/// Sets the low bit of a byte of `resident` for each page from `address` on that is in memory.
///
/// # Safety
/// `page_size` must be the kernel's.
pub unsafe fn find_resident_pages(address: usize, page_size: usize, resident: &mut [u8]) -> Result<()> {
    // SAFETY: the call writes a byte per page.
    unsafe { syscall(call::MINCORE, [address, resident.len() * page_size, resident.as_mut_ptr() as usize]) }.map(drop)
}

/// Has the kernel compare the aligned 32 bits at `address` with `value`, which is safe wherever that is.
fn compare(address: usize, value: u32) -> Result<usize> {
    let no_wait = [0usize; 2];
    // SAFETY: the call only reads, and fails on a bad address.
    unsafe { syscall(call::FUTEX, [address & !3, FUTEX_WAIT_PRIVATE, value as usize, no_wait.as_ptr() as usize]) }
}

pub fn is_readable(address: usize) -> bool {
    [0, 1].into_iter().any(|value| compare(address, 0x7eed_0000 + value) == Err(Errno::TRY_AGAIN))
}

/// False only if `address` is unmapped or holds another value.
pub fn may_hold(address: usize, value: u32) -> bool {
    !matches!(compare(address, value), Err(Errno::TRY_AGAIN | Errno::BAD_ADDRESS))
}

/// Where the C library keeps the `id` of the calling thread, whose thread pointer is `pointer`. Each library has it at
/// its own distance from that.
pub fn find_thread_id(pointer: usize, id: u32) -> Option<usize> {
    const REACH: isize = 512;
    let (start, step) = abi::THREAD_DESCRIPTOR;
    let mut checked_page = 0;
    let words = (0..REACH).map(|index| (pointer & !3).wrapping_add_signed(start + index * step));
    let mut readable = words.take_while(|&address| {
        let page = address / SMALLEST_PAGE + 1;
        core::mem::replace(&mut checked_page, page) == page || is_readable(address)
    });
    // SAFETY: the word can be read, and is in or beside the thread's own descriptor.
    readable.find(|&address| unsafe { (address as *const u32).read_volatile() } == id)
}

fn limit(resource: usize) -> usize {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the call writes two 64-bit numbers.
    let _ = unsafe { syscall(call::PRLIMIT, [0, resource, 0, &raw mut limits as usize]) };
    usize::try_from(limits[0]).unwrap_or(usize::MAX)
}

pub fn address_space_limit() -> usize {
    limit(abi::RLIMIT_AS)
}

pub fn process_id() -> u32 {
    // SAFETY: the call touches no memory.
    unsafe { syscall(call::GETPID, []) }.unwrap_or(1) as u32
}

pub fn thread_id() -> u32 {
    // SAFETY: the call touches no memory.
    unsafe { syscall(call::GETTID, []) }.unwrap_or(1) as u32
}

pub fn yield_processor() {
    // SAFETY: the call touches no memory.
    let _ = unsafe { syscall(call::SCHED_YIELD, []) };
}

/// The time of day as one number, of seconds and nanoseconds.
pub fn timestamp() -> u64 {
    let mut time = [0usize; 2];
    // SAFETY: the call writes two words.
    let _ = unsafe { syscall(call::CLOCK_GETTIME, [0, &raw mut time as usize]) };
    (time[0] as u64) << 30 | time[1] as u64
}

/// Returns the length of the path, without its terminator.
pub fn current_directory(buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: the call writes within the buffer.
    unsafe { syscall(call::GETCWD, [buffer.as_mut_ptr() as usize, buffer.len()]) }.map(|size| size.saturating_sub(1))
}

pub fn read_link(path: &CStr, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: the call reads the path and writes within the buffer.
    unsafe { syscall(call::READLINK, [path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()]) }
}

pub fn make_directory(path: &CStr) -> Result<()> {
    // SAFETY: the call only reads the path.
    unsafe { syscall(call::MKDIR, [path.as_ptr() as usize, 0o777]) }.map(drop)
}

pub fn rename(from: &CStr, to: &CStr) -> Result<()> {
    // SAFETY: the call only reads the paths.
    unsafe { syscall(call::RENAME, [from.as_ptr() as usize, to.as_ptr() as usize]) }.map(drop)
}

/// Removes a file if it can.
pub fn remove(path: &CStr) {
    // SAFETY: the call only reads the path.
    let _ = unsafe { syscall(call::UNLINK, [path.as_ptr() as usize]) };
}

type SignalSet = [usize; abi::SIGNAL_SET_WORDS];

fn swap_signal_mask(mask: &SignalSet) -> SignalSet {
    let mut previous = [0; _];
    let arguments = [abi::SIG_SETMASK, mask.as_ptr() as usize, &raw mut previous as usize, size_of::<SignalSet>()];
    // SAFETY: the call reads one set and writes another.
    let _ = unsafe { syscall(call::RT_SIGPROCMASK, arguments) };
    previous
}

/// Holds back the calling thread's signals while it lives.
pub struct BlockedSignals(SignalSet);

impl BlockedSignals {
    pub fn new() -> Self {
        Self(swap_signal_mask(&[usize::MAX; _]))
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        swap_signal_mask(&self.0);
    }
}

/// Returns how many of the `length` bytes at `address` were written.
pub fn write(descriptor: usize, address: usize, length: usize) -> Result<usize> {
    // SAFETY: the call only reads, and fails on a bad address.
    unsafe { syscall(call::WRITE, [descriptor, address, length]) }
}

/// Writes to standard error. Signals must be blocked: one that the write raises is taken back, or it would kill the
/// program.
pub fn write_standard_error(bytes: &[u8]) {
    let signal = match write(2, bytes.as_ptr() as usize, bytes.len()) {
        Err(Errno::BROKEN_PIPE) => SIGPIPE,
        Err(Errno::TOO_LARGE) => abi::SIGXFSZ,
        _ => return,
    };
    let mut signals: SignalSet = [0; _];
    signals[0] = 1 << (signal - 1);
    let no_wait = [0usize; 2];
    let arguments = [signals.as_ptr() as usize, 0, no_wait.as_ptr() as usize, size_of::<SignalSet>()];
    // SAFETY: the call only reads the set and the timeout.
    let _ = unsafe { syscall(call::RT_SIGTIMEDWAIT, arguments) };
}
