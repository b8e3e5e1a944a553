//! An LCOV tracefile, in the dialect that both 1.x and 2.x read.
//!
//! lcov 2 refuses a file in which functions, lines and branches seem to contradict each other. Counts are never bent
//! to please it, but a function or a branch may be listed at a line near its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashSet;

use crate::coverage::{Branch, Coverage, FileCoverage, Filter, Function, Ratio};
use crate::model::Profile;
use crate::original::{Original, SourceFile};
use crate::{Error, Result, printable};

/// The headers here are on any machine, so they do not show that the program's sources are.
const SYSTEM_DIRECTORY: &str = "/usr";

/// How often each line ran. Those of routines that were left alone have no count, and are not in the file.
type Lines = BTreeMap<u32, u64>;

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    profile.require_lines()?;
    let originals = Original::all(profile);
    let Some(first) = originals.first() else { return Ok(()) };
    let source = first.object.kept_source();
    let coverage = Coverage::new(&originals, Filter { source, function: None });
    if let Some(pattern) = source.filter(|_| coverage.files.is_empty()) {
        return Err(Error::NoSource(pattern.as_str().into()));
    }
    // genhtml stops at a file that it cannot read, such as one of Rust's standard library. But a machine that has none
    // of the sources can still make the tracefile for another.
    let is_own = |file: &SourceFile| !file.path().starts_with(SYSTEM_DIRECTORY) && file.path().is_file();
    let has_sources = coverage.files.keys().any(|file| is_own(file));
    for (file, its) in &coverage.files {
        if has_sources && !file.path().is_file() {
            first.gaps().missing_source(file.path());
            continue;
        }
        let lines: Lines = its.lines.iter().filter_map(|(&line, &runs)| Some((line, runs?))).collect();
        if lines.len() < its.lines.len() {
            first.gaps().uncounted_source(file.path());
        }
        if !lines.is_empty() {
            write_file(file, its, &lines, out)?;
        }
    }
    Ok(())
}

fn write_file(file: &SourceFile, coverage: &FileCoverage<'_>, lines: &Lines, out: &mut dyn Write) -> io::Result<()> {
    // Readers open the path, so its bytes stay as they are, unless they would break the record or steer a terminal.
    let path = file.path().as_os_str().as_bytes();
    let text = printable(file.name());
    out.write_all(b"TN:\nSF:")?;
    out.write_all(if text == file.name() { path } else { text.as_bytes() })?;
    writeln!(out)?;
    write_functions(&place_functions(coverage, lines), out)?;
    write_branches(&place_branches(coverage, lines), out)?;
    for (line, count) in lines {
        writeln!(out, "DA:{line},{count}")?;
    }
    write_totals("L", lines.values().copied(), out)?;
    writeln!(out, "end_of_record")
}

fn write_functions(functions: &BTreeMap<u32, Vec<&Function<'_>>>, out: &mut dyn Write) -> io::Result<()> {
    let mut records = Vec::new();
    let mut names = FxHashSet::default();
    for (&line, function) in functions.iter().flat_map(|(line, all)| all.iter().map(move |it| (line, it))) {
        for instance in function.instances() {
            let Some(calls) = instance.calls else { continue };
            // A comma would end the name. A name has one line, but the sides of an `#if` may both define it.
            let mut name = printable(instance.symbol).replace(',', ";");
            if !names.insert(name.clone()) {
                name = format!("{name}.{}", function.line);
            }
            records.push((line, name, calls));
        }
    }
    for (line, name, _) in &records {
        writeln!(out, "FN:{line},{name}")?;
    }
    for (_, name, calls) in &records {
        writeln!(out, "FNDA:{calls},{name}")?;
    }
    write_totals("FN", records.iter().map(|&(_, _, calls)| calls), out)
}

fn write_branches(branches: &BTreeMap<u32, Vec<&Branch>>, out: &mut dyn Write) -> io::Result<()> {
    for (line, all) in branches {
        for (number, branch) in all.iter().enumerate() {
            let was_reached = branch.was_reached();
            for (way, count) in branch.taken().enumerate() {
                let taken = if was_reached { count.to_string() } else { "-".into() };
                writeln!(out, "BRDA:{line},{number},{way},{taken}")?;
            }
        }
    }
    write_totals("BR", branches.values().flatten().flat_map(|branch| branch.taken()), out)
}

/// How many were found, and how many hit.
fn write_totals(prefix: &str, counts: impl Iterator<Item = u64>, out: &mut dyn Write) -> io::Result<()> {
    let Ratio { covered, total } = Ratio::of(counts.map(|count| count > 0));
    writeln!(out, "{prefix}F:{total}\n{prefix}H:{covered}")
}

/// The functions, by the line at which they are listed.
///
/// The dialect has no last line, so lcov 2 lets a function reach to the next, and allows one that never ran no line
/// that did. A closure that never ran would thus own the rest of the function around it. It is listed at the line of
/// that function instead, where lcov takes it for a further instance.
fn place_functions<'c, 'o>(coverage: &'c FileCoverage<'o>, lines: &Lines) -> BTreeMap<u32, Vec<&'c Function<'o>>> {
    let mut by_line = BTreeMap::<u32, Vec<_>>::new();
    for function in coverage.functions().filter(|function| function.calls.is_some()) {
        by_line.entry(function.line).or_default().push(function);
    }
    let mut placed = BTreeMap::new();
    let mut displaced = Vec::new();
    let mut last = u32::MAX;
    let mut first_that_ran = None;
    for (line, mut functions) in by_line.into_iter().rev() {
        if functions.iter().any(|function| function.calls > Some(0)) {
            functions.append(&mut displaced);
            placed.insert(line, functions);
            first_that_ran = Some(line);
        } else if displaced.is_empty() && lines.range(line..=last).all(|(_, &count)| count == 0) {
            placed.insert(line, functions);
        } else {
            displaced.append(&mut functions);
        }
        last = line - 1;
    }
    let idle_end = lines.last_key_value().filter(|&(_, &count)| count == 0).map(|(&line, _)| line);
    if let Some(line) = first_that_ran.or(idle_end) {
        placed.entry(line).or_default().append(&mut displaced);
    }
    placed
}

/// The branches, by the line at which they are listed.
///
/// If a line with branches ran, lcov 2 wants one of them to have been reached. A call that does not return can prevent
/// that, and so can an optimiser. Such branches are listed at the next line that lcov allows them on.
fn place_branches<'c>(coverage: &'c FileCoverage<'_>, lines: &Lines) -> BTreeMap<u32, Vec<&'c Branch>> {
    let reached = coverage.branches().filter(|(_, branch)| branch.was_reached()).map(|(line, _)| line);
    let allowed: BTreeSet<u32> = coverage.lines_with(Some(0)).chain(reached).collect();
    let mut placed = BTreeMap::<u32, Vec<_>>::new();
    let (at_home, displaced): (Vec<_>, Vec<_>) =
        coverage.branches().filter(|(line, _)| lines.contains_key(line)).partition(|(line, _)| allowed.contains(line));
    for (line, branch) in at_home.into_iter().chain(displaced) {
        if let Some(&line) = allowed.range(line..).next().or(allowed.last()) {
            placed.entry(line).or_default().push(branch);
        }
    }
    placed
}
