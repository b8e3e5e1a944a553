//! Metrics in reports: their columns, their JSON, and what a reader has to know about them.

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use super::{ObjectView, Report};
use crate::model::{Costs, Measurement, sum};
use crate::render::json::Document;
use crate::render::text::{Page, duration, grouped};

/// A metric that has values.
pub(super) struct Metric<'a> {
    pub about: Measurement<'a>,
    /// Of all routines.
    pub total: u64,
}

impl<'a> Metric<'a> {
    pub fn new(about: Measurement<'a>, objects: &[ObjectView<'_>]) -> Self {
        let mut metric = Self { about, total: 0 };
        let of_object = |view: &ObjectView<'_>| sum(view.costs.iter().filter_map(|costs| metric.value(view, costs)));
        metric.total = sum(objects.iter().map(of_object));
        metric
    }

    /// `None` if `owner` did not measure it.
    pub fn value(&self, owner: &ObjectView<'_>, costs: &Costs) -> Option<u64> {
        owner.object.channel(self.about.name).map(|channel| costs.get(channel))
    }

    pub fn show(&self, value: u64) -> String {
        if self.about.is_time { duration(value as f64) } else { grouped(value) }
    }

    /// For an average.
    pub fn show_fraction(&self, value: f64) -> String {
        show_fraction(self.about.is_time, value)
    }

    pub fn title(&self) -> String {
        format!("{}{}", self.about.name, if self.about.is_multiplexed { " (multiplexed)" } else { "" })
    }
}

pub(super) fn show_fraction(is_time: bool, value: f64) -> String {
    match value {
        _ if is_time => duration(value),
        0.0 | 100.0.. => grouped(value as u64),
        0.001.. => format!("{value:.3}"),
        _ => format!("{value:.1e}"),
    }
}

impl<'a> Report<'a> {
    pub(super) fn metric_titles(&self) -> Vec<String> {
        self.metrics.iter().map(Metric::title).collect()
    }

    pub(super) fn metric_cells(&self, owner: &ObjectView<'_>, costs: &Costs) -> Vec<String> {
        let cell = |metric: &Metric<'_>| metric.value(owner, costs).map(|value| metric.show(value)).unwrap_or_default();
        self.metrics.iter().map(cell).collect()
    }

    pub(super) fn metric_values(&self, owner: &ObjectView<'_>, costs: &Costs) -> BTreeMap<&'a str, u64> {
        self.metrics.iter().filter_map(|metric| Some((metric.about.name, metric.value(owner, costs)?))).collect()
    }

    /// The metric that rows are ranked by, unless they are by what is counted.
    pub(super) fn ranking(&self) -> Option<&Metric<'a>> {
        let named = self.options.sort.as_deref().filter(|&name| name != super::samples::WEIGHT);
        self.metrics.iter().find(|metric| named.is_none_or(|name| name == metric.about.name))
    }

    /// What something that has these `costs` weighs in the ranking, and what all do. Without a metric, that is `counted`.
    pub(super) fn rank(&self, owner: &ObjectView<'_>, costs: &Costs, counted: (u64, u64)) -> (u64, u64) {
        self.ranking().map_or(counted, |metric| (metric.value(owner, costs).unwrap_or(0), metric.total))
    }
}

/// Says how exact the metrics are, and why any are missing.
pub(super) fn notes(report: &Report<'_>, page: &mut Page<'_>) -> io::Result<()> {
    for metric in report.profile.measurements() {
        let name = metric.name;
        match metric.trouble() {
            Some(cause) if metric.has_values => {
                page.note(&format!("Some threads are missing from {name}: {cause}."))?
            }
            Some(cause) => page.note(&format!("There is no column for {name}: {cause}."))?,
            None => {}
        }
        if metric.is_multiplexed {
            page.note(&format!("{name} did not always have a counter, so it missed events; measure fewer at once."))?;
        }
        if metric.has_laps {
            page.note(&format!(
                "{name} is measured for calls and long loops; within those, paths share it by length."
            ))?;
        }
        if metric.has_values {
            let [cost, resolution] =
                [metric.probe_cost, metric.resolution].map(|value| show_fraction(metric.is_time, value));
            page.note(&format!("{name}: {cost} is taken off for each probe; the resolution is {resolution} a probe."))?;
        }
    }
    let run = report.profile.run_facts();
    let Some(profiling) = run.profiling.map(|time| duration(time as f64)) else { return Ok(()) };
    let whole = run.time.map(|time| format!(", in a run of {}", duration(time as f64))).unwrap_or_default();
    page.note(&format!("Profiling took {profiling}{whole}. That is charged to nothing."))
}

/// Writes `run`, and `metrics` if any were asked for.
pub(super) fn json(report: &Report<'_>, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Run {
        time_ns: Option<u64>,
        peak_memory: Option<u64>,
        profiling_ns: Option<u64>,
    }
    #[derive(Serialize)]
    struct Row<'a> {
        name: &'a str,
        unit: &'static str,
        total: Option<u64>,
        missing: Option<String>,
        multiplexed: bool,
        probe_cost: Option<f64>,
        resolution: Option<f64>,
    }
    let run = report.profile.run_facts();
    document.field("run", Run { time_ns: run.time, peak_memory: run.peak_memory, profiling_ns: run.profiling })?;
    let rows = report.profile.measurements().into_iter().map(|metric| Row {
        name: metric.name,
        unit: if metric.is_time { "ns" } else { "events" },
        total: report.metrics.iter().find(|it| it.about.name == metric.name).map(|it| it.total),
        missing: metric.trouble(),
        multiplexed: metric.is_multiplexed,
        probe_cost: metric.has_values.then_some(metric.probe_cost),
        resolution: metric.has_values.then_some(metric.resolution),
    });
    if rows.len() == 0 { Ok(()) } else { document.array("metrics", rows) }
}
