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

pub fn flow(family: &str, text: &str) -> Flow {
    match family {
        "x86_64" => x86_64(text),
        _ => panic!("the oracle cannot read {family} assembly"),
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
