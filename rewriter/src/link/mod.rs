//! Giving the new code its addresses, and writing the file.
//!
//! What is added, in order: the tool's description of the rewrite, graphs for the runtime, exported symbols, constants and jump tables, the tool's own
//! functions, the code, the unwind tables and the runtime; then in a writable segment the runtime's zeros, the state
//! and the data of those functions. All that goes above the original, unless gigabytes of its data are in the way: old
//! and new code have to reach each other. Then it goes below.

mod added;
mod descriptions;
mod hooks;
mod layout;
mod patches;
mod runtime;

pub use added::Added;
use eelrs_arch::{Addr, NewAddr, Snippet};
use eelrs_map::{self as map, AddressMap};
use eelrs_runtime::interface::Config;
pub use runtime::Runtime;

use self::descriptions::Describer;
use self::layout::Layout;
use crate::debug::{Copies, FragmentCopy};
use crate::elf::{Additions, Exports, Extension, Image, NewSection, Output, Role, Unloaded};
use crate::selection::Selection;
use crate::splice::{self, Object};
use crate::{Error, Result};

/// The sections of the new code.
const TEXT: &str = ".eelrs.text";
const HELPERS: &str = ".eelrs.helpers";
/// Where the original ends lower, it is not its data that puts anything out of reach.
const HIGH_END: Addr = Addr(1 << 26);

/// What a rewrite adds besides the code of routines.
pub(crate) struct Extras<'a> {
    /// The contents of the section that marks the file as rewritten. It starts like a program map.
    pub description: &'a [u8],
    /// That map's.
    pub identity: [u8; 16],
    /// See [`Config::graphs`]. Empty if there are none.
    pub graphs: &'a [u8],
    /// The runtime and its settings, if snippets need it.
    pub runtime: Option<(&'a Runtime, Config)>,
    /// Runs first of all the program's code. It has no variables, and does not use the state.
    pub start: Option<Snippet>,
    /// What a tool of the user's has added. It needs the runtime.
    pub added: Option<&'a Added<'a>>,
    /// Fills the replaced code with traps.
    pub trap_original: bool,
}

/// What linking makes.
pub(crate) struct Files {
    pub file: Output,
    /// What takes the place of the original's debug file.
    pub debug_file: Option<Output>,
    pub address_map: AddressMap,
}

/// The rewritten file. `objects` are those of every routine that is copied, in the order that they are to have, and
/// then any stubs and any helpers.
pub(crate) fn file(selection: &Selection<'_>, mut objects: Vec<Object>, extras: &Extras<'_>) -> Result<Files> {
    let program = &selection.executable.analysis.program;
    if let Some(snippet) = &extras.start {
        objects.insert(objects.partition_point(|it| it.as_helper.is_none()), splice::start(program, snippet)?);
    }
    let (mut additions, extension) = on_best_side(selection, &mut objects, extras)?;
    let helpers = objects.split_off(objects.partition_point(|object| object.as_helper.is_none()));
    if let Some(section) = additions.sections.iter_mut().find(|section| section.name == HELPERS) {
        section.parts.extend(helpers.into_iter().map(|helper| helper.bytes));
    }
    let (mut address_map, mut fragments) = (AddressMap::default(), Vec::new());
    if let Some(text) = additions.sections.iter_mut().find(|section| section.name == TEXT) {
        let mut address = text.address;
        for object in objects {
            fragments.extend(fragment_copies(&object, address));
            address_map.push(address, object.bytes.len() as u32, object.origins);
            address = address + object.bytes.len() as u64;
            text.parts.push(object.bytes);
        }
    }
    let (executable, copies) = (selection.executable, &Copies::new(fragments, &address_map));
    let describer = Describer { executable, extension: &extension, copies, identity: extras.identity };
    let debug_file = describer.add_to(&mut additions)?;
    address_map.shift(extension.shift());
    additions.unloaded.push(Unloaded::new(map::ORIGINS_SECTION, address_map.encode()));
    Ok(Files { file: extension.write(additions)?, debug_file, address_map })
}

/// The fragments of `object`, which is at `address`.
fn fragment_copies(object: &Object, address: NewAddr) -> impl Iterator<Item = FragmentCopy> {
    object.fragments.iter().filter_map(move |fragment| {
        let new = address + fragment.offsets.start.into()..address + fragment.offsets.end.into();
        let entry = object.entry(fragment.original.start).map(|offset| address + offset.into());
        Some(FragmentCopy {
            routine: object.routine?,
            original: fragment.original.clone(),
            entry: entry.filter(|entry| new.contains(entry)).unwrap_or(new.start),
            new,
            has_grown: object.has_grown,
        })
    })
}

fn on_best_side<'a>(
    selection: &Selection<'a>,
    objects: &mut [Object],
    extras: &Extras<'_>,
) -> Result<(Additions, Extension<'a>)> {
    let image = &selection.executable.analysis.program.image;
    let above = Extension::plan(image);
    // Below, there may be a better place for the program headers.
    if above.as_ref().is_ok_and(|above| !above.survives_stripping())
        && let Ok(below) = below(selection, objects, extras)
        && below.1.survives_stripping()
    {
        return Ok(below);
    }
    match above.and_then(|above| Ok((additions(selection, objects, extras, &above)?, above))) {
        Err(Error::Unsupported(_)) if image.end() >= HIGH_END => {
            below(selection, objects, extras).map_err(|error| blame_the_larger(error, image, objects))
        }
        result => result,
    }
}

/// A refusal for lack of room blames the original's data, which is wrong where the new code is larger still.
fn blame_the_larger(error: Error, image: &Image<'_>, objects: &[Object]) -> Error {
    let new_code: u64 = objects.iter().map(|object| object.bytes.len() as u64).sum();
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
fn below<'a>(
    selection: &Selection<'a>,
    objects: &mut [Object],
    extras: &Extras<'_>,
) -> Result<(Additions, Extension<'a>)> {
    let mut size = 0;
    loop {
        let extension = Extension::plan_below(&selection.executable.analysis.program.image, size)?;
        let additions = additions(selection, objects, extras, &extension)?;
        let needed = extension.size_of(&additions);
        if needed <= size {
            return Ok((additions, extension));
        }
        size = needed;
    }
}

/// Links the `objects` for `extension`, and returns all that is added. Their bytes are not yet in it.
fn additions(
    selection: &Selection<'_>,
    objects: &mut [Object],
    extras: &Extras<'_>,
    extension: &Extension<'_>,
) -> Result<Additions> {
    let image = selection.executable.image();
    let description = NewSection::new(map::SECTION, Role::ReadOnly, extension.start(), extras.description.to_vec());
    let graphs = description.end();
    let exports = Exports::new(image, |address| {
        let routine = selection.executable.routine_holding(address);
        routine.is_some_and(|routine| routine.address() == address && selection.treatment(routine.id()).is_copied())
    });
    let after_graphs = graphs + extras.graphs.len() as u64;
    let (unfilled, _) = exports.section(extension, after_graphs, |_| Default::default());
    let mut layout = Layout::new(selection.executable, objects, extras, unfilled.end());
    let unwind_tables = layout.settle()?;

    let (exported, dynamic_entries) = exports.section(extension, after_graphs, |address| layout.copy_of(address));
    let mut additions = Additions {
        dynamic_entries,
        entry: extras.start.as_ref().and(layout.last_stub()),
        patches: layout.patches(&selection.patches, extras.trap_original)?,
        ..Additions::default()
    };
    additions.sections.push(description);
    let graphs = (!extras.graphs.is_empty()).then_some(graphs);
    additions
        .sections
        .extend(graphs.map(|at| NewSection::new(".eelrs.graphs", Role::ReadOnly, at, extras.graphs.into())));
    additions.sections.push(exported);
    additions.sections.push(NewSection::new(".eelrs.rodata", Role::ReadOnly, layout.data.start, layout.write_data()));
    let mut tool = None;
    if let (Some(added), Some((runtime, config))) = (extras.added, extras.runtime) {
        let (section, table) = added.section(&layout, runtime, &config)?;
        additions.sections.push(section);
        tool = Some((table, added.module.writable_size()));
    }
    let (text, helpers) = (layout.text.clone(), layout.helpers());
    additions.sections.push(NewSection::empty(TEXT, Role::Code, text.start, helpers - text.start));
    if helpers < text.end {
        additions.sections.push(NewSection::empty(HELPERS, Role::Code, helpers, text.end - helpers));
    }
    additions.sections.extend(unwind_tables.sections);
    if let Some((runtime, config)) = &extras.runtime {
        let hook = |hook| runtime.hook(hook, layout.runtime_bias);
        additions.patches.extend(hooks::patches(image, hook)?);
        additions.dynamic_entries.extend(hooks::dynamic_entries(image, hook));
        additions.sections.extend(runtime.sections(image, config, layout.runtime_bias, extension, (tool, graphs))?);
        additions.symbols.extend(runtime.symbols(layout.runtime_bias));
    }
    Ok(additions)
}
