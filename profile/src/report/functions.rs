//! The functions view.

use std::cmp::Reverse;
use std::io;

use serde::Serialize;

use super::json::Document;
use super::text::{Column, Table, bar, grouped, percent};
use super::{Function, FunctionKeys, Listing, Report};
use crate::model::Need;
use crate::original::SourceLine;

/// The routines that ran, with the most instructions first, or the most calls where paths were not counted.
fn hottest<'r, 'a>(report: &'r Report<'a>, limit: usize) -> impl Iterator<Item = &'r Function<'a>> {
    let mut functions: Vec<_> = report.selected().collect();
    functions.sort_by_key(|function| Reverse((function.instructions, function.calls)));
    functions.into_iter().take(limit)
}

impl Function<'_> {
    fn executed(&self) -> Option<u64> {
        self.owner.object.has(Need::Flow).then_some(self.instructions)
    }

    fn distinct_paths(&self) -> Option<u64> {
        self.owner.object.has(Need::Paths).then(|| self.paths.as_ref().map_or(0, |paths| paths.runs().len() as u64))
    }
}

pub(super) fn listing(report: &Report<'_>, limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Bar,
        Column::Number("instructions"),
        Column::Number("calls"),
        Column::Number("paths"),
        Column::Name("function"),
        Column::Text("source"),
        Column::Name("hint"),
    ];
    let by_instructions = report.has(Need::Flow);
    let rows = hottest(report, limit).map(|function| {
        let (part, whole) =
            if by_instructions { (function.instructions, report.instructions) } else { (function.calls, report.calls) };
        let [instructions, paths] =
            [function.executed(), function.distinct_paths()].map(|total| total.map(grouped).unwrap_or_default());
        [
            percent(part, whole),
            bar(part, whole),
            instructions,
            grouped(function.calls),
            paths,
            report.label(function.owner, &function.name),
            function.owner.source(function.routine.address),
            function.hint().unwrap_or_default(),
        ]
    });
    Listing { table: Table::new(columns, rows), total: report.selected().count() }
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        size: u64,
        calls: u64,
        executed: Option<u64>,
        paths: Option<u64>,
        hint: Option<String>,
        #[serde(flatten)]
        source: Option<SourceLine<'a>>,
    }
    let rows = hottest(report, limit).map(|function| {
        let (executed, paths) = (function.executed(), function.distinct_paths());
        let source = function.owner.original.lines.at(function.routine.address);
        Row {
            function: function.keys(),
            size: function.routine.size,
            calls: function.calls,
            executed,
            paths,
            hint: function.hint(),
            source,
        }
    });
    document.array("functions", rows)
}
