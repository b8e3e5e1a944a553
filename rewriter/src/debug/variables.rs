//! Where variables are in the new code. A debugger is to show the original's value or none.
//!
//! A [debuggable](crate::Executable::make_debuggable) rewrite keeps frames as they are, and overwrites only temporaries that are
//! dead. So an old location holds at each copied instruction, unless it names one of those. Inside a probe any register
//! may be out on loan. In other rewrites only variables with a fixed address or value have a location.

use std::cell::OnceCell;
use std::ops::Range;

use eelrs_arch::{Addr, NewAddr, RegSet};
use gimli::{AttributeValue, DwAt, Encoding, Expression, Operation, UnitOffset};

use super::code::{self, FragmentCopy, UnitCode};
use super::entry::OldEntry;
use super::writer::{Children, Writer};
use super::{Reader, Result};
use crate::analysis::{Executable, RoutineFacts};

/// Whether the variables of a function get locations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Frame {
    Described,
    Hidden,
}

/// What an expression depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// It names a register.
    names_register: bool,
    /// One of them is not kept by callees, and may be out on loan to a probe.
    names_scratch: bool,
    /// It is one that probes move.
    names_stack_pointer: bool,
    /// Those of them that probes may overwrite.
    pub temporaries: RegSet,
    uses_frame: bool,
}

pub(super) struct Variables<'s> {
    executable: &'s Executable<'s>,
    code: &'s UnitCode<'s>,
    /// The temporaries that are dead from each of these addresses on, sorted.
    dead: OnceCell<Vec<(Addr, RegSet)>>,
    has_one_in_frame: bool,
    has_one_elsewhere: bool,
}

impl<'s> Variables<'s> {
    pub fn new(executable: &'s Executable<'s>, code: &'s UnitCode<'s>) -> Self {
        Self { executable, code, dead: OnceCell::new(), has_one_in_frame: false, has_one_elsewhere: false }
    }

    /// Whether those so far look like the work of a compiler that does not optimise.
    pub fn are_all_in_frames(&self) -> bool {
        self.has_one_in_frame && !self.has_one_elsewhere
    }

    /// Gives the next entry the frame base of `function`, which has these `ranges` and starts in `copy`.
    pub fn frame(
        &self,
        function: &OldEntry<'_, '_>,
        copy: &FragmentCopy,
        ranges: &[Range<Addr>],
        writer: &mut Writer,
    ) -> Result<Frame> {
        if !self.executable.analysis.is_debuggable || copy.has_grown {
            return Ok(Frame::Hidden);
        }
        if function.has(gimli::DW_AT_frame_base) {
            self.translate(function, gimli::DW_AT_frame_base, ranges, writer)?;
        }
        Ok(Frame::Described)
    }

    /// Writes a variable of the scope that has these `ranges`. One without a location still hides its namesakes.
    pub fn write(
        &mut self,
        variable: &OldEntry<'_, '_>,
        ranges: &[Range<Addr>],
        frame: Frame,
        writer: &mut Writer,
    ) -> Result<()> {
        let is_fixed = match variable.value(gimli::DW_AT_location) {
            Some(AttributeValue::Exprloc(expression)) => {
                let needs = self.needs(expression, variable.unit.encoding());
                self.has_one_in_frame |= needs.is_some_and(|needs| needs.uses_frame);
                self.has_one_elsewhere |= needs.is_some_and(|needs| needs.names_register);
                needs.is_some_and(|needs| !needs.uses_frame && !needs.names_register)
            }
            Some(_) => {
                self.has_one_elsewhere = true;
                false
            }
            None => true,
        };
        if is_fixed {
            variable.refer(gimli::DW_AT_abstract_origin, writer);
        } else {
            variable.refer_to_origin(writer);
            match frame {
                Frame::Described => self.translate(variable, gimli::DW_AT_location, ranges, writer)?,
                Frame::Hidden => writer.expression(gimli::DW_AT_location, &[]),
            }
        }
        writer.entry(variable.tag, Children::No);
        Ok(())
    }

    fn translate(
        &self,
        entry: &OldEntry<'_, '_>,
        name: DwAt,
        scope: &[Range<Addr>],
        writer: &mut Writer,
    ) -> Result<()> {
        let (encoding, mut old) = (entry.unit.encoding(), Vec::new());
        match entry.value(name) {
            Some(AttributeValue::Exprloc(expression)) => {
                if self.needs(expression, encoding).is_some_and(|it| !it.names_scratch && !it.names_stack_pointer) {
                    writer.expression(name, expression.0.slice());
                    return Ok(());
                }
                old.extend(scope.iter().map(|range| (range.clone(), expression)));
            }
            Some(value) if let Some(mut list) = entry.unit.attr_locations(value)? => {
                while let Some(location) = list.next()? {
                    old.push((Addr(location.range.begin)..Addr(location.range.end), location.data));
                }
            }
            _ => {}
        }

        let mut new = Vec::new();
        for (range, expression) in old {
            if let Some(needs) = self.needs(expression, encoding) {
                let holds = self.copied_instructions(&range, needs)?;
                new.extend(holds.into_iter().map(|range| (range, expression.0.slice())));
            }
        }
        if new.is_empty() {
            writer.expression(name, &[]);
        } else {
            writer.locations(name, &new);
        }
        Ok(())
    }

    /// The copies of the instructions in `range` at which an expression with these `needs` has the original's value.
    fn copied_instructions(&self, range: &Range<Addr>, needs: Needs) -> Result<Vec<Range<NewAddr>>> {
        let (mut parts, temporaries) = (vec![range.clone()], needs.temporaries);
        if !temporaries.is_empty() {
            let dead = self.dead.get_or_init(|| self.find_dead());
            let first = dead.partition_point(|&(start, _)| start <= range.start).saturating_sub(1);
            parts.clear();
            for pair in dead[first..].windows(2).take_while(|pair| pair[0].0 < range.end) {
                if !pair[0].1.overlaps(temporaries) {
                    parts.push(pair[0].0.max(range.start)..pair[1].0.min(range.end));
                }
            }
        }
        let mut new = Vec::new();
        for part in parts {
            for piece in self.code.within(&part)? {
                if !piece.is_added() {
                    // Clang's ranges go on to the end of a call, where the register is the callee's.
                    let Range { start, end } = piece.part(&part);
                    let is_lost = needs.names_scratch && piece.is_call && end == piece.end();
                    new.push(start..end.offset(-i64::from(is_lost)));
                } else if piece.leads_in
                    || self
                        .code
                        .around(piece.old)
                        .is_some_and(|it| (it.original.start, it.entry) == (piece.old, piece.new))
                {
                    // No probe has run yet. Debuggers stop here, or ask where the arguments were.
                    new.push(piece.new..piece.new + 1);
                }
            }
        }
        code::tidy(&mut new);
        Ok(new)
    }

    fn find_dead(&self) -> Vec<(Addr, RegSet)> {
        let temporaries = self.executable.abi().convention.temporaries;
        let mut routines: Vec<_> = self.code.fragments.iter().map(|(fragment, _)| fragment.routine).collect();
        routines.sort_unstable();
        routines.dedup();
        let mut dead = Vec::new();
        for routine in routines.into_iter().map(|id| self.executable.routine(id)) {
            let (facts, graph) = (RoutineFacts::of(routine), routine.graph());
            for block in graph.blocks() {
                for (instruction, &live) in graph.instructions(block).iter().zip(facts.view().live_within(block)) {
                    dead.push((instruction.address, temporaries - live));
                }
            }
        }
        dead.sort_unstable_by_key(|&(address, _)| address);
        dead.dedup_by_key(|&mut (_, registers)| registers);
        dead.push((Addr(u64::MAX), RegSet::ALL));
        dead
    }

    /// `None` if it would mean something else in another unit.
    pub fn needs(&self, expression: Expression<Reader<'_>>, encoding: Encoding) -> Option<Needs> {
        const UNTYPED: UnitOffset = UnitOffset(0);
        let (abi, mut needs) = (self.executable.abi(), Needs::default());
        u16::try_from(expression.0.len()).ok()?;
        let mut operations = expression.operations(encoding);
        while let Some(operation) = operations.next().ok()? {
            match operation {
                Operation::Register { register } | Operation::RegisterOffset { register, base_type: UNTYPED, .. } => {
                    let named: RegSet = (abi.registers.from_dwarf)(register.0).into_iter().collect();
                    needs.names_register = true;
                    needs.names_stack_pointer |= named.contains(abi.registers.stack_pointer);
                    needs.names_scratch |= !named.overlaps(abi.convention.preserved | abi.registers.stack_pointer);
                    needs.temporaries |= named & abi.convention.temporaries;
                }
                Operation::FrameOffset { .. } | Operation::CallFrameCFA => needs.uses_frame = true,
                // The debugger asks the caller's call site for it.
                Operation::EntryValue { expression } => {
                    let first = Expression(expression).operations(encoding).next().ok()??;
                    if !matches!(
                        first,
                        Operation::Register { .. } | Operation::RegisterOffset { base_type: UNTYPED, .. }
                    ) {
                        return None;
                    }
                    needs.names_register = true;
                }
                Operation::Deref { base_type: UNTYPED, .. } => {}
                Operation::RegisterOffset { .. }
                | Operation::Deref { .. }
                | Operation::TypedLiteral { .. }
                | Operation::Convert { .. }
                | Operation::Reinterpret { .. }
                | Operation::Call { .. }
                | Operation::ParameterRef { .. }
                | Operation::VariableValue { .. }
                | Operation::ImplicitPointer { .. } => return None,
                _ => {}
            }
        }
        Some(needs)
    }
}
