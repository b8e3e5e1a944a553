//! Whether the program leaves its signal handlers sideways, by an exception or by `siglongjmp`.
//!
//! Then a routine that calls nothing can still fail to return, and control can leave a block in the middle. To reckon
//! with that everywhere would slow every program down, so it takes some evidence. Too much of that costs only speed.

use eelrs_arch::graph::BlockId;
use eelrs_arch::{Addr, SystemCall, Traits};

use super::RoutineMap;
use super::flow::slice::{Point, Slicer};
use super::{Body, Callee, Origin, Program, RoutineId, Routines, Survey};

const INSTALLERS: [&str; 6] = ["sigaction", "signal", "sysv_signal", "bsd_signal", "sigset", "sigvec"];
/// Those of them whose second argument is the handler.
const DIRECT_INSTALLERS: [&str; 4] = ["signal", "sysv_signal", "bsd_signal", "sigset"];
/// `SIG_DFL` and `SIG_IGN`.
const DISPOSITIONS: [i64; 2] = [0, 1];
const JUMPERS: [&str; 8] = [
    "longjmp",
    "siglongjmp",
    "longjmp_chk",
    "setcontext",
    "cxa_throw",
    "cxa_rethrow",
    "Unwind_RaiseException",
    "Unwind_ForcedUnwind",
];
/// `SIGBUS` on most machines, `SIGFPE` and `SIGSEGV`.
const FAULTS: [i64; 3] = [7, 8, 11];
/// The C library's own, which cancels threads. It leaves a handler only in a system call, unless a thread asks for
/// more.
const CANCEL: i64 = 32;
/// Through how many routines a handler is followed to its jump, and an installer to the routine that names a handler.
const WRAPPERS: usize = 3;
/// Now and then a compiler turns the only call of a call site into plain instructions. One site in this many is more.
const RARE_SITES: usize = 64;

/// What the program does about signals. Each kind includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Recovery {
    /// Its handlers return, or end the process.
    None,
    /// A handler may leave, so that any call may fail to return.
    FromSignals,
    /// The same, and its signal is not known, so that it may be that of a fault.
    FromAnySignal,
    /// It expects exceptions from instructions, as with `-fnon-call-exceptions`.
    AtLandingPads,
    /// A handler of faults leaves.
    FromFaults,
}

impl Recovery {
    pub(super) fn of(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Self {
        let sum = |count: fn(&Body) -> usize| routines.ids().map(|id| count(&routines[id].body)).sum::<usize>();
        let (all, without_call) = (sum(|body| body.call_sites.all), sum(|body| body.call_sites.without_call));
        let by_tables = if without_call * RARE_SITES > all { Self::AtLandingPads } else { Self::None };
        by_tables.max(Self::by_handlers(program, survey, routines))
    }

    fn by_handlers(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Self {
        if !may_handle_signals(program) {
            return Self::None;
        }
        let with_callers =
            |is_seed: &(dyn Fn(RoutineId) -> bool + Sync)| routines.with_callers(routines.par_map(is_seed), WRAPPERS);
        let mut installs = with_callers(&|id| is_or_calls(program, routines, id, &INSTALLERS));
        for (id, by_restorer) in restorers_users(survey, routines) {
            installs[id] |= by_restorer;
        }
        let jumps = with_callers(&|id| is_or_calls(program, routines, id, &JUMPERS) || is_jumper(&routines[id].body));

        let mut recovery = Self::None;
        let mut installers = Vec::new();
        for handler in routines.ids().filter(|&id| jumps[id]) {
            let users = users_of(program, survey, routines[handler].fragments[0].start);
            installers.extend(users.filter_map(|user| routines.holding(user)).filter(|&id| installs[id]));
        }
        installers.sort_unstable();
        installers.dedup();
        for id in installers {
            let body = &routines[id].body;
            let slicer = Slicer::new(program, &body.graph);
            let mut callees: Vec<(BlockId, Callee)> = body.calls().collect();
            callees.extend(body.tail_calls().map(|(edge, callee)| (body.graph[edge].from, callee)));
            for (block, callee) in callees {
                let is_installer = calls_import(program, body, block, &INSTALLERS)
                    || routines.called(callee).is_some_and(|callee| installs[callee]);
                if !is_installer {
                    continue;
                }
                let argument = |index: usize| {
                    slicer.argument(
                        program.abi().convention.integer_arguments[index],
                        Point::before_last(&body.graph, block),
                    )
                };
                // A `main` takes the addresses of many routines, and `signal(SIGSEGV, report)` says which one it means.
                let handler = calls_import(program, body, block, &DIRECT_INSTALLERS).then(|| argument(1)).flatten();
                let may_leave = |handler: i64| match routines.entry(Addr(handler as u64)) {
                    Some((handler, _)) => jumps[handler],
                    None => !DISPOSITIONS.contains(&handler),
                };
                if !handler.is_none_or(may_leave) {
                    continue;
                }
                let signal = argument(0);
                recovery = recovery.max(match signal {
                    Some(CANCEL) => Self::None,
                    Some(signal) if FAULTS.contains(&signal) => Self::FromFaults,
                    Some(_) => Self::FromSignals,
                    None => Self::FromAnySignal,
                });
            }
        }
        recovery
    }
}

/// Whether the file can install a signal handler.
pub(super) fn may_handle_signals(program: &Program<'_>) -> bool {
    program.may_call(&INSTALLERS)
}

/// The same, also by a system call of its own, or through a library that may call it back from a handler.
pub(super) fn may_install_handlers(program: &Program<'_>, routines: &Routines) -> bool {
    let asks_kernel = |id| routines.callees(id).any(|callee| matches!(callee, Callee::System(_)));
    may_handle_signals(program)
        || program.may_call(&["syscall", "dlopen", "dlmopen", "dlsym", "dlvsym"])
        || program.has_foreign_imports()
        || routines.any(asks_kernel)
}

fn calls_import(program: &Program<'_>, body: &Body, block: BlockId, names: &[&str]) -> bool {
    body.import_name(program, block).is_some_and(|name| names.contains(&name.trim_start_matches('_')))
}

fn is_or_calls(program: &Program<'_>, routines: &Routines, id: RoutineId, names: &[&str]) -> bool {
    let (routine, body) = (&routines[id], &routines[id].body);
    let jumps = body.tail_calls().map(|(edge, callee)| (body.graph[edge].from, callee));
    let is_named_import =
        |(block, callee)| matches!(callee, Callee::Import(_)) && calls_import(program, body, block, names);
    program.names_at(routine.fragments[0].start).any(|name| names.contains(&name.trim_start_matches('_')))
        || body.calls().chain(jumps).any(is_named_import)
}

/// Whether the routine loads another stack pointer and jumps, as `longjmp` and the unwinder do.
fn is_jumper(body: &Body) -> bool {
    body.traits.contains(Traits::SWITCHES_STACK) && body.graph.blocks().any(|block| body.is_computed(block))
}

/// For each routine, whether it is a `sigaction` or leads to one. That gives the kernel the code that handlers return
/// to.
fn restorers_users(survey: &Survey, routines: &Routines) -> RoutineMap<bool> {
    let mut is_user = routines.map_of(false);
    let returns_from_signal = Callee::System(Some(SystemCall::SignalReturn));
    for id in routines.ids().filter(|&id| routines[id].body.calls().any(|(_, callee)| callee == returns_from_signal)) {
        // A pointer may lead just before the code, where a return adds to it.
        let code = &routines[id].fragments[0];
        for mention in survey.mentions_in(code.start.offset(-8)..code.end) {
            if let Some(user) = routines.holding(mention.from) {
                is_user[user] = true;
            }
        }
    }
    routines.with_callers(is_user, WRAPPERS + 1)
}

/// The instructions that take the address `handler`, or that of a `struct sigaction` which holds it.
fn users_of(program: &Program<'_>, survey: &Survey, handler: Addr) -> impl Iterator<Item = Addr> {
    let mut users = Vec::new();
    for pointer in survey.pointers_to(handler) {
        match pointer.origin {
            Origin::Code(from) => users.push(from),
            Origin::Data(place) => {
                // It is the first field or the second.
                let starts = place.offset(-i64::from(program.image.word))..place + 1;
                users.extend(survey.mentions_in(starts).iter().map(|mention| mention.from));
            }
            Origin::Outside => {}
        }
    }
    users.into_iter()
}
