//! What routines weigh together with their callees.

use rustc_hash::FxHashMap;

use super::JoinedTree;
use crate::model::{NodeId, RoutineKey, add};

impl JoinedTree<'_> {
    /// For each routine, the `weights` of its contexts and of all below them, each once.
    pub(crate) fn inclusive_by_routine(&self, weights: Vec<u64>) -> FxHashMap<RoutineKey, u64> {
        let weights = self.with_callees(weights);
        let mut children = vec![Vec::new(); self.nodes.len()];
        let mut pending = Vec::<(NodeId, bool)>::new();
        for (id, node) in self.nodes.iter().enumerate() {
            match node.parent {
                Some(parent) => children[parent].push(id),
                None => pending.push((id, false)),
            }
        }
        let mut totals = FxHashMap::default();
        let mut open = FxHashMap::<RoutineKey, usize>::default();
        while let Some((id, is_done)) = pending.pop() {
            if let Some(routine) = self.routine_of(id) {
                let activations = open.entry(routine).or_default();
                if is_done {
                    *activations -= 1;
                    continue;
                }
                if *activations == 0 {
                    add(totals.entry(routine).or_default(), weights[id]);
                }
                *activations += 1;
                pending.push((id, true));
            }
            pending.extend(children[id].iter().map(|&child| (child, false)));
        }
        totals
    }

    /// For each node, whether it is a context of a routine that `is_chosen`, or below one.
    pub(crate) fn within(&self, mut is_chosen: impl FnMut(RoutineKey) -> bool) -> Vec<bool> {
        let mut within = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            within.push(
                node.parent.is_some_and(|parent| within[parent]) || self.routine_of(id).is_some_and(&mut is_chosen),
            );
        }
        within
    }
}
