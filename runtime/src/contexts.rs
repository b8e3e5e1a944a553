//! The shape of the calling context tree, which all threads and files of a process share.
//!
//! It only grows, needs no lock, and is never freed, so that a cell stays safe to use however stale it is. It is private
//! memory: a forked child inherits the shape, and counts anew. [`interface::Link`] has the layout that probes rely on.

use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::format::UNIT;
use crate::interface::{
    self, CHUNK, CHUNK_BYTES, Callee, FIRST_NODE, FOLDED_NODE, LINK_ALIGNMENT, LOST_NODE, MAX_CONTEXTS, PACKED_SHIFT,
    PLACE_SCALE, ROOT_NODE, link_key,
};
use crate::memory::{self, DenseHeap, Heap, Pointer, Pool, WORD, Zeroed, address_of};
use crate::system::PACKS_SLOTS;

pub const SITE_BITS: u32 = interface::site_bits(WORD as u8);
const CAPACITY: usize = MAX_CONTEXTS as usize / if WORD == 8 { 1 } else { 4 };
/// Chunks beyond the capacity hold the links of a full tree, and make up for those that files leave half empty.
const MOST_CHUNKS: usize = CAPACITY / CHUNK + 2048;
/// Entries in an arena. Each file takes one too.
pub const PLACES: usize = MOST_CHUNKS + 4096;
/// The most bytes of nodes before the tree folds.
const MOST_NODE_BYTES: usize = if WORD == 8 { 2 << 30 } else { 128 << 20 };
/// A probe may round a stale cell down to the size of another routine's node. It then still finds slots.
pub const SLAB: usize = 64 << 10;
/// Nodes that are smaller than this are taken from runs of this size.
const RUN_BITS: u32 = 12;
/// A table of other callees grows to spare them a collision, up to this many entries for each.
const SPARSEST: usize = 16;
/// The bits of a link's address that a packed slot has to tell.
const LINK_BITS: usize = !(LINK_ALIGNMENT as usize - 1);
/// The first links lie among the process's other belongings, which spares small programs a mapping.
const CHUNKS_IN_HEAP: usize = 64;

/// See [`interface::Link`].
#[repr(C)]
#[cfg_attr(target_pointer_width = "64", repr(align(64)))]
pub struct Link {
    /// Stored last.
    key: AtomicU32,
    chunk: AtomicUsize,
    place: AtomicUsize,
    target: AtomicUsize,
    others: AtomicUsize,
    from: AtomicUsize,
    to: AtomicUsize,
    /// The link that made the node which it leaves, if that is an ordinary one.
    parent: Pointer<Link>,
}

const _: () = {
    assert!(!PACKS_SLOTS || align_of::<Link>() == LINK_ALIGNMENT as usize);
    assert!(offset_of!(Link, chunk) == interface::Link::Chunk as usize * WORD);
    assert!(offset_of!(Link, target) == interface::Link::Target as usize * WORD);
    assert!(offset_of!(Link, to) == interface::Link::To as usize * WORD);
};

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Link {}

impl Link {
    /// The cell that it leaves, as profiles number it.
    pub fn from(&self) -> usize {
        self.from.load(Relaxed)
    }

    /// Likewise the one that it enters.
    pub fn to(&self) -> usize {
        self.to.load(Relaxed)
    }

    /// The cell that probes make current.
    pub fn target(&self) -> usize {
        self.target.load(Relaxed)
    }

    /// The index of its chunk, and its own in that.
    pub fn position(&self) -> (usize, usize) {
        (self.chunk.load(Relaxed) / WORD, self.place.load(Relaxed) / 8)
    }

    pub fn is_made(&self) -> bool {
        self.key() != 0
    }

    fn key(&self) -> u32 {
        self.key.load(Acquire)
    }

    /// The routine that it enters, given its file's `salt`.
    pub fn subject(&self, salt: u32) -> u32 {
        (self.key() >> 1).wrapping_sub(salt) % Callee::MAX_SUBJECT
    }

    /// Itself, and then the links that made its ancestors. A parent is older than its children, so this ends.
    pub fn lineage(&'static self) -> impl Iterator<Item = &'static Self> {
        core::iter::successors(Some(self), |link| link.parent.get())
    }
}

/// The links of one chunk.
pub struct Links {
    pub all: [Link; CHUNK],
    tallies: [Cell<u64>; CHUNK],
}

// SAFETY: only the holder of the lock uses the cells.
unsafe impl Sync for Links {}

/// A place in each arena: for the counts of [`CHUNK`] links of one file, or for that file's area.
pub struct Chunk {
    /// Null for an area.
    pub links: Pointer<Links>,
    taken: AtomicUsize,
    /// What its owner has passed as [`Owner::name`].
    pub owner: AtomicUsize,
    /// Where its owner's areas have the record of its counts, from the start of their room for calls; or zero.
    pub in_areas: AtomicUsize,
    /// The address of the records that describe its links in the owner's profile, or zero.
    pub records: AtomicUsize,
    /// The address of counts for its links that all threads share, or zero. Only a file that is loaded twice has those.
    pub shared_counts: AtomicUsize,
}

// SAFETY: all fields are numbers.
unsafe impl Zeroed for Chunk {}
// SAFETY: its items are.
unsafe impl Zeroed for Links {}

/// The file that a link belongs to.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub name: usize,
    pub salt: u32,
    /// The bytes that its areas have for the counts of calls.
    pub room: usize,
    pub supply: &'a Supply,
}

/// Where a file takes links from. All zeros is one that has had none.
#[derive(Default)]
pub struct Supply {
    /// One more than the index of its last chunk.
    chunk: AtomicUsize,
    /// How many it has had.
    chunks: AtomicUsize,
}

/// All zeros is a tree without [roots](Self::plant).
pub struct Tree {
    pub heap: Heap<64>,
    pub slots: DenseHeap<SLAB>,
    later_links: DenseHeap<64>,
    pub chunks: Pool<Chunk>,
    /// The link that made each ordinary node, by number.
    nodes: Pool<Pointer<Link>>,
    /// Those that stand for the making of the others.
    roots: [Pointer<Link>; FIRST_NODE as usize],
    /// The logarithm of the size of the nodes that stand for any routine.
    root_bits: AtomicU32,
    /// For each size, the next free node of a run.
    runs: [AtomicUsize; RUN_BITS as usize],
    links: AtomicUsize,
    node_bytes: AtomicUsize,
}

/// The links of a slot's further callees. Entries that are free hold its first link.
#[repr(C)]
struct Others {
    mask: usize,
    entries: [Pointer<Link>; 0],
}

impl Others {
    fn entries(&self) -> &[Pointer<Link>] {
        // SAFETY: that many follow.
        unsafe { core::slice::from_raw_parts(self.entries.as_ptr(), self.mask + 1) }
    }

    /// The entry that has `key` or else is free, and whether that is where probes look.
    fn search(&self, first: &Link, key: u32) -> Option<(&Pointer<Link>, bool)> {
        let home = key as usize >> 1;
        let mut entries = (0..=self.mask).map(|step| (&self.entries()[(home + step) & self.mask], step == 0));
        entries.find(|(entry, _)| entry.get().is_some_and(|link| link.key() == key || core::ptr::eq(link, first)))
    }
}

impl Tree {
    /// Makes the roots, or new ones if they are smaller than `1 << node_bits` bytes. The caller holds the lock.
    pub fn plant(&self, node_bits: u32) -> Option<()> {
        for number in [ROOT_NODE, LOST_NODE, FOLDED_NODE] {
            let (root, is_thread_root) = (&self.roots[number as usize], number == ROOT_NODE);
            if root.get().is_none() || !is_thread_root && node_bits > self.root_bits.load(Relaxed) {
                let link = self.heap.make::<Link>()?;
                link.to.store((number as usize) << SITE_BITS, Relaxed);
                self.add_node(link, node_bits.max((2 * WORD).ilog2()))?;
                root.set(Some(link));
            }
        }
        self.root_bits.store(node_bits.max(self.root_bits.load(Relaxed)), Relaxed);
        Some(())
    }

    /// What stands for the making of one of the first nodes.
    pub fn root(&self, number: u32) -> &'static Link {
        self.roots[number as usize].get().expect("the tree has been planted")
    }

    /// The link that made the node of a `cell`, as profiles number it, if that is an ordinary one.
    pub fn maker_of(&self, cell: usize) -> Option<&'static Link> {
        self.nodes.get((cell >> SITE_BITS).checked_sub(FIRST_NODE as usize)?)?.get()
    }

    /// A number for `link`. It is zero, but while a compact profile is made.
    ///
    /// # Safety
    /// The caller must hold the lock.
    pub unsafe fn tally(&self, link: &Link) -> Option<&Cell<u64>> {
        self.chunk_of(link)?.links.get()?.tallies.get(link.position().1)
    }

    pub fn chunk_of(&self, link: &Link) -> Option<&Chunk> {
        self.chunks.get(link.position().0)
    }

    /// The number that profiles have for the cell at this address.
    pub fn number_of(&self, cell: usize) -> usize {
        for bits in (2 * WORD).ilog2()..=self.root_bits.load(Relaxed).max((2 * WORD).ilog2()) {
            let node = cell & !((1 << bits) - 1);
            if let Some(maker) = first_link(node).filter(|link| link.target() == node + WORD && node != cell) {
                return maker.to() + ((cell - node) / WORD - 1).min((1 << SITE_BITS) - 1);
            }
        }
        (LOST_NODE as usize) << SITE_BITS
    }

    /// The inverse of that.
    pub fn address_of(&self, cell: usize) -> usize {
        let (node, site) = (cell >> SITE_BITS, cell % (1 << SITE_BITS));
        let maker = if node < FIRST_NODE as usize { Some(self.root(node as u32)) } else { self.maker_of(cell) };
        maker.map_or(self.root(LOST_NODE).target(), |maker| maker.target() + site * WORD)
    }

    /// The link with `key` from the cell at this address.
    pub fn find(&self, cell: usize, key: u32) -> Option<&'static Link> {
        let first = first_link(cell)?;
        if first.key() == key {
            return Some(first);
        }
        // SAFETY: the word is zero or a table, and those stay.
        let others = unsafe { (first.others.load(Acquire) as *const Others).as_ref() }?;
        others.search(first, key)?.0.get().filter(|link| link.key() == key)
    }

    /// The same, made if missing. `prepare` sees a new link before probes can. A call for which the tree has no room
    /// leaves and enters [`FOLDED_NODE`]. Fails only for lack of memory.
    #[inline]
    pub fn enter(
        &self,
        cell: usize,
        owner: Owner<'_>,
        callee: Callee,
        prepare: impl Fn(&'static Link),
    ) -> Option<&'static Link> {
        let key = link_key(owner.salt, callee.subject);
        if let Some(link) = self.find(cell, key) {
            return Some(link);
        }
        let mut from = self.number_of(cell);
        let is_full = self.links.load(Relaxed) >= CAPACITY || self.node_bytes.load(Relaxed) >= MOST_NODE_BYTES;
        if is_full {
            from = ((FOLDED_NODE as usize) << SITE_BITS) + from % (1 << SITE_BITS);
        }
        // A root that has been outgrown still has slots of its own.
        let cell = if is_full || from >> SITE_BITS == LOST_NODE as usize { self.address_of(from) } else { cell };
        if let Some(link) = self.find(cell, key) {
            return Some(link);
        }
        let link = self.make(from, key, owner, callee.node_bits)?;
        prepare(link);
        self.publish(cell, link);
        Some(link)
    }

    #[inline(never)]
    fn make(&self, from: usize, key: u32, owner: Owner<'_>, node_bits: u32) -> Option<&'static Link> {
        let link = self.take_link(owner)?;
        link.from.store(from, Relaxed);
        link.parent.set(self.maker_of(from));
        let is_same = |ancestor: &&Link| ancestor.key() == key;
        let existing = match from >> SITE_BITS {
            node if node == FOLDED_NODE as usize => Some(self.root(FOLDED_NODE)),
            // A routine that is never current is nobody's ancestor.
            _ if node_bits == 0 => None,
            _ => link.lineage().skip(1).find(is_same),
        };
        if let Some(maker) = existing {
            link.target.store(maker.target(), Relaxed);
            link.to.store(maker.to(), Relaxed);
        } else {
            let (index, node) = self.nodes.push()?;
            link.to.store((FIRST_NODE as usize + index) << SITE_BITS, Relaxed);
            if node_bits != 0 {
                self.add_node(link, node_bits)?;
            }
            node.set(Some(link));
        }
        self.links.fetch_add(1, Relaxed);
        link.key.store(key, Release);
        Some(link)
    }

    fn take_link(&self, owner: Owner<'_>) -> Option<&'static Link> {
        loop {
            let current = owner.supply.chunk.load(Acquire);
            if let Some(chunk) = self.chunks.get(current.wrapping_sub(1))
                && let index = chunk.taken.fetch_add(1, Relaxed)
                && let Some(link) = chunk.links.get()?.all.get(index)
            {
                link.chunk.store((current - 1) * WORD, Relaxed);
                link.place.store(index * 8, Relaxed);
                return Some(link);
            }
            let links = match self.chunks.length() {
                ..CHUNKS_IN_HEAP => self.heap.make()?,
                CHUNKS_IN_HEAP..MOST_CHUNKS => self.later_links.make()?,
                _ => return None,
            };
            let (index, chunk) = self.chunks.push()?;
            chunk.owner.store(owner.name, Relaxed);
            chunk.links.set(Some(links));
            let place = UNIT + CHUNK_BYTES * owner.supply.chunks.fetch_add(1, Relaxed);
            chunk.in_areas.store(if place + CHUNK_BYTES <= owner.room { place } else { 0 }, Relaxed);
            let _ = owner.supply.chunk.compare_exchange(current, index + 1, AcqRel, Acquire);
        }
    }

    /// Gives `maker` a node of `1 << bits` bytes.
    fn add_node(&self, maker: &Link, bits: u32) -> Option<()> {
        let (size, run) = (1usize << bits, 1usize << RUN_BITS);
        let node = match self.runs.get(bits as usize) {
            None => self.slots.take(size, size)?,
            Some(next) => match next.fetch_update(AcqRel, Acquire, |next| (next % run != 0).then(|| next + size)) {
                Ok(node) => node,
                // A race here wastes the rest of a run.
                Err(_) => self.slots.take(run, run).inspect(|&first| next.store(first + size, Release))?,
            },
        };
        self.node_bytes.fetch_add(size, Relaxed);
        maker.target.store(node + WORD, Relaxed);
        // SAFETY: the node is new.
        unsafe { memory::word(node) }.store(slot_contents(node, maker, 0), Release);
        Some(())
    }

    /// Lets probes find `link` from `cell`. If it loses a race, another is made for the next call.
    #[inline(never)]
    fn publish(&self, cell: usize, link: &'static Link) {
        // SAFETY: a cell is the address of a slot.
        let slot = unsafe { memory::word(cell) };
        let record = self.chunk_of(link).map_or(0, |chunk| chunk.in_areas.load(Relaxed));
        let count = if record == 0 { 0 } else { record + UNIT + link.place.load(Relaxed) };
        let _ = slot.compare_exchange(0, slot_contents(cell, link, count), AcqRel, Acquire);
        let Some(first) = first_link(cell).filter(|first| first.key() != link.key()) else { return };
        // SAFETY: the word is zero or a table, and those stay.
        let old = unsafe { (first.others.load(Acquire) as *const Others).as_ref() };
        let entries = old.map_or(&[][..], Others::entries).iter().filter_map(Pointer::get);
        let known = entries.filter(|&other| !core::ptr::eq(other, first));
        let size = old.map_or(0, |old| old.mask + 1);
        if let Some((entry, is_home)) = old.and_then(|old| old.search(first, link.key()))
            && (is_home || size >= SPARSEST * (known.clone().count() + 1))
        {
            return entry.set(Some(link));
        }
        let size = (2 * size).max(4);
        let Some(address) = self.heap.take((1 + size) * WORD, WORD) else { return };
        // SAFETY: the memory is new.
        let new = unsafe {
            (address as *mut usize).write(size - 1);
            &*(address as *const Others)
        };
        for entry in new.entries() {
            entry.set(Some(first));
        }
        for other in known.chain([link]) {
            if let Some((entry, _)) = new.search(first, other.key()) {
                entry.set(Some(other));
            }
        }
        first.others.store(address, Release);
    }
}

/// What makes the slot at `address` lead to `link`, whose count is at this `place` in the room for calls.
fn slot_contents(address: usize, link: &Link, place: usize) -> usize {
    let difference = address ^ address_of(link);
    if PACKS_SLOTS {
        ((difference & LINK_BITS) << PACKED_SHIFT) | (place / usize::from(PLACE_SCALE))
    } else {
        difference
    }
}

/// The link that the slot at `address` leads to.
fn first_link(address: usize) -> Option<&'static Link> {
    // SAFETY: callers pass slots, which hold zero or what leads to a link.
    unsafe {
        let contents = memory::word(address).load(Acquire);
        let link = if PACKS_SLOTS { (address ^ (contents >> PACKED_SHIFT)) & LINK_BITS } else { address ^ contents };
        (contents != 0).then(|| &*(link as *const Link))
    }
}

#[cfg(test)]
mod tests {
    use std::boxed::Box;
    use std::vec::Vec;

    use super::*;

    const NODE_BITS: u32 = 8;

    /// One file's view of a tree.
    struct File(&'static Tree, u32, Supply);

    fn tree() -> &'static Tree {
        // SAFETY: zeros are a tree.
        let tree: &'static Tree = Box::leak(Box::new(unsafe { core::mem::zeroed() }));
        tree.plant(NODE_BITS).unwrap();
        tree
    }

    impl File {
        fn new(tree: &'static Tree, salt: u32) -> Self {
            Self(tree, salt, Supply::default())
        }

        /// The call of `subject` from a site of the node that `caller` enters.
        fn call(&self, caller: &Link, site: usize, subject: u32) -> &'static Link {
            let owner = Owner { name: 0, salt: self.1, room: interface::room_for_calls(2), supply: &self.2 };
            let callee = Callee { subject, node_bits: NODE_BITS, is_counted: true };
            self.0.enter(caller.target() + site * WORD, owner, callee, |_| ()).unwrap()
        }
    }

    #[test]
    fn call_sites_have_their_own_nodes_and_recursion_has_none() {
        let file = File::new(tree(), 77);
        let main = file.call(file.0.root(ROOT_NODE), 0, 1);
        let (first, second) = (file.call(main, 1, 2), file.call(main, 30, 2));
        assert_eq!([main, first, second].map(|link| link.to() >> SITE_BITS), [3, 4, 5]);
        assert_eq!((second.from(), second.subject(77)), (main.to() + 30, 2));
        assert_eq!(file.call(second, 3, 2).target(), second.target());
        let inner = file.call(first, 4, 3);
        assert_eq!([file.call(inner, 5, 2).to(), file.call(inner, 6, 1).to()], [first.to(), main.to()]);
        assert_eq!(file.0.address_of(file.0.number_of(inner.target() + 7 * WORD)), inner.target() + 7 * WORD);
    }

    #[test]
    fn one_site_tells_many_callees_apart() {
        let file = File::new(tree(), 0);
        let main = file.call(file.0.root(ROOT_NODE), 0, 1);
        let call_all = || (2..600).map(|index| address_of(file.call(main, 1, index * index))).collect::<Vec<_>>();
        assert_eq!(call_all(), call_all());
        assert_eq!(file.0.links.load(Relaxed), 599);
    }

    #[test]
    fn racing_threads_get_the_right_links() {
        let file = File::new(tree(), 5);
        let descend = || {
            for way in 0..20_000 {
                let mut caller = file.0.root(ROOT_NODE);
                for depth in 0..4 {
                    let (site, subject) = (if depth == 0 { 0 } else { way >> (3 * depth) & 7 }, 4 * depth + way % 3);
                    let link = file.call(caller, site, subject as u32);
                    assert_eq!((link.from(), link.subject(5)), (caller.to() + site, subject as u32));
                    caller = link;
                }
            }
        };
        std::thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(descend))));
    }

    #[test]
    fn a_full_tree_folds_new_contexts_and_keeps_old_ones() {
        let file = File::new(tree(), 0);
        let (main, folded) = (file.call(file.0.root(ROOT_NODE), 0, 1), file.0.root(FOLDED_NODE));
        file.0.links.store(CAPACITY, Relaxed);
        for caller in [main, folded] {
            let link = file.call(caller, 9, 50);
            assert_eq!((link.from(), link.to(), link.target()), (folded.to() + 9, folded.to(), folded.target()));
        }
        assert_eq!(file.call(file.0.root(ROOT_NODE), 0, 1).to(), main.to());
    }

    #[test]
    fn recursion_leads_through_other_files() {
        let tree = tree();
        let (program, library) = (File::new(tree, 100), File::new(tree, 9000));
        let main = program.call(tree.root(ROOT_NODE), 0, 7);
        let namesake = library.call(main, 1, 7);
        assert_ne!(namesake.to(), main.to());
        assert_eq!(program.call(namesake, 2, 7).to(), main.to());
    }
}
