//! `eelrs cache`.

use std::env;

use anyhow::{Context, Result};
use eelrs_profile::printable;
use eelrs_profile::render::text::{bytes, counted};

use super::output;
use super::rewrite::parse_size;
use crate::launch::cache::{Cache, Usage};

const BOUND: &str = "EELRS_CACHE_SIZE";
const DEFAULT_BOUND: u64 = 4 << 30;

const EXAMPLES: &str = "\
`eelrs run --follow` keeps its rewritten files in $XDG_CACHE_HOME/eelrs, or else in ~/.cache/eelrs. Past 4G, or the size
in $EELRS_CACHE_SIZE, those go that have been unused for longest.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Remove all that it holds; commands that are running are not disturbed
    #[arg(long)]
    clear: bool,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let cache = of_user()?;
        let name = cache.path.display().to_string();
        let amount = |usage: Usage| format!("{} in {}", bytes(usage.bytes), counted(usage.entries, "file"));
        let state = match self.clear {
            true => cache.trim(0).map(|removed| format!("removed {}", amount(removed))),
            false => cache.usage().map(|usage| format!("{}, of at most {}", amount(usage), bytes(cache.bound))),
        };
        let state = state.with_context(|| name.clone())?;
        output::write_stdout(|out| Ok(writeln!(out, "{}: {state}", printable(&name))?))
    }
}

pub fn of_user() -> Result<Cache> {
    let bound = match env::var_os(BOUND).filter(|text| !text.is_empty()) {
        Some(text) => {
            text.to_str().and_then(parse_size).with_context(|| format!("${BOUND}: expected a size, as in 2G"))?
        }
        None => DEFAULT_BOUND,
    };
    Cache::of_user(bound)
}
