//! Which routines never return.
//!
//! A routine is taken not to return until a way out is found that passes only calls which do. Starting from that side
//! also catches routines that end in calls of each other.

use eelrs_arch::graph::{BlockId, Destination, Entrances, Graph};
use eelrs_arch::{Addr, Flow};

use crate::analysis::{Body, Callee, Program};

/// For each of `bodies`, whether it may return. `owner` finds the body that holds an address.
pub(super) fn find(
    program: &Program<'_>,
    bodies: &[Option<&Body>],
    owner: impl Fn(Addr) -> Option<usize>,
) -> Vec<bool> {
    let mut returns: Vec<bool> = bodies.iter().map(|body| body.is_none_or(|body| body.doubt.is_some())).collect();
    let mut seen: Vec<Vec<bool>> = bodies.iter().map(|body| vec![false; body.map_or(0, |b| b.graph.len())]).collect();
    // For each routine, the blocks that cannot be left until it is known to return.
    let mut waiting: Vec<Vec<(usize, BlockId)>> = vec![Vec::new(); bodies.len()];
    let mut pending: Vec<(usize, BlockId)> = Vec::new();
    for (routine, body) in bodies.iter().enumerate().filter_map(|(routine, body)| Some((routine, (*body)?))) {
        pending.extend(body.graph.entered_by(Entrances::all()).map(|block| (routine, block)));
    }
    while let Some((routine, block)) = pending.pop() {
        let Some(body) = bodies[routine].filter(|_| !returns[routine]) else { continue };
        let mut comes_back = |callee: Callee| match callee {
            Callee::Routine(address) => owner(address).is_none_or(|callee| {
                if !returns[callee] {
                    waiting[callee].push((routine, block));
                }
                returns[callee]
            }),
            Callee::Import(import) => import.may_return(),
            Callee::System(_) | Callee::Unknown => true,
        };
        if body.graph.last(block).flow.is_call() && !comes_back(body.callee(block)) {
            continue;
        }
        let mut leaves = false;
        for edge in body.graph.edges_from(block) {
            leaves |= match body.graph[edge].to {
                Destination::Block(next) => {
                    if !std::mem::replace(&mut seen[routine][next.index()], true) {
                        pending.push((routine, next));
                    }
                    false
                }
                Destination::Outside(target) => comes_back(program.callee_at(target)),
                Destination::Computed => comes_back(body.callee(block)),
                Destination::Return => true,
                Destination::Nowhere => is_called_over(&body.graph, block),
            };
        }
        if leaves {
            returns[routine] = true;
            pending.append(&mut waiting[routine]);
        }
    }
    returns
}

/// Whether `block` is data that a call just before it skips. That callee is the rest of the routine, and may return
/// for it.
fn is_called_over(graph: &Graph, block: BlockId) -> bool {
    const LONGEST_DATA: u64 = 64;
    let skips =
        |from| matches!(graph.last(from).flow, Flow::Call(target) if target - graph.address(block) <= LONGEST_DATA);
    graph.last(block).may_be_data() && graph.predecessors(block).any(skips)
}
