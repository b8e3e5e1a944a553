//! The units of a DWARF file, and the source files that they name.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, Dwarf, UnitOffset, UnitRef, UnitSectionOffset};

use crate::image::{Reader, path_of};
use crate::original::files::{Files, SourceFile};

/// The contents of one `.debug_info`.
pub(super) struct Units<'a> {
    pub dwarf: Dwarf<Reader<'a>>,
    /// By offset.
    pub all: Vec<Unit<'a>>,
}

pub(super) struct Unit<'a> {
    pub raw: gimli::Unit<Reader<'a>>,
    /// By their numbers in its line table.
    files: OnceCell<Vec<OnceCell<Option<Rc<SourceFile>>>>>,
    /// What a skeleton stands for.
    pub split: OnceCell<Option<Units<'a>>>,
}

impl<'a> Units<'a> {
    /// Leaves out those that are damaged.
    pub fn read(dwarf: Dwarf<Reader<'a>>) -> Self {
        let mut headers = dwarf.units();
        let mut all = Vec::new();
        while let Ok(Some(header)) = headers.next() {
            let is_type = matches!(header.type_(), gimli::UnitType::Type { .. } | gimli::UnitType::SplitType { .. });
            if !is_type && let Ok(raw) = dwarf.unit(header) {
                all.push(Unit { raw, files: OnceCell::new(), split: OnceCell::new() });
            }
        }
        Self { dwarf, all }
    }

    pub fn get(&self, index: usize) -> UnitRef<'_, Reader<'a>> {
        self.all[index].raw.unit_ref(&self.dwarf)
    }

    /// The index of the unit that has the entry at `offset`, and where in it that is.
    pub fn containing(&self, offset: usize) -> Option<(usize, UnitOffset)> {
        let index = self.all.partition_point(|unit| unit.raw.header.offset().0 <= offset).checked_sub(1)?;
        Some((index, UnitSectionOffset(offset).to_unit_offset(&self.all[index].raw.header)?))
    }

    /// The file with this number in the line table of the unit at `index`.
    pub fn file(&self, index: usize, number: u64, files: &Files<'_>) -> Option<&Rc<SourceFile>> {
        let unit = self.get(index);
        let header = unit.unit.line_program.as_ref()?.header();
        let known = self.all[index].files.get_or_init(|| vec![OnceCell::new(); header.file_names().len() + 1]);
        let identify = || {
            let entry = header.file(number)?;
            let part = |value: AttributeValue<Reader<'a>>| Some(path_of(unit.attr_string(value).ok()?.slice()));
            // Directory 0 is the unit's own, which must not come twice if it is relative.
            let mut path = match unit.comp_dir {
                Some(directory) => PathBuf::from(path_of(directory.slice())),
                None => header.directory(0).and_then(part).map(PathBuf::from).unwrap_or_default(),
            };
            if entry.directory_index() != 0 {
                path.push(part(entry.directory(header)?)?);
            }
            path.push(part(entry.path_name())?);
            let md5 = Some(*entry.md5()).filter(|&md5| header.file_has_md5() && md5 != [0; 16]);
            Some(files.get(&path, md5))
        };
        known.get(usize::try_from(number).ok()?)?.get_or_init(identify).as_ref()
    }
}
