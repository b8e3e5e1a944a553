//! The units of a DWARF file, and the source files that they name.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, Dwarf, DwoId, UnitHeader, UnitOffset, UnitRef, UnitSectionOffset};
use rustc_hash::FxHashMap;

use crate::image::{Reader, path_of};
use crate::original::files::{Files, SourceFile};

/// The contents of one `.debug_info`.
pub(super) struct Units<'a> {
    pub dwarf: Dwarf<Reader<'a>>,
    /// By offset.
    pub all: Vec<Unit<'a>>,
}

pub(super) struct Unit<'a> {
    header: UnitHeader<Reader<'a>>,
    /// `None` if it is damaged.
    raw: OnceCell<Option<gimli::Unit<Reader<'a>>>>,
    /// By their numbers in its line table.
    files: OnceCell<Vec<OnceCell<Option<Rc<SourceFile>>>>>,
    /// What a skeleton stands for.
    pub split: OnceCell<Option<Units<'a>>>,
}

impl<'a> Unit<'a> {
    /// `None` if it is damaged, or has not been needed yet.
    pub fn opened(&self) -> Option<&gimli::Unit<Reader<'a>>> {
        self.raw.get()?.as_ref()
    }

    pub fn dwo_id(&self) -> Option<DwoId> {
        self.opened()?.dwo_id
    }
}

impl<'a> Units<'a> {
    /// Opens all.
    pub fn read(dwarf: Dwarf<Reader<'a>>) -> Self {
        Self::read_for(dwarf, None)
    }

    /// Opens those that may have some of the `wanted` code, which is sorted. The C library has two thousand.
    pub fn read_for(dwarf: Dwarf<Reader<'a>>, wanted: Option<&[Range<u64>]>) -> Self {
        let is_wanted = wanted.map(|wanted| units_with(&dwarf, wanted)).unwrap_or_default();
        let mut headers = dwarf.units();
        let mut all = Vec::new();
        while let Ok(Some(header)) = headers.next() {
            if !matches!(header.type_(), gimli::UnitType::Type { .. } | gimli::UnitType::SplitType { .. }) {
                all.push(Unit { header, raw: OnceCell::new(), files: OnceCell::new(), split: OnceCell::new() });
            }
        }
        let units = Self { dwarf, all };
        for (index, unit) in units.all.iter().enumerate() {
            if is_wanted.get(&unit.header.offset().0) != Some(&false) {
                units.open(index);
            }
        }
        units
    }

    fn open(&self, index: usize) -> Option<&gimli::Unit<Reader<'a>>> {
        let unit = &self.all[index];
        unit.raw.get_or_init(|| self.dwarf.unit(unit.header).ok()).as_ref()
    }

    /// Gives split units what only their `skeleton` has.
    pub fn complete_from(&mut self, skeleton: &gimli::Unit<Reader<'a>>) {
        for unit in self.all.iter_mut().filter_map(|unit| unit.raw.get_mut()?.as_mut()) {
            unit.copy_relocated_attributes(skeleton);
        }
    }

    pub fn get(&self, index: usize) -> UnitRef<'_, Reader<'a>> {
        self.all[index].opened().expect("only sound units are known by their index").unit_ref(&self.dwarf)
    }

    /// The index of the unit that has the entry at `offset`, and where in it that is.
    pub fn containing(&self, offset: usize) -> Option<(usize, UnitOffset)> {
        let index = self.all.partition_point(|unit| unit.header.offset().0 <= offset).checked_sub(1)?;
        Some((index, UnitSectionOffset(offset).to_unit_offset(&self.open(index)?.header)?))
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

/// For the offset of each unit that `.debug_aranges` describes, whether it has some of the `wanted` code.
fn units_with(dwarf: &Dwarf<Reader<'_>>, wanted: &[Range<u64>]) -> FxHashMap<usize, bool> {
    let mut found = FxHashMap::default();
    let mut headers = dwarf.debug_aranges.headers();
    while let Ok(Some(header)) = headers.next() {
        let has_some = found.entry(header.debug_info_offset().0).or_insert(false);
        let mut entries = header.entries();
        while let Some(entry) = entries.next().transpose() {
            let Ok(gimli::Range { begin, end }) = entry.map(|entry| entry.range()) else {
                *has_some = true;
                break;
            };
            let next = wanted.get(wanted.partition_point(|range| range.end <= begin));
            // lld wipes the address of a function that it folds into another.
            *has_some |= begin == 0 || next.is_some_and(|range| range.start < end);
        }
    }
    found
}
