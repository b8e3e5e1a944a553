//! The edges view.

use std::cmp::Reverse;
use std::io;

use serde::Serialize;

use super::{Function, FunctionKeys, Listing, Report};
use crate::model::Need;
use crate::render::json::{Address, Document};
use crate::render::text::{Column, Table, grouped, percent};

struct HotEdge<'r, 'a> {
    function: &'r Function<'a>,
    /// `None` for jumps to a label from a place that the profile does not tell.
    from: Option<u64>,
    to: u64,
    count: u64,
    /// How often the block that it leaves ran.
    departures: u64,
}

/// The edges that were taken, computed gotos included, with the most frequent first.
fn hottest<'r, 'a>(report: &'r Report<'a>) -> Vec<HotEdge<'r, 'a>> {
    let mut all = Vec::new();
    for function in report.selected() {
        let edges = function.flow.edges.iter().map(|(&(from, to), &count)| (Some(from), to, count));
        let has_counts = function.owner.object.has(Need::Flow);
        let gotos = if has_counts { function.owner.original.gotos(function.index, &function.flow) } else { Vec::new() };
        for (from, to, count) in edges.chain(gotos.iter().map(|goto| (goto.from, goto.to, goto.count))) {
            all.push(HotEdge {
                function,
                from: from.map(|from| function.block_address(from)),
                to: function.block_address(to),
                count,
                departures: from.map_or(0, |from| function.flow.blocks[from as usize]),
            });
        }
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
        let source = |address| edge.function.owner.source(address);
        let (from, to) = (edge.from.map_or("?".into(), source), source(edge.to));
        [
            grouped(edge.count),
            edge.from.map(|_| percent(edge.count, edge.departures)).unwrap_or_default(),
            edge.from.map_or("?".into(), |from| format!("{from:#x}")),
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
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<Address>,
        to: Address,
        count: u64,
    }
    let (edges, unplaced): (Vec<_>, Vec<_>) = hottest(report).into_iter().partition(|edge| edge.from.is_some());
    for (key, edges) in [("edges", edges), ("unknown_jumps", unplaced)] {
        let rows = edges.iter().take(limit).map(|edge| Row {
            function: edge.function.keys(),
            from: edge.from.map(Address),
            to: Address(edge.to),
            count: edge.count,
        });
        document.array(key, rows)?;
    }
    Ok(())
}
