//! The runtime that eelrs links into every profiled program.
#![no_std]

pub mod format;
pub mod interface;
