//! A module for each subcommand, and what they share.

pub mod export;
pub mod inspect;
pub mod output;
pub mod report;
pub mod rewrite;
pub mod run;
