//! Evaluating call frame instructions into rows.

use std::ops::Range;

use eelrs_arch::Addr;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::encoding::Reader;
use super::frames::Cie;
use super::instruction::Instruction;
use super::{RowIndex, damaged, expression, unsupported};
use crate::Result;
use crate::elf::Image;

// With these, the memory for rows stays in proportion to the instructions.
const MAX_RULES: usize = 128;
const MAX_REMEMBERED: usize = 256;

/// Enough for a frame that saves every preserved register.
const USUAL_ROWS: usize = 14;

/// The registers that `DW_CFA_GNU_window_save` finds in the save area at the CFA.
const WINDOW_REGISTERS: Range<u16> = 16..32;

/// How to compute the canonical frame address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cfa<'a> {
    Undefined,
    Register(u16, i64),
    Expression(&'a [u8]),
}

/// Where the caller's value of a register is. Offsets are from the CFA, in units of the CIE's data alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rule<'a> {
    Undefined,
    SameValue,
    Offset(i64),
    ValueOffset(i64),
    Register(u16),
    Expression(&'a [u8]),
    ValueExpression(&'a [u8]),
    /// In its slot of a saved register window.
    InWindow,
}

/// All that an unwinder needs to know at one address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Row<'a> {
    pub cfa: Cfa<'a>,
    /// By register.
    pub rules: Vec<(u16, Rule<'a>)>,
    /// Bytes of outgoing arguments that a landing pad expects to be popped.
    pub arguments_size: u64,
    pub is_window_saved: bool,
    /// The return address has a signature, which the unwinder has to take off.
    pub is_signed: bool,
}

impl<'a> Row<'a> {
    pub fn rule(&self, register: u16) -> Option<Rule<'a>> {
        self.rules.binary_search_by_key(&register, |entry| entry.0).ok().map(|index| self.rules[index].1)
    }

    fn set_rule(&mut self, register: u16, rule: Option<Rule<'a>>) {
        match (self.rules.binary_search_by_key(&register, |entry| entry.0), rule) {
            (Ok(index), Some(rule)) => self.rules[index].1 = rule,
            (Ok(index), None) => drop(self.rules.remove(index)),
            (Err(index), Some(rule)) => self.rules.insert(index, (register, rule)),
            (Err(_), None) => {}
        }
    }

    pub fn save_window(&mut self) {
        self.is_window_saved = true;
        for register in WINDOW_REGISTERS {
            self.set_rule(register, Some(Rule::InWindow));
        }
    }
}

/// The rows of one frame.
pub(super) struct Rows<'a> {
    /// No two are equal. The first is the CIE's.
    pub distinct: Vec<Row<'a>>,
    /// Where each comes into force, by address. The first is at the start of the frame.
    pub changes: Vec<(Addr, RowIndex)>,
}

impl<'a> Rows<'a> {
    pub fn evaluate(image: &Image, cie: &Cie<'a>, mut program: Reader<'a>, code: &Range<Addr>) -> Result<Self> {
        if cie.code_alignment == 0 || cie.data_alignment == 0 {
            return Err(damaged("an alignment factor is zero"));
        }
        let mut machine = Machine::start(image, cie)?;
        let mut distinct = IndexSet::with_capacity_and_hasher(USUAL_ROWS, FxBuildHasher);
        distinct.insert(machine.row.clone());
        let mut changes: Vec<(Addr, RowIndex)> = Vec::with_capacity(USUAL_ROWS);
        let mut location = code.start;
        while location < code.end {
            let next = machine.run(&mut program, location)?.unwrap_or(code.end);
            if machine.row.cfa == Cfa::Undefined {
                return Err(damaged("a frame does not define its CFA"));
            }
            let index =
                distinct.get_index_of(&machine.row).unwrap_or_else(|| distinct.insert_full(machine.row.clone()).0);
            let index = RowIndex(index as u32);
            if changes.last().is_none_or(|last| last.1 != index) {
                changes.push((location, index));
            }
            location = next;
        }
        Ok(Self { distinct: distinct.into_iter().collect(), changes })
    }
}

struct Machine<'a, 'b> {
    image: &'b Image<'b>,
    cie: &'b Cie<'a>,
    initial: Row<'a>,
    row: Row<'a>,
    /// The last offset of the CFA, which outlives a switch to an expression and back to a register.
    cfa_offset: i64,
    remembered: Vec<(Row<'a>, i64)>,
}

impl<'a, 'b> Machine<'a, 'b> {
    /// The state after the CIE's instructions.
    fn start(image: &'b Image<'b>, cie: &'b Cie<'a>) -> Result<Self> {
        let row =
            Row { cfa: Cfa::Undefined, rules: Vec::new(), arguments_size: 0, is_window_saved: false, is_signed: false };
        let mut machine = Self { image, cie, initial: row.clone(), row, cfa_offset: 0, remembered: Vec::new() };
        if machine.run(&mut { cie.instructions }, Addr(0))?.is_some()
            || !machine.remembered.is_empty()
            || machine.row.is_window_saved
        {
            return Err(unsupported("a CIE that does more than set rules"));
        }
        machine.initial = machine.row.clone();
        Ok(machine)
    }

    /// Completes the row for `location`, and returns the address of the next row if there is one.
    fn run(&mut self, program: &mut Reader<'a>, location: Addr) -> Result<Option<Addr>> {
        while !program.rest.is_empty() {
            let instruction = Instruction::read(program, self.cie, self.image)?;
            if let Some(bytes) = instruction.expression() {
                expression::check(bytes, program.format, self.cie.return_address)?;
            }
            let row = &mut self.row;
            match instruction {
                Instruction::Nop | Instruction::Advance(0) => {}
                Instruction::Advance(distance) => return Ok(Some(Addr(location.0.saturating_add(distance)))),
                Instruction::SetLocation(next) if next > location => return Ok(Some(next)),
                Instruction::SetLocation(next) if next == location => {}
                Instruction::SetLocation(_) => return Err(damaged("the location goes backwards")),
                Instruction::Cfa(register, offset) => {
                    self.cfa_offset = offset.unwrap_or(self.cfa_offset);
                    if let (Some(register), _) | (None, Cfa::Register(register, _)) = (register, row.cfa) {
                        row.cfa = Cfa::Register(register, self.cfa_offset);
                    }
                }
                Instruction::CfaExpression(bytes) => row.cfa = Cfa::Expression(bytes),
                Instruction::Rule(register, rule) => row.set_rule(register, Some(rule)),
                Instruction::Restore(register) => row.set_rule(register, self.initial.rule(register)),
                Instruction::RememberState => self.remembered.push((row.clone(), self.cfa_offset)),
                Instruction::RestoreState => {
                    let (saved, offset) = self.remembered.pop().ok_or_else(|| damaged("no state to restore"))?;
                    // GCC and libgcc keep the size of the arguments apart from the remembered state.
                    *row = Row { arguments_size: row.arguments_size, ..saved };
                    self.cfa_offset = offset;
                }
                Instruction::ArgumentsSize(size) => row.arguments_size = size,
                Instruction::WindowSave => row.save_window(),
                Instruction::ToggleSignature => row.is_signed ^= true,
            }
            if self.row.rules.len() > MAX_RULES || self.remembered.len() > MAX_REMEMBERED {
                return Err(unsupported("too many rules or remembered states"));
            }
        }
        Ok(None)
    }
}
