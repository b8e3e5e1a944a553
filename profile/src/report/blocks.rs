//! The blocks view.

use std::cmp::Reverse;
use std::io;

use serde::Serialize;

use super::{Function, FunctionKeys, Listing, Report};
use crate::map::Block;
use crate::original::SourceLine;
use crate::render::json::{Address, Document};
use crate::render::text::{Column, Table, grouped, percent};

struct HotBlock<'r, 'a> {
    function: &'r Function<'a>,
    block: &'a Block,
    count: u64,
}

impl HotBlock<'_, '_> {
    fn length(&self) -> u64 {
        self.block.sizes.len() as u64
    }

    fn executed(&self) -> u64 {
        self.count.saturating_mul(self.length())
    }
}

/// The blocks that ran, with the most instructions first.
fn hottest<'r, 'a>(report: &'r Report<'a>) -> Vec<HotBlock<'r, 'a>> {
    let mut all = Vec::new();
    for function in report.selected() {
        let ran = function.routine.blocks.iter().zip(&function.flow.blocks).filter(|&(_, &count)| count > 0);
        all.extend(ran.map(|(block, &count)| HotBlock { function, block, count }));
    }
    all.sort_by_key(|hot| (Reverse(hot.executed()), hot.block.address));
    all
}

pub(super) fn listing(report: &Report<'_>, limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Number("count"),
        Column::Number("length"),
        Column::Number("block"),
        Column::Name("function"),
        Column::Text("source"),
    ];
    let blocks = hottest(report);
    let rows = blocks.iter().take(limit).map(|hot| {
        [
            percent(hot.executed(), report.instructions),
            grouped(hot.count),
            grouped(hot.length()),
            format!("{:#x}", hot.block.address),
            report.label(hot.function.owner, &hot.function.name),
            hot.function.owner.source(hot.block.address),
        ]
    });
    Listing { table: Table::new(columns, rows), total: blocks.len() }
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        block: Address,
        size: u64,
        count: u64,
        instructions: u64,
        executed: u64,
        #[serde(flatten)]
        source: Option<SourceLine<'a>>,
    }
    let rows = hottest(report).into_iter().take(limit).map(|hot| Row {
        function: hot.function.keys(),
        block: Address(hot.block.address),
        size: hot.block.size(),
        count: hot.count,
        instructions: hot.length(),
        executed: hot.executed(),
        source: hot.function.owner.original.lines.at(hot.block.address),
    });
    document.array("blocks", rows)
}
