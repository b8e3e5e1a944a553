//! Probes for the calling context tree.
//!
//! Each thread has a *current cell*: the child slot, in its node, for the call that the node's routine made last. An entry
//! follows that to a [`Link`], checks that it is its own, and counts it. A routine that calls or loops then keeps the cell in
//! its frame or its caller's frame slot, makes its own node current, and puts the cell back as it leaves. So after most calls
//! the caller has nothing to do; where frames may have been left sideways, it reloads its own cell from its own slot.
//!
//! A tail call puts the cell back like a return, and tells its callee who jumped: see [`tail_calls`](super::tail_calls).

use eelrs_arch::graph::Entrances;
use eelrs_arch::snippet::{Local, Location, Operand};
use eelrs_arch::{Addr, Snippet};
use eelrs_runtime::interface::{self, Kind, Link, Step, ThreadWord, site_bits};

use super::cells::Cells;
use super::metrics;
use super::tail_calls::{self, Arrival};
use crate::analysis::{Callee, Loops, Routine, RoutineFacts, RoutineFrames, RoutineId};
use crate::probes::activation::FrameSlot;
use crate::probes::helpers::Helper;
use crate::probes::state::State;

/// Whether a routine makes its own node current, and where its caller's cell waits meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Descent {
    /// It is over in a moment, and only counted.
    None,
    /// The cell is in the caller's slot.
    Slot,
    /// It is in a lower slot. The routine may be outlined code, whose caller need not have a frame, and then has its own
    /// cell in the caller's slot.
    SlotBelow,
    /// It is in the routine's frame, which has grown.
    Frame,
}

/// The context probes of one routine.
pub(super) struct Contexts<'a> {
    pub(super) routine: Routine<'a>,
    pub(super) state: &'a State,
    pub(super) descent: Descent,
    pub(super) node_bits: u32,
}

/// The logarithm of the bytes in a node of `routine`: a slot for its own link, one for no site, and one for each.
pub(super) fn node_bits(routine: Routine<'_>) -> u32 {
    let word = routine.abi().word;
    let sites = (routine.calls().count() + routine.tail_calls().count()).min((1 << site_bits(word)) - 1);
    ((2 + sites) * usize::from(word)).next_power_of_two().ilog2()
}

/// Whether `callee` could reach instrumented code, or be where a signal arrives.
pub(super) fn needs_site(callee: Callee) -> bool {
    !matches!(callee, Callee::Import(import) if import.is_plain())
}

/// Whether `routine` calls or jumps to any such callee.
pub(super) fn has_sites(routine: Routine<'_>) -> bool {
    routine.calls().any(|(_, callee)| needs_site(callee)) || routine.tail_calls().any(|(_, callee)| needs_site(callee))
}

/// Whether `routine` has to make its own node current.
pub(super) fn descends(routine: Routine<'_>, loops: &Loops, frames: &RoutineFrames<'_>) -> bool {
    let graph = routine.graph();
    has_sites(routine)
        || !loops.is_empty()
        || graph.entered_by(Entrances::LABEL | Entrances::LANDING_PAD).next().is_some()
        // A piece of a routine has to leave as the whole would.
        || routine.tail_calls().any(|(edge, _)| frames.keeps_frame(graph.last(graph[edge].from)))
        || graph.entered_by(Entrances::CALL).any(|entry| frames.has_frame_at(graph.address(entry)) == Some(true))
}

impl<'a> Contexts<'a> {
    /// A routine that `has_paths` in each context always needs its own node.
    pub(super) fn new(facts: &RoutineFacts<'a>, state: &'a State, has_paths: bool) -> Self {
        let (routine, graph) = (facts.routine, facts.routine.graph());
        let descends = descends(routine, &facts.loops, facts.frames());
        let may_be_outlined = || {
            let stack_pointer = routine.abi().registers.stack_pointer;
            routine.abi().convention.has_outlined_code
                && !graph.all_instructions().iter().any(|it| it.writes.contains(stack_pointer))
        };
        let descent = match descends || has_paths {
            false => Descent::None,
            true if facts.added_words().is_some_and(|words| words.is_copy_free) => Descent::Frame,
            true if !descends && may_be_outlined() => Descent::SlotBelow,
            true => Descent::Slot,
        };
        Self { routine, state, descent, node_bits: node_bits(routine) }
    }

    pub(super) fn cells(&self, s: &mut Snippet) -> Cells<'a> {
        Cells::new(s, self.state)
    }

    /// For the entry at `address`. One that already `has_frame` is that of a piece of another routine. One that has an
    /// `arrival` looks whether a tail call led to it.
    pub(super) fn enter(&self, address: Addr, has_frame: bool, arrival: Option<Arrival>) -> Snippet {
        let (subject, keeps) = (self.routine.id().index(), if has_frame { Descent::None } else { self.descent });
        Snippet::build(|s| {
            let (cells, needs_slot) = (self.cells(s), arrival.is_some() || keeps == Descent::Slot);
            let slot = needs_slot.then(|| FrameSlot::find(s, cells.thread, Operand::CallersStackPointer, 0));
            let cell = s.scratch();
            // What has to be put back is the cell of the call, even after a jump.
            if let (Descent::Slot, Some(slot)) = (keeps, slot) {
                cells.keep(s, slot, cell);
            }
            if keeps == Descent::SlotBelow {
                let below = FrameSlot::find(s, cells.thread, Operand::CallersStackPointer, self.below());
                cells.keep(s, below, cell);
            }
            s.set(cell, cells.current());
            if keeps == Descent::Frame {
                s.store(self.state.top_of_stack(), cell);
            }
            if let Some((slot, arrival)) = slot.zip(arrival) {
                tail_calls::take_note(s, cells, slot, cell, arrival);
            }
            let link = cells.follow(s, cell, self.callee(subject, true), self.routine.may_be_pointed_to(address));
            if self.descent != Descent::None {
                s.store(cells.current(), cells.field(link, Link::Target));
            }
            if self.state.has_metrics() && !has_frame {
                s.set(link, cells.field(link, Link::From));
                let record = self.state.record(s, link, Kind::Context.key(subject as u32));
                let frame =
                    if arrival.is_some() { tail_calls::meter_frame(s, cells) } else { Operand::CallersStackPointer };
                metrics::step_with(s, Step::Enter, frame, record);
            }
        })
    }

    /// Counts the call of a [leaf](super::leaves) from `site`.
    pub(super) fn count_leaf(&self, leaf: RoutineId, site: usize) -> Snippet {
        Snippet::build(|s| {
            let (cells, cell) = (self.cells(s), s.scratch());
            cells.of_site(s, cell, self.node_bits, self.offset_of(site).into());
            let callee = interface::Callee { subject: leaf.index() as u32, node_bits: 0, is_counted: true };
            cells.follow(s, cell, callee, false);
        })
    }

    /// Makes the cell for `site` current.
    pub(super) fn set_site(&self, s: &mut Snippet, site: usize) {
        let (cells, cell) = (self.cells(s), s.scratch());
        cells.set_site(s, cell, self.node_bits, self.offset_of(site).into());
    }

    /// Makes current the node that `subject` has under the current cell, as if it were this routine's.
    pub(super) fn descend_uncounted(&self, s: &mut Snippet, cells: Cells<'_>, subject: usize) {
        let cell = s.scratch();
        s.set(cell, cells.current());
        let link = cells.follow(s, cell, self.callee(subject, false), true);
        s.store(cells.current(), cells.field(link, Link::Target));
    }

    fn callee(&self, subject: usize, is_counted: bool) -> interface::Callee {
        let node_bits = if self.descent == Descent::None { 0 } else { self.node_bits };
        interface::Callee { subject: subject as u32, node_bits, is_counted }
    }

    /// For a return or a tail call, before which the routine has `pushed` this many bytes.
    pub(super) fn leave(&self, s: &mut Snippet, pushed: u64, is_seldom: bool) {
        match self.descent {
            Descent::None => {}
            Descent::Frame => {
                let thread = self.state.thread(s);
                s.store(thread.word(ThreadWord::Cell), self.state.top_of_stack());
            }
            Descent::Slot if is_seldom && pushed == 0 => Helper::Leave.call(s, [0.into(); 2], None),
            Descent::Slot => self.cells(s).reload_from(s, Operand::CallersStackPointer, pushed as i64),
            Descent::SlotBelow => self.cells(s).reload_from(s, Operand::CallersStackPointer, self.below()),
        }
    }

    /// The offset of a stack pointer whose slot is clear of the caller's, and of the note below that.
    fn below(&self) -> i64 {
        -4 * i64::from(self.state.word)
    }

    /// Counts and times a call of code that has no probes.
    pub(super) fn call_out(&self, site: usize) -> Snippet {
        Snippet::build(|s| {
            let cell = self.number_of_site(s, site);
            let record = self.state.record(s, cell, Kind::Outside.key(0));
            s.count(Location::at(record, 0));
            metrics::step_with(s, Step::CallOut, Operand::StackPointer, record);
        })
    }

    /// Where in a node the slot for `site` is, which counts from 1.
    pub(super) fn offset_of(&self, site: usize) -> i64 {
        (1 + self.known(site)) * i64::from(self.state.word)
    }

    /// A register that holds the current node's cell for `site`, as profiles number it.
    pub(super) fn number_of_site(&self, s: &mut Snippet, site: usize) -> Local {
        let (cells, cell) = (self.cells(s), s.scratch());
        cells.of_site(s, cell, self.node_bits, 0.into());
        let maker = s.scratch();
        cells.first_link(s, maker, cell);
        s.add(maker, cells.field(maker, Link::To), self.known(site));
        maker
    }

    /// `site`, or none if profiles have no number for it.
    fn known(&self, site: usize) -> i64 {
        if site >> self.state.site_bits() == 0 { site as i64 } else { 0 }
    }

    /// Keeps the current cell for a landing pad whose stack pointer is `above` bytes higher.
    pub(super) fn keep_above(&self, above: u64) -> Snippet {
        Snippet::build(|s| {
            let cells = self.cells(s);
            let slot = FrameSlot::find(s, cells.thread, Operand::StackPointer, above as i64);
            let cell = s.scratch();
            cells.keep(s, slot, cell);
        })
    }

    /// For where an exception or a jump from a deeper frame lands.
    pub(super) fn land(&self) -> Snippet {
        Snippet::build(|s| match self.state.helpers_below > 0.0 {
            true => Helper::AfterCall { has_number: false, reloads_context: true }.call(s, [0.into(); 2], None),
            false => self.cells(s).reload_from(s, Operand::StackPointer, 0),
        })
    }
}
