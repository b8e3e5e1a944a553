//! Write a binary tool once, for x86-64, AArch64, MIPS and SPARC Linux programs, without knowing their instructions or ELF.
//!
//! Open an [`Executable`] and walk its [`Routine`]s, [`Block`]s and [`Instruction`]s. Give a [`Tool`] the [`Snippet`]s to
//! run at those places, and write the new program. After it has run, [`Results`] has what the snippets counted.
//!
//! ```
//! use eelrs::{Executable, Results, Tool};
//!
//! # let directory = tempfile::tempdir()?;
//! # let (output, profiles) = (directory.path().join("true"), directory.path().join("profiles"));
//! let executable = Executable::open("/usr/bin/true")?;
//! let mut tool = Tool::new(&executable)?;
//! for routine in executable.routines() {
//!     let calls = tool.counter("calls", routine.address());
//!     tool.on_entry(routine, |s| s.count(calls))?;
//! }
//! tool.write(&output)?;
//!
//! std::process::Command::new(&output).env("EELRS_PROFILE", &profiles).status()?;
//! let calls = Results::read(&profiles)?.counters("calls")?;
//! assert!(calls.values().sum::<u64>() > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Addresses are those of the original file, as linked. An edit that cannot be made is an [`Error`] that names its
//! place, and then nothing is written.
//!
//! The feature `asm` adds `Snippet::assembly`. It links Keystone, which is under the GPL, version 2.

mod error;
mod program;
mod results;
mod sources;
mod tool;

pub use error::{Error, Result};
pub use program::{Access, Block, Edge, Executable, Instruction, Kind, LeftAlone, Loop, Register, Routine};
pub use results::{Contents, Results};
pub use sources::{SourceFrame, Sources, demangle};
pub use tool::{Callee, Condition, Counter, Data, Function, Input, Snippet, Tool, Value};
