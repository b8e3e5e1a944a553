//! `eelrs export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use eelrs_profile::export;

use super::output;
use super::report::Profiles;

const EXAMPLE: &str = "\
Example:
  eelrs export profiles/ --format folded | inferno-flamegraph > calls.svg";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    profiles: Profiles,
    /// What to write
    #[arg(long)]
    format: Format,
    /// What the number on a folded line counts
    #[arg(long, default_value = "calls")]
    weight: Weight,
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
}

#[derive(Clone, Copy, ValueEnum)]
enum Weight {
    /// Entries to the context, recursive ones included
    Calls,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let format = match (self.format, self.weight) {
            (Format::Instructions, _) => export::Format::Instructions,
            (Format::Folded, Weight::Calls) => export::Format::Folded,
        };
        let profile = self.profiles.load()?;
        let produce = |out: &mut dyn Write| Ok(export::write(&profile, format, out)?);
        match &self.output {
            Some(path) => output::write_file(path, None, produce),
            None => output::write_stdout(produce),
        }
    }
}
