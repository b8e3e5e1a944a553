//! The memory that probes work on.
//!
//! The rewriter reserves one zero-filled *state* in each file, of three page-aligned parts:
//!
//! | part | holds | in a forked child |
//! |---|---|---|
//! | guard | the [`GUARD`] word | zeroed by the kernel, where it can |
//! | variables | [`Variable`]s | kept |
//! | the first *area* | a head, the record cache, pointers to arrays, 64-bit counters, and counts of calls | zero, in a new profile |
//!
//! A running thread has an *arena*: a table with a pointer to an area of its own for each file that it has entered, and
//! to its counts for each chunk of [`Link`]s. It finds that through its [`ThreadWord`]s, as the [`StateBase`] says.

use super::{CHUNK, Record};

/// How the probes of a file find the words of their thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum StateBase {
    /// In a cache of [`Alias`]es. All threads count in the first area, atomically.
    #[default]
    Shared,
    /// They lie in unused room of the C library's thread control block, at
    /// [`Config::thread_words`](super::Config::thread_words) from the thread pointer.
    ControlBlock,
    /// An unused word at that distance points to them.
    BehindControlBlock,
    /// A spare register points to them. That is for static programs, in which no other file can want it.
    Segment,
}

/// Offset of the guard's word in the state. It is zero until [`Service::Attach`](super::Service::Attach) has run in this
/// process. With a control block it is then the distance from [`Config::thread_anchor`](super::Config::thread_anchor)
/// to the 32 bits that hold the thread's id, which probes compare with its stamp.
pub const GUARD: u32 = 0;

/// The words of the variables part, by index.
#[derive(Clone, Copy, Debug)]
pub enum Variable {
    /// The distance from an arena to its pointer to this file's area.
    AreaPlace,
    /// The cell that stands for a context which is no longer known.
    LostCell,
    /// Not zero while the thread pointer can be read, and tells threads apart. Otherwise the stack has to do.
    ThreadPointerReady,
    /// The runtime's own.
    Private,
    /// The first of [`ALIAS_CACHE`] pointers to [`Alias`]es, or zeros.
    Aliases,
}

/// What each thread has, by index. All files of a process share these.
#[derive(Clone, Copy, Debug)]
pub enum ThreadWord {
    /// The current *cell*: the address of the child slot for the last call of the current context.
    Cell,
    /// Address of the frame slots, where probes keep what must outlive a call. A frame's slot is at
    /// `SlotBase + ((stack pointer * slot_scale) & SlotMask)`. The slot below that can be used too. Slots
    /// survive a fork.
    SlotBase,
    /// Size of the slot table less the size of one slot; both are powers of two.
    SlotMask,
    /// Its arena.
    Arena,
    /// Its area for the main program, which is thus one load nearer.
    ProgramArea,
    /// Its id, if the other words are fit for it. A new thread, a forked child and one that waits have none that agrees.
    Stamp,
    /// The same, if [`Self::ProgramArea`] is fit too.
    ProgramStamp,
    /// The runtime's own.
    Private,
}

impl ThreadWord {
    /// How many there are.
    pub const COUNT: usize = Self::Private as usize + 1;
}

/// Bytes of frame slots for each byte of stack, where a word has this many. A slot has four words.
pub const fn slot_scale(word: u8) -> u32 {
    word as u32 / 2
}

/// The words in the head of an area that probes use, by index.
#[derive(Clone, Copy, Debug)]
pub enum AreaWord {
    /// How many words of the thread's trace have been handed out.
    TracePosition = 8,
    /// The positions below this are free to be written. At any other, a probe has to ask the runtime.
    TraceLimit,
    /// Address of the trace buffer. A position's word is at that position modulo the buffer's size.
    TraceBase,
    /// How many paths the thread's [lap](super::LAP) has had.
    Paths,
}

/// Bytes in the head of an area. The record cache follows.
pub const AREA_HEAD: u32 = 1280;

/// The words of an entry in the cache that leads from a thread's key to its words, by index.
#[derive(Clone, Copy, Debug)]
pub enum Alias {
    /// The thread pointer, or else the stack pointer with its low [`ALIAS_SHIFT`] bits set.
    Key,
    /// The address of the thread's words.
    Words,
    /// The address of 32 bits that equal the thread's stamp, unless it has to attach.
    Watched,
}

/// Entries in that cache. A key's place is `(key >> ALIAS_SHIFT) % ALIAS_CACHE`.
pub const ALIAS_CACHE: usize = 256;
/// See [`ALIAS_CACHE`].
pub const ALIAS_SHIFT: u32 = 12;

/// An edge of the calling context tree: the calls of one routine from one cell. These are its words, by index.
///
/// A *node* is an array of child slots, aligned to its size, which is a power of two. Slot 0 leads to the link that made
/// the node, and slot `1 + site` to a link for that call site. A slot holds the exclusive or of its own address and its
/// link's, so an empty one leads to itself, where no key matches. On some machines it is [packed](PACKED_SHIFT).
#[derive(Clone, Copy, Debug)]
pub enum Link {
    /// In its first 32 bits, the [key](link_key) of the routine.
    Key,
    /// The distance from an arena to its pointer to the counts of this link's chunk. That may be zero.
    Chunk,
    /// The distance from there to this link's count.
    Place,
    /// The cell, at site 0, of the node that is entered. For a recursive call that is an ancestor.
    Target,
    /// Zero, or in a slot's first link a table of the links to other callees: a mask, and then pointers to links. A
    /// key's place is `(key >> 1) & mask`.
    Others,
    /// The cell that it leaves and the one that it enters, as profiles number them.
    From,
    /// See [`Self::From`].
    To,
}

/// A *packed* slot has what leads to its link this many bits further left, and says where that link's count is.
///
/// That is at `(slot & PLACE_MASK) * PLACE_SCALE` from [`Config::calls`](super::Config::calls), in each area of the
/// link's file. So a count waits for two loads rather than four. Where it finds zero, a probe has to go by the link:
/// the arena has yet to count there, or the area has no room for this link.
pub const PACKED_SHIFT: u32 = 16;
/// Links lie at multiples of this where slots are packed, so those bits of a slot are free too. An empty one leads to a
/// slot of its own node or a neighbour's.
pub const LINK_ALIGNMENT: u32 = 64;
/// See [`PACKED_SHIFT`].
pub const PLACE_MASK: u32 = (LINK_ALIGNMENT << PACKED_SHIFT) - 2;
/// See [`PACKED_SHIFT`].
pub const PLACE_SCALE: u8 = 4;

/// The bytes that an area needs for the counts of this many chunks of links, or of as many as slots can tell.
pub const fn room_for_calls(chunks: usize) -> usize {
    const MOST: usize = (PLACE_MASK as usize * PLACE_SCALE as usize - RECORD_BYTES) / CHUNK_BYTES;
    RECORD_BYTES + CHUNK_BYTES * if chunks < MOST { chunks } else { MOST }
}

/// The bytes of a [`Kind::Calls`](super::Kind::Calls) record with its counts.
pub const CHUNK_BYTES: usize = RECORD_BYTES + 8 * CHUNK;
const RECORD_BYTES: usize = size_of::<Record<u64>>();

/// What tells the links of a routine from all others in the process. It is odd and has a high bit set, which the
/// first four bytes of a slot never are.
pub const fn link_key(salt: u32, subject: u32) -> u32 {
    1 << 30 | (salt.wrapping_add(subject) << 1) & ((1 << 30) - 1) | 1
}

/// The `b` of [`Service::Enter`](super::Service::Enter).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callee {
    /// The subject of its [`Kind::Context`](super::Kind::Context) records.
    pub subject: u32,
    /// The logarithm of the bytes in its node, or zero if it is never the current context.
    pub node_bits: u32,
    /// Whether this is a call, rather than a mere search.
    pub is_counted: bool,
}

impl Callee {
    /// Subjects stay below this.
    pub const MAX_SUBJECT: u32 = 1 << 25;

    /// As one positive 32-bit number.
    pub const fn pack(self) -> u32 {
        self.subject << 6 | self.node_bits << 1 | self.is_counted as u32
    }

    /// The inverse of [`Self::pack`].
    pub const fn unpack(packed: u32) -> Self {
        Self { subject: packed >> 6, node_bits: packed >> 1 & 31, is_counted: packed & 1 != 0 }
    }
}
