//! Which reads of tables are switches, and how far their tables reach.

use std::ops::Range;

use eelrs_arch::Addr;
use rustc_hash::FxHashMap;

use super::findings::Findings;
use super::jumps::{Pointee, TableRead};
use super::slice::Slicer;
use super::{Explorer, Surroundings};

/// How many of the rounds of exploring may go to making tables longer.
const MAX_LENGTHENINGS: usize = 8;
/// A table of addresses that more jumps than this share belongs to a threaded interpreter. Its labels start paths of
/// their own, where edges from every jump to every label would tie all the handlers into one tangle.
const MAX_JUMPS_PER_TABLE: usize = 2;
/// The jumps of a routine may read this many entries of tables, and that many more for each byte of it. Only many jumps
/// that share a large table get there, and those left over have their targets translated.
const MAX_ENTRIES: (u64, u64) = (1 << 20, 4);

/// How many entries are looked at of a table that starts with nonsense.
const STRAY_ENTRIES: u64 = 16;

impl<S: Surroundings> Explorer<'_, S> {
    /// Turns the `reads` of tables into switches, or else into computed jumps. Each comes after its jump.
    pub(super) fn read_tables(&self, slicer: &Slicer<'_>, reads: Vec<(Addr, TableRead)>, found: &mut Findings) {
        let survey = self.around.survey();
        let mut readers: FxHashMap<Addr, usize> = FxHashMap::default();
        for (_, read) in &reads {
            *readers.entry(read.table).or_default() += 1;
        }
        let size: u64 = self.outline.fragments.iter().map(|fragment| fragment.end - fragment.start).sum();
        let mut budget = MAX_ENTRIES.0 + MAX_ENTRIES.1 * size;
        for (jump, read) in reads {
            // Other code that reads the table may hand its entries to any jump.
            let jumps = readers[&read.table];
            let has_labels =
                read.is_absolute() && (jumps > MAX_JUMPS_PER_TABLE || survey.mentions_of(read.table) > jumps);
            let is_open = !has_labels && !self.refuted.contains(&jump) && !self.facts.all_are_labels;
            let table = read.table..self.table_end(read.table);
            let mut switch = || read.switch(slicer, table.end, &mut budget, |target| self.pointee(target, &table));
            if let Some(switch) = is_open.then(&mut switch).flatten() {
                found.switches.insert(jump, switch);
            } else {
                found.computed.push(jump);
                if !read.is_absolute() {
                    found.arithmetic.push(jump);
                }
            }
        }
    }

    /// Whether the code at `address` has no unwind entry, on a machine where a table's address cannot be misread.
    fn is_undeclared(&self, address: Addr) -> bool {
        let program = self.around.program();
        !program.abi().builds_addresses() && program.frames.covering(address).is_none()
    }

    /// Whether the table of `jump` has no first entry, which no compiler's lacks, and then leads out of the routine.
    pub(super) fn strays(&self, jump: Addr, read: &TableRead) -> bool {
        if read.is_absolute() || !self.is_undeclared(jump) {
            return false;
        }
        let image = &self.around.program().image;
        let code_at = |index| read.target(image, index).filter(|&target| self.around.survey().is_boundary(target));
        let is_outside = |target: Addr| !self.outline.contains(target) && self.is_undeclared(target);
        code_at(0).is_none() && (1..STRAY_ENTRIES).filter_map(code_at).any(is_outside)
    }

    fn pointee(&self, target: Addr, table: &Range<Addr>) -> Pointee {
        let is_boundary = self.around.survey().is_boundary(target);
        let is_inside = self.outline.contains(target) && target != self.outline.entries[0];
        let is_orphan = || self.around.is_orphan(target, self.outline, table);
        // Some linkers put a cold fragment right after its routine, where the label of an impossible case would be.
        let is_at_end = !is_inside && self.outline.has_size && self.outline.ends_fragment(target);
        if is_at_end && !(is_boundary && is_orphan()) {
            Pointee::Unreachable
        } else if !is_boundary {
            Pointee::Nonsense
        } else if is_inside || self.around.is_cold(target) {
            Pointee::Own
        } else if self.around.starts_region(target) {
            Pointee::Routine
        } else if is_orphan() {
            Pointee::Own
        } else if self.is_undeclared(self.outline.entries[0]) && self.is_undeclared(target) {
            Pointee::Routine
        } else {
            Pointee::Distant
        }
    }

    /// Lets each table reach over its `further` entry. Returns whether any may now be longer.
    pub(super) fn lengthen_tables(&mut self, further: &[(Addr, Addr)]) -> bool {
        let mut any = false;
        for &(table, entry) in further {
            if entry >= self.table_end(table) && self.lengthenings < MAX_LENGTHENINGS {
                self.last_entries.insert(table, entry);
                any = true;
            }
        }
        self.lengthenings += usize::from(any);
        any
    }

    /// Where `table` ends at the latest, unless the program checks its index.
    fn table_end(&self, table: Addr) -> Addr {
        let last = self.last_entries.get(&table).copied().unwrap_or(table);
        self.around.survey().next_mention(last).unwrap_or(Addr(u64::MAX))
    }
}
