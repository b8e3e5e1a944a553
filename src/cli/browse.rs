//! `eelrs browse`.

use std::path::PathBuf;

use anyhow::Result;
use eelrs_profile::{browse, report};
use regex::Regex;

use super::output;
use super::report::{Profiles, require_fit_to_replace, warn_of_sources};

const EXAMPLES: &str = "\
Examples:
  eelrs browse profiles/ -o app.html
  eelrs browse bad/ --baseline good/ -o why.html

The page needs no network. It holds the disassembly and the source lines of the routines that ran.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profiles: Profiles,
    /// Also show how the profiles differ from these; may be repeated
    #[arg(long, value_name = "PROFILE")]
    baseline: Vec<PathBuf>,
    /// Spend the page's room on the paths and the code of the routines whose name matches
    #[arg(long, value_name = "REGEX")]
    function: Option<Regex>,
    /// Open the page with the list of inlined functions
    #[arg(long)]
    inlined: bool,
    /// Where to write the page, or - for standard output
    #[arg(short, long, value_name = "PAGE", default_value = "eelrs.html")]
    output: PathBuf,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let (baseline, profile) = if self.baseline.is_empty() {
            (None, self.profiles.load()?)
        } else {
            let [baseline, profile] = self.profiles.load_beside(&self.baseline)?;
            (Some(baseline), profile)
        };
        for side in baseline.iter().chain([&profile]) {
            require_fit_to_replace(side, Some(&self.output))?;
        }
        let options = report::Options { function: self.function, inlined: self.inlined, ..report::Options::default() };
        output::write_file(&self.output, |out| Ok(browse::write(&profile, baseline.as_ref(), &options, out)?))?;
        warn_of_sources(baseline.iter().chain([&profile]));
        if !output::is_stdout(&self.output) {
            output::message(&format!("wrote {}; open it in a browser", self.output.display()));
        }
        Ok(())
    }
}
