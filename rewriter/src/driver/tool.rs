//! Rewriting with a tool's own snippets, which get the profiler's guards, counters and profile.

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Local, Location, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_map::{Area, ProgramMap};
use eelrs_runtime::interface::Variable;

use super::{Client, Linking, Round};
use crate::Result;
use crate::analysis::{Doubt, Executable, Routine, RoutineFacts, RoutineId, RoutineMap};
use crate::edit::Edits;
use crate::elf::Output;
use crate::link::{Added, Runtime};
use crate::probes::guards;
use crate::probes::state::{Needs, State};
use crate::selection::{Selection, Treatment};
use crate::splice::Object;

/// What a tool's snippets can rely on.
pub struct ToolRewrite {
    runtime: Runtime,
    state: State,
    guards_thread_pointer: bool,
}

/// A routine whose edits cannot be made, and why.
pub type ToolError = (RoutineId, Doubt);

/// A tool as the driver sees it.
struct Tool<'a, Edit, Recover> {
    state: &'a State,
    edit: Edit,
    recover: Recover,
}

impl<'e, Edit, Recover> Client<'e> for Tool<'_, Edit, Recover>
where
    Edit: Fn(RoutineId, &mut Edits<'_>) + Sync,
    Recover: FnMut(&mut Selection<'e>, Vec<ToolError>) -> std::result::Result<(), ToolError> + Sync,
{
    type Product = Object;
    type Error = ToolError;

    fn task(&self, round: &Round<'_>, routine: Routine<'e>) -> std::result::Result<Object, Doubt> {
        let facts = RoutineFacts::of(routine);
        round.splice(facts.view(), Edits::new(routine.graph()), Some(self.state), |edits| {
            (self.edit)(routine.id(), edits)
        })
    }

    fn recover(
        &mut self,
        selection: &mut Selection<'e>,
        failures: Vec<ToolError>,
    ) -> std::result::Result<Vec<RoutineId>, ToolError> {
        (self.recover)(selection, failures).map(|()| Vec::new())
    }
}

/// The treatment of each routine for a tool that wants them all. It tries a rewrite without edits, so that whatever fails later
/// is the fault of an edit.
pub fn movable(executable: &Executable<'_>) -> Result<RoutineMap<Treatment>> {
    let mut selection = Selection::new(executable, |_| Treatment::Moved);
    let rewrite = ToolRewrite::new(&selection, 0)?;
    let leave_alone = |selection: &mut Selection<'_>, failures| {
        selection.leave_alone(failures);
        Ok(())
    };
    rewrite.splice(&mut selection, |_, _| (), leave_alone).expect("every failure is recovered from");
    Ok(executable.routines().map(|routine| selection.treatment(routine.id()).clone()).collect())
}

impl ToolRewrite {
    /// For a tool that has this many 64-bit `counters`. Their number moves nothing.
    pub fn new(selection: &Selection<'_>, counters: u64) -> Result<Self> {
        let abi = selection.executable().abi();
        let runtime = Runtime::for_target(abi)?;
        let state = State::new(selection, &Needs { counters, ..Needs::default() }, runtime.page_size())?;
        Ok(Self { guards_thread_pointer: state.is_static() && abi.registers.has_shard_register, runtime, state })
    }

    /// Whether each thread has counters of its own.
    pub fn is_per_thread(&self) -> bool {
        self.state.is_per_thread()
    }

    /// The offset of a counter into the state area.
    pub fn counter(&self, index: u32) -> u32 {
        self.state.config.counters + 8 * index
    }

    /// Sets `local` to the thread pointer, or to zero while a static program has none.
    pub fn read_thread_pointer(&self, s: &mut Snippet, local: Local) {
        let done = s.place();
        if self.guards_thread_pointer {
            s.set(local, Location::fixed(Target::State(self.state.offset_of(Variable::ThreadPointerReady))));
            s.branch_if(local, Relation::Equal, 0, done);
        }
        s.set(local, Operand::ThreadPointer);
        s.bind(done);
    }

    /// For where a new thread or process may come into new code.
    pub fn guard(&self) -> Snippet {
        guards::on_arrival(&self.state)
    }

    /// The object of every routine that is copied, with the snippets that `edit` adds. Where some cannot be made,
    /// `recover` may change the selection so that they can.
    pub fn splice<'e>(
        &self,
        selection: &mut Selection<'e>,
        edit: impl Fn(RoutineId, &mut Edits<'_>) + Sync,
        recover: impl FnMut(&mut Selection<'e>, Vec<ToolError>) -> std::result::Result<(), ToolError> + Sync,
    ) -> std::result::Result<Vec<Object>, ToolError> {
        let objects = super::run_tasks(selection, &mut Tool { state: &self.state, edit, recover }, &|_, _| ())?;
        Ok(objects.into_iter().filter_map(|(_, object)| object).collect())
    }

    /// The rewritten file. `objects` end in the stubs, and the `areas` say what the counters mean.
    pub fn link(
        &self,
        selection: &Selection<'_>,
        objects: Vec<Object>,
        added: &Added<'_>,
        areas: Vec<Area>,
    ) -> Result<Output> {
        let linking =
            Linking { runtime: Some((&self.runtime, self.state.config)), added: Some(added), trap_original: false };
        let mut map = ProgramMap { areas, ..ProgramMap::default() };
        linking.link(selection, objects, &mut map, ProgramMap::encode).map(|linked| linked.file)
    }
}
