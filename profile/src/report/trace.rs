//! The trace view: the last paths of each thread.

use std::io;

use serde::Serialize;

use super::story::Story;
use super::{ObjectView, Report};
use crate::map::EndKind;
use crate::model::{Graph, RoutinePaths, Step, Thread, TraceReader};
use crate::render::json::{Address, Document, FunctionKeys, PathRow};
use crate::render::text::{Column, Page, Table, counted, grouped};

/// Unless `--top` says how many, text has this many rows for a thread.
const ROWS: usize = 30;
const DEEPEST_INDENT: usize = 20;

/// The traces of one object.
struct Traces<'r, 'a> {
    owner: &'r ObjectView<'a>,
    reader: &'r TraceReader<'a>,
    paths: Vec<Option<RoutinePaths<'r>>>,
    selected: Vec<bool>,
}

impl<'r, 'a> Traces<'r, 'a> {
    fn all(report: &'r Report<'a>, readers: &'r [TraceReader<'a>]) -> Vec<Self> {
        let new = |(owner, reader): (&'r ObjectView<'a>, &'r TraceReader<'a>)| {
            let selected = owner
                .object
                .map
                .routines
                .iter()
                .map(|routine| report.options.selects(&owner.original, routine))
                .collect();
            Self { owner, reader, paths: reader.paths(), selected }
        };
        report.objects.iter().zip(readers).map(new).collect()
    }

    /// Each path of `thread` once: where it ends, or else at the call from which it did not go on.
    fn whole_paths(&self, thread: &'r Thread) -> impl Iterator<Item = Step> {
        let mut is_continued = Vec::new();
        for step in self.reader.steps(thread, &self.paths) {
            is_continued.push(false);
            if let Some(earlier) = step.continues {
                is_continued[earlier] = true;
            }
        }
        let steps = self.reader.steps(thread, &self.paths).zip(is_continued);
        steps.filter(|(step, is_continued)| !is_continued && self.selected[step.routine]).map(|(step, _)| step)
    }

    fn paths_of(&self, step: &Step) -> &RoutinePaths<'r> {
        self.paths[step.routine].as_ref().expect("steps are of paths in the trace")
    }

    /// The routines that had not returned at the end, innermost first.
    fn open_calls(&self, thread: &Thread) -> Vec<usize> {
        let mut stack = Vec::new();
        let mut has_returned = false;
        for step in self.reader.steps(thread, &self.paths) {
            stack.truncate(step.depth - 1);
            stack.push(step.routine);
            has_returned = matches!(self.paths_of(&step).run(step.path).end, EndKind::Return | EndKind::Jump);
        }
        stack.into_iter().rev().skip(has_returned.into()).collect()
    }

    fn write_thread(&self, report: &Report<'_>, thread: &'r Thread, page: &mut Page<'_>) -> io::Result<()> {
        let limit = report.options.limit(ROWS);
        let mut rows = std::collections::VecDeque::new();
        let mut total = 0;
        for step in self.whole_paths(thread) {
            total += 1;
            match rows.back_mut() {
                Some((Step { routine, path, depth, .. }, times))
                    if (*routine, *path, *depth) == (step.routine, step.path, step.depth) =>
                {
                    *times += 1
                }
                _ => rows.push_back((step, 1u64)),
            }
            if rows.len() > limit {
                rows.pop_front();
            }
        }
        let title = report.label(self.owner, &format!("Thread {} of process {}", thread.id, thread.process));
        let shown = grouped(rows.iter().map(|row| row.1).sum());
        let kept = counted(total, "path");
        let kept = if thread.is_whole { format!("all {kept}") } else { format!("the {kept} that are left") };
        page.heading(&title, &format!(": the last {shown} of {kept}, oldest first"))?;
        let shallowest = rows.iter().map(|row| row.0.depth).min().unwrap_or(0);
        let cells = rows.iter().map(|(step, times)| {
            let paths = self.paths_of(step);
            let original = &self.owner.original;
            let run = paths.run(step.path);
            let graph = Graph::of(paths.routine());
            [
                if *times > 1 { format!("{}×", grouped(*times)) } else { String::new() },
                "  ".repeat((step.depth - shallowest).min(DEEPEST_INDENT)) + &original.name(step.routine),
                run.id.to_string(),
                Story::new(original, paths.routine(), &graph, run, paths.blocks(&run)).route(),
            ]
        });
        let columns = [Column::Number("times"), Column::Name("function"), Column::Text("path"), Column::Steps("route")];
        page.table(&Table::new(columns, cells))?;
        let open: Vec<_> =
            self.open_calls(thread).into_iter().map(|routine| self.owner.original.name(routine)).collect();
        if !open.is_empty() {
            page.steps(&format!("  It ended within {}", open.join(" ← ")))?;
        }
        page.line("")
    }
}

fn readers<'a>(report: &Report<'a>) -> Vec<TraceReader<'a>> {
    report.objects.iter().map(|view| TraceReader::new(view.object)).collect()
}

pub(super) fn text(report: &Report<'_>, page: &mut Page<'_>) -> io::Result<()> {
    let readers = readers(report);
    for traces in Traces::all(report, &readers) {
        for thread in traces.reader.threads().iter() {
            traces.write_thread(report, thread, page)?;
        }
    }
    if readers.iter().all(|reader| reader.threads().is_empty()) {
        page.note("These profiles hold no trace. Merged ones never do.")
    } else {
        page.note("A path is recorded at its end and at its calls, so a crash loses what came after the last.")
    }
}

/// A list that is written as it is made.
struct Streamed<I>(std::cell::Cell<Option<I>>);

impl<I: Iterator<Item: Serialize>> Serialize for Streamed<I> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct ThreadRow<'a, P> {
        object: &'a str,
        process: u32,
        thread: u64,
        whole: bool,
        paths: P,
    }
    #[derive(Serialize)]
    struct StepRow<'a> {
        function: &'a str,
        address: Address,
        id: String,
        depth: usize,
    }
    let readers = readers(report);
    let all = Traces::all(report, &readers);
    let name = |paths: &Option<RoutinePaths<'_>>| paths.as_ref().map(|it| it.routine().display_name().into_owned());
    let names: Vec<Vec<String>> =
        all.iter().map(|traces| traces.paths.iter().map(|paths| name(paths).unwrap_or_default()).collect()).collect();
    let threads = all.iter().zip(&names).flat_map(|(traces, names)| {
        traces.reader.threads().iter().map(move |thread| {
            let older = if limit == usize::MAX { 0 } else { traces.whole_paths(thread).count().saturating_sub(limit) };
            let steps = traces.whole_paths(thread).skip(older).map(move |step| StepRow {
                function: &names[step.routine],
                address: Address(traces.paths_of(&step).routine().address),
                id: step.path.to_string(),
                depth: step.depth,
            });
            let object = &traces.owner.name;
            let whole = thread.is_whole && older == 0;
            ThreadRow { object, process: thread.process, thread: thread.id, whole, paths: Streamed(Some(steps).into()) }
        })
    });
    document.array("threads", threads)?;
    let legend = all.iter().zip(&names).flat_map(|(traces, names)| {
        let traced = traces.paths.iter().zip(names).zip(&traces.selected).filter(|&(_, &is_selected)| is_selected);
        traced.filter_map(|((paths, name), _)| Some((paths.as_ref()?, name))).flat_map(move |(paths, name)| {
            paths.runs_and_prefixes().into_iter().map(move |run| {
                let keys = FunctionKeys::new(&traces.owner.name, paths.routine(), name.into());
                let mut row = PathRow::new(keys, &traces.owner.original, &run, paths.block_addresses(&run));
                row.metrics.clear();
                row
            })
        })
    });
    document.array("paths", legend)
}
