//! Encoding the frame of moved code.

use std::ops::Range;

use eelrs_arch::Addr;
use gimli::DwCfa;

use super::encoding::{put_block, put_sleb, put_uleb};
use super::instruction::{INLINE_OPERAND, TOGGLE_SIGNATURE};
use super::lsda::{MovedCallSite, MovedLsda};
use super::rows::{Cfa, Row, Rule};
use super::{CallSiteIndex, FrameTable, RowIndex, expression, unsupported};
use crate::{Error, Result};

/// The state of the frame from some point of the moved code up to the next stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// Where it starts, from the start of the moved code.
    pub offset: u32,
    /// The rules of the original.
    pub row: RowIndex,
    /// How many bytes the stack pointer is below where those rules expect it.
    pub lowered: u32,
    /// How many bytes lie between the return address and the frame that those rules describe.
    pub grown: u8,
    /// The DWARF register that holds what those rules expect in the link register.
    pub link_keeper: Option<u8>,
    /// Failing that, where it has been saved, from the stack pointer that those rules expect.
    pub link_slot: Option<i16>,
    /// What becomes of an exception here.
    pub call_site: Option<CallSiteIndex>,
}

/// The unwind information of moved code, ready for [`Frames::write`](super::Frames::write).
pub struct MovedFrame {
    pub(super) size: u32,
    pub(super) cie: usize,
    pub(super) instructions: Box<[u8]>,
    pub(super) lsda: Option<MovedLsda>,
}

impl FrameTable<'_> {
    /// Describes a copy of this frame's code that has `size` bytes.
    ///
    /// The `stretches` ascend from offset zero; of several at one offset the last counts. `stack_pointer` is a DWARF
    /// register number. `pad_offset` maps each landing pad in use to its copy's offset, which must not be zero.
    pub fn moved(
        &self,
        size: u32,
        stretches: &[Stretch],
        stack_pointer: u16,
        pad_offset: &dyn Fn(Addr) -> u32,
    ) -> Result<MovedFrame> {
        if stretches.first().is_none_or(|first| first.offset != 0) || !stretches.is_sorted_by_key(|it| it.offset) {
            return Err(Error::Internal("unwind rows are out of order".into()));
        }
        let ends = stretches.iter().skip(1).map(|next| next.offset.min(size)).chain([size]);
        let spans = stretches.iter().zip(ends).map(|(stretch, end)| (stretch, stretch.offset..end));
        let spans = spans.filter(|(_, range)| !range.is_empty());

        let mut encoder = Encoder::new(self, stack_pointer);
        for (stretch, _) in spans.clone() {
            encoder.enter(stretch)?;
        }
        let lsda = match &self.lsda {
            Some(lsda) => Some(lsda.moved(&self.moved_call_sites(spans, pad_offset)?)),
            None => None,
        };
        Ok(MovedFrame { size, cie: self.cie, instructions: encoder.out.into(), lsda })
    }

    fn moved_call_sites<'s>(
        &self,
        spans: impl Iterator<Item = (&'s Stretch, Range<u32>)>,
        pad_offset: &dyn Fn(Addr) -> u32,
    ) -> Result<Vec<MovedCallSite>> {
        let mut sites: Vec<MovedCallSite> = Vec::new();
        for (stretch, range) in spans {
            let Some(site) = stretch.call_site.map(|site| self.call_site(site)) else { continue };
            let landing_pad = match site.landing_pad.map(|pad| (pad, pad_offset(pad))) {
                Some((pad, 0)) => return Err(Error::Internal(format!("the landing pad {pad} starts its moved code"))),
                moved => moved.map_or(0, |(_, offset)| offset),
            };
            match sites.last_mut() {
                Some(last)
                    if (last.range.end, last.landing_pad, last.action) == (range.start, landing_pad, site.action) =>
                {
                    last.range.end = range.end;
                }
                _ => sites.push(MovedCallSite { range, landing_pad, action: site.action }),
            }
        }
        Ok(sites)
    }
}

/// Emits the instructions that lead from each row to the next.
struct Encoder<'t, 'a> {
    table: &'t FrameTable<'a>,
    stack_pointer: u16,
    out: Vec<u8>,
    /// The offset that the instructions have reached, and the state there.
    offset: u32,
    row: &'t Row<'a>,
    lowered: u32,
    grown: u8,
    /// The rule for the return address, if that is not the row's.
    link: Option<Rule<'a>>,
    has_remembered: bool,
}

impl<'t, 'a> Encoder<'t, 'a> {
    fn new(table: &'t FrameTable<'a>, stack_pointer: u16) -> Self {
        Self {
            table,
            stack_pointer,
            out: Vec::new(),
            offset: 0,
            row: table.initial_row(),
            lowered: 0,
            grown: 0,
            link: None,
            has_remembered: false,
        }
    }

    fn enter(&mut self, stretch: &Stretch) -> Result<()> {
        let (new, lowered, grown) = (self.table.row(stretch.row), stretch.lowered, stretch.grown);
        let column = self.table.return_column;
        let link =
            self.rule_for_link(stretch, new).filter(|_| matches!(new.rule(column), None | Some(Rule::SameValue)));
        if std::ptr::eq(new, self.row) && (lowered, grown, link) == (self.lowered, self.grown, self.link) {
            return Ok(());
        }
        let (size, offset) = (self.out.len(), self.offset);
        self.advance_to(stretch.offset)?;
        let size_after_advance = self.out.len();

        if self.link.is_some() {
            self.put_rule(column, Rule::SameValue, 0);
        }
        let arguments_size = self.row.arguments_size;
        let changed_window = self.change_window(new);
        let old = changed_window.as_ref().unwrap_or(self.row);
        self.change_cfa(old.cfa, new.cfa, stretch)?;
        self.change_rules(old, new, stretch);
        if new.is_signed != old.is_signed {
            self.emit(TOGGLE_SIGNATURE, &[]);
        }
        // Unwinders disagree on whether the size is part of a remembered state.
        if new.arguments_size != arguments_size || new.arguments_size != old.arguments_size {
            self.emit(gimli::DW_CFA_GNU_args_size, &[new.arguments_size]);
        }

        if let Some(rule) = link {
            self.put_rule(column, rule, 0);
        }

        if self.out.len() == size_after_advance {
            self.out.truncate(size);
            self.offset = offset;
        }
        (self.row, self.lowered, self.grown, self.link) = (new, lowered, grown, link);
        Ok(())
    }

    fn rule_for_link(&self, stretch: &Stretch, row: &Row<'a>) -> Option<Rule<'a>> {
        match (stretch.link_keeper, stretch.link_slot, row.cfa) {
            (Some(keeper), ..) => Some(Rule::Register(keeper.into())),
            (None, Some(slot), Cfa::Register(base, offset)) if base == self.stack_pointer => {
                (i64::from(slot) - offset).checked_div(self.table.data_alignment).map(Rule::Offset)
            }
            _ => None,
        }
    }

    fn emit(&mut self, opcode: DwCfa, operands: &[u64]) {
        self.out.push(opcode.0);
        for &operand in operands {
            put_uleb(&mut self.out, operand);
        }
    }

    fn advance_to(&mut self, offset: u32) -> Result<()> {
        let distance = u64::from(offset - self.offset);
        if !distance.is_multiple_of(self.table.code_alignment) {
            return Err(unsupported("a code alignment that the moved code does not have"));
        }
        let units = distance / self.table.code_alignment;
        let (opcode, size) = match units {
            0 => return Ok(()),
            1..0x40 => (DwCfa(gimli::DW_CFA_advance_loc.0 | units as u8), 0),
            0x40..0x100 => (gimli::DW_CFA_advance_loc1, 1),
            0x100..0x1_0000 => (gimli::DW_CFA_advance_loc2, 2),
            _ => (gimli::DW_CFA_advance_loc4, 4),
        };
        self.emit(opcode, &[]);
        self.table.format.put(&mut self.out, size, units);
        self.offset = offset;
        Ok(())
    }

    /// Saves or gives up the register window as `new` demands, and returns the resulting row if that changes anything.
    ///
    /// No instruction undoes a save, so the CIE's row is remembered at the very start and restored instead.
    fn change_window(&mut self, new: &Row<'a>) -> Option<Row<'a>> {
        let initial = self.table.initial_row();
        let lacks_slot =
            |&(register, rule): &(u16, Rule)| rule == Rule::InWindow && self.row.rule(register) != Some(rule);
        if new.is_window_saved == self.row.is_window_saved && !new.rules.iter().any(lacks_slot) {
            return None;
        }
        if !new.is_window_saved {
            self.emit(gimli::DW_CFA_restore_state, &[]);
            self.emit(gimli::DW_CFA_remember_state, &[]);
            if !std::mem::replace(&mut self.has_remembered, true) {
                self.out.insert(0, gimli::DW_CFA_remember_state.0);
            }
            self.lowered = 0;
            return Some(initial.clone());
        }
        let mut row = self.row.clone();
        self.emit(gimli::DW_CFA_GNU_window_save, &[]);
        row.save_window();
        Some(row)
    }

    fn change_cfa(&mut self, old: Cfa, new: Cfa, &Stretch { lowered, grown, .. }: &Stretch) -> Result<()> {
        let adjusted = |cfa, lowered: u32, grown: u8| match cfa {
            Cfa::Register(register, offset) => {
                let lowered = if register == self.stack_pointer { lowered } else { 0 };
                Cfa::Register(register, offset.wrapping_add(i64::from(lowered) + i64::from(grown)))
            }
            other => other,
        };
        match (adjusted(old, self.lowered, self.grown), adjusted(new, lowered, grown)) {
            (old, Cfa::Expression(bytes)) if old != new || lowered != self.lowered && self.reads_stack(bytes) => {
                self.emit(gimli::DW_CFA_def_cfa_expression, &[]);
                self.put_expression(bytes, lowered);
            }
            (old, new) if old == new => {}
            (Cfa::Register(_, before), Cfa::Register(register, offset)) if before == offset => {
                self.emit(gimli::DW_CFA_def_cfa_register, &[register.into()]);
            }
            (Cfa::Register(before, _), Cfa::Register(register, offset @ 0..)) if before == register => {
                self.emit(gimli::DW_CFA_def_cfa_offset, &[offset as u64]);
            }
            (_, Cfa::Register(register, offset)) => match offset.checked_rem(self.table.data_alignment) {
                Some(0) if offset < 0 => {
                    self.emit(gimli::DW_CFA_def_cfa_sf, &[register.into()]);
                    put_sleb(&mut self.out, offset / self.table.data_alignment);
                }
                // Unwinders add this modulo the word size, so it serves for the other negative offsets too.
                _ => self.emit(gimli::DW_CFA_def_cfa, &[register.into(), self.table.format.wrap(offset as u64)]),
            },
            (_, Cfa::Undefined | Cfa::Expression(_)) => return Err(Error::Internal("a row has no CFA".into())),
        }
        Ok(())
    }

    fn change_rules(&mut self, old: &Row, new: &Row, &Stretch { lowered, grown, .. }: &Stretch) {
        // Most changes are a probe's pushes and pops, to which these rules are blind.
        let is_blind = |(_, rule): &(u16, Rule)| matches!(rule, Rule::Offset(_) | Rule::Undefined);
        if std::ptr::eq(old, new) && grown == self.grown && new.rules.iter().all(is_blind) {
            return;
        }
        // Only registers without a rule in the CIE can lose theirs. That is as well: libgcc restores to none.
        for &(register, _) in old.rules.iter().filter(|(register, _)| new.rule(*register).is_none()) {
            match inline(gimli::DW_CFA_restore, register) {
                Some(opcode) => self.emit(opcode, &[]),
                None => self.emit(gimli::DW_CFA_restore_extended, &[register.into()]),
            }
        }
        for &(register, rule) in &new.rules {
            let reads_stack = || match rule {
                Rule::Register(source) => source == self.stack_pointer,
                Rule::Expression(bytes) | Rule::ValueExpression(bytes) => self.reads_stack(bytes),
                _ => false,
            };
            let old_rule = old.rule(register).map(|rule| self.after_growth(register, rule, self.grown));
            let new_rule = self.after_growth(register, rule, grown);
            if old_rule != Some(new_rule) || lowered != self.lowered && reads_stack() {
                self.put_rule(register, new_rule, lowered);
            }
        }
    }

    /// All that the routine has saved is further down in a frame that has `grown`.
    fn after_growth<'r>(&self, register: u16, rule: Rule<'r>, grown: u8) -> Rule<'r> {
        match rule {
            Rule::Offset(units) if !self.table.is_pushed_by_call(register) => {
                Rule::Offset(units.wrapping_sub(i64::from(grown) / self.table.data_alignment))
            }
            _ => rule,
        }
    }

    fn put_rule(&mut self, register: u16, rule: Rule, lowered: u32) {
        let number = u64::from(register);
        match rule {
            Rule::Undefined => self.emit(gimli::DW_CFA_undefined, &[number]),
            Rule::SameValue => self.emit(gimli::DW_CFA_same_value, &[number]),
            Rule::Offset(units) => match inline(gimli::DW_CFA_offset, register) {
                Some(opcode) if units >= 0 => self.emit(opcode, &[units as u64]),
                _ => {
                    self.emit(gimli::DW_CFA_offset_extended_sf, &[number]);
                    put_sleb(&mut self.out, units);
                }
            },
            Rule::ValueOffset(units) => {
                self.emit(gimli::DW_CFA_val_offset_sf, &[number]);
                put_sleb(&mut self.out, units);
            }
            Rule::Register(source) if source == self.stack_pointer && lowered != 0 => {
                let mut value = Vec::new();
                expression::put_base(&mut value, source, 0);
                self.put_rule(register, Rule::ValueExpression(&value), lowered);
            }
            Rule::Register(source) => self.emit(gimli::DW_CFA_register, &[number, source.into()]),
            Rule::Expression(bytes) => {
                self.emit(gimli::DW_CFA_expression, &[number]);
                self.put_expression(bytes, lowered);
            }
            Rule::ValueExpression(bytes) => {
                self.emit(gimli::DW_CFA_val_expression, &[number]);
                self.put_expression(bytes, lowered);
            }
            Rule::InWindow => unreachable!("saving the window has set this rule"),
        }
    }

    fn reads_stack(&self, bytes: &[u8]) -> bool {
        expression::bases(bytes, self.table.format).any(|base| base == self.stack_pointer)
    }

    fn put_expression(&mut self, bytes: &[u8], lowered: u32) {
        put_block(&mut self.out, &expression::lowered(bytes, self.table.format, self.stack_pointer, lowered));
    }
}

/// The short form of an instruction, if `register` fits into its opcode.
fn inline(opcode: DwCfa, register: u16) -> Option<DwCfa> {
    (register <= INLINE_OPERAND.into()).then_some(DwCfa(opcode.0 | register as u8))
}
