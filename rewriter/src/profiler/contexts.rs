//! Probes for the calling context tree.
//!
//! Each thread has a *current cell*: the child slot, in its node, for the call that the node's routine made last. An entry
//! follows that to a [`Link`], checks that it is its own, and counts it. A routine that calls or loops then keeps the cell in its
//! caller's frame slot, makes its own node current, and puts the cell back as it leaves. So after most calls the caller has
//! nothing to do; where frames may have been left sideways, it reloads its own cell from its own slot.
//!
//! A tail call puts the cell back like a return, and tells its callee who jumped: see [`tail_calls`](super::tail_calls).

use eelrs_arch::graph::Entrances;
use eelrs_arch::snippet::{Arithmetic, Extension, Local, Location, Operand};
use eelrs_arch::{Addr, Relation, Snippet};
use eelrs_runtime::interface::{self, Kind, Link, Service, Step, ThreadWord, Variable, link_key, site_bits};

use super::metrics;
use super::tail_calls::{self, Arrival};
use crate::analysis::{Callee, Routine, RoutineFacts};
use crate::probes::activation::FrameSlot;
use crate::probes::state::State;
use crate::probes::threads::Thread;

/// The context probes of one routine.
pub(super) struct Contexts<'a> {
    pub(super) routine: Routine<'a>,
    pub(super) state: &'a State,
    /// It makes its own node current. A routine that is over in a moment is only counted.
    pub(super) descends: bool,
    node_bits: u32,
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
        Self { routine, state, descends, node_bits: node_bits(routine) }
    }

    fn field(&self, link: Local, field: Link) -> Location {
        Location::at(link, field as i32 * i32::from(self.state.word))
    }

    /// For the entry at `address`. One that already `has_frame` is that of a piece of another routine. One that has an
    /// `arrival` looks whether a tail call led to it.
    pub(super) fn enter(&self, address: Addr, has_frame: bool, arrival: Option<Arrival>) -> Snippet {
        Snippet::build(|s| {
            let thread = self.state.thread(s);
            let current = thread.word(ThreadWord::Cell);
            if self.descends && !has_frame {
                // What has to be put back is the cell of the call, even after a jump.
                self.keep(s, thread, Operand::CallersStackPointer, 0);
            }
            let cell = s.scratch();
            match arrival {
                Some(arrival) => tail_calls::find_caller(s, self.state, thread, arrival, cell),
                None => s.set(cell, current),
            }
            let subject = self.routine.id().index() as u32;
            let callee = self.callee(subject, true);
            let link = self.follow(s, thread, cell, callee, self.routine.may_be_pointed_to(address));
            if self.descends {
                s.store(current, self.field(link, Link::Target));
            }
            if self.state.has_metrics() && !has_frame {
                s.set(link, self.field(link, Link::From));
                let record = self.state.record(s, link, Kind::Context.key(subject));
                let frame =
                    if arrival.is_some() { tail_calls::meter_frame(s, thread) } else { Operand::CallersStackPointer };
                metrics::step_with(s, Step::Enter, frame, record);
            }
        })
    }

    /// Makes current the node that `subject` has under the current cell, as if it were this routine's.
    pub(super) fn descend_uncounted(&self, s: &mut Snippet, thread: Thread, subject: usize) {
        let (current, cell) = (thread.word(ThreadWord::Cell), s.scratch());
        s.set(cell, current);
        let link = self.follow(s, thread, cell, self.callee(subject as u32, false), true);
        s.store(current, self.field(link, Link::Target));
    }

    fn callee(&self, subject: u32, is_counted: bool) -> interface::Callee {
        interface::Callee { subject, node_bits: if self.descends { self.node_bits } else { 0 }, is_counted }
    }

    /// Finds the link from `cell` to `callee` and counts it, and returns the register that points to it. `cell` is
    /// overwritten. A callee that may `share_site` with others looks among those before it asks the runtime.
    fn follow(
        &self,
        s: &mut Snippet,
        thread: Thread,
        cell: Local,
        callee: interface::Callee,
        share_site: bool,
    ) -> Local {
        let (link, other, miss) = (s.scratch(), s.place(), s.place());
        let (key, word) = (i64::from(link_key(self.state.config.salt, callee.subject)), self.state.word);
        let found = Operand::Narrow(self.field(link, Link::Key), 4, Extension::Zero);
        s.add(link, Location::at(cell, 0), cell);
        s.branch_if(found, Relation::NotEqual, key, if share_site { other } else { miss });
        if share_site {
            s.seldom(other, |s| {
                s.branch_if(link, Relation::Equal, cell, miss);
                s.set(cell, self.field(link, Link::Others));
                s.branch_if(cell, Relation::Equal, 0, miss);
                s.compute(link, Location::at(cell, 0), Arithmetic::And, key >> 1);
                s.set(link, Location::at(cell, word.into()).element(link, word));
                s.branch_if(found, Relation::NotEqual, key, miss);
            });
        }
        if callee.is_counted {
            s.add(cell, self.field(link, Link::Chunk), thread.word(ThreadWord::Arena));
            s.set(cell, Location::at(cell, 0));
            s.branch_if(cell, Relation::Equal, 0, miss);
            s.add(cell, cell, self.field(link, Link::Place));
            s.count(Location::at(cell, 0));
        }
        s.seldom(miss, |s| s.call(Service::Enter as u8, link, i64::from(callee.pack()), Some(link)));
        link
    }

    /// For a return or a tail call, before which the routine has `pushed` this many bytes.
    pub(super) fn leave(&self, s: &mut Snippet, pushed: u64) {
        if self.descends {
            let thread = self.state.thread(s);
            self.leave_with(s, thread, pushed);
        }
    }

    pub(super) fn leave_with(&self, s: &mut Snippet, thread: Thread, pushed: u64) {
        if self.descends {
            let slot = FrameSlot::find(s, thread, Operand::CallersStackPointer, pushed as i64);
            let spare = s.scratch();
            self.reload(s, thread, slot, spare);
        }
    }

    /// Counts and times a call of code that has no probes.
    pub(super) fn call_out(&self, site: usize) -> Snippet {
        Snippet::build(|s| {
            let thread = self.state.thread(s);
            let cell = self.number_of_site(s, thread, site);
            let record = self.state.record(s, cell, Kind::Outside.key(0));
            s.count(Location::at(record, 0));
            metrics::step_with(s, Step::CallOut, Operand::StackPointer, record);
        })
    }

    /// Notes the site of the call that comes next, counting from 1, and leaves the new cell in `cell`.
    ///
    /// A narrow store would be shorter, but the callee's wide load would then wait for it to reach the cache.
    pub(super) fn set_site(&self, s: &mut Snippet, thread: Thread, site: usize, cell: Local) {
        self.cell_of_site(s, thread, site, cell);
        s.store(thread.word(ThreadWord::Cell), cell);
    }

    /// Sets `cell` to the current node's with this site.
    pub(super) fn cell_of_site(&self, s: &mut Snippet, thread: Thread, site: usize, cell: Local) {
        self.node(s, thread, cell);
        s.add(cell, cell, (1 + self.known(site)) * i64::from(self.state.word));
    }

    /// A register that holds that cell as profiles number it.
    pub(super) fn number_of_site(&self, s: &mut Snippet, thread: Thread, site: usize) -> Local {
        let cell = s.scratch();
        self.node(s, thread, cell);
        s.add(cell, cell, Location::at(cell, 0));
        s.add(cell, self.field(cell, Link::To), self.known(site));
        cell
    }

    fn node(&self, s: &mut Snippet, thread: Thread, node: Local) {
        s.compute(node, thread.word(ThreadWord::Cell), Arithmetic::And, -1i64 << self.node_bits);
    }

    /// `site`, or none if profiles have no number for it.
    fn known(&self, site: usize) -> i64 {
        if site >> self.state.site_bits() == 0 { site as i64 } else { 0 }
    }

    /// Keeps the current cell for a landing pad whose stack pointer is `above` bytes higher.
    pub(super) fn keep_above(&self, above: u64) -> Snippet {
        Snippet::build(|s| {
            let thread = self.state.thread(s);
            self.keep(s, thread, Operand::StackPointer, above as i64);
        })
    }

    fn keep(&self, s: &mut Snippet, thread: Thread, stack_pointer: Operand, above: i64) {
        let (slot, cell) = (FrameSlot::find(s, thread, stack_pointer, above), s.scratch());
        s.set(cell, thread.word(ThreadWord::Cell));
        slot.save_context(s, cell);
    }

    /// Makes the cell in `slot` current. `spare` is overwritten.
    pub(super) fn reload(&self, s: &mut Snippet, thread: Thread, slot: FrameSlot, spare: Local) {
        let (cell, lost) = (s.scratch(), s.place());
        slot.load_context(s, cell, spare, lost);
        s.seldom(lost, |s| s.set(cell, self.state.variable(Variable::LostCell)));
        s.store(thread.word(ThreadWord::Cell), cell);
    }

    /// For where an exception or a jump from a deeper frame lands.
    pub(super) fn land(&self) -> Snippet {
        Snippet::build(|s| {
            let thread = self.state.thread(s);
            let (slot, spare) = (FrameSlot::find(s, thread, Operand::StackPointer, 0), s.scratch());
            self.reload(s, thread, slot, spare);
        })
    }
}
