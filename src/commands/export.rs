//! `eelrs export`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use eelrs_profile::{export, model};

use super::output;
use super::report::Profiles;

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
    /// What contexts are weighed by [default: calls in folded, instructions in flamegraph]
    #[arg(long)]
    weight: Option<Weight>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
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
}

#[derive(Clone, Copy, ValueEnum)]
enum Weight {
    /// Entries to the context, recursive ones included
    Calls,
    /// Instructions, estimated from the calls
    Instructions,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let weight = self.weight.map(|weight| match weight {
            Weight::Calls => model::Weight::Calls,
            Weight::Instructions => model::Weight::Instructions,
        });
        let format = match self.format {
            Format::Instructions => export::Format::Instructions,
            Format::Folded => export::Format::Folded(weight.unwrap_or(model::Weight::Calls)),
            Format::Flamegraph => export::Format::FlameGraph(weight),
            Format::Callgrind => export::Format::Callgrind,
            Format::Pprof => export::Format::Pprof,
            Format::Lcov => export::Format::Lcov,
            Format::Gmon => export::Format::Gmon,
            Format::Drcov => export::Format::Drcov,
            Format::Bolt => export::Format::Bolt,
            Format::CallGraphOrder => export::Format::CallGraphOrder,
        };
        let profile = self.profiles.load()?;
        output::write_result(self.output.as_deref(), format.is_binary(), |out| {
            Ok(export::write(&profile, format, out)?)
        })
    }
}
