//! A module for each subcommand, and what they share.

pub mod browse;
pub mod diff;
pub mod export;
pub mod inspect;
pub mod merge;
pub mod output;
pub mod report;
pub mod rewrite;
pub mod run;
