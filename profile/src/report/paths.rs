//! The paths view.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use super::json::{Address, Document};
use super::text::{Column, Table, grouped, percent};
use super::{Function, FunctionKeys, Listing, Report};
use crate::map::{Arrival, EndKind};
use crate::model::{RoutinePaths, Run};
use crate::source::SourceLine;

pub(super) struct HotPath<'r, 'a> {
    function: &'r Function<'a>,
    paths: &'r RoutinePaths<'a>,
    pub run: Run,
}

/// The paths that ran, with the most instructions first.
pub(super) fn hottest<'r, 'a>(report: &'r Report<'a>) -> Vec<HotPath<'r, 'a>> {
    let mut all = Vec::new();
    for function in report.selected() {
        if let Some(paths) = &function.paths {
            all.extend(paths.runs().into_iter().map(|run| HotPath { function, paths, run }));
        }
    }
    all.sort_by_key(|path| Reverse(path.run.executed()));
    all
}

pub(super) fn listing(report: &Report<'_>, paths: &[HotPath<'_, '_>], limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Number("count"),
        Column::Number("length"),
        Column::Name("function"),
        Column::Text("path"),
        Column::Steps("route"),
        Column::Text("note"),
    ];
    let rows = paths.iter().take(limit).map(|path @ HotPath { function, run, .. }| {
        let labels = [run.is_unfinished().then_some("unfinished"), run.is_split().then_some("split")];
        [
            percent(run.executed(), report.instructions),
            grouped(run.count),
            grouped(run.length),
            report.label(function.owner, &function.name),
            run.id.to_string(),
            path.route(),
            labels.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    });
    Listing { table: Table::new(columns, rows), total: paths.len() }
}

pub(super) fn json(paths: &[HotPath<'_, '_>], limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        id: String,
        count: u64,
        instructions: u64,
        executed: u64,
        start: &'static str,
        end: &'static str,
        unfinished: bool,
        split: bool,
        blocks: Vec<Address>,
        metrics: BTreeMap<&'a str, u64>,
        #[serde(flatten)]
        source: Option<SourceLine<'a>>,
    }
    let rows = paths.iter().take(limit).map(|HotPath { function, paths, run }| {
        let blocks = paths.block_addresses(run);
        Row {
            function: function.keys(),
            id: run.id.to_string(),
            count: run.count,
            instructions: run.length,
            executed: run.executed(),
            start: start_name(run.start),
            end: end_name(run.end),
            unfinished: run.is_unfinished(),
            split: run.is_split(),
            source: blocks.first().and_then(|&address| function.owner.lines.at(address)),
            blocks: blocks.into_iter().map(Address).collect(),
            metrics: BTreeMap::new(),
        }
    });
    document.array("paths", rows)
}

impl HotPath<'_, '_> {
    /// How it starts, where its blocks are, and how it ends: `loop → a.c:12 :14 0x1139 → return`.
    fn route(&self) -> String {
        let (mut steps, mut previous) = (Vec::new(), None::<SourceLine<'_>>);
        for address in self.paths.block_addresses(&self.run) {
            let source = self.function.owner.lines.at(address);
            match (previous, source) {
                (_, None) => steps.push(format!("{address:#x}")),
                (Some(before), Some(here)) if before == here => {}
                (Some(before), Some(here)) if before.file == here.file => steps.push(format!(":{}", here.line)),
                (_, Some(here)) => steps.push(here.brief()),
            }
            previous = source;
        }
        format!("{} → {} → {}", start_name(self.run.start), steps.join(" "), end_name(self.run.end))
    }
}

fn start_name(start: Arrival) -> &'static str {
    match start {
        Arrival::Entry => "entry",
        Arrival::Edge(_) => "edge",
        Arrival::Loop => "loop",
        Arrival::Cut => "cut",
        Arrival::Label => "label",
        Arrival::LandingPad => "exception",
        Arrival::Returned(_) => "returned",
        Arrival::Resumed(_) => "resumed",
    }
}

fn end_name(end: EndKind) -> &'static str {
    match end {
        EndKind::Return => "return",
        EndKind::Jump => "jump",
        EndKind::Loop(_) => "loop",
        EndKind::Cut(_) => "cut",
        EndKind::Stop => "stop",
        EndKind::Checkpoint => "call",
    }
}
