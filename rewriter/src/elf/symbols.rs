//! Symbol tables and symbol versions.

use std::borrow::Cow;

use eelrs_arch::Addr;
use object::read::elf::Sym;
use object::{Endianness, elf, pod};
use rustc_hash::FxHashMap;

use super::dynamic::HashTable;
use super::format::{Format, Strings};
use super::{Image, damaged, relocations};
use crate::Result;

/// A symbol that the loader looks up by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Import<'a> {
    /// Its name.
    pub name: &'a str,
    /// The version that is asked for, such as `GLIBC_2.34`.
    pub version: Option<&'a str>,
}

/// What a symbol says that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    /// A function, or the resolver of an ifunc.
    Function,
    /// Data.
    Object,
    /// It does not say.
    Label,
}

/// A symbol defined in code.
#[derive(Clone, Debug)]
pub struct Symbol<'a> {
    /// Its name, mangled, without a version.
    pub name: Cow<'a, str>,
    /// Its address.
    pub address: Addr,
    /// Its size, or zero.
    pub size: u64,
    /// What it names.
    pub kind: SymbolKind,
    /// Other files can bind to it.
    pub exported: bool,
    /// `st_other`.
    pub other: u8,
}

/// An entry of a symbol table.
#[derive(Clone, Copy, Default)]
pub(super) struct RawSymbol<'a> {
    pub name: &'a [u8],
    pub name_offset: u32,
    pub version: Option<&'a str>,
    pub value: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    pub other: u8,
    pub section: elf::SymbolSection,
}

impl<'a> RawSymbol<'a> {
    pub fn is_defined(&self) -> bool {
        self.section != elf::SHN_UNDEF
    }

    /// Whether its value is an address in this file.
    pub fn is_address(&self) -> bool {
        self.is_defined() && self.section != elf::SHN_ABS && self.kind != elf::STT_TLS
    }

    /// Whether it is an undefined function that has the address of its linkage stub.
    pub fn is_stub(&self) -> bool {
        !self.is_defined() && self.kind == elf::STT_FUNC && self.value != 0
    }

    pub fn is_preemptible(&self) -> bool {
        self.binding != elf::STB_LOCAL && self.other & 3 == elf::STV_DEFAULT.0
    }

    pub fn as_import(&self) -> Option<Import<'a>> {
        let name = str::from_utf8(self.name).ok().filter(|name| !name.is_empty())?;
        // Such a symbol only says that the file uses a register.
        (self.kind != elf::STT_SPARC_REGISTER).then_some(Import { name, version: self.version })
    }

    pub fn encode(&self, format: Format, out: &mut Vec<u8>) {
        format.put(out, 4, self.name_offset);
        if !format.is_64() {
            format.put_words(out, &[self.value, self.size]);
        }
        out.extend([self.binding.0 << 4 | self.kind.0, self.other]);
        format.put(out, 2, self.section.0);
        if format.is_64() {
            format.put_words(out, &[self.value, self.size]);
        }
    }
}

pub(super) fn decode<'a>(format: Format, table: &[u8], names: &Strings<'a>) -> Result<Vec<RawSymbol<'a>>> {
    fn decode_as<'a, S: Sym>(endian: S::Endian, table: &[u8], names: &Strings<'a>) -> Result<Vec<RawSymbol<'a>>> {
        let table = pod::slice_from_all_bytes::<S>(table).map_err(|()| damaged("a symbol table ends in mid-entry"))?;
        let widen = |symbol: &S| {
            Ok(RawSymbol {
                name: names.get(symbol.st_name(endian))?,
                name_offset: symbol.st_name(endian),
                version: None,
                value: symbol.st_value(endian).into(),
                size: symbol.st_size(endian).into(),
                kind: symbol.st_type(),
                binding: symbol.st_bind(),
                other: symbol.st_other().0,
                section: symbol.st_shndx(endian),
            })
        };
        table.iter().map(widen).collect()
    }
    if format.is_64() {
        decode_as::<elf::Sym64<Endianness>>(format.endian(), table, names)
    } else {
        decode_as::<elf::Sym32<Endianness>>(format.endian(), table, names)
    }
}

/// The entries of `.symtab`.
pub(super) fn static_table<'a>(image: &Image<'a>) -> Result<Vec<RawSymbol<'a>>> {
    let sections = &image.headers.sections;
    let Some(table) = sections.iter().find(|section| section.kind == elf::SHT_SYMTAB) else { return Ok(Vec::new()) };
    let names = sections.get(table.link as usize).filter(|names| names.kind == elf::SHT_STRTAB);
    let names = names.ok_or_else(|| damaged("the symbol table has no string table"))?;
    decode(image.format(), table.contents(image.bytes), &Strings::new(names.contents(image.bytes)))
}

/// The entries of `DT_SYMTAB`, with their versions.
pub(super) fn dynamic_table<'a>(image: &Image<'a>) -> Result<Vec<RawSymbol<'a>>> {
    let dynamic = &image.dynamic;
    let Some(start) = dynamic.address(elf::DT_SYMTAB) else { return Ok(Vec::new()) };
    // No entry gives the table's length, and a GNU hash table need not account for undefined symbols.
    let lower_bounds = [
        HashTable::system_v(image).map(|table| table.symbols),
        HashTable::gnu(image).map(|table| table.symbols),
        dynamic.get(elf::DT_MIPS_SYMTABNO).filter(|_| image.is_mips()),
        Some(relocations::symbols_used(image)?),
    ];
    let count = lower_bounds.into_iter().flatten().max().unwrap_or(0);
    let table = image.slice_at(start, count.saturating_mul(image.format().symbol_size()));
    let table = table.ok_or_else(|| damaged("the dynamic symbols lie outside the segments"))?;
    let names = dynamic.table(elf::DT_STRTAB, elf::DT_STRSZ).and_then(|(start, size)| image.slice_at(start, size));
    let names = Strings::new(names.unwrap_or_default());
    let mut symbols = decode(image.format(), table, &names)?;

    if let Some(indices) = dynamic.address(elf::DT_VERSYM) {
        let versions = version_names(image, &names);
        for (symbol, index) in symbols.iter_mut().zip(image.bytes_at(indices).chunks_exact(2)) {
            symbol.version = versions.get(&(image.format().get(index) & VERSION_INDEX)).copied();
        }
    }
    Ok(symbols)
}

/// Masks off the flag that hides a version.
const VERSION_INDEX: u64 = 0x7fff;

/// The names of the needed and the defined versions, by index.
fn version_names<'a>(image: &Image<'a>, names: &Strings<'a>) -> FxHashMap<u64, &'a str> {
    // The records form lists, in which each holds the distance to the next at `link`.
    let list = |first: Option<Addr>, link: u64| {
        let next = move |&record: &Addr| Some(record + image.read(record + link, 4).filter(|&step| step != 0)?);
        std::iter::successors(first, next).take(VERSION_INDEX as usize)
    };
    let follow = |record: Addr, field: u64| Some(record + image.read(record + field, 4)?);
    let version = |index: Addr, name: Addr| {
        let index = image.read(index, 2).map(|index| index & VERSION_INDEX).filter(|&index| index > 1)?;
        Some((index, str::from_utf8(names.get(image.read(name, 4)? as u32).ok()?).ok()?))
    };
    let needed = list(image.dynamic.address(elf::DT_VERNEED), 12).flat_map(|file| list(follow(file, 8), 12));
    let needed = needed.take(VERSION_INDEX as usize).map(|record| version(record + 6, record + 8));
    let defined = list(image.dynamic.address(elf::DT_VERDEF), 16).map(|it| version(it + 4, follow(it, 12)?));
    // Stopping at a bad name, rather than skipping it, bounds the work.
    needed.map_while(|it| it).chain(defined.skip(1).map_while(|it| it)).collect()
}

/// `raw` if it names something in code, and whether it is local.
fn code_symbol<'a>(image: &Image<'_>, raw: &RawSymbol<'a>, exported: bool) -> Option<(Symbol<'a>, bool)> {
    if !raw.is_address() || !image.is_code(Addr(raw.value)) {
        return None;
    }
    let kind = match raw.kind {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => SymbolKind::Function,
        elf::STT_OBJECT => SymbolKind::Object,
        elf::STT_NOTYPE => SymbolKind::Label,
        _ => return None,
    };
    let name = raw.name.split(|&byte| byte == b'@').next().filter(|name| !name.is_empty())?;
    // Arm's mapping symbols only say where code and data start.
    if kind == SymbolKind::Label && matches!(name, [b'$', b'x' | b'd'] | [b'$', b'x' | b'd', b'.', ..]) {
        return None;
    }
    let name = String::from_utf8_lossy(name);
    let symbol = Symbol { name, address: Addr(raw.value), size: raw.size, kind, exported, other: raw.other };
    Some((symbol, raw.binding == elf::STB_LOCAL))
}

/// The symbols of all tables that are defined in code, by address and then by how well they name it.
pub(super) fn in_code<'a>(image: &Image<'a>) -> Vec<Symbol<'a>> {
    let mut symbols = Vec::new();
    for raw in &image.dynamic_symbols {
        symbols.extend(code_symbol(image, raw, raw.binding != elf::STB_LOCAL));
    }
    for raw in &image.static_symbols {
        symbols.extend(code_symbol(image, raw, false));
    }
    for raw in image.mini_symbols.symbols(image.format()) {
        if let Some((symbol, is_local)) = code_symbol(image, &raw, false) {
            symbols.push((Symbol { name: symbol.name.into_owned().into(), ..symbol }, is_local));
        }
    }

    // The sort is stable, so of two entries for one symbol the dynamic one stays.
    symbols.sort_by(|(a, _), (b, _)| (a.address, &a.name).cmp(&(b.address, &b.name)));
    symbols.dedup_by(|(a, _), (b, _)| a.address == b.address && a.name == b.name);
    symbols.sort_by_key(|(symbol, is_local)| {
        let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
        (symbol.address, symbol.kind, symbol.size == 0, !symbol.exported, *is_local, underscores, symbol.name.len())
    });
    symbols.into_iter().map(|(symbol, _)| symbol).collect()
}
