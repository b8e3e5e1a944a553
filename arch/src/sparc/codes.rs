//! Keeping the condition codes on V8, which can neither read nor write them.

use super::abi::G0;
use super::encode::*;
use super::word::{ALWAYS, Word};
use crate::Reg;

/// Branches pick two numbers whose tagged sum sets the codes as they are: it overflows if either is odd.
pub(super) fn save([a, b]: [Reg; 2]) -> Vec<Word> {
    let choices = [
        (EQUAL, mov(0, a)),
        (NEGATIVE, sethi(0xc000_0000, a)),
        (OVERFLOW, arithmetic(ADD, a, 1, a)),
        (OVERFLOW, mov(-5, b)),
        (BELOW, arithmetic(ADD, a, 4, a)),
        (BELOW ^ ALWAYS, mov(0, b)),
    ];
    let only_if = |(condition, word)| [forwards(condition, 8), word];
    [mov(4, a), mov(-4, b)].into_iter().chain(choices.into_iter().flat_map(only_if)).collect()
}

/// No sum is zero and overflows without a carry, but the tagged difference of 1 and 1 does.
pub(super) fn restore([a, b]: [Reg; 2]) -> Vec<Word> {
    vec![arithmetic(SUBCC, a, 1, G0), forwards(EQUAL, 12), arithmetic(TSUBCC, a, 1, G0), arithmetic(TADDCC, a, b, G0)]
}

fn forwards(condition: u32, distance: i64) -> Word {
    branch(condition, false).with_distance(distance).expect("that is near")
}

/// One of the two sequences, with its registers.
#[derive(Clone, Copy)]
pub(super) enum Idiom {
    Save([Reg; 2]),
    Restore([Reg; 2]),
}

impl Idiom {
    /// The sequence that `code` starts with, and its size.
    pub(super) fn at(code: &[u8]) -> Option<(Self, u8)> {
        let (first, second, fourth) = (Word::at(code, 0)?, Word::at(code, 1)?, Word::at(code, 3)?);
        let (idiom, [a, b], words) = match fourth.source() {
            Source::Register(b) if fourth.is(TADDCC) => {
                let pair = [fourth.rs1(), b];
                (Self::Restore(pair), pair, restore(pair))
            }
            _ if first == mov(4, first.rd()) => {
                let pair = [first.rd(), second.rd()];
                (Self::Save(pair), pair, save(pair))
            }
            _ => return None,
        };
        let is_there = words.iter().enumerate().all(|(index, &word)| Word::at(code, index) == Some(word));
        (is_there && a != b && a != G0 && b != G0).then_some((idiom, 4 * words.len() as u8))
    }
}
