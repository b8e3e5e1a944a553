//! The rows and call sites of one frame, by address.

use std::ops::Range;

use eelrs_arch::Addr;

use super::lsda::{self, CallSite, Lsda};
use super::rows::{Cfa, Row, Rows, Rule};
use super::{Frame, Frames, expression};
use crate::Result;
use crate::elf::Format;

/// A row of a [`FrameTable`]. Within one table, indices are equal exactly if the rules are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowIndex(pub(super) u32);

/// A call site of a [`FrameTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallSiteIndex(u32);

/// How to unwind from each instruction of a [`Frame`].
pub struct FrameTable<'a> {
    pub(super) format: Format,
    pub(super) cie: usize,
    pub(super) code_alignment: u64,
    pub(super) data_alignment: i64,
    pub(super) return_column: u16,
    pub(super) rows: Rows<'a>,
    pub(super) lsda: Option<Lsda<'a>>,
}

impl<'a> Frames<'a> {
    /// Evaluates one of these frames. An error means that its code must not move.
    pub fn evaluate(&self, frame: &Frame) -> Result<FrameTable<'a>> {
        let (image, cie) = (&*self.image, &self.cies[frame.cie]);
        if let Some(personality) = cie.personality {
            lsda::check_personality(image, personality)?;
        }
        Ok(FrameTable {
            format: image.format(),
            cie: frame.cie,
            code_alignment: cie.code_alignment,
            data_alignment: cie.data_alignment,
            return_column: cie.return_address,
            rows: Rows::evaluate(image, cie, self.instructions(frame)?, &frame.range)?,
            lsda: frame.lsda.map(|address| Lsda::parse(image, address, &frame.range)).transpose()?,
        })
    }
}

impl<'a> FrameTable<'a> {
    /// The rules in force before the instruction at `address`. Outside the frame, those at its nearer end.
    pub fn row_at(&self, address: Addr) -> RowIndex {
        let changes = &self.rows.changes;
        changes[changes.partition_point(|change| change.0 <= address).saturating_sub(1)].1
    }

    /// The DWARF register and the offset that give the canonical frame address; `None` for an expression.
    pub fn cfa(&self, row: RowIndex) -> Option<(u16, i64)> {
        if let Cfa::Register(register, offset) = self.row(row).cfa { Some((register, offset)) } else { None }
    }

    /// The rules that every frame of its kind starts with.
    pub fn first_row(&self) -> RowIndex {
        RowIndex(0)
    }

    /// Whether all rows find what the routine has saved at plain offsets, so that they can be told of `bytes` more above
    /// that. A signature on the return address is checked against the place where the frame ends, and so forbids it.
    pub(crate) fn can_grow(&self, bytes: i64) -> bool {
        let return_address = self.initial_row().rule(self.return_column);
        let is_plain = |row: &Row<'_>| {
            matches!(row.cfa, Cfa::Register(..))
                && !row.is_signed
                && (!self.is_pushed_by_call(self.return_column) || row.rule(self.return_column) == return_address)
                && row.rules.iter().all(|(_, rule)| matches!(rule, Rule::Offset(_) | Rule::SameValue))
        };
        bytes % self.data_alignment == 0 && self.rows.distinct.iter().all(is_plain)
    }

    /// Whether `register` is on the stack before the routine starts, and so stays where it is if the frame grows.
    pub(super) fn is_pushed_by_call(&self, register: u16) -> bool {
        register == self.return_column && matches!(self.initial_row().rule(register), Some(Rule::Offset(_)))
    }

    /// Whether that is so for the return address.
    pub(crate) fn finds_return_address_pushed(&self) -> bool {
        self.is_pushed_by_call(self.return_column)
    }

    /// The offset from the end of the frame at which the return address is saved.
    pub(crate) fn saved_return_address(&self, row: RowIndex) -> Option<i64> {
        let Rule::Offset(units) = self.row(row).rule(self.return_column)? else { return None };
        units.checked_mul(self.data_alignment)
    }

    /// Whether the frame is empty, as it is on entry.
    pub fn is_entry_row(&self, row: RowIndex) -> bool {
        let row = self.row(row);
        row.cfa == self.initial_row().cfa && !row.is_window_saved
    }

    /// The DWARF register that stands for the return address.
    pub(crate) fn return_column(&self) -> u16 {
        self.return_column
    }

    /// Bytes of outgoing arguments that the unwinder pops on the way to a landing pad.
    pub fn arguments_size(&self, row: RowIndex) -> u64 {
        self.row(row).arguments_size
    }

    /// The DWARF registers whose values some row needs, in order.
    pub fn registers_read(&self) -> Vec<u16> {
        self.registers_read_by(&self.rows.distinct)
    }

    /// Those that the row at `address` needs.
    pub(crate) fn registers_read_at(&self, address: Addr) -> Vec<u16> {
        self.registers_read_by(std::slice::from_ref(self.row(self.row_at(address))))
    }

    fn registers_read_by(&self, rows: &[Row<'_>]) -> Vec<u16> {
        let mut registers = Vec::new();
        for row in rows {
            match row.cfa {
                Cfa::Register(register, _) => registers.push(register),
                Cfa::Expression(bytes) => registers.extend(expression::bases(bytes, self.format)),
                Cfa::Undefined => {}
            }
            for &(_, rule) in &row.rules {
                match rule {
                    Rule::Register(register) => registers.push(register),
                    Rule::Expression(bytes) | Rule::ValueExpression(bytes) => {
                        registers.extend(expression::bases(bytes, self.format));
                    }
                    _ => {}
                }
            }
        }
        registers.sort_unstable();
        registers.dedup();
        registers
    }

    /// The call site that covers `address`. Unwinders look up the byte before a return address.
    pub fn call_site_at(&self, address: Addr) -> Option<CallSiteIndex> {
        let index = self.call_sites().partition_point(|site| site.range.end <= address);
        self.call_sites().get(index)?.range.contains(&address).then_some(CallSiteIndex(index as u32))
    }

    /// The row and the call site at `address`, and the addresses from there on that have the same.
    pub(crate) fn state_at(&self, address: Addr) -> ((RowIndex, Option<CallSiteIndex>), Range<Addr>) {
        let (changes, sites) = (&self.rows.changes, self.call_sites());
        let next_row = changes.partition_point(|change| change.0 <= address);
        let row_end = changes.get(next_row).map_or(Addr(u64::MAX), |change| change.0);
        let index = sites.partition_point(|site| site.range.end <= address);
        let (site, site_end) = match sites.get(index) {
            Some(site) if site.range.start <= address => (Some(CallSiteIndex(index as u32)), site.range.end),
            Some(site) => (None, site.range.start),
            None => (None, Addr(u64::MAX)),
        };
        ((changes[next_row.saturating_sub(1)].1, site), address..row_end.min(site_end))
    }

    /// Where an exception from this call site lands, unless it just passes through.
    pub fn landing_pad(&self, site: CallSiteIndex) -> Option<Addr> {
        self.call_site(site).landing_pad
    }

    /// The landing pads, in order, each once.
    pub fn landing_pads(&self) -> impl Iterator<Item = Addr> + use<> {
        let mut pads: Vec<_> = self.call_sites().iter().filter_map(|site| site.landing_pad).collect();
        pads.sort_unstable();
        pads.dedup();
        pads.into_iter()
    }

    /// The code of the call sites that have a landing pad, in order.
    pub(crate) fn sites_with_pads(&self) -> impl Iterator<Item = Range<Addr>> {
        self.call_sites().iter().filter(|site| site.landing_pad.is_some()).map(|site| site.range.clone())
    }

    pub(super) fn row(&self, index: RowIndex) -> &Row<'a> {
        &self.rows.distinct[index.0 as usize]
    }

    pub(super) fn initial_row(&self) -> &Row<'a> {
        &self.rows.distinct[0]
    }

    pub(super) fn call_site(&self, index: CallSiteIndex) -> &CallSite {
        &self.call_sites()[index.0 as usize]
    }

    fn call_sites(&self) -> &[CallSite] {
        self.lsda.as_ref().map_or(&[], |lsda| &lsda.call_sites)
    }
}
