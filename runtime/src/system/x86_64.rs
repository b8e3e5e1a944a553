//! Linux on x86-64: system calls, the thread pointer (`%fs`), and the shard base (`%gs`).

use core::arch::asm;

use super::{Errno, Result};

/// System call numbers.
pub mod call {
    pub const OPEN: usize = 2;
    pub const CLOSE: usize = 3;
    pub const WRITE: usize = 1;
    pub const LSEEK: usize = 8;
    pub const MMAP: usize = 9;
    pub const MUNMAP: usize = 11;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const PREAD: usize = 17;
    pub const PWRITE: usize = 18;
    pub const SCHED_YIELD: usize = 24;
    pub const MINCORE: usize = 27;
    pub const MADVISE: usize = 28;
    pub const GETPID: usize = 39;
    pub const GETCWD: usize = 79;
    pub const RENAME: usize = 82;
    pub const MKDIR: usize = 83;
    pub const UNLINK: usize = 87;
    pub const READLINK: usize = 89;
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
    /// Where the C library's descriptor of a thread meets the thread pointer, and the step from word to word in it.
    pub const THREAD_DESCRIPTOR: (isize, isize) = (0, 4);
    pub const EDQUOT: u32 = 122;
}

/// The end of the address space in which the kernel places mappings and stacks.
pub const ADDRESS_SPACE_END: usize = 0x7fff_ffff_f000;

const ARCH_SET_GS: usize = 0x1001;
const ARCH_GET_FS: usize = 0x1003;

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

/// Whether [`thread_pointer`] can be read. A static program sets it up itself.
pub fn has_thread_pointer() -> bool {
    let mut base = 0usize;
    // SAFETY: the call writes one word, to `base`.
    unsafe { syscall(call::ARCH_PRCTL, [ARCH_GET_FS, &raw mut base as usize]) }.is_ok() && base != 0
}

/// The word by which probes tell threads apart.
///
/// # Safety
/// The thread must [have one](has_thread_pointer).
pub unsafe fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI puts the thread pointer's own value at `%fs:0`.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

/// Reads the word at `address` in the state area from the calling thread's shard.
///
/// # Safety
/// `address` must be in the state area, and the shard base zero or set by [`set_shard_base`].
pub unsafe fn read_shard(address: usize) -> usize {
    let word;
    // SAFETY: the base leads from the state area to a shard of the same size.
    unsafe { asm!("mov {}, gs:[{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags)) };
    word
}

/// Makes the calling thread's probes work on the shard at `distance` from the state area. The kernel refuses a
/// negative distance.
pub fn set_shard_base(distance: usize) -> Result<()> {
    // SAFETY: the call touches no memory, and a program with shards leaves `%gs` to the runtime.
    unsafe { syscall(call::ARCH_PRCTL, [ARCH_SET_GS, distance]) }.map(drop)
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
