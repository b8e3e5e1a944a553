//! The marks that `include/eelrs.h` leaves in a program's data.

use std::ops::Range;

use eelrs_arch::Addr;
use memchr::memmem;

use super::Image;

/// Backwards, so that eelrs does not find it in itself.
const MARK_BACKWARDS: [u8; 12] = *b"\x01\x5a\xe7\x31\x9d\xc0srlee\x7f";
const DISTANCE_SIZE: u64 = 4;

pub(crate) struct Mark {
    pub address: Addr,
    /// The field that gets the distance from the mark to the runtime.
    pub distance: Range<Addr>,
}

impl Image<'_> {
    /// The marks whose distance is still zero, by address.
    pub(crate) fn marks(&self) -> Vec<Mark> {
        let mut wanted = std::hint::black_box(MARK_BACKWARDS).to_vec();
        wanted.reverse();
        wanted.extend([0; DISTANCE_SIZE as usize]);
        let mut marks = Vec::new();
        for range in self.data() {
            let bytes = self.slice_at(range.start, range.end - range.start).unwrap_or_default();
            for address in memmem::find_iter(bytes, &wanted).map(|offset| range.start + offset as u64) {
                if address.0.is_multiple_of(DISTANCE_SIZE) {
                    let field = address + MARK_BACKWARDS.len() as u64;
                    marks.push(Mark { address, distance: field..field + DISTANCE_SIZE });
                }
            }
        }
        marks
    }
}
