//! Checks a file as a whole, and reads its numbers in any byte order and word size.

use core::fmt;
use core::ops::Range;

use super::{Checksum, Control, Form, Header, MAGIC, UNIT, VERSION};
use crate::interface::Record;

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

pub(super) fn damaged(offset: usize, cause: &'static str) -> Error {
    Error::Damaged { offset: offset as u64, cause }
}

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
        if version == 0 || header.big_endian > 1 || !matches!(header.word_size, 4 | 8) || header.form > 2 {
            return Err(damaged(MAGIC.len(), "unknown version, byte order, word size or form"));
        }
        Ok(header)
    }
}

/// A profile whose header is sound. Faults in the body show up in [`Self::entries`].
#[derive(Clone, Copy, Debug)]
pub struct Profile<'data> {
    pub(super) header: Header,
    pub(super) data: &'data [u8],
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
            Form::Live => size.is_multiple_of(UNIT) && (header.version < 3 || size > header.body()),
            Form::Compact => size == data.len(),
            Form::Pointer => return Err(damaged(core::mem::offset_of!(Header, form), "it only points to its counts")),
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
        [Form::Live, Form::Compact, Form::Pointer][usize::from(self.header.form)]
    }

    /// The [two paths](Header::path_lengths).
    fn paths(&self) -> [&'data [u8]; 2] {
        let [first, second] = self.header.path_lengths.map(usize::from);
        let (first, rest) = self.data[Header::size_in(self.header.version)..].split_at(first);
        [first, &rest[..second]]
    }

    /// Where the rewritten file may be.
    pub fn binary_paths(&self) -> impl Iterator<Item = &'data [u8]> + use<'data> {
        let own = if self.header.flags & Header::OF_LIBRARY != 0 { 1 } else { 2 };
        self.paths().into_iter().take(own).filter(|path| !path.is_empty())
    }

    /// For a library, the program that had loaded it, if that is known.
    pub fn host(&self) -> Option<&'data [u8]> {
        Some(self.paths()[1]).filter(|path| self.header.flags & Header::OF_LIBRARY != 0 && !path.is_empty())
    }

    /// The path of an [`Entry::Mention`](super::Entry::Mention) of this file.
    pub fn mentioned(&self, [start, end]: [usize; 2]) -> &'data [u8] {
        &self.data[start..end]
    }

    /// The number of `width` bytes at `offset`.
    pub(super) fn fixed(&self, offset: usize, width: usize) -> Result<u64, Error> {
        let bytes = self.data.get(offset..).and_then(|rest| rest.get(..width));
        let bytes = bytes.ok_or(damaged(offset, "no end marker"))?.iter();
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        Ok(if self.header.big_endian != 0 { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    }

    /// The unit at `offset`.
    pub(super) fn record(&self, offset: usize) -> Result<Record<u64>, Error> {
        let word = usize::from(self.header.word_size);
        let [a, b, value] = [0, 1, 2].map(|index| self.fixed(offset.saturating_add(8 + index * word), word));
        Ok(Record { count: self.fixed(offset, 8)?, a: a?, b: b?, value: value? })
    }

    /// Where the pairs of the baseline are.
    pub(super) fn baseline(&self) -> Result<Range<usize>, Error> {
        let place = self.header.body() + Control::Baseline.offset();
        let start = (self.fixed(place, 4)? as usize).saturating_mul(UNIT);
        if start == 0 {
            return Ok(0..0);
        }
        let pairs = self.record(start)?.count;
        if pairs > (self.data.len() - start).saturating_sub(UNIT) as u64 / 16 {
            return Err(damaged(place, "a baseline beyond the end"));
        }
        Ok(start + UNIT..start + UNIT + 16 * pairs as usize)
    }
}
