//! Call sites, from which a debugger learns the arguments that a callee no longer has.

use eelrs_arch::{Addr, Flow};
use gimli::{AttributeValue, DwAt};

use super::Result;
use super::code::{Copies, UnitCode};
use super::entry::OldEntry;
use super::variables::Variables;
use super::writer::{Children, Writer};
use crate::analysis::Executable;

/// Gives the next entry what `function` says about how complete its sites are.
pub(super) fn copy_promises(function: &OldEntry<'_, '_>, writer: &mut Writer) {
    for name in [
        gimli::DW_AT_call_all_calls,
        gimli::DW_AT_call_all_tail_calls,
        gimli::DW_AT_GNU_all_call_sites,
        gimli::DW_AT_GNU_all_tail_call_sites,
    ] {
        function.copy(name, writer);
    }
}

/// Writes the entry for the copy of `site`, whose arguments then follow. Returns false if there is none.
pub(super) fn open_site(
    site: &OldEntry<'_, '_>,
    executable: &Executable<'_>,
    copies: &Copies<'_>,
    code: &UnitCode<'_>,
    writer: &mut Writer,
) -> Result<bool> {
    let [after, origin, is_tail_call] = if site.tag == gimli::DW_TAG_call_site {
        [gimli::DW_AT_call_return_pc, gimli::DW_AT_call_origin, gimli::DW_AT_call_tail_call]
    } else {
        [gimli::DW_AT_low_pc, gimli::DW_AT_abstract_origin, gimli::DW_AT_GNU_tail_call]
    };
    let (end, start) = (site.address(after)?, site.address(gimli::DW_AT_call_pc)?);
    let Some(inside) = end.map(|end| end.offset(-1)).or(start) else { return Ok(false) };
    let Some(call) = code.within(&(inside..Addr(inside.0.saturating_add(1))))?.find(|piece| !piece.is_added()) else {
        return Ok(false);
    };
    match end {
        Some(end) => writer.address(after, call.place_of(end)),
        None => writer.address(gimli::DW_AT_call_pc, call.place_of(inside)),
    }
    site.copy(is_tail_call, writer);

    // The old entry of a callee, and its name, lead to the original.
    let instruction = executable.analysis.program.decode(call.old).filter(|it| it.end() == call.old_end());
    let callee = match instruction.map(|instruction| instruction.flow) {
        Some(Flow::Call(callee) | Flow::Jump(callee) | Flow::Branch(callee)) => {
            copies.around(callee).filter(|copy| copy.original.start == callee)
        }
        _ => None,
    };
    match (callee, site.reference(origin)) {
        (Some(callee), Some(old)) => writer.refer_to_function(origin, callee.entry, old),
        _ => _ = site.copy(origin, writer),
    }
    writer.entry(site.tag, Children::Yes);
    Ok(true)
}

pub(super) fn write_argument(argument: &OldEntry<'_, '_>, variables: &Variables<'_>, writer: &mut Writer) {
    let expression = |name: DwAt| {
        let AttributeValue::Exprloc(expression) = argument.value(name)? else { return None };
        Some((name, expression.0.slice(), variables.needs(expression, argument.unit.encoding())?))
    };
    let value = expression(gimli::DW_AT_call_value).or_else(|| expression(gimli::DW_AT_GNU_call_site_value));
    if let Some((_, place, _)) = expression(gimli::DW_AT_location)
        && let Some((name, value, needs)) = value
        && needs.temporaries.is_empty()
    {
        writer.expression(gimli::DW_AT_location, place);
        writer.expression(name, value);
        writer.entry(argument.tag, Children::No);
    }
}
