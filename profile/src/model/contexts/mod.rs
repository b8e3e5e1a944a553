//! The calling context tree, merged over threads and processes.

mod building;
mod notes;
mod subtraction;

use std::borrow::Cow;

pub(super) use building::ContextEntry;
use building::Link;
pub(super) use notes::Notes;

use super::add;
use crate::map::ProgramMap;

/// An index into [`ContextTree::nodes`].
pub type NodeId = usize;

/// A node for each call site and callee under its parent. A recursive call goes back to its ancestor's node.
///
/// Nodes are numbered breadth first, so equal trees have equal numbers however they were put together.
#[derive(Debug)]
pub struct ContextTree {
    nodes: Vec<Node>,
    recursions: Vec<(Recursion, u64)>,
    /// The tree's own calls, and then those that are still to be merged into it.
    links: Vec<Link>,
    /// The node numbers that `links` use.
    numbers: usize,
    notes: Notes,
    /// How many notes there were when the tree was last settled.
    settled_notes: usize,
}

/// One calling context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// The caller's node, which has a lower index. `None` for the roots.
    pub parent: Option<NodeId>,
    /// Address of the call in the parent's routine, where there is one. Under a foreign frame, the site's number.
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
    /// The same deep in a chain of tail calls, as it makes one more through a pointer. Its parent is the caller of the
    /// whole chain, and its entries are counted elsewhere. A [joined tree](super::JoinedTree) has it as a routine under
    /// [`Self::TailCalls`].
    AfterJumps(usize),
    /// Tail calls that were not followed. Only a joined tree has these.
    TailCalls,
    /// A routine of another rewritten file, which is here only as an ancestor.
    Foreign {
        /// That file's short identity.
        object: u64,
        /// The index in its map.
        routine: u32,
    },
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

/// The calls from one node and site to another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContextCall {
    /// The caller.
    pub from: NodeId,
    /// Address of the call.
    pub site: Option<u64>,
    /// The callee.
    pub to: NodeId,
    /// How many.
    pub count: u64,
}

impl ContextCall {
    /// It goes back up the tree.
    pub fn is_recursive(&self) -> bool {
        self.to <= self.from
    }
}

/// The calls into each of `nodes` from its parent, and then the `recursions`.
pub(super) fn calls(nodes: &[Node], recursions: &[(Recursion, u64)]) -> impl Iterator<Item = ContextCall> {
    let descents = nodes.iter().enumerate().filter_map(|(to, node)| {
        Some(ContextCall { from: node.parent?, site: node.site, to, count: node.calls - node.recursive_calls })
    });
    descents.chain(recursions.iter().map(|&(Recursion { from, site, to }, count)| ContextCall {
        from,
        site,
        to,
        count,
    }))
}

impl Default for ContextTree {
    fn default() -> Self {
        let root = |frame| Node { parent: None, site: None, frame, calls: 0, recursive_calls: 0 };
        let nodes = [Frame::Start, Frame::UnknownCaller, Frame::Folded].map(root).into();
        Self {
            nodes,
            recursions: Vec::new(),
            links: Vec::new(),
            numbers: Self::ROOTS,
            notes: Notes::default(),
            settled_notes: 0,
        }
    }
}

impl ContextTree {
    /// The node of [`Frame::Start`].
    pub const START: NodeId = 0;
    const UNKNOWN_CALLER: NodeId = 1;
    pub(super) const ROOTS: usize = 3;

    /// The three roots, and then every context, each after its parent.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The recursive calls and their counts.
    pub fn recursions(&self) -> impl Iterator<Item = (Recursion, u64)> {
        self.recursions.iter().copied()
    }

    /// The calls into each node from its parent, and then the recursive ones.
    pub fn calls(&self) -> impl Iterator<Item = ContextCall> {
        calls(&self.nodes, &self.recursions)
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

    /// For each of the map's routines, the node in which it was called most, or else [`Self::START`].
    pub fn busiest(&self, map: &ProgramMap) -> Vec<NodeId> {
        let mut busiest = vec![Self::START; map.routines.len()];
        for (id, node) in self.nodes.iter().enumerate() {
            if let Frame::Routine(routine) = node.frame
                && node.calls > self.nodes[busiest[routine]].calls
            {
                busiest[routine] = id;
            }
        }
        busiest
    }

    /// Adds to each node's weight those of its descendants.
    pub fn with_callees(&self, weights: Vec<u64>) -> Vec<u64> {
        with_callees(&self.nodes, weights)
    }

    /// Shares each routine's total among its nodes by their calls, with nothing lost to rounding.
    pub(crate) fn apportion(&self, map: &ProgramMap, mut totals: Vec<u64>) -> Vec<u64> {
        let mut calls = self.calls_by_routine(map);
        let share = |node: &Node| {
            let Frame::Routine(routine) = node.frame else { return 0 };
            let total = &mut totals[routine];
            let calls = &mut calls[routine];
            // After a fork, a routine can run without having been called.
            let share = (u128::from(*total) * u128::from(node.calls.min(*calls))).checked_div(u128::from(*calls));
            let share = share.map_or(*total, |share| share as u64);
            *total -= share;
            *calls = calls.saturating_sub(node.calls);
            share
        };
        self.nodes.iter().map(share).collect()
    }
}

/// Adds to the weight of each of `nodes`, which come after their parents, those of its descendants.
pub(super) fn with_callees(nodes: &[Node], mut weights: Vec<u64>) -> Vec<u64> {
    for (id, node) in nodes.iter().enumerate().rev() {
        if let Some(parent) = node.parent {
            let weight = weights[id];
            add(&mut weights[parent], weight);
        }
    }
    weights
}

impl Frame {
    /// The routines of files that a profile does not include.
    pub const ABSENT: Self = Self::Foreign { object: 0, routine: 0 };

    /// What the subject of a context record stands for in `map`.
    pub(super) fn of_subject(map: &ProgramMap, subject: u32) -> Option<Self> {
        match (subject as usize).checked_sub(map.routines.len()) {
            None => Some(Self::Routine(subject as usize)),
            Some(index) => (map.has_transfers && index < map.routines.len()).then_some(Self::AfterJumps(index)),
        }
    }

    /// The name of the routine, or the label of the root.
    pub fn name(self, map: &ProgramMap) -> Cow<'_, str> {
        match self {
            Self::Start => "[start]".into(),
            Self::UnknownCaller => "[unknown caller]".into(),
            Self::Folded => "[folded]".into(),
            Self::Foreign { .. } => "[other file]".into(),
            Self::TailCalls => "[tail calls]".into(),
            Self::AfterJumps(index) => format!("{} [after tail calls]", map.routines[index].display_name()).into(),
            Self::Routine(index) => map.routines[index].display_name(),
        }
    }
}
