//! Frame slots, where a path's number and a context outlast a call.
//!
//! A slot is found from the stack pointer, so it needs no upkeep when frames are left by `longjmp` or an exception, or
//! when stacks are switched. Distant frames can share a slot, so each value is stored with a check: its sum with the
//! stack pointer and a tag.

use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand, Place};
use eelrs_arch::{Addr, Relation, Snippet};
use eelrs_runtime::interface::{CACHE_MULTIPLIER, ThreadWord, slot_scale};

use crate::probes::threads::Thread;

/// A number below this is stored as its check alone: the sum that another frame left would be out of range.
const FEW_PATHS: u64 = 256;

/// The number of a path up to a call.
#[derive(Clone, Copy)]
pub(crate) struct KeptNumber {
    pub(crate) call: Addr,
    /// What it stays below.
    pub(crate) paths: u64,
}

impl KeptNumber {
    /// Far from that of any other call, and small enough for an immediate beside a displacement.
    pub(crate) fn tag(self) -> i64 {
        (self.call.0.wrapping_mul(CACHE_MULTIPLIER) >> 34) as i64
    }
}

/// The slot of one frame, within one snippet.
#[derive(Clone, Copy)]
pub(crate) struct FrameSlot {
    address: Local,
    stack_pointer: Operand,
    above: i64,
    word: i32,
    /// A path's number is in its first pair of words, and a context in its last, at this offset.
    last_pair: i32,
}

impl FrameSlot {
    /// The slot for `above` bytes over `stack_pointer`.
    pub(crate) fn find(s: &mut Snippet, thread: Thread, stack_pointer: Operand, above: i64) -> Self {
        let (address, scale, word) = (s.scratch(), slot_scale(thread.word), i32::from(thread.word));
        let mut frame = stack_pointer;
        if above != 0 {
            s.add(address, std::mem::replace(&mut frame, address.into()), above);
        }
        s.compute(address, frame, Arithmetic::ShiftLeft, i64::from(scale.ilog2()));
        s.compute(address, address, Arithmetic::And, thread.word(ThreadWord::SlotMask));
        s.add(address, address, thread.word(ThreadWord::SlotBase));
        Self { address, stack_pointer, above, word, last_pair: 2 * word }
    }

    /// Stores `number + addend`, and overwrites that register.
    pub(crate) fn save_number(self, s: &mut Snippet, kept: KeptNumber, number: Local, addend: i64) {
        if kept.paths <= FEW_PATHS {
            s.sum(number, self.stack_pointer, number, kept.tag().wrapping_add(addend));
            return s.store(Location::at(self.address, 0), number);
        }
        s.add(number, number, addend);
        self.save(s, 0, number, kept.tag());
    }

    /// Loads `number`, or goes to `lost` if another frame has had the slot.
    pub(crate) fn load_number(self, s: &mut Snippet, kept: KeptNumber, number: Local, lost: Place) {
        if kept.paths <= FEW_PATHS {
            s.compute(number, Location::at(self.address, 0), Arithmetic::Subtract, self.stack_pointer);
            s.add(number, number, -kept.tag());
        } else {
            let spare = s.scratch();
            self.load(s, 0, [number, spare], kept.tag(), lost);
        }
        // Even after a check, since that could pass by chance and the number is going to index counters.
        s.branch_if(number, Relation::AtLeast, kept.paths as i64, lost);
    }

    /// Stores `number` as helpers do, which get the `tag` in a register. Overwrites the former.
    pub(crate) fn save_any_number(self, s: &mut Snippet, [number, tag]: [Local; 2]) {
        s.store(Location::at(self.address, 0), number);
        s.add(number, number, tag);
        s.add(number, self.stack_pointer, number);
        s.store(Location::at(self.address, self.word), number);
    }

    /// Puts that number in the place of the `tag`, or else one that is out of range.
    pub(crate) fn load_any_number(self, s: &mut Snippet, tag: Local) {
        let (number, lost) = (Location::at(self.address, 0), s.place());
        let (kept, check) = (s.scratch(), tag);
        s.set(kept, number);
        s.add(check, check, kept);
        s.add(check, self.stack_pointer, check);
        s.branch_if(check, Relation::NotEqual, number.plus(self.word), lost);
        s.set(tag, kept);
        s.seldom(lost, |s| s.set(tag, -1));
    }

    /// Stores `cell`, and overwrites that register.
    pub(crate) fn save_context(self, s: &mut Snippet, cell: Local) {
        self.save(s, self.last_pair, cell, 0);
    }

    /// Loads `cell`, or goes to `lost` if another frame has had the slot. `spare` is overwritten.
    pub(crate) fn load_context(self, s: &mut Snippet, cell: Local, spare: Local, lost: Place) {
        self.load(s, self.last_pair, [cell, spare], 0, lost);
    }

    /// The two words just below the slot, which are those for a context in the next frame down.
    pub(crate) fn words_below(self) -> [Location; 2] {
        [-2 * self.word, -self.word].map(|offset| Location::at(self.address, offset))
    }

    fn save(self, s: &mut Snippet, offset: i32, value: Local, tag: i64) {
        s.store(Location::at(self.address, offset), value);
        s.sum(value, self.stack_pointer, value, tag + self.above);
        s.store(Location::at(self.address, offset + self.word), value);
    }

    fn load(self, s: &mut Snippet, offset: i32, [value, spare]: [Local; 2], tag: i64, lost: Place) {
        s.set(value, Location::at(self.address, offset));
        s.sum(spare, self.stack_pointer, value, tag + self.above);
        s.branch_if(spare, Relation::NotEqual, Location::at(self.address, offset + self.word), lost);
    }
}
