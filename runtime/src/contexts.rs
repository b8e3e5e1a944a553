//! Every key that has been asked for, and among them the calling context tree.
//!
//! Keys are found through a hash trie per shard, which only grows and needs no lock. All of it is private memory, so a
//! forked child inherits the tree with its node numbers. An entry only points to its record in the profile, with the
//! *generation* of that profile: starting a new one leaves every record stale at no cost.
//!
//! The entries are one rewritten file's. The [`Nodes`] are those of all files in the process, so a cell means the same
//! to each, and a recursive call is found even if it leads through another file.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::interface::{CACHE_MULTIPLIER, FIRST_NODE, FOLDED_NODE, Kind, LOST_NODE, Record, cache_salt};
use crate::pool::{Pool, Zeroed};

const ROOT_BITS: u32 = 9;
const BRANCH_BITS: u32 = 3;

/// Zero, or one more than an entry's index.
type Link = AtomicU32;

/// A record's `a` and `b`, and its `value` where that is a part of its key, or else zero.
pub type Key = (usize, u32, usize);

/// The top of one trie.
pub struct Roots([Link; 1 << ROOT_BITS]);

impl Roots {
    /// Forgets every key.
    pub fn clear(&self) {
        for link in &self.0 {
            link.store(0, Release);
        }
    }
}

/// One key. On 64-bit targets it fills one cache line.
#[cfg_attr(target_pointer_width = "64", repr(align(64)))]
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

    /// Whether it has the key `(a, b)`, and if that is a path's in a context, also the `value`.
    #[inline]
    fn is(&self, (a, b, value): Key) -> bool {
        self.key() == (a, b) && (!is(Kind::PathInContext, b) || self.value() == value)
    }

    /// The cell that a context enters, or a part of the number of a path in a context.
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
}

/// The hash of the record cache. Its top bits are the good ones.
pub fn hash(a: usize, b: u32) -> usize {
    const MULTIPLIER: usize = (CACHE_MULTIPLIER >> (u64::BITS - usize::BITS)) as usize | 1;
    a.wrapping_add(cache_salt(b) as usize).wrapping_mul(MULTIPLIER)
}

/// The entries of one rewritten file.
pub struct Entries(Pool<Entry>);

impl Entries {
    pub const fn new() -> Self {
        Self(Pool::new())
    }

    pub fn mappings(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0.mappings()
    }

    #[inline]
    pub fn find(&self, roots: &Roots, key: Key) -> Option<&Entry> {
        self.search(roots, key).ok()
    }

    /// The entry of a key, or the empty link at which it belongs.
    #[inline]
    fn search<'a: 'b, 'b>(&'a self, roots: &'b Roots, key @ (a, b, value): Key) -> Result<&'a Entry, &'b Link> {
        let mut bits = hash(a.wrapping_add(value), b).rotate_left(ROOT_BITS);
        let mut link = &roots.0[bits % (1 << ROOT_BITS)];
        loop {
            let entry = self.0.get((link.load(Acquire) as usize).wrapping_sub(1)).ok_or(link)?;
            if entry.is(key) {
                return Ok(entry);
            }
            bits = bits.rotate_left(BRANCH_BITS);
            link = &entry.branches[bits % (1 << BRANCH_BITS)];
        }
    }

    /// The entry of a key. If it is missing, `push` makes one with its value, and returns its index.
    #[inline(never)]
    fn insert(&self, roots: &Roots, key @ (a, b, _): Key, push: impl FnOnce() -> Option<usize>) -> Option<&Entry> {
        if let Some(entry) = self.find(roots, key) {
            return Some(entry);
        }
        let index = push()?;
        let entry = self.0.get(index)?;
        entry.a.store(a, Relaxed);
        entry.b.store(b, Release);
        loop {
            // Ends at the new entry, or at one with the same key that won a race and leaves the new one unused.
            match self.search(roots, key) {
                Ok(entry) => return Some(entry),
                Err(link) => _ = link.compare_exchange(0, index as u32 + 1, AcqRel, Acquire),
            }
        }
    }

    fn push(&self, value: usize) -> Option<usize> {
        let (index, entry) = self.0.push()?;
        entry.value.store(value, Relaxed);
        Some(index)
    }
}

/// One calling context.
struct Node {
    /// The cell that it was entered from.
    parent: AtomicUsize,
    /// The key of its routine. Zero while the node is being made.
    key: AtomicU32,
    /// The file of its routine, and the index of the entry there that made it.
    member: AtomicU32,
    entry: AtomicU32,
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Node {}

/// The nodes of a process, in the order of their numbers.
pub struct Nodes {
    pool: Pool<Node>,
    /// The entries that have been made for contexts, recursive ones included.
    contexts: AtomicUsize,
}

impl Nodes {
    pub const fn new() -> Self {
        Self { pool: Pool::new(), contexts: AtomicUsize::new(0) }
    }

    pub fn mappings(&self) -> impl Iterator<Item = (usize, usize)> {
        self.pool.mappings()
    }
}

/// The context tree, as one shard of one file sees it.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub entries: &'a Entries,
    pub roots: &'a Roots,
    pub nodes: &'a Nodes,
    /// This file's number among those that share the nodes.
    pub member: u32,
    /// The number of the first of the nodes.
    pub first_node: usize,
    pub site_bits: u32,
    /// The most contexts before the tree folds.
    pub capacity: usize,
}

impl<'a> Tree<'a> {
    pub fn cell(&self, node: u32) -> usize {
        (node as usize) << self.site_bits
    }

    /// The entry of a key, made if missing. A context that cannot be had under its own key is put under
    /// [`LOST_NODE`] or [`FOLDED_NODE`]. Fails only for lack of memory.
    pub fn intern(&self, (mut a, b, value): Key) -> Option<&'a Entry> {
        if !is(Kind::Context, b) {
            return self.plain_entry(a, b, value);
        }
        if a >= self.cell(FIRST_NODE) && self.node(a).is_none() {
            // The site is no more to be trusted than the node.
            a = self.cell(LOST_NODE);
        }
        let folded = self.cell(FOLDED_NODE);
        let site = a & (self.cell(1) - 1);
        if a - site != folded
            && let Some(entry) = self.entries.insert(self.roots, (a, b, 0), || self.push_context(a, b))
        {
            return Some(entry);
        }
        self.plain_entry(folded | site, b, folded)
    }

    /// The outermost of `entry` and its ancestors that has no record in `generation`. Giving records out in this order
    /// keeps the profile free of orphans, whenever the process dies.
    pub fn outermost_stale(&self, entry: &'a Entry, generation: u32) -> Option<&'a Entry> {
        let (a, b) = entry.key();
        let has_cell = [Kind::Context, Kind::PathInContext, Kind::Outside].into_iter().any(|kind| is(kind, b));
        let ancestors = self.lineage(if has_cell { a } else { 0 }).map_while(|(cell, node)| {
            if node.member.load(Relaxed) == self.member {
                self.entries.0.get(node.entry.load(Relaxed) as usize)
            } else {
                self.plain_entry(cell, Kind::Foreign.key(0), cell)
            }
        });
        core::iter::once(entry).chain(ancestors).take_while(|entry| entry.record(generation).is_none()).last()
    }

    /// The record that stands for `entry` in a profile. That of a foreign node has the node's member as its count.
    pub fn describe(&self, entry: &Entry) -> Record<usize> {
        let (a, b) = entry.key();
        let value = entry.value();
        let Some(node) = self.node(a).filter(|_| b == Kind::Foreign.key(0)) else {
            return Record { count: 0, a, b: b as usize, value };
        };
        let routine = Kind::split(node.key.load(Relaxed)).map_or(0, |(_, routine)| routine);
        let a = node.parent.load(Relaxed);
        let b = Kind::Foreign.key(routine) as usize;
        Record { count: node.member.load(Relaxed).into(), a, b, value }
    }

    fn plain_entry(&self, a: usize, b: u32, value: usize) -> Option<&'a Entry> {
        let key = (a, b, if is(Kind::PathInContext, b) { value } else { 0 });
        self.entries.insert(self.roots, key, || self.entries.push(value))
    }

    /// The key with which the node of `cell` was made, if it is one of this file's.
    pub fn key_of(&self, cell: usize) -> Option<(usize, u32)> {
        let node = self.node(cell).filter(|node| node.member.load(Relaxed) == self.member)?;
        Some((node.parent.load(Relaxed), node.key.load(Relaxed)))
    }

    fn push_context(&self, a: usize, b: u32) -> Option<usize> {
        self.nodes.contexts.fetch_update(Relaxed, Relaxed, |made| (made < self.capacity).then_some(made + 1)).ok()?;
        let is_same = |node: &Node| node.key.load(Relaxed) == b && node.member.load(Relaxed) == self.member;
        if let Some((cell, _)) = self.lineage(a).find(|(_, ancestor)| is_same(ancestor)) {
            return self.entries.push(cell);
        }
        let (index, node) = self.nodes.pool.push()?;
        let number = Some(self.first_node + index).filter(|&number| number <= usize::MAX >> self.site_bits)?;
        let entry = self.entries.push(number << self.site_bits)?;
        node.parent.store(a, Relaxed);
        node.member.store(self.member, Relaxed);
        node.entry.store(entry as u32, Relaxed);
        node.key.store(b, Release);
        Some(entry)
    }

    /// The node of `cell`, if that is an ordinary one.
    fn node(&self, cell: usize) -> Option<&'a Node> {
        let node = self.nodes.pool.get((cell >> self.site_bits).checked_sub(self.first_node)?);
        node.filter(|node| node.key.load(Acquire) != 0)
    }

    /// The node of `cell` and then its ancestors, each with its cell at site 0. A parent is older than its children,
    /// so this ends.
    fn lineage(&self, cell: usize) -> impl Iterator<Item = (usize, &'a Node)> {
        let step = |cell: usize| Some((cell & !(self.cell(1) - 1), self.node(cell)?));
        core::iter::successors(step(cell), move |(_, node)| step(node.parent.load(Relaxed)))
    }
}

fn is(kind: Kind, b: u32) -> bool {
    Kind::split(b).is_some_and(|(found, _)| found == kind)
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    /// One file's part of a tree.
    struct File(Entries, Roots);

    impl File {
        fn new() -> Self {
            Self(Entries::new(), Roots([const { Link::new(0) }; _]))
        }

        fn tree<'a>(&'a self, nodes: &'a Nodes, member: u32) -> Tree<'a> {
            Tree { entries: &self.0, roots: &self.1, nodes, member, first_node: 3, site_bits: 8, capacity: 1000 }
        }
    }

    impl<'a> Tree<'a> {
        fn enter(&self, cell: usize, routine: u32) -> &'a Entry {
            self.intern((cell, Kind::Context.key(routine), 0)).unwrap()
        }

        /// The records that `entry` needs in a new profile, in order.
        fn records(&self, entry: &'a Entry, generation: u32) -> Vec<(u64, usize, u32, usize)> {
            let next = || {
                let stale = self.outermost_stale(entry, generation)?;
                stale.set_record(generation, 64);
                let Record { count, a, b, value } = self.describe(stale);
                Some((count, a, b as u32, value))
            };
            core::iter::from_fn(next).collect()
        }
    }

    #[test]
    fn racing_threads_agree_on_one_entry_per_key() {
        let (file, nodes) = (File::new(), Nodes::new());
        let tree = file.tree(&nodes, 1);
        let keys = || (0..50_000).map(|number| (number / 5, Kind::Path.key(number as u32 % 5)));
        let intern_all = || keys().map(|(a, b)| tree.intern((a, b, 0)).unwrap()).collect::<Vec<_>>();
        let seen = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(intern_all)).map(|run| run.join().unwrap()));
        for (index, (a, b)) in keys().enumerate() {
            let entry = tree.entries.find(tree.roots, (a, b, 0)).unwrap();
            assert_eq!(entry.key(), (a, b));
            assert!(seen.iter().all(|entries| core::ptr::eq(entries[index], entry)));
        }
        assert!(tree.entries.find(tree.roots, (10_000, Kind::Path.key(0), 0)).is_none());
    }

    #[test]
    fn keys_with_the_same_hash_stay_apart() {
        let (file, nodes) = (File::new(), Nodes::new());
        let keys = (0..100).map(|end| Kind::Path.key(end)).map(|b| ((1 << 31) - cache_salt(b) as usize, b));
        for (a, b) in keys.clone().chain(keys) {
            assert_eq!(file.tree(&nodes, 1).intern((a, b, 0)).unwrap().key(), (a, b));
        }
        assert_eq!(file.0.0.length(), 100);
    }

    #[test]
    fn call_sites_have_their_own_nodes_and_recursion_has_none() {
        let (file, nodes) = (File::new(), Nodes::new());
        let tree = file.tree(&nodes, 1);
        let main = tree.enter(0, 1).value();
        let (first, second) = (tree.enter(main | 1, 2).value(), tree.enter(main | 2, 2).value());
        assert_eq!([main, first, second], [3 << 8, 4 << 8, 5 << 8]);
        assert_eq!(tree.enter(second | 3, 2).value(), second);
        let inner = tree.enter(first | 4, 3).value();
        assert_eq!(inner, 6 << 8);
        assert_eq!(tree.enter(inner | 5, 2).value(), first);
        assert_eq!(tree.enter(inner | 6, 1).value(), main);
    }

    #[test]
    fn an_unknown_parent_is_the_lost_node_whose_children_are_ordinary() {
        let (file, nodes) = (File::new(), Nodes::new());
        let tree = file.tree(&nodes, 1);
        let entry = tree.enter(usize::MAX, 1);
        assert_eq!((entry.key().0, entry.value()), (tree.cell(LOST_NODE), 3 << 8));
        assert_eq!(tree.enter(entry.value() | 1, 2).value(), 4 << 8);
    }

    #[test]
    fn a_full_tree_folds_new_contexts_and_keeps_old_ones() {
        for (capacity, site_bits) in [(5, 8), (1000, usize::BITS - 3)] {
            let (file, nodes) = (File::new(), Nodes::new());
            let tree = Tree { capacity, site_bits, ..file.tree(&nodes, 1) };
            let folded = tree.cell(FOLDED_NODE);
            let last = (0..5).fold(0, |cell, routine| tree.enter(cell | 1, routine).value());
            assert_eq!(last, tree.cell(7));
            for cell in [last, folded] {
                let entry = tree.enter(cell | 9, 50);
                assert_eq!((entry.key().0, entry.value()), (folded | 9, folded));
            }
            assert_eq!(tree.enter(1, 0).value(), tree.cell(3));
        }
    }

    #[test]
    fn a_new_generation_renews_ancestors_from_the_outside_in() {
        let (file, nodes) = (File::new(), Nodes::new());
        let tree = file.tree(&nodes, 1);
        let main = tree.enter(0, 1);
        tree.enter(main.value() | 1, 9);
        let leaf = tree.enter(tree.enter(main.value() | 2, 2).value(), 3);
        for generation in [1, 2] {
            let order: Vec<_> = tree.records(leaf, generation).iter().map(|record| record.2).collect();
            assert_eq!(order, [1, 2, 3].map(|routine| Kind::Context.key(routine)));
        }
    }

    #[test]
    fn contexts_and_recursion_lead_through_other_files() {
        let (files, nodes) = ([File::new(), File::new()], Nodes::new());
        let (program, library) = (files[0].tree(&nodes, 1), files[1].tree(&nodes, 2));
        let main = program.enter(0, 7).value();
        let namesake = library.enter(main | 1, 7);
        assert_eq!(namesake.value(), 4 << 8);
        assert_eq!(program.enter(namesake.value() | 2, 7).value(), main);
        let expected = [(1, 0, Kind::Foreign.key(7), main), (0, main | 1, Kind::Context.key(7), 4 << 8)];
        assert_eq!(library.records(namesake, 1), expected);
    }
}
