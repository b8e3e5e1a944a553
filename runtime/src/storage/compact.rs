//! Reads what has been counted since the last dump, while other threads go on counting.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use super::units::{self, NOT_IN_FILE, Segment, Unit};
use crate::format::{Encoder, Sink, UNIT};
use crate::interface::{CHUNK, CallSum, Fact, Kind, Record, Role};
use crate::memory::{self, List, WORD};
use crate::system::{File, SMALLEST_PAGE};

/// Fewer counters than fill this are cheaper to read than to ask about.
const WORTH_ASKING: usize = SMALLEST_PAGE;
/// The positions of counters that are not in the live file start here, after all that are.
const IN_MEMORY: u64 = 1 << 62;

/// A counter's position and its value.
pub type Reading = [u64; 2];

/// The calling contexts, which are written last: each once, and only those that the counts need.
pub trait Contexts {
    /// Notes `count` calls along the link with this `index` in a chunk.
    fn add_calls(&mut self, chunk: u32, index: usize, count: u64);
    /// Notes that the node of `cell` is needed, and with a `routine` also the link to that.
    fn mention(&mut self, cell: usize, routine: Option<u32>);
    fn write(&mut self, encoder: &mut Encoder<impl Sink>);
}

/// One pass over the segments of a profile.
pub struct Scan<'a> {
    /// The part of the last baseline that lies ahead.
    pub before: &'a [Reading],
    /// Gets the next baseline, if the profile is to go on.
    pub after: Option<&'a mut List<Reading>>,
    /// The live file, if it can tell which of its pages were never written.
    pub holes: Option<&'a File>,
    /// The address of an area that holds a tool's data. Those start from zero again, since they need not be sums.
    pub tool_data: usize,
    /// So do all static counters, if they are [marks](crate::interface::Config::MARKS).
    pub has_marks: bool,
    /// What turns an address in the present segment into a position.
    pub shift: u64,
    /// There was no memory for the next baseline.
    pub has_failed: bool,
}

impl Scan<'_> {
    /// Encodes `segments`: first those of the live file, so that positions rise.
    #[inline(never)]
    pub fn run<'s>(
        &mut self,
        segments: impl Iterator<Item = &'s Segment> + Clone,
        encoder: &mut Encoder<impl Sink>,
        contexts: &mut impl Contexts,
    ) {
        let is_in_file = |segment: &&Segment| segment.offset.load(Relaxed) != NOT_IN_FILE;
        let mut in_memory = IN_MEMORY;
        for segment in segments.clone().filter(is_in_file).chain(segments.filter(|it| !is_in_file(it))) {
            let (address, mut position) = (segment.address.load(Relaxed), segment.offset.load(Relaxed) as u64);
            if !is_in_file(&segment) {
                (position, self.holes) = (in_memory, None);
                in_memory += segment.size.load(Relaxed) as u64;
            }
            self.shift = position.wrapping_sub(address as u64);
            let used = address + segment.start.load(Relaxed)..address + segment.used.load(Relaxed);
            // SAFETY: the range is the units of a segment.
            unsafe { self.units(used, encoder, contexts) };
        }
    }

    /// By how much the counter at `address` has grown.
    ///
    /// # Safety
    /// It must be in the present segment, and above the last one that was asked for.
    #[inline]
    unsafe fn growth(&mut self, address: usize) -> u64 {
        // SAFETY: the caller vouches for the counter.
        let value = unsafe { units::read_counter(address) };
        if value == 0 { 0 } else { self.beyond_baseline(address, value) }
    }

    #[inline(never)]
    fn beyond_baseline(&mut self, address: usize, value: u64) -> u64 {
        let position = self.shift.wrapping_add(address as u64);
        if let Some(after) = &mut self.after {
            self.has_failed |= after.push([position, value]).is_none();
        }
        while let [[earlier, old], rest @ ..] = self.before
            && *earlier <= position
        {
            self.before = rest;
            if *earlier == position {
                return value.wrapping_sub(*old);
            }
        }
        value
    }

    /// The value at `address`, which starts from zero again if the profile goes on.
    ///
    /// # Safety
    /// It must be a counter in a segment.
    unsafe fn take(&self, address: usize) -> u64 {
        // SAFETY: the caller vouches for the counter.
        let value = unsafe { units::read_counter(address) };
        if value == 0 || self.after.is_none() {
            return value;
        }
        let mut words = [0usize; 8 / WORD];
        for (index, word) in words.iter_mut().enumerate() {
            // SAFETY: as above.
            *word = unsafe { memory::word(address + index * WORD) }.swap(0, Relaxed);
        }
        // SAFETY: any eight bytes are a number.
        unsafe { core::mem::transmute(words) }
    }

    /// # Safety
    /// `range` must be the addresses of whole units, from a record on, within the present segment.
    unsafe fn units(&mut self, mut range: Range<usize>, encoder: &mut Encoder<impl Sink>, tree: &mut impl Contexts) {
        // SAFETY: only addresses in the range get here.
        let unit = |address| unsafe { Unit::at(address) };
        let first_in_use = |range: Range<usize>| range.step_by(UNIT).find(|&address| unit(address).is_in_use());
        while let Some(mut address) = first_in_use(range.clone()) {
            // A unit that was passed over may since have become an array, and this one be its counters.
            while let Some(earlier) = first_in_use(range.start..address) {
                address = earlier;
            }
            // SAFETY: a record is published only once all that follows it has been taken.
            let length = unsafe { self.record(unit(address), encoder, tree) };
            range.start = address + UNIT + length.next_multiple_of(UNIT);
        }
    }

    /// Encodes one record, and returns how many bytes follow it.
    ///
    /// # Safety
    /// Those must be in the present segment.
    unsafe fn record(&mut self, unit: &Unit, encoder: &mut Encoder<impl Sink>, contexts: &mut impl Contexts) -> usize {
        let (Record { count, a, b, value }, address) = (unit.read(), unit.address());
        let (key, following) = (b as u32, address + UNIT);
        let Some((kind, subject)) = Kind::split(key) else { return 0 };
        // SAFETY: the caller vouches for the counters, which are read in order.
        unsafe {
            match kind {
                Kind::Context | Kind::Foreign | Kind::Writer => 0,
                Kind::Skip => {
                    if let Some(role) = Role::of(subject) {
                        encoder.mention(role, core::slice::from_raw_parts(following as *const u8, a));
                    }
                    a
                }
                Kind::Path => {
                    encoder.path(subject, a as u64, self.growth(address));
                    0
                }
                Kind::PathInContext | Kind::Outside | Kind::Fact => {
                    let is_level =
                        kind == Kind::Fact && !Fact::ALL.get(subject as usize).is_some_and(|it| it.adds_up());
                    let count = if is_level { count } else { self.growth(address) };
                    if count != 0 {
                        encoder.plain(key, a as u64, value as u64, count);
                        if kind != Kind::Fact {
                            contexts.mention(a, None);
                        }
                    }
                    0
                }
                Kind::Array | Kind::Steps => {
                    self.counters(key, following..following + 8 * a, false, encoder);
                    8 * a
                }
                Kind::Static => {
                    let restarts = self.has_marks || address == self.tool_data;
                    self.counters(key, following + value..following + value + 8 * a, restarts, encoder);
                    value + 8 * a
                }
                Kind::Calls => {
                    for index in 0..CHUNK {
                        if let count @ 1.. = self.growth(following + 8 * index) {
                            contexts.add_calls(subject, index, count);
                        }
                    }
                    8 * CHUNK
                }
                Kind::PathCost | Kind::CallCost => {
                    let mut sums = [0; CallSum::MOST];
                    let sums = &mut sums[..(count as usize).min(CallSum::MOST)];
                    for (index, sum) in sums.iter_mut().enumerate() {
                        let is_extreme = kind == Kind::CallCost && index < CallSum::Own(0).index();
                        let address = following + 8 * index;
                        *sum = if is_extreme {
                            self.take(address)
                        } else {
                            // A signed sum may have come back to zero.
                            self.beyond_baseline(address, units::read_counter(address))
                        } as i64;
                    }
                    if sums.iter().any(|&sum| sum != 0) {
                        encoder.sums(key, a as u64, value as u64, &mut sums.iter().copied());
                        contexts.mention(a, subject.checked_sub(1).filter(|_| kind == Kind::CallCost));
                    }
                    8 * sums.len()
                }
                Kind::Trace => {
                    let start = count.saturating_sub(a as u64);
                    let index = |offset: usize| (start as usize).wrapping_add(offset) & (a - 1);
                    let word = |offset| (following as *const u32).add(index(offset)).read_volatile();
                    encoder.trace(subject, start, value as u64, &mut (0..(count - start) as usize).map(word));
                    if self.after.is_some() {
                        // Its thread takes it up again for the next profile.
                        unit.publish(4 * a, Kind::Skip.key(0), 0);
                    }
                    4 * a
                }
            }
        }
    }

    /// Encodes the counters in `range`, which `restart` from zero or go on. Pages that were never written are costly to map in.
    ///
    /// # Safety
    /// They must be in the present segment.
    #[inline(never)]
    unsafe fn counters(&mut self, key: u32, range: Range<usize>, restart: bool, encoder: &mut Encoder<impl Sink>) {
        let (address, length) = (range.start, range.len() / 8);
        let holes = self.holes.filter(|_| 8 * length > WORTH_ASKING);
        let (offset, mut index) = (self.shift.wrapping_add(address as u64) as usize, 0);
        while index < length {
            let mut end = length;
            if let Some(file) = holes {
                let data = file.next_data(offset + 8 * index);
                index = ((data.start - offset) / 8).min(length);
                end = ((data.end - offset) / 8).min(length);
            }
            // SAFETY: the caller vouches for the counters.
            let mut read = |address| unsafe { if restart { self.take(address) } else { self.growth(address) } };
            let counters = (index..end).map(|index| (index, read(address + 8 * index)));
            encoder.counters(key, counters);
            index = end;
        }
    }
}
