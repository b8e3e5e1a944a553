//! From a tool's edits to the new file.

use std::path::Path;

use eelrs_arch::Site;
use eelrs_profile::map::Area;
use eelrs_profile::output::replace_file;
use eelrs_rewriter::analysis::{Doubt, RoutineId};
use eelrs_rewriter::edit::Added;
use eelrs_rewriter::profiler::Custom;

use super::{MOST_COUNTERS, Tool, places};
use crate::{Error, Result, Routine};

impl Tool<'_> {
    /// Writes the edited program, with the original's permissions. The file is replaced in one step, or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.bytes()?);
        let written = replace_file(path, Some(&self.executable.metadata), |mut file| {
            std::io::Write::write_all(&mut file, &bytes)
        });
        written.flatten().map_err(|error| Error::at(path.display(), error))
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        let name = self.executable.path.display();
        if self.length > MOST_COUNTERS {
            return Err(Error::at(name, "a tool has at most 512 MiB of counters and data"));
        }
        let mut selection = self.selection.clone();
        selection.reserved = self.reserved;
        selection.diverted_imports = self.stubs.imports.iter().map(|(&gate, &stub)| (gate, stub)).collect();
        let custom = Custom::new(&selection, self.length as u64).map_err(|error| Error::at(&name, error))?;
        let all = &self.edits;
        let mut code = loop {
            let spliced = custom.splice(&selection, |routine, edits| {
                places::apply(all.get(&routine.id()).map_or(&[], Vec::as_slice), edits)
            });
            let doubts = match spliced {
                Ok(code) => break code,
                Err(doubts) => doubts,
            };
            // A routine without edits could be moved before, so all that it lacks is the reserved registers.
            for failure @ (id, _) in &doubts {
                if all.contains_key(id) || !selection.exempt.insert(*id) {
                    return Err(self.explain(failure));
                }
            }
        };
        let abi = self.executable.abi();
        // Wide results have to get from the original to the caller, whatever a wrapper does in between.
        let site = Site { pinned: abi.wide_results, per_thread: custom.is_per_thread(), ..Site::default() };
        for stub in &self.stubs.all {
            let snippets: Vec<_> = stub.snippets.iter().collect();
            code.push(selection.stub(&snippets, &site, stub.then).map_err(|cause| Error::at(&stub.place, cause))?);
        }
        let diverted_entries = self.stubs.entries.iter().map(|(&entry, &stub)| (entry, stub)).collect();
        let added = Added { module: &self.module, diverted_entries, start_and_exit: self.stubs.start_and_exit };
        custom.link(&selection, code, &added, self.areas()).map_err(|error| Error::at(&name, error))
    }

    fn explain(&self, (id, doubt): &(RoutineId, Doubt)) -> Error {
        let routine = Routine { executable: self.executable, inner: self.executable.analysis().routine(*id) };
        match doubt {
            Doubt::Edit(address, cause) => Error::at(format_args!("{address} in {routine}"), cause),
            _ => Error::at(routine, doubt),
        }
    }

    fn areas(&self) -> Vec<Area> {
        let counters =
            self.counters.iter().map(|(name, keys)| Area::Counters(name.clone(), keys.clone().into_iter().collect()));
        counters.chain(self.data.iter().map(|(name, &(first, size))| Area::Data(name.clone(), first, size))).collect()
    }
}
