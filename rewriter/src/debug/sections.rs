//! The old sections, and the new ones that end in the added units.

use std::borrow::Cow;

use eelrs_map::{self as map, DebugEdits};
use gimli::{Dwarf, EndianSlice, RunTimeEndian, SectionId};
use object::{File, Object as _, ObjectSection};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Reader;
use super::unit::AddedUnit;
use super::writer::{Bytes, OFFSET_SIZE, Written};
use crate::analysis::Executable;
use crate::elf::{Format, Unloaded};

const READ: [SectionId; 11] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugTypes,
];
const READ_FOR_VARIABLES: [SectionId; 2] = [SectionId::DebugLoc, SectionId::DebugLocLists];
/// A debugger that finds one of these looks at no unit which it does not list.
const INDEXES: [&str; 2] = [".gdb_index", ".debug_names"];

/// A file's DWARF, inflated.
pub(super) struct Sections<'a> {
    contents: Vec<(SectionId, Cow<'a, [u8]>)>,
    /// Where they are from, if not from the file that is rewritten.
    separate: Option<File<'a>>,
    format: Format,
}

/// A section that grows.
struct Growing {
    id: SectionId,
    parts: Vec<Vec<u8>>,
    size: u64,
}

impl<'a> Sections<'a> {
    pub fn read(executable: &Executable<'a>, separate: Option<&'a [u8]>) -> Option<Self> {
        let image = executable.image();
        let file = File::parse(separate.unwrap_or(image.bytes)).ok()?;
        map::debug_section(&file, SectionId::DebugLine.name())?;
        let mut ids = READ.to_vec();
        ids.extend(READ_FOR_VARIABLES.into_iter().filter(|_| executable.analysis.is_debuggable));
        let read = |id: SectionId| match map::debug_section(&file, id.name()) {
            Some(section) => Some((id, map::inflated(section.compressed_data().ok()?)?)),
            None => Some((id, Cow::default())),
        };
        let contents = ids.into_par_iter().map(read).collect::<Option<_>>()?;
        Some(Self { contents, separate: separate.map(|_| file), format: image.format() })
    }

    fn get(&self, id: SectionId) -> &[u8] {
        self.contents.iter().find(|(other, _)| *other == id).map_or(&[], |(_, bytes)| bytes)
    }

    pub fn dwarf(&self) -> Dwarf<Reader<'_>> {
        let endian = if self.format.big_endian { RunTimeEndian::Big } else { RunTimeEndian::Little };
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(EndianSlice::new(self.get(id), endian)));
        dwarf
    }

    /// All sections that differ from the file's. `None` if there are no `units`, or if offsets would overflow.
    pub fn extended_by(&self, mut units: Vec<AddedUnit>) -> Option<Vec<Unloaded>> {
        self.link_calls(&mut units);
        let (mut growing, mut edits) = (Vec::new(), DebugEdits::default());
        for unit in units {
            self.add(unit, &mut growing, &mut edits)?;
        }
        let mut sections = Vec::new();
        for Growing { id, mut parts, size } in growing {
            edits.carry_out(id.name(), &mut parts[0], size);
            sections.push(Unloaded { name: id.name().into(), is_note: false, parts });
        }
        if sections.is_empty() {
            return None;
        }
        for section in self.separate.iter().flat_map(|file| file.sections()) {
            let name = section.name().ok()?.replace(".zdebug_", ".debug_");
            let is_wanted = name.starts_with(".debug_") || name == ".gnu_debugaltlink";
            if is_wanted && !INDEXES.contains(&&*name) && sections.iter().all(|done| done.name != name) {
                sections.push(Unloaded::new(&name, map::inflated(section.compressed_data().ok()?)?.into_owned()));
            }
        }
        sections.extend(INDEXES.map(Unloaded::removal));
        sections.push(Unloaded::new(map::DEBUG_EDITS_SECTION, edits.encode()));
        Some(sections)
    }

    fn link_calls(&self, units: &mut [AddedUnit]) {
        let (mut functions, mut start) = (FxHashMap::default(), self.get(SectionId::DebugInfo).len());
        for Written { info, links, .. } in units.iter().map(|unit| &unit.written) {
            functions.extend(links.functions.iter().map(|&(offset, address)| (address, start + offset)));
            start += info.len();
        }
        for Written { info, links, .. } in units.iter_mut().map(|unit| &mut unit.written) {
            for (place, callee) in &links.references {
                if let Some(&offset) = functions.get(callee) {
                    self.format.set(&mut info[*place..][..OFFSET_SIZE.into()], offset as u64);
                }
            }
        }
    }

    fn add(&self, unit: AddedUnit, growing: &mut Vec<Growing>, edits: &mut DebugEdits) -> Option<()> {
        let AddedUnit { mut written, covered, old_table, replacement_table, cleared } = unit;
        let mut append = |id: SectionId, part: Vec<u8>| {
            let index = growing.iter().position(|it| it.id == id).unwrap_or_else(|| {
                growing.push(Growing { id, parts: vec![self.get(id).to_vec()], size: self.get(id).len() as u64 });
                growing.len() - 1
            });
            let section = &mut growing[index];
            let start = section.size;
            section.size += part.len() as u64;
            section.parts.push(part);
            u32::try_from(section.size).is_ok().then_some(start)
        };

        for part in written.parts {
            let start = append(part.section, part.bytes)?;
            for place in part.references {
                let field = &mut written.info[place..][..OFFSET_SIZE.into()];
                self.format.set(field, self.format.get(field) + start);
            }
        }
        let offset = append(SectionId::DebugInfo, written.info)?;
        // Readers take a table that is there for complete.
        if !self.get(SectionId::DebugAranges).is_empty() {
            append(SectionId::DebugAranges, Bytes::address_ranges(self.format, offset, &covered))?;
        }

        let mut field = Vec::new();
        self.format.put(&mut field, old_table.len() as u8, append(SectionId::DebugLine, replacement_table)?);
        edits.plan(SectionId::DebugInfo.name(), old_table.start, &field);
        for (section, offset, bytes) in cleared {
            edits.plan(section.name(), offset, &bytes);
        }
        Some(())
    }
}
