//! Giving the new code its addresses, and writing the file.
//!
//! What is added, in order: the tool's description of the rewrite, constants and jump tables, the tool's own
//! functions, the code, the unwind tables and the runtime; then in a writable segment the runtime's zeros, the state area
//! and the data of those functions. All that goes above the original, unless gigabytes of its data are in the way: old
//! and new code have to reach each other. Then it goes below.

mod added;
mod hooks;
mod labels;
mod patches;
mod runtime;
mod unit;

use std::ops::Range;

pub use added::Added;
use eelrs_arch::assembler::{Placement, Reference, Target};
use eelrs_arch::{Addr, Isa, NewAddr, Snippet};
use eelrs_map as map;
use eelrs_runtime::interface::Config;
pub(crate) use hooks::distance_fields;
pub(crate) use patches::Patches;
use rayon::prelude::*;
pub use runtime::Runtime;

use self::unit::Unit;
use crate::analysis::{Analysis, RoutineId};
use crate::edit::Selection;
use crate::elf::{Additions, Extension, Image, NewSection, NewSymbol, Role};
use crate::splice::{self, Spliced};
use crate::unwind::{MovedFrame, Tables};
use crate::{Error, Result};

const CONSTANT_SIZE: u64 = 16;
const UNIT_ALIGNMENT: u64 = 16;
/// Where the original ends lower, it is not its data that puts anything out of reach.
const HIGH_END: Addr = Addr(1 << 26);

/// What a rewrite adds besides the code of routines.
pub struct Extras<'a> {
    /// The contents of the section that marks the file as rewritten. It starts like a program map.
    pub description: &'a [u8],
    /// The runtime and its settings, if snippets need it.
    pub runtime: Option<(&'a Runtime, Config)>,
    /// Runs first of all the program's code. It has no variables, and does not use the state area.
    pub start: Option<Snippet>,
    /// What a tool of the user's has added. It needs the runtime.
    pub added: Option<&'a Added<'a>>,
    /// Fills the replaced code with traps.
    pub trap_original: bool,
}

/// Where everything is.
struct Layout<'a> {
    analysis: &'a Analysis<'a>,
    isa: &'a dyn Isa,
    runtime: Option<&'a Runtime>,
    added: Option<&'a Added<'a>>,
    /// Those of the routines, and then the stubs.
    units: &'a mut [Unit],
    /// The index of each routine's unit.
    unit_of: Vec<Option<u32>>,
    /// Sorted.
    constants: Vec<i64>,
    data: Range<NewAddr>,
    /// Where the tool's own functions are.
    module: NewAddr,
    text: Range<NewAddr>,
    runtime_bias: u64,
}

pub(crate) fn file(selection: &Selection<'_>, mut code: Vec<Spliced>, extras: &Extras<'_>) -> Result<Vec<u8>> {
    let program = &selection.executable.analysis.program;
    let image = &program.image;
    code.extend(extras.start.as_ref().map(|snippet| splice::start(program, snippet)).transpose()?);
    let first_guess = image.segments()[0].address.into();
    let units = code.into_par_iter().map(|spliced| Unit::new(spliced, first_guess, &*program.isa));
    let mut units: Vec<Unit> = units.collect::<Result<_>>()?;

    let above = Extension::plan(image).and_then(|plan| Ok((additions(selection, &mut units, extras, &plan)?, plan)));
    let (additions, extension) = match above {
        Err(Error::Unsupported(_)) if image.end() >= HIGH_END => {
            below(selection, &mut units, extras).map_err(|error| blame_the_larger(error, image, &units))?
        }
        // Below, there may be a better place for the program headers.
        Ok(above) if !above.1.survives_stripping() => {
            below(selection, &mut units, extras).ok().filter(|below| below.1.survives_stripping()).unwrap_or(above)
        }
        other => other?,
    };
    drop(units);
    extension.write(additions)
}

/// A refusal for lack of room blames the original's data, which is wrong where the new code is larger still.
fn blame_the_larger(error: Error, image: &Image<'_>, units: &[Unit]) -> Error {
    let new_code: u64 = units.iter().map(|unit| u64::from(unit.size)).sum();
    let original = image.end() - image.segments()[0].address;
    match error {
        Error::Unsupported(_) if new_code > original => Error::Unsupported(format!(
            "{} MiB of new code are more than can reach the original; choose a cheaper --mode, or instrument fewer \
             routines, with --only",
            new_code >> 20
        )),
        other => other,
    }
}

/// Where additions below the original start depends on their size, which is known only once they are laid out.
fn below<'a>(selection: &Selection<'a>, units: &mut [Unit], extras: &Extras<'_>) -> Result<(Additions, Extension<'a>)> {
    let mut size = 0;
    loop {
        let extension = Extension::plan_below(&selection.executable.analysis.program.image, size)?;
        let additions = additions(selection, units, extras, &extension)?;
        let needed = extension.size_of(&additions);
        if needed <= size {
            return Ok((additions, extension));
        }
        size = needed;
    }
}

fn additions(
    selection: &Selection<'_>,
    units: &mut [Unit],
    extras: &Extras<'_>,
    extension: &Extension<'_>,
) -> Result<Additions> {
    let analysis = &selection.executable.analysis;
    let image = &analysis.program.image;
    let section = |name, role, address, bytes| NewSection { name, role, address, bytes, size: 0 };
    let description = section(map::SECTION, Role::ReadOnly, extension.start(), extras.description.to_vec());
    let mut layout = Layout::new(analysis, units, extras, description.end());
    let (text, tables) = loop {
        let frames = layout.place()?;
        if let Some(text) = layout.write_text()? {
            break (text, layout.unwind_tables(&frames)?);
        }
    };

    let mut additions = Additions { symbols: layout.symbols(), ..Additions::default() };
    additions.entry = extras.start.as_ref().and(layout.units.last()).map(|unit| unit.address);
    additions.patches = layout.patches(&selection.patches, extras.trap_original)?;
    let data = section(".eelrs.rodata", Role::ReadOnly, layout.data.start, layout.write_data());
    additions.sections = vec![description, data];
    let tool =
        extras.added.zip(extras.runtime).map(|(added, (runtime, config))| added.section(&layout, runtime, &config));
    let (tool, table) = tool.transpose()?.unzip();
    additions.sections.extend(tool);
    additions.sections.push(section(".eelrs.text", Role::Code, layout.text.start, text));
    additions.sections.extend(tables.sections);
    if let Some((runtime, config)) = &extras.runtime {
        let hook = |hook| runtime.hook(hook, layout.runtime_bias);
        additions.patches.extend(hooks::patches(image, hook)?);
        additions.dynamic_entries = hooks::dynamic_entries(image, hook);
        let tool = table.zip(extras.added.map(|added| added.module.writable_size()));
        additions.sections.extend(runtime.sections(image, config, layout.runtime_bias, extension, tool)?);
        additions.symbols.extend(runtime.symbols(layout.runtime_bias));
    }
    Ok(additions)
}

impl<'a> Layout<'a> {
    fn new(analysis: &'a Analysis<'a>, units: &'a mut [Unit], extras: &Extras<'a>, start: NewAddr) -> Self {
        let (isa, start) = (&*analysis.program.isa, start.align_up(CONSTANT_SIZE));
        let mut constants: Vec<i64> = units.par_iter().flat_map_iter(Unit::constants).collect();
        constants.sort_unstable();
        constants.dedup();
        let (mut end, mut unit_of) =
            (start + constants.len() as u64 * CONSTANT_SIZE, vec![None; analysis.routines.len()]);
        for (index, unit) in (0..).zip(units.iter_mut()) {
            if let Some(routine) = unit.spliced.routine {
                unit_of[routine.index()] = Some(index);
            }
            unit.table_addresses.clear();
            for table in &unit.spliced.tables {
                unit.table_addresses.push(end.align_up(table.entry_size.into()));
                end = end.align_up(table.entry_size.into()) + u64::from(table.length) * u64::from(table.entry_size);
            }
        }
        let module = extras.added.map_or(end, |added| end.align_up(added.module.alignment()));
        let text = (module + extras.added.map_or(0, Added::size)).align_up(map::ALIGNMENT as u64);
        Self {
            analysis,
            isa,
            runtime: extras.runtime.map(|(runtime, _)| runtime),
            added: extras.added,
            module,
            units,
            unit_of,
            constants,
            data: start..end,
            text: text..text,
            runtime_bias: 0,
        }
    }

    /// Gives the code and the runtime their addresses, and returns the code's unwind information.
    fn place(&mut self) -> Result<Vec<MovedFrame>> {
        let program = &self.analysis.program;
        self.text.end = self.text.start;
        for unit in self.units.iter_mut() {
            unit.address = self.text.end;
            self.text.end = (unit.address + u64::from(unit.size)).align_up(UNIT_ALIGNMENT);
        }
        let frames: Vec<Vec<MovedFrame>> =
            self.units.par_iter().map(|unit| unit.frames(program)).collect::<Result<_>>()?;
        let frames: Vec<MovedFrame> = frames.into_iter().flatten().collect();
        if let Some(runtime) = self.runtime {
            // The size of the unwind tables does not depend on where the runtime is.
            self.runtime_bias = self.text.end.0;
            self.runtime_bias = runtime.bias(self.unwind_tables(&frames)?.end, program.image.page_size);
        }
        Ok(frames)
    }

    fn unwind_tables(&self, frames: &[MovedFrame]) -> Result<Tables> {
        let runtime = self.runtime.map(|runtime| (&runtime.frames, self.runtime_bias as i64));
        self.analysis.program.frames.write(self.text.end, frames, runtime)
    }

    fn unit(&self, routine: RoutineId) -> Option<&Unit> {
        self.unit_of[routine.index()].map(|index| &self.units[index as usize])
    }

    fn resolve(&self, unit: &Unit, target: Target) -> NewAddr {
        let runtime = || self.runtime.expect("snippets that use the runtime come with one");
        match target {
            Target::Label(label) => unit.label(label),
            Target::Original(address) => address.into(),
            Target::Entry(address) if let Some(stub) = self.stub_for(address) => stub,
            Target::Added(offset) => self.module + offset.into(),
            Target::Stub(index) => self.stub(index),
            Target::Body(address) => {
                let routine = self.analysis.routines.holding(address);
                routine.and_then(|routine| self.body(routine, address)).expect("only moved routines are diverted")
            }
            Target::Entry(address) => {
                let callee = self.analysis.routines.holding(address).and_then(|routine| self.unit(routine));
                callee.and_then(|callee| callee.find(&callee.spliced.entries, address)).unwrap_or(address.into())
            }
            Target::State(offset) => runtime().state(self.runtime_bias) + offset.into(),
            Target::Runtime(service) => runtime().service(service, self.runtime_bias),
            Target::Table(index) => unit.table_addresses[index as usize],
            Target::Constant(number) => {
                self.data.start + self.constants.partition_point(|&other| other < number) as u64 * CONSTANT_SIZE
            }
        }
    }

    /// Where control that arrives at the entry or label `site` of the original goes on.
    fn way_in(&self, routine: RoutineId, site: Addr) -> Result<NewAddr> {
        let new = self.stub_for(site).or_else(|| self.body(routine, site));
        new.ok_or_else(|| Error::Internal(format!("the routine at {site} has no new code")))
    }

    fn body(&self, routine: RoutineId, site: Addr) -> Option<NewAddr> {
        self.unit(routine).and_then(|unit| unit.find(&unit.spliced.ways_in, site))
    }

    fn stub(&self, index: u32) -> NewAddr {
        self.units[self.units.partition_point(|unit| unit.spliced.routine.is_some()) + index as usize].address
    }

    /// The stub that takes the calls of this entry, if there is one.
    fn stub_for(&self, entry: Addr) -> Option<NewAddr> {
        Some(self.stub(*self.added?.diverted_entries.get(&entry)?))
    }

    fn traps(&self, size: u64) -> Vec<u8> {
        let trap = self.isa.patching(Target::Original(Addr(0))).trap;
        trap.repeat(size as usize / trap.len())
    }

    /// The bytes of the code; or `None` if some references had to grow, so that all has to be placed again.
    fn write_text(&mut self) -> Result<Option<Vec<u8>>> {
        let mut text = self.traps(self.text.end - self.text.start);
        let mut rest = text.as_mut_slice();
        let mut take =
            |unit: &Unit| rest.split_off_mut(..u64::from(unit.size).next_multiple_of(UNIT_ALIGNMENT) as usize);
        let outs: Vec<&mut [u8]> = self.units.iter().filter_map(&mut take).collect();
        let write = |(unit, out): (&Unit, &mut [u8])| unit.write(out, self.isa, |target| self.resolve(unit, target));
        let short: Vec<Vec<usize>> = self.units.par_iter().zip(outs).map(write).collect();
        let growing = self.units.par_iter_mut().zip(&short).filter(|(_, marks)| !marks.is_empty());
        growing.try_for_each(|(unit, marks)| unit.grow(marks, self.isa))?;
        Ok(short.iter().all(Vec::is_empty).then_some(text))
    }

    fn write_data(&self) -> Vec<u8> {
        let image = &self.analysis.program.image;
        let mut data = vec![0; (self.data.end - self.data.start) as usize];
        let mut put = |address: NewAddr, size: u8, value: u64| {
            image.format().set(&mut data[(address - self.data.start) as usize..][..size.into()], value);
        };
        for (index, &number) in (0..).zip(&self.constants) {
            put(self.data.start + index * CONSTANT_SIZE, image.word, number as u64);
        }
        for unit in self.units.iter() {
            for (table, &address) in unit.spliced.tables.iter().zip(&unit.table_addresses) {
                for &(index, target, origin) in &table.entries {
                    let value = self.resolve(unit, target).0.wrapping_sub(origin as u64);
                    put(address + u64::from(index) * u64::from(table.entry_size), table.entry_size, value);
                }
            }
        }
        data
    }

    fn patches(&self, planned: &Patches, trap_original: bool) -> Result<Vec<(Addr, Vec<u8>)>> {
        let unused = planned.unused.iter().filter(|_| trap_original);
        let mut patches: Vec<_> = unused.map(|range| (range.start, self.traps(range.end - range.start))).collect();
        let mut jump = |reference: Reference, at: Addr, target: NewAddr| {
            let mut bytes = vec![0; reference.size.into()];
            let reaches = self.isa.fill(&reference, Placement { at: at.into(), target }, &mut bytes);
            patches.push((at, bytes));
            reaches.then_some(()).ok_or_else(|| {
                Error::Unsupported(format!(
                    "a jump at {at} cannot reach the new code; instrument fewer routines, with --only"
                ))
            })
        };
        for patch in &planned.all {
            let new = self.way_in(patch.routine, patch.site)?;
            let patching = self.isa.patching(Target::Entry(patch.site));
            if let Some((near, _)) = patching.near.filter(|&(_, reach)| new.0.abs_diff(patch.at.0) <= reach) {
                jump(near, patch.at, new)?;
                continue;
            }
            jump(patch.far, patch.hop.unwrap_or(patch.at), new)?;
            if let (Some(hop), Some((near, _))) = (patch.hop, patching.near) {
                jump(near, patch.at, hop.into())?;
            }
        }
        let image = &self.analysis.program.image;
        for word in &planned.label_words {
            let mut bytes = Vec::new();
            image.format().put(&mut bytes, image.word, self.way_in(word.routine, word.label)?.0);
            patches.push((word.at, bytes));
        }
        Ok(patches)
    }

    /// Each copy gets the name of its original, so that debuggers and profilers show it.
    fn symbols(&self) -> Vec<NewSymbol> {
        let program = &self.analysis.program;
        let pieces = self.units.iter().flat_map(|unit| unit.spliced.pieces.iter().map(move |piece| (unit, piece)));
        let symbol = |(unit, piece): (&Unit, &splice::Piece)| {
            let name = program.names_at(piece.original).next();
            let name = name.map_or_else(|| eelrs_map::routine_name(None, piece.original.0).into_owned(), str::to_owned);
            NewSymbol { name, address: unit.label(piece.start), size: unit.label(piece.end) - unit.label(piece.start) }
        };
        pieces.map(symbol).collect()
    }
}
