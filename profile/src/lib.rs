//! The profile model, its file formats, reports and exports.
//!
//! [`load`] joins profile files with the [`map`] in their binary and sums them into a [`model::Profile`], which
//! [`report`] shows to people and [`export`] writes for other tools.

pub mod browse;
mod coverage;
pub mod diff;
mod error;
pub mod export;
#[cfg(test)]
mod fixtures;
pub mod icache;
pub mod load;
pub mod merged;
pub mod model;
mod names;
mod original;
pub mod output;
pub mod pixie;
pub mod report;
pub mod runs;
mod source_filter;
pub mod tool;

pub use eelrs_map as map;
use eelrs_map::demangle;
pub use eelrs_map::{printable, routine_name};
pub use error::{Error, Result};
pub use names::name_matches;
pub use original::{SourceMap, Symbols};
