//! The files of MIPS's pixie and prof, for machines whose instructions are all one word.
//!
//! Every field is a 32-bit word in the target's byte order. `NAME.Addrs` has a magic number, the hash of the text, the
//! offset in words at which each block starts, and the length of the text. `NAME.Counts` has another magic number, the
//! same hash, and how often each block ran. After a block that ends in a conditional branch there may be an entry with
//! the offset zero, whose count is how often the branch was taken.

mod read;
mod write;

use object::{Object as _, ObjectSection};
pub use read::is_pair;
pub(crate) use read::load;
pub use write::{Files, mon, pair};

use crate::original::{Code, Original};
use crate::{Error, Result};

/// What the names of the two files end in.
pub const SUFFIXES: [&str; 2] = [".Addrs", ".Counts"];
const MAGIC: [u32; 2] = [0x0f0e_0010, 0x0f0e_0011];
const WORD: u64 = 4;

/// The original's `.init` through `.fini`, as one range.
struct Text<'o, 'a> {
    code: &'o Code<'a>,
    start: u64,
    words: &'o [[u8; 4]],
}

impl<'o, 'a> Text<'o, 'a> {
    fn of(original: &'o Original<'a>) -> Result<Self> {
        let lacks = |what, remedy| Error::Lacks { binary: original.object.path.clone(), what, remedy };
        let code = original.code().filter(|code| code.instruction_size() == Some(WORD));
        let code = code.ok_or_else(|| lacks("instructions of one size", "the formats of pixie and prof need those"))?;
        let sections = [".init", ".text", ".fini"].into_iter().filter_map(|name| code.file().section_by_name(name));
        let ranges = sections.map(|section| (section.address(), section.address().saturating_add(section.size())));
        let text = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).and_then(|(start, end)| {
            let (start, end) = (code.unshifted(start), code.unshifted(end));
            let bytes =
                code.bytes_at(start).get(..usize::try_from(u32::try_from(end.wrapping_sub(start)).ok()?).ok()?)?;
            Some(Self { code, start, words: bytes.as_chunks().0 })
        });
        text.ok_or_else(|| {
            lacks("sections from .init to .fini", "pass a copy that has its section headers with --binary")
        })
    }

    fn len(&self) -> u32 {
        self.words.len() as u32
    }

    fn address(&self, offset: u32) -> u64 {
        self.start.wrapping_add(u64::from(offset) * WORD)
    }

    /// The offset of the word at `address`, or of the end.
    fn offset(&self, address: u64) -> Option<u32> {
        u32::try_from(address.checked_sub(self.start)? / WORD).ok().filter(|&offset| offset <= self.len())
    }

    fn decode(&self, bytes: [u8; 4]) -> u32 {
        if self.code.machine.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    fn encode(&self, words: impl IntoIterator<Item = u32>) -> Vec<u8> {
        let bytes = if self.code.machine.big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        words.into_iter().flat_map(bytes).collect()
    }

    fn hash(&self) -> u32 {
        self.words.iter().fold(0, |hash: u32, &word| hash.rotate_left(5) ^ self.decode(word))
    }
}
