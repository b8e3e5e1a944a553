//! The steps of which the probes for contexts are made, whichever routine they are in.

use eelrs_arch::snippet::{Arithmetic, Extension, Local, Location, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_runtime::interface::{Callee, Link, Service, ThreadWord, Variable, link_key};

use crate::probes::activation::FrameSlot;
use crate::probes::state::State;
use crate::probes::threads::Thread;

/// The running thread's place in the context tree, within one snippet.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    pub(super) state: &'a State,
    pub(super) thread: Thread,
}

impl<'a> Cells<'a> {
    pub(super) fn new(s: &mut Snippet, state: &'a State) -> Self {
        Self { state, thread: state.thread(s) }
    }

    pub(super) fn current(self) -> Location {
        self.thread.word(ThreadWord::Cell)
    }

    pub(super) fn field(self, link: Local, field: Link) -> Location {
        Location::at(link, field as i32 * i32::from(self.state.word))
    }

    /// Sets `cell` to the one at `offset` in the current node, which has this many bits.
    pub(super) fn of_site(self, s: &mut Snippet, cell: Local, node_bits: u32, offset: Operand) {
        s.compute(cell, self.current(), Arithmetic::And, -1i64 << node_bits);
        if offset != 0.into() {
            s.add(cell, cell, offset);
        }
    }

    /// The same, and makes that current.
    ///
    /// A narrow store would be shorter, but the callee's wide load would then wait for it to reach the cache.
    pub(super) fn set_site(self, s: &mut Snippet, cell: Local, node_bits: u32, offset: Operand) {
        self.of_site(s, cell, node_bits, offset);
        s.store(self.current(), cell);
    }

    /// Puts the current cell in `slot`. `spare` is overwritten.
    pub(super) fn keep(self, s: &mut Snippet, slot: FrameSlot, spare: Local) {
        s.set(spare, self.current());
        slot.save_context(s, spare);
    }

    /// Makes the cell in `slot` current. `spare` is overwritten.
    pub(super) fn reload(self, s: &mut Snippet, slot: FrameSlot, spare: Local) {
        let (cell, lost) = (s.scratch(), s.place());
        slot.load_context(s, cell, spare, lost);
        s.seldom(lost, |s| s.set(cell, self.state.variable(Variable::LostCell)));
        s.store(self.current(), cell);
    }

    /// The same for the slot that is `above` bytes over `stack_pointer`.
    pub(super) fn reload_from(self, s: &mut Snippet, stack_pointer: Operand, above: i64) {
        let (slot, spare) = (FrameSlot::find(s, self.thread, stack_pointer, above), s.scratch());
        self.reload(s, slot, spare);
    }

    /// Finds the link from `cell` to `callee` and counts it, and returns the register that points to it. `cell` is
    /// overwritten. A callee that may `share_site` with others looks among those before it asks the runtime.
    pub(super) fn follow(self, s: &mut Snippet, cell: Local, callee: Callee, share_site: bool) -> Local {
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
            s.add(cell, self.field(link, Link::Chunk), self.thread.word(ThreadWord::Arena));
            s.set(cell, Location::at(cell, 0));
            s.branch_if(cell, Relation::Equal, 0, miss);
            s.add(cell, cell, self.field(link, Link::Place));
            s.count(Location::at(cell, 0));
        }
        s.seldom(miss, |s| s.call(Service::Enter as u8, link, i64::from(callee.pack()), Some(link)));
        link
    }
}
