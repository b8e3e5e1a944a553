//! Overwriting all that a snippet would be allowed to.

use iced_x86::{Code, Instruction as Iced, Register};

use crate::Site;
use crate::assembler::Assembler;
use crate::x86_64::abi::{FLAGS, RED_ZONE, RSP, STACK_HOME, SYSTEM_V, to_iced};
use crate::x86_64::encode::{self, Memory};

/// No address, and no small number.
const JUNK: u32 = 0xdead_beef;
const VECTOR_SIZE: i32 = 16;

pub(crate) fn poison(out: &mut Assembler, site: &Site<'_>) {
    // Copies of the first register are shorter, which keeps a whole compiler within the reach of a branch.
    let mut general =
        (site.dead & SYSTEM_V.registers.scratch).iter().map(|register| to_iced(register).full_register32());
    if let Some(first) = general.next() {
        encode::plain(out, Iced::with2(Code::Mov_r32_imm32, first, JUNK));
        for register in general {
            encode::plain(out, Iced::with2(Code::Mov_r32_rm32, register, first));
        }
    }
    let mut vectors = (site.dead & SYSTEM_V.registers.spare).iter().map(to_iced);
    if let Some(first) = vectors.next() {
        encode::plain(out, Iced::with2(Code::Pcmpeqd_xmm_xmmm128, first, first));
        for register in vectors {
            encode::plain(out, Iced::with2(Code::Movaps_xmm_xmmm128, register, first));
        }
    }
    if (FLAGS - site.dead).is_empty() {
        // Equal and below at once, which no comparison gives.
        out.bytes(&[0x39, 0xc0, 0xf9]); // cmp %eax, %eax; stc
    }

    if site.dead.contains(STACK_HOME) {
        encode::with_memory(out, super::stack_home(out), |at| Iced::with2(Code::Mov_rm64_r64, at, Register::RSP));
    }
    if !site.below_stack_in_use {
        let junk = (site.dead & SYSTEM_V.registers.spare).first().map_or(Register::XMM0, to_iced);
        let deepest = out.stack_home().map_or(RED_ZONE, |home| -home - 8);
        for depth in (1..=RED_ZONE / VECTOR_SIZE).map(|index| (index * VECTOR_SIZE).min(deepest)) {
            encode::with_memory(out, Memory::at(RSP, -depth), |at| Iced::with2(Code::Movups_xmmm128_xmm, at, junk));
        }
    }
}
