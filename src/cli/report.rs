//! `eelrs report`, and the options that the other commands share with it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;
use clap::builder::{ArgPredicate, OsStringValueParser, TypedValueParser};
use console::Term;
use eelrs_profile::icache::Cache;
use eelrs_profile::load::{Purpose, Snapshot, Sources};
use eelrs_profile::model::Profile;
use eelrs_profile::render::text::{grouped, percent};
use eelrs_profile::{SourceMap, report, sampling};
use regex::Regex;

use super::output;

const EXAMPLES: &str = "\
Examples:
  eelrs report gzip.prof.*.eelprof
  eelrs report profiles/ --view paths --function deflate --top 10
  eelrs report profiles/ --view lines --samples perf.data
  eelrs report profiles/ --view context --function malloc
  eelrs report profiles/ --view paths --function deflate --by-caller
  eelrs report profiles/ --view coverage --source /src/ --fail-under 80
  eelrs report profiles/ --view icache --cache 32K,8,64 16K,4,64";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profiles: Profiles,
    #[command(flatten)]
    options: ReportOptions,
    /// Exit with status 1 if less than this share of the lines ran, or without lines of the bytes
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_under: Option<f64>,
    /// Show time or events beside the counts, from what `perf record` saw of the original or the rewritten file
    #[arg(long, value_name = "PERF_DATA")]
    samples: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Profiles {
    /// Profiles, or directories of them; all are summed
    #[arg(value_name = "PROFILE", required = true)]
    profiles: Vec<PathBuf>,
    /// Subtract this earlier copy or merge of the same processes' profiles; may be repeated
    #[arg(long, value_name = "PROFILE")]
    since: Vec<PathBuf>,
    #[command(flatten)]
    binaries: Binaries,
}

#[derive(clap::Args)]
pub struct Binaries {
    /// The rewritten file that wrote the profiles, if it has moved; may be repeated
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Read only the profiles of the rewritten file with this name or path
    #[arg(long, value_name = "NAME")]
    object: Option<PathBuf>,
    /// Read only the profiles of the processes that ran the program with this name or path
    #[arg(long, value_name = "NAME")]
    program: Option<PathBuf>,
    /// The unstripped binary, its debug file, or a directory of debug files; may be repeated
    #[arg(long, value_name = "PATH")]
    debug_info: Vec<PathBuf>,
    /// Replace a leading directory of the source files' paths; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = OsStringValueParser::new().try_map(parse_rule))]
    source_map: Vec<(PathBuf, PathBuf)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reporting")]
pub struct ReportOptions {
    /// What to show
    #[arg(
        long,
        default_value = "summary",
        default_value_if("cache", ArgPredicate::IsPresent, "icache"),
        default_value_if("by_caller", "true", "paths")
    )]
    view: View,
    /// Rank rows by this metric, or by samples, instructions or calls [default: samples, or the first metric]
    #[arg(long, value_name = "WEIGHT")]
    sort: Option<String>,
    /// Show each path once for each calling context; needs --mode context-paths
    #[arg(long)]
    by_caller: bool,
    /// The instruction caches to predict, as in 32768,8,64 or 32K,8,64
    #[arg(long, value_name = "BYTES,WAYS,LINE", num_args = 1..)]
    cache: Vec<Cache>,
    /// Show only the code of the source files whose path matches
    #[arg(long, value_name = "REGEX")]
    source: Option<Regex>,
    #[command(flatten)]
    rows: RowOptions,
}

#[derive(clap::Args)]
pub struct RowOptions {
    /// Show only the routines whose name matches
    #[arg(long, value_name = "REGEX")]
    function: Option<Regex>,
    /// Show at most N rows in each table; 0 shows all
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Give inlined functions rows of their own
    #[arg(long)]
    inlined: bool,
    /// Write JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum View {
    /// Totals, and the hottest paths, functions and contexts
    Summary,
    /// The acyclic paths that ran
    Paths,
    /// The routines that ran
    Functions,
    /// The source lines that ran, with the source around them
    Lines,
    /// The programs and libraries that were counted
    Objects,
    /// Each program with its libraries
    Programs,
    /// The basic blocks that ran
    Blocks,
    /// The control-flow edges that were taken
    Edges,
    /// The calling context tree
    Context,
    /// Each call site and callee, with times if there is a metric
    Calls,
    /// The last paths of each thread
    Trace,
    /// The lines, functions, branches and machine code that ran, out of all
    Coverage,
    /// The hit rates that instruction caches would have had
    Icache,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let options = self.options.for_stream(&Term::stdout())?;
        if self.samples.is_some() {
            self.options.check_for_samples()?;
        }
        let mut profile = self.profiles.sources(options.purpose())?.load_for_report()?;
        profile.samples = self.samples.map(|path| sampling::join(&profile, &path, None)).transpose()?;
        warn(&profile);
        if self.fail_under.is_some() {
            require_present_builds(&profile, "--fail-under cannot pass")?;
            require_sound_files(&profile, "--fail-under cannot pass")?;
            if let Some(path) = &profile.lacks_counts {
                bail!("--fail-under cannot pass, as {} lacks some counts", path.display());
            }
        }
        let written = output::write_stdout(|out| Ok(report::write(&profile, &options, out)?));
        warn_of_sources([&profile]);
        // The verdict stands even if nobody read the report to its end.
        if let Some(least) = self.fail_under.filter(|_| written.as_ref().err().is_none_or(output::is_closed_pipe)) {
            for report::Covered { unit, ran, total } in report::covered_code(&profile, &options)? {
                if 100.0 * (ran as f64) < least * total.max(1) as f64 {
                    let share = percent(ran, total);
                    let ran = grouped(ran);
                    let total = grouped(total);
                    bail!("{share} of the code ran ({ran} of {total} {unit}), and --fail-under asks for {least}%");
                }
            }
        }
        written
    }
}

/// Fails, with `refusal` first, if a file of a directory had to be passed over.
pub fn require_sound_files(profile: &Profile, refusal: &str) -> Result<()> {
    match profile.damaged.first() {
        Some(fault) => bail!("{refusal}, as counts are missing: {fault}"),
        None => Ok(()),
    }
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a number from 0 to 100")
}

fn parse_rule(rule: OsString) -> Result<(PathBuf, PathBuf), &'static str> {
    let mut sides = rule.as_bytes().splitn(2, |&byte| byte == b'=').map(|side| PathBuf::from(OsStr::from_bytes(side)));
    sides.next().zip(sides.next()).ok_or("expected two directories with = between them")
}

impl Profiles {
    pub fn load(self) -> Result<Profile> {
        load(&self.sources(Purpose::Counts)?)
    }

    pub fn sources(self, purpose: Purpose) -> Result<Sources> {
        let since = (!self.since.is_empty()).then(|| Snapshot::take(&self.since)).transpose()?;
        Ok(Sources { purpose, since, ..self.binaries.sources(self.profiles) })
    }

    pub fn load_beside(self, baseline: &[PathBuf]) -> Result<[Profile; 2]> {
        if !self.since.is_empty() {
            return Err(output::misuse("--since goes without --baseline; use `eelrs merge --since` first"));
        }
        self.binaries.load_both(baseline, self.profiles)
    }
}

impl Binaries {
    pub fn load_both(self, a: &[PathBuf], b: Vec<PathBuf>) -> Result<[Profile; 2]> {
        let both = self.sources(b).load_beside(a)?;
        for profile in &both {
            warn(profile);
        }
        Ok(both)
    }

    pub fn sources(self, profiles: Vec<PathBuf>) -> Sources {
        let mut source_map = SourceMap::default();
        for (old, new) in &self.source_map {
            source_map.add(old, new);
        }
        let Self { binary: binaries, object, program, debug_info, .. } = self;
        Sources { profiles, binaries, object, program, debug_info, source_map, ..Sources::default() }
    }
}

/// Sums the profiles and passes their warnings on.
pub fn load(sources: &Sources) -> Result<Profile> {
    Ok(sources.load().inspect(warn)?)
}

pub fn warn(profile: &Profile) {
    for fault in &profile.damaged {
        output::warning(&format!("passed over {fault}"));
    }
    for warning in &profile.warnings {
        output::warning(warning);
    }
}

/// Says what the results had to do without, once they are written.
pub fn warn_of_sources<'a>(profiles: impl IntoIterator<Item = &'a Profile>) {
    let mut warnings: Vec<_> = profiles.into_iter().flat_map(Profile::source_warnings).collect();
    warnings.sort();
    warnings.dedup();
    for warning in warnings {
        output::warning(&warning);
    }
}

/// Fails, with this `consequence`, if some file's counts are missing because all its profiles were passed over.
pub fn require_present_builds(profile: &Profile, consequence: &str) -> Result<()> {
    if let Some(earlier) = profile.earlier_builds.iter().find(|earlier| !earlier.is_superseded) {
        let binary = earlier.binary.display();
        bail!("{consequence} while the counts of {binary} are missing; run it again, or remove its earlier profiles");
    }
    Ok(())
}

/// Fails if what is made of `profile` would replace a file, though it lacks counts that the file may have.
pub fn require_fit_to_replace(profile: &Profile, path: Option<&Path>) -> Result<()> {
    match path.filter(|path| output::has_contents(path)) {
        Some(path) => require_present_builds(profile, &format!("{}: not replaced", path.display())),
        None => Ok(()),
    }
}

impl ReportOptions {
    /// Fails if the view has no place for samples.
    pub fn check_for_samples(&self) -> Result<()> {
        match self.view {
            View::Summary | View::Functions | View::Lines => Ok(()),
            _ => Err(output::misuse("samples are shown by --view summary, functions and lines")),
        }
    }

    pub fn for_stream(&self, stream: &Term) -> Result<report::Options> {
        if self.by_caller && !matches!(self.view, View::Paths) {
            return Err(output::misuse("--by-caller is for --view paths"));
        }
        if self.rows.inlined && !matches!(self.view, View::Summary | View::Functions | View::Lines) {
            return Err(output::misuse("--inlined is for --view summary, functions and lines"));
        }
        let view = match self.view {
            View::Summary => report::View::Summary,
            View::Paths => report::View::Paths,
            View::Functions => report::View::Functions,
            View::Lines => report::View::Lines,
            View::Objects => report::View::Objects,
            View::Programs => report::View::Programs,
            View::Blocks => report::View::Blocks,
            View::Edges => report::View::Edges,
            View::Context => report::View::Context,
            View::Calls => report::View::Calls,
            View::Trace => report::View::Trace,
            View::Coverage => report::View::Coverage,
            View::Icache => report::View::Icache,
        };
        let caches = self.cache.clone();
        let sort = self.sort.clone();
        let by_caller = self.by_caller;
        Ok(report::Options {
            view,
            caches,
            sort,
            by_caller,
            source: self.source.clone(),
            ..self.rows.for_stream(stream)
        })
    }
}

impl RowOptions {
    pub fn for_stream(&self, stream: &Term) -> report::Options {
        let function = self.function.clone();
        let Self { top, json, inlined, .. } = *self;
        report::Options { function, top, json, inlined, terminal: output::terminal(stream), ..Default::default() }
    }
}
