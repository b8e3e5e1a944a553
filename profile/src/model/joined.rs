//! One calling context tree for all objects of a profile.
//!
//! An object's own tree has every ancestor of its contexts, those in other objects as [`Frame::Foreign`]. So the trees
//! are joined by merging equal chains of calls, whichever processes they come from.

use std::borrow::Cow;

use eelrs_runtime::interface::short_identity;
use rustc_hash::FxHashMap;

use super::contexts::with_callees;
use super::{ContextTree, Frame, Node, NodeId, Object, Recursion, add};

/// The contexts of a whole profile.
#[derive(Debug)]
pub struct JoinedTree<'a> {
    /// The roots of a [`ContextTree`], then every context after its parent. A frame is a routine of the node's owner,
    /// and a site an address in its parent's. A foreign frame stands for any calls in files that the profile lacks.
    pub nodes: Cow<'a, [Node]>,
    /// For each node, the position of its object. Roots and foreign frames have that of one of their callees.
    pub owners: Vec<usize>,
    /// The recursive calls and their counts, in no particular order.
    pub recursions: Vec<(Recursion, u64)>,
    /// For each object, where its nodes are here. Empty if these are simply the only object's.
    places: Vec<Vec<NodeId>>,
}

impl<'a> JoinedTree<'a> {
    /// Joins the trees of a profile's objects.
    pub fn of(objects: impl IntoIterator<Item = &'a Object>) -> Self {
        let objects: Vec<_> = objects.into_iter().collect();
        if let [Object { contexts, .. }] = objects[..]
            && !contexts.nodes().iter().any(|node| matches!(node.frame, Frame::Foreign { .. }))
        {
            let (nodes, recursions) = (contexts.nodes(), contexts.recursions().collect());
            return Self { nodes: nodes.into(), owners: vec![0; nodes.len()], recursions, places: Vec::new() };
        }
        let identities = objects.iter().map(|object| short_identity(object.map.identity));
        let positions: FxHashMap<u64, usize> = identities.zip(0..).collect();
        let roots = ContextTree::default().nodes().to_vec();
        let mut joined =
            Self { owners: vec![0; roots.len()], nodes: roots.into(), recursions: Vec::new(), places: Vec::new() };
        let mut children = FxHashMap::default();
        for (position, object) in objects.iter().enumerate() {
            let (nodes, mut places) = (object.contexts.nodes(), Vec::<NodeId>::new());
            let site_in = |joined: &Self, caller: NodeId, place: NodeId, site: Option<u64>| match (
                nodes[caller].frame,
                joined.nodes[place].frame,
            ) {
                (Frame::Foreign { .. }, Frame::Routine(routine)) => {
                    let sites = &objects[joined.owners[place]].map.routines[routine].call_sites;
                    sites.get(site?.checked_sub(1)? as usize).copied()
                }
                (Frame::Foreign { .. }, _) => None,
                _ => site,
            };
            for (id, node) in nodes.iter().enumerate() {
                let Some(caller) = node.parent else {
                    places.push(id);
                    continue;
                };
                let (owner, frame) = match node.frame {
                    Frame::Foreign { object, routine } => match positions.get(&object) {
                        Some(&owner) if (routine as usize) < objects[owner].map.routines.len() => {
                            (owner, Frame::Routine(routine as usize))
                        }
                        _ => (position, Frame::ABSENT),
                    },
                    own => (position, own),
                };
                let (parent, site) = (places[caller], site_in(&joined, caller, places[caller], node.site));
                let place = if frame == Frame::ABSENT && joined.nodes[parent].frame == frame {
                    parent
                } else {
                    let key = (parent, site, frame, (frame != Frame::ABSENT).then_some(owner));
                    *children.entry(key).or_insert_with(|| joined.push(parent, site, owner, frame))
                };
                add(&mut joined.nodes.to_mut()[place].calls, node.calls);
                add(&mut joined.nodes.to_mut()[place].recursive_calls, node.recursive_calls);
                places.push(place);
            }
            for (Recursion { from, site, to }, count) in object.contexts.recursions() {
                let site = site_in(&joined, from, places[from], site);
                joined.recursions.push((Recursion { from: places[from], site, to: places[to] }, count));
            }
            joined.places.push(places);
        }
        joined
    }

    /// Sums the weights that `weigh` gives to the nodes of the object at each position.
    pub fn weights(&self, weigh: impl Fn(usize) -> Vec<u64>) -> Vec<u64> {
        if let Cow::Borrowed(_) = self.nodes {
            return weigh(0);
        }
        let mut weights = vec![0; self.nodes.len()];
        for (position, places) in self.places.iter().enumerate() {
            places.iter().zip(weigh(position)).for_each(|(&place, weight)| add(&mut weights[place], weight));
        }
        weights
    }

    /// Adds to each node's weight those of its descendants.
    pub fn with_callees(&self, weights: Vec<u64>) -> Vec<u64> {
        with_callees(&self.nodes, weights)
    }

    /// The position of the object that the site of `node` is in.
    pub fn owner_of_site(&self, node: NodeId) -> usize {
        self.owners[self.nodes[node].parent.unwrap_or(node)]
    }

    fn push(&mut self, parent: NodeId, site: Option<u64>, owner: usize, frame: Frame) -> NodeId {
        self.nodes.to_mut().push(Node { parent: Some(parent), site, frame, calls: 0, recursive_calls: 0 });
        self.owners.push(owner);
        self.nodes.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use eelrs_runtime::format::Entry;

    use super::*;
    use crate::fixtures;
    use crate::model::Profile;

    /// `main` calls `visit` of a library from its second site, and that calls back `main` and `leaf`.
    fn program_and_library() -> Profile {
        let foreign = |object: u8, call| match fixtures::call(call) {
            Entry::Context { cell, routine, value, .. } => {
                Entry::Foreign { cell, routine, value, object: short_identity([object; 16]) }
            }
            other => other,
        };
        let own = [(0, 0, 0, 3, 1), (4, 1, 1, 5, 7), (4, 2, 0, 3, 2)].map(fixtures::call);
        let entries = own.into_iter().chain([foreign(8, (3, 2, 0, 4, 0))]);
        let mut profile = fixtures::profile(fixtures::routines_named(&["main", "leaf"]), entries);
        let mut library = fixtures::routines_named(&["visit"]);
        (library.identity, library.routines[0].call_sites) = ([8; 16], vec![0x51, 0x52]);
        let entries = [foreign(7, (0, 0, 0, 3, 0)), fixtures::call((3, 2, 0, 4, 3))];
        profile.objects.extend(fixtures::profile(library, entries).objects);
        profile
    }

    fn rows(tree: &JoinedTree<'_>) -> Vec<(Option<NodeId>, Option<u64>, Frame, u64)> {
        tree.nodes[3..].iter().map(|node| (node.parent, node.site, node.frame, node.calls)).collect()
    }

    #[test]
    fn a_chain_through_two_objects_is_one_chain() {
        let profile = program_and_library();
        let tree = JoinedTree::of(&profile.objects);
        let (first, second) = (Frame::Routine(0), Frame::Routine(1));
        let expected = [(Some(0), None, first, 3), (Some(3), Some(0x1022), first, 3), (Some(4), Some(0x51), second, 7)];
        assert_eq!((rows(&tree), &tree.owners[3..]), (expected.into(), &[0, 1, 0][..]));
        assert_eq!(tree.recursions, [(Recursion { from: 4, site: Some(0x52), to: 3 }, 2)]);
    }

    #[test]
    fn an_object_that_is_missing_leaves_a_frame_without_sites() {
        let mut profile = program_and_library();
        profile.objects.pop();
        let expected = [(Some(3), Some(0x1022), Frame::ABSENT, 0), (Some(4), None, Frame::Routine(1), 7)];
        assert_eq!(rows(&JoinedTree::of(&profile.objects))[1..], expected);
    }
}
