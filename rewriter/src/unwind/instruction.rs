//! Decoding call frame instructions. gimli's decoder has no `DW_CFA_GNU_window_save`.

use eelrs_arch::Addr;
use gimli::DwCfa;

use super::encoding::Reader;
use super::frames::Cie;
use super::rows::Rule;
use super::{damaged, unsupported};
use crate::Result;
use crate::elf::Image;

/// Masks the operand that three opcodes carry in their low bits.
pub(super) const INLINE_OPERAND: u8 = 0x3f;

/// Machines that sign return addresses have no register windows, and have given that opcode this meaning.
pub(super) const TOGGLE_SIGNATURE: DwCfa = gimli::DW_CFA_GNU_window_save;

/// A call frame instruction. Advances and the offset of the CFA are in bytes.
#[derive(Clone, Copy)]
pub(super) enum Instruction<'a> {
    Nop,
    Advance(u64),
    SetLocation(Addr),
    /// Sets the register or the offset of the CFA, or both.
    Cfa(Option<u16>, Option<i64>),
    CfaExpression(&'a [u8]),
    Rule(u16, Rule<'a>),
    Restore(u16),
    RememberState,
    RestoreState,
    ArgumentsSize(u64),
    WindowSave,
    /// The return address gets a signature, or loses it.
    ToggleSignature,
}

impl<'a> Instruction<'a> {
    pub fn read(reader: &mut Reader<'a>, cie: &Cie, image: &Image) -> Result<Self> {
        let opcode = reader.byte()?;
        let operand = opcode & INLINE_OPERAND;
        let advance = |units: u64| Self::Advance(units.saturating_mul(cie.code_alignment));
        let scaled = |units: i64| units.checked_mul(cie.data_alignment).ok_or_else(|| damaged("an offset overflows"));
        let opcode = if operand == opcode { opcode } else { opcode - operand };
        Ok(match DwCfa(opcode) {
            gimli::DW_CFA_nop => Self::Nop,
            gimli::DW_CFA_advance_loc => advance(operand.into()),
            gimli::DW_CFA_advance_loc1 => advance(reader.unsigned(1)?),
            gimli::DW_CFA_advance_loc2 => advance(reader.unsigned(2)?),
            gimli::DW_CFA_advance_loc4 => advance(reader.unsigned(4)?),
            gimli::DW_CFA_set_loc => {
                Self::SetLocation(reader.address(cie.address_encoding, image)?.unwrap_or_default())
            }

            gimli::DW_CFA_def_cfa => Self::Cfa(Some(register(reader)?), Some(reader.uleb()? as i64)),
            gimli::DW_CFA_def_cfa_sf => Self::Cfa(Some(register(reader)?), Some(scaled(reader.sleb()?)?)),
            gimli::DW_CFA_def_cfa_register => Self::Cfa(Some(register(reader)?), None),
            gimli::DW_CFA_def_cfa_offset => Self::Cfa(None, Some(reader.uleb()? as i64)),
            gimli::DW_CFA_def_cfa_offset_sf => Self::Cfa(None, Some(scaled(reader.sleb()?)?)),
            gimli::DW_CFA_def_cfa_expression => Self::CfaExpression(reader.block()?.rest),

            gimli::DW_CFA_offset => Self::Rule(operand.into(), Rule::Offset(reader.uleb()? as i64)),
            gimli::DW_CFA_offset_extended => Self::Rule(register(reader)?, Rule::Offset(reader.uleb()? as i64)),
            gimli::DW_CFA_offset_extended_sf => Self::Rule(register(reader)?, Rule::Offset(reader.sleb()?)),
            gimli::DW_CFA_GNU_negative_offset_extended => {
                Self::Rule(register(reader)?, Rule::Offset((reader.uleb()? as i64).wrapping_neg()))
            }
            gimli::DW_CFA_val_offset => Self::Rule(register(reader)?, Rule::ValueOffset(reader.uleb()? as i64)),
            gimli::DW_CFA_val_offset_sf => Self::Rule(register(reader)?, Rule::ValueOffset(reader.sleb()?)),
            gimli::DW_CFA_undefined => Self::Rule(register(reader)?, Rule::Undefined),
            gimli::DW_CFA_same_value => Self::Rule(register(reader)?, Rule::SameValue),
            gimli::DW_CFA_register => Self::Rule(register(reader)?, Rule::Register(register(reader)?)),
            gimli::DW_CFA_expression => Self::Rule(register(reader)?, Rule::Expression(reader.block()?.rest)),
            gimli::DW_CFA_val_expression => Self::Rule(register(reader)?, Rule::ValueExpression(reader.block()?.rest)),
            gimli::DW_CFA_restore => Self::Restore(operand.into()),
            gimli::DW_CFA_restore_extended => Self::Restore(register(reader)?),

            gimli::DW_CFA_remember_state => Self::RememberState,
            gimli::DW_CFA_restore_state => Self::RestoreState,
            gimli::DW_CFA_GNU_args_size => Self::ArgumentsSize(reader.uleb()?),
            TOGGLE_SIGNATURE if image.signs_return_addresses() => Self::ToggleSignature,
            gimli::DW_CFA_GNU_window_save => Self::WindowSave,
            _ => return Err(unsupported(&format!("the unknown instruction {opcode:#x}"))),
        })
    }

    pub fn expression(self) -> Option<&'a [u8]> {
        match self {
            Self::CfaExpression(bytes) | Self::Rule(_, Rule::Expression(bytes) | Rule::ValueExpression(bytes)) => {
                Some(bytes)
            }
            _ => None,
        }
    }
}

fn register(reader: &mut Reader) -> Result<u16> {
    u16::try_from(reader.uleb()?).map_err(|_| damaged("no such register"))
}
