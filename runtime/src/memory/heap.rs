//! A lock-free source of memory that is never given back. It takes few mappings, however many threads ask.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Zeroed;
use crate::system;

const LARGEST_BLOCK: usize = 16 << 20;
const SMALLEST_DENSE_BLOCK: usize = 1 << 20;
/// No block takes more than this fraction of a limited address space in advance.
const SHARE: usize = 64;
/// What may be read beyond the end of a block.
const MARGIN: usize = 64;

/// Its blocks start and end at multiples of `ALIGNMENT`. It holds the address of the last.
pub struct Heap<const ALIGNMENT: usize, const IS_DENSE: bool = false>(AtomicUsize);

/// One whose pages are all used, and visited at random. Its large blocks ask for huge pages.
pub type DenseHeap<const ALIGNMENT: usize> = Heap<ALIGNMENT, true>;

/// Comes before the memory that it describes.
struct Block {
    previous: usize,
    start: usize,
    end: usize,
    next: AtomicUsize,
}

// SAFETY: zero is no block.
unsafe impl<const ALIGNMENT: usize, const IS_DENSE: bool> Zeroed for Heap<ALIGNMENT, IS_DENSE> {}

impl<const ALIGNMENT: usize, const IS_DENSE: bool> Heap<ALIGNMENT, IS_DENSE> {
    /// What a block takes beyond its contents, at most.
    pub const OVERHEAD: usize = size_of::<Block>() + MARGIN + ALIGNMENT;

    /// Gives an empty heap its first block.
    ///
    /// # Safety
    /// The bytes must be zeros, aligned for a word, and the heap's for good.
    pub unsafe fn start(&self, address: usize, size: usize) {
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.add(0, address, size) };
    }

    /// Returns whether `previous` was still the last block.
    unsafe fn add(&self, previous: usize, address: usize, size: usize) -> bool {
        let start = (address + size_of::<Block>()).next_multiple_of(ALIGNMENT);
        let end = (address + size - MARGIN) & !(ALIGNMENT - 1);
        // SAFETY: the caller vouches for the bytes.
        unsafe { (address as *mut Block).write(Block { previous, start, end, next: AtomicUsize::new(start) }) };
        self.0.compare_exchange(previous, address, AcqRel, Acquire).is_ok()
    }

    fn block(address: usize) -> Option<&'static Block> {
        // SAFETY: blocks stay for good.
        unsafe { (address as *const Block).as_ref() }
    }

    /// Takes `size` zeros at a multiple of `alignment`, which is a power of two.
    #[inline(never)]
    pub fn take(&self, size: usize, alignment: usize) -> Option<usize> {
        let align = |address: usize| (address + alignment - 1) & !(alignment - 1);
        loop {
            let last = self.0.load(Acquire);
            let mut usual = 0;
            if let Some(block) = Self::block(last) {
                let advance = |next| Some(align(next) + size).filter(|&end| end <= block.end);
                if let Ok(next) = block.next.fetch_update(Relaxed, Relaxed, advance) {
                    return Some(align(next));
                }
                let least = if IS_DENSE { SMALLEST_DENSE_BLOCK } else { 0 };
                usual = (2 * (block.end - block.start))
                    .max(least)
                    .min(LARGEST_BLOCK)
                    .min(system::address_space_limit() / SHARE);
                usual = usual.next_multiple_of(ALIGNMENT);
            }
            let least = (size + alignment).next_multiple_of(ALIGNMENT);
            let map = |size: usize| system::map(size + Self::OVERHEAD).map(|address| (address, size + Self::OVERHEAD));
            let (address, size) = map(usual.max(least)).or_else(|_| map(least)).ok()?;
            if IS_DENSE {
                system::expect_dense_use(address, size);
            }
            // SAFETY: the pages are new, and if another block has won, nobody has seen them.
            unsafe {
                if !self.add(last, address, size) {
                    system::unmap(address, size);
                }
            }
        }
    }

    /// A new value of zeros.
    pub fn make<T: Zeroed>(&self) -> Option<&'static T> {
        // SAFETY: the memory is fresh, and stays.
        self.take(size_of::<T>(), align_of::<T>()).map(|address| unsafe { &*(address as *const T) })
    }

    pub fn contains(&self, address: usize) -> bool {
        let mut blocks = core::iter::successors(Self::block(self.0.load(Acquire)), |it| Self::block(it.previous));
        blocks.any(|block| (block.start..block.end).contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    #[test]
    fn racing_threads_get_aligned_zeros_of_their_own() {
        let heap = Heap::<4096>(AtomicUsize::new(0));
        let take_all = || {
            let sizes = (0..3000).map(|index| 8 << (index % 12));
            sizes.map(|size| (heap.take(size, size).unwrap(), size)).collect::<Vec<_>>()
        };
        let mut taken =
            std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(take_all)).map(|it| it.join().unwrap())).concat();
        taken.sort_unstable();
        assert!(taken.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
        for (address, size) in taken {
            assert!(address % size == 0 && heap.contains(address));
            // SAFETY: the heap has handed the word out.
            assert_eq!(unsafe { crate::memory::word(address) }.load(Relaxed), 0);
        }
        assert!(!heap.contains(crate::memory::address_of(&heap)));
    }
}
