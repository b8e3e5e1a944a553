//! Unwind tables for moved code.
//!
//! [`Frames`] reads the input's `.eh_frame`. [`Frames::evaluate`] turns the call frame instructions of one frame into
//! a row of rules per address, and reads its table of call sites (the LSDA). [`FrameTable::moved`] takes the rows and
//! call sites in the order of the new layout and encodes their differences. [`Frames::write`] joins the old and the
//! new frames into one `.eh_frame` with its index.
//!
//! Where unwinders disagree about an instruction, this follows libgcc.

mod agreement;
mod encoding;
mod expression;
mod frames;
mod instruction;
mod lsda;
mod moved;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod write;

pub use frames::{Frame, Frames};
pub use moved::{MovedFrame, Stretch};
pub use table::{CallSiteIndex, FrameTable, RowIndex};
pub use write::{RuntimeFrames, Tables};

use crate::Error;

fn damaged(fault: &str) -> Error {
    Error::BadInput(format!("damaged unwind tables: {fault}; copy or link the file again"))
}

fn unsupported(feature: &str) -> Error {
    Error::Unsupported(format!("the unwind tables use {feature}"))
}
