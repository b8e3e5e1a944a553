//! GCC's language-specific data areas, which clang and rustc use too.
//!
//! After a header come the call sites, the actions, the types (in reverse order) and the exception specifications.
//! Only the call sites depend on the layout of the code. The header gives no sizes for the rest, which therefore
//! reaches as far as the call sites refer.

use std::ops::Range;

use eelrs_arch::Addr;
use gimli::DwEhPe;
use rustc_hash::FxHashSet;

use super::encoding::{Pointer, Reader, fixed_size, put_block, put_uleb, relative_encoding};
use super::{damaged, unsupported};
use crate::Result;
use crate::elf::Image;

/// A limit on the actions, on the types and on the specifications, which many frames could share.
const MAX_PART_SIZE: u64 = 1 << 18;

/// Personality routines that read this format, as parts of their symbols.
const PERSONALITIES: [&str; 9] = [
    "__gxx_personality_v0",
    "__gcc_personality_v0",
    "rust_eh_personality",
    "__gnat_personality_v0",
    "__gccgo_personality_v0",
    "__gdc_personality_v0",
    "__gnu_objc_personality_v0",
    "__gnustep_objc",
    "_d_eh_personality",
];

/// Fails if the routine has a name, and that is unknown. A nameless one is judged by whether its data parses.
pub(super) fn check_personality(image: &Image, personality: Pointer) -> Result<()> {
    let is_known = |name: &str| PERSONALITIES.iter().any(|known| name.contains(known));
    let unknown = |name: &str| Err(unsupported(&format!("the unknown personality routine {}", name.escape_debug())));
    let mut address = Some(personality.address);
    if personality.is_indirect {
        if let Some(import) = image.import_at(personality.address) {
            return if is_known(import.name) { Ok(()) } else { unknown(import.name) };
        }
        address = image.pointer_at(personality.address);
    }
    let symbols = image.symbols();
    let symbols = &symbols[symbols.partition_point(|symbol| Some(symbol.address) < address)..];
    let names = symbols.iter().take_while(|symbol| Some(symbol.address) == address).map(|symbol| &*symbol.name);
    match names.clone().next() {
        Some(name) if !names.take(64).any(is_known) => unknown(name),
        _ => Ok(()),
    }
}

/// Code from which an exception may pass. Outside all call sites it terminates the program.
#[derive(Clone, Debug)]
pub(super) struct CallSite {
    pub range: Range<Addr>,
    pub landing_pad: Option<Addr>,
    /// One more than the offset of its first action, or zero.
    pub action: u64,
}

/// A call site in moved code, with offsets from the start of that.
pub(super) struct MovedCallSite {
    pub range: Range<u32>,
    /// Zero for none.
    pub landing_pad: u32,
    pub action: u64,
}

pub(super) struct Lsda<'a> {
    /// By address, without overlaps.
    pub call_sites: Vec<CallSite>,
    actions: &'a [u8],
    types: Option<Types<'a>>,
}

struct Types<'a> {
    /// In the order of memory, so that the last has index 1. `None` catches everything.
    entries: Vec<Option<Addr>>,
    is_indirect: bool,
    specifications: &'a [u8],
}

/// An LSDA that lacks only its pointers to types, which depend on its address.
pub(super) struct MovedLsda {
    pub bytes: Box<[u8]>,
    /// Offsets in the bytes, and what they point at.
    pub pointers: Box<[(usize, Addr)]>,
}

/// The start of an LSDA.
struct Header<'a> {
    /// What landing pads count from, unless that is the start of the code.
    pad_base: Option<Addr>,
    type_encoding: DwEhPe,
    type_base: Option<Addr>,
    site_encoding: DwEhPe,
    sites: Reader<'a>,
    /// From the actions on.
    rest: Reader<'a>,
}

impl<'a> Header<'a> {
    fn parse(image: &Image<'a>, address: Addr) -> Result<Self> {
        let mut reader = Reader::at(image, address);
        let pad_encoding = DwEhPe(reader.byte()?);
        let pad_base = match reader.address(pad_encoding, image)? {
            None if pad_encoding.is_absent() => None,
            base => Some(base.unwrap_or_default()),
        };
        let type_encoding = DwEhPe(reader.byte()?);
        let type_base = if type_encoding.is_absent() { None } else { Some(reader.uleb()?) };
        let type_base = type_base.map(|distance| reader.address + distance);
        let site_encoding = DwEhPe(reader.byte()?);
        let sites = reader.block()?;
        Ok(Self { pad_base, type_encoding, type_base, site_encoding, sites, rest: reader })
    }

    /// Whether the header of another fragment comes at `address`, or after a few zeros.
    ///
    /// With `-fbasic-block-sections` the fragments of a routine share their actions. The call sites of each claim to
    /// reach up to those, over the headers and call sites of the later fragments.
    fn is_followed_at(&self, image: &Image<'a>, address: Addr) -> bool {
        let padding = image.bytes_at(address).iter().take(3).take_while(|&&byte| byte == 0).count() as u64;
        let is_alike = |other: Header| {
            (other.pad_base, other.type_base, other.rest.address) == (self.pad_base, self.type_base, self.rest.address)
        };
        (0..=padding).any(|zeros| Self::parse(image, address + zeros).is_ok_and(is_alike))
    }
}

impl<'a> Lsda<'a> {
    pub fn parse(image: &Image<'a>, address: Addr, code: &Range<Addr>) -> Result<Self> {
        let header = Header::parse(image, address)?;
        let call_sites = call_sites(image, &header, code)?;
        if call_sites.iter().filter_map(|site| site.landing_pad).any(|pad| !image.is_code(pad)) {
            return Err(damaged("a landing pad is not in code"));
        }

        let (actions, filters) = actions(header.rest, &call_sites)?;
        let types = match header.type_base {
            Some(base) => Some(Types::parse(image, base, header.type_encoding, &filters)?),
            None if filters.is_empty() => None,
            None => return Err(damaged("an action needs a type table that is not there")),
        };
        Ok(Self { call_sites, actions, types })
    }

    /// Whether `copy` has the same actions and types, as far as it has any.
    pub fn has_actions_of(&self, copy: &Lsda) -> bool {
        let has_same_types = |copy: &Types| {
            self.types.as_ref().is_some_and(|types| {
                types.entries.ends_with(&copy.entries)
                    && types.is_indirect == copy.is_indirect
                    && types.specifications.starts_with(copy.specifications)
            })
        };
        self.actions.starts_with(copy.actions) && copy.types.as_ref().is_none_or(has_same_types)
    }

    pub fn moved(&self, call_sites: &[MovedCallSite]) -> MovedLsda {
        let mut sites = Vec::new();
        for site in call_sites {
            let fields = [site.range.start.into(), site.range.len() as u64, site.landing_pad.into(), site.action];
            for field in fields {
                put_uleb(&mut sites, field);
            }
        }
        let mut body = vec![gimli::DW_EH_PE_uleb128.0];
        put_block(&mut body, &sites);
        body.extend_from_slice(self.actions);

        // Landing pads are relative to the start of the code.
        let mut bytes = vec![gimli::DW_EH_PE_omit.0];
        let mut pointers = Vec::new();
        if let Some(types) = &self.types {
            body.resize(body.len() + 4 * types.entries.len(), 0);
            bytes.push(relative_encoding(types.is_indirect));
            put_block(&mut bytes, &body);
            let offsets = (bytes.len() - 4 * types.entries.len()..).step_by(4);
            pointers.extend(offsets.zip(&types.entries).filter_map(|(offset, &entry)| Some((offset, entry?))));
            bytes.extend_from_slice(types.specifications);
        } else {
            bytes.push(gimli::DW_EH_PE_omit.0);
            bytes.extend(body);
        }
        MovedLsda { bytes: bytes.into(), pointers: pointers.into() }
    }
}

/// The call sites as a personality routine sees them: it stops at the first entry that covers or follows the address.
fn call_sites<'a>(image: &Image<'a>, header: &Header<'a>, code: &Range<Addr>) -> Result<Vec<CallSite>> {
    let (mut table, encoding, pad_base) = (header.sites, header.site_encoding, header.pad_base.unwrap_or(code.start));
    if encoding != encoding.format() {
        return Err(damaged("call sites are not given as offsets"));
    }
    let size = code.end - code.start;
    let mut sites = Vec::new();
    let (mut decided, mut useless) = (0, 0);
    while !table.rest.is_empty() && decided < size {
        if header.pad_base.is_some() && header.is_followed_at(image, table.address) {
            break;
        }
        let (start, length, pad) = (table.number(encoding)?, table.number(encoding)?, table.number(encoding)?);
        let action = table.uleb()?;
        let (start, end) = (start.max(decided), start.saturating_add(length).min(size));
        if start < end {
            let landing_pad = (pad != 0).then(|| Addr(table.format.wrap((pad_base + pad).0)));
            sites.push(CallSite { range: code.start + start..code.start + end, landing_pad, action });
        } else {
            useless += 1;
        }
        if useless > size {
            return Err(damaged("call sites are out of order"));
        }
        decided = start.max(end);
    }
    Ok(sites)
}

/// The part of the action table that `sites` use, and the filters in it other than zero.
fn actions<'a>(mut table: Reader<'a>, sites: &[CallSite]) -> Result<(&'a [u8], Vec<i64>)> {
    let mut seen = FxHashSet::default();
    let mut filters = Vec::new();
    let mut size = 0;
    for site in sites {
        let mut next = site.action.checked_sub(1);
        while let Some(offset) = next.filter(|&offset| seen.insert(offset)) {
            if offset > MAX_PART_SIZE {
                return Err(damaged("an action lies outside its table"));
            }
            let mut record = table;
            record.take(offset)?;
            filters.extend(Some(record.sleb()?).filter(|&filter| filter != 0));
            let link = record.address - table.address;
            next = Some(record.sleb()?).filter(|&step| step != 0).map(|step| link.wrapping_add_signed(step));
            size = size.max(record.address - table.address);
        }
    }
    Ok((table.take(size)?.rest, filters))
}

impl<'a> Types<'a> {
    /// A positive filter is the index of a type. A negative one locates a list of indices that ends in zero.
    fn parse(image: &Image<'a>, base: Addr, encoding: DwEhPe, filters: &[i64]) -> Result<Self> {
        let mut count = filters.iter().copied().fold(0, i64::max) as u64;
        let mut specifications = Reader::at(image, base);
        let mut size = 0;
        if let Some(last) = filters.iter().filter(|&&filter| filter < 0).map(|&filter| !filter as u64).max() {
            // The lists lie end to end, so one pass sees them all.
            let mut lists = specifications;
            loop {
                let (offset, index) = (size, lists.uleb()?);
                (count, size) = (count.max(index), lists.address - base);
                if index == 0 && offset >= last || size > MAX_PART_SIZE {
                    break;
                }
            }
        }
        if size > MAX_PART_SIZE || count > MAX_PART_SIZE / 4 {
            return Err(damaged("a type lies outside its table"));
        }

        let entry_size = fixed_size(encoding, image.format()).ok_or_else(|| damaged("types have no fixed size"))?;
        let mut table = Reader::at(image, Addr(base - Addr(count * u64::from(entry_size))));
        // The loader may fill such entries in, so the copy points at them rather than at what they hold.
        let points_at_original = encoding == gimli::DW_EH_PE_absptr;
        let is_indirect = points_at_original || encoding.is_indirect();
        let entries = (0..count).map(|_| {
            let place = table.address;
            match table.pointer(encoding, image)? {
                Some(_) if points_at_original => Ok(Some(place)),
                Some(pointer) if pointer.is_indirect != is_indirect => Err(unsupported("types that need relocation")),
                pointer => Ok(pointer.map(|pointer| pointer.address)),
            }
        });
        let entries = entries.collect::<Result<_>>()?;
        Ok(Self { entries, is_indirect, specifications: specifications.take(size)?.rest })
    }
}
