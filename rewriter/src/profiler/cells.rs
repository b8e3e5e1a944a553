//! The steps of which the probes for contexts are made, whichever routine they are in.

use eelrs_arch::snippet::{Arithmetic, Extension, Local, Location, Op, Operand, Place};
use eelrs_arch::{Relation, Snippet};
use eelrs_runtime::interface::{
    Callee, LINK_ALIGNMENT, Link, PACKED_SHIFT, PLACE_MASK, PLACE_SCALE, Service, ThreadWord, Variable, link_key,
};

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

    /// Sets `link` to the first of the slot that `cell` points to.
    pub(super) fn first_link(self, s: &mut Snippet, link: Local, cell: Local) {
        if !self.state.packs_slots {
            return s.compute(link, Location::at(cell, 0), Arithmetic::Xor, cell);
        }
        s.compute(link, Location::at(cell, 0), Arithmetic::ShiftRight, i64::from(PACKED_SHIFT));
        s.compute(link, link, Arithmetic::Xor, cell);
        s.compute(link, link, Arithmetic::And, -i64::from(LINK_ALIGNMENT));
    }

    /// Finds the link from `cell` to `callee` and counts it, and returns the register that points to it. `cell` is
    /// overwritten. A callee that may `share_site` with others looks among those before it asks the runtime.
    pub(super) fn follow(self, s: &mut Snippet, cell: Local, callee: Callee, share_site: bool) -> Local {
        let link = s.scratch();
        let [other, unknown, by_link, miss, done] = [(); 5].map(|()| s.place());
        let key = i64::from(link_key(self.state.config.salt, callee.subject));
        let calls = self.state.calls().filter(|_| callee.is_counted);
        let count_by_link = |s: &mut Snippet| {
            s.bind(by_link);
            if callee.is_counted {
                self.count_by_link(s, [cell, link], miss);
            }
        };
        let look_among_others = |s: &mut Snippet| {
            self.branch_if_empty(s, [cell, link], unknown);
            self.look_among_others(s, [cell, link], key, miss);
        };

        self.first_link(s, link, cell);
        s.branch_if(self.key_of(link), Relation::NotEqual, key, if share_site { other } else { unknown });
        if let Some(calls) = calls {
            s.compute(cell, Location::at(cell, 0), Arithmetic::And, i64::from(PLACE_MASK));
            s.push(Op::CountAgain(calls.element(cell, PLACE_SCALE), by_link));
            s.push(Op::Cold(true));
            if share_site {
                s.bind(other);
                look_among_others(s);
            }
            count_by_link(s);
            s.jump(done);
        } else {
            if share_site {
                s.seldom(other, look_among_others);
            }
            count_by_link(s);
            s.push(Op::Cold(true));
        }
        s.bind(unknown);
        s.set(link, cell);
        s.bind(miss);
        s.call(Service::Enter as u8, link, i64::from(callee.pack()), Some(link));
        s.jump(done);
        s.push(Op::Cold(false));
        s.bind(done);
        link
    }

    fn key_of(self, link: Local) -> Operand {
        Operand::Narrow(self.field(link, Link::Key), 4, Extension::Zero)
    }

    /// Goes to `place`, spoiling `link`, if that came from an empty slot. Another thread may have filled the slot since.
    fn branch_if_empty(self, s: &mut Snippet, [cell, link]: [Local; 2], place: Place) {
        if !self.state.packs_slots {
            return s.branch_if(link, Relation::Equal, cell, place);
        }
        s.compute(link, link, Arithmetic::Xor, cell);
        s.branch_if(link, Relation::Below, i64::from(LINK_ALIGNMENT), place);
        s.compute(link, link, Arithmetic::Xor, cell);
    }

    /// Takes `link` from the first of a slot to the one with this `key`. `table` is overwritten.
    fn look_among_others(self, s: &mut Snippet, [table, link]: [Local; 2], key: i64, miss: Place) {
        let word = self.state.word;
        s.set(table, self.field(link, Link::Others));
        s.branch_if(table, Relation::Equal, 0, miss);
        s.compute(link, Location::at(table, 0), Arithmetic::And, key >> 1);
        s.set(link, Location::at(table, word.into()).element(link, word));
        s.branch_if(self.key_of(link), Relation::NotEqual, key, miss);
    }

    /// Finds the count of `link` through the arena. `spare` is overwritten.
    fn count_by_link(self, s: &mut Snippet, [spare, link]: [Local; 2], miss: Place) {
        s.add(spare, self.field(link, Link::Chunk), self.thread.word(ThreadWord::Arena));
        s.set(spare, Location::at(spare, 0));
        s.branch_if(spare, Relation::Equal, 0, miss);
        s.add(spare, spare, self.field(link, Link::Place));
        s.count(Location::at(spare, 0));
    }
}
