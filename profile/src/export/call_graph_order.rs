//! lld's call graph profile: a line `caller callee count`, from which the linker puts hot callers and callees together.

use std::collections::BTreeMap;
use std::io::Write;

use super::lacks;
use crate::model::add;
use crate::original::Original;
use crate::{Result, printable};

pub(super) fn write(original: &Original<'_>, out: &mut dyn Write) -> Result<()> {
    let routines = &original.object.map.routines;
    if routines.iter().all(|routine| routine.name.is_none()) {
        return Err(lacks(original.object, "symbols", "rewrite the original before it is stripped"));
    }
    // The format has no escapes, and `#` starts a comment.
    let is_plain = |symbol: &&str| printable(symbol) == *symbol && !symbol.contains([' ', '#']) && !symbol.is_empty();
    let symbol = |index: usize| routines[index].name.as_deref().filter(is_plain);
    let mut counts = BTreeMap::new();
    for call in original.calls(&original.object.counted_flows().collect::<Vec<_>>()) {
        if let Some(pair) = call.from.and_then(|site| symbol(site.routine)).zip(symbol(call.callee)) {
            add(counts.entry(pair).or_default(), call.count);
        }
    }
    counts.retain(|(caller, callee), _| caller != callee);
    Ok(counts.iter().try_for_each(|((caller, callee), count)| writeln!(out, "{caller} {callee} {count}"))?)
}
