//! A target's conventions, as data.

use crate::{Reg, RegSet};

/// The C convention, and which registers edits may borrow.
#[derive(Debug)]
pub struct Abi {
    /// The target's name, which is also that of its runtime image.
    pub name: &'static str,
    /// Bytes in a pointer.
    pub word: u8,
    /// Instructions start at multiples of this.
    pub instruction_alignment: u8,
    /// Bytes in a delay slot.
    pub slot_size: u8,
    /// Whether a spare register can lead each thread to counters of its own.
    pub has_shard_register: bool,
    /// Whether snippets can [add to memory](crate::snippet::Op::FetchAdd) without the runtime.
    pub adds_to_memory: bool,
    /// Whether an address takes several instructions, none of which mentions it.
    pub builds_addresses: bool,
    /// How far either way from an address in a register one instruction reaches, where it is worth keeping one.
    pub anchor_reach: u16,
    /// Holds a routine's own address when it is called.
    pub entry_register: Option<Reg>,
    /// Leads to the global offset table, from which code loads the addresses of what it calls.
    pub global_pointer: Option<Reg>,
    /// Gets the return address from a call, and may hold anything once the routine has saved that.
    pub link_register: Option<Reg>,
    /// The stack pointer.
    pub stack_pointer: Reg,
    /// Every caller leaves this many bytes just above the stack pointer to its callee, which may keep its arguments there.
    pub argument_homes: u8,
    /// The stack pointer's number in unwind tables.
    pub dwarf_stack_pointer: u16,
    /// The register that has this number in unwind tables.
    pub from_dwarf: fn(u16) -> Option<Reg>,
    /// Holds a call's first integer argument.
    pub first_argument: Reg,
    /// Hold a call's first integer arguments. Further ones lie above the [homes](Self::argument_homes).
    pub integer_arguments: &'static [Reg],
    /// Holds its integer result.
    pub integer_result: Reg,
    /// Hold the rest of wider results, as far as they are tracked.
    pub wide_results: RegSet,
    /// What the arguments and results are called once the callee has turned its register window.
    pub window_arguments: RegSet,
    /// What a routine of C may read.
    pub arguments: RegSet,
    /// Arguments that only a few callers pass, and that they set just before the call.
    pub rare_arguments: RegSet,
    /// What a caller in C may read after the call, apart from [`Self::preserved`].
    pub results: RegSet,
    /// What a routine of C keeps for its caller.
    pub preserved: RegSet,
    /// What is neither an argument nor a result nor preserved. Only these can be dead where the other side of a call
    /// is unknown, and only in a routine that destroys them itself.
    pub temporaries: RegSet,
    /// The temporaries that every routine is taken to destroy, unless the file shows a use for them across calls.
    pub unclaimed: RegSet,
    /// What a linkage stub may overwrite on the way to an import.
    pub linkage_scratch: Reg,
    /// The general registers that a routine of the C library leaves without meaning: neither kept nor a result.
    pub clobbered: RegSet,
    /// What arithmetic changes besides its result, and snippets can save.
    pub flags: RegSet,
    /// Registers that snippets may borrow while they are dead.
    pub scratch: RegSet,
    /// Slower registers, for variables that find no room in [`Self::scratch`].
    pub spare: RegSet,
    /// The last resort for a variable, on machines that have a red zone.
    pub stack_home: Option<StackHome>,
    /// Registers of which each window has its own, and that carry neither arguments nor results.
    pub window_locals: RegSet,
    /// Holds the number of a system call.
    pub system_call_number: Reg,
    /// What the system call with this number does to the flow of control.
    pub system_call: fn(u64) -> SystemCall,
}

/// A word of the red zone, which a variable can have as if it were a register.
#[derive(Clone, Copy, Debug)]
pub struct StackHome {
    /// The number that stands for it. No instruction has such a register.
    pub register: Reg,
    /// The offsets from the stack pointer that it may have, best first. Snippets save registers above these.
    pub offsets: &'static [i32],
}

impl Abi {
    /// All that a routine of the C library leaves without meaning.
    pub fn destroyed_by_c(&self) -> RegSet {
        self.clobbered | self.temporaries
    }
}

/// The system calls that a rewriter has to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemCall {
    /// Ends the process.
    ExitProcess,
    /// Replaces the program, or fails and returns.
    Exec,
    /// Ends the thread.
    ExitThread,
    /// Also returns in a new process or thread.
    Clone,
    /// Returns from a signal handler. Unwinders know such code by its bytes.
    SignalReturn,
    /// Any other.
    Other,
}
