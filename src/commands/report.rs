//! `eelrs report`, and the options that `run` and `export` share with it.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use console::Term;
use eelrs_profile::load::Sources;
use eelrs_profile::model::Profile;
use eelrs_profile::report;
use regex::Regex;

use super::output;

const EXAMPLES: &str = "\
Examples:
  eelrs report gzip.prof.*.eelprof
  eelrs report profiles/ --view paths --function deflate --top 10
  eelrs report profiles/ --view context --function malloc";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profiles: Profiles,
    #[command(flatten)]
    options: ReportOptions,
}

#[derive(clap::Args)]
pub struct Profiles {
    /// Profiles, or directories of them; all are summed
    #[arg(value_name = "PROFILE", required = true)]
    profiles: Vec<PathBuf>,
    /// The rewritten file that wrote the profiles, if it has moved; may be repeated
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Read only the profiles of the rewritten file with this name or path
    #[arg(long, value_name = "NAME")]
    object: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reporting")]
pub struct ReportOptions {
    /// What to show
    #[arg(long, default_value = "summary")]
    view: View,
    /// Show only the routines whose name matches
    #[arg(long, value_name = "REGEX")]
    function: Option<Regex>,
    /// Show at most N rows in each table; 0 shows all
    #[arg(long, value_name = "N")]
    top: Option<usize>,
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
    /// The basic blocks that ran
    Blocks,
    /// The control-flow edges that were taken
    Edges,
    /// The calling context tree
    Context,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let (profile, options) = (self.profiles.load()?, self.options.for_stream(&Term::stdout()));
        output::write_stdout(|out| Ok(report::write(&profile, &options, out)?))
    }
}

impl Profiles {
    pub fn load(self) -> Result<Profile> {
        load(&Sources { profiles: self.profiles, binaries: self.binary, object: self.object })
    }
}

/// Sums the profiles and passes their warnings on.
pub fn load(sources: &Sources) -> Result<Profile> {
    let profile = sources.load()?;
    profile.warnings.iter().for_each(|warning| output::warning(warning));
    Ok(profile)
}

impl ReportOptions {
    pub fn for_stream(self, stream: &Term) -> report::Options {
        let view = match self.view {
            View::Summary => report::View::Summary,
            View::Paths => report::View::Paths,
            View::Functions => report::View::Functions,
            View::Blocks => report::View::Blocks,
            View::Edges => report::View::Edges,
            View::Context => report::View::Context,
        };
        report::Options {
            view,
            function: self.function,
            top: self.top,
            json: self.json,
            terminal: output::terminal(stream),
        }
    }
}
