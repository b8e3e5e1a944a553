//! `--mode afl`.

mod tool;

use std::path::Path;

use anyhow::{Context, Result};
use eelrs::{Executable, Routine};
use eelrs_profile::load::map_file;
use eelrs_profile::render::text::counted;
use eelrs_profile::{Symbols, name_matches};
use regex::Regex;

/// A target for `afl-fuzz` that is not yet on disk.
pub struct Target {
    pub bytes: Vec<u8>,
    /// What was instrumented, in one line.
    pub summary: String,
}

/// Instruments the routines of `input` that the patterns of `--only` and `--skip` choose.
pub fn rewrite(input: &Path, only: &[Regex], skip: &[Regex]) -> Result<Target> {
    let (executable, name) = (Executable::open(input)?, || input.display().to_string());
    let symbols = Symbols::find(&map_file(input).with_context(name)?, input);
    let is_wanted = |routine: Routine<'_>| {
        let mut names = vec![routine.symbol()];
        names.extend(symbols.at(routine.address()).iter().map(|symbol| Some(symbol.as_str())));
        let matches = |pattern| names.iter().any(|&symbol| name_matches(pattern, symbol, routine.address()));
        (only.is_empty() || only.iter().any(matches)) && !skip.iter().any(matches)
    };
    let (tool, edges) = tool::target(&executable, is_wanted).with_context(name)?;
    let mut bytes = Vec::new();
    tool.write_to(&mut bytes)?;

    let mut summary = format!("instrumented {} for afl-fuzz", counted(edges as u64, "edge"));
    if let left @ 1.. = executable.left_alone().len() {
        summary += &format!("; {} left alone", counted(left as u64, "routine"));
    }
    Ok(Target { bytes, summary })
}
