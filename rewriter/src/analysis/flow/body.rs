//! The result of exploring a routine.

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::graph::{BlockId, BlockMap, Destination, EdgeId, Graph};
use eelrs_arch::{Addr, Flow, Instruction, Traits};
use rustc_hash::FxHashSet;

use super::{Handover, Switch};
use crate::analysis::{Callee, Doubt, Program};

/// Where the indirect jumps of a routine that have no table may land within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dispatch {
    /// Nowhere: they are tail calls, or there are none.
    #[default]
    None,
    /// At labels whose address is taken.
    Labels,
    /// At any instruction, so each is a block with a label, and targets are translated at run time.
    Anywhere,
}

/// An explored routine.
#[derive(Clone, Default)]
pub(crate) struct Body {
    pub(crate) graph: Graph,
    /// Those of all its instructions together.
    pub(crate) traits: Traits,
    /// For each block, what its last instruction calls, or jumps to indirectly.
    pub(super) callees: BlockMap<Callee>,
    /// The blocks that end in a call.
    pub(super) call_blocks: Vec<BlockId>,
    /// The edges that jump out of it or through a pointer, each with where it leads.
    pub(super) tail_calls: Vec<(EdgeId, Callee)>,
    /// The calls and jumps that load the address of an import, each with the word that it is in. Sorted.
    pub(crate) import_slots: Vec<(Addr, Addr)>,
    /// What its calls through pointers reach if the pointer was only spilled, and not changed by other code.
    pub(crate) likely_callees: Vec<Addr>,
    /// By the address of the jump.
    pub(crate) switches: BTreeMap<Addr, Switch>,
    pub(crate) dispatch: Dispatch,
    /// The labels whose address is taken, sorted.
    pub(crate) labels: Vec<Addr>,
    /// Instructions that are only a guess, and might be data. Their bytes must stay as they are.
    pub(crate) guessed: FxHashSet<Addr>,
    /// Its original code may still run, entered through bytes that were taken for data.
    pub(crate) may_leak: bool,
    /// Landing pads outside it, each with the start of the fragment that uses it.
    pub(crate) foreign_pads: Vec<(Addr, Addr)>,
    /// Code outside it that its tables lead to, where the graph has no edge for that. Each comes after its jump.
    pub(crate) foreign_cases: Vec<(Addr, Addr)>,
    /// Code outside it that its computed jumps count their targets from.
    pub(crate) foreign_bases: Vec<Addr>,
    /// A jump or call through a table of distances that does not start where the code says, and leads out of it.
    pub(crate) stray_jump: Option<Addr>,
    /// The jumps and returns that go with a return address of its own making.
    pub(crate) handovers: BTreeMap<Addr, Handover>,
    /// The code outside it that those addresses lead to, each after its jump or return.
    pub(crate) handed_to: Vec<(Addr, Addr)>,
    /// The last instructions of blocks that may be left by an exception or by a jump out of a signal handler, whatever
    /// they call.
    pub(crate) side_exits: FxHashSet<Addr>,
    pub(crate) call_sites: CallSites,
    pub(crate) doubt: Option<Doubt>,
}

/// How many call sites of a routine have a landing pad.
#[derive(Clone, Copy, Default)]
pub(crate) struct CallSites {
    pub(crate) all: usize,
    /// Those that are there for an instruction which may fault.
    pub(crate) without_call: usize,
}

impl Body {
    pub(crate) fn callee(&self, block: BlockId) -> Callee {
        self.callees[block]
    }

    /// The name of the import that the last instruction of `block` calls or jumps to.
    pub(crate) fn import_name<'a>(&self, program: &Program<'a>, block: BlockId) -> Option<&'a str> {
        let last = self.graph.last(block);
        let slot = match last.flow {
            Flow::Call(stub) | Flow::Jump(stub) | Flow::Branch(stub) if !program.is_text(stub) => program.stub(stub)?.1,
            _ => self.import_slots[self.import_slots.binary_search_by_key(&last.address, |&(site, _)| site).ok()?].1,
        };
        Some(program.image.import_at(slot)?.name)
    }

    /// Whether `block` ends in a jump whose target is known only at run time.
    pub(crate) fn is_computed(&self, block: BlockId) -> bool {
        self.callee(block) == Callee::Unknown
            && self.graph.edges_from(block).any(|edge| self.graph[edge].to == Destination::Computed)
    }

    /// What `edge` jumps to, if it is a tail call or a computed jump.
    pub(crate) fn tail_callee(&self, program: &Program<'_>, edge: EdgeId) -> Option<Callee> {
        match self.graph[edge].to {
            Destination::Outside(target) => Some(program.callee_at(target)),
            Destination::Computed => Some(self.callee(self.graph[edge].from)),
            _ => None,
        }
    }

    /// The edges that jump out of it or through a pointer, each with where it leads.
    pub(crate) fn tail_calls(&self) -> impl Iterator<Item = (EdgeId, Callee)> {
        self.tail_calls.iter().copied()
    }

    /// What those lead to, with repeats.
    pub(crate) fn tail_callees(&self) -> impl Iterator<Item = Callee> {
        self.tail_calls().map(|(_, callee)| callee)
    }

    /// The blocks that end in a call, each with what it calls.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (BlockId, Callee)> {
        self.call_blocks.iter().map(|&block| (block, self.callee(block)))
    }

    /// Lists the calls and tail calls of its finished graph.
    pub(super) fn with_calls_listed(self, program: &Program<'_>) -> Self {
        let call_blocks = self.graph.blocks().filter(|&block| self.graph.last(block).flow.is_call()).collect();
        let tail_calls = self.graph.edges().filter_map(|edge| Some((edge, self.tail_callee(program, edge)?))).collect();
        Self { call_blocks, tail_calls, ..self }
    }

    /// The same routine with `graph`, whose blocks are copies of the `origins`.
    pub(crate) fn with_graph(&self, program: &Program<'_>, graph: Graph, origins: &BlockMap<BlockId>) -> Self {
        let callees = origins.values().map(|&origin| self.callee(origin)).collect();
        Self {
            graph,
            traits: self.traits,
            callees,
            import_slots: self.import_slots.clone(),
            switches: self.switches.clone(),
            dispatch: self.dispatch,
            labels: self.labels.clone(),
            may_leak: self.may_leak,
            handovers: self.handovers.clone(),
            side_exits: self.side_exits.clone(),
            // The rest serves the analysis and the patches, which look only at the original.
            ..Self::default()
        }
        .with_calls_listed(program)
    }

    /// Whether some of its code may be missing from the graph.
    pub(crate) fn is_opaque(&self) -> bool {
        use Doubt::*;
        matches!(
            self.doubt,
            Some(
                Undecodable(_)
                    | UnknownExtension(..)
                    | TooInvolved
                    | MayRunUncounted(_)
                    | AmongStrayJumps(_)
                    | CallsInside(_)
                    | CalleeChangesReturn(_)
                    | NamedByTable(_)
                    | UsedAsData(_)
                    | Restartable(_)
            )
        )
    }

    /// The end of the last of its instructions in `range`.
    pub(crate) fn end_within(&self, range: &Range<Addr>) -> Option<Addr> {
        let lasts = self.graph.blocks().rev().map(|block| self.graph.last(block));
        lasts.filter(|last| range.contains(&last.address)).map(Instruction::end).next()
    }

    pub(crate) fn instruction_at(&self, address: Addr) -> Option<&Instruction> {
        self.instructions_near(address).find(|instruction| instruction.address == address)
    }

    /// A few instructions on either side of `address`. Where blocks overlap, they are slightly out of order.
    pub(super) fn instructions_near(&self, address: Addr) -> impl Iterator<Item = &Instruction> {
        let all = self.graph.all_instructions();
        let near = all.partition_point(|instruction| instruction.address < address);
        all[near.saturating_sub(4)..].iter().take(8)
    }
}
