//! What floating-point and vector instructions do with the general registers and the flags. Most do nothing, so
//! only the classes that do are told apart.

use super::abi::FLAGS;
use super::uses::{NONE, Uses};
use super::word::Field::{D, M, N};
use super::word::Word;
use crate::{RegSet, Traits};

/// Whether the instruction names a vector or predicate register.
pub(super) fn are_used_by(word: Word) -> bool {
    matches!(word.bits(28, 25), 0b0010 | 0b0110 | 0b1110 | 0b0111 | 0b1111)
}

/// Floating point and Advanced SIMD, but for loads and stores.
pub(super) fn fixed(word: Word) -> Option<Uses> {
    let (from_general, to_general) = (Uses::of_fields(word, &[N], &[]), Uses::of_fields(word, &[], &[D]));
    let is_scalar = word.bits(28, 24) == 0b11110 && word.bits(30, 29) == 0;
    let is_conversion = is_scalar && (!word.bit(21) || word.bits(15, 10) == 0);
    let is_copy = word.bits(29, 21) == 0b0_0111_0000 && !word.bit(15) && word.bit(10);
    Some(match word.bits(18, 16) {
        2 | 3 | 7 if is_conversion => from_general, // scvtf, ucvtf, fmov
        _ if is_conversion => to_general.setting_flags_if(word.bits(31, 16) == 0x1e7e), // fcvtzs, fmov; fjcvtzs
        // Only the instructions for ciphers are left in the upper half.
        _ if word.bit(31) => return (word.bits(31, 24) == 0xce).then_some(NONE),
        _ if is_scalar => match word.bits(13, 10) {
            0b1000 => NONE.writing(FLAGS),                   // fcmp
            class if class & 3 == 1 => NONE.updating(FLAGS), // fccmp
            class if class & 3 == 3 => NONE.reading(FLAGS),  // fcsel
            _ => NONE,
        },
        _ if is_copy => match word.bits(14, 11) {
            1 | 3 => from_general, // dup, ins
            5 | 7 => to_general,   // smov, umov
            _ => NONE,
        },
        _ => NONE,
    })
}

/// The Scalable Vector Extension.
pub(super) fn scalable(word: Word) -> Uses {
    match (word.bits(31, 24), word.bit(21)) {
        (0x80.., _) => scalable_access(word),
        (0x04, true) => lengths(word),
        (0x05, true) => permutation(word),
        (0x24, _) => NONE.writing(FLAGS), // cmpeq
        (0x25, false) => NONE.setting_flags_if(tests_predicate(word)),
        (0x25, true) => counting(word),
        (0x45, true) => NONE.setting_flags_if(word.bits(15, 13) == 0b100), // match
        _ => NONE,
    }
}

/// A base that is a vector is taken for the general register of its number, which is then merely not borrowed.
fn scalable_access(word: Word) -> Uses {
    let is_whole_register = word.bits(24, 22) == 0b110 && matches!(word.bits(15, 13), 0b000 | 0b010);
    let has_index = match word.bits(30, 29) {
        0b01 => !matches!(word.bits(15, 13), 0b001 | 0b101 | 0b111),
        0b11 => !word.bit(15) && !is_whole_register,
        _ => word.bits(22, 21) == 0 && word.bit(15),
    };
    let traits = if word.bits(30, 29) == 0b11 { Traits::STORES } else { Traits::LOADS };
    Uses::of_fields(word, if has_index { &[M] } else { &[] }, &[]).reading(word.or_stack(N)).with(traits)
}

fn lengths(word: Word) -> Uses {
    let (counts, adds) = (Uses::of_fields(word, &[], &[D]), Uses::of_fields(word, &[D], &[D]));
    match word.bits(15, 10) {
        0b01_0001 => Uses::of_fields(word, &[N], &[]), // index
        0b01_0010 => Uses::of_fields(word, &[M], &[]),
        0b01_0011 => Uses::of_fields(word, &[N, M], &[]),
        0b01_0100..=0b01_0111 if word.bit(23) => counts, // rdvl
        0b01_0100..=0b01_0111 => NONE.reading(word.or_stack(M)).writing(word.or_stack(D)), // addvl
        0b11_1000..=0b11_1011 if !word.bit(20) => counts, // cntb
        0b11_1000.. => adds,                             // incb, sqincb
        _ => NONE,
    }
}

fn permutation(word: Word) -> Uses {
    match (word.bits(15, 10), word.bits(20, 16)) {
        (0b00_1110, 0) | (0b10_1000..=0b10_1111, 8) => NONE.reading(word.or_stack(N)), // dup, cpy
        (0b00_1110, 4) => Uses::of_fields(word, &[N], &[]),                            // insr
        (0b10_1000..=0b10_1111, 0 | 1) => Uses::of_fields(word, &[], &[D]),            // lasta
        (0b10_1000..=0b10_1111, 16 | 17) => Uses::of_fields(word, &[D], &[D]),         // clasta
        _ => NONE,
    }
}

/// Whether a comparison with a number, or an operation on predicates, sets the flags.
fn tests_predicate(word: Word) -> bool {
    match (word.bits(20, 17), word.bits(15, 10)) {
        _ if !word.bit(14) => true,          // cmpeq
        (0b1100, 0b11_1000) => word.bit(16), // ptrue
        (0b1100, 0b11_0001) => true,         // pnext
        _ => word.bit(22),
    }
}

fn counting(word: Word) -> Uses {
    let compares = Uses::of_fields(word, &[N, M], &[]).writing(FLAGS);
    match (word.bits(15, 14), word.bits(20, 19)) {
        (0b00, _) if word.bits(13, 10) == 0b1000 => compares.reading(FLAGS), // ctermeq
        (0b00, _) => compares,                                               // whilelo
        (0b01, _) if !word.bit(4) => NONE.reading(RegSet::range(12, 15)),    // psel
        (0b01, _) if word.bits(13, 12) != 0b11 => compares,                  // whilelo of several vectors
        (0b10, 0) => Uses::of_fields(word, &[], &[D]),                       // cntp
        (0b10, 1) if word.bits(13, 11) == 1 => Uses::of_fields(word, &[D], &[D]), // incp
        _ => NONE,
    }
}
