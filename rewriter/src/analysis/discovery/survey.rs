//! One linear pass over all code and data, for every sign that an address matters.
//!
//! Decoding straight through can mistake data for code, so nothing here is proof. It bounds jump tables, finds labels
//! whose address is taken, and shows what code that no routine covers might call.

use std::ops::Range;

use eelrs_arch::{Addr, DelaySlot, Flow, Instruction, Mention, MentionKind, Traits};
use rayon::prelude::*;

use super::tracker::Tracker;
use crate::analysis::Program;
use crate::elf::Kind;

/// A place that holds or computes a code address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pointer {
    pub(crate) target: Addr,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The instruction at this address.
    Code(Addr),
    /// The word at this address.
    Data(Addr),
    /// The loader or another file.
    Outside,
}

/// A direct call, or a branch out of the piece of code that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Transfer {
    pub(crate) target: Addr,
    pub(crate) from: Addr,
    pub(crate) is_call: bool,
}

/// An instruction that names an address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reference {
    pub(crate) target: Addr,
    pub(crate) from: Addr,
    pub(crate) kind: MentionKind,
}

/// What the pass found. Every list is sorted.
#[derive(Default)]
pub(crate) struct Survey {
    pointers: Vec<Pointer>,
    transfers: Vec<Transfer>,
    mentions: Vec<Reference>,
    /// Code bytes that instructions read as data.
    pub(crate) read_code: Vec<Range<Addr>>,
    /// Routines whose code shows that they start here.
    pub(super) entries: Vec<Addr>,
    /// The starts of the pieces that have no return and no jump out.
    pub(super) dead_ends: Vec<Addr>,
    /// For each piece, its start and a bit for each of its bytes at which an instruction starts.
    boundaries: Vec<(Addr, Vec<u64>)>,
}

impl Survey {
    /// Surveys the program. Decoding starts afresh at each of the sorted `starts`.
    pub(crate) fn new(program: &Program<'_>, starts: &[Addr]) -> Self {
        let mut pieces = Vec::new();
        for code in program.image.code().iter().filter(|code| !code.is_linkage) {
            let inner = within(starts, code.range.start + 1..code.range.end, |&start| start);
            let bounds: Vec<Addr> = [&[code.range.start], inner, &[code.range.end]].concat();
            pieces.extend(bounds.windows(2).map(|pair| pair[0]..pair[1]));
        }
        let parts: Vec<Self> = (pieces.into_par_iter())
            .fold(Self::default, |mut part, piece| {
                part.sweep(program, piece);
                part
            })
            .collect();
        let mut survey = Self { pointers: data_pointers(program), ..Self::default() };
        for part in parts {
            survey.pointers.extend(part.pointers);
            survey.transfers.extend(part.transfers);
            survey.mentions.extend(part.mentions);
            survey.read_code.extend(part.read_code);
            survey.entries.extend(part.entries);
            survey.dead_ends.extend(part.dead_ends);
            survey.boundaries.extend(part.boundaries);
        }
        survey.pointers.par_sort_unstable();
        survey.transfers.par_sort_unstable();
        survey.mentions.par_sort_by_key(|mention| mention.target);
        survey.read_code.sort_unstable_by_key(|range| (range.start, range.end));
        survey
    }

    fn sweep(&mut self, program: &Program<'_>, piece: Range<Addr>) {
        let mut boundaries = vec![0u64; (piece.end - piece.start).div_ceil(64) as usize];
        let mut tracker = program.abi().builds_addresses().then(|| Tracker::new(program, piece.start));
        let (mut address, mut has_way_out) = (piece.start, false);
        while address < piece.end {
            let start = address;
            program.isa.decode_run(program.bytes_at(start), start, &mut |instruction, mentions| {
                if let Some(tracker) = &mut tracker {
                    tracker.step(&instruction, mentions);
                }
                let mut mark =
                    |at: Addr| boundaries[(at - piece.start) as usize / 64] |= 1 << ((at - piece.start) % 64);
                mark(instruction.address);
                // A delay slot is also an instruction by itself.
                let slot = instruction.address + program.abi().slot_size().into();
                if instruction.slot != DelaySlot::None && slot < piece.end {
                    mark(slot);
                }
                has_way_out |= self.note(program, &piece, &instruction, mentions);
                address = after_zero_fill(program, &instruction);
                address == instruction.end() && address < piece.end
            });
            if address == start {
                address = address + program.abi().instruction_alignment.into();
            }
        }
        self.entries.extend(tracker.into_iter().flat_map(|tracker| tracker.entries));
        self.dead_ends.extend((!has_way_out).then_some(piece.start));
        self.boundaries.push((piece.start, boundaries));
    }

    /// Notes what `instruction` names, and returns whether it may leave its `piece` other than by a call.
    #[inline]
    fn note(
        &mut self,
        program: &Program<'_>,
        piece: &Range<Addr>,
        instruction: &Instruction,
        mentions: &[Mention],
    ) -> bool {
        let from = instruction.address;
        let matters = |address| program.image.has_bytes_at(address) || program.text_end() == Some(address);
        for mention in mentions.iter().filter(|mention| matters(mention.address)) {
            let target = mention.address;
            self.mentions.push(Reference { target, from, kind: mention.kind });
            match mention.kind {
                _ if !program.is_text(target) => {}
                MentionKind::Taken => self.pointers.push(Pointer { target, origin: Origin::Code(from) }),
                MentionKind::Accessed(size) => self.read_code.push(target..target + size.into()),
            }
        }
        match instruction.flow {
            Flow::Call(target) => self.transfers.push(Transfer { target, from, is_call: true }),
            Flow::Jump(_) if instruction.traits.contains(Traits::PADDING) => {}
            Flow::Jump(target) | Flow::Branch(target) if !piece.contains(&target) => {
                self.transfers.push(Transfer { target, from, is_call: false });
                return true;
            }
            _ => self.transfers.extend(program.thunk_of(instruction).map(|target| Transfer {
                target,
                from,
                is_call: true,
            })),
        }
        matches!(instruction.flow, Flow::Return | Flow::IndirectJump)
    }

    /// Whether decoding straight through meets an instruction at `address`.
    pub(crate) fn is_boundary(&self, address: Addr) -> bool {
        let before = &self.boundaries[..self.boundaries.partition_point(|(start, _)| *start <= address)];
        before.last().is_some_and(|(start, bits)| {
            let offset = address - *start;
            bits.get((offset / 64) as usize).is_some_and(|word| word >> (offset % 64) & 1 != 0)
        })
    }

    pub(crate) fn all_pointers(&self) -> &[Pointer] {
        &self.pointers
    }

    pub(crate) fn pointers_into(&self, range: Range<Addr>) -> &[Pointer] {
        within(&self.pointers, range, |pointer| pointer.target)
    }

    pub(crate) fn pointers_to(&self, address: Addr) -> &[Pointer] {
        self.pointers_into(address..address + 1)
    }

    pub(crate) fn all_transfers(&self) -> &[Transfer] {
        &self.transfers
    }

    pub(crate) fn transfers_into(&self, range: Range<Addr>) -> &[Transfer] {
        within(&self.transfers, range, |transfer| transfer.target)
    }

    /// The instructions that name an address in `range`.
    pub(crate) fn mentions_in(&self, range: Range<Addr>) -> &[Reference] {
        within(&self.mentions, range, |mention| mention.target)
    }

    /// How many instructions name `address`.
    pub(crate) fn mentions_of(&self, address: Addr) -> usize {
        self.mentions_in(address..address + 1).len()
    }

    /// The next address above `address` that an instruction names: where the object at `address` probably ends.
    pub(crate) fn next_mention(&self, address: Addr) -> Option<Addr> {
        self.mentions_in(address + 1..Addr(u64::MAX)).first().map(|mention| mention.target)
    }

    /// The last such address up to `address`: where that object probably starts.
    pub(crate) fn last_mention(&self, address: Addr) -> Option<Addr> {
        self.mentions_in(Addr(0)..address + 1).last().map(|mention| mention.target)
    }
}

/// Where the sweep goes on after `instruction`. Free Pascal fills the gaps between routines with zeros, and an odd
/// number of those would swallow the start of the next routine:
///
/// ```text
/// c3          ret
/// 00 00 00    (fill)          decoded straight through: add %al,(%rax); add %dl,-0x18(%rbx)
/// 53          push %rbx
/// e8 ...      call ...
/// ```
fn after_zero_fill(program: &Program<'_>, instruction: &Instruction) -> Addr {
    const ROUTINE_ALIGNMENT: u64 = 16;
    let end = instruction.end();
    let may_end_routine = !matches!(instruction.flow, Flow::Next | Flow::Branch(_));
    if !may_end_routine || program.abi().instruction_alignment > 1 {
        return end;
    }
    let zeros = program.bytes_at(end).iter().take_while(|&&byte| byte == 0).count() as u64;
    // A single zero can also start an instruction.
    let is_fill = zeros > 1 || (end + zeros).0.is_multiple_of(ROUTINE_ALIGNMENT);
    if is_fill { end + zeros } else { end }
}

/// The part of `sorted` whose keys are in `range`.
fn within<T>(sorted: &[T], range: Range<Addr>, key: impl Fn(&T) -> Addr) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < range.start)..];
    &rest[..rest.partition_point(|item| key(item) < range.end)]
}

/// The code addresses that the file's data and symbols hold.
fn data_pointers(program: &Program<'_>) -> Vec<Pointer> {
    let image = &program.image;
    let exported = image.symbols().iter().filter(|symbol| symbol.exported).map(|symbol| symbol.address);
    let outside = exported.chain(image.called_by_loader().iter().copied());
    let mut pointers: Vec<Pointer> = outside.map(|target| Pointer { target, origin: Origin::Outside }).collect();
    pointers.extend(image.pointers().iter().map(|&(place, target)| Pointer { target, origin: Origin::Data(place) }));
    if image.kind == Kind::Fixed {
        // Nothing marks the pointers of a file that is never relocated, so any aligned word may be one.
        for range in image.data() {
            let places = (range.start.align_up(image.word.into()).0..range.end.0).step_by(image.word.into()).map(Addr);
            let words = places.filter_map(|place| Some((place, Addr(image.read(place, image.word)?))));
            let in_text = words.filter(|&(_, target)| program.is_text(target));
            pointers.extend(in_text.map(|(place, target)| Pointer { target, origin: Origin::Data(place) }));
        }
    }
    let is_page = |pointer: &Pointer| matches!(pointer.origin, Origin::Data(place) if image.is_page_entry(place));
    pointers.retain(|pointer| program.is_text(pointer.target) && !is_page(pointer));
    pointers
}
