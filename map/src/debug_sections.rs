//! DWARF sections as files store them, and what a rewrite has done to them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use object::{CompressedData, CompressionFormat, File, Object as _, Section};
use serde::{Deserialize, Serialize};

use super::UNSHIFTED_SUFFIX;

/// The section that has the [`DebugEdits`]. With this name it stays with the DWARF when that is stripped or split off.
pub const DEBUG_EDITS_SECTION: &str = ".debug_eelrs_edits";
const VERSION: u8 = 1;
/// Deflate expands no further. It limits what a damaged header can make us allocate.
const MAX_EXPANSION: u64 = 1032;

/// The section of this name, or of that which older tools give a compressed one, or of those that a shifted file has.
pub fn debug_section<'a, 'f>(file: &'f File<'a>, name: &str) -> Option<Section<'a, 'f>> {
    let find =
        |name: &str| file.section_by_name(name).or_else(|| file.section_by_name(&format!("{name}{UNSHIFTED_SUFFIX}")));
    find(name).or_else(|| find(&name.replacen('.', ".z", 1)))
}

/// The contents of a section. `None` if they are damaged.
pub fn inflated(stored: CompressedData<'_>) -> Option<Cow<'_, [u8]>> {
    if stored.format == CompressionFormat::None {
        return Some(stored.data.into());
    }
    if stored.uncompressed_size / MAX_EXPANSION > stored.data.len() as u64 {
        return None;
    }
    let mut bytes = vec![0; usize::try_from(stored.uncompressed_size).ok()?];
    match stored.format {
        CompressionFormat::Zlib => flate2::bufread::ZlibDecoder::new(stored.data).read_exact(&mut bytes).ok()?,
        _ => _ = ruzstd::decoding::FrameDecoder::new().decode_all(stored.data, &mut bytes).ok()?,
    }
    Some(bytes.into())
}

/// The way from the DWARF of a rewritten file back to the original's, which is what reports go by.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DebugEdits(BTreeMap<String, SectionEdits>);

#[derive(Debug, Default, Serialize, Deserialize)]
struct SectionEdits {
    old_size: u64,
    new_size: u64,
    /// The offset and the size of each.
    places: Vec<(u32, u8)>,
    /// Those that the section does not have now, one place after the other.
    bytes: Vec<u8>,
}

impl DebugEdits {
    /// Notes that the few `bytes` are to go to this offset.
    pub fn plan(&mut self, section: &str, offset: usize, bytes: &[u8]) {
        let (Ok(offset), Ok(size)) = (u32::try_from(offset), u8::try_from(bytes.len())) else { return };
        let edits = self.0.entry(section.into()).or_default();
        edits.places.push((offset, size));
        edits.bytes.extend_from_slice(bytes);
    }

    /// Does as planned with the `old` contents of a section that grows to `new_size`.
    pub fn carry_out(&mut self, section: &str, old: &mut [u8], new_size: u64) {
        let edits = self.0.entry(section.into()).or_default();
        (edits.old_size, edits.new_size) = (old.len() as u64, new_size);
        let mut rest = &mut edits.bytes[..];
        for &(offset, size) in &edits.places {
            let bytes = rest.split_off_mut(..size.into()).expect("each place has its bytes");
            if let Some(place) = old.get_mut(offset as usize..offset as usize + bytes.len()) {
                place.swap_with_slice(bytes);
            }
        }
    }

    /// What the original has in a section with these `contents`. Where another tool has been at them since, they stay.
    pub fn undo<'a>(&self, section: &str, contents: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        let is_ours =
            |edits: &&SectionEdits| edits.new_size == contents.len() as u64 && edits.old_size <= edits.new_size;
        let Some(edits) = self.0.get(section).filter(is_ours) else { return contents };
        let mut old = match contents {
            Cow::Borrowed(bytes) if edits.places.is_empty() => return bytes[..edits.old_size as usize].into(),
            contents => contents[..edits.old_size as usize].to_vec(),
        };
        let mut rest = &edits.bytes[..];
        // Backwards, since a list that entries share is edited for each.
        for &(offset, size) in edits.places.iter().rev() {
            if let Some(bytes) = rest.len().checked_sub(size.into()).and_then(|start| rest.split_off(start..))
                && let Some(place) = old.get_mut(offset as usize..offset as usize + bytes.len())
            {
                place.copy_from_slice(bytes);
            }
        }
        old.into()
    }

    /// The contents of [`DEBUG_EDITS_SECTION`].
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("a vector has room for any value")
    }

    /// Those of `file`. It has none if it is an original, or if an earlier release wrote it.
    pub fn of(file: &File<'_>) -> Self {
        let read = || {
            let stored = object::ObjectSection::compressed_data(&debug_section(file, DEBUG_EDITS_SECTION)?).ok()?;
            postcard::from_bytes(inflated(stored)?.strip_prefix(&[VERSION])?).ok()
        };
        read().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_are_undone_even_where_they_overlap() {
        let (original, mut edits) = (*b"abcdef", DebugEdits::default());
        edits.plan(".debug_info", 1, b"XY");
        edits.plan(".debug_info", 2, b"Z");
        edits.plan(".debug_info", 9, b"!");
        let mut section = original.to_vec();
        edits.carry_out(".debug_info", &mut section, 8);
        section.extend(b"++");
        assert_eq!(section, b"aXZdef++");
        assert_eq!(*edits.undo(".debug_info", section.into()), original);
        assert_eq!(*edits.undo(".debug_info", b"resized".into()), *b"resized");
    }
}
