//! What was measured rather than counted: sums of metrics, and facts about the run.

use std::collections::BTreeMap;

use eelrs_runtime::format::{Encoder, Sink, Sums};
use eelrs_runtime::interface::{CallSum, Fact, MAX_CHANNELS};

use super::counts::reduce;
use super::{Object, Profile, add, sum};
use crate::map::Metric;

/// Facts about a probe's cost are in fractions of this size.
pub(super) const FRACTIONS: f64 = 256.0;

/// A value that takes in another of its kind, in any order.
pub(super) trait Merge {
    fn merge(&mut self, other: &Self);
    /// Gives up an `earlier` stage of itself. Returns whether anything is left.
    fn reduce(&mut self, earlier: &Self) -> bool;
}

impl Merge for u64 {
    fn merge(&mut self, other: &Self) {
        add(self, *other);
    }

    fn reduce(&mut self, earlier: &Self) -> bool {
        reduce(self, Some(earlier))
    }
}

/// A sum for each of the runtime's channels. With the probes' cost taken off, noise can make one negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Costs(pub(super) [i64; MAX_CHANNELS]);

impl Costs {
    pub(super) fn from_fn(sum: impl FnMut(usize) -> i64) -> Self {
        Self(std::array::from_fn(sum))
    }

    /// The sum in one channel, as it is shown.
    pub fn get(&self, channel: usize) -> u64 {
        self.0[channel].max(0) as u64
    }
}

impl Merge for Costs {
    fn merge(&mut self, other: &Self) {
        *self = Self::from_fn(|channel| self.0[channel].saturating_add(other.0[channel]));
    }

    fn reduce(&mut self, earlier: &Self) -> bool {
        *self = Self::from_fn(|channel| self.0[channel].saturating_sub(earlier.0[channel]));
        *self != Self::default()
    }
}

impl std::iter::Sum for Costs {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut total = Self::default();
        for costs in all {
            total.merge(&costs);
        }
        total
    }
}

/// What the calls from one place to one callee have cost, from start to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallCosts {
    /// All of them together.
    pub total: Costs,
    /// As [`CallSum::Least`] has it, so that both extremes merge by their maximum.
    least: i64,
    greatest: i64,
}

impl CallCosts {
    pub(super) fn new(sums: &Sums) -> Self {
        let total = Costs::from_fn(|channel| sums[CallSum::Total(channel).index()]);
        let [least, greatest] = [CallSum::Least, CallSum::Greatest].map(|sum| sums[sum.index()].max(0));
        Self { total, least, greatest }
    }

    pub(super) fn sums(&self) -> Sums {
        let mut sums = Sums::default();
        sums[CallSum::Least.index()] = self.least;
        sums[CallSum::Greatest.index()] = self.greatest;
        for channel in 0..MAX_CHANNELS {
            sums[CallSum::Total(channel).index()] = self.total.0[channel];
        }
        sums
    }

    /// The nanoseconds of the shortest call and of the longest, if any has ended.
    pub fn extremes(&self) -> Option<[u64; 2]> {
        (self.least != 0).then_some([(i64::MAX - self.least) as u64, self.greatest as u64])
    }

    /// Takes in other calls.
    pub fn add(&mut self, other: &Self) {
        self.total.merge(&other.total);
        self.least = self.least.max(other.least);
        self.greatest = self.greatest.max(other.greatest);
    }
}

impl Merge for CallCosts {
    fn merge(&mut self, other: &Self) {
        self.add(other);
    }

    /// The shortest and the longest call may both have been earlier, so they become unknown.
    fn reduce(&mut self, earlier: &Self) -> bool {
        (self.least, self.greatest) = (0, 0);
        self.total.reduce(&earlier.total)
    }
}

/// The facts of all of an object's processes, by channel.
#[derive(Debug, Default)]
pub(super) struct Facts(BTreeMap<(Fact, usize), u64>);

impl Facts {
    /// `None` if there is no such channel, or no such one of this many `routines`.
    pub fn add(&mut self, fact: Fact, channel: u64, value: u64, routines: usize) -> Option<()> {
        let channels = if fact == Fact::Escapes { routines } else { MAX_CHANNELS };
        let known = (channel < channels as u64).then(|| self.0.entry((fact, channel as usize)).or_default())?;
        *known = if fact.adds_up() { known.saturating_add(value) } else { value.max(*known) };
        Some(())
    }

    /// A live profile does not tell how long its process has run, or in how much memory.
    pub fn subtract(&mut self, earlier: &Self) {
        self.0.retain(|key, value| match key.0 {
            Fact::Elapsed | Fact::PeakMemory => false,
            fact => !fact.adds_up() || reduce(value, earlier.0.get(key)),
        });
    }

    pub fn get(&self, fact: Fact, channel: usize) -> Option<u64> {
        self.0.get(&(fact, channel)).copied()
    }

    /// The routines that went on in their original code, each with how often.
    pub fn escapes(&self) -> impl Iterator<Item = (usize, u64)> {
        let escapes = self.0.range((Fact::Escapes, 0)..=(Fact::Escapes, usize::MAX));
        escapes.map(|(&(_, routine), &count)| (routine, count))
    }

    pub fn encode(&self, encoder: &mut Encoder<impl Sink>) {
        for (&(fact, channel), &value) in &self.0 {
            encoder.fact(fact, channel as u64, value);
        }
    }
}

/// A metric that was asked for, and how its measuring went.
#[derive(Clone, Copy, Debug)]
pub struct Measurement<'a> {
    /// As the user wrote it.
    pub name: &'a str,
    /// It counts nanoseconds.
    pub is_time: bool,
    /// Some thread measured it.
    pub has_values: bool,
    /// Why some thread could not.
    failure: Option<u64>,
    /// It took turns with other events, and so missed some.
    pub is_multiplexed: bool,
    /// Paths were not timed one by one.
    pub has_laps: bool,
    /// What was subtracted for each probe.
    pub probe_cost: f64,
    /// By how much that varied, which is about the error of a single execution.
    pub resolution: f64,
}

impl Measurement<'_> {
    /// Why values are missing, for some threads or for all.
    pub fn trouble(&self) -> Option<String> {
        // Above 34, the numbers of errors differ between targets.
        Some(match self.failure {
            None if self.has_values => return None,
            None => "no instrumented code ran".into(),
            Some(1 | 13) => {
                "the system forbids it; lower /proc/sys/kernel/perf_event_paranoid to 2, or for an event that happens in \
                 the kernel to 1"
                    .into()
            }
            Some(2 | 19 | 22 | 45 | 95 | 122) => "the machine that ran the program has no such counter".into(),
            Some(38 | 89 | 90) => "the kernel or emulator that ran the program has no perf_event_open".into(),
            Some(9) => "the program closed the counter's descriptor".into(),
            Some(24) => "the program ran out of file descriptors".into(),
            Some(number) => format!("perf_event_open failed with error {number}"),
        })
    }
}

/// What is known of the processes as wholes. One that crashed or was killed tells no time or memory.
#[derive(Clone, Copy, Debug)]
pub struct RunFacts {
    /// The nanoseconds that they ran, together.
    pub time: Option<u64>,
    /// The most bytes that one had resident, those of eelrs included.
    pub peak_memory: Option<u64>,
    /// The nanoseconds of `time` that went into probes, where metrics were measured.
    pub profiling: Option<u64>,
}

impl Profile {
    /// The metrics that any object was to measure, each once.
    pub fn measurements(&self) -> Vec<Measurement<'_>> {
        let mut metrics: Vec<&Metric> = Vec::new();
        for metric in self.objects.iter().flat_map(|object| &object.map.metrics) {
            if metrics.iter().all(|other| other.name != metric.name) {
                metrics.push(metric);
            }
        }
        metrics.into_iter().map(|metric| self.measurement(metric)).collect()
    }

    fn measurement<'a>(&self, Metric { name, is_time, .. }: &'a Metric) -> Measurement<'a> {
        let most = |fact| self.objects.iter().filter_map(|it| it.facts.get(fact, it.asked_channel(name)?)).max();
        let fraction = |fact| most(fact).unwrap_or(0) as f64 / FRACTIONS;
        Measurement {
            name,
            is_time: *is_time,
            has_values: most(Fact::Measured).is_some(),
            failure: most(Fact::Failure),
            is_multiplexed: most(Fact::Multiplexed).is_some(),
            has_laps: most(Fact::Laps).is_some(),
            probe_cost: fraction(Fact::ProbeCost),
            resolution: fraction(Fact::Resolution),
        }
    }

    /// The time and memory of the runs.
    pub fn run_facts(&self) -> RunFacts {
        let all = |fact| self.objects.iter().filter_map(move |object| object.facts.get(fact, 0));
        // Each object of a process tells its whole time, but only its own part of the profiling.
        let profiling = all(Fact::Profiling).next().map(|_| sum(all(Fact::Profiling)));
        RunFacts { time: all(Fact::Elapsed).max(), peak_memory: all(Fact::PeakMemory).max(), profiling }
    }
}

impl Object {
    /// The channel of its [`Costs`] that has the metric of this name, if that was measured.
    pub fn channel(&self, metric: &str) -> Option<usize> {
        self.asked_channel(metric).filter(|&channel| self.facts.get(Fact::Measured, channel).is_some())
    }

    fn asked_channel(&self, metric: &str) -> Option<usize> {
        self.map.metrics.iter().find(|it| it.name == metric).map(|it| it.channel.into())
    }

    /// What each routine has cost, without its callees.
    pub fn routine_costs(&self) -> Vec<Costs> {
        if self.measured_times().is_some() {
            let of_paths = |routine| self.paths(routine).iter().flat_map(|it| it.runs()).map(|run| run.costs).sum();
            return (0..self.map.routines.len()).map(of_paths).collect();
        }
        if self.map.paths {
            return (0..self.map.routines.len()).map(|routine| self.counters.total_costs(routine)).collect();
        }
        let mut totals = vec![Costs::default(); self.map.routines.len()];
        for (node, costs) in self.contexts.own_costs() {
            if let super::Frame::Routine(routine) = self.contexts.nodes()[node].frame {
                totals[routine].merge(costs);
            }
        }
        totals
    }
}
