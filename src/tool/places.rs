//! Edits within routines: where snippets go, and which instructions are left out.

use std::fmt::Display;

use eelrs_arch::graph::{BlockId, EdgeId, Entrance};
use eelrs_arch::snippet::{Extension, Local, Operand};
use eelrs_arch::{Addr, DelaySlot, Flow, Reach, Sum, Traits};
use eelrs_rewriter::analysis::Wish;
use eelrs_rewriter::edit::Edits;

use super::calls::Context;
use super::{Snippet, Tool, Value};
use crate::{Access, Block, Edge, Error, Instruction, Kind, Result, Routine};

const RESERVED: &str = "it is within an atomic update, which a snippet could keep from ever succeeding";
/// Carries the address of an access in an annulled delay slot from before its branch to the edge.
const SLOT_ADDRESS: Local = Local::Variable(0);

/// One change to a routine.
pub(super) enum Edit {
    /// Before an instruction, and before all the other snippets there.
    Follow(BlockId, usize, eelrs_arch::Snippet),
    Before(BlockId, usize, eelrs_arch::Snippet),
    Edge(EdgeId, eelrs_arch::Snippet),
    Entry(BlockId, eelrs_arch::Snippet),
    Delete(Addr),
}

impl Edit {
    /// The instruction that it leaves out.
    pub(super) fn deleted(&self) -> Option<Addr> {
        if let Self::Delete(address) = *self { Some(address) } else { None }
    }
}

pub(super) fn apply(all: &[Edit], edits: &mut Edits<'_>) {
    let follows = |edit: &&Edit| matches!(edit, Edit::Follow(..));
    for edit in all.iter().filter(follows).chain(all.iter().filter(|edit| !follows(edit))) {
        match edit {
            Edit::Follow(block, index, code) | Edit::Before(block, index, code) => {
                edits.before(*block, *index, code.clone())
            }
            Edit::Edge(edge, code) => edits.past_slot(*edge, code.clone()),
            Edit::Entry(block, code) => edits.on_entrance(*block, Entrance::Call, code.clone()),
            Edit::Delete(address) => edits.delete(*address),
        }
    }
}

impl<'e> Tool<'e> {
    /// Runs a snippet before `instruction`.
    pub fn before(&mut self, instruction: Instruction<'e>, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.admit(instruction.routine(), &instruction, instruction.accepts_snippets())?;
        let code = self.build(&instruction, Context::Elsewhere, write)?;
        self.add(instruction.routine(), [Edit::Before(instruction.block.id, instruction.index, code)])
    }

    /// Runs a snippet after `instruction`: when a call has returned, and whichever way a branch has gone.
    pub fn after(&mut self, instruction: Instruction<'e>, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        let is_call = instruction.inner().flow.is_routine_call();
        self.follow(instruction, if is_call { Context::AfterCall } else { Context::Elsewhere }, write)
    }

    /// Runs a snippet whenever control takes `edge`. If that leaves the routine, the snippet runs just before.
    pub fn on_edge(&mut self, edge: Edge<'e>, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.admit(edge.routine, &edge, edge.accepts_snippets())?;
        let code = self.build(&edge, Context::Elsewhere, write)?;
        self.add(edge.routine, [Edit::Edge(edge.id, code)])
    }

    /// Runs a snippet once for each execution of `block`, at the point in it where that is cheapest.
    pub fn on_block(&mut self, block: Block<'e>, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.before(Instruction { block, index: block.routine.quiet_points()[block.id] }, write)
    }

    /// Runs a snippet whenever `routine` is called, or jumped to from another.
    pub fn on_entry(&mut self, routine: Routine<'e>, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.admit(routine, &routine, true)?;
        let context = Context::Entry(routine.kept_for_callers() & routine.inner.read_by_direct_callers());
        let code = self.build(&format_args!("the entry of {routine}"), context, write)?;
        self.add(routine, routine.entries().map(|entry| Edit::Entry(entry.id, code.clone())))
    }

    /// Runs a snippet whenever `routine` returns or makes a tail call. Exceptions and `longjmp` pass it by.
    ///
    /// The snippet may read the [`result`](Snippet::result). Where a tail call or a delay slot has yet to compute that,
    /// the routine is called from a frame of its own as by [`call_original`](Snippet::call_original), and the snippet
    /// runs once that call has returned.
    pub fn on_exit(&mut self, routine: Routine<'e>, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.admit(routine, &routine, true)?;
        let (place, mut reads_result) = (format!("the exits of {routine}"), false);
        let code = self.build(&place, Context::Exit, |s| {
            write(s);
            reads_result = s.reads_result.get();
        })?;
        let exits = || routine.edges().filter(|edge| edge.is_exit());
        let has_result = |edge: Edge<'_>| {
            let last = edge.source().last().inner();
            last.flow == Flow::Return && last.slot == DelaySlot::None
        };
        if reads_result && !exits().all(has_result) {
            return self.after_return(routine, &place, code);
        }
        self.add(routine, exits().map(|edge| Edit::Edge(edge.id, code.clone())))
    }

    /// Runs a snippet whenever the indirect call or jump `instruction` is made. `write` gets the address that it goes to,
    /// and is called for each case of a jump table.
    ///
    /// That is an address of the running program. Only for a computed `goto` can it be one of new code.
    pub fn on_target(
        &mut self,
        instruction: Instruction<'e>,
        mut write: impl for<'s> FnMut(&'s Snippet<'s>, Value<'s>),
    ) -> Result<()> {
        let cases: Option<Vec<_>> = instruction.block.edges_out().map(|edge| Some((edge, edge.target()?))).collect();
        match (instruction.kind(), cases) {
            (Kind::IndirectJump, Some(cases)) if !cases.is_empty() => cases
                .into_iter()
                .try_for_each(|(edge, case)| self.on_edge(edge, |s| write(s, s.loaded_address(case.address())))),
            (Kind::IndirectJump | Kind::IndirectCall, _) => {
                self.before(instruction, |s| write(s, s.copy(Operand::JumpTarget)))
            }
            _ => Err(Error::at(instruction, "it is no indirect call or jump")),
        }
    }

    /// Runs a snippet that depends on the outcome of a conditional branch. `write` is called twice: with `true` for
    /// when the branch is taken, and with `false` for when it is not.
    pub fn on_branch(&mut self, branch: Instruction<'e>, mut write: impl FnMut(&Snippet<'_>, bool)) -> Result<()> {
        if branch.kind() != Kind::Branch {
            return Err(Error::at(branch, "it is no conditional branch"));
        }
        self.admit(branch.routine(), &branch, branch.block.edges_out().all(Edge::accepts_snippets))?;
        let build = |edge: Edge<'e>| {
            Ok(Edit::Edge(edge.id, self.build(&edge, Context::Elsewhere, |s| write(s, edge.is_taken()))?))
        };
        let edits = branch.block.edges_out().map(build).collect::<Result<Vec<_>>>()?;
        self.add(branch.routine(), edits)
    }

    /// Runs a snippet whenever `access` is made. `write` gets its address, and its bytes with all repetitions.
    ///
    /// The snippet comes before the access, except in the delay slot of an annulling branch. A string instruction that
    /// can stop early is taken to run to its limit, and upwards.
    pub fn on_access(
        &mut self,
        access: Access<'e>,
        write: impl for<'s> FnOnce(&'s Snippet<'s>, Value<'s>, Value<'s>),
    ) -> Result<()> {
        let Access { instruction, reach } = access;
        let at = reach.access.at.ok_or_else(|| Error::at(instruction, "its access has no single address"))?;
        let taken = instruction.block.edges_out().find(|edge| edge.is_taken());
        let is_annulled = instruction.inner().slot == DelaySlot::IfTaken && instruction.kind() == Kind::Branch;
        let Some(edge) = taken.filter(|_| is_annulled) else {
            return self.before(instruction, |s| write(s, address(s, at, reach), size(s, reach)));
        };
        self.on_edge(edge, |s| write(s, s.copy(SLOT_ADDRESS.into()), size(s, reach)))?;
        self.before(instruction, |s| {
            let address = s.operand(address(s, at, reach));
            s.emit(|code| code.set(SLOT_ADDRESS, address));
        })
    }

    /// Leaves `instruction` out, so that control goes on after it. A delay slot that always runs is kept.
    ///
    /// It may be a plain instruction that leaves the stack pointer alone, a conditional branch, or a call that returns.
    pub fn delete(&mut self, instruction: Instruction<'e>) -> Result<()> {
        self.check_deletable(instruction)?;
        // What it overwrote was dead, and now lives on.
        let live_after = instruction.routine().inner.live_within(instruction.block.id)[instruction.index + 1];
        let registers = (instruction.inner().writes & live_after) - self.executable.abi().registers.stack_pointer;
        let (routine, block) = (instruction.routine().inner.id(), instruction.block.id);
        self.wishes.push(Wish { routine, block, index: instruction.index, registers });
        self.add(instruction.routine(), [Edit::Delete(instruction.inner().address)])
    }

    /// [Deletes](Self::delete) `instruction`, and runs a snippet in its place.
    pub fn replace(&mut self, instruction: Instruction<'e>, write: impl FnOnce(&Snippet<'_>)) -> Result<()> {
        self.check_deletable(instruction)?;
        let is_call = instruction.inner().flow.is_routine_call();
        self.follow(instruction, if is_call { Context::Instead } else { Context::Elsewhere }, write)?;
        self.delete(instruction)
    }

    fn check_deletable(&self, instruction: Instruction<'e>) -> Result<()> {
        self.admit(instruction.routine(), &instruction, true)?;
        let inner = instruction.inner();
        let moves_stack =
            inner.flow == Flow::Next && inner.writes.contains(self.executable.abi().registers.stack_pointer);
        let goes_on = !instruction.is_last() || instruction.block.edges_out().any(|edge| !edge.is_taken());
        let cause = match inner.flow {
            _ if !goes_on => "nothing follows it that control could go on to",
            _ if moves_stack || inner.traits.intersects(Traits::RENAMES) => {
                "it changes the frame, on which unwinding relies"
            }
            _ if inner.traits.contains(Traits::LANDING) => "indirect branches have to land on it",
            Flow::Next | Flow::Branch(_) | Flow::Call(_) | Flow::IndirectCall | Flow::SystemCall => return Ok(()),
            _ => "nothing follows it that control could go on to",
        };
        Err(Error::at(instruction, format_args!("`{}` cannot be deleted: {cause}", instruction.text())))
    }

    fn follow(
        &mut self,
        instruction: Instruction<'e>,
        context: Context,
        write: impl FnOnce(&Snippet<'_>),
    ) -> Result<()> {
        let (Instruction { block, index }, routine) = (instruction, instruction.routine());
        if !instruction.is_last() {
            self.admit(routine, &instruction, Instruction { block, index: index + 1 }.accepts_snippets())?;
            let code = self.build(&instruction, context, write)?;
            return self.add(routine, [Edit::Follow(block.id, index + 1, code)]);
        }
        if matches!(instruction.kind(), Kind::Return | Kind::Trap) {
            return Err(Error::at(instruction, "nothing runs after a return or a trap; put the snippet before it"));
        }
        self.admit(routine, &instruction, block.edges_out().all(Edge::accepts_snippets))?;
        let code = self.build(&instruction, context, write)?;
        self.add(routine, block.edges_out().map(|edge| Edit::Edge(edge.id, code.clone())))
    }

    pub(super) fn admit(&self, routine: Routine<'_>, place: &dyn Display, accepts_snippets: bool) -> Result<()> {
        match std::ptr::eq(routine.executable, self.executable) {
            true if accepts_snippets => Ok(()),
            true => Err(Error::at(place, RESERVED)),
            false => Err(Error::at(place, format_args!("it is not of {}", self.executable.path.display()))),
        }
    }

    fn add(&mut self, routine: Routine<'_>, edits: impl IntoIterator<Item = Edit>) -> Result<()> {
        let (registers, graph) = (std::mem::take(&mut self.wanted), routine.inner.graph());
        for edit in edits {
            let place = match edit {
                Edit::Follow(block, index, _) | Edit::Before(block, index, _) => Some((block, index)),
                Edit::Entry(block, _) => Some((block, 0)),
                // The snippet of a way out runs before the jump or the return.
                Edit::Edge(edge, _)
                    if graph[edge].target().is_none() && !graph.last(graph[edge].from).flow.is_call() =>
                {
                    Some((graph[edge].from, graph.span(graph[edge].from).len() - 1))
                }
                Edit::Edge(edge, _) => Some((graph[edge].from, graph.span(graph[edge].from).len())),
                Edit::Delete(_) => None,
            };
            if let Some((block, index)) = place.filter(|_| !registers.is_empty()) {
                self.wishes.push(Wish { routine: routine.inner.id(), block, index, registers });
            }
            self.edits.entry(routine.inner.id()).or_default().push(edit);
        }
        Ok(())
    }
}

fn address<'s>(s: &'s Snippet<'s>, Sum { base, index, scale, offset }: Sum, reach: Reach) -> Value<'s> {
    if reach.is_in_file {
        return s.loaded_address(offset as u64);
    }
    let whole = |index| match reach.narrow_index {
        None => s.copy(s.read(index)),
        Some(Extension::Zero) => s.copy(s.read(index)) & u32::MAX,
        Some(Extension::Sign) => s.copy(s.read(index)).sign_extend(4),
    };
    let scaled = index.map(|index| match (scale, reach.narrow_index) {
        (1, None) => s.read(index),
        _ => s.operand(whole(index) << scale.ilog2()),
    });
    let [base, scaled] = [base.map(|base| s.read(base)), scaled].map(|part| part.unwrap_or(Operand::Constant(0)));
    let sum = s.define(|code, sum| code.sum(sum, base, scaled, offset));
    if reach.is_thread_local { sum + s.thread() } else { sum }
}

fn size<'s>(s: &'s Snippet<'s>, reach: Reach) -> Value<'s> {
    reach.repeats.map_or_else(|| s.constant(reach.access.size), |times| s.copy(s.read(times)) * reach.access.size)
}
