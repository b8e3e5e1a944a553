//! The coverage view, and the figures that `--fail-under` judges.

mod json;
mod text;

use std::cmp::Reverse;

pub(super) use json::json;
pub(super) use text::text;

use super::{ObjectView, Options, Report};
use crate::Result;
use crate::coverage::{CodeFigures, Coverage, FileCoverage, Filter, Ratio, SourceFigures, UnitedRoutine};
use crate::map::{Block, Routine};
use crate::model::{Need, Profile};
use crate::original::SourceFile;

/// How much of some code ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Covered {
    /// What is counted, as a plural.
    pub unit: &'static str,
    /// How many of those ran.
    pub ran: u64,
    /// How many there are.
    pub total: u64,
}

/// What the view is made from.
struct Survey<'r, 'a> {
    source: Coverage<'r>,
    /// With the most code that never ran first.
    routines: Vec<RoutineRow<'r, 'a>>,
}

/// A routine with its copies, shown as the first of them.
struct RoutineRow<'r, 'a> {
    owner: &'r ObjectView<'a>,
    index: usize,
    routine: &'r Routine,
    united: UnitedRoutine,
}

struct FileRow<'s, 'r> {
    file: &'r SourceFile,
    coverage: &'s FileCoverage<'r>,
    figures: SourceFigures,
}

/// How much ran of the code that `options` select: of its lines, and of the bytes of programs that have no lines.
///
/// If none of that code has lines, only its bytes are left to tell.
pub fn covered_code(profile: &Profile, options: &Options) -> Result<Vec<Covered>> {
    profile.require(Need::Coverage)?;
    let objects = ObjectView::all(profile, crate::original::Original::new);
    let report = Report::new(profile, &objects, options);
    let survey = Survey::new(&report);
    let lines = survey.source.totals().lines;
    let without_lines = survey.routines.iter().filter(|row| lines.is_none() || !row.owner.original.lines.exist());
    let bytes = CodeFigures::sum(without_lines.map(|row| &row.united)).bytes;
    let covered = |unit, ratio: Ratio| Covered { unit, ran: ratio.covered, total: ratio.total };
    let mut all: Vec<_> = lines.map(|lines| covered("lines", lines)).into_iter().collect();
    if lines.is_none() || bytes.total > 0 {
        all.push(covered("bytes", bytes));
    }
    Ok(all)
}

impl<'r, 'a> Survey<'r, 'a> {
    fn new(report: &'r Report<'a>) -> Self {
        let originals: Vec<_> = report.objects.iter().map(|view| &view.original).collect();
        let filter = Filter { source: report.options.source.as_ref(), function: report.options.function.as_ref() };
        let is_selected = |position: usize, index: usize| {
            report.options.selects(originals[position], &originals[position].object.map.routines[index])
        };
        let mut routines = Vec::new();
        for united in crate::coverage::unite_routines(&originals, is_selected) {
            let (position, index) = united.copies[0];
            let owner = &report.objects[position];
            routines.push(RoutineRow { owner, index, routine: &owner.object.map.routines[index], united });
        }
        routines.sort_by_key(|row| Reverse(row.united.figures.bytes.missed()));
        Self { source: Coverage::new(originals, filter), routines }
    }

    fn code_totals(&self) -> CodeFigures {
        CodeFigures::sum(self.routines.iter().map(|row| &row.united))
    }

    /// With the most lines that never ran first.
    fn files(&self) -> Vec<FileRow<'_, 'r>> {
        let mut rows = Vec::new();
        for (&file, coverage) in &self.source.files {
            rows.push(FileRow { file, coverage, figures: self.source.figures_of(coverage) });
        }
        rows.sort_by_key(|row| Reverse(row.figures.lines.map(Ratio::missed)));
        rows
    }
}

impl<'r> RoutineRow<'r, '_> {
    /// By address.
    fn missed_blocks(&self) -> impl Iterator<Item = &'r Block> {
        self.united.missed.iter().map(|&block| &self.routine.blocks[block])
    }
}
