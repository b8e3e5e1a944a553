//! Follows a function's entries through the files that they are spread over: split units and the supplement.

use std::rc::Rc;

use gimli::{AttributeValue, Dwarf, DwoId, UnitOffset, UnitRef};

use super::Index;
use super::scopes::{Declaration, Scope, file_number, number};
use super::units::Units;
use crate::image::{Reader, path_of};
use crate::original::files::SourceFile;

/// A copy refers to its function, and that to its declaration. A longer chain than this is a cycle.
const MAX_REFERENCES: usize = 16;
/// The vendor's attribute that all compilers used for the symbol before DWARF 4.
const OLD_LINKAGE_NAME: gimli::DwAt = gimli::DwAt(0x2007);

/// A unit in any of the files.
#[derive(Clone, Copy)]
pub(super) struct Home<'i, 'a> {
    units: &'i Units<'a>,
    index: usize,
    /// The unit of the main file whose line table a split unit uses.
    skeleton: Option<usize>,
}

impl<'i, 'a> Home<'i, 'a> {
    pub fn unit(self) -> UnitRef<'i, Reader<'a>> {
        self.units.get(self.index)
    }
}

impl<'a> Index<'a> {
    /// Where the entries of the unit with this index are: in itself, or in the split unit that it stands for.
    pub(super) fn home(&self, index: usize) -> Home<'_, 'a> {
        let skeleton = &self.main.all[index];
        if let Some(id) = skeleton.dwo_id()
            && let Some(units) = skeleton.split.get_or_init(|| self.read_split(index, id))
            && let Some(position) = units.all.iter().position(|unit| unit.dwo_id() == Some(id))
        {
            return Home { units, index: position, skeleton: Some(index) };
        }
        Home { units: &self.main, index, skeleton: None }
    }

    fn read_split(&self, index: usize, id: DwoId) -> Option<Units<'a>> {
        let packages = self.packages.get_or_init(|| self.debug_info.packages());
        let packaged = packages.iter().find_map(|package| package.find_cu(id, &self.main.dwarf).ok()?);
        let mut units = Units::read(packaged.or_else(|| self.read_dwo_file(index, id))?);
        units.complete_from(self.main.get(index).unit);
        Some(units)
    }

    fn read_dwo_file(&self, index: usize, id: DwoId) -> Option<Dwarf<Reader<'a>>> {
        let skeleton = self.main.get(index);
        let name = skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?;
        let path = path_of(skeleton.comp_dir.map_or(&[], |it| it.slice())).join(path_of(name.slice()));
        let mut recorded = vec![path.clone()];
        recorded.extend(self.image.source_map.apply(&path));
        // A later build leaves another file by the same name.
        let fits = |dwarf: &Dwarf<Reader<'_>>| {
            let mut headers = dwarf.units();
            let mut headers = std::iter::from_fn(|| headers.next().ok()?);
            headers.any(|header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)))
        };
        let Some(mut dwarf) = self.debug_info.split_dwarf((index, self.main.all.len()), &recorded, fits) else {
            self.image.gaps.missing_dwarf(&path);
            return None;
        };
        dwarf.make_dwo(&self.main.dwarf);
        Some(dwarf)
    }

    pub(super) fn declaration<'i>(&'i self, scope: &'i Scope) -> &'i Declaration {
        scope.declaration.get_or_init(|| self.read_declaration(self.home(scope.unit), scope.offset))
    }

    /// Each attribute comes from the first entry on the chain that has it.
    fn read_declaration(&self, home: Home<'_, 'a>, offset: UnitOffset) -> Declaration {
        let mut found = Declaration::default();
        let mut next = Some((home, offset));
        for _ in 0..MAX_REFERENCES {
            let Some((home, offset)) = next else { break };
            let Ok(entry) = home.unit().entry(offset) else { break };
            let text = |name| Some(home.unit().attr_string(entry.attr_value(name)?).ok()?.to_string_lossy().into());
            if found.symbol.is_none() {
                found.symbol = text(gimli::DW_AT_linkage_name).or_else(|| text(OLD_LINKAGE_NAME));
            }
            if found.name.is_none() {
                found.name = text(gimli::DW_AT_name);
            }
            if found.file.is_none() {
                let number = file_number(entry.attr_value(gimli::DW_AT_decl_file));
                found.file = number.and_then(|number| self.file_in(home, number)).cloned();
            }
            if found.line == 0 {
                found.line = number(&entry, gimli::DW_AT_decl_line);
            }
            if found.column == 0 {
                found.column = number(&entry, gimli::DW_AT_decl_column);
            }
            found.is_artificial |= entry.attr_value(gimli::DW_AT_artificial) == Some(AttributeValue::Flag(true));
            let reference =
                entry.attr_value(gimli::DW_AT_abstract_origin).or_else(|| entry.attr_value(gimli::DW_AT_specification));
            next = reference.and_then(|reference| self.follow(home, reference));
        }
        found
    }

    fn follow<'i>(
        &'i self,
        from: Home<'i, 'a>,
        reference: AttributeValue<Reader<'a>>,
    ) -> Option<(Home<'i, 'a>, UnitOffset)> {
        let (units, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some((from, offset)),
            AttributeValue::DebugInfoRef(offset) => (from.units, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.supplement()?, offset),
            _ => return None,
        };
        let (index, offset) = units.containing(offset.0)?;
        let skeleton = units.all[index].dwo_id().and_then(|id| self.skeletons.get(&id).copied());
        Some((Home { units, index, skeleton }, offset))
    }

    fn supplement(&self) -> Option<&Units<'a>> {
        let read = || Some(Units::read(self.debug_info.supplement()?));
        self.supplement.get_or_init(read).as_ref()
    }

    fn file_in<'i>(&'i self, home: Home<'i, 'a>, number: u64) -> Option<&'i Rc<SourceFile>> {
        match home.skeleton {
            Some(skeleton) => self.main.file(skeleton, number, &self.files),
            None => home.units.file(home.index, number, &self.files),
        }
    }
}
