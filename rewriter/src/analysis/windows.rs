//! Where a routine has a register window of its own, on machines that have them.
//!
//! The conventions call a window's locals and ins preserved, but once the window is open they hold nothing of the
//! caller's that the routine does not hand back. No callee touches them, and they come back with the frame after an
//! exception or a switch of stacks, though not after `longjmp`.

use eelrs_arch::graph::{BlockId, BlockMap, Destination, Entrances, Graph};
use eelrs_arch::{Abi, Instruction, RegSet, Traits};

use super::{Body, Cloning, Dispatch, Switch};

/// The window state of one routine.
#[derive(Default)]
pub(crate) struct Windows {
    /// The registers that are live, while its window is open, only where its own code shows them to be.
    pub(crate) own: RegSet,
    /// Those of them that it never names.
    pub(crate) unnamed: RegSet,
    /// It has no window, and works on its caller's.
    pub(crate) borrows: bool,
    /// For each block, whether its window is certainly open at the start and at the end. Empty if it owns nothing.
    is_open: BlockMap<[bool; 2]>,
}

/// Whether the routine's window is open after `instruction`, given whether it was before.
fn after(is_open: bool, instruction: &Instruction) -> bool {
    instruction.traits.contains(Traits::OPENS_WINDOW) || is_open && !instruction.traits.contains(Traits::CLOSES_WINDOW)
}

impl Windows {
    pub(crate) fn of(abi: &Abi, body: &Body) -> Self {
        let Some(windows) = abi.windows else { return Self::default() };
        let (graph, all, windowed) =
            (&body.graph, body.graph.all_instructions(), abi.convention.preserved & abi.registers.scratch);
        let names =
            |it: &Instruction| it.reads | if it.traits.intersects(Traits::RENAMES) { it.kills } else { it.writes };
        let unnamed = all.iter().fold(windowed, |unnamed, it| unnamed - names(it));
        let openings = all.iter().filter(|it| it.traits.contains(Traits::OPENS_WINDOW)).count();
        // Code that was never seen may name any register, and come back at a label.
        let is_guarded = |switch: &Switch| matches!(switch.cloning, Some(Cloning::Guarded(..)));
        if openings != 1 || body.may_leak || !body.labels.is_empty() && body.switches.values().any(is_guarded) {
            return Self { borrows: openings == 0 && unnamed != windowed, ..Self::default() };
        }

        let is_open = solve(graph);
        // So may code out there that shares the window, and a computed jump without the window may reach a label.
        let has = |entrances| graph.entered_by(entrances).next().is_some();
        let has_labels = has(Entrances::LABEL);
        let is_doubtful = graph.edges().map(|edge| graph[edge]).any(|edge| match edge.to {
            Destination::Outside(_) => is_open[edge.from][1],
            Destination::Computed => is_open[edge.from][1] != has_labels,
            _ => false,
        });
        // No edge shows how a deeper frame gets to a landing pad or a label, nor what has to last until then.
        let own = if has_labels && body.dispatch == Dispatch::None || has(Entrances::LANDING_PAD) {
            unnamed & windows.locals
        } else {
            windowed
        };
        if is_doubtful { Self::default() } else { Self { own, unnamed: unnamed & own, borrows: false, is_open } }
    }

    /// Its own registers if the window is open at the start of `block`, or else none.
    pub(crate) fn at_start(&self, block: BlockId) -> RegSet {
        self.if_open(self.is_open.get(block).is_some_and(|is_open| is_open[0]))
    }

    /// The same for the end of `block`.
    pub(crate) fn at_end(&self, block: BlockId) -> RegSet {
        self.if_open(self.is_open.get(block).is_some_and(|is_open| is_open[1]))
    }

    /// The same before each instruction of `block`, and last after it.
    pub(crate) fn within(&self, graph: &Graph, block: BlockId) -> impl Iterator<Item = RegSet> {
        let is_open = !self.at_start(block).is_empty();
        let later = graph.instructions(block).iter().scan(is_open, |is_open, instruction| {
            *is_open = after(*is_open, instruction);
            Some(*is_open)
        });
        std::iter::once(is_open).chain(later).map(|is_open| self.if_open(is_open))
    }

    fn if_open(&self, is_open: bool) -> RegSet {
        if is_open { self.own } else { RegSet::NONE }
    }
}

/// For each block, whether the window is open on every way to its start and to its end.
fn solve(graph: &Graph) -> BlockMap<[bool; 2]> {
    let through = |block, is_open| graph.instructions(block).iter().fold(is_open, after);
    let mut is_open = graph.block_map(true);
    let mut pending: Vec<BlockId> = graph.entered_by(Entrances::CALL).collect();
    pending.extend(graph.blocks().filter(|&block| !through(block, true)).flat_map(|block| graph.successors(block)));
    while let Some(block) = pending.pop() {
        if std::mem::take(&mut is_open[block]) && !through(block, false) {
            pending.extend(graph.successors(block));
        }
    }
    is_open.into_iter().map(|(block, is_open)| [is_open, through(block, is_open)]).collect()
}
