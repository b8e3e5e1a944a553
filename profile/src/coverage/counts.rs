//! The counts of one binary, by address.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Runs;
use crate::map::{Arrival, Block, Departure, Routine};
use crate::model::{Flow, Graph, Need, Way, add, sum};
use crate::original::Original;

pub(super) struct Counts {
    /// By address. No two overlap.
    stretches: Vec<Stretch>,
    /// The routines that were left alone, by address.
    left_alone: Vec<Range<u64>>,
    /// Where routines start.
    entries: FxHashSet<u64>,
    /// The edges into each block, by its address: the last byte of the block that they leave, and their count.
    edges: FxHashMap<u64, Vec<(u64, u64)>>,
    /// By the address of the instruction.
    choices: BTreeMap<u64, Choice>,
}

/// Instructions that ran equally often. As a rule, a block.
#[derive(Clone)]
pub(super) struct Stretch {
    pub code: Range<u64>,
    pub runs: Runs,
    /// Only an exception leads here.
    pub is_exceptional: bool,
    /// No edge leads on from here, and it does not return.
    pub is_dead_end: bool,
}

/// An instruction with several ways on.
pub(super) struct Choice {
    /// The way to the next instruction first, then the others by address, and last the way out of the routine.
    pub ways: Vec<Outcome>,
}

pub(super) struct Outcome {
    /// The block that it leads to, unless it leaves the routine.
    pub target: Option<Range<u64>>,
    pub taken: u64,
}

impl Counts {
    pub fn new(original: &Original<'_>) -> Self {
        let routines = &original.object.map.routines;
        let mut counts = Self {
            stretches: Vec::new(),
            left_alone: Vec::new(),
            entries: routines.iter().map(|routine| routine.address).collect(),
            edges: FxHashMap::default(),
            choices: BTreeMap::new(),
        };
        for (index, routine) in routines.iter().enumerate() {
            if routine.left_alone.is_some() {
                counts.left_alone.push(routine.address..routine.address.saturating_add(routine.size));
                continue;
            }
            let flow = original.object.flow(index).unwrap_or_else(|| Flow::idle(routine));
            let graph = Graph::of(routine);
            counts.add_blocks(routine, &graph, &flow);
            counts.add_slots(routine, original.object.has(Need::Flow).then_some(&flow));
            if original.object.has(Need::Flow) {
                counts.add_choices(original, routine, &graph, &flow);
            }
        }
        counts.stretches = without_overlaps(counts.stretches);
        counts
    }

    fn add_blocks(&mut self, routine: &Routine, graph: &Graph, flow: &Flow) {
        let is_normal = normal_blocks(routine, graph);
        for (index, block) in (0..).zip(&routine.blocks) {
            self.stretches.push(Stretch {
                code: code_of(block),
                runs: Some(flow.blocks[index as usize]),
                is_exceptional: !is_normal[index as usize],
                is_dead_end: graph.ways(index).len() == 0,
            });
        }
        for &(from, way) in graph.all() {
            if let Way::Block(to) = way {
                let last_byte = code_of(&routine.blocks[from as usize]).end.saturating_sub(1);
                let edges = self.edges.entry(routine.blocks[to as usize].address).or_default();
                edges.push((last_byte, flow.taken(from, way)));
            }
        }
    }

    /// A delay slot that its branch may skip is in no block. Only counted edges tell how often it ran.
    fn add_slots(&mut self, routine: &Routine, flow: Option<&Flow>) {
        let mut departures: Vec<Departure> = routine.ends.iter().map(|end| end.from).collect();
        for arrival in routine.blocks.iter().flat_map(|block| &block.arrivals) {
            if let Arrival::Edge(from) = arrival {
                departures.push(*from);
            }
        }
        let mut seen = FxHashSet::default();
        for Departure { block, slot } in departures {
            if slot > 0 && seen.insert(block) {
                let start = code_of(&routine.blocks[block as usize]).end;
                self.stretches.push(Stretch {
                    code: start..start.saturating_add(slot.into()),
                    runs: flow.map(|flow| flow.slots.get(&block).copied().unwrap_or(0)),
                    is_exceptional: false,
                    is_dead_end: false,
                });
            }
        }
    }

    fn add_choices(&mut self, original: &Original<'_>, routine: &Routine, graph: &Graph, flow: &Flow) {
        for index in graph.branching_blocks() {
            let block = &routine.blocks[index as usize];
            let outcome = |way: Way| Outcome {
                target: way.block().map(|to| code_of(&routine.blocks[to as usize])),
                taken: flow.taken(index, way),
            };
            let mut ways: Vec<_> = graph.ways(index).map(outcome).collect();
            let end = code_of(block).end;
            ways.sort_by_key(|way| way.target.as_ref().map_or((true, u64::MAX), |it| (it.start != end, it.start)));
            // Blocks that overlap end in the same instruction.
            let address = original.last_address(block);
            if let Some(known) = self.choices.get_mut(&address) {
                for (total, way) in known.ways.iter_mut().zip(ways) {
                    add(&mut total.taken, way.taken);
                }
            } else {
                self.choices.insert(address, Choice { ways });
            }
        }
    }

    pub fn stretch_at(&self, address: u64) -> Option<&Stretch> {
        self.stretches_in(address..address.saturating_add(1)).next()
    }

    /// Those that overlap `code`, short of the next routine: a row of a line table runs on through code without lines.
    pub fn stretches_in(&self, code: Range<u64>) -> impl Iterator<Item = &Stretch> {
        let first = self.stretches.partition_point(|stretch| stretch.code.end <= code.start);
        self.stretches[first..].iter().take_while(move |stretch| {
            let start = stretch.code.start;
            start < code.end && (start <= code.start || !self.entries.contains(&start))
        })
    }

    pub fn is_left_alone(&self, address: u64) -> bool {
        let after = self.left_alone.partition_point(|code| code.start <= address);
        self.left_alone[..after].last().is_some_and(|code| code.contains(&address))
    }

    /// Whether several ways lead to `address`.
    pub fn is_join(&self, address: u64) -> bool {
        self.edges.get(&address).is_some_and(|edges| edges.len() + usize::from(self.entries.contains(&address)) > 1)
    }

    /// How often the instruction at `address` ran, other than by an edge from code that `is_inside`.
    pub fn entries_at(&self, address: u64, is_inside: impl Fn(u64) -> bool) -> Runs {
        let edges = self.edges.get(&address).map_or(&[][..], Vec::as_slice);
        let from_inside = sum(edges.iter().filter(|&&(from, _)| is_inside(from)).map(|&(_, count)| count));
        Some(self.stretch_at(address)?.runs?.saturating_sub(from_inside))
    }

    pub fn choices_in(&self, code: Range<u64>) -> impl Iterator<Item = (u64, &Choice)> {
        let end = self.stretches_in(code.clone()).last().map_or(code.start, |last| last.code.end.min(code.end));
        self.choices.range(code.start..end.max(code.start)).map(|(&address, choice)| (address, choice))
    }
}

fn code_of(block: &Block) -> Range<u64> {
    block.address..block.address.saturating_add(block.size())
}

/// For each block, whether it can be reached without an exception.
fn normal_blocks(routine: &Routine, graph: &Graph) -> Vec<bool> {
    let is_start = |block: &Block| block.arrivals.iter().any(|it| matches!(it, Arrival::Entry | Arrival::Label));
    let mut is_normal: Vec<bool> = routine.blocks.iter().map(is_start).collect();
    let mut pending: Vec<u32> = (0..).zip(&is_normal).filter(|&(_, &starts)| starts).map(|(block, _)| block).collect();
    while let Some(block) = pending.pop() {
        for next in graph.ways(block).filter_map(Way::block) {
            if !std::mem::replace(&mut is_normal[next as usize], true) {
                pending.push(next);
            }
        }
    }
    is_normal
}

/// Sorts the stretches. Where some overlap, as when a branch skips a prefix, the common part gets the sum.
fn without_overlaps(mut stretches: Vec<Stretch>) -> Vec<Stretch> {
    stretches.sort_by_key(|stretch| stretch.code.start);
    let mut bounds: Vec<u64> = stretches.iter().flat_map(|stretch| [stretch.code.start, stretch.code.end]).collect();
    bounds.sort_unstable();
    bounds.dedup();
    let mut waiting = stretches.into_iter().peekable();
    let mut open = Vec::new();
    let mut parts = Vec::new();
    for pair in bounds.windows(2) {
        open.extend(std::iter::from_fn(|| waiting.next_if(|stretch| stretch.code.start <= pair[0])));
        open.retain(|stretch| stretch.code.end > pair[0]);
        let Some((first, others)) = open.split_first() else { continue };
        let mut part = Stretch { code: pair[0]..pair[1], ..first.clone() };
        for other in others {
            super::add_runs(&mut part.runs, other.runs);
            part.is_exceptional &= other.is_exceptional;
        }
        parts.push(part);
    }
    parts
}
