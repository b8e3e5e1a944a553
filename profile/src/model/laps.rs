//! The time of paths that were timed in [laps](LAP).
//!
//! What is measured is each routine's own time, the time of each path in code without probes, and which paths the laps
//! ended with. The last tells loops apart if they run for longer than a lap. Within those, time goes by instructions.

use eelrs_runtime::interface::{Fact, LAP, LapSum};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::costs::{Costs, FRACTIONS};
use super::{Frame, Object, RoutinePaths, Run};
use crate::map::{Arrival, EndKind};

// These were fitted on the workloads of the benchmark.
/// A reading of the clock keeps the code before it from overlapping with the code after it. With this many instructions
/// between readings, that and the probes double the time.
const OVERLAP_LENGTH: f64 = 105.0;
/// The counts of one path wait for those of the last, so no loop makes a pass in fewer nanoseconds than this.
const LATENCY_OF_COUNTS: f64 = 1.4;
/// Code is seldom quicker than this many instructions in a nanosecond.
const MOST_INSTRUCTIONS_IN_NANOSECOND: f64 = 14.0;
/// A short call without probes has this many for each of its readings.
const OUTSIDE_LENGTH: f64 = 20.0;

/// What is known of one routine's time without its callees'. All times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct OwnTime {
    measured: f64,
    /// The readings of the clock that it lies between, at calls and returns.
    readings: f64,
    /// Its calls of code without probes, of those that are counted.
    outside_calls: f64,
    /// What the calibration took off for each of those.
    reading_cost: f64,
}

impl OwnTime {
    /// What code would take undisturbed that has taken `measured` for so many instructions, with so many `readings`.
    ///
    /// The closer readings follow, the more of that time is due to them. It is taken off as a share, since an error of the
    /// calibration is then scaled down too. But no reading disturbs for longer than it takes, so waiting keeps its time.
    fn resolved(self, measured: f64, readings: f64, executed: f64) -> f64 {
        let crowding = (OVERLAP_LENGTH * readings / executed.max(1.0)).powi(2);
        let disturbance = (measured * crowding / (1.0 + crowding)).min(readings * self.reading_cost);
        (measured - disturbance).max(executed / MOST_INSTRUCTIONS_IN_NANOSECOND)
    }
}

/// What is left of `time` without the counts of so many `paths`. They run beside the program, and matter only where that
/// is about as quick.
fn without_counts(time: f64, paths: f64, executed: f64) -> f64 {
    let squared = time.powi(2) - (paths * LATENCY_OF_COUNTS).powi(2);
    squared.max(0.0).sqrt().max(executed / MOST_INSTRUCTIONS_IN_NANOSECOND)
}

impl Object {
    /// That of each routine, if paths were timed in laps.
    pub(super) fn measured_times(&self) -> Option<&[OwnTime]> {
        self.facts.get(Fact::Laps, 0)?;
        Some(self.measured_times.get_or_init(|| self.sum_own_times()))
    }

    fn sum_own_times(&self) -> Vec<OwnTime> {
        let reading_cost = self.facts.get(Fact::ProbeCost, 0).unwrap_or(0) as f64 / FRACTIONS;
        let mut times = vec![OwnTime { reading_cost, ..OwnTime::default() }; self.map.routines.len()];
        let routine_of =
            |node: usize| if let Frame::Routine(it) = self.contexts.nodes()[node].frame { Some(it) } else { None };
        for (node, costs) in self.contexts.own_costs() {
            if let Some(routine) = routine_of(node) {
                times[routine].measured += costs.0[0] as f64;
            }
        }
        for call in self.contexts.calls() {
            for routine in [call.from, call.to].into_iter().filter_map(routine_of) {
                times[routine].readings += call.count as f64;
            }
        }
        for (node, _, &count) in self.contexts.outside_calls() {
            if let Some(routine) = routine_of(node) {
                times[routine].outside_calls += count as f64;
            }
        }
        times
    }

    /// Scales the `times` of contexts, so that they add up to those of their routines' paths.
    pub(super) fn discount_probes(&self, times: &mut [u64]) {
        let Some(measured) = self.measured_times() else { return };
        let costs = self.routine_costs();
        for (time, node) in times.iter_mut().zip(self.contexts.nodes()) {
            if let Frame::Routine(routine) = node.frame
                && measured[routine].measured > 0.0
            {
                *time = (*time as f64 * costs[routine].get(0) as f64 / measured[routine].measured) as u64;
            }
        }
    }
}

impl RoutinePaths<'_> {
    /// Replaces the sums of `runs`, which are all of the routine's, by their shares of its `own` time.
    pub(super) fn share_out(&self, runs: &mut [Run], own: OwnTime) {
        let sum_of = |run: &Run, sum: LapSum| run.costs.0[sum as usize] as f64;
        let total = |value: &dyn Fn(&Run) -> f64| runs.iter().map(value).sum::<f64>();
        let times_outside = |run: &Run| if sum_of(run, LapSum::Outside) == 0.0 { 0.0 } else { run.count as f64 };
        // Each call without probes lies between two readings.
        let calls_on_path = (own.outside_calls / total(&times_outside).max(1.0)).max(1.0);
        let readings_outside = |run: &Run| 2.0 * calls_on_path * times_outside(run);
        let measured_inside = own.measured - total(&|run| sum_of(run, LapSum::Outside));
        let executed = total(&|run| run.executed() as f64).max(1.0);
        let readings = own.readings + total(&times_outside);
        let inside =
            without_counts(own.resolved(measured_inside, readings, executed), total(&|run| run.count as f64), executed);

        let phases = self.phases(runs);
        let mut by_phase = FxHashMap::<u32, Phase>::default();
        for (run, &phase) in runs.iter().zip(&phases) {
            let phase = by_phase.entry(phase).or_default();
            phase.time += sum_of(run, LapSum::Ended).max(0.0);
            phase.executed += run.executed() as f64;
        }
        let in_laps: f64 = by_phase.values().map(|phase| phase.time).sum();
        let whole = measured_inside.max(in_laps).max(1.0);
        for (run, phase) in runs.iter_mut().zip(phases) {
            let phase = by_phase[&phase];
            let share =
                (phase.time / phase.executed.max(1.0) + (whole - in_laps) / executed) * run.executed() as f64 / whole;
            let outside = own.resolved(
                sum_of(run, LapSum::Outside),
                readings_outside(run),
                OUTSIDE_LENGTH * readings_outside(run),
            );
            run.costs = Costs::default();
            run.costs.0[0] = (outside + share * inside) as i64;
        }
    }

    /// A number for each run, which it shares with those of the loops that take turns with its own within a lap.
    fn phases(&self, runs: &[Run]) -> Vec<u32> {
        let world = self.routine().blocks.len() as u32;
        let header_after = |run: &Run| match run.end {
            EndKind::Loop(to) | EndKind::Cut(to) | EndKind::Cold(to) => to,
            _ => world,
        };
        let mut arrivals = vec![0u64; world as usize + 1];
        let mut turns = FxHashMap::<(u32, u32), u64>::default();
        for run in runs {
            let is_within = matches!(run.start, Arrival::Loop | Arrival::Cut | Arrival::Cold);
            let from = if is_within { self.blocks(run)[0] } else { world };
            super::add(&mut arrivals[header_after(run) as usize], run.count);
            super::add(turns.entry((from, header_after(run))).or_default(), run.count);
        }
        let mut together = UnionFind::new(arrivals.len());
        let mut turns: Vec<_> = turns.into_iter().collect();
        turns.sort_unstable();
        for ((from, to), count) in turns {
            if count.saturating_mul(LAP.into()) >= arrivals[from as usize].max(arrivals[to as usize]) {
                together.union(from, to);
            }
        }
        runs.iter().map(|run| together.find_mut(header_after(run))).collect()
    }
}

/// Loops that run in turn.
#[derive(Clone, Copy, Default)]
struct Phase {
    time: f64,
    executed: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_stretches_lose_much_of_their_time_to_the_readings() {
        let own = OwnTime { reading_cost: 30.0, ..OwnTime::default() };
        let of_one_stretch = |time: f64, length: f64| own.resolved(1e3 * time, 1e3, 1e3 * length) / 1e3;
        assert!(of_one_stretch(1000.0, 5000.0) > 999.0, "a long loop");
        assert_eq!(of_one_stretch(1e6, 10.0), 1e6 - 30.0, "a wait");
        assert_eq!(of_one_stretch(40.0, OVERLAP_LENGTH), 20.0);
        // An error of the calibration, even one beyond the time itself, hardly shows in a short routine.
        assert_eq!(of_one_stretch(-5.0, 14.0), of_one_stretch(15.0, 14.0));
    }

    #[test]
    fn only_tight_loops_lose_much_of_their_time_to_the_counts() {
        assert!(without_counts(10.0, 1.0, 14.0) > 9.9);
        assert_eq!(without_counts(LATENCY_OF_COUNTS, 1.0, 7.0), 0.5);
    }
}
