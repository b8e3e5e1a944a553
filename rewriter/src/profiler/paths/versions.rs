//! Giving busy paths code of their own, so that the place in the code is the path's number.
//!
//! A *version* is a copy of a block for one path that reaches it. In versions there is no number to keep, add to or
//! save across calls, and a path that ends in one costs a single count. A path that leaves the versions gets its number
//! set, and goes on in the *general* copies.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use eelrs_arch::graph::{BlockId, BlockMap, EdgeId, EdgeKind, EdgeMap, Entrance, Entrances, Graph};
use eelrs_map::{EndKind, Pin};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{BlockPlan, Counters, EdgePlan, Onward, PathPlan};
use crate::analysis::{BlockCopy, Routine};
use crate::profiler::order;
use crate::profiler::weights::Weights;

/// A block, and the number of a path to it.
pub(super) type Version = (BlockId, u64);

/// What a version costs in bytes beyond its instructions: the stubs of its side exits.
const OVERHEAD: u64 = 12;

/// Which versions are worth their size.
pub(in crate::profiler) struct Budget {
    /// Bytes of code.
    pub(in crate::profiler) size: u64,
    /// Executions for each byte.
    pub(in crate::profiler) density: f32,
    /// Of its block's executions.
    pub(in crate::profiler) share: f32,
}

/// A candidate, ordered by its executions for each byte.
struct Candidate {
    version: Version,
    weight: f32,
    size: u64,
}

impl Candidate {
    fn density(&self) -> f32 {
        self.weight / self.size as f32
    }
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.density().total_cmp(&other.density()).then(other.version.cmp(&self.version))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other) == Ordering::Equal
    }
}

impl Eq for Candidate {}

fn size(graph: &Graph, block: BlockId) -> u64 {
    let cases = graph.edges_from(block).filter(|&edge| graph[edge].kind == EdgeKind::Case).count() as u64;
    (graph.last(block).end() - graph.address(block)) + 4 * cases + OVERHEAD
}

impl PathPlan {
    /// The version that `edge` leads to from a copy with the number `known`, if there is to be one.
    fn next_version(&self, graph: &Graph, edge: EdgeId, known: Option<u64>) -> Option<Version> {
        let number = match self.edges[edge].onward {
            Onward::Add(increment) => known? + increment,
            Onward::Start(number) => number,
            Onward::Nothing => return None,
        };
        Some((graph[edge].target()?, number))
    }

    /// The starts that an edge shares with a lost path, which can only go on in a general copy.
    pub(super) fn general_starts(&self, graph: &Graph) -> FxHashSet<Version> {
        let shared = graph.edges().filter(|&edge| self.edges[edge].resumed.is_some());
        shared.filter_map(|edge| self.next_version(graph, edge, None)).collect()
    }

    /// The busiest versions within `budget`, each with its weight, taking branches to be independent.
    pub(in crate::profiler) fn busiest(
        &self,
        graph: &Graph,
        weights: &Weights,
        budget: &Budget,
    ) -> FxHashMap<Version, f32> {
        let mut seeds: FxHashMap<Version, f32> = FxHashMap::default();
        for &(block, _, number) in &self.starts {
            seeds.insert((block, number), weights.of_entrances(graph, block));
        }
        for edge in graph.edges() {
            let version = self.next_version(graph, edge, self.blocks[graph[edge].from].known);
            if let Some(version) = version {
                *seeds.entry(version).or_default() += weights[edge];
            }
        }
        let general = self.general_starts(graph);
        let candidate = |(version, weight): (Version, f32)| Candidate { version, weight, size: size(graph, version.0) };
        let mut candidates: BinaryHeap<_> =
            seeds.into_iter().filter(|(it, _)| !general.contains(it)).map(candidate).collect();
        let (mut chosen, mut room) = (FxHashMap::default(), budget.size);
        while let Some(best) = candidates.pop().filter(|best| best.density() >= budget.density) {
            let ((block, number), total) = (best.version, weights.of_block(graph, best.version.0));
            if self.blocks[block].known.is_some() || best.size > room || best.weight < budget.share * total {
                continue;
            }
            room -= best.size;
            chosen.insert(best.version, best.weight);
            for edge in graph.edges_from(block).filter(|&edge| matches!(self.edges[edge].onward, Onward::Add(_))) {
                let next = self.next_version(graph, edge, Some(number));
                candidates.extend(next.map(|next| candidate((next, best.weight * weights[edge] / total))));
            }
        }
        chosen
    }

    /// The versions of the blocks that several paths reach though they have no room for a number, and of the blocks
    /// that those paths come through.
    pub(in crate::profiler) fn without_room(&self, graph: &Graph, weights: &Weights) -> Vec<(Version, f32)> {
        let (mut versions, mut seen) = (Vec::new(), FxHashSet::default());
        let mut pending: Vec<BlockId> = graph.blocks().filter(|&block| !self.blocks[block].has_room).collect();
        while let Some(block) = pending.pop() {
            let paths = self.blocks[block].paths;
            if paths <= 1 || !seen.insert(block) {
                continue;
            }
            let weight = weights.of_block(graph, block) / paths as f32;
            versions.extend((0..paths).map(|number| ((block, number), weight)));
            for &edge in graph.edges_to(block) {
                if let Onward::Add(_) = self.edges[edge].onward {
                    pending.push(graph[edge].from);
                }
            }
        }
        versions
    }

    /// Makes this the plan of a graph with these `versions`, and returns that graph's blocks. The `weights` become its.
    pub(in crate::profiler) fn add_versions(
        &mut self,
        routine: Routine<'_>,
        versions: &FxHashMap<Version, f32>,
        weights: &mut Weights,
    ) -> Vec<BlockCopy> {
        let graph = routine.graph();
        let mut copier = Copier { versions, indices: FxHashMap::default(), nodes: Vec::new(), copies: Vec::new() };
        let mut starts = Vec::with_capacity(self.starts.len());
        for &(block, entrance, number) in &self.starts {
            let index = copier.copy_for(block, Some(number));
            let flags = if entrance == Entrance::LandingPad { Entrances::LANDING_PAD } else { !Entrances::LANDING_PAD };
            copier.copies[index.index()].entrances |= graph[block].entrances & flags;
            starts.push((index, entrance, number));
        }
        let mut done = 0;
        while let Some(&(block, number)) = copier.nodes.get(done) {
            for edge in graph.edges_from(block) {
                let Some(target) = graph[edge].target() else { continue };
                let next = self.next_version(graph, edge, number.or(self.blocks[block].known));
                let index = copier.copy_for(target, next.map(|(_, number)| number));
                copier.copies[done].targets.push(index);
            }
            done += 1;
        }

        let mut general_weights: BlockMap<f32> = graph.blocks().map(|block| weights.of_block(graph, block)).collect();
        let mut in_order: Vec<_> = versions.iter().collect();
        in_order.sort_unstable_by_key(|&(version, _)| version);
        for (&(block, _), weight) in in_order {
            general_weights[block] -= weight;
        }
        let share = |&(block, number): &(BlockId, Option<u64>)| {
            let weight = number.map_or(general_weights[block], |number| versions[&(block, number)]);
            (weight / weights.of_block(graph, block)).max(1e-6)
        };
        let shares: Vec<f32> = copier.nodes.iter().map(share).collect();
        let (copies, order) = order::arrange(routine, copier.copies, &shares, weights);

        let (mut blocks, mut edges, mut new_weights) = (BlockMap::new(), EdgeMap::new(), EdgeMap::new());
        let mut places = vec![BlockId(0); order.len()];
        for (place, &index) in (0..).zip(&order) {
            places[index] = BlockId(place);
            let (block, number) = copier.nodes[index];
            let general = self.blocks[block];
            blocks.push(number.map_or(general, |number| BlockPlan { known: Some(number), storage: None, ..general }));
            let plan = |edge: EdgeId| EdgePlan {
                resumed: self.edges[edge].resumed.filter(|_| number.is_none()),
                ..self.edges[edge]
            };
            edges.extend(graph.edges_from(block).map(plan));
            new_weights.extend(graph.edges_from(block).map(|edge| weights[edge] * shares[index]));
        }
        self.starts =
            starts.into_iter().map(|(index, entrance, number)| (places[index.index()], entrance, number)).collect();
        (self.blocks, self.edges, weights.edges) = (blocks, edges, new_weights);
        self.pin(graph, &copies);
        copies
    }

    /// Gives the paths that end in versions counters of their own, and takes them from ends that no other path reaches.
    fn pin(&mut self, graph: &Graph, copies: &[BlockCopy]) {
        let (mut edges, mut is_used) = (self.edges.values(), vec![false; self.ends.len()]);
        let traces = self.uses.traces;
        for (block, copy) in self.blocks.values_mut().zip(copies) {
            let ends = edges.by_ref().take(graph.edges_from(copy.origin).len()).filter_map(|edge| edge.end);
            let ends: Vec<u32> = ends.chain(block.checkpoint).collect();
            for end in ends {
                let plan = &self.ends[end as usize];
                match block.known.filter(|_| plan.paths > 1) {
                    None => is_used[end as usize] = true,
                    Some(number) if plan.described.kind == EndKind::Checkpoint && block.always_goes_on && !traces => {
                        self.pins.push(Pin { end, number, counter: None });
                        block.checkpoint = None;
                    }
                    Some(_) if !self.uses.pins() => is_used[end as usize] = true,
                    Some(number) => self.pins.push(Pin { end, number, counter: Some(0) }),
                }
            }
        }
        self.pins.sort_unstable();
        for (end, is_used) in self.ends.iter_mut().zip(is_used) {
            if !is_used {
                end.counters = Counters::None;
            }
        }
    }
}

/// Makes the copies that can be reached.
struct Copier<'a> {
    versions: &'a FxHashMap<Version, f32>,
    indices: FxHashMap<(BlockId, Option<u64>), BlockId>,
    /// The origin of each copy, and its number if it is a version.
    nodes: Vec<(BlockId, Option<u64>)>,
    copies: Vec<BlockCopy>,
}

impl Copier<'_> {
    /// The copy of `block` for a path with this number.
    fn copy_for(&mut self, block: BlockId, number: Option<u64>) -> BlockId {
        let node = (block, number.filter(|&number| self.versions.contains_key(&(block, number))));
        *self.indices.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.copies.push(BlockCopy { origin: block, entrances: Entrances::empty(), targets: Default::default() });
            BlockId(self.nodes.len() as u32 - 1)
        })
    }
}
