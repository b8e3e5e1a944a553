//! What the analyses know of an instruction, whatever the machine.

use std::ops::Deref;

use crate::{Addr, RegSet, forms};

/// One instruction. A branch and its delay slot are one instruction here, with the effects of both, so that graphs
/// have no slots; a branch into the slot decodes it again by itself.
///
/// It dereferences to its [`Form`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Where it is.
    pub address: Addr,
    /// Where control goes.
    pub flow: Flow,
    pub(crate) form: &'static Form,
}

/// What an instruction is, wherever it stands and whatever numbers it holds. The millions of instructions of a large
/// program have a few thousand forms, of which each is stored once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Form {
    /// Its bytes, up to where control goes on if it does not branch.
    pub size: u8,
    /// Whether a delay slot is part of it.
    pub slot: DelaySlot,
    /// Anything out of the ordinary.
    pub traits: Traits,
    /// Registers whose old value it uses. Those that a callee uses are not among them.
    pub reads: RegSet,
    /// Registers that it may change.
    pub writes: RegSet,
    /// Registers whose old value it always replaces whole.
    pub kills: RegSet,
}

impl Deref for Instruction {
    type Target = Form;

    fn deref(&self) -> &Form {
        self.form
    }
}

impl Instruction {
    /// The instruction of this `form` at `address`.
    pub fn new(address: Addr, flow: Flow, form: Form) -> Self {
        Self { address, flow, form: forms::shared(form) }
    }

    /// This instruction with another form.
    #[must_use]
    pub fn with(self, form: Form) -> Self {
        Self::new(self.address, self.flow, form)
    }

    /// The address after it.
    pub fn end(&self) -> Addr {
        self.address + u64::from(self.size)
    }

    /// The registers that it always writes, whole or in part.
    pub fn sets(&self) -> RegSet {
        if self.traits.contains(Traits::WRITES_PART) { self.writes } else { self.kills }
    }

    /// Whether it is a trap that compilers do not emit. Such is a table that follows a call which never returns.
    pub fn may_be_data(&self) -> bool {
        self.flow == Flow::Trap && self.traits.contains(Traits::UNUSUAL)
    }
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// Either there or to the next instruction.
    Branch(Addr),
    /// There.
    Jump(Addr),
    /// To an address in a register or in memory.
    IndirectJump,
    /// To that routine, and normally back.
    Call(Addr),
    /// To a routine whose address is in a register or in memory, and normally back.
    IndirectCall,
    /// Into the kernel, and normally back.
    SystemCall,
    /// Back to the caller.
    Return,
    /// To a signal handler, if there is one.
    Trap,
}

impl Flow {
    /// Whether a routine runs before the next instruction does.
    pub fn is_routine_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::IndirectCall)
    }

    /// Whether other code runs before the next instruction does.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::IndirectCall | Self::SystemCall)
    }
}

/// When the instruction after a branch runs as part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DelaySlot {
    /// There is no delay slot, or it never runs.
    #[default]
    None,
    /// Whichever way the branch goes.
    Always,
    /// Only if the branch is taken.
    IfTaken,
}

bitflags::bitflags! {
    /// Properties that few instructions have.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Traits: u32 {
        /// Reads memory.
        const LOADS = 1;
        /// Writes memory.
        const STORES = 1 << 1;
        /// Does nothing, so that a copy of the code can do without it.
        const NOP = 1 << 2;
        /// Linkers and assemblers fill gaps with it.
        const PADDING = 1 << 3;
        /// Marks a legal target of indirect branches, and has to stay at that target.
        const LANDING = 1 << 4;
        /// Compilers do not emit it, which suggests that these bytes are data.
        const UNUSUAL = 1 << 5;
        /// Would not do the same at another address.
        const IMMOVABLE = 1 << 6;
        /// Uses the spare segment, or sets the thread pointer.
        const CLAIMS_SEGMENT = 1 << 7;
        /// Addresses memory below the stack pointer, or copies the stack pointer so that others could.
        const BELOW_STACK = 1 << 8;
        /// Loads the stack pointer with something other than an offset from it or from the frame pointer.
        const SWITCHES_STACK = 1 << 9;
        /// Reads the return address, if the routine has no frame at this point.
        const READS_RETURN_ADDRESS = 1 << 10;
        /// Changes the return address or takes it off the stack, if the routine has no frame at this point.
        const CHANGES_RETURN_ADDRESS = 1 << 11;
        /// Turns to a fresh register window. It reads in the old window and kills in the new one.
        const OPENS_WINDOW = 1 << 12;
        /// Uses the wide form of the vector registers, which probes near it should then use too.
        const WIDE_VECTORS = 1 << 13;
        /// Starts an atomic update that any other access to memory may spoil, every time it is tried.
        const RESERVES = 1 << 14;
        /// Ends such an update.
        const NEEDS_RESERVATION = 1 << 15;
        /// Turns back to the previous register window. It reads in the old window and kills in the new one.
        const CLOSES_WINDOW = 1 << 16;
        /// Renames registers: only [`Decode::live_before`](crate::Decode) knows its effect.
        const RENAMES = Self::OPENS_WINDOW.bits() | Self::CLOSES_WINDOW.bits();
        /// Puts its own address in a register, or adds it to one.
        const READS_COUNTER = 1 << 17;
        /// Control goes on after it, and a copy of it has the same bytes.
        const VERBATIM = 1 << 18;
        /// Does some work, and is a legal target of indirect calls too. What replaces it has to be one as well.
        const IMPLIES_LANDING = 1 << 19;
        /// Always sets the low part of the register that it writes, and keeps the rest.
        const WRITES_PART = 1 << 24;
        /// Raises a signal, whose handler may read any register and go on after it.
        const TRAPS = 1 << 25;
    }
}

/// An address that an instruction names, other than as a branch target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mention {
    /// The address.
    pub address: Addr,
    /// What is done with it.
    pub kind: MentionKind,
}

/// What an instruction does with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MentionKind {
    /// Computes it. It may only be a number that looks like an address.
    Taken,
    /// Reads or writes this many bytes there, or indexes a table that starts there.
    Accessed(u8),
}
