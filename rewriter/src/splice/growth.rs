//! Growing the frame at the routine's entry, and shrinking it on each way out.

use eelrs_arch::Flow;
use eelrs_arch::graph::{BlockId, Destination, EdgeId};

use super::Splicer;

impl Splicer<'_> {
    /// Says that the following code runs before the frame has grown.
    pub(super) fn before_growth(&mut self) {
        self.out.set_grown(0);
    }

    pub(super) fn grow_frame(&mut self) {
        if self.draft.growth > 0 {
            self.isa.grow_frame(&mut self.out);
        }
    }

    /// Whether `edge` is a direct jump out of a frame that has grown.
    pub(super) fn shrinks_on(&self, edge: EdgeId) -> bool {
        self.draft.growth > 0 && matches!(self.graph[edge].to, Destination::Outside(_))
    }

    /// Adds what has to come just before the jump that takes `edge`.
    pub(super) fn shrink_on(&mut self, edge: EdgeId) {
        if self.shrinks_on(edge) {
            self.isa.shrink_frame(&mut self.out);
        }
    }

    /// Adds what has to come just before instruction `index` of `block`, if that returns or jumps out through a pointer.
    pub(super) fn shrink_before(&mut self, block: BlockId, index: usize) {
        let graph = self.graph;
        let leaves = || {
            matches!(graph.instructions(block)[index].flow, Flow::Return | Flow::IndirectJump)
                && graph.successors(block).next().is_none()
        };
        if self.draft.growth > 0 && leaves() {
            self.isa.shrink_frame(&mut self.out);
        }
    }
}
