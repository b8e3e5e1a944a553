//! The bytes that lead from the original's text and tables to the new code.

use eelrs_arch::assembler::{Placement, Reference, Target};
use eelrs_arch::{Addr, NewAddr};

use super::layout::Layout;
use crate::selection::Patches;
use crate::{Error, Result};

impl Layout<'_> {
    fn traps(&self, size: u64) -> Vec<u8> {
        let trap = self.isa.trap();
        trap.repeat(size as usize / trap.len())
    }

    pub(super) fn patches(&self, planned: &Patches, trap_original: bool) -> Result<Vec<(Addr, Vec<u8>)>> {
        let unused = planned.unused.iter().filter(|_| trap_original);
        let mut patches: Vec<_> = unused.map(|range| (range.start, self.traps(range.end - range.start))).collect();
        let mut jump = |reference: Reference, at: Addr, target: NewAddr| {
            let mut bytes = vec![0; reference.size.into()];
            let reaches = self.isa.fill(&reference, Placement { at: at.into(), target }, &mut bytes);
            patches.push((at, bytes));
            reaches.then_some(()).ok_or_else(|| {
                Error::Unsupported(format!(
                    "a jump at {at} cannot reach the new code; instrument fewer routines, with --only"
                ))
            })
        };
        for patch in &planned.all {
            let new = self.way_in(patch.routine, patch.site)?;
            let patching = self.isa.patching(Target::Entry(patch.site));
            if let Some((near, _)) = patching.near.filter(|&(_, reach)| new.0.abs_diff(patch.at.0) <= reach) {
                jump(near, patch.at, new)?;
                continue;
            }
            jump(patch.far, patch.hop.unwrap_or(patch.at), new)?;
            if let (Some(hop), Some((near, _))) = (patch.hop, patching.near) {
                jump(near, patch.at, hop.into())?;
            }
        }
        for &(at, stub) in self.added.map_or(&[][..], |added| &added.diverted_linkage) {
            jump(self.isa.patching(Target::Entry(at)).far, at, self.stub(stub))?;
        }
        let image = &self.analysis.program.image;
        for word in &planned.label_words {
            let mut bytes = Vec::new();
            image.format().put(&mut bytes, image.word, self.way_in(word.routine, word.label)?.0);
            patches.push((word.at, bytes));
        }
        Ok(patches)
    }
}
