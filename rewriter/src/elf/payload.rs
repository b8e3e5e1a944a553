//! Bytes that follow the ELF image, as in single-file bundles, saved Lisp images and self-extracting archives.
//!
//! Nothing tells how the program looks for them, so the output has them twice:
//!
//! ```text
//! input    | image | payload |
//! output   | image | payload | additions | section headers | payload |
//! ```
//!
//! The first copy serves a program that knows an offset. The second serves one that goes back from the end of the
//! file, or on from the end of the section headers.

use std::ops::Range;

use object::elf;

use super::{Format, Image, Output};

/// The copy keeps its place within a page of this size, so that it can still be mapped.
const LARGEST_PAGE: u64 = 1 << 16;
/// A trailer is looked for in this many bytes at the end of the file.
const TRAILER_SIZE: u64 = 64;
/// A program that searches the end of its file for a mark reads about this much.
const SEARCHED_SIZE: u64 = 8192;
/// The mark of the last record of a zip archive.
const ZIP_END: &[u8] = b"PK\x05\x06";

/// The end of a file, from the start of its payload on.
pub(super) struct Payload<'a> {
    start: u64,
    bytes: &'a [u8],
}

/// A number in the trailer.
#[derive(Clone, Copy)]
struct Field {
    /// Where it is in the input.
    offset: u64,
    format: Format,
    value: u64,
}

impl<'a> Payload<'a> {
    pub fn find(image: &Image<'a>) -> Option<Self> {
        let (headers, file_end) = (&image.headers, image.bytes.len() as u64);
        let mut end = headers.program_table_end().max(headers.section_table.end);
        for load in headers.loads().filter(|load| load.file_size > 0) {
            end = end.max(load.file_range().end);
        }
        let sections = || headers.sections.iter().filter(|section| section.is_in_file());
        for section in sections() {
            end = end.max(section.offset.saturating_add(section.size));
        }
        if image.bytes.iter().skip(end as usize).any(|&byte| byte != 0) {
            return Some(Self { start: end, bytes: &image.bytes[end as usize..] });
        }
        // PyInstaller uses `objcopy --add-section pydata=...`, and then searches the end of the file all the same.
        let added_last = sections().find(|section| {
            section.kind == elf::SHT_PROGBITS
                && !section.has(elf::SHF_ALLOC)
                && !section.name.starts_with(b".")
                && section.offset + section.size + SEARCHED_SIZE > file_end
        })?;
        Some(Self { start: added_last.offset, bytes: &image.bytes[added_last.offset as usize..] })
    }

    /// The first offset from `earliest` on at which the copy can start.
    pub fn place_from(&self, earliest: u64) -> u64 {
        earliest + self.start.wrapping_sub(earliest) % LARGEST_PAGE
    }

    /// Appends the copy.
    pub fn append_to(&self, file: &mut Output) {
        let start = self.place_from(file.size());
        let mut copy = self.bytes.to_vec();
        for field in self.offsets_in_trailer() {
            let place = &mut copy[(field.offset - self.start) as usize..][..field.format.word.into()];
            field.format.set(place, field.value + (start - self.start));
        }
        file.pad_to(start);
        file.append(copy);
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// The offsets that have to lead into the copy, because the program takes all from there up to the trailer:
    ///
    /// ```text
    /// | payload | "MAGIC", its offset |                 length = size of the file - size of the trailer - offset
    /// | code | metadata | "d3n0l4nd", the offset of each |                                  as Deno 1 has it
    /// ```
    fn offsets_in_trailer(&self) -> Vec<Field> {
        let trailer = self.start.max(self.end().saturating_sub(TRAILER_SIZE))..self.end();
        // Readers of zip archives work out by themselves how far the offsets are off.
        if self.bytes[(trailer.start - self.start) as usize..].windows(4).any(|bytes| bytes == ZIP_END) {
            return Vec::new();
        }
        for (word, big_endian) in [(8, false), (8, true), (4, false), (4, true)] {
            let fields = self.fields(trailer.clone(), Format { word, big_endian });
            let mut offsets = self.ascending_offsets(&fields, word.into());
            if offsets.iter().any(|offset| has_length(offset, &fields, self.end())) {
                return Vec::new();
            }
            if offsets.is_empty() {
                // The size of the whole file, with which a program may check that it is complete.
                offsets.extend(fields.last().filter(|last| last.value == self.end()));
            }
            if !offsets.is_empty() {
                return offsets;
            }
        }
        Vec::new()
    }

    /// The number at each byte of `range`.
    fn fields(&self, range: Range<u64>, format: Format) -> Vec<Field> {
        let windows = self.bytes[(range.start - self.start) as usize..].windows(format.word.into());
        range.zip(windows).map(|(offset, bytes)| Field { offset, format, value: format.get(bytes) }).collect()
    }

    /// The field that holds the payload's offset, and those after it that hold later ones.
    fn ascending_offsets(&self, fields: &[Field], size: usize) -> Vec<Field> {
        let padding_end = self.start + self.bytes.iter().take_while(|&&byte| byte == 0).count() as u64;
        let is_start =
            |value: u64| value <= padding_end && (0..32).any(|bits| value == self.start.next_multiple_of(1 << bits));
        let Some(first) = fields.iter().rposition(|field| is_start(field.value)) else { return Vec::new() };
        let mut offsets = Vec::new();
        let mut previous = self.start;
        for field in fields[first..].iter().step_by(size) {
            if !(previous..=self.end()).contains(&field.value) {
                break;
            }
            previous = field.value;
            offsets.push(*field);
        }
        offsets
    }
}

/// Whether some field is the distance from what `offset` points at to the trailer. Then the first copy will do, and a
/// checksum of the trailer stays right.
fn has_length(offset: &Field, fields: &[Field], file_end: u64) -> bool {
    let halfway = offset.value.midpoint(offset.offset);
    let trailer = halfway.max(file_end.saturating_sub(TRAILER_SIZE))..=file_end;
    fields.iter().any(|length| length.value > 0 && trailer.contains(&offset.value.saturating_add(length.value)))
}
