//! The coverage view.
//!
//! Code that was left alone may or may not have run. It is in the totals of routines and bytes, as not covered.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::json::{Address, Document};
use super::text::{Column, Page, Table, bar, grouped, percent};
use super::{FunctionKeys, Listing, ObjectView, Options, Report};
use crate::Result;
use crate::map::{Arrival, Block, Routine};
use crate::model::{Flow, Graph, Need, Profile, Way, add, possible_paths, sum};
use crate::original::SourceLine;

/// A row names this many of the places that never ran.
const MOST_GAPS: usize = 12;

#[derive(Clone, Copy, Default, Serialize)]
struct Ratio {
    covered: u64,
    total: u64,
}

/// What the mode does not tell is `None`.
#[derive(Clone, Copy, Default, Serialize)]
struct Coverage {
    routines: Ratio,
    bytes: Ratio,
    blocks: Ratio,
    edges: Option<Ratio>,
    paths: Option<Ratio>,
}

struct Row<'r, 'a> {
    owner: &'r ObjectView<'a>,
    index: usize,
    routine: &'r Routine,
    flow: Option<&'r Flow>,
    coverage: Coverage,
}

/// The bytes that ran and all bytes, of the routines that `options` select.
pub fn covered_code(profile: &Profile, options: &Options) -> Result<(u64, u64)> {
    profile.require(Need::Coverage)?;
    let objects = ObjectView::all(profile);
    let Ratio { covered, total } = totals(&rows(&Report::new(profile, &objects, options))).bytes;
    Ok((covered, total))
}

impl Ratio {
    /// Of things that ran or not, each with its weight.
    fn of(things: impl IntoIterator<Item = (bool, u64)>) -> Self {
        things
            .into_iter()
            .fold(Self::default(), |all, (ran, total)| all.plus(Self { covered: if ran { total } else { 0 }, total }))
    }

    fn plus(mut self, other: Self) -> Self {
        add(&mut self.covered, other.covered);
        add(&mut self.total, other.total);
        self
    }

    fn total_text(self) -> String {
        if self.total == u64::MAX { "≥ 2^64".into() } else { grouped(self.total) }
    }

    fn text(self) -> String {
        format!("{}/{}", grouped(self.covered), self.total_text())
    }
}

impl<'r, 'a> Row<'r, 'a> {
    fn new(report: &'r Report<'a>, owner: &'r ObjectView<'a>, index: usize) -> Self {
        let (routine, function) = (&owner.object.map.routines[index], report.function(owner, index));
        let flow = function.map(|function| &function.flow);
        let mut row = Self { owner, index, routine, flow, coverage: Coverage::default() };
        let graph = Graph::of(routine);
        let edges = graph.all().iter().filter(|&&(block, way)| way != Way::Out || graph.branches(block));
        let edges = edges.map(|&(block, way)| (flow.is_some_and(|flow| flow.taken(block, way) > 0), 1));
        let runs = function.and_then(|function| function.paths.as_ref()).map(|paths| paths.runs()).unwrap_or_default();
        let whole = runs.iter().filter(|run| !run.is_unfinished() && !matches!(run.start, Arrival::Resumed(_)));
        let paths = Ratio { covered: whole.count() as u64, total: possible_paths(routine) };
        let bytes = match routine.blocks[..] {
            [] => Ratio { covered: 0, total: routine.size },
            _ => Ratio::of(row.blocks().map(|(block, ran)| (ran, block.size()))),
        };
        row.coverage = Coverage {
            routines: Ratio::of([(function.is_some(), 1)]),
            bytes,
            blocks: Ratio::of(row.blocks().map(|(_, ran)| (ran, 1))),
            edges: owner.object.has(Need::Flow).then(|| Ratio::of(edges)),
            paths: owner.object.has(Need::Paths).then_some(paths),
        };
        row
    }

    /// Each block, and whether it ran.
    fn blocks(&self) -> impl Iterator<Item = (&'r Block, bool)> {
        self.routine
            .blocks
            .iter()
            .enumerate()
            .map(|(index, block)| (block, self.flow.is_some_and(|flow| flow.blocks[index] > 0)))
    }

    fn missed_blocks(&self) -> Vec<&'r Block> {
        let mut missed: Vec<_> = self.blocks().filter(|&(_, ran)| !ran).map(|(block, _)| block).collect();
        missed.sort_by_key(|block| block.address);
        missed
    }

    /// What never ran: `a.c:12-14 :20`, or the first address of each stretch.
    fn gaps(&self) -> String {
        match (&self.routine.left_alone, self.flow) {
            (Some(reason), _) => return format!("unknown: {reason}"),
            (None, None) => return "all".into(),
            (None, Some(_)) => {}
        }
        let mut gaps = self.missed_lines();
        if gaps.is_empty() {
            let missed = self.missed_blocks();
            let stretches = missed.chunk_by(|a, b| a.address + a.size() == b.address);
            gaps = stretches.map(|stretch| format!("{:#x}", stretch[0].address)).collect();
        }
        if gaps.len() > MOST_GAPS {
            gaps.splice(MOST_GAPS.., ["…".into()]);
        }
        gaps.join(" ")
    }

    /// The ranges of lines of which nothing ran.
    fn missed_lines(&self) -> Vec<String> {
        let lines_of = |wanted: bool| {
            let addresses =
                self.blocks().filter(move |&(_, ran)| ran == wanted).flat_map(|(block, _)| block.addresses());
            addresses.filter_map(|address| self.owner.original.lines.at(address)).collect::<FxHashSet<_>>()
        };
        let mut missed: Vec<_> = lines_of(false).difference(&lines_of(true)).copied().collect();
        missed.sort_unstable();
        let mut previous = None;
        let range = |lines: &[SourceLine<'r>]| {
            let first = lines[0].beside(previous.replace(lines[0]));
            if let [_, .., last] = lines { format!("{first}-{}", last.line) } else { first }
        };
        missed.chunk_by(|a, b| a.file == b.file && a.line + 1 == b.line).map(range).collect()
    }
}

/// The selected routines, with the most code that never ran first.
fn rows<'r, 'a>(report: &'r Report<'a>) -> Vec<Row<'r, 'a>> {
    let mut rows = Vec::new();
    for owner in report.objects.iter().filter(|owner| owner.object.has(Need::Coverage)) {
        let selected = owner
            .object
            .map
            .routines
            .iter()
            .enumerate()
            .filter(|(_, routine)| report.options.selects(&owner.original, routine));
        rows.extend(selected.map(|(index, _)| Row::new(report, owner, index)));
    }
    rows.sort_by_key(|row| Reverse(row.coverage.bytes.total - row.coverage.bytes.covered));
    rows
}

fn totals(rows: &[Row<'_, '_>]) -> Coverage {
    let total =
        |of: fn(&Coverage) -> Option<Ratio>| rows.iter().filter_map(|row| of(&row.coverage)).reduce(Ratio::plus);
    Coverage {
        routines: total(|row| Some(row.routines)).unwrap_or_default(),
        bytes: total(|row| Some(row.bytes)).unwrap_or_default(),
        blocks: total(|row| Some(row.blocks)).unwrap_or_default(),
        edges: total(|row| row.edges),
        paths: total(|row| row.paths),
    }
}

pub(super) fn text(report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    let rows = rows(report);
    report.list(&listing(report, &rows, limit), page)?;
    page.line("")?;

    // The totals come last, where they are still on the screen after a long list.
    let Coverage { routines, bytes, blocks, edges, paths } = totals(&rows);
    let unknown = sum(rows.iter().filter(|row| row.routine.left_alone.is_some()).map(|row| row.routine.size));
    let [with, without] = if unknown > 0 { ["with those left alone", "in instrumented routines"] } else { ["", ""] };
    let measures = [
        ("routines", Some(routines), with),
        ("bytes", Some(bytes), with),
        ("blocks", Some(blocks), without),
        ("edges", edges, without),
        ("paths", paths, "with those that no input can take"),
    ];
    let columns = [
        Column::Text(""),
        Column::Number("covered"),
        Column::Bar,
        Column::Number("ran"),
        Column::Number("of"),
        Column::Name(""),
    ];
    let measures = measures.into_iter().filter_map(|(name, ratio, remark)| {
        let ratio @ Ratio { covered, total } = ratio?;
        Some([
            name.into(),
            percent(covered, total),
            bar(covered, total),
            grouped(covered),
            ratio.total_text(),
            remark.into(),
        ])
    });
    page.table(&Table::new(columns, measures))
}

fn listing(report: &Report<'_>, rows: &[Row<'_, '_>], limit: usize) -> Listing {
    let columns = [
        Column::Number("covered"),
        Column::Number("bytes"),
        Column::Number("blocks"),
        Column::Number("edges"),
        Column::Number("paths"),
        Column::Name("function"),
        Column::Name("never ran"),
        Column::Name("hint"),
    ];
    let cells = rows.iter().take(limit).map(|row| {
        let Coverage { bytes, blocks, edges, paths, .. } = row.coverage;
        let known = |text: String| if row.routine.left_alone.is_some() { String::new() } else { text };
        [
            known(percent(bytes.covered, bytes.total)),
            grouped(bytes.total),
            known(blocks.text()),
            known(edges.map(Ratio::text).unwrap_or_default()),
            known(paths.map(Ratio::text).unwrap_or_default()),
            report.label(row.owner, &row.routine.display_name()),
            row.gaps(),
            row.owner.original.hint(row.index).unwrap_or_default(),
        ]
    });
    Listing { table: Table::new(columns, cells), total: rows.len() }
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct JsonRow<'a> {
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        instrumented: bool,
        #[serde(flatten)]
        coverage: Coverage,
        missed: Vec<Address>,
    }
    let rows = rows(report);
    document.field("totals", totals(&rows))?;
    let functions = rows.iter().take(limit).map(|row| JsonRow {
        function: FunctionKeys::new(&row.owner.name, row.routine, row.routine.display_name()),
        instrumented: row.routine.left_alone.is_none(),
        coverage: row.coverage,
        missed: row.missed_blocks().iter().map(|block| Address(block.address)).collect(),
    });
    document.array("functions", functions)
}
