//! `eelrs run`.

mod follow;
mod libraries;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, bail};
use console::Term;
use eelrs_profile::load::merged::{self, Kind};
use eelrs_profile::load::{EXTENSION, Purpose, Sources};
use eelrs_profile::model::Profile;
use eelrs_profile::sampling;
use eelrs_rewriter::profiler::Metric;
use regex::Regex;

use self::libraries::Libraries;
use super::output;
use super::report::{self, ReportOptions};
use super::rewrite::RewriteOptions;
use crate::launch::emulator::{Emulator, SEARCH_PATH};
use crate::launch::process::{self, HeldSignals};
use crate::launch::sampler::Sampler;
use crate::launch::workspace::{Profiles, Workspace};

/// The status that `env` and `timeout` also use for their own failures.
const OWN_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  eelrs run -- gzip -c big.txt > /dev/null
  eelrs run --sample --view lines -- ./app input
  eelrs run --metric time --view calls -- ./app input
  eelrs run --follow --mode edges --view programs -- make -j2
  eelrs run --with-libs liblzma --save profiles -- xz -k big.txt

The report goes to standard error. The exit status is the program's, or 125 if eelrs itself failed.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program, by path or on $PATH, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Also profile every library that is loaded and every program that is executed, at any depth
    #[arg(long, conflicts_with_all = ["guide", "select", "sysroot"])]
    follow: bool,
    /// Also rewrite the linked libraries whose file name matches, or with --follow only those; may be repeated
    #[arg(long, value_name = "REGEX")]
    with_libs: Vec<Regex>,
    /// Where a program for another machine has its loader and libraries [default: a cross compiler's]
    #[arg(long, value_name = "DIRECTORY")]
    sysroot: Option<PathBuf>,
    /// Keep the profile in this directory, as a merged one
    #[arg(long, value_name = "DIRECTORY")]
    save: Option<PathBuf>,
    /// Only save the profile
    #[arg(long, requires = "save")]
    no_report: bool,
    /// Sample time or another event, and show it beside the counts
    #[arg(long, value_name = "EVENT", num_args = 0..=1, require_equals = true, default_missing_value = "time")]
    #[arg(conflicts_with = "no_report")]
    sample: Option<Metric>,
    /// While the command runs, make this a link to its profiles, for `eelrs window` and `eelrs top`
    #[arg(long, value_name = "PATH")]
    live: Option<PathBuf>,
    #[command(flatten)]
    rewrite: RewriteOptions,
    #[command(flatten)]
    report: ReportOptions,
}

impl Args {
    pub fn execute(self) -> ExitCode {
        match self.run_and_report() {
            Ok(status) => process::exit_like(status),
            Err(error) => {
                output::error(&error);
                ExitCode::from(if error.is::<output::Misuse>() { 2 } else { OWN_FAILURE })
            }
        }
    }

    fn run_and_report(&self) -> Result<ExitStatus> {
        let options = self.report.for_stream(&Term::stderr())?;
        let original = process::find_program(Path::new(&self.command[0]))?;
        let map = self.rewrite.empty_map()?;
        options.check(&original, &map)?;
        if self.sample.is_some() {
            self.report.check_for_samples()?;
        }
        if self.save.is_some() {
            super::merge::require_sums(&map)?;
        }
        let (status, profile) = match self.follow {
            true => self.follow(&original, options.purpose())?,
            false => self.profile(&original, options.purpose())?,
        };
        if let Some(profile) = profile {
            let produce = |out: &mut dyn io::Write| Ok(eelrs_profile::report::write(&profile, &options, out)?);
            let written = output::write_stream(io::stderr().lock(), "standard error", produce);
            report::warn_of_sources([&profile]);
            // Freeing a large one takes a tenth of the time of its report.
            std::mem::forget(profile);
            match written {
                Err(error) if !output::is_closed_pipe(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(status)
    }

    fn make_room_to_save(&self) -> Result<()> {
        self.save.as_deref().map_or(Ok(()), output::make_directory)
    }

    /// Runs a copy of the program in a workspace. No signal that can be caught leaves that behind, so all that may take
    /// long is done before or after.
    fn profile(&self, original: &Path, purpose: Purpose) -> Result<(ExitStatus, Option<Profile>)> {
        let name = || original.display().to_string();
        let program = self.rewrite.rewrite(original)?;
        self.make_room_to_save()?;
        self.rewrite.announce(original, &program, Some(original));
        let emulator = Emulator::find(original, program.machine, self.sysroot.as_deref()).with_context(name)?;
        if emulator.is_some() && self.sample.is_some() {
            bail!("{}: --sample is for this machine's programs, since it would sample the emulator", name());
        }
        let mut libraries = None;
        if !self.with_libs.is_empty() {
            libraries =
                Libraries::rewrite(original, emulator.as_ref(), &self.with_libs, &self.rewrite).with_context(name)?;
        }

        // This is dropped last.
        let signals = HeldSignals::new();
        let (mut workspace, profiles) = (Workspace::new(original)?, Profiles::new(self.live.as_deref())?);
        program.write(&workspace.binary)?;
        drop(program);
        let mut command = self.command(emulator, libraries, &mut workspace).with_context(name)?;
        command.env("EELRS_PROFILE", profiles.path());
        let sampler = self.start_sampler(&profiles)?;
        let status = signals.run(&mut command).map_err(|error| workspace.explain_failed_start(original, &error))?;
        for (file, error) in workspace.rescue_files() {
            output::warning(&format!(
                "{}: stays here, as it cannot be moved beside the original: {error}",
                file.display()
            ));
        }
        let sources = Sources { purpose, ..workspace.sources() };
        let samples = sampler.map(Sampler::finish).transpose()?;
        let profile =
            self.collect(original, status, &profiles, sources, |profile| workspace.name_originals(profile))?;
        Ok((status, self.with_samples(profile, samples)?))
    }

    fn start_sampler(&self, profiles: &Profiles) -> Result<Option<Sampler>> {
        let start = |metric: &Metric| {
            Sampler::start(metric.event, profiles.path_for_samples())
                .with_context(|| format!("cannot sample {}", metric.name))
        };
        self.sample.as_ref().map(start).transpose()
    }

    /// The files that were sampled have to be still there.
    fn with_samples(&self, mut profile: Option<Profile>, samples: Option<PathBuf>) -> Result<Option<Profile>> {
        if let Some((profile, path)) = profile.as_mut().filter(|profile| !profile.objects.is_empty()).zip(samples) {
            profile.samples = Some(sampling::join(profile, &path, self.sample.as_ref().map(|metric| &*metric.name))?);
        }
        Ok(profile)
    }

    fn command(
        &self,
        emulator: Option<Emulator>,
        libraries: Option<Libraries>,
        workspace: &mut Workspace,
    ) -> Result<Command> {
        let (name, arguments) = self.command.split_first().expect("the program is a required argument");
        let search_path = libraries.map(|libraries| libraries.install(workspace)).transpose()?;
        let mut command = Command::new(&workspace.binary);
        command.arg0(name).envs(search_path.as_ref().map(|path| (SEARCH_PATH, path)));
        if let Some(emulator) = emulator {
            let root = emulator.root(&workspace.spare("sysroot"))?;
            command = emulator.command(root.as_deref(), search_path.as_deref())?;
            command.arg("-0").arg(name).arg(&workspace.binary);
        }
        command.args(arguments);
        Ok(command)
    }

    /// Saves what `program` has left in `profiles`, and returns it if there is to be a report. `name` gives its files the
    /// paths that users know.
    fn collect(
        &self,
        program: &Path,
        status: ExitStatus,
        profiles: &Profiles,
        sources: Sources,
        name: impl Fn(&mut Profile),
    ) -> Result<Option<Profile>> {
        if !status.success() && !self.no_report {
            output::message(&format!("{} ended with {status}", program.display()));
        }
        if !self.rewrite.counts_anything() {
            return Ok(None);
        }
        if profiles.is_empty() {
            let mut nothing = Profile::default();
            name(&mut nothing);
            if !nothing.unseen().is_empty() {
                return Ok(Some(nothing));
            }
            output::warning(
                "the program wrote no profile, so there is nothing to report; `eelrs inspect` shows what is instrumented",
            );
            return Ok(None);
        }
        let sources = Sources { profiles: vec![profiles.path().into()], ..sources };
        if let Some(directory) = &self.save {
            let mut profile = Sources { purpose: Purpose::Merging, ..sources.clone() }.load()?;
            name(&mut profile);
            save(&profile, &std::fs::canonicalize(program).unwrap_or(program.into()), directory)?;
            if self.no_report {
                report::warn(&profile);
                return Ok(None);
            }
        }
        let mut profile = report::load(&sources)?;
        name(&mut profile);
        Ok(Some(profile))
    }
}

/// Writes `NAME.PID[.N].eelprof`, over no other file.
fn save(profile: &Profile, program: &Path, directory: &Path) -> Result<()> {
    super::merge::warn_of_traces(profile);
    let mut bytes = Vec::new();
    merged::write(profile, Kind::SavedRun, &mut bytes)?;
    for attempt in 0u64.. {
        let serial = if attempt == 0 { String::new() } else { format!(".{attempt}") };
        let mut name = program.file_name().unwrap_or_default().to_owned();
        name.push(format!(".{}{serial}.{EXTENSION}", std::process::id()));
        let path = directory.join(name);
        if path.symlink_metadata().is_err() && output::create(&path, |out| Ok(out.write_all(&bytes)?))? {
            break;
        }
    }
    Ok(())
}
