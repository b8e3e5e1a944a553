//! The summary view: what ran, and where the work is, on one screen.

use std::io::{self, Write};

use serde::Serialize;

use super::outline::Chains;
use super::paths::HotPath;
use super::{Report, context, files, functions, hot_paths, lines, metrics, paths, samples};
use crate::model::{Frame, Need, Weight, sum};
use crate::render::json::Document;
use crate::render::text::{Page, Terminal, counted, grouped, percent};

const HEADLINE_NAMES: usize = 3;
const OBJECT_ROWS: usize = 6;
const PATH_ROWS: usize = 8;
const DECISION_ROWS: usize = 6;
const FUNCTION_ROWS: usize = 8;
const CONTEXT_ROWS: usize = 14;
/// A summary is for reading even when it goes to a file.
const PLAIN_PAGE: Terminal = Terminal { width: 120, color: false };

#[derive(Serialize)]
struct Totals {
    processes: u64,
    executed: Option<u64>,
    linkage: Option<u64>,
    calls: u64,
    functions: u64,
    paths: Option<u64>,
    contexts: Option<u64>,
}

impl Totals {
    /// Of the whole profile, whatever routines were asked for.
    fn new(report: &Report<'_>, selected_paths: &[HotPath<'_, '_>]) -> Self {
        let others = report.functions.iter().filter(|function| !function.is_selected);
        let other_paths = others.filter_map(|function| Some(function.paths.as_ref()?.runs().len()));
        let nodes = report.objects.iter().flat_map(|view| view.object.contexts.nodes());
        let contexts = nodes.filter(|node| matches!(node.frame, Frame::Routine(_))).count();
        Self {
            processes: report.profile.processes(),
            executed: report.has(Need::Flow).then_some(report.instructions),
            linkage: report.has(Need::Flow).then(|| executed_in_linkage(report)),
            calls: report.calls,
            functions: report.functions.len() as u64,
            paths: report.has(Need::Paths).then(|| (selected_paths.len() + other_paths.sum::<usize>()) as u64),
            contexts: report.has(Need::Contexts).then_some(contexts as u64),
        }
    }
}

fn executed_in_linkage(report: &Report<'_>) -> u64 {
    let by_object = report.functions.chunk_by(|a, b| a.owner.position == b.owner.position);
    sum(by_object.map(|functions| {
        functions[0].owner.original.executed_in_linkage(functions.iter().map(|it| (it.routine, &it.flow)))
    }))
}

pub(super) fn text(report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page::new(out, report.options.terminal.or(Some(PLAIN_PAGE)));
    let hot_paths = paths::hottest(report);
    headline(report, &Totals::new(report, &hot_paths), &mut page)?;
    page.line("")?;
    if report.selected().next().is_none() {
        return page.line(report.why_empty());
    }
    if report.objects.len() > 2 {
        page.heading("Objects", "")?;
        page.table(&files::objects_listing(report, report.options.limit(OBJECT_ROWS)).table)?;
        page.line("")?;
    }
    if let Some(samples) = report.ranking_samples() {
        if report.has(Need::Flow) && report.has_lines() {
            page.heading("Hot lines", &format!(", by {}", samples.event))?;
            page.table(&lines::listing(report, &lines::hottest(report), report.options.limit(FUNCTION_ROWS)).table)?;
            page.line("")?;
        }
        hot_functions(report, &format!("their own {}", samples.event), &mut page)?;
    }
    let limit = report.options.limit(PATH_ROWS);
    if report.has(Need::Paths) {
        hot_paths::text(report, &hot_paths, limit, &mut page)?;
    }
    if report.has(Need::Paths) && report.ranking().is_none() {
        let shown = &hot_paths[..limit.min(hot_paths.len())];
        let share = percent(sum(shown.iter().map(|path| path.run.executed())), report.instructions);
        let shown = grouped(shown.len() as u64);
        let all = grouped(hot_paths.len() as u64);
        page.heading("Hot paths", &format!(": {shown} of {all}, with {share} of the instructions"))?;
        page.table(&paths::listing(report, &hot_paths, limit).table)?;
        page.line("")?;
    }
    hot_paths.first().map_or(Ok(()), |hottest| hottest.spell_out(report, DECISION_ROWS, &mut page))?;
    let weight = report.context_weight();
    if report.ranking_samples().is_none() {
        let own = if weight == Weight::Calls { "" } else { "their own " };
        hot_functions(report, &format!("{own}{}", weight.unit()), &mut page)?;
    }
    if report.has(Need::Contexts) {
        let is_estimate = weight == Weight::Instructions && !report.has(Need::ContextPaths);
        let measure = if is_estimate { "instructions estimated from the calls" } else { weight.unit() };
        page.heading("Calling contexts", &format!(", by {measure}, callees included"))?;
        page.table(&context::listing(report, report.options.limit(CONTEXT_ROWS), Chains::Shortened).table)?;
        page.line("")?;
    }
    metrics::notes(report, &mut page)?;
    samples::notes(report, &mut page)?;
    let views = [
        (Need::Paths, "paths", " Paths need --mode paths."),
        (
            Need::Calls,
            if report.objects.len() > 1 { "functions|calls|objects|programs" } else { "functions|calls" },
            "",
        ),
        (Need::Flow, "lines|blocks|edges", ""),
        (Need::Contexts, "context", " Contexts need --mode context."),
        (Need::Coverage, "coverage", ""),
        (Need::Flow, "icache", ""),
        (Need::Trace, "trace", ""),
    ];
    let (offered, lacking): (Vec<_>, Vec<_>) = views.into_iter().partition(|view| report.has(view.0));
    let offered: Vec<_> = offered.into_iter().map(|view| view.1).collect();
    let advice: String = lacking.into_iter().map(|view| view.2).collect();
    page.note(&format!("More: --view {}, --function REGEX, --top N.{advice}", offered.join("|")))
}

fn hot_functions(report: &Report<'_>, weight: &str, page: &mut Page<'_>) -> io::Result<()> {
    page.heading("Hot functions", &format!(", by {weight}"))?;
    page.table(&functions::listing(report, report.options.limit(FUNCTION_ROWS), false).table)?;
    page.line("")
}

fn headline(report: &Report<'_>, totals: &Totals, page: &mut Page<'_>) -> io::Result<()> {
    let mut names: Vec<_> = report.objects.iter().map(|view| view.name.clone()).collect();
    // A test suite has dozens of programs, whose names would push the totals off the line.
    if names.len() > HEADLINE_NAMES + 1 {
        let others = names.split_off(HEADLINE_NAMES).len();
        names.push(format!("and {others} more"));
    }
    let executed = totals.executed.map(|executed| format!("{} and ", counted(executed, "instruction")));
    let calls = counted(totals.calls, "call");
    let processes = counted(totals.processes, "process");
    if names.is_empty() {
        names.push("No file".into());
    }
    page.heading(&names.join(", "), &format!(": {}{calls} in {processes}", executed.unwrap_or_default()))?;

    let code = report.instrumented();
    let mut ran = format!("{} of {} ran", grouped(totals.functions), counted(code.instrumented().routines, "routine"));
    ran.extend(totals.paths.map(|paths| format!(", along {}", counted(paths, "path"))));
    ran.extend(totals.contexts.map(|contexts| format!(", in {}", counted(contexts, "calling context"))));
    page.line(&(ran + "."))?;
    if let Some(linkage @ 1..) = totals.linkage {
        page.line(&format!("Their calls ran {} more in linkage tables.", counted(linkage, "instruction")))?;
    }
    page.line(&code.caveat())?;
    files::unseen_notes(report.profile).iter().try_for_each(|note| page.note(note))
}

pub(super) fn json(report: &Report<'_>, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct ObjectRow<'a> {
        object: &'a str,
        path: String,
        processes: u64,
    }
    let hot_paths = paths::hottest(report);
    let objects = report.objects.iter().map(|view| ObjectRow {
        object: &view.name,
        path: view.object.path.display().to_string(),
        processes: view.object.processes,
    });
    document.array("objects", objects)?;
    document.field("totals", Totals::new(report, &hot_paths))?;
    if report.has(Need::Paths) {
        paths::json(&hot_paths, report.options.limit(PATH_ROWS), document)?;
    }
    if report.has(Need::Paths) && !report.metrics.is_empty() {
        hot_paths::json(report, &hot_paths, document)?;
    }
    functions::json(report, report.options.limit(FUNCTION_ROWS), document)?;
    if report.has(Need::Contexts) {
        context::json(report, report.options.limit(CONTEXT_ROWS), document)?;
    }
    Ok(())
}
