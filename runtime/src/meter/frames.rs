//! A thread's open calls, and what each has cost so far.
//!
//! Frames are known by the stack pointer of their call, so those that were left by `longjmp` or an exception can be
//! closed when a routine further up is heard of again.

use super::channels::Values;
use super::sums::Sums;
use crate::interface::{CallSum, LapSum};
use crate::system;

const FIRST_CAPACITY: usize = 256;
/// What is deeper than this is charged to the frame at this depth.
const MOST_FRAMES: usize = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    /// Its routine has made a tail call.
    Jumped,
    /// It stands for code without probes, whose cost is that of the caller's path.
    Outside,
    /// Its start was not seen, as after a switch of stacks.
    Found,
}

#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub stack_pointer: usize,
    pub state: State,
    pub routine: u32,
    /// The file and the profile that its sums are in.
    pub owner: (u32, u32),
    pub call: Sums,
    /// Those of its last path or checkpoint.
    pub path: Sums,
    /// The thread's clock at the call.
    pub start: Values,
    /// What its present path has cost.
    pub pending: Values,
    /// Where paths are timed in laps: that path has called code without probes.
    pub is_out: bool,
}

/// All zeros is a valid value.
pub struct Frames {
    address: usize,
    capacity: usize,
    depth: usize,
    pub channels: usize,
    /// All that the program has cost in this thread.
    pub clock: Values,
}

impl Frames {
    #[inline]
    pub fn all(&mut self) -> &mut [Frame] {
        if self.depth == 0 {
            return &mut [];
        }
        // SAFETY: that many frames have been written to the mapping.
        unsafe { core::slice::from_raw_parts_mut(self.address as *mut Frame, self.depth) }
    }

    #[inline]
    pub fn top(&mut self) -> Option<&mut Frame> {
        self.all().last_mut()
    }

    /// Gives `amount` of a channel to whatever is running.
    #[inline(always)]
    pub fn charge(&mut self, channel: usize, amount: i64) {
        self.clock[channel] += amount;
        let (caller, top) = match self.all() {
            [.., caller, top] if top.state == State::Outside => (Some(caller), top),
            [.., top] => (None, top),
            [] => return,
        };
        top.call.add(CallSum::Own(channel).index(), amount);
        caller.unwrap_or(top).pending[channel] += amount;
    }

    /// Opens a frame, unless there is no room.
    #[inline]
    pub fn push(&mut self, frame: Frame) {
        if self.depth < self.capacity || self.grow().is_some() {
            // SAFETY: the mapping has room.
            unsafe { (self.address as *mut Frame).add(self.depth).write(Frame { start: self.clock, ..frame }) };
            self.depth += 1;
        }
    }

    /// Opens the frame of a routine that was called. A call that led to it by tail calls stays open, and so does one
    /// that led to it from another file.
    #[inline]
    pub fn enter(&mut self, frame: Frame) {
        loop {
            let is_here = |other: &Frame| other.stack_pointer == frame.stack_pointer;
            let is_over = match self.all() {
                [.., first, top] if is_here(first) && is_here(top) => true,
                [.., top] if is_here(top) => {
                    top.state == State::Running || (top.routine, top.owner) == (frame.routine, frame.owner)
                }
                _ => false,
            };
            if !is_over {
                return self.push(frame);
            }
            self.close();
        }
    }

    /// Closes the frames that were called with this stack pointer, and any deeper ones above them.
    #[inline]
    pub fn unwind(&mut self, stack_pointer: usize) {
        let mut is_found = false;
        while let Some(top) = self.top()
            && (top.stack_pointer == stack_pointer || top.stack_pointer < stack_pointer && !is_found)
        {
            is_found = top.stack_pointer == stack_pointer;
            self.close();
        }
    }

    /// Gives what the running path has cost to `path`.
    #[inline]
    pub fn end_path(&mut self, path: Sums) {
        let channels = self.channels;
        if let Some(top) = self.top() {
            top.path = path;
            top.settle(channels);
        }
    }

    #[inline]
    pub fn close(&mut self) {
        let channels = self.channels;
        let clock = self.clock;
        let Some(top) = self.top() else { return };
        top.settle(channels);
        if top.state != State::Found {
            for (channel, (now, start)) in clock.iter().zip(&top.start).enumerate().take(channels) {
                top.call.add(CallSum::Total(channel).index(), now - start);
            }
            let time = (clock[0] - top.start[0]).max(0);
            top.call.raise(CallSum::Least, i64::MAX - time);
            top.call.raise(CallSum::Greatest, time);
        }
        self.depth -= 1;
    }

    pub fn clear(&mut self) {
        self.depth = 0;
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) -> Option<()> {
        let capacity = Some((2 * self.capacity).max(FIRST_CAPACITY)).filter(|&capacity| capacity <= MOST_FRAMES)?;
        let address = system::map(capacity * size_of::<Frame>()).ok()?;
        if self.address != 0 {
            // SAFETY: both mappings hold the frames, and only `self` points to the old one.
            unsafe {
                (address as *mut Frame).copy_from_nonoverlapping(self.address as *const Frame, self.depth);
                system::unmap(self.address, self.capacity * size_of::<Frame>());
            }
        }
        (self.address, self.capacity) = (address, capacity);
        Some(())
    }
}

impl Frame {
    /// Keeps the time from now on for the running path. What came before is in the call's own time all the same.
    #[inline]
    pub fn step_out(&mut self) {
        if !core::mem::replace(&mut self.is_out, true) {
            self.pending[0] = 0;
        }
    }

    #[inline]
    pub fn end_lap(&mut self, path: Sums) {
        let sum = if core::mem::take(&mut self.is_out) { LapSum::Outside } else { LapSum::Ended };
        path.add(sum as usize, core::mem::take(&mut self.pending[0]));
    }

    #[inline]
    fn settle(&mut self, channels: usize) {
        if self.path != Sums::NONE {
            for (channel, pending) in self.pending.iter_mut().enumerate().take(channels) {
                self.path.add(channel, core::mem::take(pending));
            }
        }
    }
}
