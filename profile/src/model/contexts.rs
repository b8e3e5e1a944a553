//! The calling context tree, merged over threads and processes.

use std::borrow::Cow;

use eelrs_runtime::interface::{FIRST_NODE, FOLDED_NODE, LOST_NODE, ROOT_NODE};
use rustc_hash::FxHashMap;

use super::add;
use crate::map::ProgramMap;

/// An index into [`ContextTree::nodes`].
pub type NodeId = usize;

/// A node for each call site and callee under its parent. A recursive call goes back to its ancestor's node.
#[derive(Debug)]
pub struct ContextTree {
    nodes: Vec<Node>,
    children: FxHashMap<(NodeId, Option<u64>, usize), NodeId>,
    recursions: FxHashMap<Recursion, u64>,
}

/// One calling context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// The caller's node, which has a lower index. `None` for the roots.
    pub parent: Option<NodeId>,
    /// Address of the call in the parent's routine, where there is one.
    pub site: Option<u64>,
    /// What runs here.
    pub frame: Frame,
    /// All entries, recursive ones included.
    pub calls: u64,
    /// The entries that came from this node or its descendants.
    pub recursive_calls: u64,
}

/// What a node stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Frame {
    /// The root above each thread's outermost routines.
    Start,
    /// The root above routines whose caller's context had been lost.
    UnknownCaller,
    /// The root above routines that were called from contexts for which the tree had no room.
    Folded,
    /// The routine with this index in the map.
    Routine(usize),
}

/// A call that goes back up the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Recursion {
    /// The caller.
    pub from: NodeId,
    /// Address of the call.
    pub site: Option<u64>,
    /// The caller or an ancestor of it.
    pub to: NodeId,
}

/// A context record with its cells taken apart. Node numbers are those of its file.
pub(super) struct ContextEntry {
    caller: u64,
    site: u64,
    routine: usize,
    entered: u64,
    count: u64,
}

impl ContextEntry {
    /// `None` if the map has no such routine.
    pub fn new(map: &ProgramMap, cell: u64, routine: u32, value: u64, count: u64) -> Option<Self> {
        let (bits, routine) = (map.site_bits, routine as usize);
        let entry =
            Self { caller: cell >> bits, site: cell & ((1 << bits) - 1), routine, entered: value >> bits, count };
        (routine < map.routines.len()).then_some(entry)
    }
}

impl Default for ContextTree {
    fn default() -> Self {
        let root = |frame| Node { parent: None, site: None, frame, calls: 0, recursive_calls: 0 };
        let nodes = [Frame::Start, Frame::UnknownCaller, Frame::Folded].map(root).into();
        Self { nodes, children: FxHashMap::default(), recursions: FxHashMap::default() }
    }
}

impl ContextTree {
    /// The node of [`Frame::Start`].
    pub const START: NodeId = 0;
    const UNKNOWN_CALLER: NodeId = 1;
    const FOLDED: NodeId = 2;

    /// The three roots, and then every context, each after its parent.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The recursive calls and their counts, in no particular order.
    pub fn recursions(&self) -> impl Iterator<Item = (Recursion, u64)> {
        self.recursions.iter().map(|(&recursion, &count)| (recursion, count))
    }

    /// How often each of the map's routines was entered.
    pub fn calls_by_routine(&self, map: &ProgramMap) -> Vec<u64> {
        let mut calls = vec![0; map.routines.len()];
        for node in &self.nodes {
            if let Frame::Routine(routine) = node.frame {
                add(&mut calls[routine], node.calls);
            }
        }
        calls
    }

    /// Adds the tree of one file.
    pub(super) fn merge(&mut self, map: &ProgramMap, mut entries: Vec<ContextEntry>) {
        // A node's number is higher than its parent's, so in this order it is made before anything is called from it.
        entries.sort_unstable_by_key(|entry| (entry.caller, entry.site, entry.routine));
        let roots = [(ROOT_NODE, Self::START), (LOST_NODE, Self::UNKNOWN_CALLER), (FOLDED_NODE, Self::FOLDED)];
        let mut merged: FxHashMap<u64, NodeId> = roots.into_iter().map(|(number, id)| (number.into(), id)).collect();
        for ContextEntry { caller, site, routine, entered, count } in entries {
            let from = merged.get(&caller).copied().unwrap_or(Self::UNKNOWN_CALLER);
            let site = self.site_address(map, from, site);
            let ancestor = merged.get(&entered).copied().filter(|_| entered <= caller);
            if let Some(to) = ancestor.filter(|&to| self.nodes[to].frame == Frame::Routine(routine)) {
                self.recurse(Recursion { from, site, to }, count);
                continue;
            }
            let child = self.child(from, site, routine);
            add(&mut self.nodes[child].calls, count);
            if entered > caller && entered >= FIRST_NODE.into() {
                merged.insert(entered, child);
            }
        }
    }

    fn site_address(&self, map: &ProgramMap, caller: NodeId, site: u64) -> Option<u64> {
        let Frame::Routine(routine) = self.nodes[caller].frame else { return None };
        map.routines[routine].call_sites.get(site.checked_sub(1)? as usize).copied()
    }

    fn child(&mut self, parent: NodeId, site: Option<u64>, routine: usize) -> NodeId {
        *self.children.entry((parent, site, routine)).or_insert_with(|| {
            let frame = Frame::Routine(routine);
            self.nodes.push(Node { parent: Some(parent), site, frame, calls: 0, recursive_calls: 0 });
            self.nodes.len() - 1
        })
    }

    fn recurse(&mut self, recursion: Recursion, count: u64) {
        if count > 0 {
            let node = &mut self.nodes[recursion.to];
            add(&mut node.calls, count);
            add(&mut node.recursive_calls, count);
            add(self.recursions.entry(recursion).or_default(), count);
        }
    }
}

impl Frame {
    /// The name of the routine, or the label of the root.
    pub fn name(self, map: &ProgramMap) -> Cow<'_, str> {
        match self {
            Self::Start => "[start]".into(),
            Self::UnknownCaller => "[unknown caller]".into(),
            Self::Folded => "[folded]".into(),
            Self::Routine(index) => map.routines[index].display_name(),
        }
    }
}
