//! What probes have to reckon with at each call.

use eelrs_arch::SystemCall;
use eelrs_arch::graph::{BlockId, Destination, EdgeId};

use crate::analysis::{Callee, Dispatch, Library, Recovery};
use crate::edit::{Fate, Routine, Selection};

/// Whether a call can return in another process or thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Forks {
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
pub(super) struct Aftermath {
    pub(super) forks: Forks,
    /// The current context may not be the caller's any more, since frames were left sideways or stacks switched.
    pub(super) upsets_context: bool,
    /// It may have returned from code that has no probes.
    pub(super) returns_unseen: bool,
}

pub(super) struct Calls<'e> {
    selection: &'e Selection<'e>,
    /// By routine. A moved routine deals with what its calls do, but not with what its tail calls do.
    aftermaths: Vec<Aftermath>,
}

impl<'e> Calls<'e> {
    pub(super) fn new(selection: &'e Selection<'e>) -> Self {
        let executable = selection.executable();
        let mut calls = Self { selection, aftermaths: vec![Aftermath::default(); executable.routines().len()] };
        executable.settle_upwards(|routine| {
            let new = calls.of_routine(routine);
            new != std::mem::replace(&mut calls.aftermaths[routine.id().index()], new)
        });
        calls
    }

    fn of_routine(&self, routine: Routine<'_>) -> Aftermath {
        if *self.selection.fate(routine.id()) != Fate::Moved {
            let unseen = Aftermath { returns_unseen: true, ..Aftermath::default() };
            return if routine.conduct().is_plain { unseen } else { self.aftermath(Callee::Unknown) };
        }
        let own = Aftermath { forks: Forks::No, upsets_context: routine.conduct().is_erratic, returns_unseen: false };
        let frames = (routine.dispatch() != Dispatch::None).then(|| routine.frames());
        let leaves = |&(edge, callee): &(EdgeId, Callee)| {
            let jump = routine.graph().last(routine.graph()[edge].from);
            callee != Callee::Unknown || !frames.as_ref().is_some_and(|frames| frames.keeps_frame(jump))
        };
        routine.tail_calls().filter(leaves).map(|(_, callee)| self.aftermath(callee)).fold(own, |a, b| Aftermath {
            forks: a.forks.max(b.forks),
            upsets_context: a.upsets_context || b.upsets_context,
            returns_unseen: a.returns_unseen || b.returns_unseen,
        })
    }

    pub(super) fn aftermath(&self, callee: Callee) -> Aftermath {
        let (forks, upsets_context) = match callee {
            Callee::Routine(_) => match self.selection.executable().called(callee) {
                Some(routine) => return self.aftermaths[routine.id().index()],
                None => (Forks::Perhaps, true),
            },
            Callee::Unknown | Callee::Import(Library::Foreign | Library::ReturnsTwice) => (Forks::Perhaps, true),
            Callee::Import(Library::Fork) => (Forks::Likely, true),
            Callee::Import(Library::Catching) => (Forks::No, true),
            Callee::System(Some(SystemCall::Clone) | None) => (Forks::Likely, false),
            // After a failure, the profile that was closed needs a successor.
            Callee::Import(Library::Exec) | Callee::System(Some(SystemCall::Exec)) => (Forks::Perhaps, false),
            Callee::Import(_) | Callee::System(_) => (Forks::No, false),
        };
        Aftermath { forks, upsets_context, returns_unseen: true }
    }

    /// Whether `callee` returns exactly once.
    pub(super) fn is_plain(&self, callee: Callee) -> bool {
        match callee {
            _ if self.selection.executable().analysis.recovery != Recovery::None => false,
            Callee::Import(import) => import.is_plain(),
            _ => self.selection.executable().called(callee).is_some_and(|routine| routine.conduct().is_plain),
        }
    }

    /// Whether control always leaves `block` along an edge, and once.
    pub(super) fn always_goes_on(&self, routine: Routine<'_>, block: BlockId) -> bool {
        let graph = routine.graph();
        graph.edges_from(block).all(|edge| graph[edge].to != Destination::Nowhere)
            && !routine.body().side_exits.contains(&graph.last(block).address)
            && routine.callee(block).is_none_or(|callee| self.is_plain(callee))
    }

    /// Whether control leaves `block` as often as it comes, even if a signal handler that it starts does not return.
    pub(super) fn conserves_flow(&self, routine: Routine<'_>, block: BlockId) -> bool {
        let analysis = &self.selection.executable().analysis;
        let may_fault = || routine.graph().instructions(block).iter().any(|it| analysis.program.may_fault(it));
        self.always_goes_on(routine, block) && (analysis.recovery < Recovery::FromAnySignal || !may_fault())
    }

    /// Whether `callee` might be one that returns twice, though no name says so. C allows no pointer to those.
    pub(super) fn may_return_again(&self, callee: Callee) -> bool {
        matches!(callee, Callee::Import(Library::Foreign | Library::Fork))
            || self.selection.executable().called(callee).is_some_and(|routine| routine.conduct().is_erratic)
    }

    pub(super) fn returns_twice(&self, callee: Callee) -> bool {
        callee == Callee::Import(Library::ReturnsTwice)
            || self.selection.executable().called(callee).is_some_and(|routine| routine.conduct().returns_twice)
    }
}
