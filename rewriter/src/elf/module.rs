//! A small static linker, for the freestanding objects that tools bring.

use std::collections::BTreeMap;

use eelrs_arch::{Addr, Flow, Isa, NewAddr, RegSet, Traits};
use eelrs_runtime::interface::Hook;
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionFlags, elf};
use rustc_hash::FxHashMap;

use super::relocations_of_objects::{self as rules, Fixup, Outcome, Values};
use super::{Format, Image, Kind};
use crate::{Error, Result};

/// No part of a module is larger, or aligned to more.
const MAX_SIZE: u64 = 1 << 29;
const MAX_ALIGNMENT: u64 = 4096;
/// The smallest field that indexes the global offset table has 13 bits.
const MAX_TABLE_SIZE: u64 = 1 << 12;

/// What the runtime defines for objects.
const PROVIDED: [(&str, Hook); 15] = [
    ("memcpy", Hook::Copy),
    ("memmove", Hook::Copy),
    ("memset", Hook::Fill),
    ("memcmp", Hook::Compare),
    ("bcmp", Hook::Compare),
    ("strlen", Hook::Length),
    ("strcmp", Hook::CompareText),
    ("snprintf", Hook::Format),
    ("malloc", Hook::Allocate),
    ("calloc", Hook::AllocateZeros),
    ("realloc", Hook::Reallocate),
    ("free", Hook::Free),
    ("eelrs_system_call", Hook::SystemCall),
    ("eelrs_write", Hook::Write),
    ("eelrs_yield", Hook::Yield),
];

/// A place in a module, or what leads to one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Definition {
    /// An offset into its code and constants.
    Fixed(u64),
    /// An offset into its writable data.
    Data(u64),
    /// An offset into the zeros that follow those.
    Zeros(u64),
    /// An offset into the state area.
    State(u64),
    /// Whatever has this name in the end, and whether it may be missing.
    Named(String, bool),
    Absolute(u64),
}

#[derive(Clone)]
struct Relocation {
    at: Definition,
    fixup: Fixup,
    symbol: Definition,
    /// The object, for messages.
    origin: usize,
}

/// A function of a module.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// Where it is among the module's code.
    pub offset: u32,
    /// The registers that it may change.
    pub clobbers: RegSet,
}

/// The objects and constants of one tool.
#[derive(Clone)]
pub struct Module {
    format: Format,
    machine: u16,
    is_movable: bool,
    fixed: Vec<u8>,
    alignment: u64,
    data: Vec<u8>,
    zeros: u64,
    names: Vec<String>,
    symbols: FxHashMap<String, Definition>,
    functions: FxHashMap<String, Function>,
    relocations: Vec<Relocation>,
    /// The slot of the global offset table for each symbol and addend, and for whether it holds only the page of those.
    slots: BTreeMap<(Definition, i64, bool), u64>,
}

/// Where everything is in the output.
pub(crate) struct Places<'a> {
    pub fixed: NewAddr,
    pub data: NewAddr,
    pub state: NewAddr,
    /// What the runtime adds to each of the [pointers](Linked::pointers).
    pub origin: NewAddr,
    pub hook: &'a dyn Fn(Hook) -> NewAddr,
}

/// A module with its addresses.
pub(crate) struct Linked {
    pub fixed: Vec<u8>,
    pub data: Vec<u8>,
    /// The offsets of the words of `data` that hold an address.
    pub pointers: Vec<u32>,
}

impl Module {
    /// An empty module for `image`.
    pub fn new(image: &Image<'_>, isa: &dyn Isa) -> Self {
        let (format, machine, is_movable) = (image.format(), image.machine, image.kind != Kind::Fixed);
        let (fixed, alignment) = (isa.call_shim().to_vec(), 16);
        Self {
            format,
            machine,
            is_movable,
            fixed,
            alignment,
            data: Default::default(),
            zeros: Default::default(),
            names: Default::default(),
            symbols: Default::default(),
            functions: Default::default(),
            relocations: Default::default(),
            slots: Default::default(),
        }
    }

    /// Adds read-only bytes, and returns their offset.
    pub fn add_constant(&mut self, bytes: &[u8]) -> u32 {
        append(&mut self.fixed, bytes, 16) as u32
    }

    /// Adds a writable word that starts as zero, and returns its offset among the data.
    pub fn add_variable(&mut self) -> u32 {
        append(&mut self.data, &[0; 8], 8) as u32
    }

    /// Lets objects know this offset into the state area by `name`. Returns false if that is taken.
    pub fn name_state(&mut self, name: &str, offset: u32) -> bool {
        !self.symbols.contains_key(name) && self.symbols.insert(name.into(), Definition::State(offset.into())).is_none()
    }

    /// The global function with this name.
    pub fn function(&self, name: &str) -> Option<Function> {
        self.functions.get(name).copied()
    }

    /// Adds the relocatable object in `bytes`. An error says what is wrong with it, without its `name`, and leaves
    /// the module unfit for use.
    pub fn add_object(&mut self, name: &str, bytes: &[u8], isa: &dyn Isa) -> Result<()> {
        let file =
            object::File::parse(bytes).map_err(|_| Error::BadInput("not an ELF object; compile with -c".into()))?;
        let machine = self.format.get(&bytes[18..20]) as u16;
        if file.kind() != ObjectKind::Relocatable {
            return Err(Error::BadInput("not a relocatable object; compile with -c".into()));
        }
        let is_alike = file.is_64() == self.format.is_64() && file.is_little_endian() != self.format.big_endian;
        if !is_alike || !rules::is_same_family(machine, self.machine) {
            return Err(Error::BadInput(format!(
                "not for {}, as the executable is; use that compiler",
                isa.abi().name
            )));
        }
        let (mut sections, mut clobbers) = (FxHashMap::default(), RegSet::NONE);
        for section in file.sections() {
            sections.extend(self.place(&section, isa, &mut clobbers)?.map(|place| (section.index(), place)));
        }
        let mut symbols = FxHashMap::default();
        for symbol in file.symbols() {
            let (name, section) = (symbol.name().map_err(damaged)?, symbol.section());
            let place = match section {
                object::SymbolSection::Undefined => Definition::Named(name.into(), symbol.is_weak()),
                object::SymbolSection::Absolute => Definition::Absolute(symbol.address()),
                object::SymbolSection::Common => self.add_zeros(symbol.size(), 64)?,
                _ => match section.index().and_then(|index| sections.get(&index)) {
                    Some(start) => start.plus(symbol.address()),
                    None => continue,
                },
            };
            symbols.insert(symbol.index(), place);
        }
        let first = self.relocations.len();
        for section in file.sections() {
            let Some(start) = sections.get(&section.index()) else { continue };
            self.add_relocations(&section, start, &symbols)?;
        }
        let is_foreign = |it: &Relocation| matches!(&it.symbol, Definition::Named(name, _) if !rules::is_table(name));
        if self.relocations[first..].iter().any(is_foreign) {
            clobbers = RegSet::ALL;
        }
        for symbol in file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined()) {
            let (name, Some(place)) = (symbol.name().map_err(damaged)?, symbols.get(&symbol.index())) else { continue };
            let may_repeat = symbol.is_weak() || symbol.is_common() || symbol.scope() == object::SymbolScope::Linkage;
            if self.symbols.get(name).is_some_and(|known| !may_repeat || matches!(known, Definition::State(_))) {
                return Err(Error::BadInput(format!(
                    "it defines `{name}`, which the tool has already; declare it `extern`"
                )));
            }
            self.symbols.entry(name.into()).or_insert(place.clone());
            if let (Definition::Fixed(offset), object::SymbolKind::Text) = (place, symbol.kind()) {
                let clobbers = clobbers - isa.abi().convention.preserved;
                self.functions.entry(name.into()).or_insert(Function { offset: *offset as u32, clobbers });
            }
        }
        self.names.push(name.into());
        Ok(())
    }

    /// Copies a section in, if it is loaded.
    fn place(
        &mut self,
        section: &object::Section<'_, '_>,
        isa: &dyn Isa,
        clobbers: &mut RegSet,
    ) -> Result<Option<Definition>> {
        let SectionFlags::Elf { sh_type, sh_flags } = section.flags() else { return Ok(None) };
        let (name, alignment) = (section.name().map_err(damaged)?, section.align().max(1));
        let has = |flag: elf::SectionFlags| sh_flags.0 & flag.0 != 0;
        let refuse = |what| Err(Error::Unsupported(format!("it has {what} ({name}), which nothing would set up")));
        match sh_type {
            _ if !has(elf::SHF_ALLOC) || name == ".eh_frame" => return Ok(None),
            _ if has(elf::SHF_TLS) => return refuse("thread-local variables"),
            elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY => return refuse("constructors"),
            _ if alignment > MAX_ALIGNMENT || !alignment.is_power_of_two() => return Err(damaged("alignment")),
            elf::SHT_NOBITS => return self.add_zeros(section.size(), alignment).map(Some),
            elf::SHT_PROGBITS => {}
            _ => return Ok(None),
        }
        let bytes = section.data().map_err(damaged)?;
        within_limit((self.fixed.len() + self.data.len() + bytes.len()) as u64)?;
        if has(elf::SHF_EXECINSTR) {
            *clobbers |= written_by(bytes, name, isa)?;
        }
        if has(elf::SHF_WRITE) {
            return Ok(Some(Definition::Data(append(&mut self.data, bytes, alignment))));
        }
        self.alignment = self.alignment.max(alignment);
        Ok(Some(Definition::Fixed(append(&mut self.fixed, bytes, alignment))))
    }

    fn add_zeros(&mut self, size: u64, alignment: u64) -> Result<Definition> {
        let start = self.zeros.next_multiple_of(alignment);
        self.zeros = within_limit(start.saturating_add(size))?;
        Ok(Definition::Zeros(start))
    }

    fn add_relocations(
        &mut self,
        section: &object::Section<'_, '_>,
        start: &Definition,
        symbols: &FxHashMap<object::SymbolIndex, Definition>,
    ) -> Result<()> {
        let (mut fixups, mut targets) = (Vec::new(), Vec::new());
        for (offset, relocation) in section.relocations() {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
            let (symbol, index) = match relocation.target() {
                RelocationTarget::Symbol(index) => (symbols.get(&index).cloned(), index.0),
                _ => (Some(Definition::Absolute(0)), 0),
            };
            let addend = (!relocation.has_implicit_addend()).then_some(relocation.addend());
            fixups.push(rules::Raw { kind: r_type.0, offset, symbol: index, addend });
            targets.push(symbol.ok_or_else(|| damaged("a relocation names no symbol that is loaded"))?);
        }
        let bytes = section.data().map_err(damaged)?;
        for (index, symbol) in targets.into_iter().enumerate() {
            let name = if let Definition::Named(name, _) = &symbol { name } else { "" };
            let Some(fixup) = Fixup::read(self.machine, self.format, bytes, &fixups[index..], name)? else { continue };
            if let Some((addend, is_page)) = fixup.slot() {
                let next = self.slots.len() as u64 * u64::from(self.format.word);
                if *self.slots.entry((symbol.clone(), addend, is_page)).or_insert(next) >= MAX_TABLE_SIZE {
                    return Err(Error::Unsupported(
                        "the objects have too many global symbols; make some static".into(),
                    ));
                }
            }
            self.relocations.push(Relocation {
                at: start.plus(fixups[index].offset),
                fixup,
                symbol,
                origin: self.names.len(),
            });
        }
        Ok(())
    }

    pub(crate) fn alignment(&self) -> u64 {
        self.alignment
    }

    pub(crate) fn fixed_size(&self) -> u64 {
        self.fixed.len() as u64
    }

    fn table_offset(&self) -> u64 {
        (self.data.len() as u64).next_multiple_of(8)
    }

    /// The bytes of its data and its global offset table.
    pub(crate) fn data_size(&self) -> u64 {
        (self.table_offset() + self.slots.len() as u64 * u64::from(self.format.word)).next_multiple_of(8)
    }

    fn zeros_offset(&self) -> u64 {
        self.data_size().next_multiple_of(MAX_ALIGNMENT)
    }

    pub(crate) fn writable_size(&self) -> u64 {
        self.zeros_offset() + self.zeros
    }

    pub(crate) fn most_pointers(&self) -> u64 {
        (self.relocations.len() + self.slots.len()) as u64
    }

    /// The address of `place`, and whether the loader moves it.
    fn resolve(&self, place: &Definition, places: &Places<'_>) -> std::result::Result<(u64, bool), String> {
        let address = match *place {
            Definition::Fixed(offset) => places.fixed + offset,
            Definition::Data(offset) => places.data + offset,
            Definition::Zeros(offset) => places.data + self.zeros_offset() + offset,
            Definition::State(offset) => places.state + offset,
            Definition::Absolute(value) => return Ok((value, false)),
            Definition::Named(ref name, _) if rules::is_table(name) => places.data + self.table_offset(),
            Definition::Named(ref name, is_weak) => {
                match (self.symbols.get(name), PROVIDED.iter().find(|it| it.0 == name)) {
                    (Some(place), _) => return self.resolve(place, places),
                    (None, Some(&(_, hook))) => (places.hook)(hook),
                    (None, None) if is_weak => return Ok((0, false)),
                    (None, None) => {
                        let advice = "define it, or compile with -ffreestanding -fno-stack-protector";
                        return Err(format!("it needs `{name}`, and can use no library; {advice}"));
                    }
                }
            }
        };
        Ok((address.0, true))
    }

    pub(crate) fn link(&self, places: &Places<'_>) -> Result<Linked> {
        let mut linked = Linked { fixed: self.fixed.clone(), data: self.data.clone(), pointers: Vec::new() };
        linked.data.resize(self.data_size() as usize, 0);
        for relocation in &self.relocations {
            let name = &self.names[relocation.origin];
            self.apply(relocation, places, &mut linked).map_err(|fault| Error::BadInput(format!("{name}: {fault}")))?;
        }
        linked.pointers.sort_unstable();
        linked.pointers.dedup();
        Ok(linked)
    }

    fn apply(&self, relocation: &Relocation, places: &Places<'_>, out: &mut Linked) -> std::result::Result<(), String> {
        let (Relocation { at, fixup, symbol, .. }, word) = (relocation, usize::from(self.format.word));
        let ((address, moves), (place, _)) = (self.resolve(symbol, places)?, self.resolve(at, places)?);
        let table = (places.data + self.table_offset()).0;
        let point = |out: &mut Linked, offset: u64, address: u64| {
            let stored = if moves { address.wrapping_sub(places.origin.0) } else { address };
            self.format.set(&mut out.data[offset as usize..][..word], stored);
            out.pointers.extend(moves.then_some(offset as u32));
        };
        let slot = fixup.slot().map_or(0, |(addend, is_page)| {
            let (slot, whole) = (self.slots[&(symbol.clone(), addend, is_page)], address.wrapping_add_signed(addend));
            point(out, self.table_offset() + slot, if is_page { rules::page(whole) } else { whole });
            slot
        });
        let (bytes, offset) = match *at {
            Definition::Data(offset) => (&mut out.data, offset),
            Definition::Fixed(offset) => (&mut out.fixed, offset),
            _ => return Err("it relocates zeros".into()),
        };
        let values = Values { symbol: address, place, table, slot };
        match (fixup.apply(self.format, &mut bytes[offset as usize..], values)?, at) {
            (Outcome::Pointer(address), Definition::Data(_)) => point(out, offset, address),
            (Outcome::Pointer(_) | Outcome::Absolute, _) if moves && self.is_movable => {
                return Err("it has fixed addresses, and the executable has none; compile with -fPIC".into());
            }
            _ => {}
        }
        Ok(())
    }
}

impl Definition {
    fn plus(&self, bytes: u64) -> Self {
        match *self {
            Self::Fixed(offset) => Self::Fixed(offset + bytes.min(MAX_SIZE)),
            Self::Data(offset) => Self::Data(offset + bytes.min(MAX_SIZE)),
            Self::Zeros(offset) => Self::Zeros(offset + bytes.min(MAX_SIZE)),
            _ => self.clone(),
        }
    }
}

/// The registers that `code` may change.
fn written_by(code: &[u8], section: &str, isa: &dyn Isa) -> Result<RegSet> {
    let (mut offset, mut written) = (0, RegSet::NONE);
    while offset < code.len() {
        let refuse = |what: &str| {
            let advice = "compile it without floating point and vector extensions";
            Error::Unsupported(format!("{what} at {section}+{offset:#x}; {advice}"))
        };
        let instruction = isa.decode(&code[offset..], Addr(offset as u64), &mut Vec::new());
        let instruction = instruction.ok_or_else(|| refuse("it has an unknown instruction"))?;
        if isa.uses_unsaved_registers(&instruction, &code[offset..]) {
            let text = isa.text(&instruction, &code[offset..]);
            return Err(refuse(&format!("`{text}` uses registers that snippets cannot save,")));
        }
        let is_opaque = instruction.traits.intersects(Traits::RENAMES)
            || matches!(instruction.flow, Flow::IndirectCall | Flow::IndirectJump);
        written |= if is_opaque { RegSet::ALL } else { instruction.writes };
        offset += usize::from(instruction.size);
    }
    Ok(written)
}

fn append(part: &mut Vec<u8>, bytes: &[u8], alignment: u64) -> u64 {
    let start = (part.len() as u64).next_multiple_of(alignment);
    part.resize(start as usize, 0);
    part.extend(bytes);
    start
}

fn within_limit(size: u64) -> Result<u64> {
    (size <= MAX_SIZE).then_some(size).ok_or_else(|| Error::Unsupported("it needs more than 512 MiB".into()))
}

fn damaged(fault: impl std::fmt::Display) -> Error {
    super::damaged(&fault.to_string())
}
