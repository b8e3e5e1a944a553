//! Exported symbols for the copies, so that `dladdr` and `backtrace_symbols` name them.
//!
//! Those walk the loader's hash table. So the symbols, their versions and the hash tables are written anew with more
//! entries, which no lookup by name can find. Only the dynamic table leads there: a link editor still sees the old ones.

use eelrs_arch::{Addr, NewAddr};
use object::elf::{self, DynamicTag};

use super::dynamic::HashTable;
use super::symbols::RawSymbol;
use super::{Extension, Image, NewSection, Role};

const ALIGNMENT: usize = 8;
/// The version of a symbol that has none.
const GLOBAL: u16 = 1;

/// The exported functions that have a copy.
pub(crate) struct Exports<'a> {
    image: &'a Image<'a>,
    symbols: Vec<RawSymbol<'a>>,
}

impl<'a> Exports<'a> {
    pub fn new(image: &'a Image<'a>, is_copied: impl Fn(Addr) -> bool) -> Self {
        let mut symbols = image.dynamic_symbols.clone();
        let count = symbols.len() as u64;
        symbols.retain(|it| it.is_address() && it.binding != elf::STB_LOCAL && is_copied(Addr(it.value)));
        // What is added continues the last chain, which has to end in the last symbol.
        let tables = [HashTable::system_v(image), HashTable::gnu(image)];
        let is_whole =
            |table: &HashTable| table.symbols == count && image.slice_at(table.address, table.size).is_some();
        let has_versions = |table| image.slice_at(table, 2 * count).is_some();
        if tables.iter().all(Option::is_none)
            || !tables.iter().flatten().all(is_whole)
            || !image.dynamic.address(elf::DT_VERSYM).is_none_or(has_versions)
            || image.dynamic.get(super::dynamic::DT_MIPS_XHASH).is_some() && image.is_mips()
        {
            symbols.clear();
        }
        Self { image, symbols }
    }

    /// The section at `address`, and the dynamic entries that lead into it. Its size does not depend on `copy_of`, which
    /// gives the start and the size of the copy of a function.
    pub fn section(
        &self,
        extension: &Extension<'_>,
        address: NewAddr,
        copy_of: impl Fn(Addr) -> (NewAddr, u64),
    ) -> (NewSection, Vec<(DynamicTag, NewAddr)>) {
        let address = address.align_up(ALIGNMENT as u64);
        let (mut bytes, mut entries) = (Vec::new(), Vec::new());
        if !self.symbols.is_empty() {
            let tables = [
                (elf::DT_SYMTAB, Some(self.symbol_table(extension, copy_of))),
                (elf::DT_GNU_HASH, self.gnu_hash_table()),
                (elf::DT_HASH, self.system_v_hash_table()),
                (elf::DT_VERSYM, self.versions()),
            ];
            for (tag, table) in tables {
                if let Some(table) = table {
                    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
                    entries.push((tag, address + bytes.len() as u64));
                    bytes.extend(table);
                }
            }
        }
        (NewSection::new(".eelrs.dynsym", Role::ReadOnly, address, bytes), entries)
    }

    fn symbol_table(&self, extension: &Extension<'_>, copy_of: impl Fn(Addr) -> (NewAddr, u64)) -> Vec<u8> {
        let (format, mut table) = (self.image.format(), Vec::new());
        for &symbol in &self.image.dynamic_symbols {
            let has_address = symbol.is_address() || symbol.is_stub();
            let value = if has_address { extension.final_address(Addr(symbol.value)).0 } else { symbol.value };
            RawSymbol { value, ..symbol }.encode(format, &mut table);
        }
        for &symbol in &self.symbols {
            let (start, size) = copy_of(Addr(symbol.value));
            let value = (start + extension.shift()).0;
            RawSymbol { value, size, kind: elf::STT_FUNC, binding: elf::STB_WEAK, ..symbol }.encode(format, &mut table);
        }
        table
    }

    /// Each word of a chain is a name's hash, whose lowest bit marks the end. The added ones claim the hash zero.
    fn gnu_hash_table(&self) -> Option<Vec<u8>> {
        let (old, format) = (HashTable::gnu(self.image)?, self.image.format());
        let mut table = self.image.slice_at(old.address, old.size)?.to_vec();
        let last = table.last_chunk_mut::<4>()?;
        let hash = format.get(last);
        format.set(last, hash & !1);
        table.resize(table.len() + 4 * (self.symbols.len() - 1), 0);
        format.put(&mut table, 4, 1u32);
        Some(table)
    }

    /// Its second word counts the symbols. The added ones are in no chain.
    fn system_v_hash_table(&self) -> Option<Vec<u8>> {
        let old = HashTable::system_v(self.image)?;
        let mut table = self.image.slice_at(old.address, old.size)?.to_vec();
        self.image.format().set(&mut table[4..8], old.symbols + self.symbols.len() as u64);
        table.resize(table.len() + 4 * self.symbols.len(), 0);
        Some(table)
    }

    fn versions(&self) -> Option<Vec<u8>> {
        let image = self.image;
        let old = image.slice_at(image.dynamic.address(elf::DT_VERSYM)?, 2 * image.dynamic_symbols.len() as u64)?;
        let mut table = old.to_vec();
        for _ in &self.symbols {
            image.format().put(&mut table, 2, GLOBAL);
        }
        Some(table)
    }
}
