//! Probes that put a tail callee under the routine that jumps.
//!
//! The jumper cannot stay the current context: its callee returns straight to its caller, and may have no probes to put
//! that one's cell back. So it leaves as for a return, and passes its own cell in a *note*: the context words of the
//! frame slot just below the caller's stack pointer, which the callee has too.
//!
//! | the note's second word | meaning |
//! |---|---|
//! | the first word + the stack pointer + 16 × the target + a state | The first word is the jumper's cell. Only the entry at that target takes it. |
//! | a state, which is below 16 | The note has been taken. The state is 2 × the jumps since the last call, and the flag [`WATCHED`]. |
//!
//! A jump to code that has no probes, or is in another file, leaves no note and is counted as a call of such code.
//!
//! An interpreter whose handlers jump to each other through pointers would get a context for each sequence of them. So
//! deep in a chain, such a jumper takes a node that depends only on itself and on the call that began the chain.

use std::ops::Range;

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand};
use eelrs_arch::{Addr, DelaySlot, Effect, Expression, Flow, Instruction, Relation, Snippet};
use eelrs_runtime::interface::{Kind, Step};
use rustc_hash::FxHashSet;

use super::cells::Cells;
use super::contexts::{Contexts, needs_site};
use super::{metrics, transfers};
use crate::analysis::{Callee, Routine};
use crate::probes::activation::FrameSlot;
use crate::probes::helpers::Helper;
use crate::probes::state::State;
use crate::selection::{Selection, Treatment};

const STATE_BITS: i64 = 4;
const STATES: i64 = 1 << STATE_BITS;
/// The caller tells the meter when the call has returned, even if it does so from code without probes.
const WATCHED: i64 = 1;
const ONE_JUMP: i64 = 2;
/// After so many jumps, one through a pointer forgets those before it.
const LONGEST_CHAIN: i64 = 4;

/// The entries that tail calls may lead to.
#[derive(Default)]
pub(super) struct JumpTargets {
    direct: FxHashSet<Addr>,
    has_pointer_jumps: bool,
    /// Holds the routines that are moved. Notes name their target by its offset in this.
    text: Range<u64>,
}

/// An entry that looks for a note.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    offset: i64,
    /// Other files can call it. They leave no state, and are taken to be watching.
    is_exported: bool,
}

impl JumpTargets {
    pub(super) fn new(selection: &Selection<'_>) -> Self {
        let (mut targets, mut start, mut end) = (Self::default(), u64::MAX, 0);
        for routine in selection.executable().routines().filter(|it| *selection.treatment(it.id()) == Treatment::Moved)
        {
            // `_init` lies before the linkage table, whose stubs are outside code.
            let is_init = selection.executable().image().init() == Some(routine.address());
            for fragment in routine.fragments().iter().filter(|_| !is_init) {
                (start, end) = (start.min(fragment.start.0), end.max(fragment.end.0));
            }
            for (_, callee) in routine.tail_calls() {
                match callee {
                    Callee::Routine(entry) => _ = targets.direct.insert(entry),
                    Callee::Unknown => targets.has_pointer_jumps = true,
                    Callee::Import(_) | Callee::System(_) => {}
                }
            }
        }
        Self { text: start.min(end)..end, ..targets }
    }

    pub(super) fn includes(&self, routine: Routine<'_>, entry: Addr) -> bool {
        self.direct.contains(&entry) || self.has_pointer_jumps && routine.may_be_pointed_to(entry)
    }

    pub(super) fn arrival(&self, routine: Routine<'_>, entry: Addr) -> Arrival {
        Arrival { offset: self.offset_of(entry), is_exported: transfers::exports_at(routine, entry).next().is_some() }
    }

    fn offset_of(&self, entry: Addr) -> i64 {
        entry.0.wrapping_sub(self.text.start) as i64
    }
}

/// The note of one frame, within one snippet.
#[derive(Clone, Copy)]
struct Note {
    cell: Location,
    check: Location,
}

impl Note {
    fn find(s: &mut Snippet, cells: Cells<'_>, stack_pointer: Operand) -> Self {
        Self::below(FrameSlot::find(s, cells.thread, stack_pointer, 0))
    }

    fn below(slot: FrameSlot) -> Self {
        let [cell, check] = slot.words_below();
        Self { cell, check }
    }

    /// The state of the running routine, or zero if a deeper frame has had the slot.
    fn state(self, s: &mut Snippet) -> Local {
        let (state, overwritten) = (s.scratch(), s.place());
        s.set(state, self.check);
        s.branch_if(state, Relation::AtLeast, STATES, overwritten);
        s.seldom(overwritten, |s| s.set(state, 0));
        state
    }
}

/// Replaces `cell`, which is the current one, by that of a jump which has left a note below the caller's `slot`.
pub(super) fn take_note(s: &mut Snippet, cells: Cells<'_>, slot: FrameSlot, cell: Local, arrival: Arrival) {
    let is_watched = cells.state.has_metrics() && arrival.is_exported;
    let (note, has_note) = (Note::below(slot), s.place());
    s.branch_if(note.check, Relation::NotEqual, 0, has_note);
    if is_watched {
        s.store(note.check, WATCHED);
    }
    s.seldom(has_note, |s| {
        let (is_stale, is_called, done) = (s.place(), s.place(), s.place());
        if cells.state.has_metrics() {
            s.branch_if(note.check, Relation::Equal, WATCHED, is_called);
        }
        // Whatever has been stored there is a cell, so it does no harm if another stack has the slot meanwhile.
        let jumper = note.cell;
        s.compute(cell, note.check, Arithmetic::Subtract, jumper);
        s.compute(cell, cell, Arithmetic::Subtract, Operand::CallersStackPointer);
        s.add(cell, cell, -(arrival.offset << STATE_BITS));
        s.branch_if(cell, Relation::AtLeast, STATES, is_stale);
        s.store(note.check, cell);
        s.set(cell, jumper);
        s.jump(done);
        s.bind(is_stale);
        s.store(note.check, if is_watched { WATCHED } else { 0 });
        s.bind(is_called);
        s.set(cell, cells.current());
        s.bind(done);
    });
}

/// Leaves a note with `addend` that has the cell at this `offset` in the current node, which has this many bits.
pub(super) fn write_note(s: &mut Snippet, cells: Cells<'_>, node_bits: u32, [addend, offset]: [Operand; 2]) {
    let note = Note::find(s, cells, Operand::CallersStackPointer);
    let (check, is_full) = (note.state(s), s.place());
    s.branch_if(check, Relation::AtLeast, STATES - ONE_JUMP, is_full);
    s.add(check, check, ONE_JUMP);
    s.bind(is_full);
    s.add(check, check, addend);
    s.add(check, check, Operand::CallersStackPointer);
    let cell = if let Operand::Local(spent) = addend { spent } else { s.scratch() };
    cells.of_site(s, cell, node_bits, offset);
    s.store(note.cell, cell);
    s.add(check, check, cell);
    s.store(note.check, check);
}

/// The stack pointer by which the meter is to know the routine's call. A byte less for each jump keeps the calls of a
/// chain open within each other, and the return ends them all.
pub(super) fn meter_frame(s: &mut Snippet, cells: Cells<'_>) -> Operand {
    let jumps = Note::find(s, cells, Operand::CallersStackPointer).state(s);
    s.compute(jumps, jumps, Arithmetic::ShiftRight, 1);
    s.compute(jumps, Operand::CallersStackPointer, Arithmetic::Subtract, jumps);
    jumps.into()
}

/// For before a call whose return the meter will be told of.
pub(super) fn announce_watch(state: &State) -> Snippet {
    set_callees_state(state, WATCHED)
}

/// For after that call.
pub(super) fn end_watch(state: &State) -> Snippet {
    set_callees_state(state, 0)
}

fn set_callees_state(state: &State, value: i64) -> Snippet {
    Snippet::build(|s| {
        let cells = Cells::new(s, state);
        let note = Note::find(s, cells, Operand::StackPointer);
        s.store(note.check, value);
    })
}

/// A tail call of a routine whose contexts are counted.
pub(super) struct Jump<'a> {
    pub(super) contexts: &'a Contexts<'a>,
    pub(super) selection: &'a Selection<'a>,
    pub(super) targets: &'a JumpTargets,
    pub(super) instruction: &'a Instruction,
    pub(super) site: usize,
    /// The bytes of the frame that the target takes down.
    pub(super) left: u64,
    pub(super) is_seldom: bool,
}

impl Jump<'_> {
    /// Leaves the routine for `callee`.
    pub(super) fn leave_for(&self, s: &mut Snippet, callee: Callee) {
        match callee {
            Callee::Routine(entry) if self.selection.moved(callee).is_some() => {
                self.write_note(s, (self.targets.offset_of(entry) << STATE_BITS).into());
            }
            Callee::Unknown if self.has_readable_target() => self.through_pointer(s),
            _ => self.leave_probes(s, callee),
        }
        self.contexts.leave(s, self.left, self.is_seldom);
    }

    fn has_readable_target(&self) -> bool {
        let routine = self.contexts.routine;
        let is_known = |effect: &Effect| match *effect {
            Effect::Transfer(Expression::Sum(sum)) => {
                ![sum.base, sum.index].contains(&Some(routine.abi().registers.stack_pointer))
            }
            Effect::Transfer(Expression::Load { .. }) => true,
            _ => false,
        };
        let runs_slot = routine.abi().delay_slot.is_none() || self.instruction.slot == DelaySlot::Always;
        self.instruction.flow == Flow::IndirectJump
            && runs_slot
            && routine.analysis.program.effects(self.instruction).iter().any(is_known)
    }

    fn through_pointer(&self, s: &mut Snippet) {
        self.shorten_long_chain(s);
        let (offset, is_outside, done) = (s.scratch(), s.place(), s.place());
        let text = &self.targets.text;
        s.set(offset, Operand::AddressOf(Target::Original(Addr(text.start))));
        s.compute(offset, Operand::JumpTarget, Arithmetic::Subtract, offset);
        s.branch_if(offset, Relation::AtLeast, (text.end - text.start) as i64, is_outside);
        s.compute(offset, offset, Arithmetic::ShiftLeft, STATE_BITS);
        self.write_note(s, offset.into());
        s.jump(done);
        s.bind(is_outside);
        self.leave_probes(s, Callee::Unknown);
        s.bind(done);
    }

    /// Makes current the node that the routine has wherever it is deep in a chain from the same call.
    fn shorten_long_chain(&self, s: &mut Snippet) {
        let (contexts, cells) = (self.contexts, self.contexts.cells(s));
        let (note, jumps, is_short) = (Note::find(s, cells, Operand::CallersStackPointer), s.scratch(), s.place());
        let long = LONGEST_CHAIN * ONE_JUMP;
        s.add(jumps, note.check, -long);
        s.branch_if(jumps, Relation::AtLeast, STATES - long, is_short);
        contexts.leave(s, 0, self.is_seldom);
        contexts.descend_uncounted(
            s,
            cells,
            self.selection.executable().routines().len() + contexts.routine.id().index(),
        );
        s.bind(is_short);
    }

    /// `target` is the offset of the callee's entry, times [`STATES`].
    fn write_note(&self, s: &mut Snippet, target: Operand) {
        let (contexts, arguments) = (self.contexts, [target, self.contexts.offset_of(self.site).into()]);
        if self.is_seldom {
            return Helper::Note(contexts.node_bits as u8).call(s, arguments, None);
        }
        let cells = contexts.cells(s);
        write_note(s, cells, contexts.node_bits, arguments);
        if self.contexts.state.has_metrics() {
            metrics::step(s, Step::Jump, Operand::CallersStackPointer, self.contexts.routine.id().index());
        }
    }

    /// For a callee that takes no note. Nothing tells when it returns, unless the caller is watching. If it is not, the
    /// routine's time ends here: it would otherwise take in all that its caller goes on to do.
    fn leave_probes(&self, s: &mut Snippet, callee: Callee) {
        let state = self.contexts.state;
        let record = needs_site(callee).then(|| {
            let cell = self.contexts.number_of_site(s, self.site);
            let record = state.record(s, cell, Kind::Outside.key(0));
            s.count(Location::at(record, 0));
            record
        });
        if !state.has_metrics() {
            return;
        }
        let cells = self.contexts.cells(s);
        let flag = Note::find(s, cells, Operand::CallersStackPointer).state(s);
        let (is_unwatched, done, index) = (s.place(), s.place(), self.contexts.routine.id().index());
        s.compute(flag, flag, Arithmetic::And, WATCHED);
        s.branch_if(flag, Relation::Equal, 0, is_unwatched);
        metrics::step(s, Step::Jump, Operand::CallersStackPointer, index);
        if let Some(record) = record {
            metrics::step_with(s, Step::CallOut, Operand::CallersStackPointer, record);
        }
        s.jump(done);
        s.bind(is_unwatched);
        metrics::step(s, Step::Leave, Operand::CallersStackPointer, index);
        s.bind(done);
    }
}
