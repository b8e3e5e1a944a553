//! One routine, as tools see it.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, Graph};
use eelrs_arch::{Abi, Addr, DelaySlot, Flow, Instruction, Reach, RegSet, SystemCall, Traits};
use rustc_hash::FxHashSet;

use super::{
    Analysis, Attributes, Body, Callee, Copies, Dispatch, Doubt, Found, Library, Liveness, Recovery, RedZone,
    RoutineFrames, RoutineId, StackMove,
};

/// How code reaches an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gate {
    /// By the linkage stub at this address.
    Code(Addr),
    /// By the address that the loader puts in this word.
    Word(Addr),
}

/// An import that a library defines itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OwnImport {
    /// The word in which the loader puts the definition that it chooses.
    pub(crate) slot: Addr,
    pub(crate) entry: Addr,
}

/// A routine of an [`Executable`](super::Executable): a function with its cold fragments.
#[derive(Clone, Copy)]
pub struct Routine<'e> {
    pub(crate) analysis: &'e Analysis<'e>,
    pub(super) id: RoutineId,
    /// Stands in for the body that the analysis found.
    pub(super) copies: Option<&'e Copies>,
}

impl<'e> Routine<'e> {
    /// Its number.
    pub fn id(self) -> RoutineId {
        self.id
    }

    /// The routine whose number comes before.
    pub(crate) fn previous(self) -> Option<Self> {
        Some(Self { id: RoutineId(self.id.0.checked_sub(1)?), copies: None, ..self })
    }

    /// Its symbol as it stands in the file.
    pub fn name(self) -> Option<&'e str> {
        self.analysis.program.names_at(self.address()).next()
    }

    /// Its main entry.
    pub fn address(self) -> Addr {
        self.fragments()[0].start
    }

    /// The stretches of code that it consists of, that of its main entry first.
    pub fn fragments(self) -> &'e [Range<Addr>] {
        &self.found().fragments
    }

    /// Its bytes of code.
    pub fn size(self) -> u64 {
        self.fragments().iter().map(|fragment| fragment.end - fragment.start).sum()
    }

    /// The conventions of its target.
    pub fn abi(self) -> &'e Abi {
        self.analysis.program.abi()
    }

    /// Its control-flow graph.
    pub fn graph(self) -> &'e Graph {
        &self.body().graph
    }

    /// Why it cannot be edited.
    pub fn doubt(self) -> Option<&'e Doubt> {
        self.body().doubt.as_ref()
    }

    /// How it behaves towards its callers.
    pub fn attributes(self) -> Attributes {
        self.analysis.attributes[self.id]
    }

    /// Where its computed jumps may land within it.
    pub fn dispatch(self) -> Dispatch {
        self.body().dispatch
    }

    /// What the last instruction of `block` calls, if it is a call.
    pub fn callee(self, block: BlockId) -> Option<Callee> {
        self.graph().last(block).flow.is_call().then(|| self.body().callee(block))
    }

    /// The blocks that end in a call, each with what it calls.
    pub fn calls(self) -> impl Iterator<Item = (BlockId, Callee)> + 'e {
        self.body().calls()
    }

    /// The edges that jump out of it or through a pointer, each with where it leads.
    pub fn tail_calls(self) -> impl Iterator<Item = (EdgeId, Callee)> + 'e {
        self.body().tail_calls()
    }

    /// The import that the last instruction of `block` calls or jumps to, and the way that it takes.
    pub fn import(self, block: BlockId) -> Option<(&'e str, Gate)> {
        let (program, last, slots) = (&self.analysis.program, self.graph().last(block), &self.body().import_slots);
        let (slot, gate) = match last.flow {
            Flow::Call(stub) | Flow::Jump(stub) | Flow::Branch(stub) if !program.is_text(stub) => {
                (program.stub(stub)?.1, Gate::Code(stub))
            }
            _ => {
                let slot = slots[slots.binary_search_by_key(&last.address, |&(site, _)| site).ok()?].1;
                (slot, Gate::Word(slot))
            }
        };
        Some((program.image.import_at(slot)?.name, gate))
    }

    /// The same, if the file defines that import itself. Only the loader knows whether another file's comes first.
    pub(crate) fn own_import(self, block: BlockId) -> Option<OwnImport> {
        let analysis = self.analysis;
        let own_symbols = analysis.own_symbols.get_or_init(|| {
            let exported = analysis.program.image.symbols().iter().filter(|symbol| symbol.exported);
            let entries = exported.filter(|symbol| analysis.routines.entry(symbol.address).is_some());
            entries.map(|symbol| (symbol.name.to_string(), symbol.address)).collect()
        });
        let (name, gate) =
            self.import(block).filter(|_| self.body().callee(block) == Callee::Import(Library::Foreign))?;
        let slot = match gate {
            Gate::Code(stub) => analysis.program.stub(stub)?.1,
            Gate::Word(slot) => slot,
        };
        Some(OwnImport { slot, entry: *own_symbols.get(name)? })
    }

    /// Another routine of the same file.
    pub(crate) fn other(self, id: RoutineId) -> Self {
        Self { id, copies: None, ..self }
    }

    /// `instruction`, which is one of its own, in assembly language.
    pub fn text(self, instruction: &Instruction) -> String {
        self.analysis.program.isa.text(instruction, self.analysis.program.bytes(instruction))
    }

    /// The memory that `instruction` reads and writes.
    pub fn reaches(self, instruction: &Instruction) -> Vec<Reach> {
        self.analysis.program.isa.reaches(instruction, self.analysis.program.bytes(instruction))
    }

    /// The registers that are live before each instruction of `block`, and last after it.
    pub fn live_within(self, block: BlockId) -> Vec<RegSet> {
        self.liveness().within(self.origin(block))
    }

    /// The registers that a call of it may change: all, if it gets to code that cannot be seen.
    pub fn changes(self) -> RegSet {
        let (mut changed, mut seen, mut pending) = (RegSet::NONE, FxHashSet::from_iter([self.id]), vec![self]);
        while let Some(routine) = pending.pop() {
            changed = routine.graph().all_instructions().iter().fold(changed, |all, it| all | it.writes);
            for callee in routine.calls().map(|call| call.1).chain(routine.tail_calls().map(|call| call.1)) {
                let id = self.analysis.routines.called(callee).filter(|_| routine.doubt().is_none());
                let Some(id) = id else { return RegSet::ALL };
                pending.extend(seen.insert(id).then_some(Self { id, copies: None, ..self }));
            }
        }
        changed
    }

    /// The registers that it need not preserve, but does, and in which its callers may therefore keep values. Compilers
    /// for machines with register windows never do.
    pub fn kept_for_callers(self) -> RegSet {
        let (abi, read_later) = (self.abi(), self.analysis.summaries.after_return(self.id));
        if abi.windows.is_none() {
            read_later - abi.convention.preserved - abi.registers.flags - self.changes()
        } else {
            RegSet::NONE
        }
    }

    /// What callers that name it may read after the return. Those that call through pointers go by a convention.
    pub fn read_by_direct_callers(self) -> RegSet {
        self.analysis.summaries.after_direct_return(self.id)
    }

    /// The instruction in the delay slot of `instruction`, if that can run.
    pub fn slot_of(self, instruction: &Instruction) -> Option<Instruction> {
        let address = instruction.address + self.abi().slot_size().into();
        (instruction.slot != DelaySlot::None).then(|| self.analysis.program.decode(address)).flatten()
    }

    /// The thunk that `instruction` calls to read the program counter. It is a return with its delay slot.
    pub fn thunk_of(self, instruction: &Instruction) -> Option<Instruction> {
        self.analysis.program.decode(self.analysis.program.thunk_of(instruction)?)
    }

    /// The thunks that `block` calls to read the program counter. New code does their work itself.
    pub fn thunks(self, block: BlockId) -> impl Iterator<Item = Addr> + 'e {
        self.graph().instructions(block).iter().filter_map(move |it| self.analysis.program.thunk_of(it))
    }

    /// What the unwind tables say about it.
    pub fn frames(self) -> RoutineFrames<'e> {
        RoutineFrames::of(&self.analysis.program, self.found())
    }

    /// See [`RoutineFacts::spare_words`](super::RoutineFacts::spare_words).
    pub(crate) fn spare_words(self, frames: &RoutineFrames<'_>) -> BlockMap<Option<i32>> {
        let found = self.calls().next().and_then(|_| self.analysis.spare_words(self.id, frames));
        found.unwrap_or_else(|| self.original().graph().block_map(None))
    }

    /// What it may keep below the stack pointer.
    pub(crate) fn red_zone(self) -> RedZone {
        self.analysis.red_zone(self.id)
    }

    /// Whether a variable on the stack can be carried past the instruction of `block` that has this index.
    pub(crate) fn can_carry(self, block: BlockId, index: usize) -> bool {
        let (graph, instructions) = (self.graph(), self.graph().instructions(block));
        match StackMove::of(&self.analysis.program, &instructions[index]) {
            // A new thread has another stack, and the child of `vfork` overwrites this one.
            None if instructions[index].flow == Flow::SystemCall => {
                matches!(self.body().callee(block), Callee::System(Some(call)) if !matches!(call, SystemCall::Clone | SystemCall::Fork))
                    || instructions[index].traits.contains(Traits::TRAPS)
            }
            None => true,
            Some(StackMove::Down(_)) => index + 1 < instructions.len(),
            // Only in an epilogue is the frame pointer sure to lead upwards.
            Some(StackMove::Up(base, _)) => {
                base == self.abi().registers.stack_pointer || graph.successors(block).next().is_none()
            }
            Some(StackMove::Unknown) => false,
        }
    }

    /// Whether control always leaves `block` along an edge, and once.
    pub(crate) fn always_goes_on(self, block: BlockId) -> bool {
        let graph = self.graph();
        graph.edges_from(block).all(|edge| graph[edge].to != Destination::Nowhere)
            && !self.body().side_exits.contains(&graph.last(block).address)
            && self.callee(block).is_none_or(|callee| self.analysis.is_plain(callee))
    }

    /// Whether control leaves `block` as often as it comes, even if a signal handler that it starts does not return.
    pub(crate) fn conserves_flow(self, block: BlockId) -> bool {
        let may_fault = || self.graph().instructions(block).iter().any(|it| self.analysis.program.may_fault(it));
        self.always_goes_on(block) && (self.analysis.recovery < Recovery::FromAnySignal || !may_fault())
    }

    /// Whether any of its calls [switches stacks](Self::switches_stacks).
    pub(crate) fn has_switch(self) -> bool {
        self.calls().any(|(block, _)| self.switches_stacks(block))
    }

    /// Whether `block` ends in a call that leaves its stack for another, and returns once that has been resumed.
    pub(crate) fn switches_stacks(self, block: BlockId) -> bool {
        let (analysis, graph) = (self.analysis, self.graph());
        let switches = match self.callee(block) {
            Some(Callee::Import(Library::Fork | Library::Foreign)) => {
                self.import(block).is_some_and(|(name, _)| Library::switches_stacks(name))
            }
            // Others set the stack pointer to free an array of variable length, or as `longjmp` does, for good.
            Some(callee @ Callee::Routine(_)) => analysis.routines.called(callee).is_some_and(|id| {
                let body = &analysis.routines[id].body;
                let returns = body.traits.contains(Traits::CHANGES_RETURN_ADDRESS)
                    || body.graph.all_instructions().iter().any(|instruction| instruction.flow == Flow::Return);
                body.traits.contains(Traits::SWITCHES_STACK)
                    && returns
                    && body.calls().all(|(_, callee)| matches!(callee, Callee::System(_)))
            }),
            _ => false,
        };
        switches && graph.successors(block).next().is_some()
    }

    /// Whether a pointer may lead to its `entry`. What nothing calls or points to is reached in a way that was not
    /// understood, such as a table of distances.
    pub(crate) fn may_be_pointed_to(self, entry: Addr) -> bool {
        !self.analysis.survey.pointers_to(entry).is_empty() || !self.analysis.routines.has_other_callers(self.id)
    }

    pub(crate) fn found(self) -> &'e Found {
        &self.analysis.routines[self.id]
    }

    pub(crate) fn body(self) -> &'e Body {
        self.copies.map_or(&self.found().body, |copies| &copies.body)
    }

    /// That of its original graph.
    pub(crate) fn liveness(self) -> Liveness<'e> {
        self.analysis.liveness(self.id)
    }
}
