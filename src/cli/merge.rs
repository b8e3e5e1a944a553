//! `eelrs merge`.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use eelrs_profile::load::merged::{self, Kind};
use eelrs_profile::load::{Comparison, FileId, ProfileKind, Purpose, Sources, compare_runs};
use eelrs_profile::map::ProgramMap;
use eelrs_profile::model::Profile;

use super::output;
use super::report::{self, Profiles};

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
    /// Where to write the sum, or - for standard output; it may be one of the inputs
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let sources = self.profiles.sources(Purpose::Merging)?;
        let path = &self.output;
        if output::is_stdout(path) {
            output::refuse_terminal()?;
            let profile = load(&sources)?;
            return output::write_stdout(|out| Ok(merged::write(&profile, Kind::Sum, out)?));
        }
        // Where there is no file to lock, another merge may make it first. Then this one has to start again.
        loop {
            let lock =
                lock(path).with_context(|| format!("{}: cannot lock it against other merges", path.display()))?;
            let is_new = lock.is_none() && (path.is_file() || !path.exists());
            let profile = load(&sources)?;
            let produce = |out: &mut dyn io::Write| Ok(merged::write(&profile, Kind::Sum, out)?);
            if !is_new {
                check_replacement(&profile, &sources, path)?;
                return output::replace(path, None, produce);
            }
            if output::create(path, produce)? {
                return Ok(());
            }
        }
    }
}

/// Sums for a merged profile.
pub fn load(sources: &Sources) -> Result<Profile> {
    let profile = sources.load()?;
    report::require_sound_files(&profile, "nothing is merged")?;
    report::warn(&profile);
    for object in &profile.objects {
        require_sums(&object.map)?;
    }
    warn_of_traces(&profile);
    Ok(profile)
}

/// Waits until no other merge is replacing the regular file at `path`, if there is one, and keeps them out.
fn lock(path: &Path) -> io::Result<Option<File>> {
    while path.is_file() {
        // NFS locks only what is open for writing.
        let file = File::options().read(true).write(true).open(path).or_else(|_| File::open(path))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                output::message(&format!("{}: waiting for the lock that another process has on it", path.display()));
                file.lock()?;
            }
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) => {}
        }
        // Whoever had the lock has put another file in its place.
        if FileId::of(path) == Some(FileId::from(&file.metadata()?)) {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Fails if writing `profile` to `path` would lose something, or if the user believes that it adds what it does not.
fn check_replacement(profile: &Profile, sources: &Sources, path: &Path) -> Result<()> {
    let name = path.display();
    if let Some(earlier) = profile.earlier_builds.first().filter(|_| output::has_contents(path)) {
        let binary = earlier.binary.display();
        bail!(
            "{name}: not replaced, since the sum lacks the profiles of an earlier build of {binary}; remove those, or pass that build with --binary"
        );
    }
    let Some(kind) = ProfileKind::of_file(path) else { return output::check_replaceable(path) };
    let is_input = sources.includes(path);
    if kind == ProfileKind::OfProcess && !is_input {
        return output::check_replaceable(path);
    }
    let is_output = |source: &PathBuf| FileId::of(source) == FileId::of(path);
    let is_addition = sources.profiles.iter().any(is_output) && !sources.profiles.iter().all(is_output);
    match compare_runs(profile, path)? {
        Comparison::Less if is_input => {
            bail!("{name}: has counts that the sum leaves out; name another output, or do without --object")
        }
        Comparison::Less => {
            bail!("{name}: is a profile with other runs; name it among the inputs to add to it, or remove it first")
        }
        Comparison::Same if is_addition && kind == ProfileKind::Merged => {
            bail!("{name}: has all of these runs already, so nothing is added")
        }
        Comparison::Same | Comparison::More => Ok(()),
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
