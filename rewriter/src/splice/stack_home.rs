//! Keeping a variable in a word deep in the red zone, where no register is free.
//!
//! That word is at a fixed distance from the stack pointer, so the variable has to be carried along whenever the
//! program moves that. Going up it is copied first, into stack that is about to be given up; going down, afterwards.

use eelrs_arch::graph::BlockId;
use eelrs_arch::snippet::{Local, Location};
use eelrs_arch::{Instruction, Reg, RegSet, Snippet};

use super::Splicer;
use super::homes::needed_before;
use super::snippets::Position;
use crate::analysis::{Doubt, StackMove};

/// After a longer move the variable may be at the very top of the red zone, where a snippet saves registers.
const SHORT_MOVE: i32 = 64;

impl<'a> Splicer<'a> {
    /// Whether a variable lives on the stack in `block`.
    pub(super) fn uses_stack_home(&self, block: BlockId) -> bool {
        self.homes.iter().any(|homes| homes.in_block[block].is_some_and(|it| self.stack_home.contains(it)))
    }

    /// The stack home, if there is one that lasts through the jump at the end of `block` and that no variable has there.
    pub(super) fn vacant_stack_home(&self, block: BlockId) -> Option<Reg> {
        let needed = self.homes.iter().filter(|homes| homes.needed_at_end(block));
        let taken: RegSet = needed.filter_map(|homes| homes.in_block[block]).collect();
        let stays = StackMove::of(self.program, self.graph.last(block)).is_none();
        (self.stack_home - taken).first().filter(|_| stays)
    }

    /// Adds what has to come before the snippets of instruction `index`, if the one before it moved the stack down.
    pub(super) fn carry_down(&mut self, block: BlockId, index: usize, live: RegSet) -> Result<(), Doubt> {
        let Some(previous) = index.checked_sub(1) else { return Ok(()) };
        let Some(StackMove::Down(bytes)) = self.move_to_follow(block, previous) else { return Ok(()) };
        let stack_pointer = Local::Register(self.program.abi().registers.stack_pointer);
        let ends = [Location::at(stack_pointer, bytes), Location::at(stack_pointer, 0)];
        self.carry(block, &self.graph.instructions(block)[index], live, ends, bytes)
    }

    /// Adds what has to come just before instruction `index`, if that moves the stack up.
    pub(super) fn carry_up(&mut self, block: BlockId, index: usize, live: RegSet) -> Result<(), Doubt> {
        let Some(StackMove::Up(base, offset)) = self.move_to_follow(block, index) else { return Ok(()) };
        let stack_pointer = self.program.abi().registers.stack_pointer;
        let ends = [Location::at(Local::Register(stack_pointer), 0), Location::at(Local::Register(base), offset)];
        let distance = if base == stack_pointer { offset } else { i32::MAX };
        self.carry(block, &self.graph.instructions(block)[index], live, ends, distance)
    }

    /// How instruction `index` moves the stack pointer, if a variable on the stack has to outlast that.
    fn move_to_follow(&self, block: BlockId, index: usize) -> Option<StackMove> {
        let instruction = &self.graph.instructions(block)[index];
        let step = StackMove::of(self.program, instruction)?;
        let is_on_stack = |home: Option<_>| home.is_some_and(|home| self.stack_home.contains(home));
        let homes = self.homes.iter().find(|homes| is_on_stack(homes.in_block[block]))?;
        let later = self.edits.from(block, index + 1).map(|(_, snippet)| snippet);
        let is_needed = needed_before(later, homes.variable, homes.needed_at_end(block));
        (is_needed && !self.edits.deleted.contains(&instruction.address)).then_some(step)
    }

    /// Copies the variable from its home under one value of the stack pointer to that under another.
    fn carry(
        &mut self,
        block: BlockId,
        next: &Instruction,
        live: RegSet,
        [from, to]: [Location; 2],
        distance: i32,
    ) -> Result<(), Doubt> {
        let offset = self.red_zone.stack_home.expect("a variable lives there");
        let snippet = Snippet::build(|s| {
            let value = s.scratch();
            s.set(value, from.plus(offset));
            s.store(to.plus(offset), value);
        });
        let index = self.graph.instructions(block).partition_point(|earlier| earlier.address < next.address);
        let variables: RegSet = self.homes.iter().filter_map(|homes| homes.in_block[block]).collect();
        let place = Position {
            address: next.address,
            live: live | variables,
            block,
            uses_red_zone: self.uses_red_zone() || distance > SHORT_MOVE,
            transfer: None,
            anchor: self.anchor(block),
            is_reserved: self.facts.is_reserved_before(block, index),
        };
        self.without_variables(&snippet, place)
    }
}
