//! Probes for the calling context tree.
//!
//! Each thread has a *current cell*: its node, and the site of the call that the node's routine made last. An entry
//! looks up and counts the record for that cell and itself. A routine that calls or loops then keeps the cell in its
//! caller's slot, makes its own node current, and puts the cell back as it leaves. So after most calls the caller has
//! nothing to do; where frames may have been left sideways, it reloads its own cell from its own slot.
//!
//! A tail call puts the cell back like a return, and tells its callee who jumped: see [`tail_calls`](super::tail_calls).

use eelrs_arch::graph::Entrances;
use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_runtime::interface::{Kind, LOST_NODE, Step, Variable};

use super::metrics;
use super::tail_calls::{self, Arrival};
use crate::analysis::{Callee, Routine, RoutineFacts};
use crate::probes::activation::FrameSlot;
use crate::probes::state::{Field, State};

/// The context probes of one routine.
pub(super) struct Contexts<'a> {
    pub(super) routine: Routine<'a>,
    pub(super) state: &'a State,
    /// It makes its own node current. A routine that is over in a moment is only counted.
    pub(super) descends: bool,
}

/// Whether `callee` could reach instrumented code, or be where a signal arrives.
pub(super) fn needs_site(callee: Callee) -> bool {
    !matches!(callee, Callee::Import(import) if import.is_plain())
}

impl<'a> Contexts<'a> {
    /// A routine that `has_paths` in each context always needs its own node.
    pub(super) fn new(facts: &RoutineFacts<'a>, state: &'a State, has_paths: bool) -> Self {
        let (routine, graph, frames) = (facts.routine, facts.routine.graph(), facts.frames());
        let descends = has_paths
            || routine.calls().any(|(_, callee)| needs_site(callee))
            || routine.tail_calls().any(|(_, callee)| needs_site(callee))
            || !facts.loops.is_empty()
            || graph.entered_by(Entrances::LABEL | Entrances::LANDING_PAD).next().is_some()
            // A piece of a routine has to leave as the whole would.
            || routine.tail_calls().any(|(edge, _)| frames.keeps_frame(graph.last(graph[edge].from)))
            || graph.entered_by(Entrances::CALL).any(|entry| frames.has_frame_at(graph.address(entry)) == Some(true));
        Self { routine, state, descends }
    }

    /// Where the running thread's current cell is.
    pub(super) fn current(&self, s: &mut Snippet) -> Location {
        if self.state.is_per_thread() {
            return self.state.variable(Variable::Context);
        }
        let thread = s.scratch();
        if self.state.is_static() {
            let known = s.place();
            s.set(thread, self.state.variable(Variable::ThreadPointerReady));
            s.branch_if(thread, Relation::Equal, 0, known);
            s.set(thread, Operand::ThreadPointer);
            s.bind(known);
        } else {
            s.set(thread, Operand::ThreadPointer);
        }
        let (record, other) = (s.scratch(), s.place());
        s.branch_if(thread, Relation::NotEqual, self.state.variable(Variable::MainThread), other);
        s.set(record, self.state.variable(Variable::MainRecord));
        s.seldom(other, |s| self.state.thread_record(s, thread, record));
        s.set(record, self.state.field(record, Field::Value));
        Location::at(record, 0)
    }

    /// An entry that already `has_frame` is that of a piece of another routine. One that has an `arrival` looks whether
    /// a tail call led to it.
    pub(super) fn enter(&self, has_frame: bool, arrival: Option<Arrival>) -> Snippet {
        Snippet::build(|s| {
            let (current, cell) = (self.current(s), s.scratch());
            match arrival {
                Some(arrival) => tail_calls::find_caller(s, self.state, arrival, current, cell),
                None => s.set(cell, current),
            }
            let record = self.state.record(s, cell, Kind::Context.key(self.routine.id().index() as u32));
            s.count(Location::at(record, 0));
            if self.state.has_metrics() && !has_frame {
                let frame = if arrival.is_some() {
                    tail_calls::meter_frame(s, self.state)
                } else {
                    Operand::CallersStackPointer
                };
                metrics::step_with(s, Step::Enter, frame, record);
            }
            if self.descends {
                if arrival.is_some() {
                    // What has to be put back is the cell of the call, not that of the jump.
                    s.set(cell, current);
                }
                s.set(record, self.state.field(record, Field::Value));
                s.store(current, record);
                if !has_frame {
                    FrameSlot::find(s, self.state, Operand::CallersStackPointer, 0).save_context(s, cell);
                }
            }
        })
    }

    /// For a return or a tail call, before which the routine has `pushed` this many bytes.
    pub(super) fn leave(&self, s: &mut Snippet, pushed: u64) {
        if self.descends {
            let slot = FrameSlot::find(s, self.state, Operand::CallersStackPointer, pushed as i64);
            let spare = s.scratch();
            self.reload(s, slot, spare);
        }
    }

    /// Counts and times a call of code that has no probes, once its site has been noted.
    pub(super) fn call_out(&self) -> Snippet {
        Snippet::build(|s| {
            let (current, cell) = (self.current(s), s.scratch());
            s.set(cell, current);
            let record = self.state.record(s, cell, Kind::Outside.key(0));
            s.count(Location::at(record, 0));
            metrics::step_with(s, Step::CallOut, Operand::StackPointer, record);
        })
    }

    /// Notes the site of the call that comes next, counting from 1, and leaves the new cell in `cell`.
    ///
    /// A narrow store would be shorter, but the callee's wide load would then wait for it to reach the cache.
    pub(super) fn set_site(&self, s: &mut Snippet, site: usize, cell: Local) {
        let current = self.cell_of_site(s, site, cell);
        s.store(current, cell);
    }

    /// Sets `cell` to the current node's with this site. Returns where the current cell is.
    pub(super) fn cell_of_site(&self, s: &mut Snippet, site: usize, cell: Local) -> Location {
        let (current, sites) = (self.current(s), 1i64 << self.state.config.site_bits);
        s.compute(cell, current, Arithmetic::And, -sites);
        s.add(cell, cell, Some(site as i64).filter(|&site| site < sites).unwrap_or(0));
        current
    }

    /// Keeps the current cell for a landing pad whose stack pointer is `above` bytes higher.
    pub(super) fn keep_above(&self, above: u64) -> Snippet {
        Snippet::build(|s| {
            let (current, cell) = (self.current(s), s.scratch());
            s.set(cell, current);
            FrameSlot::find(s, self.state, Operand::StackPointer, above as i64).save_context(s, cell);
        })
    }

    /// Makes the cell in `slot` current. `spare` is overwritten.
    pub(super) fn reload(&self, s: &mut Snippet, slot: FrameSlot, spare: Local) {
        let (cell, lost) = (s.scratch(), s.place());
        slot.load_context(s, cell, spare, lost);
        s.seldom(lost, |s| s.set(cell, i64::from(LOST_NODE) << self.state.config.site_bits));
        let current = self.current(s);
        s.store(current, cell);
    }

    /// For where an exception or a jump from a deeper frame lands.
    pub(super) fn land(&self) -> Snippet {
        Snippet::build(|s| {
            let (slot, spare) = (FrameSlot::find(s, self.state, Operand::StackPointer, 0), s.scratch());
            self.reload(s, slot, spare);
        })
    }
}
