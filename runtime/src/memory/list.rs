//! A vector for the holder of the lock.

use core::marker::PhantomData;

use crate::system;

const FIRST_SIZE: usize = 64 << 10;

/// All zeros is an empty one.
pub struct List<T> {
    address: usize,
    size: usize,
    length: usize,
    items: PhantomData<T>,
}

impl<T: Copy> List<T> {
    pub fn items(&self) -> &[T] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: that many have been written.
        unsafe { core::slice::from_raw_parts(self.address as *const T, self.length) }
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Fails for lack of memory.
    #[inline]
    pub fn push(&mut self, item: T) -> Option<()> {
        if (self.length + 1) * size_of::<T>() > self.size {
            self.grow()?;
        }
        // SAFETY: there is room.
        unsafe { (self.address as *mut T).add(self.length).write(item) };
        self.length += 1;
        Some(())
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let size = (2 * self.size).max(FIRST_SIZE);
        let address = system::map(size).ok()?;
        if self.address != 0 {
            // SAFETY: the new pages are larger, and nothing else points into the old ones.
            unsafe {
                (address as *mut T).copy_from_nonoverlapping(self.address as *const T, self.length);
                system::unmap(self.address, self.size);
            }
        }
        (self.address, self.size) = (address, size);
        Some(())
    }
}
