//! The unwind information along the new code of one routine.

use std::ops::Range;

use eelrs_arch::{Addr, NewAddr, RegSet};

use super::state::{State, Value};
use super::{Checked, Claim, Files, fault};
use crate::analysis::RoutineFrames;
use crate::unwind::FrameTable;

pub(super) struct Unwinding<'a> {
    files: &'a Files<'a>,
    pub(super) old: RoutineFrames<'a>,
    /// The tables of the output that have been needed so far, each with whether it was held against the original's.
    new: Vec<(Range<Addr>, FrameTable<'a>, bool)>,
}

impl<'a> Unwinding<'a> {
    pub(super) fn new(files: &'a Files<'a>, old: RoutineFrames<'a>) -> Self {
        Self { files, old, new: Vec::new() }
    }

    /// The index of the output's table for `at`, if it has one.
    fn table_index(&mut self, at: NewAddr) -> Checked<Option<usize>> {
        let (frames, address) = (&self.files.output.frames, Addr(at.0));
        if let Some(index) = self.new.iter().position(|(range, ..)| range.contains(&address)) {
            return Ok(Some(index));
        }
        let Some(frame) = frames.covering(address) else { return Ok(None) };
        let table = frames.evaluate(frame).or_else(|error| fault(at, error.to_string()))?;
        self.new.push((frame.range.clone(), table, false));
        Ok(Some(self.new.len() - 1))
    }

    /// Whether the code at `at`, whose stack pointer is `lowered`, unwinds as the original does at `old`.
    /// Where a frame that has a `growth` is without it, the routine has nothing on the stack.
    /// A link register that is not `live` holds nothing to lose, whatever damaged rules may say of it.
    pub(super) fn agrees(
        &mut self,
        at: NewAddr,
        old: Addr,
        (lowered, growth): (u32, u8),
        state: &State,
        live: RegSet,
    ) -> Checked<bool> {
        let (new, abi) = (self.table_index(at)?, self.files.input().abi());
        let keeps = |keeper, kept| {
            let [keeper, kept] = [keeper, kept].map(abi.registers.from_dwarf);
            keeper.map(|keeper| state.value(keeper)) == kept.map(Value::of)
                || kept == abi.registers.link_register && kept.is_some_and(|link| !live.contains(link))
        };
        Ok(match (self.old.table_at(old), new.map(|index| &self.new[index].1)) {
            (Some(table), Some(copy)) => table.row_agrees(
                if state.grown < growth { table.first_row() } else { table.row_at(old) },
                (copy, copy.row_at(Addr(at.0))),
                abi.registers.dwarf_stack_pointer,
                (lowered, state.grown),
                keeps,
            ),
            (table, copy) => table.is_none() && copy.is_none(),
        })
    }

    /// Checks that an exception at `at` fares as one at `old`, and returns the landing pads if there are any.
    pub(super) fn landing(&mut self, at: NewAddr, old: Addr) -> Checked<Option<Claim>> {
        let (Some(index), Some(table)) = (self.table_index(at)?, self.old.table_at(old)) else { return Ok(None) };
        let (_, copy, is_compared) = &mut self.new[index];
        if !std::mem::replace(is_compared, true) {
            let (frames, copies) = (&self.files.input().frames, &self.files.output.frames);
            let pair = frames.covering(old).zip(copies.covering(Addr(at.0)));
            if !pair.is_some_and(|(a, b)| frames.is_same_kind(a, copies, b)) || !table.has_actions_of(copy) {
                return fault(at, format!("the personality, actions or types of exceptions are not those at {old}"));
            }
        }
        match (table.handling_at(old), copy.handling_at(Addr(at.0))) {
            (Some((action, Some(old))), Some((other, Some(new)))) if action == other => {
                Ok(Some(Claim { new: new.into(), old }))
            }
            (handling, other) if handling == other && handling.is_none_or(|(_, pad)| pad.is_none()) => Ok(None),
            _ => fault(at, format!("an exception is not handled as one at {old} is")),
        }
    }
}
