//! SPARC instructions for random graphs, with every kind of delay slot. `%g1` is the only temporary.
//!
//! A routine that calls nothing and has few values works in its caller's window. It has no red zone, but a frame.

use super::emit::{Code, Encoder, FUEL, Frame, Label};

const G0: u32 = 0;
const G1: u32 = 1;
const O0: u32 = 8;
const O1: u32 = 9;
const SP: u32 = 14;
const O7: u32 = 15;
const I0: u32 = 24;
const I7: u32 = 31;
/// Outs and globals, and then the locals and ins that only a routine with a window has.
const REGISTERS: [u32; 23] = [O0, O1, 2, 10, 3, 11, 4, 12, 13, 16, I0, 17, 25, 18, 26, 19, 27, 20, 28, 21, 29, 22, 23];
const WITHOUT_WINDOW: usize = 9;

const FRAME_SIZE: i32 = 304;
/// Slots of the frame: first those that are exchanged, then one for `%o1`, then those for calls.
const EXCHANGED: usize = 4;

/// l, leu, cs, neg, vs, ge, gu, cc, pos, vc: those that random values make true about as often as false.
const CONDITIONS: [u32; 10] = [3, 4, 5, 6, 7, 11, 12, 13, 14, 15];
const NEGATIVE: u32 = 6;
const ALWAYS: u32 = 8;
const ABOVE: u32 = 12;
const ANNUL: u32 = 1 << 29;

const ADD: u32 = 0x00;
const OR: u32 = 0x02;
const XOR: u32 = 0x03;
const ADDCC: u32 = 0x10;
const SUBCC: u32 = 0x14;
const ADDCCC: u32 = 0x18;
const SLL: u32 = 0x25;
const SRL: u32 = 0x26;
const SRA: u32 = 0x27;
const JMPL: u32 = 0x38;
const RETURN: u32 = 0x39;
const SAVE: u32 = 0x3c;
const RESTORE: u32 = 0x3d;
const LDSW: u32 = 0x48;
const NOP: u32 = sethi(G0);

const R_SPARC_32: u32 = 3;
const R_SPARC_DISP32: u32 = 6;
const R_SPARC_WDISP30: u32 = 7;
const R_SPARC_HI22: u32 = 9;
const R_SPARC_LO10: u32 = 12;
const R_SPARC_PC10: u32 = 16;
const R_SPARC_PC22: u32 = 17;
const R_SPARC_64: u32 = 32;

pub struct Sparc {
    pub wide: bool,
}

impl Encoder for Sparc {
    fn registers(&self) -> (usize, usize) {
        (REGISTERS.len(), 0)
    }

    fn enter(&self, code: &mut Code, frame: Frame) {
        if has_window(frame) {
            put(code, &[immediate(SAVE, SP, -FRAME_SIZE, SP), registers(OR, G0, I0, O0)]);
        } else {
            put(code, &[immediate(ADD, SP, -FRAME_SIZE, SP)]);
        }
        for &register in &REGISTERS[1..frame.values] {
            self.shuffle(code);
            put(code, &[registers(OR, G0, O0, register)]);
        }
        (0..EXCHANGED).for_each(|slot| put(code, &[self.store(O0, slot)]));
        self.shuffle(code);
    }

    fn leave(&self, code: &mut Code, frame: Frame, tail_callee: Option<&str>) {
        put(code, &[registers(ADDCCC, O0, O0, O0)]);
        REGISTERS[1..frame.values].iter().for_each(|&register| put(code, &[registers(ADD, O0, register, O0)]));
        (0..EXCHANGED).for_each(|slot| put(code, &[self.load(slot, G1), registers(ADD, O0, G1, O0)]));
        let restore = immediate(RESTORE, O0, 0, O0);
        match tail_callee {
            Some(callee) => call(code, callee, restore),
            None if !has_window(frame) => put(code, &[immediate(JMPL, O7, 8, G0), immediate(ADD, SP, FRAME_SIZE, SP)]),
            None if frame.values.is_multiple_of(2) => put(code, &[immediate(JMPL, I7, 8, G0), restore]),
            // The slot of a `return` runs in the caller's window.
            None => put(code, &[immediate(OR, O0, 0, I0 + 1), immediate(RETURN, I7, 8, G0), immediate(OR, O1, 0, O0)]),
        }
    }

    fn shuffle(&self, code: &mut Code) {
        put(code, &[immediate(SLL, O0, 11, G1), registers(ADD, O0, G1, O0)]);
        put(code, &[immediate(SRL, O0, 13, G1), registers(XOR, O0, G1, O0)]);
        put(code, &[immediate(ADD, O0, 0x94f, O0), registers(ADDCC, O0, O0, G0)]);
    }

    fn add(&self, code: &mut Code, to: usize, from: usize, with_carry: bool) {
        let (to, from) = (REGISTERS[to], REGISTERS[from]);
        if with_carry {
            put(code, &[registers(ADDCCC, to, from, to)]);
        } else if to == from {
            // The first branch leads into the slot of the second.
            put(
                code,
                &[plain(NEGATIVE) | 3, NOP, plain(ALWAYS) | 3, immediate(ADD, to, 1, to), immediate(XOR, to, 5, to)],
            );
        } else {
            put(code, &[registers(ADD, to, from, to)]);
        }
    }

    fn exchange(&self, code: &mut Code, register: usize, slot: usize) {
        let (register, slot) = (REGISTERS[register], slot % EXCHANGED);
        put(code, &[self.load(slot, G1), self.store(register, slot), immediate(OR, G1, 0, register)]);
    }

    fn call(&self, code: &mut Code, callee: &str, through_pointer: bool, clobbered: usize) {
        let saved = || (EXCHANGED + 1..).zip(&REGISTERS[1..clobbered.min(WITHOUT_WINDOW)]);
        saved().for_each(|(slot, &register)| put(code, &[self.store(register, slot)]));
        if through_pointer {
            self.address(code, callee);
            put(code, &[immediate(JMPL, G1, 0, O7), NOP]);
        } else {
            call(code, callee, immediate(ADD, O0, 3, O0));
        }
        saved().for_each(|(slot, &register)| put(code, &[self.load(slot, register)]));
        self.shuffle(code);
    }

    fn burn_fuel(&self, code: &mut Code, when_empty: Label) {
        self.address(code, FUEL);
        let (low_half, store) = (if self.wide { 4 } else { 0 }, 0x44);
        put(code, &[self.store(O1, EXCHANGED), immediate(LDSW, G1, low_half, O1), immediate(ADD, O1, -1, O1)]);
        put(code, &[immediate(store, G1, low_half, O1)]);
        code.refer_to(when_empty);
        put(code, &[0x06c0_0000 | O1 << 14, self.load(EXCHANGED, O1)]); // brlz %o1
    }

    fn branch(&self, code: &mut Code, condition: Option<usize>, to: Label) {
        let style = condition.unwrap_or(0) + code.bytes.len() / 4;
        let condition = condition.map_or(ALWAYS, |condition| CONDITIONS[condition % CONDITIONS.len()]);
        let predicted = condition << 25 | 1 << 22 | u32::from(self.wide) << 21; // on %xcc or %icc
        let branch = [plain(condition), predicted][style % 2] | [0, ANNUL][style / 2 % 2];
        code.refer_to(to);
        put(code, &[branch, [NOP, immediate(ADD, O0, 7, O0), registers(ADDCC, O0, O0, G0)][style / 4 % 3]]);
    }

    fn patch(&self, code: &mut Code, field: usize, target: usize) {
        let bytes: &mut [u8; 4] = (&mut code.bytes[field..field + 4]).try_into().unwrap();
        let (word, distance) = (u32::from_be_bytes(*bytes), (target as u32).wrapping_sub(field as u32) >> 2);
        let bits = match word >> 22 & 7 {
            1 => distance & 0x7_ffff,
            2 => distance & 0x3f_ffff,
            _ => distance & 0x3fff | (distance >> 14 & 3) << 20,
        };
        *bytes = (word | bits).to_be_bytes();
    }

    fn switch(&self, code: &mut Code, table: &str, cases: usize, default: Label, position_independent: bool) {
        put(code, &[immediate(SRL, O0, 29, G1), immediate(SUBCC, G1, cases as i32 - 1, G0)]);
        code.refer_to(default);
        put(code, &[plain(ABOVE), self.store(O1, EXCHANGED)]);
        if position_independent {
            put(code, &[self.store(O0, EXCHANGED + 1), immediate(SLL, G1, 2, O0)]);
            self.distance_and_pc(code, table);
            put(code, &[registers(LDSW, G1, O0, O1), self.load(EXCHANGED + 1, O0), registers(JMPL, G1, O1, G0)]);
        } else {
            put(code, &[immediate(SLL, G1, if self.wide { 3 } else { 2 }, G1)]);
            for (kind, word) in [(R_SPARC_HI22, sethi(O1)), (R_SPARC_LO10, immediate(OR, O1, 0, O1))] {
                code.relocate(kind, table, 0);
                put(code, &[word]);
            }
            put(code, &[registers(self.word_access()[0], O1, G1, G1), immediate(JMPL, G1, 0, G0)]);
        }
        put(code, &[self.load(EXCHANGED, O1)]);
    }

    fn table_entry(&self, table: &mut Code, symbol: &str, offset: usize, relative: bool) {
        let (kind, addend, size) = match (relative, self.wide) {
            (true, _) => (R_SPARC_DISP32, offset + table.bytes.len(), 4),
            (false, true) => (R_SPARC_64, offset, 8),
            (false, false) => (R_SPARC_32, offset, 4),
        };
        table.relocate(kind, symbol, addend as i32);
        table.put(&[0; 8][..size]);
    }
}

impl Sparc {
    /// `ldx` and `stx`, or `ld` and `st`
    fn word_access(&self) -> [u32; 2] {
        if self.wide { [0x4b, 0x4e] } else { [0x40, 0x44] }
    }

    fn slot(&self, slot: usize) -> i32 {
        let bias = if self.wide { 2047 } else { 0 };
        bias + 176 + 8 * slot as i32
    }

    fn load(&self, slot: usize, register: u32) -> u32 {
        immediate(self.word_access()[0], SP, self.slot(slot), register)
    }

    fn store(&self, register: u32, slot: usize) -> u32 {
        immediate(self.word_access()[1], SP, self.slot(slot), register)
    }

    /// Puts the address of `symbol` in `%g1`.
    fn address(&self, code: &mut Code, symbol: &str) {
        put(code, &[self.store(O1, EXCHANGED)]);
        self.distance_and_pc(code, symbol);
        put(code, &[self.load(EXCHANGED, O1)]);
    }

    /// Does so by way of `%o1`.
    fn distance_and_pc(&self, code: &mut Code, symbol: &str) {
        put(code, &[0x8341_4000]); // rd %pc, %g1
        code.relocate(R_SPARC_PC22, symbol, 4);
        put(code, &[sethi(O1)]);
        code.relocate(R_SPARC_PC10, symbol, 8);
        put(code, &[immediate(OR, O1, 0, O1), immediate(SRA, O1, 0, O1), registers(ADD, G1, O1, G1)]);
    }
}

fn has_window(frame: Frame) -> bool {
    !frame.uses_red_zone || frame.values > WITHOUT_WINDOW
}

fn put(code: &mut Code, words: &[u32]) {
    words.iter().for_each(|word| code.put(&word.to_be_bytes()));
}

/// `opcode a, b, result`, where loads and stores have 0x40 added to their opcode.
fn registers(opcode: u32, a: u32, b: u32, result: u32) -> u32 {
    (2 | opcode >> 6) << 30 | result << 25 | (opcode & 0x3f) << 19 | a << 14 | b
}

/// `opcode a, number, result`
fn immediate(opcode: u32, a: u32, number: i32, result: u32) -> u32 {
    registers(opcode, a, 1 << 13 | number as u32 & 0x1fff, result)
}

/// `sethi 0, register`
const fn sethi(register: u32) -> u32 {
    register << 25 | 4 << 22
}

/// `bCONDITION .`
fn plain(condition: u32) -> u32 {
    condition << 25 | 2 << 22
}

fn call(code: &mut Code, callee: &str, slot: u32) {
    code.relocate(R_SPARC_WDISP30, callee, 0);
    put(code, &[1 << 30, slot]); // call callee
}
