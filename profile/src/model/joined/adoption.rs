//! Putting a routine under the one that jumped to it from another file, or through a linkage table.
//!
//! No probe can pass a context along such a jump. Its callee was counted under the call that began the chain, and the
//! jump as a call of outside code. Where those leave only one jumper, the callee moves under it. Where they leave a
//! doubt, it moves under [`Frame::TailCalls`].

use rustc_hash::{FxHashMap, FxHashSet};

use super::JoinedTree;
use crate::map::{Target, Transfer};
use crate::model::{ContextCall, ContextTree, Exports, Frame, NodeId, Object, RoutineKey, sum};

/// A node, and the address of one of its routine's calls or jumps.
pub(super) type Origin = (NodeId, Option<u64>);

/// The jumps from one context and site to outside code.
#[derive(Clone, Copy)]
struct Exit<'a> {
    node: NodeId,
    address: u64,
    /// `None` for a jump through a pointer.
    import: Option<&'a str>,
    count: u64,
    /// The node lies below the call that began the chain, and is not an ancestor that recursion led back to.
    is_below: bool,
}

/// What a call is known to lead to first.
#[derive(PartialEq)]
enum FirstCallee {
    OneOf(Vec<RoutineKey>),
    /// Whatever a pointer held.
    Any,
    /// Code without probes, which may call back.
    Outside,
}

struct Adoption<'t, 'a> {
    tree: &'t mut JoinedTree<'a>,
    objects: &'t [&'a Object],
    exports: Exports<'a>,
}

/// Moves the callees, which may then come before their parents. Returns whether any has moved.
pub(super) fn adopt<'a>(tree: &mut JoinedTree<'a>, objects: &[&'a Object]) -> bool {
    if objects.iter().all(|object| object.contexts.outside_calls().next().is_none()) {
        return false;
    }
    let mut adoption = Adoption { tree, objects, exports: Exports::of(objects) };
    let exits = adoption.exits_by_call();
    let is_in_doubt = |call: &ContextCall| exits.contains_key(&(call.from, call.site));
    let calls: Vec<ContextCall> = adoption.tree.calls().filter(is_in_doubt).collect();
    for call in calls {
        adoption.place(call, &exits[&(call.from, call.site)]);
    }
    !tree.moved.is_empty()
}

impl<'a> Adoption<'_, 'a> {
    fn transfer(&self, (node, site): Origin) -> Option<&'a Transfer> {
        let (position, routine) = self.tree.routine_of(node)?;
        self.objects[position].transfer_at(routine, site?)
    }

    /// The exits that may have led to instrumented code.
    fn exits(&self) -> Vec<Exit<'a>> {
        let mut exits = Vec::new();
        for (position, object) in self.objects.iter().enumerate() {
            for (node, site, &count) in object.contexts.outside_calls() {
                let node = self.tree.place(position, node);
                let address = self.tree.address_of_site(self.objects, node, site.into());
                let Some(jump) = self.transfer((node, address)).filter(|transfer| transfer.is_jump) else { continue };
                let import = match jump.target {
                    Target::Import(index) => {
                        Some(self.objects[self.tree.owners[node]].map.imports[index as usize].as_str())
                    }
                    Target::Pointer => None,
                    Target::Routine(_) | Target::System => continue,
                };
                if import.map_or(self.objects.len() > 1, |name| !self.exports.named(name).is_empty()) {
                    exits.push(Exit { node, address: jump.address, import, count, is_below: true });
                }
            }
        }
        exits
    }

    /// The exits of the chains of tail calls that each call begins.
    fn exits_by_call(&self) -> FxHashMap<Origin, Vec<Exit<'a>>> {
        let mut recursions = FxHashMap::<NodeId, Vec<Origin>>::default();
        for (call, _) in &self.tree.recursions {
            recursions.entry(call.to).or_default().push((call.from, call.site));
        }
        let mut by_call = FxHashMap::<Origin, Vec<Exit<'a>>>::default();
        for exit in self.exits() {
            let mut pending = vec![(exit.node, true)];
            let mut seen = FxHashSet::default();
            while let Some((id, is_below)) = pending.pop() {
                let node = self.tree.nodes[id];
                let descent = node.parent.map(|parent| ((parent, node.site), is_below));
                let returns = recursions.get(&id).into_iter().flatten().map(|&origin| (origin, false));
                for (origin, is_below) in descent.into_iter().chain(returns).filter(|(origin, _)| seen.insert(*origin))
                {
                    let is_label = self.tree.nodes[origin.0].frame == Frame::TailCalls;
                    if is_label || self.transfer(origin).is_some_and(|transfer| transfer.is_jump) {
                        pending.push((origin.0, is_below));
                    } else {
                        by_call.entry(origin).or_default().push(Exit { is_below, ..exit });
                    }
                }
            }
        }
        by_call
    }

    fn first_callee(&self, origin: Origin) -> FirstCallee {
        let Some(transfer) = self.transfer(origin) else { return FirstCallee::Outside };
        let position = self.tree.owners[origin.0];
        let map = &self.objects[position].map;
        let routines = match transfer.target {
            Target::Routine(index) if map.routines[index as usize].left_alone.is_none() => {
                vec![(position, index as usize)]
            }
            Target::Import(index) => self.exports.named(&map.imports[index as usize]).to_vec(),
            Target::Pointer => return FirstCallee::Any,
            Target::Routine(_) | Target::System => Vec::new(),
        };
        if routines.is_empty() { FirstCallee::Outside } else { FirstCallee::OneOf(routines) }
    }

    /// Moves `call` if any of the `exits` of the chains from its site can have made it.
    fn place(&mut self, call: ContextCall, exits: &[Exit<'a>]) {
        let Some(callee) = self.tree.routine_of(call.to) else { return };
        let first = self.first_callee((call.from, call.site));
        if matches!(&first, FirstCallee::OneOf(routines) if routines.contains(&callee)) {
            return;
        }
        let names_callee = |exit: &&Exit<'_>| exit.import.is_some_and(|it| self.exports.named(it).contains(&callee));
        let mut jumps: Vec<&Exit<'_>> = exits.iter().filter(names_callee).collect();
        let is_all_by_jumps =
            matches!(first, FirstCallee::OneOf(_)) || sum(jumps.iter().map(|it| it.count)) == call.count;
        if jumps.is_empty() && first != FirstCallee::Outside {
            jumps.extend(exits.iter().filter(|exit| exit.import.is_none() && self.tree.owners[exit.node] != callee.0));
        }
        // What the callee itself has led to did not lead to it.
        jumps.retain(|exit| call.is_recursive() || !exit.is_below || !self.is_within(exit.node, call));
        let Some(jump) = jumps.first() else { return };
        let has_one_jumper = jumps.iter().all(|other| other.node == jump.node && other.is_below);
        let origin = if is_all_by_jumps && has_one_jumper {
            (jump.node, Some(jump.address).filter(|_| jumps.len() == 1))
        } else if first == FirstCallee::Outside {
            // It stays a callback, which claims no more than that.
            return;
        } else {
            (self.tree.label_of_tail_calls((call.from, call.site)), None)
        };
        self.tree.moved.insert(((call.from, call.site), callee), origin);
        if !call.is_recursive() {
            let node = &mut self.tree.nodes.to_mut()[call.to];
            node.parent = Some(origin.0);
            node.site = origin.1;
        }
    }

    /// Whether `node` is the callee of `call`, or lies below it.
    fn is_within(&self, node: NodeId, call: ContextCall) -> bool {
        let lineage = std::iter::successors(Some(node), |&id| self.tree.nodes[id].parent);
        lineage.take_while(|&id| id != call.from).any(|id| id == call.to)
    }
}

/// The nodes in an order in which each comes after its parent, with the roots first.
pub(super) fn parents_first(tree: &JoinedTree<'_>) -> Vec<NodeId> {
    let mut children = vec![Vec::new(); tree.nodes.len()];
    for (id, node) in tree.nodes.iter().enumerate() {
        if let Some(parent) = node.parent {
            children[parent].push(id);
        }
    }
    let mut order: Vec<NodeId> = (0..ContextTree::ROOTS).collect();
    let mut next = 0;
    while let Some(&id) = order.get(next) {
        order.append(&mut children[id]);
        next += 1;
    }
    order
}
