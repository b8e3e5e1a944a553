//! Picks the heaviest part of the context tree, and lays it out as rows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{ObjectView, Report};
use crate::model::{ContextTree, Frame, JoinedTree, Need, NodeId, Weight, add, sum};

/// A callee that carries this many hundredths of a context's weight continues a chain from it.
const CHAIN_PERCENT: u128 = 97;
/// Fewer frames than this are not worth leaving out.
const SHORTEST_SKIP: usize = 2;

/// What becomes of chains of calls in which nothing happens but the next call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Chains {
    Whole,
    /// Only their two ends are shown, which leaves the rows for where the work is.
    Shortened,
}

/// The context tree, weighed.
pub(super) struct WeighedTree<'a> {
    pub joined: JoinedTree<'a>,
    /// For each node, its own weight and its descendants'.
    pub weights: Vec<u64>,
    /// The weight of all contexts, selected or not.
    pub total: u64,
    /// Among the nodes that were asked for and ran, each one's first child and next sibling, or else the start.
    family: Vec<[NodeId; 2]>,
    roots: Vec<NodeId>,
    /// How many nodes can be shown.
    pub size: usize,
}

/// A context that is shown.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub node: NodeId,
    pub depth: usize,
    /// No later row has the same parent.
    pub is_last: bool,
    /// The frames that are left out between it and the row that it hangs under.
    pub skipped: usize,
}

impl<'a> WeighedTree<'a> {
    /// Keeps the contexts of the selected routines, with their callers and callees.
    pub fn new(report: &Report<'a>) -> Self {
        let joined = JoinedTree::of(report.objects.iter().map(|view| view.object));
        let nodes = &joined.nodes;
        let mut weights = vec![0; nodes.len()];
        let mut visible = vec![false; nodes.len()];
        let mut within = vec![false; nodes.len()];
        let own_weights = joined.weights(|position| {
            let owner = &report.objects[position];
            let object = report.objects[position].object;
            let total = |index| report.function(owner, index).map_or(0, |function| function.instructions);
            match report.context_weight() {
                Weight::Instructions if !object.has(Need::ContextPaths) => {
                    object.contexts.apportion(&object.map, (0..object.map.routines.len()).map(total).collect())
                }
                weight => object.context_weights(weight),
            }
        });
        let total = sum(own_weights.iter().copied());
        let select = |view: &ObjectView<'_>| {
            view.object.map.routines.iter().map(|it| report.options.selects(&view.original, it)).collect()
        };
        let selected: Vec<Vec<bool>> = report.objects.iter().map(select).collect();
        for (id, node) in nodes.iter().enumerate() {
            let is_selected = matches!(node.frame, Frame::Routine(routine) if selected[joined.owners[id]][routine]);
            within[id] = is_selected || node.parent.is_some_and(|parent| within[parent]);
            // A callee comes with its caller, unless `--source` rules it out.
            let is_of_source = |pattern| {
                let original = &report.objects[joined.owners[id]].original;
                let routines = &original.object.map.routines;
                matches!(node.frame, Frame::Routine(index) if original.is_defined_in(&routines[index], pattern))
            };
            if is_selected || (within[id] && report.options.source.as_ref().is_none_or(is_of_source)) {
                weights[id] = own_weights[id];
                visible[id] = node.calls > 0 || weights[id] > 0;
            }
        }
        let mut roots = Vec::new();
        let mut family = vec![[ContextTree::START; 2]; nodes.len()];
        let mut size = 0;
        for (id, node) in nodes.iter().enumerate().rev() {
            if !visible[id] || id == ContextTree::START {
                continue;
            }
            size += 1;
            match node.parent {
                None | Some(ContextTree::START) => roots.push(id),
                Some(parent) => {
                    let weight = weights[id];
                    add(&mut weights[parent], weight);
                    visible[parent] = true;
                    family[id][1] = std::mem::replace(&mut family[parent][0], id);
                }
            }
        }
        let tree = Self { joined, weights, total, family, roots: Vec::new(), size };
        Self { roots: tree.heaviest_first(roots), ..tree }
    }

    fn children(&self, node: NodeId) -> Vec<NodeId> {
        let children = std::iter::successors(Some(self.family[node][0]), |&child| Some(self.family[child][1]));
        self.heaviest_first(children.take_while(|&child| child != ContextTree::START).collect())
    }

    fn heaviest_first(&self, mut siblings: Vec<NodeId>) -> Vec<NodeId> {
        let JoinedTree { nodes, owners, .. } = &self.joined;
        siblings.sort_unstable_by_key(|&id| (Reverse(self.weights[id]), nodes[id].site, owners[id], nodes[id].frame));
        siblings
    }

    /// The far end of the chain that starts at `node`, and how many frames lie between, if that is long enough.
    fn chain_end(&self, node: NodeId) -> Option<(NodeId, usize)> {
        let continues =
            |&next: &NodeId| u128::from(self.weights[next]) * 100 >= u128::from(self.weights[node]) * CHAIN_PERCENT;
        let heaviest = |&at: &NodeId| self.children(at).first().copied().filter(continues);
        let (between, end) = std::iter::successors(heaviest(&node), heaviest).enumerate().last()?;
        (between >= SHORTEST_SKIP).then_some((end, between))
    }
}

/// The contexts that may be chosen next, heaviest first and otherwise in the order of their arrival.
#[derive(Default)]
struct Candidates {
    /// Each with the index of the chosen row that it would hang under.
    rows: Vec<(Row, Option<usize>)>,
    heap: BinaryHeap<(u64, Reverse<usize>)>,
}

impl Candidates {
    fn push(&mut self, tree: &WeighedTree<'_>, row: Row, parent: Option<usize>) {
        self.heap.push((tree.weights[row.node], Reverse(self.rows.len())));
        self.rows.push((row, parent));
    }

    fn pop(&mut self) -> Option<(Row, Option<usize>)> {
        self.heap.pop().map(|(_, Reverse(index))| self.rows[index])
    }
}

/// The `limit` heaviest contexts, depth first.
pub(super) fn outline(tree: &WeighedTree<'_>, limit: usize, chains: Chains) -> Vec<Row> {
    let mut candidates = Candidates::default();
    for &node in &tree.roots {
        candidates.push(tree, Row { node, depth: 0, is_last: false, skipped: 0 }, None);
    }
    // Each chosen row has the indices of those that hang under it, and `top` those of the rest.
    let mut chosen = Vec::<(Row, Vec<usize>)>::new();
    let mut top = Vec::new();
    while chosen.len() < limit
        && let Some((row, parent)) = candidates.pop()
    {
        let index = chosen.len();
        chosen.push((row, Vec::new()));
        parent.map_or(&mut top, |parent| &mut chosen[parent].1).push(index);
        let mut offer =
            |node, skipped| candidates.push(tree, Row { node, depth: row.depth + 1, skipped, ..row }, Some(index));
        if chains == Chains::Shortened
            && let Some((end, skipped)) = tree.chain_end(row.node)
        {
            offer(end, skipped);
        } else {
            for child in tree.children(row.node) {
                offer(child, 0);
            }
        }
    }
    depth_first(&chosen, &top)
}

fn depth_first(chosen: &[(Row, Vec<usize>)], top: &[usize]) -> Vec<Row> {
    let mut rows = Vec::with_capacity(chosen.len());
    let mut pending = vec![top];
    while let Some(siblings) = pending.pop() {
        if let Some((&first, later)) = siblings.split_first() {
            let (row, children) = &chosen[first];
            rows.push(Row { is_last: later.is_empty(), ..*row });
            pending.extend([later, children]);
        }
    }
    rows
}
