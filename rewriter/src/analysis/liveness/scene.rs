//! What all passes of the liveness analysis start from: the two sides of each call, and what each block does.

use eelrs_arch::graph::{BlockId, EdgeId, Entrances};
use eelrs_arch::{Abi, Addr, Flow, Instruction, RegSet, Traits};
use rayon::prelude::*;

use crate::analysis::discovery::survey::{Origin, Pointer};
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
    pub(super) windows: Vec<Windows>,
    pub(super) callers: Vec<Callers>,
    /// The blocks whose computed jump cannot be a tail call, since the frame still stands. Sorted.
    inner_jumps: Vec<Vec<BlockId>>,
}

/// One routine within the [`Scene`].
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) program: &'a Program<'a>,
    routines: &'a Routines,
    scene: &'a Scene,
    pub(super) id: RoutineId,
    pub(super) body: &'a Body,
    pub(super) windows: &'a Windows,
}

impl Scene {
    pub(super) fn new(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Self {
        Self {
            windows: routines.par_ids().map(|id| Windows::of(program.abi(), &routines[id].body)).collect(),
            callers: callers(program, survey, routines),
            inner_jumps: routines.par_ids().map(|id| inner_jumps(program, routines, id)).collect(),
        }
    }

    pub(super) fn view<'a>(&'a self, program: &'a Program<'a>, routines: &'a Routines, id: RoutineId) -> View<'a> {
        View { program, routines, scene: self, id, body: &routines[id].body, windows: &self.windows[id.index()] }
    }
}

impl<'a> View<'a> {
    pub(super) fn abi(&self) -> &'a Abi {
        self.program.abi()
    }

    pub(super) fn callers(&self) -> Callers {
        self.scene.callers[self.id.index()]
    }

    fn side(&self, callee: Callee) -> Side {
        match callee {
            Callee::Routine(_) => match self.routines.called(callee) {
                Some(id) if !self.routines[id].body.is_opaque() => Side::Routine(id),
                id => Side::Opaque(id),
            },
            Callee::Unknown | Callee::Import(Library::Foreign | Library::Hook) => Side::Unknown,
            Callee::Import(_) => Side::CLibrary,
            Callee::System(_) => Side::Kernel,
        }
    }

    /// What the last instruction of `block` calls, if it is a call.
    pub(super) fn called(&self, block: BlockId) -> Option<Side> {
        self.body.graph.last(block).flow.is_call().then(|| self.side(self.body.callee(block)))
    }

    /// What `edge` jumps to, if it may be a tail call.
    pub(super) fn tail_called(&self, edge: EdgeId) -> Option<Side> {
        let callee = self.body.tail_callee(self.program, edge)?;
        (!self.is_inner_jump(self.body.graph[edge].from)).then(|| self.side(callee))
    }

    pub(super) fn is_inner_jump(&self, block: BlockId) -> bool {
        self.scene.inner_jumps[self.id.index()].binary_search(&block).is_ok()
    }

    /// The registers of its own window at the end of `block`, unless the callee there works on that window too.
    pub(super) fn hidden_from(&self, callee: Option<Side>, block: BlockId) -> RegSet {
        if self.windows.own.is_empty() {
            return RegSet::NONE;
        }
        let borrows = match callee {
            Some(Side::Routine(id) | Side::Opaque(Some(id))) => self.scene.windows[id.index()].borrows,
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

fn callers(program: &Program<'_>, survey: &Survey, routines: &Routines) -> Vec<Callers> {
    let offset_table = program.abi().entry_register.and(program.image.section(".got"));
    let is_for_calls = |pointer: &Pointer| match (pointer.origin, program.abi().entry_register) {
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
    let mut callers: Vec<Callers> = routines.par_ids().map(by_pointers).collect();

    for transfer in survey.all_transfers() {
        let Some((callee, _)) = routines.entry(transfer.target) else { continue };
        let caller = routines.holding(transfer.from).map(|caller| &routines[caller].body);
        if !caller.is_some_and(|body| accounts_for(body, transfer.from)) {
            callers[callee.index()] = Callers::Opaque;
        }
    }

    // A tail callee returns to the callers of the routine that jumps to it.
    routines.settle_downwards(|id, again| {
        let (body, inherited) = (&routines[id].body, callers[id.index()].min(Callers::Unknown));
        for callee in body.tail_callees(program) {
            if let Some(callee) = routines.called(callee)
                && callers[callee.index()] < inherited
            {
                callers[callee.index()] = inherited;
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
    match body.instruction_at(address) {
        // The call of a thunk is no transfer in the graph.
        Some(instruction) => instruction.flow != Flow::Next,
        // What a sound routine never reaches is dead code, such as follows a call that cannot return.
        None => !body.may_leak && body.dispatch == Dispatch::None,
    }
}

fn inner_jumps(program: &Program<'_>, routines: &Routines, id: RoutineId) -> Vec<BlockId> {
    let body = &routines[id].body;
    if body.dispatch != Dispatch::Labels {
        return Vec::new();
    }
    let frames = RoutineFrames::of(program, &routines[id]);
    body.graph.blocks().filter(|&block| body.is_computed(block) && frames.keeps_frame(body.graph.last(block))).collect()
}
