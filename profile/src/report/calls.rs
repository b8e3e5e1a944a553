//! The calls view: each call site and callee, how often and for how long.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::{Listing, ObjectView, Options, Report};
use crate::model::Profile;
use crate::original::{CallRow, Callee, Original, call_table};
use crate::printable;
use crate::render::json::{Address, Document, SCHEMA};
use crate::render::text::{Column, Page, Table, bytes, duration, grouped};

#[derive(Clone, Copy, Serialize)]
struct Times {
    total: u64,
    /// `None` if no call has ended.
    min: Option<u64>,
    max: Option<u64>,
}

#[derive(Serialize)]
struct Row<'a> {
    caller: Cow<'a, str>,
    caller_object: Option<&'a str>,
    caller_address: Option<Address>,
    callee: Cow<'a, str>,
    callee_object: Option<&'a str>,
    callee_address: Option<Address>,
    site: Option<Address>,
    file: Option<&'a str>,
    line: Option<u32>,
    column: Option<u32>,
    count: u64,
    tail_call: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_ns: Option<Times>,
    metrics: BTreeMap<&'a str, u64>,
}

/// The calls from or to the selected routines.
struct Calls<'r, 'a> {
    report: &'r Report<'a>,
    originals: Vec<&'r Original<'a>>,
    table: Vec<CallRow>,
}

impl<'r, 'a> Calls<'r, 'a> {
    fn new(report: &'r Report<'a>) -> Self {
        let originals: Vec<_> = report.objects.iter().map(|view| &view.original).collect();
        let mut table = call_table(&originals, None);
        let selects = |(position, index): (usize, usize)| {
            report.options.selects(originals[position], &originals[position].object.map.routines[index])
        };
        table.retain(|row| {
            row.caller.is_some_and(|(routine, _)| selects(routine))
                || match &row.callee {
                    Callee::Routine(routine) => selects(*routine),
                    Callee::Outside(name) => {
                        report.options.source.is_none()
                            && report.options.function.as_ref().is_none_or(|it| it.is_match(name))
                    }
                }
        });
        Self { report, originals, table }
    }

    fn rows(&self, limit: usize) -> impl Iterator<Item = Row<'_>> {
        self.table.iter().take(limit).map(|call| {
            let objects = self.report.objects;
            let place = |(position, index): (usize, usize)| {
                (objects[position].name.as_str(), Address(objects[position].object.map.routines[index].address))
            };
            let (caller_object, caller_address) = call.caller.map(|(routine, _)| place(routine)).unzip();
            let callee = if let Callee::Routine(routine) = call.callee { Some(routine) } else { None };
            let (callee_object, callee_address) = callee.map(place).unzip();
            let source = call.caller.and_then(|((position, _), site)| self.originals[position].lines.column_at(site));
            let times = call.costs.map(|(_, costs)| {
                let (min, max) = costs.extremes().map(|[min, max]| (min, max)).unzip();
                Times { total: costs.total.get(0), min, max }
            });
            let metrics =
                call.costs.map(|(position, costs)| self.report.metric_values(&objects[position], &costs.total));
            Row {
                caller: call.caller_name(&self.originals),
                caller_object,
                caller_address,
                callee: call.callee_name(&self.originals),
                callee_object,
                callee_address,
                site: call.caller.map(|(_, site)| Address(site)),
                file: source.map(|(line, _)| line.file.name()),
                line: source.map(|(line, _)| line.line),
                column: source.and_then(|(_, column)| column),
                count: call.count,
                tail_call: call.is_tail_call,
                time_ns: times,
                metrics: metrics.unwrap_or_default(),
            }
        })
    }
}

pub(super) fn text(report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    let columns = [
        Column::Number("calls"),
        Column::Number("total"),
        Column::Number("least"),
        Column::Number("greatest"),
        Column::Name("caller"),
        Column::Text("at"),
        Column::Name("callee"),
    ];
    let calls = Calls::new(report);
    let rows: Vec<_> = calls.rows(limit).collect();
    let label = |object: Option<&str>, name: &str| match object.filter(|_| report.objects.len() > 1) {
        Some(object) => format!("{object}`{name}"),
        None => name.into(),
    };
    let cells = rows.iter().map(|row| {
        let times = row.time_ns.map_or([None; 3], |times| [Some(times.total), times.min, times.max]);
        let [total, least, greatest] = times.map(|time| time.map(|time| duration(time as f64)).unwrap_or_default());
        let name = row.file.map(|file| file.rsplit('/').next().unwrap_or(file).to_owned());
        let place: Vec<_> =
            name.into_iter().chain([row.line, row.column].into_iter().flatten().map(|it| it.to_string())).collect();
        let place = row.site.filter(|_| place.is_empty()).map_or(place.join(":"), |site| format!("{:#x}", site.0));
        let callee = label(row.callee_object, &row.callee) + if row.tail_call { " (by a tail call)" } else { "" };
        [grouped(row.count), total, least, greatest, label(row.caller_object, &row.caller), place, callee]
    });
    let events: Vec<_> = report.metrics.iter().filter(|metric| metric.about.name != "time").collect();
    let values = rows.iter().map(|row| {
        events
            .iter()
            .map(|metric| row.metrics.get(metric.about.name).map_or(String::new(), |&it| metric.show(it)))
            .collect()
    });
    let table =
        Table::new(columns, cells).with_numbers(4, events.iter().map(|metric| metric.title()).collect(), values);
    report.list(&Listing { table, total: calls.table.len() }, page)?;
    let run = report.profile.run_facts();
    if let (Some(time), Some(memory)) = (run.time, run.peak_memory) {
        page.line(&format!("The run took {}, and at most {} of memory.", duration(time as f64), bytes(memory)))?;
    }
    if report.objects.iter().any(|view| !view.object.map.contexts) {
        page.note("Without --mode context, calls and jumps through pointers are among those from [outside].")?;
    }
    if rows.iter().all(|row| row.time_ns.is_none()) {
        page.note("Times need --mode context --metric time.")
    } else {
        Ok(())
    }
}

pub(super) fn json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    document.array("calls", Calls::new(report).rows(limit))
}

/// Writes the whole table as XML.
pub(crate) fn xml(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let source = profile.objects.first().and_then(|object| object.kept_source().cloned());
    let options = Options { source, ..Options::default() };
    let objects = ObjectView::all(profile, crate::original::Original::new);
    let run = profile.run_facts();
    let report = Report::new(profile, &objects, &options);
    let number = |number: Option<u64>| number.map(|number| number.to_string());
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    let facts = [("time_ns", number(run.time)), ("peak_memory", number(run.peak_memory))];
    writeln!(out, r#"<calls schema="{}"{}>"#, SCHEMA, attributes(facts))?;
    for row in Calls::new(&report).rows(usize::MAX) {
        let fields = [
            ("caller", Some(row.caller.into())),
            ("caller_object", row.caller_object.map(String::from)),
            ("callee", Some(row.callee.into())),
            ("callee_object", row.callee_object.map(String::from)),
            ("site", row.site.map(|site| format!("{:#x}", site.0))),
            ("file", row.file.map(String::from)),
            ("line", number(row.line.map(u64::from))),
            ("column", number(row.column.map(u64::from))),
            ("count", number(Some(row.count))),
            ("tail_call", row.tail_call.then(|| "true".into())),
        ];
        write!(out, "  <call{}>", attributes(fields))?;
        if let Some(Times { total, min, max }) = row.time_ns {
            write!(
                out,
                "<time_ns{}/>",
                attributes([("total", Some(total)), ("min", min), ("max", max)].map(|(key, it)| (key, number(it))))
            )?;
        }
        for (name, total) in row.metrics {
            write!(out, "<metric{}/>", attributes([("name", Some(name.into())), ("total", number(Some(total)))]))?;
        }
        writeln!(out, "</call>")?;
    }
    writeln!(out, "</calls>")
}

fn attributes<const N: usize>(fields: [(&str, Option<String>); N]) -> String {
    let escaped = |text: &str| quick_xml::escape::escape(crate::names::fit_for_xml(&printable(text))).into_owned();
    fields.into_iter().filter_map(|(key, value)| Some(format!(r#" {key}="{}""#, escaped(&value?)))).collect()
}
