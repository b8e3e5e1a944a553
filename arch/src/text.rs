//! From assembly language to machine code, by Keystone. It is silently wrong at times, so its output is checked.

use keystone_engine::{Arch, Keystone, Mode, OptionType, OptionValue};

use crate::{Addr, Flow, Isa, Reg, RegSet, Traits};

/// Straight-line code that touches no register but its placeholders and the flags.
#[derive(Debug, Default)]
pub struct Assembled {
    /// The machine code.
    pub code: Vec<u8>,
    /// It changes the flags.
    pub changes_flags: bool,
}

/// Assembles statements that end at a newline or a semicolon, in which `{n}` stands for `registers[n]`.
pub fn assemble(isa: &dyn Isa, text: &str, registers: &[Reg]) -> Result<Assembled, String> {
    let (arch, mode, prelude) = match isa.abi().name {
        "x86_64" => (Arch::X86, Mode::MODE_64, ""),
        "aarch64" => (Arch::ARM64, Mode::LITTLE_ENDIAN, ""),
        // Otherwise Keystone fills delay slots, and borrows `$at`.
        "mips" => (Arch::MIPS, Mode::MIPS32 | Mode::BIG_ENDIAN, ".set noreorder; .set noat; "),
        "mipsel" => (Arch::MIPS, Mode::MIPS32, ".set noreorder; .set noat; "),
        "mips64el" => (Arch::MIPS, Mode::MIPS64, ".set noreorder; .set noat; "),
        "sparc64" => (Arch::SPARC, Mode::SPARC64 | Mode::BIG_ENDIAN, ""),
        _ => (Arch::SPARC, Mode::SPARC32 | Mode::BIG_ENDIAN, ""),
    };
    let keystone = Keystone::new(arch, mode).map_err(|error| format!("Keystone does not start: {error}"))?;
    if arch == Arch::X86 {
        keystone.option(OptionType::SYNTAX, OptionValue::SYNTAX_ATT).map_err(|error| error.to_string())?;
    }
    let mut assembled = Assembled::default();
    for statement in text.split(['\n', ';']).map(str::trim).filter(|statement| !statement.is_empty()) {
        let fault = |cause: &str| format!("`{statement}` {cause}");
        let (mut filled, mut named) = (in_hexadecimal(statement, arch == Arch::MIPS), RegSet::NONE);
        for (index, &register) in registers.iter().enumerate() {
            let placeholder = format!("{{{index}}}");
            named |= if filled.contains(&placeholder) { register.into() } else { RegSet::NONE };
            filled = filled.replace(&placeholder, &isa.register_name(register));
        }
        if filled.contains(['{', '\0']) || filled.starts_with('.') {
            return Err(fault("is a directive, or has a placeholder for which there is no value"));
        }
        let output = keystone.asm(format!("{prelude}{filled}"), 0);
        let code = output.map_err(|error| fault(&format!("does not assemble: {error}")))?.bytes;
        assembled.changes_flags |= check(isa, &code, named).map_err(|cause| fault(&cause))?;
        assembled.code.extend(code);
    }
    Ok(assembled)
}

/// Keystone's radix depends on its options, so numbers are given one. On some targets `$` starts a register.
fn in_hexadecimal(statement: &str, dollar_is_register: bool) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_%.{".contains(c) || c == '$' && dollar_is_register;
    let convert = |piece: &str| {
        let (word, rest) = piece.split_at(piece.find(|c| !is_in_word(c)).unwrap_or(piece.len()));
        let number = u64::from_str_radix(word, if word.starts_with('0') { 8 } else { 10 });
        number.map_or_else(|_| piece.to_owned(), |number| format!("{number:#x}{rest}"))
    };
    statement.split_inclusive(|c| !is_in_word(c)).map(convert).collect()
}

/// Whether the `code` of one statement, which names these registers, changes the flags.
fn check(isa: &dyn Isa, mut code: &[u8], named: RegSet) -> Result<bool, String> {
    if code.is_empty() {
        return Err("is unknown to Keystone, which gives no code for it".into());
    }
    let flags = isa.abi().registers.flags;
    let (mut used, mut written) = (RegSet::NONE, RegSet::NONE);
    let mut mentions = Vec::new();
    while !code.is_empty() {
        // Far from zero, so that an address that is relative to the code stands out.
        let instruction = isa.decode(code, Addr(1 << 30), &mut mentions);
        let instruction = instruction.ok_or("branches, or assembles to bytes that are no instruction")?;
        let is_placed = instruction.traits.intersects(Traits::READS_COUNTER | Traits::IMMOVABLE | Traits::RENAMES)
            || mentions.iter().any(|mention| mention.address.0.abs_diff(1 << 30) < 1 << 20);
        if instruction.flow != Flow::Next || is_placed {
            return Err("branches or depends on its place; use `when` and `address_of`".into());
        }
        if isa.uses_unsaved_registers(&instruction, code) {
            return Err("uses registers that snippets cannot save".into());
        }
        (used, written) = (used | instruction.reads | instruction.writes, written | instruction.writes);
        code = &code[usize::from(instruction.size).min(code.len())..];
    }
    match ((used - named - flags).first(), (named - used).is_empty()) {
        (Some(other), _) => Err(format!("uses {}; use placeholders, and `register`", isa.register_name(other))),
        (None, false) => Err("assembles to something that does not use its placeholders".into()),
        (None, true) => Ok(written.overlaps(flags)),
    }
}
