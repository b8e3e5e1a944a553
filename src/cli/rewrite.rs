//! `eelrs rewrite`.

mod afl;
mod debug_file;
mod depfile;
mod guide;
mod list;
mod options;
mod selection;

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use eelrs_profile::output::resolved;
pub use options::{Program, RewriteOptions, parse_size};

use super::output;

const EXAMPLES: &str = "\
Examples:
  eelrs rewrite /usr/bin/gzip -o gzip.prof
  eelrs rewrite app libapp.so -o profiled/ --mode paths --metric time
  eelrs rewrite --in-place --quiet build/bin/*

Each process writes NAME.PID.eelprof into $EELRS_PROFILE, or else into the directory in which it started.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The programs and libraries to rewrite
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// The file to write, which may be the input, or - for standard output; a directory if it ends in / or there are several inputs
    #[arg(short, long, value_name = "OUT", required_unless_present = "in_place")]
    output: Option<PathBuf>,
    /// Replace each input
    #[arg(long, conflicts_with = "output")]
    in_place: bool,
    /// Also write a Makefile rule with the files that each output was made from
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,
    /// The input's debug file, or a directory of them, for debuggers of the output; may be repeated
    #[arg(long, value_name = "PATH")]
    debug_info: Vec<PathBuf>,
    #[command(flatten)]
    options: RewriteOptions,
}

impl Args {
    /// One input that fails does not stop the others.
    pub fn execute(mut self) -> Result<()> {
        self.options.debug_paths = std::mem::take(&mut self.debug_info);
        self.options.check()?;
        let outputs = self.outputs()?;
        self.check_outputs(&outputs)?;
        let jobs = || self.inputs.iter().zip(&outputs);
        let rules = self.depfile.as_ref().map(|_| depfile::rules(jobs(), &self.options.other_inputs())).transpose()?;
        let mut failures = 0;
        for (input, output) in jobs() {
            match self.options.rewrite_to(input, output, || self.directory().map_or(Ok(()), output::make_directory)) {
                Err(error) if outputs.len() == 1 => return Err(error),
                Err(error) => {
                    output::error(&error);
                    failures += 1;
                }
                Ok(()) => {}
            }
        }
        if failures > 0 {
            bail!("{failures} of {} inputs were not rewritten; mend them or leave them out", outputs.len());
        }
        if let (Some(path), Some(rules)) = (&self.depfile, rules) {
            output::write_file(path, |out| Ok(out.write_all(&rules)?))?;
        }
        Ok(())
    }

    /// Fails before anything is written, if an output would replace a profile, another output, or any input but its own.
    fn check_outputs(&self, outputs: &[PathBuf]) -> Result<()> {
        if self.output.as_deref().is_some_and(output::is_stdout) {
            if self.inputs.len() > 1 || self.depfile.is_some() {
                return Err(output::misuse("-o - is for one input, and goes without --depfile"));
            }
            return output::refuse_terminal();
        }
        let others: HashSet<_> = self.options.other_inputs().into_iter().map(resolved).collect();
        let inputs: HashSet<_> = self.inputs.iter().map(|input| resolved(input)).collect();
        let is_input = |path: &Path| [&inputs, &others].iter().any(|files| files.contains(&resolved(path)));
        for (input, output) in self.inputs.iter().zip(outputs) {
            output::refuse_profile(output)?;
            if is_input(output) && !output::is_in_place(input, output) {
                return Err(output::replaces_input(output));
            }
        }
        let Some(depfile) = self.depfile.as_deref().filter(|path| !output::is_stdout(path)) else { return Ok(()) };
        if is_input(depfile) {
            return Err(output::replaces_input(depfile));
        }
        if outputs.iter().any(|output| output::is_in_place(output, depfile)) {
            return Err(output::misuse(&format!("--depfile would replace the output {}", depfile.display())));
        }
        output::refuse_profile(depfile)
    }

    fn directory(&self) -> Option<&Path> {
        self.output.as_deref().filter(|output| self.inputs.len() > 1 || output.as_os_str().as_bytes().ends_with(b"/"))
    }

    fn outputs(&self) -> Result<Vec<PathBuf>> {
        let output = |input: &PathBuf| match self.directory() {
            Some(directory) => directory.join(input.file_name().unwrap_or_default()),
            // In place, an input that is called `-` is a file like any other.
            None if self.in_place && output::is_stdout(input) => Path::new(".").join(input),
            None => self.output.as_ref().unwrap_or(input).clone(),
        };
        let (outputs, mut seen): (Vec<_>, _) = (self.inputs.iter().map(output).collect(), HashSet::new());
        match outputs.iter().find(|output| !seen.insert(resolved(output))) {
            Some(twice) => Err(output::misuse(&format!(
                "two inputs would become {}; name a file only once, and give namesakes different directories",
                twice.display()
            ))),
            None => Ok(outputs),
        }
    }
}
