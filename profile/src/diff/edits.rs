//! The conditions whose code differs between two builds. After a regression they are the first suspects.
//!
//! Counts cannot find them: an edit mostly changes the routine's graph, and then no branch has a counterpart. So the
//! branches of each line are compared by their operations and constants. Addresses, offsets and registers change with
//! any rebuild, and are left out.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::spectra::{Member, Place, RoutinePair};
use crate::model::Graph;
use crate::original::Branch;

/// If more of the routines that B ran were edited, as by a new release or other flags, an edit says little.
const MOST_ROUTINES: usize = 8;
/// An optimiser may rearrange much of a routine for one edit, and that must not bury what the counts show.
const MOST_EDITS: usize = 3;

/// What a branch decides by.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Test {
    constants: Vec<String>,
    mnemonics: [String; 2],
}

/// A file's base name and a line. Without lines, a branch's number in its routine stands for one.
type Position<'c> = (&'c str, i64);

/// The branches of each line, with their blocks, in the order of their tests.
type Conditions<'c> = BTreeMap<Position<'c>, Vec<(Test, u32)>>;

/// A branch of each edited condition that B reached, with the surest first.
pub(super) fn reached_by_b(pairs: &[RoutinePair<'_, '_>]) -> Vec<Place> {
    let (mut edits, mut routines) = (Vec::new(), 0);
    for (index, pair) in pairs.iter().enumerate() {
        let [Some(a), Some(b)] = pair.members else { continue };
        if a.original.object.map.original == b.original.object.map.original || a.routine().blocks.is_empty() {
            continue;
        }
        let Some(flow) = b.original.object.flow(b.index) else { continue };
        let earlier_edits = edits.len();
        for (is_slight, blocks) in edits_between([a, b]) {
            if let Some(&block) = blocks.iter().find(|&&block| flow.blocks[block as usize] > 0) {
                let line = Branch::new(b.original, b.routine(), block).line.map(|line| (line.file.path(), line.line));
                let block = if pair.shared.is_some() { pair.common(1, block) } else { block };
                edits.push((is_slight, (index, block), line));
            }
        }
        routines += usize::from(edits.len() > earlier_edits);
        if routines > MOST_ROUTINES {
            return Vec::new();
        }
    }
    edits.sort_by_key(|&(is_slight, ..)| is_slight);
    // An inlined function has its edit in every copy.
    let mut lines = FxHashSet::default();
    edits.retain(|&(.., line)| line.is_none_or(|line| lines.insert(line)));
    edits.into_iter().map(|(_, place, _)| place).take(MOST_EDITS).collect()
}

/// B's blocks for each edited condition, and whether only its mnemonics differ, which a new layout also causes.
fn edits_between(members: [Member<'_, '_>; 2]) -> Vec<(bool, Vec<u32>)> {
    let branches = members.map(|member| {
        let test = |block| (Test::at(member, block), block);
        Graph::of(member.routine()).branching_blocks().map(test).collect::<Vec<_>>()
    });
    if tests(&branches[0]).eq(tests(&branches[1])) {
        return Vec::new();
    }
    let have_lines = members.iter().all(|member| member.original.lines.exist());
    let [a, b] = [0, 1].map(|side| {
        let mut conditions = Conditions::new();
        for (number, (test, block)) in (0..).zip(&branches[side]) {
            let line = Branch::new(members[side].original, members[side].routine(), *block).line.filter(|_| have_lines);
            let position = line.map_or(("", number), |line| (line.file.base_name(), line.line.into()));
            conditions.entry(position).or_default().push((test.clone(), *block));
        }
        for condition in conditions.values_mut() {
            condition.sort();
        }
        conditions
    });
    compare(&a, &b)
}

fn compare(a: &Conditions<'_>, b: &Conditions<'_>) -> Vec<(bool, Vec<u32>)> {
    let shifts = shifts(a, b);
    let (mut edits, mut partners) = (Vec::new(), BTreeMap::new());
    for (&(file, line), new) in b {
        let candidates = shifts.iter().filter_map(|shift| a.get_key_value(&(file, line - shift)));
        if let Some((&position, _)) = candidates.clone().find(|(_, old)| tests(old).eq(tests(new))) {
            partners.insert(position, new);
        } else {
            let is_slight = candidates.into_iter().any(|(_, old)| constants(old).eq(constants(new)));
            edits.push((is_slight, blocks(new)));
        }
    }
    // A condition of several lines may have lost one, and nothing else.
    if edits.is_empty() {
        for &(file, line) in a.keys().filter(|position| !partners.contains_key(position)) {
            let neighbour = [line - 1, line + 1].into_iter().find_map(|line| partners.get(&(file, line)));
            edits.extend(neighbour.map(|condition| (false, blocks(condition))));
        }
    }
    edits
}

/// By how many lines conditions may have moved: not at all, as the first or the last, or as one that is unmistakable.
fn shifts(a: &Conditions<'_>, b: &Conditions<'_>) -> BTreeSet<i64> {
    let mut shifts = BTreeSet::from([0]);
    for ends in [a.first_key_value().zip(b.first_key_value()), a.last_key_value().zip(b.last_key_value())] {
        if let Some(((from, old), (to, new))) = ends
            && tests(old).eq(tests(new))
        {
            shifts.insert(to.1 - from.1);
        }
    }
    let mut lines_by_tests = BTreeMap::<Vec<&Test>, [Vec<i64>; 2]>::new();
    for (side, conditions) in [a, b].into_iter().enumerate() {
        for (&(_, line), condition) in conditions {
            lines_by_tests.entry(tests(condition).collect()).or_default()[side].push(line);
        }
    }
    for [in_a, in_b] in lines_by_tests.values() {
        if let ([from], [to]) = (&in_a[..], &in_b[..]) {
            shifts.insert(to - from);
        }
    }
    shifts
}

fn tests(branches: &[(Test, u32)]) -> impl Iterator<Item = &Test> {
    branches.iter().map(|(test, _)| test)
}

fn constants(branches: &[(Test, u32)]) -> impl Iterator<Item = &[String]> {
    tests(branches).map(|test| &test.constants[..])
}

fn blocks(branches: &[(Test, u32)]) -> Vec<u32> {
    let mut blocks: Vec<_> = branches.iter().map(|&(_, block)| block).collect();
    blocks.sort_unstable();
    blocks
}

impl Test {
    fn at(member: Member<'_, '_>, block: u32) -> Self {
        let instructions = member.original.instructions(&member.routine().blocks[block as usize]);
        let (Some(code), Some((branch, before))) = (member.original.code(), instructions.split_last()) else {
            return Self::default();
        };
        let comparison = before.iter().rfind(|instruction| instruction.writes.overlaps(branch.reads));
        // Only x86-64 has instructions of several sizes. It marks its constants, and a bare number is an address.
        let mark = if code.instruction_size().is_none() { "$" } else { "" };
        Self::new(&comparison.map(|comparison| code.text(comparison)).unwrap_or_default(), &code.text(branch), mark)
    }

    /// From two instructions, such as `cmpl $3,-0x14(%rbp)` and `jle 0x1149`. Constants start with `mark`.
    pub(super) fn new(comparison: &str, branch: &str, mark: &str) -> Self {
        let mnemonic = |text: &str| text.split_whitespace().next().unwrap_or_default().to_owned();
        let is_number = |operand: &&str| {
            let digits = operand.trim_start_matches('-');
            digits.starts_with(|c: char| c.is_ascii_digit()) && digits.chars().all(|c| c.is_ascii_alphanumeric())
        };
        let operands = comparison.split([' ', ',']).filter_map(|operand| operand.strip_prefix(mark));
        let constants = operands.filter(is_number).map(String::from).collect();
        Self { constants, mnemonics: [comparison, branch].map(mnemonic) }
    }
}
