//! What has to be known of one routine in order to edit it. It is worked out once, for the plan and the splicer alike.

use std::sync::OnceLock;

use eelrs_arch::graph::{BlockId, BlockMap, EdgeId, EdgeMap, Entrances, Graph};
use eelrs_arch::{DelaySlot, Flow, Reg, RegSet, Traits};

use super::{AddedWords, Liveness, Loops, RedZone, Reservations, Routine, RoutineFrames};

/// A snippet that finds this many dead registers gains nothing from more.
const ENOUGH_REGISTERS: usize = 3;

/// The frames, loops, liveness and reservations of a routine's original graph.
pub struct RoutineFacts<'e> {
    pub(crate) routine: Routine<'e>,
    frames: Option<RoutineFrames<'e>>,
    pub(crate) loops: Loops,
    pub(crate) red_zone: RedZone,
    /// The registers whose values the unwinder reads.
    pub(crate) pinned: RegSet,
    /// The registers that edits may use while they are dead.
    pub(crate) borrowable: RegSet,
    liveness: Liveness<'e>,
    /// For each block in turn, what is live before each instruction and then at the end.
    live: Vec<RegSet>,
    reservations: Option<Reservations<'e>>,
    added_words: OnceLock<Option<AddedWords>>,
}

/// Facts between the plan and the splicer.
pub(crate) struct WaitingFacts<'e>(RoutineFacts<'e>);

/// The facts of a routine whose blocks may be copies. Those of a copy are its origin's.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) routine: Routine<'a>,
    pub(crate) original: &'a RoutineFacts<'a>,
}

impl<'e> RoutineFacts<'e> {
    /// The facts of `routine`.
    pub fn of(routine: Routine<'e>) -> Self {
        let routine = routine.original();
        let (graph, liveness) = (routine.graph(), routine.liveness());
        let mut live = vec![RegSet::NONE; graph.all_instructions().len() + graph.len()];
        for block in graph.blocks() {
            liveness.fill(block, &mut live[points(graph, block)]);
        }
        let frames = routine.frames();
        let pinned = frames.pinned(routine.abi());
        Self {
            routine,
            frames: Some(frames),
            loops: Loops::of(graph),
            red_zone: routine.red_zone(),
            pinned,
            borrowable: borrowable(routine) - pinned,
            liveness,
            live,
            added_words: OnceLock::new(),
            reservations: routine.body().traits.contains(Traits::RESERVES).then(|| Reservations::of(graph)).flatten(),
        }
    }

    pub(crate) fn frames(&self) -> &RoutineFrames<'e> {
        self.frames.as_ref().expect("facts are not used while they wait")
    }

    /// For each edge of the original graph, a guess at how often it is taken in one call.
    pub(crate) fn weights(&self) -> EdgeMap<f32> {
        self.loops.weights(self.routine.graph(), &self.routine.fragments()[0])
    }

    /// For facts that have to wait. The rows of unwind tables are larger than all the rest, and quick to make again.
    pub(crate) fn put_aside(self) -> WaitingFacts<'e> {
        WaitingFacts(Self { frames: None, ..self })
    }

    /// For `routine`, which is this one with or without copies.
    pub(crate) fn seen_in<'a>(&'a self, routine: Routine<'a>) -> Facts<'a> {
        Facts { routine, original: self }
    }

    /// For the original graph.
    pub(crate) fn view(&self) -> Facts<'_> {
        self.seen_in(self.routine)
    }

    /// For each block that ends in a call, the offset from the stack pointer there of a word of the frame that nothing
    /// uses, if there is one. A snippet can keep a value there for the time of the call.
    pub(crate) fn spare_words(&self) -> BlockMap<Option<i32>> {
        self.routine.spare_words(self.frames())
    }

    /// The same for a word that the frame would have to grow by, if it can.
    pub(crate) fn added_words(&self) -> Option<&AddedWords> {
        self.added_words.get_or_init(|| self.routine.analysis.added_words(self.routine, self.frames())).as_ref()
    }

    /// Whether a register or a word of the stack is free throughout `block`, so that a variable can last.
    pub(crate) fn has_room_for_variable(&self, block: BlockId) -> bool {
        let (routine, abi) = (self.routine, self.routine.abi());
        let (instructions, live) = (routine.graph().instructions(block), self.view().live_within(block));
        let length = self.view().length_before_leaving(block);
        let usable = self.borrowable & (abi.registers.scratch | abi.registers.spare);
        let mut free = usable - live[length];
        for (instruction, &before) in instructions[..length].iter().zip(live) {
            free -= before | instruction.writes;
        }
        let has_stack_home = self.red_zone.stack_home.is_some();
        // After a call the variable comes back from where it has waited.
        let is_call = routine.graph().last(block).flow.is_routine_call();
        let can_return = || !is_call || !(usable - live[length + 1]).is_empty() || has_stack_home;
        !free.is_empty() && can_return() || has_stack_home && (0..length).all(|index| routine.can_carry(block, index))
    }

    /// Whether `block` ends in a call, and some register is free throughout it and beyond that call.
    pub(crate) fn has_room_across_call(&self, block: BlockId) -> bool {
        let graph = self.routine.graph();
        if !graph.last(block).flow.is_routine_call() {
            return false;
        }
        let mut free = self.borrowable & self.view().lasting(block);
        if free.is_empty() {
            return false;
        }
        for &live in self.view().live_within(block) {
            free -= live;
        }
        for instruction in graph.instructions(block) {
            free -= instruction.writes;
        }
        !free.is_empty()
    }

    /// The index of the instruction of `block` before which a snippet is cheapest.
    pub fn quiet_point(&self, block: BlockId) -> usize {
        let (abi, facts) = (self.routine.abi(), self.view());
        let live = facts.live_within(block);
        let cost = |&index: &usize| {
            let dead = (self.borrowable & abi.registers.scratch) - live[index];
            (
                facts.is_reserved_before(block, index),
                live[index].overlaps(abi.registers.flags),
                ENOUGH_REGISTERS.saturating_sub(dead.len()),
            )
        };
        (0..live.len() - 1).min_by_key(cost).unwrap_or(0)
    }
}

impl<'e> WaitingFacts<'e> {
    pub(crate) fn take_up(self) -> RoutineFacts<'e> {
        RoutineFacts { frames: Some(self.0.routine.frames()), ..self.0 }
    }
}

impl<'a> Facts<'a> {
    pub(crate) fn live_at_start(self, block: BlockId) -> RegSet {
        self.original.liveness.at_start(self.routine.origin(block))
    }

    /// What is live before each instruction of `block`, and last on the edges that leave it.
    pub(crate) fn live_within(self, block: BlockId) -> &'a [RegSet] {
        &self.original.live[points(self.original.routine.graph(), self.routine.origin(block))]
    }

    pub(crate) fn live_on_edge(self, edge: EdgeId) -> RegSet {
        self.original.liveness.on_edge(self.routine.origin_of_edge(edge))
    }

    /// The registers that keep their value across the call that ends `block`, and that it need not hold for the caller.
    pub(crate) fn lasting(self, block: BlockId) -> RegSet {
        let lasting = self.original.liveness.lasting(self.routine.origin(block));
        let is_lost = || self.routine.analysis.may_return_again(self.routine.body().callee(block));
        if lasting.is_empty() || is_lost() { RegSet::NONE } else { lasting }
    }

    /// How many instructions of `block` come before a call or the only way out of the routine. What ends there need
    /// not mind what those do and leave.
    pub(crate) fn length_before_leaving(self, block: BlockId) -> usize {
        let graph = self.routine.graph();
        let last = graph.last(block);
        // A `bal` to the very next routine only writes its register, and the way out comes after it.
        let leaves = last.slot == DelaySlot::Always
            && last.flow != Flow::Next
            && graph.edges_from(block).len() == 1
            && graph.successors(block).next().is_none();
        graph.span(block).len() - usize::from(leaves || last.flow.is_routine_call())
    }

    pub(crate) fn has_reservations(self) -> bool {
        self.original.reservations.is_some()
    }

    /// Whether an atomic update may be under way before the instruction of `block` that has this index.
    pub(crate) fn is_reserved_before(self, block: BlockId, index: usize) -> bool {
        self.original.reservations.as_ref().is_some_and(|all| all.before(self.routine.origin(block), index))
    }

    /// The same for an edge.
    pub(crate) fn is_reserved_on(self, edge: EdgeId) -> bool {
        self.original.reservations.as_ref().is_some_and(|all| all.on_edge(self.routine.origin_of_edge(edge)))
    }
}

/// The part of [`RoutineFacts::live`] that is about `block`.
fn points(graph: &Graph, block: BlockId) -> std::ops::Range<usize> {
    let span = graph.span(block);
    span.start + block.index()..span.end + block.index() + 1
}

/// The unwinder takes a preserved register that the routine never saved for its caller's, at any instruction, and
/// hands the others to landing pads.
fn borrowable(routine: Routine<'_>) -> RegSet {
    let (graph, abi) = (routine.graph(), routine.abi());
    let mut saved = routine.analysis.summaries.windows(routine.id()).own;
    if graph.entered_by(Entrances::LANDING_PAD).next().is_none() {
        for instruction in graph.all_instructions() {
            saved |= instruction.writes;
        }
    }
    let mut of_callers = abi.convention.preserved - saved;
    // A routine that never returns still has its return address there, unless it makes a call.
    let is_kept = |link: &Reg| !graph.all_instructions().iter().any(|it| it.writes.contains(*link));
    if let Some(link) = abi.registers.link_register.filter(|link| abi.registers.scratch.contains(*link)).filter(is_kept)
    {
        of_callers |= link;
    }
    let stack_home: RegSet = abi.registers.stack_home.iter().map(|home| home.register).collect();
    let free = !(of_callers | abi.registers.stack_pointer | stack_home);
    // A debugger shows variables long after the program has last used them.
    if routine.analysis.is_debuggable { free & abi.convention.temporaries } else { free }
}
