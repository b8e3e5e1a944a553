//! Rewriting with a tool's own snippets, which get the profiler's guards, counters and profile.

use eelrs_arch::snippet::{Local, Location, Operand, Route};
use eelrs_arch::{Relation, Snippet};
use eelrs_map::{Area, ProgramMap};
use eelrs_runtime::interface::{Config, Service, StateBase, Variable};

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
}

/// Whether a tool's program writes a profile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profiling {
    /// It does.
    On,
    /// Its counters are plain memory, and it needs no guards.
    Off,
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
    let rewrite = ToolRewrite::new(&selection, 0, Profiling::On)?;
    let leave_alone = |selection: &mut Selection<'_>, failures| {
        selection.leave_alone(failures);
        Ok(())
    };
    rewrite.splice(&mut selection, |_, _| (), leave_alone).expect("every failure is recovered from");
    Ok(executable.routines().map(|routine| selection.treatment(routine.id()).clone()).collect())
}

impl ToolRewrite {
    /// For a tool that has this many 64-bit `counters`. Their number moves nothing.
    pub fn new(selection: &Selection<'_>, counters: u64, profiling: Profiling) -> Result<Self> {
        let runtime = Runtime::for_target(selection.executable().abi())?;
        let is_bare = profiling == Profiling::Off;
        let config = Config { flags: if is_bare { Config::BARE } else { 0 }, ..Config::default() };
        let needs = Needs { counters, is_tool: true, is_shared: is_bare, config, ..Needs::default() };
        Ok(Self { state: State::new(selection, &needs, runtime.page_size())?, runtime })
    }

    /// The way to the counters of each thread, if they have their own.
    pub fn route(&self) -> Option<&Route> {
        self.state.route()
    }

    /// The running thread's counter with this index.
    pub fn counter(&self, index: u32) -> Location {
        self.state.counter(index)
    }

    /// The offset into the state of the one with this index that all threads share.
    pub fn shared_counter(&self, index: u32) -> u32 {
        self.state.config.first_area() + self.state.config.counters + 8 * index
    }

    /// Sets `local` to the thread pointer, or to zero while a thread may have none.
    pub fn read_thread_pointer(&self, s: &mut Snippet, local: Local) {
        let done = s.place();
        let config = &self.state.config;
        let has_one = config.has(Config::BARE) && !config.has(Config::STATIC);
        if matches!(config.base, StateBase::Shared | StateBase::Segment) && !has_one {
            s.set(local, self.state.variable(Variable::ThreadPointerReady));
            s.branch_if(local, Relation::Equal, 0, done);
        }
        s.set(local, Operand::ThreadPointer);
        s.bind(done);
    }

    /// For where a new thread or process may come into new code.
    pub fn guard(&self) -> Snippet {
        guards::on_arrival(&self.state)
    }

    /// For after a call that may have forked.
    pub fn attach(&self, s: &mut Snippet) {
        if !self.state.is_bare() {
            s.call(Service::Attach as u8, 0, 0, None);
        }
    }

    /// The largest page size of the target.
    pub fn page_size(&self) -> u32 {
        self.runtime.page_size()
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
            Linking { runtime: Some((&self.runtime, self.state.config)), added: Some(added), ..Linking::default() };
        let mut map = ProgramMap { areas, ..ProgramMap::default() };
        linking.link(selection, objects, &mut map, ProgramMap::encode).map(|linked| linked.files.file)
    }
}
