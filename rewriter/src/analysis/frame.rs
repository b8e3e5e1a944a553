//! What the unwind tables say about one routine.

use std::ops::Range;

use eelrs_arch::{Abi, Addr, Instruction, RegSet, Slot};

use super::{Found, Program};
use crate::unwind::FrameTable;

/// The evaluated unwind table of each fragment of a routine. They are large, so they are made anew when needed.
pub struct RoutineFrames<'a> {
    fragments: Vec<(Range<Addr>, Option<FrameTable<'a>>)>,
}

impl<'a> RoutineFrames<'a> {
    pub(crate) fn of(program: &Program<'a>, routine: &Found) -> Self {
        let with_table = |range: &Range<Addr>| (range.clone(), program.frame_table(range.start));
        Self { fragments: routine.fragments.iter().map(with_table).collect() }
    }

    pub(crate) fn table_at(&self, address: Addr) -> Option<&FrameTable<'a>> {
        self.fragments.iter().find(|(range, _)| range.contains(&address))?.1.as_ref()
    }

    /// Whether the routine has a frame before the instruction at `address`, if the tables tell.
    pub fn has_frame_at(&self, address: Addr) -> Option<bool> {
        self.table_at(address).map(|table| !table.is_entry_row(table.row_at(address)))
    }

    /// Whether the frame is known to be still there after `jump`, which is then no tail call.
    pub fn keeps_frame(&self, jump: &Instruction) -> bool {
        // A delay slot may yet take it down.
        jump.slot == Slot::None && self.has_frame_at(jump.address) == Some(true)
    }

    /// Where an exception from the instruction at `address` lands.
    pub fn landing_pad(&self, address: Addr) -> Option<Addr> {
        let table = self.table_at(address)?;
        table.landing_pad(table.call_site_at(address)?)
    }

    /// How far above the stack pointer of the call at `address` that of its landing pad is.
    pub fn pushed_arguments(&self, address: Addr) -> u64 {
        self.table_at(address).map_or(0, |table| table.arguments_size(table.row_at(address)))
    }

    /// The registers whose values the unwinder reads.
    pub(crate) fn pinned(&self, abi: &Abi) -> RegSet {
        let tables = self.fragments.iter().filter_map(|(_, table)| table.as_ref());
        tables.flat_map(FrameTable::registers_read).filter_map(abi.from_dwarf).collect()
    }
}
