//! `eelrs merge`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use eelrs_profile::map::ProgramMap;
use eelrs_profile::merged;
use eelrs_profile::model::Profile;

use super::output;
use super::report::Profiles;

const EXAMPLES: &str = "\
Examples:
  eelrs merge profiles/ -o monday.eelprof
  eelrs merge monday.eelprof tuesday.eelprof -o week.eelprof

The result holds a copy of each binary, without the instrumented code.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    profiles: Profiles,
    /// Where to write the sum; it may be one of the inputs
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let profile = self.profiles.load()?;
        profile.objects.iter().try_for_each(|object| require_sums(&object.map))?;
        warn_of_traces(&profile);
        output::write_file(&self.output, None, |out| Ok(merged::write(&profile, out)?))
    }
}

/// Fails if a merged profile of a file with this map would be empty.
pub fn require_sums(map: &ProgramMap) -> Result<()> {
    if map.trace && !map.paths && !map.contexts {
        bail!("traces alone cannot be summed into a merged profile; use --mode paths,trace, or keep each profile");
    }
    Ok(())
}

pub fn warn_of_traces(profile: &Profile) {
    if profile.objects.iter().any(|object| object.map.trace) {
        output::warning("a merged profile has no traces; for those, keep the profiles that the program wrote");
    }
}
