//! How a file names the one that has its DWARF: by a name, padded with zeros to four bytes, and a checksum.

use object::{File, Object as _, ObjectSection as _};

/// The link that debuggers follow.
pub const DEBUG_LINK_SECTION: &str = ".gnu_debuglink";
/// The original's, where a rewritten file has a debug file of its own. It is empty if the original had none.
pub const ORIGINAL_LINK_SECTION: &str = ".eelrs.debuglink";

/// What a link states of a debug file with these `contents`.
pub fn debug_link_checksum(contents: &[u8]) -> u32 {
    let mut checksum = flate2::Crc::new();
    checksum.update(contents);
    checksum.sum()
}

/// The names and checksums of the debug files of `file`: the original's, and then its own.
pub fn debug_links<'a>(file: &File<'a>) -> impl Iterator<Item = (&'a [u8], u32)> {
    [ORIGINAL_LINK_SECTION, DEBUG_LINK_SECTION].map(|section| link_in(file, section)).into_iter().flatten()
}

fn link_in<'a>(file: &File<'a>, section: &str) -> Option<(&'a [u8], u32)> {
    let link = file.section_by_name(section)?.data().ok()?;
    let length = link.iter().position(|&byte| byte == 0)?;
    let checksum = *link.get((length + 1).next_multiple_of(4)..)?.first_chunk()?;
    let checksum = if file.is_little_endian() { u32::from_le_bytes(checksum) } else { u32::from_be_bytes(checksum) };
    Some((&link[..length], checksum))
}
