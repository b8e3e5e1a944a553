//! The AArch64 back end.
//!
//! # A primer
//!
//! Every instruction is one little-endian word. There are 31 general registers, `x0-x30`, whose low halves are
//! `w0-w30`; writing a half clears the rest. The number 31 means the stack pointer in some fields and zero in the
//! others. Only instructions that ask for it set the flags, and `cbz` and `tbz` branch without them.
//!
//! Code finds its data in two steps: `adrp` gives the address of a 4 KiB page within 4 GiB, and an `add` or a load
//! supplies the low twelve bits. `adr` and *literal* loads reach 1 MiB. `b` and `bl` reach 128 MiB, `b.cond` and `cbz`
//! 1 MiB, and `tbz` 32 KiB. A jump table holds bytes or halves, which count instructions from a label:
//!
//! ```text
//!     ldrb w1, [x1, w0, uxtw]
//!     adr  x2, 1f
//!     add  x1, x2, w1, sxtb #2
//!     br   x1
//! 1:
//! ```
//!
//! `bl` leaves the return address in `x30`. Arguments go in `x0-x7`, and the address of a large result in `x8`. A
//! routine keeps `x19-x29` for its caller, and linkers may put code that overwrites `x16` and `x17` into any call. The
//! stack pointer stays a multiple of 16, and nothing below it is safe. `tpidr_el0` points to the thread's control block.
//!
//! No instruction of the first processors adds to memory. `ldxr` reserves a word, and `stxr` writes it unless something
//! has come between, be it another thread, a signal or any other access.
//!
//! Two extensions guard the flow of control, and do nothing on processors without them. With *branch target
//! identification*, an indirect call has to land on `bti c`, and an indirect jump on `bti j`, or on either if it goes
//! through `x16` or `x17`. With *pointer authentication*, `paciasp` signs the return address and `autiasp` checks it.
//! The former also counts as `bti c`.

mod abi;
mod decode;
mod effects;
mod emit;
mod encode;
mod erratum;
mod explain;
mod lower;
mod memory;
mod reference;
#[cfg(test)]
mod tests;
mod uses;
mod vectors;
mod word;

use crate::{Abi, Explain, Isa, Machine};

/// The back end.
#[derive(Debug)]
pub(crate) struct AArch64 {
    abi: &'static Abi,
}

impl AArch64 {
    /// The back end for `machine`, or the name of its ABI if that is not handled.
    pub(crate) fn new(machine: Machine) -> Result<Self, &'static str> {
        match (machine.word, machine.big_endian) {
            (_, true) => Err("big-endian AArch64"),
            (8, _) => Ok(Self { abi: if machine.is_loader { &abi::OF_LOADER } else { &abi::STANDARD } }),
            _ => Err("AArch64 with 32-bit pointers"),
        }
    }
}

impl Isa for AArch64 {
    fn abi(&self) -> &'static Abi {
        self.abi
    }

    fn explainer(&self) -> Option<&(dyn Explain + Sync)> {
        Some(self)
    }
}
