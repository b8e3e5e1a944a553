//! The new code of one routine, from labels to addresses and bytes.

use eelrs_arch::assembler::{FrameNote, Label, Mark, Placement, Reference, Target};
use eelrs_arch::{Addr, Isa, NewAddr};

use crate::analysis::Program;
use crate::splice::{Piece, Spliced};
use crate::unwind::{MovedFrame, Stretch};
use crate::{Error, Result};

/// Spliced code whose references to its own labels all reach.
pub(super) struct Unit {
    pub(super) spliced: Spliced,
    /// The offset of each label.
    offsets: Vec<u32>,
    pub(super) size: u32,
    pub(super) address: NewAddr,
    pub(super) table_addresses: Vec<NewAddr>,
}

/// The size of `mark` at `offset`.
fn size_of(mark: &Mark, offset: u32) -> u32 {
    match *mark {
        Mark::Reference(reference) => reference.size.into(),
        Mark::Align(alignment) => offset.next_multiple_of(alignment.into()) - offset,
        Mark::Bind(_) | Mark::Frame(_) => 0,
    }
}

fn out_of_reach(reference: &Reference) -> Error {
    Error::Unsupported(format!(
        "the new code is too far from what it refers to ({:?}); instrument fewer routines, with --only",
        reference.target
    ))
}

impl Unit {
    /// `address` is a first guess.
    pub(super) fn new(spliced: Spliced, address: NewAddr, isa: &dyn Isa) -> Result<Self> {
        let offsets = vec![0; spliced.label_count as usize];
        let mut unit = Self { spliced, offsets, size: 0, address, table_addresses: Vec::new() };
        unit.relax(isa)?;
        Ok(unit)
    }

    /// Each mark with its offset, and with the number of settled bytes before it.
    fn marks(&self) -> impl Iterator<Item = (u32, usize, &Mark)> {
        self.spliced.code.marks.iter().scan(0, |added, (settled, mark)| {
            let offset = settled + *added;
            *added += size_of(mark, offset);
            Some((offset, *settled as usize, mark))
        })
    }

    /// Widens references to labels until all reach. They never shrink, so this ends.
    fn relax(&mut self, isa: &dyn Isa) -> Result<()> {
        loop {
            let mut added = 0;
            for (settled, mark) in &self.spliced.code.marks {
                if let Mark::Bind(label) = mark {
                    self.offsets[label.0 as usize] = settled + added;
                }
                added += size_of(mark, settled + added);
            }
            self.size = self.spliced.code.bytes.len() as u32 + added;
            let mut hole = [0; Reference::MAX_SIZE];
            let falls_short = |(_, (offset, _, mark)): &(usize, (u32, usize, &Mark))| match mark {
                Mark::Reference(reference @ Reference { target: Target::Label(label), .. }) => {
                    let placement = Placement { at: self.address + u64::from(*offset), target: self.label(*label) };
                    !isa.fill(reference, placement, &mut hole[..reference.size.into()])
                }
                _ => false,
            };
            let short: Vec<usize> = self.marks().enumerate().filter(falls_short).map(|(index, _)| index).collect();
            if short.is_empty() {
                return Ok(());
            }
            self.widen(&short, isa)?;
        }
    }

    fn widen(&mut self, marks: &[usize], isa: &dyn Isa) -> Result<()> {
        for &index in marks {
            if let (_, Mark::Reference(reference)) = &mut self.spliced.code.marks[index]
                && !isa.widen(reference)
            {
                return Err(out_of_reach(reference));
            }
        }
        Ok(())
    }

    /// Widens the references with these indices, which [`Self::write`] has returned.
    pub(super) fn grow(&mut self, marks: &[usize], isa: &dyn Isa) -> Result<()> {
        self.widen(marks, isa)?;
        self.relax(isa)
    }

    pub(super) fn label(&self, label: Label) -> NewAddr {
        self.address + u64::from(self.offsets[label.0 as usize])
    }

    /// The new address for `address` in a sorted list of the spliced code's.
    pub(super) fn find(&self, list: &[(Addr, Label)], address: Addr) -> Option<NewAddr> {
        list.binary_search_by_key(&address, |&(old, _)| old).ok().map(|index| self.label(list[index].1))
    }

    pub(super) fn constants(&self) -> impl Iterator<Item = i64> {
        self.spliced.code.marks.iter().filter_map(|(_, mark)| match mark {
            Mark::Reference(Reference { target: Target::Constant(number), .. }) => Some(*number),
            _ => None,
        })
    }

    /// Writes the code over the filler in `out`, and returns the indices of the references that do not reach.
    pub(super) fn write(&self, out: &mut [u8], isa: &dyn Isa, resolve: impl Fn(Target) -> NewAddr) -> Vec<usize> {
        let (bytes, mut short) = (&self.spliced.code.bytes, Vec::new());
        let mut copied = 0;
        for (index, (offset, settled, mark)) in self.marks().enumerate() {
            let offset = offset as usize;
            out[offset - (settled - copied)..offset].copy_from_slice(&bytes[copied..settled]);
            copied = settled;
            if let Mark::Align(_) = mark {
                isa.pad(&mut out[offset..][..size_of(mark, offset as u32) as usize]);
            }
            if let Mark::Reference(reference) = mark {
                let placement = Placement { at: self.address + offset as u64, target: resolve(reference.target) };
                if !isa.fill(reference, placement, &mut out[offset..][..reference.size.into()]) {
                    short.push(index);
                }
            }
        }
        out[self.size as usize - (bytes.len() - copied)..self.size as usize].copy_from_slice(&bytes[copied..]);
        short
    }

    /// The unwind information of each piece whose original has some.
    pub(super) fn frames(&self, program: &Program<'_>) -> Result<Vec<MovedFrame>> {
        let notes: Vec<(u32, FrameNote)> = (self.marks())
            .filter_map(|(offset, _, mark)| if let Mark::Frame(note) = mark { Some((offset, *note)) } else { None })
            .collect();
        let describe = |piece: &Piece| {
            let [start, end] = [piece.start, piece.end].map(|label| self.offsets[label.0 as usize]);
            let table = program.frame_table(piece.original).filter(|_| start < end)?;
            let inside =
                &notes[notes.partition_point(|note| note.0 < start)..notes.partition_point(|note| note.0 < end)];
            let abi = program.abi();
            let returns_by_link = (abi.from_dwarf)(table.return_column()) == abi.link_register;
            let stretch = |&(offset, note): &(u32, FrameNote)| {
                let (row, call_site) = self.spliced.frame_states[note.state as usize];
                let link_keeper = note.link_keeper.filter(|_| returns_by_link);
                Stretch { offset: offset - start, row, lowered: note.lowered, link_keeper, call_site }
            };
            let mut stretches: Vec<Stretch> = inside.iter().map(stretch).collect();
            stretches.first_mut()?.offset = 0;
            let address = self.label(piece.start);
            let pad_offset = |pad| self.find(&piece.pads, pad).map_or(0, |new| (new - address) as u32);
            Some(table.moved(address, end - start, &stretches, abi.dwarf_stack_pointer, &pad_offset))
        };
        self.spliced.pieces.iter().filter_map(describe).collect()
    }
}
