//! The stretches of code that symbols and unwind tables declare.

use std::ops::Range;

use eelrs_arch::{Addr, Flow, Traits};

use crate::analysis::Program;
use crate::elf::SymbolKind;

/// A stretch of code that belongs to one routine and lies within at most one unwind entry.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub(crate) range: Range<Addr>,
    /// The file says where it ends. If not, it ends at the latest where the next one starts.
    pub(crate) has_size: bool,
    /// It is a part of some other routine, split off because it seldom runs.
    pub(crate) is_cold: bool,
    /// A symbol says that it is a routine.
    pub(crate) is_named: bool,
}

/// The declared regions, sorted and disjoint.
pub(crate) fn declared(program: &Program<'_>) -> Vec<Region> {
    let functions = || program.image.symbols().iter().filter(|symbol| symbol.kind == SymbolKind::Function);
    let frames = program.frames.all();
    // Where a region starts, and the end that the file gives it. A signal frame's entry starts a byte early.
    let mut starts: Vec<(Addr, Option<Addr>)> = functions()
        .map(|symbol| (symbol.address, (symbol.size > 0).then(|| symbol.address + symbol.size)))
        .chain(frames.iter().map(|frame| (frame.range.start, Some(frame.range.end))))
        .filter(|&(start, _)| program.is_text(start))
        .collect();
    starts.sort_unstable_by_key(|&(start, end)| (start, std::cmp::Reverse(end)));
    starts.dedup_by_key(|&mut (start, _)| start);

    let mut names = functions().peekable();
    let mut regions = Vec::with_capacity(starts.len());
    for (index, &(start, end)) in starts.iter().enumerate() {
        let frame = program.frames.covering(start);
        let end = frame.map(|frame| frame.range.end).or(end.filter(|&end| end > start));
        let limits =
            [end, starts.get(index + 1).map(|next| next.0), program.code_around(start).map(|code| code.range.end)];
        let (mut is_named, mut has_cold_name) = (false, false);
        while let Some(symbol) = names.next_if(|symbol| symbol.address <= start) {
            is_named |= symbol.address == start;
            has_cold_name |= symbol.address == start && is_name_of_fragment(&symbol.name);
        }
        regions.push(Region {
            range: start..limits.into_iter().flatten().min().unwrap_or(start),
            has_size: end.is_some(),
            is_cold: has_cold_name,
            is_named: is_named && !has_cold_name,
        });
    }
    if let Ok(index) = regions.binary_search_by_key(&program.image.entry, |region| region.range.start)
        && let Some(start) = wrapper_of_main(program, &regions[index])
    {
        let range = start..std::mem::replace(&mut regions[index].range.end, start);
        regions.insert(index + 1, Region { range, has_size: true, is_cold: false, is_named: true });
    }
    regions
}

/// Where the `region` of the entry point ends in a routine of its own. On AArch64, glibc has that called for `main`:
///
/// ```text
///         bl   abort
/// __wrap_main:
///         bti  c
///         b    main
/// ```
fn wrapper_of_main(program: &Program<'_>, region: &Region) -> Option<Addr> {
    let size = i64::from(program.abi().instruction_alignment);
    let before_end = |count: i64| program.decode(region.range.end.offset(-count * size));
    let (call, mark, jump) = (before_end(3)?, before_end(2)?, before_end(1)?);
    let is_wrapper = region.has_size
        && region.range.contains(&call.address)
        && (call.end(), mark.end(), jump.end()) == (mark.address, jump.address, region.range.end)
        && call.flow.is_routine_call()
        && mark.traits.intersects(Traits::NOP | Traits::LANDING)
        && matches!(jump.flow, Flow::Jump(target) if !region.range.contains(&target));
    is_wrapper.then_some(mark.address)
}

/// GCC's `NAME.cold`, and the `NAME.__part.N` and `NAME.eh` of Clang's `-fbasic-block-sections`.
fn is_name_of_fragment(name: &str) -> bool {
    name.split('.').skip(1).any(|part| matches!(part, "cold" | "__part" | "eh"))
}

/// Whether the unwind table says that code at the start of `region` runs inside a frame that is already set up.
pub(crate) fn starts_inside_a_frame(program: &Program<'_>, region: &Region) -> bool {
    let start = region.range.start;
    let table = program.frame_table(start);
    // GCC puts a `nop` first where a landing pad would otherwise be at offset zero, and the frame may follow that.
    let first = program.decode(start).filter(|first| first.traits.contains(Traits::NOP));
    let address = first.map(|nop| nop.end()).filter(|&end| end < region.range.end).unwrap_or(start);
    table.is_some_and(|table| !table.is_entry_row(table.row_at(address)))
}
