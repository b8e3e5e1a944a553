//! Names for the addresses of a rewritten file, which stay the same wherever things are put.

use std::mem::offset_of;
use std::ops::Range;

use eelrs_runtime::interface::Config;
use object::{Endian, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

/// Addresses that are named by their distance from the first.
pub struct Region {
    pub name: String,
    pub range: Range<u64>,
}

pub struct Places {
    /// The file has absolute addresses.
    pub is_fixed: bool,
    /// All that the rewriter adds lies above.
    pub original_end: u64,
    pub text: Range<u64>,
    /// The routines in `text`, in order.
    pub routines: Vec<Region>,
    /// The tables and constants of the new code.
    rodata: Region,
    /// The code that probes share.
    helpers: Region,
    /// The parts of the state area.
    state: Vec<Region>,
    services: Vec<Region>,
    original_code: Vec<Region>,
    original_data: Vec<Region>,
}

impl Region {
    fn name_of(&self, address: u64) -> Option<String> {
        self.range.contains(&address).then(|| match address - self.range.start {
            0 => self.name.clone(),
            offset => format!("{}+{offset:#x}", self.name),
        })
    }
}

impl Places {
    pub fn read(original: &[u8], rewritten: &[u8]) -> Self {
        let original = object::File::parse(original).unwrap();
        let file = object::File::parse(rewritten).unwrap();
        let text = section(&file, ".eelrs.text");
        let runtime = section(&file, ".eelrs.runtime");

        let mut routines = symbols(&file, SymbolKind::Text);
        let services = routines.extract_if(.., |routine| runtime.contains(&routine.range.start)).collect();
        routines.retain(|routine| text.contains(&routine.range.start));
        routines.dedup_by(|next, last| {
            let is_its_guard = last.name.strip_prefix(eelrs_profile::map::GUARD_PREFIX) == Some(&next.name);
            if is_its_guard {
                (last.name, last.range.end) = (next.name.clone(), next.range.end);
            }
            is_its_guard
        });

        let mut original_code = symbols(&original, SymbolKind::Text);
        for routine in &mut original_code {
            routine.name.insert_str(0, "original.");
            // Code that runs off the end of a routine goes on there.
            routine.range.end += 1;
        }
        original_code.reverse();
        Self {
            is_fixed: file.kind() == ObjectKind::Executable,
            original_end: original.segments().map(|segment| segment.address() + segment.size()).max().unwrap(),
            text,
            routines,
            rodata: Region { name: "rodata".into(), range: section(&file, ".eelrs.rodata") },
            helpers: Region { name: "helpers".into(), range: section(&file, ".eelrs.helpers") },
            state: state_area(&file),
            services,
            original_code,
            original_data: symbols(&original, SymbolKind::Data),
        }
    }

    /// The name of an address outside the new code.
    pub fn name_of(&self, address: u64) -> Option<String> {
        if let Some(service) = self.services.iter().find(|service| service.range.start == address) {
            return Some(service.name.clone());
        }
        let mut regions = self
            .state
            .iter()
            .chain([&self.rodata, &self.helpers])
            .chain(&self.original_data)
            .chain(&self.original_code);
        regions.find_map(|region| region.name_of(address))
    }

    /// The name of a number in an instruction: an address, or the distance from a jump table to its copy.
    pub fn name_of_number(&self, number: u64) -> Option<String> {
        if self.is_fixed && self.text.contains(&number) {
            // As objdump shows the target of a branch, so that it gets a label.
            return Some(format!("{number:x} <>"));
        }
        if self.is_fixed
            && let Some(name) = self.name_of(number)
        {
            return Some(name);
        }
        let table = self.original_data.iter().find(|data| data.name == "cases")?;
        let copy = self.rodata.name_of(table.range.start.wrapping_add(number))?;
        Some(format!("{copy}-{}", table.name))
    }
}

/// Empty if there is none.
fn section(file: &object::File<'_>, name: &str) -> Range<u64> {
    file.section_by_name(name).map_or(0..0, |section| section.address()..section.address() + section.size())
}

/// Those that have a size, in order.
fn symbols(file: &object::File<'_>, kind: SymbolKind) -> Vec<Region> {
    let mut regions = Vec::new();
    for symbol in file.symbols().filter(|symbol| symbol.kind() == kind && symbol.size() > 0) {
        let range = symbol.address()..symbol.address() + symbol.size();
        regions.push(Region { name: symbol.name().unwrap().into(), range });
    }
    regions.sort_by_key(|region| region.range.start);
    regions
}

/// As the runtime's [`Config`] describes it, if the file has a runtime.
fn state_area(file: &object::File<'_>) -> Vec<Region> {
    let Some(runtime) = file.section_by_name(".eelrs.runtime") else { return Vec::new() };
    let bytes = runtime.data().unwrap();
    let word_at = |offset: usize| u64::from(file.endianness().read_u32(*bytes[offset..].first_chunk().unwrap()));
    // It has no symbol here, but holds the low half of its own address.
    let is_config = |&at: &usize| {
        word_at(at + offset_of!(Config, address)) == (runtime.address() + at as u64) % (1 << 32)
            && word_at(at + offset_of!(Config, page)).is_power_of_two()
    };
    let mut candidates = (0..=bytes.len() - size_of::<Config>()).step_by(align_of::<Config>());
    let config = candidates.find(is_config).expect("the runtime has a configuration");

    let mut start = runtime.address() + config as u64 + word_at(config + offset_of!(Config, state));
    let state = start;
    let mut parts = Vec::new();
    let [page, counters, area] = [offset_of!(Config, page), offset_of!(Config, counters), offset_of!(Config, area)]
        .map(|field| word_at(config + field));
    for (name, end) in
        [("guard", page), ("variables", 2 * page), ("cells", 2 * page + counters), ("counters", 2 * page + area)]
    {
        let end = state + end;
        parts.push(Region { name: format!("state.{name}"), range: start..end });
        start = end;
    }
    parts
}
