//! A tool: the edits to one executable, and the things that it adds.

#[cfg(feature = "asm")]
mod assembly;
mod calls;
mod places;
mod snippet;
mod value;
mod wrappers;
mod writing;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use eelrs_arch::RegSet;
use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::Location;
use eelrs_profile::load::map_file;
use eelrs_rewriter::analysis::{RoutineId, Wish};
use eelrs_rewriter::driver::ToolRewrite;
use eelrs_rewriter::elf::{self, Module};
use eelrs_rewriter::selection::Selection;
pub use snippet::Snippet;
pub use value::{Condition, Input, Value};
pub use wrappers::Callee;

use self::places::Edit;
use self::wrappers::Stubs;
use crate::{Error, Executable, Result};

const COUNTER_SIZE: usize = 8;
/// Counters and data together have at most 512 MiB.
const MOST_COUNTERS: usize = 1 << 26;

/// Collects edits to an [`Executable`], and writes the result.
///
/// Snippets at one place run in the order in which they were added. They leave the program's registers, flags and
/// stack as they were, unless they say otherwise, and cost least where registers are dead.
pub struct Tool<'e> {
    executable: &'e Executable,
    /// Tells its handles from those of other tools.
    id: u32,
    selection: Selection<'e>,
    custom: ToolRewrite,
    module: Module,
    edits: BTreeMap<RoutineId, Vec<Edit>>,
    stubs: Stubs,
    /// Where snippets want registers that may be dead to the program.
    wishes: Vec<Wish>,
    /// Those that stubs want. Their values may come from anywhere.
    reserved: RegSet,
    /// Those of the snippets that have been built, but have no place yet.
    wanted: RegSet,
    /// The index of each counter, by name and key.
    counters: BTreeMap<String, BTreeMap<u64, u32>>,
    /// The first counter and the bytes of each piece of data.
    data: BTreeMap<String, (u32, u32)>,
    /// The counters that those two take.
    length: usize,
}

/// A 64-bit count that is exact with threads and signals. See [`Tool::counter`].
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    tool: u32,
    /// The running thread's own, and the offset into the state of one that all share.
    own: Location,
    shared: u32,
}

/// Memory that a tool has added. See [`Tool::data`] and [`Tool::constant`].
#[derive(Clone, Copy, Debug)]
pub struct Data {
    tool: u32,
    place: Target,
}

/// A function of a linked object. See [`Tool::link`].
#[derive(Clone, Copy, Debug)]
pub struct Function {
    tool: u32,
    inner: elf::Function,
}

impl<'e> Tool<'e> {
    /// A tool that has no edits yet.
    pub fn new(executable: &'e Executable) -> Result<Self> {
        static TOOLS: AtomicU32 = AtomicU32::new(0);
        let analysis = executable.analysis();
        let selection = Selection::new(analysis, |routine| executable.treatments[routine.id()].clone());
        Ok(Self {
            executable,
            id: TOOLS.fetch_add(1, Ordering::Relaxed),
            custom: ToolRewrite::new(&selection, 0).map_err(|error| Error::at(executable.path.display(), error))?,
            selection,
            module: Module::new(analysis.image(), analysis.isa()),
            edits: BTreeMap::new(),
            stubs: Stubs::default(),
            wishes: Vec::new(),
            reserved: RegSet::NONE,
            wanted: RegSet::NONE,
            counters: BTreeMap::new(),
            data: BTreeMap::new(),
            length: 0,
        })
    }

    /// The counter with this name and key, such as an address. [`Results::counters`](crate::Results::counters) reads it.
    pub fn counter(&mut self, name: &str, key: u64) -> Counter {
        let keys = self.counters.entry(name.into()).or_default();
        let index = *keys.entry(key).or_insert_with(|| {
            self.length += 1;
            (self.length - 1).min(MOST_COUNTERS) as u32
        });
        Counter { tool: self.id, own: self.custom.counter(index), shared: self.custom.shared_counter(index) }
    }

    /// Adds `size` writable bytes, which [`Results::data`](crate::Results::data) reads.
    ///
    /// They are aligned to 8, shared by all threads, and zero at the start and again in a forked child. Linked objects
    /// know them by `name`, as in `extern unsigned long name[];`.
    pub fn data(&mut self, name: &str, size: usize) -> Result<Data> {
        let (first, length) = (self.length, self.length.saturating_add(size.div_ceil(COUNTER_SIZE)));
        let offset = self.custom.shared_counter(first.min(MOST_COUNTERS) as u32);
        if length > MOST_COUNTERS || !self.module.name_state(name, offset) {
            let taken = "other data or a linked object have that name; an object should declare it `extern`";
            let cause = if length > MOST_COUNTERS { "a tool has at most 512 MiB; ask for less" } else { taken };
            return Err(Error::at(format_args!("the data `{name}`"), cause));
        }
        self.length = length;
        self.data.insert(name.into(), (first as u32, size as u32));
        Ok(Data { tool: self.id, place: Target::State(offset) })
    }

    /// Adds read-only bytes, aligned to 16.
    pub fn constant(&mut self, bytes: &[u8]) -> Data {
        Data { tool: self.id, place: Target::Added(self.module.add_constant(bytes)) }
    }

    /// Links in a relocatable object for the executable's target, whose functions snippets can then call.
    ///
    /// It has to be freestanding, as from `cc -c -O2 -fPIC -ffreestanding -fno-stack-protector` or a `no_std` crate
    /// with `--emit obj`, and without floating point or wide vectors, thread-local variables and constructors. It may
    /// use other linked objects, the tool's [data](Self::data), `memcpy`, `memmove`, `memset`, `memcmp`, and these:
    ///
    /// ```c
    /// long eelrs_write(int descriptor, const void *bytes, unsigned long size);
    /// void eelrs_yield(void);
    /// ```
    pub fn link(&mut self, object: impl AsRef<Path>) -> Result<()> {
        let name = object.as_ref().display().to_string();
        let bytes = map_file(object.as_ref()).map_err(|error| Error::at(&name, error))?;
        let (mut module, isa) = (self.module.clone(), self.executable.analysis().isa());
        module.add_object(&name, &bytes, isa).map_err(|error| Error::at(&name, error))?;
        self.module = module;
        Ok(())
    }

    /// The global function of this name in the linked objects.
    pub fn function(&self, name: &str) -> Result<Function> {
        let found = self.module.function(name).map(|inner| Function { tool: self.id, inner });
        found.ok_or_else(|| {
            Error::new(format_args!("no linked object has a global function `{name}`; `link` one that does"))
        })
    }
}

impl std::fmt::Debug for Tool<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tool").field(self.executable).finish()
    }
}
