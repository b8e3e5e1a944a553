//! What the machines with 32-bit instructions share.

use std::collections::VecDeque;

use capstone::Capstone;

use crate::Addr;
use crate::assembler::{Mark, Origin, Stream};

/// The low `bits` bits of `field` as a signed number.
pub(crate) const fn sign_extend(field: u32, bits: u32) -> i64 {
    ((field << (32 - bits)) as i32 >> (32 - bits)) as i64
}

/// Whether a signed field of `bits` bits can hold `number`.
pub(crate) const fn fits(number: i64, bits: u32) -> bool {
    -(1 << (bits - 1)) <= number && number < 1 << (bits - 1)
}

/// Each word of `code` in assembly language, joined by semicolons. `read` gives the value of a word that `capstone`
/// does not know.
pub(crate) fn text(capstone: &Capstone, code: &[u8], address: Addr, read: fn([u8; 4]) -> u32) -> String {
    let word_text = |(bytes, address): (&[u8; 4], u64)| {
        let decoded = capstone.disasm_count(bytes, address, 1).ok();
        match decoded.as_ref().and_then(|decoded| decoded.first()) {
            Some(word) => [word.mnemonic(), word.op_str()].map(Option::unwrap_or_default).join(" ").trim().to_owned(),
            None => format!(".word {:#010x}", read(*bytes)),
        }
    };
    let addresses = (0..).map(|index| (address + 4 * index).0);
    code.as_chunks().0.iter().zip(addresses).map(word_text).collect::<Vec<_>>().join("; ")
}

/// The marks of origin, set aside while delay slots are filled so that they keep no instruction from its branch. Each
/// is kept with the index of the item that it comes before.
#[derive(Default)]
pub(crate) struct Origins(VecDeque<(usize, Origin)>);

impl Origins {
    pub fn note(&mut self, index: usize, origin: Origin) {
        self.0.push_back((index, origin));
    }

    /// Says that the next item gets this index, which is lower if it has taken the one before it into its slot.
    pub fn sink_to(&mut self, index: usize) {
        for (before, _) in self.0.iter_mut().rev().take_while(|(before, _)| *before > index) {
            *before = index;
        }
    }

    /// Adds those that come before the item with this index to `code`.
    pub fn restore(&mut self, index: usize, code: &mut Stream) {
        while let Some((_, origin)) = self.0.pop_front_if(|(before, _)| *before <= index) {
            code.marks.push((code.bytes.len() as u32, Mark::Origin(origin)));
        }
    }
}
