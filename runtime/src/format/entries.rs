//! Reads the body of both forms, in any byte order and word size, without allocating and in time linear in the file.

use core::ops::Range;

use super::read::{Error, Profile, damaged};
use super::{Form, UNIT};
use crate::interface::{CHUNK, CallSum, FIRST_NODE, Fact, Kind, MAX_ARRAY, Record, Role, site_bits};

/// The nodes of each guest are numbered apart, this many bits up.
const GUEST_SHIFT: u32 = 24;

/// One count. Entries with the same key may repeat, and are to be summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    /// A static counter.
    Static {
        /// Which one, from the start of the counters.
        index: u64,
        /// Never zero.
        count: u64,
    },
    /// A path that was counted in a record or an array.
    Path {
        /// The path end.
        end: u32,
        /// The path's number there.
        number: u64,
        /// Never zero.
        count: u64,
    },
    /// One of the counters that [`Kind::Steps`] describes.
    Step {
        /// The routine's first end.
        end: u32,
        /// Which counter.
        index: u64,
        /// Never zero.
        count: u64,
    },
    /// Entries to a routine, as [`Kind::Context`] describes them.
    Context {
        /// The caller's node and call site.
        cell: u64,
        /// The routine that was entered.
        routine: u32,
        /// The cell of the node that was entered.
        value: u64,
        /// Zero for a context that is only an ancestor.
        count: u64,
    },
    /// An ancestor in another rewritten file.
    Foreign {
        /// The caller's node and call site.
        cell: u64,
        /// The routine, in the other file's map.
        routine: u32,
        /// The cell of the node that was entered.
        value: u64,
        /// The other file's [short identity](crate::interface::short_identity).
        object: u64,
    },
    /// A path in one context, as [`Kind::PathInContext`] describes it.
    PathInContext {
        /// The node, with a part of the number in the place of a site.
        cell: u64,
        /// The path end.
        end: u32,
        /// The rest of the number.
        number: u64,
        /// Never zero.
        count: u64,
    },
    /// Calls into code that has no probes.
    Outside {
        /// The caller's node and call site.
        cell: u64,
        /// Never zero.
        count: u64,
    },
    /// What a path has cost.
    PathCost {
        /// Its context, where paths are counted by context.
        cell: u64,
        /// The path end.
        end: u32,
        /// The path's number there.
        number: u64,
        /// By channel.
        sums: Sums,
    },
    /// What calls have cost.
    CallCost {
        /// The caller's node and call site.
        cell: u64,
        /// The routine that was entered, unless it has no probes.
        routine: Option<u32>,
        /// The cell of the node that was entered.
        value: u64,
        /// By [`CallSum`].
        sums: Sums,
    },
    /// Something about the run or about a channel.
    Fact {
        /// What.
        fact: Fact,
        /// Zero for the run.
        channel: u64,
        /// Never zero.
        value: u64,
    },
    /// A file that the process had to do with.
    Mention {
        /// As what.
        role: Role,
        /// Where its path starts and ends among the bytes of the profile.
        path: [usize; 2],
    },
    /// The start of a piece of a trace. Its words follow.
    Trace {
        /// The buffer that it went through.
        buffer: u32,
        /// The position of its first word.
        start: u64,
        /// The id of the thread that wrote last.
        thread: u64,
    },
    /// The next word of that piece.
    Word(u32),
}

/// The sums of a record, and zeros for those that it lacks.
pub type Sums = [i64; CallSum::MOST];

impl<'data> Profile<'data> {
    /// The counts, in no particular order. An error is the last item.
    pub fn entries(&self) -> Entries<'data> {
        let (offset, piece) = (self.header.body(), Piece::default());
        Entries { profile: *self, offset, run: None, piece, baseline: 0..0, guest: 0, done: false }
    }
}

/// The counters of an item that are still to be read.
#[derive(Clone, Copy, Debug)]
struct Run {
    of: Counters,
    next: u64,
    limit: u64,
}

/// What a [`Run`] counts.
#[derive(Clone, Copy, Debug)]
enum Counters {
    Static,
    /// The paths of this end.
    Paths(u32),
    /// The steps of the routine with this first end.
    Steps(u32),
    /// The calls of the contexts whose records start at this offset.
    Calls(usize),
}

/// The words of a trace that are still to be read.
#[derive(Clone, Debug, Default)]
struct Piece {
    positions: Range<u64>,
    /// In the live form, the offset of the buffer and its number of words.
    buffer: (usize, u64),
}

/// See [`Profile::entries`].
#[derive(Clone, Debug)]
pub struct Entries<'data> {
    profile: Profile<'data>,
    offset: usize,
    run: Option<Run>,
    piece: Piece,
    /// The pairs of the baseline that lie ahead.
    baseline: Range<usize>,
    /// Who has written the units here.
    guest: u64,
    done: bool,
}

impl Iterator for Entries<'_> {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.done {
            let step = match (self.profile.form(), self.run) {
                _ if !self.piece.positions.is_empty() => self.trace_word(),
                (Form::Live, None) => self.live_record(),
                (Form::Live, Some(run)) => self.live_counter(run),
                (_, None) => self.compact_item(),
                (_, Some(run)) => self.compact_counter(run),
            };
            self.done |= step.is_err();
            if let Some(item) = step.transpose() {
                return Some(item);
            }
        }
        None
    }
}

/// The outcome of reading one record or counter, which need not make an entry.
type Step = Result<Option<Entry>, Error>;

impl Entries<'_> {
    fn live_record(&mut self) -> Step {
        let (start, header) = (self.offset, self.profile.header);
        if start == self.profile.data.len() {
            self.done = true;
            return Ok(None);
        }
        self.offset = start + UNIT;
        if start == header.body() && header.version >= 3 {
            self.baseline = self.profile.baseline()?;
            return Ok(None);
        }
        let Record { count: stored, a, b, value } = self.profile.record(start)?;
        if b == 0 {
            return Ok(None);
        }
        let count = stored.saturating_sub(self.baseline_at(start)?);
        let rest = (self.profile.data.len() - self.offset) as u64;
        match split_key(b, start)? {
            (Kind::Path, end) => Ok((count != 0).then_some(Entry::Path { end, number: a, count })),
            (Kind::Context, routine) => {
                Ok(Some(Entry::Context { cell: self.cell(a), routine, value: self.cell(value), count }))
            }
            (Kind::Foreign, routine) => {
                Ok(Some(Entry::Foreign { cell: self.cell(a), routine, value: self.cell(value), object: count }))
            }
            (Kind::Fact, subject) => Ok(plain(Kind::Fact, subject, [a, value, count])),
            (kind @ (Kind::PathInContext | Kind::Outside), subject) => {
                Ok(plain(kind, subject, [self.cell(a), value, count]))
            }
            (kind @ (Kind::PathCost | Kind::CallCost), subject) => {
                let value = if kind == Kind::CallCost { self.cell(value) } else { value };
                let entry = self.sums(kind, subject, [self.cell(a), value, count]);
                self.offset = self.offset.next_multiple_of(UNIT);
                entry
            }
            (Kind::Trace, buffer) => {
                if a < UNIT as u64 || !a.is_power_of_two() || a > rest / 4 {
                    return Err(damaged(start, "a trace buffer of a wrong size"));
                }
                self.piece = Piece { positions: count.saturating_sub(a)..count, buffer: (self.offset, a) };
                self.offset += 4 * a as usize;
                Ok(Some(Entry::Trace { buffer, start: self.piece.positions.start, thread: value }))
            }
            (Kind::Skip, subject) if a <= rest => {
                let path = [self.offset, self.offset + a as usize];
                self.offset += (a as usize).next_multiple_of(UNIT);
                Ok(Role::of(subject).map(|role| Entry::Mention { role, path }))
            }
            (Kind::Writer, _) => {
                self.guest = a & 0xffff;
                Ok(None)
            }
            (kind, subject) => {
                let run = match kind {
                    Kind::Calls => {
                        Run { of: Counters::Calls(start.wrapping_add(stored as usize)), next: 0, limit: CHUNK as u64 }
                    }
                    _ => start_run(kind, subject, start)?,
                };
                let skipped = if kind == Kind::Static { value } else { 0 };
                if a > run.limit || skipped > rest || !skipped.is_multiple_of(8) || a > (rest - skipped) / 8 {
                    return Err(damaged(start, "too many counters"));
                }
                self.offset += skipped as usize;
                self.run = Some(Run { limit: a, ..run });
                Ok(None)
            }
        }
    }

    /// A cell of the present writer, as one of the whole profile.
    fn cell(&self, cell: u64) -> u64 {
        let site_bits = site_bits(self.profile.header.word_size);
        let is_ordinary = cell >> site_bits >= FIRST_NODE.into();
        if is_ordinary { cell.wrapping_add(self.guest << GUEST_SHIFT << site_bits) } else { cell }
    }

    /// What is to be subtracted from the counter at `offset`. Offsets must not fall from one call to the next.
    fn baseline_at(&mut self, offset: usize) -> Result<u64, Error> {
        while !self.baseline.is_empty() {
            match self.profile.fixed(self.baseline.start, 8)?.cmp(&(offset as u64)) {
                core::cmp::Ordering::Less => self.baseline.start += 16,
                core::cmp::Ordering::Equal => return self.profile.fixed(self.baseline.start + 8, 8),
                core::cmp::Ordering::Greater => break,
            }
        }
        Ok(0)
    }

    fn live_counter(&mut self, run: Run) -> Step {
        if run.next == run.limit {
            self.run = None;
            self.offset = self.offset.next_multiple_of(UNIT);
            return Ok(None);
        }
        self.run = Some(Run { next: run.next + 1, ..run });
        let baseline = self.baseline_at(self.offset)?;
        let count = self.fixed(8)?.saturating_sub(baseline);
        self.counted(run.of, run.next, count)
    }

    fn counted(&self, of: Counters, index: u64, count: u64) -> Step {
        Ok(match of {
            _ if count == 0 => None,
            Counters::Static => Some(Entry::Static { index, count }),
            Counters::Paths(end) => Some(Entry::Path { end, number: index, count }),
            Counters::Steps(end) => Some(Entry::Step { end, index, count }),
            Counters::Calls(first) => {
                let offset = first.saturating_add(index as usize * UNIT);
                let Record { a, b, value, .. } = self.profile.record(offset)?;
                // In a copy of a running process's file, a count may be younger than the bytes of its record.
                match (b != 0).then(|| split_key(b, offset)).transpose()? {
                    None => None,
                    Some((Kind::Context, routine)) => {
                        Some(Entry::Context { cell: self.cell(a), routine, value: self.cell(value), count })
                    }
                    Some(_) => return Err(damaged(offset, "calls of what is no context")),
                }
            }
        })
    }

    fn compact_item(&mut self) -> Step {
        let start = self.offset;
        let key = self.leb128()?;
        if key == 0 {
            self.done = true;
            let at_end = self.offset == self.profile.data.len();
            return if at_end { Ok(None) } else { Err(damaged(start, "bytes after the end marker")) };
        }
        match split_key(key, start)? {
            (Kind::Path, end) => {
                let number = self.leb128()?;
                let count = self.leb128()?;
                Ok((count != 0).then_some(Entry::Path { end, number, count }))
            }
            (Kind::Context, routine) => {
                Ok(Some(Entry::Context { cell: self.leb128()?, routine, value: self.leb128()?, count: self.leb128()? }))
            }
            (Kind::Foreign, routine) => {
                let cell = self.leb128()?;
                let value = self.leb128()?;
                let object = self.leb128()?;
                Ok(Some(Entry::Foreign { cell, routine, value, object }))
            }
            (kind @ (Kind::PathInContext | Kind::Outside | Kind::Fact), subject) => {
                Ok(plain(kind, subject, self.three_numbers()?))
            }
            (kind @ (Kind::PathCost | Kind::CallCost), subject) => {
                let fields = self.three_numbers()?;
                self.sums(kind, subject, fields)
            }
            (Kind::Skip, subject) if let Some(role) = Role::of(subject) => {
                let length = self.leb128()?;
                if length > (self.profile.data.len() - self.offset) as u64 {
                    return Err(damaged(start, "too long a path"));
                }
                self.offset += length as usize;
                Ok(Some(Entry::Mention { role, path: [self.offset - length as usize, self.offset] }))
            }
            (Kind::Trace, buffer) => {
                let [start, thread, length] = self.three_numbers()?;
                self.piece.positions = 0..length;
                Ok(Some(Entry::Trace { buffer, start, thread }))
            }
            (kind, subject) => {
                self.run = Some(start_run(kind, subject, start)?);
                Ok(None)
            }
        }
    }

    fn compact_counter(&mut self, run: Run) -> Step {
        let start = self.offset;
        let step = self.leb128()?;
        if step == 0 {
            self.run = None;
            return Ok(None);
        }
        if step > run.limit - run.next {
            return Err(damaged(start, "too many counters"));
        }
        self.run = Some(Run { next: run.next + step, ..run });
        let count = self.leb128()?;
        self.counted(run.of, run.next + step - 1, count)
    }

    fn three_numbers(&mut self) -> Result<[u64; 3], Error> {
        Ok([self.leb128()?, self.leb128()?, self.leb128()?])
    }

    fn sums(&mut self, kind: Kind, subject: u32, [cell, value, length]: [u64; 3]) -> Step {
        let mut sums = Sums::default();
        let wanted = usize::try_from(length).ok().and_then(|length| sums.get_mut(..length));
        for sum in wanted.ok_or(damaged(self.offset, "too many sums"))? {
            *sum = match self.profile.form() {
                Form::Live => {
                    let baseline = self.baseline_at(self.offset)?;
                    self.fixed(8)?.wrapping_sub(baseline)
                }
                _ => self.leb128().map(|zigzag| (zigzag >> 1) ^ (zigzag & 1).wrapping_neg())?,
            } as i64;
        }
        Ok((sums != Sums::default()).then(|| match kind {
            Kind::PathCost => Entry::PathCost { cell, end: subject, number: value, sums },
            _ => Entry::CallCost { cell, routine: subject.checked_sub(1), value, sums },
        }))
    }

    fn trace_word(&mut self) -> Step {
        let position = self.piece.positions.start;
        let (buffer, length) = self.piece.buffer;
        self.piece.positions.start += 1;
        let word = match self.profile.form() {
            Form::Live => self.profile.fixed(buffer + 4 * (position % length) as usize, 4)?,
            _ => self.leb128()?,
        };
        u32::try_from(word).map(|word| Some(Entry::Word(word))).map_err(|_| damaged(self.offset, "too wide a word"))
    }

    fn fixed(&mut self, width: usize) -> Result<u64, Error> {
        self.offset += width;
        self.profile.fixed(self.offset - width, width)
    }

    fn leb128(&mut self) -> Result<u64, Error> {
        let start = self.offset;
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.fixed(1)?;
            if shift == 63 && byte > 1 {
                break;
            }
            number |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged(start, "a number of more than 64 bits"))
    }
}

/// Facts that this version does not know are passed over.
fn plain(kind: Kind, subject: u32, [a, value, count]: [u64; 3]) -> Option<Entry> {
    match kind {
        _ if count == 0 => None,
        Kind::PathInContext => Some(Entry::PathInContext { cell: a, end: subject, number: value, count }),
        Kind::Outside => Some(Entry::Outside { cell: a, count }),
        _ => Some(Entry::Fact { fact: *Fact::ALL.get(subject as usize)?, channel: a, value: count }),
    }
}

fn split_key(key: u64, offset: usize) -> Result<(Kind, u32), Error> {
    let split = u32::try_from(key).ok().and_then(Kind::split);
    split.filter(|&(_, subject)| subject < Kind::MAX_SUBJECT).ok_or(damaged(offset, "unknown kind of record"))
}

fn start_run(kind: Kind, subject: u32, offset: usize) -> Result<Run, Error> {
    match (kind, subject) {
        (Kind::Array, end) => Ok(Run { of: Counters::Paths(end), next: 0, limit: MAX_ARRAY.into() }),
        // The size of an area is a 32-bit number.
        (Kind::Static, 0) => Ok(Run { of: Counters::Static, next: 0, limit: u64::from(u32::MAX) / 8 }),
        (Kind::Steps, end) => Ok(Run { of: Counters::Steps(end), next: 0, limit: u32::MAX.into() }),
        _ => Err(damaged(offset, "unknown kind of record")),
    }
}
