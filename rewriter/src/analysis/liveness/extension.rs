//! Keeping values alive that only a tool's snippets want.
//!
//! A snippet may read a register that is dead to the program, such as an argument that its routine ignores. No other
//! snippet may then borrow that register anywhere on the value's way, which is followed backwards to where it is made.

use eelrs_arch::graph::{BlockId, Entrances};
use eelrs_arch::{Addr, RegSet, Traits};
use rustc_hash::FxHashMap;

use super::scene::Callers;
use crate::analysis::{Analysis, Callee, Executable, RoutineId};

/// Some registers are wanted as the original has them before an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    /// Its routine.
    pub routine: RoutineId,
    /// Its block.
    pub block: BlockId,
    /// Its index there. One more than the last means the edges that leave the block, after any call.
    pub index: usize,
    /// The registers.
    pub registers: RegSet,
}

struct Walk<'a> {
    analysis: &'a Analysis<'a>,
    is_deleted: &'a dyn Fn(Addr) -> bool,
    reserved: FxHashMap<RoutineId, RegSet>,
    /// What has been followed from the start of each block.
    at_starts: FxHashMap<(RoutineId, BlockId), RegSet>,
    /// What each routine and all that it calls have to let through.
    passing: FxHashMap<RoutineId, RegSet>,
    /// The same for whatever a pointer may lead to.
    passing_pointers: RegSet,
    /// What has been followed from all calls through pointers.
    at_pointer_calls: RegSet,
    pending: Vec<Wish>,
}

impl Executable<'_> {
    /// For each routine that a wanted value may come through, the registers that its snippets must leave alone.
    pub fn reserve(&self, wishes: &[Wish], is_deleted: &dyn Fn(Addr) -> bool) -> FxHashMap<RoutineId, RegSet> {
        let mut walk = Walk {
            analysis: &self.analysis,
            is_deleted,
            reserved: FxHashMap::default(),
            at_starts: FxHashMap::default(),
            passing: FxHashMap::default(),
            passing_pointers: RegSet::NONE,
            at_pointer_calls: RegSet::NONE,
            pending: wishes.to_vec(),
        };
        while let Some(wish) = walk.pending.pop() {
            walk.follow(wish);
        }
        walk.reserved
    }
}

/// The part of `more` that is new to `known`, which then has it.
fn news(known: &mut RegSet, more: RegSet) -> RegSet {
    more - std::mem::replace(known, *known | more)
}

impl Walk<'_> {
    fn follow(&mut self, Wish { routine, block, index, mut registers }: Wish) {
        let (program, body) = (&self.analysis.program, &self.analysis.routines[routine].body);
        let instructions = body.graph.instructions(block);
        if index == instructions.len() && body.graph.last(block).flow.is_routine_call() {
            self.let_through(body.callee(block), registers);
        }
        let reserved = self.reserved.entry(routine).or_default();
        *reserved |= registers;
        for instruction in instructions[..index].iter().rev() {
            if instruction.traits.intersects(Traits::RENAMES) {
                registers = program.isa.live_before(instruction, registers) - program.abi().registers.stack_pointer;
                *reserved |= registers;
            } else if !(self.is_deleted)(instruction.address) {
                registers -= instruction.kills;
            }
        }
        let registers = news(self.at_starts.entry((routine, block)).or_default(), registers);
        if registers.is_empty() {
            return;
        }

        let entrances = body.graph[block].entrances;
        let after = |block| Wish { routine, block, index: body.graph.span(block).len(), registers };
        self.pending.extend(body.graph.predecessors(block).map(after));
        if entrances.intersects(Entrances::LABEL | Entrances::LANDING_PAD) {
            let leaves_sideways = |&block: &BlockId| body.graph.last(block).flow.is_call() || body.is_computed(block);
            self.pending.extend(body.graph.blocks().filter(leaves_sideways).map(after));
        }
        if entrances.contains(Entrances::CALL) {
            self.follow_callers(routine, registers);
        }
    }

    fn follow_callers(&mut self, callee: RoutineId, registers: RegSet) {
        let routines = &self.analysis.routines;
        for &caller in routines.callers(callee) {
            self.follow_calls(caller, registers, |it| routines.called(it) == Some(callee));
        }
        if self.may_be_pointed_to(callee) {
            let registers = news(&mut self.at_pointer_calls, registers);
            for caller in routines.ids().filter(|_| !registers.is_empty()) {
                self.follow_calls(caller, registers, |it| it == Callee::Unknown);
            }
        }
    }

    /// Goes on before each call and jump of `routine` whose callee `is_meant`. Any delay slot is passed over, which
    /// only means that more is followed.
    fn follow_calls(&mut self, routine: RoutineId, registers: RegSet, is_meant: impl Fn(Callee) -> bool) {
        let body = &self.analysis.routines[routine].body;
        let jumps = body.tail_calls().map(|(edge, callee)| (body.graph[edge].from, callee));
        for (block, _) in body.calls().chain(jumps).filter(|&(_, callee)| is_meant(callee)) {
            let renames = body.graph.last(block).traits.intersects(Traits::RENAMES);
            let index = body.graph.span(block).len() - usize::from(!renames);
            self.pending.push(Wish { routine, block, index, registers });
        }
    }

    /// The values may be made in `callee`, or be kept there.
    fn let_through(&mut self, callee: Callee, registers: RegSet) {
        let (routines, abi) = (&self.analysis.routines, self.analysis.program.abi());
        let is_renamed = registers.overlaps(abi.convention.arguments);
        let registers = registers | if is_renamed { abi.window_arguments() } else { RegSet::NONE };
        let (mut callees, mut pending) = (vec![callee], Vec::new());
        while let Some(callee) = callees.pop() {
            pending.extend(routines.called(callee));
            if callee == Callee::Unknown && !news(&mut self.passing_pointers, registers).is_empty() {
                pending.extend(routines.ids().filter(|&id| self.may_be_pointed_to(id)));
            }
            for id in pending.drain(..) {
                if !news(self.passing.entry(id).or_default(), registers).is_empty() {
                    *self.reserved.entry(id).or_default() |= registers;
                    callees.extend(routines.callees(id));
                }
            }
        }
    }

    fn may_be_pointed_to(&self, routine: RoutineId) -> bool {
        self.analysis.summaries.scene.callers[routine] != Callers::Known
    }
}
