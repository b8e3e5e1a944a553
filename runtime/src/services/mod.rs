//! The [`Service`](crate::interface::Service)s, as the trampolines call them.

mod process;
mod shard;

use core::sync::atomic::AtomicUsize;

use shard::Shard;

use crate::config;
use crate::format::{Header, UNIT};
use crate::interface::{FOLDED_NODE, Kind, MAX_ARRAY, MAX_CONTEXTS};
use crate::pool::Pool;
use crate::storage::units::{self, LINE, Unit};
use crate::tree::{Entry, Limits, Tree};

static TREE: Tree = Tree::new();
/// The [`Kind::Thread`] records, a cache line each.
static THREADS: Pool<ThreadRecord> = Pool::new();

#[repr(align(64))]
struct ThreadRecord(Unit);

// SAFETY: a unit is only numbers.
unsafe impl crate::pool::Zeroed for ThreadRecord {}

/// What probes get when there is no memory. Nothing reads these counts.
static SPARE_RECORD: Unit = Unit::new();
static SPARE_THREAD: Unit = Unit::new();
#[repr(align(8))]
struct SpareArray([AtomicUsize; MAX_ARRAY as usize * 8 / size_of::<usize>()]);
static SPARE_ARRAY: SpareArray = SpareArray([const { AtomicUsize::new(0) }; _]);

/// # Safety
/// `stack` must be the stack pointer with which the program was entered.
pub unsafe extern "C" fn start(stack: usize, _: usize) -> usize {
    // SAFETY: the caller vouches for the stack.
    unsafe { process::start(stack) };
    0
}

pub extern "C" fn attach(_: usize, _: usize) -> usize {
    process::attach();
    0
}

pub extern "C" fn flush(_: usize, _: usize) -> usize {
    process::flush();
    0
}

pub extern "C" fn record(a: usize, b: usize) -> usize {
    let (shard, b) = (Shard::current(), b as u32);
    if let Some(generation) = process::generation_of(shard)
        && let Some(entry) = TREE.find(&shard.private().roots, a, b)
        && let Some(record) = entry.record(generation)
    {
        shard.cache((a, b), record);
        return record;
    }
    make_record(a, b)
}

pub extern "C" fn array(length: usize, b: usize) -> usize {
    process::prepare_to_allocate();
    let length = length.min(MAX_ARRAY as usize);
    let Some(address) = take_units((UNIT + length * 8).next_multiple_of(LINE)) else {
        units::set_flag(Header::COUNTS_MISSING);
        return SPARE_ARRAY.0.as_ptr() as usize;
    };
    // SAFETY: the unit was just taken from a segment.
    unsafe { Unit::at(address) }.publish(length, b as u32, 0) + UNIT
}

#[cold]
#[inline(never)]
fn make_record(a: usize, b: u32) -> usize {
    let (shard, generation) = process::prepare_to_allocate();
    let is_thread = matches!(Kind::split(b), Some((Kind::Thread, _)));
    if let Some(entry) = intern(shard, a, b)
        && let Some(record) =
            if is_thread { thread_record(entry, generation) } else { profile_record(shard, entry, generation) }
    {
        shard.cache(entry.key(), record);
        return record;
    }
    units::set_flag(Header::COUNTS_MISSING);
    if is_thread { SPARE_THREAD.address() } else { SPARE_RECORD.publish(0, 0, folded_cell()) }
}

#[inline(never)]
fn intern(shard: Shard, a: usize, b: u32) -> Option<&'static Entry> {
    TREE.intern(&shard.private().roots, a, b, limits())
}

fn thread_record(entry: &Entry, generation: u32) -> Option<usize> {
    let (a, b) = entry.key();
    let record = entry.lasting_record(|| THREADS.push().map(|(_, record)| record.0.publish(a, b, 0)))?;
    entry.set_record(generation, record);
    Some(record)
}

/// The entry's record in the current profile, made if missing, after those of its ancestors.
fn profile_record(shard: Shard, entry: &Entry, generation: u32) -> Option<usize> {
    while let Some(stale) = outermost_stale(entry, generation) {
        let address = shard.private().reserve.take(take_units)?;
        let (a, b) = stale.key();
        if stale.value() == folded_cell() {
            units::set_flag(Header::CONTEXTS_FOLDED);
        }
        // SAFETY: the unit was just taken from a segment.
        stale.set_record(generation, unsafe { Unit::at(address) }.publish(a, b, stale.value()));
    }
    entry.record(generation)
}

#[inline(never)]
fn outermost_stale(entry: &Entry, generation: u32) -> Option<&Entry> {
    TREE.outermost_stale(entry, generation, limits())
}

fn take_units(size: usize) -> Option<usize> {
    units::take(size).or_else(|| process::take_units_slowly(size))
}

fn limits() -> Limits {
    let contexts = if usize::BITS == 64 { MAX_CONTEXTS } else { MAX_CONTEXTS / 4 };
    Limits { site_bits: config::site_bits(), contexts: contexts as usize }
}

fn folded_cell() -> usize {
    limits().cell(FOLDED_NODE as usize)
}
