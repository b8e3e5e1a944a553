//! Return addresses that a routine makes by hand.
//!
//! ```text
//! push $1f      a call that comes back at a label        push $target     a jump
//! jmp f                                                  ret
//! ```
//!
//! Where calls leave their return address in a register, the routine sets that register instead.

use eelrs_arch::graph::{BlockId, Destination, Entrances, Graph};
use eelrs_arch::{Access, Addr, Effect, Expression, Flow, Instruction, MentionKind, Reg, Sum, Traits};

use super::jumps;
use super::slice::{Point, Slicer};
use crate::analysis::Program;

/// How many blocks before a jump the push of its return address is looked for.
const PUSH_DISTANCE: usize = 8;

/// Where a return address that was made by hand leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handover {
    /// To a label of the routine, which thus lives on.
    ComesBack,
    /// To other code, which returns for the routine.
    Leaves,
}

/// What is known of such an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Made {
    Constant(Addr),
    Pointer,
    Arithmetic,
}

/// The jumps and returns that go with a return address of the routine's own making, by their address.
pub(super) fn find(slicer: &Slicer<'_>) -> Vec<(Addr, Made)> {
    let (program, graph) = (slicer.program, slicer.graph);
    let link = program.isa.return_link();
    if link.is_some_and(|(register, _)| !graph.all_instructions().iter().any(|it| computes(program, it, register))) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for block in graph.blocks().filter(|&block| leaves(graph, block)) {
        let made = match link {
            Some((register, offset)) => linked(slicer, block, register, offset),
            None => pushed(slicer, block),
        };
        found.extend(made.map(|made| (graph.last(block).address, made)));
    }
    if !found.is_empty() && puts_own_back(program, graph) {
        found.retain(|(_, made)| matches!(made, Made::Constant(_)));
    }
    found
}

fn leaves(graph: &Graph, block: BlockId) -> bool {
    let is_way_out = |to| matches!(to, Destination::Outside(_) | Destination::Computed | Destination::Return);
    let last = graph.last(block);
    !last.flow.is_call()
        && !last.traits.intersects(Traits::RENAMES)
        && graph.edges_from(block).any(|edge| is_way_out(graph[edge].to))
}

/// Whether `instruction` computes something into `register`, other than by restoring it.
fn computes(program: &Program<'_>, instruction: &Instruction, register: Reg) -> bool {
    let is_computation = |effect: &Effect| match *effect {
        Effect::Assign(written, value) => written == register && !program.is_reload(value),
        _ => false,
    };
    instruction.writes.contains(register)
        && !instruction.flow.is_call()
        && program.effects(instruction).iter().any(is_computation)
}

fn linked(slicer: &Slicer<'_>, block: BlockId, register: Reg, offset: i64) -> Option<Made> {
    let exit = Point::before_last(slicer.graph, block);
    // A return goes by what the register held before its delay slot.
    let value = match slicer.instruction(exit).flow {
        Flow::Return => slicer.constant(register, exit)?,
        _ => slicer.argument(register, exit)?,
    };
    let target = Addr(value as u64).offset(offset);
    let is_way =
        |effect: &Effect| matches!(*effect, Effect::Transfer(Expression::Sum(sum)) if sum.base == Some(register));
    let jump = slicer.instruction(exit);
    let jumps_through_it = jump.flow == Flow::IndirectJump && slicer.program.effects(jump).iter().any(is_way);
    (slicer.program.is_text(target) && !jumps_through_it).then_some(Made::Constant(target))
}

fn pushed(slicer: &Slicer<'_>, block: BlockId) -> Option<Made> {
    let (program, stack_pointer) = (slicer.program, slicer.program.abi().registers.stack_pointer);
    let point = last_change_of_top(slicer, block)?;
    let push = slicer.instruction(point);
    if push.flow != Flow::Next || !push.traits.contains(Traits::STORES) {
        return None;
    }
    let source = (push.reads - stack_pointer).first().filter(|_| !push.traits.contains(Traits::LOADS));
    let value = match source {
        Some(register) => slicer.constant(register, point).map(|value| Addr(value as u64)),
        None => {
            let mut mentions = Vec::new();
            program.decode_noting(push.address, &mut mentions);
            mentions.iter().find(|mention| mention.kind == MentionKind::Taken).map(|mention| mention.address)
        }
    };
    // A store without a push replaces the routine's own return address, which is a matter for its callers.
    let is_return = slicer.graph.last(block).flow == Flow::Return;
    if is_return && !push.writes.contains(stack_pointer) {
        return None;
    }
    match value {
        Some(target) if program.is_text(target) => Some(Made::Constant(target)),
        // Before a jump, anything else is an argument or a saved register.
        _ if !is_return => None,
        _ if source.is_some_and(|register| jumps::is_computed(slicer, register, point)) => Some(Made::Arithmetic),
        _ => Some(Made::Pointer),
    }
}

/// The last instruction before the end of `block` that moves the stack pointer, or stores where that points.
fn last_change_of_top(slicer: &Slicer<'_>, block: BlockId) -> Option<Point> {
    let (program, graph, stack_pointer) = (slicer.program, slicer.graph, slicer.program.abi().registers.stack_pointer);
    let is_top = |access: &Access| access.stores && access.at == Some(Sum::offset(stack_pointer, 0));
    let changes_top = |it: &Instruction| {
        it.writes.contains(stack_pointer)
            || it.traits.contains(Traits::CHANGES_RETURN_ADDRESS)
                && program.isa.accesses(it, program.bytes(it)).iter().any(is_top)
    };
    let mut end = Point::before_last(graph, block);
    for _ in 0..PUSH_DISTANCE {
        if let Some(index) = graph.instructions(end.block)[..end.index].iter().rposition(changes_top) {
            return Some(Point { index, ..end });
        }
        let block = graph.predecessors(end.block).next()?;
        end = Point { block, index: graph.instructions(block).len() };
    }
    None
}

/// Whether the routine pushes a true return address: its own, which it has popped first, or that of another stack.
fn puts_own_back(program: &Program<'_>, graph: &Graph) -> bool {
    let at_entries = graph.entered_by(Entrances::CALL).flat_map(|entry| graph.instructions(entry));
    let mut moves = at_entries.filter(|it| it.writes.contains(program.abi().registers.stack_pointer));
    moves.next().is_some_and(|first| first.traits.contains(Traits::CHANGES_RETURN_ADDRESS))
        || graph.all_instructions().iter().any(|it| it.traits.contains(Traits::SWITCHES_STACK))
}
