//! Writing one unit: its entries, their abbreviations, and lists of ranges and of locations.

use std::ops::Range;

use eelrs_arch::NewAddr;
use gimli::leb128::write::Leb128;
use gimli::{DwAt, DwForm, DwTag, SectionId};
use rustc_hash::FxHashMap;

use crate::elf::Format;

/// Added units are 32-bit DWARF.
pub(super) const OFFSET_SIZE: u8 = 4;

/// Numbers in the file's byte order.
pub(super) struct Bytes {
    format: Format,
    pub bytes: Vec<u8>,
}

/// A unit's share of one section.
pub(super) struct Part {
    pub section: SectionId,
    pub bytes: Vec<u8>,
    /// The places in the unit that hold offsets into it.
    pub references: Vec<usize>,
}

/// A unit that does not yet know where it goes.
pub(super) struct Written {
    pub info: Vec<u8>,
    pub parts: Vec<Part>,
    pub links: Links,
}

/// What ties call sites to functions, which may be in other units. Each is an offset in the unit, and a function's entry.
#[derive(Default)]
pub(super) struct Links {
    pub functions: Vec<(usize, NewAddr)>,
    pub references: Vec<(usize, NewAddr)>,
}

/// What a unit's offsets can lead into.
#[derive(Clone, Copy)]
enum Side {
    Abbreviations,
    Lines,
    Ranges,
    Locations,
}

/// The entries so far, and the attributes of the next.
pub(super) struct Writer {
    is_version_5: bool,
    info: Bytes,
    sides: [(Bytes, Vec<usize>); 4],
    /// The code of each abbreviation, by its bytes.
    codes: FxHashMap<Vec<u8>, u64>,
    /// The names and forms of the next entry, their values, and which of those are offsets.
    names: Bytes,
    values: Bytes,
    offsets: Vec<(usize, Side)>,
    callee: Option<(usize, NewAddr)>,
    links: Links,
}

/// Whether entries follow that belong to one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Children {
    No,
    Yes,
}

impl Bytes {
    pub fn new(format: Format) -> Self {
        Self { format, bytes: Vec::new() }
    }

    pub fn put(&mut self, size: u8, value: impl Into<u64>) {
        self.format.put(&mut self.bytes, size, value);
    }

    pub fn address(&mut self, value: u64) {
        self.put(self.format.word, value);
    }

    pub fn unsigned(&mut self, value: impl Into<u64>) {
        self.bytes.extend_from_slice(Leb128::unsigned(value.into()).bytes());
    }

    pub fn signed(&mut self, value: i64) {
        self.bytes.extend_from_slice(Leb128::signed(value).bytes());
    }

    /// Fills in the length that they start with.
    pub fn with_length(self) -> Vec<u8> {
        self.with_length_at(0, OFFSET_SIZE)
    }

    /// The same for a field of `size` bytes at `offset`.
    pub fn with_length_at(mut self, offset: u8, size: u8) -> Vec<u8> {
        let (length, rest) = self.bytes[offset.into()..].split_at_mut(size.into());
        self.format.set(length, rest.len() as u64);
        self.bytes
    }

    /// The set of `.debug_aranges` for the unit at `offset`.
    pub fn address_ranges(format: Format, offset: u64, ranges: &[Range<NewAddr>]) -> Vec<u8> {
        let mut set = Self::new(format);
        for (size, field) in [(OFFSET_SIZE, 0), (2, 2), (OFFSET_SIZE, offset), (1, format.word.into()), (1, 0)] {
            set.put(size, field);
        }
        set.bytes.resize(set.bytes.len().next_multiple_of(2 * usize::from(format.word)), 0);
        for range in ranges {
            format.put_words(&mut set.bytes, &[range.start.0, range.end - range.start]);
        }
        format.put_words(&mut set.bytes, &[0, 0]);
        set.with_length()
    }
}

impl Writer {
    /// A unit of version 5, or else of version 4.
    pub fn new(format: Format, is_version_5: bool) -> Self {
        let mut writer = Self {
            is_version_5,
            info: Bytes::new(format),
            sides: std::array::from_fn(|_| (Bytes::new(format), Vec::new())),
            codes: FxHashMap::default(),
            names: Bytes::new(format),
            values: Bytes::new(format),
            offsets: Vec::new(),
            callee: None,
            links: Links::default(),
        };
        let info = &mut writer.info;
        info.put(OFFSET_SIZE, 0u8);
        info.put(2, if is_version_5 { 5u8 } else { 4 });
        if is_version_5 {
            info.bytes.extend([gimli::DW_UT_compile.0, format.word]);
        }
        writer.sides[Side::Abbreviations as usize].1.push(info.bytes.len());
        info.put(OFFSET_SIZE, 0u8);
        if !is_version_5 {
            info.bytes.push(format.word);
        }
        writer
    }

    /// Gives the next entry an attribute, whose value the caller adds to the result.
    pub fn attribute(&mut self, name: DwAt, form: DwForm) -> &mut Bytes {
        self.names.unsigned(name.0);
        self.names.unsigned(form.0);
        &mut self.values
    }

    pub fn number(&mut self, name: DwAt, value: u64) {
        self.attribute(name, gimli::DW_FORM_udata).unsigned(value);
    }

    pub fn address(&mut self, name: DwAt, value: NewAddr) {
        self.attribute(name, gimli::DW_FORM_addr).address(value.0);
    }

    pub fn text(&mut self, name: DwAt, text: &[u8]) {
        self.attribute(name, gimli::DW_FORM_string).bytes.extend(text.iter().chain(&[0]));
    }

    pub fn expression(&mut self, name: DwAt, expression: &[u8]) {
        let value = self.attribute(name, gimli::DW_FORM_exprloc);
        value.unsigned(expression.len() as u64);
        value.bytes.extend_from_slice(expression);
    }

    /// Says that the next entry is that of the function which is entered at `address`.
    pub fn declare_function(&mut self, address: NewAddr) {
        self.links.functions.push((self.info.bytes.len(), address));
    }

    /// An attribute that leads to such an entry, or to the `old` one if no unit has one.
    pub fn refer_to_function(&mut self, name: DwAt, address: NewAddr, old: usize) {
        self.callee = Some((self.values.bytes.len(), address));
        self.attribute(name, gimli::DW_FORM_ref_addr).put(OFFSET_SIZE, old as u64);
    }

    /// An attribute that leads to the end of `side`, which the caller then adds to.
    fn lead_to(&mut self, name: DwAt, side: Side) -> &mut Bytes {
        let (list, _) = &mut self.sides[side as usize];
        if self.is_version_5 && list.bytes.is_empty() && matches!(side, Side::Ranges | Side::Locations) {
            for (size, field) in [(OFFSET_SIZE, 0), (2, 5), (1, list.format.word), (1, 0), (4, 0)] {
                list.put(size, field);
            }
        }
        let offset = list.bytes.len() as u64;
        self.offsets.push((self.values.bytes.len(), side));
        self.attribute(name, gimli::DW_FORM_sec_offset).put(OFFSET_SIZE, offset);
        &mut self.sides[side as usize].0
    }

    /// The line table is given to [`Self::finish`].
    pub fn line_table(&mut self) {
        self.lead_to(gimli::DW_AT_stmt_list, Side::Lines);
    }

    /// The code of the next entry, in the shortest form.
    pub fn code(&mut self, ranges: &[Range<NewAddr>]) {
        if let [range] = ranges {
            self.address(gimli::DW_AT_low_pc, range.start);
            self.attribute(gimli::DW_AT_high_pc, gimli::DW_FORM_data4).put(4, range.end - range.start);
        } else {
            self.ranges(ranges);
        }
    }

    pub fn ranges(&mut self, ranges: &[Range<NewAddr>]) {
        let is_version_5 = self.is_version_5;
        let list = self.lead_to(gimli::DW_AT_ranges, Side::Ranges);
        for range in ranges {
            put_bounds(list, is_version_5, range);
        }
        put_end(list, is_version_5);
    }

    pub fn locations(&mut self, name: DwAt, locations: &[(Range<NewAddr>, &[u8])]) {
        let is_version_5 = self.is_version_5;
        let list = self.lead_to(name, Side::Locations);
        for (range, expression) in locations {
            put_bounds(list, is_version_5, range);
            if is_version_5 {
                list.unsigned(expression.len() as u64)
            } else {
                list.put(2, expression.len() as u64)
            }
            list.bytes.extend_from_slice(expression);
        }
        put_end(list, is_version_5);
    }

    /// Writes the entry that has the attributes since the last.
    pub fn entry(&mut self, tag: DwTag, children: Children) {
        let attributes = self.names.bytes.len();
        self.names.unsigned(tag.0);
        self.names.bytes.push(u8::from(children == Children::Yes));
        let code = match self.codes.get(&self.names.bytes) {
            Some(&code) => code,
            None => {
                let (code, (table, _)) = (self.codes.len() as u64 + 1, &mut self.sides[Side::Abbreviations as usize]);
                let (attributes, head) = self.names.bytes.split_at(attributes);
                table.unsigned(code);
                table.bytes.extend([head, attributes, &[0, 0]].concat());
                self.codes.insert(self.names.bytes.clone(), code);
                code
            }
        };
        self.names.bytes.clear();
        self.info.unsigned(code);
        for (place, side) in self.offsets.drain(..) {
            self.sides[side as usize].1.push(self.info.bytes.len() + place);
        }
        self.links.references.extend(self.callee.take().map(|(place, callee)| (self.info.bytes.len() + place, callee)));
        self.info.bytes.append(&mut self.values.bytes);
    }

    pub fn end_children(&mut self) {
        self.info.bytes.push(0);
    }

    pub fn finish(mut self, line_table: Vec<u8>) -> Written {
        self.sides[Side::Abbreviations as usize].0.bytes.push(0);
        self.sides[Side::Lines as usize].0.bytes = line_table;
        let [ranges, locations] = if self.is_version_5 {
            [SectionId::DebugRngLists, SectionId::DebugLocLists]
        } else {
            [SectionId::DebugRanges, SectionId::DebugLoc]
        };
        let sections = [SectionId::DebugAbbrev, SectionId::DebugLine, ranges, locations];
        let mut parts = Vec::new();
        for (section, (side, references)) in sections.into_iter().zip(self.sides) {
            if !references.is_empty() {
                let has_length = matches!(section, SectionId::DebugRngLists | SectionId::DebugLocLists);
                parts.push(Part {
                    section,
                    bytes: if has_length { side.with_length() } else { side.bytes },
                    references,
                });
            }
        }
        Written { info: self.info.with_length(), parts, links: self.links }
    }
}

/// The unit's base address is zero. Lists of ranges and of locations have the same codes for what is used here.
fn put_bounds(list: &mut Bytes, is_version_5: bool, range: &Range<NewAddr>) {
    if is_version_5 {
        list.bytes.push(gimli::DW_RLE_offset_pair.0);
        list.unsigned(range.start.0);
        list.unsigned(range.end.0);
    } else {
        list.address(range.start.0);
        list.address(range.end.0);
    }
}

fn put_end(list: &mut Bytes, is_version_5: bool) {
    if is_version_5 {
        list.bytes.push(gimli::DW_RLE_end_of_list.0);
    } else {
        put_bounds(list, false, &(NewAddr(0)..NewAddr(0)));
    }
}
