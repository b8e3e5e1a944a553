//! The records that an area has for the keys which have been asked for.
//!
//! They are found through a hash trie, which only grows and needs no lock.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::interface::{CACHE_MULTIPLIER, cache_salt};
use crate::memory::{Pool, Zeroed};

const ROOT_BITS: u32 = 8;
const BRANCH_BITS: u32 = 3;

/// Zero, or one more than an entry's index.
type Branch = AtomicU32;

/// A record's `a` and `b`, and its `value` where that is a part of its key, or else zero.
pub type Key = (usize, u32, usize);

/// The top of one trie.
pub struct Roots([Branch; 1 << ROOT_BITS]);

impl Roots {
    /// Forgets every key.
    pub fn clear(&self) {
        for branch in &self.0 {
            branch.store(0, Release);
        }
    }
}

/// One key. On 64-bit targets it fills one cache line.
#[cfg_attr(target_pointer_width = "64", repr(align(64)))]
pub struct Entry {
    a: AtomicUsize,
    b: AtomicU32,
    value: AtomicUsize,
    record: AtomicUsize,
    branches: [Branch; 1 << BRANCH_BITS],
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Entry {}

/// The hash of the record cache. Its top bits are the good ones.
pub fn hash(a: usize, b: u32) -> usize {
    const MULTIPLIER: usize = (CACHE_MULTIPLIER >> (u64::BITS - usize::BITS)) as usize | 1;
    a.wrapping_add(cache_salt(b) as usize).wrapping_mul(MULTIPLIER)
}

/// The entries of all tries of one rewritten file.
pub struct Entries(pub Pool<Entry>);

impl Entries {
    /// The address of the record of a key.
    #[inline]
    pub fn find(&self, roots: &Roots, key: Key) -> Option<usize> {
        self.search(roots, key).ok()
    }

    /// That, or the empty branch at which the key belongs.
    #[inline]
    fn search<'a>(&'a self, roots: &'a Roots, key @ (a, b, value): Key) -> Result<usize, &'a Branch> {
        let mut bits = hash(a.wrapping_add(value), b).rotate_left(ROOT_BITS);
        let mut branch = &roots.0[bits % (1 << ROOT_BITS)];
        loop {
            let entry = self.0.get((branch.load(Acquire) as usize).wrapping_sub(1)).ok_or(branch)?;
            if (entry.a.load(Relaxed), entry.b.load(Relaxed), entry.value.load(Relaxed)) == key {
                return Ok(entry.record.load(Relaxed));
            }
            bits = bits.rotate_left(BRANCH_BITS);
            branch = &entry.branches[bits % (1 << BRANCH_BITS)];
        }
    }

    /// Gives a key its `record`, unless another has won a race, and returns the one that stands. Fails only for lack
    /// of memory.
    #[inline(never)]
    pub fn insert(&self, roots: &Roots, key @ (a, b, value): Key, record: usize) -> Option<usize> {
        let (index, entry) = self.0.push()?;
        entry.a.store(a, Relaxed);
        entry.b.store(b, Relaxed);
        entry.value.store(value, Relaxed);
        entry.record.store(record, Relaxed);
        loop {
            match self.search(roots, key) {
                Ok(record) => return Some(record),
                Err(branch) => _ = branch.compare_exchange(0, index as u32 + 1, AcqRel, Acquire),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::interface::Kind;

    fn empty() -> (Entries, Roots) {
        (Entries(Pool::new()), Roots([const { Branch::new(0) }; _]))
    }

    #[test]
    fn racing_threads_agree_on_one_record_per_key() {
        let (entries, roots) = &empty();
        let keys = || (0..50_000).map(|number| (number / 5, Kind::Path.key(number as u32 % 5), 0));
        let insert_all = |thread| move || keys().map(|key| entries.insert(roots, key, thread)).collect::<Vec<_>>();
        let seen = std::thread::scope(|scope| {
            [1, 2, 3, 4].map(|thread| scope.spawn(insert_all(thread))).map(|run| run.join().unwrap())
        });
        for (index, key) in keys().enumerate() {
            assert!(seen.iter().all(|records| records[index] == entries.find(roots, key)));
        }
        assert_eq!(entries.find(roots, (10_000, Kind::Path.key(0), 0)), None);
    }

    #[test]
    fn keys_with_the_same_hash_stay_apart() {
        let (entries, roots) = empty();
        let keys = (0..100).map(|end| Kind::Path.key(end)).map(|b| ((1 << 31) - cache_salt(b) as usize, b, 0));
        for (record, key) in keys.clone().enumerate() {
            assert_eq!(entries.insert(&roots, key, record), Some(record));
        }
        assert!(keys.enumerate().all(|(record, key)| entries.find(&roots, key) == Some(record)));
    }
}
