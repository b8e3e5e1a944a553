//! Which blocks ran, with probes only where no other blocks can tell.
//!
//! A block ran exactly if one of its successors did, provided that it dominates them and always gets to one. It also
//! ran exactly if one of its predecessors did, provided that they always get to it.

use eelrs_arch::graph::{BlockId, EdgeId};
use eelrs_arch::snippet::{Extension, Location, Op, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_map::Witness;

use super::paths::Ranks;
use crate::analysis::{Loops, RoutineFacts};
use crate::edit::Edits;
use crate::probes::state::State;

/// How far up the dominator tree a loop's header is looked for, which keeps the work linear.
const MAX_CLIMB: usize = 256;

/// The coverage probes of one routine.
pub(super) struct CoveragePlan {
    /// By rank.
    pub(super) witnesses: Vec<Witness>,
    /// In the order of the counters.
    probed: Vec<BlockId>,
    first_counter: u32,
}

impl CoveragePlan {
    pub(super) fn new(facts: &RoutineFacts<'_>, ranks: &Ranks) -> Self {
        let (routine, loops) = (facts.routine, &facts.loops);
        let (graph, dominators) = (routine.graph(), Loops::immediate_dominators(routine.graph()));
        let dominates = |header: BlockId, block: BlockId| {
            std::iter::successors(Some(block), |&block| dominators[block]).take(MAX_CLIMB).any(|it| it == header)
        };
        let successors = |block: BlockId| {
            let dominated =
                |edge: EdgeId| graph[edge].target().filter(|&next: &BlockId| dominators[next] == Some(block));
            graph.edges_from(block).map(dominated).collect::<Option<Vec<_>>>().filter(|_| routine.conserves_flow(block))
        };
        let predecessors = |block: BlockId| {
            let first_ways = graph
                .edges_to(block)
                .iter()
                .filter(|&&edge| !loops.is_back_edge(edge) || !dominates(block, graph[edge].from));
            let certain = |&edge: &EdgeId| {
                let from = graph[edge].from;
                let is_certain = graph.edges_from(from).len() == 1 && routine.conserves_flow(from);
                (is_certain && !loops.is_back_edge(edge)).then_some(from)
            };
            // With one way in, that block may as well look at this one.
            let is_worthwhile = graph.edges_to(block).len() > 1 && graph[block].entrances.is_empty();
            first_ways.map(certain).collect::<Option<Vec<_>>>().filter(|_| is_worthwhile)
        };

        let (mut witnesses, mut probed, mut is_relied_on) = (Vec::new(), Vec::new(), graph.block_map(false));
        for &block in loops.order().iter().rev() {
            let mut others = successors(block).filter(|_| !is_relied_on[block]);
            if others.is_none() {
                others = predecessors(block);
                for from in others.iter().flatten() {
                    is_relied_on[*from] = true;
                }
            }
            witnesses.push(match others {
                Some(others) => Witness::AnyOf(others.into_iter().map(|other| ranks.of(other)).collect()),
                None => {
                    probed.push(block);
                    Witness::Counter(probed.len() as u32 - 1)
                }
            });
        }
        witnesses.reverse();
        Self { witnesses, probed, first_counter: 0 }
    }

    pub(super) fn counters(&self) -> u64 {
        self.probed.len() as u64
    }

    /// Numbers its counters from `first` on.
    pub(super) fn assign(&mut self, first: u32) {
        self.first_counter = first;
        for witness in &mut self.witnesses {
            if let Witness::Counter(counter) = witness {
                *counter += first;
            }
        }
    }

    pub(super) fn add_probes(&self, facts: &RoutineFacts<'_>, state: &State, edits: &mut Edits<'_>) {
        let graph = facts.routine.graph();
        for (counter, &block) in (self.first_counter..).zip(&self.probed) {
            let is_free = |&index: &usize| !facts.view().is_reserved_before(block, index);
            let index = (0..graph.instructions(block).len()).find(is_free).unwrap_or(0);
            let mark = state.mark(counter);
            let probe = if state.shares_marks { set_once(mark) } else { Snippet::build(|s| set(s, mark)) };
            edits.before(block, index, probe);
        }
    }
}

fn set(s: &mut Snippet, mark: Location) {
    s.push(Op::StoreNarrow(mark, 1.into(), 1));
}

/// Threads that only read a mark do not take its cache line from each other.
fn set_once(mark: Location) -> Snippet {
    Snippet::build(|s| {
        let is_unset = s.place();
        s.branch_if(Operand::Narrow(mark, 1, Extension::Zero), Relation::Equal, 0, is_unset);
        s.seldom(is_unset, |s| set(s, mark));
    })
}
