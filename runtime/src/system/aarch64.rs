//! Linux on AArch64: system calls and the thread pointer (`tpidr_el0`).

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

// The one counter that is always open, `cntvct_el0`, ticks too seldom to time a path.
pub use super::plain::*;
use super::{Errno, Result};

/// System call numbers.
pub mod call {
    pub const GETCWD: usize = 17;
    pub const FCNTL: usize = 25;
    pub const IOCTL: usize = 29;
    pub const MKDIRAT: usize = 34;
    pub const UNLINKAT: usize = 35;
    pub const LINKAT: usize = 37;
    pub const RENAMEAT: usize = 38;
    pub const FSTATFS: usize = 44;
    pub const FTRUNCATE: usize = 46;
    pub const FALLOCATE: usize = 47;
    pub const FACCESSAT: usize = 48;
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const LSEEK: usize = 62;
    pub const READ: usize = 63;
    pub const WRITE: usize = 64;
    pub const PREAD: usize = 67;
    pub const PWRITE: usize = 68;
    pub const READLINKAT: usize = 78;
    pub const EXIT: usize = 93;
    pub const UNSHARE: usize = 97;
    pub const FUTEX: usize = 98;
    pub const CLOCK_GETTIME: usize = 113;
    pub const SCHED_YIELD: usize = 124;
    pub const TGKILL: usize = 131;
    pub const RT_SIGPROCMASK: usize = 135;
    pub const RT_SIGTIMEDWAIT: usize = 137;
    pub const GETRUSAGE: usize = 165;
    pub const GETPID: usize = 172;
    pub const GETEUID: usize = 175;
    pub const GETTID: usize = 178;
    pub const MUNMAP: usize = 215;
    pub const MREMAP: usize = 216;
    pub const CLONE: usize = 220;
    pub const MMAP: usize = 222;
    pub const MPROTECT: usize = 226;
    pub const MUNLOCK: usize = 229;
    pub const MADVISE: usize = 233;
    pub const PERF_EVENT_OPEN: usize = 241;
    pub const PRLIMIT: usize = 261;
    pub const STATX: usize = 291;
    pub const CLOSE_RANGE: usize = 436;
}

/// The constants that differ between Linux's architectures.
pub mod abi {
    pub const O_CREAT: usize = 0o100;
    pub const O_EXCL: usize = 0o200;
    pub const O_NOCTTY: usize = 0o400;
    pub const O_NONBLOCK: usize = 0o4000;
    pub const O_NOFOLLOW: usize = 0o100000;
    pub const O_CLOEXEC: usize = 0o2000000;
    pub const MAP_ANONYMOUS: usize = 0x20;
    pub const MAP_NORESERVE: usize = 0x4000;
    pub const RLIMIT_AS: usize = 9;
    pub const RLIMIT_NOFILE: usize = 7;
    pub const IOC_READ: usize = 1 << 31;
    pub const SIG_SETMASK: usize = 2;
    pub const SIGXFSZ: usize = 25;
    pub const SIGNAL_SET_WORDS: usize = 1;
    pub const ENAMETOOLONG: u32 = 36;
    pub const O_TMPFILE: usize = 0o20040000;
    /// The address and the offset of a shared mapping have to agree modulo this, or caches would not.
    pub const SHARED_ALIGNMENT: usize = 4096;
    /// Whether child slots are [packed](crate::interface::PACKED_SHIFT).
    pub const PACKS_SLOTS: bool = false;
    /// The word of a `struct statfs` that holds `f_bavail`.
    pub const AVAILABLE_BLOCKS: usize = 4;
    pub const EDQUOT: u32 = 122;
}

/// The distances from the thread pointer at which a C library may keep the thread's id. Its descriptor of the thread
/// ends where the control block starts, and has a new size in most releases.
pub fn thread_id_offsets() -> impl Iterator<Item = isize> {
    (1..=1024).map(|index| -4 * index)
}

/// Whether the processor has scalable vectors. The kernel answers for the register, which takes no system call.
fn has_scalable_vectors() -> bool {
    const UNKNOWN: u8 = 0;
    const MISSING: u8 = 1;
    const PRESENT: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        let features: u64;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, id_aa64pfr0_el1", out(reg) features, options(nostack, nomem, preserves_flags)) };
        ANSWER.store(if features >> 32 & 15 == 0 { MISSING } else { PRESENT }, Relaxed);
    }
    ANSWER.load(Relaxed) == PRESENT
}

/// Makes the system call in `x8`. If `x9` is not zero, a thread that this starts calls it with `x10`, and exits.
///
/// A system call wipes the predicates and all but 128 bits of each vector, where a probe may have interrupted code that
/// needs them. So they wait on the stack if `x11` is not zero.
#[unsafe(naked)]
unsafe extern "C" fn enter_kernel() {
    naked_asm!(
        ".arch_extension sve",
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "cbz x11, 2f",
        // The first three vectors' worth is for the predicates.
        "addvl sp, sp, #-32",
        "addvl sp, sp, #-3",
        ".irp number, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str z\\number, [sp, #\\number + 3, mul vl]",
        ".endr",
        ".irp number, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "str p\\number, [sp, #\\number, mul vl]",
        ".endr",
        "rdffr p0.b",
        "str p0, [sp, #16, mul vl]",
        "2:",
        "svc #0",
        "cbnz x0, 3f",
        "cbnz x9, 5f",
        "3:",
        "cbz x11, 4f",
        "ldr p0, [sp, #16, mul vl]",
        "wrffr p0.b",
        ".irp number, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "ldr p\\number, [sp, #\\number, mul vl]",
        ".endr",
        ".irp number, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr z\\number, [sp, #\\number + 3, mul vl]",
        ".endr",
        "mov sp, x29",
        "4:",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        "5:",
        ".cfi_undefined x30",
        "mov x0, x10",
        "blr x9",
        "mov x8, #{exit}",
        "mov x0, #0",
        "svc #0",
        ".cfi_endproc",
        exit = const call::EXIT,
    )
}

/// # Safety
/// As for [`syscall`], and for [`spawn`] if there is a `function`.
#[inline(always)]
unsafe fn ask_kernel(number: usize, arguments: [usize; 6], [function, argument]: [usize; 2]) -> Result<usize> {
    let keeps_vectors = usize::from(has_scalable_vectors());
    let result: isize;
    // SAFETY: it changes only these registers, and the caller answers for memory.
    unsafe {
        asm!(
            "bl {enter_kernel}",
            enter_kernel = sym enter_kernel,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3], in("x4") arguments[4],
            in("x5") arguments[5], in("x8") number, in("x9") function, in("x10") argument, in("x11") keeps_vectors,
            out("x30") _,
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as u32)) } else { Ok(result as usize) }
}

/// Makes a system call.
///
/// # Safety
/// Whatever the call reads, writes or maps over must be the caller's to use so.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    // SAFETY: the caller answers for memory.
    unsafe { ask_kernel(number, core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0)), [0; 2]) }
}

/// The arguments of `pread` and `pwrite`, whose offset has 64 bits on every target.
pub fn transfer_arguments(descriptor: usize, buffer: usize, length: usize, offset: usize) -> [usize; 4] {
    [descriptor, buffer, length, offset]
}

/// The arguments of `fallocate`, whose offset and length have 64 bits on every target.
pub fn fallocate_arguments(descriptor: usize, offset: usize, length: usize) -> [usize; 4] {
    [descriptor, 0, offset, length]
}

/// Starts a thread that calls `function` with `argument` on the stack that ends at `top`, and exits. The kernel clears
/// the word at `exited` then.
///
/// # Safety
/// `flags` must share the memory, and the stack and the word must last as long as the thread.
pub unsafe fn spawn(flags: usize, top: usize, exited: usize, function: usize, argument: usize) -> Result<()> {
    // SAFETY: the child never leaves that code but to `function`.
    unsafe { ask_kernel(call::CLONE, [flags, top, 0, 0, exited, 0], [function, argument]) }.map(drop)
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
/// None is at stake on this machine.
pub unsafe fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads the register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}
