//! Code as a verifier reads it: what makes a copy the same as its original, and what the instructions of probes do.

use smallvec::{SmallVec, smallvec};

use crate::{DelaySlot, Effect, Expression, Flow, Form, Instruction, Reg, RegSet, Sum, Traits};

/// An instruction, or a part of one that could also stand alone.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// Its own effects. With [`DelaySlot::IfTaken`], the next operation runs only if this one branches.
    pub instruction: Instruction,
    /// The same for operations that do the same, wherever they are, but for where and in which sense they branch.
    pub identity: Identity,
    /// It branches when an operation of the same identity without this mark does not.
    pub is_inverted: bool,
    /// It works out an address from the program counter, for which a copy has to get the same in some other way.
    pub reads_counter: bool,
}

/// For the machines with 32-bit instructions.
impl Operation {
    pub(crate) fn of_word(instruction: Instruction, word: u32) -> Self {
        let identity = Identity { encoding: u128::from(word).to_le_bytes(), attachment: 0 };
        Self { instruction, identity, is_inverted: false, reads_counter: false }
    }

    pub(crate) fn word(&self) -> u32 {
        u128::from_le_bytes(self.identity.encoding) as u32
    }

    /// A conditional branch, given without its target.
    pub(crate) fn of_branch(instruction: Instruction, word: u32, opposite: u32) -> Self {
        Self { is_inverted: word > opposite, ..Self::of_word(instruction, word.min(opposite)) }
    }

    /// An operation that adds `address` to the register that it reads, or else puts it in the one that it writes.
    pub(crate) fn reading_counter(instruction: Instruction, address: u64) -> Self {
        let identity = Identity { attachment: address, ..Identity::default() };
        Self { instruction, identity, is_inverted: false, reads_counter: true }
    }

    pub(crate) fn counter_step(&self) -> Option<Step> {
        let base = self.instruction.reads.first();
        let register = base.or(self.instruction.kills.first()).filter(|_| self.reads_counter)?;
        Some(Step::Set(register, Expression::Sum(Sum { base, ..Sum::constant(self.identity.attachment as i64) })))
    }

    /// This operation and its delay slot, in the order of [`Explain::operations`].
    pub(crate) fn with_slot(mut self, slot: Option<Self>) -> SmallVec<[Self; 2]> {
        let head = &mut self.instruction;
        if slot.is_none() || head.slot == DelaySlot::Always {
            *head = head.with(Form { slot: DelaySlot::None, ..**head });
        }
        let Some(mut slot) = slot else { return smallvec![self] };
        if head.slot == DelaySlot::IfTaken || head.flow == Flow::Next {
            return smallvec![self, slot];
        }
        let renames = slot.instruction.traits.intersects(Traits::RENAMES);
        if head.reads.overlaps(if renames { RegSet::ALL } else { slot.instruction.writes }) {
            // The branch has to have read its registers by then, which it has if this stays its slot.
            slot.instruction =
                slot.instruction.with(Form { reads: slot.instruction.reads | head.reads, ..*slot.instruction });
            *head = head.with(Form { reads: RegSet::NONE, ..**head });
            self.identity.attachment = slot.word().into();
        }
        smallvec![slot, self]
    }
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
    /// The first register gets the second, shifted left by this many bits.
    Shift(Reg, Reg, u8),
    /// Memory is written.
    Store {
        /// Where, if that is a plain sum of registers.
        at: Option<Sum>,
        /// How many bytes.
        size: u16,
        /// The register that is stored whole, if it is that.
        value: Option<Reg>,
    },
    /// The word at the first address gets that at the second.
    Copy(Sum, Sum),
    /// The register keeps a copy of these flags, besides those that it had.
    Pack(Reg, RegSet),
    /// These flags get the values that the register keeps for them.
    Unpack(Reg, RegSet),
    /// The same, where it takes two registers to keep them.
    UnpackPair([Reg; 2], RegSet),
    /// The word at this address keeps a copy of these flags.
    StoreFlags(Sum, RegSet),
    /// These flags get the values that the word at this address keeps for them.
    LoadFlags(Sum, RegSet),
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
    /// The parts of `instruction`, in the order in which they take effect. A delay slot that always runs comes before
    /// its branch here. If `code` goes on, an idiom of the back end's own that starts with `instruction` may be one part.
    fn operations(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Operation; 2]>;

    /// What `operation` does to memory, and to those registers for which that is simple.
    fn steps(&self, operation: &Operation, code: &[u8]) -> SmallVec<[Step; 2]>;

    /// The conventions around probes.
    fn probe_rules(&self) -> ProbeRules;
}
