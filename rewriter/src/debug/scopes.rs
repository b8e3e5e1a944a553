//! Functions, inlined calls and blocks. Each new entry has code of its own, and takes all else from an old one.

use std::ops::Range;

use eelrs_arch::{Addr, NewAddr};
use gimli::{UnitOffset, UnitRef};

use super::calls;
use super::code::{self, Copies, UnitCode};
use super::entry::{Edit, OldEntry};
use super::variables::{Frame, Variables};
use super::writer::{Children, Writer};
use super::{Reader, Result, Skipped};
use crate::analysis::Executable;

/// Inlined calls nest a few hundred deep at the most.
const MAX_DEPTH: isize = 4096;

const SCOPES: [gimli::DwTag; 2] = [gimli::DW_TAG_inlined_subroutine, gimli::DW_TAG_lexical_block];

/// What is copied from the entry of an inlined call.
const OF_INLINED_CALL: [gimli::DwAt; 5] = [
    gimli::DW_AT_abstract_origin,
    gimli::DW_AT_call_file,
    gimli::DW_AT_call_line,
    gimli::DW_AT_call_column,
    gimli::DW_AT_GNU_discriminator,
];

pub(super) struct Scopes<'s> {
    executable: &'s Executable<'s>,
    copies: &'s Copies<'s>,
    code: &'s UnitCode<'s>,
    writer: &'s mut Writer,
    variables: Variables<'s>,
    cleared: Vec<Edit>,
}

/// Where a further version of an inlined call starts.
///
/// A debugger stops at one place for each entry, so this byte gets entries of its own, which follow that of the call.
struct SideEntrance<'u, 'a> {
    /// That of the call's old entry.
    depth: isize,
    at: NewAddr,
    /// The call, and those within it that have this byte too.
    calls: Vec<OldEntry<'u, 'a>>,
}

/// What the old entries have shown.
pub(super) struct Findings {
    pub cleared: Vec<Edit>,
    pub is_unoptimised: bool,
}

/// An entry of the new unit whose children are being written.
struct Open {
    /// That of its old entry.
    depth: isize,
    old: Vec<Range<Addr>>,
    /// Tidy.
    new: Vec<Range<NewAddr>>,
}

/// The entries deeper than `below` are passed over, and with `clears` the scopes among them lose their code.
struct SkippedChildren {
    below: isize,
    clears: bool,
}

/// What becomes of the children of an old entry.
enum Descent {
    Into(Open),
    /// They go to its parent.
    Through,
    /// They have no new code, but old scopes among them lose theirs, as their parent has.
    Clearing,
    Past,
}

impl<'s> Scopes<'s> {
    pub fn new(
        executable: &'s Executable<'s>,
        copies: &'s Copies<'s>,
        code: &'s UnitCode<'s>,
        writer: &'s mut Writer,
    ) -> Self {
        Self { executable, copies, code, writer, variables: Variables::new(executable, code), cleared: Vec::new() }
    }

    /// Functions go to the top level, wherever their old entries are.
    pub fn write_all(mut self, unit: UnitRef<'_, Reader<'_>>) -> Result<Findings> {
        let mut entries = unit.unit.entries_raw(None)?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            if entries.next_depth() > MAX_DEPTH {
                return Err(Skipped);
            }
            let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
            if abbreviation.tag() == gimli::DW_TAG_subprogram
                && names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
            {
                self.function(unit, offset)?;
            }
        }
        Ok(Findings { cleared: self.cleared, is_unoptimised: self.variables.are_all_in_frames() })
    }

    fn function(&mut self, unit: UnitRef<'_, Reader<'_>>, offset: UnitOffset) -> Result<()> {
        let mut entries = unit.unit.entries_raw(Some(offset))?;
        let abbreviation = entries.read_abbreviation()?.ok_or(Skipped)?;
        let function = OldEntry::read(unit, &mut entries, offset.0, abbreviation)?;
        let Some((outermost, frame)) = self.open_function(&function)? else { return Ok(()) };

        let (mut open, mut sides) = (vec![outermost], Vec::new());
        let mut skipped: Option<SkippedChildren> = None;
        while !entries.is_empty() && entries.next_depth() > 0 {
            let (offset, depth) = (entries.next_offset().0, entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            if let Some(SkippedChildren { clears, .. }) = skipped.as_mut().filter(|it| depth > it.below) {
                if *clears && SCOPES.contains(&abbreviation.tag()) {
                    let entry = OldEntry::read(unit, &mut entries, offset, abbreviation)?;
                    self.clear(&entry, &entry.ranges()?)?;
                } else {
                    // A nested function has its own turn.
                    *clears &= abbreviation.tag() != gimli::DW_TAG_subprogram;
                    entries.skip_attributes(abbreviation.attributes())?;
                }
                continue;
            }
            while let Some(scope) = open.pop_if(|scope| scope.depth >= depth) {
                self.close(&scope, &mut sides);
            }
            let entry = OldEntry::read(unit, &mut entries, offset, abbreviation)?;
            skipped = None;
            match self.child(&entry, depth, &open[open.len() - 1], frame, &mut sides)? {
                Descent::Into(scope) => open.push(scope),
                Descent::Through => {}
                Descent::Clearing => skipped = Some(SkippedChildren { below: depth, clears: true }),
                Descent::Past => skipped = Some(SkippedChildren { below: depth, clears: false }),
            }
        }
        for scope in open.iter().rev() {
            self.close(scope, &mut sides);
        }
        Ok(())
    }

    fn close(&mut self, scope: &Open, sides: &mut Vec<SideEntrance<'_, '_>>) {
        self.writer.end_children();
        while let Some(SideEntrance { at, calls, .. }) = sides.pop_if(|side| side.depth == scope.depth) {
            for call in &calls {
                self.begin_scope(call, std::slice::from_ref(&(at..at + 1)));
            }
            for _ in calls {
                self.writer.end_children();
            }
        }
    }

    fn begin_scope(&mut self, entry: &OldEntry<'_, '_>, ranges: &[Range<NewAddr>]) {
        for name in OF_INLINED_CALL {
            entry.copy(name, self.writer);
        }
        self.writer.code(ranges);
        self.writer.entry(entry.tag, Children::Yes);
    }

    fn open_function(&mut self, function: &OldEntry<'_, '_>) -> Result<Option<(Open, Frame)>> {
        let old = function.ranges()?.into_vec();
        let Some(first) = old.first().and_then(|range| self.code.around(range.start)) else { return Ok(None) };
        let mut new = Vec::new();
        for range in &old {
            for fragment in self.copies.overlapping(range.clone()) {
                let shared = range.start.max(fragment.original.start)..range.end.min(fragment.original.end);
                let pieces = self.code.within(&shared)?.filter(|piece| fragment.new.contains(&piece.new));
                let parts = pieces.map(|piece| piece.part(&shared));
                new.extend(parts.reduce(|all, part| all.start.min(part.start)..all.end.max(part.end)));
            }
        }
        // GDB would inherit the old entry's `high_pc`, and prefer that to a list.
        if function.has(gimli::DW_AT_high_pc) {
            new.truncate(1);
        }
        if new.is_empty() {
            return Ok(None);
        }
        self.clear(function, &old)?;

        name_like(function, self.writer);
        self.writer.code(&new);
        let frame = self.variables.frame(function, first, &old, self.writer)?;
        if frame == Frame::Described {
            calls::copy_promises(function, self.writer);
            self.writer.declare_function(new[0].start);
        }
        self.writer.entry(gimli::DW_TAG_subprogram, Children::Yes);
        code::tidy(&mut new);
        Ok(Some((Open { depth: 0, old, new }, frame)))
    }

    fn child<'u, 'a>(
        &mut self,
        entry: &OldEntry<'u, 'a>,
        depth: isize,
        parent: &Open,
        frame: Frame,
        sides: &mut Vec<SideEntrance<'u, 'a>>,
    ) -> Result<Descent> {
        match entry.tag {
            tag if SCOPES.contains(&tag) => {
                if entry.has(gimli::DW_AT_low_pc) || entry.has(gimli::DW_AT_ranges) {
                    return self.open_scope(entry, depth, parent, sides);
                }
                return Ok(if entry.tag == gimli::DW_TAG_lexical_block { Descent::Through } else { Descent::Past });
            }
            gimli::DW_TAG_GNU_formal_parameter_pack => return Ok(Descent::Through),
            gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable => {
                self.variables.write(entry, &parent.old, frame, self.writer)?;
            }
            gimli::DW_TAG_unspecified_parameters => self.writer.entry(entry.tag, Children::No),
            gimli::DW_TAG_imported_module | gimli::DW_TAG_imported_declaration => {
                for name in [gimli::DW_AT_import, gimli::DW_AT_name, gimli::DW_AT_decl_line] {
                    entry.copy(name, self.writer);
                }
                self.writer.entry(entry.tag, Children::No);
            }
            gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site if frame == Frame::Described => {
                let is_open = calls::open_site(entry, self.executable, self.copies, self.code, self.writer)?;
                let site = Open { depth, old: Vec::new(), new: Vec::new() };
                return Ok(if is_open { Descent::Into(site) } else { Descent::Past });
            }
            gimli::DW_TAG_call_site_parameter | gimli::DW_TAG_GNU_call_site_parameter => {
                calls::write_argument(entry, &self.variables, self.writer);
            }
            _ => {}
        }
        Ok(Descent::Past)
    }

    fn open_scope<'u, 'a>(
        &mut self,
        entry: &OldEntry<'u, 'a>,
        depth: isize,
        parent: &Open,
        sides: &mut Vec<SideEntrance<'u, 'a>>,
    ) -> Result<Descent> {
        let old = entry.ranges()?.into_vec();
        self.clear(entry, &old)?;
        // A breakpoint on an inlined function goes to the start of its first range, which must not be a probe.
        let start = old.first().filter(|_| entry.tag == gimli::DW_TAG_inlined_subroutine).map(|range| range.start);
        let (mut new, mut entrance) = (Vec::new(), None);
        for range in &old {
            for piece in self.code.within(range)? {
                if !piece.is_added() || piece.leads_in {
                    entrance.get_or_insert(piece.part(range).start);
                } else if Some(piece.old) == start {
                    continue;
                }
                new.push(piece.part(range));
            }
        }
        code::tidy(&mut new);
        for side in sides.iter_mut().filter(|side| start.is_some() && crate::ranges::contain(&new, side.at)) {
            side.calls.push(entry.clone());
        }
        let mut new = code::common(&new, &parent.new);
        let Some(entrance) = entrance.filter(|_| !new.is_empty()) else { return Ok(Descent::Clearing) };
        if let Some(start) = start {
            for piece in self.code.within(&(start..start + 1))?.filter(|piece| !piece.is_added()).skip(1) {
                let at = piece.place_of(start);
                if crate::ranges::contain(&new, at) {
                    new = code::common(&new, &[NewAddr(0)..at, at + 1..NewAddr(u64::MAX)]);
                    sides.push(SideEntrance { depth, at, calls: vec![entry.clone()] });
                }
            }
        }

        let mut listed = new.clone();
        if let Some(index) = listed.iter().position(|range| range.contains(&entrance)) {
            listed[..=index].rotate_right(1);
        }
        self.begin_scope(entry, &listed);
        Ok(Descent::Into(Open { depth, old, new }))
    }

    /// Takes its `ranges` from an old entry, if they all have been copied.
    fn clear(&mut self, entry: &OldEntry<'_, '_>, ranges: &[Range<Addr>]) -> Result<()> {
        if !ranges.is_empty() && ranges.iter().all(|range| self.code.around(range.start).is_some()) {
            self.cleared.extend(entry.clearing()?);
        }
        Ok(())
    }
}

/// Gives the next entry the name and the type of `function`.
fn name_like(function: &OldEntry<'_, '_>, writer: &mut Writer) {
    if function.copy(gimli::DW_AT_abstract_origin, writer) {
        return;
    }
    // GDB takes the namespace from around the first entry that it is referred to.
    let has_own_name = function.has(gimli::DW_AT_name) || function.has(gimli::DW_AT_linkage_name);
    if !has_own_name && function.copy(gimli::DW_AT_specification, writer) {
        for name in [gimli::DW_AT_decl_file, gimli::DW_AT_decl_line, gimli::DW_AT_type] {
            function.copy(name, writer);
        }
    } else {
        // Children are inherited from an origin, with the old places of variables, but not from a specification.
        function.refer(gimli::DW_AT_specification, writer);
    }
}
