//! Linux on MIPS, under o32 and n64: system calls and the thread pointer.

use core::arch::asm;

pub use super::plain::*;
use super::{Errno, Result};

const IS_O32: bool = usize::BITS == 32;

/// System call numbers.
pub mod call {
    const fn either(o32: usize, n64: usize) -> usize {
        if super::IS_O32 { o32 } else { n64 }
    }

    pub const OPENAT: usize = either(4288, 5247);
    pub const CLOSE: usize = either(4006, 5003);
    pub const WRITE: usize = either(4004, 5001);
    pub const LSEEK: usize = either(4019, 5008);
    pub const MMAP: usize = either(4090, 5009);
    pub const MPROTECT: usize = either(4125, 5010);
    pub const MUNMAP: usize = either(4091, 5011);
    pub const RT_SIGPROCMASK: usize = either(4195, 5014);
    pub const PREAD: usize = either(4200, 5016);
    pub const PWRITE: usize = either(4201, 5017);
    pub const SCHED_YIELD: usize = either(4162, 5023);
    pub const MADVISE: usize = either(4218, 5027);
    pub const GETPID: usize = either(4020, 5038);
    pub const GETCWD: usize = either(4203, 5077);
    pub const RENAMEAT: usize = either(4295, 5254);
    pub const FACCESSAT: usize = either(4300, 5259);
    pub const MKDIRAT: usize = either(4289, 5248);
    pub const UNLINKAT: usize = either(4294, 5253);
    pub const READLINKAT: usize = either(4298, 5257);
    pub const RT_SIGTIMEDWAIT: usize = either(4197, 5126);
    pub const GETTID: usize = either(4222, 5178);
    pub const FUTEX: usize = either(4238, 5194);
    pub const CLOCK_GETTIME: usize = either(4263, 5222);
    pub const FALLOCATE: usize = either(4320, 5279);
    pub const PRLIMIT: usize = either(4338, 5297);
    pub const READ: usize = either(4003, 5000);
    pub const IOCTL: usize = either(4054, 5015);
    pub const FCNTL: usize = either(4055, 5070);
    pub const GETRUSAGE: usize = either(4077, 5096);
    pub const PERF_EVENT_OPEN: usize = either(4333, 5292);
    pub const STATX: usize = either(4366, 5326);
    pub const TGKILL: usize = either(4266, 5225);
    pub const GETEUID: usize = either(4049, 5105);
    pub const MREMAP: usize = either(4167, 5024);
    pub const MUNLOCK: usize = either(4155, 5147);
    pub const LINKAT: usize = either(4296, 5255);
    pub const FTRUNCATE: usize = either(4093, 5075);
    pub const FSTATFS: usize = either(4100, 5135);
    pub const UNSHARE: usize = either(4303, 5262);
    pub const CLOSE_RANGE: usize = either(4436, 5436);
    pub const CLONE: usize = either(4120, 5055);
    pub const EXIT: usize = either(4001, 5058);
}

/// The constants that differ between Linux's architectures.
pub mod abi {
    pub const O_CREAT: usize = 0x100;
    pub const O_EXCL: usize = 0x400;
    pub const O_NOCTTY: usize = 0x800;
    pub const O_NONBLOCK: usize = 0x80;
    pub const O_NOFOLLOW: usize = 0x20000;
    pub const O_CLOEXEC: usize = 0x80000;
    pub const MAP_ANONYMOUS: usize = 0x800;
    pub const MAP_NORESERVE: usize = 0x400;
    pub const RLIMIT_AS: usize = 6;
    pub const RLIMIT_NOFILE: usize = 5;
    pub const IOC_READ: usize = 1 << 30;
    pub const SIG_SETMASK: usize = 3;
    pub const SIGXFSZ: usize = 31;
    pub const SIGNAL_SET_WORDS: usize = 128 / usize::BITS as usize;
    pub const ENAMETOOLONG: u32 = 78;
    pub const O_TMPFILE: usize = 0x41_0000;
    /// The address and the offset of a shared mapping have to agree modulo this, or caches would not.
    pub const SHARED_ALIGNMENT: usize = 0x4_0000;
    /// Whether child slots are [packed](crate::interface::PACKED_SHIFT).
    pub const PACKS_SLOTS: bool = false;
    /// The word of a `struct statfs` that holds `f_bavail`.
    pub const AVAILABLE_BLOCKS: usize = 7;
    pub const EDQUOT: u32 = 1133;
}

/// The thread pointer is this far beyond the end of the thread control block.
const THREAD_BIAS: usize = 0x7000;

/// The distances from the thread pointer at which a C library may keep the thread's id. Its descriptor of the thread
/// ends where the control block starts, and has a new size in most releases.
pub fn thread_id_offsets() -> impl Iterator<Item = isize> {
    (1..=512).map(|index| -(THREAD_BIAS as isize) - 4 * index)
}

/// Makes a system call.
///
/// # Safety
/// Whatever the call reads, writes or maps over must be the caller's to use so.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let (result, has_failed): (usize, usize);
    // SAFETY: the kernel changes only these registers, and the caller answers for memory. Compilers keep nothing in
    // `hi` and `lo` across assembly.
    unsafe {
        asm!(
            // Under o32 the fifth and sixth argument go on the stack.
            ".if {on_stack}",
            "addiu $sp, $sp, -32",
            "sw $8, 16($sp)",
            "sw $9, 20($sp)",
            "syscall",
            "addiu $sp, $sp, 32",
            ".else",
            "syscall",
            ".endif",
            on_stack = const (IS_O32 && N > 4) as u8,
            inlateout("$2") number => result,
            in("$4") argument(0), in("$5") argument(1), in("$6") argument(2),
            inlateout("$7") argument(3) => has_failed,
            inlateout("$8") argument(4) => _, inlateout("$9") argument(5) => _,
            lateout("$3") _, lateout("$10") _, lateout("$11") _, lateout("$12") _, lateout("$13") _,
            lateout("$14") _, lateout("$15") _, lateout("$24") _, lateout("$25") _,
        );
    }
    if has_failed == 0 { Ok(result) } else { Err(Errno(result as u32)) }
}

/// A 64-bit argument under o32, which takes an aligned pair of words.
fn pair(number: usize) -> [usize; 2] {
    if cfg!(target_endian = "big") { [0, number] } else { [number, 0] }
}

/// The arguments of `pread` and `pwrite`, whose offset has 64 bits on every target.
pub fn transfer_arguments(descriptor: usize, buffer: usize, length: usize, offset: usize) -> [usize; 6] {
    let [first, second] = pair(offset);
    if IS_O32 { [descriptor, buffer, length, 0, first, second] } else { [descriptor, buffer, length, offset, 0, 0] }
}

/// The arguments of `fallocate`, whose offset and length have 64 bits on every target.
pub fn fallocate_arguments(descriptor: usize, offset: usize, length: usize) -> [usize; 6] {
    let ([a, b], [c, d]) = (pair(offset), pair(length));
    if IS_O32 { [descriptor, 0, a, b, c, d] } else { [descriptor, 0, offset, length, 0, 0] }
}

/// Starts a thread that calls `function` with `argument` on the stack that ends at `top`, and exits. The kernel clears
/// the word at `exited` then.
///
/// # Safety
/// `flags` must share the memory, and the stack and the word must last as long as the thread.
pub unsafe fn spawn(flags: usize, top: usize, exited: usize, function: usize, argument: usize) -> Result<()> {
    let (result, has_failed): (usize, usize);
    // SAFETY: the child never leaves this code but to `function`.
    unsafe {
        asm!(
            ".if {on_stack}",
            "addiu $sp, $sp, -32",
            "sw $8, 16($sp)",
            ".endif",
            "syscall",
            "bnez $2, 2f",
            "move $4, $17",
            "move $25, $16",
            "jalr $25",
            "li $2, {exit}",
            "li $4, 0",
            "syscall",
            "2:",
            ".if {on_stack}",
            "addiu $sp, $sp, 32",
            ".endif",
            on_stack = const IS_O32 as u8,
            exit = const call::EXIT,
            inlateout("$2") call::CLONE => result,
            // The callee may keep its arguments above the stack pointer.
            in("$4") flags, in("$5") top - 64, in("$6") 0,
            inlateout("$7") 0usize => has_failed,
            inlateout("$8") exited => _, in("$16") function, in("$17") argument,
            lateout("$3") _, lateout("$9") _, lateout("$10") _, lateout("$11") _, lateout("$12") _, lateout("$13") _,
            lateout("$14") _, lateout("$15") _, lateout("$24") _, lateout("$25") _,
        );
    }
    if has_failed == 0 { Ok(()) } else { Err(Errno(result as u32)) }
}

/// The [`thread_pointer`] of a thread that may have none, or zero.
pub fn checked_thread_pointer() -> usize {
    // SAFETY: on this machine it can always be read.
    let pointer = unsafe { thread_pointer() };
    if pointer != 0 && super::is_readable(pointer.wrapping_sub(THREAD_BIAS + 4)) { pointer } else { 0 }
}

/// The word by which probes tell threads apart.
///
/// # Safety
/// None is at stake on this machine.
pub unsafe fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the kernel answers for processors that lack the register.
    unsafe { asm!("rdhwr $3, $29", out("$3") pointer, options(nostack, readonly)) };
    pointer
}
