//! Calls that a library makes of its own exported routines.
//!
//! They go through the linkage table, so that another file can take the place of the callee. That seldom happens, and
//! a direct call needs neither the table nor guards:
//!
//! ```text
//!         lea  f(%rip), %r11
//!         cmp  f@GOT(%rip), %r11
//!         jne  other              # other: call f@plt, with its probes
//!         call f.new
//! ```

use eelrs_arch::assembler::{Origin, Target};
use eelrs_arch::graph::BlockId;
use eelrs_arch::snippet::{Location, Op, Operand};
use eelrs_arch::{Flow, RegSet, Relation, Snippet};

use super::Splicer;
use super::layout::Stub;
use crate::analysis::{Doubt, OwnImport};

impl Splicer<'_> {
    /// Adds the call that ends `block`.
    pub(super) fn bound_call(&mut self, block: BlockId, OwnImport { slot, entry }: OwnImport) -> Result<(), Doubt> {
        let (label, back, call) = (self.out.label(), self.out.label(), self.graph.last(block));
        let check = Snippet::build(|s| {
            let (own, differs) = (Operand::AddressOf(Target::Original(entry)), s.place());
            s.branch_if(own, Relation::NotEqual, Location::fixed(Target::Original(slot)), differs);
            s.push(Op::Cold(true));
            s.bind(differs);
            s.push(Op::Escape(Target::Label(label)));
            s.push(Op::Cold(false));
        });
        self.unwind_like(call.address);
        self.before_call(block, &[check])?;
        self.before_call(block, &self.edits.bound_calls[&block].if_own)?;
        self.out.set_origin(Origin::Rewritten(call.address));
        let target = self.callee(block, entry);
        self.isa.link(&mut self.out, call, self.program.bytes(call), target, RegSet::NONE);
        self.out.bind(back);
        self.late.push(Stub::UnboundCall { label, block, back });
        Ok(())
    }

    /// Adds the same call as the original makes it.
    pub(super) fn unbound_call(&mut self, block: BlockId) -> Result<(), Doubt> {
        let (edits, call) = (self.edits, self.graph.last(block));
        let (bound, code) = (&edits.bound_calls[&block], self.program.bytes(call));
        self.before_call(block, &bound.before)?;
        self.out.set_origin(Origin::Rewritten(call.address));
        match call.flow {
            Flow::Call(stub) => self.isa.retarget(&mut self.out, call, code, Target::Original(stub)),
            _ => self.isa.copy(&mut self.out, call, code),
        }
        let edge = self.graph.first_edge(block);
        if let Some(next) = self.graph[edge].target() {
            self.keep_landing_mark(next);
        }
        self.unwind_after(block, edge);
        self.after_call(block, &bound.after)
    }
}
