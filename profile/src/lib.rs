//! The profile model, its file formats, reports and exports.
//!
//! [`load`] joins profile files with the [`map`] in their binary and sums them into a [`model::Profile`], which
//! [`report`] shows to people and [`export`] writes for other tools.

mod attribution;
pub mod browse;
mod coverage;
pub mod diff;
mod error;
pub mod export;
mod file;
#[cfg(test)]
mod fixtures;
pub mod icache;
mod image;
pub mod load;
pub mod model;
mod names;
mod original;
pub mod render;
pub mod report;
pub mod sampling;
pub mod tool;

pub use eelrs_map as map;
use eelrs_map::demangle;
pub use eelrs_map::{printable, routine_name};
pub use error::{Error, MergedFault, PixieFault, Result, SampleFault};
pub use file::output;
pub use image::{SYSTEM_DEBUG_DIRECTORY, SourceMap, Symbols, has_line_tables, separate_debug_file};
pub use names::name_matches;
