//! A lock-free, growing array whose items never move and are never freed.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::system;

/// Items within the pool itself, which spare a short run its system calls.
const INLINE: usize = 16;
/// Items in the first block. Each further block has twice as many as the last.
const FIRST_BLOCK: usize = 1024;
const BLOCKS: usize = 20;

/// A type that a [`Pool`] can hold.
///
/// # Safety
/// All zeros must be a valid value.
pub unsafe trait Zeroed: Sync {}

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

impl<T: Zeroed> Pool<T> {
    pub const fn new() -> Self {
        // SAFETY: the items are `Zeroed`, and the rest is numbers and pointers.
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

    /// The address and size of each block.
    pub fn mappings(&self) -> impl Iterator<Item = (usize, usize)> {
        let blocks = self.blocks.iter().map(|block| block.load(Acquire) as usize).take_while(|&address| address != 0);
        blocks.enumerate().map(|(block, address)| (address, (FIRST_BLOCK << block) * size_of::<T>()))
    }

    fn map_block(&self, block: usize) -> Option<()> {
        let pointer = self.blocks.get(block)?;
        if pointer.load(Acquire).is_null() {
            let size = (FIRST_BLOCK << block).checked_mul(size_of::<T>())?;
            let address = system::map(0, size).ok()?;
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

    // SAFETY: zero is a number.
    unsafe impl Zeroed for AtomicUsize {}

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
