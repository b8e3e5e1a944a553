//! Where the map is in a rewritten file, and what that tells of the original's addresses.

use object::{File, Object as _, ObjectSection, ObjectSegment, Segment};

use super::{ALIGNMENT, DecodeError, MAGIC, SECTION};

/// The allocated section that says by how much the original's addresses are raised. It lies right before the map.
pub const SHIFT_SECTION: &str = ".eelrs.shift";
/// What such a file appends to the names of its DWARF sections, which still have the original's addresses.
pub const UNSHIFTED_SUFFIX: &str = "_unshifted";
const SHIFT_MAGIC: [u8; 8] = *b"\x7fEELRS\0+";

/// Without section headers, the map is looked for this far into its segment.
const SEARCH_LIMIT: usize = 1 << 20;

/// The contents of [`SHIFT_SECTION`].
pub fn encode_shift(shift: u64) -> Vec<u8> {
    [SHIFT_MAGIC, shift.to_le_bytes()].concat()
}

/// The shift that `bytes` start with, if they do.
pub fn stored_shift(bytes: &[u8]) -> Option<u64> {
    bytes.strip_prefix(&SHIFT_MAGIC)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// The added segment that holds the map.
pub struct Location<'a> {
    /// Where the segment is in memory.
    pub segment_address: u64,
    /// Where it is in the file.
    pub segment_offset: usize,
    /// Its bytes.
    pub segment: &'a [u8],
    /// Where the map starts in `segment`.
    pub start: usize,
}

impl<'a> Location<'a> {
    /// Finds it, with or without section headers.
    pub fn find(file: &File<'a>) -> Result<Self, DecodeError> {
        let address = file.section_by_name(SECTION).map(|section| section.address());
        let code: Vec<_> = file.segments().filter(|segment| segment.permissions().executable()).collect();
        // It is above the original's segments, or else below them.
        for segment in [code.last(), code.first()].into_iter().flatten() {
            if let Some(location) = Self::within(segment, address)? {
                return Ok(location);
            }
        }
        Err(DecodeError::Absent)
    }

    fn within(segment: &Segment<'a, '_>, address: Option<u64>) -> Result<Option<Self>, DecodeError> {
        let bytes = segment.data().map_err(|_| DecodeError::Damaged("cut short"))?;
        let segment_address = segment.address();
        let start = match address {
            Some(address) => Some(address.wrapping_sub(segment_address) as usize).filter(|&start| start < bytes.len()),
            None => {
                let first = segment_address.wrapping_neg() as usize % ALIGNMENT;
                let mut candidates = (first..bytes.len().min(SEARCH_LIMIT)).step_by(ALIGNMENT);
                candidates.find(|&start| bytes[start..].starts_with(&MAGIC))
            }
        };
        let segment_offset = segment.file_range().0 as usize;
        Ok(start.map(|start| Self { segment_address, segment_offset, segment: bytes, start }))
    }

    /// The bytes from the start of the map on.
    pub fn map(&self) -> &'a [u8] {
        &self.segment[self.start..]
    }

    /// How much higher each address is in the file than in the original.
    pub fn shift(&self) -> u64 {
        let record = self.start.checked_sub(encode_shift(0).len());
        record.and_then(|start| stored_shift(&self.segment[start..])).unwrap_or(0)
    }
}
