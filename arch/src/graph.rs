//! The control-flow graph of one routine.

use std::ops::{Index, Range};

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::{Addr, Instruction};

/// A block of a graph. Blocks are numbered by address, unless a tool has rearranged them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

/// An edge of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EdgeId(pub u32);

entity_impl!(BlockId);
entity_impl!(EdgeId);

/// A value for each block of a graph.
pub type BlockMap<Value> = PrimaryMap<BlockId, Value>;
/// A value for each edge of a graph.
pub type EdgeMap<Value> = PrimaryMap<EdgeId, Value>;

impl BlockId {
    /// Its number.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl EdgeId {
    /// Its number.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

bitflags::bitflags! {
    /// The ways into a block other than along an edge.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Entrances: u8 {
        /// Other routines call it or jump to it.
        const CALL = 1;
        /// An indirect jump finds it by its address.
        const LABEL = 1 << 1;
        /// The unwinder sends exceptions to it.
        const LANDING_PAD = 1 << 2;
    }
}

/// A way into a block other than along an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entrance {
    /// A call through a pointer or from code that has not moved. It goes on as [`Self::Unprepared`].
    Outside,
    /// A call or tail call whose caller has not done this entrance's work itself. It goes on as a [`Self::Call`].
    Unprepared,
    /// Any call or tail call.
    Call,
    /// An indirect jump.
    Label,
    /// An exception.
    LandingPad,
}

impl Entrance {
    /// Whether a block with these `entrances` can be entered in this way. A jump to an entry counts as a call.
    pub fn applies(self, entrances: Entrances) -> bool {
        match self {
            Self::Outside | Self::Unprepared | Self::Call => entrances.contains(Entrances::CALL),
            Self::Label => entrances & (Entrances::CALL | Entrances::LABEL) == Entrances::LABEL,
            Self::LandingPad => entrances.contains(Entrances::LANDING_PAD),
        }
    }
}

/// A basic block. Only its last instruction can branch or call.
#[derive(Clone, Debug)]
pub struct Block {
    instructions: Range<u32>,
    edges: Range<u32>,
    /// The ways into it other than along an edge.
    pub entrances: Entrances,
}

/// A way out of a block. Every block has at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The block that it leaves.
    pub from: BlockId,
    /// Where it leads.
    pub to: Destination,
    /// How it is taken.
    pub kind: EdgeKind,
}

/// How an edge is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    /// Control goes on to the next instruction, also after a call.
    Next,
    /// The block's last instruction goes there.
    Taken,
    /// Through a jump table.
    Case,
}

/// Where an edge leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// To a block of the same routine.
    Block(BlockId),
    /// To code outside the routine: a tail call.
    Outside(Addr),
    /// To an address that is known only at run time: a tail call, or a label of this routine.
    Computed,
    /// Back to the caller.
    Return,
    /// Nowhere: the block ends in a trap, or in a call that never returns.
    Nowhere,
}

impl Edge {
    /// The block that it leads to, if it stays in the routine.
    pub fn target(&self) -> Option<BlockId> {
        match self.to {
            Destination::Block(block) => Some(block),
            _ => None,
        }
    }
}

/// The blocks and edges of one routine.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    instructions: Vec<Instruction>,
    blocks: Vec<Block>,
    edges: Vec<Edge>,
    /// The edges that stay in the routine, ordered by target.
    incoming: Vec<EdgeId>,
    /// Where each block's part of `incoming` starts, and the end of the last.
    incoming_starts: Vec<u32>,
}

impl Graph {
    /// `value` for each block.
    pub fn block_map<Value: Clone>(&self, value: Value) -> BlockMap<Value> {
        vec![value; self.len()].into()
    }

    /// `value` for each edge.
    pub fn edge_map<Value: Clone>(&self, value: Value) -> EdgeMap<Value> {
        vec![value; self.edges.len()].into()
    }

    /// The number of blocks.
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// Whether there is no block.
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The blocks, in order.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = BlockId> + ExactSizeIterator + use<> {
        (0..self.blocks.len() as u32).map(BlockId)
    }

    /// The edges, in the order of the blocks that they leave.
    pub fn edges(&self) -> impl DoubleEndedIterator<Item = EdgeId> + ExactSizeIterator + use<> {
        (0..self.edges.len() as u32).map(EdgeId)
    }

    /// The edges that leave `block`: a taken branch before its fall-through.
    pub fn edges_from(&self, block: BlockId) -> impl DoubleEndedIterator<Item = EdgeId> + ExactSizeIterator + use<> {
        self[block].edges.clone().map(EdgeId)
    }

    /// The first of those.
    pub fn first_edge(&self, block: BlockId) -> EdgeId {
        EdgeId(self[block].edges.start)
    }

    /// The edges that lead to `block`.
    pub fn edges_to(&self, block: BlockId) -> &[EdgeId] {
        &self.incoming[self.incoming_starts[block.index()] as usize..self.incoming_starts[block.index() + 1] as usize]
    }

    /// The blocks that edges from `block` lead to.
    pub fn successors(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        self.edges_from(block).filter_map(|edge| self[edge].target())
    }

    /// The blocks with an edge to `block`.
    pub fn predecessors(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        self.edges_to(block).iter().map(|&edge| self[edge].from)
    }

    /// The blocks that have one of these entrances.
    pub fn entered_by(&self, entrances: Entrances) -> impl Iterator<Item = BlockId> {
        self.blocks().filter(move |&block| self[block].entrances.intersects(entrances))
    }

    /// The instructions of all blocks.
    pub fn all_instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// The instructions of `block`; at least one.
    pub fn instructions(&self, block: BlockId) -> &[Instruction] {
        &self.instructions[self.span(block)]
    }

    /// Where those of `block` are among [all](Self::all_instructions).
    pub fn span(&self, block: BlockId) -> Range<usize> {
        self[block].instructions.start as usize..self[block].instructions.end as usize
    }

    /// The last instruction of `block`.
    pub fn last(&self, block: BlockId) -> &Instruction {
        &self.instructions[self[block].instructions.end as usize - 1]
    }

    /// Where `block` starts.
    pub fn address(&self, block: BlockId) -> Addr {
        self.instructions[self[block].instructions.start as usize].address
    }

    /// The block that starts at `address`, in a graph whose blocks are in the order of their addresses.
    pub fn block_at(&self, address: Addr) -> Option<BlockId> {
        let start = |block: &Block| self.instructions[block.instructions.start as usize].address;
        self.blocks.binary_search_by_key(&address, start).ok().map(|index| BlockId(index as u32))
    }

    /// The block that has the byte at `address`, in such a graph.
    pub fn block_holding(&self, address: Addr) -> Option<BlockId> {
        let start = |block: &Block| self.instructions[block.instructions.start as usize].address;
        let index = self.blocks.partition_point(|block| start(block) <= address).checked_sub(1)?;
        Some(BlockId(index as u32)).filter(|&block| address < self.last(block).end())
    }
}

impl Index<BlockId> for Graph {
    type Output = Block;
    fn index(&self, block: BlockId) -> &Block {
        &self.blocks[block.index()]
    }
}

impl Index<EdgeId> for Graph {
    type Output = Edge;
    fn index(&self, edge: EdgeId) -> &Edge {
        &self.edges[edge.index()]
    }
}

/// Makes a [`Graph`] from its blocks in order.
#[derive(Debug, Default)]
pub struct GraphBuilder(Graph);

impl GraphBuilder {
    /// A builder with room for this many instructions and blocks.
    pub fn with_capacity(instructions: usize, blocks: usize) -> Self {
        let (instructions, blocks) = (Vec::with_capacity(instructions), Vec::with_capacity(blocks));
        let edges = Vec::with_capacity(2 * blocks.capacity());
        Self(Graph { instructions, blocks, edges, ..Graph::default() })
    }

    /// Starts the next block.
    pub fn block(&mut self, entrances: Entrances) {
        let (instruction, edge) = (self.0.instructions.len() as u32, self.0.edges.len() as u32);
        self.0.blocks.push(Block { instructions: instruction..instruction, edges: edge..edge, entrances });
    }

    /// Adds an instruction to the current block.
    pub fn instruction(&mut self, instruction: Instruction) {
        self.0.instructions.push(instruction);
        self.current().instructions.end += 1;
    }

    /// Adds several.
    pub fn instructions(&mut self, instructions: &[Instruction]) {
        self.0.instructions.extend_from_slice(instructions);
        self.current().instructions.end += instructions.len() as u32;
    }

    /// Adds an edge from the current block.
    pub fn edge(&mut self, kind: EdgeKind, to: Destination) {
        self.0.edges.push(Edge { from: BlockId(self.0.blocks.len() as u32 - 1), to, kind });
        self.current().edges.end += 1;
    }

    fn current(&mut self) -> &mut Block {
        self.0.blocks.last_mut().expect("a block was started")
    }

    /// The finished graph.
    pub fn finish(self) -> Graph {
        let mut graph = self.0;
        // A counting sort: each block's number first becomes the end of its part, and then sinks to the start.
        let mut starts = vec![0; graph.blocks.len() + 1];
        for target in graph.edges.iter().filter_map(Edge::target) {
            starts[target.index()] += 1;
        }
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        graph.incoming = vec![EdgeId(0); total as usize];
        for edge in graph.edges().rev() {
            if let Some(target) = graph[edge].target() {
                starts[target.index()] -= 1;
                graph.incoming[starts[target.index()] as usize] = edge;
            }
        }
        graph.incoming_starts = starts;
        graph.edges.shrink_to_fit();
        graph
    }
}
