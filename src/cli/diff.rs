//! `eelrs diff`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use console::Term;
use eelrs_profile::diff::{self, Form, Gate};

use super::output;
use super::report::{Binaries, RowOptions, warn_of_sources};

const EXAMPLE: &str = "\
Examples:
  eelrs diff main-branch/ pull-request/ --fail-above 0.5 --markdown

  EELRS_PROFILE=good ./gzip.prof -t good.gz
  EELRS_PROFILE=bad ./gzip.prof -t bad.gz
  eelrs diff good bad";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// A profile, a merged profile or a directory of them: usually the runs that went well
    a: PathBuf,
    /// The same for the runs to explain
    b: PathBuf,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    rows: RowOptions,
    /// Exit with status 1 if B executed more than this share of instructions above A; with --function, in those
    /// routines and their callees
    #[arg(long, value_name = "PERCENT", value_parser = parse_limit)]
    fail_above: Option<f64>,
    /// Write the changes in instructions as Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

fn parse_limit(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or("expected a number such as 0.5, and not below 0")
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let [a, b] = self.binaries.load_both(&[self.a], vec![self.b])?;
        let options = self.rows.for_stream(&Term::stdout());
        let gate = self.fail_above.map(|limit| Gate::new([&a, &b], &options, limit)).transpose()?;
        let form = match (self.markdown, options.json) {
            (true, _) => Form::Markdown,
            (_, true) => Form::Json,
            _ => Form::Text,
        };
        let written = output::write_stdout(|out| Ok(diff::write([&a, &b], &options, form, gate.as_ref(), out)?));
        warn_of_sources([&a, &b]);
        // The verdict stands even if nobody read the comparison to its end.
        match gate {
            Some(gate) if !gate.passes() && written.as_ref().err().is_none_or(output::is_closed_pipe) => {
                bail!("{gate}")
            }
            _ => written,
        }
    }
}
