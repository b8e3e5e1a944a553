mod reading;
mod writing;

use super::Image;
use super::headers::HeaderField;

/// The file as `sstrip` would leave it.
pub(crate) fn without_sections(bytes: &[u8]) -> Vec<u8> {
    let image = Image::parse_any(bytes).unwrap();
    let end = image.segments().iter().map(|segment| segment.file.end.0).max().unwrap();
    let mut bare = bytes[..end as usize].to_vec();
    for field in [HeaderField::SectionTable, HeaderField::SectionCount, HeaderField::SectionNames] {
        field.set(&mut bare, image.format(), 0);
    }
    bare
}
