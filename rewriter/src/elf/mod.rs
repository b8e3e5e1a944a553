//! Reading ELF files of either class and byte order ([`Image`]), and appending to them ([`Extension`]).

mod consistency;
mod dynamic;
mod exports;
mod extension;
#[cfg(test)]
pub(crate) mod fixtures;
mod format;
mod headers;
mod image;
mod inferred;
mod marks;
mod mini_debug_info;
mod module;
mod notes;
mod output;
mod payload;
mod placement;
mod program_table;
mod relocations;
mod relocations_of_objects;
mod room;
mod section_table;
mod shift;
mod symbols;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use exports::Exports;
pub use extension::{Additions, Extension, NewSection, NewSymbol, Role, Unloaded};
pub(crate) use format::Format;
pub use image::{Code, Image, Kind, Segment};
pub(crate) use marks::Mark;
pub(crate) use module::Places;
pub use module::{Function, Module};
pub use output::Output;
pub use symbols::{Import, Symbol, SymbolKind};

use crate::Error;

fn damaged(fault: &str) -> Error {
    Error::BadInput(format!("damaged ELF file: {fault}; copy or link it again"))
}

fn cut_short(part: &str) -> Error {
    Error::BadInput(format!("the file is cut short: it ends before the end of {part}; copy it again"))
}

/// The `size` bytes at `offset`, if all are there.
fn slice(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)
}
