//! The oracle on programs whose answers can be read off their source.

use std::collections::BTreeMap;

use super::Oracle;
use super::replay::{Coverage, Truth, replay};
use crate::support::Scratch;
use crate::support::program::{PIE, Program};
use crate::support::report::PathEnd;
use crate::support::target::Target;

struct Observation<'a> {
    oracle: Oracle<'a>,
    truth: Truth,
}

impl Observation<'_> {
    /// How often each distinct run of a routine ended in this way, sorted.
    fn runs(&self, routine: &str, end: PathEnd) -> Vec<u64> {
        let entry = self.oracle.listing.entry_of(routine);
        let runs = self.truth.runs.iter().filter(|(run, _)| run.routine == entry && run.end == end);
        let mut counts: Vec<_> = runs.map(|(_, &count)| count).collect();
        counts.sort();
        counts
    }

    fn total(&self, routine: &str, end: PathEnd) -> u64 {
        self.runs(routine, end).iter().sum()
    }

    /// The calls in the contexts that end in these routines, whatever their sites.
    fn calls(&self, innermost: &[&str]) -> u64 {
        let innermost: Vec<_> = innermost.iter().map(|name| self.oracle.listing.entry_of(name)).collect();
        let matches =
            |context: &[(_, u64)]| context.iter().map(|call| call.1).collect::<Vec<_>>().ends_with(&innermost);
        self.truth.calls.iter().filter(|(context, _)| matches(context)).map(|(_, count)| count).sum()
    }

    fn assert_adds_up_to_the_trace(&self) {
        let (mut logged, mut replayed) = (BTreeMap::<u64, u64>::new(), BTreeMap::new());
        self.oracle.trace.iter().for_each(|&address| *logged.entry(address).or_default() += 1);
        for (run, count) in &self.truth.runs {
            run.instructions.iter().for_each(|&address| *replayed.entry(address).or_default() += count);
        }
        assert_eq!(logged, replayed);
    }
}

fn observe(name: &str, check: impl FnOnce(&Observation)) {
    let scratch = Scratch::new(name);
    let Some(binary) = Program::named(name).build(Target::host(), &PIE, &scratch) else { return };
    let Some(oracle) = Oracle::observe(&binary, &scratch) else { return };
    let coverage = Coverage { instrumented: oracle.listing.routines.keys().copied().collect(), ..Coverage::default() };
    let truth = replay(&oracle.trace, &oracle.listing, &coverage);
    let observation = Observation { oracle, truth };
    observation.assert_adds_up_to_the_trace();
    check(&observation);
}

#[test]
fn runs_span_calls() {
    observe("correlated", |seen| {
        assert_eq!(seen.runs("pick", PathEnd::Return), [500, 500]);
        assert_eq!(seen.calls(&["_start", "main", "pick", "left"]), 500);
    });
}

#[test]
fn tail_callees_are_under_their_jumpers_and_recursion_is_folded() {
    observe("frames", |seen| {
        assert_eq!((seen.calls(&["main", "even"]), seen.calls(&["main", "even", "odd"])), (1, 501));
        assert_eq!(seen.calls(&["main", "even", "odd", "even"]), 500);
        assert_eq!((seen.calls(&["main", "deep"]), seen.calls(&["main", "deep", "deep"])), (1, 20000));
    });
}

#[test]
fn longjmp_and_exit_abandon_frames() {
    observe("nonlocal_exits", |seen| {
        let jumps = seen.calls(&["main", "dive", "bail"]);
        assert!(jumps > 0);
        assert_eq!(seen.total("bail", PathEnd::InCall), jumps);
        // Each of the 100 setjmps ends a run, as does each longjmp and the final exit.
        assert_eq!(seen.total("main", PathEnd::InCall), 100 + jumps + 1);
        assert_eq!(seen.calls(&["main", "dive", "farewell"]), 1);
    });
}

#[test]
fn landing_pads_start_afresh() {
    observe("exceptions", |seen| {
        // Of 20 calls, 9 throw, land in the guard's cleanup and throw on.
        assert_eq!(seen.total("_Z7throweriiiiiiii", PathEnd::Return), 11);
        assert_eq!(seen.total("_Z7throweriiiiiiii", PathEnd::InCall), 18);
        assert_eq!(seen.calls(&["main", "_Z6middlei", "_Z7throweriiiiiiii"]), 20);
    });
}

#[test]
fn coroutines_keep_their_own_frames() {
    observe("coroutines", |seen| {
        assert_eq!(seen.runs("step", PathEnd::Return), [24, 24, 26, 26]);
        assert_eq!(seen.calls(&["main", "body", "step"]), 100);
    });
}

#[test]
fn instructions_may_overlap() {
    observe("assembly_x86_64", |seen| {
        assert_eq!(seen.runs("skips_lock", PathEnd::Return), [4, 4]);
        assert_eq!(seen.runs("reads_text", PathEnd::Return), [8]);
        assert_eq!(seen.runs("pc_thunk", PathEnd::Return), [1]);
        assert_eq!((seen.calls(&["main", "plus_one"]), seen.calls(&["main", "plus_two", "plus_one"])), (8, 8));
    });
}
