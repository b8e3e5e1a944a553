//! What an instruction does to control flow, told from objdump's text. Only this part of the oracle knows a target.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// Goes on to the next instruction too.
    Branch,
    Jump,
    IndirectJump,
    Call,
    SystemCall,
    Return,
}

impl Flow {
    pub fn ends_block(self) -> bool {
        self != Self::Next
    }
}

/// When the instruction after a branch runs as a part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    None,
    Always,
    IfTaken,
}

pub fn flow(family: &str, text: &str) -> (Flow, Slot) {
    match family {
        "x86_64" => (x86_64(text), Slot::None),
        "aarch64" => (aarch64(text), Slot::None),
        "mips" => mips(text),
        "sparc" => sparc(text),
        _ => panic!("the oracle cannot read {family} assembly"),
    }
}

/// Whether QEMU logs the slot of a branch even when it skips it.
pub fn logs_skipped_slots(family: &str) -> bool {
    family == "mips"
}

/// Where the instruction gets the target of a later indirect call from, if it sets that.
pub fn callee_source<'a>(family: &str, text: &'a str) -> Option<&'a str> {
    text.split_once("\tt9,").filter(|_| family == "mips").map(|(_, source)| source)
}

/// Whether the instruction, in the slot of a call, throws the return address away.
pub fn drops_link(text: &str) -> bool {
    text.starts_with("restore") || text.trim_end().ends_with(", %o7")
}

/// Whether the word after a call's slot tells the size of a structure. The callee returns past it.
pub fn is_structure_size(text: &str) -> bool {
    let size = text.strip_prefix("illtrap").or(text.strip_prefix("unimp"));
    size.is_some_and(|size| size.trim().len() <= "0xfff".len())
}

/// Whether the routine of this name only reads the program counter, with a return and its slot.
pub fn is_thunk(name: &str) -> bool {
    name.starts_with("__sparc_get_pc_thunk")
}

fn sparc(text: &str) -> (Flow, Slot) {
    let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
    let (mut suffixes, operands) = (mnemonic.split(','), operands.trim());
    let (mnemonic, annuls) = (suffixes.next().unwrap(), suffixes.any(|suffix| suffix == "a"));
    let flow = match mnemonic {
        "ta" if ["0x10", "0x90", "0x6d"].contains(&operands) => return (Flow::SystemCall, Slot::None),
        "b" if annuls => return (Flow::Jump, Slot::None),
        "b" => Flow::Jump,
        "call" => Flow::Call,
        "ret" | "retl" | "return" | "rett" => Flow::Return,
        "jmp" if ["%o7 + 0xc", "%i7 + 0xc"].contains(&operands) => Flow::Return,
        "jmp" => Flow::IndirectJump,
        "btst" | "bset" | "bclr" | "btog" | "bmask" | "bshuffle" => return (Flow::Next, Slot::None),
        _ if mnemonic.starts_with('b') || mnemonic.starts_with("fb") => Flow::Branch,
        _ => return (Flow::Next, Slot::None),
    };
    (flow, if annuls { Slot::IfTaken } else { Slot::Always })
}

fn mips(text: &str) -> (Flow, Slot) {
    const LIKELY: [&str; 10] = ["beql", "beqzl", "bnel", "bnezl", "bgezl", "bgtzl", "blezl", "bltzl", "bc1fl", "bc1tl"];
    let (mnemonic, operands) = text.split_once('\t').unwrap_or((text, ""));
    let flow = match mnemonic {
        "syscall" => return (Flow::SystemCall, Slot::None),
        "jal" | "jalr" | "bal" => Flow::Call,
        "jr" if operands == "ra" => Flow::Return,
        "jr" => Flow::IndirectJump,
        "j" | "b" => Flow::Jump,
        "nal" => Flow::Next,
        _ if mnemonic.starts_with('b') && mnemonic != "break" => Flow::Branch,
        _ => return (Flow::Next, Slot::None),
    };
    (flow, if LIKELY.contains(&mnemonic) { Slot::IfTaken } else { Slot::Always })
}

fn aarch64(text: &str) -> Flow {
    let mut words = text.split_whitespace();
    match words.next().unwrap_or_default() {
        "bl" | "blr" => Flow::Call,
        "svc" => Flow::SystemCall,
        "ret" if words.next().is_some() => Flow::IndirectJump,
        "ret" | "retaa" | "retab" => Flow::Return,
        "br" => Flow::IndirectJump,
        "b" => Flow::Jump,
        "cbz" | "cbnz" | "tbz" | "tbnz" => Flow::Branch,
        mnemonic if mnemonic.starts_with("b.") => Flow::Branch,
        _ => Flow::Next,
    }
}

fn x86_64(text: &str) -> Flow {
    const PREFIXES: [&str; 9] = ["addr32", "bnd", "cs", "data16", "ds", "notrack", "rep", "repz", "rex.W"];
    let mut words = text.split_whitespace().skip_while(|word| PREFIXES.contains(word));
    match words.next().unwrap_or_default() {
        "call" | "callq" => Flow::Call,
        "syscall" => Flow::SystemCall,
        "ret" | "retq" => Flow::Return,
        "jmp" | "jmpq" if words.next().is_some_and(|operand| operand.starts_with('*')) => Flow::IndirectJump,
        "jmp" | "jmpq" => Flow::Jump,
        mnemonic if mnemonic.starts_with('j') || mnemonic.starts_with("loop") => Flow::Branch,
        _ => Flow::Next,
    }
}
