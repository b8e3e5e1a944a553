//! Dominators, by the method of Lengauer and Tarjan with path compression.
//!
//! The usual iterative method takes quadratic time on a deep nest of loops, or a long row of exits to one block.

use eelrs_arch::graph::{BlockId, BlockMap, Entrances, Graph};

/// A block's number in a depth-first search. The root, from which all entrances are reached, has 0.
type Number = usize;

const NONE: Number = usize::MAX;

/// For each block, the nearest other one that every way to it passes through.
pub(super) fn immediate(graph: &Graph) -> BlockMap<Option<BlockId>> {
    let Search { blocks, numbers, parents } = Search::of(graph);
    let count = blocks.len();
    let mut forest = Forest { ancestors: vec![NONE; count], best: (0..count).collect(), semi: (0..count).collect() };
    let (mut buckets, mut dominators) = (vec![Vec::new(); count], vec![0; count]);
    for number in (1..count).rev() {
        let (block, parent) = (blocks[number], parents[number]);
        let from_root = (!graph[block].entrances.is_empty()).then_some(0);
        let predecessors = graph.predecessors(block).map(|from| numbers[from]).filter(|&from| from != NONE);
        for from in predecessors.chain(from_root) {
            let best = forest.evaluate(from);
            forest.semi[number] = forest.semi[number].min(forest.semi[best]);
        }
        buckets[forest.semi[number]].push(number);
        forest.ancestors[number] = parent;
        for waiting in std::mem::take(&mut buckets[parent]) {
            let best = forest.evaluate(waiting);
            dominators[waiting] = if forest.semi[best] < forest.semi[waiting] { best } else { parent };
        }
    }
    let mut found = graph.block_map(None);
    for number in 1..count {
        if dominators[number] != forest.semi[number] {
            dominators[number] = dominators[dominators[number]];
        }
        found[blocks[number]] = (dominators[number] != 0).then(|| blocks[dominators[number]]);
    }
    found
}

struct Search {
    /// By number. That of the root means nothing.
    blocks: Vec<BlockId>,
    /// By block.
    numbers: BlockMap<Number>,
    /// By number.
    parents: Vec<Number>,
}

impl Search {
    fn of(graph: &Graph) -> Self {
        let mut search = Self { blocks: vec![BlockId(0)], numbers: graph.block_map(NONE), parents: vec![0] };
        let mut pending: Vec<(BlockId, Number)> = graph.entered_by(Entrances::all()).map(|block| (block, 0)).collect();
        while let Some((block, parent)) = pending.pop() {
            if search.numbers[block] == NONE {
                let number = search.blocks.len();
                search.numbers[block] = number;
                search.blocks.push(block);
                search.parents.push(parent);
                pending.extend(graph.successors(block).map(|next| (next, number)));
            }
        }
        search
    }
}

/// The part of the search tree that has been dealt with. All is by number.
struct Forest {
    ancestors: Vec<Number>,
    /// The node with the lowest semidominator on the way up to the ancestor.
    best: Vec<Number>,
    semi: Vec<Number>,
}

impl Forest {
    /// The node with the lowest semidominator on the way from `node` up to the root of its tree, that root aside.
    fn evaluate(&mut self, node: Number) -> Number {
        let (mut way, mut last) = (Vec::new(), node);
        while self.ancestors[last] != NONE && self.ancestors[self.ancestors[last]] != NONE {
            way.push(last);
            last = self.ancestors[last];
        }
        for below in way.into_iter().rev() {
            let above = self.ancestors[below];
            if self.semi[self.best[above]] < self.semi[self.best[below]] {
                self.best[below] = self.best[above];
            }
            self.ancestors[below] = self.ancestors[above];
        }
        self.best[node]
    }
}

#[cfg(test)]
mod tests {
    use eelrs_arch::graph::{Destination, EdgeKind, GraphBuilder};
    use petgraph::algo::dominators::simple_fast;
    use petgraph::graph::DiGraph;

    use super::*;

    #[test]
    fn the_iterative_method_agrees_on_random_graphs() {
        let mut state = 1u32;
        let mut below = |limit: u32| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 16) % limit
        };
        for _ in 0..2000 {
            let (root, mut builder) = (1 + below(24), GraphBuilder::default());
            let mut edges = vec![(root, root)];
            for block in 0..root {
                let is_entered = block == 0 || below(12) == 0;
                builder.block(if is_entered { Entrances::CALL } else { Entrances::empty() });
                edges.extend(is_entered.then_some((root, block)));
                for _ in 0..=below(2) {
                    let next = below(root);
                    builder.edge(EdgeKind::Taken, Destination::Block(BlockId(next)));
                    edges.push((block, next));
                }
            }
            let expected = simple_fast(&DiGraph::<(), ()>::from_edges(&edges), root.into());
            let nearest = |block: u32| expected.immediate_dominator(block.into()).map(|node| node.index() as u32);
            let expected: Vec<_> = (0..root).map(|it| nearest(it).filter(|&node| node != root).map(BlockId)).collect();
            assert_eq!(immediate(&builder.finish()).as_values_slice(), expected, "{edges:?}");
        }
    }
}
