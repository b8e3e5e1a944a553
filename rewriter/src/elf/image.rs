//! An executable or shared object, as the loader will see it.

use std::ops::Range;

use eelrs_arch::{Addr, FileOffset};
use eelrs_map as map;
use object::elf;

use super::dynamic::Dynamic;
use super::format::Format;
use super::headers::{Headers, SectionHeader};
use super::mini_debug_info::MiniSymbols;
use super::relocations::{self, Binding, Relocations};
use super::symbols::{self, Import, RawSymbol, Symbol};
use super::{consistency, inferred, slice};
use crate::{Error, Result};

/// A global pointer points this far into its table, so that signed offsets reach 64 KiB of it.
const GLOBAL_POINTER_BIAS: u64 = 0x7ff0;

/// How a file is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A program that runs at its link-time addresses.
    Fixed,
    /// A position-independent program, with or without an interpreter.
    Pie,
    /// A library, even if it can also be run.
    SharedObject,
}

/// A loadable segment.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Where it starts in memory.
    pub address: Addr,
    /// Its bytes in the file.
    pub file: Range<FileOffset>,
    /// Its size in memory, where zeros follow those bytes.
    pub memory_size: u64,
    /// Whether it is mapped for writing.
    pub writable: bool,
    /// Whether it is mapped for execution.
    pub executable: bool,
}

/// A stretch of the file that may hold instructions.
#[derive(Clone, Debug)]
pub struct Code {
    /// Its addresses.
    pub range: Range<Addr>,
    /// It holds the linker's stubs for calls to other files.
    pub is_linkage: bool,
}

/// A parsed executable or shared object.
pub struct Image<'a> {
    /// The whole file.
    pub bytes: &'a [u8],
    /// `e_machine`.
    pub machine: u16,
    /// `e_flags`.
    pub flags: u32,
    /// Bytes in an address: 4 or 8.
    pub word: u8,
    /// The byte order.
    pub big_endian: bool,
    /// How it is loaded.
    pub kind: Kind,
    /// Whether it names a dynamic loader.
    pub has_interpreter: bool,
    /// `e_entry`, which is zero in most libraries.
    pub entry: Addr,
    /// The largest alignment of a segment, within 4 KiB to 1 MiB.
    pub page_size: u64,
    /// Its sections are inferred if the file has none.
    pub(super) headers: Headers<'a>,
    pub(super) dynamic: Dynamic,
    pub(super) dynamic_symbols: Vec<RawSymbol<'a>>,
    pub(super) static_symbols: Vec<RawSymbol<'a>>,
    pub(super) mini_symbols: MiniSymbols,
    segments: Vec<Segment>,
    pub(super) relocations: Relocations,
    /// The global offset tables of MIPS, which are writable but never written by the program.
    offset_tables: Range<Addr>,
    code: Vec<Code>,
    symbols: Vec<Symbol<'a>>,
    called_by_loader: Vec<Addr>,
}

impl<'a> Image<'a> {
    /// Parses a file, which need not be trusted. Refuses one that eelrs has rewritten.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let image = Self::parse_any(bytes)?;
        if image.is_rewritten() {
            return Err(Error::BadInput("already rewritten by eelrs: start from the original".into()));
        }
        consistency::check(&image)?;
        Ok(image)
    }

    /// Like [`Self::parse`], but takes rewritten files too.
    pub fn parse_any(bytes: &'a [u8]) -> Result<Self> {
        let mut image = Self::mapped(bytes, Headers::parse(bytes)?);
        image.dynamic = Dynamic::parse(&image)?;
        if !image.headers.is_fixed && image.dynamic.is_library() {
            image.kind = Kind::SharedObject;
        }
        image.dynamic_symbols = symbols::dynamic_table(&image)?;
        image.static_symbols = symbols::static_table(&image)?;
        image.mini_symbols = MiniSymbols::read(&image);
        image.relocations = Relocations::parse(&image)?;
        if image.headers.sections.is_empty() {
            image.headers.sections = inferred::sections(&image);
        }
        image.offset_tables = image.find_offset_tables().unwrap_or_default();
        image.code = image.find_code();
        image.symbols = symbols::in_code(&image);
        image.called_by_loader = image.find_called_by_loader();
        Ok(image)
    }

    /// An image that can be read by address, and knows nothing else yet.
    fn mapped(bytes: &'a [u8], headers: Headers<'a>) -> Self {
        let segments = headers.loads().map(|load| Segment {
            address: Addr(load.address),
            file: FileOffset(load.offset)..FileOffset(load.file_range().end),
            memory_size: load.memory_size,
            writable: load.has(elf::PF_W),
            executable: load.has(elf::PF_X),
        });
        let alignment = headers.loads().map(|load| load.alignment).max().unwrap_or(0);
        Self {
            bytes,
            machine: headers.machine,
            flags: headers.flags,
            word: headers.format.word,
            big_endian: headers.format.big_endian,
            kind: if headers.is_fixed { Kind::Fixed } else { Kind::Pie },
            has_interpreter: headers.find(elf::PT_INTERP).is_some(),
            entry: Addr(headers.entry),
            page_size: alignment.clamp(1 << 12, 1 << 20).next_power_of_two(),
            segments: segments.collect(),
            headers,
            dynamic: Dynamic::default(),
            dynamic_symbols: Vec::new(),
            static_symbols: Vec::new(),
            mini_symbols: MiniSymbols::default(),
            relocations: Relocations::default(),
            offset_tables: Range::default(),
            code: Vec::new(),
            symbols: Vec::new(),
            called_by_loader: Vec::new(),
        }
    }

    /// The loadable segments, by address.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Where the last segment ends in memory.
    pub fn end(&self) -> Addr {
        self.segments.last().map_or(Addr(0), |last| last.address + last.memory_size)
    }

    /// The file's bytes from `address` to the end of its segment; empty if there are none.
    pub fn bytes_at(&self, address: Addr) -> &'a [u8] {
        let rest = self.segment_at(address).and_then(|segment| {
            let contents = slice(self.bytes, segment.file.start.0, segment.file.end - segment.file.start)?;
            contents.get(usize::try_from(address - segment.address).ok()?..)
        });
        rest.unwrap_or_default()
    }

    /// Whether there are any. Most numbers that might be addresses are too small to be.
    pub(crate) fn has_bytes_at(&self, address: Addr) -> bool {
        self.segments.first().is_some_and(|first| first.address <= address) && !self.bytes_at(address).is_empty()
    }

    /// The unsigned integer of `size` bytes at `address`, before any relocation.
    pub fn read(&self, address: Addr, size: u8) -> Option<u64> {
        let bytes = self.bytes_at(address).get(..usize::from(size)).filter(|_| size <= 8)?;
        Some(self.format().get(bytes))
    }

    /// The link-time address that the word at `address` holds once relocated.
    ///
    /// For a symbol that another file may preempt this is the definition here, and [`Self::import_at`] answers too.
    pub fn pointer_at(&self, address: Addr) -> Option<Addr> {
        match self.relocations.at(address) {
            Some(binding) => binding.pointer(),
            None if self.kind == Kind::Fixed => self.read(address, self.word).map(Addr),
            None => None,
        }
    }

    /// Where the file keeps the link-time value of each of the pointers at the sorted `places`: in the word itself, or
    /// in its relocation. `None` if one of them depends on a symbol.
    pub fn pointer_fields(&self, places: &[Addr]) -> Option<Vec<Addr>> {
        relocations::value_fields(self, places)
    }

    /// The undefined or preemptible symbol that the word at `address` is bound to.
    ///
    /// SPARC binds the entries of its procedure linkage table themselves.
    pub fn import_at(&self, address: Addr) -> Option<Import<'a>> {
        match self.relocations.at(address)? {
            Binding::Import(symbol) | Binding::Preemptible(symbol, _) => {
                self.dynamic_symbols.get(symbol as usize)?.as_import()
            }
            Binding::Pointer(_) | Binding::Opaque => None,
        }
    }

    /// Whether the word at `address` keeps what the loader puts there, as a variable of the program need not.
    pub fn stays_bound(&self, address: Addr) -> bool {
        self.is_constant(address) || self.relocations.linker_slots.binary_search(&address).is_ok()
    }

    /// The symbols that other files must define.
    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        self.dynamic_symbols.iter().filter(|symbol| !symbol.is_defined()).filter_map(RawSymbol::as_import)
    }

    /// The names of those that are known to be functions.
    pub fn imported_functions(&self) -> impl Iterator<Item = &'a str> {
        let functions = self.dynamic_symbols.iter().filter(|it| !it.is_defined() && it.kind == elf::STT_FUNC);
        functions.filter_map(|symbol| Some(symbol.as_import()?.name))
    }

    /// Whether the program cannot change the byte at `address`.
    pub fn is_constant(&self, address: Addr) -> bool {
        let is_relro = || self.headers.find(elf::PT_GNU_RELRO).is_some_and(|it| it.memory_range().contains(&address));
        self.segment_at(address).is_some_and(|segment| !segment.writable || is_relro())
            || self.is_in_offset_table(address)
    }

    /// Whether `address` is in a table that code reaches through a global pointer.
    pub fn is_in_offset_table(&self, address: Addr) -> bool {
        self.offset_tables.contains(&address)
    }

    /// Whether the word at `address` only holds the high part of addresses, which code adds a low part to.
    pub fn is_page_entry(&self, address: Addr) -> bool {
        self.is_in_offset_table(address) && self.read(address, self.word).is_some_and(|value| value as u16 == 0)
    }

    /// The global pointer for the first table.
    pub fn global_pointer(&self) -> Option<Addr> {
        (!self.offset_tables.is_empty()).then(|| self.offset_tables.start + GLOBAL_POINTER_BIAS)
    }

    /// Whether `address` could be the global pointer for one of the tables.
    pub fn may_be_global_pointer(&self, address: Addr) -> bool {
        self.is_in_offset_table(Addr(address.0.wrapping_sub(GLOBAL_POINTER_BIAS)))
    }

    /// What the loader is told about the stack, and about data that is read-only once relocated.
    pub(crate) fn protections(&self) -> [Option<(Range<Addr>, bool)>; 2] {
        let describe = |kind| self.headers.find(kind).map(|it| (it.memory_range(), it.has(elf::PF_X)));
        [elf::PT_GNU_STACK, elf::PT_GNU_RELRO].map(describe)
    }

    /// The executable sections, by address. Without section headers, what may be code in executable segments.
    pub fn code(&self) -> &[Code] {
        &self.code
    }

    /// The program's own data in the file, which could hold pointers.
    pub fn data(&self) -> impl Iterator<Item = Range<Addr>> {
        let is_loaders = |section: &SectionHeader| {
            let kinds = [elf::PT_INTERP, elf::PT_DYNAMIC, elf::PT_GNU_EH_FRAME];
            let mut tables = kinds.into_iter().filter_map(|kind| self.headers.find(kind));
            tables.any(|table| table.address == section.address && table.file_size > 0)
        };
        let is_data = |section: &SectionHeader| {
            (section.kind == elf::SHT_PROGBITS || is_function_array(section))
                && !section.has(elf::SHF_EXECINSTR)
                && !is_loaders(section)
                && !matches!(section.name, b".interp" | b".eh_frame" | b".eh_frame_hdr" | b".gcc_except_table")
        };
        self.loaded_sections(is_data).into_iter().map(|(range, _)| range)
    }

    /// The symbols defined in code, by address, with the best name for each address first.
    pub fn symbols(&self) -> &[Symbol<'a>] {
        &self.symbols
    }

    /// The address of any defined symbol.
    pub fn symbol_address(&self, name: &str) -> Option<Addr> {
        let mut all = self.static_symbols.iter().chain(&self.dynamic_symbols);
        all.find(|symbol| symbol.is_defined() && symbol.name == name.as_bytes()).map(|symbol| Addr(symbol.value))
    }

    /// The place and value of every pointer into this file that the loader relocates, by place.
    pub fn pointers(&self) -> &[(Addr, Addr)] {
        &self.relocations.pointers
    }

    /// The entry point, initialisers, finalisers and ifunc resolvers, by address.
    pub fn called_by_loader(&self) -> &[Addr] {
        &self.called_by_loader
    }

    /// The path of its dynamic loader.
    pub fn interpreter(&self) -> Option<&'a [u8]> {
        let header = self.headers.find(elf::PT_INTERP)?;
        slice(self.bytes, header.offset, header.file_size)?.split(|&byte| byte == 0).next()
    }

    /// `DT_INIT`.
    pub fn init(&self) -> Option<Addr> {
        self.dynamic.address(elf::DT_INIT)
    }

    /// `DT_FINI`.
    pub fn fini(&self) -> Option<Addr> {
        self.dynamic.address(elf::DT_FINI)
    }

    /// Whether the loader writes to segments that are otherwise read-only.
    pub fn has_text_relocations(&self) -> bool {
        self.dynamic.get(elf::DT_TEXTREL).is_some()
            || self.dynamic.get(elf::DT_FLAGS).is_some_and(|flags| flags & elf::DF_TEXTREL.0 != 0)
    }

    /// Whether code calls TLS descriptors, which preserve more registers than other callees.
    pub fn has_tls_descriptors(&self) -> bool {
        self.relocations.has_tls_descriptors
    }

    /// Whether it is a dynamic loader: a library that can start, and needs no other.
    pub(crate) fn is_loader(&self) -> bool {
        let stands_alone = self.entry.0 != 0 && self.dynamic(elf::DT_NEEDED.0).is_none();
        self.kind == Kind::SharedObject && !self.has_interpreter && stands_alone
    }

    /// Whether the opcode of `DW_CFA_GNU_window_save` says in its unwind tables that the return address gets a
    /// signature, or loses it.
    pub(crate) fn signs_return_addresses(&self) -> bool {
        self.machine == elf::EM_AARCH64.0
    }

    /// The addresses of the allocated section called `name`.
    pub fn section(&self, name: &str) -> Option<Range<Addr>> {
        let mut allocated = self.headers.sections.iter().filter(|section| section.has(elf::SHF_ALLOC));
        allocated.find(|section| section.name == name.as_bytes()).map(SectionHeader::range)
    }

    /// The value of the dynamic entry with this tag.
    pub fn dynamic(&self, tag: i64) -> Option<u64> {
        self.dynamic.get(elf::DynamicTag(tag))
    }

    /// Where `PT_GNU_EH_FRAME` points.
    pub(crate) fn unwind_header(&self) -> Option<Addr> {
        self.headers.find(elf::PT_GNU_EH_FRAME).filter(|it| it.memory_size > 0).map(|it| Addr(it.address))
    }

    /// Whether the file came with section headers.
    pub(crate) fn is_c_library(&self) -> bool {
        self.kind == Kind::SharedObject
            && ["exit", "_exit", "__libc_start_main"].iter().all(|name| self.symbol_address(name).is_some())
    }

    pub(crate) fn has_section_headers(&self) -> bool {
        self.headers.section_names != 0
    }

    pub(crate) fn format(&self) -> Format {
        self.headers.format
    }

    pub(crate) fn is_code(&self, address: Addr) -> bool {
        let index = self.code.partition_point(|code| code.range.end <= address);
        self.code.get(index).is_some_and(|code| code.range.contains(&address))
    }

    pub(super) fn is_mips(&self) -> bool {
        self.machine == elf::EM_MIPS.0
    }

    /// The `size` bytes at `address`, if the file has them all.
    pub(super) fn slice_at(&self, address: Addr, size: u64) -> Option<&'a [u8]> {
        slice(self.bytes_at(address), 0, size)
    }

    /// Where the file has the `size` bytes at `address`.
    pub(super) fn file_range(&self, address: Addr, size: u64) -> Option<Range<usize>> {
        let segment = self.segment_at(address)?;
        let bytes = self.slice_at(address, size).filter(|bytes| !bytes.is_empty())?;
        let start = (segment.file.start + (address - segment.address)).0 as usize;
        Some(start..start + bytes.len())
    }

    pub(super) fn segment_at(&self, address: Addr) -> Option<&Segment> {
        let after = self.segments.partition_point(|segment| segment.address <= address);
        self.segments[..after].last().filter(|segment| address - segment.address < segment.memory_size)
    }

    /// The wanted sections by address, cut down so that they are backed by the file and do not overlap.
    pub(super) fn loaded_sections(
        &self,
        wanted: impl Fn(&SectionHeader) -> bool,
    ) -> Vec<(Range<Addr>, &SectionHeader<'a>)> {
        let loaded = |section: &&SectionHeader| section.has(elf::SHF_ALLOC) && section.is_in_file() && wanted(section);
        let mut sections: Vec<_> = self.headers.sections.iter().filter(loaded).collect();
        sections.sort_by_key(|section| section.address);
        let mut covered = Addr(0);
        let clip = |section| {
            let Range { start, end } = SectionHeader::range(section);
            let range = start.max(covered)..end.min(start + self.bytes_at(start).len() as u64);
            (!range.is_empty()).then(|| {
                covered = range.end;
                (range, section)
            })
        };
        sections.into_iter().filter_map(clip).collect()
    }

    fn find_offset_tables(&self) -> Option<Range<Addr>> {
        let primary = || {
            let (start, locals) = self.dynamic.table(elf::DT_PLTGOT, elf::DT_MIPS_LOCAL_GOTNO)?;
            let globals = (self.dynamic_symbols.len() as u64).checked_sub(self.dynamic.get(elf::DT_MIPS_GOTSYM)?)?;
            Some(start..start + locals.checked_add(globals)?.checked_mul(self.word.into())?)
        };
        self.is_mips().then(|| self.section(".got").or_else(primary))?
    }

    fn find_code(&self) -> Vec<Code> {
        let is_code = |section: &SectionHeader| {
            section.has(elf::SHF_EXECINSTR) && self.segment_at(Addr(section.address)).is_some_and(|it| it.executable)
        };
        let is_linkage =
            |name: &[u8]| matches!(name, b".plt" | b".iplt" | b".MIPS.stubs") || name.starts_with(b".plt.");
        let sections = self.loaded_sections(is_code).into_iter();
        sections.map(|(range, section)| Code { range, is_linkage: is_linkage(section.name) }).collect()
    }

    fn find_called_by_loader(&self) -> Vec<Addr> {
        let tags = [
            (elf::DT_PREINIT_ARRAY, elf::DT_PREINIT_ARRAYSZ),
            (elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ),
            (elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ),
        ];
        let arrays = tags.into_iter().filter_map(|(start, size)| self.dynamic.table(start, size));
        let sections = self.loaded_sections(is_function_array).into_iter();
        let arrays = arrays.chain(sections.map(|(range, _)| (range.start, range.end - range.start)));

        let mut called: Vec<_> = [Some(self.entry), self.init(), self.fini()].into_iter().flatten().collect();
        for (start, size) in arrays {
            let offsets = (0..size.min(self.bytes_at(start).len() as u64)).step_by(self.word.into());
            called.extend(offsets.filter_map(|offset| self.pointer_at(start + offset)));
        }
        called.extend(&self.relocations.resolvers);
        called.retain(|&address| address.0 != 0 && self.is_code(address));
        called.sort_unstable();
        called.dedup();
        called
    }

    fn is_rewritten(&self) -> bool {
        if let Some(section) = self.section(map::SECTION) {
            return self.bytes_at(section.start).starts_with(&map::MAGIC);
        }
        // The map is near the start of an executable segment that follows the original's, or comes before them.
        let code: Vec<&Segment> = self.segments.iter().filter(|segment| segment.executable).collect();
        let [first, .., last] = code[..] else { return false };
        let has_map = |segment: &Segment, searched: usize| {
            let bytes = self.bytes_at(segment.address.align_up(map::ALIGNMENT as u64));
            bytes.chunks(map::ALIGNMENT).take(searched).any(|chunk| chunk.starts_with(&map::MAGIC))
        };
        // Below the original, only headers come before it.
        has_map(last, usize::MAX) || has_map(first, 256)
    }
}

fn is_function_array(section: &SectionHeader) -> bool {
    matches!(section.kind, elf::SHT_PREINIT_ARRAY | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY)
}
