//! The [`Service`](crate::interface::Service)s, as the trampolines call them.

mod control;
mod lifecycle;
mod measure;
mod shard;
mod threads;
pub mod tool;
mod trace;

use core::sync::atomic::AtomicUsize;

pub use control::{control, fini, init};
pub use measure::measure;
use shard::Shard;
pub use tool::{add, add_to_counter};
pub use trace::trace;

use crate::config;
use crate::contexts::{Entries, Entry, Key, Tree};
use crate::format::{Header, UNIT};
use crate::interface::{FIRST_NODE, FOLDED_NODE, Kind, MAX_ARRAY, MAX_CONTEXTS, Record};
use crate::meter::sums;
use crate::process::Shared;
use crate::storage::units::{self, LINE, Unit};

static ENTRIES: Entries = Entries::new();

/// What probes get when there is no memory. Nothing reads these counts.
static SPARE_RECORD: Unit = Unit::new();
#[repr(align(8))]
struct SpareArray([AtomicUsize; MAX_ARRAY as usize * 8 / size_of::<usize>()]);
static SPARE_ARRAY: SpareArray = SpareArray([const { AtomicUsize::new(0) }; _]);

/// # Safety
/// `stack` must be the stack pointer with which the program was entered.
pub unsafe extern "C" fn start(stack: usize, _: usize) -> usize {
    // SAFETY: the caller vouches for the stack.
    unsafe { lifecycle::start(stack) };
    tool::at_start();
    0
}

pub extern "C" fn attach(_: usize, _: usize) -> usize {
    lifecycle::attach();
    threads::attach();
    0
}

pub extern "C" fn flush(before_exec: usize, _: usize) -> usize {
    if before_exec == 0 {
        tool::at_exit();
    }
    measure::before_profile_ends(before_exec == 0);
    lifecycle::flush(before_exec != 0);
    0
}

pub extern "C" fn record(a: usize, b: usize) -> usize {
    if b as u32 == Kind::Thread.key(0) { threads::record(a) } else { find_record((a, b as u32, 0)) }
}

pub extern "C" fn path_in_context(number: usize, b: usize) -> usize {
    find_record((threads::current_cell() >> config::site_bits() << config::site_bits(), b as u32, number))
}

fn find_record(key: Key) -> usize {
    let shard = Shard::current();
    if let Some(generation) = lifecycle::generation_of(shard)
        && let Some(entry) = ENTRIES.find(&shard.private().roots, key)
        && let Some(record) = entry.record(generation)
    {
        shard.cache(key, record);
        if lifecycle::generation() == generation {
            return record;
        }
    }
    measure::uncharged(&|| make_record(key))
}

pub extern "C" fn array(length: usize, b: usize) -> usize {
    let length = length.min(MAX_ARRAY as usize);
    loop {
        let (_, generation) = lifecycle::prepare_to_allocate();
        let Some(address) = take_units((UNIT + length * 8).next_multiple_of(LINE)) else {
            units::set_flag(Header::COUNTS_MISSING);
            return SPARE_ARRAY.0.as_ptr() as usize;
        };
        // SAFETY: the unit was just taken from a segment.
        let counters = unsafe { Unit::at(address) }.publish(length, b as u32, 0) + UNIT;
        if lifecycle::generation() == generation {
            return counters;
        }
    }
}

#[cold]
#[inline(never)]
fn make_record(key: Key) -> usize {
    loop {
        let (shard, generation) = lifecycle::prepare_to_allocate();
        let tree = tree_of(shard);
        let record = tree.intern(key).and_then(|entry| {
            let (a, b) = entry.key();
            profile_record(shard, &tree, entry, generation).inspect(|&record| shard.cache((a, b, key.2), record))
        });
        if lifecycle::generation() == generation {
            return record.unwrap_or_else(|| {
                units::set_flag(Header::COUNTS_MISSING);
                SPARE_RECORD.publish(0, 0, tree.cell(FOLDED_NODE))
            });
        }
        // Another thread has begun a new profile meanwhile, and these units may be the last one's.
        shard.private().reserve.clear();
    }
}

/// The entry's record in the current profile, made if missing, after those of its ancestors.
#[inline(never)]
fn profile_record(shard: Shard, tree: &Tree<'static>, entry: &'static Entry, generation: u32) -> Option<usize> {
    while let Some(stale) = tree.outermost_stale(entry, generation) {
        let described @ Record { count: member, a, b, value } = tree.describe(stale);
        let address = match sums::header_for(&described) {
            Some(header) => sums::place(take_units(sums::size_with(&header))?, &header),
            None => shard.private().reserve.take(take_units)?,
        };
        // SAFETY: the unit is taken from a segment.
        let unit = unsafe { Unit::at(address) };
        if member != 0 {
            unit.set_count(Shared::current().identity_of(member as usize));
        }
        if value == tree.cell(FOLDED_NODE) && matches!(Kind::split(b as u32), Some((Kind::Context, _))) {
            units::set_flag(Header::CONTEXTS_FOLDED);
        }
        stale.set_record(generation, unit.publish(a, b as u32, value));
    }
    entry.record(generation)
}

fn take_units(size: usize) -> Option<usize> {
    units::take(size).or_else(|| lifecycle::take_units_slowly(size))
}

fn tree_of(shard: Shard) -> Tree<'static> {
    let capacity = if usize::BITS == 64 { MAX_CONTEXTS } else { MAX_CONTEXTS / 4 } as usize;
    let shared = Shared::current();
    Tree {
        entries: &ENTRIES,
        roots: &shard.private().roots,
        nodes: &shared.nodes,
        member: shared.member(),
        // A profile may hold nodes from before and after its file has joined the others.
        first_node: FIRST_NODE as usize + if shared.is_early() { capacity } else { 0 },
        site_bits: config::site_bits(),
        capacity,
    }
}
