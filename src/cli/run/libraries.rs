//! `--with-libs`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use regex::Regex;

use crate::cli::output;
use crate::cli::rewrite::{Program, RewriteOptions};
use crate::launch::emulator::Emulator;
use crate::launch::loader::{Library, Loader};
use crate::launch::workspace::Workspace;

/// The libraries of a program, and rewritten copies of some that are not yet on disk.
pub struct Libraries {
    loader: Loader,
    linked: Vec<Library>,
    rewritten: Vec<(Library, Program)>,
}

impl Libraries {
    /// Rewrites the `wanted` libraries of `program`, unless it is static.
    pub fn rewrite(
        program: &Path,
        emulator: Option<&Emulator>,
        wanted: &[Regex],
        options: &RewriteOptions,
    ) -> Result<Option<Self>> {
        let Some(loader) = Loader::of(program, emulator)? else {
            output::warning("--with-libs does nothing for a static program");
            return Ok(None);
        };
        let linked = loader.list(program, None)?;
        for pattern in wanted.iter().filter(|pattern| !linked.iter().any(|library| library.matches(pattern))) {
            let names: Vec<_> = linked.iter().map(|library| library.name.to_string_lossy()).collect();
            output::warning(&format!("--with-libs '{pattern}' matches no library; there are {}", names.join(", ")));
        }
        let mut rewritten = Vec::new();
        for library in linked.iter().filter(|library| wanted.iter().any(|pattern| library.matches(pattern))) {
            match options.rewrite(&library.path) {
                Ok(copy) => {
                    options.announce(&library.path, &copy, Some(&library.path));
                    rewritten.push((library.clone(), copy));
                }
                Err(error) => output::warning(&format!("{error:#}; it runs as it is")),
            }
        }
        Ok(Some(Self { loader, linked, rewritten }))
    }

    /// Puts the copies into `workspace`, and returns the search path that leads to them.
    pub fn install(self, workspace: &mut Workspace) -> Result<OsString> {
        for (library, program) in self.rewritten {
            program.write(&workspace.add_library(&library)?)?;
        }
        let (search_path, loaded) = workspace.search_path(&self.loader, &self.linked)?;
        for path in workspace.bypassed_libraries(&loaded) {
            let cause = "the program asks for it by path or DT_RPATH, so it is not counted; add --follow";
            output::warning(&format!("{}: {cause}", path.display()));
        }
        Ok(search_path)
    }
}
