//! Erratum 843419 of the Cortex-A53, which linkers work around and new code would bring back.
//!
//! If an `adrp` is one of the last two words of a page, and a load or store follows, then an access through its
//! register just after that may go to the wrong page.

use super::abi::PAGE;
use super::memory;
use super::word::Field::{D, N};
use super::word::{Relative, Word};
use crate::NewAddr;

/// Whether `code` would have such a sequence at `address`. Any of its holes may become an `adrp`.
pub(super) fn affects(code: &[u8], address: NewAddr) -> bool {
    let first_page_end = (address + 1).align_up(PAGE as u64) - address;
    let page_ends = (first_page_end as usize..code.len() + 8).step_by(PAGE as usize);
    let mut starts = page_ends.flat_map(|end| [end.checked_sub(8), end.checked_sub(4)]).flatten();
    starts.any(|start| code.get(start..).is_some_and(starts_sequence))
}

fn starts_sequence(code: &[u8]) -> bool {
    let Some(page) = Word::at(code, 0).filter(|word| word.0 == 0 || word.relative() == Some(Relative::Page)) else {
        return false;
    };
    let goes_through_page = |access: Word| {
        let has_offset = access.bits(29, 27) == 0b111 && access.bits(25, 24) == 0b01;
        has_offset && (page.0 == 0 || access.register(N) == page.register(D))
    };
    Word::at(code, 1).and_then(memory::of).is_some()
        && [2, 3].into_iter().filter_map(|index| Word::at(code, index)).any(goes_through_page)
}
