//! Clocks, and what the kernel has counted for the calling thread.

use super::machine::{call, syscall};

pub const MONOTONIC: usize = 1;
pub const THREAD_CPU_TIME: usize = 3;
const RUSAGE_THREAD: usize = 1;

/// The reading of a clock.
pub fn nanoseconds(clock: usize) -> u64 {
    let mut time = [0usize; 2];
    // SAFETY: the call writes two words.
    let _ = unsafe { syscall(call::CLOCK_GETTIME, [clock, &raw mut time as usize]) };
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// A `struct rusage`.
pub struct Usage([usize; 18]);

impl Usage {
    pub fn of_thread() -> Self {
        let mut usage = Self([0; _]);
        // SAFETY: the call writes that structure.
        let _ = unsafe { syscall(call::GETRUSAGE, [RUSAGE_THREAD, &raw mut usage.0 as usize]) };
        usage
    }

    /// In bytes, and of the whole process.
    pub fn peak_memory(&self) -> u64 {
        self.0[4] as u64 * 1024
    }

    pub fn page_faults(&self) -> u64 {
        self.0[8] as u64 + self.0[9] as u64
    }

    pub fn context_switches(&self) -> u64 {
        self.0[16] as u64 + self.0[17] as u64
    }
}
