//! The edges view.

use std::cmp::Reverse;
use std::io;

use serde::Serialize;

use super::json::{Address, Document};
use super::text::{Column, Table, grouped, percent};
use super::{Function, FunctionKeys, Listing, Report};

struct HotEdge<'r, 'a> {
    function: &'r Function<'a>,
    from: u64,
    to: u64,
    count: u64,
    /// How often the block that it leaves ran.
    departures: u64,
}

/// The edges that were taken, with the most frequent first.
fn hottest<'r, 'a>(report: &'r Report<'a>) -> Vec<HotEdge<'r, 'a>> {
    let mut all = Vec::new();
    for function in report.selected() {
        all.extend(function.flow.edges.iter().map(|(&(from, to), &count)| HotEdge {
            function,
            from: function.block_address(from),
            to: function.block_address(to),
            count,
            departures: function.flow.blocks[from as usize],
        }));
    }
    all.sort_by_key(|edge| (Reverse(edge.count), edge.from, edge.to));
    all
}

pub(super) fn listing(report: &Report<'_>, limit: usize) -> Listing {
    let columns = [
        Column::Number("count"),
        Column::Number("taken"),
        Column::Number("from"),
        Column::Number("to"),
        Column::Name("function"),
        Column::Text("source"),
    ];
    let edges = hottest(report);
    let rows = edges.iter().take(limit).map(|edge| {
        let [from, to] = [edge.from, edge.to].map(|address| edge.function.owner.source(address));
        [
            grouped(edge.count),
            percent(edge.count, edge.departures),
            format!("{:#x}", edge.from),
            format!("{:#x}", edge.to),
            report.label(edge.function.owner, &edge.function.name),
            if from.is_empty() || to.is_empty() { String::new() } else { format!("{from} → {to}") },
        ]
    });
    Listing { table: Table::new(columns, rows), total: edges.len() }
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        from: Address,
        to: Address,
        count: u64,
    }
    let rows = hottest(report).into_iter().take(limit).map(|edge| Row {
        function: edge.function.keys(),
        from: Address(edge.from),
        to: Address(edge.to),
        count: edge.count,
    });
    document.array("edges", rows)
}
