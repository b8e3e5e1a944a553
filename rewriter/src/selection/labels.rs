//! Tables of labels that can lead straight to the new code.
//!
//! A threaded interpreter jumps through such a table for every operation, and the patch at each label would be a
//! second jump. Unlike a function's address, a label's means nothing outside its routine. So where all that the routine
//! knows of it comes from tables, the tables may as well hold the new address.

use eelrs_arch::graph::Entrances;
use eelrs_arch::{Addr, Traits};

use super::Treatment;
use crate::analysis::{Analysis, Dispatch, Origin, RoutineId, RoutineMap};
use crate::elf::Kind;

/// A word of the file that is to hold the new address of a label.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LabelWord {
    pub(crate) at: Addr,
    pub(crate) routine: RoutineId,
    pub(crate) label: Addr,
}

pub(super) fn words(analysis: &Analysis<'_>, treatments: &RoutineMap<Treatment>) -> Vec<LabelWord> {
    let dispatches = |id: &RoutineId| analysis.routines[*id].body.dispatch == Dispatch::Labels;
    let routines = analysis.routines.ids().filter(|&id| treatments[id] == Treatment::Moved).filter(dispatches);
    // Code that builds addresses in steps may start from any pointer that is near.
    let routines = routines.filter(|_| !analysis.program.abi().builds_addresses());
    let mut words: Vec<LabelWord> = routines.flat_map(|id| of_routine(analysis, id).unwrap_or_default()).collect();
    words.sort_unstable_by_key(|word| word.at);
    let places: Vec<Addr> = words.iter().map(|word| word.at).collect();
    match analysis.program.image.pointer_fields(&places) {
        Some(fields) => words.into_iter().zip(fields).map(|(word, at)| LabelWord { at, ..word }).collect(),
        None => Vec::new(),
    }
}

/// All the words that point to the routine's labels, or `None` if anything else does.
fn of_routine(analysis: &Analysis<'_>, routine: RoutineId) -> Option<Vec<LabelWord>> {
    let (image, body) = (&analysis.program.image, &analysis.routines[routine].body);
    let is_label = |place: Addr| image.pointer_at(place).is_some_and(|to| body.labels.binary_search(&to).is_ok());
    let mut words = Vec::new();
    for &label in &body.labels {
        let block =
            body.graph.block_at(label).filter(|&block| !body.graph[block].entrances.contains(Entrances::CALL))?;
        for pointer in analysis.survey.pointers_to(label) {
            let Origin::Data(at) = pointer.origin else { return None };
            // Where nothing marks pointers, one that stands alone may be a number.
            let is_certain = image.kind != Kind::Fixed
                || [-1, 1].iter().any(|step| is_label(at.offset(step * i64::from(image.word))));
            if !is_certain || body.graph.instructions(block)[0].traits.contains(Traits::LANDING) {
                return None;
            }
            words.push(LabelWord { at, routine, label });
        }
    }
    Some(words)
}
