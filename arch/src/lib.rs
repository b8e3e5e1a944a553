//! Machine-neutral instructions, registers and control-flow graphs, and the back ends behind them.
//!
//! This is the only crate that knows an instruction set. A back end implements [`Isa`]: it decodes bytes into
//! [`Instruction`]s and [`Effect`]s for the analyses, and turns instructions and [`Snippet`]s back into code.

mod aarch64;
mod abi;
mod address;
pub mod assembler;
mod effect;
mod fixed_width;
mod forms;
pub mod graph;
mod instruction;
mod isa;
mod lower;
mod mips;
mod operation;
mod register;
pub mod snippet;
mod sparc;
#[cfg(feature = "asm")]
pub mod text;
mod x86_64;

pub use abi::{
    Abi, AddressForm, Convention, Registers, SampledRegisters, StackHome, SystemCall, Threads, Tuning, Windows,
};
pub use address::{Addr, FileOffset, NewAddr};
pub use effect::{Access, Effect, Expression, Reach, Relation, Sum};
pub use instruction::{DelaySlot, Flow, Form, Instruction, Mention, MentionKind, Traits};
pub use isa::{Decode, Emit, Isa, Machine, Patching, Site, TableClone, select};
pub use operation::{Explain, Identity, Operation, ProbeRules, Step};
pub use register::{Members, Reg, RegSet};
pub use snippet::Snippet;
