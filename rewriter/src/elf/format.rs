//! Integers and strings as a file stores them.

use std::cell::Cell;
use std::ffi::CStr;

use object::Endianness;

use super::damaged;
use crate::Result;

/// A file's class and byte order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    /// Bytes in an address: 4 or 8.
    pub word: u8,
    pub big_endian: bool,
}

impl Format {
    pub fn is_64(self) -> bool {
        self.word == 8
    }

    pub fn endian(self) -> Endianness {
        if self.big_endian { Endianness::Big } else { Endianness::Little }
    }

    /// Wraps the result of address arithmetic as the target would.
    pub fn wrap(self, address: u64) -> u64 {
        if self.is_64() { address } else { address & u64::from(u32::MAX) }
    }

    /// The unsigned integer that fills `bytes`, which are at most eight.
    pub fn get(self, bytes: &[u8]) -> u64 {
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
    }

    /// Fills `bytes`, which are at most eight, with the low end of `value`.
    pub fn set(self, bytes: &mut [u8], value: u64) {
        bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
        if self.big_endian {
            bytes.reverse();
        }
    }

    /// Appends `value` as an integer of `size` bytes.
    pub fn put(self, out: &mut Vec<u8>, size: u8, value: impl Into<u64>) {
        let start = out.len();
        out.resize(start + usize::from(size), 0);
        self.set(&mut out[start..], value.into());
    }

    pub fn put_words(self, out: &mut Vec<u8>, values: &[u64]) {
        for &value in values.iter() {
            self.put(out, self.word, value);
        }
    }

    pub fn file_header_size(self) -> u64 {
        if self.is_64() { 64 } else { 52 }
    }

    pub fn section_header_size(self) -> u64 {
        if self.is_64() { 64 } else { 40 }
    }

    pub fn program_header_size(self) -> u64 {
        if self.is_64() { 56 } else { 32 }
    }

    pub fn symbol_size(self) -> u64 {
        if self.is_64() { 24 } else { 16 }
    }
}

/// A string table.
pub(super) struct Strings<'a> {
    bytes: &'a [u8],
    /// Names may share their tails, so without a limit a small table could yield gigabytes of them.
    budget: Cell<usize>,
}

impl<'a> Strings<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, budget: Cell::new(bytes.len().saturating_mul(16).saturating_add(1 << 24)) }
    }

    pub fn get(&self, offset: u32) -> Result<&'a [u8]> {
        if offset == 0 {
            return Ok(b"");
        }
        let name = self.bytes.get(offset as usize..).and_then(|rest| CStr::from_bytes_until_nul(rest).ok());
        let name = name.ok_or_else(|| damaged("a name lies outside its string table"))?.to_bytes();
        let left = self.budget.get().checked_sub(name.len());
        self.budget.set(left.ok_or_else(|| damaged("its names overlap beyond reason"))?);
        Ok(name)
    }
}
