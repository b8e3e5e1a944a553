//! Turning the counts so far into a compact profile, at a dump or at the end.

use super::compact::{Contexts, Scan};
use super::live::Placed;
use super::output::Output;
use super::units::{LINE, Unit};
use super::{Job, Storage};
use crate::format::{Encoder, Form, Header, Sink, UNIT};
use crate::interface::{Config, Fact, Kind};
use crate::system::{Errno, File, Result, usage};

/// What becomes of the counts so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    /// They are thrown away.
    Reset,
    /// They get a file of their own, and the live one goes on with what comes later.
    Dump,
    /// They replace the live file. Later ones go nowhere.
    End,
}

impl Storage {
    /// `tool_data` is the address of the area that holds those, or zero. Returns whether the counts are gone.
    #[inline(never)]
    pub fn close(&mut self, job: &mut Job<'_>, closing: Closing, tool_data: usize, tree: &mut impl Contexts) -> bool {
        if !self.destination.is_known() {
            return false;
        }
        // The live file has what memory lacks: parts of traces, or the counts of guests.
        let is_more = self.live.guest != 0
            || closing == Closing::End && self.live.exists() && (!self.spills.items().is_empty() || !self.live.shut());
        if is_more && (self.live.is_whole || self.live.guest != 0 || !self.spills.items().is_empty()) {
            if !self.live.is_whole || job.units.flags() & Header::COUNTS_MISSING != 0 {
                self.tell_of_missing_counts(job);
            }
            return false;
        }
        if is_more {
            job.units.set_flag(Header::OUT_OF_REACH);
        }
        let has_name = if self.live.exists() { self.destination.has_name() } else { Ok(false) };
        let is_elsewhere =
            self.live.is_whole && has_name != Ok(true) && (has_name.is_err() || !job.workshop.has_same_root());
        if closing == Closing::End && is_elsewhere {
            self.live.reopen_to_guests();
            return false;
        }

        let closed = self.write(job, closing, tool_data, tree).and_then(|()| self.put_in_place(job, closing, has_name));
        match closed {
            Ok(()) if closing == Closing::End => self.live.is_whole = false,
            Ok(()) => self.go_on(job),
            Err(error) => {
                self.destination.remove_draft();
                self.explain(job, closing, error, has_name == Ok(true) || is_elsewhere);
            }
        }
        if closed.is_ok() && closing != Closing::Reset && job.units.flags() & Header::COUNTS_MISSING != 0 {
            self.tell_of_missing_counts(job);
        }
        closed.is_ok()
    }

    fn tell_of_missing_counts(&mut self, job: &Job<'_>) {
        let cause = if self.trouble.0 == 0 { Errno::NO_MEMORY } else { self.trouble };
        self.destination.warn(job.workshop, cause, b"some counts are missing");
    }

    fn explain(&mut self, job: &Job<'_>, closing: Closing, error: Errno, has_live_file: bool) {
        if self.live.exists() {
            self.live.reopen_to_guests();
        }
        if closing != Closing::End {
            self.destination.warn(job.workshop, error, b"its counts stay in the next");
        } else if !has_live_file {
            self.destination.warn(job.workshop, error, b"it is lost");
        } else if !self.live.is_whole {
            self.destination.warn(job.workshop, error, b"some counts are missing");
        }
    }

    /// Makes the draft, unless the counts are thrown away, and the next baseline, unless this is the end.
    #[inline(never)]
    fn write(&mut self, job: &mut Job<'_>, closing: Closing, tool_data: usize, tree: &mut impl Contexts) -> Result<()> {
        let live_file = self.reopen(job.workshop);
        let draft = (closing != Closing::Reset).then(|| self.destination.create_draft()).transpose()?;
        let peak_memory = job.config.has_contexts().then(|| {
            let own = (!self.is_of_fork).then(|| usage::own_peak_memory(&mut job.workshop.buffer));
            own.flatten().unwrap_or_else(|| usage::Usage::of_thread().peak_memory())
        });
        if closing == Closing::End {
            // Threads that need more units now wait for the lock.
            job.units.stop();
        }

        let mut output = Output::new(draft.as_ref(), &mut job.workshop.buffer);
        for &byte in self.destination.binary_paths().into_iter().flatten() {
            (&mut output).push(byte);
        }
        let mut encoder = Encoder::new(&mut output);
        let [before, after] = &mut self.baselines;
        after.clear();
        let mut scan = Scan {
            before: before.items(),
            after: (closing != Closing::End).then_some(after),
            holes: live_file.as_ref().filter(|_| self.live.has_holes),
            tool_data,
            has_marks: job.config.has(Config::MARKS),
            shift: 0,
            has_failed: false,
        };
        let segments = (self.first_segment..job.units.segments.length()).filter_map(|it| job.units.segments.get(it));
        scan.run(segments, &mut encoder, tree);
        let has_failed = scan.has_failed;
        tree.write(&mut encoder);
        for &offset in self.spills.items() {
            match live_file.as_ref().map(|file| move_spill(file, offset, &mut encoder)) {
                Some(Ok(())) => {}
                _ => job.units.set_flag(Header::COUNTS_MISSING),
            }
        }
        self.spills.clear();
        if let Some(peak_memory) = peak_memory {
            encoder.fact(Fact::Elapsed, 0, usage::nanoseconds(usage::MONOTONIC).saturating_sub(self.began));
            encoder.fact(Fact::PeakMemory, 0, peak_memory);
        }
        encoder.finish();
        let header = self.destination.header(Form::Compact);
        output.finish(Header { flags: header.flags | job.units.flags(), ..header })?;
        if has_failed { Err(Errno::NO_MEMORY) } else { Ok(()) }
    }

    fn put_in_place(&mut self, job: &Job<'_>, closing: Closing, has_name: Result<bool>) -> Result<()> {
        let replaced = match closing {
            Closing::Reset => return Ok(()),
            _ if has_name != Ok(true) => false,
            Closing::Dump => self.destination.replace_and_go_on().is_ok(),
            Closing::End => self.destination.replace().is_ok(),
        };
        if !replaced {
            // Readers take it for a later stage of the live file, which has the same nonce.
            self.destination.add_beside()?;
        }
        if closing == Closing::End {
            self.destination.remove_hidden(job.workshop);
        }
        Ok(())
    }

    /// Makes the next baseline the present one, and the live file that of the next profile.
    fn go_on(&mut self, job: &mut Job<'_>) {
        self.baselines.swap(0, 1);
        self.baseline_places.swap(0, 1);
        self.began = usage::nanoseconds(usage::MONOTONIC);
        let size = size_of_val(self.baselines[0].items());
        if self.live.is_whole && self.baseline_places[0].1 < UNIT + size {
            let room = (UNIT + 2 * size).next_multiple_of(LINE);
            if let Some(address) = self.take_units(job, room, false)
                && let Some(offset) = job.units.offset_of(address)
            {
                self.baseline_places[0] = (Placed { address, offset }, room);
            }
        }
        let (place, room) = self.baseline_places[0];
        if room < UNIT + size {
            // The live file keeps the nonce of what has been dumped, so that readers prefer the dump to it.
            self.live = Default::default();
            return self.destination.renew_nonce();
        }
        let readings = self.baselines[0].items();
        // SAFETY: the place is in a segment, has room, and holds the baseline before the last.
        unsafe {
            let record = Unit::at(place.address);
            record.publish(room - UNIT, Kind::Skip.key(0), 0);
            ((place.address + UNIT) as *mut [u64; 2]).copy_from_nonoverlapping(readings.as_ptr(), readings.len());
            record.set_count(readings.len() as u64);
        }
        self.destination.renew_nonce();
        self.live.turn_to(self.destination.nonce(), place.offset);
    }
}

/// Encodes the piece of a trace at `offset` in the live file, and has readers of that pass over it.
#[inline(never)]
fn move_spill(file: &File, offset: usize, encoder: &mut Encoder<impl Sink>) -> Result<()> {
    const WORDS: usize = 256;
    let unit = Unit::new();
    // SAFETY: any bytes are a unit.
    file.read(offset, unsafe { core::slice::from_raw_parts_mut(unit.address() as *mut u8, UNIT) })?;
    let record = unit.read();
    let buffer = Kind::split(record.b as u32).map_or(0, |(_, subject)| subject);
    let mut bytes = [0; 4 * WORDS];
    for first in (0..record.a).step_by(WORDS) {
        let length = file.read(offset + UNIT + 4 * first, &mut bytes[..4 * (record.a - first).min(WORDS)])?;
        let mut words = bytes[..length].as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word));
        encoder.trace(buffer, record.count - (record.a - first) as u64, record.value as u64, &mut words);
    }
    file.write_memory(offset, unit.publish(4 * record.a, Kind::Skip.key(0), 0), UNIT)
}
