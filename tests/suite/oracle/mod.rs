//! The truth about one execution, derived without eelrs, and its comparison with a profile.
//!
//! [`listing`] reads routines and instructions from binutils, [`trace`] single-steps the original, and [`replay`] sorts
//! the trace into activations and contexts. [`paths`] cuts activations into paths. What the definitions leave open is
//! taken from the profile, and checked for sense: where blocks start, and which edges end paths.

mod listing;
mod paths;
mod replay;
mod self_test;
mod syntax;
mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::listing::{Listing, SLOT_SIZE};
use self::replay::{Context, Coverage, Truth};
use self::syntax::{Flow, Slot};
use crate::support::program::Binary;
use crate::support::report::{self, Profile};
use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, eelrs, hex, installed};

/// Beyond so many tail calls in a row, a context may keep only the last.
const LONGEST_WHOLE_CHAIN: usize = 4;

/// What a program's own routines may get away with, by name.
#[derive(Default)]
pub struct Allowances<'a> {
    /// May be left alone.
    pub optional: Vec<&'a str>,
    /// May end paths at indirect jumps within the routine. Elsewhere those are switches, which paths run through.
    pub computed_gotos: Vec<&'a str>,
}

pub struct Oracle<'a> {
    binary: &'a Binary,
    listing: Listing,
    /// Without delay slots.
    trace: Vec<u64>,
    /// For each branch that may skip its slot, how often it did not, if the log tells.
    optional_slots: BTreeMap<u64, Option<u64>>,
}

impl<'a> Oracle<'a> {
    /// Gives nothing if QEMU is missing.
    pub fn observe(binary: &'a Binary, scratch: &Scratch) -> Option<Self> {
        installed(&binary.target.qemu, "comparisons with single-stepped runs").then(|| {
            let mut listing = Listing::of(binary);
            let mut trace = trace::single_step(binary, &mut listing, scratch);
            listing.name_callees(&trace);
            let optional_slots = trace::fold_slots(binary, &listing, &mut trace);
            Self { binary, listing, trace, optional_slots }
        })
    }

    /// Panics unless all that the profile has collected is exact.
    pub fn judge(&self, routines: &[report::Routine], profile: &Profile, allowances: &Allowances) {
        let coverage = self.coverage(routines, allowances);
        let truth = replay::replay(&self.trace, &self.listing, &coverage);
        if let Some(flow) = &profile.flow {
            self.compare_instructions(&truth, &flow.instructions);
            paths::compare(self, &truth, flow, allowances);
        }
        if let Some(calls) = &profile.calls {
            self.compare_contexts(&truth, calls);
        }
    }

    /// Panics unless these counts are exact. That can be told also where calls and returns do not pair up.
    pub fn judge_instructions(
        &self,
        routines: &[report::Routine],
        found: &BTreeMap<u64, u64>,
        allowances: &Allowances,
    ) {
        let truth = replay::replay(&self.trace, &self.listing, &self.coverage(routines, allowances));
        self.compare_instructions(&truth, found);
    }

    /// Panics unless a streamed trace has the instructions in order. Those that are `counted` have been judged.
    pub fn judge_trace(&self, profiles: &Path, counted: &BTreeMap<u64, u64>) {
        let export = eelrs("export").arg(profiles).args(["--format", "trace"]).succeed();
        let mut found: Vec<u64> = export.lines().filter(|line| !line.starts_with('#')).map(hex).collect();
        found.retain(|&address| self.judges(address));
        trace::fold_slots(self.binary, &self.listing, &mut found);
        let expected: Vec<_> =
            self.trace.iter().copied().filter(|&at| counted.contains_key(&at) && self.judges(at)).collect();
        let alike = expected.iter().zip(&found).take_while(|(expected, found)| expected == found).count();
        let next = |trace: &[u64]| trace.get(alike).map(|&address| self.listing.describe(address));
        assert_eq!(next(&found), next(&expected), "the trace against QEMU's log, after {alike} instructions");
    }

    /// For each conditional branch that is `counted`, how often it was taken and how often it ran.
    pub fn branches(&self, counted: &BTreeMap<u64, u64>) -> BTreeMap<u64, Vec<u64>> {
        let mut branches = BTreeMap::new();
        for &[at, next] in self.trace.array_windows() {
            if self.listing.at(at).flow == Flow::Branch && counted.contains_key(&at) {
                let counts = branches.entry(at).or_insert(vec![0, 0]);
                (counts[0], counts[1]) = (counts[0] + u64::from(next != self.listing.after(at)), counts[1] + 1);
            }
        }
        branches
    }

    fn coverage(&self, found: &[report::Routine], allowances: &Allowances) -> Coverage {
        let mut coverage = Coverage::default();
        let executed: BTreeSet<_> = self.trace.iter().collect();
        for (&entry, routine) in &self.listing.routines {
            let (name, found) = (&routine.name, found.iter().find(|found| found.address == entry));
            let required = routine.is_own && executed.contains(&entry) && !allowances.optional.contains(&name.as_str());
            match found {
                Some(found) if found.instrumented => coverage.instrumented.insert(entry),
                Some(found) if required => panic!("{name} was left alone: {:?}", found.reason),
                None if required => panic!("{name} at {entry:#x} was not found"),
                Some(_) => false,
                None => coverage.absorbed.insert(entry),
            };
        }
        coverage
    }

    /// A static C library picks its code by the processor, which is not the same under QEMU.
    fn judges(&self, address: u64) -> bool {
        let routine = self.listing.instructions.get(&address).map(|found| &self.listing.routines[&found.routine]);
        !self.binary.is_static || routine.is_some_and(|routine| routine.is_own)
    }

    fn compare_instructions(&self, truth: &Truth, found: &BTreeMap<u64, u64>) {
        let steps = truth.runs.iter().flat_map(|(run, &count)| run.instructions.iter().map(move |&at| (at, count)));
        let mut steps: Vec<_> = steps.collect();
        let thunks = steps.iter().filter_map(|&(at, count)| Some((self.listing.at(at).thunk()?, count)));
        steps.extend(thunks.collect::<Vec<_>>());
        let with_slots = steps.iter().filter(|&&(at, _)| self.listing.at(at).slot == Slot::Always).copied();
        let counted: BTreeSet<_> = steps.iter().map(|&(at, _)| at).collect();
        let optional = self.optional_slots.iter().filter(|(at, _)| counted.contains(at));
        let slots = with_slots.chain(optional.filter_map(|(&at, &count)| Some((at, count?))));
        let is_known = |&(at, _): &(u64, u64)| self.optional_slots.get(&at.wrapping_sub(SLOT_SIZE)) != Some(&None);
        let expected = steps.iter().copied().chain(slots.map(|(at, count)| (at + SLOT_SIZE, count))).filter(is_known);
        let found = found.iter().map(|(&address, &count)| (address, count)).filter(is_known);
        self.compare("instructions", expected, found, |&address| address, |&address| self.listing.describe(address));
    }

    fn compare_contexts(&self, truth: &Truth, found: &[report::Call]) {
        let expected = truth.calls.iter().map(|(context, &count)| (context.clone(), count));
        let lost = found.iter().any(|call| call.below_lost_frame);
        let is_shortened = found.iter().any(|call| call.below_tail_calls);
        let found = found.iter().map(|call| (call.chain.clone(), call.count));
        let callee = |context: &Context| context.last().unwrap().1;
        if lost {
            assert!(truth.switches_stacks, "the context tree has lost frames, in a program with one stack");
            let by_callee = |(context, count): (Context, u64)| (callee(&context), count);
            let describe = |&entry: &u64| self.listing.describe(entry);
            return self.compare("calls", expected.map(by_callee), found.map(by_callee), |&entry| entry, describe);
        }
        if is_shortened {
            assert!(truth.longest_chain > LONGEST_WHOLE_CHAIN, "a short chain of tail calls was not followed");
            let by_site = |(context, count): (Context, u64)| (*context.last().unwrap(), count);
            let describe = |&(site, entry): &replay::Call| format!("{site:x?} calls {}", self.listing.describe(entry));
            return self.compare("calls", expected.map(by_site), found.map(by_site), |call| call.1, describe);
        }
        self.compare("contexts", expected, found, callee, |context| {
            let call = |&(site, callee): &replay::Call| match site {
                Some(site) => format!("{site:#x} calls {}", self.listing.describe(callee)),
                None => self.listing.describe(callee),
            };
            context.iter().map(call).collect::<Vec<_>>().join(", ")
        });
    }

    /// Panics unless the counts add up to the same for each key. `place` gives an address in the key's routine.
    fn compare<Key: Ord>(
        &self,
        what: &str,
        expected: impl IntoIterator<Item = (Key, u64)>,
        found: impl IntoIterator<Item = (Key, u64)>,
        place: impl Fn(&Key) -> u64,
        describe: impl Fn(&Key) -> String,
    ) {
        const SHOWN: usize = 12;
        let mut counts = BTreeMap::<Key, (u64, u64)>::new();
        expected.into_iter().for_each(|(key, count)| counts.entry(key).or_default().0 += count);
        found.into_iter().for_each(|(key, count)| counts.entry(key).or_default().1 += count);
        counts.retain(|key, _| self.judges(place(key)));
        assert!(!counts.is_empty(), "there are no {what} to compare");
        let wrong: Vec<_> = counts.iter().filter(|(_, (expected, found))| expected != found).collect();
        let line = |&(key, (expected, found)): &(&Key, &(u64, u64))| {
            format!("\n  expected {expected}, found {found}: {}", describe(key))
        };
        let lines: String = wrong.iter().take(SHOWN).map(line).collect();
        assert!(wrong.is_empty(), "{} of {} {what} differ:{lines}", wrong.len(), counts.len());
    }
}

/// The addresses of the two instructions of each thunk that only reads the program counter.
pub fn thunks(target: &Target, with_symbols: &Path) -> Vec<[u64; 2]> {
    let symbols = command(target.tool("nm")).arg("--defined-only").arg(with_symbols).succeed();
    let lines = symbols.lines().filter(|line| line.split(' ').next_back().is_some_and(syntax::is_thunk));
    lines.map(|line| hex(line.split(' ').next().unwrap())).map(|start| [start, start + SLOT_SIZE]).collect()
}
