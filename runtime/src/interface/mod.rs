//! What probes and the runtime agree on: the state area, the services, and the keys of records.
//!
//! The rewriter reserves one zero-filled *state area* in the program, of four page-aligned parts:
//!
//! | part | holds | in a forked child |
//! |---|---|---|
//! | guard | [`GUARD_OWNER`] | zeroed by the kernel, where it can |
//! | variables | [`Variable`]s | kept |
//! | cells | the record cache, then the pointers to arrays | zeroed |
//! | counters | 64-bit counters, mapped from the profile | zero, in a new profile |
//!
//! With [`Config::PER_THREAD`] each thread has a copy of the area (a *shard*) and a segment register holds the
//! distance to it, so the first thread's shard is the area itself. Otherwise all threads share the area and probes
//! count atomically.
//!
//! A *word* is as wide as the target's pointers.

mod metrics;
pub mod trace_code;

pub use metrics::{CallSum, Event, Fact, MAX_CHANNELS, MAX_EVENTS, Step};

/// The rewriter fills this in, in the runtime's image, in the target's byte order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Config {
    /// Ties profiles to the rewritten file.
    pub identity: [u8; 16],
    /// Distance from this structure up to the state area.
    pub state: u32,
    /// Offset of the variables in the state area, which is also the largest page size of the target.
    pub variables: u32,
    /// Offset of the cells in the state area.
    pub cells: u32,
    /// Offset of the counters in the state area.
    pub counters: u32,
    /// Size of the state area.
    pub size: u32,
    /// The record cache has `1 << cache_bits` words. Zero if no probe looks records up.
    pub cache_bits: u32,
    /// [`site_bits`] if contexts are counted, or else zero.
    pub site_bits: u32,
    /// Bytes of frame slots per byte of stack: a power of two, or zero if no probe uses slots.
    pub slot_scale: u32,
    /// [`Self::PER_THREAD`] and its kin.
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
    /// Each thread has a shard of its own.
    pub const PER_THREAD: u32 = 1;
    /// The file is a static program or a loader, so its code may run before there is a thread pointer.
    pub const STATIC: u32 = 2;
    /// The file is a shared object, which starts by [`Hook::Init`].
    pub const LIBRARY: u32 = 4;
    /// What a trace buffer has no more room for goes to the profile.
    pub const STREAM: u32 = 8;
    /// All probes are between a [`Step::Pause`] and a [`Step::Resume`].
    pub const PAUSES: u32 = 16;

    /// All fields after the identity, in order.
    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        let Self { state, variables, cells, counters, size, cache_bits, site_bits, slot_scale, flags, .. } = *self;
        let Self { address, init, fini, additions, tool, trace_words, channels, events, .. } = *self;
        let area = [state, variables, cells, counters, size, cache_bits, site_bits, slot_scale, flags];
        let events = events.into_iter().flat_map(|Event { source, low, high }| [source, low, high]);
        area.into_iter().chain([address, init, fini, additions, tool, trace_words, channels]).chain(events)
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
    /// Offset of the writable data from the state area.
    pub data: u32,
    /// The bytes of its first contents, a multiple of 8. The rest is zeros.
    pub size: u32,
    /// How many offsets follow those.
    pub pointers: u32,
}

/// Width of the call-site number in a context cell. It depends only on the bytes in a word, because cells pass from
/// one rewritten file to another.
pub const fn site_bits(word: u8) -> u32 {
    if word == 8 { 20 } else { 11 }
}

/// Offset of the guard's word. Zero until [`Service::Attach`] has run in this process; then the thread pointer of the
/// shard's thread, or 1 where there is none or where threads share the area. The guard's other words are the runtime's.
pub const GUARD_OWNER: u32 = 0;

/// The words of the variables part, by index.
#[derive(Clone, Copy, Debug)]
pub enum Variable {
    /// The current context cell, in a per-thread shard. It starts at [`ROOT_NODE`] for each new thread.
    Context,
    /// Address of the frame slots, where probes keep what must outlive a call. A frame's slot is at
    /// `SlotBase + ((stack pointer * slot_scale) & SlotMask)`. Slots survive a fork.
    SlotBase,
    /// Size of the slot table less the size of one slot (`8 * slot_scale`); both are powers of two.
    SlotMask,
    /// Not zero once the thread pointer can be read. Probes of a [`Config::STATIC`] program test the first shard's.
    ThreadPointerReady,
    /// Where threads share the state area, the main thread's pointer, or zero.
    MainThread,
    /// The [`Kind::Thread`] record of [`Self::MainThread`].
    MainRecord,
    /// In a per-thread shard, how many words of the trace have been handed out.
    TracePosition,
    /// The positions below this are free to be written. At any other, a probe has to ask [`Service::Trace`].
    TraceLimit,
    /// Address of the trace buffer. A position's word is at that position modulo [`Config::trace_words`].
    TraceBase,
    /// The first word that the runtime may use for itself.
    Private,
}

/// What probes call. Each takes two words, returns one, and is safe in signal handlers and before any initialiser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// At the program's entry point; `a` is the initial stack pointer. Does what `Attach` does and opens the profile.
    Start,
    /// Makes the state area fit for the calling thread and process: first use, a new thread, a forked child, or
    /// code that runs after `Flush`. Harmless when there is nothing to do.
    Attach,
    /// Writes the compact profile, unless the caller is a vfork child. The process is about to end, or if
    /// `a` is not zero, to try an `exec`.
    Flush,
    /// Returns the [`Record`] with key `(a, b)`, made if missing, and puts it in the record cache. Never fails,
    /// but may return a stand-in with another key: for an unknown parent, a full tree, or a lack of memory.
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
}

impl Service {
    /// Every service.
    pub const ALL: [Self; 10] = [
        Self::Start,
        Self::Attach,
        Self::Flush,
        Self::Record,
        Self::Array,
        Self::PathInContext,
        Self::Measure,
        Self::Trace,
        Self::Add,
        Self::AddToCounter,
    ];

    /// The symbol that probes call, in the runtime's image.
    pub const fn symbol(self) -> &'static str {
        match self {
            Self::Start => "eelrs_start",
            Self::Attach => "eelrs_attach",
            Self::Flush => "eelrs_flush",
            Self::Record => "eelrs_record",
            Self::Array => "eelrs_array",
            Self::PathInContext => "eelrs_path_in_context",
            Self::Measure => "eelrs_measure",
            Self::Trace => "eelrs_trace",
            Self::Add => "eelrs_add",
            Self::AddToCounter => "eelrs_add_to_counter",
        }
    }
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
}

impl Hook {
    /// Every hook.
    pub const ALL: [Self; 8] =
        [Self::Init, Self::Fini, Self::Control, Self::Copy, Self::Fill, Self::Compare, Self::Write, Self::Yield];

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
        }
    }
}

/// What a program asks for through `include/eelrs.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Request {
    /// Remove the current profile, and begin another.
    Reset = 1,
    /// Keep the current profile, and begin another.
    Dump = 2,
}

/// The most [`Kind::Context`] records that one process makes before it folds: 480 MiB of memory, of which 128 MiB are
/// the live profile. A 32-bit process makes a quarter as many.
pub const MAX_CONTEXTS: u32 = 1 << 22;

/// The most counters that [`Service::Array`] hands out at once.
pub const MAX_ARRAY: u32 = 4096;

/// One dynamically allocated counter, and the header of arrays and shards in a live profile. `W` is the word.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Record<W> {
    /// Probes add to this.
    pub count: u64,
    /// The first half of the key.
    pub a: W,
    /// The second half of the key, made by [`Kind::key`]. Written last: zero marks a record that is not in use.
    pub b: W,
    /// Depends on the [`Kind`].
    pub value: W,
}

/// What a record counts: the low bits of its key's `b`. The bits above them are the *subject*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Path number `a` of the path end that is the subject.
    Path = 1,
    /// Entries to the subject routine from the cell `a`. A *cell* is `node << site_bits | site`, where site 0 is "no
    /// call site". `value` is the cell, at site 0, of the node that is entered: a new node, whose number is higher
    /// than its parent's, or for a recursive call that of the ancestor (or parent) which runs the same routine.
    Context = 2,
    /// Followed by `a` counters, one per path of the path end that is the subject.
    Array = 3,
    /// A shard's `a` static counters.
    Static = 4,
    /// `value` is the address of the current context cell of the thread whose thread pointer is `a`. The next two
    /// words are the address of a signed 32-bit number and its value: if they disagree, the thread may be a new one,
    /// and has to [attach](Service::Attach). All rewritten files of a process share this record. It survives a fork
    /// and never reaches a profile.
    Thread = 5,
    /// Like `Context`, for an ancestor in another rewritten file. In the place of a count it has that file's
    /// [`short_identity`].
    Foreign = 6,
    /// A path of the end that is the subject, in one context. The node is that of the cell `a`, and the path's number
    /// is that cell's site plus `value`. Probes use the one or the other, and hash their sum.
    PathInContext = 7,
    /// Calls from the cell `a` into code that has no probes. Only metrics make these.
    Outside = 8,
    /// What path number `value` has cost in the context of the cell `a`, or of any if contexts have no paths. Its count
    /// is the number of signed 64-bit sums that follow, one for each channel.
    PathCost = 9,
    /// What the calls of a `Context` record have cost, whose `a` and `value` it has. The subject is one more than that
    /// record's, or zero for `Outside`. Its count is the number of 64-bit [sums](CallSum) that follow.
    CallCost = 10,
    /// The [`Fact`] that is the subject, about the channel `a`.
    Fact = 11,
    /// Followed by `a` 32-bit words of the trace buffer that is the subject: those before the position that is its
    /// count, each at its position modulo `a`. `value` is the id of the thread that wrote last.
    Trace = 12,
}

impl Kind {
    const BITS: u32 = 4;
    /// Subjects stay below this, so that keys are positive 32-bit numbers.
    pub const MAX_SUBJECT: u32 = 1 << (31 - Self::BITS);

    /// The `b` of a record of this kind.
    pub const fn key(self, subject: u32) -> u32 {
        subject << Self::BITS | self as u32
    }

    /// The kind and subject of a record's `b`.
    pub const fn split(key: u32) -> Option<(Self, u32)> {
        let kind = match key & ((1 << Self::BITS) - 1) {
            1 => Self::Path,
            2 => Self::Context,
            3 => Self::Array,
            4 => Self::Static,
            5 => Self::Thread,
            6 => Self::Foreign,
            7 => Self::PathInContext,
            8 => Self::Outside,
            9 => Self::PathCost,
            10 => Self::CallCost,
            11 => Self::Fact,
            12 => Self::Trace,
            _ => return None,
        };
        Some((kind, key >> Self::BITS))
    }
}

/// As much of a file's identity as the profiles of other files hold.
pub const fn short_identity(identity: [u8; 16]) -> u64 {
    u128::from_le_bytes(identity) as u64
}

/// The parent of each thread's outermost routines.
pub const ROOT_NODE: u32 = 0;
/// Stands for a frame whose slot was overwritten, so that its context is no longer known.
pub const LOST_NODE: u32 = 1;
/// Stands for every context that came after the tree was full. Entries from it have it as their `value` too.
pub const FOLDED_NODE: u32 = 2;
/// The lowest number of an ordinary node.
pub const FIRST_NODE: u32 = 3;

/// The record cache is direct-mapped: key `(a, b)` is at the top `cache_bits` bits of the word
/// `(a + cache_salt(b)) * multiplier`, where the multiplier is the top word of this constant, made odd.
pub const CACHE_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Spreads `b` over 31 bits, so that probes add it as one immediate.
pub const fn cache_salt(b: u32) -> u32 {
    b.wrapping_mul(0x85eb_ca6b) >> 1
}
