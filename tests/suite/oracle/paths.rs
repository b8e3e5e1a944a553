//! Cuts the true runs into blocks and paths, and holds the profile's blocks, edges and paths against them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::RangeInclusive;

use super::replay::{Run, Truth, returns_twice};
use super::syntax::{Flow, Slot};
use super::{Allowances, Oracle};
use crate::support::report::{FlowProfile, PathEnd, PathStart};

/// No target's path numbers overflow in a routine with fewer two-way decisions.
const DECISIONS_BEFORE_A_CUT: usize = 24;
const DECISIONS_PER_INDIRECT_JUMP: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Path {
    routine: u64,
    start: PathStart,
    blocks: Vec<u64>,
    end: PathEnd,
}

/// What the profile is free to choose.
struct Choices<'a> {
    oracle: &'a Oracle<'a>,
    /// Each block's instructions.
    blocks: BTreeMap<u64, Vec<u64>>,
    /// Loop and cut edges, by the blocks that they join.
    ending_edges: BTreeMap<(u64, u64), PathEnd>,
    /// Blocks whose indirect jump ends a path, wherever it goes.
    pointer_jumps: BTreeSet<u64>,
    /// Blocks after calls in which some path's number was lost.
    resumptions: BTreeSet<u64>,
}

pub fn compare(oracle: &Oracle, truth: &Truth, profile: &FlowProfile, allowances: &Allowances) {
    let listing = &oracle.listing;
    let choices = Choices::of(oracle, profile);
    choices.check_ending_edges();
    assert!(
        truth.switches_stacks || choices.resumptions.is_empty(),
        "in a program with one stack, paths were lost in the calls before {:x?}",
        choices.resumptions
    );

    let (mut blocks, mut edges, mut paths) = (Vec::new(), Vec::new(), Vec::new());
    for (run, &count) in truth.runs.iter().filter(|(run, _)| oracle.judges(run.routine)) {
        let sequence = choices.blocks_of(run);
        let steps: Vec<_> = sequence.windows(2).map(|pair| (pair[0], pair[1])).collect();
        let gotos: Vec<_> = steps.iter().filter(|(from, _)| choices.pointer_jumps.contains(from)).collect();
        let routine = &listing.routines[&run.routine];
        if routine.is_own && !allowances.computed_gotos.contains(&routine.name.as_str()) {
            assert!(gotos.is_empty(), "paths of {} end at the switch {:x?}", routine.name, gotos[0]);
        }
        blocks.extend(sequence.iter().map(|&block| (block, count)));
        edges.extend(steps.into_iter().map(|edge| (edge, count)));
        paths.extend(choices.cut(run, &sequence).into_iter().map(|path| (path, count)));
    }

    let found = profile.blocks.iter().map(|block| (block.address, block.count));
    oracle.compare("blocks", blocks, found, |&block| block, |&block| listing.describe(block));

    // Where a call returns twice, what follows it is not reached along an edge.
    let found = profile.edges.iter().filter(|edge| oracle.judges(edge.from));
    let found = found.filter(|edge| !returns_twice(listing.at(choices.last_instruction(edge.from))));
    let describe = |&(from, to): &(u64, u64)| format!("{} to {to:#x}", listing.describe(from));
    oracle.compare("edges", edges, found.map(|edge| ((edge.from, edge.to), edge.count)), |edge| edge.0, describe);

    let mut found = Vec::new();
    for row in profile.paths.iter().filter(|row| oracle.judges(row.routine)) {
        let distinct: BTreeSet<_> = row.blocks.iter().collect();
        assert!(distinct.len() == row.blocks.len(), "a path repeats a block: {row:x?}");
        let length = choices.length(&row.blocks);
        assert!(length.contains(&row.instructions), "a path of {length:?} instructions says otherwise: {row:x?}");
        let path = Path { routine: row.routine, start: row.start, blocks: row.blocks.clone(), end: row.end };
        found.extend(choices.split_at_resumptions(path).into_iter().map(|path| (path, row.count)));
    }
    let expected = paths
        .into_iter()
        .flat_map(|(path, count)| choices.split_at_resumptions(path).into_iter().map(move |path| (path, count)));
    let describe =
        |path: &Path| format!("{} {:?} {:x?} {:?}", listing.describe(path.routine), path.start, path.blocks, path.end);
    oracle.compare("paths", expected, found, |path| path.routine, describe);
}

impl<'a> Choices<'a> {
    fn of(oracle: &'a Oracle, profile: &FlowProfile) -> Self {
        let listing = &oracle.listing;
        let (blocks, ending_edges, pointer_jumps, resumptions) = Default::default();
        let mut choices = Self { oracle, blocks, ending_edges, pointer_jumps, resumptions };
        for block in profile.blocks.iter().filter(|block| block.count > 0 && oracle.judges(block.address)) {
            let mut instructions = vec![block.address];
            let mut length = listing.at(block.address).length();
            while length < block.instructions {
                let previous = *instructions.last().unwrap();
                assert!(!listing.at(previous).flow.ends_block(), "a block runs past {}", listing.describe(previous));
                instructions.push(listing.after(previous));
                length += listing.at(listing.after(previous)).length();
            }
            assert!(length == block.instructions, "the block at {} lacks its slot", listing.describe(block.address));
            choices.blocks.insert(block.address, instructions);
        }
        let paths = || profile.paths.iter().filter(|path| oracle.judges(path.routine));
        let starts: BTreeSet<_> = paths().map(|path| (path.blocks[0], path.start)).collect();
        let ends: BTreeSet<_> = paths().map(|path| (*path.blocks.last().unwrap(), path.end)).collect();
        let inside: BTreeSet<_> = paths().flat_map(|path| path.blocks.windows(2)).collect();
        for edge in profile.edges.iter().filter(|edge| !inside.contains(&[edge.from, edge.to][..])) {
            let joins =
                |end: &PathEnd| ends.contains(&(edge.from, *end)) && starts.contains(&(edge.to, start_after(*end)));
            let end = [PathEnd::Loop, PathEnd::Cut].into_iter().find(joins);
            choices.ending_edges.extend(end.map(|end| ((edge.from, edge.to), end)));
        }
        let jumps = ends
            .iter()
            .filter(|&&(block, end)| end == PathEnd::Jump && choices.flow_out_of(block) == Flow::IndirectJump);
        choices.pointer_jumps = jumps.map(|&(block, _)| block).collect();
        choices.resumptions =
            starts.iter().filter(|(_, start)| *start == PathStart::Resumed).map(|&(block, _)| block).collect();
        choices
    }

    fn instructions(&self, block: u64) -> &[u64] {
        let describe = || self.oracle.listing.describe(block);
        self.blocks.get(&block).unwrap_or_else(|| panic!("the profile has no executed block at {}", describe()))
    }

    /// How many instructions a path runs. Its blocks do not always tell whether a slot was skipped.
    fn length(&self, blocks: &[u64]) -> RangeInclusive<u64> {
        let listing = &self.oracle.listing;
        let (mut least, mut open) = (0, 0);
        for (index, &block) in blocks.iter().enumerate() {
            least += self.instructions(block).iter().map(|&address| listing.at(address).length()).sum::<u64>();
            let last = self.last_instruction(block);
            match blocks.get(index + 1) {
                _ if listing.at(last).slot != Slot::IfTaken => {}
                Some(&next) if listing.at(last).target != Some(next) => {}
                Some(&next) if listing.after(last) != next => least += 1,
                _ => open += 1,
            }
        }
        least..=least + open
    }

    fn last_instruction(&self, block: u64) -> u64 {
        *self.instructions(block).last().unwrap()
    }

    fn flow_out_of(&self, block: u64) -> Flow {
        self.oracle.listing.at(self.last_instruction(block)).flow
    }

    fn check_ending_edges(&self) {
        let listing = &self.oracle.listing;
        for (&(from, to), end) in &self.ending_edges {
            let edge = format!("the edge from {} to {to:#x}", listing.describe(from));
            if *end == PathEnd::Loop {
                assert!(listing.reaches(to, from), "{edge} is called a loop's, but lies on no cycle");
                continue;
            }
            let decisions = listing.body(listing.at(from).routine).map(|instruction| match instruction.flow {
                Flow::Branch => 1,
                Flow::IndirectJump => DECISIONS_PER_INDIRECT_JUMP,
                _ => 0,
            });
            assert!(decisions.sum::<usize>() >= DECISIONS_BEFORE_A_CUT, "{edge} is cut, in a small routine");
        }
    }

    /// Panics unless the run consists of whole blocks.
    fn blocks_of(&self, run: &Run) -> Vec<u64> {
        let (mut blocks, mut rest) = (Vec::new(), &run.instructions[..]);
        while let Some(&block) = rest.first() {
            let describe = || self.oracle.listing.describe(block);
            let after = rest.strip_prefix(self.instructions(block));
            rest = after.unwrap_or_else(|| panic!("the block at {} did not run as a whole", describe()));
            blocks.push(block);
        }
        blocks
    }

    fn cut(&self, run: &Run, sequence: &[u64]) -> Vec<Path> {
        let (mut paths, mut start, mut blocks) = (Vec::new(), run.start, Vec::new());
        for (index, &block) in sequence.iter().enumerate() {
            blocks.push(block);
            let end = match sequence.get(index + 1) {
                Some(_) if self.pointer_jumps.contains(&block) => Some(PathEnd::Jump),
                Some(&next) => self.ending_edges.get(&(block, next)).copied(),
                None => Some(run.end),
            };
            if let Some(end) = end {
                paths.push(Path { routine: run.routine, start, blocks: mem::take(&mut blocks), end });
                start = start_after(end);
            }
        }
        paths
    }

    /// Which activations lose their number is up to the runtime, so both sides are split wherever one did.
    fn split_at_resumptions(&self, path: Path) -> Vec<Path> {
        let joined = |&from: &u64, to: &u64| !self.resumptions.contains(to) || self.flow_out_of(from) != Flow::Call;
        let (routine, start, end) = (path.routine, start_after(PathEnd::InCall), PathEnd::InCall);
        let piece = |blocks: &[u64]| Path { routine, start, blocks: blocks.to_vec(), end };
        let mut pieces: Vec<_> = path.blocks.chunk_by(joined).map(piece).collect();
        pieces[0].start = path.start;
        pieces.last_mut().unwrap().end = path.end;
        pieces
    }
}

/// How the next path starts, if the same run goes on.
fn start_after(end: PathEnd) -> PathStart {
    match end {
        PathEnd::Loop => PathStart::Loop,
        PathEnd::Cut => PathStart::Cut,
        PathEnd::InCall => PathStart::Resumed,
        PathEnd::Jump | PathEnd::Return => PathStart::Label,
    }
}
