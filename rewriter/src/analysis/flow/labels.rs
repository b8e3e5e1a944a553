//! Places inside a routine that indirect jumps may reach.

use std::cell::OnceCell;
use std::ops::Range;

use eelrs_arch::graph::{Destination, Graph};
use eelrs_arch::{Addr, DelaySlot, Effect, Expression, Traits};
use rustc_hash::FxHashSet;

use super::slice::{Point, Slicer};
use super::walk::Facts;
use super::{Outline, Surroundings};
use crate::analysis::discovery::plausible::{self, Evidence, Known};
use crate::analysis::discovery::survey::{Origin, Pointer};
use crate::analysis::discovery::tracker::completes_address;
use crate::analysis::frame;
use crate::elf::Kind;
use crate::ranges;

/// What the pointers into a routine turn out to be.
#[derive(Default)]
pub(super) struct Labels {
    /// Code whose address is taken.
    pub(super) code: Vec<Addr>,
    /// Those of them whose address the routine's own code computes.
    own: Vec<Addr>,
    /// Some pointer leads to bytes that were left as data, but could be code.
    pub(super) has_unexplained: bool,
    /// Such bytes that do read as code, to its end.
    pub(super) likely_code: Option<Addr>,
}

/// Which bytes of a routine have been decoded.
pub(super) struct Coverage<'a, S> {
    pub(super) around: &'a S,
    pub(super) outline: &'a Outline,
    pub(super) graph: &'a Graph,
    instructions: Vec<Range<Addr>>,
    /// The bytes of its jump tables, sorted.
    tables: Vec<Range<Addr>>,
    pub(super) dead: OnceCell<Option<FxHashSet<Addr>>>,
}

impl<'a, S: Surroundings> Coverage<'a, S> {
    pub(super) fn new(around: &'a S, outline: &'a Outline, graph: &'a Graph, facts: &Facts) -> Self {
        let mut instructions: Vec<_> = graph.all_instructions().iter().map(|i| i.address..i.end()).collect();
        instructions.sort_by_key(|range| range.start);
        let mut tables: Vec<Range<Addr>> = facts.switches.values().map(|switch| switch.bytes()).collect();
        tables.sort_by_key(|table| (table.start, table.end));
        Self { around, outline, graph, instructions, tables, dead: OnceCell::new() }
    }

    pub(super) fn in_table(&self, address: Addr) -> bool {
        ranges::contain(&self.tables, address)
    }

    pub(super) fn is_padding(&self, address: Addr) -> bool {
        self.around.program().decode(address).is_some_and(|instruction| instruction.traits.contains(Traits::PADDING))
    }

    pub(super) fn known(&self, address: Addr) -> Known {
        match ranges::around(&self.instructions, address) {
            Some(range) if range.start == address => Known::Instruction,
            Some(_) => Known::Inside,
            None => Known::Nothing,
        }
    }

    pub(super) fn as_code(&self, start: Addr) -> Option<Evidence> {
        let (known, is_routine) = (|address| self.known(address), |address| self.around.starts_region(address));
        plausible::as_code(self.around.program(), start, &self.outline.fragments, known, is_routine)
    }

    /// Whether the bytes at `start`, for which no pointer speaks, read as code and lead only to code.
    fn starts_code(&self, start: Addr) -> bool {
        let (program, survey) = (self.around.program(), self.around.survey());
        let known = |address| match self.outline.contains(address) || !program.is_text(address) {
            true => self.known(address),
            false if survey.is_boundary(address) => Known::Nothing,
            false => Known::Inside,
        };
        let is_routine = |address| self.around.starts_region(address);
        plausible::as_code(program, start, &self.outline.fragments, known, is_routine).is_some()
    }

    /// The fragments, those of unknown size only as far as code has been found in them.
    pub(super) fn extents(&self) -> impl Iterator<Item = Range<Addr>> {
        self.outline.fragments.iter().map(|fragment| {
            let before = &self.instructions[..self.instructions.partition_point(|range| range.start < fragment.end)];
            let found = before.last().map_or(fragment.start, |last| last.end.max(fragment.start));
            fragment.start..if self.outline.has_size { fragment.end } else { found.min(fragment.end) }
        })
    }

    /// Sorts the pointers into the routine. Undecoded bytes are taken for code more readily if it `dispatches`,
    /// and looked for further if it `computes` the targets.
    pub(super) fn labels(&self, slicer: &Slicer<'_>, dispatches: bool, computes: bool) -> Labels {
        let (program, survey) = (self.around.program(), self.around.survey());
        let is_explained = |pointer: &&Pointer| match pointer.origin {
            Origin::Data(place) => self.in_table(place),
            Origin::Code(_) | Origin::Outside => self.in_table(pointer.target),
        };
        let mut labels = Labels::default();
        let mut all: Vec<Pointer> = self.extents().flat_map(|extent| survey.pointers_into(extent)).copied().collect();
        let awaits_jump = program.abi().builds_addresses() && keeps_stack_pointer(slicer);
        if program.abi().builds_addresses() && dispatches || awaits_jump {
            all.extend(self.own_pointers(slicer));
        }
        if !self.outline.has_size && (computes || awaits_jump) {
            let just_after = self.extents().flat_map(|extent| survey.pointers_to(extent.end));
            all.extend(just_after.filter(|pointer| self.is_own(pointer) && self.outline.contains(pointer.target)));
        }
        all.sort_unstable();
        for pointers in all.chunk_by(|a, b| a.target == b.target) {
            let target = pointers[0].target;
            let pointers = || pointers.iter().filter(|pointer| !is_explained(pointer));
            if target == self.outline.entries[0] || pointers().next().is_none() {
                continue;
            }
            let is_code = match self.known(target) {
                Known::Instruction if program.decode(target).is_some_and(|it| it.may_be_data()) => continue,
                Known::Instruction => true,
                Known::Inside => continue,
                Known::Nothing if pointers().any(|pointer| plausible::is_dereferenced(program, pointer)) => continue,
                Known::Nothing => self.as_code(target).is_some_and(|found| {
                    let is_for_jump = || found.ends && pointers().any(|it| plausible::is_kept_for_jump(program, it));
                    let is_code = dispatches || found.rejoins || found.calls || found.returns || is_for_jump();
                    if !is_code && found.ends && !self.is_dead(target) {
                        labels.likely_code.get_or_insert(target);
                    }
                    is_code
                }),
            };
            labels.has_unexplained |= !is_code;
            if is_code {
                labels.code.push(target);
                if pointers().any(|pointer| self.is_own(pointer)) {
                    labels.own.push(target);
                }
            }
        }
        labels
    }

    fn is_own(&self, pointer: &Pointer) -> bool {
        matches!(pointer.origin, Origin::Code(from) if self.outline.contains(from))
    }

    /// The pointers into the routine that it builds in steps, which the survey may not have been able to follow. If its
    /// size is not known and it jumps within itself, also those of the tables that it names.
    fn own_pointers(&self, slicer: &Slicer<'_>) -> Vec<Pointer> {
        let (program, survey) = (slicer.program, self.around.survey());
        let built = |point: Point| {
            let instruction = slicer.instruction(point);
            let value = program.effects(instruction).into_iter().find_map(|effect| match effect {
                Effect::Assign(_, value) if completes_address(value) || matches!(value, Expression::Difference(..)) => {
                    slicer.evaluate(value, point)
                }
                _ => None,
            });
            // In a file that can move, only the survey tells the lowest addresses from small numbers.
            let (target, origin) = (Addr(value? as u64), Origin::Code(instruction.address));
            let is_address =
                program.image.kind == Kind::Fixed || target.0 > i16::MAX as u64 || survey.mentions_of(target) > 0;
            is_address.then_some(Pointer { target, origin })
        };
        let mut pointers: Vec<Pointer> = slicer.trusting_frame(|| slicer.points().filter_map(built).collect());
        let is_label = |pointer: &Pointer| {
            matches!(pointer.origin, Origin::Code(from) if from < pointer.target && plausible::builds_label(program, from))
                && self.outline.contains(pointer.target)
        };
        let takes_more = !self.outline.has_size
            && (pointers.iter().any(is_label) || self.goes_on_at_label() || jumps_within_itself(slicer));
        if takes_more {
            let tables: Vec<_> =
                pointers.iter().map(|it| it.target..survey.next_mention(it.target).unwrap_or(Addr(u64::MAX))).collect();
            let is_entry = |pointer: &&Pointer| matches!(pointer.origin, Origin::Data(at) if tables.iter().any(|it| it.contains(&at)));
            pointers
                .extend(self.outline.fragments.iter().flat_map(|it| survey.pointers_into(it.clone())).filter(is_entry));
        }
        let is_inside = |target| {
            if takes_more { self.outline.contains(target) } else { self.extents().any(|it| it.contains(&target)) }
        };
        pointers.retain(|pointer| is_inside(pointer.target) && program.is_text(pointer.target));
        pointers
    }

    /// Whether the next place that a pointer leads to, after the code that has been found, cannot start a routine.
    fn goes_on_at_label(&self) -> bool {
        self.extents().zip(&self.outline.fragments).any(|(extent, fragment)| {
            let next = self.around.survey().pointers_into(extent.end..fragment.end).first();
            next.is_some_and(|pointer| plausible::continues_a_routine(self.around.program(), pointer.target))
        })
    }

    /// In each gap between the decoded instructions, the places where what could be code starts.
    pub(super) fn possible_code(&self) -> Vec<Addr> {
        self.code_in(self.extents().zip(&self.outline.fragments).map(|(extent, fragment)| {
            // Where no size is known, labels may go on up to whatever a pointer leads to next, other than a table.
            let mut later = self.around.survey().pointers_into(extent.end..fragment.end).iter();
            let next = later.find(|pointer| pointer.target != extent.end || !self.is_own(pointer));
            extent.start..next.map_or(fragment.end, |pointer| pointer.target)
        }))
    }

    /// The same within `extents`.
    pub(super) fn code_in(&self, extents: impl Iterator<Item = Range<Addr>>) -> Vec<Addr> {
        let program = self.around.program();
        let mut found = Vec::new();
        for extent in extents {
            let (mut address, mut follows_code, mut follows_data) = (extent.start, false, false);
            while address < extent.end {
                if let Some(known) = ranges::around(&self.instructions, address) {
                    (address, follows_code, follows_data) = (known.end, false, false);
                    continue;
                }
                let instruction = program.decode(address).filter(|_| !self.in_table(address));
                let is_padding = instruction.is_some_and(|instruction| instruction.traits.contains(Traits::PADDING));
                let starts_code = instruction.is_some() && !follows_code && !is_padding && self.starts_code(address);
                found.extend(starts_code.then_some(address));
                // The last bytes of data may read as an instruction that swallows the first real one.
                if let Some(first) = instruction.filter(|_| starts_code && follows_data) {
                    let inner = (address.0 + 1..first.end().0).map(Addr);
                    found.extend(inner.filter(|&inner| {
                        program.is_text(inner) && first.slot == DelaySlot::None && self.starts_code(inner)
                    }));
                }
                let is_code = starts_code || follows_code;
                follows_data = !is_code && !is_padding;
                follows_code = is_code && instruction.is_some_and(|it| it.flow == eelrs_arch::Flow::Next);
                address = match instruction {
                    Some(instruction) if is_code || is_padding => instruction.end(),
                    _ => address + program.abi().instruction_alignment.into(),
                };
            }
        }
        found
    }
}

impl Labels {
    /// Whether the routine adds something to the address of one of its labels, which gives labels that no pointer shows.
    pub(super) fn are_computed_with(&self, slicer: &Slicer<'_>) -> bool {
        let is_own = |value: Option<i64>| value.is_some_and(|value| self.own.contains(&Addr(value as u64)));
        !self.own.is_empty()
            && slicer.points().any(|point| {
                slicer.program.effects(slicer.instruction(point)).iter().any(|effect| match *effect {
                    Effect::Assign(_, Expression::Sum(sum)) => match (sum.base, sum.index) {
                        (Some(a), Some(b)) => is_own(slicer.constant(a, point)) || is_own(slicer.constant(b, point)),
                        (None, None) => false,
                        _ => is_own(Some(sum.offset)),
                    },
                    Effect::Assign(_, Expression::Indexed { base, .. }) => is_own(slicer.constant(base, point)),
                    _ => false,
                })
            })
    }
}

/// Whether the routine stores its stack pointer, as it does for a jump from a deeper frame to one of its labels.
pub(super) fn keeps_stack_pointer(slicer: &Slicer<'_>) -> bool {
    slicer.graph.all_instructions().iter().any(|it| plausible::stores_stack_pointer(slicer.program, it))
}

/// Whether some jump without a table cannot be a tail call: it leaves the frame standing, or does not use the register
/// that callees find their address in.
fn jumps_within_itself(slicer: &Slicer<'_>) -> bool {
    let (program, graph) = (slicer.program, slicer.graph);
    let framed = frame::jumps_within_frame(program, graph);
    let computed = graph.edges().map(|edge| graph[edge]).filter(|edge| edge.to == Destination::Computed);
    computed.map(|edge| graph.last(edge.from)).any(|jump| {
        framed.contains(&jump.address)
            || program.abi().convention.entry_register.is_some_and(|register| !jump.reads.contains(register))
    })
}
