//! What probes have to reckon with at each call.

use eelrs_arch::graph::{BlockId, EdgeId};
use eelrs_arch::{Addr, SystemCall};

use crate::analysis::{Callee, Dispatch, Library, OwnImport, Routine, RoutineId, RoutineMap};
use crate::selection::{Selection, Treatment};

/// Whether a call can return in another process or thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Forks {
    /// No, or the callee's own probes will have noticed.
    #[default]
    No,
    /// Perhaps; the guard tells.
    Perhaps,
    /// That is what it is for, so the runtime is asked even where the guard cannot tell.
    Likely,
}

/// What a callee may have done by the time that it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CallEffects {
    pub(crate) forks: Forks,
    /// The current context may not be the caller's any more, since frames were left sideways or stacks switched.
    pub(crate) upsets_context: bool,
    /// It may have returned from code that has no probes.
    pub(crate) returns_unseen: bool,
}

pub(crate) struct Calls<'e> {
    selection: &'e Selection<'e>,
    /// By routine. A moved routine deals with what its calls do, but not with what its tail calls do.
    effects: RoutineMap<CallEffects>,
}

impl<'e> Calls<'e> {
    pub(crate) fn new(selection: &'e Selection<'e>) -> Self {
        let executable = selection.executable();
        let mut calls = Self { selection, effects: executable.analysis.routines.map_of(CallEffects::default()) };
        executable.analysis.routines.settle_upwards(|id| {
            let new = calls.of_routine(executable.routine(id));
            new != std::mem::replace(&mut calls.effects[id], new)
        });
        calls
    }

    fn of_routine(&self, routine: Routine<'_>) -> CallEffects {
        if *self.selection.treatment(routine.id()) != Treatment::Moved {
            let unseen = CallEffects { returns_unseen: true, ..CallEffects::default() };
            return if routine.attributes().is_plain { unseen } else { self.effects_of(Callee::Unknown) };
        }
        let own =
            CallEffects { forks: Forks::No, upsets_context: routine.attributes().is_erratic, returns_unseen: false };
        let frames = (routine.dispatch() != Dispatch::None).then(|| routine.frames());
        let leaves = |&(edge, callee): &(EdgeId, Callee)| {
            let jump = routine.graph().last(routine.graph()[edge].from);
            callee != Callee::Unknown || !frames.as_ref().is_some_and(|frames| frames.keeps_frame(jump))
        };
        routine.tail_calls().filter(leaves).map(|(_, callee)| self.effects_of(callee)).fold(own, |a, b| CallEffects {
            forks: a.forks.max(b.forks),
            upsets_context: a.upsets_context || b.upsets_context,
            returns_unseen: a.returns_unseen || b.returns_unseen,
        })
    }

    pub(crate) fn effects_of(&self, callee: Callee) -> CallEffects {
        let (forks, upsets_context) = match callee {
            Callee::Routine(_) => match self.selection.executable().called(callee) {
                Some(routine) => return self.effects[routine.id()],
                None => (Forks::Perhaps, true),
            },
            Callee::Unknown | Callee::Import(Library::Foreign | Library::ReturnsTwice) => (Forks::Perhaps, true),
            Callee::Import(Library::Fork) => (Forks::Likely, true),
            Callee::Import(Library::Catching) => (Forks::No, true),
            Callee::System(Some(SystemCall::Clone | SystemCall::Fork) | None) => (Forks::Likely, false),
            // After a failure, the profile that was closed needs a successor.
            Callee::Import(Library::Exec) | Callee::System(Some(SystemCall::Exec)) => (Forks::Perhaps, false),
            Callee::Import(_) | Callee::System(_) => (Forks::No, false),
        };
        CallEffects { forks, upsets_context, returns_unseen: true }
    }

    /// The moved routine that the call which ends `block` goes to through the loader, unless another file has its own.
    pub(crate) fn bound(&self, routine: Routine<'_>, block: BlockId) -> Option<OwnImport> {
        let can_choose = routine.abi().delay_slot.is_none() && routine.graph().successors(block).next().is_some();
        can_choose.then(|| routine.own_import(block))?.filter(|own| self.selection.is_moved_entry(own.entry))
    }

    /// Whether all that is known to lead to the `entry` of `routine` goes straight to its copy.
    pub(crate) fn has_only_moved_callers(&self, routine: Routine<'_>, entry: Addr) -> bool {
        let mut callers = routine.analysis.routines.callers(routine.id()).iter();
        !routine.may_be_pointed_to(entry)
            && callers.all(|&caller| *self.selection.treatment(caller) == Treatment::Moved)
    }

    /// The routines whose effects differ from those that they had `before`.
    pub(crate) fn changed_since<'s>(&'s self, before: &'s RoutineMap<CallEffects>) -> impl Iterator<Item = RoutineId> {
        let routines = &self.selection.executable().analysis.routines;
        routines.ids().filter(|&id| self.effects[id] != before[id])
    }

    pub(crate) fn into_effects(self) -> RoutineMap<CallEffects> {
        self.effects
    }
}
