//! The coverage view as JSON.

use std::borrow::Cow;
use std::io;

use serde::Serialize;

use super::{FileRow, RoutineRow, Survey};
use crate::coverage::{CodeFigures, Function, Runs, SourceFigures};
use crate::original::SourceFile;
use crate::render::json::{Address, Document, FunctionKeys};
use crate::report::Report;

#[derive(Serialize)]
struct Totals {
    #[serde(flatten)]
    source: SourceFigures,
    #[serde(flatten)]
    code: CodeFigures,
}

#[derive(Serialize)]
struct File<'a> {
    file: &'a SourceFile,
    #[serde(flatten)]
    figures: SourceFigures,
    missed: Vec<u32>,
    unknown: Vec<u32>,
    definitions: Vec<Definition<'a>>,
}

#[derive(Serialize)]
struct Definition<'a> {
    function: Cow<'a, str>,
    line: u32,
    calls: Runs,
}

#[derive(Serialize)]
struct Routine<'a> {
    #[serde(flatten)]
    function: FunctionKeys<'a>,
    instrumented: bool,
    #[serde(flatten)]
    figures: CodeFigures,
    missed: Vec<Address>,
    copies: Vec<RoutineCopy<'a>>,
}

#[derive(Serialize)]
struct RoutineCopy<'a> {
    object: &'a str,
    address: Address,
}

pub(in crate::report) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    let survey = Survey::new(report);
    document.field("totals", Totals { source: survey.source.totals(), code: survey.code_totals() })?;
    document.array("files", survey.files().iter().take(limit).map(file))?;
    document.array("functions", survey.routines.iter().take(limit).map(|row| routine(report, row)))
}

fn file<'r>(row: &FileRow<'_, 'r>) -> File<'r> {
    let definition = |it: &Function<'r>| Definition { function: it.name(), line: it.line, calls: it.calls };
    File {
        file: row.file,
        figures: row.figures,
        missed: row.coverage.lines_with(Some(0)).collect(),
        unknown: row.coverage.lines_with(None).collect(),
        definitions: row.coverage.functions().map(definition).collect(),
    }
}

fn routine<'r>(report: &'r Report<'_>, row: &RoutineRow<'r, '_>) -> Routine<'r> {
    let copy = |&(position, index): &(usize, usize)| {
        let owner = &report.objects[position];
        RoutineCopy { object: &owner.name, address: Address(owner.object.map.routines[index].address) }
    };
    Routine {
        function: FunctionKeys::new(&row.owner.name, row.routine, row.routine.display_name()),
        instrumented: row.routine.left_alone.is_none(),
        figures: row.united.figures,
        missed: row.missed_blocks().map(|block| Address(block.address)).collect(),
        copies: row.united.copies.iter().map(copy).collect(),
    }
}
