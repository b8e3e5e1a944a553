//! Registers for the variables of snippets.
//!
//! A variable has one home in each block: a register that the program leaves alone for as long as the variable is in
//! use there. Blocks are joined, along the busiest edges first, while they have a free register in common. On the
//! edges that are left, the variable is moved. Where no register is free, a [word of the stack](super::stack_home)
//! may serve as one.

use eelrs_arch::graph::{BlockId, BlockMap, EdgeId, EdgeMap, Entrance, Graph};
use eelrs_arch::snippet::{Local, Route};
use eelrs_arch::{Abi, Reg, RegSet, Snippet};
use petgraph::unionfind::UnionFind;

use crate::analysis::{Doubt, Facts, Routine};
use crate::edit::Edits;

/// A variable gives up a fast home rather than move on an edge that runs at least this share of the time that it
/// spends in that home's busiest block.
const WORTH_A_SLOW_HOME: f32 = 0.4;

/// Where one variable is.
pub(super) struct Homes {
    pub(super) variable: Local,
    pub(super) in_block: BlockMap<Option<Reg>>,
    /// Whether its value matters at the start of each block.
    needed_at_start: BlockMap<bool>,
    /// And at the end of each, before the snippets of its edges.
    needed_at_end: BlockMap<bool>,
    /// The registers that it may have.
    pub(super) candidates: RegSet,
}

/// What allocating needs to know.
pub(super) struct Allocator<'a> {
    pub(super) routine: Routine<'a>,
    pub(super) graph: &'a Graph,
    pub(super) edits: &'a Edits<'a>,
    pub(super) facts: Facts<'a>,
    pub(super) weights: &'a EdgeMap<f32>,
    pub(super) abi: &'a Abi,
    /// What stands for the word of the stack that a variable can have, if there is one.
    pub(super) stack_home: RegSet,
    pub(super) route: Option<&'a Route>,
}

/// Whether `variable` is needed before `snippets`, given whether it is after them.
pub(super) fn needed_before<'s>(
    snippets: impl DoubleEndedIterator<Item = &'s Snippet>,
    variable: Local,
    needed_after: bool,
) -> bool {
    snippets.rev().fold(needed_after, |needed, snippet| snippet.needs(variable, needed))
}

impl Allocator<'_> {
    /// The homes of each variable that the edits mention, among the registers in `usable`.
    pub(super) fn allocate(&self, usable: RegSet) -> Result<Vec<Homes>, Doubt> {
        let count = self.edits.snippets().map(Snippet::variable_count).max().unwrap_or(0);
        let mut candidates = (usable & (self.abi.registers.scratch | self.abi.registers.spare)) | self.stack_home;
        let allocate_next = |number| {
            let homes = self.homes(Local::Variable(number), candidates)?;
            // Variables that never share a register cannot get in each other's way when they move.
            candidates -= homes.in_block.values().flatten().copied().collect::<RegSet>();
            Ok(homes)
        };
        (0..count).map(allocate_next).collect()
    }

    fn homes(&self, variable: Local, candidates: RegSet) -> Result<Homes, Doubt> {
        let graph = self.graph;
        let none = graph.block_map(false);
        let mut homes = Homes {
            variable,
            in_block: BlockMap::new(),
            needed_at_start: none.clone(),
            needed_at_end: none,
            candidates,
        };
        let is_needed_in = |block: BlockId, is_needed_at_end: bool| {
            needed_before(self.edits.within(block).map(|(_, snippet)| snippet), variable, is_needed_at_end)
        };
        for block in graph.blocks() {
            homes.needed_at_start[block] = is_needed_in(block, false);
        }
        // By edge, so that news from one case of a switch does not have all its cases looked at again.
        let mut pending: Vec<EdgeId> = graph.edges().collect();
        while let Some(edge) = pending.pop() {
            let (from, is_needed_after) = (graph[edge].from, homes.needed_after(graph, edge));
            if homes.needed_at_end(from) || !needed_before(self.edits.on_edges[edge].iter(), variable, is_needed_after)
            {
                continue;
            }
            homes.needed_at_end[from] = true;
            if !homes.needed_at_start(from) && is_needed_in(from, true) {
                homes.needed_at_start[from] = true;
                pending.extend(graph.edges_to(from));
            }
        }
        for block in graph.blocks().filter(|&block| !graph[block].entrances.is_empty()) {
            let ways = [Entrance::Call, Entrance::Label, Entrance::LandingPad].into_iter();
            let mut ways = ways.filter(|way| way.applies(graph[block].entrances));
            let needed = homes.needed_at_start(block);
            if ways.any(|way| needed_before(self.edits.at_entrance(block, way).iter(), variable, needed)) {
                return Err(Doubt::Edit(graph.address(block), "a variable is read before it is set"));
            }
        }
        let free = graph.blocks().map(|block| self.free_in(block, &homes)).collect::<Result<_, _>>()?;
        homes.in_block = self.coalesce(&homes, free);
        Ok(homes)
    }

    /// The registers that could be the variable's home in `block`; `None` if it needs none there.
    fn free_in(&self, block: BlockId, homes: &Homes) -> Result<Option<RegSet>, Doubt> {
        let mut needed = homes.needed_at_end(block);
        if !needed && !self.edits.within(block).any(|(_, snippet)| snippet.mentions(homes.variable)) {
            return Ok(None);
        }
        let (instructions, live) = (self.graph.instructions(block), self.facts.live_within(block));
        let (mut free, mut snippets) = (homes.candidates, self.edits.within(block).rev().peekable());
        for (index, instruction) in instructions.iter().enumerate().rev() {
            if needed && instruction.flow.is_routine_call() {
                free &= self.facts.lasting(block);
                if free.is_empty() {
                    return Err(Doubt::Edit(instruction.address, "a variable would have to outlive the call"));
                }
            }
            if needed {
                free -= (live[index] | live[index + 1] | instruction.writes) - self.stack_home;
                if free.overlaps(self.stack_home) && !self.routine.can_carry(block, index) {
                    free -= self.stack_home;
                }
            }
            while let Some((_, snippet)) = snippets.next_if(|&(position, _)| position == index) {
                if snippet.mentions(homes.variable) {
                    free -= live[index] - self.stack_home;
                }
                needed = snippet.needs(homes.variable, needed);
            }
        }
        if free.is_empty() {
            Err(Doubt::Edit(self.graph.address(block), "no register is free"))
        } else {
            Ok(Some(free))
        }
    }

    fn coalesce(&self, homes: &Homes, mut free: BlockMap<Option<RegSet>>) -> BlockMap<Option<Reg>> {
        let graph = self.graph;
        let carries = |&edge: &EdgeId| {
            let snippets = &self.edits.on_edges[edge];
            homes.needed_after(graph, edge) && snippets.iter().all(|snippet| snippet.needs(homes.variable, true))
        };
        let mut edges: Vec<EdgeId> = graph.edges().filter(carries).collect();
        edges.sort_by(|&a, &b| self.weights[b].total_cmp(&self.weights[a]));
        let weight = |block| graph.edges_from(block).map(|edge| self.weights[edge]).sum();
        let mut busiest: BlockMap<f32> = graph.blocks().map(weight).collect();
        let mut groups = UnionFind::<u32>::new(graph.len());
        for edge in edges {
            let ends = [graph[edge].from, graph[edge].target().expect("a variable is needed only in blocks")];
            let [a, b] = ends.map(|block| BlockId(groups.find_mut(block.0)));
            let (Some(free_a), Some(free_b), true) = (free[a], free[b], a != b) else { continue };
            let common = free_a & free_b;
            let loses_fast_home =
                |&group: &BlockId| free[group].is_some_and(|free| !common.overlaps(fastest(free, self.abi)));
            let loss = [a, b].into_iter().filter(loses_fast_home).map(|group| busiest[group]).fold(0.0, f32::max);
            if !common.is_empty() && self.weights[edge] >= loss * WORTH_A_SLOW_HOME {
                groups.union(a.0, b.0);
                let group = BlockId(groups.find_mut(a.0));
                (free[group], busiest[group]) = (Some(common), busiest[a].max(busiest[b]));
            }
        }
        graph.blocks().map(|block| best(free[BlockId(groups.find_mut(block.0))]?, self.abi)).collect()
    }
}

/// The best home among the `free` registers.
pub(super) fn best(free: RegSet, abi: &Abi) -> Option<Reg> {
    fastest(free, abi).last()
}

/// Those of the `free` homes that are of the fastest kind among them.
fn fastest(free: RegSet, abi: &Abi) -> RegSet {
    [free & abi.registers.scratch, free & abi.registers.spare].into_iter().find(|kind| !kind.is_empty()).unwrap_or(free)
}

impl Homes {
    pub(super) fn needed_at_start(&self, block: BlockId) -> bool {
        self.needed_at_start[block]
    }

    /// Whether it is needed where `edge` ends.
    pub(super) fn needed_after(&self, graph: &Graph, edge: EdgeId) -> bool {
        graph[edge].target().is_some_and(|target| self.needed_at_start(target))
    }

    pub(super) fn needed_at_end(&self, block: BlockId) -> bool {
        self.needed_at_end[block]
    }
}
