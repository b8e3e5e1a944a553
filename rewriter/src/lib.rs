//! Analysis, editing and writing of ELF executables, and the profilers.
//!
//! [`elf`] and [`unwind`] read the file, and [`analysis`] finds its routines. A [`selection`] settles which of them move.
//! For each of those, one task of the [`driver`] has the [`profiler`] or a user's tool attach snippets as [`edit`]s, and
//! has [`splice`] make an object of new code. [`link`] places the objects and writes the file with its debug
//! information. [`verify`] can hold that against the input.

pub mod analysis;
mod debug;
pub mod driver;
pub mod edit;
pub mod elf;
mod error;
pub mod link;
mod probes;
pub mod profiler;
mod ranges;
pub mod selection;
pub mod splice;
pub mod unwind;
pub mod verify;

pub use analysis::{Executable, Routine};
pub use eelrs_arch::Addr;
pub use error::{Error, Result};
