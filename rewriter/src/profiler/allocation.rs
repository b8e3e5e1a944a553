//! The numbers that are whole-program and end up in probes: those of counters, arrays, ends and trace codes.

use std::cmp::Reverse;

use eelrs_runtime::interface::trace_code::Codes;

use crate::analysis::{RoutineId, RoutineMap};
use crate::probes::state::Needs;

/// What the plan of one routine asks for.
#[derive(Default)]
pub(super) struct Demand {
    pub counters: u64,
    pub arrays: u64,
    pub has_records: bool,
    /// The counters of its computed gotos. If there are any, they need an array cell too.
    pub goto_counters: u64,
    pub ends: u32,
    /// Its probes hold the indices of its ends.
    pub names_ends: bool,
    /// How many paths lead to each end, if they are traced.
    pub traced_paths: Vec<u64>,
}

/// The first number of each kind that one routine has.
#[derive(Clone, Default)]
pub(super) struct Numbers {
    pub counter: u32,
    pub array: u32,
    pub goto_counter: u32,
    pub goto_cell: u32,
    pub end: u32,
    /// For each end that is traced, what stands for its first path, if it has a range of codes.
    pub codes: Vec<Option<u32>>,
}

/// By routine; `None` where flow is not counted.
pub(super) struct Allocation(RoutineMap<Option<(Demand, Numbers)>>);

impl Allocation {
    /// Puts the counters and arrays of the routines with the most `heat` together.
    pub fn new(demands: Vec<Option<Demand>>, heat: impl Fn(usize) -> u64) -> (Self, Needs) {
        let mut all: Vec<_> = demands.into_iter().map(|demand| Some((demand?, Numbers::default()))).collect();
        let mut by_heat: Vec<_> =
            all.iter_mut().enumerate().filter_map(|(index, it)| Some((heat(index), it.as_mut()?))).collect();
        by_heat.sort_by_key(|&(heat, _)| Reverse(heat));

        let mut needs = Needs::default();
        let take = |total: &mut u64, count: u64| std::mem::replace(total, *total + count) as u32;
        for (_, (demand, numbers)) in &mut by_heat {
            numbers.counter = take(&mut needs.counters, demand.counters);
            numbers.array = take(&mut needs.arrays, demand.arrays);
            needs.has_records |= demand.has_records;
        }
        // These come last, so that a reader can tell them from the others.
        for (_, (demand, numbers)) in &mut by_heat {
            if demand.goto_counters > 0 {
                numbers.goto_counter = take(&mut needs.counters, demand.goto_counters);
                numbers.goto_cell = take(&mut needs.arrays, 1);
                needs.has_gotos = true;
            }
        }
        let mut allocation = Self(all.into());
        allocation.number_ends();
        (allocation, needs)
    }

    pub fn numbers(&self, routine: RoutineId) -> Option<&Numbers> {
        self.0[routine].as_ref().map(|(_, numbers)| numbers)
    }

    /// Keeps only some of the `routines`, and returns those whose probes have other numbers by that.
    ///
    /// The counters of the others simply stay unused. Ends cannot, since a reader counts them off in the map.
    pub fn retain(
        &mut self,
        routines: impl Iterator<Item = RoutineId>,
        keeps: impl Fn(RoutineId) -> bool,
    ) -> Vec<RoutineId> {
        let (mut has_shifted, mut renumbered) = (false, Vec::new());
        for id in routines {
            let entry = &mut self.0[id];
            if !keeps(id) {
                has_shifted |= entry.take().is_some();
            } else if has_shifted && entry.as_ref().is_some_and(|(demand, _)| demand.names_ends) {
                renumbered.push(id);
            }
        }
        self.number_ends();
        renumbered
    }

    /// Ends are numbered in the order of the routines.
    fn number_ends(&mut self) {
        let (mut next, mut codes) = (0, Codes::default());
        for (demand, numbers) in self.0.values_mut().flatten() {
            numbers.end = next;
            numbers.codes = demand.traced_paths.iter().map(|&paths| codes.next(paths)).collect();
            next += demand.ends;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(counters: u64, ends: u32, names_ends: bool) -> Option<Demand> {
        Some(Demand { counters, ends, names_ends, ..Demand::default() })
    }

    fn firsts(allocation: &Allocation) -> Vec<(u32, u32)> {
        allocation.0.values().flatten().map(|(_, numbers)| (numbers.counter, numbers.end)).collect()
    }

    #[test]
    fn counters_go_by_heat_and_ends_by_address() {
        let (allocation, needs) =
            Allocation::new(vec![demand(3, 1, false), None, demand(5, 2, false)], |index| index as u64);
        assert_eq!((firsts(&allocation), needs.counters), (vec![(5, 0), (0, 1)], 8));
    }

    #[test]
    fn dropping_a_routine_touches_only_later_ones_that_name_their_ends() {
        let demands = vec![demand(1, 1, true), demand(2, 2, true), demand(4, 4, false), demand(8, 8, true)];
        let (mut allocation, _) = Allocation::new(demands, |_| 0);
        assert_eq!(allocation.retain((0..4).map(RoutineId), |id| id != RoutineId(1)), [RoutineId(3)]);
        assert_eq!(firsts(&allocation), [(0, 0), (3, 1), (7, 5)]);
    }
}
