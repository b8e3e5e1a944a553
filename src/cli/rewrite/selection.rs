//! From the list of `--select` to paths of the file that is being rewritten.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use eelrs_profile::routine_name;
use eelrs_rewriter::Routine;
use eelrs_rewriter::profiler::SelectedPath;

use super::list::{self, Entry};
use crate::cli::names::Names;

/// The paths that the list at `path` has for the file `input`, whose routines have these `names`.
pub(super) fn read(path: &Path, input: &Path, names: &Names<'_>) -> Result<Vec<SelectedPath>> {
    let name = path.display();
    let entries = list::read(path).with_context(|| name.to_string())?;
    let own = own_object(&entries, input, names).with_context(|| name.to_string())?;
    let mut paths = Vec::new();
    for entry in entries.iter().filter(|entry| entry.object.is_none() || entry.object.as_deref() == own) {
        let origin = format!("{name}, {}", entry.place);
        paths.push(resolve(entry, names, origin.clone()).context(origin)?);
    }
    Ok(paths)
}

/// Which of the objects that the list names is `input`. Reports name the rewritten file, which may be called anything.
fn own_object<'e>(entries: &'e [Entry], input: &Path, names: &Names<'_>) -> Result<Option<&'e str>> {
    let objects: BTreeSet<&str> = entries.iter().filter_map(|entry| entry.object.as_deref()).collect();
    if objects.len() <= 1 {
        return Ok(objects.first().copied());
    }
    let has_same_name = |object: &str| Path::new(object).file_name() == input.file_name();
    let has_same_stem = |object: &str| Path::new(object).file_prefix() == input.file_prefix();
    let has_its_routines = |object: &str| {
        let mut own = entries.iter().filter(|entry| entry.object.as_deref() == Some(object));
        own.all(|entry| find_routine(entry, names).is_ok())
    };
    let tests: [&dyn Fn(&str) -> bool; 3] = [&has_same_name, &has_same_stem, &has_its_routines];
    for test in tests {
        if let [object] = objects.iter().filter(|object| test(object)).collect::<Vec<_>>()[..] {
            return Ok(Some(object));
        }
    }
    let (objects, input) = (Vec::from_iter(objects).join(", "), input.display());
    bail!("it lists paths of {objects}, and nothing tells which is {input}; make the list with `report --object`")
}

fn resolve(entry: &Entry, names: &Names<'_>, origin: String) -> Result<SelectedPath> {
    let routine = find_routine(entry, names)?.address().0;
    let Some((end, number)) = list::parse_id(&entry.id) else {
        let is_time = entry.id.matches(':').count() == 2;
        let hint = if is_time { ", and a spreadsheet takes them for times unless the column is text" } else { "" };
        bail!("`{}` is no path id; they look like `0:3`{hint}", entry.id);
    };
    // After a rebuild, a routine that has not changed may still have moved.
    let moved_by = routine.wrapping_sub(entry.address.as_deref().map_or(Ok(routine), parse_address)?);
    let now = |block: &String| Ok(parse_address(block)?.wrapping_add(moved_by));
    let blocks = entry.blocks.as_ref().map(|blocks| blocks.iter().map(now).collect::<Result<_>>()).transpose()?;
    Ok(SelectedPath { routine, end, number, blocks, origin })
}

/// The routine at the entry's address, unless its name shows that it is another. Then, the one with the entry's name.
fn find_routine<'e>(entry: &Entry, names: &Names<'e>) -> Result<Routine<'e>> {
    let name = entry.symbol.as_ref().unwrap_or(&entry.function);
    let Some(address) = &entry.address else { return names.find(name) };
    let is_nameless = entry.function == routine_name(None, parse_address(address)?);
    let is_namesake = |routine: &Routine<'_>| {
        let Some(symbol) = routine.name() else { return true };
        is_nameless || symbol == name || routine_name(Some(symbol), 0) == entry.function
    };
    match names.find(address).ok().filter(is_namesake) {
        Some(routine) => Ok(routine),
        None => {
            names.find(name).with_context(|| format!("`{name}` is not at {address}, so the list is of another build"))
        }
    }
}

fn parse_address(text: &str) -> Result<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).map_err(|_| anyhow!("`{text}` is no address"))
}
