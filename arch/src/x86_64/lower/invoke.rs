//! Calling a function of C from a snippet.

use iced_x86::{Code, Instruction as Iced};

use super::Lowering;
use crate::assembler::Target;
use crate::lower::Attempt;
use crate::snippet::{Forwarding, Invocation, Local};
use crate::x86_64::abi::{GENERAL, PRESERVED, R11, RAX, RSP, SYSTEM_V, to_iced, vectors};
use crate::x86_64::encode::{self, Memory};
use crate::{Reg, RegSet};

const VECTOR_SIZE: i32 = 16;
const CALL: [u8; 5] = [0xe8, 0, 0, 0, 0];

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
        let forwarded = call.forwarding.map(|forwarding| self.forward_stack(forwarding, result)).transpose()?;
        // By way of the stack, no argument overwrites another.
        let moves = || arguments.iter().zip(homes).filter(|(from, to)| from != to);
        for (&from, _) in moves() {
            self.push(from);
        }
        for (_, &to) in moves().rev() {
            self.pop(to);
        }
        if let Some(size) = forwarded {
            for (index, register) in (1..).zip(self.locals.borrowed().iter()).filter(|(_, it)| !homes.contains(it)) {
                self.load(register, Memory::at(RSP, self.out.lowered() as i32 - 8 * index));
            }
            encode::relative_field(self.out, &CALL, 1, call.function, 0);
            self.move_stack(-size);
        } else {
            self.lea(R11, Memory::of(call.function));
            encode::relative_field(self.out, &CALL, 1, Target::Added(0), 0);
        }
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

    /// Pushes the stub's arguments again, aligned as they are, and returns how many bytes that takes.
    fn forward_stack(&mut self, Forwarding { service, size }: Forwarding, spare: Reg) -> Attempt<i32> {
        let padding = if self.out.lowered().is_multiple_of(16) { 8 } else { 0 };
        self.move_stack(i32::from(size) + padding);
        let distance = self.out.lowered() as i32 + 8;
        self.lea(spare, Memory::at(RSP, distance));
        self.call(service, [Local::Register(spare).into(), i64::from(distance).into()], None)?;
        Ok(i32::from(size) + padding)
    }
}
