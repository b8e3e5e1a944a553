//! The few paths that account for most of a metric, as Ammons, Ball and Larus presented them.

use std::cmp::Reverse;
use std::io;

use serde::Serialize;

use super::metrics::Metric;
use super::paths::HotPath;
use super::{Function, Report};
use crate::model::{add, sum};
use crate::render::json::{Document, FunctionKeys};
use crate::render::text::{Column, Page, Table, counted, grouped, percent};

/// "Most" is this many hundredths.
const MOST_PERCENT: u128 = 80;
/// A path is dense if its rate is this many times that of the whole program.
const DENSE: f64 = 2.0;
const MOST_ROUTINES: usize = 5;

struct HotSet<'p, 'r, 'a> {
    metric: &'r Metric<'r>,
    /// With their values, greatest first.
    paths: Vec<(&'p HotPath<'r, 'a>, u64)>,
    /// What shares are of. Where noise makes paths negative, the others add up to more than the program.
    whole: u64,
    /// Of the whole program, for each instruction.
    average: f64,
}

impl<'p, 'r, 'a> HotSet<'p, 'r, 'a> {
    fn new(report: &Report<'_>, metric: &'r Metric<'r>, all: &'p [HotPath<'r, 'a>]) -> Self {
        let valued = all.iter().filter_map(|path| Some((path, metric.value(path.function.owner, &path.run.costs)?)));
        let mut paths: Vec<_> = valued.collect();
        paths.sort_by_key(|&(_, value)| Reverse(value));
        let selected = sum(paths.iter().map(|path| path.1));
        let enough = u128::from(selected) * MOST_PERCENT;
        let mut so_far = 0;
        paths.retain(|&(_, value)| {
            let is_needed = u128::from(so_far) * 100 < enough;
            add(&mut so_far, value);
            is_needed
        });
        Self {
            metric,
            paths,
            whole: selected.max(metric.total),
            average: metric.total as f64 / report.instructions.max(1) as f64,
        }
    }

    fn total(&self) -> u64 {
        sum(self.paths.iter().map(|path| path.1))
    }

    fn is_dense(&self, path: &HotPath<'_, '_>, value: u64) -> bool {
        rate(path, value) >= DENSE * self.average
    }

    /// Each with the sum of its hot paths, greatest first.
    fn routines(&self) -> Vec<(&'r Function<'a>, u64)> {
        let mut paths: Vec<_> = self.paths.iter().map(|&(path, value)| (path.function, value)).collect();
        paths.sort_by_key(|(function, _)| (function.owner.position, function.index));
        let routines = paths.chunk_by(|a, b| std::ptr::eq(a.0, b.0));
        let mut routines: Vec<_> = routines.map(|paths| (paths[0].0, sum(paths.iter().map(|path| path.1)))).collect();
        routines.sort_by_key(|&(_, value)| Reverse(value));
        routines
    }
}

fn rate(path: &HotPath<'_, '_>, value: u64) -> f64 {
    value as f64 / path.run.executed().max(1) as f64
}

/// A section for each metric, with at most `limit` of its paths.
pub(super) fn text(report: &Report<'_>, all: &[HotPath<'_, '_>], limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    for metric in &report.metrics {
        let set = HotSet::new(report, metric, all);
        let title = format!("Hot paths by {}", metric.title());
        let hot = grouped(set.paths.len() as u64);
        let whole = grouped(all.len() as u64);
        let share = percent(set.total(), set.whole);
        let total = metric.show(metric.total);
        let average = metric.show_fraction(set.average);
        page.heading(
            &title,
            &format!(": {hot} of {whole}, with {share} of {total}; overall {average} an instruction"),
        )?;
        let columns = [
            Column::Number("share"),
            Column::Number("total"),
            Column::Number("count"),
            Column::Number("per instruction"),
            Column::Text("kind"),
            Column::Name("function"),
            Column::Text("path"),
            Column::Steps("route"),
        ];
        let rows = set.paths.iter().take(limit).map(|&(path, value)| {
            [
                percent(value, set.whole),
                metric.show(value),
                grouped(path.run.count),
                metric.show_fraction(rate(path, value)),
                if set.is_dense(path, value) { "dense" } else { "frequent" }.into(),
                report.label(path.function.owner, &path.function.name),
                path.run.id.to_string(),
                path.story().route(),
            ]
        });
        page.table(&Table::new(columns, rows))?;
        let routines = set.routines();
        let named = routines.iter().take(MOST_ROUTINES).map(|&(function, value)| {
            format!("{} ({})", report.label(function.owner, &function.name), percent(value, set.whole))
        });
        let named: Vec<_> = named.chain((routines.len() > MOST_ROUTINES).then(|| "…".into())).collect();
        if !named.is_empty() {
            page.line(&format!("  In {}: {}", counted(routines.len() as u64, "routine"), named.join(", ")))?;
        }
        page.line("")?;
    }
    Ok(())
}

pub(super) fn json(report: &Report<'_>, all: &[HotPath<'_, '_>], document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        metric: &'a str,
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        id: String,
        count: u64,
        total: u64,
        per_instruction: f64,
        dense: bool,
    }
    let sets: Vec<_> = report.metrics.iter().map(|metric| HotSet::new(report, metric, all)).collect();
    let rows = sets.iter().flat_map(|set| {
        set.paths.iter().map(|&(path, total)| Row {
            metric: set.metric.about.name,
            function: path.function.keys(),
            id: path.run.id.to_string(),
            count: path.run.count,
            total,
            per_instruction: rate(path, total),
            dense: set.is_dense(path, total),
        })
    });
    document.array("hot_paths", rows)
}
