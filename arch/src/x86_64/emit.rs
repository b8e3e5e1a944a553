//! Moving the original's instructions.

use iced_x86::{Code, Instruction as Iced, Mnemonic, Register};

use super::abi::{FLAGS, FRAME_GROWTH, to_iced};
use super::decode::{again, decoder};
use super::{X86_64, encode, lower, reference};
use crate::assembler::{Assembler, Placement, Reference, Target};
use crate::{Addr, Emit, Flow, Instruction, Patching, Reg, RegSet, Site, Snippet, TableClone, Traits};

/// The condition field of `jae`.
const AT_LEAST: u8 = 3;

/// The condition field of a `jcc`: the low four bits of its opcode, which comes just before the distance.
fn condition(instruction: &Instruction, code: &[u8]) -> Option<u8> {
    let opcode = match code[..instruction.size.into()] {
        _ if !matches!(instruction.flow, Flow::Branch(_)) => return None,
        [opcode @ 0x70..=0x7f, _] | [0x0f, opcode @ 0x80..=0x8f, _, _, _, _] => opcode,
        // Only the decoder can tell where prefixes end.
        _ => {
            let iced = Some(again(instruction, code)).filter(Iced::is_jcc_short_or_near)?;
            code[iced.len() - if iced.is_jcc_short() { 2 } else { 5 }]
        }
    };
    Some(opcode & 0x0f)
}

impl Emit for X86_64 {
    fn copy(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8]) {
        let bytes = &code[..usize::from(instruction.size)];
        // An opcode, a mode byte and a displacement take six bytes.
        if bytes.len() >= 6 && !instruction.traits.contains(Traits::VERBATIM) {
            let mut decoder = decoder(code, instruction.address);
            let iced = decoder.decode();
            if iced.is_ip_rel_memory_operand() {
                let field = decoder.get_constant_offsets(&iced).displacement_offset();
                let target = Target::Original(Addr(iced.ip_rel_memory_address()));
                return encode::relative_field(out, bytes, field, target, 0);
            }
        }
        out.bytes(bytes);
    }

    fn retarget(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) {
        let bytes = &code[..usize::from(instruction.size)];
        if let Flow::Jump(_) = instruction.flow {
            return self.jump(out, target);
        }
        if let Some(condition) = condition(instruction, code) {
            out.reference(reference::branch(condition, target));
        } else if instruction.flow.is_call() || again(instruction, code).mnemonic() == Mnemonic::Xbegin {
            encode::relative_field(out, bytes, bytes.len() - 4, target, 0);
        } else {
            // `loop` and `jrcxz` have no long form, so they branch to a jump.
            out.bytes(&bytes[..bytes.len() - 1]);
            out.bytes(&[2, 0xeb, 5]); // .+4; jmp .+7
            out.reference(reference::long_jump(target));
        }
    }

    fn link(&self, out: &mut Assembler, instruction: &Instruction, _: &[u8], target: Target, _: RegSet) -> bool {
        if instruction.flow.is_call() {
            encode::relative_field(out, &[0xe8, 0, 0, 0, 0], 1, target, 0); // call rel32
        } else {
            self.jump(out, target);
        }
        true
    }

    fn leave(&self, out: &mut Assembler, register: Option<Reg>) {
        match register {
            Some(register) => encode::plain(out, Iced::with1(Code::Jmp_rm64, to_iced(register))),
            None => out.bytes(&[0xc3]), // ret
        }
    }

    /// Aligns the stack, and calls `r11`.
    #[rustfmt::skip]
    fn call_shim(&self) -> &'static [u8] {
        &[
            0x55,                   // push %rbp
            0x48, 0x89, 0xe5,       // mov %rsp, %rbp
            0x48, 0x83, 0xe4, 0xf0, // and $-16, %rsp
            0x3e, 0x41, 0xff, 0xd3, // notrack call *%r11
            0xc9,                   // leave
            0xc3,                   // ret
        ]
    }

    fn invert(&self, out: &mut Assembler, instruction: &Instruction, code: &[u8], target: Target) -> bool {
        let condition = condition(instruction, code);
        condition.inspect(|condition| out.reference(reference::branch(condition ^ 1, target))).is_some()
    }

    fn jump(&self, out: &mut Assembler, target: Target) {
        out.reference(reference::jump(target));
    }

    fn jump_through(&self, out: &mut Assembler, _: &Instruction, _: &[u8], register: Reg) {
        out.bytes(&[0x3e]); // notrack, since new code has no `endbr64`
        encode::plain(out, Iced::with1(Code::Jmp_rm64, to_iced(register)));
    }

    fn load_from_clone(&self, out: &mut Assembler, load: &Instruction, code: &[u8], clone: &TableClone) -> bool {
        if let Some((index, limit)) = clone.guard {
            if !(FLAGS - clone.dead).is_empty() {
                return false;
            }
            encode::plain(out, Iced::with2(Code::Cmp_rm64_imm32, to_iced(index), limit as i32));
            out.reference(reference::branch(AT_LEAST, clone.beyond));
        }
        // Only the displacement changes: the base register may have other uses, and the jump's sum needs it.
        let mut iced = again(load, code);
        let addend = iced.memory_displacement64().wrapping_sub(clone.table.0) as i64;
        iced.set_memory_displacement64(0);
        iced.set_memory_displ_size(8);
        if iced.code() == Code::Jmp_rm64 {
            iced.set_segment_prefix(Register::DS); // notrack
        }
        encode::encode(Ok(iced), |bytes, field| encode::absolute_field(out, bytes, field, clone.clone, addend));
        true
    }

    fn snippet(&self, out: &mut Assembler, snippet: &Snippet, site: &Site<'_>) -> Result<(), &'static str> {
        lower::snippet(out, snippet, site, self.is_low)
    }

    fn poison(&self, out: &mut Assembler, site: &Site<'_>) {
        lower::poison(out, site);
    }

    fn move_variable(&self, out: &mut Assembler, to: Reg, from: Reg, surroundings: Traits) {
        lower::move_variable(out, to, from, surroundings);
    }

    fn grow_frame(&self, out: &mut Assembler) {
        for _ in 0..FRAME_GROWTH / 8 {
            out.bytes(&[0xff, 0x34, 0x24]); // push (%rsp)
            out.set_grown(out.grown() + 8);
        }
    }

    fn shrink_frame(&self, out: &mut Assembler) {
        out.bytes(&[0x48, 0x8d, 0x64, 0x24, FRAME_GROWTH]); // lea 16(%rsp), %rsp
        out.set_grown(0);
    }

    fn loop_alignment(&self) -> u8 {
        16
    }

    fn pad(&self, out: &mut [u8]) {
        const NOPS: [&[u8]; 8] = [
            &[0x90],                            // nop
            &[0x66, 0x90],                      // xchg %ax, %ax
            &[0x0f, 0x1f, 0],                   // nopl (%rax)
            &[0x0f, 0x1f, 0x40, 0],             // nopl 0(%rax)
            &[0x0f, 0x1f, 0x44, 0, 0],          // nopl 0(%rax,%rax)
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],    // nopw 0(%rax,%rax)
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],    // nopl 0L(%rax)
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0], // nopl 0L(%rax,%rax)
        ];
        for chunk in out.chunks_mut(NOPS.len()) {
            chunk.copy_from_slice(NOPS[chunk.len() - 1]);
        }
    }

    fn fill(&self, reference: &Reference, placement: Placement, out: &mut [u8]) -> bool {
        reference::fill(reference, placement, out)
    }

    fn is_relative(&self, reference: &Reference) -> bool {
        reference::is_relative(reference)
    }

    fn widen(&self, reference: &mut Reference) -> bool {
        reference::widen(reference)
    }

    fn patching(&self, target: Target) -> Patching {
        let (far, near) = (reference::long_jump(target), reference::short_jump(target));
        Patching { far, near: Some((near, 126)), trap: &[0xcc] } // int3
    }
}
