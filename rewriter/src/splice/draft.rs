//! New code whose branches have yet to get their sizes.

use eelrs_arch::assembler::{Label, Mark, Placement, Reference, Stream, Target};
use eelrs_arch::{Addr, Isa, NewAddr};

use crate::unwind::{CallSiteIndex, RowIndex};

/// What the splicer makes of one routine. Its places are labels.
#[derive(Default)]
pub(super) struct Draft {
    pub code: Stream,
    pub label_count: u32,
    pub pieces: Vec<Piece>,
    /// What the numbers in the code's frame notes stand for.
    pub frame_states: Vec<FrameState>,
    /// For each entry of the original, where all calls get to. Sorted.
    pub entries: Vec<(Addr, Label)>,
    /// Where unprepared calls from new code go, for the entries that have code for those. Sorted.
    pub unprepared: Vec<(Addr, Label)>,
    /// For each entry and label of the original, where a jump patched in there goes. Sorted.
    pub ways_in: Vec<(Addr, Label)>,
    pub tables: Vec<Table>,
    /// By how many bytes the routine's frame grows.
    pub growth: u8,
    /// It is no routine's, and has a caller to unwind to.
    pub is_called_stub: bool,
}

/// The copy of one fragment.
pub(super) struct Piece {
    pub original: std::ops::Range<Addr>,
    pub start: Label,
    pub end: Label,
    /// The landing pads that its calls use, sorted.
    pub pads: Vec<(Addr, Label)>,
}

/// How to unwind from an instruction of the original.
pub(super) type FrameState = (RowIndex, Option<CallSiteIndex>);

/// Read-only numbers that lead to code. Those that are not listed are zero.
#[derive(Clone)]
pub(crate) struct Table {
    pub entry_size: u8,
    pub length: u32,
    /// The bytes that an entry counts by.
    pub scale: u8,
    /// Each entry's index, its target, and what is subtracted from the target's address.
    pub entries: Vec<(u32, Target, i64)>,
}

/// Where the parts of a draft lie, from its start.
pub(super) struct Offsets {
    /// The index of the mark that binds each label.
    bound_at: Vec<u32>,
    pub marks: Vec<u32>,
    pub size: u32,
}

/// A reference has no form that reaches its target.
pub(super) struct OutOfReach;

impl Offsets {
    pub fn of(&self, label: Label) -> u32 {
        self.marks[self.bound_at[label.0 as usize] as usize]
    }
}

/// The size of `mark` at `offset`.
pub(super) fn size_of(mark: &Mark, offset: u32) -> u32 {
    match *mark {
        Mark::Reference(reference) => reference.size.into(),
        Mark::Align(alignment) => offset.next_multiple_of(alignment.into()) - offset,
        Mark::Bind(_) | Mark::Frame(_) | Mark::Origin(_) => 0,
    }
}

impl Draft {
    /// Widens references to labels until all reach, were the code at `address`. They never shrink, so this ends.
    pub fn relax(&mut self, address: NewAddr, isa: &dyn Isa) -> Result<Offsets, OutOfReach> {
        let marks = &mut self.code.marks;
        // A large routine takes many rounds, so they go over a few bytes for each mark rather than over the marks.
        let mut spans = Vec::with_capacity(marks.len());
        let (mut branches, mut bound_at) = (Vec::new(), vec![0; self.label_count as usize]);
        for (index, (settled, mark)) in marks.iter().enumerate() {
            match *mark {
                Mark::Bind(label) => bound_at[label.0 as usize] = index as u32,
                Mark::Reference(Reference { target: Target::Label(label), .. }) => {
                    branches.push(Branch { mark: index as u32, label, checked_distance: None });
                }
                _ => {}
            }
            let alignment = if let Mark::Align(alignment) = *mark { alignment } else { 0 };
            spans.push(Span { settled: *settled, size: size_of(mark, 0) as u8, alignment });
        }

        let mut offsets = Offsets { bound_at, marks: vec![0; marks.len()], size: 0 };
        let mut hole = [0; Reference::MAX_SIZE];
        loop {
            let mut added = 0;
            for (span, offset) in spans.iter().zip(&mut offsets.marks) {
                *offset = span.settled + added;
                added +=
                    if span.alignment == 0 { span.size.into() } else { size_of(&Mark::Align(span.alignment), *offset) };
            }
            offsets.size = self.code.bytes.len() as u32 + added;

            let mut has_grown = false;
            for branch in &mut branches {
                let (at, target) = (offsets.marks[branch.mark as usize], offsets.of(branch.label));
                if branch.checked_distance == Some(target.wrapping_sub(at)) {
                    continue;
                }
                let Mark::Reference(reference) = &mut marks[branch.mark as usize].1 else { continue };
                let placement = Placement { at: address + at.into(), target: address + target.into() };
                if isa.fill(reference, placement, &mut hole[..reference.size.into()]) {
                    branch.checked_distance = isa.is_relative(reference).then_some(target.wrapping_sub(at));
                } else if isa.widen(reference) {
                    (spans[branch.mark as usize].size, branch.checked_distance) = (reference.size, None);
                    has_grown = true;
                } else {
                    return Err(OutOfReach);
                }
            }
            if !has_grown {
                return Ok(offsets);
            }
        }
    }
}

/// The room that a mark takes, and the number of settled bytes before it.
struct Span {
    settled: u32,
    size: u8,
    /// Zero unless it aligns.
    alignment: u8,
}

/// A reference to a label.
struct Branch {
    mark: u32,
    label: Label,
    /// A distance that it is known to reach.
    checked_distance: Option<u32>,
}
