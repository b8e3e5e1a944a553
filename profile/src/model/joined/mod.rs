//! One calling context tree for all objects of a profile.
//!
//! An object's own tree has every ancestor of its contexts, those in other objects as [`Frame::Foreign`]. So the trees
//! are joined by merging equal chains of calls, whichever processes they come from.

mod adoption;
mod inclusive;

use std::borrow::Cow;

use eelrs_runtime::interface::short_identity;
use rustc_hash::FxHashMap;

use self::adoption::Origin;
use super::contexts::{calls, with_callees};
use super::{ContextCall, ContextTree, Frame, Node, NodeId, Object, Recursion, RoutineKey, add};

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
    /// The node of [`Frame::TailCalls`] under each call that has one, while the tree is being made.
    labels: FxHashMap<Origin, NodeId>,
    /// Where the entries of a routine that were counted at a call have been [moved](adoption).
    moved: FxHashMap<(Origin, RoutineKey), Origin>,
}

impl<'a> JoinedTree<'a> {
    /// Joins the trees of a profile's objects.
    pub fn of(objects: impl IntoIterator<Item = &'a Object>) -> Self {
        let objects: Vec<_> = objects.into_iter().collect();
        let is_as_shown = |node: &Node| !matches!(node.frame, Frame::Foreign { .. } | Frame::AfterJumps(_));
        let mut joined = match objects[..] {
            [Object { contexts, .. }] if contexts.nodes().iter().all(is_as_shown) => {
                Self::with_nodes(contexts.nodes().into(), contexts.recursions().collect())
            }
            _ => Self::merged(&objects),
        };
        if adoption::adopt(&mut joined, &objects) {
            joined.settle_moves();
        }
        joined
    }

    fn with_nodes(nodes: Cow<'a, [Node]>, recursions: Vec<(Recursion, u64)>) -> Self {
        let (places, labels, moved) = Default::default();
        Self { owners: vec![0; nodes.len()], nodes, recursions, places, labels, moved }
    }

    fn merged(objects: &[&'a Object]) -> Self {
        let identities = objects.iter().map(|object| short_identity(object.map.identity));
        let positions: FxHashMap<u64, usize> = identities.zip(0..).collect();
        let mut joined = Self::with_nodes(ContextTree::default().nodes().to_vec().into(), Vec::new());
        let mut children = FxHashMap::default();
        for (position, object) in objects.iter().enumerate() {
            let nodes = object.contexts.nodes();
            let mut places = Vec::<NodeId>::new();
            let site_in = |joined: &Self, caller: NodeId, place: NodeId, site: Option<u64>| match nodes[caller].frame {
                Frame::Foreign { .. } => joined.address_of_site(objects, place, site?),
                _ => site,
            };
            for (id, node) in nodes.iter().enumerate() {
                let Some(caller) = node.parent else {
                    places.push(id);
                    continue;
                };
                let (owner, mut frame) = match node.frame {
                    Frame::Foreign { object, routine } => {
                        let known = |&owner: &usize| Some((owner, Frame::of_subject(&objects[owner].map, routine)?));
                        positions.get(&object).and_then(known).unwrap_or((position, Frame::ABSENT))
                    }
                    own => (position, own),
                };
                let mut parent = places[caller];
                let mut site = site_in(&joined, caller, places[caller], node.site);
                if let Frame::AfterJumps(routine) = frame {
                    parent = joined.label_of_tail_calls((parent, site));
                    site = None;
                    frame = Frame::Routine(routine);
                }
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

    fn label_of_tail_calls(&mut self, origin @ (node, site): Origin) -> NodeId {
        if let Some(&label) = self.labels.get(&origin) {
            return label;
        }
        let label = self.push(node, site, self.owners[node], Frame::TailCalls);
        self.labels.insert(origin, label);
        label
    }

    /// Moves the recursive calls too, and numbers the nodes so that each comes after its parent again.
    fn settle_moves(&mut self) {
        let order = adoption::parents_first(self);
        let mut numbers = vec![0; order.len()];
        for (number, &id) in order.iter().enumerate() {
            numbers[id] = number;
        }
        let renumbered = |(node, site): Origin| (numbers[node], site);
        for index in 0..self.recursions.len() {
            let Recursion { from, site, to } = self.recursions[index].0;
            let origin = self.routine_of(to).map_or((from, site), |callee| self.origin_of((from, site), callee));
            self.recursions[index].0 = Recursion { from: numbers[origin.0], site: origin.1, to: numbers[to] };
        }
        let moved = self.moved.iter().map(|(&(old, callee), &new)| ((renumbered(old), callee), renumbered(new)));
        self.moved = moved.collect();
        let node =
            |&id: &NodeId| Node { parent: self.nodes[id].parent.map(|parent| numbers[parent]), ..self.nodes[id] };
        self.nodes = order.iter().map(node).collect();
        self.owners = order.iter().map(|&id| self.owners[id]).collect();
        for place in self.places.iter_mut().flatten() {
            *place = numbers[*place];
        }
        if self.places.is_empty() {
            self.places.push(numbers);
        }
    }

    /// The calls into each node from its parent, and then the recursive ones.
    pub fn calls(&self) -> impl Iterator<Item = ContextCall> {
        calls(&self.nodes, &self.recursions)
    }

    /// The routine that runs in `node`, if it is one's.
    pub(crate) fn routine_of(&self, node: NodeId) -> Option<RoutineKey> {
        if let Frame::Routine(index) = self.nodes[node].frame { Some((self.owners[node], index)) } else { None }
    }

    /// Where a node of the object at `position` is here.
    pub(crate) fn place(&self, position: usize, node: NodeId) -> NodeId {
        self.places.get(position).map_or(node, |places| places[node])
    }

    /// The address of the site that has this `number` in the routine of `node`.
    pub(crate) fn address_of_site(&self, objects: &[&Object], node: NodeId, number: u64) -> Option<u64> {
        let (position, routine) = self.routine_of(node)?;
        objects[position].map.routines[routine].call_sites.get(number.checked_sub(1)? as usize).copied()
    }

    /// The node and site of the entries to `callee` that its own object has at `counted`.
    pub(crate) fn origin_of(&self, counted: Origin, callee: RoutineKey) -> Origin {
        self.moved.get(&(counted, callee)).copied().unwrap_or(counted)
    }

    /// Sums the weights that `weigh` gives to the nodes of the object at each position.
    pub fn weights(&self, weigh: impl Fn(usize) -> Vec<u64>) -> Vec<u64> {
        if let Cow::Borrowed(_) = self.nodes {
            return weigh(0);
        }
        let mut weights = vec![0; self.nodes.len()];
        for (position, places) in self.places.iter().enumerate() {
            for (&place, weight) in places.iter().zip(weigh(position)) {
                add(&mut weights[place], weight);
            }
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
        library.identity = [8; 16];
        library.routines[0].call_sites = vec![0x51, 0x52];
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
