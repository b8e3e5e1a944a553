//! Linux on MIPS, under o32 and n64: system calls and the thread pointer.
//!
//! There is no spare register to find shards through, so all threads share the state area.

use core::arch::asm;

use super::{Errno, Result};

const IS_O32: bool = usize::BITS == 32;

/// System call numbers.
pub mod call {
    const fn either(o32: usize, n64: usize) -> usize {
        if super::IS_O32 { o32 } else { n64 }
    }

    pub const OPEN: usize = either(4005, 5002);
    pub const CLOSE: usize = either(4006, 5003);
    pub const WRITE: usize = either(4004, 5001);
    pub const LSEEK: usize = either(4019, 5008);
    pub const MMAP: usize = either(4090, 5009);
    pub const MUNMAP: usize = either(4091, 5011);
    pub const RT_SIGPROCMASK: usize = either(4195, 5014);
    pub const PREAD: usize = either(4200, 5016);
    pub const PWRITE: usize = either(4201, 5017);
    pub const SCHED_YIELD: usize = either(4162, 5023);
    pub const MINCORE: usize = either(4217, 5026);
    pub const MADVISE: usize = either(4218, 5027);
    pub const GETPID: usize = either(4020, 5038);
    pub const GETCWD: usize = either(4203, 5077);
    pub const RENAME: usize = either(4038, 5080);
    pub const MKDIR: usize = either(4039, 5081);
    pub const UNLINK: usize = either(4010, 5085);
    pub const READLINK: usize = either(4085, 5087);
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
    /// Where the C library's descriptor of a thread meets the thread pointer, and the step from word to word in it.
    pub const THREAD_DESCRIPTOR: (isize, isize) = (-0x7004, -4);
    pub const EDQUOT: u32 = 1133;
}

/// The end of the address space in which the kernel places mappings and stacks.
pub const ADDRESS_SPACE_END: usize = 1 << if IS_O32 { 31 } else { 40 };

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

/// Whether the thread has a [`thread_pointer`]. A static program sets it up itself.
pub fn has_thread_pointer() -> bool {
    // SAFETY: on this machine it reads as zero until it is set.
    unsafe { thread_pointer() != 0 }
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

/// Reads the word at `address` in the state area.
///
/// # Safety
/// `address` must be in the state area.
pub unsafe fn read_shard(address: usize) -> usize {
    // SAFETY: the caller vouches for the address.
    unsafe { (address as *const usize).read_volatile() }
}

/// Fails, since there is only the state area itself.
pub fn set_shard_base(_: usize) -> Result<()> {
    Err(Errno::NO_MEMORY)
}

/// Whether programs can read the processor's counters themselves.
pub const HAS_COUNTERS: bool = false;

/// There are none.
pub fn ticks() -> u64 {
    0
}

/// # Safety
/// None is at stake on this machine, which has no such counters.
pub unsafe fn read_counter(_number: u32) -> u64 {
    0
}

/// The trampoline costs little beside the system calls that read the clock.
pub fn measure_as_probe(measure: extern "C" fn(usize, usize) -> usize, a: usize, b: usize) {
    measure(a, b);
}
