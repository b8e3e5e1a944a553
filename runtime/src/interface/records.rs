//! The records in which counts are kept, and their keys.

/// Width of the call-site number in a context cell of a profile. It depends only on the bytes in a word.
pub const fn site_bits(word: u8) -> u32 {
    if word == 8 { 20 } else { 11 }
}

/// The most contexts that one process makes before it folds. A 32-bit process makes a quarter as many.
pub const MAX_CONTEXTS: u32 = 1 << 22;

/// The counters in one [`Kind::Calls`] record.
pub const CHUNK: usize = 128;

/// The most counters that [`Service::Array`](super::Service::Array) hands out at once.
pub const MAX_ARRAY: u32 = 4096;

/// A routine with more paths than this to one end can have them counted as [`Kind::Steps`].
pub const MANY_PATHS: u64 = 1 << 16;
/// That happens once one area has this many records for the paths of such routines.
pub const MAX_PATH_RECORDS: usize = 1 << 19;

/// One dynamically allocated counter, or the header of several in a live profile. `W` is the word.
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
    /// Entries to the subject routine from the cell `a`. In a profile, a *cell* is `node << site_bits | site`, where
    /// site 0 is "no call site". `value` is the cell, at site 0, of the node that is entered: a new node, whose number is
    /// higher than its parent's, or for a recursive call that of the ancestor (or parent) which runs the same routine.
    Context = 2,
    /// Followed by `a` counters, one per path of the path end that is the subject.
    Array = 3,
    /// Followed by `value` bytes that mean nothing to a reader, and then by an area's `a` static counters.
    Static = 4,
    /// Followed by `a` bytes that hold no counts. If the subject is a [`Role`], they are a path that is *mentioned*.
    Skip = 5,
    /// Like `Context`, for an ancestor in another rewritten file. In the place of a count it has that file's
    /// [`short_identity`].
    Foreign = 6,
    /// A path of the end that is the subject, in one context. The node is that of the cell `a`, and the path's number
    /// is that cell's site plus `value`. Probes use the one or the other, and hash their sum.
    PathInContext = 7,
    /// Calls from the cell `a` into code that has no probes.
    Outside = 8,
    /// What path number `value` has cost in the context of the cell `a`, or of any if contexts have no paths. Its count
    /// is the number of signed 64-bit sums that follow, one for each channel.
    PathCost = 9,
    /// What the calls of a `Context` record have cost, whose `a` and `value` it has. The subject is one more than that
    /// record's, or zero for `Outside`. Its count is the number of 64-bit [sums](super::CallSum) that follow.
    CallCost = 10,
    /// The [`Fact`](super::Fact) that is the subject, about the channel `a`.
    Fact = 11,
    /// Followed by `a` 32-bit words of the trace buffer that is the subject: those before the position that is its
    /// count, each at its position modulo `a`. `value` is the id of the thread that wrote last.
    Trace = 12,
    /// The units that follow are those of the *guest* with the number `a`: a child that could make no file of its own,
    /// and numbers its nodes for itself. Zero is the process whose file it is.
    Writer = 13,
    /// Followed by one arena's `a` counts for as many `Context` records in a row. The first of those is as many bytes
    /// further on as the signed count says. The subject is the runtime's number for them.
    Calls = 14,
    /// Followed by `a` counters for the routine whose first end is the subject: one for each of its ends, and then one
    /// for each arrival of each block. A path that has no record adds to those that its last segment passes.
    Steps = 15,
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
            5 => Self::Skip,
            6 => Self::Foreign,
            7 => Self::PathInContext,
            8 => Self::Outside,
            9 => Self::PathCost,
            10 => Self::CallCost,
            11 => Self::Fact,
            12 => Self::Trace,
            13 => Self::Writer,
            14 => Self::Calls,
            15 => Self::Steps,
            _ => return None,
        };
        Some((kind, key >> Self::BITS))
    }

    /// Whether `key` is of this kind.
    pub const fn has(self, key: u32) -> bool {
        key & ((1 << Self::BITS) - 1) == self as u32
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
    b.wrapping_mul(SALT_MULTIPLIER) & SALT_MASK
}

/// See [`cache_salt`].
pub const SALT_MULTIPLIER: u32 = 0x85eb_ca6b;
/// See [`cache_salt`].
pub const SALT_MASK: u32 = u32::MAX >> 1;

/// Why a profile mentions a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The process had loaded that library.
    Library = 1,
    /// It started that program.
    Program = 2,
}

impl Role {
    /// The one that has this number.
    pub const fn of(subject: u32) -> Option<Self> {
        match subject {
            1 => Some(Self::Library),
            2 => Some(Self::Program),
            _ => None,
        }
    }
}
