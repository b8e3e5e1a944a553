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

    /// In bytes, and of the whole process. It includes what the process was before an `exec`.
    pub fn peak_memory(&self) -> u64 {
        self.0[4] as u64 * 1024
    }

    pub fn minor_faults(&self) -> u64 {
        self.0[8] as u64
    }

    pub fn major_faults(&self) -> u64 {
        self.0[9] as u64
    }

    pub fn context_switches(&self) -> u64 {
        self.0[16] as u64 + self.0[17] as u64
    }
}

/// The most bytes that have been resident since the last `exec`, if `/proc` tells.
pub fn own_peak_memory(buffer: &mut [u8]) -> Option<u64> {
    let status = super::read_whole(c"/proc/self/status", buffer)?;
    let line = status.split(|&byte| byte == b'\n').find(|line| line.starts_with(b"VmHWM:"))?;
    let digits = line.iter().filter(|byte| byte.is_ascii_digit());
    Some(1024 * digits.fold(0, |number, digit| 10 * number + u64::from(digit - b'0')))
}
