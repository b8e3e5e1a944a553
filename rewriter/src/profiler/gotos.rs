//! Counting where each computed goto leads.
//!
//! Paths end at such a jump and start at its label, so their counts do not say which jump led to which label. Each jump
//! therefore leaves its number behind, and each label counts in its own row of a matrix:
//!
//! ```text
//! jump 7:   movq $7, last;  jmp *%rax
//! label:    mov last, %r10;  movq $0, last;  incq row(,%r10,8)
//! ```
//!
//! Column 0 is for arrivals whose jump is not known, as when a signal handler has run the same routine in between.
//! Where threads share an area, the number waits in a frame slot.

use eelrs_arch::Snippet;
use eelrs_arch::graph::{BlockId, Entrance, Entrances};
use eelrs_arch::snippet::Operand;

use super::allocation::Numbers;
use super::paths::Ranks;
use super::transfers;
use crate::analysis::{Dispatch, Routine};
use crate::edit::Edits;
use crate::probes::activation::{FrameSlot, KeptNumber};
use crate::probes::state::State;

/// The largest matrix: that of a thousand jumps and labels, in 8 MiB of which only the pages in use are touched.
const MOST_COUNTERS: usize = 1 << 20;
/// The slot is that of a frame which would lie below this one, and so is not in use.
const BELOW_FRAME: i64 = -16;

/// The matrix of one routine.
pub(super) struct GotoPlan {
    /// Sorted. Each has the column after its index.
    jumps: Vec<BlockId>,
    /// Sorted, each with its row.
    labels: Vec<(BlockId, u32)>,
    pub(super) first_counter: u32,
    /// The array cell that holds the number of the last jump.
    cell: u32,
}

impl GotoPlan {
    /// `None` if there is nothing to count: with a single jump, the labels' own counts tell all.
    pub(super) fn new(routine: Routine<'_>, ranks: &Ranks) -> Option<Self> {
        if routine.dispatch() == Dispatch::None {
            return None;
        }
        let (graph, jumps) = (routine.graph(), transfers::pointer_jumps(routine));
        let is_label = |block: &BlockId| Entrance::Label.applies(graph[*block].entrances);
        let mut by_rank: Vec<BlockId> = graph.entered_by(Entrances::LABEL).filter(is_label).collect();
        by_rank.sort_unstable_by_key(|&block| ranks.of(block));
        let mut labels: Vec<(BlockId, u32)> = by_rank.into_iter().zip(0..).collect();
        labels.sort_unstable();
        let plan = Self { jumps, labels, first_counter: 0, cell: 0 };
        (plan.jumps.len() > 1 && (1..=MOST_COUNTERS).contains(&plan.counters())).then_some(plan)
    }

    fn columns(&self) -> usize {
        self.jumps.len() + 1
    }

    pub(super) fn counters(&self) -> usize {
        self.columns() * self.labels.len()
    }

    pub(super) fn assign(&mut self, numbers: &Numbers) {
        (self.first_counter, self.cell) = (numbers.goto_counter, numbers.goto_cell);
    }

    fn kept(&self, routine: Routine<'_>) -> KeptNumber {
        KeptNumber { call: routine.address(), paths: self.columns() as u64 }
    }

    pub(super) fn add_to_jumps(&self, routine: Routine<'_>, state: &State, edits: &mut Edits<'_>) {
        let graph = routine.graph();
        for (edge, _) in routine.tail_calls() {
            let Ok(index) = self.jumps.binary_search(&routine.origin(graph[edge].from)) else { continue };
            let column = index as i64 + 1;
            let note = Snippet::build(|s| {
                if state.is_per_thread() {
                    return s.store(state.array_cell(self.cell), column);
                }
                let thread = state.thread(s);
                let (slot, number) = (FrameSlot::find(s, thread, Operand::StackPointer, BELOW_FRAME), s.scratch());
                s.set(number, column);
                slot.save_number(s, self.kept(routine), number, 0);
            });
            edits.on_edge(edge, note);
        }
    }

    pub(super) fn add_to_labels(&self, routine: Routine<'_>, state: &State, edits: &mut Edits<'_>) {
        for block in routine.graph().entered_by(Entrances::LABEL) {
            let Ok(index) = self.labels.binary_search_by_key(&routine.origin(block), |label| label.0) else { continue };
            let row = state.counter(self.first_counter + self.labels[index].1 * self.columns() as u32);
            let count = Snippet::build(|s| {
                let column = s.scratch();
                if state.is_per_thread() {
                    s.set(column, state.array_cell(self.cell));
                    s.store(state.array_cell(self.cell), 0);
                } else {
                    let thread = state.thread(s);
                    let (slot, lost) = (FrameSlot::find(s, thread, Operand::StackPointer, BELOW_FRAME), s.place());
                    slot.load_number(s, self.kept(routine), column, lost);
                    s.seldom(lost, |s| s.set(column, 0));
                }
                s.count(row.element(column, 8));
            });
            edits.on_entrance(block, Entrance::Label, count);
        }
    }
}
