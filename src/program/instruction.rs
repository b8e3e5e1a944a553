//! Instructions, with their registers and their accesses to memory.

use std::fmt;

use eelrs_arch::{DelaySlot, Flow, Reach, Reg};

use super::{Block, Executable, Routine, handle};

/// One instruction. A branch and its delay slot are one, with the effects of both.
///
/// ```
/// let executable = eelrs::Executable::open("/usr/bin/true")?;
/// let mut instructions = executable.routines().flat_map(|routine| routine.instructions());
/// let call = instructions.find(|instruction| instruction.import() == Some("__libc_start_main")).unwrap();
/// for register in call.live_registers() {
///     println!("{register} comes from {:?}", call.backward_slice(register));
/// }
/// # Ok::<(), eelrs::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Instruction<'e> {
    pub(crate) block: Block<'e>,
    pub(crate) index: usize,
}

/// Where control goes after an [`Instruction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// To the next instruction.
    Plain,
    /// To a target, or to the next instruction.
    Branch,
    /// To a target.
    Jump,
    /// To an address in a register or in memory.
    IndirectJump,
    /// To a routine, and normally back.
    Call,
    /// Likewise, by an address in a register or in memory.
    IndirectCall,
    /// Into the kernel, and normally back.
    SystemCall,
    /// Back to the caller.
    Return,
    /// To a signal handler, if there is one.
    Trap,
}

/// A register or a flag. It is displayed as assemblers write it.
#[derive(Clone, Copy)]
pub struct Register<'e> {
    pub(crate) executable: &'e Executable,
    pub(crate) number: Reg,
}

/// A read or a write of memory, or both, by one instruction. Implicit ones count, such as a call's on the stack.
#[derive(Clone, Copy, Debug)]
pub struct Access<'e> {
    pub(crate) instruction: Instruction<'e>,
    pub(crate) reach: Reach,
}

handle!(Instruction, |instruction| (instruction.block, instruction.index));
handle!(Register, |register| (std::ptr::from_ref(register.executable), register.number));

impl<'e> Instruction<'e> {
    /// The block that it is in.
    pub fn block(self) -> Block<'e> {
        self.block
    }

    /// Where it is.
    pub fn address(self) -> u64 {
        self.inner().address.0
    }

    /// Its bytes, up to where control goes on if it does not branch.
    pub fn size(self) -> usize {
        self.inner().size.into()
    }

    /// Where control goes after it.
    pub fn kind(self) -> Kind {
        match self.inner().flow {
            Flow::Next => Kind::Plain,
            Flow::Branch(_) => Kind::Branch,
            Flow::Jump(_) => Kind::Jump,
            Flow::IndirectJump => Kind::IndirectJump,
            Flow::Call(_) => Kind::Call,
            Flow::IndirectCall => Kind::IndirectCall,
            Flow::SystemCall => Kind::SystemCall,
            Flow::Return => Kind::Return,
            Flow::Trap => Kind::Trap,
        }
    }

    /// It in assembly language.
    pub fn text(self) -> String {
        self.routine().inner.text(self.inner())
    }

    /// The first word of each machine instruction that runs whenever it does: itself, its delay slot, and a thunk
    /// that it calls only to read the program counter.
    pub fn mnemonics(self) -> Vec<String> {
        let (routine, own) = (self.routine().inner, *self.inner());
        let with_slot = |it| [Some(it), routine.slot_of(&it).filter(|_| it.slot == DelaySlot::Always)];
        let parts = [own].into_iter().chain(routine.thunk_of(&own)).flat_map(with_slot).flatten();
        parts.map(|part| mnemonic(routine, &part)).collect()
    }

    /// The routine that it calls, if that is known and can be edited.
    pub fn callee(self) -> Option<Routine<'e>> {
        let (executable, callee) = (self.routine().executable, self.routine().inner.callee(self.block.id));
        executable.editable(executable.analysis().called(callee.filter(|_| self.is_last())?)?)
    }

    /// The symbol of the routine of a library that it calls or jumps to.
    pub fn import(self) -> Option<&'e str> {
        Some(self.routine().inner.import(self.block.id).filter(|_| self.is_last())?.0)
    }

    /// The registers whose values it uses. Those of a callee are not among them.
    pub fn reads(self) -> Vec<Register<'e>> {
        self.routine().executable.registers(self.inner().reads.iter())
    }

    /// The registers that it may change, likewise.
    pub fn writes(self) -> Vec<Register<'e>> {
        self.routine().executable.registers(self.inner().writes.iter())
    }

    /// The registers whose values before it may still be read, by this routine or any other.
    pub fn live_registers(self) -> Vec<Register<'e>> {
        let (executable, live) = (self.routine().executable, self.routine().inner.live_within(self.block.id));
        let abi = executable.abi();
        let named = abi.registers.scratch
            | abi.registers.spare
            | abi.registers.flags
            | abi.convention.preserved
            | abi.convention.arguments
            | abi.registers.stack_pointer;
        executable.registers((live[self.index] & named).iter())
    }

    /// The memory that it reads and writes.
    pub fn accesses(self) -> Vec<Access<'e>> {
        self.routine()
            .inner
            .reaches(self.inner())
            .into_iter()
            .map(|reach| Access { instruction: self, reach })
            .collect()
    }

    /// Whether a snippet may come before it. None may within an atomic update that any access to memory can spoil, as
    /// between `ll` and `sc`.
    pub fn accepts_snippets(self) -> bool {
        !self.routine().reserved().before.contains(&(self.block.id, self.index))
    }

    pub(crate) fn is_last(self) -> bool {
        self == self.block.last()
    }

    /// The routine that it is in.
    pub fn routine(self) -> Routine<'e> {
        self.block.routine
    }

    pub(crate) fn inner(self) -> &'e eelrs_arch::Instruction {
        &self.block.graph().instructions(self.block.id)[self.index]
    }
}

impl<'e> Access<'e> {
    /// The instruction that makes it.
    pub fn instruction(self) -> Instruction<'e> {
        self.instruction
    }

    /// Whether it reads.
    pub fn loads(self) -> bool {
        self.reach.access.loads
    }

    /// Whether it writes.
    pub fn stores(self) -> bool {
        self.reach.access.stores
    }

    /// Its bytes, or those of one repetition if the instruction repeats. Zero if that depends on the processor.
    pub fn size(self) -> usize {
        self.reach.access.size.into()
    }

    /// Whether [`Tool::on_access`](crate::Tool::on_access) takes it. That needs one address, which a gather lacks.
    pub fn accepts_snippets(self) -> bool {
        self.reach.access.at.is_some() && self.instruction.accepts_snippets()
    }
}

pub(super) fn mnemonic(routine: eelrs_rewriter::Routine<'_>, instruction: &eelrs_arch::Instruction) -> String {
    routine.text(instruction).split([' ', '\t', ';']).next().unwrap_or_default().to_owned()
}

/// Its address and its routine.
impl fmt::Display for Instruction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} in {}", self.address(), self.routine())
    }
}

impl fmt::Display for Register<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.executable.analysis().isa().register_name(self.number))
    }
}
