//! Ball-Larus path numbers, shared by the rewriter that assigns them and the reports that decode them.
//!
//! The paths that reach a block are numbered from zero: first those of its first arrival, then those of its second,
//! and so on. This is Ball and Larus's numbering on the reversed graph. It gives every end a dense range of its own,
//! and a block that one path reaches needs no register.

use super::{Arrival, Block, Departure};

/// How many paths reach each block of a routine.
#[derive(Debug)]
pub struct Numbering<'a> {
    blocks: &'a [Block],
    /// A row for each block: the number of the first path of each arrival, and then the total.
    firsts: Vec<u64>,
    /// Where each row starts, and where the last ends.
    rows: Vec<usize>,
}

/// A decoded path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// How it starts: anything but [`Arrival::Edge`].
    pub start: Arrival,
    /// The edges that it takes, in order, each by the block that it leaves.
    pub edges: Vec<Departure>,
    /// Its last block.
    pub last: u32,
}

impl<'a> Numbering<'a> {
    /// `None` if a block comes before one that it continues from, or if the numbers overflow.
    pub fn new(blocks: &'a [Block]) -> Option<Self> {
        let cells = blocks.iter().map(|block| block.arrivals.len() + 1).sum();
        let mut this = Self { blocks, firsts: Vec::with_capacity(cells), rows: Vec::with_capacity(blocks.len() + 1) };
        this.rows.push(0);
        for block in blocks {
            let mut total = 0u64;
            for arrival in &block.arrivals {
                this.firsts.push(total);
                total = total.checked_add(match arrival {
                    Arrival::Edge(from) => *this.row(from.block)?.last()?,
                    _ => 1,
                })?;
            }
            this.firsts.push(total);
            this.rows.push(this.firsts.len());
        }
        Some(this)
    }

    fn row(&self, block: u32) -> Option<&[u64]> {
        let end = *self.rows.get(block as usize + 1)?;
        Some(&self.firsts[self.rows[block as usize]..end])
    }

    /// How many paths reach `block`.
    pub fn paths_to(&self, block: u32) -> u64 {
        self.row(block).and_then(|row| row.last()).copied().unwrap_or(0)
    }

    /// What the block's `arrival` adds to the number of the path so far.
    pub fn increment(&self, block: u32, arrival: usize) -> u64 {
        self.firsts[self.rows[block as usize] + arrival]
    }

    /// How the path to `block` that has this number gets there, and its number until then. `None` if there is no
    /// such path.
    pub fn step_back(&self, block: u32, number: u64) -> Option<(Arrival, u64)> {
        let row = self.row(block)?;
        let arrival = row.partition_point(|&first| first <= number) - 1;
        Some((*self.blocks[block as usize].arrivals.get(arrival)?, number - row[arrival]))
    }

    /// The path to `last` that has this number, if there is one.
    pub fn decode(&self, last: u32, mut number: u64) -> Option<Path> {
        let (mut block, mut edges) = (last, Vec::new());
        loop {
            match self.step_back(block, number)? {
                (Arrival::Edge(from), before) => {
                    edges.push(from);
                    (block, number) = (from.block, before);
                }
                (start, _) => {
                    edges.reverse();
                    return Some(Path { start, edges, last });
                }
            }
        }
    }
}
