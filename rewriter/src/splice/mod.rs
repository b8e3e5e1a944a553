//! From a routine and its edits to new code that does not yet have an address.

mod anchors;
mod homes;
mod jumps;
mod layout;
mod snippets;
mod stack_home;
mod stubs;

use eelrs_arch::assembler::{Assembler, Label, Stream, Target};
use eelrs_arch::graph::{BlockId, EdgeId, Graph};
use eelrs_arch::{Addr, Isa, RegSet, Traits};

use self::anchors::Anchor;
use self::homes::{Allocator, Homes};
use self::jumps::Translations;
use self::layout::Stub;
pub use self::stubs::{RETURN, Then};
pub(crate) use self::stubs::{start, stub};
use crate::analysis::{Doubt, Loops, Program, RedZone, Reservations, RoutineFrames, RoutineId};
use crate::edit::{Edits, Entrance, Fate, Gate, Routine, Selection};
use crate::unwind::{CallSiteIndex, RowIndex};

/// The new code of one routine.
#[derive(Default)]
pub struct Spliced {
    /// `None` for a stub.
    pub(crate) routine: Option<RoutineId>,
    pub(crate) code: Stream,
    pub(crate) label_count: u32,
    pub(crate) pieces: Vec<Piece>,
    /// What the numbers in the code's frame notes stand for.
    pub(crate) frame_states: Vec<FrameState>,
    /// For each entry of the original, where calls from new code go. Sorted.
    pub(crate) entries: Vec<(Addr, Label)>,
    /// For each entry and label of the original, where a jump patched in there goes. Sorted.
    pub(crate) ways_in: Vec<(Addr, Label)>,
    pub(crate) tables: Vec<Table>,
    snippets: u64,
}

impl Spliced {
    /// How many snippets it holds, leaving aside those for calls from outside the new code.
    pub fn snippets(&self) -> u64 {
        self.snippets
    }
}

/// The copy of one fragment.
pub(crate) struct Piece {
    pub(crate) original: Addr,
    pub(crate) start: Label,
    pub(crate) end: Label,
    /// The landing pads that its calls use, sorted.
    pub(crate) pads: Vec<(Addr, Label)>,
}

/// How to unwind from an instruction of the original.
pub(crate) type FrameState = (RowIndex, Option<CallSiteIndex>);

/// Read-only numbers that lead to code. Those that are not listed are zero.
pub(crate) struct Table {
    pub(crate) entry_size: u8,
    pub(crate) length: u32,
    /// Each entry's index, its target, and what is subtracted from the target's address.
    pub(crate) entries: Vec<(u32, Target, i64)>,
}

/// The work on one routine.
struct Splicer<'a> {
    selection: &'a Selection<'a>,
    routine: Routine<'a>,
    program: &'a Program<'a>,
    isa: &'a dyn Isa,
    graph: &'a Graph,
    edits: &'a Edits<'a>,
    allocator: &'a Allocator<'a>,
    frames: &'a RoutineFrames<'a>,
    homes: &'a [Homes],
    /// By block; empty on machines that need none.
    anchors: Vec<Option<Anchor>>,
    reservations: Option<Reservations<'a>>,
    /// For each block, those of all its instructions.
    traits: Vec<Traits>,
    borrowable: RegSet,
    pinned: RegSet,
    per_thread: bool,
    red_zone: RedZone,
    /// What stands for the word of the stack that a variable can have, if there is one.
    stack_home: RegSet,
    out: Assembler,
    block_labels: Vec<Label>,
    /// The code of edges that is not in the line of their source, by edge.
    edge_stubs: Vec<Option<Label>>,
    /// For each block, the edge whose code follows it directly.
    in_line: Vec<Option<EdgeId>>,
    /// For each block, the edge whose code comes just before it.
    preludes: Vec<Option<EdgeId>>,
    /// Stubs that wait for a place which control does not fall into.
    waiting: Vec<Stub>,
    translations: Translations,
    /// The labels of entrances that have been asked for.
    entrance_labels: std::collections::BTreeMap<(BlockId, Entrance), Label>,
    spliced: Spliced,
    state_numbers: rustc_hash::FxHashMap<FrameState, u32>,
}

pub(crate) fn routine(
    selection: &Selection<'_>,
    routine: Routine<'_>,
    edits: &Edits<'_>,
    per_thread: bool,
) -> Result<Spliced, Doubt> {
    let (program, graph) = (&routine.analysis.program, routine.graph());
    let (frames, liveness) = (routine.frames(), routine.liveness());
    let guessed = edits.weights.is_none().then(|| Loops::of(graph).weights(graph));
    let weights = edits.weights.as_deref().or(guessed.as_deref()).unwrap_or_default();
    let red_zone = routine.red_zone();
    let stack_home = red_zone.stack_home.and(program.abi().stack_home).map_or(RegSet::NONE, |it| it.register.into());
    let allocator = Allocator { routine, graph, edits, liveness: &liveness, weights, abi: program.abi(), stack_home };
    let reserved = if selection.exempt.contains(&routine.id()) { RegSet::NONE } else { selection.reserved };
    let borrowable = routine.borrowable(&frames) - reserved;
    let homes = allocator.allocate(borrowable)?;
    let reservations = Reservations::of(graph);
    let has_anchors = program.abi().anchor_reach > 0 && reservations.is_none();
    let anchors = if has_anchors { allocator.anchors(borrowable, &homes) } else { Vec::new() };
    let mut out = Assembler::with_stack_home(red_zone.stack_home);
    let mut splicer = Splicer {
        selection,
        routine,
        program,
        isa: &*program.isa,
        graph,
        edits,
        allocator: &allocator,
        frames: &frames,
        homes: &homes,
        anchors,
        reservations,
        traits: graph.blocks().map(|block| graph.instructions(block).iter().map(|it| it.traits).collect()).collect(),
        borrowable,
        pinned: frames.pinned(program.abi()),
        per_thread,
        red_zone,
        stack_home,
        block_labels: graph.blocks().map(|_| out.label()).collect(),
        out,
        edge_stubs: vec![None; graph.edges().len()],
        in_line: Vec::new(),
        preludes: vec![None; graph.len()],
        waiting: Vec::new(),
        translations: Translations::default(),
        entrance_labels: Default::default(),
        spliced: Spliced { routine: Some(routine.id()), ..Spliced::default() },
        state_numbers: Default::default(),
    };
    splicer.lay_out()?;
    let Splicer { out, mut spliced, .. } = splicer;
    (spliced.code, spliced.label_count) = out.finish();
    program.isa.fill_slots(&mut spliced.code);
    let outside = edits.on_entrances.iter().filter(|((_, entrance), _)| *entrance == Entrance::Outside);
    spliced.snippets = (edits.snippets().count() - outside.map(|(_, snippets)| snippets.len()).sum::<usize>()) as u64;
    spliced.entries.sort_unstable_by_key(|&(address, _)| address);
    spliced.ways_in.sort_unstable_by_key(|&(address, _)| address);
    Ok(spliced)
}

impl Splicer<'_> {
    /// Where a direct call of `address`, or a jump out of the routine to it, goes now.
    fn outside(&self, address: Addr) -> Target {
        if let Some(&stub) = self.selection.diverted_imports.get(&Gate::Code(address)) {
            return Target::Stub(stub);
        }
        let stays_in_new_code =
            *self.selection.fate(self.routine.id()) == Fate::Moved && self.selection.is_moved_entry(address);
        if stays_in_new_code { Target::Entry(address) } else { Target::Original(address) }
    }

    /// Says that the following code unwinds like the instruction at `address`.
    fn unwind_like(&mut self, address: Addr) {
        let Some(table) = self.frames.table_at(address) else { return };
        let (state, states) = ((table.row_at(address), table.call_site_at(address)), &mut self.spliced.frame_states);
        let number = self.state_numbers.entry(state).or_insert_with(|| {
            states.push(state);
            states.len() as u32 - 1
        });
        self.out.set_frame_state(*number);
    }
}
