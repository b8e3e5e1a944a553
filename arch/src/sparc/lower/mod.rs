//! From snippets to code: keeping the program's state intact around them.

mod count;
mod invoke;
mod operands;
mod ops;

use super::abi::{self, ARGUMENTS, CODES, G0, GLOBALS, LAST_DOUBLES, SP, Y, double_field};
use super::encode::*;
use super::word::Word;
use super::{Sparc, Version, codes};
use crate::assembler::Assembler;
use crate::lower::{self, Attempt, Locals, Saves, Supply};
use crate::snippet::Op;
use crate::{Emit, Reg, RegSet, Site, Snippet};

/// Saved registers take 64 bits each, since V8+ keeps that many in them.
const SLOT_SIZE: i32 = 8;

pub(super) fn snippet(
    isa: &Sparc,
    out: &mut Assembler,
    snippet: &Snippet,
    site: &Site<'_>,
) -> Result<(), &'static str> {
    let scratch = abi::of(isa.version).registers.scratch;
    let supply = Supply {
        general: RegSet::range(1, 31),
        scratch,
        savable: (GLOBALS | ARGUMENTS) & scratch,
        flags: CODES.into(),
        changes_flags: |_| false,
    };
    lower::with_enough_saved(out, snippet, site, supply, |out, locals, saves| {
        Lowering { isa, out, site, locals, anchor: site.anchor, is_last_step: false }.run(snippet, saves)
    })
}

pub(super) fn poison(isa: &Sparc, out: &mut Assembler, site: &Site<'_>) {
    const JUNK: i32 = -0x151;
    let abi = abi::of(isa.version);
    for register in (site.dead & abi.registers.scratch).iter() {
        put(out, &[arithmetic(OR, G0, JUNK - 4 * i32::from(register.0), register)]);
    }
    for register in (site.dead & (abi.registers.spare | Y)).iter() {
        isa.copy_register(out, register, SP);
    }
    if site.dead.contains(CODES) {
        put(out, &[arithmetic(SUBCC, G0, 1, G0)]);
    }
}

impl Sparc {
    /// The stack bias, and the size of what the ABI puts at the top of every frame.
    pub(super) fn frame_layout(&self) -> (i32, i32) {
        if self.is_wide() { (2047, 176) } else { (0, 96) }
    }

    /// The size of a frame with this many slots. They lie below the place where the program's window may be spilled.
    fn frame_size(&self, slots: i32) -> i32 {
        self.frame_layout().1 + (slots + slots % 2) * SLOT_SIZE
    }

    /// From the stack pointer to a slot of the innermost frame.
    pub(super) fn frame_slot(&self, index: i32) -> i32 {
        let (bias, top) = self.frame_layout();
        bias + top + index * SLOT_SIZE
    }

    /// Puts `registers` in a new frame, if there are any.
    pub(super) fn save(&self, out: &mut Assembler, registers: RegSet) {
        move_stack(out, self.frame_for(registers));
        self.transfer(out, if self.version == Version::V8 { STW } else { STX }, registers);
    }

    pub(super) fn restore(&self, out: &mut Assembler, registers: RegSet) {
        self.transfer(out, if self.version == Version::V8 { LDUW } else { LDX }, registers);
        move_stack(out, -self.frame_for(registers));
    }

    fn frame_for(&self, registers: RegSet) -> i32 {
        if registers.is_empty() { 0 } else { self.frame_size(registers.iter().count() as i32) }
    }

    /// Loads or stores `registers`, a slot each.
    fn transfer(&self, out: &mut Assembler, opcode: u32, registers: RegSet) {
        for (index, register) in (0..).zip(registers.iter()) {
            put(out, &[arithmetic(opcode, SP, self.frame_slot(index), register)]);
        }
    }

    /// Copies between any two integer or spare registers. Only memory connects integers and doubles.
    pub(super) fn copy_register(&self, out: &mut Assembler, to: Reg, from: Reg) {
        let (frame, slot) = (self.frame_size(1), self.frame_slot(0));
        let words = match [to, from].map(|register| LAST_DOUBLES.contains(register)) {
            _ if to == Y => return put(out, &write_y(from)),
            _ if from == Y => return put(out, &[arithmetic(RD, STATE_Y, G0, to)]),
            [false, false] => return put(out, &[mov(from, to)]),
            [true, true] => return put(out, &[move_double(double_field(from), double_field(to))]),
            [true, false] => [arithmetic(STX, SP, slot, from), arithmetic(LDDF, SP, slot, double_field(to))],
            [false, true] => [arithmetic(STDF, SP, slot, double_field(from)), arithmetic(LDX, SP, slot, to)],
        };
        move_stack(out, frame);
        put(out, &words);
        move_stack(out, -frame);
    }
}

fn move_stack(out: &mut Assembler, down: i32) {
    if down != 0 {
        put(out, &[arithmetic(ADD, SP, -down, SP)]);
        out.lower_stack(down);
    }
}

/// One attempt at a snippet.
struct Lowering<'a> {
    isa: &'a Sparc,
    out: &'a mut Assembler,
    site: &'a Site<'a>,
    locals: Locals<'a>,
    /// A register that points to this offset in the state area throughout the snippet.
    anchor: Option<(Reg, u32)>,
    is_last_step: bool,
}

impl Lowering<'_> {
    fn run(&mut self, snippet: &Snippet, saves: Saves) -> Attempt {
        self.isa.save(self.out, saves.registers);
        let codes = if saves.flags { Some(self.save_codes()?) } else { None };
        self.locals.load_variables(snippet, self.site, |to, from| self.isa.copy_register(self.out, to, from))?;
        self.find_area(snippet)?;
        if saves.registers.is_empty() {
            self.set_anchor(snippet)?;
        }
        for (step, op) in snippet.ops().iter().enumerate() {
            self.locals.begin_step(step)?;
            self.is_last_step = step + 1 == snippet.ops().len();
            self.op(op, snippet)?;
            if let Op::Escape(target) = *op {
                let lowered = self.out.lowered();
                self.put_back(codes, saves.registers);
                self.isa.jump(self.out, target);
                self.out.lower_stack(lowered as i32);
            }
            self.locals.end_step();
        }
        self.locals.store_variables(snippet, self.site, |to, from| self.isa.copy_register(self.out, to, from));
        self.put_back(codes, saves.registers);
        Ok(())
    }

    fn put_back(&mut self, codes: Option<[Reg; 2]>, registers: RegSet) {
        if let Some(codes) = codes {
            self.restore_codes(codes);
        }
        self.isa.restore(self.out, registers);
    }

    fn put(&mut self, word: Word) {
        put(self.out, &[word]);
    }

    fn emit(&mut self, opcode: u32, a: Reg, b: impl Into<Source>, rd: Reg) {
        self.put(arithmetic(opcode, a, b, rd));
    }

    fn save_codes(&mut self) -> Attempt<[Reg; 2]> {
        let a = self.locals.take()?;
        if self.isa.version != Version::V8 {
            self.emit(RD, STATE_CODES, G0, a);
            return Ok([a, G0]);
        }
        let pair = [a, self.locals.take()?];
        put(self.out, &codes::save(pair));
        Ok(pair)
    }

    fn restore_codes(&mut self, pair: [Reg; 2]) {
        if self.isa.version == Version::V8 {
            put(self.out, &codes::restore(pair));
        } else {
            self.emit(WR, pair[0], 0, STATE_CODES);
        }
    }
}
