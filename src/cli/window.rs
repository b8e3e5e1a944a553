//! `eelrs window` and `eelrs top`: what running processes count in some seconds.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use console::Term;
use eelrs_profile::load::merged::{self, Kind};
use eelrs_profile::load::{Purpose, Snapshot, Sources};
use eelrs_profile::render::text::{counted, duration};
use eelrs_profile::{printable, report};

use super::report::{Binaries, ReportOptions};
use super::{merge, output};

/// The lines of a screen that are not rows of its table.
const MARGINS: usize = 8;

const WINDOW_EXAMPLES: &str = "\
Examples:
  EELRS_PROFILE=live ./server.prof &
  eelrs window live --seconds 10 -o steady.eelprof
  eelrs report steady.eelprof

The processes are neither stopped nor signalled.";

#[derive(clap::Args)]
#[command(after_help = WINDOW_EXAMPLES)]
pub struct Window {
    /// Where running processes have their profiles
    directory: PathBuf,
    /// For how long to count
    #[arg(long, value_name = "N", default_value = "10", value_parser = parse_seconds)]
    seconds: Duration,
    /// Where to write the merged profile, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    binaries: Binaries,
}

#[derive(clap::Args)]
#[command(mut_arg("view", |view| view.default_value("functions")))]
pub struct Top {
    /// Where running processes have their profiles
    directory: PathBuf,
    /// For how long each screen counts
    #[arg(long, value_name = "N", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// End after this many screens, and not only at Ctrl-C
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    binaries: Binaries,
    #[command(flatten)]
    report: ReportOptions,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|seconds| !seconds.is_zero()).ok_or("expected a number above 0")
}

/// Takes snapshots of a directory, and tells what lies between each two.
struct Watch {
    sources: Sources,
    last: (Instant, Snapshot),
}

impl Watch {
    fn start(sources: Sources) -> Result<Self> {
        let last = (Instant::now(), Snapshot::take(&sources.profiles)?);
        if !last.1.has_live_profiles() {
            let name = sources.profiles[0].display();
            bail!("{name}: all its profiles are of processes that have ended; `eelrs report` shows those");
        }
        Ok(Self { sources, last })
    }

    /// Waits until the last snapshot is as old as `length`. Returns how old it really is by then, and the difference.
    fn next(&mut self, length: Duration) -> Result<(Duration, Sources)> {
        thread::sleep(length.saturating_sub(self.last.0.elapsed()));
        let (now, until) = (Instant::now(), Snapshot::take(&self.sources.profiles)?);
        let (then, since) = std::mem::replace(&mut self.last, (now, until.clone()));
        Ok((now - then, Sources { since: Some(since), until: Some(until), ..self.sources.clone() }))
    }
}

impl Window {
    pub fn execute(self) -> Result<()> {
        if output::is_stdout(&self.output) {
            output::refuse_terminal()?;
        }
        // A window cannot be had again, so all that can fail is tried first.
        output::check_replaceable(&self.output)?;
        output::check_writable(&self.output)?;
        let sources = Sources { purpose: Purpose::Merging, ..self.binaries.sources(vec![self.directory]) };
        let (length, sources) = Watch::start(sources)?.next(self.seconds)?;
        let profile = merge::load(&sources)?;
        output::write_file(&self.output, |out| Ok(merged::write(&profile, Kind::Sum, out)?))?;
        let (processes, length) = (counted(profile.processes(), "process"), duration(length.as_nanos() as f64));
        output::message(&format!("{processes} counted something in {length}"));
        Ok(())
    }
}

impl Top {
    pub fn execute(self) -> Result<()> {
        let screen = Term::stdout();
        let purpose = self.report.for_stream(&screen)?.purpose();
        let name = printable(&self.directory.to_string_lossy()).into_owned();
        let mut watch = Watch::start(Sources { purpose, ..self.binaries.sources(vec![self.directory]) })?;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let (length, sources) = watch.next(self.seconds)?;
            let profile = sources.load()?;
            // The terminal may have changed its size.
            let mut options = self.report.for_stream(&screen)?;
            if screen.is_term() {
                options.top.get_or_insert(usize::from(screen.size().0).saturating_sub(MARGINS).max(1));
            }
            let mut page = Vec::new();
            report::write(&profile, &options, &mut page)?;
            if !options.json {
                let (processes, length) = (counted(profile.processes(), "process"), duration(length.as_nanos() as f64));
                page.splice(..0, format!("{name}: {processes} at work in the last {length}\n\n").into_bytes());
            }
            if screen.is_term() {
                screen.clear_screen()?;
            }
            output::write_stdout(|out| Ok(out.write_all(&page)?))?;
            super::report::warn(&profile);
        }
        Ok(())
    }
}
