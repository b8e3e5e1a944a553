//! What paths and contexts do on both sides of one call, where they share the search for the frame slot.

use eelrs_arch::Snippet;
use eelrs_arch::graph::BlockId;
use eelrs_arch::snippet::Operand;

use super::cells::Cells;
use super::contexts::Contexts;
use super::paths::{NUMBER, PathProbes};
use crate::probes::activation::FrameSlot;
use crate::probes::helpers::Helper;
use crate::probes::state::State;

pub(super) struct Around<'a> {
    pub(super) state: &'a State,
    /// The block that ends in the call, and the number of its site.
    pub(super) block: BlockId,
    pub(super) site: usize,
    pub(super) is_seldom: bool,
    /// If the path's number waits in the slot.
    pub(super) paths: Option<&'a PathProbes<'a>>,
    /// If the call needs its site.
    pub(super) contexts: Option<&'a Contexts<'a>>,
    /// The cell waits in the slot.
    pub(super) keeps_context: bool,
}

impl Around<'_> {
    pub(super) fn before(&self, s: &mut Snippet) {
        let needs_slot = self.paths.is_some() || self.keeps_context;
        if needs_slot && self.is_seldom {
            let (node_bits, keeps_context) = (self.contexts.map_or(0, |it| it.node_bits as u8), self.keeps_context);
            let helper = Helper::BeforeCall { has_number: self.paths.is_some(), node_bits, keeps_context };
            return match self.paths {
                Some(paths) => helper.call_with_sum(s, paths.number_at(self.block), self.tag()),
                None => helper.call(s, [self.tag().into(), 0.into()], None),
            };
        }
        if !needs_slot && self.contexts.is_none() {
            return;
        }
        let cells = Cells::new(s, self.state);
        let slot = needs_slot.then(|| FrameSlot::find(s, cells.thread, Operand::StackPointer, 0));
        if let Some((paths, slot)) = self.paths.zip(slot) {
            paths.save(s, self.block, slot);
        }
        if let Some(contexts) = self.contexts {
            let cell = if self.paths.is_some() { NUMBER } else { s.scratch() };
            cells.set_site(s, cell, contexts.node_bits, contexts.offset_of(self.site).into());
            if let Some(slot) = slot.filter(|_| self.keeps_context) {
                slot.save_context(s, cell);
            }
        }
    }

    /// Returns the slot in which the number still is, unless a helper has fetched that.
    pub(super) fn after(&self, s: &mut Snippet, reloads_context: bool) -> Option<FrameSlot> {
        let has_number = self.paths.is_some();
        if !has_number && !reloads_context {
            return None;
        }
        if self.is_seldom {
            let helper = Helper::AfterCall { has_number, reloads_context };
            helper.call(s, [self.tag().into(), 0.into()], has_number.then_some(NUMBER));
            return None;
        }
        let cells = Cells::new(s, self.state);
        let slot = FrameSlot::find(s, cells.thread, Operand::StackPointer, 0);
        if reloads_context {
            let spare = if has_number { NUMBER } else { s.scratch() };
            cells.reload(s, slot, spare);
        }
        Some(slot)
    }

    /// What helpers know the call by. Its low bits are the offset of the site.
    fn tag(&self) -> i64 {
        let tag = self.paths.map_or(0, |paths| paths.kept(self.block).tag());
        self.contexts
            .map_or(tag, |contexts| tag >> contexts.node_bits << contexts.node_bits | contexts.offset_of(self.site))
    }
}
