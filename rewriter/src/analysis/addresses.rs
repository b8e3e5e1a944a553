//! Code that would notice running at another address, though each of its instructions could move.

use eelrs_arch::graph::{Destination, Entrances};
use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, RegSet, Sum, Traits};
use rayon::prelude::*;

use super::RoutineMap;
use super::discovery::plausible;
use super::discovery::survey::{Origin, Pointer};
use super::runtimes::Reserved;
use super::{
    Dispatch, Doubt, Found, Program, RoutineFrames, RoutineId, Routines, Survey, code_as_data, site_tables, thickets,
};

/// The size and the alignment of the kernel's `struct rseq_cs`.
const DESCRIPTOR_SIZE: u64 = 32;
/// No restartable sequence comes near this many bytes.
const LONGEST_SEQUENCE: u64 = 1 << 16;
/// Programs step back from a return address by up to this much in order to name the call.
const LONGEST_CALL: i64 = 8;

/// Gives such routines their doubt.
pub(super) fn doubt_all(program: &Program<'_>, survey: &Survey, reserved: &Reserved, routines: &mut Routines) {
    let thunks = routines.par_map(|id| return_address_holders(program, &routines[id]));
    let doubt = |id: RoutineId| {
        let routine = &routines[id];
        let doubt = (reserved.doubt(program, routine))
            .or_else(|| call_for_address(program, routines, routine, &thunks).map(Doubt::AddressFromCall))
            .or_else(|| has_compared_address(program, survey, routine).then_some(Doubt::AddressCompared));
        Some((id, doubt?))
    };
    let mut doubts: Vec<_> = routines.par_ids().filter_map(doubt).collect();
    for (start, abort) in
        survey.all_pointers().iter().filter_map(|pointer| restartable_sequence(program, routines, pointer))
    {
        let holders = [start, abort].into_iter().filter_map(|address| routines.holding(address));
        doubts.extend(holders.map(|id| (id, Doubt::Restartable(start))));
    }
    doubts.extend(thickets::doubts(program, routines));
    doubts.extend(ladders(routines));
    doubts.extend(checked_callers(program, survey, routines));
    doubts.extend(site_tables::doubts(program, survey, routines));
    doubts.extend(code_as_data::doubts(program, survey, routines));
    for (id, doubt) in doubts {
        // The doubts that a routine already has tell more about how far its graph can be trusted.
        // But one of these explains the code that only a pointer leads to.
        let known = &mut routines[id].body.doubt;
        if matches!(known, None | Some(Doubt::MayRunUncounted(_))) {
            *known = Some(doubt);
        }
    }
}

/// The routines that another may jump into at any instruction. Only their original code can be entered like that.
fn ladders(routines: &Routines) -> Vec<(RoutineId, Doubt)> {
    let mut ladders = Vec::new();
    for jumper in routines.ids() {
        for &base in &routines[jumper].body.foreign_bases {
            if let Some(ladder) = routines.holding(base)
                && routines[ladder].body.instruction_at(base).is_some()
            {
                ladders.push((ladder, Doubt::MayRunUncounted(base)));
            }
        }
    }
    ladders
}

/// The callers of routines that have both the end of the text and their return address in hand:
///
/// ```text
/// mov 8(%rbp), %rbx
/// lea etext(%rip), %rax
/// cmp %rax, %rbx
/// ```
fn checked_callers(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Vec<(RoutineId, Doubt)> {
    let mentions = program.text_end().map_or(&[][..], |end| survey.mentions_in(end..end + 1));
    let mut checkers: Vec<RoutineId> = mentions.iter().filter_map(|mention| routines.holding(mention.from)).collect();
    checkers.sort_unstable();
    checkers.dedup();
    let mut doubts = Vec::new();
    for id in checkers.into_iter().filter(|&id| reads_return_address(program, &routines[id])) {
        let doubt = Doubt::CalleeChecksCaller(routines[id].fragments[0].start);
        doubts.extend(routines.callers(id).iter().map(|&caller| (caller, doubt.clone())));
    }
    doubts
}

/// Whether `routine` takes its return address for another purpose than to save it or to return.
fn reads_return_address(program: &Program<'_>, routine: &Found) -> bool {
    let frames = RoutineFrames::of(program, routine);
    let reads = |instruction: &Instruction| {
        if let Some((link, _)) = program.isa.return_link() {
            return instruction.reads.contains(link)
                && !instruction.traits.intersects(Traits::STORES | Traits::RENAMES);
        }
        let Some((base, end)) = frames.end_at(instruction.address, program.abi()) else { return false };
        let slot = (Some(base), None, end - i64::from(program.image.word));
        let accesses = program.isa.accesses(instruction, program.bytes(instruction));
        accesses.iter().any(|access| access.loads && access.at.is_some_and(|at| (at.base, at.index, at.offset) == slot))
    };
    routine.body.graph.all_instructions().iter().filter(|it| it.flow == Flow::Next).any(reads)
}

/// The start and the abort handler of the sequence, if `pointer` is the `start_ip` of a `struct rseq_cs`.
///
/// The kernel restarts such a sequence if a thread is interrupted between these addresses. Sections need not tell
/// where the descriptors are, so they are known by their form.
fn restartable_sequence(program: &Program<'_>, routines: &Routines, pointer: &Pointer) -> Option<(Addr, Addr)> {
    let (image, start) = (&program.image, pointer.target);
    let Origin::Data(place) = pointer.origin else { return None };
    // Each field has 64 bits.
    let padding = if image.big_endian { 8 - i64::from(image.word) } else { 0 };
    let descriptor = Some(place.offset(-8 - padding)).filter(|it| it.0.is_multiple_of(DESCRIPTOR_SIZE))?;
    let (version, flags, length) =
        (image.read(descriptor, 4)?, image.read(descriptor + 4, 4)?, image.read(descriptor + 16, 8)?);
    let abort = image.pointer_at(place + 16).filter(|&abort| program.is_text(abort))?;
    let is_sound = version == 0 && flags < 8 && (1..LONGEST_SEQUENCE).contains(&length) && abort - start >= length;
    // A table of functions and numbers can look the same, but has pointers to where routines start.
    let is_inner = routines.holding(start).is_some_and(|id| routines[id].fragments[0].start != start);
    (is_sound && is_inner && image.pointer_at(descriptor + 16).is_none_or(|it| !program.is_text(it)))
        .then_some((start, abort))
}

/// The registers in which `routine` returns its own return address, if that is all it does.
fn return_address_holders(program: &Program<'_>, routine: &Found) -> RegSet {
    let graph = &routine.body.graph;
    if graph.len() != 1 || graph.edges().any(|edge| graph[edge].to != Destination::Return) {
        return RegSet::NONE;
    }
    let abi = program.abi();
    let frameless = graph
        .all_instructions()
        .iter()
        .take_while(|it| it.flow != Flow::Next || !it.writes.contains(abi.registers.stack_pointer));
    let follow = |holders: RegSet, it: &Instruction| match it.traits.contains(Traits::READS_RETURN_ADDRESS)
        || it.reads.overlaps(holders)
    {
        true => holders | (it.writes & abi.registers.scratch),
        false => holders - it.kills,
    };
    frameless.fold(RegSet::NONE, follow)
}

/// A call in `routine` of such a thunk, whose result then leads to data or to code.
fn call_for_address(
    program: &Program<'_>,
    routines: &Routines,
    routine: &Found,
    thunks: &RoutineMap<RegSet>,
) -> Option<Addr> {
    let is_addressing = |instruction: &Instruction, holders: RegSet| {
        let holds = |register: Option<_>| register.is_some_and(|register| holders.contains(register));
        let is_offset = |effect: &Effect| match *effect {
            Effect::Assign(_, Expression::Sum(Sum { base, index, offset, .. })) => {
                (holds(base) || holds(index)) && (index.is_some() || !(-LONGEST_CALL..=0).contains(&offset))
            }
            Effect::Transfer(_) => true,
            _ => false,
        };
        plausible::goes_through(program, instruction, holders) || program.effects(instruction).iter().any(is_offset)
    };
    routine.body.calls().find_map(|(block, callee)| {
        let (call, holders) = (routine.body.graph.last(block), thunks[routines.called(callee)?]);
        plausible::is_soon_used(program, call.end(), holders, is_addressing).then_some(call.address)
    })
}

/// Whether `routine` is a piece of assembly whose labels other code knows, and compares an address with.
///
/// Signal handlers do that with the interrupted address: to cancel a system call, or to go on after a load has faulted.
fn has_compared_address(program: &Program<'_>, survey: &Survey, routine: &Found) -> bool {
    let (body, graph) = (&routine.body, &routine.body.graph);
    let is_leaf = || !graph.all_instructions().iter().any(|it| it.flow.is_routine_call());
    if body.dispatch != Dispatch::None || graph.entered_by(Entrances::LABEL).next().is_none() || !is_leaf() {
        return false;
    }
    let taken_elsewhere = |pointer: &Pointer| match pointer.origin {
        Origin::Code(origin) if !routine.fragments.iter().any(|it| it.contains(&origin)) => program.decode(origin),
        _ => None,
    };
    let compares = |it: &Instruction, _| {
        matches!(it.flow, Flow::Branch(_))
            || !it.writes.is_empty()
                && !it.writes.overlaps(program.abi().registers.scratch | program.abi().registers.stack_pointer)
    };
    let is_compared = |first: Instruction| {
        compares(&first, RegSet::NONE)
            || plausible::is_soon_used(program, first.end(), first.writes & program.abi().registers.scratch, compares)
    };
    let pointers = || routine.fragments.iter().flat_map(|fragment| survey.pointers_into(fragment.clone()));
    let frames = RoutineFrames::of(program, routine);
    let is_label =
        |it: &&Pointer| body.labels.binary_search(&it.target).is_ok() && frames.has_frame_at(it.target) != Some(true);
    pointers().filter(is_label).any(|label| taken_elsewhere(label).is_some())
        && pointers().filter_map(taken_elsewhere).any(is_compared)
}
