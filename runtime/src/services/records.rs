//! The records and arrays that probes ask for.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{counting_member, measure, member, words};
use crate::config;
use crate::contexts::SITE_BITS;
use crate::format::{Header, UNIT};
use crate::graphs::{Row, Stored};
use crate::interface::{Kind, MAX_ARRAY, MAX_PATH_RECORDS, Record, ThreadWord};
use crate::keys::Key;
use crate::memory::WORD;
use crate::meter::sums;
use crate::process::{Area, Member};
use crate::storage::units::{LINE, Unit};

/// What probes get in the place of a record, or of an array when there is no memory. Nothing reads these counts.
static SPARE_RECORD: Unit = Unit::new();
#[repr(align(8))]
struct SpareArray([AtomicUsize; MAX_ARRAY as usize * 8 / WORD]);
static SPARE_ARRAY: SpareArray = SpareArray([const { AtomicUsize::new(0) }; _]);

pub extern "C" fn record(a: usize, b: usize) -> usize {
    find_record((a, b as u32, 0))
}

pub extern "C" fn path_in_context(number: usize, b: usize) -> usize {
    find_record((current_cell(member()) >> SITE_BITS << SITE_BITS, b as u32, number))
}

/// The calling thread's cell, as profiles number it.
pub(super) fn current_cell(member: &'static Member) -> usize {
    member.process().tree.number_of(words(member).get(ThreadWord::Cell))
}

pub extern "C" fn array(length: usize, b: usize) -> usize {
    let member = counting_member();
    make_array(member, length.min(MAX_ARRAY as usize), b as u32).unwrap_or_else(|| {
        member.units.set_flag(Header::COUNTS_MISSING);
        SPARE_ARRAY.0.as_ptr() as usize
    })
}

fn make_array(member: &'static Member, length: usize, key: u32) -> Option<usize> {
    let address = member.take_units((UNIT + length * 8).next_multiple_of(LINE))?;
    // SAFETY: the unit was just taken from a segment.
    Some(unsafe { Unit::at(address) }.publish(length, key, 0) + UNIT)
}

#[inline]
pub(super) fn find_record(key: Key) -> usize {
    let (member, area) = (member(), member().area());
    if member.is_armed()
        && let Some(record) = member.entries.find(&area.private().roots, key)
    {
        area.cache(member.config().cache_bits, key, record);
        return record;
    }
    measure::uncharged(|| make_record(key))
}

/// Like [`find_record`], but without counting a path that has no room for one. That has zero.
pub(super) fn find_record_for_costs(key: Key) -> usize {
    let private = member().area().private();
    let is_full = private.path_records.load(Relaxed) >= MAX_PATH_RECORDS && graph_and_number(key).is_some();
    if is_full { member().entries.find(&private.roots, key).unwrap_or(0) } else { find_record(key) }
}

#[cold]
#[inline(never)]
fn make_record(key: Key) -> usize {
    let member = counting_member();
    let area = member.area();
    if let Some(record) = member.entries.find(&area.private().roots, key) {
        return record;
    }
    let outcome = match graph_and_number(key) {
        Some((graph, end, number)) if area.private().path_records.load(Relaxed) >= MAX_PATH_RECORDS => {
            count_steps(member, area, graph, end, number).map(|()| SPARE_RECORD.address())
        }
        path => {
            area.private().path_records.fetch_add(path.is_some().into(), Relaxed);
            add_record(member, area, key)
        }
    };
    outcome.unwrap_or_else(|| {
        member.units.set_flag(Header::COUNTS_MISSING);
        SPARE_RECORD.address()
    })
}

fn add_record(member: &'static Member, area: Area, key @ (a, b, mut value): Key) -> Option<usize> {
    let (kind, subject) = Kind::split(b)?;
    match kind {
        // Its calls are counted with its link. The record is for what they cost.
        Kind::Context => value = member.link_from(a, subject)?.to(),
        Kind::PathInContext | Kind::Outside => member.describe_node(a)?,
        _ => {}
    }
    let address = match sums::header_for(&Record { count: 0, a, b: b as usize, value }) {
        Some(header) => sums::place(member.take_units(sums::size_with(&header))?, &header),
        None => area.private().reserve.take(|size| member.take_units(size))?,
    };
    // SAFETY: the unit was just taken from a segment.
    let record =
        member.entries.insert(&area.private().roots, key, unsafe { Unit::at(address) }.publish(a, b, value))?;
    area.cache(member.config().cache_bits, key, record);
    Some(record)
}

/// If `key` is that of a path whose routine has a graph: that, the path's end, and its number.
fn graph_and_number((a, b, value): Key) -> Option<(Stored, u32, u64)> {
    let (end, number) = match Kind::split(b)? {
        (Kind::Path, end) => (end, a),
        (Kind::PathInContext, end) => (end, a % (1 << SITE_BITS) + value),
        _ => return None,
    };
    // SAFETY: the rewriter has put the table there.
    Some((unsafe { Stored::find(config::below(config::own().graphs)?, end) }?, end, number as u64))
}

/// Counts a path by its edges.
#[inline(never)]
fn count_steps(member: &'static Member, area: Area, graph: Stored, end: u32, number: u64) -> Option<()> {
    let (roots, key) = (&area.private().roots, Kind::Steps.key(graph.first_end));
    let counters = member.entries.find(roots, (0, key, 0)).or_else(|| {
        member.units.set_flag(Header::PATHS_FOLDED);
        member.entries.insert(roots, (0, key, 0), make_array(member, graph.counters(), key)?)
    })?;
    let rows = member.entries.find(roots, (1, key, 0)).or_else(|| {
        let rows = member.process().tree.heap.take(graph.rows() * size_of::<Row>(), align_of::<Row>())?;
        // SAFETY: the memory is new.
        graph.unpack(unsafe { core::slice::from_raw_parts_mut(rows as *mut Row, graph.rows()) });
        member.entries.insert(roots, (1, key, 0), rows)
    })?;
    // SAFETY: the rows no longer change, and there is a counter for each step.
    unsafe {
        let rows = core::slice::from_raw_parts(rows as *const Row, graph.rows());
        graph.follow(rows, end, number, |index| sums::add(counters + 8 * index, 1, true));
    }
    Some(())
}
