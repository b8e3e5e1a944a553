//! Storage for an activation: where a value of the probes waits while its routine is in a call.

mod slots;

use eelrs_arch::graph::{BlockId, BlockMap};
use eelrs_arch::snippet::{Local, Location};

pub(crate) use self::slots::{FrameSlot, KeptNumber};
use crate::analysis::{FrameWord, RoutineFacts};

/// Instructions at the entry and the exit of a routine whose frame grows.
const COST_OF_GROWTH: f32 = 3.0;

/// The places for one word across one call, the cheapest first. All but the last move with the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// A register that the routine owns, and that the callee leaves alone.
    Register,
    /// A word of the frame that nothing uses.
    Padding(FrameWord),
    /// A word by which the frame grows.
    Added(FrameWord),
    /// The [`FrameSlot`], where the value may get lost.
    FrameSlot,
}

impl Storage {
    /// Instructions around each call.
    fn cost(self) -> f32 {
        match self {
            Self::Register => 0.0,
            Self::Padding(_) | Self::Added(_) => 2.0,
            // Finding it twice, the check, and a count of the path so far in case that fails.
            Self::FrameSlot => 14.0,
        }
    }

    /// Its word, if that is in the frame.
    pub(crate) fn in_frame(self) -> Option<Location> {
        match self {
            Self::Padding(word) | Self::Added(word) => Some(Location::at(Local::Register(word.base), word.offset)),
            Self::Register | Self::FrameSlot => None,
        }
    }

    /// A word of the frame for the call that ends `block`, whatever it costs.
    pub(crate) fn any_in_frame(facts: &RoutineFacts<'_>, block: BlockId) -> Option<Self> {
        let base = facts.routine.abi().registers.stack_pointer;
        let padding = facts.spare_words()[block].map(|offset| Self::Padding(FrameWord { base, offset }));
        padding.or_else(|| facts.added_words()?.at_calls[block].map(Self::Added))
    }

    /// The storage for each block that ends in a call. The routine is entered `entries` times, and `uses` says how
    /// often a value waits at the end of a block. A frame that `keeps_context` grows anyway, where that gives it a word.
    pub(crate) fn choose(
        facts: &RoutineFacts<'_>,
        (entries, keeps_context): (f32, bool),
        uses: impl Fn(BlockId) -> f32,
    ) -> BlockMap<Option<Self>> {
        let (routine, graph) = (facts.routine, facts.routine.graph());
        // After a second return, the frame holds what a later call has left there.
        let may_return_twice = |block| routine.analysis.may_return_twice(routine.body().callee(block));
        // At a switch of stacks, the frame's word is for what leads back to the slots.
        let needs_slot = |block| may_return_twice(block) || routine.switches_stacks(block);
        let spare_words = facts.spare_words();
        let without_growth = |block: BlockId| {
            if needs_slot(block) {
                Self::FrameSlot
            } else if facts.has_room_across_call(block) {
                Self::Register
            } else if let Some(offset) = spare_words[block] {
                Self::Padding(FrameWord { base: routine.abi().registers.stack_pointer, offset })
            } else {
                Self::FrameSlot
            }
        };
        let at_call = |block| graph.last(block).flow.is_routine_call().then(|| without_growth(block));
        let mut chosen: BlockMap<Option<Self>> = graph.blocks().map(at_call).collect();

        let could_gain = |block: &BlockId| chosen[*block] == Some(Self::FrameSlot) && !needs_slot(*block);
        let in_slots: Vec<BlockId> = graph.blocks().filter(could_gain).collect();
        if in_slots.iter().all(|&block| uses(block) == 0.0) {
            return chosen;
        }
        let Some(added_words) = facts.added_words() else { return chosen };
        let (mut grown, mut gain) = (chosen.clone(), 0.0);
        for block in in_slots {
            if let Some(storage) = added_words.at_calls[block].map(Self::Added) {
                gain += uses(block) * (Self::FrameSlot.cost() - storage.cost());
                grown[block] = Some(storage);
            }
        }
        if gain > entries * COST_OF_GROWTH || keeps_context && added_words.is_copy_free {
            chosen = grown;
        }
        chosen
    }
}
