//! An LCOV tracefile, in the dialect that both 1.x and 2.x read. Routines that were left alone are not in it.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::lacks;
use crate::map::Routine;
use crate::model::{Flow, Graph, Need, Profile, add};
use crate::original::{Original, SourceLine};
use crate::{Result, printable};

#[derive(Default)]
struct SourceFile {
    /// The line and the entries, by symbol.
    functions: BTreeMap<String, (u32, u64)>,
    lines: BTreeMap<u32, u64>,
    /// By line, how often each way of each branch was taken, if the branch was reached.
    branches: BTreeMap<u32, Vec<Vec<Option<u64>>>>,
}

type Files<'o> = BTreeMap<&'o crate::original::SourceFile, SourceFile>;

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let (originals, mut files) = (Original::all(profile), Files::new());
    if let Some(first) = originals.first().filter(|_| !originals.iter().any(|original| original.lines.exist())) {
        let remedy = "compile it with -g, or pass the unstripped file or its debug file with --debug-info";
        return Err(lacks(first.object, "source lines", remedy));
    }
    for original in &originals {
        for (index, routine) in
            original.object.map.routines.iter().enumerate().filter(|(_, routine)| !routine.blocks.is_empty())
        {
            let flow = original.object.flow(index).unwrap_or_else(|| Flow::idle(routine));
            add_function(&mut files, original, routine, &flow);
            add_lines(&mut files, original, routine, &flow);
            if original.object.has(Need::Flow) {
                add_branches(&mut files, original, routine, &flow);
            }
        }
    }
    Ok(files.iter().try_for_each(|(path, file)| file.write(path.name(), out))?)
}

fn add_function<'o>(files: &mut Files<'o>, original: &'o Original<'_>, routine: &Routine, flow: &Flow) {
    let frame = original.lines.frames(routine.address).pop();
    let line = frame.as_ref().map_or_else(|| original.lines.at(routine.address), |frame| frame.line);
    let Some(SourceLine { file, line }) = line else { return };
    let symbol = routine
        .name
        .clone()
        .or(frame.map(|frame| frame.symbol.into()))
        .unwrap_or_else(|| routine.display_name().into());
    let file = files.entry(file).or_default();
    // Coverage alone, or a fork, leaves a routine that ran without entries.
    let entries = flow.entries.max(flow.blocks.iter().any(|&count| count > 0).into());
    // A comma would end the name.
    add(&mut file.functions.entry(printable(&symbol).replace(',', ";")).or_insert((line, 0)).1, entries);
}

/// One copy of a line ran as often as its busiest instruction, and its inlined copies add up.
fn add_lines<'o>(files: &mut Files<'o>, original: &'o Original<'_>, routine: &Routine, flow: &Flow) {
    let mut copies = FxHashMap::<_, u64>::default();
    for (block, &count) in routine.blocks.iter().zip(&flow.blocks) {
        let mut lines: Vec<_> =
            block.addresses().filter_map(|address| Some((original.lines.at(address)?, address))).collect();
        lines.dedup_by_key(|&mut (line, _)| line);
        for (line, address) in lines {
            let frames = if count == 0 { Vec::new() } else { original.lines.frames(address) };
            let calls: Vec<_> = frames.into_iter().skip(1).map(|frame| frame.line).collect();
            let most = copies.entry((line, calls)).or_default();
            *most = count.max(*most);
        }
    }
    for ((line, _), count) in copies {
        add(files.entry(line.file).or_default().lines.entry(line.line).or_default(), count);
    }
}

fn add_branches<'o>(files: &mut Files<'o>, original: &'o Original<'_>, routine: &Routine, flow: &Flow) {
    let graph = Graph::of(routine);
    for block in graph.branching_blocks() {
        let Some(line) = original.lines.at(original.last_address(&routine.blocks[block as usize])) else { continue };
        let ways = graph.ways(block).map(|way| (flow.blocks[block as usize] > 0).then(|| flow.taken(block, way)));
        files.entry(line.file).or_default().branches.entry(line.line).or_default().push(ways.collect());
    }
}

impl SourceFile {
    fn write(&self, path: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "TN:\nSF:{}", printable(path))?;
        self.functions.iter().try_for_each(|(symbol, (line, _))| writeln!(out, "FN:{line},{symbol}"))?;
        self.functions.iter().try_for_each(|(symbol, (_, count))| writeln!(out, "FNDA:{count},{symbol}"))?;
        write_totals("FN", self.functions.values().map(|&(_, count)| count), out)?;
        for (line, branches) in &self.branches {
            for (branch, ways) in branches.iter().enumerate() {
                for (way, count) in ways.iter().enumerate() {
                    writeln!(
                        out,
                        "BRDA:{line},{branch},{way},{}",
                        count.map_or("-".into(), |count| count.to_string())
                    )?;
                }
            }
        }
        write_totals("BR", self.branches.values().flatten().flatten().map(|count| count.unwrap_or(0)), out)?;
        self.lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        write_totals("L", self.lines.values().copied(), out)?;
        writeln!(out, "end_of_record")
    }
}

/// How many were found, and how many hit.
fn write_totals(prefix: &str, counts: impl Iterator<Item = u64>, out: &mut dyn Write) -> io::Result<()> {
    let (found, hit) = counts.fold((0, 0), |(found, hit), count| (found + 1, hit + u64::from(count > 0)));
    writeln!(out, "{prefix}F:{found}\n{prefix}H:{hit}")
}
