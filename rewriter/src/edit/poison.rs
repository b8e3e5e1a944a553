//! Snippets that overwrite all that probes would be allowed to, so that a wrong "dead" shows at once.

use eelrs_arch::Snippet;
use eelrs_arch::graph::{BlockId, Entrances, Graph};
use eelrs_arch::snippet::{Local, Location};

use super::{Edits, Entrance, Routine};

const JUNK: i64 = -0x2152_4111;

impl<'e> Routine<'e> {
    /// Edits that poison the start of each block, and both sides of each call and each way out.
    pub fn poisoned(self) -> Edits<'e> {
        let (graph, spare_words) = (self.graph(), self.spare_words());
        let stack_pointer = Local::Register(self.abi().stack_pointer);
        let mut edits = Edits::new(graph);
        for block in graph.blocks() {
            let (last, length) = (graph.last(block), graph.instructions(block).len());
            if graph[block].entrances.contains(Entrances::CALL) {
                edits.on_entrance(block, Entrance::Call, Snippet::poison());
            }
            let leaves = last.flow.is_call() || graph.edges_from(block).any(|edge| graph[edge].target().is_none());
            if !(follows_only_a_call(graph, block) || leaves && length == 1) {
                edits.before(block, 0, Snippet::poison());
            }
            if leaves {
                edits.before_last(block, Snippet::poison());
            }
            if let Some(offset) = spare_words[block.index()] {
                edits.before_last(block, Snippet::build(|s| s.store(Location::at(stack_pointer, offset), JUNK)));
            }
            for edge in graph.edges_from(block).filter(|_| last.flow.is_call()) {
                edits.on_edge(edge, Snippet::poison());
            }
        }
        edits
    }
}

/// Whether the poison after a call serves for `block` too.
fn follows_only_a_call(graph: &Graph, block: BlockId) -> bool {
    graph[block].entrances.is_empty() && graph.predecessors(block).all(|from| graph.last(from).flow.is_call())
}
