//! What a program's code is and does: its routines, their graphs and loops, and which registers matter where.

mod addresses;
mod attributes;
mod callee;
mod code_as_data;
mod copies;
mod discovery;
mod dominators;
mod doubt;
mod executable;
mod facts;
mod flow;
mod frame;
mod listing;
mod liveness;
mod loops;
mod pointers;
mod program;
mod reservations;
mod routine;
mod routines;
mod runtimes;
mod signals;
mod site_tables;
mod stack;
#[cfg(test)]
mod tests;
mod thickets;
mod tracepoints;
mod windows;

use std::sync::OnceLock;

use eelrs_arch::Addr;
use rustc_hash::FxHashMap;

pub use attributes::Attributes;
pub(crate) use callee::Wait;
pub use callee::{Callee, Library};
pub use copies::{BlockCopy, Copies};
pub(crate) use discovery::survey::Origin;
pub(crate) use discovery::{Found, Survey};
pub use doubt::Doubt;
pub use executable::{DebugFile, Executable};
pub use facts::RoutineFacts;
pub(crate) use facts::{Facts, WaitingFacts};
pub use flow::Dispatch;
pub(crate) use flow::{Body, Cloning, Handover, Switch};
pub use frame::RoutineFrames;
pub use liveness::Wish;
pub(crate) use liveness::{Liveness, Summaries};
pub use loops::Loops;
pub use pointers::Pointers;
pub(crate) use program::Program;
pub use reservations::Reservations;
pub(crate) use routine::OwnImport;
pub use routine::{Gate, Routine};
pub(crate) use routines::Routines;
pub use routines::{RoutineId, RoutineMap};
pub(crate) use signals::Recovery;
pub(crate) use stack::{AddedWords, FrameWord, RedZone, RedZoneUse, StackMove};
pub(crate) use windows::Windows;

/// The results of every analysis that needs the whole program.
pub(crate) struct Analysis<'a> {
    pub(crate) program: Program<'a>,
    pub(crate) survey: Survey,
    pub(crate) routines: Routines,
    pub(crate) recovery: Recovery,
    pub(crate) attributes: RoutineMap<Attributes>,
    pub(crate) summaries: Summaries,
    pub(crate) is_debuggable: bool,
    pub(crate) debug_file: Option<DebugFile<'a>>,
    stacks: stack::Stacks,
    /// The entries that the file exports, by name.
    own_symbols: OnceLock<FxHashMap<String, Addr>>,
}

impl<'a> Analysis<'a> {
    /// Whether the file's code is so far from fitting the processor's caches that short probes beat fast ones.
    pub(crate) fn has_large_code(&self) -> bool {
        const LARGE: u64 = 4 << 20;
        let sizes = self.program.image.code().iter().map(|code| code.range.end.0 - code.range.start.0);
        sizes.sum::<u64>() >= LARGE
    }

    pub(crate) fn of(program: Program<'a>) -> crate::Result<Self> {
        let reserved = runtimes::Reserved::find(&program.image)?;
        let (found, mut survey) = discovery::discover(&program, Recovery::None);
        let mut routines = Routines::new(found);
        let recovery = Recovery::of(&program, &survey, &routines);
        if recovery >= Recovery::AtLandingPads {
            // Blocks have to end where faults may leave them.
            let found;
            (found, survey) = discovery::discover(&program, recovery);
            routines = Routines::new(found);
        }
        addresses::doubt_all(&program, &survey, &reserved, &mut routines);
        let attributes = attributes::of_all(&program, &routines);
        attributes::doubt_callers(&program, &mut routines, &attributes);
        let (summaries, stacks) = rayon::join(
            || Summaries::new(&program, &survey, &routines),
            || stack::Stacks::new(&program, &survey, &routines),
        );
        let (is_debuggable, debug_file, own_symbols) = Default::default();
        Ok(Self {
            program,
            survey,
            routines,
            recovery,
            attributes,
            summaries,
            is_debuggable,
            debug_file,
            stacks,
            own_symbols,
        })
    }

    pub(crate) fn may_return_again(&self, callee: Callee) -> bool {
        attributes::may_return_again(&self.routines, &self.attributes, callee)
    }

    pub(crate) fn liveness(&self, routine: RoutineId) -> Liveness<'_> {
        self.summaries.liveness(&self.program, &self.routines, routine)
    }
}
