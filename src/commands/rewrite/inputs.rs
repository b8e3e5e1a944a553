//! The files that `--guide` and `--select` name.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use eelrs_profile::load::Sources;
use eelrs_rewriter::Executable;
use eelrs_rewriter::profiler::{Guide, SelectedPath};
use serde::Deserialize;

use crate::commands::names::Names;

pub(super) fn guide(path: &Path, executable: &Executable<'_>) -> Result<Guide> {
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
    Ok(Guide::new(&object.map, object.flows()))
}

/// A path as a file names it.
#[derive(Deserialize)]
struct Entry {
    function: String,
    id: String,
    /// Of the routine.
    address: Option<String>,
    blocks: Option<Vec<String>>,
}

pub(super) fn selected_paths(path: &Path, names: &Names<'_>) -> Result<Vec<SelectedPath>> {
    let name = path.display();
    let text = decode(&fs::read(path).with_context(|| name.to_string())?).with_context(|| name.to_string())?;
    let entries = if text.trim_start().starts_with('{') { json_entries(&text) } else { line_entries(&text) };
    let entries = entries.with_context(|| name.to_string())?;
    if entries.is_empty() {
        bail!(
            "{name}: it lists no path; give a line `FUNCTION ID` for each, as `eelrs report --view paths` shows them"
        );
    }
    let resolve = |(place, entry): (String, Entry)| {
        let origin = format!("{name}, {place}");
        resolve(&entry, names, origin.clone()).context(origin)
    };
    entries.into_iter().map(resolve).collect()
}

/// Text in any of the encodings that editors save in.
fn decode(bytes: &[u8]) -> Result<String> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Some(String::from_utf8_lossy(rest).into_owned()),
    };
    text.filter(|text| !text.contains('\0')).context("it is not text; give lines of `FUNCTION ID`")
}

fn json_entries(text: &str) -> Result<Vec<(String, Entry)>> {
    #[derive(Deserialize)]
    struct Report {
        paths: Vec<Entry>,
    }
    let report: Report =
        serde_json::from_str(text).context("it is not what `eelrs report --view paths --json` prints")?;
    Ok(report.paths.into_iter().enumerate().map(|(index, entry)| (format!("path {}", index + 1), entry)).collect())
}

fn line_entries(text: &str) -> Result<Vec<(String, Entry)>> {
    let is_separator = |c: char| c.is_whitespace() || c == ',';
    let mut entries = Vec::new();
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        // A `#` within a word belongs to it, as in `{lambda()#1}`.
        let comment =
            line.match_indices('#').find(|&(at, _)| line[..at].chars().last().is_none_or(char::is_whitespace));
        let (line, place) = (
            line[..comment.map_or(line.len(), |(at, _)| at)].trim_matches(is_separator),
            format!("line {}", index + 1),
        );
        if !line.is_empty() {
            let parts = line.rsplit_once(is_separator);
            let (function, id) =
                parts.with_context(|| format!("{place}: expected a function and a path id, such as `main 0:3`"))?;
            let function = function.trim_matches(is_separator).trim_matches('"').to_owned();
            entries.push((place, Entry { function, id: id.to_owned(), address: None, blocks: None }));
        }
    }
    Ok(entries)
}

fn resolve(entry: &Entry, names: &Names<'_>, origin: String) -> Result<SelectedPath> {
    let routine = names.find(entry.address.as_ref().unwrap_or(&entry.function))?.address().0;
    let id = entry.id.split_once(':').and_then(|(end, number)| Some((end.parse().ok()?, number.parse().ok()?)));
    let (end, number) = id.with_context(|| format!("`{}` is no path id; they look like `0:3`", entry.id))?;
    let address = |text: &String| {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map_err(|_| anyhow!("`{text}` is no address"))
    };
    let blocks = entry.blocks.as_ref().map(|blocks| blocks.iter().map(address).collect()).transpose()?;
    Ok(SelectedPath { routine, end, number, blocks, origin })
}
