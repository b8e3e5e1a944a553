//! Probes that tell the runtime about the start, new threads, forks and the end.

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Location, Operand};
use eelrs_arch::{Relation, Snippet, SystemCall};
use eelrs_runtime::interface::{GUARD_OWNER, Service, Variable};

use super::calls::Forks;
use super::state::State;
use crate::analysis::{Callee, Library};
use crate::edit::{Executable, Routine};

fn ask(s: &mut Snippet, service: Service) {
    s.call(service as u8, 0, 0, None);
}

pub(super) fn start() -> Snippet {
    Snippet::build(|s| s.call(Service::Start as u8, Operand::StackPointer, 0, None))
}

/// For where control comes from outside the new code, as a new thread's does.
pub(super) fn on_arrival(state: &State) -> Snippet {
    if !state.is_per_thread() {
        return after_call(Forks::Perhaps);
    }
    Snippet::build(|s| {
        let attach = s.place();
        if state.is_static() {
            let is_ready = Location::fixed(Target::State(state.offset_of(Variable::ThreadPointerReady)));
            s.branch_if(is_ready, Relation::Equal, 0, attach);
        }
        s.branch_if(Operand::ThreadPointer, Relation::NotEqual, Location::shard(GUARD_OWNER), attach);
        s.seldom(attach, |s| ask(s, Service::Attach));
    })
}

pub(super) fn after_call(forks: Forks) -> Snippet {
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

pub(super) fn flush() -> Snippet {
    Snippet::build(|s| ask(s, Service::Flush))
}

/// Whether `callee` ends the process without any more of the program's code.
pub(super) fn is_exit(callee: Callee) -> bool {
    matches!(callee, Callee::Import(Library::Exit) | Callee::System(Some(SystemCall::ExitProcess)))
}

/// Whether `routine` is the last of this file that the loader calls. A static program goes on to its own exit.
pub(super) fn is_finaliser(executable: &Executable<'_>, routine: Routine<'_>) -> bool {
    let image = executable.image();
    image.fini() == Some(routine.address()) && (image.has_interpreter || image.kind == crate::elf::Kind::SharedObject)
}

/// Whether `routine` needs a flush, even if it is not to be counted.
pub(super) fn ends_process(executable: &Executable<'_>, routine: Routine<'_>) -> bool {
    is_finaliser(executable, routine) || routine.calls().any(|(_, callee)| is_exit(callee))
}
