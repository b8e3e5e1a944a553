//! The profile file format, version 3: what one process writes for one rewritten file.
//!
//! A profile is a [`Header`], two paths, and from [`Header::body`] on a body in one of three [`Form`]s. Fixed-width
//! numbers are in the byte order of the process. Version 2 has no [`Control`] and fewer kinds of record. Version 1
//! is the same, but that its header ends before [`Header::birth`].
//!
//! # The live form
//!
//! The running process counts straight into this file, so it is what a crash, a kill or an `exec` leaves behind. The
//! body is a sequence of [`UNIT`]-byte units, each of which starts with a [`Record`](crate::interface::Record). A
//! record's `b` is stored last and a unit whose `b` is zero is skipped, so the file is valid at every instant.
//!
//! [`Kind`](crate::interface::Kind) says what each record holds, and what follows it, padded to whole units.
//!
//! The first unit is the [`Control`]. Counters never go back to zero, since a thread may be in the middle of adding to
//! one. A dump instead leaves a *baseline*: pairs of 64-bit numbers, of a counter's offset in the file and what is to be
//! subtracted from it, by rising offset. They follow a `Skip` record, whose count says how many pairs there are.
//!
//! # The pointer form
//!
//! This has no body. It stands for the live profile `counts` in the directory `.eelrs-PID-NONCE` beside it, with both
//! numbers from its header, in decimal, and of the nonce the low 32 bits.
//!
//! # The compact form
//!
//! This replaces the live form when the process exits. The body is unsigned LEB128 numbers. Each item starts with a
//! record's `b`, and a zero in that place ends the body.
//!
//! | kind | then |
//! |---|---|
//! | `Path` | `a`, count |
//! | `Context`, `Foreign`, `PathInContext`, `Outside`, `Fact` | `a`, `value`, count |
//! | `Array`, `Static`, `Steps` | for each counter that is not zero: 1 + the counters skipped before it, count; then 0 |
//! | `PathCost`, `CallCost` | `a`, `value`, the number of sums, each sum in zigzag form |
//! | `Skip`, which is a mention | `a`, the bytes |
//! | `Trace` | the first position, `value`, the number of words, each word |
//!
//! # In both forms
//!
//! Items come in no particular order and the same key may come more than once: counts are to be summed. Node numbers
//! are unique within one file, and mean nothing outside it. Every ancestor of a context is present, with a count of
//! zero if it was entered only before a fork, or as `Foreign` if it is in another rewritten file. A context may have
//! more than one node.

mod checksum;
mod entries;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use checksum::Checksum;
pub use entries::{Entries, Entry, Sums};
pub use read::{Error, Profile};
pub use write::{Encoder, Sink};

/// The first bytes of every profile.
pub const MAGIC: [u8; 8] = *b"EELPROF\0";
/// The version that is written, and the newest that is read.
pub const VERSION: u8 = 3;
/// Size of a unit of the live form, whatever the word size.
pub const UNIT: usize = 32;

/// How the body is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Fixed-size units that the process updates in place.
    Live = 0,
    /// Only what was counted, written at exit.
    Compact = 1,
    /// The counts are in another file, out of the program's way.
    Pointer = 2,
}

/// What the name of a [`Form::Pointer`]'s directory starts with, and the name of the live profile in that.
pub const HIDDEN: [&str; 2] = [".eelrs-", "counts"];

/// The first unit of a live profile. Each field has 32 bits.
#[derive(Clone, Copy, Debug)]
pub enum Control {
    /// The offset of the baseline's record, in units, or zero.
    Baseline,
    /// The size, in units, up to which the file can grow without being opened.
    Room,
    /// How many [guests](crate::interface::Kind::Writer) it has had. All ones once it takes no more.
    Guests,
}

impl Control {
    /// Where the field is in the body.
    pub const fn offset(self) -> usize {
        4 * self as usize
    }
}

/// The start of a profile, field for field.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// [`VERSION`].
    pub version: u8,
    /// 1 for big-endian numbers, 0 for little-endian ones.
    pub big_endian: u8,
    /// Bytes in a word: 4 or 8.
    pub word_size: u8,
    /// A [`Form`].
    pub form: u8,
    /// [`Self::CONTEXTS_FOLDED`] and its kin. Readers ignore bits that they do not know.
    pub flags: u32,
    /// Where the body ends. A shorter file was cut short; a live one may be longer.
    pub size: u64,
    /// The [identity](crate::interface::Config::identity) of the rewritten file.
    pub identity: [u8; 16],
    /// Tells this profile from any other. By it the process knows its own file, and readers know the copies of a run.
    pub nonce: u64,
    /// The process that counted.
    pub pid: u32,
    /// Lengths of the two absolute paths that follow the header, without terminators; zero where one is unknown.
    ///
    /// The first is `/proc/self/exe`, which names the loader after `ld.so program`. The second is `AT_EXECFN`, which
    /// names the script after a `#!` line. The identity tells which one is the program. For a library the first is the
    /// loader's name for it, and the second is `/proc/self/exe` if there is the flag [`Self::OF_LIBRARY`].
    pub path_lengths: [u16; 2],
    /// Tells the process from others with its id: a hash of when and in which namespace it started. Zero if unknown.
    pub birth: u32,
    /// In the compact form, the CRC-32 of all bytes after this field and then of all before it. Otherwise zero.
    pub checksum: u32,
}

impl Header {
    /// Bytes in a header of this version.
    pub const SIZE: usize = size_of::<Self>();
    /// The context tree was full, and later contexts went to [`FOLDED_NODE`](crate::interface::FOLDED_NODE).
    pub const CONTEXTS_FOLDED: u32 = 1;
    /// The process ran out of memory or disk space, and some counts are not in this file.
    pub const COUNTS_MISSING: u32 = 2;
    /// The file had to grow when the process could no longer open it, and some counts are not in it.
    pub const OUT_OF_REACH: u32 = 4;
    /// Some paths had no record, and were counted as [`Steps`](crate::interface::Kind::Steps).
    pub const PATHS_FOLDED: u32 = 8;
    /// Threads that had one thread pointer counted in the same place, and may have undone each other's counts.
    pub const THREADS_MIXED: u32 = 16;
    /// The second path is that of the program which had loaded the file.
    pub const OF_LIBRARY: u32 = 32;

    /// A header for this machine, in which all that describes the process is zero.
    pub const fn new(form: Form) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION,
            big_endian: cfg!(target_endian = "big") as u8,
            word_size: size_of::<usize>() as u8,
            form: form as u8,
            flags: 0,
            size: 0,
            identity: [0; 16],
            nonce: 0,
            pid: 0,
            path_lengths: [0; 2],
            birth: 0,
            checksum: 0,
        }
    }

    /// The nonce of a profile that the process `pid` began at this time, which is `seconds << 30 | nanoseconds`.
    pub const fn nonce_of(began: u64, pid: u32) -> u64 {
        began ^ (pid as u64).rotate_right(24)
    }

    /// The inverse of [`Self::nonce_of`].
    pub const fn time_of(nonce: u64, pid: u32) -> u64 {
        Self::nonce_of(nonce, pid)
    }

    /// Bytes in a header of `version`, after which the paths start.
    const fn size_in(version: u8) -> usize {
        if version == 1 { core::mem::offset_of!(Self, birth) } else { Self::SIZE }
    }

    /// Offset of the body: just after the paths, rounded up to a unit in the live form.
    pub const fn body(&self) -> usize {
        let end = Self::size_in(self.version) + self.path_lengths[0] as usize + self.path_lengths[1] as usize;
        if self.form == Form::Live as u8 { end.next_multiple_of(UNIT) } else { end }
    }

    /// The header as a file holds it, in the byte order that it names.
    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        // SAFETY: the fields are integers, with no padding between them.
        unsafe { core::mem::transmute(self.swap_if_foreign()) }
    }

    fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        // SAFETY: the fields are integers, for which any bytes will do.
        unsafe { core::mem::transmute::<[u8; Self::SIZE], Self>(bytes) }.swap_if_foreign()
    }

    fn swap_if_foreign(self) -> Self {
        if (self.big_endian != 0) == cfg!(target_endian = "big") {
            return self;
        }
        Self {
            flags: self.flags.swap_bytes(),
            size: self.size.swap_bytes(),
            nonce: self.nonce.swap_bytes(),
            pid: self.pid.swap_bytes(),
            path_lengths: self.path_lengths.map(u16::swap_bytes),
            birth: self.birth.swap_bytes(),
            checksum: self.checksum.swap_bytes(),
            ..self
        }
    }
}

const _: () = assert!(Header::SIZE == 64);
