//! Views of a profile, as tables for people and as JSON for programs.

mod blocks;
mod context;

mod edges;
mod functions;
mod instrumented;
pub mod json;
mod outline;
mod paths;
mod summary;
#[cfg(test)]
mod tests;
pub mod text;

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

pub use instrumented::{Amount, Instrumented, Reason};
use regex::Regex;
use serde::Serialize;

use crate::map::{ProgramMap, Routine};
use crate::model::{Flow, Need, Object, Profile, RoutinePaths, add, sum};
use crate::source::{SourceLine, SourceLines};
use crate::{Result, name_matches};
use json::{Address, Document};
use text::{Page, Table, Terminal, grouped};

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
    /// The basic blocks that ran.
    Blocks,
    /// The control-flow edges that were taken.
    Edges,
    /// The calling context tree.
    Context,
}

impl View {
    /// Fails if the profiles of `binary`, which has this map, will not give this view.
    pub fn check(self, binary: &Path, map: &ProgramMap) -> Result<()> {
        self.need().map_or(Ok(()), |need| need.check(binary, map))
    }

    fn need(self) -> Option<Need> {
        match self {
            Self::Summary | Self::Functions => None,
            Self::Paths | Self::Blocks | Self::Edges => Some(Need::Paths),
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
    /// At most this many rows in each table; zero for all.
    pub top: Option<usize>,
    /// JSON rather than text.
    pub json: bool,
    /// The terminal that text goes to, if it goes to one.
    pub terminal: Option<Terminal>,
}

/// Writes one view of `profile`. If the profile cannot give that view, nothing is written.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> Result<()> {
    options.view.need().map_or(Ok(()), |need| profile.require(need))?;
    let objects: Vec<_> = (0..profile.objects.len()).map(|position| ObjectView::new(profile, position)).collect();
    let report = Report::new(&objects, options);
    if options.json {
        let mut document = Document::start(out)?;
        report.json(&mut document)?;
        document.array("warnings", &profile.warnings)?;
        document.finish()?;
    } else {
        report.text(out)?;
    }
    Ok(())
}

/// What all views start from.
struct Report<'a> {
    options: &'a Options,
    objects: &'a [ObjectView<'a>],
    /// The routines that ran, by object and address.
    functions: Vec<Function<'a>>,
    /// Instructions executed in all of them.
    instructions: u64,
    /// Calls to all of them.
    calls: u64,
}

struct ObjectView<'a> {
    object: &'a Object,
    /// Its place in the profile.
    position: usize,
    /// The file's name, or its path where two have the same name.
    name: String,
    lines: SourceLines<'a>,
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
    calls: u64,
    instructions: u64,
    /// It matches [`Options::function`].
    is_selected: bool,
}

/// The keys by which JSON rows name a routine.
#[derive(Serialize)]
struct FunctionKeys<'a> {
    function: &'a str,
    symbol: Option<&'a str>,
    object: &'a str,
    address: Address,
}

impl<'a> Report<'a> {
    fn new(objects: &'a [ObjectView<'a>], options: &'a Options) -> Self {
        let mut report = Self { options, objects, functions: Vec::new(), instructions: 0, calls: 0 };
        for mut function in objects.iter().flat_map(ObjectView::functions) {
            add(&mut report.instructions, function.instructions);
            add(&mut report.calls, function.calls);
            function.is_selected = report.selects(function.routine);
            report.functions.push(function);
        }
        report
    }

    fn json(&self, document: &mut Document<'_>) -> io::Result<()> {
        let limit = self.limit(usize::MAX);
        match self.options.view {
            View::Summary => summary::json(self, document),
            View::Paths => paths::json(&paths::hottest(self), limit, document),
            View::Functions => functions::json(self, limit, document),
            View::Blocks => blocks::json(self, limit, document),
            View::Edges => edges::json(self, limit, document),
            View::Context => context::json(self, limit, document),
        }
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        let limit = self.limit(if self.options.terminal.is_some() { TERMINAL_ROWS } else { usize::MAX });
        let Listing { table, total } = match self.options.view {
            View::Summary => return summary::text(self, out),
            View::Paths => paths::listing(self, &paths::hottest(self), limit),
            View::Functions => functions::listing(self, limit),
            View::Blocks => blocks::listing(self, limit),
            View::Edges => edges::listing(self, limit),
            View::Context => context::listing(self, limit, outline::Chains::Whole),
        };
        let mut page = Page::new(out, self.options.terminal);
        page.table(&table)?;
        if total == 0 {
            page.note(self.why_empty())?;
        } else if limit < total {
            page.note(&format!("… and {} more (--top 0 shows all)", grouped((total - limit) as u64)))?;
        }
        self.instrumented().caveat().map_or(Ok(()), |caveat| page.note(&caveat))
    }

    fn selected(&self) -> impl Iterator<Item = &Function<'a>> {
        self.functions.iter().filter(|function| function.is_selected)
    }

    /// The routine with this index in `owner`, if it ran.
    fn function(&self, owner: &ObjectView<'_>, index: usize) -> Option<&Function<'a>> {
        let place = |function: &Function<'_>| (function.owner.position, function.index);
        self.functions.binary_search_by_key(&(owner.position, index), place).ok().map(|found| &self.functions[found])
    }

    fn selects(&self, routine: &Routine) -> bool {
        let pattern = self.options.function.as_ref();
        pattern.is_none_or(|pattern| name_matches(pattern, routine.name.as_deref(), routine.address))
    }

    fn limit(&self, default: usize) -> usize {
        self.options.top.map_or(default, |top| if top == 0 { usize::MAX } else { top })
    }

    fn has(&self, need: Need) -> bool {
        self.objects.iter().any(|view| view.object.has(need))
    }

    fn instrumented(&self) -> Instrumented<'a> {
        Instrumented::of(self.objects.iter().flat_map(|view| &view.object.map.routines))
    }

    fn processes(&self) -> u64 {
        sum(self.objects.iter().map(|view| view.object.processes))
    }

    fn why_empty(&self) -> &'static str {
        match self.options.function {
            Some(_) => "Nothing was counted in a routine that matches --function.",
            None => "Nothing was counted.",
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
    fn new(profile: &'a Profile, position: usize) -> Self {
        let object = &profile.objects[position];
        let namesakes = profile.objects.iter().filter(|other| other.name() == object.name()).count();
        let name = if namesakes == 1 { object.name() } else { object.path.display().to_string() };
        Self { object, position, name, lines: SourceLines::new(object.image()) }
    }

    fn functions(&'a self) -> impl Iterator<Item = Function<'a>> {
        let map = &self.object.map;
        let context_calls = self.object.contexts.calls_by_routine(map);
        map.routines.iter().zip(context_calls).enumerate().filter_map(move |(index, (routine, context_calls))| {
            let paths = self.object.paths(index);
            if paths.is_none() && context_calls == 0 {
                return None;
            }
            let flow = paths.as_ref().map(RoutinePaths::flow).unwrap_or_default();
            // Contexts are counted on entry, so they also have the call in which a process was killed.
            let calls = if map.contexts { context_calls } else { flow.entries };
            let (name, instructions) = (routine.display_name(), flow.executed(routine));
            Some(Function { owner: self, index, routine, name, paths, flow, calls, instructions, is_selected: true })
        })
    }

    /// `file:line`, or nothing.
    fn source(&self, address: u64) -> String {
        self.lines.at(address).map(SourceLine::brief).unwrap_or_default()
    }
}

impl Function<'_> {
    fn keys(&self) -> FunctionKeys<'_> {
        FunctionKeys {
            function: &self.name,
            symbol: self.routine.name.as_deref(),
            object: &self.owner.name,
            address: Address(self.routine.address),
        }
    }

    /// An estimate for some of its calls. Instructions are not counted by context, so all calls are taken as alike.
    fn instructions_in(&self, calls: u64) -> u64 {
        (u128::from(self.instructions) * u128::from(calls) / u128::from(self.calls.max(1))) as u64
    }

    fn block_address(&self, block: u32) -> u64 {
        self.routine.blocks[block as usize].address
    }
}
