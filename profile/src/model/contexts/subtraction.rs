//! Takes an earlier stage of a tree from a later one.

use rustc_hash::FxHashMap;

use super::{ContextTree, NodeId};
use crate::map::ProgramMap;

impl ContextTree {
    /// Both have to be settled. A context stays if something was counted in it or below it.
    pub(in crate::model) fn subtract(&mut self, map: &ProgramMap, earlier: &Self) {
        let place = |parent: Option<NodeId>, node: &super::Node| (parent, node.site, node.frame);
        let own: FxHashMap<_, NodeId> =
            self.nodes.iter().enumerate().map(|(id, node)| (place(node.parent, node), id)).collect();
        let mut counterparts = Vec::<Option<NodeId>>::with_capacity(earlier.nodes.len());
        for node in &earlier.nodes {
            let parent = node.parent.map(|parent| counterparts[parent]);
            let is_orphan = parent == Some(None);
            counterparts.push(own.get(&place(parent.flatten(), node)).copied().filter(|_| !is_orphan));
        }

        let counted: FxHashMap<_, u64> = (earlier.links.iter())
            .filter_map(|link| Some(((counterparts[link.from]?, link.site, counterparts[link.to]?), link.count)))
            .collect();
        let mut is_needed = vec![false; self.nodes.len()];
        for link in &mut self.links {
            link.count = link.count.saturating_sub(counted.get(&(link.from, link.site, link.to)).copied().unwrap_or(0));
            is_needed[link.from.max(link.to)] |= link.count != 0;
        }
        self.notes.subtract(&earlier.notes, &counterparts);
        for node in self.notes.nodes() {
            is_needed[*node] = true;
        }
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                is_needed[parent] |= is_needed[id];
            }
        }
        self.links.retain(|link| is_needed[link.from.max(link.to)]);
        self.rebuild(map);
    }
}
