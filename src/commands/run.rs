//! `eelrs run`.

mod libraries;
mod process;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use console::Term;
use eelrs_profile::load::Sources;
use regex::Regex;

use self::libraries::{Library, Loader};
use super::output;
use super::report::{self, ReportOptions};
use super::rewrite::RewriteOptions;

/// The status that `env` and `timeout` also use for their own failures.
const OWN_FAILURE: u8 = 125;

const EXAMPLE: &str = "\
Example:
  eelrs run -- gzip -c big.txt > /dev/null

The report goes to standard error. The exit status is the program's, or 125 if eelrs itself failed.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The program, by path or on $PATH, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Also rewrite the linked libraries whose file name matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    with_libs: Vec<Regex>,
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
                ExitCode::from(OWN_FAILURE)
            }
        }
    }

    fn run_and_report(self) -> Result<ExitStatus> {
        let (name, arguments) = self.command.split_first().expect("the program is a required argument");
        let original = process::find_program(Path::new(name))?;
        let program = self.rewrite.rewrite(&original)?;
        let options = self.report.for_stream(&Term::stderr())?;
        options.check(&original, &program.rewritten.map)?;
        output::message(&format!("{}: {}", original.display(), program.summary(Some(&original))));

        let workspace = Workspace::new(&original).context("cannot make a temporary directory; set TMPDIR")?;
        program.write(&workspace.binary)?;
        drop(program);
        let mut command = Command::new(&workspace.binary);
        if !self.with_libs.is_empty() {
            let search_path = workspace.add_libraries(&original, &self.with_libs, &self.rewrite);
            let search_path = search_path.with_context(|| original.display().to_string())?;
            command.envs(search_path.map(|path| (libraries::SEARCH_PATH, path)));
        }
        command.arg0(name).args(arguments).env("EELRS_PROFILE", &workspace.profiles);
        let status = process::run(&mut command).map_err(|error| workspace.explain_failed_start(&original, &error))?;
        if !status.success() {
            output::message(&format!("{} ended with {status}", original.display()));
        }
        if !self.rewrite.counts_anything() {
            return Ok(status);
        }
        if !workspace.has_profiles() {
            output::warning("the program wrote no profile, so there is nothing to report");
            return Ok(status);
        }
        let profile = report::load(&Sources { traces: options.needs_traces(), ..workspace.sources(&original) })?;
        let produce = |out: &mut dyn io::Write| Ok(eelrs_profile::report::write(&profile, &options, out)?);
        match output::write_stream(io::stderr().lock(), "standard error", produce) {
            Err(error) if !output::is_closed_pipe(&error) => Err(error),
            _ => Ok(status),
        }
    }
}

/// A temporary home for the rewritten program and its profiles.
struct Workspace {
    directory: tempfile::TempDir,
    /// It has the original's file name, which the process and its profiles are named after.
    binary: PathBuf,
    libraries: PathBuf,
    profiles: PathBuf,
}

impl Workspace {
    fn new(original: &Path) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("eelrs-").tempdir()?;
        let [bin, libraries, profiles] = ["bin", "libraries", "profiles"].map(|name| directory.path().join(name));
        [&bin, &libraries, &profiles].into_iter().try_for_each(fs::create_dir)?;
        Ok(Self { directory, binary: bin.join(original.file_name().unwrap_or_default()), libraries, profiles })
    }

    /// Puts the wanted libraries of `program` here, and returns the search path that leads to them.
    fn add_libraries(&self, program: &Path, wanted: &[Regex], options: &RewriteOptions) -> Result<Option<OsString>> {
        let Some(loader) = Loader::of(program)? else {
            output::warning("--with-libs does nothing for a static program");
            return Ok(None);
        };
        let linked = loader.list(program, None)?;
        for pattern in wanted.iter().filter(|pattern| !linked.iter().any(|library| library.matches(pattern))) {
            output::warning(&format!("--with-libs '{pattern}' matches no library; `ldd` lists them"));
        }
        let mut copies = Vec::new();
        for Library { path, name } in linked.iter().filter(|it| wanted.iter().any(|pattern| it.matches(pattern))) {
            match options.rewrite(path) {
                Ok(library) => {
                    output::message(&format!("{}: {}", path.display(), library.summary(Some(path))));
                    let copy = self.libraries.join(name.file_name().unwrap_or_default());
                    library.write(&copy)?;
                    copies.push((path, copy));
                }
                Err(error) => output::warning(&format!("{error:#}; it runs as it is")),
            }
        }
        let mut search_path = libraries::search_path(&self.libraries, std::iter::empty())?;
        let loaded = loader.list(&self.binary, Some(&search_path)).or_else(|_| {
            // The copies have another `$ORIGIN`, so they need to be told where the other libraries are.
            search_path = libraries::search_path(&self.libraries, linked.iter().filter_map(|it| it.path.parent()))?;
            loader.list(&self.binary, Some(&search_path))
        })?;
        for (path, _) in copies.iter().filter(|(_, copy)| !loaded.iter().any(|library| library.path == *copy)) {
            let cause = "the program asks for it by path or DT_RPATH, so it is not counted; use `eelrs rewrite` on it";
            output::warning(&format!("{}: {cause}", path.display()));
        }
        Ok(Some(search_path))
    }

    fn has_profiles(&self) -> bool {
        fs::read_dir(&self.profiles).is_ok_and(|mut entries| entries.next().is_some())
    }

    /// The original's debug file may be beside it.
    fn sources(&self, original: &Path) -> Sources {
        let home = fs::canonicalize(original).ok().and_then(|path| Some(path.parent()?.to_owned()));
        let (profiles, binaries) = (vec![self.profiles.clone()], vec![self.binary.clone()]);
        Sources { profiles, binaries, debug_info: home.into_iter().collect(), ..Sources::default() }
    }

    fn explain_failed_start(&self, original: &Path, error: &io::Error) -> anyhow::Error {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => "; if that file system forbids programs, set TMPDIR",
            io::ErrorKind::NotFound => "; its dynamic loader is missing",
            _ => "",
        };
        anyhow!("{}: cannot run its copy in {}: {error}{hint}", original.display(), self.directory.path().display())
    }
}
