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
/// The probes of a path take about as long as this many of the program's instructions.
const PROBE_LENGTH: f64 = 2.0;
/// Among other code a reading of the clock costs this much more than when it is calibrated, give or take the second.
const READING_SURCHARGE: f64 = 0.3;
const READING_ERROR: f64 = 0.7;
/// It usually takes as long as this many instructions.
const READING_LENGTH: f64 = 300.0;
/// And a short call without probes has this many for each of its readings.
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
    /// `measured` over so many `readings`, where `executed` instructions ran.
    ///
    /// Between calls that follow closely, the error of the calibration is greater than the time itself. So this moves
    /// away from what such instructions usually take only as far as the measurement stands out from that error.
    fn resolved(self, measured: f64, readings: f64, executed: f64) -> f64 {
        let usual = executed * self.reading_cost / READING_LENGTH;
        let excess = measured - readings * self.reading_cost * READING_SURCHARGE - usual;
        let error = readings * self.reading_cost * READING_ERROR;
        if excess.abs() <= error { usual } else { (usual + excess - error * error / excess).max(0.0) }
    }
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
        let with_probes = executed + PROBE_LENGTH * total(&|run| run.count as f64);
        let readings = own.readings + total(&times_outside);
        let inside = own.resolved(measured_inside, readings, with_probes) * executed / with_probes;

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
