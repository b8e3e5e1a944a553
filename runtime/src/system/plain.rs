//! What is the same on all machines that have neither a spare segment nor counters that programs can read.

use super::{Errno, Result};

/// Fails, as the thread pointer of this machine is the C library's to set.
///
/// # Safety
/// None is at stake.
pub unsafe fn set_thread_pointer(_block: usize) -> Result<()> {
    Err(Errno::NO_MEMORY)
}

/// There is no spare segment.
///
/// # Safety
/// None is at stake.
pub unsafe fn read_segment(_offset: usize) -> usize {
    0
}

pub fn set_segment(_address: usize) {}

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
