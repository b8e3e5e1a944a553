//! Whether the unwind information of a copy says the same as that of its original.

use eelrs_arch::Addr;

use super::rows::{Cfa, Rule};
use super::{Frame, FrameTable, Frames, RowIndex, expression};

impl Frames<'_> {
    /// Whether `copy`, a frame of `copies`, has the same personality and return address column as `frame`.
    pub(crate) fn is_same_kind(&self, frame: &Frame, copies: &Frames<'_>, copy: &Frame) -> bool {
        let kind = |frames: &Frames<'_>, frame: &Frame| {
            let cie = &frames.cies[frame.cie];
            let personality = cie.personality.map(|pointer| (pointer.address, pointer.is_indirect));
            (
                personality,
                cie.return_address,
                cie.data_alignment,
                cie.is_signal_frame,
                cie.marks.clone(),
                frame.lsda.is_some(),
            )
        };
        kind(self, frame) == kind(copies, copy)
    }
}

impl FrameTable<'_> {
    /// Whether a row of `copy` finds what `row` does, if the stack pointer is `lowered` there and the frame has `grown`.
    /// `keeps` tells whether one register holds there what another does in the original.
    pub(crate) fn row_agrees(
        &self,
        row: RowIndex,
        (copy, copied_row): (&FrameTable<'_>, RowIndex),
        stack_pointer: u16,
        (lowered, grown): (u32, u8),
        keeps: impl Fn(u16, u16) -> bool,
    ) -> bool {
        let (old, new) = (self.row(row), copy.row(copied_row));
        let is_same = |old: &[u8], new: &[u8]| *expression::lowered(old, self.format, stack_pointer, lowered) == *new;
        let has_same_cfa = match (old.cfa, new.cfa) {
            (Cfa::Register(register, offset), Cfa::Register(other, new_offset)) => {
                let drop = i64::from(grown) + if register == stack_pointer { lowered.into() } else { 0 };
                register == other && self.format.wrap(new_offset.wrapping_sub(offset).wrapping_sub(drop) as u64) == 0
            }
            (Cfa::Expression(old), Cfa::Expression(new)) => is_same(old, new),
            _ => false,
        };
        let is_same_rule = |(old, new): (&(u16, Rule), &(u16, Rule))| {
            old.0 == new.0
                && match (old.1, new.1) {
                    (Rule::Expression(old), Rule::Expression(new))
                    | (Rule::ValueExpression(old), Rule::ValueExpression(new)) => is_same(old, new),
                    (Rule::Register(source), new) if source == stack_pointer && lowered != 0 => {
                        let mut value = Vec::new();
                        expression::put_base(&mut value, source, lowered.into());
                        new == Rule::ValueExpression(&value)
                    }
                    (Rule::Offset(before), Rule::Offset(after)) if !self.is_pushed_by_call(old.0) => {
                        before.wrapping_sub(after).wrapping_mul(self.data_alignment) == grown.into()
                    }
                    (old, new) => old == new,
                }
        };
        let is_in_place = |register| matches!(old.rule(register), None | Some(Rule::SameValue));
        let old_rules = || old.rules.iter().filter(|(_, rule)| *rule != Rule::SameValue);
        let new_rules = || {
            new.rules.iter().filter(|&&(register, rule)| match rule {
                Rule::Register(keeper) => !(is_in_place(register) && keeps(keeper, register)),
                _ => rule != Rule::SameValue,
            })
        };
        has_same_cfa
            && (old.arguments_size, old.is_window_saved, old.is_signed)
                == (new.arguments_size, new.is_window_saved, new.is_signed)
            && old_rules().count() == new_rules().count()
            && old_rules().zip(new_rules()).all(is_same_rule)
    }

    /// Whether a row of another table finds what `row` does, in the same registers.
    pub(crate) fn row_equals(&self, row: RowIndex, other: (&FrameTable<'_>, RowIndex)) -> bool {
        // Which register is the stack pointer matters only if that is lowered.
        self.row_agrees(row, other, 0, (0, 0), |_, _| false)
    }

    /// Whether the actions and types that the call sites of `copy` refer to are this frame's.
    pub(crate) fn has_actions_of(&self, copy: &FrameTable<'_>) -> bool {
        self.lsda.as_ref().zip(copy.lsda.as_ref()).is_none_or(|(lsda, copy)| lsda.has_actions_of(copy))
    }

    /// The action and the landing pad for an exception at `address`, if a call site covers it.
    pub(crate) fn handling_at(&self, address: Addr) -> Option<(u64, Option<Addr>)> {
        self.call_site_at(address).map(|site| self.call_site(site)).map(|site| (site.action, site.landing_pad))
    }
}
