//! A module for each subcommand, and what they share.

pub mod browse;
pub mod cache;
pub mod diff;
pub mod documents;
pub mod export;
pub mod inspect;
pub mod link;
pub mod merge;
mod names;
pub mod output;
pub mod report;
pub mod rewrite;
pub mod run;
pub mod window;
