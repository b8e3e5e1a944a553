//! Snippets that overwrite all that probes would be allowed to, so that a wrong "dead" shows at once.
//!
//! Vectors and the red zone take most of their code, and seldom change. So those are overwritten again only once the
//! program may have touched them, which keeps the copy of a whole compiler within the reach of a branch.

use eelrs_arch::graph::{BlockId, Entrance, Entrances, Graph};
use eelrs_arch::snippet::{Local, Location, StillJunk};
use eelrs_arch::{Instruction, Snippet, Traits};

use super::Edits;
use crate::analysis::{Facts, RedZoneUse};

const JUNK: i64 = -0x2152_4111;

impl<'g> Edits<'g> {
    /// Edits that poison the start of each block, and both sides of each call and each way out.
    pub(crate) fn poisoning(facts: Facts<'g>) -> Self {
        let (routine, graph, abi) = (facts.routine, facts.routine.graph(), facts.routine.abi());
        let spare_words = facts.original.spare_words();
        let stack_pointer = Local::Register(abi.registers.stack_pointer);
        let keeps_red_zone = facts.original.red_zone.used != RedZoneUse::Never;
        let vectors = abi.registers.spare - abi.registers.scratch;
        // Once these first instructions of a block have run.
        let still_junk = |block: BlockId, instructions: &[Instruction]| {
            let mut junk = StillJunk { registers: vectors - facts.live_at_start(block), stack: !keeps_red_zone };
            for instruction in instructions {
                junk.registers -= instruction.writes;
                junk.stack &= !instruction.traits.contains(Traits::STORES)
                    && !instruction.writes.contains(abi.registers.stack_pointer);
            }
            junk
        };
        let at_start = |block: BlockId| {
            if !graph[block].entrances.is_empty() {
                return StillJunk::default();
            }
            let mut junk = StillJunk { registers: vectors, stack: true };
            // The way back from a call has a poison of its own.
            for from in graph.predecessors(block).filter(|&from| !graph.last(from).flow.is_call()) {
                let arriving = still_junk(from, graph.instructions(from));
                junk =
                    StillJunk { registers: junk.registers & arriving.registers, stack: junk.stack && arriving.stack };
            }
            junk
        };

        let mut edits = Edits::new(graph);
        // Whether or not a probe would ask for it.
        edits.grows_frame = routine.calls().next().is_some() && facts.original.added_words().is_some();
        for block in graph.blocks() {
            let (last, length) = (graph.last(block), graph.instructions(block).len());
            if graph[block].entrances.contains(Entrances::CALL) {
                edits.on_entrance(block, Entrance::Call, Snippet::poison(StillJunk::default()));
            }
            let leaves = last.flow.is_call() || graph.edges_from(block).any(|edge| graph[edge].target().is_none());
            if !(follows_only_a_call(graph, block) || leaves && length == 1) {
                edits.before(block, 0, Snippet::poison(at_start(block)));
            }
            if leaves {
                let body = &graph.instructions(block)[..length - 1];
                let mut already = if body.is_empty() { at_start(block) } else { still_junk(block, body) };
                already.stack &= !keeps_red_zone;
                edits.before_last(block, Snippet::poison(already));
            }
            if let Some(offset) = spare_words[routine.origin(block)] {
                edits.before_last(block, Snippet::build(|s| s.store(Location::at(stack_pointer, offset), JUNK)));
            }
            for edge in graph.edges_from(block).filter(|_| last.flow.is_call()) {
                edits.on_edge(edge, Snippet::poison(StillJunk::default()));
            }
        }
        edits
    }
}

/// Whether the poison after a call serves for `block` too.
fn follows_only_a_call(graph: &Graph, block: BlockId) -> bool {
    graph[block].entrances.is_empty() && graph.predecessors(block).all(|from| graph.last(from).flow.is_call())
}
