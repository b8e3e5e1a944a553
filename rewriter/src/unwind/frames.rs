//! Finding and parsing the entries of `.eh_frame`.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use eelrs_arch::Addr;
use gimli::DwEhPe;
use rustc_hash::{FxHashMap, FxHashSet};

use super::encoding::{Pointer, Reader};
use super::{damaged, unsupported};
use crate::Result;
use crate::elf::Image;

/// A CIE is evaluated once for each of its frames, so a long one would make the work quadratic.
const MAX_CIE_SIZE: usize = 1024;

/// The only encoding of the table in `.eh_frame_hdr` with which unwinders search it.
pub(super) const INDEX_ENCODING: DwEhPe = DwEhPe(gimli::DW_EH_PE_datarel.0 | gimli::DW_EH_PE_sdata4.0);

/// What many frames have in common.
pub(super) struct Cie<'a> {
    pub code_alignment: u64,
    pub data_alignment: i64,
    pub return_address: u16,
    pub personality: Option<Pointer>,
    pub is_signal_frame: bool,
    /// The letters that only unwinders need to understand: `B` for the second key of signatures, `G` for a tagged stack.
    pub marks: Vec<u8>,
    pub lsda_encoding: DwEhPe,
    pub address_encoding: DwEhPe,
    pub instructions: Reader<'a>,
    has_augmentation_data: bool,
}

/// A range of code with unwind information: an FDE.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The code.
    pub range: Range<Addr>,
    /// Its caller was interrupted, rather than making a call.
    pub is_signal_frame: bool,
    /// Where the FDE itself is.
    pub(super) entry: Addr,
    pub(super) cie: usize,
    pub(super) lsda: Option<Addr>,
    instructions: Range<Addr>,
}

/// The unwind information of a file.
pub struct Frames<'a> {
    pub(super) image: Arc<Image<'a>>,
    pub(super) cies: Vec<Cie<'a>>,
    pub(super) frames: Vec<Frame>,
}

impl<'a> Frames<'a> {
    /// Reads the frames that `.eh_frame` holds or `PT_GNU_EH_FRAME` lists. A file may have none.
    pub fn parse(image: &Arc<Image<'a>>) -> Result<Self> {
        let index = image.unwind_header().map(|header| Index::parse(image, header)).transpose()?.unwrap_or_default();
        let walked = match (image.section(".eh_frame"), index.start) {
            (Some(section), _) => walk(image, section.start, Some(section.end))?,
            // Nothing tells where the entries end, as their terminator is optional.
            (None, _) if !index.entries.is_empty() => Vec::new(),
            (None, Some(start)) => walk(image, start, None)?,
            (None, None) => Vec::new(),
        };
        let listed: FxHashSet<_> = index.entries.iter().copied().collect();
        let unlisted = walked.into_iter().filter(|entry| !listed.contains(entry));
        Self::from_entries(image, index.entries.iter().copied().chain(unlisted))
    }

    /// All frames, by start. None is empty.
    pub fn all(&self) -> &[Frame] {
        &self.frames
    }

    /// The frame that an unwinder would use at `address`.
    pub fn covering(&self, address: Addr) -> Option<&Frame> {
        let after = self.frames.partition_point(|frame| frame.range.start <= address);
        self.frames[..after].last().filter(|frame| frame.range.contains(&address))
    }

    /// The addresses in `range` at which frames start.
    pub(crate) fn starts_within(&self, range: Range<Addr>) -> impl Iterator<Item = Addr> {
        let rest = &self.frames[self.frames.partition_point(|frame| frame.range.start < range.start)..];
        rest.iter().map(|frame| frame.range.start).take_while(move |&start| start < range.end)
    }

    pub(super) fn instructions(&self, frame: &Frame) -> Result<Reader<'a>> {
        Reader::at(&self.image, frame.instructions.start).take(frame.instructions.end - frame.instructions.start)
    }

    /// Parses the FDEs at `entries`. Of two for the same address the first counts.
    fn from_entries(image: &Arc<Image<'a>>, entries: impl Iterator<Item = Addr>) -> Result<Self> {
        let (mut cies, mut frames) = (Vec::new(), Vec::new());
        let mut cie_indices = FxHashMap::default();
        let mut total_size = 0;
        for entry in entries {
            let mut body = entry_body(&mut Reader::at(image, entry))?;
            total_size += body.rest.len();
            let cie_address = Addr(body.address - Addr(body.unsigned(4)?));
            let cie = match cie_indices.get(&cie_address) {
                Some(&index) => index,
                None => {
                    let body = entry_body(&mut Reader::at(image, cie_address))?;
                    total_size += body.rest.len();
                    cies.push(Cie::parse(image, body)?);
                    *cie_indices.entry(cie_address).or_insert(cies.len() - 1)
                }
            };
            if total_size > image.bytes.len() {
                return Err(damaged("entries overlap"));
            }
            frames.extend(Frame::parse(image, entry, body, &cies, cie)?);
        }
        frames.sort_by_key(|frame| frame.range.start);
        frames.dedup_by_key(|frame| frame.range.start);
        Ok(Self { image: Arc::clone(image), cies, frames })
    }
}

/// Splits off one entry, without its length. A terminator is empty.
fn entry_body<'a>(reader: &mut Reader<'a>) -> Result<Reader<'a>> {
    match reader.unsigned(4)? {
        0xffff_ffff => Err(unsupported("64-bit lengths")),
        length => reader.take(length),
    }
}

/// The addresses of the FDEs from `start` to `end`, or else to a terminator.
fn walk(image: &Image, start: Addr, end: Option<Addr>) -> Result<Vec<Addr>> {
    let mut reader = Reader::at(image, start);
    if let Some(end) = end {
        reader = reader.take(end - start)?;
    }
    let mut entries = Vec::new();
    while reader.rest.len() >= 4 {
        let entry = reader.address;
        let mut body = entry_body(&mut reader)?;
        if body.rest.is_empty() {
            if end.is_none() {
                break;
            }
        } else if body.unsigned(4)? != 0 {
            entries.push(entry);
        }
    }
    Ok(entries)
}

/// The contents of `.eh_frame_hdr`.
#[derive(Default)]
struct Index {
    start: Option<Addr>,
    entries: Vec<Addr>,
}

impl Index {
    fn parse(image: &Image, header: Addr) -> Result<Self> {
        let mut reader = Reader::at(image, header);
        let &[1, start_encoding, count_encoding, table_encoding] = reader.take(4)?.rest else {
            return Err(damaged("unknown version of .eh_frame_hdr"));
        };
        let mut index = Self { start: reader.address(DwEhPe(start_encoding), image)?, entries: Vec::new() };
        if !DwEhPe(count_encoding).is_absent() && DwEhPe(table_encoding) == INDEX_ENCODING {
            for _ in 0..reader.number(DwEhPe(count_encoding))? {
                let _code = reader.number(INDEX_ENCODING)?;
                index.entries.push(Addr(image.format().wrap((header + reader.number(INDEX_ENCODING)?).0)));
            }
        }
        Ok(index)
    }
}

impl<'a> Cie<'a> {
    fn parse(image: &Image, mut body: Reader<'a>) -> Result<Self> {
        if body.rest.len() > MAX_CIE_SIZE {
            return Err(unsupported("an overlong CIE"));
        }
        let (0, version @ (1 | 3)) = (body.unsigned(4)?, body.byte()?) else {
            return Err(damaged("an FDE does not point at a CIE of a known version"));
        };
        let letters = CStr::from_bytes_until_nul(body.rest).map_err(|_| damaged("a CIE ends too soon"))?.to_bytes();
        body.take(letters.len() as u64 + 1)?;
        let (code_alignment, data_alignment) = (body.uleb()?, body.sleb()?);
        let return_address = if version == 1 { body.byte()?.into() } else { body.uleb()? };
        let mut cie = Self {
            code_alignment,
            data_alignment,
            return_address: u8::try_from(return_address).map_err(|_| damaged("no such register"))?.into(),
            personality: None,
            is_signal_frame: false,
            marks: Vec::new(),
            lsda_encoding: gimli::DW_EH_PE_omit,
            address_encoding: gimli::DW_EH_PE_absptr,
            instructions: body,
            has_augmentation_data: !letters.is_empty(),
        };
        if cie.has_augmentation_data {
            let unknown = || unsupported(&format!("the unknown augmentation \"{}\"", letters.escape_ascii()));
            let letters = letters.strip_prefix(b"z").ok_or_else(unknown)?;
            let mut data = cie.instructions.block()?;
            for letter in letters {
                match letter {
                    b'P' => {
                        let encoding = DwEhPe(data.byte()?);
                        cie.personality = data.pointer(encoding, image)?;
                    }
                    b'L' => cie.lsda_encoding = DwEhPe(data.byte()?),
                    b'R' => cie.address_encoding = DwEhPe(data.byte()?),
                    b'S' => cie.is_signal_frame = true,
                    b'B' | b'G' => cie.marks.push(*letter),
                    _ => return Err(unknown()),
                }
            }
        }
        Ok(cie)
    }
}

impl Frame {
    /// Where its instructions and its LSDA are.
    #[cfg(test)]
    pub(crate) fn parts(&self) -> (Range<Addr>, Option<Addr>) {
        (self.instructions.clone(), self.lsda)
    }

    /// `None` for what a linker leaves of the FDE of discarded code.
    fn parse(image: &Image, entry: Addr, mut body: Reader, cies: &[Cie], index: usize) -> Result<Option<Self>> {
        let cie = &cies[index];
        let start = body.address(cie.address_encoding, image)?;
        let size = body.number(cie.address_encoding)?;
        let Some(start) = start.filter(|&start| size != 0 && !image.bytes_at(start).is_empty()) else {
            return Ok(None);
        };
        if size > i32::MAX as u64 {
            return Err(damaged("an FDE covers more than 2 GiB"));
        }
        let lsda = if cie.has_augmentation_data { body.block()?.address(cie.lsda_encoding, image)? } else { None };
        Ok(Some(Self {
            range: start..start + size,
            is_signal_frame: cie.is_signal_frame,
            entry,
            cie: index,
            lsda,
            instructions: body.address..body.address + body.rest.len() as u64,
        }))
    }
}
