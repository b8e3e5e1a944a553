//! Writes the body of the compact form.

use super::Entry;
use crate::interface::{Fact, Kind, Role};

/// Where an [`Encoder`] puts its bytes.
pub trait Sink {
    /// Appends one byte.
    fn push(&mut self, byte: u8);
}

impl<F: FnMut(u8)> Sink for F {
    fn push(&mut self, byte: u8) {
        self(byte);
    }
}

/// Encodes the items of a compact body, leaving out counts of zero.
#[derive(Debug)]
pub struct Encoder<S> {
    sink: S,
}

impl<S: Sink> Encoder<S> {
    /// Starts a body. The header and the paths are the caller's to write.
    pub fn new(sink: S) -> Self {
        Self { sink }
    }

    /// Writes the count of one path.
    pub fn path(&mut self, end: u32, number: u64, count: u64) {
        if count != 0 {
            self.numbers(&[Kind::Path.key(end).into(), number, count]);
        }
    }

    /// Writes a context, even with a count of zero: it may be an ancestor.
    pub fn context(&mut self, cell: u64, routine: u32, value: u64, count: u64) {
        self.numbers(&[Kind::Context.key(routine).into(), cell, value, count]);
    }

    /// Writes an ancestor that is in the file with the short identity `object`.
    pub fn foreign(&mut self, cell: u64, routine: u32, value: u64, object: u64) {
        self.numbers(&[Kind::Foreign.key(routine).into(), cell, value, object]);
    }

    /// Writes `(index, count)` pairs, in rising order of index, under the key of such counters.
    pub fn counters(&mut self, key: u32, counters: impl IntoIterator<Item = (usize, u64)>) {
        let mut next = 0;
        for (index, count) in counters {
            if count == 0 {
                continue;
            }
            if next == 0 {
                self.numbers(&[key.into()]);
            }
            self.numbers(&[(index + 1 - next) as u64, count]);
            next = index + 1;
        }
        if next != 0 {
            self.sink.push(0);
        }
    }

    /// Writes a record of [`Kind::PathInContext`], [`Kind::Outside`] or [`Kind::Fact`].
    pub fn plain(&mut self, key: u32, a: u64, value: u64, count: u64) {
        self.numbers(&[key.into(), a, value, count]);
    }

    /// Writes a fact about a channel.
    pub fn fact(&mut self, fact: Fact, channel: u64, value: u64) {
        self.plain(Kind::Fact.key(fact as u32), channel, 0, value);
    }

    /// Writes a record of [`Kind::PathCost`] or [`Kind::CallCost`].
    pub fn sums(&mut self, key: u32, a: u64, value: u64, sums: &mut impl ExactSizeIterator<Item = i64>) {
        self.numbers(&[key.into(), a, value, sums.len() as u64]);
        for sum in sums {
            self.numbers(&[((sum << 1) ^ (sum >> 63)) as u64]);
        }
    }

    /// Writes the `words` that a trace buffer has from the position `start` on.
    pub fn trace(&mut self, buffer: u32, start: u64, thread: u64, words: &mut impl ExactSizeIterator<Item = u32>) {
        self.numbers(&[Kind::Trace.key(buffer).into(), start, thread, words.len() as u64]);
        for word in words {
            self.numbers(&[word.into()]);
        }
    }

    /// Writes that the process had, or started, the file at `path`.
    pub fn mention(&mut self, role: Role, path: &[u8]) {
        self.numbers(&[Kind::Skip.key(role as u32).into(), path.len() as u64]);
        for &byte in path {
            self.sink.push(byte);
        }
    }

    /// Writes an entry that was read from another profile, unless it is a mention or part of a trace.
    pub fn entry(&mut self, entry: Entry) {
        match entry {
            Entry::Static { index, count } => self.counters(Kind::Static.key(0), [(index as usize, count)]),
            Entry::Path { end, number, count } => self.path(end, number, count),
            Entry::Step { end, index, count } => self.counters(Kind::Steps.key(end), [(index as usize, count)]),
            Entry::Context { cell, routine, value, count } => self.context(cell, routine, value, count),
            Entry::Foreign { cell, routine, value, object } => self.foreign(cell, routine, value, object),
            Entry::PathInContext { cell, end, number, count } => {
                self.plain(Kind::PathInContext.key(end), cell, number, count)
            }
            Entry::Outside { cell, count } => self.plain(Kind::Outside.key(0), cell, 0, count),
            Entry::PathCost { cell, end, number, sums } => {
                self.sums(Kind::PathCost.key(end), cell, number, &mut sums.into_iter())
            }
            Entry::CallCost { cell, routine, value, sums } => {
                let subject = routine.map_or(0, |routine| routine + 1);
                self.sums(Kind::CallCost.key(subject), cell, value, &mut sums.into_iter())
            }
            Entry::Fact { fact, channel, value } => self.fact(fact, channel, value),
            Entry::Mention { .. } | Entry::Trace { .. } | Entry::Word(_) => {}
        }
    }

    /// Ends the body.
    pub fn finish(mut self) -> S {
        self.sink.push(0);
        self.sink
    }

    #[inline(never)]
    fn numbers(&mut self, numbers: &[u64]) {
        for mut number in numbers.iter().copied() {
            while number >= 0x80 {
                self.sink.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.sink.push(number as u8);
        }
    }
}
