//! Frame slots, where a path's number and a context outlast a call.
//!
//! A slot is found from the stack pointer, so it needs no upkeep when frames are left by `longjmp` or an exception, or
//! when stacks are switched. Distant frames can share a slot, so each value is stored with a check: its sum with the
//! stack pointer and a tag.

use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand, Place};
use eelrs_arch::{Relation, Snippet};
use eelrs_runtime::interface::Variable;

use super::state::State;

/// What a slot holds. In a mode that has only one of them, it comes first.
#[derive(Clone, Copy)]
pub(super) enum Content {
    /// The number of the path up to the call with this tag.
    Path(i32),
    Context,
}

/// The slot of one frame, within one snippet.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    address: Local,
    stack_pointer: Operand,
    above: i64,
    word: i32,
    /// The offset of the last of its pairs of words.
    last_pair: i32,
}

impl Slot {
    /// The slot for `above` bytes over `stack_pointer`.
    pub(super) fn find(s: &mut Snippet, state: &State, stack_pointer: Operand, above: i64) -> Self {
        let (address, scale, word) = (s.scratch(), state.config.slot_scale, i32::from(state.word));
        s.add(address, stack_pointer, above);
        if scale > 1 {
            s.compute(address, address, Arithmetic::ShiftLeft, i64::from(scale.ilog2()));
        }
        s.compute(address, address, Arithmetic::And, state.variable(Variable::SlotMask));
        s.add(address, address, state.variable(Variable::SlotBase));
        Self { address, stack_pointer, above, word, last_pair: 8 * scale as i32 - 2 * word }
    }

    /// Where `content` and its check are, and what the check adds.
    fn pair(self, content: Content) -> (Location, Location, i64) {
        let (offset, tag) = match content {
            Content::Path(tag) => (0, tag),
            Content::Context => (self.last_pair, 0),
        };
        let value = Location::at(self.address, offset);
        (value, value.plus(self.word), i64::from(tag) + self.above)
    }

    /// Stores `value`, and overwrites that register.
    pub(super) fn save(self, s: &mut Snippet, content: Content, value: Local) {
        let (place, check, addend) = self.pair(content);
        s.store(place, value);
        s.sum(value, self.stack_pointer, value, addend);
        s.store(check, value);
    }

    /// Loads `value`, or goes to `lost` if another frame has had the slot. `spare` is overwritten.
    pub(super) fn load(self, s: &mut Snippet, content: Content, value: Local, spare: Local, lost: Place) {
        let (place, check, addend) = self.pair(content);
        s.set(value, place);
        s.sum(spare, self.stack_pointer, value, addend);
        s.branch_if(spare, Relation::NotEqual, check, lost);
    }
}
