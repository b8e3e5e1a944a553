//! Using descriptors where the program cannot see them.
//!
//! Another thread may close any number or `dup2` over it at any moment, and expects the lowest to be free. So in a process
//! with threads, work on files is done by a *helper*: a short-lived thread with a table of descriptors of its own.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Acquire;

use super::Status;
use super::machine::{call, spawn, syscall};

const CLONE_FILES: usize = 0x400;
/// A thread as the C library makes it, which sandboxes and emulators expect: it shares memory, directories, descriptors,
/// signal handlers and semaphores, and a word is cleared as it ends.
const THREAD: usize = 0x100 | 0x200 | CLONE_FILES | 0x800 | 0x1_0000 | 0x4_0000 | 0x20_0000;
const CLOSE_RANGE_UNSHARE: usize = 2;
const FUTEX_WAIT: usize = 0;

/// The helper's stack.
#[repr(C, align(16))]
pub struct Helper([u8; 24 << 10]);

impl Helper {
    /// Whether the calling thread is certain to be the only one. The directory has two links, and one for each.
    pub fn is_needless() -> bool {
        Status::of(c"/proc/self/task").is_ok_and(|tasks| tasks.links == 3)
    }

    /// Runs `work` in a helper, or here if there can be none. Signals must be blocked.
    #[inline(always)]
    pub fn run<Work: FnMut()>(&mut self, mut work: Work) {
        extern "C" fn start<Work: FnMut()>(work: &mut Work) {
            leave_the_table();
            work();
        }
        if !self.run_function(start::<Work> as *const () as usize, &raw mut work as usize) {
            work();
        }
    }

    #[inline(never)]
    fn run_function(&mut self, function: usize, argument: usize) -> bool {
        let running = AtomicU32::new(1);
        let top = self.0.as_mut_ptr_range().end as usize;
        // SAFETY: this thread does nothing but wait until the helper has ended.
        unsafe {
            if spawn(THREAD, top, running.as_ptr() as usize, function, argument).is_err() {
                return false;
            }
            while running.load(Acquire) != 0 {
                let _ = syscall(call::FUTEX, [running.as_ptr() as usize, FUTEX_WAIT, 1, 0]);
            }
        }
        true
    }
}

/// Gives the calling thread a table that holds only the standard descriptors, or else a copy of all.
#[inline(never)]
fn leave_the_table() {
    // SAFETY: the calls touch no memory, and close only what this thread alone has.
    unsafe {
        let has_left = syscall(call::CLOSE_RANGE, [3, u32::MAX as usize, CLOSE_RANGE_UNSHARE]).is_ok();
        if !has_left && syscall(call::UNSHARE, [CLONE_FILES]).is_ok() {
            // The table may be full.
            let _ = syscall(call::CLOSE, [0]);
            let _ = syscall(call::CLOSE, [1]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn what_the_helper_closes_stays_open() {
        let file = std::fs::File::open("/dev/null").unwrap();
        let (descriptor, mut thread) = (file.as_raw_fd() as usize, 0);
        Helper([0; _]).run(|| {
            // SAFETY: the table is the helper's.
            let _ = unsafe { syscall(call::CLOSE, [descriptor]) };
            thread = crate::system::thread_id();
        });
        assert!(![0, crate::system::thread_id()].contains(&thread));
        assert!(file.metadata().is_ok());
    }
}
