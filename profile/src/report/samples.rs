//! Samples in reports: their columns, their JSON, and what a reader has to know about them.

use std::io;

use serde::Serialize;

use super::Report;
use crate::attribution::own_line;
use crate::model::{Elsewhere, Hits, Samples};
use crate::original::SourceLine;
use crate::render::json::Document;
use crate::render::text::{Page, counted, duration, grouped, percent};

/// What `--sort` calls them.
pub(super) const WEIGHT: &str = "samples";
/// A rate from fewer samples than this is mostly chance, and is not shown.
const FEWEST_FOR_RATE: u64 = 5;

impl Samples {
    pub(super) fn show(&self, hits: Hits) -> String {
        match hits.amount {
            0 => String::new(),
            amount if self.is_time => duration(amount as f64),
            amount => grouped(amount),
        }
    }

    /// For each of `count` things.
    pub(super) fn show_rate(&self, hits: Hits, count: Option<u64>) -> String {
        match rate(hits, count) {
            Some(rate) if hits.samples >= FEWEST_FOR_RATE => super::metrics::show_fraction(self.is_time, rate),
            _ => String::new(),
        }
    }
}

pub(super) fn rate(hits: Hits, count: Option<u64>) -> Option<f64> {
    count.filter(|&count| count > 0).map(|count| hits.amount as f64 / count as f64)
}

impl<'a> Report<'a> {
    /// The samples, if rows are ranked by them.
    pub(super) fn ranking_samples(&self) -> Option<&'a Samples> {
        self.profile.samples.as_ref().filter(|_| self.options.sort.as_deref().is_none_or(|name| name == WEIGHT))
    }

    /// The line that most often led to code without probes: the user's own, if that is inlined into one.
    pub(super) fn calling_line(&self, elsewhere: &Elsewhere) -> Option<SourceLine<'a>> {
        let (position, address) = elsewhere.caller?;
        let lines = &self.objects[position].original.lines;
        own_line(&lines.frames(address)).or_else(|| lines.at(address))
    }
}

pub(super) fn notes(report: &Report<'_>, page: &mut Page<'_>) -> io::Result<()> {
    let Some(Samples { event, total, in_probes, lost, .. }) = &report.profile.samples else { return Ok(()) };
    let mut note = format!("{event} is from {}", counted(total.samples, "sample"));
    if in_probes.samples > 0 {
        let share = percent(in_probes.samples, in_probes.samples.saturating_add(total.samples));
        note += &format!("; another {} ({share}) fell in probes, and are left out", grouped(in_probes.samples));
    }
    if *lost > 0 {
        note += &format!("; the kernel dropped {}", grouped(*lost));
    }
    page.note(&(note + "."))
}

/// Writes `sampling`, if there are samples.
pub(super) fn json(report: &Report<'_>, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Sampling<'a> {
        event: &'a str,
        unit: &'static str,
        #[serde(flatten)]
        total: Hits,
        in_probes: u64,
        lost: u64,
    }
    let Some(samples) = &report.profile.samples else { return Ok(()) };
    let unit = if samples.is_time { "ns" } else { "events" };
    let (total, in_probes, lost) = (samples.total, samples.in_probes.samples, samples.lost);
    document.field("sampling", Sampling { event: &samples.event, unit, total, in_probes, lost })
}
