//! What the runtime asks of Linux. What of that depends on the machine is in one file per architecture.

mod descriptors;
mod file;
mod loader;
mod lock;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(any(target_arch = "mips", target_arch = "mips64"), path = "mips.rs")]
#[cfg_attr(any(target_arch = "sparc", target_arch = "sparc64"), path = "sparc.rs")]
mod machine;
mod memory;
pub mod perf;
#[cfg(not(target_arch = "x86_64"))]
mod plain;
mod standard_error;
pub mod usage;

use core::ffi::CStr;

pub use descriptors::Helper;
pub use file::{File, FileSystem, Status};
pub use loader::{
    Program, checked_string, initial_stack, initial_stack_from_kernel, name_of_library, read_whole, status_field,
};
pub use lock::Lock;
pub use machine::abi::{PACKS_SLOTS, SHARED_ALIGNMENT};
pub use machine::{HAS_COUNTERS, measure_as_probe, ticks};
use machine::{abi, call, syscall};
pub use machine::{checked_thread_pointer, read_segment, set_segment, set_thread_pointer, thread_pointer};
pub use memory::*;
pub use standard_error::StandardError;

/// An argument of two words starts at an even one, as under o32.
pub const ALIGNS_PAIRS: bool = cfg!(target_arch = "mips");

const RLIMIT_FSIZE: usize = 1;
const AT_FDCWD: usize = -100isize as usize;

/// Why a system call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u32);

pub type Result<T> = core::result::Result<T, Errno>;

impl Errno {
    pub const NOT_PERMITTED: Self = Self(1);
    pub const NOT_FOUND: Self = Self(2);
    pub const NO_SUCH_PROCESS: Self = Self(3);
    pub const INPUT_OUTPUT: Self = Self(5);
    pub const NO_MORE_DATA: Self = Self(6);
    pub const BAD_DESCRIPTOR: Self = Self(9);
    pub const TRY_AGAIN: Self = Self(11);
    pub const NO_MEMORY: Self = Self(12);
    pub const ACCESS_DENIED: Self = Self(13);
    pub const BAD_ADDRESS: Self = Self(14);
    pub const EXISTS: Self = Self(17);
    pub const INVALID: Self = Self(22);
    pub const TOO_LARGE: Self = Self(27);
    pub const NO_SPACE: Self = Self(28);
    pub const BROKEN_PIPE: Self = Self(32);
    pub const NAME_TOO_LONG: Self = Self(abi::ENAMETOOLONG);
    pub const OVER_QUOTA: Self = Self(abi::EDQUOT);

    /// Whether a path fails in this way once the process has changed its user or its root.
    pub fn is_out_of_reach(self) -> bool {
        [Self::NOT_PERMITTED, Self::NOT_FOUND, Self::ACCESS_DENIED].contains(&self)
    }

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

/// How far from its thread `pointer` the C library keeps the `id` of the calling thread.
pub fn find_thread_id(pointer: usize, id: u32) -> Option<isize> {
    let mut checked_page = 0;
    for offset in machine::thread_id_offsets() {
        let address = pointer.wrapping_add_signed(offset) & !3;
        let page = address / SMALLEST_PAGE + 1;
        if core::mem::replace(&mut checked_page, page) != page && !is_readable(address) {
            break;
        }
        // SAFETY: the word can be read, and is in or beside the thread's own descriptor.
        if unsafe { (address as *const u32).read_volatile() } == id {
            return Some(offset);
        }
    }
    None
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

/// Whether the thread `id` of the process `pid` is certain to have ended.
pub fn has_ended(pid: u32, id: u32) -> bool {
    // SAFETY: signal 0 is not sent.
    (unsafe { syscall(call::TGKILL, [pid as usize, id as usize, 0]) }) == Err(Errno::NO_SUCH_PROCESS)
}

pub fn is_root() -> bool {
    // SAFETY: the call touches no memory.
    (unsafe { syscall(call::GETEUID, []) }) == Ok(0)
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
    unsafe { syscall(call::READLINKAT, [AT_FDCWD, path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()]) }
}

pub fn may_execute(path: &CStr) -> bool {
    const X_OK: usize = 1;
    // SAFETY: the call only reads the path.
    unsafe { syscall(call::FACCESSAT, [AT_FDCWD, path.as_ptr() as usize, X_OK]) }.is_ok()
}

pub fn make_directory(path: &CStr, mode: usize) -> Result<()> {
    // SAFETY: the call only reads the path.
    unsafe { syscall(call::MKDIRAT, [AT_FDCWD, path.as_ptr() as usize, mode]) }.map(drop)
}

/// Removes an empty directory if it can.
pub fn remove_directory(path: &CStr) {
    const AT_REMOVEDIR: usize = 0x200;
    // SAFETY: the call only reads the path.
    let _ = unsafe { syscall(call::UNLINKAT, [AT_FDCWD, path.as_ptr() as usize, AT_REMOVEDIR]) };
}

/// Gives the file that `from` leads to the further name `to`, if that is free.
pub fn link(from: &CStr, to: &CStr) -> Result<()> {
    const AT_SYMLINK_FOLLOW: usize = 0x400;
    let arguments = [AT_FDCWD, from.as_ptr() as usize, AT_FDCWD, to.as_ptr() as usize, AT_SYMLINK_FOLLOW];
    // SAFETY: the call only reads the paths.
    unsafe { syscall(call::LINKAT, arguments) }.map(drop)
}

pub fn rename(from: &CStr, to: &CStr) -> Result<()> {
    // SAFETY: the call only reads the paths.
    unsafe { syscall(call::RENAMEAT, [AT_FDCWD, from.as_ptr() as usize, AT_FDCWD, to.as_ptr() as usize]) }.map(drop)
}

/// Removes a file if it can.
pub fn remove(path: &CStr) {
    // SAFETY: the call only reads the path.
    let _ = unsafe { syscall(call::UNLINKAT, [AT_FDCWD, path.as_ptr() as usize, 0]) };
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

/// # Safety
/// The call must be sound with these `arguments`.
pub unsafe fn any_call(number: usize, arguments: [usize; 6]) -> Result<usize> {
    // SAFETY: the caller vouches for it.
    unsafe { syscall(number, arguments) }
}
