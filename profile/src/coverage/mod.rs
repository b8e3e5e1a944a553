//! Coverage of the source: the lines, functions and branches of each file, united over all programs, copies and
//! instances. The coverage view, `--fail-under` and the lcov export all read it.
//!
//! What counts as a line, a function or a branch follows from the binaries alone, never from the counts. So a further
//! run can only raise a figure.

mod branches;
mod compiled;
mod counts;
mod functions;
mod habits;
mod routines;
mod tally;

use std::collections::BTreeMap;

pub(crate) use branches::Branch;
use branches::BranchKey;
use compiled::Compiled;
use counts::Counts;
pub(crate) use functions::Function;
use functions::Functions;
use regex::Regex;
pub(crate) use routines::{CodeFigures, UnitedRoutine, unite_routines};
use serde::Serialize;
use tally::Tally;

use crate::model::{Need, add};
use crate::original::{Original, SourceFile, SourceLine};

/// How often something ran. `None` if it is only in code that was left alone, so that nobody knows.
pub(crate) type Runs = Option<u64>;

/// The runs of marks that stand for inlined code of which nothing is left, by line and column.
type Marks = BTreeMap<(u32, u32), u64>;

/// The part of the source that is wanted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Filter<'f> {
    pub source: Option<&'f Regex>,
    pub function: Option<&'f Regex>,
}

#[derive(Default)]
pub(crate) struct Coverage<'o> {
    pub files: BTreeMap<&'o SourceFile, FileCoverage<'o>>,
    /// The edges of some program with lines were counted.
    has_branches: bool,
}

#[derive(Default)]
pub(crate) struct FileCoverage<'o> {
    pub lines: BTreeMap<u32, Runs>,
    functions: Functions<'o>,
    branches: BTreeMap<BranchKey, Branch>,
    marks: Marks,
}

/// How many things ran, out of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Ratio {
    pub covered: u64,
    pub total: u64,
}

/// What cannot be told is `None`. What was left alone is in the totals, as not covered.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct SourceFigures {
    pub lines: Option<Ratio>,
    pub functions: Option<Ratio>,
    /// Each way of a branch is one.
    pub branches: Option<Ratio>,
}

impl<'o> Coverage<'o> {
    pub fn new<'a: 'o>(originals: impl IntoIterator<Item = &'o Original<'a>>, filter: Filter<'_>) -> Self {
        let mut coverage = Self::default();
        for original in originals {
            if !original.object.has(Need::Coverage) || !original.lines.exist() {
                continue;
            }
            coverage.has_branches |= original.object.has(Need::Flow);
            let counts = Counts::new(original);
            let mut listings = original.lines.listings();
            listings.sort_by_key(|listing| listing.entry());
            for folded in listings.chunk_by(|a, b| a.entry() == b.entry()) {
                let mut tally = Tally::default();
                for listing in folded {
                    let compiled = Compiled::new(original, &counts, listing);
                    let aliases = if folded.len() == 1 { compiled.symbols() } else { &[] };
                    tally.read(&compiled, filter.function, aliases);
                }
                tally.add_to(&mut coverage);
            }
        }
        coverage.files.retain(|file, its| {
            !its.lines.is_empty() && filter.source.is_none_or(|pattern| pattern.is_match(file.name()))
        });
        for file in coverage.files.values_mut() {
            file.settle();
        }
        coverage
    }

    fn file(&mut self, file: &'o SourceFile) -> &mut FileCoverage<'o> {
        self.files.entry(file).or_default()
    }

    /// Whether `line` is code of which no copy ran.
    pub fn is_missed(&self, line: SourceLine<'_>) -> bool {
        self.files.get(line.file).is_some_and(|file| file.lines.get(&line.line) == Some(&Some(0)))
    }

    pub fn figures_of(&self, file: &FileCoverage<'_>) -> SourceFigures {
        let ways = file.branches.values().flat_map(Branch::taken);
        SourceFigures {
            lines: Some(Ratio::of(file.lines.values().map(|&runs| has_run(runs)))),
            functions: Some(Ratio::of(file.functions().map(|function| has_run(function.calls)))),
            branches: self.has_branches.then(|| Ratio::of(ways.map(|taken| taken > 0))),
        }
    }

    pub fn totals(&self) -> SourceFigures {
        let mut totals = SourceFigures::default();
        for file in self.files.values() {
            let SourceFigures { lines, functions, branches } = self.figures_of(file);
            Ratio::add_to(&mut totals.lines, lines);
            Ratio::add_to(&mut totals.functions, functions);
            Ratio::add_to(&mut totals.branches, branches);
        }
        totals
    }
}

impl<'o> FileCoverage<'o> {
    fn settle(&mut self) {
        for (&(line, _), &runs) in &self.marks {
            if let Some(known) = self.lines.get_mut(&line) {
                *known = Some(runs).max(*known);
            }
        }
        self.functions.settle(&self.marks);
        for function in self.functions.iter() {
            let known = self.lines.entry(function.line).or_default();
            *known = function.calls.max(*known);
        }
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function<'o>> {
        self.functions.iter()
    }

    /// Each with its line, in the order of the source.
    pub fn branches(&self) -> impl Iterator<Item = (u32, &Branch)> {
        self.branches.iter().map(|(key, branch)| (key.line, branch))
    }

    /// The lines whose runs are these.
    pub fn lines_with(&self, wanted: Runs) -> impl Iterator<Item = u32> {
        self.lines.iter().filter(move |&(_, &runs)| runs == wanted).map(|(&line, _)| line)
    }
}

impl Ratio {
    /// Of things that each ran or not.
    pub fn of(things: impl IntoIterator<Item = bool>) -> Self {
        let mut ratio = Self::default();
        for ran in things {
            ratio.include(ran, 1);
        }
        ratio
    }

    pub fn missed(self) -> u64 {
        self.total - self.covered
    }

    fn include(&mut self, ran: bool, weight: u64) {
        add(&mut self.covered, if ran { weight } else { 0 });
        add(&mut self.total, weight);
    }

    fn add(&mut self, other: Self) {
        add(&mut self.covered, other.covered);
        add(&mut self.total, other.total);
    }

    fn add_to(sum: &mut Option<Self>, part: Option<Self>) {
        if let Some(part) = part {
            sum.get_or_insert_default().add(part);
        }
    }
}

fn has_run(runs: Runs) -> bool {
    runs.is_some_and(|count| count > 0)
}

fn add_runs(total: &mut Runs, runs: Runs) {
    if let Some(count) = runs {
        add(total.get_or_insert(0), count);
    }
}
