//! `eelrs export`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use eelrs_profile::load::pixie;
use eelrs_profile::{export, model};
use regex::Regex;

use super::output;
use super::report::{self, Profiles};

const EXAMPLES: &str = "\
Examples:
  eelrs export profiles/ --format flamegraph -o flame.svg
  eelrs export profiles/ --format callgrind -o callgrind.out.app && kcachegrind callgrind.out.app
  eelrs export profiles/ --format lcov -o app.info && genhtml app.info -o coverage/";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profiles: Profiles,
    /// What to write
    #[arg(long)]
    format: Format,
    /// Export only the code of the source files whose path matches
    #[arg(long, value_name = "REGEX")]
    source: Option<Regex>,
    /// What contexts are weighed by: calls, instructions or a metric [default: calls in folded, else the most telling]
    #[arg(long)]
    weight: Option<String>,
    /// Give inlined functions frames of their own
    #[arg(long)]
    inlined: bool,
    /// With --format pixie, also how often each conditional branch was taken
    #[arg(long)]
    branch_counts: bool,
    /// Write to this file instead of standard output; with --format pixie, to FILE.Addrs and FILE.Counts
    #[arg(short, long, value_name = "FILE", required_if_eq("format", "pixie"))]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A line `0xADDRESS COUNT` for each original instruction that ran
    Instructions,
    /// A line `outer;inner;leaf COUNT` for each calling context, for flame graphs
    Folded,
    /// An interactive SVG image of the calling contexts
    Flamegraph,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// For pprof
    Pprof,
    /// Line, function and branch coverage, for genhtml
    Lcov,
    /// A gmon.out, for gprof
    Gmon,
    /// The blocks that ran, for the coverage plug-ins of disassemblers
    Drcov,
    /// An .fdata file, for llvm-bolt
    Bolt,
    /// For lld's --call-graph-ordering-file
    CallGraphOrder,
    /// Each call site and callee, with counts and times
    Xml,
    /// The calls of a trace, for Perfetto
    Chrome,
    /// The address of every instruction of a trace, in order
    Trace,
    /// The block counts of pixie, for machines whose instructions have one size
    Pixie,
    /// A mon.out, for the prof of such machines with 32 bits
    Mon,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        if self.weight.is_some() && !matches!(self.format, Format::Folded | Format::Flamegraph) {
            return Err(output::misuse("--weight is for --format folded and flamegraph"));
        }
        if self.branch_counts && !matches!(self.format, Format::Pixie) {
            return Err(output::misuse("--branch-counts is for --format pixie"));
        }
        if self.inlined
            && !matches!(self.format, Format::Folded | Format::Flamegraph | Format::Callgrind | Format::Pprof)
        {
            return Err(output::misuse("--inlined is for --format folded, flamegraph, callgrind and pprof"));
        }
        let frames = if self.inlined { export::Frames::Inlined } else { export::Frames::Routines };
        let format = match self.format {
            Format::Instructions => export::Format::Instructions,
            Format::Folded => export::Format::Folded(model::Weight::Calls, frames),
            Format::Flamegraph => export::Format::FlameGraph(None, frames),
            Format::Callgrind => export::Format::Callgrind(frames),
            Format::Pprof => export::Format::Pprof,
            Format::Lcov => export::Format::Lcov,
            Format::Gmon => export::Format::Gmon,
            Format::Drcov => export::Format::Drcov,
            Format::Bolt => export::Format::Bolt,
            Format::CallGraphOrder => export::Format::CallGraphOrder,
            Format::Xml => export::Format::Xml,
            Format::Chrome => export::Format::Chrome,
            Format::Trace => export::Format::Trace,
            Format::Pixie => return self.write_pixie(),
            Format::Mon => return self.write_mon(),
        };
        let profile = only_source(report::load(&self.profiles.sources(format.purpose())?)?, self.source)?;
        report::require_fit_to_replace(&profile, self.output.as_deref())?;
        let format = match (format, self.weight.as_deref().map(|name| profile.weight(name))) {
            (export::Format::Folded(..), Some(weight)) => export::Format::Folded(weight, frames),
            // Inlined functions are not called.
            (export::Format::Folded(..), None) if self.inlined => {
                export::Format::Folded(model::Weight::Instructions, frames)
            }
            (export::Format::FlameGraph(..), weight) => export::Format::FlameGraph(weight, frames),
            _ => format,
        };
        output::write_result(self.output.as_deref(), format.is_binary(), |out| {
            if let Some(warning) = export::write(&profile, format, out)? {
                output::warning(&warning);
            }
            Ok(())
        })?;
        report::warn_of_sources([&profile]);
        Ok(())
    }

    fn write_pixie(self) -> Result<()> {
        if self.output.as_deref().is_some_and(output::is_stdout) {
            return Err(output::misuse("--format pixie writes two files, so -o has to name them"));
        }
        let profile = only_source(self.profiles.load()?, self.source)?;
        let files = pixie::pair(&profile, self.branch_counts)?;
        if let Some(warning) = &files.warning {
            output::warning(warning);
        }
        let path = |suffix| self.output.iter().map(|prefix| prefix.as_os_str()).chain([suffix]).collect::<OsString>();
        let [addrs, counts] = pixie::SUFFIXES.map(|suffix| PathBuf::from(path(OsStr::new(suffix))));
        report::require_fit_to_replace(&profile, Some(&counts))?;
        // One inside the other, so that a failure to write the second leaves neither.
        output::write_file(&addrs, |out| {
            out.write_all(&files.contents[0]).and_then(|()| out.flush())?;
            output::write_file(&counts, |out| Ok(out.write_all(&files.contents[1])?))
        })
    }

    fn write_mon(self) -> Result<()> {
        let profile = only_source(self.profiles.load()?, self.source)?;
        report::require_fit_to_replace(&profile, self.output.as_deref())?;
        let files = pixie::mon(&profile)?;
        if let Some(warning) = &files.warning {
            output::warning(warning);
        }
        output::write_result(self.output.as_deref(), true, |out| Ok(out.write_all(&files.contents[0])?))
    }
}

fn only_source(mut profile: model::Profile, pattern: Option<Regex>) -> Result<model::Profile> {
    if let Some(pattern) = pattern {
        profile.keep_source(&pattern)?;
    }
    Ok(profile)
}
