//! From a tool's edits to the new file.

use std::collections::HashSet;
use std::io::{BufWriter, Write};
use std::path::Path;

use eelrs_arch::Site;
use eelrs_arch::assembler::Target;
use eelrs_profile::map::Area;
use eelrs_profile::output::replace_file;
use eelrs_rewriter::analysis::{Doubt, RoutineId};
use eelrs_rewriter::driver::{ToolError, ToolRewrite};
use eelrs_rewriter::edit::Edits;
use eelrs_rewriter::elf::Output;
use eelrs_rewriter::link::Added;
use eelrs_rewriter::selection::Selection;
use eelrs_rewriter::splice::{self, Then};

use super::places::Edit;
use super::{MOST_COUNTERS, Tool, places};
use crate::{Error, Result, Routine};

impl Tool<'_> {
    /// Writes the edited program, with the original's permissions. The file is replaced in one step, or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, output) = (path.as_ref(), self.output()?);
        let written = replace_file(path, Some(&self.executable.metadata), |file| {
            let mut buffered = BufWriter::new(file);
            output.write_to(&mut buffered).and_then(|()| buffered.flush())
        });
        written.flatten().map_err(|error| Error::at(path.display(), error))
    }

    /// Writes the same bytes to `out`, unless an edit cannot be made.
    pub fn write_to(&self, out: &mut dyn Write) -> Result<()> {
        self.output()?.write_to(out).map_err(Error::new)
    }

    fn output(&self) -> Result<Output> {
        let name = self.executable.path.display();
        if self.length > MOST_COUNTERS {
            return Err(Error::at(name, "a tool has at most 512 MiB of counters and data"));
        }
        let mut selection = self.selection.clone();
        let deleted: HashSet<_> = self.edits.values().flatten().filter_map(Edit::deleted).collect();
        selection.reserved = self.executable.analysis().reserve(&self.wishes, &|address| deleted.contains(&address));
        for routine in self.executable.analysis().routines().filter(|_| !self.reserved.is_empty()) {
            *selection.reserved.entry(routine.id()).or_default() |= self.reserved;
        }
        selection.diverted_imports = self.stubs.imports.iter().map(|(&gate, &stub)| (gate, stub)).collect();
        let custom = ToolRewrite::new(&selection, self.length as u64, self.profiling)
            .map_err(|error| Error::at(&name, error))?;
        let all = &self.edits;
        let edit = |id: RoutineId, edits: &mut Edits<'_>| places::apply(all.get(&id).map_or(&[], Vec::as_slice), edits);
        // A routine without edits could be moved before, so all that it lacks is the reserved registers.
        let release = |selection: &mut Selection<'_>, failures: Vec<ToolError>| {
            for (id, doubt) in failures {
                if all.contains_key(&id) || selection.reserved.remove(&id).is_none() {
                    return Err((id, doubt));
                }
            }
            Ok(())
        };
        let mut code = custom.splice(&mut selection, edit, release).map_err(|failure| self.explain(&failure))?;

        let abi = self.executable.abi();
        // Wide results have to get from the original to the caller, whatever a wrapper does in between.
        let site = Site { pinned: abi.convention.wide_results, route: custom.route(), ..Site::default() };
        for (index, stub) in (0..).zip(&self.stubs.all) {
            let snippets: Vec<_> = stub.snippets.iter().collect();
            let then = match stub.then {
                Then::Jump(Target::Body(entry)) => match self.stubs.returns.get(&entry) {
                    Some(&[outer, inner]) if inner != index => Then::Jump(Target::Stub(outer)),
                    _ => stub.then,
                },
                other => other,
            };
            code.push(
                splice::stub(self.executable.analysis(), &snippets, &site, then)
                    .map_err(|cause| Error::at(&stub.place, cause))?,
            );
        }
        let returns = self.stubs.returns.iter().map(|(&entry, &[outer, _])| (entry, outer));
        let added = Added {
            module: &self.module,
            // A wrapper comes first, and leads on to the other.
            diverted_entries: returns.chain(self.stubs.entries.clone()).collect(),
            diverted_linkage: self.stubs.linkage.clone(),
            start_and_exit: self.stubs.start_and_exit,
        };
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
