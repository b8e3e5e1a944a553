//! A lock on which threads sleep. One that spun would keep a real-time thread from ever letting the holder run.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::machine::{call, syscall};
use super::memory::FUTEX_WAIT_PRIVATE;

const FUTEX_WAKE_PRIVATE: usize = 129;
const HAS_WAITERS: u32 = 1 << 31;

/// Zero, or the name of its holder.
pub struct Lock(AtomicU32);

impl Lock {
    /// Takes it under `name`. A holder of another name is one that did not live on after a fork.
    pub fn take(&self, name: u32) {
        let mut taken = name;
        loop {
            let is_free = |word: u32| word & !HAS_WAITERS != name;
            if self.0.fetch_update(Acquire, Relaxed, |word| is_free(word).then_some(taken)).is_ok() {
                return;
            }
            taken = name | HAS_WAITERS;
            let _ = self.0.compare_exchange(name, taken, Relaxed, Relaxed);
            // SAFETY: the call only reads the word.
            let _ = unsafe { syscall(call::FUTEX, [self.0.as_ptr() as usize, FUTEX_WAIT_PRIVATE, taken as usize, 0]) };
        }
    }

    pub fn release(&self) {
        if self.0.swap(0, Release) & HAS_WAITERS != 0 {
            // SAFETY: the call touches no memory.
            let _ = unsafe { syscall(call::FUTEX, [self.0.as_ptr() as usize, FUTEX_WAKE_PRIVATE, 1]) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_take_turns() {
        let (lock, total) = (Lock(AtomicU32::new(0)), AtomicU32::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..20_000 {
                        lock.take(7);
                        total.store(total.load(Relaxed) + 1, Relaxed);
                        lock.release();
                    }
                });
            }
        });
        assert_eq!(total.into_inner(), 80_000);
    }

    #[test]
    fn a_holder_in_the_parent_keeps_nobody_out() {
        let lock = Lock(AtomicU32::new(7 | HAS_WAITERS));
        lock.take(8);
        assert_eq!(lock.0.into_inner(), 8);
    }
}
