//! The context view: the calling context tree.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::metrics::Metric;
use super::outline::{Chains, Row, WeighedTree, outline};
use super::{Listing, ObjectView, Report};
use crate::model::{ContextTree, Frame, Need, NodeId, Weight};
use crate::original::SourceLine;
use crate::render::json::{Address, Document};
use crate::render::text::{Column, Table, bar, counted, grouped, percent};

/// Deeper rows state their depth instead of moving further right.
const DEEPEST_INDENT: usize = 40;

/// The objects of the row's routine and of its call site.
fn owners<'a>(report: &Report<'a>, tree: &WeighedTree<'_>, row: Row) -> [&'a ObjectView<'a>; 2] {
    [tree.joined.owners[row.node], tree.joined.owner_of_site(row.node)].map(|position| &report.objects[position])
}

/// Whether the site of `node` is a jump.
fn is_tail_call(report: &Report<'_>, tree: &WeighedTree<'_>, node: NodeId) -> bool {
    let node = tree.joined.nodes[node];
    let caller = node.parent.and_then(|parent| tree.joined.routine_of(parent));
    let Some(((position, routine), site)) = caller.zip(node.site) else { return false };
    report.objects[position].object.transfer_at(routine, site).is_some_and(|transfer| transfer.is_jump)
}

/// Demangles only what the report has not already.
fn frame_name<'a>(report: &'a Report<'_>, owner: &'a ObjectView<'_>, frame: Frame) -> Cow<'a, str> {
    let function = if let Frame::Routine(index) = frame { report.function(owner, index) } else { None };
    function.map_or_else(|| frame.name(&owner.object.map), |function| Cow::Borrowed(&*function.name))
}

pub(super) fn listing(report: &Report<'_>, limit: usize, chains: Chains) -> Listing {
    let is_estimate = report.context_weight() == Weight::Instructions && !report.has(Need::ContextPaths);
    let columns = [
        Column::Number(if is_estimate { "≈share" } else { "share" }),
        Column::Bar,
        Column::Number("calls"),
        Column::Name("context"),
        Column::Text("called at"),
        Column::Name("hint"),
    ];
    let tree = WeighedTree::new(report);
    let mut guides = Guides::default();
    let shown = outline(&tree, limit, chains);
    let whole = tree.total;
    let rows = shown.iter().map(|&row| {
        let node = tree.joined.nodes[row.node];
        let weight = tree.weights[row.node];
        let [owner, caller] = owners(report, &tree, row);
        let name = frame_name(report, owner, node.frame);
        let mut context = guides.before(row);
        if row.skipped > 0 {
            context += &format!("({}) ", counted(row.skipped as u64, "frame"));
        }
        let follows_own = node.site.is_some() && row.skipped == 0 && owner.position == caller.position;
        let is_routine = matches!(node.frame, Frame::Routine(_));
        context += &if is_routine && !follows_own { report.label(owner, &name) } else { name.into_owned() };
        // Beside the count, where a long name cannot push it out of sight.
        let calls = match (node.frame, node.recursive_calls) {
            (Frame::Routine(_), 0) => grouped(node.calls),
            (Frame::Routine(_), recursive) => format!("({} recursive) {}", grouped(recursive), grouped(node.calls)),
            _ => String::new(),
        };
        let manner = if is_tail_call(report, &tree, row.node) { " (jump)" } else { "" };
        let site = node.site.map(|site| caller.original.place(site) + manner);
        let hint = if let Frame::Routine(index) = node.frame { owner.original.hint(index) } else { None };
        [percent(weight, whole), bar(weight, whole), calls, context, site.unwrap_or_default(), hint.unwrap_or_default()]
    });
    let table = Table::new(columns, rows);
    let measured =
        report.metrics.iter().map(|metric| (Some(metric), Sums::new(report, &tree, Weight::Metric(metric.about.name))));
    let sums: Vec<_> = measured.chain(Sums::executed(report, &tree).map(|sums| (None, sums))).collect();
    let titles = sums.iter().flat_map(|(metric, _)| [metric.map_or("executed".into(), Metric::title), "self".into()]);
    let values = shown.iter().map(|row| {
        let show = |metric: Option<&Metric<'_>>, value| metric.map_or_else(|| grouped(value), |it| it.show(value));
        let pairs = sums.iter().map(|(metric, sums)| (*metric, sums.at(row.node)));
        pairs.flat_map(|(metric, sum)| [sum.inclusive, sum.own].map(|value| show(metric, value))).collect()
    });
    Listing { table: table.with_numbers(2, titles.collect(), values), total: tree.size }
}

impl Report<'_> {
    /// What the tree is ranked by.
    pub(super) fn context_weight(&self) -> Weight<'_> {
        let is_by_calls = !self.has(Need::Flow) || self.options.sort.as_deref() == Some(Weight::Calls.unit());
        let counted = if is_by_calls { Weight::Calls } else { Weight::Instructions };
        self.ranking().map_or(counted, |metric| Weight::Metric(metric.about.name))
    }
}

/// One weight of every context.
struct Sums {
    own: Vec<u64>,
    inclusive: Vec<u64>,
}

#[derive(Serialize)]
struct Sum {
    #[serde(rename = "self")]
    own: u64,
    inclusive: u64,
}

impl Sums {
    fn new(report: &Report<'_>, tree: &WeighedTree<'_>, weight: Weight<'_>) -> Self {
        let own = tree.joined.weights(|position| report.objects[position].object.context_weights(weight));
        Self { inclusive: tree.joined.with_callees(own.clone()), own }
    }

    /// The instructions, where they are exact.
    fn executed(report: &Report<'_>, tree: &WeighedTree<'_>) -> Option<Self> {
        let is_exact = report.objects.iter().all(|view| view.object.has(Need::ContextPaths));
        is_exact.then(|| Self::new(report, tree, Weight::Instructions))
    }

    fn at(&self, node: NodeId) -> Sum {
        Sum { own: self.own[node], inclusive: self.inclusive[node] }
    }
}

/// Draws the lines of the tree, for rows that come depth first.
#[derive(Default)]
struct Guides {
    /// For each level down to the previous row, whether more siblings are to come.
    open: Vec<bool>,
}

impl Guides {
    fn before(&mut self, row: Row) -> String {
        self.open.truncate(row.depth);
        let above = self.open.iter().take(DEEPEST_INDENT).skip(1);
        let mut text: String = above.map(|&open| if open { "│ " } else { "  " }).collect();
        self.open.push(!row.is_last);
        match row.depth {
            0 => {}
            1..=DEEPEST_INDENT => text += if row.is_last { "└ " } else { "├ " },
            depth => text += &format!("[depth {depth}] "),
        }
        text
    }
}

#[derive(Serialize)]
struct ContextRow<'a> {
    id: usize,
    parent: Option<usize>,
    depth: usize,
    function: Cow<'a, str>,
    symbol: Option<&'a str>,
    object: &'a str,
    address: Option<Address>,
    site: Option<Address>,
    tail_call: bool,
    calls: u64,
    recursive_calls: u64,
    executed: Option<Sum>,
    metrics: BTreeMap<&'a str, Sum>,
    #[serde(flatten)]
    source: Option<SourceLine<'a>>,
}

#[derive(Serialize)]
struct RecursionRow {
    from: usize,
    to: usize,
    site: Option<Address>,
    count: u64,
}

/// A flat list, since parsers give up on deep nesting.
pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    let tree = WeighedTree::new(report);
    let rows = outline(&tree, limit, Chains::Whole);
    let names = report.metrics.iter().map(|metric| metric.about.name);
    let metrics: Vec<_> = names.map(|name| (name, Sums::new(report, &tree, Weight::Metric(name)))).collect();
    let executed = Sums::executed(report, &tree);
    let contexts = rows.iter().map(|row| {
        let node = tree.joined.nodes[row.node];
        let [owner, caller] = owners(report, &tree, *row);
        let routine =
            if let Frame::Routine(index) = node.frame { Some(&owner.object.map.routines[index]) } else { None };
        ContextRow {
            id: row.node,
            parent: node.parent.filter(|&parent| parent != ContextTree::START),
            depth: row.depth,
            function: frame_name(report, owner, node.frame),
            symbol: routine.and_then(|routine| routine.name.as_deref()),
            object: &owner.name,
            address: routine.map(|routine| Address(routine.address)),
            site: node.site.map(Address),
            tail_call: is_tail_call(report, &tree, row.node),
            calls: node.calls,
            recursive_calls: node.recursive_calls,
            executed: executed.as_ref().map(|sums| sums.at(row.node)),
            metrics: metrics.iter().map(|(name, sums)| (*name, sums.at(row.node))).collect(),
            source: node.site.and_then(|site| caller.original.lines.at(site)),
        }
    });
    document.array("contexts", contexts)?;

    let shown: FxHashSet<_> = rows.iter().map(|row| row.node).collect();
    let from_shown = tree.joined.recursions.iter().filter(|(call, _)| shown.contains(&call.from));
    let mut recursions: Vec<_> = from_shown.map(|&(call, count)| (call.from, call.site, call.to, count)).collect();
    recursions.sort_unstable();
    let row =
        |(from, site, to, count): (_, Option<u64>, _, _)| RecursionRow { from, to, site: site.map(Address), count };
    document.array("recursions", recursions.into_iter().map(row))
}
