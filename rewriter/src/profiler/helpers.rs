//! The code of the [`Helper`]s.

use eelrs_arch::assembler::Variant;
use eelrs_arch::snippet::{Arithmetic, Local, Location, Operand};
use eelrs_arch::{RegSet, Snippet};
use eelrs_runtime::interface::Occasion;

use super::cells::Cells;
use super::{Profiler, paths, tail_calls};
use crate::probes::activation::FrameSlot;
use crate::probes::guards;
use crate::probes::helpers::Helper;

impl Profiler<'_> {
    pub fn helper(&self, variant: Variant) -> Snippet {
        let (helper, state) = (Helper::named(variant.name), &self.state);
        let registers: Vec<Local> = RegSet(variant.registers.into()).iter().rev().map(Local::Register).collect();
        Snippet::build(|s| match helper {
            Helper::Attach => guards::attach(s, Occasion::Guard),
            Helper::Leave => Cells::new(s, state).reload_from(s, Operand::CallersStackPointer, 0),
            Helper::Note(node_bits) => {
                let cells = Cells::new(s, state);
                tail_calls::write_note(s, cells, node_bits.into(), [registers[0].into(), registers[1].into()]);
            }
            Helper::BeforeCall { has_number, node_bits, keeps_context } => {
                let cells = Cells::new(s, state);
                let slot = FrameSlot::find(s, cells.thread, Operand::StackPointer, 0);
                let (cell, tag) = if has_number { (registers[0], registers[1]) } else { (s.scratch(), registers[0]) };
                if has_number {
                    slot.save_any_number(s, [registers[0], tag]);
                }
                if node_bits != 0 {
                    s.compute(tag, tag, Arithmetic::And, (1 << node_bits) - 1);
                    cells.set_site(s, cell, node_bits.into(), tag.into());
                }
                if keeps_context {
                    slot.save_context(s, cell);
                }
            }
            Helper::AfterCall { has_number, reloads_context } => {
                let cells = Cells::new(s, state);
                let slot = FrameSlot::find(s, cells.thread, Operand::StackPointer, 0);
                if reloads_context {
                    let spare = s.scratch();
                    cells.reload(s, slot, spare);
                }
                if has_number {
                    slot.load_any_number(s, registers[0]);
                }
            }
            Helper::CountInArray => paths::count_in_any_array(s, state, [registers[0], registers[1]]),
            Helper::CountInRecord => {
                let record = state.any_record(s, [registers[0], registers[1]]);
                s.count(Location::at(record, 0));
            }
        })
    }
}
