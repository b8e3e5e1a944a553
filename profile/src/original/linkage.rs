//! The instructions that run in linkage tables, between a call and the import that it is for.
//!
//! They have no probes and belong to no routine, but a stub has no branches, and so runs whole with each call of it.

use eelrs_arch::Flow as Goes;
use rustc_hash::FxHashMap;

use super::{Code, Original};
use crate::map::{Routine, Target};
use crate::model::{Flow, Way, add};

/// No stub takes more bytes to get to its jump.
const LONGEST_STUB: u64 = 32;

impl Original<'_> {
    /// How many the calls and jumps of these routines have led to. The loader's work of binding a stub is not among them.
    pub fn executed_in_linkage<'r>(&self, routines: impl Iterator<Item = (&'r Routine, &'r Flow)>) -> u64 {
        let Some(code) = self.code() else { return 0 };
        let (mut lengths, mut total) = (FxHashMap::default(), 0);
        for (routine, flow) in routines {
            for transfer in routine.transfers.iter().filter(|it| !matches!(it.target, Target::Routine(_))) {
                let Some(block) = transfer.block.filter(|&block| flow.blocks[block as usize] > 0) else { continue };
                let instructions = code.decode(transfer.address, transfer.address + 1, &mut Vec::new());
                let (stub, count) = match instructions.first().map(|instruction| instruction.flow) {
                    Some(Goes::Call(stub)) if !transfer.is_jump => (stub, flow.blocks[block as usize]),
                    Some(Goes::Jump(stub) | Goes::Branch(stub)) => (stub, flow.taken(block, Way::Out)),
                    _ => continue,
                };
                let length = lengths.entry(stub).or_insert_with(|| code.stub_length(stub.0).unwrap_or(0));
                add(&mut total, count.saturating_mul(*length));
            }
        }
        total
    }
}

impl Code<'_> {
    /// The machine instructions of the stub at `address`. `None` if that is none, or one that the loader writes anew.
    fn stub_length(&self, address: u64) -> Option<u64> {
        self.linkage_slot(address)?;
        let instructions = self.decode(address, address + LONGEST_STUB, &mut Vec::new());
        let last = instructions.iter().position(|instruction| instruction.flow != Goes::Next)?;
        let jump = Some(instructions[last]).filter(|jump| jump.flow == Goes::IndirectJump)?;
        Some(self.instruction_size().map_or(last as u64 + 1, |size| (jump.end().0 - address) / size))
    }
}
