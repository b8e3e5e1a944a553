//! The runtime that eelrs links into every profiled program.
#![no_std]

#[cfg(test)]
extern crate std;

pub mod format;
pub mod interface;
