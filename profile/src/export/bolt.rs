//! BOLT's `.fdata`: how often control went from each instruction to each target, both by symbol and offset.
//!
//! BOLT knows a function by its symbol, so a routine's cold part is a function of its own here.

use std::collections::BTreeMap;
use std::io::Write;

use eelrs_arch::Flow;
use object::{ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

use super::{code_of, lacks};
use crate::model::{Graph, add};
use crate::original::{Code, Original, Route};
use crate::{Result, printable};

const OUTSIDE: &str = "0 [unknown] 0";

/// The name and the end of each function, by its start.
struct Functions(BTreeMap<u64, (String, u64)>);

/// Returns a warning if the profile does not tell where some computed gotos came from.
pub(super) fn write(original: &Original<'_>, out: &mut dyn Write) -> Result<Option<String>> {
    let functions = Functions::new(code_of(original)?);
    if !original.object.map.routines.iter().any(|routine| functions.0.contains_key(&routine.address)) {
        return Err(lacks(
            original.object,
            "symbols, which BOLT needs",
            "pass the unstripped rewritten file with --binary",
        ));
    }
    let routines = &original.object.map.routines;
    let flows = original.object.flows().collect::<Vec<_>>();
    let mut counts = BTreeMap::new();
    let mut unknown_gotos = 0;
    for (index, flow) in &flows {
        let blocks = &routines[*index].blocks;
        let graph = Graph::of(&routines[*index]);
        let mut ways_in = vec![0; blocks.len()];
        for to in graph.all().iter().filter_map(|(_, way)| way.block()) {
            ways_in[to as usize] += 1;
        }
        for (&(from, to), &count) in &flow.edges {
            let Some(last) = original.instructions(&blocks[from as usize]).pop() else { continue };
            // BOLT's blocks end only at branches and joins, and it takes an edge within a block for a stale profile.
            if ways_in[to as usize] > 1 || !(last.flow.is_call() || last.flow == Flow::Next) {
                add(counts.entry((Some(last.address.0), blocks[to as usize].address)).or_default(), count);
            }
        }
        for goto in original.gotos(*index, flow) {
            match goto.from.map(|from| original.last_address(&blocks[from as usize])) {
                Some(jump) => {
                    add(counts.entry((Some(jump), blocks[goto.to as usize].address)).or_default(), goto.count)
                }
                None => add(&mut unknown_gotos, goto.count),
            }
        }
    }
    for call in original.calls(&flows) {
        let site = call.from.filter(|_| call.route == Route::Straight);
        add(counts.entry((site.map(|site| site.address), routines[call.callee].address)).or_default(), call.count);
    }
    for ((from, to), count) in counts {
        let Some(to) = functions.locate(to) else { continue };
        writeln!(out, "{} {to} 0 {count}", from.and_then(|from| functions.locate(from)).as_deref().unwrap_or(OUTSIDE))?;
    }
    Ok((unknown_gotos > 0)
        .then(|| format!("{unknown_gotos} jumps to labels are left out, since the profile does not tell from where")))
}

impl Functions {
    /// BOLT numbers the local symbols of one name from 1, by address, be they of code or of data. It passes over any
    /// whose value is 0.
    fn new(code: &Code<'_>) -> Self {
        let mut symbols: Vec<_> = code.symbols().filter(|&(address, _)| address != 0).collect();
        symbols.sort_by_key(|(address, symbol)| (*address, symbol.kind() != SymbolKind::Text));
        let mut functions = BTreeMap::new();
        let mut namesakes = FxHashMap::<_, u32>::default();
        for (start, symbol) in symbols {
            let Ok(name) = symbol.name() else { continue };
            let mut text = printable(name).replace('\\', "\\\\").replace(' ', "\\ ");
            if symbol.is_local() {
                text += &format!("/{}", namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1));
            }
            if symbol.kind() == SymbolKind::Text && symbol.is_definition() {
                let end = if symbol.size() == 0 { u64::MAX } else { start.saturating_add(symbol.size()) };
                functions.entry(start).or_insert((text, end));
            }
        }
        Self(functions)
    }

    fn locate(&self, address: u64) -> Option<String> {
        let (start, (name, end)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| format!("1 {name} {:x}", address - start))
    }
}
