//! Reads both forms, in any byte order and word size, without allocating and in time linear in the file.

use core::fmt;
use core::ops::Range;

use super::{Checksum, Form, Header, MAGIC, UNIT, VERSION};
use crate::interface::{CallSum, Fact, Kind, MAX_ARRAY};

/// Why a file cannot be read as a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The file does not start with [`MAGIC`].
    NotAProfile,
    /// The file has this version, which is above [`VERSION`].
    NewerVersion(u8),
    /// The end of the file is missing.
    CutShort {
        /// The least size that the file should have.
        expected: u64,
        /// The size that it has.
        actual: u64,
    },
    /// The file is not as it was written.
    WrongChecksum,
    /// The file holds something that no process writes.
    Damaged {
        /// Where in the file.
        offset: u64,
        /// What is wrong there.
        cause: &'static str,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAProfile => write!(f, "not an eelrs profile"),
            Self::NewerVersion(version) => {
                write!(f, "the profile has format version {version}, and this eelrs reads up to version {VERSION}")
            }
            Self::CutShort { expected, actual } => write!(f, "the profile is cut short: {actual} of {expected} bytes"),
            Self::WrongChecksum => write!(f, "the profile is damaged: its checksum is wrong"),
            Self::Damaged { offset, cause } => write!(f, "the profile is damaged at byte {offset}: {cause}"),
        }
    }
}

impl core::error::Error for Error {}

fn damaged(offset: usize, cause: &'static str) -> Error {
    Error::Damaged { offset: offset as u64, cause }
}

/// One count. Entries with the same key may repeat, and are to be summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    /// A counter of the state area.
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

impl Header {
    /// Reads the start of a file, which need not be more than [`Self::SIZE`] bytes. Fields that its version lacks are
    /// zero.
    pub fn parse(data: &[u8]) -> Result<Self, Error> {
        if data.is_empty() || !MAGIC.starts_with(&data[..data.len().min(MAGIC.len())]) {
            return Err(Error::NotAProfile);
        }
        let version = data.get(MAGIC.len()).copied().unwrap_or(VERSION);
        if version > VERSION {
            return Err(Error::NewerVersion(version));
        }
        let size = Self::size_in(version);
        let stored = data.get(..size).ok_or(Error::CutShort { expected: size as u64, actual: data.len() as u64 })?;
        let mut bytes = [0; Self::SIZE];
        bytes[..size].copy_from_slice(stored);
        let header = Self::from_bytes(bytes);
        if version == 0 || header.big_endian > 1 || !matches!(header.word_size, 4 | 8) || header.form > 1 {
            return Err(damaged(MAGIC.len(), "unknown version, byte order, word size or form"));
        }
        Ok(header)
    }
}

/// A profile whose header is sound. Faults in the body show up in [`Self::entries`].
#[derive(Clone, Copy, Debug)]
pub struct Profile<'data> {
    header: Header,
    data: &'data [u8],
}

impl<'data> Profile<'data> {
    /// Checks the header, the size and the checksum of a whole file.
    pub fn parse(data: &'data [u8]) -> Result<Self, Error> {
        let header = Header::parse(data)?;
        if header.size > data.len() as u64 {
            return Err(Error::CutShort { expected: header.size, actual: data.len() as u64 });
        }
        let size = header.size as usize;
        let profile = Self { header, data: &data[..size] };
        let size_fits = match profile.form() {
            Form::Live => size.is_multiple_of(UNIT),
            Form::Compact => size == data.len(),
        };
        if size < header.body() || !size_fits {
            return Err(damaged(core::mem::offset_of!(Header, size), "wrong size"));
        }
        // This also catches a header that has been damaged into one of version 1, which has no checksum.
        if profile.binary_paths().any(|path| !path.starts_with(b"/")) {
            return Err(damaged(Header::size_in(header.version), "a path that is not absolute"));
        }
        let checksum = match profile.form() {
            Form::Compact if header.version > 1 => {
                header.sealed(Checksum::default().then(&data[Header::SIZE..])).checksum
            }
            _ => 0,
        };
        if header.checksum == checksum { Ok(profile) } else { Err(Error::WrongChecksum) }
    }

    /// The header, with its numbers in this machine's byte order.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The form of the body. A live profile is that of a process which still runs, or did not reach its exit.
    pub fn form(&self) -> Form {
        if self.header.form == Form::Live as u8 { Form::Live } else { Form::Compact }
    }

    /// Where the rewritten file may be: those of the [two paths](Header::path_lengths) that are known.
    pub fn binary_paths(&self) -> impl Iterator<Item = &'data [u8]> + use<'data> {
        let [first, second] = self.header.path_lengths.map(usize::from);
        let (first, rest) = self.data[Header::size_in(self.header.version)..].split_at(first);
        [first, &rest[..second]].into_iter().filter(|path| !path.is_empty())
    }

    /// The counts, in no particular order. An error is the last item.
    pub fn entries(&self) -> Entries<'data> {
        Entries { profile: *self, offset: self.header.body(), run: None, piece: Piece::default(), done: false }
    }
}

/// The counters of an `Array` or `Static` item that are still to be read.
#[derive(Clone, Copy, Debug)]
struct Run {
    /// The path end of an array.
    end: Option<u32>,
    next: u64,
    limit: u64,
}

impl Run {
    fn entry(&self, index: u64, count: u64) -> Option<Entry> {
        (count != 0).then_some(match self.end {
            Some(end) => Entry::Path { end, number: index, count },
            None => Entry::Static { index, count },
        })
    }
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
                (Form::Compact, None) => self.compact_item(),
                (Form::Compact, Some(run)) => self.compact_counter(run),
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
        let start = self.offset;
        if start == self.profile.data.len() {
            self.done = true;
            return Ok(None);
        }
        let word = usize::from(self.profile.header.word_size);
        let count = self.fixed(8)?;
        let a = self.fixed(word)?;
        let b = self.fixed(word)?;
        let value = self.fixed(word)?;
        self.offset = start + UNIT;
        if b == 0 {
            return Ok(None);
        }
        match split_key(b, start)? {
            (Kind::Path, end) => Ok((count != 0).then_some(Entry::Path { end, number: a, count })),
            (Kind::Context, routine) => Ok(Some(Entry::Context { cell: a, routine, value, count })),
            (Kind::Foreign, routine) => Ok(Some(Entry::Foreign { cell: a, routine, value, object: count })),
            (kind @ (Kind::PathInContext | Kind::Outside | Kind::Fact), subject) => {
                Ok(plain(kind, subject, [a, value, count]))
            }
            (kind @ (Kind::PathCost | Kind::CallCost), subject) => {
                let entry = self.sums(kind, subject, [a, value, count]);
                self.offset = self.offset.next_multiple_of(UNIT);
                entry
            }
            (Kind::Trace, buffer) => {
                if a < UNIT as u64 || !a.is_power_of_two() || a > (self.profile.data.len() - self.offset) as u64 / 4 {
                    return Err(damaged(start, "a trace buffer of a wrong size"));
                }
                self.piece = Piece { positions: count.saturating_sub(a)..count, buffer: (self.offset, a) };
                self.offset += 4 * a as usize;
                Ok(Some(Entry::Trace { buffer, start: self.piece.positions.start, thread: value }))
            }
            (kind, subject) => {
                let run = start_run(kind, subject, start)?;
                if a > run.limit || a > (self.profile.data.len() - self.offset) as u64 / 8 {
                    return Err(damaged(start, "too many counters"));
                }
                self.run = Some(Run { limit: a, ..run });
                Ok(None)
            }
        }
    }

    fn live_counter(&mut self, run: Run) -> Step {
        if run.next == run.limit {
            self.run = None;
            self.offset = self.offset.next_multiple_of(UNIT);
            return Ok(None);
        }
        self.run = Some(Run { next: run.next + 1, ..run });
        Ok(run.entry(run.next, self.fixed(8)?))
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
        Ok(run.entry(run.next + step - 1, self.leb128()?))
    }

    fn three_numbers(&mut self) -> Result<[u64; 3], Error> {
        Ok([self.leb128()?, self.leb128()?, self.leb128()?])
    }

    fn sums(&mut self, kind: Kind, subject: u32, [cell, value, length]: [u64; 3]) -> Step {
        let mut sums = Sums::default();
        let wanted = usize::try_from(length).ok().and_then(|length| sums.get_mut(..length));
        for sum in wanted.ok_or(damaged(self.offset, "too many sums"))? {
            *sum = match self.profile.form() {
                Form::Live => self.fixed(8)?,
                Form::Compact => self.leb128().map(|zigzag| (zigzag >> 1) ^ (zigzag & 1).wrapping_neg())?,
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
            Form::Live => Self { offset: buffer + 4 * (position % length) as usize, ..self.clone() }.fixed(4)?,
            Form::Compact => self.leb128()?,
        };
        u32::try_from(word).map(|word| Some(Entry::Word(word))).map_err(|_| damaged(self.offset, "too wide a word"))
    }

    fn fixed(&mut self, width: usize) -> Result<u64, Error> {
        let bytes = self.profile.data.get(self.offset..self.offset + width);
        let bytes = bytes.ok_or(damaged(self.offset, "no end marker"))?.iter();
        self.offset += width;
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        Ok(if self.profile.header.big_endian != 0 { bytes.fold(0, append) } else { bytes.rfold(0, append) })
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
        (Kind::Array, end) => Ok(Run { end: Some(end), next: 0, limit: MAX_ARRAY.into() }),
        // The size of the state area is a 32-bit number.
        (Kind::Static, 0) => Ok(Run { end: None, next: 0, limit: u64::from(u32::MAX) / 8 }),
        _ => Err(damaged(offset, "unknown kind of record")),
    }
}
