//! The SPARC back end: V9, and the 32-bit V8 and V8+.
//!
//! # A primer
//!
//! Every instruction is one big-endian word with a 13-bit immediate at most; `sethi` sets the upper 22 bits of a
//! 32-bit constant. No operand is relative to the program counter. Position-independent code reads it with `rd %pc`,
//! with `call .+8`, or by calling a *thunk* that adds its return address to a register.
//!
//! The word after a branch, its *delay slot*, runs before the branch takes effect. A conditional branch that *annuls*
//! (`,a`) runs its slot only if it is taken, and `ba,a` never does. Only instructions that end in `cc` set the
//! condition codes, of which V9 has one set for 32 bits (`%icc`) and one for 64 (`%xcc`).
//!
//! Code sees 32 registers: the globals `%g0-7`, of which `%g0` is zero and `%g7` the thread pointer, and a *window* of
//! outs, locals and ins. `call` leaves its own address in `%o7`, and arguments go in `%o0-5`. The callee's `save`
//! turns the window, so that the outs become its ins, `%sp` (`%o6`) becomes its `%fp` (`%i6`), and it has fresh locals
//! and outs. `restore` and `return` turn it back. A *leaf* routine works in its caller's window. At any moment the
//! kernel may spill the locals and ins to the 16 words at the top of the stack, and nothing below those is safe. On V9
//! the top of the stack is at `%sp` + 2047, the *stack bias*.
//!
//! In 32-bit code, a call that returns a structure has an `unimp` word after its slot, which the callee skips. V8+ is
//! 32-bit code with V9's instructions; only its globals and outs keep 64 bits. V8 has neither compare-and-swap nor a
//! way to read the condition codes.

mod abi;
mod codes;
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
mod uses;
mod word;

use std::collections::BTreeMap;

use self::abi::O7;
use self::encode::{ADD, RETL};
use self::word::Word;
use crate::{Abi, Addr, Explain, Isa, Machine, Reg};

/// `EF_SPARC_LEDATA`
const LITTLE_ENDIAN_DATA: u32 = 0x80_0000;

/// The version of the instruction set, which also settles the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    V8,
    V8Plus,
    V9,
}

/// The back end.
#[derive(Debug)]
pub(crate) struct Sparc {
    version: Version,
    /// The file is loaded at its link-time addresses, and `sethi` reaches them.
    absolute: bool,
    /// The file is so large, or linked so high, that the new code may go below it.
    may_extend_below: bool,
    /// Where thunks are, and the register to which each adds its return address.
    thunks: BTreeMap<Addr, Reg>,
}

impl Sparc {
    /// The back end for `machine`, or the name of its ABI if that is not handled.
    pub(crate) fn new(machine: Machine) -> Result<Self, &'static str> {
        let version = match (machine.number, machine.word) {
            _ if !machine.big_endian || machine.flags & LITTLE_ENDIAN_DATA != 0 => return Err("little-endian SPARC"),
            (2, 4) => Version::V8,
            (18, 4) => Version::V8Plus,
            (43, 8) => Version::V9,
            (43, _) => return Err("SPARC V9 with 32-bit pointers"),
            _ => return Err("SPARC V8 with 64-bit pointers"),
        };
        let may_extend_below = version == Version::V9 && machine.end > 1 << 29;
        Ok(Self { version, absolute: machine.fixed && !may_extend_below, may_extend_below, thunks: BTreeMap::new() })
    }

    fn is_wide(&self) -> bool {
        self.version == Version::V9
    }
}

impl Isa for Sparc {
    fn explainer(&self) -> Option<&(dyn Explain + Sync)> {
        Some(self)
    }

    fn abi(&self) -> &'static Abi {
        abi::of(self.version)
    }

    fn survey(&mut self, code: &[u8], address: Addr) {
        self.absolute &= (address + code.len() as u64).0 < 1 << 31;
        for (index, pair) in code.as_chunks().0.windows(2).enumerate() {
            let [first, add] = [pair[0], pair[1]].map(|bytes| Word(u32::from_be_bytes(bytes)));
            let sum = add.rd();
            let adds_o7 = || [(O7, sum), (sum, O7)].iter().any(|&(a, b)| add == encode::arithmetic(ADD, a, b, sum));
            if first == RETL && sum != O7 && self.abi().registers.scratch.contains(sum) && adds_o7() {
                self.thunks.insert(address + 4 * index as u64, sum);
            }
        }
    }
}
