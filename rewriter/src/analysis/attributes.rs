//! What callers have to expect of each routine.

use eelrs_arch::graph::{BlockId, Entrances, Graph};
use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, Traits};
use rayon::prelude::*;

use super::RoutineMap;
use super::flow::slice::{Point, Slicer};
use super::{Analysis, Callee, Dispatch, Doubt, Found, Library, Program, Recovery, RoutineFrames, Routines};

/// How a routine behaves towards its callers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    /// It returns exactly once, unless the program faults or is killed, and so does all that it calls.
    pub is_plain: bool,
    /// Its own code may return on another stack, or arrange to return again later.
    pub is_erratic: bool,
    /// Compilers know it to return twice.
    pub returns_twice: bool,
    /// Its code, or code that it jumps to, suggests that it can return a second time.
    pub may_return_again: bool,
    /// It returns to somewhere else than after the call, or finds data there.
    changes_return: bool,
    /// It calls the code that follows its caller's call, or jumps to a routine that does.
    calls_back: bool,
}

impl Analysis<'_> {
    /// Whether `callee` returns exactly once.
    pub(crate) fn is_plain(&self, callee: Callee) -> bool {
        match callee {
            _ if self.recovery != Recovery::None => false,
            Callee::Import(import) => import.is_plain(),
            _ => self.routines.called(callee).is_some_and(|id| self.attributes[id].is_plain),
        }
    }

    /// Whether `callee` might be one that returns twice, though no name says so. C allows no pointer to those.
    pub(crate) fn may_return_twice(&self, callee: Callee) -> bool {
        matches!(callee, Callee::Import(Library::Foreign | Library::Fork))
            || self.routines.called(callee).is_some_and(|id| self.attributes[id].is_erratic)
    }

    /// Whether compilers know `callee` to return twice.
    pub(crate) fn returns_twice(&self, callee: Callee) -> bool {
        callee == Callee::Import(Library::ReturnsTwice)
            || self.routines.called(callee).is_some_and(|id| self.attributes[id].returns_twice)
    }
}

pub(super) fn of_all(program: &Program<'_>, routines: &Routines) -> RoutineMap<Attributes> {
    let mut attributes = routines.par_map(|id| of_own_code(program, &routines[id]));
    routines.settle_upwards(|id| {
        let (body, was_plain) = (&routines[id].body, attributes[id].is_plain);
        let is_plain = |callee| match callee {
            Callee::Import(import) => import.is_plain(),
            _ => routines.called(callee).is_some_and(|callee| attributes[callee].is_plain),
        };
        let spoils = was_plain && (body.dispatch != Dispatch::None || !routines.callees(id).all(is_plain));
        attributes[id].is_plain &= !spoils;
        let inherits = !attributes[id].may_return_again
            && body.tail_callees().any(|callee| may_return_again(routines, &attributes, callee));
        attributes[id].may_return_again |= inherits;
        let mut tail_callees = body.tail_callees().filter_map(|callee| routines.called(callee));
        let passes_on = !attributes[id].calls_back && tail_callees.any(|callee| attributes[callee].calls_back);
        attributes[id].calls_back |= passes_on;
        spoils || inherits || passes_on
    });
    attributes
}

/// Whether there is any sign that `callee` can return a second time.
pub(super) fn may_return_again(routines: &Routines, attributes: &RoutineMap<Attributes>, callee: Callee) -> bool {
    let attributes = routines.called(callee).map(|id| attributes[id]);
    callee == Callee::Import(Library::ReturnsTwice)
        || attributes.is_some_and(|it| it.may_return_again || it.returns_twice)
}

fn of_own_code(program: &Program<'_>, routine: &Found) -> Attributes {
    let instructions = routine.body.graph.all_instructions();
    let traits = routine.body.traits;
    let at_return_address = Traits::READS_RETURN_ADDRESS | Traits::CHANGES_RETURN_ADDRESS;
    let frames = traits.intersects(at_return_address).then(|| RoutineFrames::of(program, routine));
    let does_without_frame = |wanted: Traits| {
        let mut candidates = not_after_push(program, &routine.body.graph, wanted).into_iter();
        candidates.any(|instruction| match frames.as_ref().and_then(|f| f.has_frame_at(instruction.address)) {
            Some(has_frame) => !has_frame && !is_stack_used_before(program, routine, instruction, false),
            None => !is_stack_used_before(program, routine, instruction, true),
        })
    };
    let switches_stack = traits.contains(Traits::SWITCHES_STACK);
    let changes = does_without_frame(Traits::CHANGES_RETURN_ADDRESS);
    let is_erratic = switches_stack || changes || does_without_frame(Traits::READS_RETURN_ADDRESS);
    // `vfork` keeps its return address in a register for the time of the system call, and a context switch swaps it.
    let puts_it_back = switches_stack || instructions.iter().any(|instruction| instruction.flow == Flow::SystemCall);
    let names = program.names_at(routine.fragments[0].start);
    Attributes {
        is_plain: !is_erratic && !routine.body.is_opaque() && routine.body.handovers.is_empty(),
        is_erratic,
        may_return_again: is_erratic || routine.body.is_opaque(),
        returns_twice: names.clone().any(Library::returns_twice),
        changes_return: changes && !puts_it_back,
        calls_back: switches_stack && calls_past_return_address(program, routine),
    }
}

/// Whether the routine calls the rest of its caller, as the `__morestack` of `-fsplit-stack` does on a new stack. That
/// counts on a lone `ret` after the caller's call.
///
/// ```text
/// mov 8(%rbp), %r10
/// inc %r10
/// call *%r10
/// ```
fn calls_past_return_address(program: &Program<'_>, routine: &Found) -> bool {
    let (graph, word) = (&routine.body.graph, i64::from(program.image.word));
    let slicer = Slicer::new(program, graph);
    let is_past_return = |block: BlockId| {
        let call = Point::before_last(graph, block);
        let [Effect::Transfer(Expression::Sum(target))] = program.effects(graph.last(block))[..] else { return None };
        let (added, Expression::Sum(sum)) = slicer.definition(target.base?, call)? else { return None };
        let (_, Expression::Load { at, .. }) = slicer.definition(sum.base?, added)? else { return None };
        // The word above the saved frame pointer. While stacks change, unwind tables tell of another frame.
        let is_in_frame =
            at.index.is_none() && at.offset == word && program.abi().convention.preserved.contains(at.base?);
        Some(is_in_frame && sum.index.is_none() && sum.offset > 0)
    };
    let mut calls = graph.blocks().filter(|&block| graph.last(block).flow == Flow::IndirectCall);
    calls.any(|block| is_past_return(block) == Some(true))
}

/// The instructions with the `wanted` trait, but for those that find on top of the stack what has just been pushed. LLVM
/// loads constants so under `-Oz`, even before the prologue, and unwind tables need not tell:
///
/// ```text
/// push $-1
/// pop %r9
/// ```
fn not_after_push<'a>(program: &Program<'_>, graph: &'a Graph, wanted: Traits) -> Vec<&'a Instruction> {
    let mut found = Vec::new();
    for block in graph.blocks() {
        let mut is_after_push = false;
        for instruction in graph.instructions(block) {
            if instruction.traits.contains(wanted) && !is_after_push {
                found.push(instruction);
            }
            is_after_push = instruction.traits.contains(Traits::STORES)
                && instruction.writes.contains(program.abi().registers.stack_pointer);
        }
    }
    found
}

/// Whether an instruction of the entry block moves the stack pointer before `instruction`, or else `beyond` if that
/// comes later. Hand-written code often has no unwind table, or one that says nothing.
fn is_stack_used_before(program: &Program<'_>, routine: &Found, instruction: &Instruction, beyond: bool) -> bool {
    let graph = &routine.body.graph;
    let Some(entry) = graph.block_at(routine.fragments[0].start) else { return true };
    for earlier in graph.instructions(entry) {
        if earlier.address == instruction.address {
            return false;
        }
        if earlier.writes.contains(program.abi().registers.stack_pointer) {
            return true;
        }
    }
    beyond || {
        // A table that has the same row throughout tells nothing about a routine that does move the stack pointer.
        let frames = RoutineFrames::of(program, routine);
        let moves = |other: &Instruction| {
            other.flow == Flow::Next && other.writes.contains(program.abi().registers.stack_pointer)
        };
        let others = || graph.all_instructions().iter().filter(|other| other.address != instruction.address);
        others().any(moves) && others().all(|other| frames.has_frame_at(other.address) != Some(true))
    }
}

/// A call of a routine that changes its return address has to stay where it is, with whatever follows it.
pub(super) fn doubt_callers(program: &Program<'_>, routines: &mut Routines, attributes: &RoutineMap<Attributes>) {
    let offending_call = |routine: &Found| -> Option<Addr> {
        let changes_return = |callee| match (callee, routines.called(callee)) {
            (Callee::Routine(address), Some(id)) => {
                let attributes = attributes[id];
                (attributes.changes_return || attributes.calls_back) && routines[id].fragments[0].start == address
            }
            _ => false,
        };
        let (block, _) = routine.body.calls().find(|&(_, callee)| changes_return(callee))?;
        Some(routine.body.graph.last(block).address)
    };
    let calls: Vec<_> = routines.par_ids().map(|id| offending_call(&routines[id])).collect();
    for (caller, call) in routines.ids().zip(&calls).filter_map(|(id, call)| Some((id, (*call)?))) {
        // Without symbols, the code that a routine calls over its own data passes for the next routine.
        let is_next =
            |target: Addr| routines.next_start(call) == Some(target) && program.names_at(target).next().is_none();
        if let Some(Flow::Call(target)) = routines[caller].body.instruction_at(call).map(|call| call.flow)
            && let Some((rest, _)) = routines.entry(target).filter(|_| is_next(target))
        {
            routines[rest].body.doubt.get_or_insert(Doubt::CallsInside(call));
        }
    }
    for (id, call) in routines.ids().zip(calls) {
        let body = &mut routines[id].body;
        if let Some(call) = call {
            // What was decoded after the call may be data.
            body.doubt = Some(Doubt::CalleeChangesReturn(call));
        }
        if body.graph.entered_by(Entrances::CALL).next().is_none() {
            body.doubt.get_or_insert(Doubt::MayBeData);
        }
    }
}
