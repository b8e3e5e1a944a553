//! One routine's graph, instructions and source. Rows are arrays, which `page/data.js` gives names.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::index::Entry;
use super::shown;
use crate::attribution::Attribution;
use crate::model::{Graph, Way};
use crate::original::{SourceFile, SourceLine};
use crate::render::json::Address;

/// Lines around those that have code are shown too.
const CONTEXT_LINES: u32 = 2;

#[derive(Serialize)]
pub(super) struct Listing {
    blocks: Vec<BlockRow>,
    edges: Vec<EdgeRow>,
    files: Vec<FileRow>,
}

/// Address, count, count in the baseline, and instructions.
#[derive(Serialize)]
struct BlockRow(Address, u64, Option<u64>, Vec<InstructionRow>);

/// Offset in the block and text; and where it is known, index of the file and line.
#[derive(Serialize)]
#[serde(untagged)]
enum InstructionRow {
    Bare(u64, String),
    Placed(u64, String, usize, u32),
}

/// From, to, count, and count in the baseline.
#[derive(Serialize)]
struct EdgeRow(u32, u32, u64, Option<u64>);

/// Path, and the lines that could be read, by number.
#[derive(Serialize)]
struct FileRow(String, Vec<(u32, String)>);

impl Listing {
    pub fn new(entry: &Entry<'_, '_>, attribution: &Attribution<'_, '_>) -> Self {
        let original = entry.original;
        let routine = entry.routine();
        let baseline = entry.pair.and_then(|(pair, _)| Some((pair, &pair.shared.as_ref()?.flows[0])));
        // For each file, its index, an instruction from it, and its lines.
        let mut files = BTreeMap::<&SourceFile, (usize, u64, BTreeSet<u32>)>::new();
        let mut blocks = Vec::new();
        let charges = attribution.charges(entry.key(), &entry.flow);
        let charged: FxHashMap<_, _> = charges.iter().map(|charge| (charge.address, charge.line)).collect();
        let line_at = |address| charged.get(&address).copied().unwrap_or_else(|| original.lines.at(address));
        for ((index, block), &count) in (0..).zip(&routine.blocks).zip(&entry.flow.blocks) {
            let instructions = original.instructions(block).into_iter().map(|instruction| {
                let mut text = original.code().map(|code| code.text(&instruction)).unwrap_or_default();
                text.extend(original.comment(&instruction).map(|comment| format!("  # {comment}")));
                let offset = instruction.address.0 - block.address;
                let text = shown(&text);
                let next = files.len();
                let Some(SourceLine { file, line }) = line_at(instruction.address.0) else {
                    return InstructionRow::Bare(offset, text);
                };
                let (file, _, lines) = files.entry(file).or_insert((next, instruction.address.0, BTreeSet::new()));
                lines.extend(line.saturating_sub(CONTEXT_LINES).max(1)..=line.saturating_add(CONTEXT_LINES));
                InstructionRow::Placed(offset, text, *file, line)
            });
            let before = baseline.map(|(pair, flow)| flow.blocks[pair.common(1, index) as usize]);
            blocks.push(BlockRow(Address(block.address), count, before, instructions.collect()));
        }
        let graph = Graph::of(routine);
        let edges = graph.all().iter().filter_map(|&(from, way)| {
            let to = way.block()?;
            let before = baseline.map(|(pair, flow)| flow.taken(pair.common(1, from), Way::Block(pair.common(1, to))));
            Some(EdgeRow(from, to, entry.flow.taken(from, way), before))
        });
        let mut files: Vec<_> = files.into_iter().collect();
        files.sort_by_key(|(_, (index, ..))| *index);
        let files = files.into_iter().map(|(file, (_, address, lines))| {
            let text = |line| {
                Some((line, shown(&original.lines.text(SourceLine { file, line }, address)?.replace('\t', "    "))))
            };
            FileRow(shown(file.name()), lines.into_iter().filter_map(text).collect())
        });
        Self { blocks, edges: edges.collect(), files: files.collect() }
    }
}
