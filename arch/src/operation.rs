//! Code as a verifier reads it: what makes a copy the same as its original, and what the instructions of probes do.

use smallvec::SmallVec;

use crate::{Effect, Expression, Instruction, Reg, RegSet, Sum};

/// An instruction, or a part of one that could also stand alone.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// Its own effects. With [`Slot::IfTaken`](crate::Slot), the next operation runs only if this one branches.
    pub instruction: Instruction,
    /// The same for operations that do the same, wherever they are, but for where and in which sense they branch.
    pub identity: Identity,
    /// It branches when an operation of the same identity without this mark does not.
    pub is_inverted: bool,
}

/// What an operation does, in a form that can only be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Its encoding, without anything that depends on its address.
    pub encoding: [u8; 16],
    /// The address that it names, or the delay slot that it cannot be parted from.
    pub attachment: u64,
}

/// Something that an operation does. All its steps read the registers as they were before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The register gets the value.
    Set(Reg, Expression),
    /// Memory is written.
    Store {
        /// Where, if that is a plain sum of registers.
        at: Option<Sum>,
        /// How many bytes.
        size: u16,
        /// The register that is stored whole, if it is that.
        value: Option<Reg>,
    },
    /// The register keeps a copy of these flags, besides those that it had.
    Pack(Reg, RegSet),
    /// These flags get the values that the register keeps for them.
    Unpack(Reg, RegSet),
}

impl Step {
    /// The step that `effect` is, if it is one.
    pub(crate) fn of(effect: Effect) -> Option<Self> {
        if let Effect::Assign(register, value) = effect { Some(Self::Set(register, value)) } else { None }
    }
}

/// The conventions that probes have to keep, and those that the runtime keeps for them.
#[derive(Clone, Debug)]
pub struct ProbeRules {
    /// How far above the stack pointer the program's frame starts.
    pub stack_bias: i64,
    /// How many bytes below its frame a routine may keep values in.
    pub red_zone: i64,
    /// What the call of a service has done when it returns.
    pub service: Vec<Step>,
    /// The registers that it may have changed.
    pub service_writes: RegSet,
}

/// Reading code in order to compare it. Every `code` starts at the instruction in question.
pub trait Explain {
    /// The parts of `instruction`, in the order in which they take effect. A delay slot that could as well come before
    /// its branch does so here.
    fn operations(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Operation; 2]>;

    /// What `operation` does to memory, and to those registers for which that is simple.
    fn steps(&self, operation: &Operation, code: &[u8]) -> SmallVec<[Step; 2]>;

    /// The conventions around probes.
    fn probe_rules(&self) -> ProbeRules;
}
