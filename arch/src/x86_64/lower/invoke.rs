//! Calling a function of C from a snippet.

use iced_x86::{Code, Instruction as Iced};

use super::Lowering;
use crate::RegSet;
use crate::assembler::Target;
use crate::lower::Attempt;
use crate::snippet::Invocation;
use crate::x86_64::abi::{GENERAL, PRESERVED, R11, RAX, RSP, SYSTEM_V, to_iced, vectors};
use crate::x86_64::encode::{self, Memory};

const VECTOR_SIZE: i32 = 16;

impl Lowering<'_> {
    pub(super) fn invoke(&mut self, call: &Invocation) -> Attempt {
        self.locals.clobber_flags()?;
        let homes = &SYSTEM_V.convention.integer_arguments[..call.arguments.iter().flatten().count()];
        let changed = call.clobbers | R11 | homes.iter().copied().collect::<RegSet>();
        let (arguments, result, kept) = self.locals.for_call(call, self.site, changed)?;
        let (general, wide) = (kept & (GENERAL - PRESERVED), kept & vectors(0, 15));
        let red_zone = if self.out.lowered() == 0 { self.red_zone() } else { 0 };
        let room = red_zone + VECTOR_SIZE * wide.iter().count() as i32;
        let slots = || (0..).map(|index| Memory::at(RSP, VECTOR_SIZE * index)).zip(wide.iter().map(to_iced));

        self.move_stack(room);
        for (slot, register) in slots() {
            encode::with_memory(self.out, slot, |at| Iced::with2(Code::Movups_xmmm128_xmm, at, register));
        }
        for register in general.iter() {
            self.push(register);
        }
        // By way of the stack, no argument overwrites another.
        let moves = || arguments.iter().zip(homes).filter(|(from, to)| from != to);
        for (&from, _) in moves() {
            self.push(from);
        }
        for (_, &to) in moves().rev() {
            self.pop(to);
        }
        self.lea(R11, Memory::of(call.function));
        encode::relative_field(self.out, &[0xe8, 0, 0, 0, 0], 1, Target::Added(0), 0); // call rel32
        if result != RAX {
            encode::plain(self.out, Iced::with2(Code::Mov_r64_rm64, to_iced(result), to_iced(RAX)));
        }
        for register in general.iter().rev() {
            self.pop(register);
        }
        for (slot, register) in slots() {
            encode::with_memory(self.out, slot, |at| Iced::with2(Code::Movups_xmm_xmmm128, register, at));
        }
        self.move_stack(-room);
        Ok(())
    }
}
