//! What tells debuggers, tracers and profilers about the new code. None of it is loaded.

use std::ops::Range;

use eelrs_arch::Addr;
use eelrs_map as map;
use object::{Object as _, ObjectSymbol};
use rustc_hash::FxHashMap;

use crate::analysis::Executable;
use crate::debug::{self, Copies, FragmentCopy};
use crate::elf::{Additions, Extension, NewSymbol, SymbolKind};

/// Adds to `additions`, which already have their patches. `identity` is the map's.
pub(super) fn add(
    executable: &Executable<'_>,
    extension: &Extension<'_>,
    copies: &Copies<'_>,
    identity: &[u8; 16],
    additions: &mut Additions,
) {
    let image = executable.image();
    let mut has_dwarf = false;
    // DWARF is not shifted with the rest.
    if extension.shift() == 0 {
        let mut patched: Vec<Range<Addr>> = Vec::new();
        patched.extend(additions.patches.iter().map(|(start, bytes)| *start..*start + bytes.len() as u64));
        patched.sort_unstable_by_key(|range| range.start);
        let sections = debug::describe(executable, copies, &patched);
        has_dwarf = !sections.is_empty();
        additions.unloaded.extend(sections);
    }
    let copies_of = |address| copies.around(address).map(|_| copies.of_instruction(address));
    additions.unloaded.extend(image.moved_tracepoints(copies_of));
    if let Some((address, id)) = image.build_id() {
        additions.patches.push((address, map::masked_build_id(id, identity)));
        additions.unloaded.extend((!has_dwarf).then(|| image.note_of_original(id)));
    }
}

/// Each copy gets the names of its original. They start behind the guard, so that every call meets a breakpoint on one.
pub(super) fn symbols(executable: &Executable<'_>, fragments: &[FragmentCopy]) -> Vec<NewSymbol> {
    let (program, mut symbols) = (&executable.analysis.program, Vec::new());
    let split_off = names_in_debug_file(executable);
    for FragmentCopy { original, new, entry, .. } in fragments {
        let all = program.image.symbols();
        let here = all[all.partition_point(|it| it.address < original.start)..].iter();
        let functions = here.take_while(|it| it.address == original.start).filter(|it| it.kind == SymbolKind::Function);
        let mut names: Vec<&str> = program.names_at(original.start).take(1).collect();
        names
            .extend(functions.map(|it| &*it.name).chain(split_off.get(&original.start).into_iter().flatten().copied()));
        let best = names.first().map_or_else(|| map::routine_name(None, original.start.0), |&name| name.into());
        if *entry > new.start {
            let name = format!("{best}{}", map::GUARD_SUFFIX);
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
fn names_in_debug_file<'a>(executable: &Executable<'a>) -> FxHashMap<Addr, Vec<&'a str>> {
    let mut names: FxHashMap<Addr, Vec<&str>> = FxHashMap::default();
    let bytes = executable.analysis.debugging.and_then(|debugging| debugging.separate_file);
    if let Some(Ok(file)) = bytes.map(object::File::parse) {
        for symbol in file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text) {
            let name = symbol.name().ok().and_then(|name| name.split('@').next()).filter(|name| !name.is_empty());
            names.entry(Addr(symbol.address())).or_default().extend(name);
        }
    }
    names
}
