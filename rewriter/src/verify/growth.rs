//! Frames that grow at the entry and shrink on the way out.

use eelrs_arch::{Flow, Sum};

use super::script::Line;
use super::state::{State, Value};
use super::walk::{Path, Walk};
use super::{Checked, fault};
use crate::analysis::AddedWords;

impl Walk<'_> {
    /// What a probe finds in the word at `address`.
    pub(super) fn word_at(&self, path: &Path, address: Sum) -> Value {
        let is_at_entry = path.previous.is_none() && path.state.grown == 0;
        match path.state.sum(address).and_then(|address| self.on_stack(address)) {
            Some(0) if is_at_entry && self.routine.abi().pushed_by_call() > 0 => Value::ReturnAddress,
            Some(offset) => path.state.load(offset, self.routine.abi().word.into()),
            None => Value::Other,
        }
    }

    /// Takes the stack pointer for intact once a probe has grown the frame, and again once one has undone that.
    pub(super) fn follow_growth(&mut self, path: &mut Path) {
        let (routine, abi) = (self.routine, self.routine.abi());
        let Some(growth) = abi.frame_growth else { return };
        let stack_pointer = abi.registers.stack_pointer;
        let Some(moved) = path.state.value(stack_pointer).sum().and_then(|sum| self.on_stack(sum)) else { return };
        let grown = if path.state.grown > 0 && moved == growth.into() {
            0
        } else if moved == -i64::from(growth)
            && self.is_return_address(path, path.state.load(moved, abi.word.into()))
            && routine.analysis.added_words(routine, &self.unwinding.old).is_some()
        {
            self.growth = growth;
            growth
        } else {
            return;
        };
        path.state = State::new(path.state.intact | stack_pointer, path.state.red_zone, grown);
    }

    fn is_return_address(&self, path: &Path, value: Value) -> bool {
        match self.routine.abi().registers.link_register {
            Some(link) => value == Value::of(link) && path.previous.is_none() && path.state.grown == 0,
            None => value == Value::ReturnAddress,
        }
    }

    /// The original's instructions run in the grown frame, but for those that leave the routine.
    pub(super) fn check_growth(&self, path: &Path, line: &Line) -> Checked {
        let leaves = matches!(line.operation.instruction.flow, Flow::Return | Flow::IndirectJump)
            && self.script.graph.successors(line.block).next().is_none();
        if leaves && path.state.grown > 0 {
            fault(path.at, "the routine leaves with a frame that has grown")
        } else if !leaves && path.state.grown != self.growth {
            fault(path.at, "the routine goes on without the growth of its frame")
        } else {
            Ok(())
        }
    }

    /// Whether this is the word by which the frame has grown. It lies where the original's frame ends. At the entry,
    /// the copy of the return address below it may do too.
    pub(super) fn is_added_word(&self, path: &Path, at: Sum, size: u16) -> bool {
        let abi = self.routine.abi();
        let end = || self.unwinding.old.end_at(self.expected(path)?.1.address, abi);
        let is_copy_free =
            || self.routine.analysis.added_words(self.routine, &self.unwinding.old).is_some_and(|it| it.is_copy_free);
        path.state.grown > 0
            && size == abi.word.into()
            && (end().is_some_and(|(base, offset)| at == Sum::offset(base, offset + AddedWords::above_frame(abi)))
                || path.previous.is_none() && self.on_stack(at) == Some(0) && is_copy_free())
    }
}
