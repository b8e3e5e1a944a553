//! Words of a stack frame that its routine never touches: the padding that keeps the stack aligned, or the home of
//! an argument that stays in its register.

use std::ops::Range;

use eelrs_arch::graph::{BlockId, Destination, Entrances, Graph};
use eelrs_arch::{Effect, Expression, Instruction, Sum};

use super::{Body, Cloning, Dispatch, Program, RoutineFrames, frame};

/// Microsoft's convention lets a callee write to this many words above the stack pointer.
const SHADOW_WORDS: i64 = 4;
/// Larger frames hold arrays, whose addresses are taken.
const MAX_WORDS: i64 = 64;

/// How a routine uses its frame. Offsets are from the stack pointer at its entry.
struct Usage<'a> {
    program: &'a Program<'a>,
    loaded: Vec<Range<i64>>,
    stored: Vec<Range<i64>>,
}

/// For each block that ends in a call, the offset from the stack pointer there of a word that neither the routine nor
/// the callee uses. `None` unless every use of the frame can be seen.
pub(crate) fn spare_words(program: &Program<'_>, body: &Body, frames: &RoutineFrames<'_>) -> Option<Vec<Option<i32>>> {
    let (graph, abi) = (&body.graph, program.abi());
    let is_guarded = body.switches.values().any(|switch| matches!(switch.cloning, Some(Cloning::Guarded(..))));
    let has_unseen_code = body.may_leak || is_guarded || body.dispatch == Dispatch::Anywhere;
    if abi.argument_homes > 0 && !has_unseen_code && graph.entered_by(Entrances::CALL).count() == 1 {
        return unused_home(program, graph);
    }
    // Where calls link through a register, callees also own the bottom of their caller's frame.
    if has_unseen_code || abi.link_register.is_some() || graph.entered_by(Entrances::CALL).count() != 1 {
        return None;
    }
    let (word, mut usage) = (i64::from(abi.word), Usage { program, loaded: Vec::new(), stored: Vec::new() });
    let offset_by_tables = |block| {
        let table = frames.table_at(graph.address(block))?;
        let (register, size) = table.cfa(table.row_at(graph.address(block)))?;
        (register == abi.dwarf_stack_pointer).then_some((block, word - size))
    };
    let mut pending: Vec<(BlockId, i64)> =
        graph.entered_by(Entrances::all()).map(offset_by_tables).collect::<Option<_>>()?;
    let (mut at_starts, mut at_ends) = (vec![None; graph.len()], vec![0; graph.len()]);
    while let Some((block, start)) = pending.pop() {
        match at_starts[block.index()].replace(start) {
            Some(known) if known == start => continue,
            None if start == 0 || !graph[block].entrances.contains(Entrances::CALL) => {}
            _ => return None,
        }
        let end = graph.instructions(block).iter().try_fold(start, |offset, it| usage.step(it, offset))?;
        at_ends[block.index()] = end;
        for edge in graph.edges_from(block) {
            match graph[edge].to {
                Destination::Block(next) => pending.push((next, end)),
                Destination::Nowhere => {}
                Destination::Computed if body.dispatch == Dispatch::Labels => {}
                // Code that goes on in this frame is not in the graph.
                _ if end != 0 => return None,
                _ => {}
            }
        }
    }

    let meets = |ranges: &[Range<i64>], start: i64| ranges.iter().any(|it| it.start < start + word && start < it.end);
    let unread = (1..=MAX_WORDS).map(|index| -index * word).filter(|&start| !meets(&usage.loaded, start));
    let (arguments, spare): (Vec<i64>, Vec<i64>) = unread.partition(|&start| meets(&usage.stored, start));
    // What is only written is for a callee, which may then own the words around it too.
    if !arguments.is_empty() || at_ends.iter().any(|&end| end < -MAX_WORDS * word) {
        return None;
    }
    let at_call = |block: BlockId| {
        let bottom = at_ends[block.index()];
        let highest = *spare.first().filter(|&&start| start >= bottom && graph.last(block).flow.is_routine_call())?;
        let may_be_shadow = (0..SHADOW_WORDS).all(|index| spare.contains(&(bottom + index * word)));
        (!may_be_shadow || highest >= bottom + SHADOW_WORDS * word).then_some((highest - bottom) as i32)
    };
    Some(graph.blocks().map(at_call).collect())
}

/// Like [`spare_words`], for the last of the words that the caller has left for the routine's arguments. Code reaches
/// those from the stack pointer before it does in any other way, so pointers into the frame do not matter.
fn unused_home(program: &Program<'_>, graph: &Graph) -> Option<Vec<Option<i32>>> {
    let (abi, stack_pointer) = (program.abi(), program.abi().stack_pointer);
    let (homes, word) = (i64::from(abi.argument_homes), i64::from(abi.word));
    let (mut size, mut touched, mut taken) = (None, Vec::new(), Vec::new());
    for instruction in graph.all_instructions().iter().filter(|it| (it.reads | it.writes).contains(stack_pointer)) {
        let accesses = program.isa.accesses(instruction, program.bytes(instruction));
        let in_frame = accesses.iter().find(|access| access.at.is_some_and(|at| at.base == Some(stack_pointer)));
        let derived = program.effects(instruction).into_iter().find_map(|effect| match effect {
            Effect::Assign(register, Expression::Sum(sum)) if sum == Sum::offset(stack_pointer, sum.offset) => {
                Some((register, sum.offset))
            }
            _ => None,
        });
        match (in_frame, derived) {
            (_, Some((register, step)))
                if register == stack_pointer && *size.get_or_insert(step.abs()) == step.abs() => {}
            _ if instruction.writes.contains(stack_pointer) => return None,
            (Some(access), _) => touched.push(access.at.filter(|at| at.index.is_none())?.offset),
            (None, Some((_, offset))) => taken.push(offset),
            (None, None) => return None,
        }
    }
    // An offset may be meant from either side of the frame. An access may start a little before what it touches.
    let size = size?;
    let is_near = |offset: i64, range: Range<i64>| range.contains(&offset) || range.contains(&(offset - size));
    let is_touched = touched.into_iter().any(|offset| is_near(offset, homes - 2 * word..homes));
    if is_touched || taken.into_iter().any(|offset| is_near(offset, 0..homes)) {
        return None;
    }
    let is_framed = frame::ends_within_frame(program, graph);
    let at_call = |block: BlockId| {
        let last = graph.last(block);
        let is_fit = last.flow.is_routine_call() && is_framed[block.index()] && !last.writes.contains(stack_pointer);
        is_fit.then_some((size + homes - word) as i32)
    };
    Some(graph.blocks().map(at_call).collect())
}

impl Usage<'_> {
    /// Notes what `instruction` touches, and returns the offset of the stack pointer after it. `None` if the frame's
    /// address gets out, or the stack pointer changes in an unknown way.
    fn step(&mut self, instruction: &Instruction, offset: i64) -> Option<i64> {
        let (program, stack_pointer) = (self.program, self.program.abi().stack_pointer);
        if !(instruction.reads | instruction.writes).contains(stack_pointer) {
            return Some(offset);
        }
        if program.isa.reveals_stack_pointer(instruction, program.bytes(instruction)) {
            return None;
        }
        for access in program.isa.accesses(instruction, program.bytes(instruction)) {
            match access.at? {
                Sum { base, .. } if base != Some(stack_pointer) => {}
                Sum { index: None, offset: at, .. } if access.size > 0 => {
                    let bytes = offset + at..offset + at + i64::from(access.size);
                    self.loaded.extend(access.loads.then(|| bytes.clone()));
                    // A call's return address lies below the frame as it is at that call.
                    self.stored.extend((access.stores && !instruction.flow.is_call()).then_some(bytes));
                }
                _ => return None,
            }
        }
        if instruction.flow != eelrs_arch::Flow::Next || !instruction.writes.contains(stack_pointer) {
            return Some(offset);
        }
        program.effects(instruction).into_iter().find_map(|effect| match effect {
            Effect::Assign(register, Expression::Sum(Sum { base, index: None, offset: step, .. })) => {
                (register == stack_pointer && base == Some(stack_pointer)).then(|| offset.checked_add(step))?
            }
            _ => None,
        })
    }
}
