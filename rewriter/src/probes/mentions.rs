//! Probes that tell the runtime of the libraries that are loaded and the programs that are started.

use eelrs_arch::graph::BlockId;
use eelrs_arch::snippet::{Local, Operand};
use eelrs_arch::{Reg, Snippet, SystemCall};
use eelrs_runtime::interface::{Service, Sighting};

use crate::analysis::{Callee, Routine};
use crate::edit::Edits;

pub(crate) fn add(routine: Routine<'_>, edits: &mut Edits<'_>) {
    let (graph, convention) = (routine.graph(), &routine.abi().convention);
    for (block, callee) in routine.calls() {
        if let Some((sighting, argument)) = before(routine, block, callee) {
            let register = convention.integer_arguments[argument];
            let is_set_later = routine.slot_of(graph.last(block)).is_some_and(|slot| slot.writes.contains(register));
            edits.before_last(block, mention(sighting, (!is_set_later).then_some(register)));
        } else if routine.import(block).is_some_and(|(name, _)| matches!(name, "dlopen" | "dlmopen")) {
            // A register that the program does not read may hold anything by now.
            let result = convention.integer_result;
            let is_read = |next| routine.live_within(next)[0].contains(result);
            let handle = graph.successors(block).any(is_read).then_some(result);
            edits.on_edge(graph.first_edge(block), mention(Sighting::Library, handle));
        }
    }
    for (edge, callee) in routine.tail_calls() {
        if let Some((sighting, argument)) = before(routine, graph[edge].from, callee) {
            edits.on_edge(edge, mention(sighting, Some(convention.integer_arguments[argument])));
        }
    }
}

/// What there is to see before the call that ends `block`, and in which argument.
fn before(routine: Routine<'_>, block: BlockId, callee: Callee) -> Option<(Sighting, usize)> {
    if callee == Callee::System(Some(SystemCall::Exec)) {
        return Some((Sighting::Program, 0));
    }
    match routine.import(block)?.0 {
        "execl" | "execle" | "execlp" | "execv" | "execve" | "execvp" | "execvpe" => Some((Sighting::Program, 0)),
        "execveat" | "posix_spawn" | "posix_spawnp" => Some((Sighting::Program, 1)),
        "popen" | "system" => Some((Sighting::Shell, 0)),
        "dlclose" => Some((Sighting::Library, 0)),
        _ => None,
    }
}

fn mention(sighting: Sighting, pointer: Option<Reg>) -> Snippet {
    let pointer = pointer.map_or(Operand::Constant(0), |register| Local::Register(register).into());
    Snippet::build(|s| s.call(Service::Mention as u8, sighting as i64, pointer, None))
}
