//! The numbers and pointers of unwind tables.

use eelrs_arch::Addr;
use gimli::leb128::write::Leb128;
use gimli::{DwEhPe, EndianSlice, Reader as _, RunTimeEndian};

use super::{damaged, unsupported};
use crate::Result;
use crate::elf::{Format, Image, Kind};

/// An address, or the address of a word that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pointer {
    pub address: Addr,
    pub is_indirect: bool,
}

/// How all new pointers are stored: it needs no relocation.
pub(super) fn relative_encoding(is_indirect: bool) -> u8 {
    let indirect = if is_indirect { gimli::DW_EH_PE_indirect.0 } else { 0 };
    gimli::DW_EH_PE_pcrel.0 | gimli::DW_EH_PE_sdata4.0 | indirect
}

/// Bytes in a value of this encoding, unless that varies.
pub(super) fn fixed_size(encoding: DwEhPe, format: Format) -> Option<u8> {
    match encoding.format() {
        gimli::DW_EH_PE_absptr => Some(format.word),
        gimli::DW_EH_PE_udata2 | gimli::DW_EH_PE_sdata2 => Some(2),
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => Some(4),
        gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => Some(8),
        _ => None,
    }
}

pub(super) fn gimli_slice(bytes: &[u8], format: Format) -> EndianSlice<'_, RunTimeEndian> {
    EndianSlice::new(bytes, if format.big_endian { RunTimeEndian::Big } else { RunTimeEndian::Little })
}

/// Bytes that are yet to be read, and their address.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub address: Addr,
    pub rest: &'a [u8],
    pub format: Format,
}

impl<'a> Reader<'a> {
    pub fn at(image: &Image<'a>, address: Addr) -> Self {
        Self { address, rest: image.bytes_at(address), format: image.format() }
    }

    /// Splits off the next `size` bytes.
    pub fn take(&mut self, size: u64) -> Result<Self> {
        let parts = usize::try_from(size).ok().and_then(|size| self.rest.split_at_checked(size));
        let (taken, rest) = parts.ok_or_else(|| damaged("an entry ends too soon"))?;
        let taken = Self { rest: taken, ..*self };
        (self.address, self.rest) = (self.address + size, rest);
        Ok(taken)
    }

    /// Splits off bytes that are preceded by their number.
    pub fn block(&mut self) -> Result<Self> {
        let size = self.uleb()?;
        self.take(size)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    pub fn unsigned(&mut self, size: u8) -> Result<u64> {
        Ok(self.format.get(self.take(size.into())?.rest))
    }

    pub fn uleb(&mut self) -> Result<u64> {
        self.leb(|bytes| bytes.read_uleb128())
    }

    pub fn sleb(&mut self) -> Result<i64> {
        self.leb(|bytes| bytes.read_sleb128())
    }

    fn leb<T>(&mut self, read: impl Fn(&mut EndianSlice<RunTimeEndian>) -> gimli::Result<T>) -> Result<T> {
        let mut bytes = gimli_slice(self.rest, self.format);
        let value = read(&mut bytes).map_err(|_| damaged("a number is cut short or too large"))?;
        self.take((self.rest.len() - bytes.len()) as u64)?;
        Ok(value)
    }

    /// A number in the format of `encoding`, whatever that says it is relative to.
    pub fn number(&mut self, encoding: DwEhPe) -> Result<u64> {
        const SIGNED: u8 = 8;
        match (encoding.format(), fixed_size(encoding, self.format)) {
            (gimli::DW_EH_PE_uleb128, _) => self.uleb(),
            (gimli::DW_EH_PE_sleb128, _) => Ok(self.sleb()? as u64),
            (format, Some(size)) if format.0 & SIGNED != 0 => {
                let unused = 64 - 8 * size;
                Ok(((self.unsigned(size)? << unused) as i64 >> unused) as u64)
            }
            (_, Some(size)) => self.unsigned(size),
            (_, None) => Err(damaged("unknown pointer encoding")),
        }
    }

    /// A pointer as it is after relocation, or `None` for a null pointer.
    pub fn pointer(&mut self, encoding: DwEhPe, image: &Image) -> Result<Option<Pointer>> {
        if encoding.is_absent() {
            return Ok(None);
        }
        let (place, is_indirect) = (self.address, encoding.is_indirect());
        let value = self.number(encoding)?;
        let to =
            |address: u64| (value != 0).then_some(Pointer { address: Addr(image.format().wrap(address)), is_indirect });
        match encoding.application() {
            gimli::DW_EH_PE_pcrel => Ok(to((place + value).0)),
            gimli::DW_EH_PE_absptr => match (image.import_at(place), image.pointer_at(place)) {
                // The loader fills in the original, so a copy can point at that.
                (Some(_), _) if !is_indirect => Ok(Some(Pointer { address: place, is_indirect: true })),
                (None, _) if image.kind == Kind::Fixed => Ok(to(value)),
                (_, Some(address)) => Ok(Some(Pointer { address, is_indirect })),
                (None, None) if value == 0 => Ok(None),
                _ => Err(unsupported("an absolute address that the loader does not relocate")),
            },
            _ => Err(unsupported("pointers relative to a section or a function")),
        }
    }

    /// A pointer that must not be indirect.
    pub fn address(&mut self, encoding: DwEhPe, image: &Image) -> Result<Option<Addr>> {
        let place = self.address;
        match self.pointer(encoding, image)? {
            // What is meant is the definition in this file, even if its symbol can be preempted.
            Some(Pointer { is_indirect: true, .. }) => match image.pointer_at(place) {
                Some(address) if !encoding.is_indirect() => Ok(Some(address)),
                _ => Err(unsupported("an indirect pointer to code or to a call-site table")),
            },
            direct => Ok(direct.map(|pointer| pointer.address)),
        }
    }
}

pub(super) fn put_uleb(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(Leb128::unsigned(value).bytes());
}

pub(super) fn put_sleb(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(Leb128::signed(value).bytes());
}

/// Appends `bytes`, preceded by their number.
pub(super) fn put_block(out: &mut Vec<u8>, bytes: &[u8]) {
    put_uleb(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}
