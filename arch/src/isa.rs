//! What a back end provides, and the choice of one.

use crate::assembler::{Assembler, Placement, Reference, Stream, Target};
use crate::snippet::Route;
use crate::{
    Abi, Access, Addr, Effect, Instruction, Mention, NewAddr, Reach, Reg, RegSet, Snippet, Traits, aarch64, mips,
    sparc, x86_64,
};

/// What the ELF header says about the code.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// `e_machine`
    pub number: u16,
    /// `e_flags`
    pub flags: u32,
    /// Bytes in a pointer.
    pub word: u8,
    /// The byte order.
    pub big_endian: bool,
    /// The file is always loaded at its link-time addresses.
    pub fixed: bool,
    /// The link-time address at which its last segment ends.
    pub end: u64,
    /// The file is a dynamic loader, some of whose routines are called by conventions of their own.
    pub is_loader: bool,
}

/// The back end for `machine`, or the name of a machine that has none.
pub fn select(machine: Machine) -> Result<Box<dyn Isa>, String> {
    let name = match (machine.number, machine.word, machine.big_endian) {
        (62, 8, false) => return Ok(Box::new(x86_64::X86_64::new(machine))),
        (62, ..) => "the x32 ABI",
        (2 | 18 | 43, ..) => match sparc::Sparc::new(machine) {
            Ok(sparc) => return Ok(Box::new(sparc)),
            Err(variant) => variant,
        },
        (3, ..) => "32-bit x86",
        (8, ..) => match mips::Mips::new(machine) {
            Ok(mips) => return Ok(Box::new(mips)),
            Err(variant) => variant,
        },
        (20 | 21, ..) => "PowerPC",
        (22, ..) => "S/390",
        (40, ..) => "32-bit Arm",
        (183, ..) => match aarch64::AArch64::new(machine) {
            Ok(aarch64) => return Ok(Box::new(aarch64)),
            Err(variant) => variant,
        },
        (243, ..) => "RISC-V",
        (258, ..) => "LoongArch",
        (number, ..) => return Err(format!("machine number {number}")),
    };
    Err(name.to_owned())
}

/// An instruction set and its conventions.
pub trait Isa: Decode + Emit + Send + Sync {
    /// The conventions.
    fn abi(&self) -> &'static Abi;

    /// Shows the back end a stretch of the program's code. It sees them all before it decodes anything.
    fn survey(&mut self, _code: &[u8], _address: Addr) {}

    /// What the verifier reads its code with, if it can.
    fn explainer(&self) -> Option<&(dyn crate::Explain + Sync)>;
}

/// Reading code. Every `code` starts at the instruction in question, and may go on beyond it.
pub trait Decode {
    /// The instruction at `address`, if there is one. The addresses that it names are added to `mentions`.
    fn decode(&self, code: &[u8], address: Addr, mentions: &mut Vec<Mention>) -> Option<Instruction>;

    /// Decodes one instruction after the other from `address` on. `take` gets each with the addresses that it names, and
    /// says whether to go on. Bytes that are no instruction end the run too.
    fn decode_run(&self, code: &[u8], address: Addr, take: &mut dyn FnMut(Instruction, &mut Vec<Mention>) -> bool) {
        let (mut next, mut mentions) = (address, Vec::new());
        while let Some(rest) = code.get((next - address) as usize..)
            && let Some(instruction) = self.decode(rest, next, &mut mentions)
            && take(instruction, &mut mentions)
        {
            next = instruction.end();
            mentions.clear();
        }
    }

    /// The steps of `instruction` that can be explained, in order.
    fn effects(&self, instruction: &Instruction, code: &[u8]) -> smallvec::SmallVec<[Effect; 2]>;

    /// The memory that `instruction` reads and writes.
    fn accesses(&self, instruction: &Instruction, code: &[u8]) -> Vec<Access>;

    /// Its accesses, with all that it takes to find their addresses at run time.
    fn reaches(&self, instruction: &Instruction, code: &[u8]) -> Vec<Reach> {
        self.accesses(instruction, code).into_iter().map(Reach::from).collect()
    }

    /// Whether `instruction` uses registers that snippets cannot save, such as those of a floating-point unit.
    fn uses_unsaved_registers(&self, instruction: &Instruction, code: &[u8]) -> bool;

    /// What assemblers call `register`.
    fn register_name(&self, register: Reg) -> String;

    /// The registers that these operands in assembly language may name.
    fn named_in(&self, _operands: &str) -> RegSet {
        RegSet::ALL
    }

    /// Whether `instruction`, which uses the stack pointer, may put an address derived from it anywhere else.
    fn reveals_stack_pointer(&self, _instruction: &Instruction, _code: &[u8]) -> bool {
        true
    }

    /// `instruction` in assembly language.
    fn text(&self, instruction: &Instruction, code: &[u8]) -> String;

    /// The word through which the linkage stub at `address` jumps.
    fn linkage_slot(&self, code: &[u8], address: Addr) -> Option<Addr>;

    /// The register in which a callee finds its return address, if not on the stack, and what its return adds to that.
    fn return_link(&self) -> Option<(Reg, i64)> {
        None
    }

    /// The extension that `code`, which does not decode, belongs to.
    fn unknown_extension(&self, _code: &[u8]) -> Option<&'static str> {
        None
    }

    /// Whether `instruction` divides integers, and so faults for some operands.
    fn divides(&self, _instruction: &Instruction, _code: &[u8]) -> bool {
        false
    }

    /// The thunk that `instruction` calls to read the program counter. It consists of a return and its slot.
    fn thunk(&self, _instruction: &Instruction, _code: &[u8]) -> Option<Addr> {
        None
    }

    /// The registers that are live before `instruction`, leaving aside any routine that it calls. A back end with
    /// register windows overrides this for the instructions that have [`Traits::RENAMES`].
    fn live_before(&self, instruction: &Instruction, live_after: RegSet) -> RegSet {
        (live_after - instruction.kills) | instruction.reads
    }
}

/// What a snippet finds at the place where it is spliced in. By default, everything is live.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site<'a> {
    /// Registers and flags that it may overwrite.
    pub dead: RegSet,
    /// Registers that the unwinder reads, which must hold their value at every instruction.
    pub pinned: RegSet,
    /// The register of each variable that it mentions.
    pub variables: &'a [Option<Reg>],
    /// The variables whose value nothing reads after it, as a mask.
    pub spent_variables: u8,
    /// The routine may keep values below the stack pointer here.
    pub below_stack_in_use: bool,
    /// The traits of the instructions of its block, together.
    pub surroundings: Traits,
    /// The way to the thread's own area. Without one, threads share all counters.
    pub route: Option<&'a Route>,
    /// A register that holds the address of this offset into that area, or else into the state.
    pub anchor: Option<(Reg, u32)>,
    /// The jump, call or return that comes next, and its bytes.
    pub transfer: Option<(&'a Instruction, &'a [u8])>,
}

impl Site<'_> {
    /// Whether a count may take several instructions: neither a thread nor a signal handler adds in between.
    pub(crate) fn is_undisturbed(&self) -> bool {
        self.route.is_some_and(|route| route.is_undisturbed)
    }
}

/// The jumps that lead from the original's text to new code.
#[derive(Clone, Copy, Debug)]
pub struct Patching {
    /// A jump that reaches all new code.
    pub far: Reference,
    /// A shorter jump that only reaches nearby, and how far it reaches each way.
    pub near: Option<(Reference, u64)>,
    /// An instruction that traps.
    pub trap: &'static [u8],
}

/// A copy of a jump table whose entries lead to new code.
#[derive(Clone, Copy, Debug)]
pub struct TableClone {
    /// The original.
    pub table: Addr,
    /// The copy.
    pub clone: Target,
    /// The register that selects the entry, if the load adds that to the table's address itself.
    pub index: Option<Reg>,
    /// If the program does not check the index itself: a register and what it stays below within the copy.
    pub guard: Option<(Reg, u32)>,
    /// Where control goes in place of the load if the register is not below that.
    pub beyond: Target,
    /// Registers and flags that are dead before the load.
    pub dead: RegSet,
}

/// Writing code. Every `code` starts at the instruction in question.
pub trait Emit {
    /// An instruction that does what `instruction` does. It has no direct branch target. An indirect jump may be
    /// given without its delay slot.
    fn copy(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8]);

    /// The direct branch, jump or call `instruction`, with another target.
    fn retarget(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target);

    /// The call or jump `instruction`, direct or not, as a direct one to the routine at `target`. It may overwrite the
    /// `dead` registers to get there. Returns false, and adds nothing, if there is nothing to gain by that.
    fn link(
        &self,
        _out: &mut Assembler,
        _instruction: &Instruction,
        _code: &[u8],
        _target: Target,
        _dead: RegSet,
    ) -> bool {
        false
    }

    /// The conditional branch `instruction`, but going to `target` when it would not have branched. Returns false,
    /// and adds nothing, if it has no such opposite.
    fn invert(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) -> bool;

    /// A jump that changes no register.
    fn jump(&self, out: &mut Assembler, target: Target);

    /// A jump to the address in `register`, or without one a return from a routine that has no frame.
    fn leave(&self, out: &mut Assembler, register: Option<Reg>);

    /// Code that snippets need in order to call functions, to be put at [`Target::Added`] 0.
    fn call_shim(&self) -> &'static [u8] {
        &[]
    }

    /// The indirect jump `instruction`, but to the address in `register`.
    fn jump_through(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], register: Reg);

    /// What has to be where those jumps land, and jumps through a clone, if the original has a
    /// [mark](Traits::LANDING) there. Empty if [`Self::jump_through`] can do without.
    fn jump_mark(&self) -> &'static [u8] {
        &[]
    }

    /// What new code has to start with if it may be called through a pointer.
    fn call_mark(&self) -> &'static [u8] {
        &[]
    }

    /// Whether the clone of a table of bytes or halves can have signed entries of four bytes.
    fn widens_entries(&self) -> bool {
        false
    }

    /// `instruction`, which extends such a byte or half, made to extend the entry of the clone.
    fn extend_wide_entry(&self, _out: &mut Assembler, _instruction: &Instruction, _code: &[u8]) {
        unreachable!("entries keep their size");
    }

    /// `load`, made to read from the clone of a jump table. Returns false, and adds nothing, if it cannot be; the jump
    /// then has its target translated instead.
    fn load_from_clone(&self, _out: &mut Assembler, _load: &Instruction, _code: &[u8], _clone: &TableClone) -> bool {
        false
    }

    /// The code of `snippet`, or why it cannot run at `site`.
    fn snippet(&self, out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> Result<(), &'static str>;

    /// Overwrites with junk every register, flag and word of the stack that a snippet could use at `site`.
    fn poison(&self, out: &mut Assembler, site: &Site<'_>);

    /// Moves a variable from one home to another, among instructions with these traits.
    fn move_variable(&self, out: &mut Assembler, to: Reg, from: Reg, surroundings: Traits);

    /// At a routine's entry, pushes a free word and then a copy of the return address. It changes no flag.
    fn grow_frame(&self, _out: &mut Assembler) {
        unreachable!("the ABI allows no growth");
    }

    /// Takes those off again, once the routine has given up its own frame.
    fn shrink_frame(&self, _out: &mut Assembler) {
        unreachable!("the ABI allows no growth");
    }

    /// The bytes to which the tops of loops are best aligned.
    fn loop_alignment(&self) -> u8 {
        1
    }

    /// Fills `out` with instructions that do nothing. Only a machine that aligns loops is ever given any room.
    fn pad(&self, _out: &mut [u8]) {}

    /// Gives empty delay slots something to do, once the code of a routine is complete and before it is laid out.
    fn fill_slots(&self, _code: &mut Stream) {}

    /// Fills the hole `out`, of `reference.size` bytes. Returns false if this form does not reach.
    fn fill(&self, reference: &Reference, placement: Placement, out: &mut [u8]) -> bool;

    /// Whether what fills `reference` depends only on how far away its target is.
    fn is_relative(&self, _reference: &Reference) -> bool {
        false
    }

    /// Changes `reference` to the next form that reaches further. Returns false if there is none.
    fn widen(&self, reference: &mut Reference) -> bool;

    /// Whether some processor would run `code` wrongly at `address`. Its holes may still be zeros.
    fn is_ill_placed(&self, _code: &[u8], _address: NewAddr) -> bool {
        false
    }

    /// The jumps that lead from the original's text to `target`.
    fn patching(&self, target: Target) -> Patching;

    /// An instruction that traps.
    fn trap(&self) -> &'static [u8] {
        self.patching(Target::Original(Addr(0))).trap
    }

    /// A jump to `target` that can take the place of an instruction with [`Traits::IMPLIES_LANDING`].
    fn marked_patch(&self, target: Target) -> Reference {
        self.patching(target).far
    }

    /// The shortest jump that reaches all new code, where it may overwrite the `dead` registers. If there is an
    /// `origin`, the [entry register](crate::Convention::entry_register) holds that address.
    fn far_patch(&self, target: Target, _dead: RegSet, _origin: Option<Addr>) -> Reference {
        self.patching(target).far
    }
}
