//! The instruction cache view.

use std::io;

use serde::Serialize;

use super::{Function, Report};
use crate::icache::{self, Cache};
use crate::model::sum;
use crate::render::json::{Document, FunctionKeys};
use crate::render::text::{Column, Page, Table, bar, counted, grouped, percent};

const FUNCTION_ROWS: usize = 10;
/// Unless caches are named, the routines are shown for the one that most processors have.
const COMMON_SHAPE: [u64; 3] = [32 << 10, 8, 64];

/// Each object is taken to have the caches to itself.
struct Forecast<'r, 'a> {
    fetches: u64,
    caches: Vec<(Cache, u64)>,
    /// The cache that `functions` is about.
    chosen: usize,
    /// The selected routines, with the most misses first.
    functions: Vec<(&'r Function<'a>, u64)>,
}

impl<'r, 'a> Forecast<'r, 'a> {
    fn new(report: &'r Report<'a>) -> Self {
        let named = &report.options.caches;
        let caches = if named.is_empty() { Cache::usual() } else { named.clone() };
        let chosen = caches.iter().position(|cache| !named.is_empty() || cache.shape() == COMMON_SHAPE).unwrap_or(0);
        let predictions: Vec<_> =
            report.objects.iter().map(|owner| icache::predict(&owner.original, &caches)).collect();
        let mut functions = Vec::new();
        for (owner, prediction) in report.objects.iter().zip(&predictions) {
            let misses = prediction.misses[chosen].iter();
            functions.extend(
                misses.filter_map(|&(index, misses)| Some((report.function(owner, index)?, misses.round() as u64))),
            );
        }
        functions.retain(|&(function, misses)| function.is_selected && misses > 0);
        functions
            .sort_by_key(|&(function, misses)| (std::cmp::Reverse(misses), function.owner.position, function.index));
        let fetches = sum(predictions.iter().map(|prediction| prediction.fetches));
        let total =
            |cache: usize| predictions.iter().flat_map(|all| &all.misses[cache]).map(|routine| routine.1).sum::<f64>();
        let caches =
            caches.into_iter().enumerate().map(|(index, cache)| (cache, fetches.min(total(index).round() as u64)));
        Self { fetches, caches: caches.collect(), chosen, functions }
    }

    fn hit_rate(&self, misses: u64) -> f64 {
        1.0 - misses as f64 / self.fetches.max(1) as f64
    }
}

pub(super) fn text(report: &Report<'_>, page: &mut Page<'_>) -> io::Result<()> {
    let forecast = Forecast::new(report);
    page.heading("Instruction caches", &format!(", predicted for {}", counted(forecast.fetches, "instruction")))?;
    let columns = ["bytes", "ways", "line", "hit rate", "≈misses"].map(Column::Number);
    let rows = forecast.caches.iter().map(|&(cache, misses)| {
        let [size, ways, line] = cache.shape().map(grouped);
        [size, ways, line, format!("{:.2}%", 100.0 * forecast.hit_rate(misses)), grouped(misses)]
    });
    page.table(&Table::new(columns, rows))?;
    page.line("")?;

    let (cache, total) = forecast.caches[forecast.chosen];
    let limit = report.options.limit(FUNCTION_ROWS);
    page.heading("The routines that miss most", &format!(", with --cache {cache}"))?;
    let columns = [
        Column::Number("share"),
        Column::Bar,
        Column::Number("≈misses"),
        Column::Number("per 1,000"),
        Column::Name("function"),
        Column::Name("hint"),
    ];
    let rows = forecast.functions.iter().take(limit).map(|&(function, misses)| {
        let rate = format!("{:.1}", 1000.0 * misses as f64 / function.instructions.max(1) as f64);
        let label = report.label(function.owner, &function.name);
        [percent(misses, total), bar(misses, total), grouped(misses), rate, label, function.hint().unwrap_or_default()]
    });
    page.table(&Table::new(columns, rows))?;
    page.more(forecast.functions.len().saturating_sub(limit))?;
    if report.objects.iter().any(|owner| !owner.object.map.contexts) {
        page.note("Without --mode context the targets of indirect calls are guessed, so the rates are rougher.")?;
    }
    Ok(())
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct CacheRow {
        #[serde(flatten)]
        cache: Cache,
        hit_rate: f64,
        misses: u64,
    }
    #[derive(Serialize)]
    struct FunctionRow<'a> {
        #[serde(flatten)]
        function: FunctionKeys<'a>,
        misses: u64,
    }
    let forecast = Forecast::new(report);
    document.field("executed", forecast.fetches)?;
    document.array(
        "caches",
        forecast.caches.iter().map(|&(cache, misses)| CacheRow { cache, hit_rate: forecast.hit_rate(misses), misses }),
    )?;
    document.field("functions_cache", forecast.caches[forecast.chosen].0)?;
    document.array(
        "functions",
        forecast
            .functions
            .iter()
            .take(limit)
            .map(|&(function, misses)| FunctionRow { function: function.keys(), misses }),
    )
}
