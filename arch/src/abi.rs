//! A target's conventions, as data.

use crate::{Reg, RegSet};

/// All that machine-neutral code may know of a target. Each part is a property that some decision rests on; none may
/// stand in for the name of a machine.
#[derive(Debug)]
pub struct Abi {
    /// The target's name, which is also that of its runtime image.
    pub name: &'static str,
    /// Bytes in a pointer.
    pub word: u8,
    /// Instructions start at multiples of this.
    pub instruction_alignment: u8,
    /// Bytes in a delay slot, on machines that have them.
    pub delay_slot: Option<u8>,
    /// What the registers are good for.
    pub registers: Registers,
    /// How C calls.
    pub convention: Convention,
    /// What the thread pointer leads to.
    pub threads: Threads,
    /// How code names an address.
    pub addresses: AddressForm,
    /// On machines that have them.
    pub windows: Option<Windows>,
    /// The bytes that [`Emit::grow_frame`](crate::Emit::grow_frame) adds, on machines that can.
    pub frame_growth: Option<u8>,
    /// What makes code cheaper, but never wrong.
    pub tuning: Tuning,
}

/// The registers with a fixed role, and those that edits may borrow.
#[derive(Debug)]
pub struct Registers {
    /// The stack pointer.
    pub stack_pointer: Reg,
    /// Gets the return address from a call, and may hold anything once the routine has saved that.
    pub link_register: Option<Reg>,
    /// What arithmetic changes besides its result, and snippets can save.
    pub flags: RegSet,
    /// Registers that snippets may borrow while they are dead.
    pub scratch: RegSet,
    /// Slower registers, for variables that find no room in [`Self::scratch`].
    pub spare: RegSet,
    /// The last resort for a variable, on machines that have a red zone.
    pub stack_home: Option<StackHome>,
    /// The stack pointer's number in unwind tables.
    pub dwarf_stack_pointer: u16,
    /// The register that has this number in unwind tables.
    pub from_dwarf: fn(u16) -> Option<Reg>,
    /// How perf numbers those that unwinding needs, if its samples of this machine can be unwound.
    pub sampled: Option<SampledRegisters>,
}

/// Registers by their numbers in the samples of perf.
#[derive(Clone, Copy, Debug)]
pub struct SampledRegisters {
    /// The program counter.
    pub program_counter: u8,
    /// The stack pointer and whatever else frames are found by, each with its number in unwind tables.
    pub others: &'static [(u8, u16)],
}

/// The calling convention of C.
#[derive(Debug)]
pub struct Convention {
    /// Hold a call's first integer arguments. Further ones lie above the [homes](Self::argument_homes).
    pub integer_arguments: &'static [Reg],
    /// Holds its integer result.
    pub integer_result: Reg,
    /// Hold the rest of wider results, as far as they are tracked.
    pub wide_results: RegSet,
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
    /// Every caller leaves this many bytes just above the stack pointer to its callee, which may keep its arguments there.
    pub argument_homes: u8,
    /// Holds a routine's own address when it is called.
    pub entry_register: Option<Reg>,
    /// Leads to the global offset table, from which code loads the addresses of what it calls.
    pub global_pointer: Option<Reg>,
    /// Holds the number of a system call.
    pub system_call_number: Reg,
    /// What the system call with this number does to the flow of control.
    pub system_call: fn(u64) -> SystemCall,
    /// Nothing in how code is reached tells a routine from a label. On SPARC, C has no unwind entries as on x86-64, and
    /// no [entry register](Self::entry_register) as on MIPS.
    pub has_unmarked_routines: bool,
    /// Compilers move runs of instructions into routines of their own, which then set any register for their caller.
    pub has_outlined_code: bool,
}

/// Where each thread has room for words of the runtime's. Distances are from the thread pointer.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    /// Eight words in a row that glibc keeps in its control block, and never uses.
    pub room_in_glibc: Option<i32>,
    /// One such word.
    pub word_in_glibc: i32,
    /// Whether musl leaves the same word alone.
    pub is_word_in_musl: bool,
    /// The low half of a pointer that every control block has, and that another follows.
    pub pointer: i32,
    /// If there is a spare segment, bytes of code that suggest a system call which sets it.
    pub segment_claims: Option<&'static [&'static [u8]]>,
}

impl Threads {
    /// Whether the `size` bytes at `offset` lie in eight words that start at `room`.
    pub(crate) fn is_within(room: Option<i32>, word: u8, offset: i64, size: u16) -> bool {
        room.is_some_and(|room| (0..=8 * i64::from(word) - i64::from(size)).contains(&(offset - i64::from(room))))
    }
}

/// How code names an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressForm {
    /// One instruction holds it: `lea table(%rip), %rax`.
    Whole,
    /// Several build it, and none mentions it: `lui $2, %hi(table); addiu $2, %lo(table)`.
    InSteps,
}

/// Register windows: a call renames registers, and gives the callee some of its own.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// Registers of which each window has its own, and that carry neither arguments nor results.
    pub locals: RegSet,
    /// What the arguments and results are called once the callee has turned its window.
    pub arguments: RegSet,
}

/// What is cheap on a machine.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Whether snippets can [add to memory](crate::snippet::Op::FetchAdd), or replace a word there, without the runtime.
    pub adds_to_memory: bool,
    /// How far either way from an address in a register one instruction reaches, where that is not everywhere.
    pub anchor_reach: u16,
    /// Where it reaches twice as far but only forward, the multiples that an anchor is cheapest to point to.
    pub anchor_page: Option<u16>,
    /// Keeping and counting a path's number takes many instructions, so that more paths are worth code of their own.
    pub has_costly_numbers: bool,
    /// Calls load their target or may not reach it, so that new code gains by [linking](crate::Emit::link) them anew.
    pub relinks_calls: bool,
    /// A call takes so little that snippets can share [helpers](crate::snippet::Helper).
    pub has_helpers: bool,
    /// Addresses leave 16 bits of a word free, and taking those out is quicker than a load. The runtime has to agree.
    pub packs_slots: bool,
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
    /// Bytes in a delay slot, or zero.
    pub fn slot_size(&self) -> u8 {
        self.delay_slot.unwrap_or(0)
    }

    /// The bytes of the return address on top of the stack at a routine's entry, or zero if it is in a register.
    pub fn pushed_by_call(&self) -> i64 {
        if self.registers.link_register.is_none() { self.word.into() } else { 0 }
    }

    /// Whether addresses are built [in steps](AddressForm::InSteps).
    pub fn builds_addresses(&self) -> bool {
        self.addresses == AddressForm::InSteps
    }

    /// [`Windows::arguments`], or none.
    pub fn window_arguments(&self) -> RegSet {
        self.windows.map_or(RegSet::NONE, |windows| windows.arguments)
    }
}

impl Convention {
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
    /// Also returns in a new process.
    Fork,
    /// Opens a file. It is told from the others only on machines that eelrs itself runs on.
    Open,
    /// Returns from a signal handler. Unwinders know such code by its bytes.
    SignalReturn,
    /// Any other.
    Other,
}
