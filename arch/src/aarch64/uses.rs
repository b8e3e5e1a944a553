//! The registers that each class of instructions reads and writes. A word that is in no class is no instruction.
//!
//! The classes are those of the index by encoding in Arm's manual. No decoder's lists are fit for this: Capstone has
//! `cmp` write its first operand, and `cas` read only its address.

use super::abi::{FLAGS, LR, SP, SYSTEM_CALL_ARGUMENTS, X0, X16, X17};
use super::encode::{NOP, system_register};
use super::word::Field::{self, A, D, M, N};
use super::word::{Relative, Word};
use super::{memory, vectors};
use crate::{Reg, RegSet, Traits};

/// What an instruction does with the general registers and the flags.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Uses {
    pub(super) reads: RegSet,
    pub(super) writes: RegSet,
    pub(super) traits: Traits,
}

impl Uses {
    /// Those of an instruction that reads and writes these fields, in which 31 is zero.
    pub(super) fn of_fields(word: Word, read: &[Field], written: &[Field]) -> Self {
        let registers = |fields: &[Field]| fields.iter().filter_map(|&field| word.register(field)).collect();
        Self { reads: registers(read), writes: registers(written), traits: Traits::empty() }
    }

    #[must_use]
    pub(super) fn reading(self, registers: impl Into<RegSet>) -> Self {
        Self { reads: self.reads | registers, ..self }
    }

    #[must_use]
    pub(super) fn writing(self, registers: impl Into<RegSet>) -> Self {
        Self { writes: self.writes | registers, ..self }
    }

    #[must_use]
    pub(super) fn updating(self, register: Reg) -> Self {
        self.reading(register).writing(register)
    }

    #[must_use]
    pub(super) fn setting_flags_if(self, sets: bool) -> Self {
        if sets { self.writing(FLAGS) } else { self }
    }

    #[must_use]
    pub(super) fn with(self, traits: Traits) -> Self {
        Self { traits: self.traits | traits, ..self }
    }
}

pub(super) const NONE: Uses = Uses { reads: RegSet::NONE, writes: RegSet::NONE, traits: Traits::empty() };

/// Whatever it writes it replaces whole: an instruction that keeps a part reads the register too.
pub(super) fn of(word: Word) -> Option<Uses> {
    match word.bits(28, 25) {
        0b0000 if word.0 == 0 => Some(NONE.with(Traits::UNUSUAL | Traits::PADDING)),
        0b0000 if word.bits(31, 16) == 0 => Some(NONE.with(Traits::UNUSUAL)), // udf
        0b0010 => Some(vectors::scalable(word)),
        0b1000 | 0b1001 => with_immediate(word),
        0b1010 | 0b1011 => control(word),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => memory::of(word).map(|memory| memory.uses),
        0b0101 | 0b1101 => with_registers(word),
        0b0111 | 0b1111 => vectors::fixed(word),
        _ => None,
    }
}

/// The destination of an addition or a mask, which is the stack pointer for 31 unless the flags are set.
fn result_or_flags(word: Word, sets_flags: bool) -> Uses {
    if sets_flags { Uses::of_fields(word, &[], &[D]).writing(FLAGS) } else { NONE.writing(word.or_stack(D)) }
}

fn with_immediate(word: Word) -> Option<Uses> {
    let fields = |read: &[Field]| Uses::of_fields(word, read, &[D]);
    let operation = word.bits(30, 29);
    let has_sound_width = word.bit(22) == word.is_wide() && (word.is_wide() || !word.bit(15));
    Some(match word.bits(25, 23) {
        0b000 | 0b001 => fields(&[]).with(Traits::READS_COUNTER), // adr, adrp
        0b010 => result_or_flags(word, word.bit(29)).reading(word.or_stack(N)), // add, sub
        0b011 if word.bit(22) && operation == 0 && word.bits(21, 20) == 0 => fields(&[N]), // smax, umin
        0b011 if !word.bit(22) && word.is_wide() && !word.bit(29) => {
            result_or_flags(word, false).reading(word.or_stack(N)) // addg, subg
        }
        0b100 => word.mask().map(|_| result_or_flags(word, operation == 3).reading(fields(&[N]).reads))?,
        0b101 if operation != 1 && (word.is_wide() || !word.bit(22)) => {
            fields(if operation == 3 { &[D] } else { &[] }) // movk; movn, movz
        }
        0b110 if operation != 3 && has_sound_width && (word.is_wide() || !word.bit(21)) => {
            fields(if operation == 1 { &[D, N] } else { &[N] }) // bfm; sbfm, ubfm
        }
        0b111 if operation == 0 && has_sound_width && !word.bit(21) => fields(&[N, M]), // extr
        _ => return None,
    })
}

fn with_registers(word: Word) -> Option<Uses> {
    let fields = |read: &[Field]| Uses::of_fields(word, read, &[D]);
    let (sets_flags, has_sound_shift) = (word.bit(29), word.is_wide() || !word.bit(15));
    Some(match (word.bit(28), word.bits(24, 21)) {
        (false, 0b0000..=0b0111) if has_sound_shift => fields(&[N, M]).setting_flags_if(word.bits(30, 29) == 3),
        (false, 0b1000 | 0b1010 | 0b1100) if has_sound_shift => fields(&[N, M]).setting_flags_if(sets_flags),
        (false, 0b1001) if word.bits(12, 10) <= 4 => {
            result_or_flags(word, sets_flags).reading(fields(&[M]).reads | word.or_stack(N)) // add with extension
        }
        (true, 0b0000) if word.bits(15, 10) == 0 => fields(&[N, M]).reading(FLAGS).setting_flags_if(sets_flags), // adc
        (true, 0b0000) if sets_flags && !word.bit(30) && matches!(word.bits(13, 10), 1 | 2) => {
            Uses::of_fields(word, &[N], &[]).updating(FLAGS) // rmif, setf8
        }
        (true, 0b0010) if sets_flags && !word.bit(10) && !word.bit(4) => {
            Uses::of_fields(word, if word.bit(11) { &[N] } else { &[N, M] }, &[]).updating(FLAGS) // ccmp
        }
        (true, 0b0100) if !sets_flags && !word.bit(11) => fields(&[N, M]).reading(FLAGS), // csel
        (true, 0b0110) if word.bit(30) && !sets_flags => with_one_source(word)?,
        (true, 0b0110) if !word.bit(30) => with_two_sources(word)?,
        (true, 0b1000..) if word.bits(30, 29) == 0 => match (word.bits(23, 21), word.is_wide()) {
            (0, _) | (1 | 5, true) => fields(&[N, M, A]),      // madd, smaddl, umaddl
            (2 | 6, true) if !word.bit(15) => fields(&[N, M]), // smulh, umulh
            _ => return None,
        },
        _ => return None,
    })
}

fn with_one_source(word: Word) -> Option<Uses> {
    let fields = |read: &[Field]| Uses::of_fields(word, read, &[D]);
    match (word.bits(20, 16), word.bits(15, 10), word.is_wide()) {
        (0, 0..=8, _) => Some(fields(&[N])), // rbit, rev, clz, cnt, abs
        (1, 0..=7, true) => Some(fields(&[D]).reading(word.or_stack(N))), // pacia, autia
        (1, 8..=17, true) if word.register(N).is_none() => Some(fields(&[D])), // paciza, xpaci
        _ => None,
    }
}

fn with_two_sources(word: Word) -> Option<Uses> {
    let fields = |read: &[Field]| Uses::of_fields(word, read, &[D]);
    let (first, second) = (word.or_stack(N), word.or_stack(M));
    match (word.bits(15, 10), word.bit(29), word.is_wide()) {
        (2 | 3 | 8..=11 | 16..=27, false, _) => Some(fields(&[N, M])), // udiv, lsl, crc32, smax
        (0, sets_flags, true) => Some(fields(&[]).reading(first).reading(second).setting_flags_if(sets_flags)), // subp
        (4, false, true) => Some(result_or_flags(word, false).reading(fields(&[M]).reads | first)), // irg
        (5, false, true) => Some(fields(&[M]).reading(first)),         // gmi
        (12, false, true) => Some(fields(&[N]).reading(second)),       // pacga
        _ => None,
    }
}

fn control(word: Word) -> Option<Uses> {
    match word.relative() {
        Some(Relative::Jump) => Some(NONE),
        Some(Relative::Call) => Some(NONE.writing(LR)),
        Some(Relative::OnFlags) if is_unconditional(word) => Some(NONE.with(Traits::UNUSUAL)),
        Some(Relative::OnFlags) => Some(NONE.reading(FLAGS)),
        Some(_) => Some(Uses::of_fields(word, &[D], &[])),
        None if word.bits(31, 25) == 0b110_1011 => through_register(word),
        None if word.bits(31, 22) == 0b11_0101_0100 => system(word),
        None => match (word.bits(31, 21), word.bits(4, 0)) {
            (0b110_1010_0000, 1) => Some(NONE.reading(SYSTEM_CALL_ARGUMENTS).writing(X0)), // svc
            (0b110_1010_0001 | 0b110_1010_0010, 0) => Some(NONE),                          // brk, hlt
            _ => None,
        },
    }
}

/// Whether a `b.cond` has one of the two conditions that always hold.
pub(super) fn is_unconditional(branch: Word) -> bool {
    branch.bits(3, 1) == 7
}

fn through_register(word: Word) -> Option<Uses> {
    let target = Uses::of_fields(word, &[N], &[]);
    let uses = match (word.bits(24, 16), word.bits(15, 10), word.bits(4, 0)) {
        (0x1f | 0x3f | 0x5f, 0, 0) | (0x1f | 0x3f, 2 | 3, 31) => target, // br, blr, ret, braaz
        (0x5f, 2 | 3, 31) if word.register(N).is_none() => NONE.reading(LR).reading(SP), // retaa
        (0x11f | 0x13f, 2 | 3, _) => target.reading(word.or_stack(D)),   // braa, blraa
        _ => return None,
    };
    Some(if word.bit(21) { uses.writing(LR) } else { uses })
}

fn system(word: Word) -> Option<Uses> {
    let (is_read, name) = (word.bit(21), word.bits(20, 5));
    let moved = if is_read { Uses::of_fields(word, &[], &[D]) } else { Uses::of_fields(word, &[D], &[]) };
    Some(match (word.bits(20, 19), word.bits(15, 12)) {
        (0, _) if is_read => return None,
        (0, 1) => moved, // wfet
        (0, _) if word.register(D).is_some() => return None,
        (0, 2) => hint(word),
        (0, 3) => NONE, // dmb, isb, clrex
        (0, 4) => match (word.bits(18, 16), word.bits(7, 5)) {
            (0, 0..=2) => NONE.updating(FLAGS), // cfinv
            // The system calls of the runtime would end the streaming mode that `smstart` begins.
            (3, 3) => NONE.with(Traits::IMMOVABLE),
            _ => NONE,
        },
        (0, _) => return None,
        _ => match (name, is_read) {
            (system_register::FLAGS, true) => moved.reading(FLAGS),
            (system_register::FLAGS, false) => moved.writing(FLAGS),
            (system_register::THREAD_POINTER, false) => moved.with(Traits::CLAIMS_SEGMENT),
            (system_register::RANDOM | system_register::RESEEDED_RANDOM, true) => moved.writing(FLAGS),
            _ if memory::is_block_of_zeros(word) => moved.with(Traits::STORES),
            _ => moved,
        },
    })
}

/// These do nothing on processors that do not know them.
fn hint(word: Word) -> Uses {
    match word.bits(11, 5) {
        _ if word == NOP => NONE.with(Traits::NOP | Traits::PADDING),
        7 | 24 | 26 | 28 | 30 => NONE.updating(LR), // xpaclri, paciaz, autiaz
        8 | 10 | 12 | 14 => NONE.updating(X17).reading(X16), // pacia1716, autia1716
        25 | 27 => NONE.updating(LR).reading(SP).with(Traits::IMPLIES_LANDING), // paciasp
        29 | 31 => NONE.updating(LR).reading(SP),   // autiasp
        32 | 34 | 36 | 38 => NONE.with(Traits::LANDING), // bti
        // With `pacm`, the address of the next instruction goes into the signature.
        39 => NONE.with(Traits::IMMOVABLE),
        40 => NONE.updating(X16), // chkfeat
        _ => NONE,
    }
}
