//! What the loader stores where: REL, RELA and RELR tables, and the MIPS global offset table.

use eelrs_arch::Addr;
use object::elf::{self, RelocationType};

use super::symbols::RawSymbol;
use super::{Image, Kind, damaged};
use crate::{Error, Result};

/// What a type of relocation does.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Nothing,
    /// Stores the load bias plus the addend.
    Relative,
    /// Stores a symbol plus the addend.
    Absolute,
    /// Binds a slot to a symbol. What the slot held is no addend.
    Slot,
    /// Stores the result of calling the addend.
    Resolved,
    TlsDescriptor,
    Other,
}

fn effect(image: &Image, kind: RelocationType) -> Effect {
    const SPARC: [elf::Machine; 3] = [elf::EM_SPARC, elf::EM_SPARC32PLUS, elf::EM_SPARCV9];
    const R_MIPS_IRELATIVE: RelocationType = RelocationType(128);
    match (elf::Machine(image.machine), kind) {
        (_, RelocationType(0)) => Effect::Nothing,

        (elf::EM_X86_64, elf::R_X86_64_RELATIVE) => Effect::Relative,
        (elf::EM_X86_64, elf::R_X86_64_64) => Effect::Absolute,
        (elf::EM_X86_64, elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT) => Effect::Slot,
        (elf::EM_X86_64, elf::R_X86_64_IRELATIVE) => Effect::Resolved,
        (elf::EM_X86_64, elf::R_X86_64_TLSDESC) => Effect::TlsDescriptor,

        (elf::EM_AARCH64, elf::R_AARCH64_RELATIVE) => Effect::Relative,
        (elf::EM_AARCH64, elf::R_AARCH64_ABS64) => Effect::Absolute,
        (elf::EM_AARCH64, elf::R_AARCH64_GLOB_DAT | elf::R_AARCH64_JUMP_SLOT) => Effect::Slot,
        (elf::EM_AARCH64, elf::R_AARCH64_IRELATIVE) => Effect::Resolved,
        (elf::EM_AARCH64, elf::R_AARCH64_TLSDESC) => Effect::TlsDescriptor,

        (elf::EM_MIPS, elf::R_MIPS_REL32) => Effect::Absolute,
        (elf::EM_MIPS, elf::R_MIPS_GLOB_DAT | elf::R_MIPS_JUMP_SLOT) => Effect::Slot,
        (elf::EM_MIPS, R_MIPS_IRELATIVE) => Effect::Resolved,

        (machine, kind) if SPARC.contains(&machine) => match (kind, image.word) {
            (elf::R_SPARC_RELATIVE, _) => Effect::Relative,
            (elf::R_SPARC_32 | elf::R_SPARC_UA32, 4) | (elf::R_SPARC_64 | elf::R_SPARC_UA64, 8) => Effect::Absolute,
            (elf::R_SPARC_GLOB_DAT | elf::R_SPARC_JMP_SLOT, _) => Effect::Slot,
            (elf::R_SPARC_IRELATIVE | elf::R_SPARC_JMP_IREL, _) => Effect::Resolved,
            _ => Effect::Other,
        },
        _ => Effect::Other,
    }
}

/// What a relocated word holds.
#[derive(Clone, Copy)]
pub(super) enum Binding {
    Pointer(Addr),
    /// The dynamic symbol with this index, from another file.
    Import(u32),
    /// The dynamic symbol with this index, which is at this address unless another file defines it first.
    Preemptible(u32, Addr),
    /// Something that only the loader knows.
    Opaque,
}

impl Binding {
    pub fn pointer(self) -> Option<Addr> {
        match self {
            Self::Pointer(address) | Self::Preemptible(_, address) => Some(address),
            Self::Import(_) | Self::Opaque => None,
        }
    }

    fn to_symbol(image: &Image, index: u32, addend: u64) -> Self {
        let Some(symbol) = image.dynamic_symbols.get(index as usize) else { return Self::Opaque };
        let is_preemptible = image.kind == Kind::SharedObject && symbol.is_preemptible();
        let is_here = symbol.is_address() && symbol.kind != elf::STT_GNU_IFUNC;
        let address = Addr(image.format().wrap(symbol.value.wrapping_add(addend)));
        match (is_here, addend) {
            (true, 0) if is_preemptible => Self::Preemptible(index, address),
            (true, _) => Self::Pointer(address),
            (false, 0) if is_preemptible || !symbol.is_defined() => Self::Import(index),
            (false, _) => Self::Opaque,
        }
    }
}

/// The bytes of `r_info` that hold the symbol's index, in a table of any class and byte order.
pub(super) fn symbol_field(image: &Image) -> std::ops::Range<usize> {
    match (image.word, image.big_endian) {
        (4, true) => 4..7,
        (4, false) => 5..8,
        // 64-bit MIPS puts the symbol first in either byte order.
        (_, big_endian) if big_endian || image.is_mips() => 8..12,
        _ => 12..16,
    }
}

/// Bytes in an entry of a table with or without addends.
pub(super) fn entry_size(image: &Image, has_addends: bool) -> usize {
    usize::from(image.word) * if has_addends { 3 } else { 2 }
}

struct Entry {
    place: Addr,
    effect: Effect,
    symbol: u32,
    addend: Option<u64>,
}

/// A REL or RELA table.
pub(super) struct Table {
    pub address: Addr,
    pub size: u64,
    pub has_addends: bool,
    /// It is `DT_JMPREL`.
    pub is_for_linkage: bool,
}

impl Table {
    /// Those that are applied at start-up. Static programs apply theirs themselves, and have only sections to tell.
    pub fn all(image: &Image) -> Vec<Self> {
        let dynamic = &image.dynamic;
        if dynamic.is_empty() {
            let sections = image.loaded_sections(|section| matches!(section.kind, elf::SHT_REL | elf::SHT_RELA));
            let tables = sections.into_iter().map(|(range, section)| Self {
                address: range.start,
                size: range.end - range.start,
                has_addends: section.kind == elf::SHT_RELA,
                is_for_linkage: false,
            });
            return tables.collect();
        }
        let tags = [
            (elf::DT_REL, elf::DT_RELSZ, false),
            (elf::DT_RELA, elf::DT_RELASZ, true),
            (elf::DT_JMPREL, elf::DT_PLTRELSZ, dynamic.get(elf::DT_PLTREL) == Some(elf::DT_RELA.0 as u64)),
        ];
        let tables = tags.into_iter().filter_map(|(start, size, has_addends)| {
            let (address, size) = dynamic.table(start, size)?;
            Some(Self { address, size, has_addends, is_for_linkage: start == elf::DT_JMPREL })
        });
        tables.collect()
    }

    fn entries(&self, image: &Image) -> Result<impl Iterator<Item = Entry>> {
        let bytes = image.slice_at(self.address, self.size);
        let bytes = bytes.ok_or_else(|| damaged("a relocation table lies outside the segments"))?;
        let (format, word, symbol) = (image.format(), usize::from(image.word), symbol_field(image));
        // Where the type comes last or has one byte, some machines keep more types or data in the others.
        let kind = if symbol.start == word { 2 * word - 1..2 * word } else { word..symbol.start };
        Ok(bytes.chunks_exact(entry_size(image, self.has_addends)).map(move |entry| Entry {
            place: Addr(format.get(&entry[..word])),
            effect: effect(image, RelocationType(format.get(&entry[kind.clone()]) as u32)),
            symbol: format.get(&entry[symbol.clone()]) as u32,
            addend: self.has_addends.then(|| format.get(&entry[2 * word..])),
        }))
    }
}

/// One more than the highest index of a dynamic symbol in any relocation.
pub(super) fn symbols_used(image: &Image) -> Result<u64> {
    Table::all(image).iter().try_fold(0, |count, table| {
        Ok(table.entries(image)?.map(|entry| u64::from(entry.symbol) + 1).fold(count, u64::max))
    })
}

impl Image<'_> {
    /// The words that get the address of the function `name` as the file is loaded, and the linkage stub that stands for
    /// that address, if one does. `None` unless exactly one dynamic symbol is such a function.
    pub(crate) fn bindings_of_function(&self, name: &str) -> Option<(Vec<Addr>, Option<Addr>)> {
        let is_it = |it: &RawSymbol| it.name == name.as_bytes() && !matches!(it.kind, elf::STT_OBJECT | elf::STT_TLS);
        let index = self.dynamic_symbols.iter().position(is_it)?;
        if self.dynamic_symbols[index + 1..].iter().any(is_it) {
            return None;
        }
        let mut lazy = Vec::new();
        for table in Table::all(self).iter().filter(|table| table.is_for_linkage) {
            lazy.extend(table.entries(self).ok()?.filter(|it| it.symbol as usize == index).map(|entry| entry.place));
        }
        let mut words = Vec::new();
        for &(place, binding) in &self.relocations.bindings {
            if matches!(binding, Binding::Import(it) | Binding::Preemptible(it, _) if it as usize == index) {
                words.extend((!lazy.contains(&place)).then_some(place));
            }
        }
        let symbol = &self.dynamic_symbols[index];
        Some((words, symbol.is_stub().then_some(Addr(symbol.value))))
    }
}

/// See [`Image::pointer_fields`].
pub(super) fn value_fields(image: &Image, places: &[Addr]) -> Option<Vec<Addr>> {
    let mut fields = places.to_vec();
    for table in Table::all(image).iter().filter(|_| !places.is_empty()) {
        let size = entry_size(image, table.has_addends) as u64;
        for (index, entry) in (0..).zip(table.entries(image).ok()?) {
            match (places.binary_search(&entry.place), entry.effect, table.has_addends) {
                (Err(_), ..) | (_, Effect::Relative, false) => {}
                (Ok(place), Effect::Relative, true) => {
                    fields[place] = table.address + (index * size + 2 * u64::from(image.word))
                }
                _ => return None,
            }
        }
    }
    Some(fields)
}

/// Every word that holds a link-time address for the loader to relocate, or that tells it where such a word is.
pub(super) fn address_fields(image: &Image) -> Result<Vec<Addr>> {
    let word = u64::from(image.word);
    let mut implied = Relocations::default();
    implied.add_packed(image)?;
    if image.is_mips() {
        implied.add_mips_got(image);
    }
    let mut fields = Vec::new();
    for (place, binding) in implied.bindings {
        let holds_address = match binding {
            Binding::Pointer(_) | Binding::Preemptible(..) => true,
            // That of a stub, until the symbol is bound.
            Binding::Import(_) => image.read(place, image.word) != Some(0),
            Binding::Opaque => false,
        };
        fields.extend(holds_address.then_some(place));
    }
    if let Some((start, size)) = image.dynamic.table(elf::DT_RELR, elf::DT_RELRSZ) {
        let entries = (0..size / word).map(|index| start + index * word);
        fields.extend(entries.filter(|&entry| image.read(entry, image.word).is_some_and(|value| value & 1 == 0)));
    }
    for table in Table::all(image) {
        let size = entry_size(image, table.has_addends) as u64;
        for (index, entry) in (0..).zip(table.entries(image)?) {
            let start = table.address + index * size;
            let addend = if table.has_addends { start + 2 * word } else { entry.place };
            match entry.effect {
                Effect::Nothing => continue,
                Effect::Relative | Effect::Resolved => fields.push(addend),
                Effect::Absolute if entry.symbol == 0 => fields.push(addend),
                // A slot that is bound lazily leads back into its stub at first. SPARC binds the stub itself.
                Effect::Slot if table.is_for_linkage && image.machine != elf::EM_SPARCV9.0 => fields.push(entry.place),
                Effect::Slot if table.is_for_linkage && entry.addend != Some(0) => {
                    return Err(Error::Unsupported(
                        "its linkage table is too large to be given other addresses; link it with -no-pie".into(),
                    ));
                }
                _ => {}
            }
            fields.push(start);
        }
    }
    Ok(fields)
}

/// The outcome of all relocations.
#[derive(Default)]
pub(super) struct Relocations {
    /// By place.
    bindings: Vec<(Addr, Binding)>,
    pub pointers: Vec<(Addr, Addr)>,
    /// The words that the linker made for reaching a symbol, as against the program's variables. Sorted.
    pub linker_slots: Vec<Addr>,
    pub resolvers: Vec<Addr>,
    pub has_tls_descriptors: bool,
}

impl Relocations {
    pub fn parse(image: &Image) -> Result<Self> {
        let mut all = Self::default();
        all.add_packed(image)?;
        if image.is_mips() {
            all.add_mips_got(image);
        }
        for table in Table::all(image) {
            for entry in table.entries(image)? {
                all.add(image, &entry);
            }
        }
        let ifuncs = image.dynamic_symbols.iter().filter(|it| it.is_address() && it.kind == elf::STT_GNU_IFUNC);
        all.resolvers.extend(ifuncs.map(|symbol| Addr(symbol.value)));

        all.linker_slots.sort_unstable();

        // The last relocation of a place wins.
        all.bindings.sort_by_key(|&(place, _)| place);
        all.bindings.dedup_by(|later, earlier| {
            let is_same_place = later.0 == earlier.0;
            if is_same_place {
                *earlier = *later;
            }
            is_same_place
        });
        all.pointers = all.bindings.iter().filter_map(|&(place, binding)| Some((place, binding.pointer()?))).collect();
        Ok(all)
    }

    pub fn at(&self, place: Addr) -> Option<Binding> {
        self.bindings.binary_search_by_key(&place, |entry| entry.0).ok().map(|index| self.bindings[index].1)
    }

    fn add(&mut self, image: &Image, entry: &Entry) {
        let stored = || image.read(entry.place, image.word).unwrap_or(0);
        let addend = entry.addend.unwrap_or_else(stored);
        let binding = match entry.effect {
            Effect::Nothing => return,
            // The loader of 32-bit SPARC adds to the word, although the entry has an addend.
            Effect::Relative if image.word == 4 && image.machine != elf::EM_X86_64.0 => {
                Binding::Pointer(Addr(image.format().wrap(entry.addend.unwrap_or(0) + stored())))
            }
            Effect::Relative => Binding::Pointer(Addr(addend)),
            Effect::Absolute if entry.symbol == 0 => Binding::Pointer(Addr(addend)),
            Effect::Absolute => Binding::to_symbol(image, entry.symbol, addend),
            Effect::Slot => {
                self.linker_slots.push(entry.place);
                Binding::to_symbol(image, entry.symbol, 0)
            }
            Effect::Resolved => {
                self.resolvers.push(Addr(addend));
                Binding::Opaque
            }
            Effect::TlsDescriptor => {
                self.has_tls_descriptors = true;
                Binding::Opaque
            }
            Effect::Other => Binding::Opaque,
        };
        self.bindings.push((entry.place, binding));
    }

    /// In a RELR table an even word is a place, and an odd one a bitmap of the places that follow.
    fn add_packed(&mut self, image: &Image) -> Result<()> {
        let Some((start, size)) = image.dynamic.table(elf::DT_RELR, elf::DT_RELRSZ) else { return Ok(()) };
        let bad_table = || damaged("the packed relocations do not fit the segments");
        let word = u64::from(image.word);
        let mut next = Addr(0);
        for entry in image.slice_at(start, size).ok_or_else(bad_table)?.chunks_exact(word as usize) {
            let entry = image.format().get(entry);
            let (first, bitmap, span) =
                if entry & 1 == 0 { (Addr(entry), 1, 1) } else { (next, entry >> 1, 8 * word - 1) };
            for place in (0..span).filter(|bit| bitmap >> bit & 1 != 0).map(|bit| first + bit * word) {
                let value = image.read(place, image.word).ok_or_else(bad_table)?;
                self.bindings.push((place, Binding::Pointer(Addr(value))));
            }
            next = first + span * word;
            if self.bindings.len() > image.bytes.len() / word as usize {
                return Err(bad_table());
            }
        }
        Ok(())
    }

    /// The primary table has no relocations: local entries get the load bias, and the rest pair up with symbols.
    fn add_mips_got(&mut self, image: &Image) {
        let dynamic = &image.dynamic;
        let Some((start, locals)) = dynamic.table(elf::DT_PLTGOT, elf::DT_MIPS_LOCAL_GOTNO) else { return };
        let symbol_count = image.dynamic_symbols.len() as u64;
        let mut globals = dynamic.get(elf::DT_MIPS_GOTSYM).unwrap_or(symbol_count)..symbol_count;
        for (index, entry) in (0..).zip(image.bytes_at(start).chunks_exact(image.word.into())) {
            let value = image.format().get(entry);
            let is_loaders = index == 0 || index == 1 && value >> (8 * image.word - 1) != 0;
            let binding = if is_loaders {
                Binding::Opaque
            } else if index < locals {
                Binding::Pointer(Addr(value))
            } else if let Some(symbol) = globals.next() {
                Binding::to_symbol(image, symbol as u32, 0)
            } else {
                break;
            };
            self.bindings.push((start + index * u64::from(image.word), binding));
        }
    }
}
