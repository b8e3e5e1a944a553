//! The profile that `--guide` names.

use std::path::Path;

use anyhow::{Context, Result, bail};
use eelrs_profile::load::Sources;
use eelrs_rewriter::Executable;
use eelrs_rewriter::profiler::Guide;

use crate::cli::output;

pub(super) fn read(path: &Path, executable: &Executable<'_>) -> Result<Guide> {
    let profile = Sources { profiles: vec![path.into()], ..Sources::default() }.load()?;
    let hash = executable.hash();
    let mut of_this_file = profile.objects.iter().filter(|object| object.map.original == hash).peekable();
    if of_this_file.peek().is_none() {
        bail!(
            "{}: this profile is of another program, or of another build of it; profile this one with --mode edges",
            path.display()
        );
    }
    let object = of_this_file.find(|object| object.map.edges || object.map.paths && !object.map.selective);
    let object =
        object.with_context(|| format!("{}: a guide needs counts from --mode edges or paths", path.display()))?;
    for warning in &profile.warnings {
        output::warning(warning);
    }
    let mut guide = Guide::default();
    for (index, flow) in object.flows() {
        guide.add(&object.map.routines[index], &flow.blocks, flow.edges.into_iter());
    }
    Ok(guide)
}
