//! What the new code of a routine has to do: the original's operations, each with those that follow it.

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, EdgeKind, EdgeMap, Graph};
use eelrs_arch::{Addr, DelaySlot, Flow, Operation, RegSet, Traits};

use super::Files;
use crate::analysis::Routine;

/// How far the original has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Position {
    /// Before the line with this index.
    Line(u32),
    /// On an edge to the code at this address, which is not the routine's.
    Outside(Addr, EdgeId),
    /// Past a return, a computed jump, a trap, or a call that does not return.
    End,
}

/// One operation of the original.
pub(super) struct Line {
    pub(super) operation: Operation,
    /// The instruction that it is part of.
    pub(super) address: Addr,
    pub(super) block: BlockId,
    pub(super) starts_block: bool,
    /// The registers that are live before that instruction.
    pub(super) live: RegSet,
    pub(super) next: Position,
    pub(super) taken: Position,
}

impl Line {
    /// Whether a copy of the code can do without it.
    pub(super) fn is_optional(&self) -> bool {
        let instruction = &self.operation.instruction;
        match instruction.flow {
            Flow::Next => instruction.traits.intersects(Traits::NOP | Traits::LANDING),
            Flow::Jump(_) => instruction.writes.is_empty(),
            _ => false,
        }
    }
}

pub(super) struct Script<'a> {
    pub(super) graph: &'a Graph,
    pub(super) lines: Vec<Line>,
    /// The first line of each block.
    starts: BlockMap<u32>,
    /// By edge.
    pub(super) live_on_edges: EdgeMap<RegSet>,
}

impl<'a> Script<'a> {
    pub(super) fn new(files: &Files<'_>, routine: Routine<'a>) -> Self {
        let (graph, liveness) = (routine.graph(), routine.analysis.liveness(routine.id()));
        let live_on_edges = graph.edges().map(|edge| liveness.on_edge(edge)).collect();
        let lines = Vec::with_capacity(graph.all_instructions().len());
        let mut script = Self { graph, lines, starts: BlockMap::with_capacity(graph.len()), live_on_edges };
        for block in graph.blocks() {
            let start = script.lines.len();
            script.starts.push(start as u32);
            for (instruction, live) in graph.instructions(block).iter().zip(liveness.within(block)) {
                for mut operation in files
                    .explainer
                    .operations(instruction, &files.input().bytes(instruction)[..instruction.size.into()])
                {
                    // A jump through the link register is no return if the routine has computed its value.
                    if (instruction.flow, operation.instruction.flow) == (Flow::IndirectJump, Flow::Return) {
                        operation.instruction.flow = Flow::IndirectJump;
                    }
                    let (address, index) = (instruction.address, script.lines.len());
                    let (next, taken) = (Position::Line(index as u32 + 1), Position::End);
                    script.lines.push(Line {
                        operation,
                        address,
                        block,
                        starts_block: index == start,
                        live,
                        next,
                        taken,
                    });
                }
            }
        }
        for block in graph.blocks() {
            script.connect(block);
        }
        script
    }

    fn connect(&mut self, block: BlockId) {
        let along = |kind| {
            let edge = self.graph.edges_from(block).find(|&edge| self.graph[edge].kind == kind);
            edge.map_or(Position::End, |edge| self.after(edge))
        };
        let (next, taken) = (along(EdgeKind::Next), along(EdgeKind::Taken));
        let end = self.starts.get(BlockId(block.0 + 1)).map_or(self.lines.len(), |&end| end as usize);
        match &mut self.lines[self.starts[block] as usize..end] {
            [.., branch, slot] if branch.operation.instruction.slot == DelaySlot::IfTaken => {
                (branch.next, branch.taken, slot.next) = (next, branch.next, taken);
            }
            [.., jump] if matches!(jump.operation.instruction.flow, Flow::Jump(_)) => jump.next = taken,
            [.., last] => (last.next, last.taken) = (next, taken),
            [] => unreachable!("every block has an instruction"),
        }
    }

    pub(super) fn start_of(&self, block: BlockId) -> Position {
        Position::Line(self.starts[block])
    }

    pub(super) fn after(&self, edge: EdgeId) -> Position {
        match self.graph[edge].to {
            Destination::Block(block) => self.start_of(block),
            Destination::Outside(address) => Position::Outside(address, edge),
            _ => Position::End,
        }
    }

    pub(super) fn line(&self, position: Position) -> Option<&Line> {
        if let Position::Line(index) = position { Some(&self.lines[index as usize]) } else { None }
    }

    /// `position`, and those that optional lines lead on to. They may go round in a circle.
    pub(super) fn onwards(&self, position: Position) -> impl Iterator<Item = Position> {
        let next = |&position: &Position| self.line(position).filter(|line| line.is_optional()).map(|line| line.next);
        std::iter::successors(Some(position), next).take(self.lines.len() + 1)
    }

    pub(super) fn address(&self, position: Position) -> Option<Addr> {
        match position {
            Position::Outside(address, _) => Some(address),
            _ => self.line(position).map(|line| line.address),
        }
    }

    pub(super) fn live(&self, position: Position) -> RegSet {
        match position {
            Position::Outside(_, edge) => self.live_on_edges[edge],
            _ => self.line(position).map_or(RegSet::NONE, |line| line.live),
        }
    }

    /// What is live at the rest of the instruction of `line`, or after that.
    pub(super) fn live_after(&self, line: &Line) -> RegSet {
        let rest = self.line(line.next).filter(|next| next.address == line.address);
        let positions = [line].into_iter().chain(rest).flat_map(|line| [line.next, line.taken]);
        positions.fold(RegSet::NONE, |live, position| live | self.live(position))
    }

    /// The lines that a copy has to have if it is entered at the blocks in `pending`.
    pub(super) fn required(&self, mut pending: Vec<BlockId>) -> impl Iterator<Item = (usize, &Line)> {
        let mut is_reached = self.graph.block_map(false);
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut is_reached[block], true) {
                pending.extend(self.graph.successors(block));
            }
        }
        self.lines.iter().enumerate().filter(move |(_, line)| is_reached[line.block] && !line.is_optional())
    }
}
