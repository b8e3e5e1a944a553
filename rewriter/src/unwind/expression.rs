//! DWARF expressions in call frame rules.

use std::borrow::Cow;

use gimli::Operation;

use super::encoding::{gimli_slice, put_sleb, put_uleb};
use super::unsupported;
use crate::Result;
use crate::elf::Format;

/// Real ones have a few dozen bytes, and each is copied into many rows.
const MAX_SIZE: usize = 256;

/// What matters about an operation when its code moves.
enum Step {
    /// Pushes a register plus an offset.
    Base(u16, i64),
    Branch,
    /// Holds an address, or is not known to be harmless.
    Unmovable,
    Other,
}

/// The operations of `expression`, each with its bytes.
fn steps(expression: &[u8], format: Format) -> impl Iterator<Item = (Step, &[u8])> {
    let encoding = gimli::Encoding { address_size: format.word, format: gimli::Format::Dwarf32, version: 4 };
    let mut reader = gimli_slice(expression, format);
    std::iter::from_fn(move || {
        let before = Some(reader.slice()).filter(|rest| !rest.is_empty())?;
        let step = match Operation::parse(&mut reader, encoding) {
            Ok(Operation::RegisterOffset { register, offset, .. }) => Step::Base(register.0, offset),
            Ok(Operation::Bra { .. } | Operation::Skip { .. }) => Step::Branch,
            Ok(Operation::Address { .. } | Operation::Register { .. }) | Err(_) => Step::Unmovable,
            Ok(_) => Step::Other,
        };
        Some((step, &before[..before.len() - reader.len()]))
    })
}

/// Whether a copy of `expression` at another address means the same.
pub(super) fn can_be_copied(expression: &[u8], format: Format) -> bool {
    !steps(expression, format).any(|(step, _)| matches!(step, Step::Unmovable))
}

/// The registers that `expression` reads.
pub(super) fn bases(expression: &[u8], format: Format) -> impl Iterator<Item = u16> {
    steps(expression, format)
        .filter_map(|(step, _)| if let Step::Base(register, _) = step { Some(register) } else { None })
}

/// Fails unless `expression` can describe moved code, with [`lowered`] applied if need be.
pub(super) fn check(expression: &[u8], format: Format, return_address: u16) -> Result<()> {
    if expression.len() > MAX_SIZE || !can_be_copied(expression, format) {
        return Err(unsupported("an expression that cannot be copied"));
    }
    // Where no real register holds the return address, its column reads as the program counter.
    if bases(expression, format).any(|register| register == return_address) {
        return Err(unsupported("an expression that depends on where the code is"));
    }
    let has_branch = steps(expression, format).any(|(step, _)| matches!(step, Step::Branch));
    if has_branch && bases(expression, format).next().is_some() {
        return Err(unsupported("an expression with branches"));
    }
    Ok(())
}

/// The form of `expression` that has the same value once `stack_pointer` is `distance` bytes lower.
pub(super) fn lowered(expression: &[u8], format: Format, stack_pointer: u16, distance: u32) -> Cow<'_, [u8]> {
    if distance == 0 {
        return Cow::Borrowed(expression);
    }
    let mut out = Vec::new();
    for (step, bytes) in steps(expression, format) {
        match step {
            Step::Base(register, offset) if register == stack_pointer => {
                put_base(&mut out, register, offset.wrapping_add(distance.into()));
            }
            _ => out.extend_from_slice(bytes),
        }
    }
    Cow::Owned(out)
}

/// Appends the operation that pushes `register` plus `offset`.
pub(super) fn put_base(out: &mut Vec<u8>, register: u16, offset: i64) {
    if register < 32 {
        out.push(gimli::DW_OP_breg0.0 + register as u8);
    } else {
        out.push(gimli::DW_OP_bregx.0);
        put_uleb(out, register.into());
    }
    put_sleb(out, offset);
}
