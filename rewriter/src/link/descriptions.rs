//! What tells debuggers, tracers and profilers about the new code. None of it is loaded.

use std::ops::Range;

use eelrs_arch::Addr;
use eelrs_map as map;
use object::{Object as _, ObjectSymbol};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::analysis::{DebugFile, Executable};
use crate::debug::{self, Copies, FragmentCopy};
use crate::elf::{Additions, Extension, NewSymbol, Output, SymbolKind, Unloaded};

/// Describes the new code of one rewrite.
pub(super) struct Describer<'d, 'a> {
    pub executable: &'d Executable<'a>,
    pub extension: &'d Extension<'a>,
    pub copies: &'d Copies<'d>,
    /// The map's.
    pub identity: [u8; 16],
}

impl<'a> Describer<'_, 'a> {
    /// Adds to `additions`, which already have their patches. Returns the output's debug file, if it is to have one.
    ///
    /// That is the output once more, with DWARF. A debugger must not get the original's instead: it would miss the new
    /// code, and set breakpoints in the middle of the jumps that lead there.
    pub fn add_to(&self, additions: &mut Additions) -> Result<Option<Output>> {
        let image = self.executable.image();
        let copies_of = |address| self.copies.around(address).map(|_| self.copies.of_instruction(address));
        additions.unloaded.extend(image.moved_tracepoints(copies_of));
        let build_id = image.build_id();
        additions.patches.extend(build_id.map(|(address, id)| (address, map::masked_build_id(id, &self.identity))));

        let debug_file = self.executable.analysis.debug_file;
        let dwarf = self.dwarf(debug_file.map(|file| file.bytes), additions);
        if dwarf.is_empty() {
            additions.unloaded.extend(build_id.map(|(_, id)| image.note_of_original(id)));
        }
        let Some(DebugFile { bytes, successor: Some(name) }) = debug_file.filter(|_| !dwarf.is_empty()) else {
            additions.unloaded.extend(dwarf);
            self.add_symbols(debug_file.filter(|file| file.successor.is_none()).map(|file| file.bytes), additions);
            return Ok(None);
        };
        let mut with_dwarf = additions.clone();
        with_dwarf.unloaded.extend(dwarf);
        with_dwarf.unloaded.push(Unloaded::removal(map::DEBUG_LINK_SECTION));
        self.add_symbols(Some(bytes), &mut with_dwarf);
        let mut successor = self.extension.write(with_dwarf)?;

        additions.unloaded.extend(image.debug_links(name, successor.join()));
        self.add_symbols(None, additions);
        Ok(Some(successor))
    }

    fn dwarf(&self, debug_file: Option<&'a [u8]>, additions: &Additions) -> Vec<Unloaded> {
        // DWARF is not shifted with the rest.
        if self.extension.shift() != 0 {
            return Vec::new();
        }
        let mut patched: Vec<Range<Addr>> = Vec::new();
        patched.extend(additions.patches.iter().map(|(start, bytes)| *start..*start + bytes.len() as u64));
        patched.sort_unstable_by_key(|range| range.start);
        debug::describe(self.executable, debug_file, self.copies, &patched)
    }

    fn add_symbols(&self, debug_file: Option<&[u8]>, additions: &mut Additions) {
        additions.symbols.splice(..0, symbols(self.executable, debug_file, self.copies.fragments()));
    }
}

/// Each copy gets the names of its original. They start behind the guard, so that every call meets a breakpoint on one.
fn symbols(executable: &Executable<'_>, debug_file: Option<&[u8]>, fragments: &[FragmentCopy]) -> Vec<NewSymbol> {
    let (program, mut symbols) = (&executable.analysis.program, Vec::new());
    let split_off = names_in_debug_file(debug_file);
    for FragmentCopy { original, new, entry, .. } in fragments {
        let all = program.image.symbols();
        let here = all[all.partition_point(|it| it.address < original.start)..].iter();
        let functions = here.take_while(|it| it.address == original.start).filter(|it| it.kind == SymbolKind::Function);
        let mut names: Vec<&str> = program.names_at(original.start).take(1).collect();
        names
            .extend(functions.map(|it| &*it.name).chain(split_off.get(&original.start).into_iter().flatten().copied()));
        let best = names.first().map_or_else(|| map::routine_name(None, original.start.0), |&name| name.into());
        if *entry > new.start {
            let name = format!("{}{best}", map::GUARD_PREFIX);
            symbols.push(NewSymbol { name, address: new.start, size: *entry - new.start });
        }
        names.sort_unstable();
        names.dedup();
        // LLVM's symboliser takes the last.
        for name in names.into_iter().filter(|&name| name != best).chain([&*best]) {
            symbols.push(NewSymbol { name: name.into(), address: *entry, size: new.end - *entry });
        }
    }
    symbols
}

/// A debugger no longer reads that file, once the output has DWARF of its own.
fn names_in_debug_file(bytes: Option<&[u8]>) -> FxHashMap<Addr, Vec<&str>> {
    let mut names: FxHashMap<Addr, Vec<&str>> = FxHashMap::default();
    if let Some(Ok(file)) = bytes.map(object::File::parse) {
        for symbol in file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text) {
            let name = symbol.name().ok().and_then(|name| name.split('@').next()).filter(|name| !name.is_empty());
            names.entry(Addr(symbol.address())).or_default().extend(name);
        }
    }
    names
}
