//! What tells debuggers, tracers and profilers about the new code. None of it is loaded.

use std::ops::Range;

use eelrs_arch::Addr;
use eelrs_map as map;

use crate::analysis::Executable;
use crate::debug::{self, Copies, FragmentCopy};
use crate::elf::{Additions, Extension, NewSymbol};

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

/// Each copy gets the name of its original. That starts behind the guard, so that every call meets a breakpoint on it.
pub(super) fn symbols(executable: &Executable<'_>, fragments: &[FragmentCopy]) -> Vec<NewSymbol> {
    let mut symbols = Vec::new();
    for FragmentCopy { original, new, entry, .. } in fragments {
        let name = match executable.analysis.program.names_at(original.start).next() {
            Some(name) => name.to_owned(),
            None => map::routine_name(None, original.start.0).into_owned(),
        };
        if *entry > new.start {
            let name = format!("{name}{}", map::GUARD_SUFFIX);
            symbols.push(NewSymbol { name, address: new.start, size: *entry - new.start });
        }
        symbols.push(NewSymbol { name, address: *entry, size: new.end - *entry });
    }
    symbols
}
