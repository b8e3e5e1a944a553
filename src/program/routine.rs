//! Routines, and the loops in them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::OnceLock;

use eelrs_arch::RegSet;
use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, EdgeMap, Entrances};
use eelrs_rewriter::analysis::{Dispatch, Loops, Reservations, RoutineFacts};

use super::{Block, Edge, Executable, Instruction, handle};

/// What is worked out about a routine when it is first asked for.
#[derive(Default)]
pub(super) struct Facts {
    loops: OnceLock<Loops>,
    dominators: OnceLock<BlockMap<Option<BlockId>>>,
    quiet_points: OnceLock<BlockMap<usize>>,
    reserved: OnceLock<Reserved>,
    exits: OnceLock<EdgeMap<bool>>,
    changes: OnceLock<RegSet>,
    kept: OnceLock<RegSet>,
}

/// Where an atomic update is under way.
#[derive(Default)]
pub(super) struct Reserved {
    pub before: BTreeSet<(BlockId, usize)>,
    pub edges: BTreeSet<EdgeId>,
}

/// A function, with the parts of it that the compiler moved out of line, and its control-flow graph.
///
/// ```
/// let executable = eelrs::Executable::open("/usr/bin/true")?;
/// for routine in executable.routines() {
///     for found in routine.loops() {
///         let is_reducible = found.blocks().all(|block| found.header().dominates(block));
///         println!("{routine} has a loop at {}, reducible: {is_reducible}", found.header());
///     }
/// }
/// # Ok::<(), eelrs::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Routine<'e> {
    pub(crate) executable: &'e Executable,
    pub(crate) inner: eelrs_rewriter::Routine<'e>,
}

/// A loop. One with several ways in is headed by the block that a depth-first search meets first.
#[derive(Clone, Copy)]
pub struct Loop<'e> {
    pub(super) header: Block<'e>,
}

handle!(Routine, |routine| (std::ptr::from_ref(routine.executable), routine.address()));
handle!(Loop, |found| found.header);

impl<'e> Routine<'e> {
    /// Its demangled symbol, or else `sub_` and its address.
    pub fn name(self) -> String {
        eelrs_profile::routine_name(self.symbol(), self.address()).into_owned()
    }

    /// Its symbol as it stands in the file.
    pub fn symbol(self) -> Option<&'e str> {
        self.inner.name()
    }

    /// Its main entry.
    pub fn address(self) -> u64 {
        self.inner.address().0
    }

    /// Its bytes of code.
    pub fn size(self) -> u64 {
        self.inner.size()
    }

    /// Its blocks, by address.
    pub fn blocks(self) -> impl Iterator<Item = Block<'e>> {
        self.inner.graph().blocks().map(move |id| self.block(id))
    }

    /// The blocks at which it is called. Hand-written code may have several.
    pub fn entries(self) -> impl Iterator<Item = Block<'e>> {
        self.inner.graph().entered_by(Entrances::CALL).map(move |id| self.block(id))
    }

    /// The edges of all its blocks.
    pub fn edges(self) -> impl Iterator<Item = Edge<'e>> {
        self.blocks().flat_map(Block::edges_out)
    }

    /// The instructions of all its blocks.
    pub fn instructions(self) -> impl Iterator<Item = Instruction<'e>> {
        self.blocks().flat_map(Block::instructions)
    }

    /// Its loops, by the addresses of their headers.
    pub fn loops(self) -> impl Iterator<Item = Loop<'e>> {
        self.blocks().filter_map(|block| block.innermost_loop().filter(|found| found.header == block))
    }

    pub(crate) fn block(self, id: BlockId) -> Block<'e> {
        Block { routine: self, id }
    }

    fn facts(self) -> &'e Facts {
        &self.executable.facts[self.inner.id()]
    }

    pub(super) fn nesting(self) -> &'e Loops {
        self.facts().loops.get_or_init(|| Loops::of(self.inner.graph()))
    }

    pub(super) fn dominators(self) -> &'e BlockMap<Option<BlockId>> {
        self.facts().dominators.get_or_init(|| Loops::immediate_dominators(self.inner.graph()))
    }

    pub(crate) fn quiet_points(self) -> &'e BlockMap<usize> {
        self.facts().quiet_points.get_or_init(|| {
            let facts = RoutineFacts::of(self.inner);
            self.inner.graph().blocks().map(|block| facts.quiet_point(block)).collect()
        })
    }

    pub(crate) fn kept_for_callers(self) -> RegSet {
        *self.facts().kept.get_or_init(|| self.inner.kept_for_callers())
    }

    pub(super) fn changes(self) -> RegSet {
        *self.facts().changes.get_or_init(|| self.inner.changes())
    }

    /// For each edge, whether it is a return or a tail call.
    pub(super) fn exits(self) -> &'e EdgeMap<bool> {
        self.facts().exits.get_or_init(|| {
            let (graph, frames) = (self.inner.graph(), self.inner.frames());
            let is_exit = |edge: EdgeId| match graph[edge].to {
                Destination::Return => true,
                Destination::Computed if self.inner.dispatch() != Dispatch::None => false,
                Destination::Outside(_) | Destination::Computed => !frames.keeps_frame(graph.last(graph[edge].from)),
                Destination::Block(_) | Destination::Nowhere => false,
            };
            graph.edges().map(is_exit).collect()
        })
    }

    pub(super) fn reserved(self) -> &'e Reserved {
        self.facts().reserved.get_or_init(|| {
            let Some(found) = Reservations::of(self.inner.graph()) else { return Reserved::default() };
            let instructions = self.instructions().map(|it| (it.block.id, it.index));
            Reserved {
                before: instructions.filter(|&(block, index)| found.before(block, index)).collect(),
                edges: self.inner.graph().edges().filter(|&edge| found.on_edge(edge)).collect(),
            }
        })
    }
}

impl<'e> Loop<'e> {
    /// The block that its back edges lead to.
    pub fn header(self) -> Block<'e> {
        self.header
    }

    /// The loop around it.
    pub fn parent(self) -> Option<Self> {
        let routine = self.header.routine;
        routine.nesting().parent(self.header.id).map(|header| Self { header: routine.block(header) })
    }

    /// 1 for an outermost loop.
    pub fn depth(self) -> usize {
        self.header.routine.nesting().depth(self.header.id) as usize
    }

    /// Its blocks, those of inner loops included.
    pub fn blocks(self) -> impl Iterator<Item = Block<'e>> {
        let around = |block: &Block<'e>| std::iter::successors(block.innermost_loop(), |found| found.parent());
        self.header.routine.blocks().filter(move |block| around(block).any(|found| found == self))
    }
}

/// Its name.
impl fmt::Display for Routine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&eelrs_profile::printable(&self.name()))
    }
}

impl fmt::Display for Loop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the loop at {}", self.header)
    }
}
