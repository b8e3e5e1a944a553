//! The functions view.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::samples::rate;
use super::{Function, Listing, Report};
use crate::attribution::{Account, Inlined};
use crate::model::{Elsewhere, Hits, JoinedTree, Need, RoutineKey, Weight};
use crate::original::SourceLine;
use crate::render::json::{Address, Document};
use crate::render::text::{Column, Table, bar, grouped, percent};
use crate::{demangle, name_matches};

struct Row<'r, 'a> {
    subject: Subject<'r, 'a>,
    executed: Option<u64>,
    hits: Hits,
}

enum Subject<'r, 'a> {
    Routine(&'r Function<'a>),
    /// All copies of a function within other routines.
    Inlined(Account<'a>),
    /// Code that only samples know of.
    Elsewhere(&'a Elsewhere),
}

/// All rows, costliest first: by samples, a metric, instructions or calls, whichever was collected.
fn hottest<'r, 'a>(report: &'r Report<'a>) -> Vec<Row<'r, 'a>> {
    let samples = report.profile.samples.as_ref();
    let Inlined { functions, taken } =
        if report.options.inlined { report.attribution().inlined() } else { Inlined::default() };
    let mut rows = Vec::new();
    for function in report.selected() {
        let taken = taken.get(&function.key()).copied().unwrap_or_default();
        let executed =
            function.owner.object.has(Need::Flow).then(|| function.instructions.saturating_sub(taken.executed));
        let hits = samples.map(|samples| samples.of_routine(function.key()).without(taken.own)).unwrap_or_default();
        rows.push(Row { subject: Subject::Routine(function), executed, hits });
    }
    let (function, source) = (report.options.function.as_ref(), report.options.source.as_ref());
    for account in functions {
        let frame = account.costliest.frames[0];
        let file = frame.declaration.or(frame.line).map_or("", |line| line.file.name());
        if function.is_none_or(|it| name_matches(it, Some(frame.symbol), 0))
            && source.is_none_or(|it| it.is_match(file))
        {
            let (executed, hits) = (Some(account.cost.executed), account.cost.own);
            rows.push(Row { subject: Subject::Inlined(account), executed, hits });
        }
    }
    for elsewhere in samples.iter().flat_map(|samples| &samples.elsewhere) {
        if source.is_none() && function.is_none_or(|pattern| pattern.is_match(&elsewhere.function)) {
            rows.push(Row { subject: Subject::Elsewhere(elsewhere), executed: None, hits: elsewhere.hits });
        }
    }
    rows.sort_by_key(|row| Reverse((row.share(report).0, row.executed.filter(|_| samples.is_some()), row.calls())));
    rows
}

/// The instructions of each routine with those of its callees, if contexts tell.
fn inclusive(report: &Report<'_>) -> FxHashMap<RoutineKey, u64> {
    if !report.has(Need::Contexts) || !report.has(Need::Flow) {
        return FxHashMap::default();
    }
    let objects = &report.profile.objects;
    let tree = JoinedTree::of(objects);
    tree.inclusive_by_routine(tree.weights(|position| objects[position].context_weights(Weight::Instructions)))
}

impl<'r, 'a> Row<'r, 'a> {
    fn routine(&self) -> Option<&'r Function<'a>> {
        if let Subject::Routine(function) = self.subject { Some(function) } else { None }
    }

    /// The routine, if what was measured of that is this row's alone.
    fn measured(&self, report: &Report<'_>) -> Option<&'r Function<'a>> {
        self.routine().filter(|_| !report.options.inlined)
    }

    fn calls(&self) -> Option<u64> {
        self.routine().map(|function| function.calls)
    }

    /// Its weight, and that of all.
    fn share(&self, report: &Report<'_>) -> (u64, u64) {
        if let Some(samples) = report.ranking_samples() {
            return (self.hits.amount, samples.total.amount);
        }
        let counted = if report.has(Need::Flow) && report.options.sort.as_deref() != Some(Weight::Calls.unit()) {
            (self.executed.unwrap_or(0), report.instructions)
        } else {
            (self.calls().unwrap_or(0), report.calls)
        };
        self.measured(report).map_or(counted, |function| report.rank(function.owner, function.costs(), counted))
    }

    fn name(&self) -> Cow<'r, str> {
        match &self.subject {
            Subject::Routine(function) => Cow::Borrowed(&function.name),
            Subject::Inlined(account) => account.costliest.function_name().into(),
            Subject::Elsewhere(elsewhere) => Cow::Borrowed(&elsewhere.function),
        }
    }

    fn object(&self, report: &Report<'a>) -> &'a str {
        match &self.subject {
            Subject::Routine(function) => &function.owner.name,
            Subject::Inlined(account) => &report.objects[account.costliest.routine.0].name,
            Subject::Elsewhere(elsewhere) => &elsewhere.object,
        }
    }

    fn label(&self, report: &Report<'a>) -> String {
        let (object, name) = (self.object(report), self.name());
        let is_plain = object == name || matches!(report.objects, [only] if only.name == object);
        if is_plain { name.into() } else { format!("{object}`{name}") }
    }

    fn source(&self) -> Option<SourceLine<'a>> {
        match &self.subject {
            Subject::Routine(function) => function.owner.original.lines.at(function.routine.address),
            Subject::Inlined(account) => account.costliest.frames[0].declaration.or(account.costliest.line),
            Subject::Elsewhere(_) => None,
        }
    }

    /// The user's line for which it mostly ran, unless it is a routine with probes.
    fn called_at(&self, report: &Report<'a>) -> Option<SourceLine<'a>> {
        match &self.subject {
            Subject::Routine(_) => None,
            Subject::Inlined(account) => {
                let outer = &account.costliest.frames[1..];
                crate::attribution::own_line(outer).or(outer[0].line)
            }
            Subject::Elsewhere(elsewhere) => report.calling_line(elsewhere),
        }
    }

    /// The cells `source` and `hint`.
    fn remarks(&self, report: &Report<'a>) -> [String; 2] {
        let source = self.source().map(SourceLine::brief).unwrap_or_default();
        let at = |word| self.called_at(report).map(|line| format!("{word} {}", line.brief())).unwrap_or_default();
        match self.subject {
            Subject::Routine(function) => {
                [source, function.hint().or_else(|| function.also_called()).unwrap_or_default()]
            }
            Subject::Inlined(_) => [source, format!("inlined{}", at(" at"))],
            Subject::Elsewhere(_) => [at("from"), "not counted".into()],
        }
    }
}

impl Function<'_> {
    /// Its other names. The two symbols of a constructor read the same, and are no news.
    fn aliases(&self) -> Vec<Cow<'_, str>> {
        let mut names: Vec<_> = self.owner.original.symbols(self.routine).into_iter().map(demangle).collect();
        names.retain(|name| *name != self.name);
        names.sort_unstable();
        names.dedup();
        names
    }

    fn also_called(&self) -> Option<String> {
        match &self.aliases()[..] {
            [] => None,
            [only] => Some(format!("also {only}")),
            [first, others @ ..] => Some(format!("also {first} and {} more", grouped(others.len() as u64))),
        }
    }

    fn distinct_paths(&self) -> Option<u64> {
        self.owner.object.has(Need::Paths).then(|| self.paths.as_ref().map_or(0, |paths| paths.runs().len() as u64))
    }
}

/// The summary has its tree for what callees cost, and no room for the column `with_callees`.
pub(super) fn listing(report: &Report<'_>, limit: usize, with_callees: bool) -> Listing {
    let is_exact = report.objects.iter().all(|view| view.object.has(Need::ContextPaths));
    let columns = [
        Column::Number("share"),
        Column::Bar,
        Column::Number("instructions"),
        Column::Number(if is_exact { "inclusive" } else { "≈inclusive" }),
        Column::Number("calls"),
        Column::Number("paths"),
        Column::Name("function"),
        Column::Text("source"),
        Column::Name("hint"),
    ];
    let samples = report.profile.samples.as_ref();
    let inclusive = if with_callees { inclusive(report) } else { FxHashMap::default() };
    let all = hottest(report);
    let shown = &all[..limit.min(all.len())];
    let rows = shown.iter().map(|row| {
        let (part, whole) = row.share(report);
        let inclusive = row.routine().and_then(|function| inclusive.get(&function.key()).copied());
        let paths = row.routine().filter(|_| samples.is_none()).and_then(Function::distinct_paths);
        let [executed, inclusive, calls, paths] =
            [row.executed, inclusive, row.calls(), paths].map(|total| total.map(grouped).unwrap_or_default());
        let [source, hint] = row.remarks(report);
        let bar = if samples.is_some() { String::new() } else { bar(part, whole) };
        [percent(part, whole), bar, executed, inclusive, calls, paths, row.label(report), source, hint]
    });
    let titles = report.metric_titles();
    let unmeasured = vec![String::new(); titles.len()];
    let values = shown.iter().map(|row| match row.measured(report) {
        Some(function) => report.metric_cells(function.owner, function.costs()),
        None => unmeasured.clone(),
    });
    let mut table = Table::new(columns, rows).with_numbers(2, titles, values);
    if let Some(samples) = samples {
        let cells = shown.iter().map(|row| {
            let rates = [row.calls(), row.executed].map(|count| samples.show_rate(row.hits, count));
            [samples.show(row.hits)].into_iter().chain(rates).collect()
        });
        table = table.with_numbers(2, vec![samples.event.clone(), "a call".into(), "an instr.".into()], cells);
    }
    Listing { table, total: all.len() }
}

#[derive(Serialize)]
struct JsonRow<'a> {
    function: Cow<'a, str>,
    symbol: Option<&'a str>,
    object: &'a str,
    address: Option<Address>,
    aliases: Vec<Cow<'a, str>>,
    size: Option<u64>,
    calls: Option<u64>,
    executed: Option<u64>,
    inclusive: Option<u64>,
    paths: Option<u64>,
    hint: Option<String>,
    metrics: BTreeMap<&'a str, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined: Option<bool>,
    #[serde(flatten)]
    sampled: Option<SampleKeys>,
    #[serde(skip_serializing_if = "Option::is_none")]
    called_at: Option<SourceLine<'a>>,
    #[serde(flatten)]
    source: Option<SourceLine<'a>>,
}

#[derive(Serialize)]
struct SampleKeys {
    #[serde(flatten)]
    hits: Hits,
    per_call: Option<f64>,
    per_instruction: Option<f64>,
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    let inclusive = inclusive(report);
    let all = hottest(report);
    let rows = all.iter().take(limit).map(|row| {
        let (function, executed, hits) = (row.routine(), row.executed, row.hits);
        let inlined =
            if let Subject::Inlined(account) = &row.subject { Some(account.costliest.symbol()) } else { None };
        let sampled = SampleKeys { hits, per_call: rate(hits, row.calls()), per_instruction: rate(hits, executed) };
        JsonRow {
            function: row.name(),
            symbol: function.and_then(|it| it.routine.name.as_deref()).or(inlined),
            object: row.object(report),
            address: function.map(|it| Address(it.routine.address)),
            aliases: function.map(Function::aliases).unwrap_or_default(),
            size: function.map(|it| it.routine.size),
            calls: row.calls(),
            executed,
            inclusive: function.and_then(|it| inclusive.get(&it.key()).copied()),
            paths: function.and_then(Function::distinct_paths),
            hint: function.and_then(Function::hint),
            metrics: row.measured(report).map(|it| report.metric_values(it.owner, it.costs())).unwrap_or_default(),
            inlined: report.options.inlined.then_some(inlined.is_some()),
            sampled: report.profile.samples.is_some().then_some(sampled),
            called_at: row.called_at(report),
            source: row.source(),
        }
    });
    document.array("functions", rows)
}
