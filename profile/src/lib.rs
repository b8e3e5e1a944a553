//! The profile model, its file formats, reports and exports.
//!
//! [`load`] joins profile files with the [`map`] in their binary and sums them into a [`model::Profile`], which
//! [`report`] shows to people and [`export`] writes for other tools.

mod error;
pub mod export;
#[cfg(test)]
mod fixtures;
pub mod load;
pub mod map;
pub mod model;
mod names;
pub mod report;
mod source;

pub use error::{Error, Result};
pub use names::{demangle, name_matches, printable, routine_name};
