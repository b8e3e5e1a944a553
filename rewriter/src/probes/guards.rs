//! Probes that tell the runtime about the start, new threads, forks, escapes and the end.

use eelrs_arch::assembler::Target;
use eelrs_arch::graph::{Entrance, Entrances};
use eelrs_arch::snippet::{Extension, Location, Operand};
use eelrs_arch::{Relation, Snippet, SystemCall};
use eelrs_runtime::interface::{self, Fact, GUARD_OWNER, Service, Variable};

use super::calls::{Calls, Forks};
use super::state::{Field, State};
use crate::analysis::{Callee, Dispatch, Executable, Library, Routine};
use crate::edit::{Edits, KeyedCounter};
use crate::elf::Kind;

fn ask(s: &mut Snippet, service: Service) {
    s.call(service as u8, 0, 0, None);
}

/// For a program's entry point. The loader starts a library's runtime.
pub(crate) fn start(executable: &Executable<'_>) -> Option<Snippet> {
    let start = || Snippet::build(|s| s.call(Service::Start as u8, Operand::StackPointer, 0, None));
    (executable.image().kind != Kind::SharedObject).then(start)
}

/// Adds the guards of a moved routine. They come first at their places, since no count may go to another's state.
pub(crate) fn add_first(routine: Routine<'_>, state: &State, calls: &Calls<'_>, edits: &mut Edits<'_>) {
    let graph = routine.graph();
    for block in graph.entered_by(Entrances::all()) {
        // A label that is not for the routine's own jumps is for those of deeper frames, as a landing pad is.
        let label = (routine.dispatch() == Dispatch::None).then_some(Entrance::Label);
        for entrance in [Entrance::Outside, Entrance::LandingPad].into_iter().chain(label) {
            if entrance.applies(graph[block].entrances) {
                edits.on_entrance(block, entrance, on_arrival(state));
            }
        }
    }
    for (block, callee) in routine.calls() {
        edits.on_edge(graph.first_edge(block), after_call(calls.effects_of(callee).forks));
    }
}

/// Adds the flushes of a copied routine. They come last at their places, so that all that has run is in the profile.
pub(crate) fn add_last(routine: Routine<'_>, edits: &mut Edits<'_>) {
    for (block, callee) in routine.calls() {
        if let Some(flush) = flush_before(callee) {
            edits.before_last(block, flush);
        }
    }
    for (edge, callee) in routine.tail_calls() {
        if let Some(flush) = flush_before(callee) {
            edits.on_edge(edge, flush);
        }
    }
}

/// For where control comes from outside the new code, as a new thread's does.
pub(crate) fn on_arrival(state: &State) -> Snippet {
    if !state.is_per_thread() && state.config.site_bits == 0 {
        return after_call(Forks::Perhaps);
    }
    Snippet::build(|s| {
        let attach = s.place();
        if state.is_static() {
            let is_ready = Location::fixed(Target::State(state.offset_of(Variable::ThreadPointerReady)));
            s.branch_if(is_ready, Relation::Equal, 0, attach);
        }
        if state.is_per_thread() {
            s.branch_if(Operand::ThreadPointer, Relation::NotEqual, Location::shard(GUARD_OWNER), attach);
        } else {
            s.branch_if(Location::shard(GUARD_OWNER), Relation::Equal, 0, attach);
            notice_successor(s, state);
        }
        s.seldom(attach, |s| ask(s, Service::Attach));
    })
}

/// Attaches a thread that has the thread pointer of a dead one, which may have ended in the middle of a call.
fn notice_successor(s: &mut Snippet, state: &State) {
    let other = s.place();
    s.branch_if(Operand::ThreadPointer, Relation::NotEqual, state.variable(Variable::MainThread), other);
    s.seldom(other, |s| {
        let (word, record, same) = (s.scratch(), s.scratch(), s.place());
        s.set(word, Operand::ThreadPointer);
        state.thread_record(s, word, record);
        s.set(word, state.field(record, Field::WatchedAddress));
        s.set(word, Operand::Narrow(Location::at(word, 0), 4, Extension::Sign));
        s.branch_if(word, Relation::Equal, state.field(record, Field::WatchedValue), same);
        ask(s, Service::Attach);
        s.bind(same);
    });
}

fn after_call(forks: Forks) -> Snippet {
    Snippet::build(|s| match forks {
        Forks::No => {}
        Forks::Perhaps => {
            let attach = s.place();
            s.branch_if(Location::shard(GUARD_OWNER), Relation::Equal, 0, attach);
            s.seldom(attach, |s| ask(s, Service::Attach));
        }
        Forks::Likely => ask(s, Service::Attach),
    })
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

/// Whether `routine` needs a flush, even if it is not to be counted.
pub(crate) fn ends_process(routine: Routine<'_>) -> bool {
    routine.calls().any(|(_, callee)| flush_before(callee).is_some())
}
