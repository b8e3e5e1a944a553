//! The profile model, its file formats, reports and exports.

pub mod map;
