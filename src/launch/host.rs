//! What a tracer and a sampler have to know of the machine that eelrs runs on.

/// The registers are numbered as `PTRACE_GETREGSET` orders them.
pub struct Host {
    /// In the header of an ELF file.
    pub machine: object::elf::Machine,
    pub system_call: &'static [u8],
    /// It takes the place of the start of any instruction.
    pub trap: &'static [u8],
    /// How far the program counter is beyond a trap when the tracer hears of it.
    pub past_trap: u64,
    pub registers: usize,
    pub program_counter: usize,
    pub stack_pointer: usize,
    pub call_number: usize,
    pub arguments: [usize; 6],
    pub result: usize,
    /// Holds the number of an interrupted system call, which the kernel would start again.
    pub interrupted_call: Option<usize>,
    /// The bytes below the stack pointer that may be in use.
    pub red_zone: u64,
    /// A bit for each register that unwinding a sample needs, as perf numbers them.
    pub sampled_registers: u64,
}

const X86_64: Host = Host {
    machine: object::elf::EM_X86_64,
    system_call: &[0x0f, 0x05],
    trap: &[0xcc],
    past_trap: 1,
    registers: 27,
    program_counter: 16,
    stack_pointer: 19,
    call_number: 10,
    arguments: [14, 13, 12, 7, 9, 8],
    result: 10,
    interrupted_call: Some(15),
    red_zone: 128,
    sampled_registers: 0b111 << 6,
};

pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");
pub const HOST: Host = X86_64;
