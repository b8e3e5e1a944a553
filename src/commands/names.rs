//! The names by which users pick one routine.

use std::collections::HashMap;

use anyhow::{Result, bail};
use eelrs_profile::routine_name;
use eelrs_rewriter::{Executable, Routine};

/// Routines by their symbols, their demangled names with and without the parameters, and their addresses.
pub struct Names<'e>(HashMap<String, Vec<Routine<'e>>>);

impl<'e> Names<'e> {
    pub fn of(executable: &'e Executable<'_>) -> Self {
        let mut names: HashMap<String, Vec<Routine<'_>>> = HashMap::new();
        for routine in executable.routines() {
            let (shown, address) = (routine_name(routine.name(), routine.address().0), routine.address().to_string());
            let short = shown.match_indices('(').map(|(end, _)| &shown[..end]);
            for name in routine.name().into_iter().chain([&*shown, &address]).chain(short) {
                let routines = names.entry(name.to_owned()).or_default();
                routines.extend(routines.last().is_none_or(|last| last.id() != routine.id()).then_some(routine));
            }
        }
        Self(names)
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
