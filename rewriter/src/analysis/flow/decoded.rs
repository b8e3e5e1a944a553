//! The instructions of one routine that have been decoded so far, by address.

use eelrs_arch::{Addr, Flow, Instruction};
use rustc_hash::FxHashMap;

use super::Outline;
use crate::analysis::Program;

/// The index has a cell for each byte of code, in pages: a routine of unknown size may reach far, and touch little.
const PAGE_SIZE: usize = 256;
const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Decoded {
    /// In the order of decoding, so that one mostly follows the one before it.
    pub all: Vec<Instruction>,
    /// Indices into those.
    cells: Vec<u32>,
    /// Where the cells of each page start.
    pages: FxHashMap<u64, usize>,
    /// The page that was used last, and where its cells start.
    last_page: Option<(u64, usize)>,
}

impl Decoded {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { all: Vec::with_capacity(bytes / 3), cells: Vec::with_capacity(bytes + 3 * PAGE_SIZE), ..Self::default() }
    }

    #[inline]
    fn cell(&mut self, address: Addr) -> &mut u32 {
        let page = address.0 / PAGE_SIZE as u64;
        let start = match self.last_page {
            Some((last, start)) if last == page => start,
            _ => self.turn_to(page),
        };
        &mut self.cells[start + address.0 as usize % PAGE_SIZE]
    }

    fn turn_to(&mut self, page: u64) -> usize {
        let start = *self.pages.entry(page).or_insert(self.cells.len());
        if start == self.cells.len() {
            self.cells.resize(start + PAGE_SIZE, NONE);
        }
        self.last_page = Some((page, start));
        start
    }

    /// The index of the instruction at `address`, if it has been decoded.
    #[inline]
    pub fn find(&mut self, address: Addr) -> Option<usize> {
        Some(*self.cell(address)).filter(|&index| index != NONE).map(|index| index as usize)
    }

    /// Like [`Self::find`], but decodes it if need be. `None` if there is no instruction.
    #[inline]
    pub fn find_or_decode(&mut self, address: Addr, program: &Program<'_>, outline: &Outline) -> Option<usize> {
        self.find(address).or_else(|| self.decode(address, program, outline))
    }

    /// Goes on to the end of a routine of known size, or else for as long as control does, since all that will be wanted.
    fn decode(&mut self, address: Addr, program: &Program<'_>, outline: &Outline) -> Option<usize> {
        let (first, end) = (self.all.len(), outline.fragments[outline.fragment_at(address)?].end);
        program.decode_run(address, |instruction| {
            *self.cell(instruction.address) = self.all.len() as u32;
            self.all.push(instruction);
            let may_go_on = outline.has_size || matches!(instruction.flow, Flow::Next | Flow::Branch(_));
            may_go_on && instruction.end() < end && self.find(instruction.end()).is_none()
        });
        (self.all.len() > first).then_some(first)
    }
}
