//! A comparison for people: the causes first, each with what follows from it.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::{ComparedPath, Comparison, Finding, Gate, SIDES};
use crate::model::{Graph, Need};
use crate::render::text::{Column, Page, Table, counted, grouped, percent};
use crate::report::Options;
use crate::report::story::Story;

const FINDINGS: usize = 5;
const PATH_ROWS: usize = 8;
const OUTCOME_ROWS: usize = 6;
/// Of the routines and branches that follow from a finding, this many are named.
const MOST_NAMES: usize = 4;

pub(super) fn write(
    comparison: &Comparison<'_, '_>,
    options: &Options,
    gate: Option<&Gate>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut page = Page::new(out, options.terminal);
    let changed = comparison.changed();
    comparison.sides(&mut page)?;
    if gate.is_some() || options.inlined || !comparison.is_one_build() {
        comparison.costs_text(options, gate, &mut page)?;
    }
    comparison.headline(changed.len(), &mut page)?;

    let findings: Vec<_> =
        comparison.findings.iter().filter(|finding| comparison.selects(options, finding.pair)).collect();
    for (number, finding) in (1..).zip(findings.iter().take(options.limit(FINDINGS))) {
        page.line("")?;
        comparison.finding(number, finding, &mut page)?;
    }
    page.more(findings.len().saturating_sub(options.limit(FINDINGS)))?;

    let unexplained = comparison.paths.iter().filter(|path| path.shared_blocks().is_some() && path.finding.is_none());
    let mut unexplained: Vec<_> = unexplained.collect();
    unexplained.sort_by_key(|path| Reverse(path.side));
    let lists = [
        ("Other paths on one side only", ", which no branch accounts for", unexplained),
        ("Paths whose share changed", ", of each side's instructions", changed),
    ];
    for (title, remark, mut paths) in lists {
        paths.retain(|path| comparison.selects(options, path.pair));
        if !paths.is_empty() {
            let shown = options.limit(PATH_ROWS).min(paths.len());
            page.line("")?;
            page.heading(title, remark)?;
            page.table(&comparison.path_table(&paths[..shown]))?;
            page.more(paths.len() - shown)?;
        }
    }
    page.line("")?;
    comparison.notes().iter().try_for_each(|note| page.note(note))
}

impl<'c, 'a> Comparison<'c, 'a> {
    fn sides(&self, page: &mut Page<'_>) -> io::Result<()> {
        for (side, profile) in self.profiles.iter().enumerate() {
            let processes = counted(profile.processes(), "process");
            let (names, executed) = (self.object_names[side].join(", "), counted(self.executed[side], "instruction"));
            page.heading(SIDES[side], &format!(": {names}, {executed} in {processes}"))?;
        }
        Ok(())
    }

    fn headline(&self, changed: usize, page: &mut Page<'_>) -> io::Result<()> {
        let [only_a, only_b] = [0, 1].map(|side| self.only(side).count() as u64);
        if !self.profiles.iter().all(|profile| profile.has(Need::Paths)) {
            page.line(&format!(
                "{} decided differently. Paths need --mode paths.",
                counted(self.findings.len() as u64, "branch")
            ))
        } else if only_a + only_b == 0 && changed == 0 {
            page.line("Both ran the same paths, in the same shares.")
        } else {
            let (only_a, only_b, changed) = (counted(only_a, "path"), grouped(only_b), grouped(changed as u64));
            page.line(&format!("{only_a} ran only in A, {only_b} only in B, and {changed} with another share."))
        }
    }

    fn finding(&self, number: usize, finding: &Finding, page: &mut Page<'_>) -> io::Result<()> {
        let (member, branch) = (self.pairs[finding.pair].reference(), self.branch(finding.pair, finding.block));
        let title = format!("{number}. {} in {}", branch.place(), self.label(finding.pair));
        page.heading(&title, &format!(": {}", finding.description()))?;
        let earlier = finding.after.iter().map(|&block| self.branch(finding.pair, block).place());
        let lines = [
            member.original.hint(member.index).map(|hint| format!("routine: {hint}")),
            branch.inlined().map(|inlined| format!("inlined: {inlined}")),
            Some(branch.text()).filter(|text| !text.is_empty()).map(|text| format!("branch:  {text}")),
            (!finding.after.is_empty()).then(|| format!("after:   {}", first_few(earlier))),
        ];
        lines.iter().flatten().try_for_each(|line| page.line(&format!("  {line}")))?;
        let columns =
            [Column::Number("in A"), Column::Number("in B"), Column::Text("decision"), Column::Name("and then")];
        let outcomes = self.outcomes(finding);
        let has_outcomes = !outcomes.is_empty();
        let rows = outcomes.into_iter().take(OUTCOME_ROWS).map(|outcome| {
            [grouped(outcome.counts[0]), grouped(outcome.counts[1]), outcome.text, outcome.hint.unwrap_or_default()]
        });
        if has_outcomes {
            page.table(&Table::new(columns, rows))?;
        }
        for (side, paths) in finding.paths.iter().enumerate().filter(|(_, paths)| !paths.is_empty()) {
            let (first, count) = (&self.paths[paths[0]], counted(paths.len() as u64, "path"));
            let shared = first.shared_blocks().unwrap_or(0);
            let prefix =
                if shared > 0 { format!(", from {}", self.story(first).prefix(shared)) } else { String::new() };
            page.steps(&format!("  only in {}: {count}{prefix}", SIDES[side]))?;
        }
        for (side, routines) in finding.routines.iter().enumerate().filter(|(_, routines)| !routines.is_empty()) {
            page.line(&format!(
                "  only {} calls {}",
                SIDES[side],
                first_few(routines.iter().map(|&pair| self.label(pair)))
            ))?;
        }
        let places = finding.followers.iter().map(|&(pair, block)| self.branch(pair, block).place());
        let (beside, after): (Vec<_>, Vec<_>) = places.partition(|place| *place == branch.place());
        if !beside.is_empty() {
            page.line(&format!("  also decided differently on its line: {}", counted(beside.len() as u64, "branch")))?;
        }
        if !after.is_empty() {
            page.line(&format!("  also decided differently after it: {}", first_few(after.into_iter())))?;
        }
        Ok(())
    }

    fn path_table(&self, paths: &[&ComparedPath]) -> Table {
        let columns = [
            Column::Number("share A"),
            Column::Number("share B"),
            Column::Number("count A"),
            Column::Number("count B"),
            Column::Name("function"),
            Column::Text("path"),
            Column::Steps("route"),
        ];
        let rows = paths.iter().map(|path| {
            let [share_a, share_b] =
                [0, 1].map(|side| percent(path.counts()[side].saturating_mul(path.run.length), self.executed[side]));
            let [count_a, count_b] = path.counts().map(grouped);
            [
                share_a,
                share_b,
                count_a,
                count_b,
                self.label(path.pair),
                path.run.id.to_string(),
                self.story(path).route(),
            ]
        });
        Table::new(columns, rows)
    }

    fn notes(&self) -> Vec<String> {
        let rebuilt: Vec<_> = self.rebuilt().map(|member| member.routine().display_name().into_owned()).collect();
        let mut notes = Vec::new();
        if !rebuilt.is_empty() {
            notes.push(format!(
                "The code differs, so no counts of branches are compared, in {}.",
                first_few(rebuilt.into_iter())
            ));
        }
        notes.extend(
            self.findings.first().and_then(|finding| self.pairs[finding.pair].reference().original.missing_lines()),
        );
        notes.extend(self.caveats());
        notes
    }

    /// What the sides have not counted.
    pub(super) fn caveats(&self) -> Vec<String> {
        let mut notes = Vec::new();
        match [0, 1].map(|side| self.instrumented(side).caveat()) {
            [a, b] if a == b => notes.push(a),
            [a, b] => notes.extend([format!("A: {a}"), format!("B: {b}")]),
        }
        match self.profiles.map(crate::report::unseen_notes) {
            [a, b] if a == b => notes.extend(a),
            [a, b] => {
                notes.extend(a.iter().map(|note| format!("A: {note}")).chain(b.iter().map(|note| format!("B: {note}"))))
            }
        }
        notes
    }

    fn story(&self, path: &ComparedPath) -> Story<'c, 'a> {
        let member = self.member(path);
        Story::new(member.original, member.routine(), &Graph::of(member.routine()), path.run, path.blocks.clone())
    }

    /// A routine's name, with its object's where there are several.
    fn label(&self, pair: usize) -> String {
        let member = self.pairs[pair].reference();
        let (objects, name) =
            (&self.object_names[usize::from(self.pairs[pair].members[0].is_none())], member.routine().display_name());
        if objects.len() == 1 { name.into() } else { format!("{}`{name}", objects[member.object]) }
    }
}

fn first_few(names: impl ExactSizeIterator<Item = String>) -> String {
    let hidden = names.len().saturating_sub(MOST_NAMES) as u64;
    let shown = names.take(MOST_NAMES).collect::<Vec<_>>().join(", ");
    if hidden == 0 { shown } else { format!("{shown} and {} more", grouped(hidden)) }
}
