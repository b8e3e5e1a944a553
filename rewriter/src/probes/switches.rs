//! Probes that let a coroutine keep its frame slots, on whatever thread and at whatever addresses it goes on.
//!
//! Before a switch of stacks, the runtime takes the thread's table of slots and gives a token for it. The token waits in
//! the frame, which moves with the stack.

use eelrs_arch::Snippet;
use eelrs_arch::graph::BlockId;
use eelrs_arch::snippet::Operand;
use eelrs_runtime::interface::{Service, Suspension};

use super::activation::Storage;
use super::state::State;
use crate::analysis::{Facts, Routine};
use crate::edit::Edits;

/// The calls of one routine that another stack may return from.
pub(crate) struct Switches<'a> {
    routine: Routine<'a>,
    calls: Vec<(BlockId, Suspension, Option<Storage>)>,
}

impl<'a> Switches<'a> {
    pub(crate) fn of(facts: Facts<'a>, state: &State) -> Self {
        let (routine, mut calls) = (facts.routine, Vec::new());
        for (block, callee) in routine.calls().filter(|_| state.has_switches) {
            if routine.switches_stacks(block) {
                let storage = Storage::any_in_frame(facts.original, routine.origin(block));
                calls.push((block, storage.map_or(Suspension::SwitchWithoutRoom, |_| Suspension::Switch), storage));
            } else if routine.analysis.may_return_twice(callee) || routine.analysis.may_return_again(callee) {
                calls.push((block, Suspension::Mark, None));
            }
        }
        Self { routine, calls }
    }

    /// Adds what follows each call. That comes before any probe which reads a slot.
    pub(crate) fn add_first(&self, edits: &mut Edits<'_>) {
        for &(block, _, storage) in &self.calls {
            let token = storage.and_then(Storage::in_frame).map_or(Operand::Constant(0), Operand::Word);
            let resume = Snippet::build(|s| s.call(Service::Resume as u8, Operand::StackPointer, token, None));
            edits.on_edge(self.routine.graph().first_edge(block), resume);
        }
    }

    /// Adds what precedes each call. That comes after any probe which writes one.
    pub(crate) fn add_last(&self, edits: &mut Edits<'_>) {
        for &(block, suspension, storage) in &self.calls {
            edits.grows_frame |= matches!(storage, Some(Storage::Added(_)));
            let suspend = Snippet::build(|s| {
                let kept = storage.and_then(Storage::in_frame).map(|word| (word, s.scratch()));
                s.call(Service::Suspend as u8, Operand::StackPointer, suspension as i64, kept.map(|(_, token)| token));
                if let Some((word, token)) = kept {
                    s.store(word, token);
                }
            });
            edits.before_last(block, suspend);
        }
    }
}
