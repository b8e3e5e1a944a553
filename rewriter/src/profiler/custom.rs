//! Rewriting with a tool's own snippets, which get the profiler's guards, counters and profile.

use eelrs_arch::assembler::Target;
use eelrs_arch::graph::Entrances;
use eelrs_arch::snippet::{Local, Location, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_map::{Area, ProgramMap};
use eelrs_runtime::interface::Variable;
use rayon::iter::Either;
use rayon::prelude::*;

use super::calls::Calls;
use super::plan::Demand;
use super::state::State;
use super::{Options, guards, weave};
use crate::Result;
use crate::analysis::{Doubt, RoutineId};
use crate::edit::{Added, Edits, Entrance, Routine, Runtime, Selection, Spliced};

/// What a tool's snippets can rely on.
pub struct Custom {
    runtime: Runtime,
    state: State,
    guards_thread_pointer: bool,
}

/// The new code of every routine that is copied, or else the routines that have to be left alone.
pub type Splicing = std::result::Result<Vec<Spliced>, Vec<(RoutineId, Doubt)>>;

impl Custom {
    /// For a tool that has this many 64-bit `counters`. Their number moves nothing.
    pub fn new(selection: &Selection<'_>, counters: u64) -> Result<Self> {
        let abi = selection.executable().abi();
        let (runtime, demand) = (Runtime::for_target(abi)?, Demand { counters, ..Demand::default() });
        let state = State::new(selection, &Options::default(), &demand, runtime.page_size())?;
        Ok(Self { guards_thread_pointer: state.is_static() && abi.has_shard_register, runtime, state })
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

    /// Splices every routine that is copied, with the snippets that `edit` adds.
    pub fn splice<'e>(
        &self,
        selection: &'e Selection<'e>,
        edit: impl Fn(Routine<'e>, &mut Edits<'e>) + Sync,
    ) -> Splicing {
        let calls = Calls::new(selection);
        let routines = selection.executable().routines().filter(|routine| selection.fate(routine.id()).is_copied());
        let splice = |routine: Routine<'e>| {
            let (graph, mut edits) = (routine.graph(), Edits::new(routine.graph()));
            for block in graph.entered_by(Entrances::CALL) {
                edits.on_entrance(block, Entrance::Outside, self.guard());
            }
            for (block, callee) in routine.calls() {
                let guard = || guards::after_call(calls.aftermath(callee).forks);
                graph.edges_from(block).for_each(|edge| edits.on_edge(edge, guard()));
            }
            edit(routine, &mut edits);
            weave::add_flushes(routine, &mut edits);
            match selection.splice(routine, &edits, self.is_per_thread()) {
                Ok(spliced) => Either::Left(spliced),
                Err(doubt) => Either::Right((routine.id(), doubt)),
            }
        };
        let (code, doubts): (Vec<_>, Vec<_>) = routines.collect::<Vec<_>>().into_par_iter().partition_map(splice);
        if doubts.is_empty() { Ok(code) } else { Err(doubts) }
    }

    /// The rewritten file. `code` ends in the stubs, and the `areas` say what the counters mean.
    pub fn link(
        &self,
        selection: &Selection<'_>,
        code: Vec<Spliced>,
        added: &Added<'_>,
        areas: Vec<Area>,
    ) -> Result<Vec<u8>> {
        let mut map = ProgramMap { original: selection.executable().hash(), areas, ..ProgramMap::default() };
        super::link(selection, code, &mut map, Some((&self.runtime, self.state.config)), Some(added), false)
    }
}
