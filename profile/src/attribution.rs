//! Charges instructions and samples to the lines and the inlined functions that they came from.

use std::collections::BTreeMap;

use regex::Regex;
use rustc_hash::FxHashMap;

use crate::coverage::{Coverage, Filter};
use crate::model::{Flow, Hits, Profile, RoutineKey, add};
use crate::original::{Original, SourceFrame, SourceLine};
use crate::{demangle, name_matches};

/// What some code has cost. Samples weigh before instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// In the code itself, and in what it called without probes.
    pub with_calls: Hits,
    pub own: Hits,
    pub executed: u64,
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.with_calls.add(other.with_calls);
        self.own.add(other.own);
        add(&mut self.executed, other.executed);
    }
}

/// An instruction that ran.
pub(crate) struct Charge<'o> {
    pub routine: RoutineKey,
    pub address: u64,
    pub cost: Cost,
    pub line: Option<SourceLine<'o>>,
    /// Innermost first. The last is the routine's own.
    pub frames: Vec<SourceFrame<'o>>,
}

/// The sum for a line or an inlined function.
pub(crate) struct Account<'o> {
    pub cost: Cost,
    pub costliest: Charge<'o>,
}

/// The functions that are inlined, and what is left for the routines that they are inlined into.
#[derive(Default)]
pub(crate) struct Inlined<'o> {
    /// The innermost frame of the costliest instruction is the function's.
    pub functions: Vec<Account<'o>>,
    /// How much of each routine's cost those have.
    pub taken: FxHashMap<RoutineKey, Cost>,
}

pub(crate) struct Attribution<'o, 'a> {
    profile: &'a Profile,
    /// Those of its objects.
    originals: Vec<&'o Original<'a>>,
    coverage: Coverage<'o>,
}

impl<'o, 'a> Attribution<'o, 'a> {
    pub fn new(profile: &'a Profile, originals: impl IntoIterator<Item = &'o Original<'a>>) -> Self {
        let originals: Vec<_> = originals.into_iter().collect();
        Self { profile, coverage: Coverage::new(originals.iter().copied(), Filter::default()), originals }
    }

    /// The instructions that ran in `routine`, by address.
    ///
    /// An optimiser moves instructions to where they run though their line does not, and gives some no line at all.
    /// Those are charged to the instruction before them, or at the start to the one after.
    pub fn charges(&self, routine @ (position, index): RoutineKey, flow: &Flow) -> Vec<Charge<'o>> {
        let original = self.originals[position];
        let mut costs = BTreeMap::<u64, Cost>::new();
        for (address, count) in flow.instructions(&original.object.map.routines[index]) {
            add(&mut costs.entry(address).or_default().executed, count);
        }
        let samples = self.profile.samples.as_ref().and_then(|samples| samples.routines.get(&routine));
        for (&address, sampled) in samples.into_iter().flatten() {
            let cost = costs.entry(address).or_default();
            cost.own = sampled.own;
            cost.with_calls = sampled.own;
            cost.with_calls.add(sampled.in_calls);
        }
        let has_own_line = |address: u64| original.lines.at(address).is_some_and(|line| !self.coverage.is_missed(line));
        let mut source = costs.keys().copied().find(|&address| has_own_line(address));
        let mut charges = Vec::with_capacity(costs.len());
        for (address, cost) in costs {
            if source.is_some() && has_own_line(address) {
                source = Some(address);
            }
            let line = source.and_then(|source| original.lines.at(source));
            let frames = source.map(|source| original.lines.frames(source)).unwrap_or_default();
            charges.push(Charge { routine, address, cost, line, frames });
        }
        charges
    }

    /// Those of all routines in objects that have lines.
    pub fn all(&self) -> impl Iterator<Item = Charge<'o>> {
        let with_lines = self.originals.iter().enumerate().filter(|(_, original)| original.lines.exist());
        with_lines.flat_map(move |(position, original)| {
            original.object.counted_flows().flat_map(move |(index, flow)| self.charges((position, index), &flow))
        })
    }

    /// The lines that ran, costliest first. `function` picks the code within matching functions, inlined or not.
    pub fn lines(&self, filter: Filter<'_>) -> Vec<(SourceLine<'o>, Account<'o>)> {
        let mut verdicts = FxHashMap::<(RoutineKey, &str), bool>::default();
        let mut is_within = |pattern: &Regex, charge: &Charge<'o>| {
            let original = self.originals[charge.routine.0];
            let routine = &original.object.map.routines[charge.routine.1];
            let matches = |symbol| name_matches(pattern, symbol, routine.address);
            let mut symbols = charge.frames.iter().map(|frame| frame.symbol).chain([""]);
            symbols.any(|symbol| {
                *verdicts.entry((charge.routine, symbol)).or_insert_with(|| match symbol {
                    "" => {
                        matches(routine.name.as_deref()) || original.symbols(routine).into_iter().map(Some).any(matches)
                    }
                    _ => name_matches(pattern, Some(symbol), 0),
                })
            })
        };
        let mut accounts = Accounts::default();
        for charge in self.all() {
            if let Some(line) = charge.line
                && filter.source.is_none_or(|pattern| pattern.is_match(line.file.name()))
                && filter.function.is_none_or(|pattern| is_within(pattern, &charge))
            {
                accounts.charge(line, charge);
            }
        }
        accounts.costliest_first()
    }

    /// The copies of a function in one object are one. The costliest comes first.
    pub fn inlined(&self) -> Inlined<'o> {
        let mut inlined = Inlined::default();
        let mut accounts = Accounts::default();
        for charge in self.all() {
            if let [innermost, _, ..] = charge.frames[..] {
                inlined.taken.entry(charge.routine).or_default().add(charge.cost);
                accounts.charge((charge.routine.0, innermost.symbol, innermost.declaration), charge);
            }
        }
        inlined.functions = accounts.costliest_first().into_iter().map(|(_, account)| account).collect();
        inlined
    }
}

impl<'o> Charge<'o> {
    /// That of the innermost function, or nothing.
    pub fn symbol(&self) -> &'o str {
        self.frames.first().map_or("", |frame| frame.symbol)
    }

    pub fn function_name(&self) -> String {
        if self.symbol().is_empty() { "[unnamed]".into() } else { demangle(self.symbol()).into_owned() }
    }

    /// If its own line is in a header of the system, the user's line that it is inlined into.
    pub fn on_behalf_of(&self) -> Option<SourceLine<'o>> {
        own_line(&self.frames).filter(|_| self.line.is_some_and(|line| line.file.is_foreign()))
    }
}

/// The innermost line of `frames` that is the user's.
pub(crate) fn own_line<'o>(frames: &[SourceFrame<'o>]) -> Option<SourceLine<'o>> {
    frames.iter().filter_map(|frame| frame.line).find(|line| !line.file.is_foreign())
}

struct Accounts<'o, K>(FxHashMap<K, Account<'o>>);

impl<K> Default for Accounts<'_, K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<'o, K: Copy + Ord + std::hash::Hash> Accounts<'o, K> {
    fn charge(&mut self, key: K, charge: Charge<'o>) {
        let Some(account) = self.0.get_mut(&key) else {
            self.0.insert(key, Account { cost: charge.cost, costliest: charge });
            return;
        };
        account.cost.add(charge.cost);
        if charge.cost > account.costliest.cost {
            account.costliest = charge;
        }
    }

    fn costliest_first(self) -> Vec<(K, Account<'o>)> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|(key, account)| (std::cmp::Reverse(account.cost), *key));
        all
    }
}
