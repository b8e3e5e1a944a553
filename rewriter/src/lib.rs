//! Analysis, editing and writing of ELF executables, and the profilers.
//!
//! Data flows one way: [`elf`] and [`unwind`] read the file, [`analysis`] finds its routines, a tool such as the
//! [`profiler`] attaches snippets through [`edit`], `splice` makes new code of each routine, and `link` writes it out.
//! [`verify`] can then hold the result against the input.

pub mod analysis;
pub mod edit;
pub mod elf;
mod error;
mod link;
pub mod profiler;
mod ranges;
mod splice;
pub mod unwind;
pub mod verify;

pub use edit::{Executable, Routine};
pub use eelrs_arch::Addr;
pub use error::{Error, Result};
