//! lld's call graph profile: a line `caller callee count`, from which the linker puts hot callers and callees together.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use object::ObjectSymbol;
use rustc_hash::FxHashMap;

use super::lacks;
use crate::model::add;
use crate::original::Original;
use crate::{Result, printable};

/// A warning names no more.
const MOST_NAMES: usize = 10;

/// Returns a warning if some routines had to be left out.
pub(super) fn write(original: &Original<'_>, out: &mut dyn Write) -> Result<Option<String>> {
    let routines = &original.object.map.routines;
    if routines.iter().all(|routine| routine.name.is_none()) {
        return Err(lacks(original.object, "symbols", "rewrite the original before it is stripped"));
    }
    // The format has no escapes, and `#` starts a comment.
    let is_plain = |symbol: &&str| printable(symbol) == *symbol && !symbol.contains([' ', '#']) && !symbol.is_empty();
    let symbol = |index: usize| routines[index].name.as_deref().filter(is_plain);
    let places = places_by_name(original);
    let mut ambiguous = BTreeSet::new();
    let mut counts = BTreeMap::new();
    for call in original.calls(&original.object.counted_flows().collect::<Vec<_>>()) {
        let Some(site) = call.caller().filter(|site| site.routine != call.callee) else { continue };
        let Some((caller, callee)) = symbol(site.routine).zip(symbol(call.callee)) else { continue };
        // lld would move any one of the namesakes, and say nothing.
        let shared: Vec<&str> = [caller, callee].into_iter().filter(|name| places[name].len() > 1).collect();
        if shared.is_empty() {
            add(counts.entry((caller, callee)).or_default(), call.count);
        }
        ambiguous.extend(shared);
    }
    for ((caller, callee), count) in counts {
        writeln!(out, "{caller} {callee} {count}")?;
    }
    Ok((!ambiguous.is_empty()).then(|| warning(&ambiguous)))
}

/// The addresses that have each name, be they of code or of data.
fn places_by_name<'o>(original: &'o Original<'_>) -> FxHashMap<&'o str, BTreeSet<u64>> {
    let mut places = FxHashMap::<_, BTreeSet<_>>::default();
    for routine in &original.object.map.routines {
        if let Some(name) = &routine.name {
            places.entry(name.as_str()).or_default().insert(routine.address);
        }
    }
    for (address, symbol) in original.code().into_iter().flat_map(|code| code.symbols()) {
        if let Some(known) = symbol.name().ok().and_then(|name| places.get_mut(name)) {
            known.insert(address);
        }
    }
    places
}

fn warning(symbols: &BTreeSet<&str>) -> String {
    let mut names = symbols.iter().take(MOST_NAMES).copied().collect::<Vec<_>>().join(", ");
    if symbols.len() > MOST_NAMES {
        names += &format!(" and {} more", symbols.len() - MOST_NAMES);
    }
    format!(
        "lld cannot tell apart symbols that share a name, so these are left out: {names}; \
         Clang's -funique-internal-linkage-names gives each its own"
    )
}
