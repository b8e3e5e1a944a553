//! The functions view.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use super::{Function, FunctionKeys, Listing, Report};
use crate::demangle;
use crate::model::{Need, Weight};
use crate::original::SourceLine;
use crate::render::json::Document;
use crate::render::text::{Column, Table, bar, grouped, percent};

/// The routines that ran, costliest first: by a metric, instructions or calls, whichever was collected.
fn hottest<'r, 'a>(report: &'r Report<'a>, limit: usize) -> impl Iterator<Item = &'r Function<'a>> {
    let mut functions: Vec<_> = report.selected().collect();
    functions.sort_by_key(|function| Reverse((share(report, function).0, function.calls)));
    functions.into_iter().take(limit)
}

/// Its weight, and that of all.
fn share(report: &Report<'_>, function: &Function<'_>) -> (u64, u64) {
    let counted = if report.has(Need::Flow) && report.options.sort.as_deref() != Some(Weight::Calls.unit()) {
        (function.instructions, report.instructions)
    } else {
        (function.calls, report.calls)
    };
    report.rank(function.owner, function.costs(), counted)
}

impl Function<'_> {
    fn executed(&self) -> Option<u64> {
        self.owner.object.has(Need::Flow).then_some(self.instructions)
    }

    /// Its other names. The two symbols of a constructor read the same, and are no news.
    fn aliases(&self) -> Vec<Cow<'_, str>> {
        let mut names: Vec<_> = self.owner.original.symbols(self.routine).into_iter().map(demangle).collect();
        names.retain(|name| *name != self.name);
        names.sort_unstable();
        names.dedup();
        names
    }

    fn also_called(&self) -> Option<String> {
        match &self.aliases()[..] {
            [] => None,
            [only] => Some(format!("also {only}")),
            [first, others @ ..] => Some(format!("also {first} and {} more", grouped(others.len() as u64))),
        }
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
    let rows = hottest(report, limit).map(|function| {
        let (part, whole) = share(report, function);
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
            function.hint().or_else(|| function.also_called()).unwrap_or_default(),
        ]
    });
    let values = hottest(report, limit).map(|function| report.metric_cells(function.owner, function.costs()));
    Listing {
        table: Table::new(columns, rows).with_numbers(2, report.metric_titles(), values),
        total: report.selected().count(),
    }
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        aliases: Vec<Cow<'a, str>>,
        size: u64,
        calls: u64,
        executed: Option<u64>,
        paths: Option<u64>,
        hint: Option<String>,
        metrics: BTreeMap<&'a str, u64>,
        #[serde(flatten)]
        source: Option<SourceLine<'a>>,
    }
    let rows = hottest(report, limit).map(|function| {
        let executed = function.executed();
        let paths = function.distinct_paths();
        let source = function.owner.original.lines.at(function.routine.address);
        Row {
            function: function.keys(),
            aliases: function.aliases(),
            size: function.routine.size,
            calls: function.calls,
            executed,
            paths,
            hint: function.hint(),
            metrics: report.metric_values(function.owner, function.costs()),
            source,
        }
    });
    document.array("functions", rows)
}
