//! A branch and its outcomes, in words.

use eelrs_arch::{Flow, Instruction};

use super::{Original, SourceLine};
use crate::demangle;
use crate::map::Routine;
use crate::model::Way;
use crate::names::on_one_line;

const LONGEST_SOURCE: usize = 64;

/// The choice at the end of a block.
pub(crate) struct Branch<'o, 'a> {
    original: &'o Original<'a>,
    routine: &'o Routine,
    instructions: Vec<Instruction>,
    /// Where the block ends.
    end: u64,
    pub address: u64,
    pub line: Option<SourceLine<'o>>,
}

impl<'o, 'a> Branch<'o, 'a> {
    pub fn new(original: &'o Original<'a>, routine: &'o Routine, block: u32) -> Self {
        let block = &routine.blocks[block as usize];
        let instructions = original.instructions(block);
        let address = original.last_address(block);
        let end = block.address + block.size();
        let line = original.lines.at(address);
        Self { original, routine, instructions, end, address, line }
    }

    /// `file:line`, or else the address.
    pub fn place(&self) -> String {
        self.original.place(self.address)
    }

    /// Its line of source, or else its [instructions](Self::disassembly).
    pub fn text(&self) -> String {
        let source = self.line.and_then(|line| self.original.lines.text(line, self.address));
        source.map_or_else(|| self.disassembly(), |text| on_one_line(&text, LONGEST_SOURCE))
    }

    /// The instruction that computes the condition, and the branch.
    pub fn disassembly(&self) -> String {
        let (Some(code), Some((last, before))) = (self.original.code(), self.instructions.split_last()) else {
            return String::new();
        };
        let condition = before.iter().rfind(|instruction| instruction.writes.overlaps(last.reads));
        condition.into_iter().chain([last]).map(|instruction| code.text(instruction)).collect::<Vec<_>>().join("; ")
    }

    /// The inlined functions that it is in, innermost first, each with where it was called: `f at :3, in g at a.c:9`.
    pub fn inlined(&self) -> Option<String> {
        let frames = self.original.lines.frames(self.address);
        let calls = frames.windows(2).filter(|pair| !pair[0].symbol.is_empty()).map(|pair| match pair[1].line {
            Some(call) => format!("{} at {}", demangle(pair[0].symbol), call.beside(self.line)),
            None => demangle(pair[0].symbol).into_owned(),
        });
        Some(calls.collect::<Vec<_>>().join(", in ")).filter(|text| !text.is_empty())
    }

    /// Whether `way` only goes on to the next instruction.
    pub fn falls(&self, way: Way) -> bool {
        let Way::Block(to) = way else { return false };
        let next = self.instructions.last().map_or(self.end, |last| last.end().0);
        let is_table = self.instructions.last().is_some_and(|last| last.flow == Flow::IndirectJump);
        !is_table && self.routine.blocks[to as usize].address == next
    }

    /// As in `jumps to :14` or `falls to 0x1139`.
    pub fn outcome(&self, way: Way) -> String {
        let Way::Block(to) = way else { return "leaves".into() };
        let block = &self.routine.blocks[to as usize];
        // Neither the branch's own line nor one stray instruction, as of a late prologue, tells where the block leads.
        let lines = block.addresses().filter_map(|address| self.original.lines.at(address));
        let lines: Vec<_> = lines.filter(|&line| Some(line) != self.line).collect();
        let line = lines.windows(2).find(|pair| pair[0] == pair[1]).map_or(lines.first(), <[_]>::first);
        let destination = line.map_or_else(|| format!("{:#x}", block.address), |line| line.beside(self.line));
        format!("{} to {destination}", if self.falls(way) { "falls" } else { "jumps" })
    }
}
