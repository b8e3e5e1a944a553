//! Reasons to leave a routine alone that show in its finished graph.

use eelrs_arch::{Addr, Flow, Instruction, SystemCall, Traits};

use super::{Explorer, Surroundings, nonsense};
use crate::analysis::{Callee, Doubt};

impl<S: Surroundings> Explorer<'_, S> {
    /// Unwinders look up the last byte of a call, and new code gets the call site of the first.
    fn splits_call_site(&self, call: &Instruction) -> bool {
        let slot_size = u64::from(self.around.program().abi().slot_size());
        let end = if slot_size == 0 { call.end() } else { call.address + 2 * slot_size };
        let (first, last) = (call.address, end.offset(-1));
        self.outline.fragment_at(first) == self.outline.fragment_at(last)
            && self.table_at(first).is_some_and(|table| table.call_site_at(first) != table.call_site_at(last))
    }

    /// What is wrong with the finished graph, if anything.
    pub(super) fn check(&self) -> Option<Doubt> {
        let graph = &self.body.graph;
        let is_inside = |target: Addr| self.outline.has_size && self.outline.contains(target);
        let ends = self.around.program().image.segments().iter().map(|segment| segment.address + segment.memory_size);
        let end = ends.max().unwrap_or(Addr(0));
        let is_beyond = |target: Addr| target >= end && target - end < 1 << 31;
        let in_instructions = graph.all_instructions().iter().find_map(|instruction| match instruction.flow {
            _ if instruction.traits.contains(Traits::IMMOVABLE) => Some(Doubt::Immovable(instruction.address)),
            // The new segments go there.
            Flow::Call(target) | Flow::Jump(target) | Flow::Branch(target) if is_beyond(target) => {
                Some(Doubt::Immovable(instruction.address))
            }
            _ if instruction.flow.is_call() && self.splits_call_site(instruction) => {
                Some(Doubt::Unwind(format!("a call site starts or ends within a call, at {}", instruction.address)))
            }
            Flow::Call(target) if is_inside(target) && target != self.outline.entries[0] => {
                Some(Doubt::CallsInside(instruction.address))
            }
            Flow::Call(target) if target == instruction.end() && graph.block_at(target).is_some() => {
                Some(Doubt::CallsInside(instruction.address))
            }
            _ => None,
        });
        let in_instructions =
            in_instructions.or_else(|| nonsense::find(self.around.program(), &self.body, &self.outline.fragments));
        let returns_from_signal =
            self.body.callees.as_values_slice().contains(&Callee::System(Some(SystemCall::SignalReturn)));
        let foreign_pad = self.body.foreign_pads.first();
        in_instructions
            .or(returns_from_signal.then_some(Doubt::SignalReturn))
            .or(foreign_pad.map(|(_, pad)| Doubt::Unwind(format!("a landing pad is in another routine, at {pad}"))))
            .or(self.missing.map(Doubt::MayRunUncounted))
    }
}
