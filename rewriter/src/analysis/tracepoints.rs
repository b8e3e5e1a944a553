//! The `nop`s at which tracers read registers. To the analyses each is an instruction that does so itself.

use eelrs_arch::{Addr, Form, Instruction, Isa, RegSet, Traits};

use crate::elf::Image;

/// Each with the registers that its arguments name, sorted.
pub(super) struct Tracepoints(Vec<(Addr, RegSet)>);

impl Tracepoints {
    pub fn find(image: &Image<'_>, isa: &dyn Isa) -> Self {
        let mut all: Vec<_> = image.tracepoints().iter().map(|it| (it.address, isa.named_in(it.arguments))).collect();
        all.sort_unstable_by_key(|&(address, _)| address);
        Self(all)
    }

    pub fn has_any_in(&self, range: &std::ops::Range<Addr>) -> bool {
        let next = self.0.get(self.0.partition_point(|&(address, _)| address < range.start));
        next.is_some_and(|(address, _)| range.contains(address))
    }

    /// `instruction` as it has to be treated.
    #[inline]
    pub fn adjusted(&self, instruction: Instruction) -> Instruction {
        if self.0.is_empty() || !instruction.traits.contains(Traits::NOP) {
            return instruction;
        }
        let Ok(index) = self.0.binary_search_by_key(&instruction.address, |&(address, _)| address) else {
            return instruction;
        };
        let traits = instruction.traits - Traits::NOP - Traits::PADDING - Traits::VERBATIM;
        instruction.with(Form { traits, reads: self.0[index].1, ..*instruction })
    }
}
