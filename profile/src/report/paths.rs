//! The paths view.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io;

use serde::Serialize;

use super::story::Story;
use super::{Function, Listing, ObjectView, Report};
use crate::model::{ContextTree, Frame, Graph, Need, NodeId, RoutinePaths, Run};
use crate::render::json::{Address, Document, PathRow};
use crate::render::text::{Column, Page, Table, counted, grouped, percent};

/// Unless `--top` says how many, this many paths are spelled out.
const SPELLED_OUT: usize = 5;
/// Of a longer chain of callers, only the innermost are named.
const MOST_CALLERS: usize = 5;

pub(super) struct HotPath<'r, 'a> {
    pub function: &'r Function<'a>,
    paths: &'r RoutinePaths<'a>,
    pub run: Run,
    /// The one context that it stands for, if it is by caller.
    context: Option<NodeId>,
}

/// The paths that ran, costliest first: by a metric, or else by instructions.
pub(super) fn hottest<'r, 'a>(report: &'r Report<'a>) -> Vec<HotPath<'r, 'a>> {
    let mut all = Vec::new();
    let by_context = |owner: &ObjectView<'_>| {
        owner.object.paths_by_context(|index| report.function(owner, index).is_some_and(|it| it.is_selected))
    };
    let tallies: Vec<_> = report.objects.iter().filter(|_| report.options.by_caller).map(by_context).collect();
    for function in report.selected() {
        let Some(paths) = &function.paths else { continue };
        let mut take =
            |runs: Vec<Run>, context| all.extend(runs.into_iter().map(|run| HotPath { function, paths, run, context }));
        match tallies.get(function.owner.position).filter(|_| function.owner.object.has(Need::ContextPaths)) {
            Some(tallies) => {
                let own = tallies.range((function.index, 0)..(function.index + 1, 0));
                for (&(_, node), tally) in own {
                    take(paths.runs_in(tally), Some(node));
                }
            }
            None => take(paths.runs(), None),
        }
    }
    all.sort_by_cached_key(|path| Reverse((path.share(report).0, path.run.executed())));
    all
}

pub(super) fn text(report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    let paths = hottest(report);
    if !report.has(Need::Flow) {
        page.note("Only selected paths were counted, so the shares are of those.")?;
    }
    report.list(&listing(report, &paths, limit), page)?;
    page.line("")?;
    for path in paths.iter().take(report.options.limit(SPELLED_OUT)) {
        path.spell_out(report, usize::MAX, page)?;
    }
    for advice in report.objects.iter().filter_map(|view| view.original.missing_lines()) {
        page.note(&advice)?;
    }
    Ok(())
}

pub(super) fn listing(report: &Report<'_>, paths: &[HotPath<'_, '_>], limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Number("count"),
        Column::Number("length"),
        Column::Name("function"),
        Column::Text("path"),
        Column::Name("called from"),
        Column::Steps("route"),
        Column::Text("note"),
    ];
    let rows = paths.iter().take(limit).map(|path @ HotPath { function, run, .. }| {
        let (part, whole) = path.share(report);
        let labels = [run.is_unfinished().then_some("unfinished"), run.is_split().then_some("split")];
        [
            percent(part, whole),
            grouped(run.count),
            grouped(run.length),
            report.label(function.owner, &function.name),
            run.id.to_string(),
            path.context.and_then(|node| path.chain(node)).unwrap_or_default(),
            path.story().route(),
            labels.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    });
    let values = paths.iter().map(|path| report.metric_cells(path.function.owner, &path.run.costs));
    Listing { table: Table::new(columns, rows).with_numbers(1, report.metric_titles(), values), total: paths.len() }
}

pub(super) fn json(paths: &[HotPath<'_, '_>], limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        path: PathRow<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        callers: Option<Vec<Caller<'a>>>,
    }
    let rows = paths.iter().take(limit).map(|path @ HotPath { function, paths, run, context }| Row {
        path: PathRow::new(function.keys(), &function.owner.original, run, paths.block_addresses(run)),
        callers: context.map(|node| path.callers_of(node).collect()),
    });
    document.array("paths", rows)
}

#[derive(Serialize)]
struct Caller<'a> {
    function: Cow<'a, str>,
    site: Option<Address>,
}

impl<'a> HotPath<'_, 'a> {
    /// Its weight, and that of all.
    fn share(&self, report: &Report<'_>) -> (u64, u64) {
        report.rank(self.function.owner, &self.run.costs, (self.run.executed(), report.instructions))
    }

    pub fn story(&self) -> Story<'_, 'a> {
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
        let times = counted(run.count, "time");
        let share = percent(run.executed(), report.instructions);
        let title = format!("Path {} of {}", run.id, report.label(function.owner, &function.name));
        page.heading(&title, &format!("{hint}: {times}, {share} of the instructions"))?;
        self.callers().map_or(Ok(()), |callers| page.line(&callers))?;
        page.table(&self.story().table(&function.flow, limit))?;
        page.line("")
    }

    /// Its own context, or else the one from which its routine is called most.
    fn callers(&self) -> Option<String> {
        if let Some(node) = self.context {
            return Some(format!("  Called from {}", self.chain(node)?));
        }
        let Function { owner, index, calls, .. } = *self.function;
        let busiest = *owner.busiest_contexts().get(index)?;
        let share = percent(owner.object.contexts.nodes()[busiest].calls, calls);
        Some(format!("  {share} of the routine's calls are from {}", self.chain(busiest)?))
    }

    /// Innermost first.
    fn callers_of(&self, node: NodeId) -> impl Iterator<Item = Caller<'a>> {
        let ObjectView { object, profile, .. } = *self.function.owner;
        let nodes = object.contexts.nodes();
        let chain = std::iter::successors(Some(node), |&id| nodes[id].parent);
        chain.filter_map(move |id| {
            let frame = nodes[nodes[id].parent.filter(|&parent| parent != ContextTree::START)?].frame;
            let site =
                nodes[id].site.filter(|_| matches!(frame, Frame::Routine(_) | Frame::AfterJumps(_))).map(Address);
            let function = match profile.owner_of(frame) {
                Some((owner, frame)) => format!("{}`{}", owner.name(), frame.name(&owner.map)).into(),
                None => frame.name(&object.map),
            };
            Some(Caller { function, site })
        })
    }

    /// `inner ← outer, at a.c:12`.
    fn chain(&self, node: NodeId) -> Option<String> {
        let site = self.callers_of(node).next()?.site;
        let mut names: Vec<_> = self.callers_of(node).take(MOST_CALLERS + 1).map(|caller| caller.function).collect();
        if let Some(last) = names.get_mut(MOST_CALLERS) {
            *last = "…".into();
        }
        names.dedup();
        let site = site.map(|site| format!(", at {}", self.function.owner.original.place(site.0)));
        Some(names.join(" ← ") + &site.unwrap_or_default())
    }
}
