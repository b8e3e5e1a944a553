//! Merges the trees of threads and processes.
//!
//! Their calls are collected as they come, under node numbers that do not clash. One breadth-first walk then joins the
//! calls that have the same caller, site and callee. It runs whenever the collection has doubled, so the work is linear
//! and the memory a multiple of the merged tree's.

use std::num::NonZeroU64;

use eelrs_runtime::format::{Encoder, Sink};
use eelrs_runtime::interface::{FIRST_NODE, FOLDED_NODE, LOST_NODE, ROOT_NODE};

use super::{ContextTree, Frame, Node, NodeId, Notes, Recursion};
use crate::map::ProgramMap;
use crate::model::{add, sum};

// The roots have the same numbers in every file and in the tree.
const _: () = assert!(ROOT_NODE == 0 && LOST_NODE == 1 && FOLDED_NODE == 2 && FIRST_NODE == 3);
/// So few calls are not worth a walk yet.
const SMALL_COLLECTION: usize = 1 << 12;
const UNMERGED: NodeId = NodeId::MAX;

/// Calls from one node and site to a routine. The callee's node is new if its number is higher than the caller's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub from: usize,
    pub site: u32,
    routine: u32,
    /// The short identity of the routine's file, if that is another.
    object: Option<NonZeroU64>,
    pub to: usize,
    pub count: u64,
}

/// A context record with its cells taken apart. Node numbers are those of its file.
pub(in crate::model) struct ContextEntry(Link);

impl ContextEntry {
    /// `None` if the map has no such routine.
    pub fn new(map: &ProgramMap, cell: u64, routine: u32, value: u64, count: u64) -> Option<Self> {
        Link::new(map, cell, routine, value, count).filter(|_| Frame::of_subject(map, routine).is_some()).map(Self)
    }

    /// An ancestor in the file with the short identity `object`.
    pub fn foreign(map: &ProgramMap, cell: u64, routine: u32, value: u64, object: u64) -> Option<Self> {
        Some(Self(Link { object: Some(NonZeroU64::new(object)?), ..Link::new(map, cell, routine, value, 0)? }))
    }
}

impl Link {
    fn new(map: &ProgramMap, cell: u64, routine: u32, value: u64, count: u64) -> Option<Self> {
        let [from, to] = [cell, value].map(|cell| usize::try_from(cell >> map.site_bits).ok());
        let site = (cell & ((1 << map.site_bits) - 1)) as u32;
        Some(Self { from: from?, site, routine, object: None, to: to?, count })
    }

    fn frame(&self, map: &ProgramMap) -> Frame {
        let foreign = |object: NonZeroU64| Frame::Foreign { object: object.get(), routine: self.routine };
        self.object
            .map(foreign)
            .or(Frame::of_subject(map, self.routine))
            .expect("subjects are checked as they are added")
    }

    fn descends(&self) -> bool {
        self.to > self.from && self.to >= ContextTree::ROOTS
    }
}

impl ContextTree {
    /// Adds the tree of one file.
    pub(in crate::model) fn add(&mut self, map: &ProgramMap, entries: &[ContextEntry], mut notes: Notes) {
        let noted: Vec<NodeId> = notes.nodes().map(|node| *node).collect();
        let numbers = entries.iter().flat_map(|ContextEntry(link)| [link.from, link.to]).chain(noted.iter().copied());
        let highest = numbers.clone().max().unwrap_or(0);
        // Numbers serve as indices, so they are ranked if they are too far apart for that.
        let ranks = (highest / 4 > entries.len()).then(|| {
            let mut ranks: Vec<_> = numbers.chain(0..Self::ROOTS).collect();
            ranks.sort_unstable();
            ranks.dedup();
            ranks
        });
        let offset = self.numbers - Self::ROOTS;
        let renumbered =
            |number: usize| match ranks.as_ref().map_or(number, |ranks| ranks.partition_point(|&lower| lower < number))
            {
                root @ ..Self::ROOTS => root,
                rank => rank + offset,
            };
        self.links.extend(entries.iter().map(|&ContextEntry(link)| Link {
            from: renumbered(link.from),
            to: renumbered(link.to),
            ..link
        }));
        self.numbers = self.numbers.max(renumbered(highest) + 1);
        for node in notes.nodes() {
            *node = renumbered(*node);
        }
        self.notes.append(notes);
        if self.links.len() + self.notes.len() > 2 * (self.settled_links() + self.settled_notes) + SMALL_COLLECTION {
            self.settle(map);
        }
    }

    /// Merges all that has been added.
    pub(in crate::model) fn settle(&mut self, map: &ProgramMap) {
        if self.links.len() != self.settled_links() || self.notes.len() != self.settled_notes {
            self.rebuild(map);
        }
    }

    /// Makes the nodes anew from the links.
    pub(super) fn rebuild(&mut self, map: &ProgramMap) {
        let Self { mut links, numbers, mut notes, .. } = std::mem::take(self);
        let mut has_parent = vec![false; numbers];
        for link in links.iter().filter(|link| link.descends()) {
            has_parent[link.to] = true;
        }
        links.sort_unstable_by_key(|link| link.from);
        let mut first_link = vec![links.len(); numbers];
        for (index, link) in links.iter().enumerate().rev() {
            first_link[link.from] = index;
        }

        // The numbers that each node stands for, node by node. The calls of a missing node are an unknown caller's.
        let orphans =
            (Self::ROOTS..numbers).filter(|&number| !has_parent[number]).map(|number| (Self::UNKNOWN_CALLER, number));
        let mut queue: Vec<_> = (0..Self::ROOTS).zip(0..).chain(orphans).collect();
        queue.sort_unstable();
        let mut merged = vec![UNMERGED; numbers];
        let mut next = 0;
        let mut calls = Vec::new();
        self.nodes.reserve(links.len());
        while let Some(&(node, _)) = queue.get(next) {
            while let Some(&(_, number)) = queue.get(next).filter(|member| member.0 == node) {
                calls.extend(links[first_link[number]..].iter().take_while(|link| link.from == number));
                next += 1;
            }
            self.merge_calls(map, node, &mut calls, &mut merged, &mut queue);
        }
        for node in notes.nodes().filter(|node| **node >= Self::ROOTS) {
            *node = Some(merged[*node]).filter(|&node| node != UNMERGED).unwrap_or(Self::UNKNOWN_CALLER);
        }
        notes.settle();
        self.numbers = self.nodes.len();
        self.settled_notes = notes.len();
        self.notes = notes;
    }

    /// Empties `calls`, which are all from `node`. Each number that they enter is `merged` and joins the `queue`.
    fn merge_calls(
        &mut self,
        map: &ProgramMap,
        node: NodeId,
        calls: &mut Vec<Link>,
        merged: &mut [NodeId],
        queue: &mut Vec<(NodeId, usize)>,
    ) {
        let sites = if let Frame::Routine(routine) | Frame::AfterJumps(routine) = self.nodes[node].frame {
            &map.routines[routine].call_sites[..]
        } else {
            &[]
        };
        let is_foreign = matches!(self.nodes[node].frame, Frame::Foreign { .. });
        let place = |site: u32| if is_foreign { u64::from(site) } else { sites[site as usize - 1] };
        for call in calls.iter_mut().filter(|call| call.site as usize > sites.len() && !is_foreign) {
            call.site = 0;
        }
        let ancestor = |call: &Link, nodes: &[Node], merged: &[NodeId]| {
            Some(merged[call.to]).filter(|&to| !call.descends() && to <= node && nodes[to].frame == call.frame(map))
        };
        calls.sort_unstable_by_key(|call| (call.site, call.frame(map), ancestor(call, &self.nodes, merged)));
        let mut rest = &calls[..];
        while let Some(first) = rest.first() {
            let key = |call: &Link| (call.site, call.frame(map), ancestor(call, &self.nodes, merged));
            let (alike, later) = rest.split_at(rest.iter().take_while(|call| key(call) == key(first)).count());
            let count = sum(alike.iter().map(|call| call.count));
            let site = (first.site != 0).then(|| place(first.site));
            match key(first).2 {
                Some(_) if count == 0 => {}
                Some(to) => {
                    add(&mut self.nodes[to].calls, count);
                    add(&mut self.nodes[to].recursive_calls, count);
                    self.recursions.push((Recursion { from: node, site, to }, count));
                    self.links.push(Link { from: node, to, count, ..*first });
                }
                None => {
                    let to = self.nodes.len();
                    let frame = first.frame(map);
                    self.nodes.push(Node { parent: Some(node), site, frame, calls: count, recursive_calls: 0 });
                    self.links.push(Link { from: node, to, count, ..*first });
                    for call in alike {
                        if call.descends() && merged[call.to] == UNMERGED {
                            merged[call.to] = to;
                            queue.push((to, call.to));
                        }
                    }
                }
            }
            rest = later;
        }
        calls.clear();
    }

    fn settled_links(&self) -> usize {
        self.nodes.len() - Self::ROOTS + self.recursions.len()
    }

    /// Writes the entries from which [`Self::add`] makes this tree.
    pub(in crate::model) fn encode(&self, map: &ProgramMap, encoder: &mut Encoder<impl Sink>) {
        for &Link { from, site, routine, object, to, count } in &self.links {
            let [from, to] = [from, to].map(|node| (node as u64) << map.site_bits);
            match object {
                Some(object) => encoder.foreign(from | u64::from(site), routine, to, object.get()),
                None => encoder.context(from | u64::from(site), routine, to, count),
            }
        }
        self.notes.encode(map, encoder);
    }
}
