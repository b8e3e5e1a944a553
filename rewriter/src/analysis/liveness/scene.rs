//! What all passes of the liveness analysis start from: the two sides of each call, and what each block does.

use eelrs_arch::graph::{BlockId, BlockMap, EdgeId, Entrances};
use eelrs_arch::{Abi, Addr, Flow, Instruction, RegSet, Traits};
use rayon::prelude::*;

use super::solver::may_reach_label;
use crate::analysis::RoutineMap;
use crate::analysis::discovery::survey::{Origin, Pointer, Transfer};
use crate::analysis::{Body, Callee, Dispatch, Library, Program, RoutineFrames, RoutineId, Routines, Survey, Windows};

/// The other side of a call, by how much can be known of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    /// A routine of this file, all of whose code is in its graph.
    Routine(RoutineId),
    /// Code of this file that could not be followed, or only in part.
    Opaque(Option<RoutineId>),
    /// A routine of the C or C++ library, whose convention is part of its interface.
    CLibrary,
    /// Any routine of any file, under any convention.
    Unknown,
    /// The instruction itself says what it reads and writes.
    Kernel,
}

/// Who may call a routine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Callers {
    /// Only those that the call graph shows.
    Known,
    /// Those, and code of this file that loads its address only in order to call it, as in
    /// `lw $t9, %call16(f)($gp); jalr $t9`. The call graph lacks such a call if the address was spilled on the way.
    Linked,
    /// Any code: it is exported, or its address is taken.
    Unknown,
    /// Also code of this file that could not be followed, and that may know it well.
    Opaque,
}

/// What does not change while liveness is solved.
pub(super) struct Scene {
    /// By routine, as are the others.
    pub(super) windows: RoutineMap<Windows>,
    pub(super) callers: RoutineMap<Callers>,
    sides: RoutineMap<Sides>,
}

/// What one routine's calls and ways out lead to.
struct Sides {
    /// By block, what its last instruction calls.
    called: BlockMap<Option<Side>>,
    /// The edges that leave the routine in order, each with what it jumps to if it may be a tail call.
    exits: Vec<(EdgeId, Option<Side>)>,
    /// Its jumps leave with no frame, and its labels all have one. So those are most likely numbers that look like addresses.
    has_idle_labels: bool,
}

/// What a block as a whole does to liveness, leaving aside any routine that it calls.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    /// Read before they are replaced.
    pub reads: RegSet,
    pub kills: RegSet,
    /// Read in a way that shows that something is expected there, before they are set in whole or in part.
    pub evident_reads: RegSet,
    pub sets: RegSet,
}

/// One routine within the [`Scene`].
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) program: &'a Program<'a>,
    scene: &'a Scene,
    sides: &'a Sides,
    pub(super) id: RoutineId,
    pub(super) body: &'a Body,
    pub(super) windows: &'a Windows,
}

impl Scene {
    pub(super) fn new(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Self {
        Self {
            windows: routines.par_map(|id| Windows::of(program.abi(), &routines[id].body)),
            callers: callers(program, survey, routines),
            sides: routines.par_map(|id| Sides::of(program, routines, id)),
        }
    }

    pub(super) fn view<'a>(&'a self, program: &'a Program<'a>, routines: &'a Routines, id: RoutineId) -> View<'a> {
        View { program, scene: self, sides: &self.sides[id], id, body: &routines[id].body, windows: &self.windows[id] }
    }
}

impl<'a> View<'a> {
    pub(super) fn abi(&self) -> &'a Abi {
        self.program.abi()
    }

    pub(super) fn callers(&self) -> Callers {
        self.scene.callers[self.id]
    }

    /// What the last instruction of `block` calls, if it is a call.
    pub(super) fn called(&self, block: BlockId) -> Option<Side> {
        self.sides.called[block]
    }

    /// The blocks that end in a call of a routine of this file, each with that routine.
    pub(super) fn known_calls(&self) -> impl Iterator<Item = (BlockId, RoutineId)> + use<'a> {
        let called = &self.sides.called;
        self.body.calls().filter_map(|(block, _)| match called[block] {
            Some(Side::Routine(callee)) => Some((block, callee)),
            _ => None,
        })
    }

    /// The edges that leave the routine, each with what it jumps to if it may be a tail call.
    pub(super) fn exits(&self) -> &'a [(EdgeId, Option<Side>)] {
        &self.sides.exits
    }

    /// Whether the unwind table shows that none of those leads to one of its labels.
    pub(super) fn has_idle_labels(&self) -> bool {
        self.sides.has_idle_labels
    }

    /// What one of those jumps to.
    pub(super) fn tail_called(&self, edge: EdgeId) -> Option<Side> {
        self.exits()[self.exits().binary_search_by_key(&edge, |&(exit, _)| exit).ok()?].1
    }

    /// By block. Empty if the routine turns a register window, which no pair of sets can describe.
    pub(super) fn summaries(&self) -> BlockMap<Summary> {
        let graph = &self.body.graph;
        let summarise = |block: BlockId| {
            let mut summary = Summary::default();
            for instruction in graph.instructions(block) {
                summary.reads |= instruction.reads - summary.kills;
                summary.kills |= instruction.kills;
                summary.evident_reads |= self.evident_reads(instruction) - summary.sets;
                summary.sets |= instruction.sets();
            }
            summary
        };
        if self.body.traits.intersects(Traits::RENAMES) {
            BlockMap::new()
        } else {
            graph.blocks().map(summarise).collect()
        }
    }

    /// The registers in which `instruction` shows that it expects something.
    pub(super) fn evident_reads(&self, instruction: &Instruction) -> RegSet {
        let says_nothing = instruction.traits.contains(Traits::TRAPS) || self.is_push(instruction);
        if says_nothing { RegSet::NONE } else { instruction.reads }
    }

    /// Compilers push any register at all to move the stack pointer, as in `push %r11; push $7; call f`.
    pub(super) fn is_push(&self, instruction: &Instruction) -> bool {
        instruction.writes.contains(self.abi().registers.stack_pointer)
            && instruction.flow == Flow::Next
            && instruction.traits & (Traits::LOADS | Traits::STORES) == Traits::STORES
    }

    /// The registers of its own window at the end of `block`, unless the callee there works on that window too.
    pub(super) fn hidden_from(&self, callee: Option<Side>, block: BlockId) -> RegSet {
        if self.windows.own.is_empty() {
            return RegSet::NONE;
        }
        let borrows = match callee {
            Some(Side::Routine(id) | Side::Opaque(Some(id))) => self.scene.windows[id].borrows,
            _ => false,
        };
        if borrows { RegSet::NONE } else { self.windows.at_end(block) }
    }

    /// What is live before `instruction`, leaving aside any routine that it calls.
    pub(super) fn before(&self, instruction: &Instruction, live: RegSet) -> RegSet {
        if instruction.traits.intersects(Traits::RENAMES) {
            self.program.isa.live_before(instruction, live)
        } else {
            (live - instruction.kills) | instruction.reads
        }
    }
}

fn callers(program: &Program<'_>, survey: &Survey, routines: &Routines) -> RoutineMap<Callers> {
    let offset_table = program.abi().convention.entry_register.and(program.image.section(".got"));
    let is_for_calls = |pointer: &Pointer| match (pointer.origin, program.abi().convention.entry_register) {
        (Origin::Code(at), Some(register)) => program.decode(at).is_some_and(|it| it.writes.contains(register)),
        (Origin::Data(at), _) => offset_table.as_ref().is_some_and(|table| table.contains(&at)),
        _ => false,
    };
    let by_pointers = |id: RoutineId| {
        let graph = &routines[id].body.graph;
        let entries = graph.entered_by(Entrances::CALL);
        let pointers: Vec<&Pointer> = entries.flat_map(|entry| survey.pointers_to(graph.address(entry))).collect();
        // What nothing calls is dead, or is found by arithmetic, as in a table of distances.
        if !routines.has_other_callers(id) || !pointers.iter().all(|pointer| is_for_calls(pointer)) {
            Callers::Unknown
        } else if pointers.is_empty() {
            Callers::Known
        } else {
            Callers::Linked
        }
    };
    let mut callers = routines.par_map(by_pointers);

    let unaccounted = |transfer: &Transfer| {
        let (callee, _) = routines.entry(transfer.target)?;
        let caller = routines.holding(transfer.from).map(|caller| &routines[caller].body);
        (!caller.is_some_and(|body| accounts_for(body, transfer.from))).then_some(callee)
    };
    for callee in survey.all_transfers().par_iter().filter_map(unaccounted).collect::<Vec<_>>() {
        callers[callee] = Callers::Opaque;
    }
    // A tail callee returns to the callers of the routine that jumps to it.
    routines.settle_downwards(|id, again| {
        let (body, inherited) = (&routines[id].body, callers[id].min(Callers::Unknown));
        for callee in body.tail_callees() {
            if let Some(callee) = routines.called(callee)
                && callers[callee] < inherited
            {
                callers[callee] = inherited;
                again.push(callee);
            }
        }
    });
    callers
}

/// Whether the graph of `body` tells all about the call or jump that the survey has seen at `address`.
fn accounts_for(body: &Body, address: Addr) -> bool {
    if body.is_opaque() {
        return false;
    }
    if !body.may_leak && body.dispatch == Dispatch::None && !body.traits.contains(Traits::READS_COUNTER) {
        return true;
    }
    match body.instruction_at(address) {
        // The call of a thunk is no transfer in the graph.
        Some(instruction) => instruction.flow != Flow::Next,
        // What a sound routine never reaches is dead code, such as follows a call that cannot return.
        None => !body.may_leak && body.dispatch == Dispatch::None,
    }
}

impl Sides {
    fn of(program: &Program<'_>, routines: &Routines, id: RoutineId) -> Self {
        let (body, graph) = (&routines[id].body, &routines[id].body.graph);
        let mut called = graph.block_map(None);
        for (block, callee) in body.calls() {
            called[block] = Some(Side::of(routines, callee));
        }
        let frames = (body.dispatch == Dispatch::Labels).then(|| RoutineFrames::of(program, &routines[id]));
        // A computed jump cannot be a tail call while the frame still stands.
        let is_inner =
            |block| frames.as_ref().is_some_and(|it| body.is_computed(block) && it.keeps_frame(graph.last(block)));
        let mut exits = Vec::new();
        for edge in graph.edges().filter(|&edge| graph[edge].target().is_none()) {
            let callee = body.tail_callee(program, edge).filter(|_| !is_inner(graph[edge].from));
            exits.push((edge, callee.map(|callee| Side::of(routines, callee))));
        }
        let has_idle_labels = frames.is_some_and(|frames| {
            let mut jumps = exits.iter().filter(|&&(edge, _)| may_reach_label(graph, edge));
            jumps.all(|&(edge, _)| frames.has_frame_at(graph.last(graph[edge].from).address) == Some(false))
                && graph.entered_by(Entrances::LABEL).all(|it| frames.has_frame_at(graph.address(it)) == Some(true))
        });
        Self { called, exits, has_idle_labels }
    }
}

impl Side {
    fn of(routines: &Routines, callee: Callee) -> Self {
        match callee {
            Callee::Routine(_) => match routines.called(callee) {
                Some(id) if !routines[id].body.is_opaque() => Self::Routine(id),
                id => Self::Opaque(id),
            },
            Callee::Unknown | Callee::Import(Library::Foreign | Library::Hook) => Self::Unknown,
            Callee::Import(_) => Self::CLibrary,
            Callee::System(_) => Self::Kernel,
        }
    }
}
