//! From the counts of compiled code to those of its source.
//!
//! Within a copy of a function, a line ran as often as its busiest instruction. The copies add up.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::branches::{Branch, BranchKey};
use super::compiled::{Compiled, CopyKey};
use super::functions::{Calls, without_arguments};
use super::{Coverage, Runs, add_runs};
use crate::demangle;
use crate::model::add;
use crate::original::{LineRow, Place, SourceLine};

/// What one piece of code adds to the coverage. It is one compiled function, or several that the linker folded.
#[derive(Default)]
pub(super) struct Tally<'o> {
    lines: FxHashMap<(SourceLine<'o>, CopyKey), Runs>,
    functions: Vec<(Definition<'o>, CopyKey, Calls<'o>)>,
    /// By the address of the instruction last, so that they are numbered in its order.
    branches: BTreeMap<(CopyKey, Place<'o>, u64), Branch>,
    /// GCC leaves marks for the entry and the statements of an inlined function even where none of its code is left,
    /// and repeats them in a peeled loop. These are the runs of such marks that no copy accounts for.
    marks: FxHashMap<Place<'o>, u64>,
}

enum Definition<'o> {
    /// At this place, with code up to that line.
    At(Place<'o>, u32),
    /// Somewhere above this line.
    Above(SourceLine<'o>),
}

/// Adds one compiled function to a tally.
struct Reader<'r, 'o, 'a> {
    tally: &'r mut Tally<'o>,
    compiled: &'r Compiled<'r, 'o, 'a>,
    /// For each copy, whether `--function` wants it.
    is_selected: Vec<bool>,
    /// For each copy that has a statement, inlined ones included, the runs of the busiest.
    busiest: Vec<Option<Runs>>,
    /// See [`Tally::marks`].
    marks: FxHashMap<Place<'o>, u64>,
}

impl<'o> Tally<'o> {
    /// Adds the copies whose name is `wanted`. The `aliases` are further names of the function itself.
    pub fn read(&mut self, compiled: &Compiled<'_, 'o, '_>, wanted: Option<&Regex>, aliases: &[String]) {
        let mut is_selected = vec![true; compiled.copies.len()];
        if let Some(pattern) = wanted {
            let matches = |name: &str| pattern.is_match(name) || pattern.is_match(&demangle(name));
            for (index, copy) in compiled.listing.copies.iter().enumerate() {
                is_selected[index] = compiled.copies[index].symbol.or(copy.name).is_some_and(matches);
            }
            is_selected[0] |= aliases.iter().any(|alias| matches(alias));
        }
        let mut reader = Reader {
            tally: self,
            compiled,
            busiest: vec![None; is_selected.len()],
            is_selected,
            marks: FxHashMap::default(),
        };
        reader.read_rows();
        // A copy comes after the one that it is inlined into, and is a statement of that.
        for copy in (0..compiled.copies.len()).rev() {
            reader.read_copy(copy);
        }
        for (place, runs) in reader.marks {
            let most = self.marks.entry(place).or_default();
            *most = runs.max(*most);
        }
    }

    pub fn add_to(self, coverage: &mut Coverage<'o>) {
        for ((line, _), runs) in self.lines {
            add_runs(coverage.file(line.file).lines.entry(line.line).or_default(), runs);
        }
        for (place, runs) in self.marks.into_iter().filter(|&(_, runs)| runs > 0) {
            add(coverage.file(place.line.file).marks.entry((place.line.line, place.column)).or_default(), runs);
        }
        let mut seen = FxHashSet::default();
        for (definition, key, mut calls) in self.functions {
            let (Definition::At(Place { line, .. }, _) | Definition::Above(line)) = definition;
            calls.is_repeat = !seen.insert((line, without_arguments(calls.name), key));
            let functions = &mut coverage.file(line.file).functions;
            match definition {
                Definition::At(place, last_line) => functions.add((line.line, place.column), last_line, &calls),
                Definition::Above(_) => functions.add_unplaced(line.line, calls),
            }
        }
        let mut ordinals = FxHashMap::default();
        for ((copy, place, _), branch) in self.branches {
            let ways = branch.ways.len();
            let ordinal = *ordinals.entry((copy, place, ways)).and_modify(|last| *last += 1).or_insert(0);
            let key = BranchKey { line: place.line.line, column: place.column, ways, ordinal };
            match coverage.file(place.line.file).branches.entry(key) {
                Entry::Occupied(mut known) => known.get_mut().add(&branch),
                Entry::Vacant(unknown) => _ = unknown.insert(branch),
            }
        }
    }
}

impl<'o> Reader<'_, 'o, '_> {
    fn is_wanted(&self, line: SourceLine<'_>, copy: usize) -> bool {
        self.is_selected[copy] && !self.compiled.is_borrowed(line, copy)
    }

    fn note_line(&mut self, line: SourceLine<'o>, copy: usize, runs: Runs) {
        if self.is_wanted(line, copy) {
            let most = self.tally.lines.entry((line, self.compiled.copies[copy].key)).or_default();
            *most = runs.max(*most);
        }
    }

    fn note_statement(&mut self, line: SourceLine<'o>, copy: usize, runs: Runs) {
        self.busiest[copy] = self.busiest[copy].max(Some(runs));
        self.note_line(line, copy, runs);
    }

    /// An optimiser moves instructions to where they run though their line does not, but it leaves the start of the
    /// statement where it was. So only the rows count that start a statement, or go on with the line of one.
    fn read_rows(&mut self) {
        let compiled = self.compiled;
        let mut statement = None;
        for row in &compiled.listing.rows {
            let Some(place) = row.place else { continue };
            let is_statement = row.is_statement || statement == Some(place.line);
            statement = is_statement.then_some(place.line);
            if compiled.is_opening_brace(row) {
                continue;
            }
            if row.code.is_empty() && !compiled.is_sound_mark(row, place.line) {
                continue;
            }
            let copy = compiled.copy_of(row, place.line);
            let is_entry = |copy: usize| copy > 0 && compiled.listing.copies[copy].declaration == Some(place);
            if row.code.is_empty() && copy.is_none_or(is_entry) {
                add(self.marks.entry(place).or_default(), compiled.runs_of(row).flatten().unwrap_or(0));
            }
            let Some(copy) = copy else { continue };
            if is_statement && let Some(runs) = compiled.runs_of(row) {
                self.note_statement(place.line, copy, runs);
            }
            self.read_branches(row, place, copy);
        }
    }

    fn read_branches(&mut self, row: &LineRow<'o>, place: Place<'o>, copy: usize) {
        let compiled = self.compiled;
        for (address, choice) in compiled.counts.choices_in(row.code.clone()) {
            let Some(stretch) = compiled.counts.stretch_at(address) else { continue };
            let is_cleanup = stretch.is_exceptional && row.place == compiled.braces.closing;
            if is_cleanup || compiled.is_unwinding(stretch) || compiled.checks_canary(row, choice) {
                continue;
            }
            let place = compiled.place_of_operand(row).unwrap_or(place);
            self.note_statement(place.line, copy, stretch.runs);
            if self.is_wanted(place.line, copy) {
                let ways = choice.ways.iter().map(|way| compiled.branch_way(way, copy)).collect();
                self.tally.branches.insert((compiled.copies[copy].key, place, address), Branch { ways });
            }
        }
    }

    /// Notes the function, the line of its name and that of its call.
    fn read_copy(&mut self, index: usize) {
        let compiled = self.compiled;
        let copy = &compiled.listing.copies[index];
        let facts = &compiled.copies[index];
        let is_unwinding = compiled.counts.stretch_at(copy.entry).is_some_and(|it| compiled.is_unwinding(it));
        if is_unwinding && self.busiest[index].is_none() {
            return;
        }
        // A forked child, or a jump that the optimiser has threaded, gets in without passing the entry.
        let at_least = self.busiest[index].flatten().map(|runs| runs.min(1));
        let entries = compiled.entries_of(index).max(at_least);
        let is_split_off = compiled.is_split_off(index);
        if let Some(parent) = copy.parent {
            if let Some(runs) = copy.declaration.and_then(|place| self.marks.get_mut(&place)) {
                *runs = runs.saturating_sub(entries.unwrap_or(0));
            }
            self.busiest[parent] = self.busiest[parent].max(Some(entries));
            if let Some(call) = copy.call.filter(|_| !is_split_off) {
                self.note_line(call.line, parent, entries);
            }
        }
        let count = if is_split_off { entries.map(|_| 0) } else { entries };
        let definition = match (facts.start, facts.last) {
            (Some(start), last) => {
                self.note_line(start, index, count);
                let column = copy.declaration.map_or(0, |place| place.column);
                Definition::At(Place { line: start, column }, last.unwrap_or(start).line)
            }
            (None, Some(last)) if copy.parent.is_some() => Definition::Above(last),
            (None, _) => return,
        };
        if let Some(name) = copy.name.or(facts.symbol)
            && self.is_selected[index]
            && !compiled.is_made_up(index)
        {
            let calls = Calls { name, symbol: facts.symbol, count, is_repeat: false };
            self.tally.functions.push((definition, facts.key, calls));
        }
    }
}
