//! The 32-bit words of a trace.
//!
//! A path is one word, its *code*, if its end has a range of codes. Otherwise its number comes first, in [`PARTS`]
//! marked words, and its code names only the end. A word that was never written is zero or [vacant].

/// Marks the words that hold 31 bits of a number, lowest first.
pub const PART: u32 = 1 << 31;
/// How many words a number takes.
pub const PARTS: usize = 2;
/// Follows the id of a thread that has ended. The next with its thread pointer goes on in the same buffer.
pub const THREAD_ENDED: u32 = 1;
/// The codes from here on are those of ends in their order, each with as many as it has paths.
pub const FIRST_PLAIN: u32 = 2;
/// The codes from here on have a number. This plus the index of an end names that end.
pub const FIRST_NUMBERED: u32 = 7 << 28;

/// The words from here up to [`PART`] are [vacant].
pub const FIRST_VACANT: u32 = 0x7f << 24;

/// What the words of a ring hold until they are written in its `lap`th lap.
///
/// A signal can come between the taking of a position and the writing of its word, and the handler can fill the ring.
/// So a word is written only in the place of this one. Otherwise the path takes a new position.
pub const fn vacant(lap: usize) -> u32 {
    FIRST_VACANT | lap as u32 & !PART
}

/// Whether `word` is a code.
pub const fn is_code(word: u32) -> bool {
    word != 0 && word < FIRST_VACANT
}

/// Whether `code` comes after a number.
pub const fn has_number(code: u32) -> bool {
    code == THREAD_ENDED || code >= FIRST_NUMBERED
}

/// Gives the ends of a file their codes.
#[derive(Debug)]
pub struct Codes(u32);

impl Default for Codes {
    fn default() -> Self {
        Self(FIRST_PLAIN)
    }
}

impl Codes {
    /// The code of the first path of the next end, if that is to have a range.
    pub fn next(&mut self, paths: u64) -> Option<u32> {
        const MOST_PATHS: u64 = 1 << 16;
        let fits = paths <= MOST_PATHS && self.0 + paths as u32 <= FIRST_NUMBERED;
        fits.then(|| {
            self.0 += paths as u32;
            self.0 - paths as u32
        })
    }
}
