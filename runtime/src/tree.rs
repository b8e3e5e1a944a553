//! Every key that has been asked for, and among them the calling context tree.
//!
//! Keys are found through a hash trie per shard, which only grows and needs no lock. All of it is private memory, so a
//! forked child inherits the tree with its node numbers. An entry only points to its record in the profile, with the
//! *generation* of that profile: starting a new one leaves every record stale at no cost.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::interface::{CACHE_MULTIPLIER, FIRST_NODE, FOLDED_NODE, Kind, LOST_NODE, cache_salt};
use crate::pool::{Pool, Zeroed};

const ROOT_BITS: u32 = 9;
const BRANCH_BITS: u32 = 3;

/// Zero, or an entry's index above two bits that name its pool.
type Link = AtomicU32;
const NODE_LINK: u32 = 1;
const OTHER_LINK: u32 = 2;

/// The top of one trie.
pub struct Roots([Link; 1 << ROOT_BITS]);

/// One key. On 64-bit targets it fills one cache line.
pub struct Entry {
    a: AtomicUsize,
    b: AtomicU32,
    generation: AtomicU32,
    value: AtomicUsize,
    record: AtomicUsize,
    branches: [Link; 1 << BRANCH_BITS],
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Entry {}

impl Entry {
    pub fn key(&self) -> (usize, u32) {
        (self.a.load(Relaxed), self.b.load(Acquire))
    }

    /// The cell that a context enters.
    pub fn value(&self) -> usize {
        self.value.load(Relaxed)
    }

    /// The address of the entry's record in the profile of `generation`, which is never zero.
    pub fn record(&self, generation: u32) -> Option<usize> {
        (self.generation.load(Acquire) == generation).then(|| self.record.load(Relaxed))
    }

    /// Of two racing calls either may win: the reader sums records with the same key.
    pub fn set_record(&self, generation: u32, record: usize) {
        self.record.store(record, Relaxed);
        self.generation.store(generation, Release);
    }

    /// For a record that outlives profiles and must be the only one of its key. The first to be made wins.
    pub fn lasting_record(&self, make: impl FnOnce() -> Option<usize>) -> Option<usize> {
        match self.record.load(Acquire) {
            0 => make().map(|made| self.record.compare_exchange(0, made, AcqRel, Acquire).err().unwrap_or(made)),
            record => Some(record),
        }
    }
}

/// The hash of the record cache. Its top bits are the good ones.
pub fn hash(a: usize, b: u32) -> usize {
    const MULTIPLIER: usize = (CACHE_MULTIPLIER >> (u64::BITS - usize::BITS)) as usize | 1;
    a.wrapping_add(cache_salt(b) as usize).wrapping_mul(MULTIPLIER)
}

/// What bounds the context tree.
#[derive(Clone, Copy)]
pub struct Limits {
    pub site_bits: u32,
    pub contexts: usize,
}

impl Limits {
    pub fn cell(self, node: usize) -> usize {
        node << self.site_bits
    }

    fn node(self, cell: usize) -> usize {
        cell >> self.site_bits
    }
}

pub struct Tree {
    /// The entries that made a node, in the order of the nodes' numbers.
    nodes: Pool<Entry>,
    /// Paths, threads, and contexts that lead to a node which was there already.
    others: Pool<Entry>,
    contexts: AtomicUsize,
}

impl Tree {
    pub const fn new() -> Self {
        Self { nodes: Pool::new(), others: Pool::new(), contexts: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn find(&self, roots: &Roots, a: usize, b: u32) -> Option<&Entry> {
        self.search(roots, a, b).ok()
    }

    /// The entry of a key, made if missing. A context that cannot be had under its own key is put under
    /// [`LOST_NODE`] or [`FOLDED_NODE`]. Fails only for lack of memory.
    pub fn intern(&self, roots: &Roots, mut a: usize, b: u32, limits: Limits) -> Option<&Entry> {
        if !is_context(b) {
            return self.insert(roots, a, b, || self.push_other(0));
        }
        if limits.node(a) >= FIRST_NODE as usize && self.node(limits.node(a)).is_none() {
            // The site is no more to be trusted than the node.
            a = limits.cell(LOST_NODE as usize);
        }
        let folded = limits.cell(FOLDED_NODE as usize);
        if limits.node(a) != FOLDED_NODE as usize
            && let Some(entry) = self.insert(roots, a, b, || self.push_context(a, b, limits))
        {
            return Some(entry);
        }
        let site = a & (limits.cell(1) - 1);
        self.insert(roots, folded | site, b, || self.push_other(folded))
    }

    /// The outermost of `entry` and its ancestors that has no record in `generation`. Giving records out in this order
    /// keeps the profile free of orphans, whenever the process dies.
    pub fn outermost_stale<'a>(&'a self, entry: &'a Entry, generation: u32, limits: Limits) -> Option<&'a Entry> {
        let (a, b) = entry.key();
        let ancestors = self.lineage(if is_context(b) { a } else { 0 }, limits);
        core::iter::once(entry).chain(ancestors).take_while(|entry| entry.record(generation).is_none()).last()
    }

    /// The entry of a key, or the empty link at which it belongs.
    #[inline]
    fn search<'a: 'b, 'b>(&'a self, roots: &'b Roots, a: usize, b: u32) -> Result<&'a Entry, &'b Link> {
        let mut bits = hash(a, b).rotate_left(ROOT_BITS);
        let mut link = &roots.0[bits % (1 << ROOT_BITS)];
        loop {
            let entry = self.follow(link.load(Acquire)).ok_or(link)?;
            if entry.key() == (a, b) {
                return Ok(entry);
            }
            bits = bits.rotate_left(BRANCH_BITS);
            link = &entry.branches[bits % (1 << BRANCH_BITS)];
        }
    }

    #[inline]
    fn follow(&self, link: u32) -> Option<&Entry> {
        let pool = if link & NODE_LINK != 0 { &self.nodes } else { &self.others };
        if link == 0 { None } else { pool.get(link as usize >> 2) }
    }

    /// `push` makes an entry with its value, and returns the link to it.
    fn insert(&self, roots: &Roots, a: usize, b: u32, push: impl FnOnce() -> Option<u32>) -> Option<&Entry> {
        if let Some(entry) = self.find(roots, a, b) {
            return Some(entry);
        }
        let new = push()?;
        let entry = self.follow(new)?;
        entry.a.store(a, Relaxed);
        entry.b.store(b, Release);
        loop {
            // Ends at the new entry, or at one with the same key that won a race and leaves the new one unused.
            match self.search(roots, a, b) {
                Ok(entry) => return Some(entry),
                Err(link) => _ = link.compare_exchange(0, new, AcqRel, Acquire),
            }
        }
    }

    fn push_other(&self, value: usize) -> Option<u32> {
        let (index, entry) = self.others.push()?;
        entry.value.store(value, Relaxed);
        Some((index as u32) << 2 | OTHER_LINK)
    }

    fn push_context(&self, a: usize, b: u32, limits: Limits) -> Option<u32> {
        self.contexts.fetch_update(Relaxed, Relaxed, |made| (made < limits.contexts).then_some(made + 1)).ok()?;
        if let Some(same_routine) = self.lineage(a, limits).find(|ancestor| ancestor.key().1 == b) {
            return self.push_other(same_routine.value());
        }
        let (index, entry) = self.nodes.push()?;
        let node = index + FIRST_NODE as usize;
        if node > limits.node(usize::MAX) {
            return None;
        }
        entry.value.store(limits.cell(node), Relaxed);
        Some((index as u32) << 2 | NODE_LINK)
    }

    /// The entry that made an ordinary node.
    fn node(&self, node: usize) -> Option<&Entry> {
        self.nodes.get(node.checked_sub(FIRST_NODE as usize)?).filter(|entry| entry.key().1 != 0)
    }

    /// The node of `cell`, then its ancestors. It ends because a parent is older than its children.
    fn lineage(&self, cell: usize, limits: Limits) -> impl Iterator<Item = &Entry> {
        core::iter::successors(self.node(limits.node(cell)), move |entry| self.node(limits.node(entry.key().0)))
    }
}

fn is_context(b: u32) -> bool {
    matches!(Kind::split(b), Some((Kind::Context, _)))
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    const ROOMY: Limits = Limits { site_bits: 8, contexts: 1000 };

    struct Fixture {
        tree: Tree,
        roots: Roots,
        limits: Limits,
    }

    impl Fixture {
        fn new(limits: Limits) -> Self {
            Self { tree: Tree::new(), roots: Roots([const { Link::new(0) }; _]), limits }
        }

        fn enter(&self, cell: usize, routine: u32) -> &Entry {
            self.tree.intern(&self.roots, cell, Kind::Context.key(routine), self.limits).unwrap()
        }
    }

    #[test]
    fn racing_threads_agree_on_one_entry_per_key() {
        let Fixture { tree, roots, limits } = Fixture::new(ROOMY);
        let keys = || (0..50_000).map(|number| (number / 5, Kind::Path.key(number as u32 % 5)));
        let intern_all = || keys().map(|(a, b)| tree.intern(&roots, a, b, limits).unwrap()).collect::<Vec<_>>();
        let seen = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(intern_all)).map(|run| run.join().unwrap()));
        for (index, (a, b)) in keys().enumerate() {
            let entry = tree.find(&roots, a, b).unwrap();
            assert_eq!(entry.key(), (a, b));
            assert!(seen.iter().all(|entries| core::ptr::eq(entries[index], entry)));
        }
        assert!(tree.find(&roots, 10_000, Kind::Path.key(0)).is_none());
    }

    #[test]
    fn keys_with_the_same_hash_stay_apart() {
        let Fixture { tree, roots, limits } = Fixture::new(ROOMY);
        let keys = (0..100).map(|end| Kind::Path.key(end)).map(|b| ((1 << 31) - cache_salt(b) as usize, b));
        for (a, b) in keys.clone().chain(keys) {
            assert_eq!(tree.intern(&roots, a, b, limits).unwrap().key(), (a, b));
        }
        assert_eq!(tree.others.length(), 100);
    }

    #[test]
    fn call_sites_have_their_own_nodes_and_recursion_has_none() {
        let fixture = Fixture::new(ROOMY);
        let main = fixture.enter(0, 1).value();
        let (first, second) = (fixture.enter(main | 1, 2).value(), fixture.enter(main | 2, 2).value());
        assert_eq!([main, first, second], [3 << 8, 4 << 8, 5 << 8]);
        assert_eq!(fixture.enter(second | 3, 2).value(), second);
        let inner = fixture.enter(first | 4, 3).value();
        assert_eq!(inner, 6 << 8);
        assert_eq!(fixture.enter(inner | 5, 2).value(), first);
        assert_eq!(fixture.enter(inner | 6, 1).value(), main);
    }

    #[test]
    fn an_unknown_parent_is_the_lost_node_whose_children_are_ordinary() {
        let fixture = Fixture::new(ROOMY);
        let entry = fixture.enter(usize::MAX, 1);
        assert_eq!((entry.key().0, entry.value()), (ROOMY.cell(LOST_NODE as usize), 3 << 8));
        assert_eq!(fixture.enter(entry.value() | 1, 2).value(), 4 << 8);
    }

    #[test]
    fn a_full_tree_folds_new_contexts_and_keeps_old_ones() {
        let few_numbers = Limits { site_bits: usize::BITS - 3, ..ROOMY };
        for limits in [Limits { contexts: 5, ..ROOMY }, few_numbers] {
            let fixture = Fixture::new(limits);
            let folded = limits.cell(FOLDED_NODE as usize);
            let last = (0..5).fold(0, |cell, routine| fixture.enter(cell | 1, routine).value());
            assert_eq!(last, limits.cell(7));
            for cell in [last, folded] {
                let entry = fixture.enter(cell | 9, 50);
                assert_eq!((entry.key().0, entry.value()), (folded | 9, folded));
            }
            assert_eq!(fixture.enter(1, 0).value(), limits.cell(3));
        }
    }

    #[test]
    fn a_new_generation_renews_ancestors_from_the_outside_in() {
        let fixture = Fixture::new(ROOMY);
        let main = fixture.enter(0, 1);
        fixture.enter(main.value() | 1, 9);
        let leaf = fixture.enter(fixture.enter(main.value() | 2, 2).value(), 3);
        for generation in [1, 2] {
            let mut order = Vec::new();
            while let Some(stale) = fixture.tree.outermost_stale(leaf, generation, ROOMY) {
                order.push(stale.key().1);
                stale.set_record(generation, 64);
            }
            assert_eq!(order, [1, 2, 3].map(|routine| Kind::Context.key(routine)));
        }
    }
}
