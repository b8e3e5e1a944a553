//! The dynamic table, and the sizes of the tables that it points to.

use eelrs_arch::{Addr, NewAddr};
use object::elf::{self, DynamicTag};

use super::{Image, Kind, damaged};
use crate::Result;

/// Entries that no loader needs, in the order in which they give way to new ones.
const DISPENSABLE: [DynamicTag; 4] = [elf::DT_RELACOUNT, elf::DT_RELCOUNT, elf::DT_MIPS_UNREFEXTNO, elf::DT_SYMENT];

/// Entries whose value is an address, on any machine.
const ADDRESSES: [DynamicTag; 20] = [
    elf::DT_PLTGOT,
    elf::DT_HASH,
    elf::DT_STRTAB,
    elf::DT_SYMTAB,
    elf::DT_RELA,
    elf::DT_INIT,
    elf::DT_FINI,
    elf::DT_REL,
    elf::DT_JMPREL,
    elf::DT_INIT_ARRAY,
    elf::DT_FINI_ARRAY,
    elf::DT_PREINIT_ARRAY,
    elf::DT_SYMTAB_SHNDX,
    elf::DT_RELR,
    elf::DT_GNU_HASH,
    elf::DT_TLSDESC_PLT,
    elf::DT_TLSDESC_GOT,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
];
pub(super) const DT_MIPS_XHASH: DynamicTag = DynamicTag(0x7000_0036);
const MIPS_ADDRESSES: [DynamicTag; 5] =
    [elf::DT_MIPS_RLD_MAP, elf::DT_MIPS_OPTIONS, elf::DT_MIPS_PLTGOT, elf::DT_MIPS_RWPLT, DT_MIPS_XHASH];
const DT_X86_64_PLT: DynamicTag = DynamicTag(0x7000_0000);

/// The entries that a library gets, so that the loader starts and ends the runtime.
const HOOKS: [DynamicTag; 2] = [elf::DT_INIT, elf::DT_FINI];

/// The entries of `PT_DYNAMIC`; none for a static program.
#[derive(Default)]
pub(super) struct Dynamic {
    start: Addr,
    word: u64,
    entries: Vec<(DynamicTag, u64)>,
    /// How many entries the table has room for, its terminator included.
    capacity: usize,
}

impl Dynamic {
    pub fn parse(image: &Image) -> Result<Self> {
        let Some(header) = image.headers.find(elf::PT_DYNAMIC) else { return Ok(Self::default()) };
        let (start, format, word) = (Addr(header.address), image.format(), usize::from(image.word));
        let bytes = image.slice_at(start, header.file_size);
        let entries = bytes.ok_or_else(|| damaged("the dynamic table lies outside the segments"))?;
        let capacity = entries.len() / (2 * word);
        let entries = entries
            .chunks_exact(2 * word)
            .map(|entry| (DynamicTag(format.get(&entry[..word]) as i64), format.get(&entry[word..])))
            .take_while(|&(tag, _)| tag != elf::DT_NULL);
        Ok(Self { start, word: word as u64, entries: entries.collect(), capacity })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// As in the loader, the last entry with a tag counts.
    fn index(&self, tag: DynamicTag) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.0 == tag)
    }

    pub fn get(&self, tag: DynamicTag) -> Option<u64> {
        self.index(tag).map(|index| self.entries[index].1)
    }

    pub fn address(&self, tag: DynamicTag) -> Option<Addr> {
        self.get(tag).map(Addr)
    }

    /// The address and size of a table that is not empty.
    pub fn table(&self, start: DynamicTag, size: DynamicTag) -> Option<(Addr, u64)> {
        self.address(start).zip(self.get(size).filter(|&size| size > 0))
    }

    /// Where the value of the entry with this tag is stored.
    pub fn place(&self, tag: DynamicTag) -> Option<Addr> {
        self.index(tag).map(|index| self.start + (2 * index as u64 + 1) * self.word)
    }

    /// Where the values that are addresses are stored.
    pub fn address_fields(&self, image: &Image) -> Vec<Addr> {
        let of_machine: &[DynamicTag] = match elf::Machine(image.machine) {
            elf::EM_MIPS => &MIPS_ADDRESSES,
            elf::EM_X86_64 => &[DT_X86_64_PLT],
            _ => &[],
        };
        // lld gives a table that is empty the address zero.
        let in_use = ADDRESSES.iter().chain(of_machine).filter(|&&tag| self.get(tag) != Some(0));
        in_use.filter_map(|&tag| self.place(tag)).collect()
    }

    /// Tells the two kinds of `ET_DYN` file apart. An interpreter proves nothing, as the C library has one; but only
    /// programs get the debugger's entry, even from linkers that are older than the flag.
    pub fn is_library(&self) -> bool {
        let is_flagged = self.get(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
        !self.is_empty() && !is_flagged && self.get(elf::DT_DEBUG).is_none()
    }
}

impl Image<'_> {
    /// The patches that give these dynamic entries their values, if there is room for those that are new.
    pub(super) fn set_dynamic_entries(&self, wanted: &[(DynamicTag, NewAddr)]) -> Option<Vec<(Addr, Vec<u8>)>> {
        let Dynamic { start, word, ref entries, capacity } = self.dynamic;
        let patch = |index: usize, tag: DynamicTag, value: u64| {
            let mut bytes = vec![0; 2 * word as usize];
            let (tag_field, value_field) = bytes.split_at_mut(word as usize);
            self.format().set(tag_field, tag.0 as u64);
            self.format().set(value_field, value);
            (start + 2 * word * index as u64, bytes)
        };
        // Most linkers leave spare terminators. One has to follow the last entry.
        let is_terminator = |&index: &usize| self.read(start + 2 * word * (index as u64 + 1), self.word) == Some(0);
        let spare = (entries.len()..capacity.saturating_sub(1)).take_while(is_terminator);
        let mut free = spare.chain(DISPENSABLE.into_iter().filter_map(|tag| self.dynamic.index(tag)));
        let place = |&(tag, value): &(DynamicTag, NewAddr)| {
            Some(patch(self.dynamic.index(tag).or_else(|| free.next())?, tag, value.0))
        };
        wanted.iter().map(place).collect()
    }

    /// The same for those of them that are there already.
    pub(super) fn change_dynamic_entries(&self, wanted: &[(DynamicTag, NewAddr)]) -> Vec<(Addr, Vec<u8>)> {
        let present: Vec<_> = wanted.iter().copied().filter(|&(tag, _)| self.dynamic.index(tag).is_some()).collect();
        self.set_dynamic_entries(&present).unwrap_or_default()
    }

    /// Whether this is a library whose table has no room for an initialiser and a finaliser. lld leaves none spare.
    pub(super) fn dynamic_table_may_move(&self) -> bool {
        self.kind == Kind::SharedObject && self.set_dynamic_entries(&HOOKS.map(|tag| (tag, NewAddr(0)))).is_none()
    }

    pub(super) fn moved_dynamic_table_size(&self) -> u64 {
        (self.dynamic.entries.len() + HOOKS.len() + 1) as u64 * 2 * self.dynamic.word
    }

    /// A table with the `wanted` entries, and with the others as they are in `file`, a copy of this one's bytes.
    pub(super) fn moved_dynamic_table(&self, file: &[u8], wanted: &[(DynamicTag, NewAddr)]) -> Vec<u8> {
        let (format, entry_size) = (self.format(), 2 * self.dynamic.word);
        let old = self.file_range(self.dynamic.start, self.dynamic.entries.len() as u64 * entry_size);
        let mut table = Vec::new();
        for ((tag, _), entry) in self.dynamic.entries.iter().zip(file[old.unwrap_or(0..0)].chunks(entry_size as usize))
        {
            if wanted.iter().all(|(new, _)| new != tag) {
                table.extend_from_slice(entry);
            }
        }
        for (tag, address) in wanted {
            format.put_words(&mut table, &[tag.0 as u64, address.0]);
        }
        format.put_words(&mut table, &[0, 0]);
        table
    }
}

/// What a symbol hash table tells of itself.
pub(super) struct HashTable {
    pub address: Addr,
    pub size: u64,
    /// The dynamic symbol table has at least this many entries.
    pub symbols: u64,
}

impl HashTable {
    pub fn system_v(image: &Image) -> Option<Self> {
        let address = image.dynamic.address(elf::DT_HASH)?;
        let (buckets, symbols) = (image.read(address, 4)?, image.read(address + 4, 4)?);
        Some(Self { address, size: 4 * (2 + buckets + symbols), symbols })
    }

    pub fn gnu(image: &Image) -> Option<Self> {
        let address = image.dynamic.address(elf::DT_GNU_HASH)?;
        let field = |index: u64| image.read(address + 4 * index, 4);
        let (bucket_count, first_hashed, filter_words) = (field(0)?, field(1)?, field(2)?);
        let buckets = address + 16 + filter_words * u64::from(image.word);
        let chains = buckets + 4 * bucket_count;
        let largest = |bytes: &[u8]| bytes.chunks_exact(4).map(|word| image.format().get(word)).max();
        let last_chain = largest(image.slice_at(buckets, 4 * bucket_count)?).filter(|&symbol| symbol != 0);
        let hashed = match last_chain {
            Some(symbol) => {
                let start = symbol.checked_sub(first_hashed)?;
                let mut hashes = image.bytes_at(chains + 4 * start).chunks_exact(4);
                start + 1 + hashes.position(|hash| image.format().get(hash) & 1 != 0)? as u64
            }
            None => 0,
        };
        Some(Self { address, size: chains - address + 4 * hashed, symbols: first_hashed + hashed })
    }
}
