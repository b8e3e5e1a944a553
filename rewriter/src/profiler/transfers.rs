//! What the map says about a routine's calls and jumps. Their order there gives the numbers of their sites.

use eelrs_arch::Addr;
use eelrs_arch::graph::{BlockId, Entrances};
use eelrs_map::{Target, Transfer};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::paths::Ranks;
use crate::analysis::{Callee, Routine};
use crate::selection::{Selection, Treatment};

/// The imports that moved routines call or jump to, numbered in the order of those routines.
#[derive(Default)]
pub(super) struct Imports<'e>(FxHashMap<&'e str, u32>);

impl<'e> Imports<'e> {
    pub(super) fn new(selection: &Selection<'e>) -> Self {
        let moved: Vec<Routine<'e>> = selection
            .executable()
            .routines()
            .filter(|routine| *selection.treatment(routine.id()) == Treatment::Moved)
            .collect();
        let imports_of = |&routine: &Routine<'e>| {
            let sites = routine.calls().chain(jumps(routine)).filter(|(_, callee)| matches!(callee, Callee::Import(_)));
            sites.filter_map(move |(block, _)| Some(routine.import(block)?.0))
        };
        let mut numbers = FxHashMap::default();
        for name in moved.par_iter().flat_map_iter(imports_of).collect::<Vec<_>>() {
            let next = numbers.len() as u32;
            numbers.entry(name).or_insert(next);
        }
        Self(numbers)
    }

    pub(super) fn names(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.0.len()];
        for (&name, &number) in &self.0 {
            names[number as usize] = name.into();
        }
        names
    }
}

/// The blocks that jump out of the routine or through a pointer, in order, each with where to.
fn jumps(routine: Routine<'_>) -> Vec<(BlockId, Callee)> {
    let mut jumps: Vec<(BlockId, Callee)> = Vec::new();
    for (edge, callee) in routine.tail_calls() {
        let block = routine.graph()[edge].from;
        match jumps.last_mut() {
            // A table of other routines is as good as a pointer.
            Some((last, known)) if *last == block => *known = Callee::Unknown,
            _ => jumps.push((block, callee)),
        }
    }
    jumps
}

/// The blocks whose sites follow those of the calls.
pub(super) fn jumping_blocks(routine: Routine<'_>) -> Vec<BlockId> {
    jumps(routine).into_iter().map(|(block, _)| block).collect()
}

/// Those of them whose [`Target`] is a pointer.
pub(super) fn pointer_jumps(routine: Routine<'_>) -> Vec<BlockId> {
    let is_pointer = |&(block, callee): &(BlockId, Callee)| target(routine, block, callee, |_| 0) == Target::Pointer;
    jumps(routine).into_iter().filter(is_pointer).map(|(block, _)| block).collect()
}

fn target<'e>(routine: Routine<'e>, block: BlockId, callee: Callee, import: impl FnOnce(&'e str) -> u32) -> Target {
    let known = match callee {
        Callee::Routine(_) => routine.analysis.routines.called(callee).map(|id| Target::Routine(id.index() as u32)),
        Callee::Import(_) => routine.import(block).map(|(name, _)| Target::Import(import(name))),
        Callee::System(_) => Some(Target::System),
        Callee::Unknown => None,
    };
    known.unwrap_or(Target::Pointer)
}

/// `ranks` are there if the map has the routine's blocks.
pub(super) fn describe(routine: Routine<'_>, ranks: Option<&Ranks>, imports: &Imports<'_>) -> Vec<Transfer> {
    let mut transfers = Vec::new();
    for (is_jump, sites) in [(false, routine.calls().collect()), (true, jumps(routine))] {
        for (block, callee) in sites {
            transfers.push(Transfer {
                address: routine.graph().last(block).address.0,
                block: ranks.map(|ranks| ranks.of(block)),
                is_jump,
                target: target(routine, block, callee, |name| imports.0[name]),
            });
        }
    }
    transfers
}

/// The names by which other files can call the routine.
pub(super) fn exports(routine: Routine<'_>) -> Vec<String> {
    let entries = routine.graph().entered_by(Entrances::CALL).map(|block| routine.graph().address(block));
    entries.flat_map(|entry| exports_at(routine, entry)).map(str::to_owned).collect()
}

/// Those of one of its entries.
pub(super) fn exports_at<'e>(routine: Routine<'e>, entry: Addr) -> impl Iterator<Item = &'e str> {
    let symbols = routine.analysis.program.image.symbols();
    let from_here = &symbols[symbols.partition_point(|symbol| symbol.address < entry)..];
    let here = from_here.iter().take_while(move |symbol| symbol.address == entry);
    here.filter(|symbol| symbol.exported).map(|symbol| &*symbol.name)
}
