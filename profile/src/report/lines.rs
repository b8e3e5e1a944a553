//! The lines view: the costliest lines, and the source around them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Listing, Report};
use crate::attribution::{Account, Cost};
use crate::coverage::Filter;
use crate::model::{Hits, sum};
use crate::names::on_one_line;
use crate::original::{SourceFile, SourceLine};
use crate::render::json::Document;
use crate::render::text::{Column, Page, Table, bar, grouped, percent};

/// So many lines are shown on each side of one that is listed.
const CONTEXT_LINES: u32 = 2;
/// The table above the source is no longer than this.
const HOTTEST_ROWS: usize = 10;
const LONGEST_TEXT: usize = 200;

type Line<'a> = (SourceLine<'a>, Account<'a>);

pub(super) fn hottest<'a>(report: &Report<'a>) -> Vec<Line<'a>> {
    let filter = Filter { source: report.options.source.as_ref(), function: report.options.function.as_ref() };
    let mut lines = report.attribution().lines(filter);
    lines.sort_by_key(|(_, account)| Reverse(share(report, account.cost).0));
    lines
}

/// Its weight, and that of all.
fn share(report: &Report<'_>, cost: Cost) -> (u64, u64) {
    match report.ranking_samples() {
        Some(samples) => (cost.with_calls.amount, samples.total.amount),
        None => (cost.executed, report.instructions),
    }
}

/// The text of `line`, in a file that `account` has code of.
fn text_of(report: &Report<'_>, line: SourceLine<'_>, account: &Account<'_>) -> Option<String> {
    report.objects[account.costliest.routine.0].original.lines.text(line, account.costliest.address)
}

/// Puts the columns of any samples behind the first two of `table`.
fn with_samples(report: &Report<'_>, table: Table, costs: impl Iterator<Item = Cost>) -> Table {
    let Some(samples) = &report.profile.samples else { return table };
    let cells = costs.map(|Cost { with_calls, own, executed }| {
        vec![samples.show(with_calls), samples.show(with_calls.without(own)), samples.show_rate(own, Some(executed))]
    });
    table.with_numbers(2, vec![samples.event.clone(), "in calls".into(), "an instr.".into()], cells)
}

pub(super) fn listing(report: &Report<'_>, lines: &[Line<'_>], limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Bar,
        Column::Number("instructions"),
        Column::Text("line"),
        Column::Text("inlined at"),
        Column::Name("source"),
    ];
    let shown = &lines[..limit.min(lines.len())];
    let rows = shown.iter().map(|(line, account)| {
        let (part, whole) = share(report, account.cost);
        let bar = if report.profile.samples.is_some() { String::new() } else { bar(part, whole) };
        let user = account.costliest.on_behalf_of().map(SourceLine::brief).unwrap_or_default();
        let text = match text_of(report, *line, account) {
            Some(text) => on_one_line(&text, LONGEST_TEXT),
            None => format!("in {}", account.costliest.function_name()),
        };
        [percent(part, whole), bar, grouped(account.cost.executed), line.brief(), user, text]
    });
    let table = with_samples(report, Table::new(columns, rows), shown.iter().map(|(_, account)| account.cost));
    Listing { table, total: lines.len() }
}

pub(super) fn text(report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    let lines = hottest(report);
    if lines.is_empty() {
        return page.note(report.why_empty());
    }
    page.table(&listing(report, &lines, limit.min(HOTTEST_ROWS)).table)?;

    let costs: FxHashMap<_, _> = lines.iter().map(|(line, account)| (*line, account.cost)).collect();
    // For each file, the rank of its costliest line and the lines to show.
    let mut files = BTreeMap::<&SourceFile, (usize, BTreeSet<u32>)>::new();
    for (rank, (SourceLine { file, line }, _)) in lines.iter().take(limit).enumerate() {
        let around = line.saturating_sub(CONTEXT_LINES).max(1)..=line.saturating_add(CONTEXT_LINES);
        files.entry(file).or_insert((rank, BTreeSet::new())).1.extend(around);
    }
    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_key(|(_, (rank, _))| *rank);
    for (file, (rank, numbers)) in files {
        page.line("")?;
        page.heading(file.name(), "")?;
        let lines_of_file = numbers.into_iter().map(|line| SourceLine { file, line });
        page.table(&annotated(report, lines_of_file, &costs, &lines[rank].1))?;
    }
    page.more(lines.len().saturating_sub(limit))?;
    let placed = sum(lines.iter().map(|(_, account)| account.cost.executed));
    if report.options.function.is_none() && report.options.source.is_none() && placed < report.instructions {
        let share = percent(report.instructions - placed, report.instructions);
        page.note(&format!("{share} of the instructions have no source lines; --view functions has them."))?;
    }
    Ok(())
}

/// Some `lines` of one file in order. `account` is of any of them.
fn annotated<'a>(
    report: &Report<'_>,
    lines: impl Iterator<Item = SourceLine<'a>>,
    costs: &FxHashMap<SourceLine<'a>, Cost>,
    account: &Account<'_>,
) -> Table {
    let mut rows = Vec::new();
    let mut last = None;
    for line in lines {
        let (cost, text) = (costs.get(&line).copied(), text_of(report, line, account));
        if cost.is_none() && text.is_none() {
            continue;
        }
        if last.replace(line.line).is_some_and(|last| last + 1 < line.line) && text.is_some() {
            rows.push((["", "", "", "…", ""].map(String::from), Cost::default()));
        }
        let share = cost.map(|cost| share(report, cost)).map(|(part, whole)| percent(part, whole));
        let executed = cost.map(|cost| grouped(cost.executed));
        let text = text.unwrap_or_default().replace('\t', "    ");
        let cells =
            [share.unwrap_or_default(), String::new(), executed.unwrap_or_default(), line.line.to_string(), text];
        rows.push((cells, cost.unwrap_or_default()));
    }
    let columns = [
        Column::Number("share"),
        Column::Bar,
        Column::Number("instructions"),
        Column::Number("line"),
        Column::Name(""),
    ];
    let (cells, costs): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    with_samples(report, Table::new(columns, cells), costs.into_iter())
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        line: SourceLine<'a>,
        executed: u64,
        function: String,
        inlined_at: Option<SourceLine<'a>>,
        #[serde(flatten)]
        hits: Option<Hits>,
        #[serde(skip_serializing_if = "Option::is_none")]
        in_calls: Option<Hits>,
    }
    let has_samples = report.profile.samples.is_some();
    let rows = hottest(report).into_iter().take(limit).map(|(line, Account { cost, costliest })| Row {
        line,
        executed: cost.executed,
        function: costliest.function_name(),
        inlined_at: costliest.on_behalf_of(),
        hits: has_samples.then_some(cost.with_calls),
        in_calls: has_samples.then(|| cost.with_calls.without(cost.own)),
    });
    document.array("lines", rows)
}
