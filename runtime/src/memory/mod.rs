//! The runtime's private memory. All of it starts as zeros.

mod heap;
mod list;
mod pool;

use core::sync::atomic::AtomicUsize;

pub use heap::{DenseHeap, Heap};
pub use list::List;
pub use pool::Pool;

/// Bytes in a pointer.
pub const WORD: usize = size_of::<usize>();

/// A type that can live in fresh memory.
///
/// # Safety
/// All zeros must be a valid value.
pub unsafe trait Zeroed: Sync {}

// SAFETY: zero is a number.
unsafe impl Zeroed for AtomicUsize {}

/// The word at `address`.
///
/// # Safety
/// It must be aligned, and stay mapped.
#[inline(always)]
pub unsafe fn word(address: usize) -> &'static AtomicUsize {
    // SAFETY: the caller vouches for the address.
    unsafe { AtomicUsize::from_ptr(address as *mut usize) }
}

/// A pointer to something that is never freed, or to nothing.
#[repr(transparent)]
pub struct Pointer<T>(core::sync::atomic::AtomicPtr<T>);

// SAFETY: zero is null.
unsafe impl<T: Sync> Zeroed for Pointer<T> {}

impl<T: 'static> Pointer<T> {
    pub const fn none() -> Self {
        Self(core::sync::atomic::AtomicPtr::new(core::ptr::null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only `set` stores to it.
        unsafe { self.0.load(core::sync::atomic::Ordering::Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn set(&self, target: Option<&'static T>) {
        let pointer = target.map_or(core::ptr::null(), core::ptr::from_ref);
        self.0.store(pointer.cast_mut(), core::sync::atomic::Ordering::Release);
    }

    /// What it leads to, and on from there by `next`.
    pub fn chain<Next: Fn(&T) -> &Self>(&self, next: Next) -> impl Iterator<Item = &'static T> + use<T, Next> {
        core::iter::successors(self.get(), move |item| next(item).get())
    }
}

/// The address of `item`.
#[inline(always)]
pub fn address_of<T>(item: &T) -> usize {
    core::ptr::from_ref(item) as usize
}
