//! Overwriting all that a snippet would be allowed to.

use iced_x86::{Code, Instruction as Iced, Register};

use crate::Site;
use crate::assembler::Assembler;
use crate::x86_64::abi::{FLAGS, RED_ZONE, RSP, STACK_HOME, SYSTEM_V, to_iced};
use crate::x86_64::encode::{self, Memory};

/// No address, and no small number.
const JUNK: u32 = 0xdead_be00;
const VECTOR_SIZE: i32 = 16;

pub(crate) fn poison(out: &mut Assembler, site: &Site<'_>) {
    for register in (site.dead & SYSTEM_V.scratch).iter() {
        let junk = JUNK | (u32::from(register.0) << 4) | 0xf;
        encode::plain(out, Iced::with2(Code::Mov_r32_imm32, to_iced(register).full_register32(), junk));
    }
    for register in (site.dead & SYSTEM_V.spare).iter().map(to_iced) {
        encode::plain(out, Iced::with2(Code::Pcmpeqd_xmm_xmmm128, register, register));
    }
    if (FLAGS - site.dead).is_empty() {
        // Equal and below at once, which no comparison gives.
        out.bytes(&[0x39, 0xc0, 0xf9]); // cmp %eax, %eax; stc
    }

    if site.dead.contains(STACK_HOME) {
        encode::with_memory(out, super::stack_home(out), |at| Iced::with2(Code::Mov_rm64_r64, at, Register::RSP));
    }
    if !site.below_stack_in_use {
        let junk = (site.dead & SYSTEM_V.spare).first().map_or(Register::XMM0, to_iced);
        let deepest = out.stack_home().map_or(RED_ZONE, |home| -home - 8);
        for depth in (1..=RED_ZONE / VECTOR_SIZE).map(|index| (index * VECTOR_SIZE).min(deepest)) {
            encode::with_memory(out, Memory::at(RSP, -depth), |at| Iced::with2(Code::Movups_xmmm128_xmm, at, junk));
        }
    }
}
