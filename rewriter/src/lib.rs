//! Analysis, editing and writing of ELF executables, and the profilers.

pub mod elf;
mod error;
pub mod unwind;

pub use error::{Error, Result};
