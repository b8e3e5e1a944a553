//! A lock-free, growing array whose items never move.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::Zeroed;
use crate::system;

/// Items within the pool itself, which spare a short run its system calls.
const INLINE: usize = 16;
/// Items in the first block. Each further block has twice as many as the last.
const FIRST_BLOCK: usize = 1024;
const BLOCKS: usize = 20;

pub struct Pool<T> {
    length: AtomicUsize,
    blocks: [AtomicPtr<T>; BLOCKS],
    inline: [T; INLINE],
}

/// The block of an item that is not inline, and its place there.
fn locate(index: usize) -> (usize, usize) {
    let position = index - INLINE + FIRST_BLOCK;
    let block = position.ilog2() - FIRST_BLOCK.ilog2();
    (block as usize, position - (FIRST_BLOCK << block))
}

// SAFETY: the items are `Zeroed`, and the rest is numbers and pointers.
unsafe impl<T: Zeroed> Zeroed for Pool<T> {}

impl<T: Zeroed> Pool<T> {
    #[cfg(test)]
    pub const fn new() -> Self {
        // SAFETY: it is `Zeroed`.
        unsafe { core::mem::zeroed() }
    }

    pub fn length(&self) -> usize {
        self.length.load(Acquire)
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        if index >= self.length() {
            return None;
        }
        if let Some(item) = self.inline.get(index) {
            return Some(item);
        }
        let (block, place) = locate(index);
        // SAFETY: `push` maps an item's block before the length covers it, and blocks stay for good.
        Some(unsafe { &*self.blocks.get(block)?.load(Acquire).add(place) })
    }

    /// Adds an item of zeros, if there is memory, and returns it with its index. Indices stay below 2^30.
    pub fn push(&self) -> Option<(usize, &T)> {
        let claim = |index| (index < INLINE || self.map_block(locate(index).0).is_some()).then_some(index + 1);
        let index = self.length.fetch_update(AcqRel, Acquire, claim).ok()?;
        Some((index, self.get(index)?))
    }

    /// The items, from the index `first` on.
    pub fn from(&self, first: usize) -> impl DoubleEndedIterator<Item = &T> {
        (first..self.length()).filter_map(|index| self.get(index))
    }

    /// Makes it empty again, and unmaps its blocks.
    ///
    /// # Safety
    /// Nothing may use it meanwhile, nor still point to an item.
    pub unsafe fn clear(&self) {
        for (block, pointer) in self.blocks.iter().enumerate() {
            let address = pointer.load(Acquire) as usize;
            if address != 0 {
                // SAFETY: the caller vouches for the items.
                unsafe { system::unmap(address, (FIRST_BLOCK << block) * size_of::<T>()) };
            }
        }
        // SAFETY: as above; and all fields are atomic, so they may change behind a reference.
        unsafe { (crate::memory::address_of(self) as *mut Self).write_bytes(0, 1) };
    }

    fn map_block(&self, block: usize) -> Option<()> {
        let pointer = self.blocks.get(block)?;
        if pointer.load(Acquire).is_null() {
            let size = (FIRST_BLOCK << block).checked_mul(size_of::<T>())?;
            let address = system::map(size).ok()?;
            if pointer.compare_exchange(null_mut(), address as *mut T, AcqRel, Acquire).is_err() {
                // SAFETY: another block won, and nobody has seen this one.
                unsafe { system::unmap(address, size) };
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use core::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn racing_threads_get_distinct_items_across_blocks() {
        let pool = Pool::<AtomicUsize>::new();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for (index, item) in (0..10_000).map(|_| pool.push().unwrap()) {
                        item.fetch_add(index + 1, Relaxed);
                    }
                });
            }
        });
        assert!((0..40_000).all(|index| pool.get(index).unwrap().load(Relaxed) == index + 1));
        assert!(pool.get(40_000).is_none());
    }
}
