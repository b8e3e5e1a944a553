//! The options of a rewrite, which several commands share, and what they lead to.

use std::fs::{self, Metadata};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use eelrs_profile::load::map_file;
use eelrs_profile::map::ProgramMap;
use eelrs_profile::render::text::{counted, grouped, percent};
use eelrs_profile::report::Instrumented;
use eelrs_profile::{SYSTEM_DEBUG_DIRECTORY, Symbols, has_line_tables, separate_debug_file};
use eelrs_rewriter::analysis::DebugFile;
use eelrs_rewriter::driver::{self, Rewritten};
use eelrs_rewriter::profiler::{self, Detail, Metric, NOT_SELECTED, Trace};
use eelrs_rewriter::{Executable, Routine};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regex::Regex;

use super::debug_file::Successor;
use super::{afl, guide, selection};
use crate::cli::names::{Names, matches};
use crate::cli::output;

const TRACE_BUFFERS: RangeInclusive<u64> = 1 << 10..=1 << 28;
const DEFAULT_TRACE_BUFFER: u32 = 256 << 10;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Rewriting")]
pub struct RewriteOptions {
    /// What to count, as a comma list [default: paths,context]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Sum this for each path and context: time, or one of perf's events; up to four
    #[arg(long, value_name = "EVENT", value_delimiter = ',', conflicts_with = "select")]
    metric: Vec<Metric>,
    /// The size of each thread's trace buffer, as in 65536, 64K or 4M [default: 256K]
    #[arg(long, value_name = "SIZE", value_parser = parse_buffer_size)]
    trace_buffer: Option<u32>,
    /// What becomes of a full trace buffer [default: ring]
    #[arg(long, value_name = "SCHEME")]
    trace_scheme: Option<Scheme>,
    /// Instrument only the routines whose name matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    only: Vec<Regex>,
    /// Leave alone the routines whose name matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    skip: Vec<Regex>,
    /// Make the probes cheaper with what this earlier profile of edges or paths shows
    #[arg(long, value_name = "PROFILE")]
    guide: Option<PathBuf>,
    /// Count only the paths that this file lists: lines of FUNCTION ID, or `report --view paths --json`
    #[arg(long, value_name = "FILE", conflicts_with = "guide")]
    select: Option<PathBuf>,
    /// Let debuggers show variables and stop at every line, at some cost in speed
    #[arg(long, conflicts_with = "select")]
    debuggable: bool,
    /// Fail if a routine that was asked for has to be left alone
    #[arg(long)]
    strict: bool,
    /// Fill the replaced code with traps, to prove that it never runs
    #[arg(long)]
    trap_original: bool,
    /// Overwrite every register, flag and stack word that probes may use, to prove that none matters
    #[arg(long)]
    poison: bool,
    /// Decode the result again and check it against the input, before writing it
    #[arg(long)]
    verify: bool,
    /// Count atomically in counters that all threads share, for threads that have no control block
    #[arg(long)]
    shared_counters: bool,
    /// Print nothing but warnings and errors while rewriting
    #[arg(short, long)]
    quiet: bool,
    /// The patterns are for many files, so one that matches nothing is no news.
    #[arg(skip)]
    is_for_any_file: bool,
    /// Where to look first for a debug file. Commands that also report have an option of that name already.
    #[arg(skip)]
    pub(super) debug_paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// Each acyclic path through a routine, and so its blocks, edges and instructions
    Paths,
    /// The calling context tree
    Context,
    /// Paths in each calling context
    ContextPaths,
    /// The order of each thread's paths
    Trace,
    /// How often each edge and block runs
    Edges,
    /// Which blocks run
    Coverage,
    /// Edges for afl-fuzz, with a fork server and no profile
    Afl,
    /// Nothing: relocate the code and no more
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Scheme {
    /// The oldest paths are forgotten; the latest survive a crash or a kill
    Ring,
    /// The oldest paths go to the profile, which so has them all
    Stream,
}

/// Reads `65536`, `64K`, `4 MiB` and the like.
pub fn parse_size(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_uppercase();
    let power = ["", "K", "M", "G"].iter().position(|&it| it == unit.trim_end_matches('B').trim_end_matches('I'))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// Rounded up to a power of two.
fn parse_buffer_size(text: &str) -> Result<u32, &'static str> {
    let bytes = parse_size(text).filter(|bytes| TRACE_BUFFERS.contains(bytes));
    let bytes = bytes.ok_or("expected a size from 1K to 256M, as in 64K")?;
    Ok(bytes.next_power_of_two() as u32)
}

/// A rewritten program that is not yet on disk.
pub struct Program {
    pub rewritten: Rewritten,
    pub machine: &'static str,
    original: Metadata,
    original_debug_file: Option<Metadata>,
}

impl RewriteOptions {
    /// The defaults, with or without `--verify`.
    pub fn verifying(verify: bool) -> Self {
        Self { verify, ..Self::default() }
    }

    /// The same for one of many files, about which nothing is to be said.
    pub fn for_any_file(&self) -> Self {
        Self { quiet: true, is_for_any_file: true, ..self.clone() }
    }

    /// Options that have the same one give the same files.
    pub fn recipe(&self) -> String {
        format!("{:?}", self.for_any_file())
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet
    }

    /// The map of a file without routines, which still tells what is counted.
    pub fn empty_map(&self) -> Result<ProgramMap> {
        if self.has(Mode::Afl) {
            return Err(output::misuse("--mode afl writes no profile; use it with `eelrs rewrite`, and then afl-fuzz"));
        }
        Ok(ProgramMap { selective: self.select.is_some(), ..profiler::modes(&self.profiler_options()?) })
    }

    /// Whether the rewritten program writes a profile.
    pub fn counts_anything(&self) -> bool {
        self.mode.is_empty() || self.mode.iter().any(|&mode| mode != Mode::None)
    }

    /// Fails for options that do not go together.
    pub fn check(&self) -> Result<()> {
        self.profiler_options().map(drop)
    }

    /// The files that a rewrite reads besides its input.
    pub fn other_inputs(&self) -> Vec<&Path> {
        let debug_files = self.debug_paths.iter().filter(|path| path.is_file());
        self.guide.iter().chain(&self.select).chain(debug_files).map(PathBuf::as_path).collect()
    }

    /// Rewrites a file and says so. `prepare` runs once there is something to write.
    pub fn rewrite_to(&self, input: &Path, output: &Path, prepare: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.has(Mode::Afl) {
            let target = afl::rewrite(input, &self.only, &self.skip)?;
            let original = fs::metadata(input).with_context(|| input.display().to_string())?;
            prepare()?;
            output::replace(output, Some(&original), |out| Ok(out.write_all(&target.bytes)?))?;
            if !self.quiet {
                output::message(&format!("{}: {}", output.display(), target.summary));
            }
            return Ok(());
        }
        let successor = Successor::of(output).filter(|_| !self.debuggable);
        let program = self.rewrite_with(input, successor.as_ref())?;
        prepare()?;
        let debug_file = program.rewritten.debug_file.as_ref().zip(program.original_debug_file.as_ref());
        let debug_file = successor.as_ref().zip(debug_file);
        // Neither file takes its place unless both could be written.
        program.write_and(output, || match debug_file {
            Some((successor, (contents, predecessor))) => successor.write(contents, predecessor),
            None => Ok(()),
        })?;
        if let Some((successor, _)) = debug_file.filter(|_| !self.quiet) {
            output::message(&format!("{}: its debug file, for debuggers", successor.path.display()));
        }
        self.announce(output, &program, (!output::is_in_place(input, output)).then_some(input));
        Ok(())
    }

    /// Says in one line what was instrumented. `original` is where `inspect` can still find the input.
    pub fn announce(&self, name: &Path, program: &Program, original: Option<&Path>) {
        if !self.quiet {
            output::message(&format!("{}: {}", name.display(), program.summary(original)));
        }
    }

    /// All but what has to be read from files.
    fn profiler_options(&self) -> Result<profiler::Options> {
        let (context_paths, streams) = (self.has(Mode::ContextPaths), self.trace_scheme == Some(Scheme::Stream));
        let trace =
            self.has(Mode::Trace).then(|| Trace { bytes: self.trace_buffer.unwrap_or(DEFAULT_TRACE_BUFFER), streams });
        // A trace needs the numbers of paths anyway, and a whole one has their counts.
        let traces_flow = trace.is_some() && (streams || self.has(Mode::Edges) || self.has(Mode::Coverage));
        let (paths, contexts) =
            (self.has(Mode::Paths) || context_paths || traces_flow, self.has(Mode::Context) || context_paths);
        let mut metrics: Vec<Metric> = Vec::new();
        for metric in self.metric.iter() {
            if !metrics.contains(metric) {
                metrics.push(metric.clone());
            }
        }
        let is_for_profiler = self.guide.is_some() || self.strict || self.trap_original || self.poison || self.verify;
        let faults = [
            (
                self.has(Mode::Afl) && (self.mode.len() > 1 || self.debuggable || is_for_profiler),
                "--mode afl goes with no other mode, and of the options for rewriting only with --only, --skip and --quiet",
            ),
            (self.select.is_some() && !paths, "--select lists paths, so --mode has to include `paths`"),
            (
                self.select.is_some() && (context_paths || trace.is_some()),
                "--select goes with neither `context-paths` nor `trace`",
            ),
            (metrics.len() > Metric::MOST, "at most four metrics can be measured at once; drop one"),
            (
                !metrics.is_empty() && !paths && !contexts,
                "--metric needs `paths`, `context` or `context-paths` in --mode",
            ),
            (
                trace.is_none() && (self.trace_buffer.is_some() || self.trace_scheme.is_some()),
                "the --trace options need `trace` in --mode",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|fault| fault.0) {
            return Err(output::misuse(fault));
        }
        let flow = if context_paths {
            Some(Detail::PathsInContexts)
        } else if paths {
            Some(Detail::Paths)
        } else if self.has(Mode::Edges) {
            Some(Detail::Edges)
        } else {
            self.has(Mode::Coverage).then_some(Detail::Blocks)
        };
        let Self { trap_original, poison, shared_counters, .. } = *self;
        let (guide, select) = (None, None);
        let mut options =
            profiler::Options { flow, guide, select, contexts, trace, metrics, trap_original, poison, shared_counters };
        options.contexts |= options.suits_laps() && self.select.is_none();
        Ok(options)
    }

    pub fn rewrite(&self, input: &Path) -> Result<Program> {
        self.rewrite_with(input, None)
    }

    fn rewrite_with(&self, input: &Path, successor: Option<&Successor>) -> Result<Program> {
        let options = self.profiler_options()?;
        let name = || input.display().to_string();
        let (bytes, original) = (map_file(input).with_context(name)?, fs::metadata(input).with_context(name)?);
        let bar = if self.quiet { ProgressBar::hidden() } else { progress_bar() };
        // The system's debug files are large, and seldom wanted.
        let mut debug_paths = self.debug_paths.clone();
        debug_paths.extend(self.debuggable.then(|| SYSTEM_DEBUG_DIRECTORY.into()));
        let wants_debug_file = self.debuggable || successor.is_some();
        let debug_file = wants_debug_file.then(|| separate_debug_file(&bytes, input, &debug_paths)).flatten();
        let mut executable = Executable::parse(&bytes).with_context(name)?;
        if let Some((bytes, _)) = &debug_file {
            executable.set_debug_file(DebugFile { bytes, successor: successor.map(Successor::name) });
        }
        if self.debuggable {
            if !self.is_for_any_file && debug_file.is_none() && !has_line_tables(&bytes) {
                let advice = "build it with -g, or name its debug file with `eelrs rewrite --debug-info`";
                output::warning(&format!("{} has no DWARF, so a debugger will show no variables; {advice}", name()));
            }
            executable.make_debuggable();
        }
        let picks_by_name = self.select.is_some() || !self.only.is_empty() || !self.skip.is_empty();
        let symbols = if picks_by_name { Symbols::find(&bytes, input) } else { Symbols::default() };
        let select = |path| selection::read(path, input, &Names::of(&executable, &symbols));
        let options = profiler::Options {
            guide: self.guide.as_deref().map(|path| guide::read(path, &executable)).transpose()?,
            select: self.select.as_deref().map(select).transpose()?,
            ..options
        };
        bar.set_message("rewriting");
        let progress = |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        };
        let rewritten = driver::profile(&executable, &options, &|routine| self.wants(routine, &symbols), &progress);
        let mut rewritten = rewritten.with_context(name)?;
        if self.verify {
            bar.set_message("verifying");
            eelrs_rewriter::verify::check(&executable, rewritten.file.join()).with_context(name)?;
        }
        bar.finish_and_clear();
        if !self.is_for_any_file {
            self.warn_of_idle_patterns(&executable, &symbols);
        }
        if self.strict {
            require_all_instrumented(&rewritten.map).with_context(name)?;
        }
        let original_debug_file = debug_file.as_ref().map(|(_, path)| fs::metadata(path)).transpose()?;
        Ok(Program { rewritten, machine: executable.machine(), original, original_debug_file })
    }

    fn has(&self, mode: Mode) -> bool {
        let is_default = mode == Mode::Paths || mode == Mode::Context && self.select.is_none();
        if self.mode.is_empty() { is_default } else { self.mode.contains(&mode) }
    }

    fn wants(&self, routine: Routine<'_>, symbols: &Symbols) -> bool {
        let any = |patterns: &[Regex]| patterns.iter().any(|pattern| matches(pattern, routine, symbols));
        (self.only.is_empty() || any(&self.only)) && !any(&self.skip)
    }

    fn warn_of_idle_patterns(&self, executable: &Executable<'_>, symbols: &Symbols) {
        for (option, patterns) in [("--only", &self.only), ("--skip", &self.skip)] {
            for pattern in patterns
                .iter()
                .filter(|pattern| !executable.routines().any(|routine| matches(pattern, routine, symbols)))
            {
                output::warning(&format!("{option} '{pattern}' matches no routine; `eelrs inspect` lists their names"));
            }
        }
    }
}

impl Program {
    /// Writes it atomically, with the original's permissions.
    pub fn write(&self, path: &Path) -> Result<()> {
        self.write_and(path, || Ok(()))
    }

    /// The same, if the `last_step` succeeds, which comes once all is written.
    fn write_and(&self, path: &Path, last_step: impl FnOnce() -> Result<()>) -> Result<()> {
        output::replace(path, Some(&self.original), |out| {
            self.rewritten.file.write_to(out)?;
            out.flush()?;
            last_step()
        })
    }

    fn summary(&self, original: Option<&Path>) -> String {
        let code = Instrumented::of(&self.rewritten.map.routines);
        let done = code.instrumented();
        let (all, share) = (counted(code.all.routines, "routine"), percent(done.bytes, code.all.bytes));
        let mut line = format!("instrumented {} of {all}, {share} of their code", grouped(done.routines));
        if self.rewritten.probes > 0 {
            line += &format!(", with {}", counted(self.rewritten.probes, "probe"));
        }
        let not_selected = code.reasons.iter().find(|reason| reason.reason == NOT_SELECTED);
        let not_selected = not_selected.map_or(0, |reason| reason.amount.routines);
        if not_selected > 0 {
            line += &format!("; {} not selected", grouped(not_selected));
        }
        if code.left_alone.routines > not_selected {
            let how = original
                .map_or("`eelrs inspect` on a plain build".into(), |it| format!("`eelrs inspect {}`", it.display()));
            let count = grouped(code.left_alone.routines - not_selected);
            line += &format!("; {count} left alone ({how} says why)");
        }
        line
    }
}

fn require_all_instrumented(map: &ProgramMap) -> Result<()> {
    let reasons = map.routines.iter().filter_map(|routine| Some((routine, routine.left_alone.as_deref()?)));
    let mut refused = reasons.filter(|&(_, reason)| reason != NOT_SELECTED);
    let Some((first, reason)) = refused.next() else { return Ok(()) };
    let others = match refused.count() as u64 {
        0 => String::new(),
        others => format!(", and so would {} more", grouped(others)),
    };
    let (name, address) = (first.display_name(), first.address);
    bail!(
        "--strict: {name} at {address:#x} would be left alone ({reason}){others}; `eelrs inspect` lists them, and --skip excuses them"
    )
}

/// Draws on standard error if that is a terminal, and leaves nothing behind.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%").expect("the template is well formed");
    let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.set_message("analysing");
    bar
}
