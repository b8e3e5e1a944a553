//! Linux on SPARC: system calls and the thread pointer (`%g7`).

#[cfg(not(any(target_arch = "sparc64", eelrs_v8plus)))]
#[path = "sparc/atomics.rs"]
mod atomics;

use core::arch::asm;

pub use super::plain::*;
use super::{Errno, Result};

/// System call numbers.
pub mod call {
    pub const WRITE: usize = 4;
    pub const OPENAT: usize = 284;
    pub const CLOSE: usize = 6;
    pub const UNLINKAT: usize = 290;
    pub const LSEEK: usize = 19;
    pub const GETPID: usize = 20;
    pub const READLINKAT: usize = 294;
    pub const PREAD: usize = 67;
    pub const PWRITE: usize = 68;
    pub const MMAP: usize = 71;
    pub const MPROTECT: usize = 74;
    pub const MUNMAP: usize = 73;
    pub const MADVISE: usize = 75;
    pub const RT_SIGPROCMASK: usize = 103;
    pub const RT_SIGTIMEDWAIT: usize = 105;
    pub const GETCWD: usize = 119;
    pub const RENAMEAT: usize = 291;
    pub const FACCESSAT: usize = 296;
    pub const MKDIRAT: usize = 285;
    pub const FUTEX: usize = 142;
    pub const GETTID: usize = 143;
    pub const SCHED_YIELD: usize = 245;
    pub const CLOCK_GETTIME: usize = 257;
    pub const FALLOCATE: usize = 314;
    pub const PRLIMIT: usize = 331;
    pub const READ: usize = 3;
    pub const IOCTL: usize = 54;
    pub const FCNTL: usize = 92;
    pub const GETRUSAGE: usize = 117;
    pub const PERF_EVENT_OPEN: usize = 327;
    pub const STATX: usize = 360;
    pub const TGKILL: usize = 211;
    pub const GETEUID: usize = 49;
    pub const MREMAP: usize = 250;
    pub const MUNLOCK: usize = 238;
    pub const LINKAT: usize = 292;
    pub const FTRUNCATE: usize = 130;
    pub const FSTATFS: usize = 158;
    pub const UNSHARE: usize = 299;
    pub const CLOSE_RANGE: usize = 436;
    pub const CLONE: usize = 217;
    pub const EXIT: usize = 1;
}

/// The constants that differ between Linux's architectures.
pub mod abi {
    pub const O_CREAT: usize = 0x200;
    pub const O_EXCL: usize = 0x800;
    pub const O_NONBLOCK: usize = 0x4000;
    pub const O_NOCTTY: usize = 0x8000;
    pub const O_NOFOLLOW: usize = 0x2_0000;
    pub const O_CLOEXEC: usize = 0x40_0000;
    pub const MAP_ANONYMOUS: usize = 0x20;
    pub const MAP_NORESERVE: usize = 0x40;
    pub const RLIMIT_AS: usize = 9;
    pub const RLIMIT_NOFILE: usize = 6;
    pub const IOC_READ: usize = 1 << 30;
    pub const SIG_SETMASK: usize = 4;
    pub const SIGXFSZ: usize = 25;
    pub const SIGNAL_SET_WORDS: usize = 8 / super::WORD;
    pub const ENAMETOOLONG: u32 = 63;
    pub const O_TMPFILE: usize = 0x201_0000;
    /// The address and the offset of a shared mapping have to agree modulo this, or caches would not.
    pub const SHARED_ALIGNMENT: usize = 0x4000;
    /// Whether child slots are [packed](crate::interface::PACKED_SHIFT).
    pub const PACKS_SLOTS: bool = false;
    /// The word of a `struct statfs` that holds `f_bavail`.
    pub const AVAILABLE_BLOCKS: usize = 4;
    pub const EDQUOT: u32 = 69;
}

const WORD: usize = size_of::<usize>();
const IS_WIDE: bool = WORD == 8;

/// The distance from the thread pointer at which glibc keeps the thread's id.
pub fn thread_id_offsets() -> impl Iterator<Item = isize> {
    core::iter::once(26 * WORD as isize)
}

/// Makes a system call.
///
/// # Safety
/// Whatever the call reads, writes or maps over must be the caller's to use so.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the kernel changes only these registers, and the caller answers for memory.
    unsafe {
        asm!(
            // LLVM keeps `%g1` for itself between instructions, but puts nothing there across one.
            "mov {number}, %g1",
            "ta {trap}",
            // The carry flag tells of an error.
            ".if {is_wide}; bcs,a %xcc, 2f; .else; bcs,a 2f; .endif",
            " sub %g0, %o0, %o0",
            "2:",
            number = in(reg) number,
            is_wide = const IS_WIDE as u8,
            trap = const if IS_WIDE { 0x6d } else { 0x10 },
            inlateout("o0") argument(0) => result,
            inlateout("o1") argument(1) => _,
            in("o2") argument(2), in("o3") argument(3), in("o4") argument(4), in("o5") argument(5),
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as u32)) } else { Ok(result as usize) }
}

/// The arguments of `pread` and `pwrite`, whose offset has 64 bits on every target.
pub fn transfer_arguments(descriptor: usize, buffer: usize, length: usize, offset: usize) -> [usize; 5] {
    if IS_WIDE { [descriptor, buffer, length, offset, 0] } else { [descriptor, buffer, length, 0, offset] }
}

/// The arguments of `fallocate`, whose offset and length have 64 bits on every target.
pub fn fallocate_arguments(descriptor: usize, offset: usize, length: usize) -> [usize; 6] {
    if IS_WIDE { [descriptor, 0, offset, length, 0, 0] } else { [descriptor, 0, 0, offset, 0, length] }
}

/// Starts a thread that calls `function` with `argument` on the stack that ends at `top`, and exits. The kernel clears
/// the word at `exited` then.
///
/// # Safety
/// `flags` must share the memory, and the stack and the word must last as long as the thread.
pub unsafe fn spawn(flags: usize, top: usize, exited: usize, function: usize, argument: usize) -> Result<()> {
    const FRAME: usize = 192 + if IS_WIDE { 2047 } else { 0 };
    let result: isize;
    // SAFETY: the child never leaves this code but to `function`.
    unsafe {
        asm!(
            "mov {clone}, %g1",
            "ta {trap}",
            ".if {is_wide}; bcs,a %xcc, 2f; .else; bcs,a 2f; .endif",
            " sub %g0, %o0, %o0",
            // The second result tells the child.
            "tst %o1",
            "be 2f",
            " nop",
            "jmpl %g2, %o7",
            " mov %g3, %o0",
            "mov {exit}, %g1",
            "mov 0, %o0",
            "ta {trap}",
            "2:",
            clone = const call::CLONE,
            exit = const call::EXIT,
            is_wide = const IS_WIDE as u8,
            trap = const if IS_WIDE { 0x6d } else { 0x10 },
            inlateout("o0") flags => result,
            inlateout("o1") top - FRAME => _,
            in("o2") 0, in("o3") 0, in("o4") exited, in("g2") function, in("g3") argument,
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as u32)) } else { Ok(()) }
}

/// The [`thread_pointer`] of a thread that may have none, or zero.
pub fn checked_thread_pointer() -> usize {
    // SAFETY: on this machine it can always be read.
    let pointer = unsafe { thread_pointer() };
    if pointer != 0 && super::is_readable(pointer) { pointer } else { 0 }
}

/// The word by which probes tell threads apart.
///
/// # Safety
/// None is needed on this machine.
pub unsafe fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov %g7, {}", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer
}
