//! The MIPS back end: the o32 and n64 conventions, up to release 5, in either byte order.
//!
//! # A primer
//!
//! Every instruction is one 32-bit word with at most a 16-bit constant, so an address takes two: `lui` for the high
//! half, and an addition, load or store for the signed low half. There are no flags. Branches compare registers and
//! reach 128 KiB each way; `j` and `jal` name an absolute place in the same 256 MiB. Products go to `hi` and `lo`.
//!
//! The instruction after a branch, in its *delay slot*, runs before the branch takes effect but after the branch has
//! read its operands. A *likely* branch skips its slot when it is not taken. A call leaves the address after its slot
//! in `$ra`, and that is the only way to read the program counter: `nal` is a call that is never taken.
//!
//! Position-independent code therefore works from its own address, which callers pass in `$t9`. From that it computes
//! `$gp`, a pointer into the global offset table, and from the table it loads every other address. A copy of such code
//! still gets the original's address in `$t9`, and so needs no change. Jump tables hold distances from `$gp`.
//!
//! Nothing adds to memory in one step. `ll` loads a word, and `sc` stores it only if no thread or signal came in
//! between; it may also fail, every time, if other memory was accessed meanwhile. Under o32 the word has 32 bits.
//!
//! Arguments go in `$4-$7` (n64: `$4-$11`), results in `$2` and `$3`, and a routine keeps `$16-$23` and `$30`. Under
//! n64 it also keeps `$gp`, which o32 callers reload after each call. `$1`, or `$at`, is an ordinary temporary to some
//! compilers. The kernel may overwrite `$26` and `$27` at any time. Programs keep nothing below the stack pointer, but
//! Linux builds signal frames 32 bytes further down, and that gap serves a far jump that finds no free register.

mod abi;
mod decode;
mod effects;
mod emit;
mod encode;
mod explain;
mod lower;
mod reference;
mod slots;
#[cfg(test)]
mod tests;

use crate::{Abi, Explain, Isa, Machine};

/// The back end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mips {
    /// Registers and pointers have 64 bits.
    wide: bool,
    big_endian: bool,
    /// The file is loaded at its link-time addresses, so that addresses can be immediates.
    fixed: bool,
}

impl Mips {
    /// The back end for `machine`, or the name of the variant that has none.
    pub(crate) fn new(machine: Machine) -> Result<Self, &'static str> {
        const N32: u32 = 0x20;
        const MICRO_MIPS: u32 = 0x0200_0000;
        const MIPS_16: u32 = 0x0400_0000;
        let (flags, wide) = (machine.flags, machine.word == 8);
        let (release, convention) = (flags >> 28, flags >> 12 & 0xf);
        Err(match convention {
            _ if flags & MICRO_MIPS != 0 => "microMIPS",
            _ if flags & MIPS_16 != 0 => "MIPS16",
            _ if release > 8 => "MIPS release 6",
            _ if flags & N32 != 0 => "the n32 ABI of MIPS",
            2 => "the o64 ABI of MIPS",
            3 | 4 => "the embedded ABI (EABI) of MIPS",
            5.. => "an unknown ABI of MIPS",
            _ if wide && machine.big_endian => "the big-endian n64 ABI of MIPS",
            _ => return Ok(Self { wide, big_endian: machine.big_endian, fixed: machine.fixed }),
        })
    }
}

impl Isa for Mips {
    fn explainer(&self) -> Option<&(dyn Explain + Sync)> {
        Some(self)
    }

    fn abi(&self) -> &'static Abi {
        match (self.wide, self.big_endian) {
            (true, _) => &abi::N64,
            (false, true) => &abi::O32_BIG,
            (false, false) => &abi::O32_LITTLE,
        }
    }
}
