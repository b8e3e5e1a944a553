//! From a routine and its edits to an object: new code that does not yet have an address.

mod anchors;
mod bound_calls;
mod draft;
mod growth;
mod homes;
mod jumps;
mod layout;
mod object;
mod snippets;
mod stack_home;
mod stubs;

use std::collections::BTreeMap;
use std::ops::Range;

use eelrs_arch::assembler::{Assembler, Label, Origin, Target};
use eelrs_arch::graph::{BlockId, BlockMap, EdgeId, EdgeMap, Entrance, Graph};
use eelrs_arch::snippet::Route;
use eelrs_arch::{Addr, Isa, NewAddr, RegSet, Traits};
use rustc_hash::FxHashMap;

use self::anchors::Anchor;
pub(crate) use self::draft::Table;
use self::draft::{Draft, FrameState, Piece};
use self::homes::{Allocator, Homes};
use self::jumps::Translations;
use self::layout::Stub;
pub use self::object::Object;
pub use self::stubs::{RETURN, Then, stub};
pub(crate) use self::stubs::{helper, start};
use crate::analysis::{Doubt, Facts, Gate, Program, RedZone, Routine, RoutineFrames};
use crate::edit::Edits;
use crate::selection::{Selection, Treatment};

/// The work on one routine.
struct Splicer<'a> {
    selection: &'a Selection<'a>,
    routine: Routine<'a>,
    facts: Facts<'a>,
    program: &'a Program<'a>,
    isa: &'a dyn Isa,
    graph: &'a Graph,
    edits: &'a Edits<'a>,
    allocator: &'a Allocator<'a>,
    frames: &'a RoutineFrames<'a>,
    homes: &'a [Homes],
    /// Empty on machines that need none.
    anchors: BlockMap<Option<Anchor>>,
    /// For each block, those of all its instructions.
    traits: BlockMap<Traits>,
    borrowable: RegSet,
    pinned: RegSet,
    route: Option<&'a Route>,
    red_zone: RedZone,
    /// What stands for the word of the stack that a variable can have, if there is one.
    stack_home: RegSet,
    out: Assembler,
    block_labels: BlockMap<Label>,
    /// The code of edges that is not in the line of their source, by edge.
    edge_stubs: EdgeMap<Option<Label>>,
    /// For each block, the edge whose code follows it directly.
    in_line: BlockMap<Option<EdgeId>>,
    /// For each block, the edge whose code comes just before it.
    preludes: BlockMap<Option<EdgeId>>,
    /// Stubs that wait for a place which control does not fall into.
    waiting: Vec<Stub>,
    /// Those that seldom run, and wait for the end of the fragment.
    late: Vec<Stub>,
    translations: Translations,
    /// The labels of entrances that have been asked for.
    entrance_labels: BTreeMap<(BlockId, Entrance), Label>,
    draft: Draft,
    state_numbers: FxHashMap<FrameState, u32>,
    /// The instructions of the original that unwind as the code now being added does.
    unwinding_alike: Range<Addr>,
}

/// The new code of a routine that is copied. `route` leads to the area of each thread, if they have their own.
pub(crate) fn routine(
    selection: &Selection<'_>,
    facts: Facts<'_>,
    edits: &Edits<'_>,
    route: Option<&Route>,
) -> Result<Object, Doubt> {
    let (routine, original) = (facts.routine, facts.original);
    let (program, graph, abi) = (&routine.analysis.program, routine.graph(), routine.abi());
    let weights = match &edits.weights {
        Some(known) => known,
        None => &original.weights(),
    };
    let red_zone = original.red_zone;
    let stack_home = red_zone.stack_home.and(abi.registers.stack_home).map_or(RegSet::NONE, |it| it.register.into());
    let allocator = Allocator { routine, graph, edits, facts, weights, abi, stack_home, route };
    let borrowable = original.borrowable - selection.reserved.get(&routine.id()).copied().unwrap_or_default();
    let homes = allocator.allocate(borrowable)?;
    let has_anchors = (abi.tuning.anchor_reach > 0 || route.is_some()) && !facts.has_reservations();
    let anchors = if has_anchors { allocator.anchors(borrowable, &homes) } else { BlockMap::new() };
    let growth = abi.frame_growth.filter(|_| edits.grows_frame).unwrap_or(0);
    let mut out = Assembler::with_stack_home(red_zone.stack_home);
    out.reserve(graph.all_instructions().len());
    let mut splicer = Splicer {
        selection,
        routine,
        facts,
        program,
        isa: &*program.isa,
        graph,
        edits,
        allocator: &allocator,
        frames: original.frames(),
        homes: &homes,
        anchors,
        traits: graph.blocks().map(|block| graph.instructions(block).iter().map(|it| it.traits).collect()).collect(),
        borrowable,
        pinned: original.pinned,
        route,
        red_zone,
        stack_home,
        block_labels: graph.blocks().map(|_| out.label()).collect(),
        out,
        edge_stubs: graph.edge_map(None),
        in_line: BlockMap::new(),
        preludes: graph.block_map(None),
        waiting: Vec::new(),
        late: Vec::new(),
        translations: Translations::default(),
        entrance_labels: Default::default(),
        draft: Draft { growth, ..Draft::default() },
        state_numbers: FxHashMap::default(),
        unwinding_alike: Range::default(),
    };
    splicer.lay_out()?;

    let Splicer { out, mut draft, .. } = splicer;
    (draft.code, draft.label_count) = out.finish();
    program.isa.fill_slots(&mut draft.code);
    for labels in [&mut draft.entries, &mut draft.unprepared, &mut draft.ways_in] {
        labels.sort_unstable_by_key(|&(address, _)| address);
    }
    let mut object = Object::new(draft, first_guess(program), program, Some(original.frames()))?;
    object.routine = Some(routine.id());
    object.snippets = edits.count_inner() as u64;
    Ok(object)
}

/// Where an object is taken to be until the linker knows better.
fn first_guess(program: &Program<'_>) -> NewAddr {
    program.image.segments()[0].address.into()
}

impl Splicer<'_> {
    /// Where a direct call of `address`, or a jump out of the routine to it, goes now.
    fn outside(&self, address: Addr) -> Target {
        if let Some(&stub) = self.selection.diverted_imports.get(&Gate::Code(address)) {
            return Target::Stub(stub);
        }
        let stays_in_new_code =
            *self.selection.treatment(self.routine.id()) == Treatment::Moved && self.selection.is_moved_entry(address);
        if stays_in_new_code { Target::Entry(address) } else { Target::Original(address) }
    }

    /// The same for the call that ends `block`.
    fn callee(&self, block: BlockId, address: Addr) -> Target {
        if self.edits.prepared_calls.contains(&block) { Target::Prepared(address) } else { self.outside(address) }
    }

    /// Says that the following code is added beside the instruction at `address`, and unwinds like that.
    fn unwind_like(&mut self, address: Addr) {
        self.out.set_origin(Origin::Added(address));
        self.out.set_grown(self.draft.growth);
        if self.unwinding_alike.contains(&address) {
            return;
        }
        let Some((table, end)) = self.frames.table_and_end_at(address) else { return };
        let (state, alike) = table.state_at(address);
        self.unwinding_alike = alike.start..alike.end.min(end);
        let states = &mut self.draft.frame_states;
        let number = self.state_numbers.entry(state).or_insert_with(|| {
            states.push(state);
            states.len() as u32 - 1
        });
        self.out.set_frame_state(*number);
    }
}
