//! What probes and the runtime agree on: the settings, the state, the services, and the keys of records.
//!
//! A *word* is as wide as the target's pointers.

mod metrics;
mod records;
mod state;
pub mod trace_code;

pub use metrics::{CallSum, Event, Fact, LAP, LapSum, MAX_CHANNELS, MAX_EVENTS, Step};
pub use records::*;
pub use state::*;

/// The rewriter fills this in, in the runtime's image, in the target's byte order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Config {
    /// Ties profiles to the rewritten file.
    pub identity: [u8; 16],
    /// Distance from this structure up to the state.
    pub state: u32,
    /// The largest page size of the target. The variables are one page into the state, and the first area two.
    pub page: u32,
    /// Offset of the counters in an area.
    pub counters: u32,
    /// Where they end. The rest of an area is for the counts of calls that [packed slots](PACKED_SHIFT) lead to.
    pub calls: u32,
    /// Size of an area.
    pub area: u32,
    /// The record cache has `1 << cache_bits` words. Zero if no probe looks records up.
    pub cache_bits: u32,
    /// How probes find the words of their thread.
    pub base: StateBase,
    /// The distance from the thread pointer that it goes by.
    pub thread_words: i32,
    /// The distance from the thread pointer to 32 bits that are neither zero nor an id: the low half of a pointer.
    pub thread_anchor: i32,
    /// Goes into each [`link_key`].
    pub salt: u32,
    /// The logarithm of the bytes in the largest node. Zero if contexts are not counted.
    pub node_bits: u32,
    /// [`Self::STATIC`] and its kin.
    pub flags: u32,
    /// The low 32 bits of the link-time address of this structure.
    pub address: u32,
    /// Signed distance from this structure down to the original's `DT_INIT`, or zero if there is none.
    pub init: u32,
    /// Likewise its `DT_FINI`.
    pub fini: u32,
    /// Distance from this structure down to the start of all that was added.
    pub additions: u32,
    /// Distance from this structure down to the [`ToolTable`], or zero if there is none.
    pub tool: u32,
    /// Likewise to the graphs of the routines that have [`MANY_PATHS`].
    ///
    /// That is their number; for each, by rising ends, its first end and the offset of its graph, all as 32-bit numbers
    /// with the low byte first; and then the graphs. A graph is these unsigned LEB128 numbers:
    ///
    /// - how many ends, blocks, arrivals and passes it has;
    /// - the block of each end;
    /// - for each block, 1 + the end that is its checkpoint or else 0, and how many arrivals it has; then for each of
    ///   those, by how many blocks it comes from further back, or 0 if it is a start;
    /// - for each *pass*, in rising order, a checkpoint and the number of a path that is not counted there.
    pub graphs: u32,
    /// The words of each thread's trace buffer: a power of two, or zero if there is no trace.
    pub trace_words: u32,
    /// How many channels are measured: none, or time and then each of the `events`.
    pub channels: u32,
    /// What the channels after the first measure.
    pub events: [Event; MAX_EVENTS],
}

impl Config {
    /// The symbol of this structure in the runtime's image.
    pub const SYMBOL: &str = "eelrs_config";
    /// Probes use frame slots.
    pub const SLOTS: u32 = 1;
    /// The file is a static program or a loader, so its code may run before there is a thread pointer.
    pub const STATIC: u32 = 2;
    /// The file is a shared object, which starts by [`Hook::Init`].
    pub const LIBRARY: u32 = 4;
    /// What a trace buffer has no more room for goes to the profile.
    pub const STREAM: u32 = 8;
    /// All probes are between a [`Step::Pause`] and a [`Step::Resume`].
    pub const PAUSES: u32 = 16;
    /// The file is the C library, which runs on after another file has asked for the end of the process.
    pub const RUNS_LAST: u32 = 32;
    /// The file may lock all memory of the process, so that address space costs as much as memory does.
    pub const LOCKS_MEMORY: u32 = 64;
    /// Probes set static counters to one, rather than adding to them.
    pub const MARKS: u32 = 128;
    /// Paths are timed in [laps](LAP).
    pub const LAPS: u32 = 256;
    /// The file has no profile, and the runtime keeps no track of threads and processes for it.
    pub const BARE: u32 = 512;

    /// Whether this flag is set.
    pub const fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// Whether each thread counts in an area of its own.
    pub const fn is_per_thread(&self) -> bool {
        !matches!(self.base, StateBase::Shared)
    }

    /// Whether contexts are counted.
    pub const fn has_contexts(&self) -> bool {
        self.node_bits != 0
    }

    /// Offset of the first area in the state.
    pub const fn first_area(&self) -> u32 {
        2 * self.page
    }

    /// Size of the state.
    pub const fn size(&self) -> u32 {
        self.first_area() + self.area.next_multiple_of(self.page)
    }

    /// All fields after the identity, in order.
    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        let Self { state, page, counters, calls, area, cache_bits, base, thread_words, thread_anchor, salt, .. } =
            *self;
        let Self { node_bits, flags, address, init, fini, additions, tool, graphs, trace_words, channels, .. } = *self;
        let layout =
            [state, page, counters, calls, area, cache_bits, base as u32, thread_words as u32, thread_anchor as u32];
        let rest = [salt, node_bits, flags, address, init, fini, additions, tool, graphs, trace_words, channels];
        let events = self.events.into_iter().flat_map(|Event { source, low, high }| [source, low, high]);
        layout.into_iter().chain(rest).chain(events)
    }
}

/// What the runtime does for a tool of the user's. The first contents of the tool's writable data follow, and then
/// the 32-bit offsets of the words there that hold a distance from the [`Config`], to be turned into an address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ToolTable {
    /// Distance from the [`Config`] down to a function to call at the start, or zero.
    pub start: u32,
    /// Likewise at the exit.
    pub exit: u32,
    /// Offset of the writable data from the state.
    pub data: u32,
    /// The bytes of its first contents, a multiple of 8. The rest is zeros.
    pub size: u32,
    /// How many offsets follow those.
    pub pointers: u32,
}

/// What probes call. Each takes two words, returns one, and is safe in signal handlers and before any initialiser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// At the program's entry point; `a` is the initial stack pointer. Does what `Attach` does and opens the profile.
    Start,
    /// Makes the state fit for the calling thread and process: first use, a new thread, a forked child, the end of a
    /// wait, or code that runs after `Flush`. `a` is the [`Occasion`]. Harmless when there is nothing to do.
    Attach,
    /// Writes the compact profiles, unless the caller is a vfork child. The process is about to end, or if
    /// `a` is not zero, to try an `exec`.
    Flush,
    /// Returns the [`Record`] with key `(a, b)`, made if missing, and puts it in the record cache. Never fails,
    /// but may return a stand-in with another key.
    Record,
    /// Returns `a` fresh 64-bit counters for the path end `b` (a [`Kind::Array`] key). Never fails.
    Array,
    /// Like `Record`, for path number `a` under the [`Kind::PathInContext`] key `b`, in the current context.
    PathInContext,
    /// Takes the [`Step`] in the low bits of `b`.
    Measure,
    /// Appends to the trace the [code](trace_code) `a`, after the number `b` if the code is one that has a number.
    Trace,
    /// Adds `b` to the word at `a` atomically, and returns what that held.
    Add,
    /// Adds `b` to the 64-bit counter at `a` atomically.
    AddToCounter,
    /// Returns the [`Link`] to the [`Callee`] `b`, made if missing, and counts the call. `a` is an empty child slot, or
    /// any link from the same slot. Never fails.
    Enter,
    /// Returns the [`Alias`] of the calling thread, whose key is `a`, and puts it in the cache.
    Alias,
    /// The thread is about to wait, and others may have its arena until it attaches again.
    Wait,
    /// The call whose stack pointer is `a` can return after other stacks have run; `b` is the [`Suspension`]. Returns a
    /// token for `Resume`.
    Suspend,
    /// That call has returned. `b` is the token, or zero if the frame had no room for it.
    Resume,
    /// Notes in the profile the [`Sighting`] `a`, to which `b` points unless it is zero.
    Mention,
    /// Copies the [`FORWARDED_BYTES`] at `a`, as far as the stack has them, to `b` bytes lower.
    ForwardArguments,
    /// Stores `b` in the word at `a`, which may have been made read-only.
    Overwrite,
    /// Returns the calling thread's `b` bytes of the tool's data with the index `a`.
    ThreadData,
}

/// How much of its caller's frame a wrapper hands on, as that may hold arguments.
pub const FORWARDED_BYTES: usize = 256;

impl Service {
    /// Every service, with the symbol that probes call in the runtime's image.
    pub const ALL: [(Self, &str); 19] = [
        (Self::Start, "eelrs_start"),
        (Self::Attach, "eelrs_attach"),
        (Self::Flush, "eelrs_flush"),
        (Self::Record, "eelrs_record"),
        (Self::Array, "eelrs_array"),
        (Self::PathInContext, "eelrs_path_in_context"),
        (Self::Measure, "eelrs_measure"),
        (Self::Trace, "eelrs_trace"),
        (Self::Add, "eelrs_add"),
        (Self::AddToCounter, "eelrs_add_to_counter"),
        (Self::Enter, "eelrs_enter"),
        (Self::Alias, "eelrs_alias"),
        (Self::Wait, "eelrs_wait"),
        (Self::Suspend, "eelrs_suspend"),
        (Self::Resume, "eelrs_resume"),
        (Self::Mention, "eelrs_mention"),
        (Self::ForwardArguments, "eelrs_forward_arguments"),
        (Self::Overwrite, "eelrs_overwrite"),
        (Self::ThreadData, "eelrs_thread_data"),
    ];
}

/// Why a probe asks for [`Service::Attach`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// A guard has tripped, or a call has returned that may have forked.
    Guard,
    /// A system call has returned, perhaps in a new thread that has any thread pointer or none.
    Cloned,
    /// The C library's `clone` is about to be called with the flags `b`.
    Cloning,
}

/// What [`Service::Mention`] is told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// The handle of a library that has just been loaded, or is about to be closed.
    Library,
    /// The name of a program that is about to be started.
    Program,
    /// A command for the shell.
    Shell,
}

/// The tag of the auxiliary vector with which `eelrs run --follow` points to the directory of the profiles. It goes
/// before `$EELRS_PROFILE`.
pub const AT_PROFILES: usize = 0xee1;

/// What kind of call [`Service::Suspend`] is told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspension {
    /// It switches stacks, and its frame keeps the token.
    Switch,
    /// It switches stacks, and the runtime has to keep the token.
    SwitchWithoutRoom,
    /// It is one like `setjmp`, to which another stack may jump.
    Mark,
}

/// What the loader and the program call, by the conventions of C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// A library's `DT_INIT`: does what [`Service::Start`] does, then calls the original's.
    Init,
    /// The `DT_FINI` of a library or a dynamic program: calls the original's, then does what [`Service::Flush`] does.
    Fini,
    /// Takes a [`Request`] for all rewritten files of the process.
    Control,
    /// `memmove`, for a tool's own functions, as are the rest.
    Copy,
    /// `memset`
    Fill,
    /// `memcmp`
    Compare,
    /// The system call `write`, which returns -1 for any error.
    Write,
    /// The system call `sched_yield`.
    Yield,
    /// Any system call, whose six arguments are in an array. It returns an error as a negative number.
    SystemCall,
    /// `strlen`
    Length,
    /// `strcmp`
    CompareText,
    /// `snprintf`
    Format,
    /// `malloc`
    Allocate,
    /// `calloc`
    AllocateZeros,
    /// `realloc`
    Reallocate,
    /// `free`
    Free,
}

impl Hook {
    /// Every hook.
    pub const ALL: [Self; 16] = [
        Self::Init,
        Self::Fini,
        Self::Control,
        Self::Copy,
        Self::Fill,
        Self::Compare,
        Self::Write,
        Self::Yield,
        Self::SystemCall,
        Self::Length,
        Self::CompareText,
        Self::Format,
        Self::Allocate,
        Self::AllocateZeros,
        Self::Reallocate,
        Self::Free,
    ];

    /// Its symbol in the runtime's image.
    pub const fn symbol(self) -> &'static str {
        match self {
            Self::Init => "eelrs_init",
            Self::Fini => "eelrs_fini",
            Self::Control => "eelrs_control",
            Self::Copy => "eelrs_copy",
            Self::Fill => "eelrs_fill",
            Self::Compare => "eelrs_compare",
            Self::Write => "eelrs_write",
            Self::Yield => "eelrs_yield",
            Self::SystemCall => "eelrs_system_call",
            Self::Length => "eelrs_length",
            Self::CompareText => "eelrs_compare_text",
            Self::Format => "eelrs_format",
            Self::Allocate => "eelrs_allocate",
            Self::AllocateZeros => "eelrs_allocate_zeros",
            Self::Reallocate => "eelrs_reallocate",
            Self::Free => "eelrs_free",
        }
    }
}

/// What a program asks for through `include/eelrs.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Request {
    /// Throw away the counts so far.
    Reset = 1,
    /// Write them as a profile of their own.
    Dump = 2,
}
