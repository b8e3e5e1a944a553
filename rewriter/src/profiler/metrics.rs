//! The events that can be measured, and the probes that tell the runtime's meter what is running.

use std::str::FromStr;

use eelrs_arch::snippet::{Local, Op, Operand};
use eelrs_arch::{Relation, Snippet};
use eelrs_map as map;
use eelrs_runtime::interface::{AreaWord, Event, LAP, MAX_EVENTS, Service, Step};

use super::contexts::needs_site;
use crate::analysis::{Callee, Routine};
use crate::edit::Edits;
use crate::probes::state::State;
use crate::selection::Selection;

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;

/// perf's names, by their `config`.
const HARDWARE_NAMES: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend"],
    &["stalled-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE_NAMES: [(&str, u32, u32); 12] = [
    ("cpu-clock", Event::TASK_CLOCK, 0),
    ("task-clock", Event::TASK_CLOCK, 0),
    ("page-faults", Event::PAGE_FAULTS, 0),
    ("faults", Event::PAGE_FAULTS, 0),
    ("context-switches", Event::CONTEXT_SWITCHES, 0),
    ("cs", Event::CONTEXT_SWITCHES, 0),
    ("cpu-migrations", SOFTWARE, 4),
    ("migrations", SOFTWARE, 4),
    ("minor-faults", Event::MINOR_FAULTS, 0),
    ("major-faults", Event::MAJOR_FAULTS, 0),
    ("alignment-faults", SOFTWARE, 7),
    ("emulation-faults", SOFTWARE, 8),
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// The accesses and the misses of each operation.
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Something that is summed for each path and context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    /// As the user wrote it.
    pub name: String,
    /// `None` for time.
    pub event: Option<Event>,
}

impl Metric {
    /// The most that can be measured at once.
    pub const MOST: usize = MAX_EVENTS;
}

impl FromStr for Metric {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let position = |found: Option<usize>| found.map(|index| index as u64);
        let hardware = || Some((HARDWARE, position(HARDWARE_NAMES.iter().position(|names| names.contains(&name)))?));
        let software = || SOFTWARE_NAMES.iter().find(|it| it.0 == name).map(|&(_, source, id)| (source, id.into()));
        let cache = || {
            let (cache, rest) = (0..).zip(CACHES).find_map(|(id, cache)| Some((id, name.strip_prefix(cache)?)))?;
            let index =
                position(CACHE_OPERATIONS.as_flattened().iter().position(|&it| Some(it) == rest.strip_prefix('-')))?;
            Some((CACHE, cache | (index / 2) << 8 | (index % 2) << 16))
        };
        let raw = || {
            let digits = name.strip_prefix('r').filter(|digits| !digits.starts_with('+'))?;
            Some((RAW, u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()?))
        };
        let found = hardware().or_else(software).or_else(cache).or_else(raw);
        let event = found.map(|(source, config)| Event { source, low: config as u32, high: (config >> 32) as u32 });
        if event.is_none() && name != "time" {
            return Err(
                "expected `time`, a name from `perf list` such as cycles or page-faults, or a raw code like r01c2",
            );
        }
        Ok(Self { name: name.into(), event })
    }
}

/// How many channels the runtime has to measure, and the events of those after the first.
pub(super) fn channels(metrics: &[Metric]) -> (u32, [Event; MAX_EVENTS]) {
    let (mut events, mut count) = ([Event::default(); MAX_EVENTS], u32::from(!metrics.is_empty()));
    for (place, event) in events.iter_mut().zip(metrics.iter().filter_map(|metric| metric.event)) {
        (*place, count) = (event, count + 1);
    }
    (count, events)
}

pub(super) fn described(metrics: &[Metric]) -> Vec<map::Metric> {
    let mut channels = 1..;
    let mut describe = |metric: &Metric| map::Metric {
        name: metric.name.clone(),
        channel: metric.event.and_then(|_| channels.next()).unwrap_or(0),
        is_time: metric.event.is_none() || metric.name.ends_with("-clock"),
    };
    metrics.iter().map(&mut describe).collect()
}

/// Whether a call of `callee` is timed by its caller, since nothing else would.
pub(super) fn is_outside(selection: &Selection<'_>, callee: Callee) -> bool {
    needs_site(callee) && callee != Callee::Unknown && selection.moved(callee).is_none()
}

/// The numbers of the sites whose callee [`is_outside`], each with that callee's name.
pub(super) fn outside_callees(selection: &Selection<'_>, routine: Routine<'_>) -> Vec<(u32, String)> {
    let calls = (1..).zip(routine.calls()).filter(|&(_, (_, callee))| is_outside(selection, callee));
    let name = |block, callee| match (callee, selection.executable().called(callee)) {
        (Callee::Routine(address), routine) => {
            eelrs_map::routine_name(routine.and_then(Routine::name), address.0).into_owned()
        }
        (Callee::System(_), _) => "[system call]".into(),
        _ => routine.import(block).map_or("[library]", |(name, _)| name).into(),
    };
    calls.map(|(site, (block, callee))| (site, name(block, callee))).collect()
}

/// A step about the routine or the end with this index, or about none.
pub(super) fn step(s: &mut Snippet, step: Step, a: Operand, index: usize) {
    s.call(Service::Measure as u8, a, (index << Step::BITS | step as usize) as i64, None);
}

/// A step about a record.
pub(super) fn step_with(s: &mut Snippet, step: Step, stack_pointer: Operand, record: Local) {
    let subject = if step as i64 == 0 { record } else { s.scratch() };
    if subject != record {
        s.add(subject, record, step as i64);
    }
    s.call(Service::Measure as u8, stack_pointer, subject, None);
}

/// Adds a path of the `end` with this index to the thread's lap. Only if that is the last is its `number` needed.
pub(super) fn add_to_lap(s: &mut Snippet, state: &State, end: u32, number: impl FnOnce(&mut Snippet) -> Operand) {
    let (paths, is_over) = (s.scratch(), s.place());
    let word = state.area_word(AreaWord::Paths);
    s.add(paths, word, 1);
    s.store(word, paths);
    s.branch_if(paths, Relation::AtLeast, i64::from(LAP), is_over);
    s.seldom(is_over, |s| {
        let number = number(s);
        step(s, Step::Lap, number, end as usize);
    });
}

/// Makes the running path the last of its lap.
pub(super) fn finish_lap(s: &mut Snippet, state: &State) {
    s.store(state.area_word(AreaWord::Paths), i64::from(LAP));
}

/// Stops the meter during all probes but the guards, which have to notice a fork first.
pub(super) fn add_pauses(edits: &mut Edits<'_>) {
    let [pause, resume] = [Step::Pause, Step::Resume].map(|it| Snippet::build(|s| step(s, it, 0.into(), 0)));
    let is_guard = |op: &Op| matches!(*op, Op::Call(service, ..) if service == Service::Attach as u8);
    edits.enclose([&pause, &resume], |snippet| snippet.uses_memory() && !snippet.ops().iter().any(is_guard));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_mean_what_they_do_to_perf() {
        let event = |name: &str| name.parse::<Metric>().map(|it| it.event.map(|it| (it.source, it.low, it.high)));
        assert_eq!(event("time"), Ok(None));
        assert_eq!(event("branch-misses"), Ok(Some((0, 5, 0))));
        assert_eq!(event("L1-dcache-load-misses"), Ok(Some((3, 0x1_0000, 0))));
        assert_eq!(event("dTLB-stores"), Ok(Some((3, 0x103, 0))));
        assert_eq!(event("r1000001c2"), Ok(Some((4, 0x1c2, 1))));
        assert!(["", "r", "rx", "L1-dcache", "cycle"].iter().all(|name| event(name).is_err()));
    }
}
