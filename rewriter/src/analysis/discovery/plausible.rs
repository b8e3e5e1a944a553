//! Telling code from data where only a pointer leads to some bytes. Patching data would break the program, so the
//! answers lean towards data.

use std::ops::Range;

use eelrs_arch::{Access, Addr, DelaySlot, Effect, Expression, Flow, Instruction, RegSet, Sum, Traits};
use rustc_hash::FxHashSet;

use super::survey::{Origin, Pointer};
use crate::analysis::{Callee, Program};
use crate::ranges;

/// Enough instructions to be sure: random bytes fail within a few dozen.
const CONVINCING: usize = 200;
/// How far after an address is computed its use as a pointer to data is looked for.
const USE_DISTANCE: usize = 24;

/// What is already known about a byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Known {
    Nothing,
    /// An instruction of the same routine starts here.
    Instruction,
    /// It is inside such an instruction.
    Inside,
}

/// What speaks for some bytes being code.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evidence {
    pub(crate) instructions: usize,
    /// They lead into known code.
    pub(crate) rejoins: bool,
    /// They call or jump to a known routine.
    pub(crate) calls: bool,
    /// They return with a delay slot, which takes one exact word.
    pub(crate) returns: bool,
    /// They get to a return or an indirect jump.
    pub(crate) ends: bool,
}

/// Follows the flow from `start` within the sorted `bounds`. `None` if it meets anything that a compiler would not
/// write.
pub(crate) fn as_code(
    program: &Program<'_>,
    start: Addr,
    bounds: &[Range<Addr>],
    known: impl Fn(Addr) -> Known,
    is_routine: impl Fn(Addr) -> bool,
) -> Option<Evidence> {
    let (mut evidence, mut seen, mut pending) = (Evidence::default(), FxHashSet::default(), vec![start]);
    let is_inside = |address: Addr| ranges::contain(bounds, address);
    let is_callable = |target| is_routine(target) || matches!(program.callee_at(target), Callee::Import(_));
    while let Some(address) = pending.pop().filter(|_| evidence.instructions < CONVINCING) {
        match known(address) {
            Known::Instruction => evidence.rejoins = true,
            Known::Inside => return None,
            Known::Nothing if !is_inside(address) => {
                program.code_around(address)?;
                evidence.calls |= is_callable(address);
            }
            Known::Nothing if seen.insert(address) => {
                let instruction = program.decode(address)?;
                let overlaps = (1..instruction.size).any(|offset| known(address + offset.into()) != Known::Nothing);
                let overhangs = !is_inside(instruction.end().offset(-1)) && instruction.slot == DelaySlot::None;
                let is_filler = instruction.traits.contains(Traits::PADDING) && instruction.flow != Flow::Next;
                if overlaps
                    || overhangs
                    || instruction.traits.contains(Traits::UNUSUAL)
                    || is_filler && address == start
                {
                    return None;
                }
                evidence.instructions += usize::from(!instruction.traits.contains(Traits::PADDING));
                evidence.returns |= instruction.flow == Flow::Return && instruction.slot != DelaySlot::None;
                evidence.ends |= matches!(instruction.flow, Flow::Return | Flow::IndirectJump);
                let mut goes_on = !is_filler;
                match instruction.flow {
                    Flow::Branch(target) => pending.push(target),
                    Flow::Jump(target) => (goes_on, _) = (false, pending.push(target)),
                    Flow::Call(target) => {
                        program.code_around(target)?;
                        evidence.calls |= is_callable(target);
                        goes_on = !matches!(program.callee_at(target), Callee::Import(import) if !import.may_return());
                    }
                    Flow::Return | Flow::IndirectJump | Flow::Trap => goes_on = false,
                    Flow::Next | Flow::IndirectCall | Flow::SystemCall => {}
                }
                // Only a call that never returns can be the last of a routine.
                if goes_on && (is_inside(instruction.end()) || !instruction.flow.is_routine_call()) {
                    pending.push(instruction.end());
                }
            }
            Known::Nothing => {}
        }
    }
    Some(evidence)
}

/// Whether the instruction that computes `pointer` is soon followed by a read or write through it.
pub(crate) fn is_dereferenced(program: &Program<'_>, pointer: &Pointer) -> bool {
    let Origin::Code(origin) = pointer.origin else { return false };
    let Some(first) = program.decode(origin) else { return false };
    let holders = first.writes & program.abi().registers.scratch;
    is_soon_used(program, first.end(), holders, |instruction, holders| goes_through(program, instruction, holders))
}

/// Whether the instruction that computes `pointer` stores it, or is soon followed by a store of it or a jump there. So
/// `__builtin_setjmp` and a `goto` out of a nested function treat their labels.
pub(crate) fn is_kept_for_jump(program: &Program<'_>, pointer: &Pointer) -> bool {
    let Origin::Code(origin) = pointer.origin else { return false };
    let Some(first) = program.decode(origin) else { return false };
    let is_use = |it: &Instruction, _| it.flow == Flow::IndirectJump || it.traits.contains(Traits::STORES);
    is_use(&first, RegSet::NONE)
        || is_soon_used(program, first.end(), first.writes & program.abi().registers.scratch, is_use)
}

pub(crate) fn stores_stack_pointer(program: &Program<'_>, instruction: &Instruction) -> bool {
    let stack_pointer = program.abi().registers.stack_pointer;
    let is_elsewhere = |access: &Access| access.at.is_some_and(|at| at.base != Some(stack_pointer));
    instruction.traits.contains(Traits::STORES)
        && instruction.reads.contains(stack_pointer)
        && program.isa.accesses(instruction, program.bytes(instruction)).iter().any(is_elsewhere)
}

/// Whether the code at `origin` goes on to store the stack pointer, as `__builtin_setjmp` does beside its label.
pub(crate) fn builds_landing(program: &Program<'_>, origin: Addr) -> bool {
    let following = std::iter::successors(program.decode(origin), |last| program.decode(last.end()));
    let mut straight = following.take(USE_DISTANCE).take_while(|it| it.flow == Flow::Next);
    program.abi().builds_addresses() && straight.any(|it| stores_stack_pointer(program, &it))
}

/// Whether `instruction` reads or writes memory by way of one of these registers.
pub(crate) fn goes_through(program: &Program<'_>, instruction: &Instruction, holders: RegSet) -> bool {
    let addresses = program.isa.accesses(instruction, program.bytes(instruction));
    let mut registers = addresses.iter().filter_map(|access| access.at).flat_map(|at| [at.base, at.index]);
    registers.any(|register| register.is_some_and(|register| holders.contains(register)))
}

/// Whether an instruction soon after `address` reads what `holders` hold there, or something made of it, and `is_use`.
pub(crate) fn is_soon_used(
    program: &Program<'_>,
    mut address: Addr,
    mut holders: RegSet,
    is_use: impl Fn(&Instruction, RegSet) -> bool,
) -> bool {
    for _ in 0..USE_DISTANCE {
        let Some(instruction) = (!holders.is_empty()).then(|| program.decode(address)).flatten() else { break };
        if instruction.reads.overlaps(holders) {
            if is_use(&instruction, holders) {
                return true;
            }
            holders |= instruction.writes & program.abi().registers.scratch;
        } else {
            holders -= instruction.kills;
        }
        address = match instruction.flow {
            Flow::Jump(target) => target,
            Flow::Next | Flow::Branch(_) => instruction.end(),
            _ => break,
        };
    }
    false
}

/// Whether the code at `start` soon reads a register in which no call passes anything, and so is probably a label.
pub(crate) fn continues_a_routine(program: &Program<'_>, start: Addr) -> bool {
    let abi = program.abi();
    let mut unset = abi.registers.scratch - abi.convention.arguments - abi.convention.rare_arguments;
    let goes_on = |it: &&Instruction| matches!(it.flow, Flow::Next | Flow::Branch(_));
    let run = std::iter::successors(program.decode(start), |last| program.decode(Some(last).filter(goes_on)?.end()));
    let mut run = run.take(USE_DISTANCE).take_while(|it| !it.traits.intersects(Traits::RENAMES));
    program.abi().convention.has_unmarked_routines
        && run.any(|instruction| {
            let reads = instruction.reads.overlaps(unset);
            unset -= instruction.kills;
            reads
        })
}

/// Whether the code before `start` goes on there, as the last of a routine would not. Only words of one size can be read
/// backwards.
pub(crate) fn is_run_into(program: &Program<'_>, start: Addr) -> bool {
    let size = i64::from(program.abi().slot_size());
    let [before_last, last] = [2, 1].map(|words| program.decode(start.offset(-words * size)));
    let goes_on = |it: Instruction| {
        (it.flow.is_call() || matches!(it.flow, Flow::Next | Flow::Branch(_))) && !it.traits.contains(Traits::PADDING)
    };
    size > 0
        && last.is_some_and(|last| last.slot != DelaySlot::None || goes_on(last) && before_last.is_some_and(goes_on))
}

/// Whether the code at `origin` runs straight into a jump through the register that it sets, as no tail call would.
pub(crate) fn builds_label(program: &Program<'_>, origin: Addr) -> bool {
    if !program.abi().convention.has_unmarked_routines {
        return false;
    }
    let Some(first) = program.decode(origin).filter(|first| first.flow == Flow::Next) else { return false };
    let following = std::iter::successors(program.decode(first.end()), |last| program.decode(last.end()));
    let user =
        following.take(USE_DISTANCE).find(|it| it.flow != Flow::Next || (it.reads | it.writes).overlaps(first.writes));
    // The jump's slot may only be storing the address.
    let is_target = |effect: &Effect| matches!(effect, Effect::Transfer(Expression::Sum(Sum { base: Some(base), .. })) if first.writes.contains(*base));
    user.is_some_and(|user| user.flow == Flow::IndirectJump && program.effects(&user).iter().any(is_target))
}
