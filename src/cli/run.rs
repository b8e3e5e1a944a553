//! `eelrs run`.

mod libraries;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, io};

use anyhow::{Context, Result, bail};
use console::Term;
use eelrs_profile::load::merged::{self, Kind};
use eelrs_profile::load::{EXTENSION, Purpose, Sources};
use eelrs_profile::model::Profile;
use regex::Regex;

use self::libraries::Libraries;
use super::output;
use super::report::{self, ReportOptions};
use super::rewrite::{Program, RewriteOptions};
use crate::launch::process::{self, HeldSignals};
use crate::launch::workspace::Workspace;
use crate::launch::{emulator, loader};

/// The status that `env` and `timeout` also use for their own failures.
const OWN_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  eelrs run -- gzip -c big.txt > /dev/null
  eelrs run --metric time --view calls -- ./app input
  eelrs run --with-libs liblzma --save profiles -- xz -k big.txt

The report goes to standard error. The exit status is the program's, or 125 if eelrs itself failed.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The program, by path or on $PATH, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Also rewrite the linked libraries whose file name matches; may be repeated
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
        let program = self.rewrite.rewrite(&original)?;
        options.check(&original, &program.rewritten.map)?;
        if let Some(directory) = &self.save {
            super::merge::require_sums(&program.rewritten.map)?;
            output::make_directory(directory)?;
        }
        self.rewrite.announce(&original, &program, Some(&original));
        let libraries = self.rewrite_libraries(&original, program.machine)?;

        let (status, profile) = self.profile(&original, program, libraries, options.purpose())?;
        if let Some(profile) = profile.filter(|_| !self.no_report) {
            let produce = |out: &mut dyn io::Write| Ok(eelrs_profile::report::write(&profile, &options, out)?);
            let written = output::write_stream(io::stderr().lock(), "standard error", produce);
            report::warn_of_sources([&profile]);
            match written {
                Err(error) if !output::is_closed_pipe(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(status)
    }

    fn rewrite_libraries(&self, original: &Path, machine: &str) -> Result<Option<Libraries>> {
        let name = original.display();
        if self.with_libs.is_empty() {
            return Ok(None);
        }
        if machine != env::consts::ARCH {
            bail!(
                "{name}: --with-libs is for this machine's programs; use `eelrs rewrite` on the libraries, and --sysroot"
            );
        }
        Libraries::rewrite(original, &self.with_libs, &self.rewrite).with_context(|| name.to_string())
    }

    /// Runs the program in a workspace, and reads and saves its profile. No signal that can be caught leaves the
    /// workspace behind, so all that may take long is done before or after.
    fn profile(
        &self,
        original: &Path,
        program: Program,
        libraries: Option<Libraries>,
        purpose: Purpose,
    ) -> Result<(ExitStatus, Option<Profile>)> {
        // This is dropped last.
        let signals = HeldSignals::new();
        let mut workspace = Workspace::new(original).context("cannot make a temporary directory; set TMPDIR")?;
        program.write(&workspace.binary)?;
        let machine = program.machine;
        drop(program);

        let command = self.command(original, machine, libraries, &mut workspace);
        let mut command = command.with_context(|| original.display().to_string())?;
        let status = signals.run(&mut command).map_err(|error| workspace.explain_failed_start(original, &error))?;
        if !status.success() && !self.no_report {
            output::message(&format!("{} ended with {status}", original.display()));
        }
        if !self.rewrite.counts_anything() {
            return Ok((status, None));
        }
        if !workspace.has_profiles() {
            output::warning(
                "the program wrote no profile, so there is nothing to report; `eelrs inspect` shows what is instrumented",
            );
            return Ok((status, None));
        }
        // What is saved has to be whole, whatever the report needs.
        let purpose = if purpose == Purpose::Flow && self.save.is_some() { Purpose::Counts } else { purpose };
        let mut profile = report::load(&Sources { purpose, ..workspace.sources() })?;
        workspace.name_originals(&mut profile);
        if let Some(directory) = &self.save {
            save(&profile, &workspace.binary, directory)?;
        }
        Ok((status, Some(profile)))
    }

    fn command(
        &self,
        original: &Path,
        machine: &'static str,
        libraries: Option<Libraries>,
        workspace: &mut Workspace,
    ) -> Result<Command> {
        let (name, arguments) = self.command.split_first().expect("the program is a required argument");
        let mut command = Command::new(&workspace.binary);
        command.arg0(name);
        if machine != env::consts::ARCH {
            command = emulator::command(original, machine, name, self.sysroot.as_deref(), &workspace.spare("sysroot"))?;
            command.arg(&workspace.binary);
        }
        if let Some(libraries) = libraries {
            command.env(loader::SEARCH_PATH, libraries.install(workspace)?);
        }
        command.args(arguments).env("EELRS_PROFILE", &workspace.profiles);
        Ok(command)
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
