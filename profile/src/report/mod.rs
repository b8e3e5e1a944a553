//! Views of a profile, as tables for people and as JSON for programs.

mod blocks;
pub(crate) mod calls;
mod context;
mod coverage;
mod edges;
mod files;
mod functions;
mod hot_paths;
mod icache;
mod instrumented;
mod lines;
mod metrics;
mod outline;
mod paths;
mod samples;
pub(crate) mod story;
mod summary;
#[cfg(test)]
mod tests;
mod trace;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::io::{self, Write};
use std::path::Path;

pub use coverage::{Covered, covered_code};
pub use files::unseen_notes;
pub use instrumented::{Amount, Instrumented, Reason};
use regex::Regex;

use crate::attribution::Attribution;
use crate::icache::Cache;
use crate::load::Purpose;
use crate::map::{ProgramMap, Routine};
use crate::model::{Costs, Flow, Graph, Need, NodeId, Object, Profile, RoutineKey, RoutinePaths, Weight, add, sum};
use crate::original::{Original, SourceLine};
use crate::render::json::{Document, FunctionKeys};
use crate::render::text::{Page, Table, Terminal};
use crate::{Result, name_matches};
use metrics::Metric;

/// A terminal shows this many rows of a table, unless told otherwise.
const TERMINAL_ROWS: usize = 40;

/// What a report shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// Totals, and the top of the paths, the functions and the contexts.
    #[default]
    Summary,
    /// The paths that ran.
    Paths,
    /// The routines that ran.
    Functions,
    /// The source lines that ran.
    Lines,
    /// The rewritten files.
    Objects,
    /// The programs, each with its libraries.
    Programs,
    /// The basic blocks that ran.
    Blocks,
    /// The control-flow edges that were taken.
    Edges,
    /// The calling context tree.
    Context,
    /// Each call site and callee.
    Calls,
    /// The last paths of each thread.
    Trace,
    /// How much of the code ran.
    Coverage,
    /// The hit rates that instruction caches would have had.
    Icache,
}

impl View {
    fn need(self) -> Option<Need> {
        match self {
            Self::Summary => None,
            Self::Functions | Self::Calls | Self::Objects | Self::Programs => Some(Need::Calls),
            Self::Trace => Some(Need::Trace),
            Self::Paths => Some(Need::Paths),
            Self::Blocks | Self::Edges | Self::Icache | Self::Lines => Some(Need::Flow),
            Self::Coverage => Some(Need::Coverage),
            Self::Context => Some(Need::Contexts),
        }
    }
}

/// What to show, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The view.
    pub view: View,
    /// Only routines whose mangled or demangled name this matches.
    pub function: Option<Regex>,
    /// Only the code of the source files whose path this matches.
    pub source: Option<Regex>,
    /// At most this many rows in each table; zero for all.
    pub top: Option<usize>,
    /// What rows are ranked by: a metric, or `instructions`. By default the first metric.
    pub sort: Option<String>,
    /// [`View::Paths`] has a row for each context of a path.
    pub by_caller: bool,
    /// Inlined functions are rows of their own.
    pub inlined: bool,
    /// The caches of [`View::Icache`], if not the [usual](Cache::usual) ones.
    pub caches: Vec<Cache>,
    /// JSON rather than text.
    pub json: bool,
    /// The terminal that text goes to, if it goes to one.
    pub terminal: Option<Terminal>,
}

impl Options {
    /// Fails if the profiles of `binary`, which has this map, will not give this report.
    pub fn check(&self, binary: &Path, map: &ProgramMap) -> Result<()> {
        let counted = [Weight::Calls.unit(), Weight::Instructions.unit(), samples::WEIGHT];
        let is_known = |name: &&str| counted.contains(name) || map.metrics.iter().any(|metric| metric.name == *name);
        if let Some(name) = self.sort.as_deref().filter(|name| !is_known(name)) {
            return Err(crate::Error::NoMetric(name.into(), format!("it is not measured; add --metric {name}")));
        }
        self.need().map_or(Ok(()), |need| need.check(binary, map))
    }

    /// What the report needs of the profiles.
    pub fn purpose(&self) -> Purpose {
        match self.view {
            View::Coverage => Purpose::Flow,
            View::Trace => Purpose::Traces,
            View::Programs => Purpose::Programs,
            _ => Purpose::Counts,
        }
    }

    fn need(&self) -> Option<Need> {
        if self.by_caller {
            Some(Need::ContextPaths)
        } else if self.inlined {
            Some(Need::Flow)
        } else {
            self.view.need()
        }
    }

    /// Whether the file of `routine` matches, and any of its names.
    pub(crate) fn selects(&self, original: &Original<'_>, routine: &Routine) -> bool {
        if self.source.as_ref().is_some_and(|pattern| !original.is_defined_in(routine, pattern)) {
            return false;
        }
        let Some(pattern) = &self.function else { return true };
        let matches = |symbol| name_matches(pattern, symbol, routine.address);
        matches(routine.name.as_deref()) || original.symbols(routine).into_iter().map(Some).any(matches)
    }

    /// How many rows a table may have.
    pub(crate) fn limit(&self, default: usize) -> usize {
        self.top.map_or(default, |top| if top == 0 { usize::MAX } else { top })
    }
}

/// Writes one view of `profile`. If the profile cannot give that view, nothing is written.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> Result<()> {
    let has_only_blocks = profile.objects.iter().any(|object| object.only_blocks.is_some());
    if has_only_blocks && !matches!(options.view, View::Summary | View::Functions | View::Blocks) {
        return Err(crate::Error::OnlyBlocks);
    }
    options.need().map_or(Ok(()), |need| profile.require(need))?;
    match options.sort.as_deref().map(|name| profile.weight(name)) {
        Some(Weight::Metric(samples::WEIGHT)) if profile.samples.is_none() => {
            return Err(crate::Error::NoMetric(samples::WEIGHT.into(), "there are none; add --samples".into()));
        }
        Some(Weight::Metric(name)) if name != samples::WEIGHT => profile.require_metric(name)?,
        _ => {}
    }
    if profile.samples.is_some() {
        profile.require(Need::Calls)?;
    }
    if options.source.is_some() || options.view == View::Lines {
        profile.require_lines()?;
    }
    // Without counts of calls, the summary is another view.
    let is_of_what_ran = match options.view {
        View::Summary => profile.has(Need::Calls),
        view => matches!(view, View::Functions | View::Lines | View::Paths | View::Blocks | View::Edges),
    };
    let objects = ObjectView::all(profile, if is_of_what_ran { Original::of_what_ran } else { Original::new });
    let report = Report::new(profile, &objects, options);
    if options.json {
        let mut document = Document::start(out)?;
        report.json(&mut document)?;
        metrics::json(&report, &mut document)?;
        samples::json(&report, &mut document)?;
        document.field("code", report.instrumented())?;
        files::unseen_json(profile, &mut document)?;
        document.array("warnings", profile.warnings.iter().chain(&profile.source_warnings()))?;
        document.finish()?;
    } else {
        report.text(out)?;
    }
    Ok(())
}

/// What all views start from.
struct Report<'a> {
    profile: &'a Profile,
    options: &'a Options,
    objects: &'a [ObjectView<'a>],
    metrics: Vec<Metric<'a>>,
    /// The routines that ran, by object and address.
    functions: Vec<Function<'a>>,
    /// Instructions executed in all of them, or in the selected paths if only those were counted.
    instructions: u64,
    /// Calls to all of them.
    calls: u64,
    attribution: OnceCell<Attribution<'a, 'a>>,
}

struct ObjectView<'a> {
    object: &'a Object,
    /// Its place in the profile.
    position: usize,
    /// The file's name, or its path where two have the same name.
    name: String,
    original: Original<'a>,
    /// By routine.
    costs: Vec<Costs>,
    /// The profile that it is in.
    profile: &'a Profile,
    busiest_contexts: OnceCell<Vec<NodeId>>,
}

/// A routine that ran.
struct Function<'a> {
    owner: &'a ObjectView<'a>,
    /// Its place in the owner's map.
    index: usize,
    routine: &'a Routine,
    name: Cow<'a, str>,
    paths: Option<RoutinePaths<'a>>,
    flow: Flow,
    graph: OnceCell<Graph>,
    calls: u64,
    instructions: u64,
    /// It matches [`Options::function`] and [`Options::source`].
    is_selected: bool,
}

impl<'a> Report<'a> {
    fn new(profile: &'a Profile, objects: &'a [ObjectView<'a>], options: &'a Options) -> Self {
        let measured = profile.measurements().into_iter().filter(|metric| metric.has_values);
        let metrics = measured.map(|metric| Metric::new(metric, objects)).collect();
        let (functions, attribution) = Default::default();
        let mut report = Self { profile, options, objects, metrics, functions, instructions: 0, calls: 0, attribution };
        for mut function in objects.iter().flat_map(ObjectView::functions) {
            add(&mut report.instructions, function.instructions);
            add(&mut report.calls, function.calls);
            function.is_selected = report.options.selects(&function.owner.original, function.routine);
            report.functions.push(function);
        }
        report
    }

    fn json(&self, document: &mut Document<'_>) -> io::Result<()> {
        let limit = self.options.limit(usize::MAX);
        match self.view() {
            View::Summary => summary::json(self, document),
            View::Paths => paths::json(&paths::hottest(self), limit, document),
            View::Calls => calls::json(self, limit, document),
            View::Trace => trace::json(self, limit, document),
            View::Functions => functions::json(self, limit, document),
            View::Lines => lines::json(self, limit, document),
            View::Objects => files::objects_json(self, limit, document),
            View::Programs => files::programs_json(self, limit, document),
            View::Blocks => blocks::json(self, limit, document),
            View::Edges => edges::json(self, limit, document),
            View::Context => context::json(self, limit, document),
            View::Coverage => coverage::json(self, limit, document),
            View::Icache => icache::json(self, limit, document),
        }
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        let limit = self.options.limit(if self.options.terminal.is_some() { TERMINAL_ROWS } else { usize::MAX });
        let mut page = Page::new(out, self.options.terminal);
        match self.view() {
            View::Summary => return summary::text(self, out),
            View::Paths => paths::text(self, limit, &mut page),
            View::Functions => self.list(&functions::listing(self, limit, true), &mut page),
            View::Lines => lines::text(self, limit, &mut page),
            View::Objects => files::objects_text(self, limit, &mut page),
            View::Programs => self.list(&files::programs_listing(self, limit), &mut page),
            View::Blocks => self.list(&blocks::listing(self, limit), &mut page),
            View::Edges => self.list(&edges::listing(self, limit), &mut page),
            View::Context => self.list(&context::listing(self, limit, outline::Chains::Whole), &mut page),
            View::Calls => calls::text(self, limit, &mut page),
            View::Trace => trace::text(self, &mut page),
            View::Coverage => coverage::text(self, limit, &mut page),
            View::Icache => icache::text(self, &mut page),
        }?;
        if matches!(self.view(), View::Paths | View::Functions | View::Context | View::Calls) {
            metrics::notes(self, &mut page)?;
        }
        samples::notes(self, &mut page)?;
        if self.options.inlined && !self.has_lines() {
            page.note("Inlined functions need DWARF: compile with -g, or pass the debug file with --debug-info.")?;
        }
        page.note(&self.instrumented().caveat())?;
        unseen_notes(self.profile).iter().try_for_each(|note| page.note(note))
    }

    /// A profile that has only one thing to tell has that for its summary.
    fn view(&self) -> View {
        match self.options.view {
            View::Summary if self.has(Need::Calls) => View::Summary,
            View::Summary if self.has(Need::Paths) => View::Paths,
            View::Summary if self.has(Need::Coverage) => View::Coverage,
            View::Summary if self.has(Need::Trace) => View::Trace,
            view => view,
        }
    }

    fn list(&self, Listing { table, total }: &Listing, page: &mut Page<'_>) -> io::Result<()> {
        page.table(table)?;
        if *total == 0 { page.note(self.why_empty()) } else { page.more(total - table.row_count()) }
    }

    fn selected(&self) -> impl Iterator<Item = &Function<'a>> {
        self.functions.iter().filter(|function| function.is_selected)
    }

    /// The routine with this index in `owner`, if it ran.
    fn function(&self, owner: &ObjectView<'_>, index: usize) -> Option<&Function<'a>> {
        let place = |function: &Function<'_>| (function.owner.position, function.index);
        self.functions.binary_search_by_key(&(owner.position, index), place).ok().map(|found| &self.functions[found])
    }

    fn has(&self, need: Need) -> bool {
        self.objects.iter().any(|view| view.object.has(need))
    }

    fn has_lines(&self) -> bool {
        self.objects.iter().any(|view| view.original.lines.exist())
    }

    fn attribution(&self) -> &Attribution<'a, 'a> {
        self.attribution.get_or_init(|| Attribution::new(self.profile, self.objects.iter().map(|view| &view.original)))
    }

    fn instrumented(&self) -> Instrumented<'a> {
        Instrumented::of(self.objects.iter().flat_map(|view| &view.object.map.routines))
    }

    fn why_empty(&self) -> &'static str {
        match (&self.options.function, &self.options.source) {
            (Some(_), Some(_)) => "Nothing was counted in a routine that matches --function and --source.",
            (Some(_), None) => "Nothing was counted in a routine that matches --function.",
            (None, Some(_)) => "Nothing was counted in a routine of a file that matches --source.",
            (None, None) => "Nothing was counted.",
        }
    }

    /// A routine's name in a table, with its object's where there are several.
    fn label(&self, owner: &ObjectView<'_>, name: &str) -> String {
        if self.objects.len() == 1 { name.into() } else { format!("{}`{name}", owner.name) }
    }
}

/// The first rows of a view, and how many it has in all.
struct Listing {
    table: Table,
    total: usize,
}

impl<'a> ObjectView<'a> {
    fn all(profile: &'a Profile, original: fn(&'a Object) -> Original<'a>) -> Vec<Self> {
        let view = |(position, object)| Self::new(profile, position, original(object));
        profile.objects.iter().enumerate().map(view).collect()
    }

    fn new(profile: &'a Profile, position: usize, original: Original<'a>) -> Self {
        let object = original.object;
        Self {
            object,
            position,
            profile,
            name: profile.object_name(position),
            original,
            costs: object.routine_costs(),
            busiest_contexts: OnceCell::new(),
        }
    }

    fn functions(&'a self) -> impl Iterator<Item = Function<'a>> {
        let map = &self.object.map;
        let context_calls = self.object.contexts.calls_by_routine(map);
        map.routines.iter().zip(context_calls).enumerate().filter_map(move |(index, (routine, context_calls))| {
            let paths = self.object.paths(index);
            let flow = self
                .object
                .flow(index)
                .or_else(|| (context_calls > 0 || paths.is_some()).then(|| Flow::idle(routine)))?;
            // Contexts are counted on entry, so they also have the call in which a process was killed.
            let calls = if map.contexts { context_calls } else { flow.entries };
            let instructions = if self.object.has(Need::Flow) {
                flow.executed(routine)
            } else {
                sum(paths.iter().flat_map(RoutinePaths::runs).map(|run| run.executed()))
            };
            let name = routine.display_name();
            Some(Function {
                owner: self,
                index,
                routine,
                name,
                paths,
                flow,
                graph: OnceCell::new(),
                calls,
                instructions,
                is_selected: true,
            })
        })
    }

    fn busiest_contexts(&self) -> &[NodeId] {
        self.busiest_contexts.get_or_init(|| self.object.contexts.busiest(&self.object.map))
    }

    /// `file:line`, or nothing.
    fn source(&self, address: u64) -> String {
        self.original.lines.at(address).map(SourceLine::brief).unwrap_or_default()
    }
}

impl Function<'_> {
    fn keys(&self) -> FunctionKeys<'_> {
        FunctionKeys::new(&self.owner.name, self.routine, Cow::Borrowed(&self.name))
    }

    fn key(&self) -> RoutineKey {
        (self.owner.position, self.index)
    }

    fn costs(&self) -> &Costs {
        &self.owner.costs[self.index]
    }

    fn hint(&self) -> Option<String> {
        self.owner.original.hint(self.index)
    }

    fn block_address(&self, block: u32) -> u64 {
        self.routine.blocks[block as usize].address
    }
}
