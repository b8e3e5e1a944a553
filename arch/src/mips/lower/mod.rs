//! From snippets to code: keeping the program's state intact around them, and finding the state area.

mod count;
mod invoke;
mod ops;

use super::abi::{PRODUCT, RA, SCRATCH, SIGNAL_GAP, SP, STACK_HOME, TEMPORARIES, ZERO};
use super::encode::{self, Word, function, high, lui};
use super::{Mips, reference};
use crate::assembler::{Assembler, Target};
use crate::lower::{self, Attempt, Locals, Saves, Supply};
use crate::snippet::{Local, Op, Operand};
use crate::{Emit, Reg, RegSet, Site, Snippet};

/// `hi` and `lo` play the part of flags: a multiplication overwrites them.
const SUPPLY: Supply = Supply {
    general: RegSet::range(1, 31),
    scratch: SCRATCH,
    savable: TEMPORARIES,
    flags: PRODUCT,
    changes_flags: |_| false,
};
const STACK_ALIGNMENT: usize = 16;

pub(super) fn snippet(mips: Mips, out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> Result<(), &'static str> {
    lower::with_enough_saved(out, snippet, site, SUPPLY, |out, locals, saves| {
        Lowering { mips, out, site, locals, anchor: site.anchor }.run(snippet, saves)
    })
}

/// Copies a word between any two homes of a variable.
pub(super) fn move_variable(mips: Mips, out: &mut Assembler, to: Reg, from: Reg) {
    let home = || i64::from(out.stack_home().expect("only a routine with a stack home uses one"));
    let word = match (to, from) {
        (STACK_HOME, _) => mips.store(from, SP, home()),
        (_, STACK_HOME) => mips.load(to, SP, home()),
        _ => encode::copy(to, from),
    };
    mips.put(out, [word]);
}

pub(super) fn poison(mips: Mips, out: &mut Assembler, site: &Site<'_>) {
    const JUNK: i64 = -0x2151;
    for register in ((site.dead - site.pinned) & (SCRATCH | RA)).iter() {
        mips.put(out, [mips.add_immediate(register, ZERO, JUNK - 4 * i64::from(register.0))]);
    }
    if site.dead.contains(STACK_HOME) {
        move_variable(mips, out, STACK_HOME, SP);
    }
    if (PRODUCT - site.dead).is_empty() {
        mips.put(out, [function::MTHI, function::MTLO].map(|function| Word::register_form(function, ZERO, SP, ZERO)));
    }
}

/// One attempt at a snippet.
struct Lowering<'a> {
    mips: Mips,
    out: &'a mut Assembler,
    site: &'a Site<'a>,
    locals: Locals<'a>,
    /// A register that holds the address of this offset into the thread's area, or else into the state.
    anchor: Option<(Reg, u32)>,
}

impl Lowering<'_> {
    fn run(&mut self, snippet: &Snippet, saves: Saves) -> Attempt {
        self.save(saves.registers);
        let product = if saves.flags { Some([self.locals.take()?, self.locals.take()?]) } else { None };
        for (function, register) in [function::MFHI, function::MFLO].into_iter().zip(product.into_iter().flatten()) {
            self.put(Word::register_form(function, register, ZERO, ZERO));
        }
        self.locals.load_variables(snippet, self.site, |to, from| move_variable(self.mips, self.out, to, from))?;
        if let Some(route) = self.site.route.filter(|_| snippet.uses_area() && self.anchor.is_none()) {
            let register = self.locals.take()?;
            let free = self.locals.free();
            for [a, b] in route.steps(Local::Register(register)) {
                self.sum(register, a, b, 0)?;
                self.locals.free_again(free);
            }
            self.anchor = Some((register, 0));
        }
        if let Some(offset) = lower::repeated_state(snippet, self.site) {
            self.anchor_near(offset)?;
        }
        for (step, op) in snippet.ops().iter().enumerate() {
            self.locals.begin_step(step)?;
            self.op(op, snippet)?;
            if let Op::Escape(target) = *op {
                let lowered = self.out.lowered();
                self.put_back(product, saves.registers);
                self.mips.jump(self.out, target);
                self.out.lower_stack(lowered as i32);
            }
            self.locals.end_step();
        }
        self.locals.store_variables(snippet, self.site, |to, from| move_variable(self.mips, self.out, to, from));
        self.put_back(product, saves.registers);
        Ok(())
    }

    fn put_back(&mut self, product: Option<[Reg; 2]>, registers: RegSet) {
        for (function, register) in [function::MTHI, function::MTLO].into_iter().zip(product.into_iter().flatten()) {
            self.put(Word::register_form(function, ZERO, register, ZERO));
        }
        self.restore(registers);
    }

    /// Makes sure of an anchor from which one instruction reaches `offset`, where that saves any.
    fn anchor_near(&mut self, offset: u32) -> Attempt {
        match self.anchor {
            None if self.mips.fixed && !self.mips.wide => {}
            None => {
                let register = self.locals.take()?;
                self.sum(register, Operand::AddressOf(Target::State(offset)), 0.into(), 0)?;
                self.anchor = Some((register, offset));
            }
            Some((far, held)) => {
                let pages = high(i64::from(offset) - i64::from(held));
                let closer = u32::try_from(i64::from(held) + (pages << 16)).ok();
                if let Some(closer) = closer.filter(|_| pages != 0 && self.locals.free().iter().nth(3).is_some()) {
                    let register = self.locals.take()?;
                    self.mips.put(self.out, [lui(register, pages), self.mips.add(register, register, far)]);
                    self.anchor = Some((register, closer));
                }
            }
        }
        Ok(())
    }

    fn put(&mut self, word: Word) {
        self.mips.put(self.out, [word]);
    }

    fn save(&mut self, registers: RegSet) {
        self.move_stack(self.room_for(registers));
        for (index, register) in (0..).zip(registers.iter()) {
            self.put(self.mips.store(register, SP, index * self.mips.width()));
        }
    }

    fn restore(&mut self, registers: RegSet) {
        for (index, register) in (0..).zip(registers.iter()) {
            self.put(self.mips.load(register, SP, index * self.mips.width()));
        }
        self.move_stack(-self.room_for(registers));
    }

    fn room_for(&self, registers: RegSet) -> i32 {
        (registers.iter().count() * self.mips.width() as usize).next_multiple_of(STACK_ALIGNMENT) as i32
    }

    /// The first frame of a snippet starts below the gap, where a variable may be.
    fn move_stack(&mut self, down: i32) {
        if down != 0 {
            let lowered = self.out.lowered() as i32;
            let is_first_frame = lowered == 0 || lowered + down == SIGNAL_GAP;
            let down = if is_first_frame { down + down.signum() * SIGNAL_GAP } else { down };
            self.put(self.mips.add_immediate(SP, SP, (-down).into()));
            self.out.lower_stack(down);
        }
    }

    /// Runs `emit`, which overwrites `$ra`. If that matters it waits in another register, as the unwinder is told.
    fn borrowing_link(&mut self, emit: impl FnOnce(&mut Self)) -> Attempt {
        if (self.site.dead - self.site.pinned).contains(RA) {
            emit(self);
            return Ok(());
        }
        let keeper = self.locals.take()?;
        self.put(encode::copy(keeper, RA));
        self.out.set_link_keeper(Some(keeper.0));
        emit(self);
        self.put(encode::copy(RA, keeper));
        self.out.set_link_keeper(None);
        self.locals.give_back(keeper);
        Ok(())
    }

    /// Puts the address `target + addend` in `register`, by way of the program counter.
    fn relative(&mut self, register: Reg, target: Target, addend: i32) -> Attempt {
        self.borrowing_link(|lowering| lowering.out.reference(reference::relative(register, target, addend)))
    }
}
