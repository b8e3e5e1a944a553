//! From addresses of the original to those of their copies.
//!
//! That is one to many, and keeps no order. So a range becomes a set of ranges, and end points are never translated.

use std::cell::Cell;
use std::ops::Range;

use eelrs_arch::assembler::Origin;
use eelrs_arch::graph::{BlockId, EdgeKind};
use eelrs_arch::{Addr, Isa, NewAddr};
use eelrs_map::AddressMap;
use rustc_hash::FxHashMap;

use super::{Result, Skipped};
use crate::analysis::{Executable, Program, Routine, RoutineId};
use crate::ranges;

/// A unit may visit each of its pieces this many times. Real ones nest scopes and variables a few hundred deep.
const VISITS_PER_PIECE: usize = 4096;

/// The copy of one fragment of a routine.
#[derive(Clone)]
pub(crate) struct FragmentCopy {
    pub routine: RoutineId,
    pub original: Range<Addr>,
    pub new: Range<NewAddr>,
    /// Where calls from new code come in. Before that is the guard, which only calls from outside run.
    pub entry: NewAddr,
    /// Its frame is larger than the original's.
    pub has_grown: bool,
}

/// All new code that stands for old.
pub(crate) struct Copies<'a> {
    /// By original address.
    fragments: Vec<FragmentCopy>,
    address_map: &'a AddressMap,
}

/// A run of new code with one origin.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub new: NewAddr,
    pub old: Addr,
    size: u32,
    /// The bytes of the original whose work it does. Zero if it was added.
    old_size: u32,
    /// The bytes before `old` that no copy was made of: padding, landing marks and needless jumps.
    pub dropped_before: u32,
    pub is_call: bool,
    /// It was added, starts with all as the original has it before `old`, and is the only way to the copy of that, which
    /// follows. So a debugger can stop here for that instruction.
    pub leads_in: bool,
}

/// The new code of one unit.
pub(super) struct UnitCode<'a> {
    /// By original address, each with its part of `pieces`.
    pub fragments: Vec<(&'a FragmentCopy, Range<usize>)>,
    pub pieces: Vec<Piece>,
    pub is_for_stepping: bool,
    /// The indices of the pieces by original address, each with how far it and those before it reach.
    by_old: Vec<(u32, Addr)>,
    visits_left: Cell<usize>,
}

impl<'a> Copies<'a> {
    pub fn fragments(&self) -> &[FragmentCopy] {
        &self.fragments
    }

    pub fn new(mut fragments: Vec<FragmentCopy>, address_map: &'a AddressMap) -> Self {
        fragments.sort_unstable_by_key(|fragment| fragment.original.start);
        Self { fragments, address_map }
    }

    /// The copy of the fragment that holds `address`.
    pub fn around(&self, address: Addr) -> Option<&FragmentCopy> {
        self.overlapping(address..address + 1).first()
    }

    pub(super) fn overlapping(&self, range: Range<Addr>) -> &[FragmentCopy] {
        let rest = &self.fragments[self.fragments.partition_point(|it| it.original.end <= range.start)..];
        &rest[..rest.partition_point(|it| it.original.start < range.end)]
    }

    /// What each stretch of the routine's new code stands for, given one of its fragments.
    fn origins(&self, fragment: &FragmentCopy) -> Vec<(NewAddr, Origin)> {
        let Some((object, _)) = self.address_map.object_at(fragment.new.start) else { return Vec::new() };
        object.origins.iter().map(|(offset, origin)| (object.address() + offset.into(), origin)).collect()
    }

    /// Each place that does the work of the instruction at `address`, which is not copied in a run with others.
    pub fn of_instruction(&self, address: Addr) -> Vec<NewAddr> {
        let origins = self.around(address).map(|fragment| self.origins(fragment)).unwrap_or_default();
        origins.into_iter().filter(|&(_, origin)| origin == Origin::Rewritten(address)).map(|(new, _)| new).collect()
    }
}

impl Piece {
    pub fn is_added(&self) -> bool {
        self.old_size == 0
    }

    pub fn end(&self) -> NewAddr {
        self.new + self.size.into()
    }

    pub fn old_end(&self) -> Addr {
        self.old + self.old_size.into()
    }

    /// Where `address` is in it. The ends match, since a caller is looked up by the last byte of its call.
    pub fn place_of(&self, address: Addr) -> NewAddr {
        if address <= self.old {
            self.new
        } else if address >= self.old_end() {
            self.end()
        } else {
            self.new + u64::from(self.size).saturating_sub(self.old_end() - address)
        }
    }

    /// Its part that stands for `range`, which it overlaps.
    pub fn part(&self, range: &Range<Addr>) -> Range<NewAddr> {
        self.place_of(range.start)..self.place_of(range.end)
    }
}

impl<'a> UnitCode<'a> {
    /// The copies of the sorted `ranges`.
    pub fn new(executable: &Executable<'_>, copies: &'a Copies<'_>, ranges: impl Iterator<Item = Range<Addr>>) -> Self {
        let mut wanted: Vec<&FragmentCopy> = ranges.flat_map(|range| copies.overlapping(range)).collect();
        wanted.dedup_by_key(|fragment| fragment.original.start);
        let (mut fragments, mut pieces, mut by_routine) = (Vec::new(), Vec::new(), FxHashMap::default());
        for fragment in wanted {
            let origins = by_routine.entry(fragment.routine).or_insert_with(|| copies.origins(fragment));
            let first = pieces.len();
            add_pieces(&executable.analysis.program, fragment, origins, &mut pieces);
            mark_lead_ins(executable.routine(fragment.routine), &mut pieces[first..]);
            fragments.push((fragment, first..pieces.len()));
        }

        let mut by_old: Vec<(u32, Addr)> = (0..).zip(&pieces).map(|(index, piece)| (index, piece.old)).collect();
        by_old.sort_by_key(|&(_, old)| old);
        let (mut reach, mut copied_end) = (Addr(0), Addr(0));
        for same_start in by_old.chunk_by_mut(|a, b| a.1 == b.1) {
            let gap = same_start[0].1.0.saturating_sub(copied_end.0).min(u32::MAX.into()) as u32;
            for (index, reached) in same_start {
                let piece = &mut pieces[*index as usize];
                piece.dropped_before = gap;
                if !piece.is_added() {
                    copied_end = copied_end.max(piece.old_end());
                }
                reach = reach.max(copied_end).max(piece.old + 1);
                *reached = reach;
            }
        }
        let is_for_stepping = executable.analysis.is_debuggable;
        Self { fragments, is_for_stepping, visits_left: Cell::new(VISITS_PER_PIECE * pieces.len()), pieces, by_old }
    }

    /// The pieces that stand for some of `range`, by original address.
    pub fn within(&self, range: &Range<Addr>) -> Result<impl Iterator<Item = &Piece> + use<'_>> {
        let Range { start, end } = *range;
        let rest = &self.by_old[self.by_old.partition_point(|&(_, reach)| reach <= start)..];
        let count = rest.partition_point(|&(index, _)| start < end && self.pieces[index as usize].old < end);
        self.visits_left.set(self.visits_left.get().checked_sub(count + 1).ok_or(Skipped)?);
        let pieces = rest[..count].iter().map(|&(index, _)| &self.pieces[index as usize]);
        Ok(pieces.filter(move |piece| piece.old >= start || piece.old_end() > start))
    }

    /// The next instruction of the fragment around `address` that starts a piece, and is not `patched`.
    pub fn first_start_after(&self, address: Addr, patched: &[Range<Addr>]) -> Option<Addr> {
        let end = self.around(address)?.original.end;
        let start_of = |&(index, _): &(u32, Addr)| self.pieces[index as usize].old;
        let later = &self.by_old[self.by_old.partition_point(|piece| start_of(piece) <= address)..];
        later.iter().map(start_of).take_while(|&start| start < end).find(|&start| !ranges::contain(patched, start))
    }

    /// The copy of the fragment that holds `address`, if it is this unit's.
    pub fn around(&self, address: Addr) -> Option<&'a FragmentCopy> {
        let index = self.fragments.partition_point(|(fragment, _)| fragment.original.end <= address);
        self.fragments.get(index).map(|&(fragment, _)| fragment).filter(|it| it.original.contains(&address))
    }
}

fn add_pieces(program: &Program<'_>, fragment: &FragmentCopy, origins: &[(NewAddr, Origin)], pieces: &mut Vec<Piece>) {
    let isa: &dyn Isa = &*program.isa;
    let first = origins.partition_point(|&(start, _)| start <= fragment.entry).saturating_sub(1);
    let mut mentions = Vec::new();
    for (index, &(start, origin)) in origins.iter().enumerate().skip(first) {
        if start >= fragment.new.end {
            break;
        }
        let new = start.max(fragment.entry);
        let end = origins.get(index + 1).map_or(fragment.new.end, |next| next.0.min(fragment.new.end));
        let size = end.0.saturating_sub(new.0) as u32;
        let (old_size, is_call) = match origin {
            Origin::Same(_) => (size, false),
            Origin::Rewritten(old) => {
                let instruction = isa.decode(program.bytes_at(old), old, &mut mentions);
                instruction.map_or((1, false), |it| (it.size.into(), it.flow.is_routine_call()))
            }
            Origin::Added(_) => (0, false),
        };
        mentions.clear();
        if size > 0 {
            pieces.push(Piece {
                new,
                old: origin.address(),
                size,
                old_size,
                dropped_before: 0,
                is_call,
                leads_in: false,
            });
        }
    }
}

fn mark_lead_ins(routine: Routine<'_>, pieces: &mut [Piece]) {
    let graph = routine.graph();
    // Where blocks have versions, several may share the copy of a successor.
    let is_only_fallen_into = |block: BlockId| {
        let falls = matches!(*graph.edges_to(block), [edge] if graph[edge].kind == EdgeKind::Next);
        routine.analysis.is_debuggable && falls && graph[block].entrances.is_empty()
    };
    for index in 1..pieces.len().saturating_sub(1) {
        let [before, piece, after] = [index - 1, index, index + 1].map(|index| pieces[index]);
        pieces[index].leads_in = [before, piece, after].map(|it| it.is_added()) == [false, true, false]
            && [before.old_end(), after.old] == [piece.old; 2]
            && graph.block_at(piece.old).is_none_or(is_only_fallen_into);
    }
}

/// Sorts `ranges`, joins those that touch, and drops those that are empty.
pub(super) fn tidy(ranges: &mut Vec<Range<NewAddr>>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
}

/// What two tidy sets have in common.
pub(super) fn common(ranges: &[Range<NewAddr>], others: &[Range<NewAddr>]) -> Vec<Range<NewAddr>> {
    let mut both = Vec::with_capacity(ranges.len());
    for range in ranges {
        let rest = &others[others.partition_point(|other| other.end <= range.start)..];
        for other in rest.iter().take_while(|other| other.start < range.end) {
            both.push(range.start.max(other.start)..range.end.min(other.end));
        }
    }
    both
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(bounds: &[(u64, u64)]) -> Vec<Range<NewAddr>> {
        bounds.iter().map(|&(start, end)| NewAddr(start)..NewAddr(end)).collect()
    }

    #[test]
    fn sets_of_ranges_are_joined_and_intersected() {
        let mut set = ranges(&[(8, 12), (0, 4), (4, 6), (7, 7), (9, 10)]);
        tidy(&mut set);
        assert_eq!(set, ranges(&[(0, 6), (8, 12)]));
        assert_eq!(common(&set, &ranges(&[(1, 2), (5, 9)])), ranges(&[(1, 2), (5, 6), (8, 9)]));
    }

    #[test]
    fn the_last_byte_of_a_call_stays_the_last_in_a_longer_copy() {
        let call = Piece {
            new: NewAddr(100),
            old: Addr(10),
            size: 14,
            old_size: 5,
            dropped_before: 0,
            is_call: true,
            leads_in: false,
        };
        assert_eq!(call.part(&(Addr(0)..Addr(14))), NewAddr(100)..NewAddr(113));
        assert_eq!(call.part(&(Addr(14)..Addr(20))), NewAddr(113)..NewAddr(114));
    }
}
