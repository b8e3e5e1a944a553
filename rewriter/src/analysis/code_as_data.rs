//! Routines whose bytes the program copies or patches.
//!
//! A copy would take the jump at the entry along, and a patch would miss the new code. So the address of code is
//! followed a short way from each instruction that takes it, through registers, the frame and direct calls. It is the
//! address of data if memory is read or written through it, or if it goes to `memcpy` or `mprotect`.

use std::ops::Range;

use eelrs_arch::graph::BlockId;
use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, MentionKind, Reg, RegSet, Sum, Traits};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::discovery::survey::Pointer;
use super::flow::slice::{Point, Slicer};
use super::{Callee, Doubt, Origin, Program, RoutineId, Routines, Survey};

/// How many instructions an address is followed through, on all ways together.
const STEPS: usize = 128;
/// How many calls deep it is followed.
const DEPTH: u8 = 2;
/// A mask with none of these bits finds the page of an address.
const WITHIN_PAGE: u64 = 0xfff;
/// The end of a template is taken within this many bytes of code from its start.
const NEAR: u64 = 64;
const LARGEST_TEMPLATE: u64 = 4096;

/// Imports that read or write through an argument, and the places of those arguments.
const ACCESSORS: [(&str, Range<usize>); 11] = [
    ("memcpy", 0..2),
    ("memcpy_chk", 0..2),
    ("memmove", 0..2),
    ("memmove_chk", 0..2),
    ("mempcpy", 0..2),
    ("bcopy", 0..2),
    ("memset", 0..1),
    ("mprotect", 0..1),
    ("write", 1..2),
    ("pwrite", 1..2),
    ("fwrite", 0..1),
];

/// Such routines, each with its doubt.
pub(super) fn doubts(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Vec<(RoutineId, Doubt)> {
    let uses_of = |pointer: &Pointer| {
        let mut uses = Vec::new();
        for from in takers(survey, pointer) {
            if is_instruction(routines, pointer.target)
                && is_used_as_data(program, routines, from)
                && !leads_out_of_code(program, routines, from)
                && is_confirmed(program, routines, from, pointer.target)
            {
                uses.push((pointer.target..end_of_template(survey, routines, pointer.target, from), from));
            }
        }
        uses
    };
    let mut uses: Vec<(Range<Addr>, Addr)> = survey.all_pointers().par_iter().flat_map_iter(uses_of).collect();
    uses.extend(direct_accesses(program, survey, routines));
    uses.extend(whole_sections(program, survey, routines));
    let mut doubts = Vec::new();
    for (bytes, user) in uses {
        doubts.extend(routines.overlapping(bytes).map(|id| (id, Doubt::UsedAsData(user))));
    }
    doubts
}

/// The instructions that compute `pointer`, or that load it from a variable or from the offset table.
fn takers(survey: &Survey, pointer: &Pointer) -> SmallVec<[Addr; 2]> {
    match pointer.origin {
        Origin::Code(from) => SmallVec::from_slice(&[from]),
        Origin::Data(place) => {
            let mentions = survey.mentions_in(place..place + 1).iter();
            mentions.filter(|it| matches!(it.kind, MentionKind::Accessed(_))).map(|it| it.from).collect()
        }
        Origin::Outside => SmallVec::new(),
    }
}

fn is_instruction(routines: &Routines, address: Addr) -> bool {
    routines.holding(address).is_some_and(|id| {
        let body = &routines[id].body;
        body.instruction_at(address).is_some_and(|it| !it.may_be_data()) && !body.guessed.contains(&address)
    })
}

/// Where addresses are built in steps, the survey imagines some. The graph tells whether `origin` computes `target`.
fn is_confirmed(program: &Program<'_>, routines: &Routines, origin: Addr, target: Addr) -> bool {
    if !program.abi().builds_addresses() {
        return true;
    }
    let Some((routine, point)) = locate(routines, origin) else { return false };
    let slicer = Slicer::new(program, &routines[routine].body.graph);
    let computes_it = |effect: &Effect| match *effect {
        Effect::Assign(_, value) => slicer.evaluate(value, point) == Some(target.0 as i64),
        _ => false,
    };
    slicer.trusting_frame(|| program.effects(slicer.instruction(point)).iter().any(computes_it))
}

/// Whether the address that `origin` takes is only the way to something else, as in the large code model:
///
/// ```text
/// 1:  lea    1b(%rip), %r15
///     movabs $_GLOBAL_OFFSET_TABLE_-1b, %r11
///     add    %r11, %r15
/// ```
fn leads_out_of_code(program: &Program<'_>, routines: &Routines, origin: Addr) -> bool {
    const WINDOW: usize = 16;
    let Some(routine) = routines.holding(origin) else { return false };
    // Not by slicing: where jumps may land anywhere, each instruction is a block of its own.
    let all = routines[routine].body.graph.all_instructions();
    let Ok(taker) = all.binary_search_by_key(&origin, |instruction| instruction.address) else { return false };
    let holder = assigned(program, &all[taker]);
    let Some(user) = (taker + 1..all.len()).take(WINDOW).find(|&index| all[index].reads.overlaps(holder)) else {
        return false;
    };
    let sum_in = |instruction: &Instruction, value_of: &dyn Fn(Reg) -> Option<i64>| {
        program.effects(instruction).iter().find_map(|effect| match *effect {
            Effect::Assign(_, sum @ Expression::Sum(_)) => program.evaluate(sum, value_of),
            _ => None,
        })
    };
    let constant_in = |register: Reg| {
        let setter = all[..user].iter().rev().take(2 * WINDOW).find(|it| it.writes.contains(register))?;
        sum_in(setter, &|_| None)
    };
    sum_in(&all[user], &constant_in).is_some_and(|value| program.code_around(Addr(value as u64)).is_none())
}

fn locate(routines: &Routines, address: Addr) -> Option<(RoutineId, Point)> {
    let routine = routines.holding(address)?;
    let graph = &routines[routine].body.graph;
    let block = graph.block_holding(address)?;
    let index = graph.instructions(block).binary_search_by_key(&address, |it| it.address).ok()?;
    Some((routine, Point { block, index }))
}

/// Stores to an instruction by its address, and loads of the first bytes of a routine.
fn direct_accesses(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Vec<(Range<Addr>, Addr)> {
    let mut accesses = Vec::new();
    let mut starts: Vec<Addr> = survey.read_code.iter().map(|bytes| bytes.start).collect();
    starts.dedup();
    for start in starts {
        let Some(id) = routines.holding(start) else { continue };
        let routine = &routines[id];
        let graph = &routine.body.graph;
        let is_in_instruction = graph.block_holding(start).is_some();
        for mention in survey.mentions_in(start..start + 1) {
            let stores = || program.decode(mention.from).is_some_and(|it| it.traits.contains(Traits::STORES));
            if matches!(mention.kind, MentionKind::Accessed(_))
                && is_instruction(routines, mention.from)
                && (start == routine.fragments[0].start || is_in_instruction && stores() && program.may_write_code())
            {
                accesses.push((start..start + 1, mention.from));
            }
        }
    }
    accesses
}

/// The sections of code of which one routine takes both `__start_NAME` and `__stop_NAME`.
fn whole_sections(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Vec<(Range<Addr>, Addr)> {
    let image = &program.image;
    let common = [".init", ".text", ".fini"].map(|name| image.section(name));
    let mut sections = Vec::new();
    for code in image.code().iter().filter(|code| !code.is_linkage && !common.contains(&Some(code.range.clone()))) {
        let users = |at: Addr| survey.mentions_in(at..at + 1).iter().map(|mention| mention.from);
        let of_end: Vec<RoutineId> = users(code.range.end).filter_map(|user| routines.holding(user)).collect();
        let takes_both = |&user: &Addr| routines.holding(user).is_some_and(|id| of_end.contains(&id));
        let user = users(code.range.start).find(takes_both).filter(|_| image.has_section_headers());
        sections.extend(user.map(|user| (code.range.clone(), user)));
    }
    sections
}

/// The end of the bytes from `start` that the code at `user` means: the next address of code that is taken beside it.
fn end_of_template(survey: &Survey, routines: &Routines, start: Addr, user: Addr) -> Addr {
    let is_beside = |pointer: &&Pointer| match pointer.origin {
        Origin::Code(from) => from.0.abs_diff(user.0) <= NEAR && routines.holding(from) == routines.holding(user),
        _ => false,
    };
    // Where calls go through registers, they take addresses too.
    let is_called =
        |target| routines.holding(user).is_some_and(|id| routines.callees(id).any(|it| it == Callee::Routine(target)));
    let mut ends = survey.pointers_into(start + 1..start + LARGEST_TEMPLATE).iter().filter(is_beside);
    let end = ends.find(|end| !is_called(end.target));
    end.map_or(start + 1, |end| end.target)
}

/// Where an address is kept at one place.
#[derive(Clone)]
struct Trail {
    routine: RoutineId,
    block: BlockId,
    index: usize,
    depth: u8,
    registers: RegSet,
    /// Words of memory, by the way that the code addresses them.
    spills: SmallVec<[Sum; 2]>,
}

/// Whether the address that the instruction at `origin` takes is that of data.
fn is_used_as_data(program: &Program<'_>, routines: &Routines, origin: Addr) -> bool {
    let Some((routine, Point { block, index })) = locate(routines, origin) else { return false };
    let first = &routines[routine].body.graph.instructions(block)[index];
    let mut trail =
        Trail { routine, block, index: index + 1, depth: 0, registers: RegSet::NONE, spills: SmallVec::new() };
    trail.registers = assigned(program, first);
    // The address may go straight into the frame, as an immediate.
    if trail.registers.is_empty() && first.flow == Flow::Next {
        let places = program.isa.accesses(first, program.bytes(first)).into_iter().filter_map(|access| access.at);
        trail.spills.extend(places.filter(|at| at.base.is_some()));
    }

    let (mut pending, mut steps) = (vec![trail], 0);
    'trails: while let Some(mut trail) = pending.pop() {
        let graph = &routines[trail.routine].body.graph;
        for instruction in &graph.instructions(trail.block)[trail.index..] {
            steps += 1;
            if steps > STEPS {
                return false;
            }
            if trail.is_empty() {
                continue 'trails;
            }
            if trail.step(program, instruction) {
                return true;
            }
        }
        if trail.leave_block(program, routines, &mut pending) {
            return true;
        }
    }
    false
}

/// The register that `instruction`, or its delay slot, last gives a value.
fn assigned(program: &Program<'_>, instruction: &Instruction) -> RegSet {
    let last = program.effects(instruction).into_iter().rev().find_map(|effect| match effect {
        Effect::Assign(register, _) => Some(register),
        _ => None,
    });
    last.into_iter().collect::<RegSet>() - program.abi().registers.stack_pointer
}

impl Trail {
    fn is_empty(&self) -> bool {
        self.registers.is_empty() && self.spills.is_empty()
    }

    fn holds(&self, register: Option<Reg>) -> bool {
        register.is_some_and(|register| self.registers.contains(register))
    }

    /// Follows `instruction`, and returns whether it uses the address as that of data.
    fn step(&mut self, program: &Program<'_>, instruction: &Instruction) -> bool {
        let reads_it = instruction.reads.overlaps(self.registers);
        let uses_memory = instruction.traits.intersects(Traits::LOADS | Traits::STORES);
        let mut holders = RegSet::NONE;
        if uses_memory && (reads_it || !self.spills.is_empty()) {
            for access in program.isa.accesses(instruction, program.bytes(instruction)) {
                let Some(at) = access.at else { continue };
                // Checks of a callee's type read the bytes before it.
                if at.offset >= 0 && (self.holds(at.base) || at.scale == 1 && self.holds(at.index)) {
                    return true;
                }
                if access.stores {
                    let bytes = at.offset..at.offset.saturating_add(access.size.into());
                    self.spills.retain(|spill| spill.base != at.base || !bytes.contains(&spill.offset));
                    let is_whole = access.size == u16::from(program.image.word) && instruction.flow == Flow::Next;
                    self.spills.extend((reads_it && is_whole).then_some(at));
                } else if self.spills.contains(&at) {
                    holders = assigned(program, instruction);
                }
            }
        }
        if !uses_memory && !self.spills.is_empty() {
            // Once its address is taken, a callee may put anything in a variable.
            for effect in program.effects(instruction) {
                if let Effect::Assign(_, Expression::Sum(variable)) = effect {
                    self.spills.retain(|spill| *spill != variable);
                }
            }
        }
        if reads_it {
            for effect in program.effects(instruction) {
                match effect {
                    Effect::Assign(register, Expression::Sum(sum))
                        if self.holds(sum.base) || sum.scale == 1 && self.holds(sum.index) =>
                    {
                        holders |= register;
                    }
                    Effect::Assign(register, Expression::And(_, mask)) if mask & WITHIN_PAGE == 0 => {
                        holders |= register
                    }
                    _ => {}
                }
            }
            // The bits of a pointer to a member function tell whether it is an address at all.
            let is_test = !uses_memory && instruction.flow == Flow::Next && holders.is_empty();
            if is_test && !instruction.writes.overlaps(self.registers) && instruction.reads.iter().count() == 1 {
                self.registers = RegSet::NONE;
                self.spills.clear();
            }
        }
        let kept = match instruction.traits.intersects(Traits::RENAMES) {
            true => self.renamed(program, instruction),
            false => self.registers - instruction.writes,
        };
        self.registers = kept | holders;
        let is_call = instruction.flow.is_call();
        self.spills.retain(|spill| is_call || spill.base.is_none_or(|base| !instruction.writes.contains(base)));
        false
    }

    /// The arguments that hold the address once `instruction` has turned the register window.
    fn renamed(&self, program: &Program<'_>, instruction: &Instruction) -> RegSet {
        let (abi, mut renamed) = (program.abi(), RegSet::NONE);
        for (&outer, inner) in abi.convention.integer_arguments.iter().zip(abi.window_arguments().iter()) {
            let (old, new) =
                if instruction.traits.contains(Traits::OPENS_WINDOW) { (outer, inner) } else { (inner, outer) };
            if self.registers.contains(old) && !instruction.kills.contains(new) {
                renamed |= new;
            }
        }
        renamed
    }

    /// Adds the trails that go on from the end of the block, and returns whether its callee uses the address as data.
    fn leave_block(mut self, program: &Program<'_>, routines: &Routines, pending: &mut Vec<Self>) -> bool {
        let (abi, body) = (program.abi(), &routines[self.routine].body);
        let (graph, last) = (&body.graph, body.graph.last(self.block));
        if self.is_empty() || last.flow == Flow::IndirectJump && graph.edges_from(self.block).len() > 1 {
            return false;
        }
        let passes = |places: Range<usize>| {
            abi.convention.integer_arguments[places].iter().any(|&it| self.registers.contains(it))
        };
        let callee = match last.flow.is_routine_call() {
            true => Some(body.callee(self.block)),
            false => graph.edges_from(self.block).find_map(|edge| body.tail_callee(program, edge)),
        };
        if let Some(callee) = callee.filter(|_| passes(0..abi.convention.integer_arguments.len())) {
            let name = match callee {
                Callee::Routine(address) => program.names_at(address).next(),
                _ => body.import_name(program, self.block),
            };
            let accessor = ACCESSORS.iter().find(|it| Some(it.0) == name.map(|name| name.trim_start_matches('_')));
            // In a static program, only the routines for strings and numbers have linkage stubs.
            let is_nameless_stub =
                name.is_none() && matches!(last.flow, Flow::Call(stub) | Flow::Jump(stub) if !program.is_text(stub));
            if accessor.is_some_and(|(_, places)| passes(places.clone())) || is_nameless_stub && passes(0..2) {
                return true;
            }
            if let Callee::Routine(address) = callee
                && let Some((routine, block)) = routines.entry(address).filter(|_| self.depth < DEPTH)
            {
                let registers = abi.convention.integer_arguments.iter().copied().collect::<RegSet>() & self.registers;
                pending.push(Self {
                    routine,
                    block,
                    index: 0,
                    depth: self.depth + 1,
                    registers,
                    spills: SmallVec::new(),
                });
            }
        }
        if last.flow.is_call() {
            self.registers &= abi.convention.preserved;
            self.spills.retain(|spill| {
                spill.base.is_some_and(|base| (abi.convention.preserved | abi.registers.stack_pointer).contains(base))
            });
        }
        // Only forwards, so that no loop takes up all the steps.
        for block in graph.successors(self.block).filter(|&next| next > self.block) {
            pending.push(Self { block, index: 0, ..self.clone() });
        }
        false
    }
}
