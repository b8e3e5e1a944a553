//! Probes that tell the runtime about the start, new threads, forks, waits, escapes and the end.

use eelrs_arch::graph::{BlockId, Entrance, Entrances};
use eelrs_arch::snippet::{Base, Extension, Local, Location, Operand, Place};
use eelrs_arch::{Relation, Snippet, SystemCall};
use eelrs_runtime::interface::{self, Alias, Config, Fact, Occasion, Service, StateBase, ThreadWord, Variable};

use super::calls::{Calls, Forks};
use super::helpers::Helper;
use super::mentions;
use super::state::{State, sets_thread_pointer};
use super::threads::{self, CLONES};
use crate::analysis::{Callee, Dispatch, Executable, Library, Routine, Wait};
use crate::edit::{BoundCall, Edits, KeyedCounter};
use crate::elf::Kind;

/// The flag of `clone` for a child that shares the memory.
const CLONE_VM: i64 = 0x100;

pub(crate) fn attach(s: &mut Snippet, occasion: Occasion) {
    s.move_area();
    s.call(Service::Attach as u8, occasion as i64, 0, None);
}

/// For a program's entry point. The loader starts a library's runtime.
pub(crate) fn start(executable: &Executable<'_>) -> Option<Snippet> {
    let start = || Snippet::build(|s| s.call(Service::Start as u8, Operand::StackPointer, 0, None));
    (executable.image().kind != Kind::SharedObject).then(start)
}

/// Adds the guards of a moved routine. They come first at their places, since no count may go to another's state.
pub(crate) fn add_first(routine: Routine<'_>, state: &State, calls: &Calls<'_>, edits: &mut Edits<'_>) {
    if state.is_bare() {
        return;
    }
    let graph = routine.graph();
    for block in graph.entered_by(Entrances::all()) {
        // A label that is not for the routine's own jumps is for those of deeper frames, as a landing pad is.
        let label = (routine.dispatch() == Dispatch::None).then_some(Entrance::Label);
        for entrance in [Entrance::Outside, Entrance::LandingPad].into_iter().chain(label) {
            if entrance.applies(graph[block].entrances) {
                let is_unlikely = entrance == Entrance::Outside
                    && state.config.base != StateBase::Segment
                    && calls.has_only_moved_callers(routine, graph.address(block));
                // Asking is slow, but short.
                let guard = if is_unlikely { always_attach(state) } else { on_arrival(state) };
                edits.on_entrance(block, entrance, guard);
            }
        }
    }
    for (block, callee) in routine.calls() {
        // A thread that has lent its arena finds its way back as a forked one does.
        let loan = loan(routine, block, state);
        let mut forks = match loan {
            Some(Wait::Usual) => Forks::Likely,
            Some(Wait::IfLocked) => Forks::Perhaps,
            None => calls.effects_of(callee).forks,
        };
        let binds = binds_calls(state) && forks != Forks::Likely && loan.is_none();
        if let Some(import) = calls.bound(routine, block).filter(|_| binds) {
            let after = vec![after_call(forks, callee, state)];
            edits.bound_calls.insert(block, BoundCall { import, if_own: Vec::new(), before: Vec::new(), after });
            forks = calls.effects_of(Callee::Routine(import.entry)).forks;
        }
        edits.on_edge(graph.first_edge(block), after_call(forks, callee, state));
    }
}

/// Adds those that a routine needs although it is not counted.
pub(crate) fn add_after_system_calls(routine: Routine<'_>, state: &State, edits: &mut Edits<'_>) {
    for (block, callee) in routine.calls() {
        if state.config.base == StateBase::Segment && callee == Callee::System(Some(SystemCall::Clone)) {
            edits.on_edge(routine.graph().first_edge(block), after_call(Forks::Likely, callee, state));
        }
    }
}

/// Adds the probes of a copied routine that come last at their places, so that all that has run has been counted.
pub(crate) fn add_last(routine: Routine<'_>, state: &State, is_moved: bool, edits: &mut Edits<'_>) {
    if !state.is_tool {
        mentions::add(routine, edits);
    }
    for (block, callee) in routine.calls() {
        if let Some(flush) = flush_before(callee) {
            edits.before_last(block, flush);
        } else if is_moved && let Some(wait) = loan(routine, block, state) {
            edits.before_last(block, lend(wait, routine));
        } else if let Some(notice) = notice_of_clone(routine, block, state) {
            edits.before_last(block, notice);
        }
    }
    for (edge, callee) in routine.tail_calls() {
        if let Some(snippet) =
            flush_before(callee).or_else(|| notice_of_clone(routine, routine.graph()[edge].from, state))
        {
            edits.on_edge(edge, snippet);
        }
    }
}

/// Tools see each call as the original makes it, and the meter and switches of stacks have probes around all.
fn binds_calls(state: &State) -> bool {
    !state.is_tool && !state.has_metrics() && !state.has_switches
}

fn always_attach(state: &State) -> Snippet {
    Snippet::build(|s| attach_briefly(s, state))
}

fn attach_briefly(s: &mut Snippet, state: &State) {
    if state.helpers_below == 0.0 {
        return attach(s, Occasion::Guard);
    }
    s.move_area();
    Helper::Attach.call(s, [0.into(); 2], None);
}

fn uses_control_block(state: &State) -> bool {
    matches!(state.config.base, StateBase::ControlBlock | StateBase::BehindControlBlock)
}

/// When the thread lends its arena for the time of the call that ends `block`.
fn loan(routine: Routine<'_>, block: BlockId, state: &State) -> Option<Wait> {
    let is_personal = state.has_metrics() || state.config.trace_words != 0;
    let may_lend = state.may_wait && uses_control_block(state) && !is_personal;
    if !may_lend || !matches!(routine.callee(block), Some(Callee::Import(_))) {
        return None;
    }
    // A delay slot may not have set the argument yet.
    Library::wait_of(routine.import(block)?.0).filter(|&wait| wait == Wait::Usual || routine.abi().delay_slot.is_none())
}

fn lend(wait: Wait, routine: Routine<'_>) -> Snippet {
    let ask = |s: &mut Snippet| s.call(Service::Wait as u8, 0, 0, None);
    Snippet::build(|s| match wait {
        Wait::Usual => ask(s),
        Wait::IfLocked => {
            let mutex = Location::at(Local::Register(routine.abi().convention.integer_arguments[0]), 0);
            let (lock, is_held) = (s.scratch(), s.place());
            s.set(lock, Operand::Narrow(mutex, 4, Extension::Zero));
            s.branch_if(lock, Relation::NotEqual, 0, is_held);
            s.seldom(is_held, ask);
        }
    })
}

/// For before `block` goes to the C library's `clone`, whose thread will come in by a guard.
fn notice_of_clone(routine: Routine<'_>, block: BlockId, state: &State) -> Option<Snippet> {
    let is_clone = !state.is_per_thread()
        && !state.is_bare()
        && routine.import(block).is_some_and(|(name, _)| CLONES.contains(&name));
    let abi = routine.abi();
    // A delay slot may not have set the argument yet.
    let flags = match abi.delay_slot {
        Some(_) => Operand::Constant(CLONE_VM),
        None => Local::Register(abi.convention.integer_arguments[2]).into(),
    };
    is_clone.then(|| Snippet::build(|s| s.call(Service::Attach as u8, Occasion::Cloning as i64, flags, None)))
}

/// For where control comes from outside the new code, as a new thread's does.
pub(crate) fn on_arrival(state: &State) -> Snippet {
    Snippet::build(|s| {
        let unfit = s.place();
        match state.config.base {
            _ if state.is_bare() => return,
            // Its threads and its forks all start at system calls of its own.
            StateBase::Segment if !state.is_tool => return,
            StateBase::Segment => s.branch_if(state.variable(Variable::ThreadPointerReady), Relation::Equal, 0, unfit),
            StateBase::Shared => check_by_alias(s, state, unfit),
            StateBase::ControlBlock | StateBase::BehindControlBlock => check_stamp(s, state, unfit),
        }
        s.seldom(unfit, |s| attach_briefly(s, state));
    })
}

/// Compares the thread's id with its stamp. In a forked child the guard is zero, and leads to something else.
fn check_stamp(s: &mut Snippet, state: &State, unfit: Place) {
    let mut thread = state.words_at(state.in_control_block());
    if state.config.base == StateBase::BehindControlBlock {
        let words = s.scratch();
        s.set(words, state.in_control_block());
        s.branch_if(words, Relation::Equal, 0, unfit);
        thread = state.words_at(Location::at(words, 0));
    }
    let (id, is_library) = (s.scratch(), state.config.has(Config::LIBRARY));
    s.set(id, state.guard());
    s.set(
        id,
        Operand::Narrow(Location::from(Base::Thread, state.config.thread_anchor).element(id, 1), 4, Extension::Zero),
    );
    s.branch_if(
        id,
        Relation::NotEqual,
        thread.word(if is_library { ThreadWord::Stamp } else { ThreadWord::ProgramStamp }),
        unfit,
    );
    if is_library {
        s.add(id, thread.word(ThreadWord::Arena), state.variable(Variable::AreaPlace));
        s.branch_if(Location::at(id, 0), Relation::Equal, 0, unfit);
    }
}

fn check_by_alias(s: &mut Snippet, state: &State, unfit: Place) {
    s.branch_if(state.guard(), Relation::Equal, 0, unfit);
    if state.is_tool {
        s.branch_if(state.variable(Variable::ThreadPointerReady), Relation::Equal, 0, unfit);
    }
    if state.config.has(Config::SLOTS) || state.has_metrics() || state.config.trace_words != 0 {
        let (alias, id) = (state.alias(s), s.scratch());
        s.set(id, state.field_of_alias(alias, Alias::Watched));
        s.set(id, Operand::Narrow(Location::at(id, 0), 4, Extension::Zero));
        s.set(alias, state.field_of_alias(alias, Alias::Words));
        s.branch_if(id, Relation::NotEqual, state.words_at(Location::at(alias, 0)).word(ThreadWord::Stamp), unfit);
    }
}

fn after_call(forks: Forks, callee: Callee, state: &State) -> Snippet {
    // Where the control block tells threads apart, asking the kernel is only for calls that are known to make one.
    let may_be_cloned = match callee {
        Callee::System(call) => call == Some(SystemCall::Clone) || call.is_none() && !uses_control_block(state),
        _ => false,
    };
    match forks {
        Forks::No => Snippet::default(),
        Forks::Perhaps if state.config.base == StateBase::Segment => Snippet::build(|s| {
            let has_forked = s.place();
            s.branch_if(state.guard(), Relation::Equal, 0, has_forked);
            s.seldom(has_forked, |s| attach(s, Occasion::Guard));
        }),
        // A coroutine may also come back on a thread that has never been in this file.
        Forks::Perhaps => on_arrival(state),
        Forks::Likely => Snippet::build(|s| attach(s, if may_be_cloned { Occasion::Cloned } else { Occasion::Guard })),
    }
}

/// Notes in the profile that `routine` has gone on in its original code.
pub(crate) fn escapes(routine: Routine<'_>) -> KeyedCounter {
    let fact = interface::Kind::Fact.key(Fact::Escapes as u32);
    KeyedCounter { service: Service::Record as u8, key: [routine.id().index() as i64, fact.into()] }
}

/// What has to come before `callee`, if that can end the process without any more of the program's code.
fn flush_before(callee: Callee) -> Option<Snippet> {
    let is_exec = match callee {
        Callee::Import(Library::Exit) | Callee::System(Some(SystemCall::ExitProcess)) => false,
        Callee::Import(Library::Exec) | Callee::System(Some(SystemCall::Exec)) => true,
        _ => return None,
    };
    Some(Snippet::build(|s| s.call(Service::Flush as u8, i64::from(is_exec), 0, None)))
}

/// Whether the runtime has to hear from `routine`, even if it is not to be counted: it ends the process, or starts the
/// threads of a static program in which those do not `share_counters`.
pub(crate) fn needs_hooks(routine: Routine<'_>, share_counters: bool) -> bool {
    let has_segment = routine.abi().threads.segment_claims.is_some() && !share_counters;
    routine.calls().any(|(_, callee)| flush_before(callee).is_some())
        || has_segment && threads::clones(routine) && sets_thread_pointer(&routine.analysis.program.image)
}
