//! The memory of libraries that have been finalised.
//!
//! A finaliser cannot tell `dlclose` from `exit`, during which other threads still count. So it only lists its
//! mappings, and the next file to start unmaps them if the library has gone by then.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::system;

/// The address of the first [`List`], or zero.
pub struct Remains(AtomicUsize);

/// One library's mappings, in a mapping of its own.
struct List {
    next: usize,
    /// The address of a word of the library, which holds `value` for as long as the library is loaded.
    witness: usize,
    value: u32,
    /// Addresses and sizes, then zeros.
    mappings: [(usize, usize); 250],
}

impl Remains {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Lists as many of `mappings` as it can. `witness` must never change.
    pub fn add(&self, witness: &AtomicU32, mappings: impl Iterator<Item = (usize, usize)>) {
        let Ok(address) = system::map(0, size_of::<List>()) else { return };
        // SAFETY: the pages are new, and zeros are a valid list.
        let list = unsafe { &mut *(address as *mut List) };
        list.witness = witness.as_ptr() as usize;
        list.value = witness.load(Relaxed);
        for (place, mapping) in list.mappings.iter_mut().zip(mappings) {
            *place = mapping;
        }
        self.push(list);
    }

    fn push(&self, list: &mut List) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |first| {
            list.next = first;
            Some(core::ptr::from_mut(list) as usize)
        });
    }

    /// Unmaps what belonged to libraries that have been unloaded.
    pub fn release(&self) {
        let mut next = self.0.fetch_update(AcqRel, Acquire, |first| (first != 0).then_some(0)).unwrap_or(0);
        // SAFETY: the lists were just taken off the chain, so nobody else has them.
        while let Some(list) = unsafe { (next as *mut List).as_mut() } {
            let own = (core::mem::replace(&mut next, list.next), size_of::<List>());
            if system::may_hold(list.witness, list.value) {
                self.push(list);
                continue;
            }
            for (address, size) in list.mappings.iter().copied().take_while(|&(_, size)| size != 0).chain([own]) {
                // SAFETY: only the library's code used the pages, and the list is not read again.
                unsafe { system::unmap(address, size) };
            }
        }
    }
}
