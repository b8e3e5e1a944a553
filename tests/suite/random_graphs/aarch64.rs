//! AArch64 instructions for random graphs, as assembly text. Tables hold halves, as GCC's and Clang's do.

use super::emit::{Code, Encoder, FUEL, Frame, Label};

/// Switches take the last. `x16` is the one temporary, and `x17`, `x18` and `x29` are never named.
const REGISTERS: [u8; 26] =
    [0, 1, 19, 9, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 14, 20, 21, 22, 23, 24, 25, 26, 27, 28, 15];
/// The frame has eight bytes for each register by its number, and then these slots.
const SLOTS: [usize; 4] = [32, 33, 34, 35];
const FRAME_SIZE: usize = 8 * 36;
const CONDITIONS: [&str; 10] =
    ["b.cs", "b.cc", "b.mi", "b.pl", "b.hi", "b.le", "b.vs", "tbz x0, #40,", "tbnz w0, #7,", "cbnz x0,"];

pub struct AArch64;

fn put(code: &mut Code, lines: &str) {
    for line in lines.split("; ") {
        code.assemble(4, line.to_owned());
    }
}

fn in_frame(code: &mut Code, operation: &str, registers: impl IntoIterator<Item = u8>) {
    for register in registers {
        put(code, &format!("{operation} x{register}, [sp, #{}]", 8 * usize::from(register)));
    }
}

fn address(code: &mut Code, symbol: &str) {
    put(code, &format!("adrp x16, {symbol}; add x16, x16, :lo12:{symbol}"));
}

fn jump(code: &mut Code, branch: &str, to: Label) {
    code.refer_to(to);
    put(code, &format!("{branch} .+DISTANCE"));
}

fn is_preserved(register: &u8) -> bool {
    (19..=28).contains(register)
}

fn saved_by_callee(frame: Frame) -> impl Iterator<Item = u8> {
    REGISTERS[..frame.values].iter().copied().filter(is_preserved).chain((!frame.uses_red_zone).then_some(30))
}

impl Encoder for AArch64 {
    fn preamble(&self) -> Option<&'static str> {
        Some(".section .note.GNU-stack, \"\", %progbits")
    }

    fn registers(&self) -> (usize, usize) {
        (REGISTERS.len(), 1)
    }

    fn enter(&self, code: &mut Code, frame: Frame) {
        put(code, &format!("sub sp, sp, #{FRAME_SIZE}"));
        in_frame(code, "str", saved_by_callee(frame));
        for register in &REGISTERS[1..frame.values] {
            self.shuffle(code);
            put(code, &format!("mov x{register}, x0"));
        }
        for slot in SLOTS {
            put(code, &format!("str x0, [sp, #{}]", 8 * slot));
        }
        self.shuffle(code);
    }

    fn leave(&self, code: &mut Code, frame: Frame, tail_callee: Option<&str>) {
        self.add(code, 0, 0, true);
        for value in 1..frame.values {
            self.add(code, 0, value, false);
        }
        for slot in SLOTS {
            put(code, &format!("ldr x16, [sp, #{}]; add x0, x0, x16", 8 * slot));
        }
        in_frame(code, "ldr", saved_by_callee(frame));
        put(code, &format!("add sp, sp, #{FRAME_SIZE}"));
        match tail_callee {
            None => put(code, "ret"),
            Some(callee) if frame.values.is_multiple_of(2) => put(code, &format!("adr x16, {callee}; br x16")),
            Some(callee) => put(code, &format!("b {callee}")),
        }
    }

    fn shuffle(&self, code: &mut Code) {
        put(code, "mov x16, #0x7f2d; movk x16, #0x4c95, lsl #16; mul x0, x0, x16; ror x16, x0, #13; adds x0, x0, x16");
    }

    fn add(&self, code: &mut Code, to: usize, from: usize, with_carry: bool) {
        let (to, from) = (REGISTERS[to], REGISTERS[from]);
        put(code, &format!("{} x{to}, x{to}, x{from}", if with_carry { "adcs" } else { "add" }));
    }

    fn exchange(&self, code: &mut Code, register: usize, slot: usize) {
        let (register, slot) = (REGISTERS[register], 8 * SLOTS[slot % SLOTS.len()]);
        put(code, &format!("ldr x16, [sp, #{slot}]; str x{register}, [sp, #{slot}]; mov x{register}, x16"));
    }

    fn call(&self, code: &mut Code, callee: &str, through_pointer: bool, clobbered: usize) {
        let saved = REGISTERS[1..clobbered.max(1)].iter().copied().filter(|register| !is_preserved(register));
        in_frame(code, "str", saved.clone());
        if through_pointer {
            address(code, callee);
        }
        put(code, &if through_pointer { "blr x16".to_owned() } else { format!("bl {callee}") });
        in_frame(code, "ldr", saved);
        self.shuffle(code);
    }

    fn burn_fuel(&self, code: &mut Code, when_empty: Label) {
        put(code, &format!("str x15, [sp, #{}]; adrp x16, {FUEL}; ldr x15, [x16, :lo12:{FUEL}]", 8 * 31));
        put(code, &format!("sub x15, x15, #1; str x15, [x16, :lo12:{FUEL}]; mov x16, x15; ldr x15, [sp, #{}]", 8 * 31));
        jump(code, "tbnz x16, #63,", when_empty);
    }

    fn branch(&self, code: &mut Code, condition: Option<usize>, to: Label) {
        jump(code, condition.map_or("b", |index| CONDITIONS[index % CONDITIONS.len()]), to);
    }

    fn patch(&self, code: &mut Code, field: usize, target: usize) {
        let line = code.lines.get_mut(&field).unwrap();
        *line = line.replace("DISTANCE", &(target as i64 - field as i64).to_string());
    }

    fn switch(&self, code: &mut Code, table: &str, cases: usize, default: Label, position_independent: bool) {
        put(code, &format!("ubfx x15, x0, #29, #3; cmp w15, #{}", cases - 1));
        jump(code, "b.hi", default);
        address(code, table);
        // All tables of a routine count from its second instruction.
        let base = format!(".L{}_4", table.split('_').next().unwrap());
        let dispatch = match (position_independent, cases % 2) {
            (false, _) => "ldr x15, [x16, x15, lsl #3]".to_owned(),
            (true, 0) => format!("ldrh w15, [x16, w15, uxtw #1]; adr x16, {base}; add x15, x16, w15, sxth #2"),
            (true, _) => format!("ldrh w16, [x16, x15, lsl #1]; adr x15, {base}; add x15, x15, x16, lsl #2"),
        };
        put(code, &format!("{dispatch}; br x15"));
    }

    fn table_entry(&self, table: &mut Code, symbol: &str, offset: usize, relative: bool) {
        match relative {
            true => table.assemble(2, format!(".hword (.L{symbol}_{offset} - .L{symbol}_4) / 4")),
            false => table.assemble(8, format!(".xword .L{symbol}_{offset}")),
        }
    }
}
