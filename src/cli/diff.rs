//! `eelrs diff`.

use std::path::PathBuf;

use anyhow::Result;
use console::Term;
use eelrs_profile::diff;

use super::output;
use super::report::{Binaries, RowOptions, warn_of_sources};

const EXAMPLE: &str = "\
Example:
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
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let [a, b] = self.binaries.load_both(&[self.a], vec![self.b])?;
        let options = self.rows.for_stream(&Term::stdout());
        output::write_stdout(|out| Ok(diff::write(&a, &b, &options, out)?))?;
        warn_of_sources([&a, &b]);
        Ok(())
    }
}
