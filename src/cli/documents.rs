//! `eelrs completions`, `eelrs man` and `eelrs glue`: files to install beside the command.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Command, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;

use super::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  eelrs completions bash > ~/.local/share/bash-completion/completions/eelrs")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  eelrs man | man -l -")]
pub struct Manual {}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eelrs glue make > eelrs.mk\n  eelrs glue cmake > cmake/Eelrs.cmake")]
pub struct Glue {
    /// Which file
    file: GlueFile,
}

#[derive(Clone, Copy, ValueEnum)]
enum GlueFile {
    /// eelrs.mk, with a pattern rule for NAME.prof
    Make,
    /// Eelrs.cmake, with the function eelrs_instrument
    Cmake,
    /// eelrs.h, with eelrs_reset() and eelrs_dump()
    Header,
}

impl Completions {
    pub fn execute(self, mut command: Command) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "eelrs", &mut script);
        output::write_stdout(|out| Ok(out.write_all(&script)?))
    }
}

impl Manual {
    pub fn execute(self, command: Command) -> Result<()> {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        output::write_stdout(|out| Ok(write_manual(&command, out)?))
    }
}

/// One page, with a section for each subcommand.
fn write_manual(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    write_examples(command, ".SH DESCRIPTION", out)?;
    for subcommand in command.get_subcommands() {
        let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
        writeln!(out, ".SH \"EELRS {}\"\n{about}.\n.PP", subcommand.get_name().to_uppercase())?;
        let page = Man::new(subcommand.clone());
        let mut sections = Vec::new();
        page.render_synopsis_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        let sections = String::from_utf8_lossy(&sections);
        for line in sections.lines().filter(|line| !line.starts_with(".SH")) {
            writeln!(out, "{line}")?;
        }
        write_examples(subcommand, ".PP", out)?;
    }
    Ok(())
}

fn write_examples(command: &Command, opening: &str, out: &mut dyn Write) -> io::Result<()> {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    writeln!(out, "{opening}\n.nf")?;
    for line in text.lines() {
        writeln!(out, "\\&{}", line.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq"))?;
    }
    writeln!(out, ".fi")
}

impl Glue {
    pub fn execute(self) -> Result<()> {
        let text = match self.file {
            GlueFile::Make => include_str!("../../integration/eelrs.mk"),
            GlueFile::Cmake => include_str!("../../integration/Eelrs.cmake"),
            GlueFile::Header => include_str!("../../include/eelrs.h"),
        };
        output::write_stdout(|out| Ok(out.write_all(text.as_bytes())?))
    }
}
