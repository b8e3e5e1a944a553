//! One round of slicing: where each call and indirect jump of a graph leads.

use std::collections::BTreeMap;

use eelrs_arch::graph::BlockMap;
use eelrs_arch::{Addr, Flow, SystemCall, Traits};
use rustc_hash::FxHashSet;

use super::jumps::{self, Source};
use super::slice::{Point, Slicer};
use super::{Explorer, Surroundings, Switch};
use crate::analysis::{Callee, Library};

/// What slicing one graph found.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) callees: BlockMap<Callee>,
    pub(super) import_slots: Vec<(Addr, Addr)>,
    pub(super) switches: BTreeMap<Addr, Switch>,
    pub(super) stops: FxHashSet<Addr>,
    /// Jumps whose target is not known.
    pub(super) computed: Vec<Addr>,
    /// Those of them whose target is the result of arithmetic.
    pub(super) arithmetic: Vec<Addr>,
    pub(super) stray_jump: Option<Addr>,
}

impl<S: Surroundings> Explorer<'_, S> {
    pub(super) fn slice(&self, slicer: &Slicer<'_>) -> Findings {
        let (graph, program) = (slicer.graph, slicer.program);
        let mut found = Findings { callees: graph.block_map(Callee::Unknown), ..Findings::default() };
        let mut reads = Vec::new();
        for block in graph.blocks() {
            let (last, point) = (graph.last(block), Point::before_last(graph, block));
            let is_open = !self.refuted.contains(&last.address) && !self.facts.all_are_labels;
            let callee = match last.flow {
                Flow::Call(target) => program.callee_at(target),
                // A breakpoint or another interrupt does not go by that number.
                Flow::SystemCall if last.traits.intersects(Traits::PADDING | Traits::UNUSUAL) => Callee::System(None),
                Flow::SystemCall => {
                    let number = slicer.constant(program.abi().convention.system_call_number, point);
                    Callee::System(number.map(|number| (program.abi().convention.system_call)(number as u64)))
                }
                Flow::IndirectCall | Flow::IndirectJump => match jumps::source(slicer, block) {
                    Source::Fixed(Callee::Routine(target))
                        if last.flow == Flow::IndirectJump && self.outline.contains(target) =>
                    {
                        found.computed.push(last.address);
                        found.arithmetic.push(last.address);
                        Callee::Unknown
                    }
                    Source::Fixed(callee) => callee,
                    Source::Bound(slot) => {
                        found.import_slots.push((last.address, slot));
                        program.import_at(slot).unwrap_or(Callee::Unknown)
                    }
                    Source::Table(read) => {
                        if self.strays(last.address, &read) {
                            found.stray_jump = Some(last.address);
                        }
                        if last.flow == Flow::IndirectJump {
                            reads.push((last.address, read));
                        }
                        Callee::Unknown
                    }
                    _ if last.flow == Flow::IndirectCall => Callee::Unknown,
                    source => {
                        found.computed.push(last.address);
                        if matches!(source, Source::Arithmetic) {
                            found.arithmetic.push(last.address);
                        }
                        Callee::Unknown
                    }
                },
                _ => continue,
            };
            found.callees[block] = callee;
            if is_open && last.flow.is_call() && self.stops(slicer, point, callee) {
                found.stops.insert(last.address);
            }
        }
        self.read_tables(slicer, reads, &mut found);
        found
    }

    /// Whether a call whose callee or arguments took slicing to find does not return.
    fn stops(&self, slicer: &Slicer<'_>, call: Point, callee: Callee) -> bool {
        let is_indirect = slicer.instruction(call).flow == Flow::IndirectCall;
        match callee {
            Callee::Import(Library::ExitOnStatus) => slicer
                .argument(slicer.program.abi().convention.integer_arguments[0], call)
                .is_some_and(|status| status as i32 != 0),
            Callee::Import(import) => is_indirect && !import.may_return(),
            Callee::Routine(routine) => is_indirect && self.around.never_returns(routine),
            Callee::System(call) => matches!(call, Some(SystemCall::ExitProcess | SystemCall::ExitThread)),
            Callee::Unknown => false,
        }
    }
}
