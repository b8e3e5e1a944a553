//! MIPS instructions for random graphs, as assembly text. `hi` plays the part of the carry, and slots are seldom empty.

use super::emit::{Code, Encoder, FUEL, Frame, Label};

/// `$at` is among them. Switches take the last, and `$25` is the one temporary. `$14` is never named.
const REGISTERS: [u8; 24] = [2, 4, 16, 1, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 17, 18, 19, 20, 21, 22, 23, 30, 24];
const CALLEE_SAVED: [u8; 9] = [16, 17, 18, 19, 20, 21, 22, 23, 30];
/// After what callees may use and a temporary, the frame has eight bytes for each register by its number, and then these slots.
const SLOTS: [usize; 4] = [35, 36, 37, 38];
const FRAME_SIZE: usize = 8 * 40;
const CONDITIONS: [&str; 8] = ["bltz", "bgez", "blez", "bgtz", "bltzl", "bgezl", "blezl", "bgtzl"];

pub struct Mips {
    pub wide: bool,
}

impl Mips {
    /// Adds instructions. A `?` makes one work on whole registers.
    fn put(&self, code: &mut Code, lines: &str) {
        for line in lines.split("; ") {
            let line = if self.wide { line.replace("?lw", "ld").replace("?sw", "sd") } else { line.to_owned() };
            code.assemble(4, line.replace('?', if self.wide { "d" } else { "" }));
        }
    }

    fn frame(&self, code: &mut Code, operation: &str, registers: impl IntoIterator<Item = u8>) {
        for register in registers {
            self.put(code, &format!("?{operation} ${register}, {}($sp)", 24 + 8 * usize::from(register)));
        }
    }

    /// Puts the address of a local symbol in `$25`.
    fn address(&self, code: &mut Code, symbol: &str) {
        match self.wide {
            true => self.put(code, &format!("ld $25, %got_disp({symbol})($gp)")),
            false => self.put(code, &format!("lw $25, %got({symbol})($gp); addiu $25, $25, %lo({symbol})")),
        }
    }

    fn jump(&self, code: &mut Code, branch: &str, to: Label, slot: &str) {
        code.refer_to(to);
        self.put(code, &format!("{branch} .+DISTANCE; {slot}"));
    }

    fn saved_by_callee(&self, frame: Frame) -> impl Iterator<Item = u8> + use<> {
        let values = REGISTERS[..frame.values].iter().copied().filter(|register| CALLEE_SAVED.contains(register));
        values.chain(self.wide.then_some(28)).chain((!frame.uses_red_zone).then_some(31))
    }
}

impl Encoder for Mips {
    fn preamble(&self) -> Option<&'static str> {
        Some(".abicalls\n.option pic2\n.set noreorder\n.set nomacro\n.set noat")
    }

    fn registers(&self) -> (usize, usize) {
        (REGISTERS.len(), 1)
    }

    fn enter(&self, code: &mut Code, frame: Frame) {
        if self.wide {
            self.put(code, &format!("1: daddiu $sp, $sp, -{FRAME_SIZE}"));
            self.frame(code, "sw", self.saved_by_callee(frame));
            self.put(
                code,
                "lui $gp, %hi(%neg(%gp_rel(1b))); daddu $gp, $gp, $25; daddiu $gp, $gp, %lo(%neg(%gp_rel(1b)))",
            );
        } else {
            self.put(code, "lui $gp, %hi(_gp_disp); addiu $gp, $gp, %lo(_gp_disp); addu $gp, $gp, $25");
            self.put(code, &format!("addiu $sp, $sp, -{FRAME_SIZE}"));
            self.frame(code, "sw", self.saved_by_callee(frame).chain([28]));
        }
        self.put(code, "move $2, $4");
        for register in &REGISTERS[1..frame.values] {
            self.shuffle(code);
            self.put(code, &format!("move ${register}, $2"));
        }
        SLOTS.iter().for_each(|slot| self.put(code, &format!("?sw $2, {}($sp)", 8 * slot)));
        self.shuffle(code);
    }

    fn leave(&self, code: &mut Code, frame: Frame, tail_callee: Option<&str>) {
        self.add(code, 0, 0, true);
        (1..frame.values).for_each(|value| self.add(code, 0, value, false));
        SLOTS.iter().for_each(|slot| self.put(code, &format!("?lw $25, {}($sp); ?addu $2, $2, $25", 8 * slot)));
        if let Some(callee) = tail_callee {
            self.put(code, "move $4, $2");
            self.address(code, callee);
        }
        self.frame(code, "lw", self.saved_by_callee(frame));
        let jump = match tail_callee {
            None => "jr $31".to_owned(),
            Some(_) if frame.values.is_multiple_of(2) => "jr $25".to_owned(),
            Some(callee) => format!("b {callee}"),
        };
        self.put(code, &format!("{jump}; ?addiu $sp, $sp, {FRAME_SIZE}"));
    }

    fn shuffle(&self, code: &mut Code) {
        self.put(
            code,
            "lui $25, 0x4c95; ori $25, $25, 0x7f2d; ?multu $2, $25; mflo $2; ?rotr $2, $2, 13; ?addiu $2, $2, 0x4f",
        );
    }

    fn add(&self, code: &mut Code, to: usize, from: usize, with_carry: bool) {
        let (to, from) = (REGISTERS[to], REGISTERS[from]);
        let extra = if with_carry { "mfhi $25" } else { "addiu $25, $0, 1" };
        self.put(code, &format!("?addu ${to}, ${to}, ${from}; {extra}; ?addu ${to}, ${to}, $25"));
    }

    fn exchange(&self, code: &mut Code, register: usize, slot: usize) {
        let (register, slot) = (REGISTERS[register], 8 * SLOTS[slot % SLOTS.len()]);
        self.put(code, &format!("?lw $25, {slot}($sp); ?sw ${register}, {slot}($sp); move ${register}, $25"));
    }

    fn call(&self, code: &mut Code, callee: &str, through_pointer: bool, clobbered: usize) {
        // The argument overwrites `$4` even where the callee does not.
        let saved = REGISTERS[1..clobbered.max(2)].iter().copied().filter(|register| !CALLEE_SAVED.contains(register));
        self.frame(code, "sw", saved.clone());
        self.address(code, callee);
        self.put(code, &if through_pointer { "jalr $25".to_owned() } else { format!("bal {callee}") });
        self.put(code, "move $4, $2");
        self.frame(code, "lw", saved.chain((!self.wide).then_some(28)));
        self.shuffle(code);
    }

    fn burn_fuel(&self, code: &mut Code, when_empty: Label) {
        let operator = if self.wide { "got_disp" } else { "got" };
        self.put(code, &format!("?sw $24, 16($sp); ?lw $25, %{operator}({FUEL})($gp)"));
        self.put(code, "?lw $24, 0($25); ?addiu $24, $24, -1; ?sw $24, 0($25)");
        self.jump(code, "bltz $24,", when_empty, "?lw $24, 16($sp)");
    }

    fn branch(&self, code: &mut Code, condition: Option<usize>, to: Label) {
        let branch = condition.map_or("b".to_owned(), |index| format!("{} $2,", CONDITIONS[index % CONDITIONS.len()]));
        let slot = if condition.is_some_and(|index| index % 3 == 0) { "nop" } else { "?rotr $2, $2, 1" };
        self.jump(code, &branch, to, slot);
    }

    fn patch(&self, code: &mut Code, field: usize, target: usize) {
        let line = code.lines.get_mut(&field).unwrap();
        *line = line.replace("DISTANCE", &(target as i64 - field as i64).to_string());
    }

    fn switch(&self, code: &mut Code, table: &str, cases: usize, default: Label, position_independent: bool) {
        self.put(code, &format!("srl $24, $2, 29; andi $24, $24, 7; sltiu $25, $24, {cases}"));
        self.jump(code, "beqz $25,", default, if self.wide { "dsll $24, $24, 3" } else { "sll $24, $24, 2" });
        if position_independent || self.wide {
            self.address(code, table);
            self.put(code, "?addu $24, $24, $25; ?lw $24, 0($24)");
        } else {
            self.put(code, &format!("lui $25, %hi({table}); addu $24, $24, $25; lw $24, %lo({table})($24)"));
        }
        if position_independent {
            self.put(code, "?addu $24, $24, $gp");
        }
        self.put(code, "jr $24; ?addiu $2, $2, 1");
    }

    fn table_entry(&self, table: &mut Code, symbol: &str, offset: usize, relative: bool) {
        let (size, word) = if self.wide { (8, "dword") } else { (4, "word") };
        table.assemble(size, format!(".{}{word} .L{symbol}_{offset}", if relative { "gp" } else { "" }));
    }
}
