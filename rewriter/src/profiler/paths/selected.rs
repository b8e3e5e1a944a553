//! Selective path profiling: each listed path gets versions of its blocks and one counter, and nothing else is counted.

use eelrs_arch::graph::BlockId;
use eelrs_map::{Arrival, EndKind, Numbering, Pin};
use rustc_hash::FxHashMap;

use super::{Counters, Onward, PathPlan};
use crate::analysis::{BlockCopy, Routine};
use crate::profiler::weights::Weights;

/// A path that is to be counted, as the reports of `--mode paths` name it.
#[derive(Clone, Debug)]
pub struct SelectedPath {
    /// The address of its routine.
    pub routine: u64,
    /// The first part of its id.
    pub end: u32,
    /// The second.
    pub number: u64,
    /// The addresses of its blocks, if they are known.
    pub blocks: Option<Vec<u64>>,
    /// What to call it in messages.
    pub origin: String,
}

impl PathPlan {
    /// Makes this a plan that counts only the `selected` paths, or says which cannot be counted and why.
    pub(in crate::profiler) fn select(
        &mut self,
        routine: Routine<'_>,
        selected: &[&SelectedPath],
        order: &[BlockId],
        weights: &mut Weights,
    ) -> Result<Vec<BlockCopy>, String> {
        let (graph, described) = (routine.graph(), self.described_blocks(routine, order));
        let numbering = Numbering::new(&described).expect("the numbers were made to fit");
        let (mut versions, mut pins) = (FxHashMap::default(), Vec::new());
        for path in selected {
            let fault = |fault: &str| format!("{}: {fault}", path.origin);
            let end = self.ends.get(path.end as usize).filter(|end| path.number < end.paths);
            let end = end.ok_or_else(|| fault("the routine has no path with this id"))?.described;
            let (mut steps, mut at) = (Vec::new(), (end.from.block, path.number));
            let start = loop {
                steps.push((order[at.0 as usize], at.1));
                match numbering.step_back(at.0, at.1).expect("the number is in range") {
                    (Arrival::Edge(from), number) => at = (from.block, number),
                    (start, _) => break start,
                }
            };
            let addresses = steps.iter().rev().map(|&(block, _)| graph.address(block).0);
            if path.blocks.as_ref().is_some_and(|blocks| !addresses.eq(blocks.iter().copied())) {
                return Err(fault(
                    "the path with this id has other blocks; list paths from a profile made without --guide",
                ));
            }
            // Whether a path finished, or lost its number, only shows beside the counts of all others.
            if end.kind != EndKind::Checkpoint && !matches!(start, Arrival::Resumed(_)) {
                let shared = steps.into_iter().filter(|(block, _)| self.blocks[*block].known.is_none());
                versions.extend(shared.map(|version| (version, weights.of_block(graph, version.0))));
                pins.push(Pin { end: path.end, number: path.number, counter: Some(0) });
            }
        }
        pins.sort_unstable();
        pins.dedup();
        let copies = self.add_versions(routine, &versions, weights);

        let is_selected = |end: u32, known: Option<u64>| {
            known.is_some_and(|number| pins.binary_search(&Pin { end, number, counter: Some(0) }).is_ok())
        };
        let mut edges = self.edges.values_mut();
        for (block, copy) in self.blocks.values_mut().zip(&copies) {
            for edge in edges.by_ref().take(graph.edges_from(copy.origin).len()) {
                (edge.end, edge.onward) = (edge.end.filter(|&end| is_selected(end, block.known)), Onward::Nothing);
            }
            block.checkpoint = block.checkpoint.filter(|&end| is_selected(end, block.known));
            // No number is ever needed, so general copies pass for versions.
            (block.known, block.storage) = (block.known.or(Some(0)), None);
        }
        for end in self.ends.iter_mut() {
            end.counters = Counters::None;
        }
        self.pins = pins;
        Ok(copies)
    }
}
