//! From snippets to code: keeping the program's state intact around them.

mod calls;
mod count;
mod operands;
mod ops;

use smallvec::SmallVec;

use super::abi::{FLAGS, SCRATCH, STACK_ALIGNMENT, VOLATILE, ZERO};
use super::encode::{self, ADDS, B, put, system_register};
use super::reference;
use super::word::Word;
use crate::assembler::{Assembler, Target};
use crate::lower::{self, Attempt, Locals, Saves, Supply};
use crate::snippet::Op;
use crate::{Reg, RegSet, Site, Snippet};

const SUPPLY: Supply = Supply {
    general: RegSet::range(0, 30),
    scratch: SCRATCH,
    savable: VOLATILE,
    flags: RegSet::of(&[FLAGS]),
    changes_flags: |_| false,
};

pub(super) fn snippet(out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> Result<(), &'static str> {
    lower::with_enough_saved(out, snippet, site, SUPPLY, |out, locals, saves| {
        Lowering { out, site, locals, is_last_step: false }.run(snippet, saves)
    })
}

pub(super) fn poison(out: &mut Assembler, site: &Site<'_>) {
    const JUNK: i64 = -0x2151;
    for register in ((site.dead - site.pinned) & SCRATCH).iter() {
        put(out, encode::constant(register, JUNK - 4 * i64::from(register.0))[0]);
    }
    if site.dead.contains(FLAGS) {
        // Equal and below at once, which no comparison gives.
        put(out, ADDS.with_registers(ZERO, ZERO, ZERO));
    }
}

/// One attempt at a snippet.
struct Lowering<'a> {
    out: &'a mut Assembler,
    site: &'a Site<'a>,
    locals: Locals<'a>,
    is_last_step: bool,
}

impl Lowering<'_> {
    fn run(&mut self, snippet: &Snippet, saves: Saves) -> Attempt {
        let saved: SmallVec<[Reg; 4]> = saves.registers.iter().collect();
        self.push(&saved);
        let flags = if saves.flags { Some(self.locals.take()?) } else { None };
        if let Some(register) = flags {
            self.put(encode::read_system(register, system_register::FLAGS));
        }
        for (step, op) in snippet.ops().iter().enumerate() {
            self.locals.begin_step(step)?;
            self.is_last_step = step + 1 == snippet.ops().len();
            self.op(op, snippet)?;
            if let Op::Escape(target) = *op {
                let lowered = self.out.lowered();
                self.put_back(flags, &saved);
                self.branch(B, target);
                self.out.lower_stack((lowered - self.out.lowered()) as i32);
            }
            self.locals.end_step();
        }
        self.put_back(flags, &saved);
        Ok(())
    }

    fn put_back(&mut self, flags: Option<Reg>, saved: &[Reg]) {
        if let Some(register) = flags {
            self.put(encode::write_system(system_register::FLAGS, register));
        }
        self.pop(saved);
    }

    fn put(&mut self, word: Word) {
        put(self.out, word);
    }

    fn branch(&mut self, word: Word, target: Target) {
        self.out.reference(reference::branch(word, target));
    }

    /// Puts `registers` in a new frame, the first at its top.
    fn push(&mut self, registers: &[Reg]) {
        let room = room_for(registers);
        for (offset, pair) in (0..).step_by(STACK_ALIGNMENT as usize).zip(registers.chunks(2)) {
            if offset == 0 {
                self.put(encode::push(pair, room));
                self.out.lower_stack(room);
            } else {
                self.put(encode::save(pair, offset));
            }
        }
    }

    /// Fills `registers` from such a frame, and takes that down.
    fn pop(&mut self, registers: &[Reg]) {
        let room = room_for(registers);
        for (index, pair) in registers.chunks(2).enumerate().rev() {
            if index == 0 {
                self.put(encode::pop(pair, room));
                self.out.lower_stack(-room);
            } else {
                self.put(encode::restore(pair, index as i32 * STACK_ALIGNMENT));
            }
        }
    }
}

fn room_for(registers: &[Reg]) -> i32 {
    registers.len().div_ceil(2) as i32 * STACK_ALIGNMENT
}
