//! The paths view.

use std::cmp::Reverse;
use std::io;

use super::json::{Document, PathRow};
use super::story::Story;
use super::text::{Column, Page, Table, counted, grouped, percent};
use super::{Function, Listing, Report};
use crate::model::{Frame, Graph, Need, RoutinePaths, Run};

/// Unless `--top` says how many, this many paths are spelled out.
const SPELLED_OUT: usize = 5;
/// Of a longer chain of callers, only the innermost are named.
const MOST_CALLERS: usize = 5;

pub(super) struct HotPath<'r, 'a> {
    function: &'r Function<'a>,
    paths: &'r RoutinePaths<'a>,
    pub run: Run,
}

/// The paths that ran, with the most instructions first.
pub(super) fn hottest<'r, 'a>(report: &'r Report<'a>) -> Vec<HotPath<'r, 'a>> {
    let mut all = Vec::new();
    for function in report.selected() {
        if let Some(paths) = &function.paths {
            all.extend(paths.runs().into_iter().map(|run| HotPath { function, paths, run }));
        }
    }
    all.sort_by_key(|path| Reverse(path.run.executed()));
    all
}

pub(super) fn text(report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    let paths = hottest(report);
    if !report.has(Need::Flow) {
        page.note("Only selected paths were counted, so the shares are of those.")?;
    }
    report.list(&listing(report, &paths, limit), page)?;
    page.line("")?;
    paths
        .iter()
        .take(report.options.limit(SPELLED_OUT))
        .try_for_each(|path| path.spell_out(report, usize::MAX, page))?;
    report.objects.iter().filter_map(|view| view.original.missing_lines()).try_for_each(|advice| page.note(&advice))
}

pub(super) fn listing(report: &Report<'_>, paths: &[HotPath<'_, '_>], limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Number("count"),
        Column::Number("length"),
        Column::Name("function"),
        Column::Text("path"),
        Column::Steps("route"),
        Column::Text("note"),
    ];
    let rows = paths.iter().take(limit).map(|path @ HotPath { function, run, .. }| {
        let labels = [run.is_unfinished().then_some("unfinished"), run.is_split().then_some("split")];
        [
            percent(run.executed(), report.instructions),
            grouped(run.count),
            grouped(run.length),
            report.label(function.owner, &function.name),
            run.id.to_string(),
            path.story().route(),
            labels.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    });
    Listing { table: Table::new(columns, rows), total: paths.len() }
}

pub(super) fn json(paths: &[HotPath<'_, '_>], limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    let rows = paths.iter().take(limit).map(|HotPath { function, paths, run }| {
        PathRow::new(function.keys(), &function.owner.original, run, paths.block_addresses(run))
    });
    document.array("paths", rows)
}

impl<'a> HotPath<'_, 'a> {
    fn story(&self) -> Story<'_, 'a> {
        let Function { owner, routine, graph, .. } = self.function;
        Story::new(
            &owner.original,
            routine,
            graph.get_or_init(|| Graph::of(routine)),
            self.run,
            self.paths.blocks(&self.run),
        )
    }

    /// A paragraph on where its routine is called from, and on at most `limit` of its decisions.
    pub fn spell_out(&self, report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
        let Self { function, run, .. } = self;
        let hint = function.hint().map(|hint| format!(" ({hint})")).unwrap_or_default();
        let (times, share) = (counted(run.count, "time"), percent(run.executed(), report.instructions));
        let title = format!("Path {} of {}", run.id, report.label(function.owner, &function.name));
        page.heading(&title, &format!("{hint}: {times}, {share} of the instructions"))?;
        self.callers().map_or(Ok(()), |callers| page.line(&callers))?;
        page.table(&self.story().table(&function.flow, limit))?;
        page.line("")
    }

    /// The context from which its routine is called most.
    fn callers(&self) -> Option<String> {
        let Function { owner, index, calls, .. } = *self.function;
        let nodes = owner.object.contexts.nodes();
        let busiest = nodes[*owner.busiest_contexts().get(index)?];
        let above = std::iter::successors(busiest.parent, |&id| nodes[id].parent).map(|id| nodes[id].frame);
        let mut names: Vec<_> = above
            .filter(|&frame| frame != Frame::Start)
            .take(MOST_CALLERS + 1)
            .map(|frame| frame.name(&owner.object.map))
            .collect();
        if let Some(last) = names.get_mut(MOST_CALLERS) {
            *last = "…".into();
        }
        names.dedup();
        let is_own = |&parent: &usize| matches!(nodes[parent].frame, Frame::Routine(_));
        let site = busiest
            .parent
            .filter(is_own)
            .and(busiest.site)
            .map(|site| format!(", at {}", owner.original.place(site)))
            .unwrap_or_default();
        (!names.is_empty()).then(|| {
            format!("  {} of the routine's calls are from {}{site}", percent(busiest.calls, calls), names.join(" ← "))
        })
    }
}
