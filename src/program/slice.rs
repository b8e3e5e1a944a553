//! Backward slices through registers.

use std::collections::BTreeSet;

use eelrs_arch::{DelaySlot, Flow, RegSet, Traits};

use super::{Instruction, Register};

impl<'e> Instruction<'e> {
    /// The instructions of its routine from which the value that `register` has before it may come, in order.
    ///
    /// The slice follows values through registers. It ends at a load, whose address it includes, and at a call.
    pub fn backward_slice(self, register: Register<'e>) -> Vec<Self> {
        let (routine, mut slice) = (self.routine(), BTreeSet::new());
        let (isa, preserved) = (routine.executable.analysis().isa(), routine.executable.abi().convention.preserved);
        // For each block, what has been followed back from its end.
        let mut followed = self.block.graph().block_map(RegSet::NONE);
        let mut pending = vec![(self.block, self.index, RegSet::from(register.number))];
        while let Some((block, end, mut wanted)) = pending.pop() {
            for instruction in (0..end).rev().map(|index| Self { block, index }) {
                let inner = instruction.inner();
                if inner.flow.is_routine_call() && !(wanted - preserved).is_empty() {
                    slice.insert(instruction);
                    let callee = instruction.callee().map_or(RegSet::ALL, |callee| callee.changes());
                    wanted -= callee - preserved;
                }
                if wanted.overlaps(inner.writes) || inner.traits.intersects(Traits::RENAMES) && !wanted.is_empty() {
                    slice.insert(instruction);
                    // What a branch tests has no part in what its delay slot computes.
                    wanted = match routine.inner.slot_of(inner).filter(|_| matches!(inner.flow, Flow::Branch(_))) {
                        Some(slot) if inner.slot == DelaySlot::IfTaken => wanted | isa.live_before(&slot, wanted),
                        slot => isa.live_before(slot.as_ref().unwrap_or(inner), wanted),
                    };
                }
            }
            for earlier in block.edges_in().map(|edge| edge.source()) {
                let news = wanted - followed[earlier.id];
                followed[earlier.id] |= news;
                pending.extend((!news.is_empty()).then(|| (earlier, earlier.last().index + 1, news)));
            }
        }
        slice.into_iter().collect()
    }
}
