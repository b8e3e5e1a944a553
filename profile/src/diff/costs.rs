//! Where two sides executed more instructions or fewer, by function and by line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Comparison, alignment};
use crate::attribution::Attribution;
use crate::coverage::Filter;
use crate::map::base_name;
use crate::model::{JoinedTree, Need, RoutineKey, add};
use crate::name_matches;
use crate::original::SourceLine;
use crate::report::Options;

/// A function with all its clones, parts and namesakes in one object.
pub(super) struct FunctionCost<'c> {
    pub name: String,
    pub object: String,
    pub executed: [u64; 2],
    pub calls: [u64; 2],
    /// B's, if that has it.
    pub source: Option<SourceLine<'c>>,
    /// The caller whose calls of it changed most, and by how many.
    pub caller: Option<(String, i128)>,
    is_selected: bool,
}

pub(super) struct LineCost<'c> {
    /// Where each side has it, if it ran there.
    pub places: [Option<SourceLine<'c>>; 2],
    pub executed: [u64; 2],
    pub function: String,
    pub on_behalf_of: Option<SourceLine<'c>>,
    /// As B has it.
    pub text: Option<String>,
}

/// Each list has the greatest change first.
pub(super) struct Costs<'c> {
    /// All that ran.
    pub functions: Vec<FunctionCost<'c>>,
    /// Those that changed.
    pub lines: Vec<LineCost<'c>>,
}

pub(super) fn change([a, b]: [u64; 2]) -> i128 {
    i128::from(b) - i128::from(a)
}

fn rank(executed: [u64; 2]) -> Reverse<(i128, i128, u64)> {
    Reverse((change(executed).abs(), change(executed), executed[1]))
}

impl<'c> Costs<'c> {
    pub fn new(comparison: &Comparison<'c, '_>, options: &Options) -> Self {
        let sides = [0, 1].map(|side| Attribution::new(comparison.profiles[side], &comparison.originals[side]));
        let mut functions =
            Functions { comparison, rows: Vec::new(), by_name: FxHashMap::default(), of_routine: Default::default() };
        functions.add_routines(options);
        if options.inlined {
            for (side, attribution) in sides.iter().enumerate().rev() {
                functions.add_inlined(side, attribution, options);
            }
        }
        functions.find_callers();
        let mut functions = functions.rows;
        functions.retain(|function| function.is_selected && function.executed != [0; 2]);
        functions.sort_by_key(|function| rank(function.executed));
        Self { functions, lines: lines(comparison, &sides, options) }
    }
}

struct Functions<'f, 'c, 'a> {
    comparison: &'f Comparison<'c, 'a>,
    rows: Vec<FunctionCost<'c>>,
    /// By the pair of objects and the name.
    by_name: FxHashMap<(usize, String), usize>,
    of_routine: [FxHashMap<RoutineKey, usize>; 2],
}

impl<'c> Functions<'_, 'c, '_> {
    /// The index of the row for `name` in the object that `side` has at `position`.
    fn row(&mut self, side: usize, position: usize, name: String) -> usize {
        let Comparison { objects, object_names, .. } = self.comparison;
        let pair = objects.iter().position(|pair| pair[side] == Some(position)).expect("each object is in a pair");
        *self.by_name.entry((pair, name)).or_insert_with_key(|(_, name)| {
            let object = objects[pair][1].map_or(&object_names[side][position], |position| &object_names[1][position]);
            self.rows.push(FunctionCost {
                name: name.clone(),
                object: object.clone(),
                executed: [0; 2],
                calls: [0; 2],
                source: None,
                caller: None,
                is_selected: false,
            });
            self.rows.len() - 1
        })
    }

    fn add_routines(&mut self, options: &Options) {
        for (index, pair) in self.comparison.pairs.iter().enumerate() {
            let members = || (0..2).rev().filter_map(|side| Some((side, pair.members[side]?)));
            let (side, named) =
                members().min_by_key(|(_, it)| it.routine().name.is_none()).expect("a pair has a member");
            let name = named.routine().name.as_deref().map_or_else(|| named.routine().display_name(), base_name);
            let row = self.row(side, named.object, name.into_owned());
            self.rows[row].is_selected |= self.comparison.selects(options, index);
            for (side, member) in members() {
                self.of_routine[side].insert((member.object, member.index), row);
                let Some(flow) = member.original.object.flow(member.index) else { continue };
                let row = &mut self.rows[row];
                add(&mut row.executed[side], flow.executed(member.routine()));
                add(&mut row.calls[side], flow.entries);
                row.source = row.source.or_else(|| member.original.lines.at(member.routine().address));
            }
        }
    }

    /// Moves the instructions of inlined functions to the rows of their names, so that a change of inlining is none.
    fn add_inlined(&mut self, side: usize, attribution: &Attribution<'c, '_>, options: &Options) {
        let inlined = attribution.inlined();
        for (routine, taken) in inlined.taken {
            if let Some(&row) = self.of_routine[side].get(&routine) {
                self.rows[row].executed[side] = self.rows[row].executed[side].saturating_sub(taken.executed);
            }
        }
        for account in inlined.functions {
            let frame = account.costliest.frames[0];
            let row = self.row(side, account.costliest.routine.0, account.costliest.function_name());
            let row = &mut self.rows[row];
            add(&mut row.executed[side], account.cost.executed);
            row.source = row.source.or(frame.declaration);
            row.is_selected |= options.function.as_ref().is_none_or(|it| name_matches(it, Some(frame.symbol), 0));
        }
    }

    fn find_callers(&mut self) {
        if !self.comparison.profiles.iter().all(|profile| profile.has(Need::Contexts)) {
            return;
        }
        let mut calls = BTreeMap::<(usize, usize), [u64; 2]>::new();
        for (side, profile) in self.comparison.profiles.iter().enumerate() {
            let tree = JoinedTree::of(&profile.objects);
            let row_of = |node| self.of_routine[side].get(&tree.routine_of(node)?).copied();
            for call in tree.calls() {
                if let Some(pair) = row_of(call.to).zip(row_of(call.from)) {
                    add(&mut calls.entry(pair).or_default()[side], call.count);
                }
            }
        }
        for ((callee, caller), counts) in calls {
            let greatest = self.rows[callee].caller.as_ref().map_or(0, |(_, change)| change.abs());
            if change(counts).abs() > greatest {
                self.rows[callee].caller = Some((self.rows[caller].name.clone(), change(counts)));
            }
        }
    }
}

/// Edits move lines, so those of two builds are lined up within each function.
fn lines<'c>(
    comparison: &Comparison<'c, '_>,
    sides: &[Attribution<'c, '_>; 2],
    options: &Options,
) -> Vec<LineCost<'c>> {
    let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, attribution) in sides.iter().enumerate() {
        for (line, account) in attribution.lines(Filter { source: None, function: options.function.as_ref() }) {
            let key = match comparison.is_one_build() {
                true => (line.file.name(), line.line, String::new()),
                false => (line.file.base_name(), 0, alignment::bare_name(&account.costliest.function_name())),
            };
            groups.entry(key).or_default()[side].push((line, account));
        }
    }
    let mut rows = Vec::new();
    for mut group in groups.into_values() {
        for lines in &mut group {
            lines.sort_by_key(|(line, _)| *line);
        }
        let [a, b] =
            [0, 1].map(|side| group[side].iter().map(|(line, it)| (line.line, it.cost.executed)).collect::<Vec<_>>());
        for pair in alignment::align(&a, &b) {
            let members = [0, 1].map(|side| pair[side].map(|index| &group[side][index]));
            let executed = members.map(|member| member.map_or(0, |(_, account)| account.cost.executed));
            let Some((_, shown)) = members[1].or(members[0]).filter(|_| executed[0] != executed[1]) else { continue };
            let text = members[1].and_then(|(line, it)| {
                comparison.originals[1][it.costliest.routine.0].lines.text(*line, it.costliest.address)
            });
            rows.push(LineCost {
                places: members.map(|member| member.map(|(line, _)| *line)),
                executed,
                function: shown.costliest.function_name(),
                on_behalf_of: shown.costliest.on_behalf_of(),
                text,
            });
        }
    }
    rows.sort_by_key(|row| rank(row.executed));
    rows
}
