//! The graphs by which the runtime counts the edges of a path that can have no record.
//!
//! [`Config::graphs`](eelrs_runtime::interface::Config::graphs) has the format.

use eelrs_map::{Arrival, EndKind, Routine};

use super::Profiler;
use crate::analysis::RoutineId;

/// The graph of a routine, from what the map says of it.
pub(crate) fn stored_graph(routine: &Routine) -> Vec<u8> {
    let mut checkpoints = vec![0; routine.blocks.len()];
    for (number, end) in (1..).zip(&routine.ends).filter(|(_, end)| end.kind == EndKind::Checkpoint) {
        checkpoints[end.from.block as usize] = number;
    }
    let passes: Vec<_> = routine.pins.iter().filter(|pin| pin.counter.is_none()).collect();
    let arrivals = routine.blocks.iter().map(|block| block.arrivals.len()).sum();

    let mut numbers = [routine.ends.len(), routine.blocks.len(), arrivals, passes.len()].map(|it| it as u64).to_vec();
    numbers.extend(routine.ends.iter().map(|end| u64::from(end.from.block)));
    for ((index, block), checkpoint) in (0..).zip(&routine.blocks).zip(checkpoints) {
        numbers.extend([checkpoint, block.arrivals.len() as u64]);
        for arrival in &block.arrivals {
            numbers.push(if let Arrival::Edge(from) = arrival { index - u64::from(from.block) } else { 0 });
        }
    }
    numbers.extend(passes.into_iter().flat_map(|pin| [pin.end.into(), pin.number]));

    let mut bytes = Vec::new();
    for number in numbers {
        gimli::leb128::write::unsigned(&mut bytes, number).expect("a vector has room for any number");
    }
    bytes
}

impl Profiler<'_> {
    /// The table of these `graphs`, which are in the order of their routines. Empty if there are none.
    pub fn table_of_graphs(&self, graphs: &[(RoutineId, Vec<u8>)]) -> Vec<u8> {
        if graphs.is_empty() {
            return Vec::new();
        }
        let (mut table, mut offset) = ((graphs.len() as u32).to_le_bytes().to_vec(), 4 + 8 * graphs.len());
        for (routine, graph) in graphs {
            let first_end = self.allocation.numbers(*routine).expect("a routine with paths has numbers").end;
            table.extend([first_end, offset as u32].map(u32::to_le_bytes).as_flattened());
            offset += graph.len();
        }
        table.extend(graphs.iter().flat_map(|(_, graph)| graph));
        table
    }
}
