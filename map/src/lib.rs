//! The program map: what the counters of a rewritten program mean.
//!
//! The rewriter stores the map in the rewritten file, so that a profile needs no more than numbers. All addresses are
//! link-time addresses of the original.

mod build_id;
mod debug_link;
mod debug_sections;
mod location;
mod mini_debug_info;
mod names;
mod numbering;
mod origins;
mod storage;
mod wire;

use std::borrow::Cow;

pub use build_id::{build_id, build_ids, masked_build_id};
pub use debug_link::{DEBUG_LINK_SECTION, ORIGINAL_LINK_SECTION, debug_link_checksum, debug_links};
pub use debug_sections::{DEBUG_EDITS_SECTION, DebugEdits, debug_section, inflated};
pub use location::{Location, SHIFT_SECTION, UNSHIFTED_SUFFIX, encode_shift, stored_shift};
pub use mini_debug_info::mini_debug_info;
pub use names::{GUARD_PREFIX, base_name, demangle, lasting_name, printable, routine_name};
pub use numbering::{Numbering, Path};
pub use origins::{AddressMap, Copied, ORIGINS_SECTION, Origins};
pub use storage::{ALIGNMENT, DecodeError, EncodedRoutine, IDENTITY_OFFSET, MAGIC, SECTION, stored_identity};

/// Describes one rewritten file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgramMap {
    /// Also in each of its profiles.
    pub identity: [u8; 16],
    /// A hash of the original file, which is the same whatever is counted.
    pub original: [u8; 16],
    /// Paths are counted.
    pub paths: bool,
    /// Only selected paths are, so that they do not add up to blocks and edges.
    pub selective: bool,
    /// Edges are counted, through [`Routine::links`].
    pub edges: bool,
    /// Which blocks ran is noted, through [`Routine::witnesses`].
    pub coverage: bool,
    /// Calling contexts are counted.
    pub contexts: bool,
    /// Paths are counted in each context.
    pub context_paths: bool,
    /// The order of paths is recorded.
    pub trace: bool,
    /// What is summed for each path and context.
    pub metrics: Vec<Metric>,
    /// What the counters mean, if they are those of a tool that a user has written.
    pub areas: Vec<Area>,
    /// Width of the call-site number in a context cell.
    pub site_bits: u32,
    /// Routines list their [`Routine::transfers`], and tail calls have sites of their own. Version 1 has neither.
    pub has_transfers: bool,
    /// The symbols of other files that transfers lead to.
    pub imports: Vec<String>,
    /// Every routine that was found, by address. A context record's subject is an index into this, or the number of
    /// routines more than that for a routine deep in a chain of tail calls.
    pub routines: Vec<Routine>,
    /// The original's bytes wherever the rewritten file has others, by address.
    pub replaced: Vec<(u64, Vec<u8>)>,
}

/// An event that is measured.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// As the user wrote it.
    pub name: String,
    /// The runtime's channel for it.
    pub channel: u8,
    /// It counts nanoseconds.
    pub is_time: bool,
}

/// Static counters that a tool has given a name.
#[derive(Clone, Debug, PartialEq)]
pub enum Area {
    /// Counters, each with a key of the tool's choice and its index.
    Counters(String, Vec<(u64, u32)>),
    /// This many bytes, from the counter with this index on.
    Data(String, u32, u32),
}

/// A routine, instrumented or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routine {
    /// Its symbol as it stands in the file: mangled, and not to be trusted with a terminal.
    pub name: Option<String>,
    /// Its main entry.
    pub address: u64,
    /// Bytes of code, all fragments together.
    pub size: u64,
    /// Why it is not instrumented. If set, the lists below are empty.
    pub left_alone: Option<String>,
    /// The names by which other files can call it.
    pub exports: Vec<String>,
    /// Its calls and system calls, and then its jumps to other routines or through pointers.
    pub transfers: Vec<Transfer>,
    /// Their addresses, if contexts are counted: site `n` of a context cell is `call_sites[n - 1]`.
    pub call_sites: Vec<u64>,
    /// The sites whose callee has no probes and is timed from here, each with that callee's symbol.
    pub outside_callees: Vec<(u32, String)>,
    /// Its blocks, each after all those that it continues a path from. Empty if only contexts are counted.
    pub blocks: Vec<Block>,
    /// Where its paths are counted. A path record's subject is an index into the ends of all routines, in order.
    pub ends: Vec<End>,
    /// The thunks that its blocks call in the original, and whose work they now do themselves.
    pub thunk_calls: Vec<ThunkCall>,
    /// Paths that are not counted as the others of their end are. Sorted.
    pub pins: Vec<Pin>,
    /// The network in which its edge counts are conserved.
    pub links: Vec<Link>,
    /// For each block, what tells whether it ran.
    pub witnesses: Vec<Witness>,
    /// The first of the static counters of its computed gotos. Each [label](Self::labels) has a row: one counter for
    /// arrivals from an unknown place, and one for each [pointer jump](Self::pointer_jumps). One jump needs none.
    pub goto_counters: Option<u32>,
}

/// An instruction that passes control to another routine, or may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Where it is.
    pub address: u64,
    /// The block that it ends, where blocks are counted.
    pub block: Option<u32>,
    /// It is a jump rather than a call.
    pub is_jump: bool,
    /// Where it leads.
    pub target: Target,
}

/// Where a [`Transfer`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// To the routine with this index.
    Routine(u32),
    /// To the symbol with this index in [`ProgramMap::imports`].
    Import(u32),
    /// To a place that is known only at run time.
    Pointer,
    /// Into the kernel.
    System,
}

/// A path that has code of its own, so that its number is known without a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pin {
    /// Index into the routine's ends.
    pub end: u32,
    /// The path's number.
    pub number: u64,
    /// Its static counter. `None` at a checkpoint that it has no need for.
    pub counter: Option<u32>,
}

/// A way into a block, out of one, or both. As much flows into each block as out of it, so the counts of a spanning
/// tree follow from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// A call of the routine, at this block.
    Entry(u32),
    /// A jump to a label, or an exception.
    Landing(u32),
    /// An edge to this block.
    Edge(Departure, u32),
    /// A return, or a jump out of the routine.
    Exit(Departure),
    /// The call or trap that ends this block, less the times that it returned. A forked child makes this negative.
    Unreturned(u32),
}

/// A [`Passage`] and its static counter, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// What is counted.
    pub way: Passage,
    /// `None` in the spanning tree.
    pub counter: Option<u32>,
}

impl Passage {
    /// The blocks that it leaves and enters. `None` is the world outside the routine.
    pub fn ends(self) -> [Option<u32>; 2] {
        match self {
            Self::Entry(to) | Self::Landing(to) => [None, Some(to)],
            Self::Edge(from, to) => [Some(from.block), Some(to)],
            Self::Exit(Departure { block, .. }) | Self::Unreturned(block) => [Some(block), None],
        }
    }
}

/// What tells whether a block ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Witness {
    /// This static counter is not zero.
    Counter(u32),
    /// One of these blocks ran.
    AnyOf(Vec<u32>),
}

impl Routine {
    /// What users call it: see [`routine_name`].
    pub fn display_name(&self) -> Cow<'_, str> {
        routine_name(self.name.as_deref(), self.address)
    }

    /// The blocks that computed gotos can lead to.
    pub fn labels(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.blocks).filter(|(_, block)| block.arrivals.contains(&Arrival::Label)).map(|(index, _)| index)
    }

    /// Its jumps through pointers: computed gotos, or tail calls.
    pub fn pointer_jumps(&self) -> impl Iterator<Item = &Transfer> {
        self.transfers.iter().filter(|transfer| transfer.is_jump && transfer.target == Target::Pointer)
    }
}

/// The call of a thunk that only reads the program counter. It is neither a call site nor a part of any path.
#[derive(Clone, Debug, PartialEq)]
pub struct ThunkCall {
    /// Index of the calling block.
    pub block: u32,
    /// The addresses of the thunk's instructions.
    pub instructions: [u64; 2],
}

/// A basic block. A call ends its block.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// Its first instruction. Blocks may overlap, as when a branch skips a prefix.
    pub address: u64,
    /// The size of each instruction, with a delay slot that always runs as the last.
    pub sizes: Vec<u8>,
    /// The ways in which a path gets here, in the order of [`Numbering`].
    pub arrivals: Vec<Arrival>,
}

impl Block {
    /// Its bytes of code.
    pub fn size(&self) -> u64 {
        self.sizes.iter().map(|&size| u64::from(size)).sum()
    }

    /// The address of each of its instructions.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.sizes.iter().scan(self.address, |next, &size| Some(std::mem::replace(next, *next + u64::from(size))))
    }
}

/// A control-flow edge, seen from the block that it leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    /// Index of the block.
    pub block: u32,
    /// Size of the instruction just after the block that runs on this edge alone (an annulling branch's delay
    /// slot), or zero.
    pub slot: u8,
}

/// How a path gets to a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It continues along an edge.
    Edge(Departure),
    /// It starts: the routine is entered.
    Entry,
    /// It starts after a back edge, which the path before it has counted.
    Loop,
    /// It starts after a cut, which the path before it has counted.
    Cut,
    /// It starts after a cold edge, which the path before it has counted.
    Cold,
    /// It starts at a label that was reached by its address.
    Label,
    /// It starts where an exception lands.
    LandingPad,
    /// It starts as the call that ends this block returns. The call can return twice, and no path runs through it.
    Returned(Departure),
    /// It starts as the call that ends this block returns, because the number of the path so far was lost.
    Resumed(Departure),
}

/// A place where paths are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// The paths' last block, and the slot that runs as they leave it.
    pub from: Departure,
    /// How they end.
    pub kind: EndKind,
    /// Index of the static counter of path 0, if the counters are static. If not, they are records and arrays.
    pub first_counter: Option<u32>,
}

/// How a path ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndKind {
    /// The routine returns.
    Return,
    /// It jumps to another routine, or through a pointer.
    Jump,
    /// On the back edge to this block.
    Loop(u32),
    /// On the edge to this block, where paths are cut short.
    Cut(u32),
    /// On the edge to this block, which a guide showed to be cold.
    Cold(u32),
    /// At a call or trap that no path runs through: it never returns, or can return twice.
    Stop,
    /// Not for good: the path so far is counted before a call that may not come back. Paths that go on through the
    /// call are counted again later, and the difference is those that never finished.
    Checkpoint,
}
