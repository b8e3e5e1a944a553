//! The names by which users pick routines.

use std::collections::HashMap;

use anyhow::{Result, bail};
use eelrs_profile::{Symbols, name_matches, routine_name};
use eelrs_rewriter::{Executable, Routine};
use regex::Regex;

/// Routines by all their symbols, their demangled names with and without the parameters, and their addresses.
pub struct Names<'e>(HashMap<String, Vec<Routine<'e>>>);

impl<'e> Names<'e> {
    pub fn of(executable: &'e Executable<'_>, symbols: &Symbols) -> Self {
        let mut names = Self(HashMap::new());
        for routine in executable.routines() {
            let address = routine.address();
            names.add(&address.to_string(), routine);
            for symbol in symbols_of(routine, symbols) {
                let shown = routine_name(symbol, address.0);
                let short = shown.match_indices('(').map(|(end, _)| &shown[..end]);
                for name in symbol.into_iter().chain([&*shown]).chain(short) {
                    names.add(name, routine);
                }
            }
        }
        names
    }

    fn add(&mut self, name: &str, routine: Routine<'e>) {
        let routines = self.0.entry(name.to_owned()).or_default();
        if routines.last().is_none_or(|last| last.id() != routine.id()) {
            routines.push(routine);
        }
    }

    pub fn find(&self, name: &str) -> Result<Routine<'e>> {
        let address = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        match self.0.get(&address.map_or(name.into(), |address| format!("{address:#x}"))).map_or(&[][..], Vec::as_slice)
        {
            [] => bail!("no routine is called `{name}`; `eelrs inspect` lists them"),
            &[routine] => Ok(routine),
            several => {
                let addresses: Vec<_> = several.iter().map(|routine| routine.address().to_string()).collect();
                bail!("several routines are called `{name}`; name it by one of {}", addresses.join(", "))
            }
        }
    }
}

/// Whether `pattern` matches any name of `routine`.
pub fn matches(pattern: &Regex, routine: Routine<'_>, symbols: &Symbols) -> bool {
    symbols_of(routine, symbols).any(|symbol| name_matches(pattern, symbol, routine.address().0))
}

/// First the one that the file itself has, or `None`.
fn symbols_of<'a>(routine: Routine<'a>, symbols: &'a Symbols) -> impl Iterator<Item = Option<&'a str>> {
    let others = symbols.at(routine.address().0).iter().map(|symbol| Some(symbol.as_str()));
    [routine.name()].into_iter().chain(others.filter(move |&symbol| symbol != routine.name()))
}
