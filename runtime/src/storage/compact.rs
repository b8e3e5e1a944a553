//! Writes the compact profile from memory, in which other threads may still be counting.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use super::destination::Destination;
use super::units::{self, SEGMENTS, Segment, Unit};
use crate::format::{Checksum, Encoder, Form, Header, Sink, UNIT};
use crate::interface::{CallSum, Fact, Kind, MAX_ARRAY};
use crate::system::{self, File, Result, usage};

/// Pages that are asked about at once. Up to as many are cheaper to read than to ask about.
const WINDOW: usize = 32;

pub type Buffer = [u8; 64 << 10];

/// Buffers a file. The first error sticks.
struct Output<'a> {
    file: &'a File,
    buffer: &'a mut Buffer,
    /// Bytes in the file.
    written: usize,
    /// Bytes in the buffer.
    pending: usize,
    /// Of the bytes in the file, less the header.
    checksum: Checksum,
    outcome: Result<()>,
}

impl Output<'_> {
    /// The checksum with the bytes in the buffer.
    fn checksum_so_far(&self) -> Checksum {
        let start = if self.written == 0 { Header::SIZE } else { 0 };
        self.checksum.then(&self.buffer[start..self.pending])
    }

    #[inline(never)]
    fn drain(&mut self) {
        if self.outcome.is_ok() {
            // ext4 starts writing a file out, within the rename, if it replaces another and still lacks blocks.
            let _ = self.file.allocate(self.written, self.pending);
            self.outcome = self.file.write(self.written, &self.buffer[..self.pending]);
        }
        self.written += core::mem::take(&mut self.pending);
    }

    /// Ends the file, and puts `header` in the room that was left for it.
    fn finish(&mut self, header: Header) -> Result<()> {
        let size = (self.written + self.pending) as u64;
        let header = &Header { size, ..header }.sealed(self.checksum_so_far()).to_bytes();
        if self.written == 0 {
            self.buffer[..Header::SIZE].copy_from_slice(header);
        } else {
            self.outcome = self.outcome.and_then(|()| self.file.write(0, header));
        }
        self.drain();
        self.outcome
    }
}

impl Sink for &mut Output<'_> {
    fn push(&mut self, byte: u8) {
        if self.pending >= self.buffer.len() {
            self.checksum = self.checksum_so_far();
            self.drain();
        }
        self.buffer[self.pending] = byte;
        self.pending += 1;
    }
}

/// What a compact profile is made from.
pub struct Source<'a> {
    pub first_segment: usize,
    pub live_file: Option<&'a File>,
    /// The kernel's, or zero if it is unknown.
    pub page_size: usize,
    /// When the profile began, or zero.
    pub began: u64,
}

impl Source<'_> {
    #[inline(never)]
    pub fn write(&self, destination: &Destination, file: &File, buffer: &mut Buffer) -> Result<()> {
        let checksum = Checksum::default();
        let mut output = Output { file, buffer, written: 0, pending: Header::SIZE, checksum, outcome: Ok(()) };
        for path in destination.binary_paths() {
            for &byte in path.iter() {
                (&mut output).push(byte);
            }
        }
        let mut encoder = Encoder::new(&mut output);
        for segment in (self.first_segment..SEGMENTS.length()).filter_map(|index| SEGMENTS.get(index)) {
            if segment.holds_counters.load(Relaxed) {
                self.encode_counters(&mut encoder, segment);
            } else {
                let address = segment.address.load(Relaxed);
                let used = address + segment.start.load(Relaxed)..address + segment.used.load(Relaxed);
                // SAFETY: the range is the units of a segment.
                unsafe { encode_units(&mut encoder, used) };
            }
        }
        if self.began != 0 {
            encoder.fact(Fact::Elapsed, 0, usage::nanoseconds(usage::MONOTONIC).saturating_sub(self.began));
            encoder.fact(Fact::PeakMemory, 0, usage::Usage::of_thread().peak_memory());
        }
        encoder.finish();
        output.finish(Header { flags: units::flags(), ..destination.header(Form::Compact) })
    }

    /// Leaves out pages that were never written, which are costly to map in. A written page is either still in
    /// memory or by then data in the file, so a page is left out only if it is neither, asked in that order.
    #[inline(never)]
    fn encode_counters(&self, encoder: &mut Encoder<impl Sink>, segment: &Segment) {
        let (address, size) = (segment.address.load(Relaxed), segment.size.load(Relaxed));
        let offset = segment.counters_offset.load(Relaxed);
        let page = self.page_size;
        let mut encode = |bytes: Range<usize>| {
            // SAFETY: the counters are within the segment.
            unsafe { encode_array(encoder, Kind::Static.key(0), address, bytes.start / 8..bytes.end / 8) }
        };
        let Some(file) = self.live_file.filter(|_| offset != 0 && page != 0 && size > WINDOW * page) else {
            return encode(0..size);
        };
        for window in (0..size).step_by(WINDOW * page) {
            let resident = &mut [0; WINDOW][..WINDOW.min((size - window) / page)];
            // SAFETY: the page size is the kernel's.
            if unsafe { system::find_resident_pages(address + window, page, resident) }.is_err() {
                resident.fill(1);
            }
            let mut next_data = 0;
            for (index, resident) in resident.iter().enumerate() {
                let start = window + index * page;
                if resident & 1 == 0 && next_data < offset + start {
                    next_data = file.next_data(offset + start);
                }
                if resident & 1 != 0 || next_data < offset + start + page {
                    encode(start..start + page);
                }
            }
        }
    }
}

/// # Safety
/// The counters with these `indices` from `address` on must be in a segment.
#[inline(never)]
unsafe fn encode_array(encoder: &mut Encoder<impl Sink>, key: u32, address: usize, indices: Range<usize>) {
    // SAFETY: the caller vouches for the counters.
    encoder.counters(key, indices.map(|index| (index, unsafe { units::read_counter(address + index * 8) })));
}

/// # Safety
/// `range` must be the addresses of whole units, from a record on, within one segment.
#[inline(never)]
unsafe fn encode_units(encoder: &mut Encoder<impl Sink>, mut range: Range<usize>) {
    // SAFETY: only addresses in the range get here.
    let unit = |address| unsafe { Unit::at(address) };
    let first_in_use = |range: Range<usize>| range.step_by(UNIT).find(|&address| unit(address).is_in_use());
    while let Some(mut address) = first_in_use(range.clone()) {
        // A unit that was passed over may since have become an array, and this one be its counters.
        while let Some(earlier) = first_in_use(range.start..address) {
            address = earlier;
        }
        let record = unit(address).read();
        range.start = address + UNIT;
        match Kind::split(record.b as u32) {
            Some((Kind::Path, end)) => encoder.path(end, record.a as u64, record.count),
            Some((Kind::Context, routine)) => {
                encoder.context(record.a as u64, routine, record.value as u64, record.count)
            }
            Some((Kind::Foreign, routine)) => {
                encoder.foreign(record.a as u64, routine, record.value as u64, record.count)
            }
            Some((Kind::Array, _)) => {
                let length = record.a.min(MAX_ARRAY as usize).min(range.len() / 8);
                // SAFETY: the length keeps the counters within the range.
                unsafe { encode_array(encoder, record.b as u32, range.start, 0..length) };
                range.start += (length * 8).next_multiple_of(UNIT);
            }
            Some((Kind::PathInContext | Kind::Outside | Kind::Fact, _)) if record.count != 0 => {
                encoder.plain(record.b as u32, record.a as u64, record.value as u64, record.count)
            }
            Some((Kind::PathCost | Kind::CallCost, _)) => {
                let length = (record.count as usize).min(CallSum::MOST).min(range.len() / 8);
                // SAFETY: the length keeps the sums within the range.
                let mut sums = (0..length).map(|index| unsafe { units::read_counter(range.start + index * 8) } as i64);
                encoder.sums(record.b as u32, record.a as u64, record.value as u64, &mut sums);
                range.start += (length * 8).next_multiple_of(UNIT);
            }
            Some((Kind::Trace, buffer)) if record.a.is_power_of_two() && record.a <= range.len() / 4 => {
                let start = record.count.saturating_sub(record.a as u64);
                let mask = record.a - 1;
                let index = |offset: usize| (start as usize).wrapping_add(offset) & mask;
                // SAFETY: the words are within the range.
                let word = |offset| unsafe { (range.start as *const u32).add(index(offset)).read_volatile() };
                encoder.trace(buffer, start, record.value as u64, &mut (0..(record.count - start) as usize).map(word));
                range.start += record.a * 4;
            }
            _ => {}
        }
    }
}
