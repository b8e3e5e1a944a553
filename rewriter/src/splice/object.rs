//! The new code of one routine, as small as it can be kept until it has an address.

use std::ops::Range;

use eelrs_arch::assembler::{FrameNote, Label, Mark, Placement, Reference, Target, Variant};
use eelrs_arch::{Abi, Addr, Isa, NewAddr};
use eelrs_map::Origins;

use super::draft::{self, Draft, Offsets, Table};
use crate::analysis::{Doubt, Program, RoutineFrames, RoutineId};
use crate::unwind::{FrameTable, MovedFrame, Stretch};

/// Bytes, relocations and unwind information. A [`Label`] in it is an offset into its bytes.
#[derive(Default)]
pub struct Object {
    /// `None` for a stub.
    pub(crate) routine: Option<RoutineId>,
    /// With holes for the relocations, and traps up to where the next object can start.
    pub(crate) bytes: Vec<u8>,
    pub(crate) relocations: Relocations,
    /// The numbers that it needs in read-only memory.
    pub(crate) constants: Vec<i64>,
    /// The helpers that it calls.
    pub(crate) helpers: Vec<Variant>,
    /// Which one it is, if it is one itself.
    pub(crate) as_helper: Option<Variant>,
    /// If it is called and is no routine's, how its frame stands from each offset on.
    frame_notes: Vec<(u32, FrameNote)>,
    pub(crate) tables: Vec<Table>,
    pub(crate) fragments: Vec<Fragment>,
    pub(crate) origins: Origins,
    /// Its frame is larger than the original's.
    pub(crate) has_grown: bool,
    /// For each entry of the original, where all calls get to. Sorted.
    entries: Vec<(Addr, u32)>,
    /// Where unprepared calls from new code go, for the entries that have code for those. Sorted.
    unprepared: Vec<(Addr, u32)>,
    /// For each entry and label of the original, where a jump patched in there goes. Sorted.
    ways_in: Vec<(Addr, u32)>,
    /// Kept only while some relocation has a longer form, which it may turn out to need.
    draft: Option<Box<Draft>>,
    pub(super) snippets: u64,
}

/// The copy of one fragment of the original.
pub(crate) struct Fragment {
    pub original: Range<Addr>,
    pub offsets: Range<u32>,
    /// Those of its guard and of the rest, each with its offset. LLDB counts the rows of one from the symbol that it is in.
    pub frames: Vec<(u32, MovedFrame)>,
}

/// The holes of an object in order, each with its offset. Serialised, one takes about eight bytes rather than forty.
#[derive(Default)]
pub(crate) struct Relocations(Box<[u8]>);

impl Relocations {
    pub fn iter(&self) -> impl Iterator<Item = (u32, Reference)> {
        let (mut rest, mut offset) = (&self.0[..], 0);
        std::iter::from_fn(move || {
            let (distance, reference): (u32, Reference);
            ((distance, reference), rest) = postcard::take_from_bytes(rest).ok()?;
            offset += distance;
            Some((offset, reference))
        })
    }
}

impl Object {
    /// Every object starts at a multiple of this.
    pub(crate) const ALIGNMENT: u32 = 16;

    /// Sizes the branches of `draft` as if it were at `address`. A routine's comes with its `frames`.
    pub(super) fn new(
        mut draft: Draft,
        address: NewAddr,
        program: &Program<'_>,
        frames: Option<&RoutineFrames<'_>>,
    ) -> Result<Self, Doubt> {
        let Ok(offsets) = draft.relax(address, &*program.isa) else { return Err(too_large(&draft)) };
        let placed = |list: &[(Addr, Label)]| list.iter().map(|&(old, label)| (old, offsets.of(label))).collect();
        let origins = draft.code.marks.iter().zip(&offsets.marks).filter_map(|((_, mark), &offset)| match *mark {
            Mark::Origin(origin) => Some((offset, origin)),
            _ => None,
        });
        let mut object = Self {
            origins: Origins::new(origins),
            has_grown: draft.growth > 0,
            entries: placed(&draft.entries),
            unprepared: placed(&draft.unprepared),
            ways_in: placed(&draft.ways_in),
            fragments: frames
                .map(|frames| fragments(&draft, &offsets, program, frames))
                .transpose()?
                .unwrap_or_default(),
            ..Self::default()
        };
        if draft.is_called_stub {
            for ((_, mark), &offset) in draft.code.marks.iter().zip(&offsets.marks) {
                object.frame_notes.extend(if let Mark::Frame(note) = *mark { Some((offset, note)) } else { None });
            }
        }
        let can_grow = object.encode(&draft, &offsets, address, &*program.isa);
        object.tables = if can_grow { draft.tables.clone() } else { std::mem::take(&mut draft.tables) };
        for (_, target, _) in object.tables.iter_mut().flat_map(|table| &mut table.entries) {
            *target = placed_target(*target, &offsets);
        }
        if can_grow {
            draft.code.bytes.shrink_to_fit();
            draft.code.marks.shrink_to_fit();
            object.draft = Some(Box::new(draft));
        }
        Ok(object)
    }

    /// Fills in the bytes, relocations and constants, and returns whether some relocation has a longer form.
    fn encode(&mut self, draft: &Draft, offsets: &Offsets, address: NewAddr, isa: &dyn Isa) -> bool {
        let (settled_bytes, mut copied) = (&draft.code.bytes, 0);
        let mut bytes = vec![0; offsets.size.next_multiple_of(Self::ALIGNMENT) as usize];
        let (mut relocations, mut last_relocated, mut can_grow) =
            (Vec::with_capacity(4 * offsets.marks.len()), 0, false);
        for ((settled, mark), &offset) in draft.code.marks.iter().zip(&offsets.marks) {
            if matches!(mark, Mark::Bind(_) | Mark::Frame(_) | Mark::Origin(_)) {
                continue;
            }
            let run = &settled_bytes[copied..*settled as usize];
            bytes[offset as usize - run.len()..offset as usize].copy_from_slice(run);
            copied += run.len();

            let hole = &mut bytes[offset as usize..][..draft::size_of(mark, offset) as usize];
            let Mark::Reference(reference) = mark else {
                isa.pad(hole);
                continue;
            };
            match reference.target {
                Target::Label(label) if isa.is_relative(reference) => {
                    let target = address + offsets.of(label).into();
                    isa.fill(reference, Placement { at: address + offset.into(), target }, hole);
                    continue;
                }
                Target::Constant(number) => self.constants.push(number),
                Target::Helper(variant) => self.helpers.push(variant),
                _ => {}
            }
            can_grow |= isa.widen(&mut { *reference });
            let relocation = Reference { target: placed_target(reference.target, offsets), ..*reference };
            relocations = postcard::to_extend(&(offset - last_relocated, relocation), relocations)
                .expect("a vector has room for any value");
            last_relocated = offset;
        }
        let (code, filler) = bytes.split_at_mut(offsets.size as usize);
        let run = &settled_bytes[copied..];
        code[offsets.size as usize - run.len()..].copy_from_slice(run);
        for (byte, &trap) in filler.iter_mut().zip(isa.trap().iter().cycle()) {
            *byte = trap;
        }

        self.constants.sort_unstable();
        self.constants.dedup();
        self.constants.shrink_to_fit();
        self.helpers.sort_unstable();
        self.helpers.dedup();
        self.helpers.shrink_to_fit();
        (self.bytes, self.relocations) = (bytes, Relocations(relocations.as_slice().into()));
        can_grow
    }

    /// How many snippets it holds, leaving aside those for calls from outside the new code.
    pub fn snippets(&self) -> u64 {
        self.snippets
    }

    /// How it unwinds, if it is a stub or a helper that is called. `model` is the table of a routine without a frame.
    pub(crate) fn own_frame(&self, model: &FrameTable<'_>, abi: &Abi) -> Option<crate::Result<MovedFrame>> {
        let stretch = |&(offset, note): &(u32, FrameNote)| Stretch {
            offset,
            row: model.first_row(),
            lowered: note.lowered - self.as_helper.map_or(0, |variant| variant.lowered.into()),
            grown: 0,
            link_keeper: note.link_keeper,
            link_slot: note.link_slot,
            call_site: None,
        };
        let stretches: Vec<_> = self.frame_notes.iter().map(stretch).collect();
        let moved = || model.moved(self.bytes.len() as u32, &stretches, abi.registers.dwarf_stack_pointer, &|_| 0);
        (!stretches.is_empty()).then(moved)
    }

    /// The offset in the copy of the entry at `address` that all calls get to.
    pub(crate) fn entry(&self, address: Addr) -> Option<u32> {
        find(&self.entries, address)
    }

    /// The one at which calls from new code come in, unless they are prepared.
    pub(crate) fn unprepared_entry(&self, address: Addr) -> Option<u32> {
        find(&self.unprepared, address).or_else(|| self.entry(address))
    }

    /// The offset that the patch at the entry or label `address` leads to.
    pub(crate) fn way_in(&self, address: Addr) -> Option<u32> {
        find(&self.ways_in, address)
    }

    /// Whether [`Self::grow`] can help a relocation that does not reach.
    pub(crate) fn can_grow(&self) -> bool {
        self.draft.is_some()
    }

    /// Gives the relocations that have these sorted indices their next longer form. The object is at `address`.
    pub(crate) fn grow(
        &mut self,
        short: &[usize],
        address: NewAddr,
        program: &Program<'_>,
        frames: Option<&RoutineFrames<'_>>,
    ) -> Option<()> {
        let (isa, mut draft) = (&*program.isa, *self.draft.take()?);
        let relocated = draft.code.marks.iter_mut().filter_map(|(_, mark)| match mark {
            Mark::Reference(it) if !(matches!(it.target, Target::Label(_)) && isa.is_relative(it)) => Some(it),
            _ => None,
        });
        for (index, reference) in relocated.enumerate() {
            if short.binary_search(&index).is_ok() && !isa.widen(reference) {
                return None;
            }
        }
        let (routine, as_helper, snippets) = (self.routine, self.as_helper, self.snippets);
        *self = Self { routine, as_helper, snippets, ..Self::new(draft, address, program, frames).ok()? };
        Some(())
    }
}

fn too_large(draft: &Draft) -> Doubt {
    let address = draft.pieces.first().map_or(Addr(0), |piece| piece.original.start);
    Doubt::Edit(address, "its new code is longer than a branch can reach")
}

fn find(list: &[(Addr, u32)], address: Addr) -> Option<u32> {
    list.binary_search_by_key(&address, |&(old, _)| old).ok().map(|index| list[index].1)
}

/// `target` as an object has it.
fn placed_target(target: Target, offsets: &Offsets) -> Target {
    if let Target::Label(label) = target { Target::Label(Label(offsets.of(label))) } else { target }
}

fn fragments(
    draft: &Draft,
    offsets: &Offsets,
    program: &Program<'_>,
    frames: &RoutineFrames<'_>,
) -> Result<Vec<Fragment>, Doubt> {
    let abi = program.abi();
    let mut fragments = Vec::with_capacity(draft.pieces.len());
    for piece in &draft.pieces {
        let (start, end) = (offsets.of(piece.start), offsets.of(piece.end));
        let mut fragment = Fragment { original: piece.original.clone(), offsets: start..end, frames: Vec::new() };
        if let Some(table) = frames.table_at(piece.original.start) {
            let returns_by_link = (abi.registers.from_dwarf)(table.return_column()) == abi.registers.link_register;
            let [first, last] = [start, end].map(|bound| offsets.marks.partition_point(|&offset| offset < bound));
            let mut stretches = Vec::new();
            for index in first..last {
                let (_, Mark::Frame(note)) = draft.code.marks[index] else { continue };
                let (row, call_site) = draft.frame_states[note.state as usize];
                // Compilers leave the rules for saved registers standing to the end, and those have not moved back.
                let row = if note.grown < draft.growth { table.first_row() } else { row };
                let offset = if stretches.is_empty() { 0 } else { offsets.marks[index] - start };
                let link_keeper = note.link_keeper.filter(|_| returns_by_link);
                stretches.push(Stretch {
                    offset,
                    row,
                    lowered: note.lowered,
                    grown: note.grown,
                    link_keeper,
                    link_slot: None,
                    call_site,
                });
            }
            let entry = draft.entries.binary_search_by_key(&piece.original.start, |&(old, _)| old);
            let entry =
                entry.ok().map(|index| offsets.of(draft.entries[index].1)).filter(|it| (start..end).contains(it));
            let entry = entry.unwrap_or(start);
            let guard = stretches.iter().take_while(|it| it.offset < entry - start);
            let guard: Vec<_> = guard.map(|&stretch| Stretch { call_site: None, ..stretch }).collect();
            stretches.drain(..stretches.partition_point(|it| it.offset <= entry - start).saturating_sub(1));
            for stretch in &mut stretches {
                stretch.offset = stretch.offset.saturating_sub(entry - start);
            }
            let pad_offset = |pad: Addr| match piece.pads.binary_search_by_key(&pad, |&(old, _)| old) {
                Ok(index) => offsets.of(piece.pads[index].1).saturating_sub(entry),
                Err(_) => 0,
            };
            for (part, stretches) in [(start..entry, guard), (entry..end, stretches)] {
                if !stretches.is_empty() {
                    let frame =
                        table.moved(part.len() as u32, &stretches, abi.registers.dwarf_stack_pointer, &pad_offset);
                    fragment.frames.push((part.start, frame.map_err(|error| Doubt::Unwind(error.to_string()))?));
                }
            }
        }
        fragments.push(fragment);
    }
    Ok(fragments)
}
