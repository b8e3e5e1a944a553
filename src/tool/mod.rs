//! A tool: the edits to one executable, and the things that it adds.

#[cfg(feature = "asm")]
mod assembly;
mod calls;
mod imports;
mod lookups;
mod places;
mod snippet;
mod value;
mod wrappers;
mod writing;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use eelrs_arch::RegSet;
use eelrs_arch::snippet::Location;
use eelrs_profile::load::map_file;
use eelrs_rewriter::analysis::{RoutineId, Wish};
use eelrs_rewriter::driver::{Profiling, ToolRewrite};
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
    profiling: Profiling,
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
    /// How many pieces of data each thread has.
    thread_data: u32,
}

/// A 64-bit count that is exact with threads and signals. See [`Tool::counter`].
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    tool: u32,
    /// The running thread's own, and the offset into the state of one that all share.
    own: Location,
    shared: u32,
}

/// Memory that a tool has added. See [`Tool::data`], [`Tool::thread_data`] and [`Tool::constant`].
#[derive(Clone, Copy, Debug)]
pub struct Data {
    tool: u32,
    place: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    State(u32),
    Constant(u32),
    Thread { index: u32, size: u32, offset: u32 },
}

impl Data {
    /// Its part from this many `bytes` on. The address of that takes no addition in the program.
    #[must_use]
    pub fn offset(mut self, bytes: usize) -> Self {
        let (Place::State(offset) | Place::Constant(offset) | Place::Thread { offset, .. }) = &mut self.place;
        *offset = offset.wrapping_add(bytes as u32);
        self
    }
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
        Self::with(executable, Profiling::On)
    }

    /// The same, for a program that is to write no profile and to start and fork at no cost.
    ///
    /// Its counters and data are plain memory, which a forked child inherits and [`Results`](crate::Results) cannot
    /// read. It has no [`thread_data`](Self::thread_data).
    pub fn without_profile(executable: &'e Executable) -> Result<Self> {
        Self::with(executable, Profiling::Off)
    }

    fn with(executable: &'e Executable, profiling: Profiling) -> Result<Self> {
        static TOOLS: AtomicU32 = AtomicU32::new(0);
        let analysis = executable.analysis();
        let selection = Selection::new(analysis, |routine| executable.treatments[routine.id()].clone());
        Ok(Self {
            executable,
            id: TOOLS.fetch_add(1, Ordering::Relaxed),
            profiling,
            thread_data: 0,
            custom: ToolRewrite::new(&selection, 0, profiling)
                .map_err(|error| Error::at(executable.path.display(), error))?,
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
        self.aligned_data(name, size, COUNTER_SIZE)
    }

    /// The same, at a multiple of `alignment`: a power of two, up to the target's page size.
    pub fn aligned_data(&mut self, name: &str, size: usize, alignment: usize) -> Result<Data> {
        if !alignment.is_power_of_two() || alignment > self.custom.page_size() as usize {
            let cause = format!("its alignment is no power of two up to {}", self.custom.page_size());
            return Err(Error::at(format_args!("the data `{name}`"), cause));
        }
        let next = self.custom.shared_counter(self.length.min(MOST_COUNTERS) as u32) as usize;
        let first = self.length + (next.next_multiple_of(alignment) - next) / COUNTER_SIZE;
        let length = first.saturating_add(size.div_ceil(COUNTER_SIZE));
        let offset = self.custom.shared_counter(first.min(MOST_COUNTERS) as u32);
        if length > MOST_COUNTERS || !self.module.name_state(name, offset) {
            let taken = "other data or a linked object have that name; an object should declare it `extern`";
            let cause = if length > MOST_COUNTERS { "a tool has at most 512 MiB; ask for less" } else { taken };
            return Err(Error::at(format_args!("the data `{name}`"), cause));
        }
        self.length = length;
        self.data.insert(name.into(), (first as u32, size as u32));
        Ok(Data { tool: self.id, place: Place::State(offset) })
    }

    /// Adds `size` writable bytes for each thread, aligned to 16 and zero when that starts.
    ///
    /// They are not in the profile, so keep totals in counters. Linked functions get their address as an argument.
    pub fn thread_data(&mut self, size: usize) -> Result<Data> {
        if self.profiling == Profiling::Off || size > MOST_COUNTERS * COUNTER_SIZE {
            return Err(Error::at("the data of threads", "they need a tool with a profile, and have at most 512 MiB"));
        }
        self.thread_data += 1;
        Ok(Data { tool: self.id, place: Place::Thread { index: self.thread_data, size: size as u32, offset: 0 } })
    }

    /// Adds read-only bytes, aligned to 16.
    pub fn constant(&mut self, bytes: &[u8]) -> Data {
        Data { tool: self.id, place: Place::Constant(self.module.add_constant(bytes)) }
    }

    /// Links in a relocatable object for the executable's target, whose functions snippets can then call.
    ///
    /// It has to be freestanding, as from `cc -c -O2 -fPIC -ffreestanding -fno-stack-protector` or a `no_std` crate
    /// with `--emit obj`, and without floating point or wide vectors, thread-local variables and constructors. It may
    /// use other linked objects, the tool's [data](Self::data), `memcpy`, `memmove`, `memset`, `memcmp`, `strlen`,
    /// `strcmp`, and these, all of which are safe in signal handlers:
    ///
    /// ```c
    /// void *malloc(size_t), *calloc(size_t, size_t), *realloc(void *, size_t), free(void *);  // not the program's heap
    /// int snprintf(char *, size_t, const char *, ...);  // d i u x X p c s, and arguments of up to 13 words
    /// long eelrs_write(int descriptor, const void *bytes, unsigned long size);
    /// long eelrs_system_call(long number, const long arguments[6]);  // an error is its negated number
    /// void eelrs_yield(void);
    /// ```
    pub fn link(&mut self, object: impl AsRef<Path>) -> Result<()> {
        let name = object.as_ref().display().to_string();
        self.link_bytes(&name, &map_file(object.as_ref()).map_err(|error| Error::at(&name, error))?)
    }

    /// The same for an object in memory, as from `include_bytes!`. Errors call it by `name`.
    pub fn link_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let (mut module, isa) = (self.module.clone(), self.executable.analysis().isa());
        module.add_object(name, bytes, isa).map_err(|error| Error::at(name, error))?;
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
