//! What all views are written with: [`text`] for people, and [`json`] for programs.

pub mod json;
pub(crate) mod markdown;
pub mod text;
