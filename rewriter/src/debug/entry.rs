//! An entry of an old unit.

use std::ops::Range;

use eelrs_arch::Addr;
use gimli::{Abbreviation, Attribute, AttributeValue, DwAt, DwTag, EntriesRaw, SectionId, UnitRef};
use smallvec::{SmallVec, smallvec};

use super::writer::{OFFSET_SIZE, Writer};
use super::{Reader, Result};

/// Bytes to put at an offset of an old section.
pub(super) type Edit = (SectionId, usize, SmallVec<[u8; 16]>);

#[derive(Clone)]
pub(super) struct OldEntry<'u, 'a> {
    pub unit: UnitRef<'u, Reader<'a>>,
    /// In `.debug_info`.
    pub offset: usize,
    pub tag: DwTag,
    /// Each with where its value is in `.debug_info`.
    attributes: SmallVec<[(Attribute<Reader<'a>>, Range<usize>); 10]>,
}

impl<'u, 'a> OldEntry<'u, 'a> {
    /// Reads the attributes of the entry at `offset` in the unit, whose `abbreviation` has just been read.
    pub fn read(
        unit: UnitRef<'u, Reader<'a>>,
        entries: &mut EntriesRaw<'_, Reader<'a>>,
        offset: usize,
        abbreviation: &Abbreviation,
    ) -> Result<Self> {
        let (base, mut attributes) = (unit.header.offset().0, SmallVec::new());
        for &specification in abbreviation.attributes() {
            let start = base + entries.next_offset().0;
            let attribute = entries.read_attribute(specification)?;
            attributes.push((attribute, start..base + entries.next_offset().0));
        }
        Ok(Self { unit, offset: base + offset, tag: abbreviation.tag(), attributes })
    }

    pub fn find(&self, name: DwAt) -> Option<&(Attribute<Reader<'a>>, Range<usize>)> {
        self.attributes.iter().find(|(attribute, _)| attribute.name() == name)
    }

    pub fn value(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.find(name).map(|(attribute, _)| attribute.value())
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.find(name).is_some()
    }

    pub fn address(&self, name: DwAt) -> Result<Option<Addr>> {
        let Some(value) = self.value(name) else { return Ok(None) };
        Ok(self.unit.attr_address(value)?.map(Addr))
    }

    /// Its code, in the order in which it is listed. Linkers leave the address zero for what they drop.
    pub fn ranges(&self) -> Result<SmallVec<[Range<Addr>; 2]>> {
        let mut ranges = SmallVec::<[Range<Addr>; 2]>::new();
        if let Some(value) = self.value(gimli::DW_AT_ranges)
            && let Some(mut list) = self.unit.attr_ranges(value)?
        {
            while let Some(range) = list.next()? {
                ranges.push(Addr(range.begin)..Addr(range.end));
            }
        } else if let Some(start) = self.address(gimli::DW_AT_low_pc)? {
            let end = match self.value(gimli::DW_AT_high_pc) {
                Some(AttributeValue::Udata(size)) => Some(Addr(start.0.saturating_add(size))),
                _ => self.address(gimli::DW_AT_high_pc)?,
            };
            ranges.extend(end.map(|end| start..end));
        }
        ranges.retain(|range| range.start.0 != 0 && !range.is_empty());
        Ok(ranges)
    }

    /// What leaves it without any code.
    pub fn clearing(&self) -> Result<Option<Edit>> {
        let encoding = self.unit.encoding();
        if let Some(value) = self.value(gimli::DW_AT_ranges) {
            let (section, size) = match encoding.version {
                5.. => (SectionId::DebugRngLists, 1),
                _ => (SectionId::DebugRanges, 2 * usize::from(encoding.address_size)),
            };
            return Ok(self.unit.attr_ranges_offset(value)?.map(|offset| (section, offset.0, smallvec![0; size])));
        }
        let Some((high, place)) = self.find(gimli::DW_AT_high_pc).filter(|(_, place)| !place.is_empty()) else {
            return Ok(None);
        };
        let mut zero: SmallVec<[u8; 16]> = smallvec![0; place.len()];
        if high.form() == gimli::DW_FORM_udata {
            zero[..place.len() - 1].fill(0x80);
        }
        Ok(Some((SectionId::DebugInfo, place.start, zero)))
    }

    /// The offset in `.debug_info` that an attribute leads to.
    pub fn reference(&self, name: DwAt) -> Option<usize> {
        match self.value(name)? {
            AttributeValue::UnitRef(inner) => Some(self.unit.header.offset().0.wrapping_add(inner.0)),
            AttributeValue::DebugInfoRef(entry) => Some(entry.0),
            _ => None,
        }
    }

    /// Gives the next entry an attribute that refers to this one.
    pub fn refer(&self, name: DwAt, writer: &mut Writer) {
        writer.attribute(name, gimli::DW_FORM_ref_addr).put(OFFSET_SIZE, self.offset as u64);
    }

    /// Gives the next entry this one's abstract origin, or else this one as its origin.
    pub fn refer_to_origin(&self, writer: &mut Writer) {
        if !self.copy(gimli::DW_AT_abstract_origin, writer) {
            self.refer(gimli::DW_AT_abstract_origin, writer);
        }
    }

    /// Gives the next entry the same reference, text, flag or number, and returns whether there is one.
    pub fn copy(&self, name: DwAt, writer: &mut Writer) -> bool {
        let Some((attribute, _)) = self.find(name) else { return false };
        let mut offset = |form, offset: usize| writer.attribute(name, form).put(OFFSET_SIZE, offset as u64);
        match attribute.raw_value() {
            _ if let Some(entry) = self.reference(name) => offset(gimli::DW_FORM_ref_addr, entry),
            AttributeValue::DebugInfoRefSup(_) if attribute.form() == gimli::DW_FORM_ref_sup8 => return false,
            AttributeValue::DebugInfoRefSup(entry) => offset(attribute.form(), entry.0),
            AttributeValue::DebugStrRefSup(text) => offset(attribute.form(), text.0),
            AttributeValue::SecOffset(start) => offset(gimli::DW_FORM_sec_offset, start),
            AttributeValue::Flag(false) => return false,
            AttributeValue::Flag(true) => _ = writer.attribute(name, gimli::DW_FORM_flag_present),
            value if let Some(number) = value.udata_value() => writer.number(name, number),
            value if let Ok(text) = self.unit.attr_string(value) => writer.text(name, text.slice()),
            _ => return false,
        }
        true
    }
}
