//! The coverage view for people: routines, files, and last the totals, where they stay on the screen.

use std::io;
use std::path::Path;

use super::{FileRow, RoutineRow, Survey};
use crate::coverage::{CodeFigures, Coverage, Ratio, SourceFigures};
use crate::original::SourceLine;
use crate::render::text::{Column, Page, Table, bar, counted, grouped, percent};
use crate::report::{Listing, Report};

/// A row names this many of the places that never ran.
const MOST_GAPS: usize = 12;

pub(in crate::report) fn text(report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    let survey = Survey::new(report);
    let files = survey.files();
    // A header may have lines and no routine of its own.
    if files.is_empty() || !survey.routines.is_empty() {
        report.list(&routine_listing(report, &survey, limit), page)?;
        page.line("")?;
    }
    if !files.is_empty() {
        report.list(&file_listing(&files, limit), page)?;
        page.line("")?;
    }
    page.table(&totals(&survey, &files))?;
    for note in report.objects.iter().filter_map(|view| view.original.missing_lines()) {
        page.note(&note)?;
    }
    Ok(())
}

fn routine_listing(report: &Report<'_>, survey: &Survey<'_, '_>, limit: usize) -> Listing {
    let columns = [
        Column::Number("covered"),
        Column::Number("bytes"),
        Column::Number("blocks"),
        Column::Number("edges"),
        Column::Number("paths"),
        Column::Number("copies"),
        Column::Name("function"),
        Column::Name("never ran"),
        Column::Name("hint"),
    ];
    let cells = survey.routines.iter().take(limit).map(|row| {
        let CodeFigures { bytes, blocks, edges, paths, .. } = row.united.figures;
        let known = |text: String| if row.routine.left_alone.is_some() { String::new() } else { text };
        let copies = row.united.copies.len() as u64;
        let name = row.routine.display_name();
        let is_shared = row.united.copies.iter().any(|&(position, _)| position != row.owner.position);
        [
            known(percent(bytes.covered, bytes.total)),
            grouped(bytes.total),
            known(fraction(Some(blocks))),
            known(fraction(edges)),
            known(fraction(paths)),
            if copies > 1 { grouped(copies) } else { String::new() },
            if is_shared { name.into_owned() } else { report.label(row.owner, &name) },
            routine_gaps(row, &survey.source),
            row.owner.original.hint(row.index).unwrap_or_default(),
        ]
    });
    Listing { table: Table::new(columns, cells), total: survey.routines.len() }
}

/// What never ran: `a.c:12-14 :20`, or the first address of each stretch.
fn routine_gaps(row: &RoutineRow<'_, '_>, source: &Coverage<'_>) -> String {
    if let Some(reason) = &row.routine.left_alone {
        return format!("unknown: {reason}");
    }
    if row.united.figures.routines.covered == 0 {
        return "all".into();
    }
    let blocks: Vec<_> = row.missed_blocks().collect();
    let addresses = blocks.iter().flat_map(|block| block.addresses());
    let mut lines: Vec<_> = addresses.filter_map(|address| row.owner.original.lines.at(address)).collect();
    lines.sort_unstable();
    lines.dedup();
    lines.retain(|&line| source.is_missed(line));
    if lines.is_empty() {
        let stretches = blocks.chunk_by(|a, b| a.address + a.size() == b.address);
        return first_gaps(stretches.map(|stretch| format!("{:#x}", stretch[0].address)));
    }
    let mut previous = None;
    let range = |lines: &[SourceLine<'_>], previous| {
        let first = lines[0].beside(previous);
        if let [_, .., last] = lines { format!("{first}-{}", last.line) } else { first }
    };
    let ranges = lines.chunk_by(|a, b| a.file == b.file && a.line + 1 == b.line);
    first_gaps(ranges.map(|lines| range(lines, previous.replace(lines[0]))))
}

fn file_listing(files: &[FileRow<'_, '_>], limit: usize) -> Listing {
    let columns = [
        Column::Number("covered"),
        Column::Number("lines"),
        Column::Number("functions"),
        Column::Number("branches"),
        Column::Text("file"),
        Column::Name("never ran"),
    ];
    let here = std::env::current_dir().unwrap_or_default();
    let cells = files.iter().take(limit).map(|row| {
        let SourceFigures { lines, functions, branches } = row.figures;
        [
            lines.map(|lines| percent(lines.covered, lines.total)).unwrap_or_default(),
            fraction(lines),
            fraction(functions),
            fraction(branches),
            short_path(row.file.path(), &here),
            file_gaps(row),
        ]
    });
    Listing { table: Table::new(columns, cells), total: files.len() }
}

fn short_path(path: &Path, here: &Path) -> String {
    let below = path.strip_prefix(here).ok().filter(|_| here.parent().is_some());
    below.unwrap_or(path).to_string_lossy().into_owned()
}

/// The lines that never ran, as in `12-17 20`. A range goes on over lines that have no code.
fn file_gaps(row: &FileRow<'_, '_>) -> String {
    let lines: Vec<_> = row.coverage.lines.iter().map(|(&line, &runs)| (line, runs == Some(0))).collect();
    let missed = lines.chunk_by(|a, b| a.1 == b.1).filter(|range| range[0].1);
    first_gaps(missed.map(|range| match range {
        [(first, _), .., (last, _)] => format!("{first}-{last}"),
        _ => range[0].0.to_string(),
    }))
}

fn first_gaps(mut gaps: impl Iterator<Item = String>) -> String {
    let mut shown: Vec<_> = gaps.by_ref().take(MOST_GAPS).collect();
    shown.extend(gaps.next().map(|_| "…".into()));
    shown.join(" ")
}

fn totals(survey: &Survey<'_, '_>, files: &[FileRow<'_, '_>]) -> Table {
    let SourceFigures { lines, functions, branches } = survey.source.totals();
    let CodeFigures { routines, bytes, blocks, edges, paths } = survey.code_totals();
    let unknown_lines = files.iter().flat_map(|row| row.coverage.lines_with(None)).count() as u64;
    let unknown_lines =
        if unknown_lines > 0 { format!("with {} left alone", counted(unknown_lines, "line")) } else { String::new() };
    let has_unknown = survey.routines.iter().any(|row| row.routine.left_alone.is_some());
    let [with, without] = if has_unknown { ["with those left alone", "in instrumented routines"] } else { ["", ""] };
    let measures = [
        ("lines", lines, &*unknown_lines),
        ("functions", functions, ""),
        ("branches", branches, ""),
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
    let rows = measures.into_iter().filter_map(|(name, ratio, remark)| {
        let Ratio { covered, total } = ratio?;
        let share = percent(covered, total);
        let bar = bar(covered, total);
        Some([name.into(), share, bar, grouped(covered), total_text(total), remark.into()])
    });
    Table::new(columns, rows)
}

fn fraction(ratio: Option<Ratio>) -> String {
    ratio.map(|ratio| format!("{}/{}", grouped(ratio.covered), total_text(ratio.total))).unwrap_or_default()
}

fn total_text(total: u64) -> String {
    if total == u64::MAX { "≥ 2^64".into() } else { grouped(total) }
}
