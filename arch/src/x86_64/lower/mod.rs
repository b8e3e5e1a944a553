//! From snippets to code: keeping the program's state intact around them.

mod invoke;
mod ops;
mod poison;

use iced_x86::{Code, Instruction as Iced};

pub(super) use self::poison::poison;
use super::abi::{FLAGS, GENERAL, PRESERVED, RAX, RED_ZONE, RSP, STACK_HOME, SYSTEM_V, to_iced};
use super::common;
use super::encode::{self, Memory};
use crate::assembler::{Assembler, Target};
use crate::lower::{self, Attempt, Locals, Saves, Supply};
use crate::snippet::{Local, Op, Operand};
use crate::{Reg, RegSet, Site, Snippet, Traits};

const SUPPLY: Supply = Supply {
    general: GENERAL,
    scratch: SYSTEM_V.registers.scratch,
    savable: GENERAL.without(PRESERVED),
    flags: FLAGS,
    changes_flags,
};

fn changes_flags(snippet: &Snippet) -> bool {
    snippet.ops().iter().any(|op| {
        matches!(
            op,
            Op::Compute(..)
                | Op::Count(_)
                | Op::CountAgain(..)
                | Op::BranchIf(..)
                | Op::ReplaceNarrow(..)
                | Op::Helper(..)
        )
    })
}

pub(super) fn snippet(
    out: &mut Assembler,
    snippet: &Snippet,
    site: &Site<'_>,
    is_low: bool,
) -> Result<(), &'static str> {
    if update_vector_variable(out, snippet, site) || update_stack_variable(out, snippet, site) {
        return Ok(());
    }
    // Saved registers never reach down to a variable in the red zone, but a callee's frame would.
    let endangers_variable = site.variables.contains(&Some(STACK_HOME)) && snippet.calls();
    let site = &Site { below_stack_in_use: site.below_stack_in_use || endangers_variable, ..*site };
    let mut lower = |flags_go_to_stack| {
        lower::with_enough_saved(out, snippet, site, SUPPLY, |out, locals, saves| {
            Lowering { out, site, is_low, locals, flags_go_to_stack, anchor: site.anchor }.run(snippet, saves)
        })
    };
    // The fast way to keep the flags takes a register, and borrows `rax`, where the unwinder may be looking for the frame.
    lower(site.pinned.contains(RAX)).or_else(|_| lower(true))
}

/// Sets or adds to a variable that lives in a vector register, in one instruction, if that is all the snippet does.
fn update_vector_variable(out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> bool {
    let &[Op::Sum(local @ Local::Variable(number), source, Operand::Constant(0), addend)] = snippet.ops() else {
        return false;
    };
    let Some(home) = site.variables[usize::from(number)].filter(|&home| SYSTEM_V.registers.spare.contains(home)) else {
        return false;
    };
    let (home, is_wide) = (to_iced(home), site.surroundings.contains(Traits::WIDE_VECTORS));
    let pooled = |number| Memory::of(Target::Constant(number));
    match source {
        Operand::Constant(0) if is_wide => {
            encode::plain(out, Iced::with3(Code::VEX_Vpxor_xmm_xmm_xmmm128, home, home, home))
        }
        Operand::Constant(0) => encode::plain(out, Iced::with2(Code::Xorps_xmm_xmmm128, home, home)),
        Operand::Constant(number) => {
            let code = if is_wide { Code::VEX_Vmovaps_xmm_xmmm128 } else { Code::Movaps_xmm_xmmm128 };
            encode::with_memory(out, pooled(number), |at| Iced::with2(code, home, at));
        }
        _ if source != Operand::Local(local) => return false,
        _ if is_wide => {
            encode::with_memory(out, pooled(addend), |at| {
                Iced::with3(Code::VEX_Vpaddq_xmm_xmm_xmmm128, home, home, at)
            });
        }
        _ => encode::with_memory(out, pooled(addend), |at| Iced::with2(Code::Paddq_xmm_xmmm128, home, at)),
    }
    true
}

/// The same for a variable that lives on the stack.
fn update_stack_variable(out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> bool {
    let &[Op::Sum(local @ Local::Variable(number), source, Operand::Constant(0), addend)] = snippet.ops() else {
        return false;
    };
    let (opcode, constant) = match source {
        Operand::Constant(constant) => (common::STORE_NUMBER, constant),
        _ if source == Operand::Local(local) && (FLAGS - site.dead).is_empty() => (common::ADD.long, addend),
        _ => return false,
    };
    let (Some(STACK_HOME), Ok(constant)) = (site.variables[usize::from(number)], i32::try_from(constant)) else {
        return false;
    };
    opcode.with_number(out, stack_home(out), constant);
    true
}

fn stack_home(out: &Assembler) -> Memory {
    Memory::at(RSP, out.stack_home().expect("only a routine with a stack home uses one"))
}

/// One attempt at a snippet.
struct Lowering<'a> {
    out: &'a mut Assembler,
    site: &'a Site<'a>,
    is_low: bool,
    locals: Locals<'a>,
    flags_go_to_stack: bool,
    /// The site's, or one for this snippet alone.
    anchor: Option<(Reg, u32)>,
}

impl Lowering<'_> {
    fn run(&mut self, snippet: &Snippet, saves: Saves) -> Attempt {
        let pushes_flags = self.pushes_flags(saves);
        let flags = if saves.flags && !pushes_flags { Some(self.locals.take()?) } else { None };
        let calls = snippet.calls();
        // A call's return address would land on registers that were put below the stack pointer.
        let moves_stack = pushes_flags || !saves.registers.is_empty() && (calls || self.site.below_stack_in_use);
        self.save(saves.registers, moves_stack);
        if pushes_flags {
            encode::plain(self.out, Ok(Iced::with(Code::Pushfq)));
            self.out.lower_stack(8);
        }
        if let Some(register) = flags {
            // lahf; seto %al
            self.through_rax(register, &[0x9f, 0x0f, 0x90, 0xc0]);
        }
        let surroundings = self.site.surroundings;
        self.locals.load_variables(snippet, self.site, |to, from| move_variable(self.out, to, from, surroundings))?;
        // The area cannot change in between, unless the snippet calls.
        let repeats_route = self.site.route.is_some() && !calls && snippet.usual_state(true).nth(1).is_some();
        if self.anchor.is_none() && repeats_route && self.locals.free().len() > snippet.most_scratch() {
            let register = self.locals.take()?;
            self.find_area(register)?;
            self.anchor = Some((register, 0));
        }
        for (step, op) in snippet.ops().iter().enumerate() {
            self.locals.begin_step(step)?;
            self.op(op, snippet)?;
            if let Op::Escape(target) = *op {
                let lowered = self.out.lowered();
                self.put_back(flags, saves, moves_stack);
                self.out.reference(super::reference::jump(target));
                self.out.lower_stack(lowered as i32);
            }
            self.locals.end_step();
        }
        self.locals.store_variables(snippet, self.site, |to, from| move_variable(self.out, to, from, surroundings));
        self.put_back(flags, saves, moves_stack);
        Ok(())
    }

    fn put_back(&mut self, flags: Option<Reg>, saves: Saves, moves_stack: bool) {
        if let Some(register) = flags {
            // add $127, %al (which overflows if it was set); sahf
            self.through_rax(register, &[0x04, 0x7f, 0x9e]);
        }
        if self.pushes_flags(saves) {
            encode::plain(self.out, Ok(Iced::with(Code::Popfq)));
            self.out.lower_stack(-8);
        }
        self.restore(saves.registers, moves_stack);
    }

    fn pushes_flags(&self, saves: Saves) -> bool {
        saves.flags && self.flags_go_to_stack
    }

    /// Runs `code`, which works on `rax`, on `register` instead.
    fn through_rax(&mut self, register: Reg, code: &[u8]) {
        let exchange = |out: &mut Assembler| {
            if register != RAX {
                encode::plain(out, Iced::with2(Code::Xchg_r64_RAX, to_iced(register), to_iced(RAX)));
            }
        };
        exchange(self.out);
        self.out.bytes(code);
        exchange(self.out);
    }

    fn save(&mut self, registers: RegSet, moves_stack: bool) {
        if moves_stack {
            self.move_stack(self.red_zone());
        }
        for (index, register) in registers.iter().enumerate() {
            if moves_stack {
                self.push(register);
            } else {
                let slot = Memory::at(RSP, -8 * (index as i32 + 1));
                common::STORE.with_register(self.out, register, slot);
            }
        }
    }

    fn restore(&mut self, registers: RegSet, moves_stack: bool) {
        let count = registers.iter().count() as i32;
        for (index, register) in registers.iter().rev().enumerate() {
            if moves_stack {
                self.pop(register);
            } else {
                self.load(register, Memory::at(RSP, -8 * (count - index as i32)));
            }
        }
        if moves_stack {
            self.move_stack(-self.red_zone());
        }
    }

    /// How far the stack pointer has to go down before anything is pushed.
    fn red_zone(&self) -> i32 {
        if self.site.below_stack_in_use { RED_ZONE } else { 0 }
    }

    fn move_stack(&mut self, down: i32) {
        if down != 0 {
            self.lea(RSP, Memory::at(RSP, -down));
            self.out.lower_stack(down);
        }
    }

    fn push(&mut self, register: Reg) {
        common::push(self.out, register);
        self.out.lower_stack(8);
    }

    fn pop(&mut self, register: Reg) {
        common::pop(self.out, register);
        self.out.lower_stack(-8);
    }

    fn lea(&mut self, register: Reg, memory: Memory) {
        common::LEA.with_register(self.out, register, memory);
    }

    fn load(&mut self, register: Reg, memory: Memory) {
        common::LOAD.with_register(self.out, register, memory);
    }
}

/// Copies a word between any two homes of a variable.
pub(super) fn move_variable(out: &mut Assembler, to: Reg, from: Reg, surroundings: Traits) {
    // Mixing the legacy encoding with wide vector code stalls some processors.
    let is_wide = surroundings.contains(Traits::WIDE_VECTORS);
    if to == STACK_HOME || from == STACK_HOME {
        let register = if to == STACK_HOME { from } else { to };
        let [store, load] = match (GENERAL.contains(register), is_wide) {
            (true, _) => [Code::Mov_rm64_r64, Code::Mov_r64_rm64],
            (false, false) => [Code::Movq_rm64_xmm, Code::Movq_xmm_rm64],
            (false, true) => [Code::VEX_Vmovq_rm64_xmm, Code::VEX_Vmovq_xmm_rm64],
        };
        return encode::with_memory(out, stack_home(out), |at| match to {
            STACK_HOME => Iced::with2(store, at, to_iced(register)),
            _ => Iced::with2(load, to_iced(register), at),
        });
    }
    let [legacy, wide] = match (GENERAL.contains(to), GENERAL.contains(from)) {
        (true, true) => [Code::Mov_r64_rm64; 2],
        (true, false) => [Code::Movq_rm64_xmm, Code::VEX_Vmovq_rm64_xmm],
        (false, true) => [Code::Movq_xmm_rm64, Code::VEX_Vmovq_xmm_rm64],
        (false, false) => [Code::Movaps_xmm_xmmm128, Code::VEX_Vmovaps_xmm_xmmm128],
    };
    encode::plain(out, Iced::with2(if is_wide { wide } else { legacy }, to_iced(to), to_iced(from)));
}
