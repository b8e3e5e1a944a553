//! The x86-64 back end.
//!
//! # A primer
//!
//! Instructions are 1 to 15 bytes long and may start anywhere, so the same bytes can decode in more than one way.
//! Code finds its data relative to the *end* of the instruction (`[rip+x]`), within 2 GiB; such an operand takes no
//! index, so position-independent code indexes an array through a register that `lea` has filled. Branches have an
//! 8-bit and a 32-bit form, except `loop` and `jrcxz`, which have only the first.
//!
//! Most arithmetic sets the six status flags, and `lea`, `mov` and vector instructions do not. Writing a 32-bit
//! register clears the upper half; writing a narrower one keeps the rest. One instruction can add to memory: no signal
//! can split that, but another thread can, unless it has the slow `lock` prefix.
//!
//! `call` pushes the return address. The 128 bytes below the stack pointer, the *red zone*, are safe from signal
//! handlers, and routines that call nothing keep values there. Arguments go in `rdi rsi rdx rcx r8 r9` and `xmm0-7`,
//! with the number of vector arguments in `al` and a nested function's context in `r10`. Results come in `rax rdx` and
//! `xmm0-1`, and a routine keeps `rbx rbp r12-r15` for its caller.
//!
//! An operand with an `fs` or `gs` prefix has that segment's base added. `fs` leads to the thread's control block,
//! whose first word points to itself. Linux leaves `gs` to programs, and eelrs uses it to find a thread's counters.

mod abi;
mod common;
mod decode;
mod effects;
mod emit;
mod encode;
mod explain;
mod form;
mod lower;
mod reference;

use crate::{Abi, Explain, Isa, Machine};

/// The back end.
#[derive(Debug, Default)]
pub(crate) struct X86_64 {
    /// The file is loaded at its link-time addresses, so that addresses can be immediates.
    fixed: bool,
    /// Moreover, all that is added will lie in the first 2 GiB, so that its addresses can be displacements.
    is_low: bool,
}

impl X86_64 {
    pub(crate) fn new(machine: Machine) -> Self {
        // That leaves 1 GiB for counters, and half as much for code.
        Self { fixed: machine.fixed, is_low: machine.fixed && machine.end <= 1 << 29 }
    }
}

impl Isa for X86_64 {
    fn abi(&self) -> &'static Abi {
        &abi::SYSTEM_V
    }

    fn explainer(&self) -> Option<&(dyn Explain + Sync)> {
        Some(self)
    }
}
