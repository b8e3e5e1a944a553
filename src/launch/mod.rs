//! Running a program: where its copy goes, how it finds its libraries, and how it ends. Nothing here prints.

pub mod cache;
pub mod emulator;
pub mod follow;
mod host;
pub mod loader;
pub mod process;
pub mod sampler;
pub mod workspace;
