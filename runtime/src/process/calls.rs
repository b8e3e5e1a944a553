//! Counting calls along the links of the tree, and telling profiles what those are.
//!
//! A live profile describes a chunk of links when some arena first counts in it, and each ancestor before its
//! descendants. So it has no orphans whenever the process dies, and only as much of the tree as has been near a count.

use core::cell::Cell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::{Member, Process, Words};
use crate::contexts::{Chunk, Link, Owner, SITE_BITS};
use crate::format::{Encoder, Header, Sink, UNIT};
use crate::interface::{CHUNK, CHUNK_BYTES, Callee, FOLDED_NODE, Kind, ThreadWord, link_key, short_identity};
use crate::memory::{self, List, WORD, address_of};
use crate::meter::sums;
use crate::storage::Contexts;
use crate::storage::units::{LINE, Unit};

impl Process {
    fn owner_of(&self, link: &Link) -> (&Chunk, &'static Member) {
        let chunk = self.tree.chunk_of(link).expect("the link is in a chunk");
        // SAFETY: a chunk of links is named after its member, and members stay.
        (chunk, unsafe { &*(chunk.owner.load(Relaxed) as *const Member) })
    }
}

impl Member {
    /// See [`Service::Enter`](crate::interface::Service::Enter).
    #[inline(never)]
    pub fn enter(&'static self, words: &Words, slot_or_link: usize, callee: Callee) -> &'static Link {
        let tree = &self.process().tree;
        // SAFETY: what is no slot is a link.
        let sibling = || tree.address_of(unsafe { &*(slot_or_link as *const Link) }.from());
        let cell = if tree.slots.contains(slot_or_link) { slot_or_link } else { sibling() };
        let room = (self.config().area - self.config().calls) as usize;
        let owner = Owner { name: address_of(self), salt: self.salt(), room, supply: &self.links };
        let link = tree.enter(cell, owner, callee, |link| _ = self.describe(link));
        if link.and_then(|link| if callee.is_counted { self.count(words, link) } else { Some(()) }).is_none() {
            self.units.set_flag(Header::COUNTS_MISSING);
        }
        link.unwrap_or(tree.root(FOLDED_NODE))
    }

    /// The link to one of its routines from `cell`, as profiles number that.
    pub fn link_from(&self, cell: usize, subject: u32) -> Option<&'static Link> {
        let tree = &self.process().tree;
        tree.find(tree.address_of(cell), link_key(self.salt(), subject))
    }

    /// The key of the record for the link that made the node of `cell`, if that is one of its own.
    pub fn key_of(&self, cell: usize) -> Option<(usize, u32)> {
        let link = self.process().tree.maker_of(cell).filter(|link| self.owns(link))?;
        Some((link.from(), Kind::Context.key(link.subject(self.salt()))))
    }

    fn owns(&self, link: &Link) -> bool {
        core::ptr::eq(self.process().owner_of(link).1, self)
    }

    fn count(&'static self, words: &Words, link: &Link) -> Option<()> {
        let (chunk, index) = link.position();
        // SAFETY: an arena has a place for each chunk.
        let own = unsafe { memory::word(words.get(ThreadWord::Arena) + chunk * WORD) };
        let place = if self.has_twin() { &self.process().tree.chunks.get(chunk)?.shared_counts } else { own };
        let mut counts = place.load(Acquire);
        if counts == 0 {
            counts = self.make_counts(chunk)?;
            place.store(counts, SeqCst);
            // A twin may have come meanwhile.
            if self.has_twin() {
                own.store(0, Release);
            }
        }
        // SAFETY: the counts are in a segment.
        unsafe { sums::add(counts + 8 * index, 1, true) };
        Some(())
    }

    #[inline(never)]
    fn make_counts(&'static self, index: usize) -> Option<usize> {
        let chunk = self.process().tree.chunks.get(index)?;
        for link in chunk.links.get()?.all.iter().filter(|link| link.is_made()) {
            self.describe(link)?;
        }
        let records = self.units.offset_of(self.records_of(chunk)?);
        let publish = |unit: &Unit| {
            let offsets = records.zip(self.units.offset_of(unit.address()));
            unit.set_count(offsets.map_or(0, |(records, own)| (records as u64).wrapping_sub(own as u64)));
            unit.publish(CHUNK, Kind::Calls.key(index as u32), 0);
        };
        // A twin's probes meet the places of the other's links, and have to find zeros there.
        let place = if self.has_twin() { 0 } else { chunk.in_areas.load(Relaxed) };
        if place != 0 {
            let (area, _held) = (self.area(), self.process().hold());
            // SAFETY: that is the lock, and the chunk is this member's.
            return Some(unsafe { area.add_calls(self.config(), place, publish) } + UNIT);
        }
        let address = self.take_units(CHUNK_BYTES.next_multiple_of(LINE))?;
        // SAFETY: the unit was just taken from a segment.
        publish(unsafe { Unit::at(address) });
        Some(address + UNIT)
    }

    /// The address of the records for the links of `chunk`, made if missing.
    fn records_of(&'static self, chunk: &Chunk) -> Option<usize> {
        if chunk.records.load(Acquire) == 0 {
            let _ = chunk.records.compare_exchange(0, self.take_units(CHUNK * UNIT)?, AcqRel, Acquire);
        }
        Some(chunk.records.load(Acquire))
    }

    /// Makes sure that its profile describes the node of `cell`, as profiles number that.
    pub fn describe_node(&'static self, cell: usize) -> Option<()> {
        self.process().tree.maker_of(cell).map_or(Some(()), |maker| self.describe(maker))
    }

    /// Likewise `link`.
    #[inline(never)]
    fn describe(&'static self, link: &'static Link) -> Option<()> {
        while let Some(outermost) = link.lineage().take_while(|link| !self.describes(link)).last() {
            let (chunk, owner) = self.process().owner_of(outermost);
            let (from, to, subject) = (outermost.from(), outermost.to(), outermost.subject(owner.salt()));
            if core::ptr::eq(owner, self) {
                if to >> SITE_BITS == FOLDED_NODE as usize {
                    self.units.set_flag(Header::CONTEXTS_FOLDED);
                }
                // SAFETY: the unit is among the chunk's.
                let unit = unsafe { Unit::at(self.records_of(chunk)? + outermost.position().1 * UNIT) };
                unit.publish(from, Kind::Context.key(subject), to);
            } else {
                // SAFETY: the unit was just taken from a segment.
                let unit = unsafe { Unit::at(self.take_units(LINE)?) };
                unit.set_count(short_identity(owner.config().identity));
                self.entries.insert(&self.foreign, (to, 0, 0), unit.publish(from, Kind::Foreign.key(subject), to))?;
            }
        }
        Some(())
    }

    fn describes(&self, link: &Link) -> bool {
        let (chunk, owner) = self.process().owner_of(link);
        if !core::ptr::eq(owner, self) {
            return self.entries.find(&self.foreign, (link.to(), 0, 0)).is_some();
        }
        let records = chunk.records.load(Acquire);
        // SAFETY: the unit is among the chunk's.
        records != 0 && unsafe { Unit::at(records + link.position().1 * UNIT) }.is_in_use()
    }
}

/// The links that a compact profile of one member needs. Each has its calls in its tally meanwhile.
pub(super) struct Needed<'a> {
    member: &'static Member,
    links: &'a mut List<usize>,
}

impl<'a> Needed<'a> {
    const IS_LISTED: u64 = 1 << 63;

    /// # Safety
    /// The caller must hold the lock for as long as this lives.
    pub(super) unsafe fn new(member: &'static Member, links: &'a mut List<usize>) -> Self {
        links.clear();
        Self { member, links }
    }

    /// Lists `link` and its ancestors, and adds `calls` to its own.
    #[inline(never)]
    fn add(&mut self, link: &'static Link, mut calls: u64) {
        for link in link.lineage() {
            // SAFETY: the lock is held.
            let Some(tally) = (unsafe { self.member.process().tree.tally(link) }) else { return };
            let is_listed = tally.get() != 0;
            if !is_listed && self.links.push(address_of(link)).is_none() {
                return self.member.units.set_flag(Header::COUNTS_MISSING);
            }
            tally.set(tally.get().wrapping_add(core::mem::take(&mut calls)) | Self::IS_LISTED);
            if is_listed {
                return;
            }
        }
    }
}

impl Contexts for Needed<'_> {
    fn add_calls(&mut self, chunk: u32, index: usize, count: u64) {
        if let Some(links) = self.member.process().tree.chunks.get(chunk as usize).and_then(|it| it.links.get()) {
            self.add(&links.all[index], count);
        }
    }

    fn mention(&mut self, cell: usize, routine: Option<u32>) {
        let link = routine.and_then(|routine| self.member.link_from(cell, routine));
        if let Some(link) = link.or_else(|| self.member.process().tree.maker_of(cell)) {
            self.add(link, 0);
        }
    }

    #[inline(never)]
    fn write(&mut self, encoder: &mut Encoder<impl Sink>) {
        for &address in self.links.items() {
            // SAFETY: the list holds links, and the lock is held.
            let (link, tally) = unsafe {
                let link = &*(address as *const Link);
                (link, self.member.process().tree.tally(link).map_or(0, Cell::take))
            };
            let owner = self.member.process().owner_of(link).1;
            let (from, to, subject) = (link.from() as u64, link.to() as u64, link.subject(owner.salt()));
            if core::ptr::eq(owner, self.member) {
                encoder.context(from, subject, to, tally & !Self::IS_LISTED);
            } else {
                encoder.foreign(from, subject, to, short_identity(owner.config().identity));
            }
        }
        self.links.clear();
    }
}
