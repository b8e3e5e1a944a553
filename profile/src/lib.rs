//! The profile model, its file formats, reports and exports.

pub mod map;
mod names;

pub use names::{demangle, name_matches, printable, routine_name};
