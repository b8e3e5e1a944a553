//! The holes in MIPS code: branches with their slots, which grow until they reach, and the halves of addresses.

use smallvec::smallvec;

use super::Mips;
use super::abi::{AT, RA, SP, T9, TEMPORARIES, ZERO};
use super::encode::{self, B, BAL, NAL, NOP, Word, Words, high, lui, op};
use crate::assembler::{Placement, Reference, Target};
use crate::fixed_width::fits;
use crate::{Addr, NewAddr, Reg, RegSet};

/// A branch as it is.
const NEAR: u8 = 0;
/// A branch by way of `j` or `jal`.
const IN_REGION: u8 = 1;
/// A branch by way of a register.
const FAR: u8 = 2;
/// A word whose immediate is the high half of `target + addend`.
const HIGH: u8 = 3;
/// A word whose immediate is the low half.
const LOW: u8 = 4;
/// `target + addend` less its low half, put in a register.
const PAGE: u8 = 5;
/// `target + addend`, put in a register by way of `$ra`.
const RELATIVE: u8 = 6;
/// The same, put in `$ra`.
const RELATIVE_IN_LINK: u8 = 7;
/// A jump to `$t9 + target + addend`.
const FROM_ENTRY: u8 = 8;

/// A branch, jump or call, with its slot.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// [`B`], [`BAL`] or a conditional branch.
    pub(super) branch: Word,
    pub(super) slot: Word,
    /// Registers that are dead wherever it leads, or `$0`. A far form may overwrite them.
    pub(super) spare: [Reg; 2],
    /// It goes to the word after its target, because the slot holds a copy of the first.
    pub(super) skips: bool,
    /// It goes back to an `ll` and falls through sooner or later, so its slot may run more than once.
    pub(super) retries: bool,
}

impl Transfer {
    pub(super) fn new(branch: Word, slot: Word) -> Self {
        Self { branch: branch.with_immediate(0), slot, spare: [ZERO; 2], skips: false, retries: false }
    }

    /// Lets far forms use some of `dead`, which the branch and its slot must not mention.
    pub(super) fn with_spare(self, dead: RegSet) -> Self {
        let mut temporaries = (dead & TEMPORARIES).iter();
        let first = temporaries.next().unwrap_or(ZERO);
        let second = if dead.contains(RA) { RA } else { temporaries.next().unwrap_or(ZERO) };
        Self { spare: [first, second], ..self }
    }

    /// The transfer that `reference` stands for.
    pub(super) fn of(reference: &Reference) -> Option<Self> {
        let [branch, slot] = reference.data;
        (reference.form <= FAR).then(|| Self {
            spare: [Reg((branch & 31) as u8), Reg((branch >> 5 & 31) as u8)],
            skips: branch >> 10 & 1 != 0,
            retries: branch >> 11 & 1 != 0,
            ..Self::new(Word(branch), Word(slot))
        })
    }

    pub(super) fn to(self, target: Target) -> Reference {
        let [first, second] = self.spare.map(|register| u32::from(register.0));
        let notes = first | second << 5 | u32::from(self.skips) << 10 | u32::from(self.retries) << 11;
        Reference { target, form: NEAR, size: 8, data: [self.branch.0 | notes, self.slot.0] }
    }

    pub(super) fn is_conditional(self) -> bool {
        self.branch != B && self.branch != BAL
    }
}

/// `word`, with the high half of `target + addend`. The sum must fit 32 bits.
pub(super) fn high_half(word: Word, target: Target, addend: i32) -> Reference {
    Reference { target, form: HIGH, size: 4, data: [word.0, addend as u32] }
}

/// `word`, with the low half of `target + addend`.
pub(super) fn low_half(word: Word, target: Target, addend: i32) -> Reference {
    Reference { target, form: LOW, size: 4, data: [word.0, addend as u32] }
}

/// Puts the address `target + addend` in `register`, wherever the file is loaded. Overwrites `$ra`, and `register`
/// must be another.
pub(super) fn relative(register: Reg, target: Target, addend: i32) -> Reference {
    Reference { target, form: RELATIVE, size: 16, data: [register.0.into(), addend as u32] }
}

/// Puts the address `target` in `$ra`, by way of `spare`.
pub(super) fn relative_in_link(spare: Reg, target: Target) -> Reference {
    Reference { form: RELATIVE_IN_LINK, ..relative(spare, target, 0) }
}

/// Jumps to `target` through `spare`, where `$t9` holds the address `origin`. That leaves `$ra` alone.
pub(super) fn from_entry(spare: Reg, target: Target, origin: Addr) -> Reference {
    Reference { target, form: FROM_ENTRY, size: 20, data: [spare.0.into(), (origin.0 as u32).wrapping_neg()] }
}

impl Mips {
    /// Puts the link-time address `target + addend`, less its low half, in `register`.
    pub(super) fn page(self, register: Reg, target: Target, addend: i32) -> Reference {
        self.sized(Reference { target, form: PAGE, size: 0, data: [register.0.into(), addend as u32] })
    }

    /// The form of `transfer` that reaches everywhere.
    pub(super) fn far(self, transfer: Transfer, target: Target) -> Reference {
        self.sized(Reference { form: FAR, ..transfer.to(target) })
    }

    pub(super) fn widen_reference(self, reference: &mut Reference) -> bool {
        let form = match reference.form {
            NEAR if self.fixed => IN_REGION,
            NEAR | IN_REGION => FAR,
            _ => return false,
        };
        *reference = self.sized(Reference { form, ..*reference });
        true
    }

    pub(super) fn fill_reference(self, reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
        let hole = self.expand(reference, placement);
        for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip(hole.words) {
            *bytes = self.bytes(word);
        }
        hole.reaches
    }

    fn sized(self, reference: Reference) -> Reference {
        let anywhere = Placement { at: NewAddr(0), target: NewAddr(0) };
        Reference { size: 4 * self.expand(&reference, anywhere).words.len() as u8, ..reference }
    }

    fn expand(self, reference: &Reference, Placement { at, target }: Placement) -> Hole {
        let mut hole = Hole { mips: self, at, words: smallvec![], reaches: true };
        if let Some(transfer) = Transfer::of(reference) {
            hole.transfer(transfer, reference.form, target + if transfer.skips { 4 } else { 0 });
            return hole;
        }
        let [operand, addend] = reference.data;
        let (value, register) = (target.offset((addend as i32).into()), Reg(operand as u8));
        match reference.form {
            // The difference of two addresses is cut to 32 bits on its way here.
            HIGH => hole.words.push(Word(operand).with_immediate(high(value.0 as i64))),
            LOW => hole.words.push(Word(operand).with_immediate(value.0 as i64)),
            PAGE => hole.page(register, value),
            FROM_ENTRY => {
                let distance = i64::from(value.0 as i32);
                hole.words.extend([lui(register, high(distance)), self.add_immediate(register, register, distance)]);
                hole.words.extend([self.add(register, register, T9), encode::jump_register(register, false), NOP]);
            }
            RELATIVE_IN_LINK => {
                hole.relative(register, value);
                hole.words[3] = self.add(RA, register, RA);
            }
            _ => hole.relative(register, value),
        }
        hole
    }
}

/// The words of a hole. How many there are does not depend on addresses.
struct Hole {
    mips: Mips,
    at: NewAddr,
    words: Words,
    reaches: bool,
}

impl Hole {
    /// The address of the word that comes `ahead` words after the next.
    fn address(&self, ahead: usize) -> NewAddr {
        self.at + 4 * (self.words.len() + ahead) as u64
    }

    fn transfer(&mut self, transfer: Transfer, form: u8, target: NewAddr) {
        let Transfer { branch, slot, .. } = transfer;
        if form == NEAR {
            let distance = self.mips.wrap((target - self.address(1)) as i64);
            self.reaches = fits(distance, 18);
            return self.words.extend([branch.with_immediate(distance >> 2), slot]);
        }
        let mut rest = Transfer { branch: if branch == BAL { BAL } else { B }, ..transfer };
        if transfer.is_conditional() {
            self.words.extend([NOP, if branch.is_likely() { NOP } else { std::mem::replace(&mut rest.slot, NOP) }]);
        }
        if form == IN_REGION {
            self.reaches = self.address(1).0 >> 28 == target.0 >> 28;
            let opcode = if branch == BAL { op::JAL } else { op::J };
            self.words.extend([Word(opcode << 26 | (target.0 >> 2) as u32 & 0x03ff_ffff), rest.slot]);
        } else {
            self.through_register(rest, target);
        }
        if transfer.is_conditional() {
            self.words[0] = branch.inverted().with_immediate(self.words.len() as i64 - 1);
        }
    }

    /// Jumps or calls through a spare register, or else through `$at`, which waits below the stack pointer meanwhile.
    fn through_register(
        &mut self,
        Transfer { branch, mut slot, spare: [spare, keeper], .. }: Transfer,
        target: NewAddr,
    ) {
        let (mips, links) = (self.mips, branch == BAL);
        let keeps_link = !mips.fixed && !links && keeper != RA;
        if (spare == ZERO || keeps_link) && slot != NOP {
            self.words.push(std::mem::replace(&mut slot, NOP));
        }
        let register = if spare == ZERO { AT } else { spare };
        if spare == ZERO {
            self.words.push(mips.store(AT, SP, -8));
            slot = mips.load(AT, SP, -8);
        }
        if mips.fixed {
            self.page(register, target);
            self.words.push(mips.add_immediate(register, register, target.0 as i64));
        } else if !keeps_link {
            self.relative(register, target);
        } else {
            let (save, restore) = match keeper {
                ZERO => (mips.store(RA, SP, -16), mips.load(RA, SP, -16)),
                _ => (encode::copy(keeper, RA), encode::copy(RA, keeper)),
            };
            self.words.push(save);
            self.relative(register, target);
            if slot == NOP { slot = restore } else { self.words.push(restore) }
        }
        self.words.extend([encode::jump_register(register, links), slot]);
    }

    fn page(&mut self, register: Reg, target: NewAddr) {
        let page = high(target.0 as i64);
        if self.mips.wide {
            self.reaches &= fits(page, 32);
            let middle = Word::immediate_form(op::ORI, register, register, page);
            self.words.extend([lui(register, page >> 16), middle, self.mips.shift_left(register, register, 16)]);
        } else {
            self.words.push(lui(register, page));
        }
    }

    fn relative(&mut self, register: Reg, target: NewAddr) {
        let (mips, distance) = (self.mips, (target - self.address(2)) as i64);
        self.reaches &= !mips.wide || fits(high(distance), 16);
        let low = mips.add_immediate(register, register, distance);
        self.words.extend([NAL, lui(register, high(distance)), low, mips.add(register, register, RA)]);
    }
}
