//! Linux on x86-64: system calls, the thread pointer (`%fs`), and the spare segment (`%gs`).

use core::arch::asm;

use super::{Errno, Result};

/// System call numbers.
pub mod call {
    pub const OPENAT: usize = 257;
    pub const CLOSE: usize = 3;
    pub const WRITE: usize = 1;
    pub const LSEEK: usize = 8;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const PREAD: usize = 17;
    pub const PWRITE: usize = 18;
    pub const SCHED_YIELD: usize = 24;
    pub const MADVISE: usize = 28;
    pub const GETPID: usize = 39;
    pub const GETCWD: usize = 79;
    pub const RENAMEAT: usize = 264;
    pub const FACCESSAT: usize = 269;
    pub const MKDIRAT: usize = 258;
    pub const UNLINKAT: usize = 263;
    pub const READLINKAT: usize = 267;
    pub const RT_SIGTIMEDWAIT: usize = 128;
    pub const ARCH_PRCTL: usize = 158;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
    pub const CLOCK_GETTIME: usize = 228;
    pub const FALLOCATE: usize = 285;
    pub const PRLIMIT: usize = 302;
    pub const READ: usize = 0;
    pub const IOCTL: usize = 16;
    pub const FCNTL: usize = 72;
    pub const GETRUSAGE: usize = 98;
    pub const PERF_EVENT_OPEN: usize = 298;
    pub const STATX: usize = 332;
    pub const TGKILL: usize = 234;
    pub const GETEUID: usize = 107;
    pub const MREMAP: usize = 25;
    pub const MUNLOCK: usize = 150;
    pub const LINKAT: usize = 265;
    pub const FTRUNCATE: usize = 77;
    pub const FSTATFS: usize = 138;
    pub const UNSHARE: usize = 272;
    pub const CLOSE_RANGE: usize = 436;
    pub const CLONE: usize = 56;
    pub const EXIT: usize = 60;
}

/// The constants that differ between Linux's architectures.
pub mod abi {
    pub const O_CREAT: usize = 0o100;
    pub const O_EXCL: usize = 0o200;
    pub const O_NOCTTY: usize = 0o400;
    pub const O_NONBLOCK: usize = 0o4000;
    pub const O_NOFOLLOW: usize = 0o400000;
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
    pub const O_TMPFILE: usize = 0o20200000;
    /// The address and the offset of a shared mapping have to agree modulo this, or caches would not.
    pub const SHARED_ALIGNMENT: usize = 4096;
    /// Whether child slots are [packed](crate::interface::PACKED_SHIFT).
    pub const PACKS_SLOTS: bool = true;
    /// The word of a `struct statfs` that holds `f_bavail`.
    pub const AVAILABLE_BLOCKS: usize = 4;
    pub const EDQUOT: u32 = 122;
}

const ARCH_SET_GS: usize = 0x1001;
const ARCH_SET_FS: usize = 0x1002;
const ARCH_GET_FS: usize = 0x1003;

/// The distances from the thread pointer at which a C library may keep the thread's id: musl's two, and glibc's.
pub fn thread_id_offsets() -> impl Iterator<Item = isize> {
    [0x30, 0x38, 0x2d0].into_iter()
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
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as u32)) } else { Ok(result as usize) }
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
    let result: isize;
    // SAFETY: the child never leaves this code but to `function`.
    unsafe {
        asm!(
            "syscall",
            "test eax, eax",
            "jnz 2f",
            "mov rdi, r13",
            "call r12",
            "mov eax, {exit}",
            "xor edi, edi",
            "syscall",
            "2:",
            exit = const call::EXIT,
            inlateout("rax") call::CLONE => result,
            in("rdi") flags, in("rsi") top, in("rdx") 0, in("r10") exited, in("r8") 0,
            in("r12") function, in("r13") argument,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if result < 0 { Err(Errno(-result as u32)) } else { Ok(()) }
}

/// The [`thread_pointer`] of a thread that may have none, or zero.
pub fn checked_thread_pointer() -> usize {
    let mut base = 0usize;
    // SAFETY: the call writes one word, to `base`.
    let _ = unsafe { syscall(call::ARCH_PRCTL, [ARCH_GET_FS, &raw mut base as usize]) };
    // SAFETY: the word can be read.
    if base != 0 && super::is_readable(base) { unsafe { thread_pointer() } } else { 0 }
}

/// Gives a thread that has no usable thread pointer the zeros at `block` for one.
///
/// # Safety
/// The block must be the thread's for good.
pub unsafe fn set_thread_pointer(block: usize) -> Result<()> {
    // SAFETY: the caller vouches for the block, and the thread could not have used what it had.
    unsafe {
        (block as *mut usize).write(block);
        syscall(call::ARCH_PRCTL, [ARCH_SET_FS, block]).map(drop)
    }
}

/// The word by which probes tell threads apart.
///
/// # Safety
/// The thread must [have one](checked_thread_pointer).
pub unsafe fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI puts the thread pointer's own value at `%fs:0`.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// The word at `offset` in the spare segment.
///
/// # Safety
/// The segment must have been [set](set_segment), in this thread or in the one that made it.
pub unsafe fn read_segment(offset: usize) -> usize {
    let word;
    // SAFETY: the caller vouches for the segment.
    unsafe { asm!("mov {}, gs:[{}]", lateout(reg) word, in(reg) offset, options(nostack, readonly, preserves_flags)) };
    word
}

/// Makes the calling thread's spare segment start at `address`.
pub fn set_segment(address: usize) {
    // SAFETY: the call touches no memory, and the rewriter has seen that the program leaves `%gs` alone.
    let _ = unsafe { syscall(call::ARCH_PRCTL, [ARCH_SET_GS, address]) };
}

/// Whether programs can read the processor's counters themselves.
pub const HAS_COUNTERS: bool = true;

/// The time-stamp counter, which ticks at a constant rate.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: it only reads the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The performance counter with this number.
///
/// # Safety
/// The kernel must have allowed it.
pub unsafe fn read_counter(number: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: the caller vouches for the counter.
    unsafe { asm!("rdpmc", in("ecx") number, out("eax") low, out("edx") high, options(nostack, nomem)) };
    u64::from(high) << 32 | u64::from(low)
}

/// Calls the service that measures as a probe does, through its trampoline.
pub fn measure_as_probe(_measure: extern "C" fn(usize, usize) -> usize, a: usize, b: usize) {
    // SAFETY: the trampoline keeps every register, and pops one of the two words.
    unsafe { asm!("push {0}", "push {1}", "call eelrs_measure", "pop {0}", inout(reg) a => _, in(reg) b) };
}
